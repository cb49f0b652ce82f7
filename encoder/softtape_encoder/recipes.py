"""The ways to pretrain: each makes two views of the same minutes, for VICReg to bring together.

VICReg's variance and covariance belong to the whole batch, so gradients cannot be accumulated or
averaged over parts of it. Only the network is split, over devices and micro-batches. The loss
always sees every state. Random numbers are drawn for the whole batch too, and each device keeps
its share, so that several devices train exactly as one does.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from softtape.errors import require
from softtape.runtime import own_torch_state, to_device
from softtape.trainer import gathered
from softtape_encoder.feature_encoder import FeatureEncoder, at_minutes, cut_windows
from softtape_encoder.recall import describe_past, recall_loss
from softtape_encoder.settings import RECIPE_DEFAULTS, Pretrain
from softtape_encoder.vicreg import new_expander, vicreg_loss

Terms = dict[str, torch.Tensor]


class DayBatch(NamedTuple):
    """Some training stock-days. The tensors hold this device's share of them."""

    values: torch.Tensor  # (stock_day, minute, feature + 1): the features, and then the close
    lengths: np.ndarray  # the minutes in each stock-day of the whole batch
    share: slice  # this device's rows of the whole batch
    seed: tuple[int, ...]  # for the recipe's draws

    @property
    def features(self) -> torch.Tensor:
        return self.values[..., :-1]

    @property
    def closes(self) -> torch.Tensor:
        """(stock_day, minute), as logs over the open."""
        return self.values[..., -1]

    def to(self, device: torch.device, **_: Any) -> "DayBatch":
        return self._replace(values=to_device(self.values, device))

    def mine(self, drawn: np.ndarray) -> torch.Tensor:
        """This device's share of what was drawn for the whole batch."""
        return to_device(torch.from_numpy(drawn[self.share]), self.values.device)


class Recipe(nn.Module, ABC):
    """A way to pretrain `encoder` without labels.

    Attributes:
        defaults: What the `pretrain` settings that depend on the recipe become when they are unset.
        squashed: Whether its encoder reads the features on a logarithmic scale.
        needs_float32: Whether it trains in float32, whatever `precision` says.
    """

    defaults: ClassVar[Mapping[str, Any]]
    squashed: ClassVar[bool]
    needs_float32: ClassVar = False

    def __init__(self, encoder: FeatureEncoder, settings: Pretrain) -> None:
        super().__init__()
        self.encoder, self.settings = encoder, settings

    @abstractmethod
    def loss(self, batch: DayBatch, rng: np.random.Generator) -> tuple[Terms, torch.Tensor]:
        """The whole batch's "loss" with any of its terms, and its states, (state, hidden)."""

    def new_expander(self) -> nn.Module:
        return new_expander(self.encoder.hidden, self.settings.expander or self.encoder.hidden)


class Days(Recipe):
    """The default recipe: one pass over each day, with the past and the future as the two views.

    One view is the state at an anchor, which is a moment of the day. The other is the same network,
    started afresh, over the next minutes of that training day. It is shown only the features that
    describe a single minute, as the others would show it the past.
    """

    defaults, squashed = RECIPE_DEFAULTS["days"], True
    needs_float32 = True  # In bfloat16, its gradients are off by about a third.
    future_minutes = 10  # and the minutes between anchors
    # Each day's moves are scaled at random, so that calmer or wilder dates later are nothing new.
    most_log_stretch = 0.7
    shown: torch.Tensor

    def __init__(self, encoder: FeatureEncoder, settings: Pretrain) -> None:
        super().__init__(encoder, settings)
        shown = [feature.own_minute for feature in encoder.features.values()]
        require(
            any(shown),
            "The days recipe needs a feature that describes one minute alone, such as log_return.",
        )
        self.register_buffer("shown", torch.tensor(shown), persistent=False)
        self.past_expander, self.future_expander = self.new_expander(), self.new_expander()

    def loss(self, batch: DayBatch, rng: np.random.Generator) -> tuple[Terms, torch.Tensor]:
        count, gap = len(batch.lengths), self.future_minutes
        first_anchors = rng.integers(1, gap + 1, (count, 1))
        anchors = first_anchors + np.arange(0, batch.lengths.max() - gap, gap)
        usable = anchors + gap <= batch.lengths[:, None]  # The future must lie within the day.
        kept = to_device(torch.from_numpy(np.flatnonzero(usable)), batch.features.device)
        own_anchors = batch.mine(np.where(usable, anchors, 1))
        stretches = batch.mine(_stretches(rng, self.most_log_stretch, (count, 1)))
        features = _stretched(self.encoder, batch.features, stretches)

        def of_all_devices(values: torch.Tensor) -> torch.Tensor:
            return gathered(values.float()).flatten(0, 1)[kept]

        views = in_parts(self.views, self.settings.micro_batch, features, own_anchors)
        past, future = of_all_devices(views).unbind(dim=1)
        terms = vicreg_loss(self.past_expander(past), self.future_expander(future))._asdict()
        described = describe_past(batch.closes * stretches, own_anchors)
        recall = recall_loss(past, of_all_devices(described))
        total = terms["loss"] + (self.settings.recall_weight or 0) * recall
        return terms | {"recall": recall, "loss": total}, past

    def views(self, features: torch.Tensor, anchors: torch.Tensor) -> torch.Tensor:
        """The states of each anchor's past and future, (stock_day, anchor, 2, hidden)."""
        inputs = self.encoder.standardise(features)
        past = at_minutes(self.encoder.read(inputs), anchors)
        days = torch.arange(len(inputs), device=inputs.device)[:, None, None]
        ahead = anchors[..., None] + torch.arange(self.future_minutes, device=inputs.device)
        coming = (inputs * self.shown)[days, ahead]
        future = self.encoder.read(coming.flatten(0, 1))[:, -1]
        return torch.stack([past, future.reshape(past.shape)], dim=2)


