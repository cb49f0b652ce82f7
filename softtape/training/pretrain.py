"""The first stage: the encoder learns from training dates, without labels."""

from inspect import signature
from pathlib import Path
from typing import Any

import numpy as np

from softtape.channel.config import SeenDates
from softtape.channel.encoder import GRUEncoder
from softtape.data.panel import Panel
from softtape.data.splits import Split
from softtape.runtime import Runtime, own_torch_state
from softtape.settings import as_json
from softtape.training.logs import wandb_run
from softtape.training.settings import Logging, Pretrain
from softtape.training.trainer import fit
from softtape_encoder.pretraining import Recipe
from softtape_encoder.recipes import RECIPES

_VALIDATION_BATCHES = 4
_TRAIN, _VALIDATION = range(2)


def pretrain(
    folder: Path, split: Split, settings: Pretrain, *, runtime: Runtime, logging: Logging, seed: int
) -> None:
    """Leave an encoder in `folder`, resuming from any checkpoint there."""
    with (
        own_torch_state(seed),
        wandb_run(logging, folder, as_json(settings) | {"seed": seed}) as run,
    ):
        recipe = new_recipe(settings)
        recipe.fit_scales(split.train.prices, split.train.lengths)

        def batch(panel: Panel, stream: int, step: int) -> Any:
            rng = np.random.default_rng([seed, stream, step])
            return recipe.batch(panel.prices, panel.lengths, rng, runtime.share(recipe.batch_size))

        fit(
            recipe,
            lambda step: batch(split.train, _TRAIN, step),
            validation=[
                batch(split.validation, _VALIDATION, k) for k in range(_VALIDATION_BATCHES)
            ],
            schedule=settings,
            runtime=runtime,
            folder=folder,
            description="Pretraining encoder",
            autocast=True,
            wandb=run,
        )
    encoder = GRUEncoder(recipe.encoder)
    encoder.seen = SeenDates().including(split.train, split.validation)
    runtime.write(lambda: encoder.save(folder))


def new_recipe(settings: Pretrain) -> Recipe:
    """The recipe that the settings name, given those of them that its constructor asks for."""
    kind = RECIPES[settings.recipe]
    return kind(**{name: getattr(settings, name) for name in signature(kind).parameters})
