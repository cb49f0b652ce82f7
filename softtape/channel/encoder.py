"""What sums up the day so far in one vector: the pretrained GRU, or the exact filter."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import torch
from numpy.typing import ArrayLike
from torch import nn

from softtape.channel.config import SeenDates
from softtape.data.kalman import filtered_drift
from softtape.errors import SofttapeError, require
from softtape.io.weights import find_weights, read_weights, write_weights
from softtape.runtime import own_torch_state
from softtape_encoder.features import FEATURES
from softtape_encoder.gru import PriceEncoder, feature_windows

ENCODER_FILE = "encoder.safetensors"
_WINDOWS_AT_ONCE = 1024


class Encoder(nn.Module, ABC):
    """Sums up a day's completed minutes in one vector.

    Attributes:
        hidden: The size of that vector.
        seen: The dates that training saw, which an evaluation leaves out.
        metrics: The training curves, if `train_encoder` returned this encoder.

    Example:
        >>> encoder = softtape.load_encoder("runs/encoder")
        >>> encoder.embed(bars.panel().prices[:, :120])  # two hours into each stock-day
    """

    hidden: int
    description: dict[str, Any]  # what `build_encoder` takes
    seen = SeenDates()
    metrics: pl.DataFrame | None = None

    def embed(self, prices: ArrayLike) -> torch.Tensor:
        """Each stock-day's state at the last minute given, (stock_day, hidden), on the CPU.

        Args:
            prices: (stock_day, minute, open/high/low/close), at any price level. Give every
                completed minute since the open, with no gaps. One stock-day may come alone.
        """
        try:
            days = np.array(prices, dtype=np.float64, ndmin=3, copy=None)
        except (TypeError, ValueError) as error:
            raise SofttapeError(f"Prices must be an array of numbers: {error}.") from error
        require(
            days.ndim == 3 and days.shape[2] == 4 and days.size,
            f"Prices must have the shape (stock_day, minute, 4), not {days.shape}.",
        )
        require((np.isfinite(days) & (days > 0)).all(), "Prices must be finite and positive.")
        return self.states_at(days, np.arange(len(days)), np.full(len(days), days.shape[1]))

    def save(self, folder: str | Path) -> None:
        """Write the one file that `load_encoder` opens, and that a Hub repository needs."""
        header = {"state": self.description, "seen": asdict(self.seen)}
        write_weights(Path(folder) / ENCODER_FILE, "encoder", cpu_weights(self), header)

    @abstractmethod
    def inputs(
        self, prices: np.ndarray, rows: np.ndarray, ends: np.ndarray
    ) -> tuple[torch.Tensor, ...]:
        """What `forward` reads of the first `ends[i]` minutes of stock-day `rows[i]`, for each i.

        This step is apart from `forward` so that a worker process can do it.
        """

    @torch.no_grad()
    def states_at(self, prices: np.ndarray, rows: np.ndarray, ends: np.ndarray) -> torch.Tensor:
        """The states after the first `ends[i]` minutes of stock-day `rows[i]`, on the CPU."""
        device = next(self.parameters(), torch.empty(0)).device
        states = []
        for first in range(0, len(rows), _WINDOWS_AT_ONCE):
            part = slice(first, first + _WINDOWS_AT_ONCE)
            inputs = self.inputs(prices, rows[part], ends[part])
            states.append(self(*(tensor.to(device) for tensor in inputs)).cpu())
        return torch.cat(states)


class GRUEncoder(Encoder):
    def __init__(self, network: PriceEncoder) -> None:
        super().__init__()
        self.encoder = network  # Stored weights have this name as their prefix.
        self.hidden = network.hidden
        self.description = {
            "kind": "gru",
            "hidden": network.hidden,
            "layers": network.layers,
            "window": network.window,
            "features": list(network.features),
        }

    def inputs(
        self, prices: np.ndarray, rows: np.ndarray, ends: np.ndarray
    ) -> tuple[torch.Tensor, ...]:
        return feature_windows(prices, rows, ends, self.encoder.window, self.encoder.features)

    def forward(self, windows: torch.Tensor, lengths: torch.Tensor) -> torch.Tensor:
        return self.encoder(windows, lengths)


class ExactFilter(Encoder):
    """The exact filter's estimate of the drift, in bps a minute."""

    def __init__(self, *, simulation: Mapping[str, Any]) -> None:
        super().__init__()
        self.hidden = 1
        self.description = {"kind": "exact_filter", "simulation": dict(simulation)}

    def inputs(
        self, prices: np.ndarray, rows: np.ndarray, ends: np.ndarray
    ) -> tuple[torch.Tensor, ...]:
        drifts = filtered_drift(prices[rows], self.description["simulation"])
        return (torch.tensor(1e4 * drifts[np.arange(len(rows)), ends - 1, None]).float(),)

    def forward(self, drifts: torch.Tensor) -> torch.Tensor:
        return drifts


def load_encoder(folder: str | Path | Encoder, *, revision: str | None = None) -> Encoder:
    """Open a pretrained encoder.

    Args:
        folder: The folder that `train_encoder` or `Encoder.save` wrote, or the name of a Hugging
            Face Hub repository that holds its file. An encoder is returned as it is.
        revision: The repository's branch, tag or commit.

    Example:
        >>> states = softtape.load_encoder("runs/encoder").embed(prices)
    """
    if isinstance(folder, Encoder):
        return folder
    path = find_weights(folder, ENCODER_FILE, revision)
    arrays, header = read_weights(path, "encoder")
    encoder = build_encoder(header["state"], SeenDates(**header["seen"]))
    restore(encoder, arrays, path)
    return encoder


@own_torch_state()
def build_encoder(description: Mapping[str, Any], seen: SeenDates) -> Encoder:
    """An encoder of the stored shape. Version 1 of the format lists no features: it had seven."""
    shape = dict(description)
    unknown = [name for name in shape.get("features", ()) if name not in FEATURES]
    require(not unknown, f"The encoder reads features that this softtape lacks: {unknown}.")
    is_gru = shape.pop("kind") == "gru"
    encoder = GRUEncoder(PriceEncoder(**shape)) if is_gru else ExactFilter(**shape)
    encoder.seen = seen
    return encoder


def cpu_weights(module: nn.Module) -> dict[str, torch.Tensor]:
    return {name: weight.cpu() for name, weight in module.state_dict().items()}


def restore(module: nn.Module, arrays: Mapping[str, np.ndarray], path: Path) -> None:
    try:
        module.load_state_dict({name: torch.from_numpy(array) for name, array in arrays.items()})
    except RuntimeError as error:
        raise SofttapeError(f"{path} is damaged: its weights do not fit its header.") from error


def weights_fingerprint(module: nn.Module) -> str:
    digest = hashlib.sha256()
    for weight in cpu_weights(module).values():
        digest.update(weight.numpy().tobytes())
    return digest.hexdigest()[:16]
