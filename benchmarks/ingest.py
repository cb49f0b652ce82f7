"""`softtape ingest` against a pandas script, on ten million rows of generated CSV.

On one thread the two are about level. Our lead comes from further cores, which pandas leaves idle.
"""

import tempfile
from collections.abc import Iterator
from datetime import date
from pathlib import Path

import exchange_calendars
import numpy as np
import pandas as pd
import polars as pl
from polars.testing import assert_frame_equal

from benchmarks.harness import Comparison
from softtape.data.calendars import session_minutes
from softtape.workflows.bars import ingest

ROWS = 10_000_000
ZONE = "America/New_York"


def random_walks(times: pl.Series, symbols: int) -> Iterator[pl.DataFrame]:
    """For each symbol, bars at these times with prices in cents."""
    for number in range(symbols):
        rng = np.random.default_rng(number)
        path = (100 * np.exp(np.cumsum(rng.normal(0, 5e-4, len(times) + 1)))).round(2)
        opens, closes = path[:-1], path[1:]
        wicks = rng.integers(0, 4, (2, len(times))) / 100
        yield pl.DataFrame(
            {
                "symbol": pl.repeat(f"S{number:04d}", len(times), eager=True),
                "timestamp": times,
                "open": opens,
                "high": (np.maximum(opens, closes) + wicks[0]).round(2),
                "low": (np.minimum(opens, closes) - wicks[1]).round(2),
                "close": closes,
                "volume": rng.integers(100, 50_000, len(times)),
            }
        )


def write_export(path: Path) -> None:
    """Newest first, with half an hour either side of the session, and some rows twice."""
    sessions = session_minutes("XNYS", date(2023, 1, 1), date(2023, 12, 31))
    minutes = np.concatenate([np.arange(o - 30, c + 30) for o, _, _, c in sessions.edges])
    instants = pl.Series(minutes * 60_000_000).cast(pl.Datetime("us", "UTC"))
    times = instants.dt.convert_time_zone(ZONE).dt.to_string("%Y-%m-%d %H:%M:%S")
    left = ROWS
    with path.open("wb") as file:
        for bars in random_walks(times, ROWS // len(times) + 1):
            volume = pl.when(pl.Series(sessions.session_of(minutes) >= 0)).then("volume")
            bars = bars.with_columns(volume.otherwise(100))
            bars = pl.concat([bars, bars.tail(500)]).reverse().head(left)
            bars.write_csv(file, include_header=left == ROWS)
            left -= len(bars)


def with_pandas(source: Path, out: Path) -> Path:
    bars = pd.read_csv(source, dtype={"symbol": str})
    times = pd.to_datetime(bars["timestamp"], format="%Y-%m-%d %H:%M:%S")
    bars["timestamp"] = times.dt.tz_localize(ZONE)
    minutes = exchange_calendars.get_calendar("XNYS", start="2023-01-01", end="2023-12-31").minutes
    bars = bars[bars["timestamp"].isin(minutes.as_unit(times.dt.unit).tz_convert(ZONE))]
    bars = bars.sort_values(["symbol", "timestamp"]).drop_duplicates(["symbol", "timestamp"])
    bars.to_parquet(out, index=False)
    return out


def with_softtape(source: Path, out: Path) -> Path:
    out.unlink(missing_ok=True)
    ingest(paths=[str(source)], out=out, calendar="XNYS")
    return out


def check(ours: Path, theirs: Path) -> None:
    assert_frame_equal(pl.read_parquet(ours), pl.read_parquet(theirs), check_dtypes=False)


def compare() -> Comparison:
    scratch = tempfile.TemporaryDirectory()  # lives as long as the closures below
    source = Path(scratch.name, "bars.csv")
    write_export(source)
    return Comparison(
        ours=lambda: with_softtape(source, Path(scratch.name, "ours.parquet")),
        baseline=lambda: with_pandas(source, Path(scratch.name, "pandas.parquet")),
        check=check,
        setting=f"{ROWS:,} rows of CSV, newest first, with extended hours and duplicates. "
        "We use every core, and pandas one",
        floor=1.8,
    )
