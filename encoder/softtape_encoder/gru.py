"""The encoder, a GRU over price features, and the one path from prices to what it reads."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import nn

from softtape_encoder.features import SEVEN_FEATURES, Scales, price_features

# A limit move or a bad tick lies hundreds of standard deviations out, and would jam the gates.
CLIP_STDS = 8.0


class PriceEncoder(nn.Module):
    """Reads a window of price features, and gives one state.

    Args:
        hidden: Units in each layer, and so the size of a state.
        layers: GRU layers.
        window: Minutes that it looks back.
        features: Names from `FEATURES`.
    """

    # The features' means and standard deviations. They are saved with the weights, by these names.
    centres: torch.Tensor
    spreads: torch.Tensor

    def __init__(
        self, *, hidden: int, layers: int, window: int, features: Sequence[str] = SEVEN_FEATURES
    ) -> None:
        super().__init__()
        if min(hidden, layers, window) < 1:
            raise ValueError(f"Sizes must be at least 1, not {hidden=}, {layers=}, {window=}.")
        self.hidden, self.layers, self.window = hidden, layers, window
        self.features = tuple(features)
        self.gru = nn.GRU(len(features), hidden, layers, batch_first=True)
        self.register_buffer("centres", torch.zeros(len(features)))
        self.register_buffer("spreads", torch.ones(len(features)))

    def set_scales(self, scales: Scales) -> None:
        self.centres.copy_(torch.from_numpy(scales.means))
        self.spreads.copy_(torch.from_numpy(scales.stds))

    def forward(self, windows: torch.Tensor, lengths: torch.Tensor) -> torch.Tensor:
        """(batch, window, feature) and (batch,) real minutes -> (batch, hidden)."""
        standardised = ((windows - self.centres) / self.spreads).clamp(-CLIP_STDS, CLIP_STDS)
        states, _ = self.gru(standardised)  # (batch, window, hidden)
        # Padding comes after the last real minute, so it cannot reach the state that is read.
        # Indexing by minute first, as the GRU stores them, keeps each minute's gradient contiguous.
        return states.transpose(0, 1)[lengths - 1, torch.arange(len(states), device=states.device)]


def feature_windows(
    prices: np.ndarray,
    rows: np.ndarray,
    ends: np.ndarray,
    window: int,
    names: Sequence[str] = SEVEN_FEATURES,
) -> tuple[torch.Tensor, torch.Tensor]:
    """For each i, the last `window` of the first `ends[i]` minutes of stock-day `rows[i]`.

    `prices` is (stock_day, minute, 4). Returns the features, (batch, window, feature), and how
    many minutes of each window are real, (batch,). A short window has zeros on its right.

    `ends` may also be (batch, view), for several windows of each stock-day at the cost of one.
    The results then gain that axis.
    """
    rows, ends = np.asarray(rows), np.asarray(ends, dtype=np.int64)
    if len(rows) == 0 or len(rows) != len(ends):
        raise ValueError(f"Expected one end for each row, not {len(ends)} for {len(rows)}.")
    if ends.min() < 1 or ends.max() > prices.shape[1]:
        raise ValueError(
            f"A window must end after 1 to {prices.shape[1]} minutes, "
            f"but the ends run from {ends.min()} to {ends.max()}."
        )
    features = price_features(prices[rows, : ends.max()], names)  # (batch, minute, feature)
    lengths = np.minimum(ends, window)
    days = np.arange(len(rows)).reshape(-1, *[1] * ends.ndim)
    minutes = (ends - lengths)[..., None] + np.arange(window)
    windows = features[days, np.minimum(minutes, ends.max() - 1)]
    windows[minutes >= ends[..., None]] = 0
    return torch.from_numpy(windows), torch.from_numpy(lengths)
