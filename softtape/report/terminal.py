"""Blocks on the terminal. A table too wide for it is cut into several, so no number is cropped."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rich import box
from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, Group, RenderableType
from rich.table import Table as RichTable
from rich.text import Text

from softtape.report.blocks import Block, Paragraph, Table, printable

_GAP = 2
_TEXT_WIDTH = 28  # longer text is folded


def for_terminal(blocks: Sequence[Block]) -> RenderableType:
    """The tables and paragraphs among `blocks`, with an empty line between each two."""
    shown = [
        _Fitted(block) if isinstance(block, Table) else Text(printable(block.text))
        for block in blocks
        if isinstance(block, Table | Paragraph)
    ]
    return Group(*[part for block in shown for part in (Text(), block)][1:])


def as_text(blocks: Sequence[Block]) -> str:
    console = Console(width=100, color_system=None, force_jupyter=False)
    with console.capture() as captured:
        console.print(for_terminal(blocks))
    return "\n".join(line.rstrip() for line in captured.get().splitlines())


@dataclass
class _Fitted:
    table: Table

    def __rich_console__(self, _: Console, options: ConsoleOptions) -> Iterator[RenderableType]:
        table, rows = self.table, self.table.written()
        widths = [self._width(column, rows) for column in range(len(table.header))]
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
            yield grid
            yield ""
        if table.caption:
            yield Text(printable(table.caption), style="dim")

    def _width(self, column: int, rows: list[list[list[str]]]) -> int:
        lines = [line for row in rows for line in row[column]]
        widest = max(map(cell_len, [*lines, *self.table.header[column].split()]), default=1)
        return widest if self.table.is_numeric(column) else min(widest, _TEXT_WIDTH)
