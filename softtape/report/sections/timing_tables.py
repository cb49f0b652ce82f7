"""The tables of a timing report, each with a row for an arm."""

from collections.abc import Callable, Mapping, Sequence
from operator import attrgetter

import polars as pl

from softtape.audit.arms import Findings
from softtape.audit.results import Audit, Difference, Response
from softtape.audit.scores import MINIMUM_DECISIONS, SCORES, headline_scores
from softtape.audit.scoring import ScoredArm
from softtape.report.blocks import Cell, Table

Columns = dict[str, Callable[[Audit], Cell]]
_COMMONEST_FAILURES = 5


def glossary() -> Table:
    rows = [[s.label.lower(), s.definition, s.over] for s in headline_scores().values()]
    caption = (
        "An action is 1 for long and 0 for flat, and exposure is the share of long decisions. "
        "The usual exposure is the policy's on all other dates."
    )
    return Table("definitions", ["Score", "On one stock-day", "Mean over"], rows, caption)


def score_columns(*names: str) -> dict[str, Callable[[Audit | Difference], Cell]]:
    """Return a column for each named score, or else for each headline score."""
    return {SCORES[name].label: attrgetter(name) for name in names or headline_scores()}


def scores_table(findings: Findings) -> Table:
    columns = score_columns()
    rows: list[list[Cell]] = []
    for name, scored in findings.scored.items():
        scores = [cell(scored.audit) for cell in columns.values()]
        rows.append([name, verdict_label(scored), *scores, scored.audit.evidence.detectable_bps])
    return Table(
        "scores",
        ["Arm", "Verdict", *columns, "Detectable"],
        rows,
        "Bps per stock-day, with 95% intervals and the number of stock-days. Timing counts only "
        "scored stock-days, so it is not the sum of the predictive and feedback columns.",
        counts=True,
    )


def differences_table(differences: Sequence[Difference]) -> Table:
    references, columns = {difference.reference for difference in differences}, score_columns()
    shared = references.pop() if len(references) == 1 else None
    rows: list[list[Cell]] = []
    for d in differences:
        pair = d.arm if shared else f"{d.arm} less {d.reference}"
        rows.append([pair, *(cell(d) for cell in columns.values())])
    return Table(
        "differences",
        [f"Arm, less {shared}" if shared else "Pair", *columns],
        rows,
        "Paired differences in bps, on the stock-days that count for both arms. These intervals "
        "are not adjusted for the number of comparisons.",
        counts=True,
    )


def split_table(findings: Findings) -> Table:
    columns = score_columns("predictive", "feedback", "timing_played", "exposure_return", "earned")
    caption = (
        "Over all played stock-days, predictive plus feedback is timing. Adding the return of "
        "holding the day's exposure throughout gives what the long intervals earned."
    )
    return _by_arm("split", findings, columns, caption, counts=True)


def nulls_table(findings: Findings) -> Table:
    columns: Columns = {
        "Timing": lambda audit: audit.timing,
        "Opposite actions": lambda audit: audit.complement,
        **score_columns("same_day_shuffle", "global_shuffle"),
    }
    if any(audit.mirror for audit in findings.audits.values()):
        columns["Mirrored"] = lambda a: a.mirror.timing if a.mirror else None
        columns["Real less mirrored"] = lambda a: a.mirror.excess_timing if a.mirror else None
    caption = (
        "Timing in bps per scored stock-day. Each shuffle is one seeded draw: the same-day one "
        "reorders each stock-day's actions, and the global one those of the whole table."
    )
    return _by_arm("nulls", findings, columns, caption, counts=True)


def behaviour_table(findings: Findings) -> Table:
    columns: Columns = {
        "Exposure": lambda audit: audit.behaviour.exposure,
        "Changes a day": lambda audit: audit.behaviour.position_changes,
        "Long run": lambda audit: audit.behaviour.long_holding,
        "Flat run": lambda audit: audit.behaviour.flat_holding,
        "Follows last return": lambda audit: _following(audit.behaviour.last_return),
        "Follows the day": lambda audit: _following(audit.behaviour.since_open),
        "Correlation across stocks": lambda audit: audit.behaviour.cross_sectional_correlation,
    }
    caption = (
        "Runs are mean holding lengths, in decisions. “Follows” is the chance of going long after "
        "a rise less that after a fall: 1 always follows, and -1 always fades. The correlation is "
        "of actions with coming returns, across the stocks at one moment."
    )
    return _by_arm("behaviour", findings, columns, caption, digits=[0, 2, 1, 1, 1, 2, 2, 3])


def frictions_table(findings: Findings) -> Table:
    columns: Columns = {
        "Predictive": lambda audit: audit.predictive,
        "One minute late": lambda audit: audit.frictions.predictive_delayed,
        "On the previous return": lambda audit: audit.alignment.previous_return,
        "On the next return": lambda audit: audit.alignment.next_return,
        "Break-even cost": lambda audit: audit.frictions.break_even_bps,
        "Locked intervals": lambda audit: audit.frictions.locked_intervals,
    }
    caption = (
        "The predictive score under each change, in bps per stock-day. A large score on the "
        "previous return is ordinary reaction. The break-even cost is the bps per position change "
        "that would use up a positive score. A locked interval traded at one price. That count "
        "and the late score need bars."
    )
    return _by_arm("frictions", findings, columns, caption, digits=[0, 1, 1, 1, 1, 2, 0])


def flow_table(findings: Findings) -> Table:
    columns: Columns = {
        "Dates": lambda audit: audit.flow.dates,
        "Attempted": lambda audit: audit.flow.attempted,
        "Played": lambda audit: audit.flow.played,
        "Too few valid": lambda audit: audit.flow.too_few_valid,
        "Always long": lambda audit: audit.flow.always_long,
        "Always flat": lambda audit: audit.flow.always_flat,
        "Scored": lambda audit: audit.flow.scored,
        "Failed decisions": lambda audit: audit.flow.failed_decisions,
        "Without return": lambda audit: audit.flow.decisions_without_return,
    }
    caption = (
        "Stock-days from attempted to scored, and then the decisions left out. A stock-day is "
        f"played if it has a valid decision, and scored if it has {MINIMUM_DECISIONS} and holds "
        "both actions."
    )
    return _by_arm("flow", findings, columns, caption)


def failures_table(findings: Findings) -> list[Table]:
    """No table if no arm says why a decision failed."""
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
    columns: Mapping[str, Callable[[Audit], Cell]],
    caption: str,
    *,
    digits: int | Sequence[int] = 1,
    counts: bool = False,
) -> Table:
    rows: list[list[Cell]] = [
        [arm, *(cell(audit) for cell in columns.values())] for arm, audit in findings.audits.items()
    ]
    return Table(name, ["Arm", *columns], rows, caption, digits=digits, counts=counts)


def verdict_label(scored: ScoredArm) -> str:
    if scored.arm.illustration:
        return "illustration only"
    return scored.audit.verdict + " (off by one?)" * scored.audit.alignment.suspect


def _following(response: Response | None) -> float | None:
    if response is None or response.after_rise is None or response.after_fall is None:
        return None
    return response.after_rise - response.after_fall
