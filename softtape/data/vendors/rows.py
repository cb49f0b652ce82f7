"""Read one table's cells into rows of numbers, counting those that cannot be used."""

import re
from dataclasses import dataclass, replace
from datetime import timedelta
from itertools import chain
from pathlib import Path

import numpy as np
import polars as pl

from softtape.data.bars import PRICES, VALUES
from softtape.data.calendars import MINUTE_US
from softtape.data.read_options import ReadOptions
from softtape.data.vendors.columns import BarColumns, find_columns, is_header, plain_name
from softtape.data.vendors.parts import Part, Quality, Rows
from softtape.data.vendors.symbols import symbol_of
from softtape.errors import SofttapeError, require, warn
from softtape.io.tables.reader import LINE, SourceTable
from softtape.io.tables.times import CST_MINUTES, parse_times
from softtape.io.tables.values import DecimalMark, decimal_mark, parse_numbers

FRAME = "The frame"  # how messages name a table that came from no file
NO_TIME, NO_SYMBOL = "no time on a minute", "no symbol"
_FRAME_SYMBOL = "STOCK"
_SAMPLE_ROWS = 2000
_SECOND_US = 10**6
_FAULTS = {
    NO_TIME: pl.col("minute").is_null(),
    NO_SYMBOL: pl.col("code").is_null(),
    "no price": pl.any_horizontal(pl.col("high", "low", "close").is_null()),
    "price not positive": (pl.col("close") <= 0) | (pl.col("low") <= 0),
    "high below low": pl.col("high") < pl.col("low"),
}
_LEAN_NAME = re.compile(r"(\d{8})_(?:[^/\\]+_minute_)?(trade|quote)\.(?:csv|zip)$", re.I)
_LEAN_UNSCALED = re.compile(r"[/\\](crypto|cryptofuture|forex|cfd|future|index)[/\\]")
_LEAN_COLUMNS = ["timestamp", "open", "high", "low", "close", "volume"]


def read_part(
    table: SourceTable, options: ReadOptions, rows: Rows, quality: Quality
) -> Part | None:
    """Read a table's bars, or return None if it has none."""
    first = next(table.blocks, None)
    if first is None or _is_lean_quotes(table):
        quality.decide("Skipped: " + ("no rows" if first is None else "LEAN quotes, not trades"))
        return None
    table = replace(table, blocks=chain([first], table.blocks))
    table, quirk = _with_quirks(table, _sample(first))
    first = next(table.blocks)
    divisor = quirk.price_divisor if quirk else 1
    if quirk and divisor > 1:
        quality.decide(f"Prices: divided by {divisor:,}, as {quirk.vendor} stores them")
    reader = None
    for block in chain([first], table.blocks):
        try:
            reader = reader or _RowReader(table, _sample(block), options, divisor, rows, quality)
            reader.read(block)
        except SofttapeError as error:
            raise SofttapeError(f"{table.name}: {error}") from error
    assert reader is not None
    reader.part.stamp_is_start |= quirk is not None
    if not reader.part:
        return None
    _check_bar_size(reader.part)
    if reader.is_on_cst:
        reader.part.move_to_utc(lambda minutes: minutes - CST_MINUTES)
    return reader.part


def _sample(block: pl.DataFrame) -> pl.DataFrame:
    return block.head(_SAMPLE_ROWS).drop(LINE)


