"""Findings in short, for the terminal and for notebooks: the answer, a table and the doubts."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from string import ascii_lowercase

from rich.cells import cell_len

from softtape.audit import headline, wording
from softtape.audit.arms import Findings
from softtape.audit.estimates import Estimate
from softtape.audit.scoring import ScoredArm
from softtape.report.blocks import Block, Cell, Layouts, Paragraph, Table, interval, short_names
from softtape.report.sections.answer import answer
from softtape.report.sections.doubts import Doubt, doubts_about, other_remarks
from softtape.report.sections.pairs import pairs_in_short
from softtape.report.sections.subjects import digits_of, score_label
from softtape.report.terminal import LINES, spare_columns

Screen = list[Paragraph | Table]
_NAME_WIDTH = 24  # a further column is shown only if it leaves the names this much
_REFERENCE_WIDTH = 14


def summary_blocks(findings: Findings, names: Sequence[str]) -> list[Block]:
    """Summarise these arms. Even the shortest layout keeps the answer and the doubts' titles."""
    arms = [findings.scored[name] for name in names]
    opening, doubts = Paragraph(answer(findings, arms).text), doubts_about(findings, arms)
    rest = _one(findings, arms[0], doubts) if len(arms) == 1 else _many(findings, arms, doubts)
    layouts: list[Screen] = [[opening, *layout] for layout in rest]
    return [Layouts([[*layouts[0], _terms(arms)], *layouts])]


def _terms(arms: Sequence[ScoredArm]) -> Paragraph:
    audits = [scored.audit for scored in arms]
    text = (
        "A stock-day is one stock on one date, and 1 bps is 0.01%. Timing, the published measure, "
        f"mixes forecasting ({score_label(audits).lower()}) with reacting to past prices "
        "(feedback)."
    )
    if any(audit.episodes == "day" for audit in audits):
        text += " A strict score leaves out habits, such as favouring one stock or hour."
    return Paragraph(text)


def _doubts_in_short(doubts: Sequence[Doubt]) -> Screen:
    """Give the titles. A letter marks one that concerns only some arms, here and in their rows."""
    return [Paragraph(" ".join(["Doubts:", *_titles(doubts)]))] if doubts else []


def _doubts_in_full(doubts: Sequence[Doubt]) -> Screen:
    titled = zip(_titles(doubts), doubts, strict=True)
    lines = [" ".join([title, *doubt.text.split()]) for title, doubt in titled]
    return [Paragraph("Doubts: " + "\n".join(lines))] if doubts else []


def _titles(doubts: Sequence[Doubt]) -> list[str]:
    marks = _marks(doubts)
    return [f"({marks[d.title]}) {d.title}." if d.title in marks else f"{d.title}." for d in doubts]


def _marks(doubts: Sequence[Doubt]) -> dict[str, str]:
    titles = [doubt.title for doubt in doubts if not doubt.is_shared]
    return dict(zip(titles, ascii_lowercase, strict=False))


def _one(findings: Findings, scored: ScoredArm, doubts: Sequence[Doubt]) -> Iterator[Screen]:
    audit, digits = scored.audit, digits_of(findings)
    scores = {score.label: getattr(audit, name) for name, score in findings.headline_scores.items()}
    if audit.method:
        scores[f"{score_label([audit])}, across seeds"] = wording.method_score(audit)
    if audit.costs:
        scores[f"Return after costs of {audit.costs.cost_bps:g} bps a unit"] = audit.costs.net
    rows: list[list[Cell]] = [
        [label, found.mean, _bounds(found, digits), found.n]
        for label, found in scores.items()
        if found.mean is not None
    ]
    header = ["Bps per stock-day", "Mean", "95% interval", "Stock-days"]
    table: Screen = [Table("scores", header, rows, digits=digits)] if rows else []
    table.append(Paragraph(f"{headline.verdict_line(audit)} {wording.turnover(audit)}".strip()))
    remarks = " ".join(other_remarks(findings, scored))
    returns = wording.performance(audit) if scored.arm.foreign else ""
    extras = [Paragraph(text) for text in (remarks, returns) if text]
    for shown in (_doubts_in_full(doubts), _doubts_in_short(doubts)):
        for kept in range(len(extras), -1, -1):
            yield [*table, *extras[:kept], *shown]
    yield _doubts_in_short(doubts)


