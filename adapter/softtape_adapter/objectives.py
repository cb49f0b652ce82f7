"""What the adapter minimises, by the names that `finetune.objective` takes.

None of these is the timing score, which pays for fading the day's move even on pure noise.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch.nn.functional import binary_cross_entropy_with_logits

# A forecast one standard deviation above its mean asks for long with probability 0.88.
_SHARPNESS = 2.0


class Examples(NamedTuple):
    """One device's share of a batch of decisions."""

    inputs: tuple[torch.Tensor, ...]  # what the encoder reads
    returns: torch.Tensor  # (batch,) of the coming interval
    prompts: Sequence[Any]  # an entry for each micro-batch, which take the examples in order
    sizes: Sequence[int]  # of the micro-batches
    prices: Sequence[np.ndarray] = ()  # each example's completed minutes, (minute, 4)


class Objective(Protocol):
    def targets(self, batch: Examples, forecasts: torch.Tensor) -> torch.Tensor:
        """A row for each of this device's examples. `forecasts` are the probe's, standardised."""

    def loss(
        self, logits: torch.Tensor, word_weights: torch.Tensor | None, targets: torch.Tensor
    ) -> torch.Tensor:
        """The loss of the global batch.

        `logits` are the model's long less flat, less the offset. `word_weights` are (batch, token,
        word), or None where the tokens are not made of words.
        """


class Distillation:
    """Cross-entropy to the probe's soft labels, which are far less noisy than returns."""

    def targets(self, batch: Examples, forecasts: torch.Tensor) -> torch.Tensor:
        return forecasts

    def loss(
        self, logits: torch.Tensor, word_weights: torch.Tensor | None, targets: torch.Tensor
    ) -> torch.Tensor:
        return binary_cross_entropy_with_logits(logits, torch.sigmoid(_SHARPNESS * targets))


class WeightedReturns:
    """Cross-entropy to each return's sign, weighted by its size."""

    def targets(self, batch: Examples, forecasts: torch.Tensor) -> torch.Tensor:
        return batch.returns

    def loss(
        self, logits: torch.Tensor, word_weights: torch.Tensor | None, targets: torch.Tensor
    ) -> torch.Tensor:
        signs, sizes = (targets > 0).to(logits), targets.abs()
        losses = binary_cross_entropy_with_logits(logits, signs, reduction="none")
        return (sizes * losses).sum() / sizes.sum().clamp_min(1e-12)


# Several objectives take equal shares of the steps, in turn.
OBJECTIVES: dict[str, Sequence[Objective]] = {
    "probe": [Distillation()],
    "returns": [WeightedReturns()],
    "probe_then_returns": [Distillation(), WeightedReturns()],
}


def exposure_penalty(logits: torch.Tensor) -> torch.Tensor:
    """Guards against a policy that is always long or always flat."""
    return (logits.sigmoid().mean() - 0.5).square()
