"""Time and peak memory of `softtape audit FILE --out DIR` at 30,000 and 300,000 stock-days."""

import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np

from benchmarks.harness import run_command
from benchmarks.scenarios import above_open, decisions_table, market

DATES, STEPS = 300, 38


def write_log(path: Path, stock_days: int) -> None:
    rng = np.random.default_rng(0)
    played = above_open(market(rng, DATES, stock_days // DATES, STEPS), rng)
    decisions_table(*played).write_parquet(path)


def measure(stock_days: int, folder: Path) -> str:
    log, out = folder / "log.parquet", folder / "report"
    # Written elsewhere, since a child's peak memory starts from its parent's.
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as writer:
        writer.submit(write_log, log, stock_days).result()
    cost = run_command("audit", str(log), f"--out={out}")
    size = (out / "report.html").stat().st_size / 1e3
    return f"audit, {stock_days:>7,} stock-days: {cost}, a report of {size:,.0f} kB"


if __name__ == "__main__":
    for size in (30_000, 300_000):
        with tempfile.TemporaryDirectory() as scratch:
            print(measure(size, Path(scratch)), flush=True)
