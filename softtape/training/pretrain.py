"""The first stage: the encoder learns from training dates, without labels."""

from collections.abc import Callable
from inspect import signature
from pathlib import Path
from typing import Any

import numpy as np

from softtape.channel.config import SeenDates
from softtape.channel.encoder import GRUEncoder
from softtape.data.splits import Split
from softtape.probes.ridge import Task
from softtape.probes.targets import Moments
from softtape.runtime import Runtime, own_torch_state
from softtape.settings import as_json
from softtape.training.logs import wandb_run
from softtape.training.settings import Logging, Pretrain
from softtape.training.trainer import fit
from softtape_encoder.pretraining import Recipe
from softtape_encoder.recipes import RECIPES

_VALIDATION_BATCHES = 4
_PROBED_STOCK_DAYS = 128
_TRAIN, _VALIDATION = range(2)


def pretrain(
    folder: Path,
    split: Split,
    settings: Pretrain,
    *,
    runtime: Runtime,
    logging: Logging,
    seed: int,
    start: GRUEncoder | None = None,
) -> None:
    """Leave an encoder in `folder`, resuming from any checkpoint there.

    With `start`, training goes on from that encoder's weights and scales.
    """
    with (
        own_torch_state(seed),
        wandb_run(logging, folder, as_json(settings) | {"seed": seed}) as run,
    ):
        recipe = new_recipe(settings)
        recipe.prepare(split.train.prices, split.train.lengths, start.encoder if start else None)
        recalled = bool(start and start.description["recalls"])
        recalls = recalled or bool(settings.steps and settings.recall_weight)
        encoder = GRUEncoder(recipe.encoder, recalls=recalls)
        recipe.probe = _quick_probe(encoder, split)

        def batch(days: Any, stream: int, step: int) -> Any:
            rng = np.random.default_rng([seed, stream, step])
            return recipe.batch(days.prices, days.lengths, rng, runtime.share(recipe.batch_size))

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
    encoder.seen = (start.seen if start else SeenDates()).including(split.train, split.validation)
    runtime.write(lambda: encoder.save(folder))


def new_recipe(settings: Pretrain) -> Recipe:
    """The recipe that the settings name, given those of them that its constructor asks for."""
    kind = RECIPES[str(settings.recipe)]
    return kind(**{name: getattr(settings, name) for name in signature(kind).parameters})


def _quick_probe(encoder: GRUEncoder, split: Split) -> Callable[[], dict[str, float]]:
    """The scorecard's two headline scores, on a few training and validation stock-days."""

    def moments(days: Any) -> Moments:
        rows = np.unique(np.linspace(0, len(days) - 1, _PROBED_STOCK_DAYS).astype(int))
        return Moments(days.prices[rows], days.volumes[rows], days.lengths[rows])

    task = Task(moments(split.train), moments(split.validation))

    def probe() -> dict[str, float]:
        parts = (task.train, task.test)
        train, test = (encoder.states_at(at.prices, at.rows, at.ends).numpy() for at in parts)
        if not (task.names and np.isfinite(train).all()):
            return {}  # The trainer names the cause.
        scores = task.r2_by_group(task.squared_errors(train, test))
        return {f"{group}_r2": r2 for group, r2 in scores.items() if group != "return"}

    return probe
