"""The paper's recipe: VICReg learns to encode two augmented views of one window alike.

No view changes the direction of a move, since that is what a decision needs: there is no sign flip
and no time reversal. A shift only goes back, so a view never passes its window's end.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from softtape_encoder.features import FEATURES, SEVEN_FEATURES, StockDays
from softtape_encoder.gru import PriceEncoder, cut_windows, day_features
from softtape_encoder.pretraining import Recipe, gathered, in_parts
from softtape_encoder.vicreg import new_expander, vicreg_loss

MAX_SHIFT_MINUTES = 2
MAX_LOG_STRETCH = 0.2
NOISE_STDS = 0.1
MASKED_SHARE = 0.1


class Draws(NamedTuple):
    """The random part of a batch. It is drawn on the host, so that it is the same on any device."""

    features: torch.Tensor  # (batch, minute, feature)
    ends: torch.Tensor  # (batch, view)
    stretches: torch.Tensor  # (batch, view, 1, feature)
    noise: torch.Tensor  # (batch, view, window, feature), from 0 to 1
    masked: torch.Tensor  # (batch, view, window)


class Windows(Recipe):
    def __init__(
        self,
        *,
        hidden: int,
        layers: int,
        window: int,
        expander: int,
        batch_size: int,
        learning_rate: float,
        steps: int,
        features: Sequence[str] = SEVEN_FEATURES,
        micro_batch: int | None = None,
    ) -> None:
        encoder = PriceEncoder(hidden=hidden, layers=layers, window=window, features=features)
        super().__init__(encoder, batch_size=batch_size, learning_rate=learning_rate, steps=steps)
        self.expander = new_expander(hidden, expander)
        self._window, self._views_at_once = window, micro_batch and 2 * micro_batch

    def batch(
        self, prices: StockDays, lengths: np.ndarray, rng: np.random.Generator, part: slice
    ) -> Draws:
        """Windows end anywhere in any stock-day, so that short morning ones are learned too."""
        names = self.encoder.features
        shape = (self.batch_size, 2, self._window, len(names))
        rows = rng.integers(len(lengths), size=self.batch_size)
        ends = rng.integers(1, lengths[rows] + 1)
        shifts = rng.integers(MAX_SHIFT_MINUTES + 1, size=shape[:2])
        log_stretches = rng.uniform(-MAX_LOG_STRETCH, MAX_LOG_STRETCH, size=shape[:2])
        # Stretching a price path leaves a close's place within a range where it was.
        grows = np.array([FEATURES[name].kind != "place" for name in names], dtype=np.float32)
        draws = (
            np.maximum(ends[:, None] - shifts, 1),
            np.exp(log_stretches[..., None, None] * grows, dtype=np.float32),
            rng.random(shape, dtype=np.float32),  # Uniform draws cost a third of normal ones.
            rng.random(shape[:3], dtype=np.float32) < MASKED_SHARE,
        )
        features = day_features(prices[rows[part]][:, : ends[part].max()], names, None)
        return Draws(features, *(torch.from_numpy(values[part]) for values in draws))

    def views(self, draws: Draws) -> tuple[torch.Tensor, torch.Tensor]:
        """Shifted, stretched, noisy and masked windows, and their lengths, on the device."""
        windows, lengths = cut_windows(draws.features, draws.ends, self._window)
        windows *= draws.stretches
        windows += (draws.noise - 0.5) * (12**0.5 * NOISE_STDS * self.encoder.spreads)
        return torch.where(draws.masked[..., None], self.encoder.centres, windows), lengths

    def loss(self, batch: Draws) -> tuple[dict[str, torch.Tensor], torch.Tensor]:
        windows, lengths = (values.flatten(0, 1) for values in self.views(batch))
        states = in_parts(self.encoder, self._views_at_once, windows, lengths)
        first, second = gathered(states.float().unflatten(0, (-1, 2))).unbind(dim=1)
        return vicreg_loss(self.expander(first), self.expander(second))._asdict(), first
