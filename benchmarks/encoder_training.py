"""Pretraining as it really runs, against the bare GRU and loss on one batch in memory."""

import tempfile
from pathlib import Path

import numpy as np
import torch

from benchmarks.harness import Comparison
from softtape.data.grid import build_panel
from softtape.data.simulator import Simulation, simulate
from softtape.data.splits import SplitSettings, split_by_date
from softtape.training.cluster import launch
from softtape.training.logs import read_metrics
from softtape.training.pretrain import draw_views, pretrain
from softtape.training.settings import Hardware, Logging, Pretrain
from softtape_encoder.features import fit_scales
from softtape_encoder.gru import PriceEncoder
from softtape_encoder.pretraining import Pretraining
from softtape_encoder.vicreg import vicreg_loss

SETTINGS = Pretrain(steps=100)


def compare() -> Comparison:
    split = split_by_date(build_panel(simulate(Simulation(), seed=0)), SplitSettings())
    cluster, train = launch(Hardware(accelerator="cpu")), split.train
    scales = fit_scales(train.prices, np.arange(len(train)), train.lengths)
    first_batch = draw_views(train, SETTINGS, scales, np.random.default_rng([0, 0, 0]), slice(None))
    windows, lengths = (tensor.flatten(0, 1) for tensor in first_batch)

    def ours() -> float:
        with tempfile.TemporaryDirectory() as folder:
            pretrain(Path(folder), split, SETTINGS, cluster=cluster, logging=Logging(), seed=0)
            return read_metrics(Path(folder))["train/loss"][0]

    def baseline() -> float:
        torch.manual_seed(0)
        encoder = PriceEncoder(
            hidden=SETTINGS.hidden, layers=SETTINGS.layers, window=SETTINGS.window
        )
        encoder.set_scales(scales)
        both = Pretraining(encoder, expander=SETTINGS.expander, learning_rate=0, steps=1)
        optimizer, losses = torch.optim.AdamW(both.parameters(), SETTINGS.learning_rate), []
        for _ in range(SETTINGS.steps):
            states = encoder(windows, lengths)
            loss = vicreg_loss(both.expander(states[::2]), both.expander(states[1::2])).loss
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
