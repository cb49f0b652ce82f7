"""Generated bars with known values. The hours are written out here, not taken from a calendar."""

from datetime import datetime, timedelta

import numpy as np
import polars as pl
from polars.testing import assert_frame_equal

from softtape.data.reading import BarsReader, ReadOptions

NEW_YORK, SHANGHAI = "America/New_York", "Asia/Shanghai"
HOURS = {NEW_YORK: [("09:30", 390)], SHANGHAI: [("09:30", 120), ("13:00", 120)]}
DST_WEEKEND = ("2024-03-08", "2024-03-11")
VALUES = ["open", "high", "low", "close", "volume"]
TIME = pl.col("timestamp")
MINUTE = timedelta(minutes=1)


def make_bars(symbol="ABC", days=DST_WEEKEND, zone=NEW_YORK, hours=None, seed=0):
    times = [
        datetime.fromisoformat(f"{day} {start}") + minute * MINUTE
        for day in days
        for start, length in hours or HOURS[zone]
        for minute in range(length)
    ]
    rng = np.random.default_rng(seed)
    path = (50 + np.cumsum(rng.normal(0, 0.03, len(times) + 1))).round(2)
    opens, closes = path[:-1], path[1:]
    first = np.array([(time.hour, time.minute) == (9, 30) for time in times])
    return pl.DataFrame(
        {
            "symbol": symbol,
            "timestamp": pl.Series(times).dt.replace_time_zone(zone),
            "open": opens,
            "high": (np.maximum(opens, closes) + rng.integers(0, 3, len(times)) / 100).round(2),
            "low": (np.minimum(opens, closes) - rng.integers(0, 3, len(times)) / 100).round(2),
            "close": closes,
            "volume": rng.integers(2000, 6000, len(times)) * np.where(first, 10.0, 1.0),
        }
    )


def with_extended_hours(bars):
    days = bars["timestamp"].dt.date().unique().sort()
    quiet = make_bars(bars["symbol"][0], days, hours=[("04:00", 330), ("16:00", 240)], seed=9)
    return pl.concat([bars, quiet.with_columns(volume=50.0)]).sort("timestamp")


def clock(spelling="%Y-%m-%d %H:%M:%S", *, zone=None, end=False):
    time = TIME + MINUTE if end else TIME
    return (time.dt.convert_time_zone(zone) if zone else time).dt.to_string(spelling)


def plain_csv(bars, **spelling):
    return bars.select(clock(**spelling), *VALUES).write_csv()


def read_with_quality(source, options=None):
    reader = BarsReader(source, options or ReadOptions())
    return reader.whole(), reader.quality


def assert_same(bars, expected):
    assert_frame_equal(bars.frame.cast({"symbol": pl.String}), expected, check_exact=True)
