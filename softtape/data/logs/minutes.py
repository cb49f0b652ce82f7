"""Give timestamped decisions their returns from minute bars.

A return starts at the last close completed by the decision's instant. It ends where the next
decision's starts: in day episodes by the close, and in a run on whatever date that is.
"""

from typing import NamedTuple

import numpy as np
import polars as pl

from softtape.data.grid import dropped_beside
from softtape.data.labels import labels, price_at
from softtape.data.logs.positions import SERIES
from softtape.data.logs.prices import carried, to_next_fill
from softtape.data.logs.slow_bars import SlowBars
from softtape.data.panel import CLOSE, OPEN, Panel
from softtape.errors import require, warn

FILL = "Each decision trades at the last close of a minute completed by its instant."
_MINUTE = np.timedelta64(1, "m")
_LONGEST_CLOSURE = np.timedelta64(10, "D")
_MOST_OUTSIDE_HOURS = 0.25


class _Located(NamedTuple):
    found: np.ndarray  # whether the panel has the decision's stock-day
    day: np.ndarray  # its row of the panel
    start: np.ndarray  # how many of the session's minutes were complete
    in_hours: np.ndarray


def session_dates(utc: pl.Series, panel: Panel, *, carry: bool = False) -> pl.Series:
    """Return the date of the session that holds each instant, or else the exchange's own date.

    With `carry`, an instant between sessions belongs to the next one.
    """
    sessions = {date: at for part in _parts(panel) for date, at in part.minute_starts.items()}
    dates = np.array(sorted(sessions))
    opens, closes = np.array([(sessions[d][0], sessions[d][-1] + _MINUTE) for d in dates]).T
    instants = utc.to_numpy()
    # Where one session opens as another closes, that instant belongs to the later one.
    begun = np.maximum(np.searchsorted(opens, instants, side="right") - 1, 0)
    place = np.minimum(begun + (instants > closes[begun]), len(dates) - 1)
    earliest = opens[place] - _LONGEST_CLOSURE * int(carry)
    inside = (instants >= earliest) & (instants <= closes[place])
    local = utc.dt.replace_time_zone("UTC").dt.convert_time_zone(panel.timezone).dt.date()
    return pl.Series(np.where(inside, dates[place], local.to_numpy()))


def within_days(table: pl.DataFrame, panel: Panel, interval: int | None, log: str) -> pl.DataFrame:
    """Add returns that end by the close, and `dropped_bps` on stock-days that the grid left out."""
    table = table.sort(*SERIES, "utc")
    located = _locate(table, panel)
    _report_strays(table, located, panel, log)
    columns = _labels(table, located, panel, interval)
    if (dropped := dropped_beside(panel)) is not None:
        aside = _labels(table, _locate(table, dropped), dropped, interval)
        columns["dropped_bps"] = aside["return_bps"]
    return table.with_columns(**columns)


def across_days(table: pl.DataFrame, panel: Panel, log: str) -> pl.DataFrame:
    """Add returns that span the night. A position is held through dropped stock-days too."""
    parts = _parts(panel)
    marks = pl.concat(
        pl.DataFrame({"symbol": part.symbols, "date": part.dates}).with_columns(
            utc=np.array([part.minute_starts[date][0] for date in part.dates])
        )
        for part in parts
    )
    table = table.with_columns(date=session_dates(table["utc"], panel, carry=True))
    table = carried(table, marks, "utc").sort(*SERIES, "utc")
    prices = np.full((4, len(table)), np.nan)
    in_hours = np.zeros(len(table), dtype=bool)
    for part in parts:
        found, day, start, inside = _locate(table, part)
        moments = (start, start + 1, part.lengths[day])
        prices[:, found] = np.array([*(price_at(part, day, at) for at in moments), start])[:, found]
        prices[2, found & (start == part.lengths[day])] = np.nan  # No minute is left to hold.
        in_hours |= found & inside
    priced = ~np.isnan(prices[0])
    _report_missing(table, priced, panel, log)
    if outside := int((priced & ~in_hours).sum()):
        warn(
            f"{log}: {outside:,} of {priced.sum():,} decisions fall outside regular hours, and "
            "trade at the next open. If that is a surprise, give the log's zone with --timezone."
        )
    names = ("price", "late", "exit", "minute")
    table = table.with_columns(
        pl.Series(name, values, nan_to_null=True)
        for name, values in zip(names, prices, strict=True)
    )
    return table.with_columns(place=pl.struct("date", "minute")).with_columns(
        return_bps=to_next_fill("price", "exit"), delayed_return_bps=to_next_fill("late", "exit")
    )


