"""Pretraining: the encoder learns from the training dates, without labels."""

import copy
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import nn

from softtape.data.splits import SplitSettings
from softtape.errors import require
from softtape.flags import settings_from
from softtape.runtime import own_torch_state
from softtape.trainer import StepData, as_split, own_share, planned_steps, with_schedule
from softtape_encoder.encoder import Encoder
from softtape_encoder.feature_encoder import FeatureEncoder, require_pretrainable
from softtape_encoder.features import (
    FEATURES,
    Minutes,
    compute_features,
    own_feature_values,
    require_same_features,
)
from softtape_encoder.gru import GRU
from softtape_encoder.recipes import RECIPES, DayBatch, Recipe
from softtape_encoder.settings import Pretrain
from softtape_encoder.targets import Moments, RidgeProbes
from softtape_encoder.vicreg import effective_rank

WARMUP_SHARE = 0.05
WEIGHT_DECAY = 1e-4

_TRAIN, _VALIDATION = range(2)
_VALIDATION_BATCHES = 4
_SCALE_DAYS, _PROBED_DAYS, _DAYS_AT_ONCE = 2000, 128, 1024


class EncoderModule(LightningModule):
    """Pretrains an encoder with VICReg, under any `lightning.Trainer`.

    Args:
        data: The stock-days, and the `pretrain` settings.
        network: Your own architecture in place of the GRU, from (batch, minute, feature) to
            (batch, minute, hidden). A copy of it is trained.
        encoder: An encoder to go on from, with its scales. A copy of it is trained.

    Attributes:
        encoder: The encoder that is trained.

    Example:
        >>> data = softtape.EncoderDataModule(bars, pretrain=dict(steps=200))
        >>> module = softtape.EncoderModule(data)
        >>> lightning.Trainer(max_epochs=1).fit(module, data)
        >>> module.encoder(prices)
    """

    def __init__(
        self,
        data: "EncoderDataModule",
        *,
        network: nn.Module | None = None,
        encoder: Encoder | None = None,
    ) -> None:
        super().__init__()
        require(network is None or encoder is None, "Give a network or an encoder, not both.")
        self._data, self.settings = data, data.settings
        kind = RECIPES[str(self.settings.recipe)]
        with own_torch_state(data.seed):
            trained = _going_on(encoder, data) if encoder else _new(network, kind, data)
            self.recipe = kind(trained, self.settings)
        trained.seen = trained.seen.including(data.split.train, data.split.validation)
        self._check_network()

    @property
    def encoder(self) -> FeatureEncoder:
        return self.recipe.encoder

    def training_step(self, batch: DayBatch, batch_index: int) -> torch.Tensor:
        terms, states = self.recipe.loss(batch, np.random.default_rng(batch.seed))
        measures = terms | {"spread": states.detach().std(dim=0).mean()}
        self.log_dict({f"train/{name}": value for name, value in measures.items()}, batch_size=1)
        return terms["loss"]

    def validation_step(self, batch: DayBatch, batch_index: int) -> None:
        terms, states = self.recipe.loss(batch, np.random.default_rng(batch.seed))
        measures = {
            "validation/loss": terms["loss"],
            "validation/spread": states.std(dim=0).mean(),
            "validation/effective_rank": effective_rank(states),  # which makes a GPU wait
        }
        self.log_dict(measures, batch_size=1, sync_dist=True)

    def on_validation_epoch_end(self) -> None:
        """Log the scorecard's two headline scores. They choose nothing and train nothing."""
        probes = self._data.probes
        train, test = (
            self.encoder.states_at(at, at.rows, at.ends).numpy()
            for at in (probes.train, probes.test)
        )
        if probes.names and np.isfinite(train).all():  # Otherwise the trainer names the cause.
            scores = probes.r2_by_group(probes.squared_errors(train, test))
            scores.pop("return", None)
            self.log_dict({f"validation/{group}_r2": r2 for group, r2 in scores.items()})

    def on_fit_end(self) -> None:
        self.encoder.recalls |= bool(self.settings.recall_weight)
        # A layer that started at zero could not show that it reads later minutes until now.
        self._check_network()
        self.encoder.eval()

    def configure_optimizers(self) -> OptimizerLRScheduler:
        rate = self.settings.learning_rate or 0
        optimizer = torch.optim.AdamW(self.parameters(), lr=rate, weight_decay=WEIGHT_DECAY)
        steps = planned_steps(self.trainer)
        return with_schedule(optimizer, "cosine", steps, int(WARMUP_SHARE * steps))

    def _check_network(self) -> None:
        if self.encoder.needs_own_code:
            self.encoder.try_network(
                self.encoder.window or int(self._data.split.train.lengths.max())
            )


