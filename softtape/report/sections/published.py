"""The paper's timing figures, beside the arms of a sweep that come closest to its conditions."""

from collections.abc import Mapping
from typing import NamedTuple

from softtape.audit.estimates import Estimate
from softtape.audit.results import Audit
from softtape.report.blocks import Block, Cell, Paragraph, Table


class Switches(NamedTuple):
    see: str = "text"
    interval: int = 10
    account: str = "none"
    notes: int | None = None
    directive: str = "none"
    method: str | None = None


def _memory(notes: int) -> Switches:
    return Switches(notes=notes, directive="consistency")


_SUMMARY, _DIGEST = "authors' summary", "second-hand"
_ROWS = (
    ("Text", Switches(), Estimate(-45.7, -49.4, -41.8), _SUMMARY),
    ("Chart", Switches(see="chart"), Estimate(-29.9), _DIGEST),
    ("Text and chart", Switches(see="both"), Estimate(-48.9), _DIGEST),
    ("Text, 20 minutes", Switches(interval=20), Estimate(-56.7), _DIGEST),
    ("Ledger, 5 minutes", Switches(interval=5, account="ledger"), Estimate(-30.5), _DIGEST),
    ("Two soft tokens", Switches(see="none", method="words"), Estimate(-33.7), _DIGEST),
    ("Free vectors", Switches(see="none", method="free"), Estimate(-2.1), _DIGEST),
    ("Consistency, 0 earlier notes", _memory(0), Estimate(-62.8, -69.7, -56.0), _SUMMARY),
    ("Consistency, 1 earlier note", _memory(1), Estimate(-74.1, -81.5, -66.6), _SUMMARY),
    ("Consistency, 5 earlier notes", _memory(5), Estimate(-66.7, -73.9, -59.7), _SUMMARY),
    ("Consistency, 12 earlier notes", _memory(12), Estimate(-67.1, -75.0, -59.6), _SUMMARY),
)


def published_blocks(switches: Mapping[str, Switches], audits: Mapping[str, Audit]) -> list[Block]:
    rows: list[list[Cell]] = []
    for label, condition, timing, source in _ROWS:
        ours = next((name for name, own in switches.items() if own == condition), None)
        rows.append([label, timing, source, ours or "", audits[ours].timing if ours else None])
    header = ["Condition", "The paper's timing", "Source", "Our arm", "Our timing"]
    text = (
        "These are the figures of Zhang, Jiang, Huang, Li and Chen (RetailAgent, 2026), for "
        "Qwen3.5-9B on their own data. Our stocks, dates and prompts differ from theirs, and "
        "timing grows with volatility, so our figures can neither confirm nor refute theirs. On a "
        "separate, later sample, the paper counts 2.5 position changes a day when the agent is "
        "shown none of its earlier notes, and 1.7 when it is shown one."
    )
    caption = (
        "Timing in bps per stock-day. Second-hand rows come from a third party's digest of the "
        "paper."
    )
    return [Paragraph(text), Table("published", header, rows, caption)]
