"""A table as CSV, in which a symbol or a note stays text."""

import csv
import io

from softtape.audit.estimates import Estimate
from softtape.errors import printable
from softtape.report.blocks import Cell, Table

_FORMULA_STARTS = ("=", "+", "-", "@")


def as_csv(table: Table) -> str:
    """Numbers at full precision. A column of estimates becomes four: mean, low, high and n."""
    wide = [
        any(isinstance(row[column], Estimate) for row in table.rows)
        for column in range(len(table.header))
    ]
    header: list[Cell] = []
    for name, is_wide in zip(table.header, wide, strict=True):
        header += [name, f"{name} low", f"{name} high", f"{name} n"] if is_wide else [name]
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(_inert, header))
    for row in table.rows:
        cells: list[Cell] = []
        for cell, is_wide in zip(row, wide, strict=True):
            if isinstance(cell, Estimate):
                cells += [cell.mean, cell.low, cell.high, cell.n]
            else:
                cells += [cell, None, None, None] if is_wide else [cell]
        writer.writerow(map(_inert, cells))
    return text.getvalue()


def _inert(cell: Cell) -> Cell:
    """A leading apostrophe keeps a spreadsheet from running text as a formula."""
    if not isinstance(cell, str):
        return cell
    return "'" * cell.lstrip().startswith(_FORMULA_STARTS) + printable(cell)