def _new(network: nn.Module | None, recipe: type[Recipe], data: "EncoderDataModule") -> Any:
    sizes, usual = data.settings, Pretrain()
    if network is None:
        network = GRU(
            len(data.features), sizes.hidden, sizes.layers, long_memories=not sizes.window
        )
    require(isinstance(network, nn.Module), f"A network is a torch module, not {network!r}.")
    network = copy.deepcopy(network).cpu().float().train()
    encoder = FeatureEncoder(network, data.features, window=sizes.window, squashed=recipe.squashed)
    require(
        not encoder.needs_own_code
        or (sizes.hidden in (usual.hidden, encoder.hidden) and sizes.layers == usual.layers),
        "pretrain.hidden and pretrain.layers size the GRU, not your network. Drop them.",
    )
    encoder.fit_scales(data.scale_minutes())
    return encoder


def _going_on(encoder: Encoder, data: "EncoderDataModule") -> FeatureEncoder:
    encoder = require_pretrainable(encoder)
    require(
        data.settings == data.settings.going_on_from(encoder.description()),
        "The `pretrain` settings must give the encoder's own sizes, window and features.",
    )
    require_same_features(own_feature_values(encoder.features))
    return copy.deepcopy(encoder).cpu().float().train()


class EncoderDataModule(StepData):
    """Stock-days for pretraining, drawn from the training dates. An epoch is `pretrain.steps`.

    Args:
        bars: Minute bars: a path, a frame, `Bars`, or a panel.
        pretrain: The encoder's size and how it is pretrained, as a dict or a `Pretrain`.
        split: How the dates are cut, as a dict or a `SplitSettings`. Test dates are never read.
        seed: The seed of the starting weights and of every draw.
        workers: How many workers prepare batches ahead.

    Example:
        >>> data = softtape.EncoderDataModule(bars, pretrain=dict(hidden=64, steps=200))
    """

    def __init__(
        self,
        bars: Any,
        *,
        pretrain: Pretrain | Mapping[str, Any] | None = None,
        split: SplitSettings | Mapping[str, Any] | None = None,
        seed: int = 0,
        workers: int = 0,
    ) -> None:
        self.settings = settings_from(Pretrain, pretrain)
        super().__init__(self.settings.steps, workers)
        self.split, self.seed = as_split(bars, split), seed
        self.features = {name: FEATURES[name] for name in self.settings.features}
        self._computed: torch.Tensor | None = None

    def setup(self, stage: str) -> None:
        """Compute every training day's features once, if they are in memory and will be reused."""
        train, drawn = self.split.train, self.settings.steps * self.settings.days_per_step
        if self._computed is None and isinstance(train.prices, np.ndarray) and drawn > len(train):
            parts = np.split(np.arange(len(train)), range(_DAYS_AT_ONCE, len(train), _DAYS_AT_ONCE))
            self._computed = torch.cat([self._compute(train, rows) for rows in parts])

    def batch(self, step: int) -> DayBatch:
        return self._draw(self.split.train, (self.seed, _TRAIN, step))

    def validation_batches(self) -> list[DayBatch]:
        seeds = ((self.seed, _VALIDATION, number) for number in range(_VALIDATION_BATCHES))
        return [self._draw(self.split.validation, seed) for seed in seeds]

    def scale_minutes(self) -> torch.Tensor:
        """The features on which the encoder's scales are fitted, (minute, feature)."""
        train = self.split.train
        rows = _spread_over(train, _SCALE_DAYS)
        features = self._compute(train, rows)[..., :-1]
        return features[np.arange(features.shape[1]) < train.lengths[rows, None]]

    @cached_property
    def probes(self) -> RidgeProbes:
        """The scorecard's targets, on a few training and validation stock-days."""

        def moments(days: Any) -> Moments:
            rows = _spread_over(days, _PROBED_DAYS)
            return Moments(days.prices[rows], days.volumes[rows], days.lengths[rows])

        return RidgeProbes(moments(self.split.train), moments(self.split.validation))

    def _draw(self, days: Any, seed: tuple[int, ...]) -> DayBatch:
        count = self.settings.days_per_step
        rows, share = np.random.default_rng(seed).integers(len(days), size=count), own_share(count)
        if self._computed is not None and days is self.split.train:
            values = self._computed[rows[share]]
        else:
            values = self._compute(days, rows[share])
        # Each device's days are padded to the longest of the whole batch.
        padding = days.lengths[rows].max() - values.shape[1]
        values = nn.functional.pad(values, (0, 0, 0, padding))
        return DayBatch(values[..., :-1], values[..., -1], days.lengths[rows], share, (*seed, 1))

    def _compute(self, days: Any, rows: np.ndarray) -> torch.Tensor:
        """Each minute's features and then its log close, (stock_day, minute, feature + 1)."""
        minutes = Minutes.of(days.prices[rows], days.volumes[rows])
        features = compute_features(minutes, self.features)
        return torch.from_numpy(np.concatenate([features, minutes.close[..., None]], axis=-1))


def _spread_over(days: Any, most: int) -> np.ndarray:
    return np.linspace(0, len(days) - 1, min(len(days), most)).astype(int)
