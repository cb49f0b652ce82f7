"""The tables of a timing report, each with a row for an arm."""

from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter

import polars as pl

from softtape.audit.arms import Findings
from softtape.audit.headline import market_of
from softtape.audit.results import Audit, Response
from softtape.audit.scores import MINIMUM_DECISIONS, SCORES
from softtape.audit.verdict import Guard
from softtape.audit.wording import deciding_score, unweighted_score
from softtape.report.blocks import Cell, Table, counted, p_value
from softtape.report.sections.returns import charge
from softtape.report.sections.subjects import design_of, digits_of, score_label, tested

Columns = dict[str, Callable[[Audit], Cell]]
_COMMONEST_FAILURES = 5
_GUARDS: dict[Guard, str] = {
    "in_sample": "Dates unseen in training",
    "missing_returns": "Returns not chosen by the agent",
    "price_limits": "Retest without price limits",
    "delay": "Retest one minute late",
    "alignment": "Log not off by one step",
    "overlap": "Returns do not overlap",
    "filled_prices": "Prices not filled in",
    "dropped": "Retest with incomplete days",
    "carry": "Retest as held overnight",
    "habit": "Retest by time of day",
    "outliers": "Retest without outliers",
}


def glossary(findings: Findings) -> Table:
    rows = [[s.label.lower(), s.definition, s.over] for s in findings.headline_scores.values()]
    caption = (
        "A position is 1 for long and 0 for flat, or any size that the log gives. An episode "
        "is a stock-day, or a symbol's whole run of dates if positions are held overnight. Its "
        "exposure is its mean position. The usual exposure is the policy's mean position on "
        "all other dates."
    )
    return Table(
        "definitions", ["Score", "What it is on one stock-day", "Averaged over"], rows, caption
    )


def score_columns(names: Iterable[str]) -> Columns:
    return {SCORES[name].label: attrgetter(name) for name in names}


def paper_table(findings: Findings) -> Table:
    """The table for a paper: each tested arm's verdict, and what it rests on."""
    arms = tested(findings.scored.values())
    audits = [scored.audit for scored in arms]
    label, has_method = score_label(audits), any(audit.method for audit in audits)
    columns: dict[str, list[Cell]] = {
        "Arm": [scored.arm.name for scored in arms],
        "Verdict": [audit.own_standing for audit in audits],
        label: [deciding_score(audit) for audit in audits],
        "p": [p_value(audit.evidence.adjusted_p_value) for audit in audits],
        "Detectable": [audit.evidence.detectable_bps for audit in audits],
    }
    if has_method:
        columns["Method"] = [audit.standing if audit.method else "" for audit in audits]
    columns["Timing"] = [audit.timing for audit in audits]
    if cost := charge(findings):
        columns["Net"] = [audit.costs.net if audit.costs else None for audit in audits]
    columns["Stock-days"] = [audit.flow.played for audit in audits]
    market, tests = market_of(audits), max(audit.evidence.arms for audit in audits)
    adjusted = f", and p is adjusted for {counted(tests, 'arm')}" if tests > 1 else ""
    sentences = [
        f"{market.capitalize()} bars." if market else "",
        "Basis points (bps) per stock-day, with 95% intervals from resampling dates.",
        f"Pooled over {design_of(findings)}." if len(findings.runs) > 1 else "",
        f"The verdict rests on the {label.lower()} score{adjusted}.",
        "“Not separated” means that the score cannot be told from zero.",
        "Detectable is the smallest true score that a sample of this size would usually find.",
        "Method is the verdict that allows for other training seeds." if has_method else "",
        "Timing is the published measure, which reaction to past prices also moves.",
        f"Net is the return after a cost of {cost}, market drift included." if cost else "",
    ]
    rows, caption = list(zip(*columns.values(), strict=True)), " ".join(filter(None, sentences))
    return Table("paper", list(columns), rows, caption, digits=digits_of(findings))


def scores_table(findings: Findings) -> Table:
    columns: Columns = {
        "Verdict": lambda audit: audit.own_standing,
        **score_columns(findings.headline_scores),
        "Detectable": lambda audit: audit.evidence.detectable_bps,
    }
    caption = (
        "Bps per stock-day, with 95% intervals and the number of stock-days, n. Timing leaves out "
        "stock-days with few decisions or no change of position, so it is not exactly the "
        "predictive score plus feedback. A strict score also removes habits, such as favouring one "
        "stock or time of day."
    )
    return _by_arm("scores", findings, columns, caption, counts=True)


def guards_table(findings: Findings) -> list[Table]:
    """Give no table if no arm was tested."""
    audits = findings.audits.values()
    columns: Columns = {
        label: lambda audit, guard=guard: audit.guards.get(guard, "")  # type: ignore[misc]
        for guard, label in _GUARDS.items()
        if any(guard in audit.guards for audit in audits)
    }
    caption = (
        "If a guard fails, the verdict is withheld. A retest repeats the verdict's test with one "
        "change, and is needed only if that test passed. Guards that do not apply are left out."
    )
    return [_by_arm("guards", findings, columns, caption)] if columns else []


def split_table(findings: Findings) -> Table:
    columns: Columns = {
        "Predictive": unweighted_score,
        **score_columns(["feedback", "timing_played", "exposure_return", "earned"]),
    }
    caption = (
        "Over all played stock-days, the predictive score plus feedback is timing. The exposure "
        "return is what holding the episode's mean position throughout would have earned. Timing "
        "plus the exposure return is what the positions earned."
    )
    return _by_arm("split", findings, columns, caption, counts=True)


