"""The encoder that softtape pretrains: features of each minute, standardised, through a network."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import nn

from softtape.errors import SofttapeError, require
from softtape.runtime import own_torch_state, to_device
from softtape_encoder.encoder import Encoder
from softtape_encoder.features import (
    SEVEN_FEATURES,
    TRIAL_PARTS,
    Feature,
    Minutes,
    compute_features,
    own_feature_values,
)
from softtape_encoder.gru import GRU, differentiable

# A limit move or a bad tick lies hundreds of standard deviations out, and would jam the gates.
CLIP_STDS = 8.0

_TAIL_SHARE = 0.001
_LOG_FLOOR = 0.1  # in units, so that a minute without a trade is no outlier
_WINDOWS_AT_ONCE = 1024


class FeatureEncoder(Encoder):
    """Reads each minute's features with a causal network.

    Args:
        network: Maps (batch, minute, feature) to (batch, minute, hidden).
        features: The functions by name. The encoder keeps them, even if a name is redefined later.
        window: The minutes that it looks back. With None it reads the whole day from the open.
        squashed: Whether features go on a logarithmic scale before they are standardised. Quiet
            and wild stocks look alike on it.

    Attributes:
        units: Each feature's mean absolute value in training, if the features are squashed.
        means, stds: Each feature's mean and standard deviation in training, after any squashing.
        recalls: Whether a loss has trained it to describe the past.
    """

    kind = "features"
    means: torch.Tensor
    stds: torch.Tensor
    units: torch.Tensor | None
    is_signed: torch.Tensor
    is_positive: torch.Tensor
    grows: torch.Tensor  # whether each feature grows with the size of the price's moves

    def __init__(
        self,
        network: nn.Module,
        features: Mapping[str, Feature] = SEVEN_FEATURES,
        *,
        window: int | None = None,
        squashed: bool = True,
    ) -> None:
        super().__init__()
        self.network, self.features, self.window = network, dict(features), window
        self.recalls = False
        self.register_buffer("means", torch.zeros(len(features)))
        self.register_buffer("stds", torch.ones(len(features)))
        self.register_buffer("units", torch.ones(len(features)) if squashed else None)
        masks = {
            "is_signed": ["move"],
            "is_positive": ["size", "volume"],
            "grows": ["move", "size"],
        }
        for name, kinds in masks.items():
            mask = torch.tensor([each.kind in kinds for each in features.values()])
            self.register_buffer(name, mask, persistent=False)
        self.hidden = network.hidden_size if type(network) is GRU else self.try_network()

    def prepare(self, prices: np.ndarray, volumes: np.ndarray | None = None) -> torch.Tensor:
        return torch.from_numpy(compute_features(Minutes.of(prices, volumes), self.features))

    def states(self, inputs: torch.Tensor, ends: torch.Tensor) -> torch.Tensor:
        ends = to_device(ends, inputs.device)
        if self.window is None:
            return at_minutes(self.read(self.standardise(inputs)), ends)
        windows, lengths = (each.flatten(0, 1) for each in cut_windows(inputs, ends, self.window))
        parts = zip(windows.split(_WINDOWS_AT_ONCE), lengths.split(_WINDOWS_AT_ONCE), strict=True)
        return torch.cat([self.read_windows(*part) for part in parts]).unflatten(0, ends.shape)

    def standardise(self, features: torch.Tensor) -> torch.Tensor:
        scaled = (self._squash(features) - self.means) / self.stds
        return scaled.clamp(-CLIP_STDS, CLIP_STDS).to(self.means.dtype)

    def read(self, standardised: torch.Tensor) -> torch.Tensor:
        """The network's state after each minute."""
        return _states_of(self.network, standardised)

    def read_windows(self, windows: torch.Tensor, lengths: torch.Tensor) -> torch.Tensor:
        """The state after each window's last real minute, which the padding cannot reach."""
        return at_minutes(self.read(self.standardise(windows)), lengths[:, None])[:, 0]

    @torch.no_grad()
    def fit_scales(self, features: torch.Tensor) -> None:
        """Fit the scales on training minutes, (minute, feature).

        The tails are trimmed, so that a bad tick sets no scale.
        """
        values = features.double().numpy()
        trimmed = values.clip(*np.quantile(values, [_TAIL_SHARE, 1 - _TAIL_SHARE], axis=0))
        features = torch.from_numpy(trimmed)
        if self.units is not None:
            self.units.copy_(_or_one(features.abs().mean(dim=0)))
        features = self._squash(features)
        self.means.copy_(features.mean(dim=0))
        self.stds.copy_(_or_one(features.std(dim=0, correction=0)))

    def _squash(self, features: torch.Tensor) -> torch.Tensor:
        if self.units is None:
            return features
        values = features / self.units
        logged = torch.where(self.is_positive, (values.abs() + _LOG_FLOOR).log(), values)
        return torch.where(self.is_signed, values.asinh(), logged)

    @torch.no_grad()
    @own_torch_state(0)
    def try_network(self, minutes: int = 120) -> int:
        """Refuse a network that reads a later minute or another row, and return its width."""
        network, name = copy.deepcopy(self.network).cpu().float().eval(), self._network_name
        inputs = torch.randn(3, minutes, len(self.features))
        expected = f"{name} must map (batch, minute, feature) to (batch, minute, hidden)"
        try:
            whole = _states_of(network, inputs).detach()
            parts = [_states_of(network, inputs[part]).detach() for part in TRIAL_PARTS]
        except (AttributeError, IndexError, RuntimeError, TypeError) as error:
            raise SofttapeError(
                f"{expected}, for any number of minutes. On {tuple(inputs.shape)}, or a part of "
                f"that, it failed: {error}"
            ) from error
        require(
            whole.ndim == 3 and whole.shape[:2] == inputs.shape[:2],
            f"{expected}. For {tuple(inputs.shape)} it gave {tuple(whole.shape)}.",
        )
        for part, alone in zip(TRIAL_PARTS, parts, strict=True):
            require(
                torch.allclose(alone, whole[part], rtol=0, atol=1e-4 * whole.abs().max().item()),
                f"{name} depends on later minutes, or on other stock-days. Attention needs a "
                "causal mask, a convolution must be padded on the left, and a recurrent layer "
                "needs batch_first=True and one direction.",
            )
        return whole.shape[2]

    def untrained(self, seed: int) -> "FeatureEncoder | None":
        """A copy with the same scales and this seed's initial weights. None, if it is no GRU."""
        if not isinstance(gru := self.network, GRU):
            return None
        twin = copy.deepcopy(self)
        with own_torch_state(seed):
            twin.network = GRU(
                gru.input_size, gru.hidden_size, gru.num_layers, long_memories=not self.window
            )
        twin.recalls = False
        return twin.to(self.device)

    def description(self) -> dict[str, Any]:
        return {
            "kind": self.kind,
            "network": self._network_name if self.needs_own_code else None,
            "hidden": self.hidden,
            "layers": None if self.needs_own_code else self.network.num_layers,
            "window": self.window,
            "features": list(self.features),
            "own_features": own_feature_values(self.features),
            "squashed": self.units is not None,
            "recalls": self.recalls,
        }

    def in_words(self) -> str:
        span = f"the last {self.window} minutes" if self.window else "the day so far"
        network = f"its author's own {self._network_name}" if self.needs_own_code else "a GRU"
        return f"{network} of {self.hidden} units, over {len(self.features)} features of {span}"

    @property
    def needs_own_code(self) -> bool:
        return type(self.network) is not GRU

    @property
    def _network_name(self) -> str:
        return type(self.network).__name__


