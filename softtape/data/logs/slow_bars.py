"""Read daily or hourly bars, which can price a log's decisions but cannot be played."""

import hashlib
import os
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import NamedTuple

import numpy as np
import polars as pl

from softtape.data.bars import Bars, stored_header
from softtape.data.logs.columns import doubt_spellings, plain
from softtape.data.logs.dates import has_clock
from softtape.data.logs.options import NAMES
from softtape.data.read_options import ReadOptions
from softtape.data.reading import BarsSource
from softtape.data.vendors.columns import find_columns, is_header, plain_name
from softtape.data.vendors.symbols import symbol_of
from softtape.errors import SofttapeError, require, warn
from softtape.io.tables.reader import LINE, Frame, SourceTable, frame_table, open_tables
from softtape.io.tables.sources import find_files
from softtape.io.tables.values import decimal_mark, parse_numbers, parse_times

_SHORTEST = np.timedelta64(5, "m")
_DAILY = np.timedelta64(20, "h")
_ADJUSTED = ("adjclose", "adjustedclose")
_TIME_WORDS = ("date", "time", "day", "日期", "时间")


@dataclass(frozen=True, eq=False)
class SlowBars:
    """Bars of five minutes or more, sorted by symbol and time.

    Attributes:
        frame: Holds symbol; written, the stamp as the file shows it; utc, which is null if the
            stamp has no zone; open; close; and factor, which adjusts both for splits.
        is_daily: Whether each bar is a whole date.
        is_nameless: Whether they are of one stock, whose symbol only a file's name suggests.
    """

    frame: pl.DataFrame
    is_daily: bool
    is_nameless: bool = False

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(self.frame.write_csv().encode()).hexdigest()[:16]

    def by_date(self) -> "SlowBars":
        days = self.frame.group_by(
            "symbol", pl.col("written").dt.truncate("1d"), maintain_order=True
        )
        frame = days.agg(pl.first("utc", "open"), pl.last("close", "factor"))
        return replace(self, frame=frame, is_daily=True)


class _Part(NamedTuple):
    name: str
    rows: pl.DataFrame
    is_nameless: bool
    is_ambiguous: bool  # whether its dates fit several orders of day and month


def read_slow_bars(source: BarsSource, options: ReadOptions) -> SlowBars | None:
    """Read the bars, or return None if their first rows show that they are minute bars."""
    tables = _tables(source)
    try:
        with warnings.catch_warnings(action="ignore"):  # The reader that takes them warns.
            first = next(tables)
            head = next(first.blocks)
            sample = _read(first, head.head(20_000), options).rows
    except (SofttapeError, StopIteration):
        return None
    if _spacing(sample) < _SHORTEST:
        return None
    read = [
        _read(table, pl.concat(blocks), options)
        for table in chain([replace(first, blocks=chain([head], first.blocks))], tables)
        if (blocks := list(table.blocks))
    ]
    frame = pl.concat(part.rows for part in read).unique().sort("symbol", "written")
    if (spacing := _spacing(frame)) < _SHORTEST:  # The first table was only a thin stock's.
        return None
    for part in read:
        require(
            not part.is_ambiguous,
            f"The dates in {part.name} can be read in more than one order. Give --date_order.",
        )
    if lost := len(frame) - len(frame := frame.filter(pl.col("close") > 0, pl.col("factor") > 0)):
        warn(f"{lost:,} bars have no price above zero, and are left out.")
    if len(twice := frame.filter(pl.struct("symbol", "written", "utc").is_duplicated())):
        symbol, written = twice.select("symbol", "written").row(0)
        raise SofttapeError(f"The bars have two prices for {symbol!r} at {written}. Keep one.")
    doubt_spellings(frame["symbol"], "The bars")
    is_nameless = len(read) == 1 and read[0].is_nameless
    return SlowBars(frame, is_daily=bool(spacing >= _DAILY), is_nameless=is_nameless)


