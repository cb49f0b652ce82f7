"""The stock-days that pretraining draws.

Where they fit, the features of every training day are computed once and kept on the device, and
a step only gathers rows there. Otherwise each step computes its own on the host, and sends them.
Both ways give the same batches.
"""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import nn

from softtape.data.splits import SplitSettings
from softtape.flags import settings_from
from softtape.io.memory import free_bytes
from softtape.llm.local.memory import room
from softtape.runtime import to_device
from softtape.trainer import StepData, as_split, own_share
from softtape_encoder.features import FEATURES, Minutes, compute_features
from softtape_encoder.recipes import DayBatch
from softtape_encoder.settings import Pretrain
from softtape_encoder.targets import Moments, RidgeProbes

HELD_SHARE = 0.25  # of a GPU's room, or the host's free memory. Activations need the rest.

_TRAIN, _VALIDATION = range(2)
_VALIDATION_BATCHES = 4
_SCALE_DAYS, _PROBED_DAYS, _DAYS_AT_ONCE = 2000, 128, 1024


class EncoderDataModule(StepData):
    """Stock-days for pretraining, drawn from the training dates. An epoch is `pretrain.steps`.

    Args:
        bars: Minute bars: a path, a frame, `Bars`, or a panel.
        pretrain: The encoder's size and how it is pretrained, as a dict or a `Pretrain`.
        split: How the dates are cut, as a dict or a `SplitSettings`. Test dates are never read.
        seed: The seed of the starting weights and of every draw.
        workers: How many workers prepare batches ahead, where the features are not kept.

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
        self._held: torch.Tensor | None = None

    def setup(self, stage: str) -> None:
        """Keep the training days' features on the Trainer's device, if that is worth it."""
        device = self.trainer.strategy.root_device if self.trainer else torch.device("cpu")
        train = self.split.train
        if stage != "fit" or not isinstance(train.prices, np.ndarray):  # A corpus is on disk.
            return
        if device.type == "cpu" and self.settings.steps * self.settings.days_per_step <= len(train):
            return
        shape = (*train.volumes.shape, len(self.features) + 1)
        on_gpu = room(device)
        if 4 * np.prod(shape) > HELD_SHARE * (free_bytes() if on_gpu is None else on_gpu):
            return
        self._held = torch.empty(shape, dtype=torch.float32, device=device)
        for first in range(0, len(train), _DAYS_AT_ONCE):
            rows = slice(first, first + _DAYS_AT_ONCE)
            self._held[rows].copy_(self._compute(train, rows))

    def teardown(self, stage: str) -> None:
        self._held = None

    @property
    def needs_workers(self) -> bool:
        """With the features on the device, workers would be idle, and could not reach a GPU."""
        return self._held is None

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
        longest = days.lengths[rows].max()  # Each device's days are padded to the whole batch's.
        if self._held is not None and days is self.split.train:
            own = to_device(torch.from_numpy(rows[share]), self._held.device)
            values = self._held[:, :longest].index_select(0, own)
        else:
            values = self._compute(days, rows[share])
            values = nn.functional.pad(values, (0, 0, 0, longest - values.shape[1]))
        return DayBatch(values, days.lengths[rows], share, (*seed, 1))

    def _compute(self, days: Any, rows: np.ndarray | slice) -> torch.Tensor:
        """Each minute's features and then its log close, (stock_day, minute, feature + 1)."""
        minutes = Minutes.of(days.prices[rows], days.volumes[rows])
        features = compute_features(minutes, self.features)
        return torch.from_numpy(np.concatenate([features, minutes.close[..., None]], axis=-1))


def _spread_over(days: Any, most: int) -> np.ndarray:
    return np.linspace(0, len(days) - 1, min(len(days), most)).astype(int)
