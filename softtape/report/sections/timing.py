"""The sections that every timing report shares, from the verdict down to the explorer."""

import re

import polars as pl

from softtape.audit import wording
from softtape.audit.arms import Findings
from softtape.audit.scoring import ScoredArm
from softtape.report.blocks import Block, Notice, Paragraph, Section, Tone
from softtape.report.sections import timing_figures as figures
from softtape.report.sections import timing_tables as tables
from softtape.report.sections.explorer import explorer

_ESTIMATE = re.compile(r"-?[\d,.]+ bps( \[[-\d,. ]+\])?|(?<= )-\d")
_VERDICTS_IN_FULL = 3
_TONES: dict[str, Tone] = {"positive": "good", "adverse": "bad"}


def timing_sections(findings: Findings) -> list[Section]:
    """Return the sections. The verdict comes first and the method last."""
    return [
        Section("Verdict", _verdicts(findings)),
        Section("Scores", _scores(findings)),
        Section("Skill or reaction", _split(findings)),
        Section("Without skill", _nulls(findings)),
        Section("Returns as papers report them", _performance(findings)),
        Section("Behaviour", _behaviour(findings)),
        Section("Delay, cost and alignment", _frictions(findings)),
        Section("Sample", _sample(findings)),
        Section("One stock-day", _explorer(findings)),
        Section("Method", _method(findings)),
    ]


def sample_summary(findings: Findings) -> str:
    """Describe the sample in one sentence, for a subtitle."""
    days = pl.concat(scored.days.select("symbol", "date") for scored in findings.scored.values())
    if days.is_empty():
        return "No stock-day was played."
    dates = days["date"].unique().sort()
    counts = {"stock-day": days.n_unique(), "symbol": days["symbol"].n_unique(), "date": len(dates)}
    played, symbols, span = (f"{n:,} {noun}{'s' * (n != 1)}" for noun, n in counts.items())
    return f"{played} of {symbols} on {span}, {dates[0]} to {dates[-1]}."


def _verdicts(findings: Findings) -> list[Block]:
    arms = list(findings.scored.values())
    many = len(arms) > _VERDICTS_IN_FULL
    intro = Paragraph(
        "Timing asks whether a policy held more before the better returns. Merely "
        "reacting to past prices moves it, so the verdict rests on the predictive score: the part "
        "of timing that only a forecast can earn. Scores are in basis points (bps) per stock-day, "
        "with 95% intervals in brackets."
    )
    notices = [
        _verdict(scored, folded=many and place > 0 and not _is_doubted(scored))
        for place, scored in enumerate(arms)
    ]
    doubts = dict.fromkeys(doubt for scored in arms for doubt in scored.audit.doubts)
    damage = Notice("\n\n".join(doubts), title="The bars may be damaged", tone="warning")
    return [*[damage] * bool(doubts), intro, *notices]


def _verdict(scored: ScoredArm, *, folded: bool) -> Notice:
    name, audit = scored.arm.name, scored.audit
    if scored.arm.illustration:
        text = (
            f"Stock-days played: {audit.flow.played:,}. They show the arm at work, and are left "
            "out of the figures, the comparisons and the adjustment for several arms."
        )
        title = f"{name}: an illustration, too few stock-days for a verdict"
        return Notice(" ".join([text, *audit.notes]), title=title, folded=folded)
    tone = "warning" if _is_doubted(scored) else _TONES.get(audit.verdict, "plain")
    text = _ESTIMATE.sub(_typeset, "\n\n".join(wording.explanation(audit)))
    return Notice(text, title=f"{name}: {wording.headline(audit)}", tone=tone, folded=folded)


def _is_doubted(scored: ScoredArm) -> bool:
    return "failed" in scored.audit.guards.values()


def _typeset(estimate: re.Match[str]) -> str:
    """Write an estimate with true minus signs, and no line break inside the brackets."""
    return estimate[0].replace("-", "\N{MINUS SIGN}").replace(", ", ",\N{NO-BREAK SPACE}")


def _scores(findings: Findings) -> list[Block]:
    differences = [tables.differences_table(findings)] if findings.differences else []
    return [
        tables.scores_table(findings),
        *figures.forest(findings),
        *figures.accumulation(findings),
        *differences,
    ]


def _split(findings: Findings) -> list[Block]:
    intro = Paragraph(
        "Timing measures each position against its episode's mean, which is known only at the "
        "end. A policy that goes long after rises therefore scores below zero on pure noise, and "
        "one that buys dips scores above it. Measuring against a baseline that owes nothing to "
        "the coming returns gives the predictive score. What remains is feedback."
    )
    return [intro, *figures.split(findings), tables.split_table(findings)]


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


def _performance(findings: Findings) -> list[Block]:
    intro = Paragraph(
        "Papers on trading agents report these beside a buy-and-hold. They are no test of skill: "
        "an agent that forecasts nothing often beats its benchmark on all three."
    )
    return [intro, tables.performance_table(findings)]


def _behaviour(findings: Findings) -> list[Block]:
    return [tables.behaviour_table(findings), *figures.responses(findings)]


def _frictions(findings: Findings) -> list[Block]:
    intro = Paragraph(
        "These are research returns, not fills. A score that vanishes one minute later may be the "
        "bounce between bid and ask. A log that is off by one step scores very well as it stands, "
        "and about zero once each action is moved to the next return. A leak into only a few "
        "decisions cannot be told from skill."
    )
    return [intro, *tables.guards_table(findings), tables.frictions_table(findings)]


def _sample(findings: Findings) -> list[Block]:
    return [*figures.flow(findings), tables.flow_table(findings), *tables.failures_table(findings)]


def _explorer(findings: Findings) -> list[Block]:
    block = explorer(findings)
    intro = Paragraph(
        "Click an interval to switch it between long and flat, and watch the day's scores change. "
        "The list holds a sample spread over the dates, and the days of best and worst timing."
    )
    return [intro, block] if block.arms else []


def _method(findings: Findings) -> list[Block]:
    return [
        tables.glossary(findings),
        Paragraph(
            f"Intervals are percentiles of {findings.draws:,} resamplings of whole trading dates "
            f"(seed {findings.seed}). A verdict is positive or adverse only when a t test "
            "clustered by date rejects zero, after Holm's adjustment over the arms shown, and no "
            "guard fails. Day episodes test the predictive and strict scores, which must agree, "
            "and run episodes the balanced score. The detectable score is the one that would pass "
            "four times in five. A policy without skill gets a verdict at most 5% of the time, for "
            "one test fixed in advance, when returns cannot be forecast. This assumes that failed "
            "decisions and missing returns do not depend on the coming return."
        ),
    ]
