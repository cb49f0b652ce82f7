"""Ingest and open 300,000 stock-days of 240 minutes: `python -m benchmarks.scale_ingest`.

It needs about 13 GB of temporary disk space. It fails if a stage takes too much memory.
"""

import resource
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from datetime import date
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.ingest import random_walks
from softtape.data.calendars import session_minutes
from softtape.workflows.bars import ingest
from softtape.workflows.common import PanelSettings

SYMBOLS, DATES = 500, 600
MOST_GB = {"ingesting": 2, "opening": 3.4}


def write_export(folder: Path) -> None:
    """One CSV, newest first and stamped at each bar's end, so that every row has to move."""
    sessions = session_minutes("XSHG", date(2021, 1, 1), date(2023, 12, 31))
    ends = np.concatenate(sessions.minute_starts[:DATES]) + np.timedelta64(8 * 60 + 1, "m")
    times = pl.Series(ends).dt.to_string("%Y-%m-%d %H:%M:%S")
    with (folder / "bars.csv").open("wb") as file:
        for number, bars in enumerate(random_walks(times, SYMBOLS)):
            bars.reverse().write_csv(file, include_header=number == 0)


def ingesting(folder: Path) -> None:
    ingest(paths=[str(folder / "bars.csv")], out=folder / "bars.parquet")


def opening(folder: Path) -> None:
    panel = PanelSettings().open_panel(folder / "bars.parquet")  # as every command opens --bars
    assert panel.prices.shape == (SYMBOLS * DATES, 240, 4)


def measure(stage: Callable[[Path], None], folder: Path) -> float:
    start, cpu_start = time.perf_counter(), time.process_time()
    stage(folder)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peak_gb = peak / (1e9 if sys.platform == "darwin" else 1e9 / 1024)
    seconds = f"{time.perf_counter() - start:.0f} s, {time.process_time() - cpu_start:.0f} CPU s"
    print(f"{stage.__name__}: {seconds}, {peak_gb:.2f} GB", flush=True)
    return peak_gb


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        write_export(Path(scratch))
        for stage in (ingesting, opening):
            with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as process:
                peak_gb = process.submit(measure, stage, Path(scratch)).result()
            if peak_gb >= (most := MOST_GB[stage.__name__]):
                sys.exit(f"{stage.__name__.capitalize()} must take under {most} GB.")


if __name__ == "__main__":
    main()
