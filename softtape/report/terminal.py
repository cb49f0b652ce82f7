"""Blocks on the terminal. A table too wide for it is cut into several, so no number is cropped."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

from rich import box
from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.segment import Segment
from rich.table import Table as RichTable
from rich.text import Text

from softtape.errors import printable
from softtape.report.blocks import Block, Layouts, Paragraph, Table

COLUMNS, LINES = 80, 24
_GAP = 2
_TEXT_WIDTH = 28  # longer text is folded


def for_terminal(blocks: Sequence[Block], closing: str = "") -> RenderableType:
    """The tables and paragraphs among `blocks`, and a closing line that is never wrapped."""
    return _Screen(blocks, printable(closing))


def spare_columns(table: Table) -> int:
    """Count the columns of the screen that a table leaves free."""
    return COLUMNS - _total(_widths(table))


def as_text(blocks: Sequence[Block]) -> str:
    console = Console(width=100, color_system=None, force_jupyter=False)
    with console.capture() as captured:
        console.print(for_terminal(blocks))
    return "\n".join(line.rstrip() for line in captured.get().splitlines())


@dataclass
class _Screen:
    blocks: Sequence[Block]
    closing: str

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        layouts = [block for block in self.blocks if isinstance(block, Layouts)]
        if layouts:
            options = options.update_width(min(options.max_width, COLUMNS))
        # One line is left for the shell's prompt, so that the first does not scroll away.
        room = LINES - 1 - math.ceil(cell_len(self.closing) / COLUMNS)
        for choice in layouts[0].choices if layouts else [self.blocks]:
            lines = console.render_lines(_stacked(choice), options, pad=False, new_lines=True)
            if len(lines) <= room:
                break
        yield from chain.from_iterable(lines)
        if self.closing:
            yield Segment(f"{self.closing}\n")


def _stacked(blocks: Sequence[Block]) -> RenderableType:
    """Put an empty line between each two blocks."""
    shown = [
        _Fitted(block) if isinstance(block, Table) else Text(printable(block.text))
        for block in blocks
        if isinstance(block, Table | Paragraph)
    ]
    return Group(*[part for block in shown for part in (Text(), block)][1:])


@dataclass
class _Fitted:
    table: Table

    def __rich_console__(self, _: Console, options: ConsoleOptions) -> RenderResult:
        table, rows = self.table, self.table.written()
        widths = _widths(table)
        parts = [[0]]  # every part repeats the first column, which names the rows
        for column in range(1, len(widths)):
            needed = sum(widths[shown] + _GAP for shown in parts[-1]) + widths[column]
            if needed > options.max_width and len(parts[-1]) > 1:
                parts.append([0])
            parts[-1].append(column)
        for part in parts:
            grid = RichTable(
                box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, _GAP - 1)
            )
            for column in part:
                grid.add_column(
                    Text(printable(table.header[column])),
                    justify="right" if table.is_numeric(column) else "left",
                    overflow="fold",
                    max_width=widths[column],
                )
            for row in rows:
                grid.add_row(*(Text("\n".join(row[column])) for column in part))
            if part is not parts[0]:
                yield ""
            yield grid
        if table.caption:
            yield Text(printable(table.caption), style="dim")


def _widths(table: Table) -> list[int]:
    """The columns' widths. A heading folds between its words, unless all fit on one line."""
    rows, widths = table.written(), []
    for column, heading in enumerate(table.header):
        lines = [line for row in rows for line in row[column]]
        widths.append(max(map(cell_len, [*lines, *heading.split()]), default=1))
    whole = [max(width, cell_len(name)) for width, name in zip(widths, table.header, strict=True)]
    if _total(whole) <= COLUMNS:
        return whole
    return [w if table.is_numeric(c) else min(w, _TEXT_WIDTH) for c, w in enumerate(widths)]


def _total(widths: Sequence[int]) -> int:
    return sum(widths) + _GAP * (len(widths) - 1)