def _tables(source: BarsSource) -> Iterator[SourceTable]:
    """Yield the source's tables, and stop at bars that softtape made, which are minute bars."""
    for item in source if isinstance(source, list | tuple) else [source]:
        if isinstance(item, Frame):
            yield frame_table(item, "The bars")
        elif isinstance(item, Bars) or not isinstance(item, str | os.PathLike):
            return
        else:
            for file in (files := find_files(item)):
                if stored_header(file):
                    return
                yield from open_tables(file, _is_header, alone=len(files) == 1)


def _is_header(cells: list[str]) -> bool:
    return is_header(cells) or (len(cells) > 1 and any(plain(c) in NAMES["price"] for c in cells))


def _spacing(rows: pl.DataFrame) -> np.timedelta64:
    """Return the time between neighbouring bars. A thin stock's minute bars have many gaps."""
    gaps = rows.select(pl.col("written").sort().diff().over("symbol")).to_series().drop_nulls()
    gaps = gaps.filter(gaps.dt.total_seconds() > 0)
    if gaps.is_empty():
        return np.timedelta64(0, "m") if has_clock(rows["written"]) or rows.is_empty() else _DAILY
    return np.quantile(gaps.to_numpy(), 0.05, method="lower")


def _read(table: SourceTable, cells: pl.DataFrame, options: ReadOptions) -> _Part:
    names, cells = list(options.column_words or table.names or ()), cells.drop(LINE)
    require(names, f"{table.name} has no header. Name its columns with --column_order.")
    if not any(map(_names_time, names)) and parse_times(cells[:50, 0]).written.count():
        names[0] = "date"  # a frame's index
    adjusted = next((i for i, name in enumerate(names) if plain_name(name) in _ADJUSTED), None)
    if not is_header(names):
        names, cells = _with_four_prices(names, cells, table.name)
    mark = decimal_mark(cells.get_columns()) or "."
    unordered = replace(options, column_order=None)
    found = find_columns(replace(table, names=names), cells.head(1000), mark, unordered)
    moment, clock = found.time
    # Daily bars have no time of day, but other numbers can pass for one.
    clocks = cells[:, clock] if clock is not None and _names_time(names[clock]) else None
    times = parse_times(cells[:, moment], clocks, date_order=options.date_order)

    pieces = []
    for ticker, places in found.values.items():
        opens, closes = (parse_numbers(cells[:, places[p]], mark) for p in ("open", "close"))
        symbol: pl.Expr | pl.Series = pl.lit(ticker or options.symbol or symbol_of(table.name))
        if found.symbol is not None:
            symbol = cells[:, found.symbol].cast(pl.String).str.strip_chars()
        factor: pl.Series | float = 1.0
        if adjusted is not None and len(found.values) == 1:
            factor = parse_numbers(cells[:, adjusted], mark) / closes
        rows = pl.DataFrame({"written": times.written}).with_columns(
            symbol=symbol,
            utc=pl.lit(None, pl.Datetime("us")) if times.utc is None else times.utc,
            open=pl.when(opens > 0).then(opens),
            close=closes,
            factor=factor,
        )
        pieces.append(rows.drop_nulls(["symbol", "written", "close"]))
    is_nameless = found.symbol is None and "" in found.values
    return _Part(table.name, pl.concat(pieces), is_nameless, times.ambiguous)


def _names_time(name: str) -> bool:
    return any(word in plain_name(name) for word in _TIME_WORDS)


def _with_four_prices(
    names: list[str], cells: pl.DataFrame, source: str
) -> tuple[list[str], pl.DataFrame]:
    """Add empty columns for the prices that a table of closes lacks, so that it reads as bars."""
    bare = [plain(name) for name in names]
    close = next((name for name in reversed(NAMES["price"]) if name in bare), None)
    require(close, f"{source} has no column named close or price.")
    named = ["close" if word == close else name for word, name in zip(bare, names, strict=True)]
    named += [price for price in ("open", "high", "low") if price not in bare]
    empty = {str(place): pl.lit(None, pl.Float64) for place in range(len(names), len(named))}
    return named, cells.with_columns(**empty)
