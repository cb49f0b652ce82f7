"""Bars on the minutes that exchange_calendars gives, read without naming their calendar.

`python -m tests.data.exchanges` counts the outcomes for every calendar, in some minutes.
"""

import sys
import warnings
from collections import Counter
from functools import lru_cache
from itertools import product

import exchange_calendars
import numpy as np
import polars as pl

from softtape.errors import SofttapeError
from tests.data.market import TIME, read_with_quality

SEASONS = {
    "winter": ("2024-01-08", "2024-02-02"),
    "a winter week": ("2024-01-29", "2024-02-02"),
    "clocks change": ("2024-02-26", "2024-03-15"),
    "summer": ("2024-06-17", "2024-07-12"),
    "a summer week": ("2024-08-19", "2024-08-23"),
    "half days": ("2024-11-29", "2024-12-24"),
}
CLOCKS = {
    "local": TIME.dt.replace_time_zone(None),
    "UTC": TIME.dt.convert_time_zone("UTC").dt.replace_time_zone(None),
    "local, zone named": TIME,
    "UTC, zone named": TIME.dt.convert_time_zone("UTC"),
}


@lru_cache(maxsize=8)
def _exchange(calendar):
    return exchange_calendars.get_calendar(calendar, start="2023-12-01", end="2025-01-31")


def exchange_bars(calendar, first, last):
    """A bar for each minute, with a volume that is highest at the open and the close."""
    exchange, rng = _exchange(calendar), np.random.default_rng(0)
    days = [exchange.session_minutes(day) for day in exchange.sessions_in_range(first, last)]
    shape = np.concatenate([1 + 3 * np.linspace(-1, 1, len(day)) ** 4 for day in days])
    path = 50 + np.cumsum(rng.normal(0, 0.01, len(shape) + 1))
    opens, closes = path[:-1], path[1:]
    utc = pl.Series(np.concatenate([day.to_numpy("datetime64[us]") for day in days]))
    return pl.DataFrame(
        {
            "symbol": "ABC",
            "timestamp": utc.dt.replace_time_zone("UTC").dt.convert_time_zone(str(exchange.tz)),
            "open": opens,
            "high": np.maximum(opens, closes),
            "low": np.minimum(opens, closes),
            "close": closes,
            "volume": np.ceil(2000 * shape * rng.lognormal(0, 0.6, len(shape))),
        }
    )


def outcome(calendar, season, clock):
    """Return what became of the bars, and the calendar that they were put on."""
    written = exchange_bars(calendar, *SEASONS[season])
    try:
        with warnings.catch_warnings(action="ignore"):
            bars, _ = read_with_quality(written.with_columns(CLOCKS[clock]))
    except SofttapeError as error:
        return "question" if "--calendar" in str(error) else "other error", None
    if len(bars.frame) < len(written):
        return "rows lost", bars.calendar
    if bars.calendar != calendar:
        return "another calendar, no row lost", bars.calendar
    same = bars.frame["timestamp"].dt.epoch().equals(written["timestamp"].dt.epoch())
    return "right" if same else "times moved", bars.calendar


if __name__ == "__main__":
    counts = Counter()
    for name in exchange_calendars.get_calendar_names(include_aliases=False):
        found = [outcome(name, *case) for case in product(SEASONS, CLOCKS)]
        counts.update(kind for kind, _ in found)
        print(name, dict(Counter(found)), flush=True)
    print(dict(counts))
    sys.exit(any(counts[fault] for fault in ("rows lost", "times moved", "other error")))