def _many(
    findings: Findings, arms: Sequence[ScoredArm], doubts: Sequence[Doubt]
) -> Iterator[Screen]:
    table, pairs = _arms_table(findings, arms, doubts), list[Screen]()
    if findings.differences:
        pairs = [[_differences_table(findings)], [Paragraph(f"Pairs: {pairs_in_short(findings)}.")]]
    for compared in (*pairs, []):
        for shown in (_doubts_in_full(doubts), _doubts_in_short(doubts)):
            yield [table, *compared, *shown]
    for kept in range(min(len(arms) - 1, LINES), 0, -1):
        others = Counter(scored.audit.standing for scored in arms[kept:])
        counted = ", ".join(f"{count} {kind}" for kind, count in others.items())
        cut = replace(table, most_rows=kept, caption=f"And {others.total()} more: {counted}.")
        yield [cut, *_doubts_in_short(doubts)]
    yield _doubts_in_short(doubts)


def _bounds(found: Estimate, digits: int) -> str:
    return "" if found.low is None else interval(found, digits)


def _arms_table(findings: Findings, arms: Sequence[ScoredArm], doubts: Sequence[Doubt]) -> Table:
    audits, marks = [scored.audit for scored in arms], _marks(doubts)
    label, digits = score_label(audits), digits_of(findings)
    scores = [wording.method_score(audit) for audit in audits]
    letters = [
        "".join(marks.get(doubt.title, "") for doubt in doubts if scored.arm.name in doubt.texts)
        for scored in arms
    ]
    verdicts = [audit.standing.removesuffix(" only") for audit in audits]
    has_seeds = any(audit.method for audit in audits)
    columns: dict[str, Sequence[Cell]] = {
        "Method" if has_seeds else "Verdict": [
            f"{verdict} ({own})" if own else verdict
            for verdict, own in zip(verdicts, letters, strict=True)
        ],
        label: [score.mean for score in scores],
        "95% interval": [_bounds(score, digits) for score in scores],
    }
    further: dict[str, Sequence[Cell]] = {}
    if has_seeds:
        further["These seeds"] = [audit.own_standing.removesuffix(" only") for audit in audits]
    if any(audit.costs for audit in audits):
        further["Net"] = [audit.costs.net.mean if audit.costs else None for audit in audits]
    for name, score in findings.headline_scores.items():
        if score.label != label:
            further[score.label] = [getattr(audit, name).mean for audit in audits]
    return _within_the_screen("Arm", [s.arm.name for s in arms], columns, further, digits)


def _differences_table(findings: Findings) -> Table:
    pairs, digits = findings.differences, digits_of(findings)
    gaps = [pair.tested for pair in pairs]
    columns: dict[str, Sequence[Cell]] = {
        "Minus": short_names([pair.reference for pair in pairs], _REFERENCE_WIDTH),
        "Finding": [pair.finding for pair in pairs],
        "Difference": [gap.mean for gap in gaps],
        "95% interval": [_bounds(gap, digits) for gap in gaps],
    }
    return _within_the_screen("Arm", [pair.arm for pair in pairs], columns, {}, digits)


def _within_the_screen(
    heading: str,
    names: Sequence[str],
    columns: dict[str, Sequence[Cell]],
    further: dict[str, Sequence[Cell]],
    digits: int,
) -> Table:
    """Add the `further` columns that fit, and cut the names to the room that is left."""

    def table(labels: Sequence[str], shown: dict[str, Sequence[Cell]]) -> Table:
        rows = list(zip(labels, *shown.values(), strict=True))
        return Table("scores", [heading, *shown], rows, digits=digits)

    def room(shown: dict[str, Sequence[Cell]]) -> int:
        return spare_columns(table([heading] * len(names), shown)) + len(heading)

    for label, cells in further.items():
        if room(columns | {label: cells}) >= min(max(map(cell_len, names)), _NAME_WIDTH):
            columns = columns | {label: cells}
    return table(short_names(names, max(room(columns), 8)), columns)
