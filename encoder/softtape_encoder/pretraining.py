"""What every pretraining recipe shares: the optimiser, the logs, and a loss over all devices.

VICReg's variance and covariance belong to the whole batch, so gradients cannot be accumulated or
averaged over parts of it. Only the GRU is split, over devices and micro-batches. The loss always
sees every state.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import distributed
from torch.utils.checkpoint import checkpoint

from softtape_encoder.features import StockDays, fit_scales
from softtape_encoder.gru import PriceEncoder
from softtape_encoder.vicreg import effective_rank

WARMUP_SHARE = 0.05
WEIGHT_DECAY = 1e-4


class Recipe(LightningModule, ABC):
    """A way to pretrain `encoder` without labels: how a batch is drawn, and what is minimised.

    A recipe makes its own encoder, and any heads that train beside it. Its constructor's keywords
    are names of `pretrain` settings.

    Args:
        encoder: The GRU to train in place.
        batch_size: The size of a batch over all devices, each of which gets an equal share.
        learning_rate: AdamW's peak learning rate.
        steps: The length of the learning rate's schedule.

    Attributes:
        probe: Measures the encoder at each validation. Its numbers are logged, and train nothing.
    """

    probe: Callable[[], dict[str, float]] | None = None

    def __init__(
        self, encoder: PriceEncoder, *, batch_size: int, learning_rate: float, steps: int
    ) -> None:
        super().__init__()
        self.encoder = encoder
        self.batch_size, self.learning_rate, self.steps = batch_size, learning_rate, steps

    def prepare(self, prices: StockDays, lengths: np.ndarray, start: PriceEncoder | None) -> None:
        """Fit what is not trained, on the training stock-days, or go on from `start`."""
        encoder = self.encoder
        if start is None:
            encoder.set_scales(
                fit_scales(prices, lengths, encoder.features, squashed=encoder.squashed)
            )
        else:
            encoder.load_state_dict(start.state_dict())
        self.scales = encoder.scales  # A copy on the host, where batches are drawn.

    @abstractmethod
    def batch(
        self, prices: StockDays, lengths: np.ndarray, rng: np.random.Generator, part: slice
    ) -> Any:
        """This device's `part` of a batch of the stock-days.

        Draw for the whole batch, so that the parts together are what one device would get.
        """

    @abstractmethod
    def loss(self, batch: Any) -> tuple[dict[str, torch.Tensor], torch.Tensor]:
        """The global batch's "loss" with any of its terms, and its states, (state, hidden)."""

    def training_step(self, batch: Any, batch_index: int) -> torch.Tensor:
        terms, states = self.loss(batch)
        measures = terms | {"spread": states.detach().std(dim=0).mean()}
        self.log_dict({f"train/{name}": value for name, value in measures.items()})
        return terms["loss"]

    def validation_step(self, batch: Any, batch_index: int) -> None:
        terms, states = self.loss(batch)
        measures = {
            "validation/loss": terms["loss"],
            "validation/spread": states.std(dim=0).mean(),
            "validation/effective_rank": effective_rank(states),  # which makes a GPU wait
        }
        self.log_dict(measures, batch_size=1, sync_dist=True)

    def on_validation_epoch_end(self) -> None:
        if self.probe is not None:
            self.log_dict({f"validation/{name}": r2 for name, r2 in self.probe().items()})

    def configure_optimizers(self) -> OptimizerLRScheduler:
        optimizer = torch.optim.AdamW(
            self.parameters(), lr=self.learning_rate, weight_decay=WEIGHT_DECAY
        )
        schedule = torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda step: _warm_then_cosine(step, self.steps)
        )
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}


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


def gathered(states: torch.Tensor) -> torch.Tensor:
    """Every device's states in the order of their ranks, with gradients for this device's own."""
    if not distributed.is_available() or not distributed.is_initialized():
        return states
    shares = [torch.empty_like(states) for _ in range(distributed.get_world_size())]
    distributed.all_gather(shares, states.detach().contiguous())
    # Every device takes the same loss, so no gradient need be sent back. But DDP averages the
    # devices' parts of it, which should be summed, so each is scaled up by adding a zero.
    shares[distributed.get_rank()] += len(shares) * (states - states.detach())
    return torch.cat(shares)


def _warm_then_cosine(step: int, steps: int) -> float:
    """The share of the peak learning rate at a step."""
    warmup = max(1, round(WARMUP_SHARE * steps))
    if step < warmup:
        return (step + 1) / warmup
    progress = min(1, (step - warmup) / max(1, steps - warmup))
    return (1 + math.cos(math.pi * progress)) / 2
