"""Give decisions their instants, trading dates and steps. A session may run through midnight."""

import numpy as np
import polars as pl

from softtape.data.calendars import MINUTE_US, sessions_around
from softtape.data.logs.columns import Log
from softtape.data.logs.positions import SERIES
from softtape.data.read_options import ReadOptions
from softtape.errors import SofttapeError
from softtape.io.tables.values import Times, parse_times, to_utc, zone_name

STOCK_DAY = (*SERIES, "date")
_DAY = 1440
_SHORTEST_BREAK = 45  # minutes


def read_instants(log: Log, reading: ReadOptions) -> Times | None:
    """Read a timestamp, a date beside a time of day, or a date with its time. None for dates."""
    order = reading.date_order
    if not log.has("timestamp"):
        times = log.times("date", order)
    elif log.has("date") and not parse_times(log.cells["timestamp"].head(50)).written.count():
        times = log.times("date", order, clock="timestamp")
    else:
        times = log.times("timestamp", order)
    return times if has_clock(times.written) else None


def has_clock(written: pl.Series) -> bool:
    return (written != written.dt.truncate("1d")).any()


def in_utc(times: Times, zone: str, log: Log) -> pl.Series:
    """Return the instants, reading any that carry no zone on the clock of `zone`."""
    if times.utc is not None:
        return times.utc
    utc = to_utc(times.written, zone_name(zone) or zone)
    role = "timestamp" if log.has("timestamp") else "date"
    log.refuse(utc.is_null(), role, f"The clocks of {zone} skip that time. Check --timezone.")
    return utc


def trading_dates(times: Times, reading: ReadOptions, log: Log) -> tuple[pl.Series, str | None]:
    """Return each decision's trading date, and a note if that is not the date as written.

    The calendar tells, if one is given. Otherwise the day ends in the log's longest daily pause.
    """
    written = times.written.dt.date()
    minutes = times.written.dt.epoch("us").to_numpy() // MINUTE_US
    if reading.calendar:
        sessions = sessions_around(reading.calendar, minutes.min(), minutes.max())
        utc = in_utc(times, reading.timezone or sessions.timezone, log)
        session = sessions.session_of(utc.dt.epoch("us").to_numpy() // MINUTE_US)
        if len(sessions):
            written = pl.Series(np.where(session >= 0, sessions.dates[session], written.to_numpy()))
        return written, None
    clocks = np.flatnonzero(np.bincount(minutes % _DAY))
    pauses = np.diff(clocks, prepend=clocks[-1] - _DAY)  # The first is the one over midnight.
    opens = clocks[pauses.argmax()]
    if pauses.max() < max(_SHORTEST_BREAK, 1.5 * pauses[0]):
        return written, None
    note = (
        f"The decisions run through midnight, so those from {opens // 60:02}:{opens % 60:02} on "
        "count to the next date. --calendar would use an exchange's sessions."
    )
    return pl.Series(written.to_numpy() + (minutes % _DAY >= opens).astype(int)), note


def numbered(table: pl.DataFrame) -> pl.DataFrame:
    """Give one arm's decisions their steps, unless they have some.

    On a fixed schedule a step is a time of day, so a missing row does not shift the later ones.
    """
    if "step" in table.columns:
        return table
    if "minute" not in table.columns:
        clock = pl.col("written" if "written" in table.columns else "utc")
        # Counted from the day before, since a session may open then.
        table = table.with_columns(
            minute=(clock - pl.col("date").cast(pl.Datetime("us"))).dt.total_minutes() + _DAY
        )
    table = table.with_columns(
        step=pl.col("utc").rank("ordinal").over(STOCK_DAY).cast(pl.Int32) - 1,
        slot=pl.col("minute").rank("dense").cast(pl.Int32) - 1,
    )
    distinct = pl.struct(*STOCK_DAY, "slot").is_unique().all()
    on_schedule = (pl.max("slot") == pl.max("step")) & distinct & ~pl.col("slot").has_nulls()
    return table.with_columns(step=pl.when(on_schedule).then("slot").otherwise("step"))


def refuse_repeats(table: pl.DataFrame, moment: list[str], log: Log) -> None:
    key = pl.struct(*SERIES, *moment)
    # Sorting hashes clears a sound log in a fraction of the memory that grouping would need.
    hashes = np.sort(table.select(key.hash()).to_series().to_numpy())
    if not (hashes[1:] == hashes[:-1]).any():
        return
    rows = table.with_columns(first=pl.first("row").over(key))
    if (rows := rows.filter(pl.col("row") != pl.col("first"))).is_empty():
        return
    row = rows.row(0, named=True)
    repeat = f"{log.where(row['row'])} repeats {log.place(row['first'])}: both decide for"
    if log.has("step") or (row.get("utc") and row["utc"].time().isoformat() != "00:00:00"):
        when = f"step {row['step']}" if "step" in row else "that instant"
        remedy = f"at {when} of {row['date']}. Keep one"
    else:
        remedy = (
            f"on {row['date']}, and the log does not say in what order a day's decisions came. "
            "Give --columns.step NAME or --columns.timestamp NAME"
        )
    raise SofttapeError(
        f"{repeat} {row['symbol']!r} {remedy}, or tell runs apart in a column named arm."
    )
