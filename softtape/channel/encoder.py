"""What sums up the day so far in one vector: the learned encoder, or the exact filter."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from softtape.channel.config import SeenDates
from softtape.data.kalman import filtered_drift
from softtape.errors import SofttapeError
from softtape.io.weights import read_weights, write_weights
from softtape_encoder.gru import PriceEncoder
from softtape_encoder.windows import feature_windows

ENCODER_FILE = "encoder.safetensors"
_WINDOWS_AT_ONCE = 1024


class State(nn.Module, ABC):
    """`forward(*inputs(...))` is (example, width). Batches are made apart from the device."""

    width: int
    description: dict[str, Any]  # what `build_state` takes

    @abstractmethod
    def inputs(
        self, prices: np.ndarray, rows: np.ndarray, ends: np.ndarray
    ) -> tuple[torch.Tensor, ...]:
        """For each i, what is read of the first `ends[i]` minutes of stock-day `rows[i]`."""

    @torch.no_grad()
    def read(self, prices: np.ndarray, rows: np.ndarray, ends: np.ndarray) -> torch.Tensor:
        """The states, on the CPU."""
        device = next(self.parameters(), torch.empty(0)).device
        states = []
        for first in range(0, len(rows), _WINDOWS_AT_ONCE):
            part = slice(first, first + _WINDOWS_AT_ONCE)
            inputs = self.inputs(prices, rows[part], ends[part])
            states.append(self(*(tensor.to(device) for tensor in inputs)).cpu())
        return torch.cat(states)

    def read_latest(self, prices: np.ndarray) -> torch.Tensor:
        """Each stock-day's state after all the minutes given."""
        return self.read(prices, np.arange(len(prices)), np.full(len(prices), prices.shape[1]))


class LearnedState(State):
    def __init__(self, *, hidden: int, layers: int, window: int) -> None:
        super().__init__()
        self.encoder = PriceEncoder(hidden=hidden, layers=layers, window=window)
        self.width = hidden
        self.description = {"kind": "gru", "hidden": hidden, "layers": layers, "window": window}

    def inputs(
        self, prices: np.ndarray, rows: np.ndarray, ends: np.ndarray
    ) -> tuple[torch.Tensor, ...]:
        return feature_windows(prices, rows, ends, self.encoder.window)

    def forward(self, windows: torch.Tensor, lengths: torch.Tensor) -> torch.Tensor:
        return self.encoder(windows, lengths)


class ExactState(State):
    """The exact filter's estimate of the drift, in bps a minute."""

    def __init__(self, *, simulation: Mapping[str, Any]) -> None:
        super().__init__()
        self.width = 1
        self.description = {"kind": "exact_filter", "simulation": dict(simulation)}

    def inputs(
        self, prices: np.ndarray, rows: np.ndarray, ends: np.ndarray
    ) -> tuple[torch.Tensor, ...]:
        drifts = filtered_drift(prices[rows], self.description["simulation"])
        return (torch.tensor(1e4 * drifts[np.arange(len(rows)), ends - 1, None]).float(),)

    def forward(self, drifts: torch.Tensor) -> torch.Tensor:
        return drifts


def build_state(description: Mapping[str, Any]) -> State:
    settings = dict(description)
    kind = settings.pop("kind")
    return LearnedState(**settings) if kind == "gru" else ExactState(**settings)


def save_encoder(folder: Path, state: State, seen: SeenDates) -> None:
    header = {"state": state.description, "seen": asdict(seen)}
    write_weights(folder / ENCODER_FILE, "encoder", cpu_weights(state), header)


def load_encoder(folder: Path) -> tuple[State, SeenDates]:
    arrays, header = read_weights(folder / ENCODER_FILE, "encoder")
    state = build_state(header["state"])
    restore(state, arrays, folder / ENCODER_FILE)
    return state, SeenDates(**header["seen"])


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
