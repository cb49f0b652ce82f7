"""Columns of times, however they are spelt: text, epochs, serial days, or a date beside a clock.

A column has few distinct dates and times of day, so each is read once and then looked up.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import date, datetime

import polars as pl

from softtape.errors import SofttapeError, require
from softtape.io.tables.spellings import (
    DATE_ORDERS,
    FIRST_YEAR,
    LAST_YEAR,
    Clock,
    DateOrder,
    read_clock,
    read_date,
)

_MOMENT = pl.Datetime("us")
_EARLIEST, _LATEST = datetime(FIRST_YEAR, 1, 1), datetime(LAST_YEAR + 1, 1, 1)
_SECONDS = tuple((end - datetime(1970, 1, 1)).total_seconds() for end in (_EARLIEST, _LATEST))
_SERIAL_1970 = 25569  # spreadsheets count days from 1899-12-30
_CLOCK_START = r"[ T_,]+\d\d?:\d\d|[ T_]\d{6}"


@dataclass(frozen=True, kw_only=True)
class Times:
    """Both columns are Datetime("us") without a zone, and null where a cell is not a time."""

    written: pl.Series  # the clock as the file shows it
    utc: pl.Series | None = None  # None when the file gives no offset or zone
    zone: str | None = None  # the zone's name, when the file gives it
    readings: Mapping[DateOrder, frozenset[date]] = field(default_factory=dict)
    """The dates under each order that fits, the one used first. Empty if no order is needed."""

    @property
    def ambiguous(self) -> bool:
        return len(set(self.readings.values())) > 1


def parse_times(
    column: pl.Series, clock: pl.Series | None = None, *, date_order: DateOrder | None = None
) -> Times:
    """Read a column of dates or moments. With `clock`, that column gives the time of day."""
    times = _moments(column, date_order)
    if clock is None:
        return times
    days = times.written.dt.truncate("1d")
    return replace(_with_clocks(days, _clock_texts(clock)), readings=times.readings)


def to_utc(written: pl.Series, zone: str) -> pl.Series:
    """Null for a time that the zone skips; the earlier instant for one that it repeats."""
    local = written.dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null")
    return local.dt.epoch("us").cast(_MOMENT)


def _moments(column: pl.Series, date_order: DateOrder | None) -> Times:
    if isinstance(column.dtype, pl.Datetime) and (zone := column.dtype.time_zone):
        utc = _plausible(column.dt.epoch("us").cast(_MOMENT))
        written = utc.dt.replace_time_zone("UTC").dt.convert_time_zone(zone)
        return Times(written=written.dt.replace_time_zone(None), utc=utc, zone=zone)
    if column.dtype in (pl.Datetime, pl.Date):
        return Times(written=_plausible(column.cast(_MOMENT, strict=False)))
    if column.dtype.is_numeric():
        return _from_numbers(column.cast(pl.Float64), date_order)
    if column.dtype != pl.String:
        return Times(written=pl.repeat(None, len(column), dtype=_MOMENT, eager=True))
    sample = column.gather_every(len(column) // 50 + 1).drop_nulls()
    if _mostly(sample, r"^\d{4}-\d\d-\d\d \d\d:\d\d:\d\d$"):
        plain = column.str.strptime(_MOMENT, "%Y-%m-%d %H:%M:%S", strict=False, cache=False)
        if not (plain := _plausible(plain)).has_nulls():
            return Times(written=plain)
    if _mostly(sample, r"^\s*\d+([.,]\d+)?([eE]\+?\d+)?\s*$"):
        numbers = column.str.strip_chars().str.replace(",", ".", literal=True)
        return _from_numbers(numbers.cast(pl.Float64, strict=False), date_order)
    return _from_text(column, date_order, compact=_mostly(sample, r"^\s*\d{8}"))


def _mostly(sample: pl.Series, pattern: str) -> bool:
    return sample.str.contains(pattern).sum() > len(sample) / 2


def _plausible(moments: pl.Series) -> pl.Series:
    inside = moments.is_between(_EARLIEST, _LATEST, closed="left")
    return moments if inside.all() else moments.set(~inside.fill_null(True), None)


def _from_numbers(numbers: pl.Series, date_order: DateOrder | None) -> Times:
    """Their size tells epochs from serial days and from digits run together, as in 20240102."""
    usual = numbers.gather_every(len(numbers) // 50 + 1).fill_nan(None).quantile(0.5) or 0.0
    for per_second in (1, 1e3, 1e6, 1e9):
        if _SECONDS[0] <= usual / per_second < _SECONDS[1]:
            utc = _from_seconds((numbers / per_second).round(3))
            return Times(written=utc, utc=utc)
    serial = _SECONDS[0] <= (usual - _SERIAL_1970) * 86400 < _SECONDS[1]
    if serial:
        return Times(written=_from_seconds(((numbers - _SERIAL_1970) * 86400).round()))
    whole = (numbers / 1000).round() if usual > 1e16 else numbers.set(numbers % 1 > 0, None)
    digits = whole.cast(pl.Int64, strict=False).cast(pl.String)
    return _from_text(digits.str.zfill(8 if usual > 1e6 else 6), date_order, compact=True)


def _from_seconds(seconds: pl.Series) -> pl.Series:
    return _plausible((seconds * 1e6).round().cast(pl.Int64, strict=False).cast(_MOMENT))


def _from_text(column: pl.Series, date_order: DateOrder | None, *, compact: bool) -> Times:
    if column.str.contains(r"[^\x00-\x7f]").any():
        column = column.str.normalize("NFKC").str.replace_many(["年", "月", "日"], ["-", "-", " "])
    text = pl.first().str.strip_chars()
    cut = pl.lit(8) if compact else text.str.find(_CLOCK_START).fill_null(text.str.len_bytes())
    halves = column.to_frame().select(date=text.str.slice(0, cut), clock=text.str.slice(cut))
    days, readings = _days(halves["date"], date_order)
    return replace(_with_clocks(days, halves["clock"]), readings=readings)


def _days(
    texts: pl.Series, date_order: DateOrder | None
) -> tuple[pl.Series, dict[DateOrder, frozenset[date]]]:
    spelt = {text: read_date(text) for text in texts.drop_nulls().unique().sort()}
    unsettled = {text: dates for text, dates in spelt.items() if len(set(dates)) > 1}
    orders = [date_order] if date_order else _fitting_orders(unsettled)
    places = [DATE_ORDERS.index(order) for order in orders]
    for text, dates in unsettled.items():
        require(
            dates[places[0]],
            f"The date {text!r} does not fit --date_order {orders[0]}."
            if date_order
            else f"The dates mix orders of day and month: {text!r} is not {orders[0]} as others "
            "are. A spreadsheet may have rewritten some; export the file again.",
        )
    readings = {
        order: frozenset(filter(None, (dates[place] for dates in unsettled.values())))
        for order, place in zip(orders, places, strict=True)
    }
    days = pl.Series([dates[places[0]] for dates in spelt.values()], dtype=pl.Date).cast(_MOMENT)
    return days.gather(_places(texts, list(spelt))), readings if unsettled else {}


def _fitting_orders(unsettled: Mapping[str, tuple[date | None, ...]]) -> list[DateOrder]:
    fits = {
        order: sum(dates[place] is not None for dates in unsettled.values())
        for place, order in enumerate(DATE_ORDERS)
    }
    orders = [order for order in fits if fits[order] == max(fits.values())]
    # Between slashes or points, a year of two digits comes last wherever it can.
    if len(orders) > 1 and any("/" in text or "." in text for text in unsettled):
        return [order for order in orders if order != "ymd"]
    return orders


def _places(texts: pl.Series, distinct: list[str]) -> pl.Series:
    return texts.cast(pl.Enum(distinct)).to_physical()


def _clock_texts(clock: pl.Series) -> pl.Series:
    """Times of day as text. Numbers are HHMM, HHMMSS or HHMMSSmmm, less their leading zeros."""
    if isinstance(clock.dtype, pl.Duration):
        clock = clock.dt.total_nanoseconds().cast(pl.Time, strict=False)
    if clock.dtype in (pl.Time, pl.Datetime):
        return clock.dt.to_string("%H:%M:%S%.f")
    if clock.dtype.is_numeric() or clock.dtype == pl.String:
        texts = clock.cast(pl.String).str.strip_chars().replace("", None)
    else:
        return pl.repeat(None, len(clock), dtype=pl.String, eager=True)
    numbers = texts.cast(pl.Float64, strict=False).cast(pl.Int64, strict=False)
    if numbers.count() <= texts.count() / 2:
        return texts
    largest = numbers.quantile(0.99) or 0
    digits = (numbers // 1000 if largest > 240_000 else numbers).cast(pl.String)
    return digits.str.zfill(4 if largest <= 2400 else 6)


def _with_clocks(days: pl.Series, texts: pl.Series) -> Times:
    distinct = texts.drop_nulls().unique().to_list()
    clocks = pl.DataFrame(
        [(read_clock(text) if text else Clock(0)) or (None, None, None) for text in distinct],
        schema={"microseconds": pl.Int64, "offset_minutes": pl.Int64, "zone": pl.String},
        orient="row",
    )
    places = _places(texts, distinct)
    written = (days.cast(pl.Int64) + clocks["microseconds"].gather(places)).cast(_MOMENT)
    zones = clocks["zone"].drop_nulls().unique().to_list()
    if not zones and not clocks["offset_minutes"].count():
        return Times(written=written)
    offsets = clocks["offset_minutes"].gather(places) * 60_000_000
    utc = (written.cast(pl.Int64) - offsets).cast(_MOMENT)
    for zone in zones:
        here = (clocks["zone"] == zone).fill_null(False).gather(places).fill_null(False)
        utc = to_utc(written, zone).zip_with(here, utc)
    bare = texts.filter(written.is_not_null() & utc.is_null() & (texts != ""))
    if len(bare):
        raise SofttapeError(
            f"Some times have a zone or offset and others, such as {bare[0].strip()!r}, have none. "
            "Write them all one way."
        )
    zone = zones[0] if len(zones) == 1 else None
    return Times(written=written.set(utc.is_null(), None), utc=utc, zone=zone)
