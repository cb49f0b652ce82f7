"""Pretrain on 100 million simulated rows: `python -m benchmarks.scale_corpus`.

It gives the whole command's peak memory, and then the rate of training from disk beside that in
memory, in one process and in turns. It needs about 5 GB of temporary disk space.
"""

import shutil
import tempfile
import time
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl
import torch

import softtape
from benchmarks.harness import run_command
from softtape.data.corpus import Corpus, Sources, open_corpus, write_corpus
from softtape.data.grid import GridSettings
from softtape.data.panel import Panel
from softtape.data.read_options import ReadOptions
from softtape.data.splits import Split

FILES, SYMBOLS, DATES = 42, 20, 500  # of 240 minutes: 100.8 million rows
STEPS = 100


def write_files(folder: Path) -> softtape.Bars:
    """One simulated market under other symbols in each file, as the values do not affect speed."""
    bars = softtape.simulate(symbols=SYMBOLS, dates=DATES)
    for number in range(FILES):
        renamed = bars.frame.with_columns(pl.col("symbol").cast(pl.String) + f"{number:02}")
        named = softtape.Bars(frame=renamed, calendar=bars.calendar, simulation=bars.simulation)
        named.save(folder / f"{number:02}.parquet")
    return bars


def share_of_rate(in_memory: Panel, on_disk: Corpus) -> float:
    """The rate from disk over that in memory. They take turns, so a busy machine slows both."""
    both = [softtape.EncoderDataModule(Split(days, days, days)) for days in (in_memory, on_disk)]
    both[0].setup("fit")
    recipe, seconds = softtape.EncoderModule(both[0]).recipe, np.zeros(2)
    optimizer = torch.optim.AdamW(recipe.parameters())
    for step, (side, data) in product(range(STEPS), enumerate(both)):
        start, rng = time.perf_counter(), np.random.default_rng(step)
        optimizer.zero_grad()
        recipe.loss(data.batch(step), rng)[0]["loss"].backward()
        optimizer.step()
        seconds[side] += time.perf_counter() - start
    return seconds[0] / seconds[1]


def main(folder: Path) -> None:
    panel = write_files(folder / "bars").panel()
    cost = run_command("train", "encoder", f"--bars={folder / 'bars'}", f"--out={folder / 'out'}")
    print(f"train encoder on {FILES * SYMBOLS * DATES * 240:,} rows: {cost}", flush=True)
    shutil.rmtree(folder / "out")
    write_corpus(folder / "corpus", Sources(folder / "bars", ReadOptions()).panels(GridSettings()))
    share = share_of_rate(panel, open_corpus(folder / "corpus"))
    print(f"from disk: {share:.0%} of the rate in memory")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
