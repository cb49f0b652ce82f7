"""Read one table's cells into rows of numbers, counting those that cannot be used."""

from dataclasses import replace
from itertools import chain

import numpy as np
import polars as pl

from softtape.data.bars import PRICES, VALUES
from softtape.data.calendars import MINUTE_US
from softtape.data.quality import Quality
from softtape.data.read_options import ReadOptions
from softtape.data.vendors.columns import Columns, find_columns
from softtape.data.vendors.names import is_header, plain
from softtape.data.vendors.parts import Part
from softtape.data.vendors.quirks import is_lean_quotes, with_quirks
from softtape.data.vendors.symbols import symbol_of
from softtape.errors import SofttapeError, require, warn
from softtape.io.tables.cells import LINE, Table
from softtape.io.tables.numbers import DecimalMark, decimal_mark, parse_numbers
from softtape.io.tables.times import parse_times

_SAMPLE_ROWS = 2000
_SECOND_US = 10**6
_FAULTS = {
    "no time on a minute": pl.col("minute").is_null(),
    "no symbol": pl.col("code").is_null(),
    "no price": pl.any_horizontal(pl.col("high", "low", "close").is_null()),
    "price not positive": (pl.col("close") <= 0) | (pl.col("low") <= 0),
    "high below low": pl.col("high") < pl.col("low"),
}


def read_part(
    table: Table, options: ReadOptions, codes: dict[str, int], quality: Quality
) -> Part | None:
    """None for a table without bars. `codes` numbers the symbols, and grows."""
    first = next(table.blocks, None)
    if first is None or is_lean_quotes(table):
        quality.decide("Skipped: " + ("no rows" if first is None else "LEAN quotes, not trades"))
        return None
    table = replace(table, blocks=chain([first], table.blocks))
    table, quirk = with_quirks(table, _sample(first))
    first = next(table.blocks)
    divisor = quirk.price_divisor if quirk else 1
    if divisor > 1 and quirk:
        quality.decide(f"Prices: divided by {divisor:,}, as {quirk.vendor} stores them")
    reader = None
    for block in chain([first], table.blocks):
        try:
            reader = reader or _Reader(table, _sample(block), options, divisor, codes, quality)
            reader.read(block)
        except SofttapeError as error:
            raise SofttapeError(f"{table.name}: {error}") from error
    assert reader is not None
    reader.part.stamp_is_start |= quirk is not None
    return reader.part if reader.part.blocks else None


def _sample(block: pl.DataFrame) -> pl.DataFrame:
    return block.head(_SAMPLE_ROWS).drop(LINE)


