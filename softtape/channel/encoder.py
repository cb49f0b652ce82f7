"""What sums up the day so far in one vector: the pretrained GRU, or the exact filter."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import torch
from numpy.typing import ArrayLike
from torch import nn

from softtape.channel.config import SeenDates
from softtape.channel.features import feature_checks, require_same_features
from softtape.data.simulator import filtered_drift
from softtape.errors import SofttapeError, require
from softtape.io.weights import find_weights, read_weights, write_weights
from softtape.runtime import own_torch_state
from softtape_encoder.gru import PriceEncoder, cut_windows, day_features

ENCODER_FILE = "encoder.safetensors"
_WINDOWS_AT_ONCE, _DAYS_AT_ONCE = 1024, 256
_SHAPE = ("hidden", "layers", "window", "features", "squashed")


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
        days = checked_prices(prices)
        return self.states_at(days, np.arange(len(days)), np.full(len(days), days.shape[1]))

    def follower(self) -> Callable[[np.ndarray], torch.Tensor]:
        """A function that gives what `embed` gives, and may be quicker as a day goes on."""
        return self.embed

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

    @property
    def device(self) -> torch.device:
        return next(self.parameters(), torch.empty(0)).device

    @torch.no_grad()
    def states_at(self, prices: np.ndarray, rows: np.ndarray, ends: np.ndarray) -> torch.Tensor:
        """The states after the first `ends[i]` minutes of stock-day `rows[i]`, on the CPU."""
        states = []
        for first in range(0, len(rows), _WINDOWS_AT_ONCE):
            part = slice(first, first + _WINDOWS_AT_ONCE)
            inputs = self.inputs(prices, rows[part], ends[part])
            states.append(self(*(tensor.to(self.device) for tensor in inputs)).float().cpu())
        return torch.cat(states)


def checked_prices(prices: ArrayLike) -> np.ndarray:
    try:
        days = np.array(prices, dtype=np.float64, ndmin=3, copy=None)
    except (TypeError, ValueError) as error:
        raise SofttapeError(f"Prices must be an array of numbers: {error}.") from error
    require(
        days.ndim == 3 and days.shape[2] == 4 and days.size,
        f"Prices must have the shape (stock_day, minute, 4), not {days.shape}.",
    )
    require((np.isfinite(days) & (days > 0)).all(), "Prices must be finite and positive.")
    return days


class GRUEncoder(Encoder):
    def __init__(self, network: PriceEncoder, *, recalls: bool = False) -> None:
        """`recalls` says that a loss has trained it to describe the past."""
        super().__init__()
        self.encoder = network  # Stored weights have this name as their prefix.
        self.hidden = network.hidden
        self._last: tuple[torch.Tensor, torch.Tensor, torch.Tensor] | None = None
        self.description = {
            "kind": "gru",
            **{name: getattr(network, name) for name in _SHAPE},
            "recalls": recalls,
            "feature_checks": feature_checks(network.features),
        }

    @cached_property
    def _units(self) -> np.ndarray | None:
        """On the host, where a worker process can read them."""
        return self.encoder.scales.units

    def features(self, prices: np.ndarray, start: int = 0) -> torch.Tensor:
        return day_features(prices, self.encoder.features, self._units, start)

    def inputs(
        self, prices: np.ndarray, rows: np.ndarray, ends: np.ndarray
    ) -> tuple[torch.Tensor, ...]:
        features = self.features(prices[rows, : ends.max()])
        window = self.encoder.window or features.shape[1]
        return cut_windows(features, torch.tensor(ends, dtype=torch.int64), window)

    def forward(self, windows: torch.Tensor, lengths: torch.Tensor) -> torch.Tensor:
        """Frozen, it runs once for the adapter and its teacher, which ask about the same batch."""
        last, self._last = self._last, None
        if any(weight.requires_grad for weight in self.parameters()):
            return self.encoder(windows, lengths)
        if last is not None and last[0] is windows and last[1] is lengths:
            return last[2]
        self._last = windows, lengths, self.encoder(windows, lengths)
        return self._last[2]

    def follower(self) -> Callable[[np.ndarray], torch.Tensor]:
        return self.embed if self.encoder.window else _CarriedState(self)

    @torch.no_grad()
    def states_at(self, prices: np.ndarray, rows: np.ndarray, ends: np.ndarray) -> torch.Tensor:
        if self.encoder.window:
            return super().states_at(prices, rows, ends)
        states, (days, places) = torch.empty(len(rows), self.hidden), np.unique_inverse(rows)
        for first in range(0, len(days), _DAYS_AT_ONCE):  # One pass serves all of a day's ends.
            mine = np.flatnonzero((places >= first) & (places < first + _DAYS_AT_ONCE))
            every, _ = self.read_on(prices[days[first : first + _DAYS_AT_ONCE], : ends[mine].max()])
            states[mine] = every[places[mine] - first, ends[mine] - 1].float().cpu()
        return states

    def read_on(
        self, prices: np.ndarray, start: int = 0, carried: torch.Tensor | None = None
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """The states from minute `start` on, given those `carried` up to it; and what to carry."""
        features = self.features(prices, start).to(self.device)
        return self.encoder.gru(self.encoder.standardise(features), carried)

    def untrained(self, seed: int) -> "GRUEncoder":
        """A twin with the same shape and scales, and the weights that this seed starts from."""
        with own_torch_state(seed):
            twin = PriceEncoder(**{name: self.description[name] for name in _SHAPE})
        twin.set_scales(self.encoder.scales)
        return GRUEncoder(twin)


class _CarriedState:
    """Reads only the minutes that are new since the last call, if the earlier ones are the same.

    It is a cache and no more: other prices are read from the open.
    """

    def __init__(self, encoder: GRUEncoder) -> None:
        self._encoder, self._prices = encoder, np.empty((0, 0, 4))
        self._carried: torch.Tensor | None = None

    @torch.no_grad()
    def __call__(self, prices: np.ndarray) -> torch.Tensor:
        start = self._prices.shape[1]
        if start >= prices.shape[1] or not np.array_equal(prices[:, :start], self._prices):
            start, self._carried = 0, None
        _, self._carried = self._encoder.read_on(prices, start, self._carried)
        self._prices = prices.copy()
        return self._carried[-1].cpu()


class ExactFilter(Encoder):
    """The exact filter's forecast, in bps a minute."""

    def __init__(self, *, simulation: Mapping[str, Any], interval: int = 10) -> None:
        super().__init__()
        self.hidden = 1
        truth = {"simulation": dict(simulation), "interval": interval}
        self.description = {"kind": "exact_filter", **truth}

    def inputs(
        self, prices: np.ndarray, rows: np.ndarray, ends: np.ndarray
    ) -> tuple[torch.Tensor, ...]:
        truth = self.description
        drifts = filtered_drift(prices[rows], truth["simulation"], truth["interval"])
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


def load_gru(folder: str | Path | Encoder) -> GRUEncoder:
    encoder = load_encoder(folder)
    if not isinstance(encoder, GRUEncoder):
        raise SofttapeError("This needs a pretrained encoder, not the exact filter.")
    return encoder


@own_torch_state()
def build_encoder(description: Mapping[str, Any], seen: SeenDates) -> Encoder:
    """An encoder of the stored shape. Version 1 of the format lists no features: it had seven."""
    shape = dict(description)
    require_same_features(shape.pop("feature_checks", {}))
    is_gru, recalls = shape.pop("kind") == "gru", shape.pop("recalls", False)
    encoder = GRUEncoder(PriceEncoder(**shape), recalls=recalls) if is_gru else ExactFilter(**shape)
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
