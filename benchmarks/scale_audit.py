"""Time and peak memory of `softtape audit FILE --out DIR` on long logs, and on wide ones."""

import json
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.harness import run_command
from benchmarks.scenarios import above_open, decisions_table, market

DATES, STEPS = 300, 38
WIDE_DATES, SYMBOLS, HELD = 1000, 3000, 30
Writer = Callable[[Path], list[str]]  # writes a log into a folder, and returns its arguments


def intraday(stock_days: int, folder: Path) -> list[str]:
    rng = np.random.default_rng(0)
    played = above_open(market(rng, DATES, stock_days // DATES, STEPS), rng)
    decisions_table(*played).write_parquet(folder / "log.parquet")
    return [str(folder / "log.parquet")]


def wide(layout: str, folder: Path) -> list[str]:
    """Daily closes of 3,000 symbols over 1,000 dates, and an account in them, as text."""
    rng, log, bars = np.random.default_rng(0), folder / "log.csv", folder / "bars.csv"
    closes = 100 * np.cumprod(1 + rng.normal(0, 0.015, (WIDE_DATES, SYMBOLS)), axis=0)
    dates = np.busday_offset("2020-01-02", np.arange(WIDE_DATES))
    names = pl.Series([f"S{number:04}" for number in range(SYMBOLS)])
    rows = pl.DataFrame({"date": dates}).join(names.to_frame("ticker"), how="cross")
    rows = rows.with_columns(close=closes.ravel().round(2))
    rows.write_csv(bars)
    if layout == "a weight for each":
        rows.drop("close").with_columns(weight=rng.random(len(rows)) / SYMBOLS).write_csv(log)
    elif layout == "shares and a close for each":
        rows.with_columns(shares=rng.integers(0, 9, len(rows))).write_csv(log)
        return [str(log)]
    else:
        lists = (dict.fromkeys(names.sample(HELD, seed=day), 10) for day in range(WIDE_DATES))
        pl.DataFrame({"date": dates, "holdings": list(map(json.dumps, lists))}).write_csv(log)
    return [str(log), f"--bars={bars}"]


def measure(name: str, write: Writer, folder: Path) -> str:
    # Another process writes the log, since the command's peak memory starts from this process's.
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as writer:
        arguments = writer.submit(write, folder).result()
    cost = run_command("audit", *arguments, f"--out={folder / 'report'}")
    size = (folder / "report/report.html").stat().st_size / 1e3
    return f"audit, {name}: {cost}, a report of {size:,.0f} kB"


if __name__ == "__main__":
    layouts = ("a weight for each", "shares and a close for each", f"lists of {HELD} held")
    logs = {f"{SYMBOLS:,} x {WIDE_DATES:,}, {layout}": partial(wide, layout) for layout in layouts}
    logs |= {f"{size:,} stock-days": partial(intraday, size) for size in (30_000, 300_000)}
    for name, write in logs.items():
        with tempfile.TemporaryDirectory() as scratch:
            print(measure(name, write, Path(scratch)), flush=True)
