"""The pretraining recipes, by the names that `pretrain.recipe` takes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from softtape_encoder.features import FEATURES, SEVEN_FEATURES, Scales, fit_scales
from softtape_encoder.gru import PriceEncoder, feature_windows
from softtape_encoder.pretraining import Recipe, gathered, in_parts
from softtape_encoder.vicreg import collapse_measures, new_expander, vicreg_loss

MAX_SHIFT_MINUTES = 2
MAX_LOG_STRETCH = 0.2
NOISE_STDS = 0.1
MASKED_SHARE = 0.1


class Views(NamedTuple):
    windows: torch.Tensor  # (batch, view, window, feature)
    lengths: torch.Tensor  # (batch, view)


class Windows(Recipe):
    """VICReg learns to encode two augmented views of one window alike.

    No view changes the direction of a move, since that is what a decision needs: there is no sign
    flip and no time reversal. A shift only goes back, so a view never passes its window's end.
    """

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
        self._views_at_once = micro_batch and 2 * micro_batch

    def fit_scales(self, prices: np.ndarray, lengths: np.ndarray) -> None:
        self._scales = fit_scales(prices, lengths, self.encoder.features)
        self.encoder.set_scales(self._scales)

    def batch(
        self, prices: np.ndarray, lengths: np.ndarray, rng: np.random.Generator, part: slice
    ) -> Views:
        """Windows end anywhere in any stock-day, so that short morning ones are learned too."""
        rows = rng.integers(len(lengths), size=self.batch_size)
        ends = rng.integers(1, lengths[rows] + 1)
        return two_views(
            prices,
            rows,
            ends,
            window=self.encoder.window,
            features=self.encoder.features,
            scales=self._scales,
            rng=rng,
            part=part,
        )

    def loss(self, batch: Views) -> dict[str, torch.Tensor]:
        windows, lengths = batch.windows.flatten(0, 1), batch.lengths.flatten()
        states = in_parts(self.encoder, self._views_at_once, windows, lengths)
        first, second = gathered(states.float().unflatten(0, (-1, 2))).unbind(dim=1)
        terms = vicreg_loss(self.expander(first), self.expander(second))
        return terms._asdict() | collapse_measures(first)


def two_views(
    prices: np.ndarray,
    rows: np.ndarray,
    ends: np.ndarray,
    *,
    window: int,
    scales: Scales,
    rng: np.random.Generator,
    features: Sequence[str] = SEVEN_FEATURES,
    part: slice = slice(None),
) -> Views:
    """Shift, stretch, add noise to and mask the windows that `feature_windows` would give."""
    shape = (len(rows), 2, window, len(features))
    shifts = rng.integers(MAX_SHIFT_MINUTES + 1, size=shape[:2])[part]
    log_stretches = rng.uniform(-MAX_LOG_STRETCH, MAX_LOG_STRETCH, size=shape[:2])[part]
    noise = rng.random(shape, dtype=np.float32)[part]  # Uniform draws cost a third of normal ones.
    masked = rng.random(shape[:3], dtype=np.float32)[part] < MASKED_SHARE
    # Stretching a price path leaves a close's place within a range where it was.
    stretches = np.array([FEATURES[name].kind != "place" for name in features], dtype=np.float32)

    shifted_ends = np.maximum(ends[part, None] - shifts, 1)
    windows, lengths = feature_windows(prices, rows[part], shifted_ends, window, features)
    values = windows.numpy()
    values *= np.exp(log_stretches[..., None, None] * stretches, dtype=np.float32)
    values += (noise - 0.5) * (12**0.5 * NOISE_STDS * scales.stds)
    values[masked] = scales.means
    return Views(windows, lengths)


RECIPES: dict[str, type[Recipe]] = {"windows": Windows}
