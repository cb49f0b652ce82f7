"""Give timestamped decisions their returns from minute bars.

A return starts at the last close completed by the decision's instant, so it never includes a bar
that the agent could have seen whole. It ends where the next decision's starts, or at the close.
"""

import numpy as np
import polars as pl

from softtape.data.labels import labels
from softtape.data.panel import Panel
from softtape.errors import require, warn

_MINUTE = np.timedelta64(1, "m")
_MOST_OUTSIDE_HOURS = 0.25


def with_returns(table: pl.DataFrame, panel: Panel, interval: int | None, log: str) -> pl.DataFrame:
    """`table` has arm, symbol, date and utc. The result also has each decision's `minute`."""
    days = pl.DataFrame({"symbol": panel.symbols, "date": panel.dates}).with_row_index("day")
    table = table.join(days, on=["symbol", "date"], how="left").sort("arm", "symbol", "utc")
    found = table["day"].is_not_null().to_numpy()
    day = table["day"].fill_null(0).to_numpy().astype(int)
    start, in_hours = _completed_minutes(table["utc"].to_numpy(), day, panel)
    _report_strays(table, found, in_hours, panel, log)

    length = panel.lengths[day]
    same_day = pl.all_horizontal(pl.col(c) == pl.col(c).shift(-1) for c in ("arm", "day"))
    continues = table.select(same_day.fill_null(False)).to_series().to_numpy()
    end = np.where(continues, np.roll(start, -1), length)
    end = end if interval is None else np.minimum(end, start + interval)
    usable = found & in_hours & (end > start)
    earlier = np.where(np.roll(continues, 1), np.roll(start, 1), 0)

    columns = labels(panel, day, earlier, start, end)
    locked = columns.pop("locked") & usable
    return table.drop("day").with_columns(
        *(
            pl.Series(name, np.where(usable, v, np.nan), nan_to_null=True)
            for name, v in columns.items()
        ),
        minute=pl.Series(start).set(pl.Series(~(found & in_hours)), None),
        locked=locked,
    )


def _completed_minutes(
    instants: np.ndarray, day: np.ndarray, panel: Panel
) -> tuple[np.ndarray, np.ndarray]:
    """How many of its session's bars each instant comes after, and whether it is in the session."""
    dates = np.unique(panel.dates)
    sessions = [panel.minute_starts[date] for date in dates]
    ends = np.concatenate(sessions) + _MINUTE
    firsts = np.cumsum([0, *map(len, sessions)])[np.searchsorted(dates, panel.dates[day])]
    length = panel.lengths[day]
    completed = np.clip(np.searchsorted(ends, instants, side="right") - firsts, 0, length)
    in_hours = (instants >= ends[firsts] - _MINUTE) & (instants <= ends[firsts + length - 1])
    return completed, in_hours


def _report_strays(
    table: pl.DataFrame, found: np.ndarray, in_hours: np.ndarray, panel: Panel, log: str
) -> None:
    if not found.all():
        symbol, date = table.select("symbol", "date").row(int(np.argmin(found)))
        cause = f"the bars have no usable stock-day for {symbol!r} on {date}"
        require(
            found.any(),
            f"{log} shares no stock-day with the bars: {cause}. They run from {panel.dates[0]} "
            f"to {panel.dates[-1]}, with symbols such as {str(panel.symbols[0])!r}.",
        )
        warn(f"{log}: {(~found).sum():,} decisions get no return. For one, {cause}.")
    outside = found & ~in_hours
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