def nulls_table(findings: Findings) -> Table:
    columns: Columns = {
        "Timing": lambda audit: audit.timing,
        "Opposite actions": lambda audit: audit.complement,
        **score_columns(["same_day_shuffle", "global_shuffle"]),
    }
    if any(audit.mirror for audit in findings.audits.values()):
        columns["Mirrored"] = lambda a: a.mirror.timing if a.mirror else None
        columns["Real minus mirrored"] = lambda a: a.mirror.excess_timing if a.mirror else None
    caption = (
        "Timing in bps per stock-day. Each shuffle is one random draw. The same-day shuffle "
        "reorders the actions within each episode, and the global shuffle reorders all of the "
        "arm's actions."
    )
    return _by_arm("nulls", findings, columns, caption, counts=True)


def behaviour_table(findings: Findings) -> Table:
    columns: Columns = {
        "Exposure": lambda audit: audit.behaviour.exposure,
        "Changes a day": lambda audit: audit.behaviour.position_changes,
        "Stays long for": lambda audit: audit.behaviour.long_holding,
        "Stays flat for": lambda audit: audit.behaviour.flat_holding,
        "Follows last return": lambda audit: _following(audit.behaviour.last_return),
        "Follows the day": lambda audit: _following(audit.behaviour.since_open),
        "Correlation across stocks": lambda audit: audit.behaviour.cross_sectional_correlation,
    }
    caption = (
        "Exposure is the mean position. Changes of position are summed by size. Stays are mean "
        "lengths, in decisions. “Follows” is the chance of going long after a rise minus the "
        "chance after a fall, so 1 always buys rises and -1 always buys falls. “The day” is the "
        "move since the episode began. The correlation is between positions and coming returns, "
        "across the stocks at one moment."
    )
    digits = [0, 2, digits_of(findings), 1, 1, 2, 2, 3]
    return _by_arm("behaviour", findings, columns, caption, digits=digits)


def frictions_table(findings: Findings) -> Table:
    columns: Columns = {
        score_label(findings.audits.values()): deciding_score,
        "One minute late": lambda audit: audit.frictions.predictive_delayed,
        "On the previous return": lambda audit: audit.alignment.previous_return,
        "On the next return": lambda audit: audit.alignment.next_return,
        "Break-even cost": lambda audit: audit.frictions.break_even_bps,
        "Locked intervals": lambda audit: audit.frictions.locked_intervals,
    }
    if any(audit.dropped for audit in findings.audits.values()):
        columns["With incomplete days"] = lambda a: a.dropped.predictive if a.dropped else None
    if any("habit" in audit.guards for audit in findings.audits.values()):
        columns |= score_columns(["predictive_balanced_by_step"])
    caption = (
        "The verdict's score in bps per stock-day: as played, with each position taken one minute "
        "late, and with each action moved to the previous or the next return. A large score on the "
        "previous return is ordinary reaction to prices. The break-even cost is the bps per unit "
        "traded that would use up a positive score. A locked interval is one that traded at a "
        "single price. That count and the late score need minute bars."
    )
    digits = [digits_of(findings) + (name == "Break-even cost") for name in ("Arm", *columns)]
    return _by_arm("frictions", findings, columns, caption, digits=digits)


def flow_table(findings: Findings) -> Table:
    columns: Columns = {
        "Dates": lambda audit: audit.flow.dates,
        "Attempted": lambda audit: audit.flow.attempted,
        "Played": lambda audit: audit.flow.played,
        "Too few decisions": lambda audit: audit.flow.too_few_valid,
        "Always long": lambda audit: audit.flow.always_long,
        "Always flat": lambda audit: audit.flow.always_flat,
        "Scored": lambda audit: audit.flow.scored,
        "Failed decisions": lambda audit: audit.flow.failed_decisions,
        "Decisions with no return": lambda audit: audit.flow.decisions_without_return,
    }
    caption = (
        "The columns from Attempted to Scored count stock-days, and the last two count decisions. "
        "A valid decision has both an action and a return. A stock-day is played if it has a valid "
        f"decision, and is scored for timing if its episode has {MINIMUM_DECISIONS} or more and a "
        "change of position. “Always long” counts any constant position other than flat."
    )
    return _by_arm("flow", findings, columns, caption)


def failures_table(findings: Findings) -> list[Table]:
    """Give no table if no arm says why a decision failed."""
    rows: list[list[Cell]] = []
    for name, scored in findings.scored.items():
        if "failure" in scored.arm.decisions.columns:
            causes = scored.arm.decisions.select(pl.col("failure").cast(pl.String)).drop_nulls()
            counts = causes.group_by("failure").len()
            commonest = counts.sort("len", "failure", descending=[True, False])
            rows += [[name, *row] for row in commonest.head(_COMMONEST_FAILURES).rows()]
    caption = "The commonest reasons why decisions failed."
    return [Table("failures", ["Arm", "Failure", "Decisions"], rows, caption)] if rows else []


def _by_arm(
    name: str,
    findings: Findings,
    columns: Columns,
    caption: str,
    *,
    digits: Sequence[int] = (),
    counts: bool = False,
) -> Table:
    rows: list[list[Cell]] = [
        [arm, *(cell(audit) for cell in columns.values())] for arm, audit in findings.audits.items()
    ]
    return Table(
        name, ["Arm", *columns], rows, caption, digits=digits or digits_of(findings), counts=counts
    )


def _following(response: Response | None) -> float | None:
    if response is None or response.after_rise is None or response.after_fall is None:
        return None
    return response.after_rise - response.after_fall