class _RowReader:
    def __init__(
        self,
        table: SourceTable,
        sample: pl.DataFrame,
        options: ReadOptions,
        price_divisor: int,
        rows: Rows,
        quality: Quality,
    ) -> None:
        self._table, self._options, self._divisor = table, options, price_divisor
        self._rows, self._quality = rows, quality
        self.is_on_cst = False
        self._mark = _decimal_mark(table, sample)
        self._columns: BarColumns = find_columns(table, sample, self._mark, options)
        order = self._columns.guessed_order
        if order:
            quality.decide(f"Columns: {order}, from their values", "--column_order")
        in_memory = table.name == FRAME
        self._named = options.symbol or (_FRAME_SYMBOL if in_memory else symbol_of(table.name))
        if self._columns.symbol is None and "" in self._columns.values and not options.symbol:
            how = "from the file's name"
            if in_memory:
                how = f"{_FRAME_SYMBOL}, as the frame has none"
            elif _letters(self._named) not in _letters(Path(table.name).name):
                how = "from the name of the file's folder, archive or workbook"
            quality.decide(f"Symbol: {how}", "--symbol")
        self.part = Part(name=table.name, layout=tuple(table.names or [order or ""]), rows=rows)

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
            self.part.add({column.name: column.to_numpy() for column in rows})

    def _moments(self, block: pl.DataFrame) -> pl.Series:
        moment, clock = self._columns.time
        times = parse_times(
            block[:, moment],
            None if clock is None else block[:, clock],
            date_order=self._options.date_order,
        )
        if times.central and times.utc is not None:
            # An earlier block may have said only CST, and then had no zone. So all rows stay on
            # that clock until the table has been read.
            self.is_on_cst = True
            times = replace(times, written=times.utc + timedelta(minutes=CST_MINUTES), utc=None)
        if times.written.count():
            in_utc = times.utc is not None
            require(
                not self.part or in_utc == self.part.in_utc,
                "Some times have a zone or offset and others have none. Write them all one way.",
            )
            self.part.in_utc, self.part.zone = in_utc, times.zone
            self.part.date_readings += [times.readings] if times.readings else []
        return times.written if times.utc is None else times.utc

    def _text_lines(self, block: pl.DataFrame, moments: pl.Series) -> pl.Series:
        """Mark footers, totals and repeated headers, which have no time and a word or no close."""
        close = next(iter(self._columns.values.values()))["close"]
        worded = block[:, self._columns.time.moment].cast(pl.String).str.contains(r"^\D+$")
        no_close = parse_numbers(block[:, close], self._mark).is_null()
        is_text = moments.is_null() & (no_close | worded.fill_null(False))
        header = list(map(plain_name, self._table.names or []))
        for *row, line in block.filter(is_text).head(1000).rows():
            cells = ["" if cell is None else str(cell) for cell in row]
            require(
                not is_header(cells) or list(map(plain_name, cells)) == header,
                f"{self._table.row_word.title()} {line:,} starts another table, with other "
                "columns. Give each its own file.",
            )
        self._quality.text_lines += int(is_text.sum())
        return is_text

    def _check_readable(self, block: pl.DataFrame, moments: pl.Series) -> None:
        places = [place for place in self._columns.time if place is not None]
        unread = block.filter(moments.is_null() & block[:, places[0]].is_not_null())
        if len(unread):
            spelt = " ".join(str(unread[0, place]) for place in places)
            where = f"{self._table.row_word} {unread[LINE][0]:,}"
            fault = f"{spelt[:60]!r} on {where} is not a date and time"
            require(
                self.part or len(unread) <= len(block) / 2,
                f"{fault}. Write times as 2024-01-31 09:30:00, or see --column_order.",
            )
            warn(f"{self.part.name}: {fault}. Such rows are left out.")

    def _minutes(self, moments: pl.Series) -> pl.Series:
        """Count minutes from 1970. A time more than a second from a whole minute gives null."""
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
            codes = [self._rows.code(ticker or self._named) for ticker in self._columns.values]
            return pl.Series(codes, dtype=pl.UInt32).gather(
                np.arange(len(codes)).repeat(len(block))
            )
        cells = block[:, self._columns.symbol].cast(pl.String)
        distinct = cells.rle().struct["value"].drop_nulls().unique().to_list()
        # Spreadsheets guard leading zeros as ="000001" or '000001.
        symbols = [cell.strip().lstrip("='").strip('"') for cell in distinct]
        known = pl.Series([self._rows.code(s) if s else None for s in symbols], dtype=pl.UInt32)
        return known.gather(cells.cast(pl.Enum(distinct)).to_physical())

    def _numbers(self, block: pl.DataFrame, role: str) -> pl.Series:
        """Read the role's column, or one ticker's after another's where the header has several."""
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


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name).upper()


def _decimal_mark(table: SourceTable, sample: pl.DataFrame) -> DecimalMark:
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


@dataclass(frozen=True)
class _Quirk:
    vendor: str
    price_divisor: int


def _is_lean_quotes(table: SourceTable) -> bool:
    match = _LEAN_NAME.search(table.name)
    return bool(match and match[2].lower() == "quote" and table.names is None)


def _with_quirks(table: SourceTable, sample: pl.DataFrame) -> tuple[SourceTable, _Quirk | None]:
    """Supply what LEAN's and Databento's tables leave out. Both vendors stamp a bar's start."""
    match = _LEAN_NAME.search(table.name)
    day = parse_times(pl.Series([match[1]])).written[0] if match else None
    if day and table.names is None and sample.width == len(_LEAN_COLUMNS):
        # LEAN counts milliseconds from the midnight of the date in the file's name.
        since_midnight = pl.duration(milliseconds=pl.first().cast(pl.Int32, strict=False))
        moment = (pl.lit(day) + since_midnight).alias("0")
        if sample.select(moment).to_series().count():
            blocks = (block.with_columns(moment) for block in table.blocks)
            scaled = _is_whole(sample[:, 4]) and not _LEAN_UNSCALED.search(table.name)
            quirk = _Quirk("LEAN", 10**4 if scaled else 1)
            return replace(table, names=_LEAN_COLUMNS, blocks=blocks), quirk
    if table.names and {"ts_event", "rtype", "close"} <= set(table.names):
        scaled = _is_whole(sample[:, table.names.index("close")], digits=6)
        return table, _Quirk("Databento", 10**9 if scaled else 1)
    return table, None


def _is_whole(cells: pl.Series, digits: int = 1) -> bool:
    return cells.cast(pl.String).str.contains(rf"^\d{{{digits},}}$").sum() > 0.9 * cells.count()


def _check_bar_size(part: Part) -> None:
    minutes = part.first_minutes()
    gaps = np.diff(minutes)
    if (minutes % 1440 == 0).all() or (len(gaps) >= 2 and gaps.min() >= 20 * 60):
        size = "daily bars, or times without a time of day"
    else:
        lengths, counts = np.unique(gaps, return_counts=True)
        if len(gaps) < 6 or counts.max() < 0.55 * len(gaps) or np.mean(gaps == 1) > 0.1:
            return
        size = f"{lengths[counts.argmax()]}-minute bars"
    raise SofttapeError(f"{part.name} holds {size}. Export one-minute bars.")
