"""One table of quotes, from a log's own prices or returns, or from daily, hourly or minute bars.

A quote is a bar: a `symbol` and `date`, the instants of its `start` and `end`, the one of those
that is its `stamp`, its `minute` of the day, a `close` and any `open`. A log's own price is a bar
of no length. Rows are sorted by symbol and time.
"""

from dataclasses import replace

import numpy as np
import polars as pl

from softtape.data.calendars import MINUTE_US
from softtape.data.grid import dropped_beside
from softtape.data.labels import price_at
from softtape.data.logs import dates
from softtape.data.logs.bars import SlowBars
from softtape.data.logs.columns import Log, before
from softtape.data.logs.dates import CLOSES_US, HOUR_US, OPENS_US, midnight
from softtape.data.logs.own_prices import QUOTED, own_quotes
from softtape.data.logs.splits import adjusted
from softtape.data.panel import OPEN, Panel
from softtape.errors import require
from softtape.io.tables.times import Times, zone_name


def quoted(
    table: pl.DataFrame, bars: Panel | SlowBars | None, log: Log
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return a log's rows in order of time, and the quotes that price them, on one clock."""
    times = dates.times_of(table) if "written" in table else None
    source = own_quotes(table, log) if bars is None else bars
    if not times and not isinstance(source, pl.DataFrame):
        table = table.with_columns(t=midnight() + CLOSES_US)
    if isinstance(source, Panel):
        quotes = _from_panel(source, table["t"])
        quotes = quotes if times else _by_date(quotes)
    elif isinstance(source, SlowBars):
        quotes, instants = _from_bars(source, times, log)
        table = table if instants is None else table.with_columns(t=instants)
        if source.is_nameless and len(symbols := table["symbol"].drop_nulls().unique()) == 1:
            quotes = quotes.with_columns(symbol=pl.lit(symbols[0]))
    else:
        quotes = _open_only(source, log)
    names = pl.concat([frame["symbol"].unique().cast(pl.String) for frame in (table, quotes)])
    coded = pl.col("symbol").cast(pl.Enum(names.drop_nulls().unique().sort()))
    table = table.drop(QUOTED, "written", "utc", strict=False).with_columns(coded)
    return table.sort("t", "turn", maintain_order=True), adjusted(quotes.with_columns(coded), log)


def _from_panel(panel: Panel, instants: pl.Series) -> pl.DataFrame:
    """Quote each stock-day's first and last minute, and those in which any of the instants lies."""
    pieces, wanted = [], instants.unique().sort().to_numpy()
    for part in filter(None, (panel, dropped_beside(panel))):
        for date in np.unique(part.dates):
            starts = part.minute_starts[date].astype(np.int64)
            today = wanted[slice(*np.searchsorted(wanted, [starts[0], starts[-1]], side="right"))]
            minutes = np.unique(
                np.r_[0, len(starts) - 1, np.searchsorted(starts + MINUTE_US, today)]
            )
            days = np.arange(*np.searchsorted(part.dates, [date, date + 1]))
            day, minute = np.repeat(days, len(minutes)), np.tile(minutes, len(days))
            prices = {
                "open": np.where(minute == 0, part.prices[day, 0, OPEN], np.nan),
                "close": price_at(part, day, minute + 1),
                "late": price_at(part, day, minute + 2),
            }
            keys = {"symbol": part.symbols[day], "date": part.dates[day], "start": starts[minute]}
            pieces.append(pl.DataFrame(keys | prices | {"minute": minute + 1}, nan_to_null=True))
    end = pl.col("start") + MINUTE_US
    return pl.concat(pieces).with_columns(end=end, stamp=end).sort("symbol", "end")


def _by_date(quotes: pl.DataFrame) -> pl.DataFrame:
    """Make one bar of each stock-day, with the hours that a log of dates is taken to have."""
    if quotes.select((pl.col("date") == before(pl.col("date"))).any()).item():
        firsts = pl.selectors.by_name("open", "split", "dividend", require_all=False)
        days = quotes.select("symbol", "date", QUOTED).group_by(
            "symbol", "date", maintain_order=True
        )
        quotes = days.agg(firsts.first(), (QUOTED - firsts).last())
    end = midnight() + CLOSES_US
    return quotes.with_columns(start=midnight() + OPENS_US, end=end, stamp=end, minute=960)


def _from_bars(
    bars: SlowBars, times: Times | None, log: Log
) -> tuple[pl.DataFrame, pl.Series | None]:
    """Return the bars' quotes, and the instants of a log's `times` on the same clock."""
    stamps = dates.times_of(bars.frame)
    reading = log.reading
    is_daily = bars.spacing >= np.timedelta64(20, "h")
    days = stamps.written.dt.date() if is_daily else dates.trading_dates(stamps, reading)
    quotes = bars.frame.with_columns(date=days)
    if is_daily or times is None:
        quotes = _open_only(_by_date(quotes), log)
    if times is None:
        return quotes, None
    if not reading.calendar and (calendar := dates.calendar_of(quotes["date"])):
        log.tell(f"Calendar: {calendar}, from the dates that have prices", "--calendar")
        reading = replace(reading, calendar=calendar)
    if reading.calendar:
        hours = dates.session_hours(quotes["date"], reading.calendar)
        quotes = quotes.join(hours, on="date", maintain_order="left")
    if is_daily and reading.calendar:
        quotes = quotes.with_columns(start="opens", end="closes", stamp="closes")
        return quotes, dates.one_clock(reading, times)(times)
    if is_daily:
        return quotes, _on_a_usual_day(times, log)
    instants = dates.one_clock(reading, times, stamps)
    return _hourly(quotes.with_columns(stamp=instants(stamps)), log), instants(times)


def _on_a_usual_day(times: Times, log: Log) -> pl.Series:
    """Assume the exchange's clock and a close at 16:00. Refuse times too near that close."""
    zone, local = zone_name(log.reading.timezone or ""), times.written
    if zone and times.utc is not None:
        local = times.utc.dt.replace_time_zone("UTC").dt.convert_time_zone(zone)
    instants = local.dt.replace_time_zone(None).dt.epoch("us")
    hour = instants % dates.DAY_US / HOUR_US
    in_utc = zone == "UTC" if zone or times.utc is None else (times.utc == local).all()
    require(
        not (in_utc or (hour.is_between(15, 17.6, closed="none") & (hour != 16)).any()),
        f"{log.name} has times of day and the prices are daily, so the exchange's hours decide "
        "whether a decision came before the close. Give --calendar, such as XNYS or 24/7.",
    )
    log.tell("Times: the exchange's own, with a close at 16:00", "--calendar")
    return instants


def _hourly(quotes: pl.DataFrame, log: Log) -> pl.DataFrame:
    """Give bars their start and end. As with minute bars, infer which of them a stamp marks."""
    stamp, opens, closes, date = map(pl.col, ("stamp", "opens", "closes", "date"))
    clock = pl.col("written").dt.epoch("us") - midnight()
    length = quotes.select(
        (stamp - before(stamp)).filter(date == before(date)).quantile(0.4)
    ).item()
    length = int(length or HOUR_US)
    if "opens" not in quotes:  # Assume New York's. Shanghai and Hong Kong also open at 09:30.
        day = stamp - clock
        quotes = quotes.with_columns(opens=day + 570 * MINUTE_US, closes=day + CLOSES_US)
    first, last = stamp.min().over("date"), stamp.max().over("date")
    votes = quotes.select(start=(first == opens) & (last < closes), end=first == opens + length)
    kind = log.reading.stamp or "".join(vote.name for vote in votes if 2 * vote.sum() > len(vote))
    require(
        kind or log.options.fill == "open",
        "The bars' hours do not tell whether a stamp is a bar's start or its end. Give --stamp.",
    )
    minutes = length // MINUTE_US
    log.tell(f"Bars: {minutes} minutes long, stamped at their {kind or 'end'}", "--stamp")
    quotes = quotes.with_columns(minute=clock // MINUTE_US)
    if kind != "start":
        return quotes.with_columns(
            start=pl.max_horizontal(stamp - length, before(stamp)), end=stamp
        )
    close = pl.when(stamp == last, stamp < closes).then(closes)
    return quotes.with_columns(start=stamp, end=pl.min_horizontal(stamp + length, close))


def _open_only(quotes: pl.DataFrame, log: Log) -> pl.DataFrame:
    """Leave out the quotes that only repeat a price while the market was closed."""
    same, is_weekend = pl.col("same"), pl.col("date").dt.weekday() > 5
    moves = (
        before(pl.col("ahead")) if "ahead" in quotes else pl.col("close") - before(pl.col("close"))
    )
    if not (quotes := quotes.with_columns(same=moves == 0))["same"].any():
        return quotes.drop("same")
    rests = (same.filter(is_weekend).mean() > 0.9).over("symbol").fill_null(False)
    all_same = (same.all() & (same.count() > 1)).over("end")
    is_closed = all_same | (rests & (is_weekend | same.all().over("end")))
    if calendar := log.reading.calendar:
        hours = dates.session_hours(quotes["date"], calendar)
        is_closed |= pl.col("date").is_in(hours.filter(~pl.col("is_session"))["date"].implode())
    quotes = quotes.with_columns(closed=(same & is_closed).fill_null(False))
    if count := quotes["closed"].sum():
        log.told.append(f"Prices: {count:,} repeat while the market is closed, and fill nothing.")
    if "ahead" in quotes:  # The move over a closure belongs to the last decision before it.
        stretch = (~pl.col("closed")).cum_sum()
        quotes = quotes.with_columns(pl.col("ahead").last().over(stretch))
    return quotes.filter(~pl.col("closed")).drop("same", "closed")
