"""Pretraining as it really runs, against the bare GRU and loss on one batch in memory."""

import tempfile
from pathlib import Path

import numpy as np
import torch

from benchmarks.harness import Comparison
from softtape.data.grid import build_panel
from softtape.data.simulator import Simulation, simulate
from softtape.data.splits import SplitSettings, split_by_date
from softtape.runtime import Hardware, Runtime
from softtape.training.logs import read_metrics
from softtape.training.pretrain import new_recipe, pretrain
from softtape.training.settings import Logging, Pretrain

SETTINGS = Pretrain(steps=100)


def compare() -> Comparison:
    split = split_by_date(build_panel(simulate(Simulation(), seed=0)), SplitSettings())
    runtime, train = Runtime(Hardware(accelerator="cpu")), split.train

    def ours() -> float:
        with tempfile.TemporaryDirectory() as folder:
            pretrain(Path(folder), split, SETTINGS, runtime=runtime, logging=Logging(), seed=0)
            return read_metrics(Path(folder))["train/loss"][0]

    def baseline() -> float:
        torch.manual_seed(0)
        recipe = new_recipe(SETTINGS)
        recipe.prepare(train.prices, train.lengths, None)
        rng = np.random.default_rng([0, 0, 0])
        batch = recipe.batch(train.prices, train.lengths, rng, slice(None))
        optimizer, losses = torch.optim.AdamW(recipe.parameters(), SETTINGS.learning_rate), []
        for _ in range(SETTINGS.steps):
            loss = recipe.loss(batch)[0]["loss"]
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        return losses[0]

    return Comparison(
        ours=ours,
        baseline=baseline,
        check=lambda first, expected: np.testing.assert_allclose(first, expected, rtol=1e-5),
        setting=f"{SETTINGS.steps} steps at laptop size, with batches, validation and checkpoints",
        floor=0.8,
    )
