"""The two layouts that general rules cannot read, because the table leaves something out."""

import re
from dataclasses import dataclass, replace
from datetime import datetime

import polars as pl

from softtape.io.tables.cells import Table
from softtape.io.tables.spellings import read_date

_LEAN_NAME = re.compile(r"(\d{8})_(?:[^/\\]+_minute_)?(trade|quote)\.(?:csv|zip)$", re.I)
_LEAN_UNSCALED = re.compile(r"[/\\](crypto|cryptofuture|forex|cfd|future|index)[/\\]")
_LEAN_COLUMNS = ["timestamp", "open", "high", "low", "close", "volume"]


@dataclass(frozen=True)
class Quirk:
    vendor: str
    price_divisor: int


def is_lean_quotes(table: Table) -> bool:
    match = _LEAN_NAME.search(table.name)
    return bool(match and match[2].lower() == "quote" and table.names is None)


def with_quirks(table: Table, sample: pl.DataFrame) -> tuple[Table, Quirk | None]:
    """The table as general rules can read it. Both vendors stamp a bar's start."""
    match = _LEAN_NAME.search(table.name)
    day = read_date(match[1])[0] if match else None
    if day and table.names is None and sample.width == len(_LEAN_COLUMNS):
        # LEAN counts milliseconds from the midnight of the date in the file's name.
        since_midnight = pl.duration(milliseconds=pl.first().cast(pl.Int32, strict=False))
        moment = (pl.lit(datetime(day.year, day.month, day.day)) + since_midnight).alias("0")
        if sample.select(moment).to_series().count():
            blocks = (block.with_columns(moment) for block in table.blocks)
            scaled = _is_whole(sample[:, 4]) and not _LEAN_UNSCALED.search(table.name)
            quirk = Quirk("LEAN", 10**4 if scaled else 1)
            return replace(table, names=_LEAN_COLUMNS, blocks=blocks), quirk
    if table.names and {"ts_event", "rtype", "close"} <= set(table.names):
        scaled = _is_whole(sample[:, table.names.index("close")], digits=6)
        return table, Quirk("Databento", 10**9 if scaled else 1)
    return table, None


def _is_whole(cells: pl.Series, digits: int = 1) -> bool:
    return cells.cast(pl.String).str.contains(rf"^\d{{{digits},}}$").sum() > 0.9 * cells.count()
