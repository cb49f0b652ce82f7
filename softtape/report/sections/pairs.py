"""Arms in pairs, on the same stock-days, with an adjustment for the number of comparisons."""

from softtape.audit import wording
from softtape.audit.arms import Findings
from softtape.audit.estimates import ALPHA, Estimate
from softtape.audit.results import Difference
from softtape.report.blocks import Cell, Section, Table, counted, p_value
from softtape.report.sections.standing import score_label, standing

_NO_FINDING = ("illustration only", "too few dates", "withheld", "in sample")


def pairs_section(findings: Findings) -> Section:
    if not findings.differences:
        return Section("Arms in pairs", [])
    blocks = [_tests(findings), _every_score(findings)]
    return Section("Arms in pairs", blocks, gist=pairs_in_short(findings))


def pairs_in_short(findings: Findings) -> str:
    found = [pair_finding(findings, pair) for pair in findings.differences]
    tested = [kind for kind in found if kind in ("higher", "lower", "not separated")]
    if not tested:
        return "no difference has a verdict"
    apart = len(tested) - tested.count("not separated")
    untested = f", and {len(found) - len(tested)} more with no verdict" * (tested != found)
    return f"{apart} of {counted(len(tested), 'difference')} separated from zero{untested}"


def gap_of(pair: Difference) -> Estimate:
    """Return the difference that is tested. With several seeds, its interval allows for them."""
    return pair.across_seeds or getattr(pair, pair.score)


def pair_finding(findings: Findings, pair: Difference) -> str:
    """A difference can be no sounder than its two arms' verdicts."""
    standings = {standing(findings.scored[name]) for name in (pair.arm, pair.reference)}
    if reason := next((reason for reason in _NO_FINDING if reason in standings), None):
        return reason
    if pair.adjusted_p_value is None:
        return "not tested"
    if pair.adjusted_p_value >= ALPHA:
        return "not separated"
    return "higher" if (gap_of(pair).mean or 0) > 0 else "lower"


def _tests(findings: Findings) -> Table:
    pairs, audits = findings.differences, findings.audits.values()
    rows: list[list[Cell]] = [
        [d.arm, d.reference, gap_of(d), p_value(d.adjusted_p_value), pair_finding(findings, d)]
        for d in pairs
    ]
    caption = (
        f"Differences in the {score_label(audits).lower()} score, in bps, on the stock-days that "
        "count for both arms, with 95% intervals."
    )
    if len(pairs) > 1:
        caption += f" p is adjusted for {len(pairs)} comparisons, and the intervals are not."
    if any(pair.across_seeds for pair in pairs):
        caption += " Both allow for the seeds' variance."
    caption += " One arm can be higher than another although neither has skill."
    header = ["Arm", "Less", "Difference", "p", "Finding"]
    return Table("pairs", header, rows, caption, digits=wording.decimals(audits))


def _every_score(findings: Findings) -> Table:
    pairs, scores = findings.differences, findings.headline_scores
    has_one_reference = len({pair.reference for pair in pairs}) == 1
    rows: list[list[Cell]] = [
        [
            pair.arm if has_one_reference else f"{pair.arm} less {pair.reference}",
            *(getattr(pair, name) for name in scores),
        ]
        for pair in pairs
    ]
    heading = f"Arm, less {pairs[0].reference}" if has_one_reference else "Pair"
    return Table(
        "differences",
        [heading, *(score.label for score in scores.values())],
        rows,
        "Paired differences in every score, in bps. These intervals allow for the dates alone, and "
        "are not adjusted for the number of comparisons.",
        digits=wording.decimals(findings.audits.values()),
        counts=True,
        folded=True,
    )
