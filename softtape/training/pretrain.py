"""The first stage: the encoder learns from training dates, without labels."""

from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch

from softtape.channel.config import SeenDates
from softtape.channel.encoder import ENCODER_FILE, LearnedState, save_encoder
from softtape.data.panel import Panel
from softtape.data.splits import Split
from softtape.training.cluster import Cluster
from softtape.training.logs import wandb_run
from softtape.training.settings import Logging, Pretrain
from softtape.training.trainer import fit
from softtape_encoder.augment import Views, two_views
from softtape_encoder.features import Scales, fit_scales
from softtape_encoder.pretraining import Pretraining

_VALIDATION_BATCHES = 4
_TRAIN, _VALIDATION = range(2)


def pretrain(
    folder: Path, split: Split, settings: Pretrain, *, cluster: Cluster, logging: Logging, seed: int
) -> None:
    """Leave an encoder in `folder`, unless it already holds one."""
    if (folder / ENCODER_FILE).exists():
        return
    torch.manual_seed(seed)
    state = LearnedState(hidden=settings.hidden, layers=settings.layers, window=settings.window)
    scales = fit_scales(split.train.prices, np.arange(len(split.train)), split.train.lengths)
    state.encoder.set_scales(scales)
    module = Pretraining(
        state.encoder,
        expander=settings.expander,
        learning_rate=settings.learning_rate,
        steps=settings.steps,
        micro_batch=settings.micro_batch,
    )

    def views(panel: Panel, stream: int, step: int) -> Views:
        part = cluster.share(settings.batch_size)
        return draw_views(
            panel, settings, scales, np.random.default_rng([seed, stream, step]), part
        )

    with wandb_run(logging, folder, asdict(settings) | {"seed": seed}) as wandb:
        fit(
            module,
            lambda step: views(split.train, _TRAIN, step),
            validation=[
                views(split.validation, _VALIDATION, k) for k in range(_VALIDATION_BATCHES)
            ],
            schedule=settings,
            cluster=cluster,
            folder=folder,
            description="Pretraining encoder",
            autocast=True,
            wandb=wandb,
        )
    seen = SeenDates().including(split.train, split.validation)
    cluster.write(lambda: save_encoder(folder, state, seen))


def draw_views(
    panel: Panel, settings: Pretrain, scales: Scales, rng: np.random.Generator, part: slice
) -> Views:
    """Windows that end anywhere in any stock-day, so that short morning ones are learned too."""
    rows = rng.integers(len(panel), size=settings.batch_size)
    ends = rng.integers(1, panel.lengths[rows] + 1)
    return two_views(
        panel.prices, rows, ends, window=settings.window, scales=scales, rng=rng, part=part
    )
