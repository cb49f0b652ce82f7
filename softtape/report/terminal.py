"""Blocks on the terminal. A table too wide for it is cut into several, so no number is cropped."""

from collections.abc import Iterator
from dataclasses import dataclass

from rich import box
from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, RenderableType
from rich.table import Table as RichTable
from rich.text import Text

from softtape import progress
from softtape.report.blocks import Table, printable

_GAP = 2
_TEXT_WIDTH = 28  # longer text is folded


def show_table(table: Table) -> None:
    progress.show(_Fitted(table))


def show_prose(text: str) -> None:
    progress.show(Text(printable(text)))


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