def daily_bars(panel: Panel) -> SlowBars:
    """Return each stock-day's open and close, for a log that gives dates without times."""
    frame = pl.concat(
        pl.DataFrame(
            {
                "symbol": part.symbols,
                "written": part.dates.astype("datetime64[us]"),
                "open": part.prices[:, 0, OPEN],
                "close": part.prices[:, -1, CLOSE],
            }
        )
        for part in _parts(panel)
    )
    return SlowBars(frame.with_columns(factor=1.0), is_daily=True)


def _parts(panel: Panel) -> list[Panel]:
    dropped = dropped_beside(panel)
    return [panel] if dropped is None else [panel, dropped]


def _locate(table: pl.DataFrame, panel: Panel) -> _Located:
    days = pl.DataFrame({"symbol": panel.symbols, "date": panel.dates}).with_row_index("day")
    keys = table.select("symbol", "date")
    rows = keys.join(days, on=["symbol", "date"], how="left", maintain_order="left")["day"]
    day, instants = rows.fill_null(0).to_numpy().astype(int), table["utc"].to_numpy()
    dates = np.unique(panel.dates)
    sessions = [panel.minute_starts[date] for date in dates]
    ends = np.concatenate(sessions) + _MINUTE
    firsts = np.cumsum([0, *map(len, sessions)])[np.searchsorted(dates, panel.dates[day])]
    length = panel.lengths[day]
    completed = np.clip(np.searchsorted(ends, instants, side="right") - firsts, 0, length)
    in_hours = (instants >= ends[firsts] - _MINUTE) & (instants <= ends[firsts + length - 1])
    return _Located(rows.is_not_null().to_numpy(), day, completed, in_hours)


def _labels(
    table: pl.DataFrame, located: _Located, panel: Panel, interval: int | None
) -> dict[str, pl.Series]:
    found, day, start, in_hours = located
    same_day = pl.all_horizontal(pl.col(c) == pl.col(c).shift(-1) for c in (*SERIES, "date"))
    continues = table.select(same_day.fill_null(False)).to_series().to_numpy()
    end = np.where(continues, np.roll(start, -1), panel.lengths[day])
    end = end if interval is None else np.minimum(end, start + interval)
    usable = found & in_hours & (end > start)
    earlier = np.where(np.roll(continues, 1), np.roll(start, 1), 0)
    numbers = labels(panel, day, earlier, start, end) | {"price": price_at(panel, day, start)}
    locked = numbers.pop("locked") & usable
    return {
        name: pl.Series(np.where(usable, values, np.nan), nan_to_null=True)
        for name, values in numbers.items()
    } | {
        "minute": pl.Series(start).set(pl.Series(~(found & in_hours)), None),
        "locked": pl.Series(locked),
    }


def _report_missing(table: pl.DataFrame, found: np.ndarray, panel: Panel, log: str) -> None:
    if found.all():
        return
    symbol, date = table.select("symbol", "date").row(int(np.argmin(found)))
    cause = f"the bars have no usable stock-day for {symbol!r} on {date}"
    require(
        found.any(),
        f"{log} shares no stock-day with the bars: {cause}. They run from {panel.dates[0]} "
        f"to {panel.dates[-1]}, with symbols such as {str(panel.symbols[0])!r}.",
    )
    warn(f"{log}: {(~found).sum():,} decisions get no return. For one, {cause}.")


def _report_strays(table: pl.DataFrame, located: _Located, panel: Panel, log: str) -> None:
    found = located.found
    _report_missing(table, found, panel, log)
    outside = found & ~located.in_hours
    if outside.any():
        instant = table["utc"].dt.replace_time_zone("UTC").dt.convert_time_zone(panel.timezone)
        cause = (
            f"{log}: {outside.sum():,} of {found.sum():,} decisions fall outside regular hours, "
            f"such as one at {instant[int(np.argmax(outside))]:%Y-%m-%d %H:%M} {panel.timezone}"
        )
        require(
            outside.sum() <= _MOST_OUTSIDE_HOURS * found.sum(),
            f"{cause}. Give the log's zone with --timezone, or drop those rows.",
        )
        warn(f"{cause}. They get no return. Check --timezone.")
