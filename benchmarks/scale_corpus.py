"""Pretrain on 100 million simulated rows: `python -m benchmarks.scale_corpus`.

It gives the whole command's peak memory, and then the rate of training from disk beside that in
memory, in one process and in turns. It needs about 5 GB of temporary disk space.
"""

import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
import torch

import softtape
from benchmarks.harness import run_command
from softtape.data.corpus import Sources, open_corpus, write_corpus
from softtape.data.grid import GridSettings
from softtape.data.read_options import ReadOptions
from softtape.training.pretrain import new_recipe

FILES, SYMBOLS, DATES = 42, 20, 500  # of 240 minutes: 100.8 million rows
STEPS, TURNS = 10, 5


def write_files(folder: Path) -> softtape.Bars:
    """One simulated market under other symbols in each file, as the values do not affect speed."""
    bars = softtape.simulate(symbols=SYMBOLS, dates=DATES)
    for number in range(FILES):
        renamed = bars.frame.with_columns(pl.col("symbol").cast(pl.String) + f"{number:02}")
        named = softtape.Bars(frame=renamed, calendar=bars.calendar, simulation=bars.simulation)
        named.save(folder / f"{number:02}.parquet")
    return bars


def seconds_for_steps(days: object, turn: int) -> float:
    recipe = new_recipe(softtape.Pretrain())
    recipe.prepare(days.prices, days.lengths, None)
    optimizer, start = torch.optim.AdamW(recipe.parameters()), time.perf_counter()
    for step in range(STEPS):
        rng = np.random.default_rng([turn, step])
        recipe.loss(recipe.batch(days.prices, days.lengths, rng, slice(None)))[0]["loss"].backward()
        optimizer.step()
    return time.perf_counter() - start


def main(folder: Path) -> None:
    panel = write_files(folder / "bars").panel()
    cost = run_command("train", "encoder", f"--bars={folder / 'bars'}", f"--out={folder / 'out'}")
    print(f"train encoder on {FILES * SYMBOLS * DATES * 240:,} rows: {cost}", flush=True)
    shutil.rmtree(folder / "out")
    write_corpus(folder / "corpus", Sources(folder / "bars", ReadOptions()).panels(GridSettings()))
    both = (panel, open_corpus(folder / "corpus"))
    seconds = np.median([[seconds_for_steps(d, turn) for d in both] for turn in range(TURNS)], 0)
    print(f"from disk: {seconds[0] / seconds[1]:.0%} of the rate in memory")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
