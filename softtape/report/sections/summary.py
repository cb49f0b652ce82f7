"""Findings in short, for the terminal and for notebooks."""

from collections.abc import Sequence

from softtape.audit.arms import Findings
from softtape.audit.results import Audit
from softtape.audit.wording import caveats
from softtape.report.blocks import Block, Cell, Paragraph, Table
from softtape.report.sections import timing_tables as tables


def summary_blocks(findings: Findings, names: Sequence[str]) -> list[Block]:
    """Give a row to each arm, and then one arm's verdict in words, or several arms' differences."""
    audits = {name: findings.audits[name] for name in names}
    columns = tables.score_columns(tables.shown_scores(findings))
    rows: list[list[Cell]] = []
    for name, audit in audits.items():
        label = f"{name}\n{tables.verdict_label(findings.scored[name])}"
        rows.append([label, *(cell(audit) for cell in columns.values())])
    caption = "Bps per stock-day, with 95% intervals and the number of stock-days."
    header, digits = ["Arm, verdict", *columns], tables.digits_of(findings)
    blocks: list[Block] = [Table("scores", header, rows, caption, digits=digits, counts=True)]
    if len(audits) == 1:
        return [*blocks, *map(Paragraph, str(audits[names[0]]).split("\n\n"))]
    blocks += _notes(audits)
    if any(scored.arm.foreign for scored in findings.scored.values()):
        blocks.append(tables.performance_table(findings))
    return blocks + ([tables.differences_table(findings)] if findings.differences else [])


def _notes(audits: dict[str, Audit]) -> list[Block]:
    """Give each caveat once, with the names of its arms unless it holds for all."""
    noted: dict[str, list[str]] = {}
    for name, audit in audits.items():
        for note in caveats(audit):
            noted.setdefault(note, []).append(name)
    return [
        Paragraph(note if names == list(audits) else f"{', '.join(names)}: {note}")
        for note, names in noted.items()
    ]
