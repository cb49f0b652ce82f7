"""Read the daily or hourly bars that price a log, in the layouts that vendors and pandas write."""

import hashlib
import os
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
import polars as pl

from softtape.data.bars import stored_header
from softtape.data.logs import files
from softtape.data.logs.columns import plain
from softtape.data.logs.dates import has_clock
from softtape.data.logs.options import NAMES
from softtape.data.read_options import ReadOptions
from softtape.data.reading import BarsSource
from softtape.data.vendors.columns import BarColumns, TimeColumns, find_columns, is_header
from softtape.data.vendors.symbols import symbol_of, warn_of_lookalikes
from softtape.errors import SofttapeError, require, warn
from softtape.io.tables.reader import LINE, Frame, SourceTable, frame_table, open_tables
from softtape.io.tables.sources import find_files
from softtape.io.tables.times import parse_times
from softtape.io.tables.values import DecimalMark, decimal_mark, parse_numbers

EVENTS = ("adjusted", "adjustment", "split", "dividend")
_SHORTEST = np.timedelta64(5, "m")
_TIME_WORDS = re.compile("date|time|day|日期|时间", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class SlowBars:
    """Bars of five minutes or more, sorted by symbol and time."""

    frame: pl.DataFrame
    """Holds symbol, the stamp as `written`, any `utc`, close, any open, and any of `EVENTS`."""
    spacing: np.timedelta64
    is_nameless: bool
    """Whether the bars are of one stock, and have no column or header that gives its symbol."""

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(self.frame.write_csv().encode()).hexdigest()[:16]


def read_slow_bars(source: BarsSource, options: ReadOptions) -> SlowBars | None:
    """Read the bars, or return None if their first rows show that they are minute bars."""
    tables = _tables(source, options)
    try:
        with warnings.catch_warnings(action="ignore"):  # The full read repeats any warning.
            first = next(tables)
            head = next(first.blocks)
            sample = _read(
                replace(first, blocks=iter([head.head(20_000)])), options, is_whole=False
            )
    except (SofttapeError, StopIteration):
        return None
    if _spacing(sample) < _SHORTEST:
        return None
    tables = chain([replace(first, blocks=chain([head], first.blocks))], tables)
    frame = pl.concat((_read(table, options) for table in tables), how="diagonal")
    frame = frame.sort("symbol", "written")
    if (spacing := _spacing(frame)) < _SHORTEST:  # The first table was a thin stock's minutes.
        return None
    count, frame = len(frame), frame.filter(pl.col("close") > 0)
    if lost := count - len(frame):
        warn(f"{lost:,} bars have no price above zero, and are left out.")
    key = pl.selectors.by_name("symbol", "written", "utc", require_all=False)
    again = frame.select(pl.all_horizontal(key == key.shift()).fill_null(False)).to_series()
    conflicts = frame.filter(again, pl.col("close").diff() != 0)
    for symbol, written in conflicts["symbol", "written"].rows():
        raise SofttapeError(f"The bars have two prices for {symbol!r} at {written}. Keep one.")
    warn_of_lookalikes(symbols := frame["symbol"].unique())
    is_nameless = len(symbols) == 1 and frame["nameless"][0]
    return SlowBars(frame.filter(~again).drop("nameless"), spacing, is_nameless)


def _tables(source: BarsSource, options: ReadOptions) -> Iterator[SourceTable]:
    """Yield the source's tables, and stop at bars that softtape made, which are minute bars."""
    for item in source if isinstance(source, list | tuple) else [source]:
        if isinstance(item, Frame):
            yield frame_table(item, "The bars")
        elif not isinstance(item, str | os.PathLike):
            return
        else:
            for file in (found := find_files(item)):
                if stored_header(file):
                    return
                yield from open_tables(
                    file, _is_header, alone=len(found) == 1, encoding=options.encoding
                )


def _is_header(cells: list[str]) -> bool:
    return is_header(cells) or files.is_header(cells) or {"Price", "Close"} <= set(cells)


def _spacing(rows: pl.DataFrame) -> np.timedelta64:
    """Return the time between neighbouring bars. A thin stock's minute bars have many gaps."""
    gaps = rows.select(pl.col("written").sort().diff().over("symbol")).to_series().drop_nulls()
    gaps = gaps.filter(gaps.dt.total_seconds() > 0)
    if gaps.is_empty():
        return np.timedelta64(0 if has_clock(rows["written"]) or rows.is_empty() else 24, "h")
    return np.quantile(gaps.to_numpy(), 0.05, method="lower")


def _read(table: SourceTable, options: ReadOptions, *, is_whole: bool = True) -> pl.DataFrame:
    if not (blocks := list(table.blocks)):
        return pl.DataFrame()
    names, cells = list(options.column_words or table.names or ()), pl.concat(blocks).drop(LINE)
    require(names, f"{table.name} has no header. Name its columns with --column_order.")
    mark = decimal_mark(cells.get_columns()) or "."
    found = _columns(replace(table, names=names), cells.head(1000), mark, options)
    moment, clock = found.time
    # Daily bars have no time of day, but other numbers can pass for one.
    clocks = cells[:, clock] if clock is not None and _TIME_WORDS.search(names[clock]) else None
    times = parse_times(cells[:, moment], clocks, date_order=options.date_order)
    unclear = f"The dates in {table.name} can be read in more than one order. Give --date_order."
    require(not (is_whole and times.ambiguous), unclear)
    stamps = times.written.to_frame("written")
    stamps = stamps if times.utc is None else stamps.with_columns(utc=times.utc)
    pieces = []
    for ticker, places in found.values.items():
        symbol = pl.lit(ticker or options.symbol or symbol_of(table.name))
        if found.symbol is not None:
            symbol = pl.lit(cells[:, found.symbol].cast(pl.String).str.strip_chars())
        numbers = {role: parse_numbers(cells[:, place], mark) for role, place in places.items()}
        if "split" in places:
            ratios = cells[:, places["split"]].set(times.written.is_null(), None)
            numbers["split"] = split_ratios(ratios, table.name)
        is_nameless = found.symbol is None and not ticker
        pieces.append(stamps.with_columns(symbol=symbol, nameless=is_nameless, **numbers))
    return pl.concat(pieces, how="diagonal").drop_nulls(["symbol", "written", "close"])


def split_ratios(cells: pl.Series, source: str) -> pl.Series:
    """Read the new shares for each old one, written as 4, 4:1, 4/1 or 4-for-1."""
    parts = cells.cast(pl.String).str.replace(r"\s*(:|/|-?for-?)\s*", "/").str.splitn("/", 2)
    new, old = (parse_numbers(part, decimal_mark([part]) or ".") for part in parts.struct.unnest())
    for cell in cells.filter(new.is_null() & cells.cast(pl.String).str.contains(r"\d")):
        raise SofttapeError(f"{source} has a split of {cell!r}. Write it as 4 or 4:1.")
    return new / old.fill_null(1)


def _columns(
    table: SourceTable, head: pl.DataFrame, mark: DecimalMark, options: ReadOptions
) -> BarColumns:
    """Find each ticker's close, and any open and `EVENTS`."""
    names, below = list(table.names or ()), [str(cell) for cell in head.row(0)]
    above = next((row for row in table.above[-1:] if len(row) == len(names)), below)
    time, wide = files.ticker_columns(names, head)
    if is_header(names) or not (wide or below[0] == "Ticker"):
        if not any(map(_TIME_WORDS.search, names)) and parse_times(head[:50, 0]).written.count():
            names[0] = "date"  # a frame's index
        named = names if is_header(names) else _with_four_prices(names, table.name)
        head = head.with_columns(
            pl.lit(None).alias(str(at)) for at in range(len(names), len(named))
        )
        found = find_columns(
            replace(table, names=named), head, mark, replace(options, column_order=None)
        )
    else:  # Closes alone, under their tickers or over a row of them.
        fields = zip(below, map(plain, names), strict=True)
        wide = wide or {t: at for at, (t, field) in enumerate(fields) if "close" in field}
        closes = {ticker: {"close": place} for ticker, place in wide.items()}
        found = BarColumns(time=TimeColumns(time), symbol=None, values=closes)
    values = {
        ticker: {p: at for p, at in places.items() if p in ("open", "close") and at < len(names)}
        for ticker, places in found.values.items()
    }
    for place, name in enumerate(names):
        # The ticker stands beside the field's name, as in "Adj Close_SPY", or over or under it.
        for role in (role for role in EVENTS if any(n in plain(name) for n in NAMES[role])):
            for ticker in values:
                bare = plain(re.sub(rf"(?<![A-Za-z]){re.escape(ticker)}(?![A-Za-z])", "", name))
                is_own = ticker in ("", below[place], above[place]) or bare != plain(name)
                if is_own and bare in NAMES[role]:
                    values[ticker][role] = place
    return replace(found, values=values)


def _with_four_prices(names: list[str], source: str) -> list[str]:
    """Add the names of the prices that a table of closes lacks, so that it reads as bars."""
    bare = [plain(name) for name in names]
    close = next(
        (n for role in ("close", "adjusted", "price") for n in NAMES[role] if n in bare), None
    )
    require(close, f"{source} has no column named close or price.")
    named = ["close" if word == close else name for word, name in zip(bare, names, strict=True)]
    return named + [price for price in ("open", "high", "low") if price not in bare]
