"""Give decisions and bars their trading dates, and put their instants on one clock.

An instant is a number of microseconds. A session may run through midnight.
"""

from collections.abc import Callable

import numpy as np
import polars as pl

from softtape.data.calendars import MINUTE_US, epoch_minutes, session_minutes, sessions_around
from softtape.data.logs.columns import SUMMARY, Log
from softtape.data.read_options import ReadOptions
from softtape.data.vendors.symbols import warn_of_lookalikes
from softtape.errors import SofttapeError, require
from softtape.io.tables.reader import LINE
from softtape.io.tables.times import Times, parse_times, to_utc, zone_name

HOUR_US, DAY_US = 60 * MINUTE_US, 1440 * MINUTE_US
# The hours of an unknown exchange: none opens earlier, and most have closed by then.
OPENS_US, CLOSES_US = 8 * HOUR_US, 16 * HOUR_US
_BY_HOLIDAYS = ("XNYS", "XSHG", "XHKG", "XLON", "XETR", "XTKS")


def midnight() -> pl.Expr:
    return pl.col("date").cast(pl.Datetime("us")).dt.epoch("us")


def has_clock(written: pl.Series) -> bool:
    return (written != written.dt.truncate("1d")).any()


def times_of(table: pl.DataFrame) -> Times:
    return Times(written=table["written"], utc=table.get_column("utc", default=None))