class Windows(Recipe):
    """The paper's recipe: the two views are one window of minutes, augmented twice.

    No view changes the direction of a move, since that is what a decision needs: there is no sign
    flip and no time reversal. A shift only goes back, so a view never passes its window's end.
    """

    defaults, squashed = RECIPE_DEFAULTS["windows"], False
    most_shift_minutes, most_log_stretch = 2, 0.2
    noise_stds, masked_share = 0.1, 0.1

    def __init__(self, encoder: FeatureEncoder, settings: Pretrain) -> None:
        super().__init__(encoder, settings)
        self.expander = self.new_expander()

    def loss(self, batch: DayBatch, rng: np.random.Generator) -> tuple[Terms, torch.Tensor]:
        windows, lengths = (values.flatten(0, 1) for values in self.views(batch, rng))
        at_once = self.settings.micro_batch and 2 * self.settings.micro_batch
        states = in_parts(self.encoder.read_windows, at_once, windows, lengths)
        first, second = gathered(states.float().unflatten(0, (-1, 2))).unbind(dim=1)
        return vicreg_loss(self.expander(first), self.expander(second))._asdict(), first

    def views(self, batch: DayBatch, rng: np.random.Generator) -> tuple[torch.Tensor, torch.Tensor]:
        """Shifted, stretched, noisy and masked windows, (stock_day, 2, minute, feature).

        Their lengths come second. Windows end anywhere, so that short morning ones are learned too.
        """
        encoder, count = self.encoder, len(batch.lengths)
        ends = rng.integers(1, batch.lengths + 1)[:, None]
        ends = np.maximum(ends - rng.integers(self.most_shift_minutes + 1, size=(count, 2)), 1)
        windows, lengths = cut_windows(batch.features, batch.mine(ends), encoder.window or 1)
        stretches = batch.mine(_stretches(rng, self.most_log_stretch, (count, 2, 1)))

        # There is a draw for each feature of each minute, which is too many to send to a GPU.
        shape = (count, *windows.shape[1:3], len(encoder.features) + 1)
        with own_torch_state(int(rng.integers(2**63)), windows.device):
            uniform = torch.rand(shape, device=windows.device)[batch.share]
        noise = (uniform[..., 1:] - 0.5) * (12**0.5 * self.noise_stds * encoder.stds)
        noisy = _stretched(encoder, windows, stretches) + noise
        return torch.where(uniform[..., :1] < self.masked_share, encoder.means, noisy), lengths


# By the names that `pretrain.recipe` takes.
RECIPES: dict[str, type[Recipe]] = {"days": Days, "windows": Windows}


def in_parts(
    function: Callable[..., torch.Tensor], size: int | None, *inputs: torch.Tensor
) -> torch.Tensor:
    """`function(*inputs)`, keeping the activations of only `size` rows at a time.

    That costs a second forward pass.
    """
    if size is None or size >= len(inputs[0]):
        return function(*inputs)
    parts = zip(*(tensor.split(size) for tensor in inputs), strict=True)
    return torch.cat([checkpoint(function, *part, use_reentrant=False) for part in parts])


def _stretches(rng: np.random.Generator, most_log: float, shape: tuple[int, ...]) -> np.ndarray:
    return np.exp(rng.uniform(-most_log, most_log, shape), dtype=np.float32)


def _stretched(encoder: FeatureEncoder, features: torch.Tensor, by: torch.Tensor) -> torch.Tensor:
    """The features of a price path whose log moves are all multiplied `by` some factor."""
    return features * torch.where(encoder.grows, by[..., None], 1)
