"""Findings on the terminal."""

from softtape.audit.arms import Findings
from softtape.report.blocks import Cell, Table
from softtape.report.sections.timing_tables import differences_table, verdict_label
from softtape.report.terminal import show_prose, show_table


def show_findings(findings: Findings) -> None:
    """A row for each arm; then the verdict in words for one arm, or the differences for several."""
    audits = findings.audits
    rows: list[list[Cell]] = []
    for name, audit in audits.items():
        label = f"{name}\n{verdict_label(findings.scored[name])}"
        rows.append(
            [label, audit.timing, audit.predictive, audit.predictive_strict, audit.feedback]
        )
    header = ["Arm, verdict", "Timing", "Predictive", "Strict", "Feedback"]
    caption = "Bps per stock-day, with 95% intervals and the number of stock-days."
    show_table(Table("scores", header, rows, caption, counts=True))
    if len(audits) == 1:
        (audit,) = audits.values()
        show_prose(f"\n{audit}")
        return
    for note in dict.fromkeys(note for audit in audits.values() for note in audit.notes):
        names = [name for name, audit in audits.items() if note in audit.notes]
        show_prose(note if len(names) == len(audits) else f"{', '.join(names)}: {note}")
    if findings.differences:
        show_prose("")
        show_table(differences_table(findings.differences))