def dated_rows(log: Log, *, has_bars: bool) -> pl.DataFrame:
    """Give each row its arm, symbol, date, `minute` of the day or step, and instant `t`.

    Rows with a time of day keep it as `written`, and any `utc`. Among rows of one instant, `turn`
    gives the order. Rows that were logged together have the same number as their `list`.
    """
    remedy = "Give --columns.symbol NAME, or --symbol for one stock."
    require(log.has("symbol") or log.reading.symbol, f"{log.name} has no symbols. {remedy}")
    symbols = pl.lit(log.reading.symbol)
    if log.has("symbol"):
        symbols = pl.lit(log.cells["symbol"] if log.is_lists else log.names("symbol"))
    if SUMMARY in log.cells and not log.is_lists:
        symbols = pl.when(~pl.col(SUMMARY)).then(symbols)
    arms = log.names("arm") if log.has("arm") else pl.lit("", pl.Categorical)
    table = log.cells.select(turn=LINE, arm=arms, symbol=symbols).with_row_index("row")
    warn_of_lookalikes(names := table["symbol"].drop_nulls().unique().sort())
    table = table.cast({"symbol": pl.Enum(names), "turn": pl.Int32})

    stated = log.times("date") if log.has("date") else None
    times = None if stated and log.has("step") and not has_bars else _instants(log, stated)
    days = (stated or log.times("timestamp")).written.dt.date() if stated or not times else None
    if times and (days is None or (days == times.written.dt.date()).all()):
        days = trading_dates(times, log.reading)
    table = table.with_columns(date=days)
    if times and (has_bars or not log.has("step")):
        minute = ((times.written.dt.epoch("us") - midnight()) // MINUTE_US).cast(pl.Int32)
        instants = one_clock(log.reading, times)(times)
        table = table.with_columns(t=instants, minute=minute, written=times.written)
        table = table if times.utc is None else table.with_columns(utc=times.utc)
    else:
        step = log.steps() if log.has("step") else pl.lit(0)
        table = table.with_columns(t=midnight() + CLOSES_US + step * 2, minute=step)
    if table["t"].is_sorted(descending=True) and table["t"][0] > table["t"][-1]:
        table = table.with_columns(-pl.col("turn"))
    together = pl.struct("t", "turn") if log.is_lists else pl.col("t")
    return table.with_columns(list=together.rank("dense").over("arm"))


def _instants(log: Log, stated: Times | None) -> Times | None:
    """Read a timestamp, a date beside a time of day, or a date with its time. None for dates."""
    if stated and not log.has("timestamp"):
        times = stated
    elif stated and not parse_times(log.cells["timestamp"].head(50)).written.count():
        times = log.times("date", clock="timestamp")
    else:
        times = log.times("timestamp")
        # A backtest may stamp its rows with the time at which it ran.
        if stated and ((times.written - stated.written).dt.total_days().abs() > 4).any():
            return None
    return times if has_clock(times.written) else None


def one_clock(reading: ReadOptions, *columns: Times) -> Callable[[Times], pl.Series]:
    """Return a function that turns any of these times into instants that can be compared."""
    zone = reading.timezone and zone_name(reading.timezone)
    # Only the calendar's zone is needed, so any epoch minute will do.
    zone = zone or (
        reading.calendar and sessions_around(reading.calendar, 28_000_000, 28_000_000).timezone
    )
    aware = [(times.utc, times.written) for times in columns if times.utc is not None]
    as_written = not zone and len(aware) < len(columns)
    require(
        not as_written or all((utc != written).any() for utc, written in aware),
        "Either the log or the bars are in UTC, and the other's times have no zone. Give the "
        "exchange with --calendar, or that zone with --timezone.",
    )

    def instants(times: Times) -> pl.Series:
        utc = times.written if as_written else times.utc
        utc = to_utc(times.written, zone or "UTC") if utc is None else utc
        for skipped in times.written.filter(utc.is_null()):
            raise SofttapeError(f"The clocks of {zone} skip {skipped}. Check --timezone.")
        return utc.dt.epoch("us")

    return instants


def trading_dates(times: Times, reading: ReadOptions) -> pl.Series:
    """Return each time's trading date. Without a calendar, a day ends at its longest pause."""
    written, minutes = times.written.dt.date(), epoch_minutes(times.written)
    if reading.calendar:
        sessions = sessions_around(reading.calendar, minutes.min(), minutes.max())
        minutes = one_clock(reading, times)(times).to_numpy() // MINUTE_US
        session = np.maximum(sessions.session_of(minutes), sessions.session_of(minutes - 1))
        dates = np.append(sessions.dates, np.datetime64(0, "D"))[session]
        return pl.Series(np.where(session >= 0, dates, written.to_numpy()))
    clocks = np.flatnonzero(np.bincount(minutes % 1440))
    pauses = np.diff(clocks, prepend=clocks[-1] - 1440)  # The first is the one over midnight.
    if pauses.max() < max(45, 1.5 * pauses[0]):
        return written
    return pl.Series(written.to_numpy() + (minutes % 1440 >= clocks[pauses.argmax()]).astype(int))


def calendar_of(dates: pl.Series) -> str | None:
    """Name the calendar that has just these dates, if their holidays or weekends tell one."""
    days = dates.unique().sort().to_numpy()
    if len(np.unique(days.astype(int) % 7)) == 7:
        return "24/7"
    if (
        np.busday_count(days[0], days[-1]) >= len(days)
        and np.median(np.diff(days).astype(int)) == 1
    ):
        for name in _BY_HOLIDAYS:
            if np.array_equal(session_minutes(name, days[0].item(), days[-1].item()).dates, days):
                return name
    return None


def session_hours(dates: pl.Series, calendar: str) -> pl.DataFrame:
    """Return each date's `opens` and `closes`. A closed date has the next session's hours."""
    days = dates.unique().sort().to_numpy()
    sessions = session_minutes(calendar, (days[0] - 10).item(), (days[-1] + 10).item())
    near = np.minimum(np.searchsorted(sessions.dates, days), len(sessions) - 1)
    shift = (days - sessions.dates[near]).astype(int) * DAY_US
    opens, closes = (sessions.edges[near, edge] * MINUTE_US + shift for edge in (0, -1))
    return pl.DataFrame({"date": days, "opens": opens, "closes": closes, "is_session": shift == 0})


def refuse_repeats(table: pl.DataFrame, log: Log) -> None:
    """Refuse two rows for one stock and instant, unless they are trades or lists of holdings."""
    key = pl.struct("arm", "symbol", "t")
    if log.is_lists or (log.is_trades and log.in_money):
        return
    # Sorting hashes rules out repeats in a fraction of the memory that grouping would need.
    if np.diff(np.sort(table.select(key.hash()).to_series().to_numpy())).all():
        return
    rows = table.drop_nulls("symbol").with_columns(first=pl.first("row").over(key))
    for row in rows.filter(pl.col("row") != pl.col("first")).iter_rows(named=True):
        when = f"at step {row['minute']}" if log.has("step") else "at that instant"
        remedy = f"{when} of {row['date']}. Keep one"
        if not (log.has("step") or "written" in row):
            remedy = (
                f"on {row['date']}, and the log does not say in what order a day's decisions came. "
                "Give --columns.step NAME or --columns.timestamp NAME"
            )
        raise SofttapeError(
            f"{log.where(row['row'])} repeats {log.place(row['first'])}: both decide for "
            f"{row['symbol']!r} {remedy}, or tell runs apart in a column named arm."
        )


def numbered(rows: pl.DataFrame, log: Log) -> pl.DataFrame:
    """Number each date's rows. On a fixed schedule, a time of day always gets the same step."""
    if log.has("step") and log.priced_by != "bars":
        return rows.with_columns(step="minute")
    within = ["symbol", "date"] if log.sizing == "exposure" else ["date"]
    step, slot = pl.col("at").rank("dense").over(within), pl.col("minute").rank("dense")
    rows = rows.with_columns(step=step.cast(pl.Int32) - 1, slot=slot.cast(pl.Int32) - 1)
    on_schedule = rows["step"].max() and rows["slot"].max() == rows["step"].max()
    is_distinct = on_schedule and not rows["symbol", "date", "slot"].is_duplicated().any()
    return rows.with_columns(step="slot") if is_distinct else rows


def is_irregular(gaps: np.ndarray) -> bool:
    """Tell whether the gaps between decisions vary by more than holidays explain."""
    usual = np.median(gaps) if gaps.size else 0
    return bool(gaps.size and (np.abs(gaps - usual) > max(1, usual / 4)).mean() > 0.05)
