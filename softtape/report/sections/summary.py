"""Findings in short, for the terminal and for notebooks."""

from collections.abc import Sequence

from softtape.audit.arms import Findings
from softtape.report.blocks import Block, Cell, Paragraph, Table
from softtape.report.sections.timing_tables import differences_table, score_columns, verdict_label


def summary_blocks(findings: Findings, names: Sequence[str]) -> list[Block]:
    """A row for each arm; then the verdict in words for one arm, or the differences for several."""
    audits = {name: findings.audits[name] for name in names}
    columns = score_columns()
    rows: list[list[Cell]] = []
    for name, audit in audits.items():
        label = f"{name}\n{verdict_label(findings.scored[name])}"
        rows.append([label, *(cell(audit) for cell in columns.values())])
    header = ["Arm, verdict", *columns]
    caption = "Bps per stock-day, with 95% intervals and the number of stock-days."
    blocks: list[Block] = [Table("scores", header, rows, caption, counts=True)]
    if len(audits) == 1:
        return [*blocks, *map(Paragraph, str(audits[names[0]]).split("\n\n"))]
    for note in dict.fromkeys(note for audit in audits.values() for note in audit.notes):
        noted = [name for name, audit in audits.items() if note in audit.notes]
        blocks.append(Paragraph(note if noted == list(names) else f"{', '.join(noted)}: {note}"))
    return blocks + ([differences_table(findings.differences)] if findings.differences else [])
