"""A table as blocks of cells, so that a large file is not held whole."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import polars as pl

from softtape.errors import SofttapeError, require

LINE = "line"
MAX_COLUMNS = 20_000
BLOCK_CELLS = 4_000_000

HeaderTest = Callable[[list[str]], bool]


@dataclass(frozen=True, kw_only=True)
class SourceTable:
    """Each block has the table's columns in order, named "0", "1" and so on, and then `LINE`.

    Cells of text are strings, not stripped, and null when empty. Blank lines are gone, but
    footers and repeated headers remain as rows. `LINE` is the row's number, for messages.
    """

    name: str
    names: list[str] | None  # the header's cells; None without a header
    blocks: Iterator[pl.DataFrame]  # none is empty
    row_word: str = "row"  # what `LINE` counts
    separator: str | None = None  # set for text and sheets
    above: list[list[str]] = field(default_factory=list)  # the rows over the header


class NoTableError(SofttapeError):
    def __init__(self, name: str, text: str) -> None:
        start = " ".join(text[:1000].split())[:120]
        super().__init__(f"{name} holds no table. It begins: {start!r}. Save it as CSV or Parquet.")


def check_width(width: int, name: str) -> None:
    limit = f"{name} has {width:,} columns, beyond the limit of {MAX_COLUMNS:,}. Split it."
    require(width <= MAX_COLUMNS, limit)
