"""Arms in pairs, on the same stock-days, with an adjustment for the number of comparisons."""

from softtape.audit.arms import Findings
from softtape.report.blocks import Cell, Section, Table, counted, p_value
from softtape.report.sections.subjects import digits_of, score_label


def pairs_section(findings: Findings) -> Section:
    if not findings.differences:
        return Section("Arms in pairs", [])
    blocks = [_tests(findings), _every_score(findings)]
    return Section("Arms in pairs", blocks, gist=pairs_in_short(findings))


def pairs_in_short(findings: Findings) -> str:
    found = [pair.finding for pair in findings.differences]
    tested = [kind for kind in found if kind in ("higher", "lower", "not separated")]
    if not tested:
        return "no difference has a verdict"
    apart = len(tested) - tested.count("not separated")
    untested = f"; no verdict on {len(found) - len(tested)} more" if tested != found else ""
    return f"{apart} of {counted(len(tested), 'difference')} can be told from zero{untested}"


def _tests(findings: Findings) -> Table:
    pairs, audits = findings.differences, findings.audits.values()
    rows: list[list[Cell]] = [
        [d.arm, d.reference, d.tested, p_value(d.adjusted_p_value), d.finding] for d in pairs
    ]
    caption = (
        f"Differences in the {score_label(audits).lower()} score, in bps, on the stock-days that "
        "count for both arms, with 95% intervals."
    )
    if len(pairs) > 1:
        caption += f" p is adjusted for {len(pairs)} comparisons, and the intervals are not."
    if any(pair.across_seeds for pair in pairs):
        caption += " The intervals and p allow for the variance between training seeds."
    caption += " One arm can be higher than another although neither has skill."
    header = ["Arm", "Minus", "Difference", "p", "Finding"]
    return Table("pairs", header, rows, caption, digits=digits_of(findings))


def _every_score(findings: Findings) -> Table:
    pairs, scores = findings.differences, findings.headline_scores
    has_one_reference = len({pair.reference for pair in pairs}) == 1
    rows: list[list[Cell]] = [
        [
            pair.arm if has_one_reference else f"{pair.arm} minus {pair.reference}",
            *(getattr(pair, name) for name in scores),
            pair.position_changes,
        ]
        for pair in pairs
    ]
    heading = f"Arm, minus {pairs[0].reference}" if has_one_reference else "Pair"
    return Table(
        "differences",
        [heading, *(score.label for score in scores.values()), "Position changes"],
        rows,
        "Paired differences in every score, in bps, and in the changes of position per stock-day. "
        "These intervals allow for the dates alone, and are not adjusted for the number of "
        "comparisons.",
        digits=digits_of(findings),
        counts=True,
        folded=True,
    )
