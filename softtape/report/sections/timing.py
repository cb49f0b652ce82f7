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
        Section("Skill or reaction", _split(findings), gist="what timing is made of"),
        Section("Timing without skill", _nulls(findings), gist="what chance and reaction give"),
        Section("Guards", _frictions(findings), gist="checks for look-ahead and bad prices"),
        Section("Behaviour", _behaviour(findings), gist="what the positions follow"),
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
            f"Stock-days played: {audit.flow.played:,}. They show the arm at work, and are left "
            "out of the figures, the comparisons and the adjustment for several arms."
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
        "Timing, the published measure, sets each position against the mean position of its "
        "episode, which is usually a stock-day. That mean is known only at the episode's end. A "
        "policy that goes long after rises therefore scores below zero on pure noise, and one "
        "that buys dips scores above it. Measuring against a baseline that owes nothing to the "
        "coming returns gives the predictive score. What remains is feedback."
    )
    scores = [tables.scores_table(findings), tables.split_table(findings)]
    return [intro, *figures.split(findings), *scores, *figures.accumulation(findings)]


def _nulls(findings: Findings) -> list[Block]:
    text = (
        "Shuffling the saved actions destroys reaction along with skill, so beating a shuffle "
        "shows neither. Replaying the policy on mirrored bars, with each minute's move flipped "
        "at random, leaves it free to react with nothing to forecast. The mirror erases "
        "bid-ask bounce too, so real less mirrored timing is no evidence of skill."
    )
    if not any(audit.mirror for audit in findings.audits.values()):
        text += " That needs the policy itself, and none was replayed here."
    return [Paragraph(text), *figures.nulls(findings), tables.nulls_table(findings)]


def _behaviour(findings: Findings) -> list[Block]:
    return [tables.behaviour_table(findings), *figures.responses(findings), *_explorer(findings)]


def _frictions(findings: Findings) -> list[Block]:
    intro = Paragraph(
        "These are research returns, not fills. A score that vanishes one minute later may be the "
        "bounce between bid and ask. A log that is off by one step scores very well as it stands, "
        "and about zero once each action is moved to the next return. A leak into only a few "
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
        text += " They are the first seed's."
    return [Paragraph(text), block] if block.arms else []


def _method(findings: Findings) -> list[Block]:
    return [
        tables.glossary(findings),
        Paragraph(
            f"Intervals are percentiles of {findings.draws:,} resamplings of whole trading dates "
            f"(seed {findings.seed}). A verdict is positive or adverse only when a t test "
            "clustered by date rejects zero, after Holm's adjustment over the arms shown, and no "
            f"guard fails. Day episodes test the {findings.score} score and its strict form, which "
            "must agree, and run episodes the balanced score. A policy whose true score was "
            "the detectable one would get its verdict in four of five such samples. A policy "
            "without skill gets a verdict at most 5% of the time, for one test fixed in advance, "
            "when returns cannot be forecast. This assumes that failed decisions and missing "
            "returns do not depend on the coming return."
        ),
    ]