def require_pretrainable(encoder: Encoder) -> FeatureEncoder:
    if not isinstance(encoder, FeatureEncoder):
        raise SofttapeError("Only an encoder that `train_encoder` made can be pretrained further.")
    return encoder


def at_minutes(states: torch.Tensor, ends: torch.Tensor) -> torch.Tensor:
    """From (batch, minute, hidden), the states after `ends` minutes, (batch, moment, hidden)."""
    rows = torch.arange(len(states), device=states.device)[:, None]
    # Indexing by minute first, as a GRU stores them, keeps each minute's gradient contiguous.
    return states.transpose(0, 1)[ends - 1, rows]


def cut_windows(
    features: torch.Tensor, ends: torch.Tensor, window: int
) -> tuple[torch.Tensor, torch.Tensor]:
    """The last `window` minutes before each of `ends`, which is (stock_day, moment).

    Returns the features, (stock_day, moment, window, feature), and how many minutes of each window
    are real. A short window has zeros on its right.
    """
    lengths = ends.clamp(max=window)
    days = torch.arange(len(features), device=ends.device)[:, None, None]
    minutes = (ends - lengths)[..., None] + torch.arange(window, device=ends.device)
    windows = features[days, minutes.clamp(max=features.shape[1] - 1)]
    return windows.masked_fill_((minutes >= ends[..., None])[..., None], 0), lengths


def _states_of(network: nn.Module, inputs: torch.Tensor) -> torch.Tensor:
    with differentiable(network):
        states = network(inputs)
    return states[0] if isinstance(states, tuple) else states  # as torch's LSTM and GRU return


def _or_one(scales: torch.Tensor) -> torch.Tensor:
    """Replace a scale of zero, which the bar's range has when a vendor gives closes only."""
    return torch.where(scales < 1e-9, 1, scales)
