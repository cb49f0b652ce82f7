"""Decide what a column of times means: epochs, serial days, offsets, zones, or the day first.

A column has few distinct dates and times of day, so each is read once and then looked up.
"""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import date, datetime
from functools import cache, lru_cache
from typing import Literal
from zoneinfo import available_timezones

import polars as pl

from softtape.errors import SofttapeError

DateOrder = Literal["dmy", "mdy", "ymd"]
DATE_ORDERS: tuple[DateOrder, ...] = ("dmy", "mdy", "ymd")

_MOMENT = pl.Datetime("us")
_EARLIEST, _LATEST = datetime(1980, 1, 1), datetime(2080, 1, 1)
_SECONDS = tuple((end - datetime(1970, 1, 1)).total_seconds() for end in (_EARLIEST, _LATEST))
_SERIAL_1970 = 25569  # spreadsheets count days from 1899-12-30
_CLOCK_START = r"[ T_,]+\d\d?:\d\d|[ T_]\d{6}"
_SETTLED_FORMATS = ("%Y-%m-%d", "%Y-%b-%d", "%b-%d-%Y", "%b-%d-%y", "%d-%b-%Y", "%d-%b-%y")
_FORMATS = {"dmy": ("%d-%m-%Y", "%d-%m-%y"), "mdy": ("%m-%d-%Y", "%m-%d-%y"), "ymd": ("%y-%m-%d",)}
_CLOCK = re.compile(
    r"(?P<hour>\d\d?):?(?P<minute>\d\d)(?::?(?P<second>\d\d)(?:[.,:](?P<fraction>\d+))?)?"
    r" *(?:(?P<half>[AaPp])\.?[Mm]\b\.?)? *(?P<zone>[-+A-Za-z].*)?",
    re.ASCII,
)
_OFFSET = re.compile(
    r"(?:UTC|GMT)? ?([-+])(\d\d?)(?::?(\d\d))?(?: ?[(\[].*| [A-Z]{3,4})?", re.ASCII
)
_ABBREVIATIONS = {"Z": 0, "UTC": 0, "GMT": 0, "EST": -5, "EDT": -4, "CDT": -5, "PST": -8, "PDT": -7}
_ABBREVIATIONS |= {"CET": 1, "CEST": 2, "BST": 1, "MSK": 3, "HKT": 8, "JST": 9, "KST": 9}
_ABBREVIATIONS |= {"MST": -7, "MDT": -6, "EET": 2, "EEST": 3, "SGT": 8, "AEST": 10, "AEDT": 11}
CST_MINUTES = -6 * 60  # North America's offset. CST may be China's, unless CDT appears beside it.


@dataclass(frozen=True, kw_only=True)
class Times:
    """Both columns are Datetime("us") without a zone, and null where a cell is not a time."""

    written: pl.Series  # the clock as the file shows it
    utc: pl.Series | None = None  # None when the file gives no offset or zone
    zone: str | None = None  # the zone's name, when the file gives it
    central: bool = False  # whether the cells say CST or CDT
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
    """Convert a zone's clock to UTC. A skipped time is null, and a repeated one the earlier."""
    local = written.dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null")
    return local.dt.epoch("us").cast(_MOMENT)


def zone_name(text: str) -> str | None:
    """Return the time zone database's spelling of a zone given in any letter case."""
    return _zones().get(text.lower())


