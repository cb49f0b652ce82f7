"""The page that every timing report shares: the answer, the scores, the doubts, and the detail."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import polars as pl

from softtape.audit import headline, wording
from softtape.audit.arms import Findings
from softtape.audit.scoring import ScoredArm
from softtape.report.blocks import Block, Notice, Page, Paragraph, Section, counted
from softtape.report.sections import opening
from softtape.report.sections import timing_figures as figures
from softtape.report.sections import timing_tables as tables
from softtape.report.sections.answer import answer
from softtape.report.sections.breakdowns import breakdowns_section
from softtape.report.sections.doubts import Doubt, doubts_about, other_remarks
from softtape.report.sections.explorer import explorer
from softtape.report.sections.pairs import pairs_section
from softtape.report.sections.returns import returns_section
from softtape.report.sections.runs import runs_section
from softtape.report.sections.subjects import tone_of
from softtape.report.sections.verdict_figure import verdict_figure

_VERDICTS_IN_FULL = 3


def audit_page(findings: Findings) -> Page:
    return findings_page("Timing audit", _sample_summary(findings), findings)


def findings_page(
    title: str,
    subtitle: str,
    findings: Findings,
    *,
    doubts: Sequence[Block] = (),
    own: Sequence[Section] = (),
    record: Sequence[Block] = (),
    described: Mapping[str, str] | None = None,
) -> Page:
    """Lay out a page, with a workflow's `own` sections and `doubts`, and its run's `record`."""
    arms = list(findings.scored.values())
    found = doubts_about(findings, arms)
    warnings = [Notice(doubt.text, title=doubt.heading, tone="warning") for doubt in found]
    shown = [
        Section("", opening.first_day(findings)),
        Section("The arms", opening.arms_table(findings, described or {})),
        Section("Scores", [*verdict_figure(findings), tables.paper_table(findings)]),
        Section("Doubts", [*warnings, *doubts]),
    ]
    folded = [
        Section("In words", _in_words(findings, found), gist="each verdict, and its reasons"),
        runs_section(findings),
        pairs_section(findings),
        returns_section(findings),
        breakdowns_section(findings),
        Section("Skill or reaction", _split(findings), gist="how much of timing is forecast"),
        Section("Timing without skill", _nulls(findings), gist="on shuffled or mirrored data"),
        Section("Guards", _frictions(findings), gist="checks for look-ahead and bad prices"),
        Section("Behaviour", _behaviour(findings), gist="how the positions react to prices"),
        *own,
        Section("Sample and method", [*_sample(findings), *_method(findings), *record]),
    ]
    sections = [*shown, *(replace(section, folded=True) for section in folded)]
    done, small_print = opening.what_was_done(findings), f"{subtitle} {opening.TERMS}"
    return Page(title, small_print, sections, opening=done, answer=answer(findings, arms))


def _sample_summary(findings: Findings) -> str:
    """Describe the sample in one sentence, for a subtitle."""
    days = pl.concat(scored.days.select("symbol", "date") for scored in findings.scored.values())
    if days.is_empty():
        return "No stock-day was played."
    dates = days["date"].unique().sort()
    stock_days = days.hash_rows().n_unique()  # Far less memory than comparing the rows needs.
    counts = {"stock-day": stock_days, "symbol": days["symbol"].n_unique(), "date": len(dates)}
    played, symbols, span = (counted(n, noun) for noun, n in counts.items())
    return f"{played} of {symbols} on {span}, {dates[0]} to {dates[-1]}."


def _in_words(findings: Findings, doubts: list[Doubt]) -> list[Block]:
    """Give each arm's findings, and then once the remarks that hold for all."""
    remarks = {name: other_remarks(findings, scored) for name, scored in findings.scored.items()}
    first, *others = remarks.values()
    shared = [remark for remark in first if all(remark in own for own in others)]
    many = len(remarks) > _VERDICTS_IN_FULL
    notices = [
        _verdict(scored, [r for r in remarks[name] if r not in shared], doubts, folded=many)
        for name, scored in findings.scored.items()
    ]
    return [*notices, Paragraph(" ".join(shared))] if shared else [*notices]


