"""The encoder, a GRU over price features, and the one path from prices to what it reads."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import nn

from softtape_encoder.features import SEVEN_FEATURES, Scales, price_features, squash

# A limit move or a bad tick lies hundreds of standard deviations out, and would jam the gates.
CLIP_STDS = 8.0
LONGEST_MEMORY_MINUTES = 390


class PriceEncoder(nn.Module):
    """Reads price features, and gives a state after each minute.

    Args:
        hidden: Units in each layer, and so the size of a state.
        layers: GRU layers.
        window: Minutes that it looks back. With None it reads the whole day from the open, and
            its units start with memories that range from a minute to a day.
        features: Names from `FEATURES`.
        squashed: Whether moves and sizes are put on a logarithmic scale before standardising.
    """

    # The features' means and standard deviations. They are saved with the weights, by these names.
    centres: torch.Tensor
    spreads: torch.Tensor
    units: torch.Tensor | None

    def __init__(
        self,
        *,
        hidden: int,
        layers: int,
        window: int | None,
        features: Sequence[str] = SEVEN_FEATURES,
        squashed: bool = False,
    ) -> None:
        super().__init__()
        if min(hidden, layers, 1 if window is None else window) < 1:
            raise ValueError(f"Sizes must be at least 1, not {hidden=}, {layers=}, {window=}.")
        self.hidden, self.layers, self.window = hidden, layers, window
        self.features, self.squashed = tuple(features), squashed
        self.gru = nn.GRU(len(features), hidden, layers, batch_first=True)
        self.register_buffer("centres", torch.zeros(len(features)))
        self.register_buffer("spreads", torch.ones(len(features)))
        self.register_buffer("units", torch.ones(len(features)) if squashed else None)
        if window is None:
            self._start_long_memories()

    @property
    def scales(self) -> Scales:
        buffers = (self.centres, self.spreads, self.units)
        return Scales(*(buffer.cpu().numpy().copy() for buffer in buffers if buffer is not None))

    def set_scales(self, scales: Scales) -> None:
        for buffer, values in zip((self.centres, self.spreads, self.units), scales, strict=True):
            if buffer is not None:
                buffer.copy_(torch.from_numpy(values))

    def standardise(self, features: torch.Tensor) -> torch.Tensor:
        return ((features - self.centres) / self.spreads).clamp(-CLIP_STDS, CLIP_STDS)

    def forward(self, windows: torch.Tensor, lengths: torch.Tensor) -> torch.Tensor:
        """(batch, minute, feature) and (batch,) real minutes -> (batch, hidden)."""
        states, _ = self.gru(self.standardise(windows))  # (batch, minute, hidden)
        # Padding comes after the last real minute, so it cannot reach the state that is read.
        # Indexing by minute first, as the GRU stores them, keeps each minute's gradient contiguous.
        return states.transpose(0, 1)[lengths - 1, torch.arange(len(states), device=states.device)]

    @torch.no_grad()
    def _start_long_memories(self) -> None:
        """An update gate with the bias log(m) keeps its state for about m minutes."""
        update_gate = slice(self.hidden, 2 * self.hidden)
        biases = torch.linspace(0, math.log(LONGEST_MEMORY_MINUTES), self.hidden)
        for layer in range(self.layers):
            getattr(self.gru, f"bias_ih_l{layer}")[update_gate] = biases
            getattr(self.gru, f"bias_hh_l{layer}")[update_gate] = 0


def day_features(
    prices: np.ndarray, names: Sequence[str], units: np.ndarray | None, start: int = 0
) -> torch.Tensor:
    """What an encoder reads of the minutes from `start` on, (stock_day, minute, feature)."""
    features = price_features(prices, names)[:, start:]
    return torch.from_numpy(features if units is None else squash(features, units, names))


def cut_windows(
    features: torch.Tensor, ends: torch.Tensor, window: int
) -> tuple[torch.Tensor, torch.Tensor]:
    """For each stock-day i, the last `window` of its first `ends[i]` minutes.

    Returns the features, (batch, window, feature), and how many minutes of each window are real,
    (batch,). A short window has zeros on its right. `ends` may also be (batch, view), for several
    windows of each stock-day, and the results then gain that axis.
    """
    lengths = ends.clamp(max=window)
    days = torch.arange(len(features), device=ends.device).reshape(-1, *[1] * ends.ndim)
    minutes = (ends - lengths)[..., None] + torch.arange(window, device=ends.device)
    windows = features[days, minutes.clamp(max=features.shape[1] - 1)]
    return windows.masked_fill_((minutes >= ends[..., None])[..., None], 0), lengths