@cache
def _zones() -> dict[str, str]:
    return {name.lower(): name for name in available_timezones() - {"localtime", "Factory"}}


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
    sample = column.drop_nulls().gather_every(column.count() // 50 + 1)
    if _mostly(sample, r"^\d{4}-\d\d-\d\d \d\d:\d\d:\d\d$"):
        plain = column.str.strptime(_MOMENT, "%Y-%m-%d %H:%M:%S", strict=False, cache=False)
        if not (plain := _plausible(plain)).has_nulls():
            return Times(written=plain)
    if _mostly(sample, r"^\s*\d+([.,]\d+)?([eE]\+?\d+)?\s*$"):
        numbers = column.str.strip_chars().str.replace(",", ".", literal=True)
        times = _from_numbers(numbers.cast(pl.Float64, strict=False), date_order)
    else:
        times = _from_text(column, date_order, compact=_mostly(sample, r"^\s*\d{8}"))
    if times.utc is None or not 0 < times.utc.count() < column.count():
        return times
    # Epochs and times with an offset both name instants, so one may follow the other.
    with suppress(SofttapeError):  # The other cells are not times.
        rest = _moments(column.set(times.utc.is_not_null(), None), date_order)
        if rest.utc is not None and not rest.ambiguous:
            written, utc = times.written.fill_null(rest.written), times.utc.fill_null(rest.utc)
            return replace(times, written=written, utc=utc)
    return times


def _mostly(sample: pl.Series, pattern: str) -> bool:
    return sample.str.contains(pattern).sum() > len(sample) / 2


def _plausible(moments: pl.Series) -> pl.Series:
    inside = moments.is_between(_EARLIEST, _LATEST, closed="left")
    return moments if inside.all() else moments.set(~inside.fill_null(True), None)


def _from_numbers(numbers: pl.Series, date_order: DateOrder | None) -> Times:
    """Tell epochs, serial days and digits run together, as in 20240102, apart by their size."""
    usual = numbers.drop_nulls().gather_every(numbers.count() // 50 + 1).drop_nans().quantile(0.5)
    usual = usual or 0.0
    if any(_SECONDS[0] <= usual / 1000**power < _SECONDS[1] for power in range(4)):
        # Each number has its own unit, since a vendor may change it from one day to the next.
        powers = ((numbers / _SECONDS[0]).log(1000) + 1e-9).floor().clip(0, 3)
        utc = _from_seconds((numbers / 1000**powers).round(3))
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
    distinct = texts.drop_nulls().unique().sort()
    dates = _dates_by_order(distinct)
    unsettled = dates.with_columns(text=distinct).filter(
        pl.col("dmy").ne_missing(pl.col("mdy")) | pl.col("dmy").ne_missing(pl.col("ymd"))
    )
    most = max(unsettled[order].count() for order in DATE_ORDERS)
    orders = (
        [date_order] if date_order else [o for o in DATE_ORDERS if unsettled[o].count() == most]
    )
    # Dates written with slashes or points seldom begin with a two-digit year.
    if len(orders) > 1 and unsettled["text"].str.contains("[/.]").any():
        orders = [order for order in orders if order != "ymd"]
    for text in unsettled["text"].filter(unsettled[orders[0]].is_null()):
        raise SofttapeError(
            f"The date {text!r} does not fit --date_order {orders[0]}."
            if date_order
            else f"The dates mix orders of day and month: {text!r} is not {orders[0]} as others "
            "are. A spreadsheet may have rewritten some; export the file again."
        )
    readings = {order: frozenset(unsettled[order].drop_nulls()) for order in orders if most}
    return dates[orders[0]].cast(_MOMENT).gather(_places(texts, distinct.to_list())), readings


def _dates_by_order(texts: pl.Series) -> pl.DataFrame:
    """Return a column of dates for each order. They agree where the spelling settles it."""
    dashed = (
        texts.str.to_lowercase()
        .str.replace(r"^\s*((mon|tue|wed|thu|fri|sat|sun)[a-z]*[,.]? +)?(.*?)\.?\s*$", "$3")
        .str.replace(r"([a-z]{3})[a-z]+", "$1")
        .str.replace(r"^(19[89]\d|20[0-7]\d)(0\d|1[0-2])(\d\d)$", "$1-$2-$3")
        .str.replace(r"^(\d\d)(\d\d)(\d\d|\d{4})$", "$1-$2-$3")
        .str.replace_all("[-/., ]+", "-")
    )

    def first_fit(formats: Iterable[str]) -> pl.Expr:
        dates = (pl.first().str.to_date(spelling, strict=False) for spelling in formats)
        return pl.coalesce(pl.when(d.is_between(_EARLIEST, _LATEST, "left")).then(d) for d in dates)

    fits = {order: first_fit(_SETTLED_FORMATS + _FORMATS[order]) for order in _FORMATS}
    return dashed.to_frame().select(**fits)


def _places(texts: pl.Series, distinct: list[str]) -> pl.Series:
    return texts.cast(pl.Enum(distinct)).to_physical()


def _clock_texts(clock: pl.Series) -> pl.Series:
    """Write times of day as text. Numbers are HHMM, HHMMSS or HHMMSSmmm, less leading zeros."""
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
        [_read_clock(text or "00:00") or (None, None, None) for text in distinct],
        schema={"microseconds": pl.Int64, "offset_minutes": pl.Int64, "zone": pl.String},
        orient="row",
    )
    said = pl.Series(distinct, dtype=pl.String).str.extract(r"(C[SD]T)\s*$")
    central = bool(said.count())
    if (said == "CDT").any():
        clocks = clocks.with_columns(
            clocks["offset_minutes"].set(said.eq_missing("CST"), CST_MINUTES)
        )
    places = _places(texts, distinct)
    written = (days.cast(pl.Int64) + clocks["microseconds"].gather(places)).cast(_MOMENT)
    zones = clocks["zone"].drop_nulls().unique().to_list()
    if not zones and not clocks["offset_minutes"].count():
        return Times(written=written, central=central)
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
    return Times(written=written.set(utc.is_null(), None), utc=utc, zone=zone, central=central)


@lru_cache(maxsize=1 << 16)
def _read_clock(text: str) -> tuple[int, int | None, str | None] | None:
    """Return the microseconds since midnight, the offset in minutes and the zone's name."""
    if not (match := _CLOCK.fullmatch(text.strip().lstrip("T_, "))):
        return None
    hour, minute, second = (int(match[part] or 0) for part in ("hour", "minute", "second"))
    if match["half"]:
        hour = hour % 12 + 12 * (match["half"].lower() == "p")
    if minute > 59 or second > 59 or (hour, minute, second) > (24, 0, 0):
        return None
    fraction = int((match["fraction"] or "")[:6].ljust(6, "0"))
    microseconds = ((hour * 60 + minute) * 60 + second) * 10**6 + fraction
    zone = match["zone"]
    # Several zones call themselves CST or IST, so alone those say no more than no zone at all.
    if zone is None or zone in ("CST", "IST"):
        return microseconds, None, None
    if zone.upper() in _ABBREVIATIONS:
        return microseconds, _ABBREVIATIONS[zone.upper()] * 60, None
    if offset := _OFFSET.fullmatch(zone):
        minutes = int(offset[2]) * 60 + int(offset[3] or 0)
        return microseconds, -minutes if offset[1] == "-" else minutes, None
    name = zone_name("America/New_York" if zone == "ET" else zone)
    return (microseconds, None, name) if name else None