def _verdict(scored: ScoredArm, remarks: list[str], doubts: list[Doubt], *, folded: bool) -> Notice:
    name, audit = scored.arm.name, scored.audit
    title = headline.lead(audit, name)
    if scored.arm.illustration:
        text = (
            "This arm is only an illustration, and played "
            f"{counted(audit.flow.played, 'stock-day')}. It is left out of the figures, the "
            "comparisons and the adjustment for several arms."
        )
        return Notice(" ".join([text, *remarks]), title=title, folded=folded)
    # Where a doubt's numbers differ among the arms, the top of the page quotes only one arm's.
    own = [
        doubt.texts[name]
        for doubt in doubts
        if doubt.texts.get(name, doubt.text) != doubt.text and doubt.code != "contributions"
    ]
    paragraphs = [f"{headline.verdict_line(audit)} {wording.skill(audit)}"]
    paragraphs += [wording.method(audit), wording.reaction(audit)]
    paragraphs.append(" ".join([*own, *remarks]))
    text = "\n\n".join(filter(None, paragraphs))
    return Notice(text, title=title, tone=tone_of([scored]), folded=folded)


def _split(findings: Findings) -> list[Block]:
    intro = Paragraph(
        "Timing, the published measure, compares each position with the mean position of its "
        "episode. An episode is a stock-day, or all of a symbol's dates if positions are held "
        "overnight. That mean is known only at the episode's end, so a policy that goes long after "
        "rises scores below zero on pure noise, and one that buys dips scores above zero. The "
        "predictive score compares each position with a baseline that does not depend on the "
        "coming returns. Feedback is the rest of timing, and comes from reacting to past prices."
    )
    scores = [tables.scores_table(findings), tables.split_table(findings)]
    return [intro, *figures.split(findings), *scores, *figures.accumulation(findings)]


def _nulls(findings: Findings) -> list[Block]:
    text = (
        "Shuffling a policy's actions destroys its reaction to prices along with any skill, so "
        "beating a shuffle does not show skill. Mirrored bars have each minute's move flipped at "
        "random, so a policy that is replayed on them can still react, but has nothing to "
        "forecast. Mirroring also erases bid-ask bounce, so a gap between real and mirrored timing "
        "is no evidence of skill."
    )
    if not any(audit.mirror for audit in findings.audits.values()):
        text += " A replay needs the policy itself, and none was run here."
    return [Paragraph(text), *figures.nulls(findings), tables.nulls_table(findings)]


def _behaviour(findings: Findings) -> list[Block]:
    return [tables.behaviour_table(findings), *figures.responses(findings), *_explorer(findings)]


def _frictions(findings: Findings) -> list[Block]:
    intro = Paragraph(
        "A guard is a check for a mistake that would pass for skill. Returns here come from "
        "recorded prices, not real fills, so a score that vanishes one minute later may be the "
        "bounce between bid and ask. A log that is off by one step scores very well as it stands, "
        "and about zero once each action is moved to the next return. Look-ahead in only a few "
        "decisions cannot be told from skill."
    )
    return [intro, *tables.guards_table(findings), tables.frictions_table(findings)]


def _sample(findings: Findings) -> list[Block]:
    choices = dict.fromkeys(line for audit in findings.audits.values() for line in audit.how_read)
    how_read = [Notice("\n\n".join(choices), title="How the log was read")] if choices else []
    flow: list[Block] = [*figures.flow(findings), tables.flow_table(findings)]
    return [*how_read, *flow, *tables.failures_table(findings)]


def _explorer(findings: Findings) -> list[Block]:
    block = explorer(findings)
    text = (
        "Click an interval to switch it between long and flat, and watch the day's scores change. "
        "The list holds a sample spread over the dates, and the days of best and worst timing."
    )
    if any(audit.method for audit in findings.audits.values()):
        text += " All were played by the first seed."
    return [Paragraph(text), block] if block.arms else []


def _method(findings: Findings) -> list[Block]:
    return [
        tables.glossary(findings),
        Paragraph(
            f"Intervals are percentiles of {findings.draws:,} resamplings of whole trading dates "
            f"(seed {findings.seed}). A verdict is positive (skill) or adverse (reliably wrong "
            "positions) only when a t test clustered by date rejects zero, after Holm's adjustment "
            "for the number of arms, and no guard fails. If each stock-day stands alone, the "
            f"{findings.score} score and its strict form must both pass. If positions are held "
            "overnight, the balanced score must. The detectable score is the true score that would "
            "pass in 80% of samples of this size. When returns cannot be forecast, one test that "
            "was fixed in advance gives a false verdict at most 5% of the time. This assumes that "
            "failed decisions and missing returns do not depend on the coming return."
        ),
    ]
