"""Pretraining as it really runs, against the bare GRU and loss on one batch in memory."""

import tempfile
from pathlib import Path

import numpy as np
import torch

from benchmarks.harness import Comparison
from softtape import EncoderDataModule, EncoderModule, Pretrain
from softtape.curves import Logging
from softtape.data.grid import build_panel
from softtape.data.simulator import Simulation, simulate
from softtape.data.splits import SplitSettings, split_by_date
from softtape.runtime import Hardware, Runtime
from softtape.stages.training import Pretraining

SETTINGS = Pretrain(steps=100)


def compare() -> Comparison:
    split = split_by_date(build_panel(simulate(Simulation(), seed=0)), SplitSettings())
    cpu = Hardware(accelerator="cpu")
    job = Pretraining(split=split, settings=SETTINGS, seed=0, hardware=cpu, logging=Logging())

    def ours() -> float:
        with tempfile.TemporaryDirectory() as folder:
            return job.run(Path(folder), Runtime(cpu)).metrics["train/loss"][0]

    def baseline() -> float:
        data = EncoderDataModule(split, pretrain=SETTINGS)
        recipe, batch = EncoderModule(data).recipe, data.batch(0)
        optimizer, losses = torch.optim.AdamW(recipe.parameters(), SETTINGS.learning_rate), []
        for _ in range(SETTINGS.steps):
            loss = recipe.loss(batch, np.random.default_rng(batch.seed))[0]["loss"]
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