class _Reader:
    def __init__(
        self,
        table: Table,
        sample: pl.DataFrame,
        options: ReadOptions,
        price_divisor: int,
        codes: dict[str, int],
        quality: Quality,
    ) -> None:
        self._table, self._options, self._divisor = table, options, price_divisor
        self._codes, self._quality = codes, quality
        self._mark = _decimal_mark(table, sample)
        self._columns: Columns = find_columns(table, sample, self._mark, options)
        order = self._columns.guessed_order
        if order:
            quality.decide(f"Columns: {order}, from their values", "--column_order")
        self._named = options.symbol or symbol_of(table.name)
        if self._columns.symbol is None and "" in self._columns.values and not options.symbol:
            quality.decide("Symbol: from the file's name", "--symbol")
        self.part = Part(name=table.name, layout=tuple(table.names or [order or ""]))

    def read(self, block: pl.DataFrame) -> None:
        moments = self._moments(block)
        if moments.has_nulls():
            is_row = ~self._text_lines(block, moments)
            block, moments = block.filter(is_row), moments.filter(is_row)
            self._check_readable(block, moments)
        if not len(block):
            return
        tickers = self._columns.values
        rows = pl.DataFrame(
            {
                "code": self._symbol_codes(block),
                "minute": pl.concat([self._minutes(moments)] * len(tickers), rechunk=True),
                **{role: self._numbers(block, role) for role in VALUES},
            }
        )
        rows = self._usable(rows)
        if len(rows):
            self.part.blocks.append(rows)

    def _moments(self, block: pl.DataFrame) -> pl.Series:
        moment, clock = self._columns.time
        times = parse_times(
            block[:, moment],
            None if clock is None else block[:, clock],
            date_order=self._options.date_order,
        )
        if times.written.count():
            in_utc = times.utc is not None
            require(
                not self.part.blocks or in_utc == self.part.in_utc,
                "Some times have a zone or offset and others have none. Write them all one way.",
            )
            self.part.in_utc, self.part.zone = in_utc, times.zone
            self.part.date_readings += [times.readings] if times.readings else []
        return times.written if times.utc is None else times.utc

    def _text_lines(self, block: pl.DataFrame, moments: pl.Series) -> pl.Series:
        """Footers, totals and repeated headers: no time, and no close or a word for a time."""
        close = next(iter(self._columns.values.values()))["close"]
        worded = block[:, self._columns.time.moment].cast(pl.String).str.contains(r"^\D+$")
        no_close = parse_numbers(block[:, close], self._mark).is_null()
        is_text = moments.is_null() & (no_close | worded.fill_null(False))
        header = list(map(plain, self._table.names or []))
        for *row, line in block.filter(is_text).head(1000).rows():
            cells = ["" if cell is None else str(cell) for cell in row]
            require(
                not is_header(cells) or list(map(plain, cells)) == header,
                f"Line {line:,} starts another table, with other columns. Give each its own file.",
            )
        self._quality.text_lines += int(is_text.sum())
        return is_text

    def _check_readable(self, block: pl.DataFrame, moments: pl.Series) -> None:
        places = [place for place in self._columns.time if place is not None]
        unread = block.filter(moments.is_null() & block[:, places[0]].is_not_null())
        if len(unread):
            spelt = " ".join(str(unread[0, place]) for place in places)
            fault = f"{spelt[:60]!r} on line {unread[LINE][0]:,} is not a date and time"
            require(
                self.part.blocks or len(unread) <= len(block) / 2,
                f"{fault}. Write times as 2024-01-31 09:30:00, or see --column_order.",
            )
            warn(f"{self.part.name}: {fault}. Such rows are left out.")

    def _minutes(self, moments: pl.Series) -> pl.Series:
        """Null where a time is not on a minute, give or take a spreadsheet's rounding."""
        stamps = moments.cast(pl.Int64)
        past = stamps % MINUTE_US
        if not past.max():
            return (stamps // MINUTE_US).cast(pl.Int32)
        if (past >= 59 * _SECOND_US).sum() > 0.9 * past.count():
            # A stamp on a minute's last second lies within its bar.
            self.part.stamp_is_start = True
            return (stamps // MINUTE_US).cast(pl.Int32)
        off_minute = past.is_between(_SECOND_US, 59 * _SECOND_US).fill_null(False)
        if off_minute.sum() > max(2, 0.2 * len(stamps)):
            raise SofttapeError(
                f"Times such as {moments.filter(off_minute)[0]} are not on a minute, so these are "
                "ticks or bars of seconds. Export one-minute bars."
            )
        return ((stamps + _SECOND_US) // MINUTE_US).set(off_minute, None).cast(pl.Int32)

    def _symbol_codes(self, block: pl.DataFrame) -> pl.Series:
        if self._columns.symbol is None:
            codes = [self._code(ticker or self._named) for ticker in self._columns.values]
            return pl.Series(codes, dtype=pl.UInt32).gather(
                np.arange(len(codes)).repeat(len(block))
            )
        cells = block[:, self._columns.symbol].cast(pl.String)
        distinct = cells.rle().struct["value"].drop_nulls().unique().to_list()
        # Spreadsheets guard leading zeros as ="000001" or '000001.
        symbols = [cell.strip().lstrip("='").strip('"') for cell in distinct]
        known = pl.Series([self._code(s) if s else None for s in symbols], dtype=pl.UInt32)
        return known.gather(cells.cast(pl.Enum(distinct)).to_physical())

    def _code(self, symbol: str) -> int:
        return self._codes.setdefault(symbol, len(self._codes))

    def _numbers(self, block: pl.DataFrame, role: str) -> pl.Series:
        """The role's column, or one ticker's after another's where the header names several."""
        columns = [
            block.to_series(places[role]) if role in places else pl.Series().clear(len(block))
            for places in self._columns.values.values()
        ]
        numbers = pl.concat([parse_numbers(column, self._mark) for column in columns], rechunk=True)
        if role in PRICES and self._divisor > 1:
            # The largest integer is Databento's mark for no price. NumPy divides exactly.
            values = numbers.to_numpy()
            return pl.Series(np.where(values < 9e18, values / self._divisor, np.nan)).fill_nan(None)
        # Interactive Brokers writes -1 for no volume.
        if role == "volume" and (unknown := numbers < 0).any():
            return numbers.set(unknown.fill_null(False), None)
        return numbers

    def _usable(self, rows: pl.DataFrame) -> pl.DataFrame:
        if not rows.select(pl.any_horizontal(_FAULTS.values()).any()).item():
            return rows
        for reason, fault in _FAULTS.items():
            before, rows = len(rows), rows.filter(~fault)
            self._quality.unusable[reason] += before - len(rows)
        return rows


def _decimal_mark(table: Table, sample: pl.DataFrame) -> DecimalMark:
    texts = [column.head(200) for column in sample[:, :40] if column.dtype == pl.String]
    if mark := decimal_mark(texts):
        return mark
    if not any(column.str.contains(r"^\s*\d+,\d+\s*$").any() for column in texts):
        return "."
    # The scale of prices changes no return, so this guess need not stop the work.
    mark = "," if table.separator == ";" else "."
    meaning = "a decimal mark" if mark == "," else "a mark of thousands"
    warn(f"{table.name}: the comma in numbers such as 1,234 is taken for {meaning}.")
    return mark
