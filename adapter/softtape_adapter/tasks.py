"""What the channel is trained to make the frozen model say.

None of softtape's own losses is the timing score, which pays for fading the day's move even on
pure noise.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, Protocol

import numpy as np
import torch
from torch.nn.functional import binary_cross_entropy_with_logits

from softtape.llm.prompt import Prompt
from softtape_adapter.batches import Batch
from softtape_adapter.settings import Finetune
from softtape_adapter.wordings import draw_instruction, draw_question, in_one_word

# A forecast one standard deviation above its mean asks for long with probability 0.88.
_SHARPNESS = 2.0
_LOGIT_RMS = 2.0


class Task(Protocol):
    """Something to ask the frozen model about each example, and a loss on its answers.

    Example:
        >>> class Calm:
        ...     def ask(self, batch, rng):
        ...         prompts = batch.question("Is the market calm?", ("Yes", "No"))
        ...         return prompts, (batch.facts["volatility"] < 0).float()
        ...
        ...     def loss(self, logits, targets):
        ...         return torch.nn.functional.binary_cross_entropy_with_logits(logits, targets)
        >>> softtape.train_adapter(bars, encoder=encoder, finetune=dict(task=Calm()))
    """

    def ask(self, batch: Batch, rng: np.random.Generator) -> tuple[list[Prompt], torch.Tensor]:
        """A prompt for each example, in the batch's order, and the targets that `loss` gets.

        Draw anything random from `rng`, which is the same on every device.
        """

    def loss(self, logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        """One number to minimise. Each logit is that of the first answer less the second's.

        For `batch.prompts` that is Long less Flat, less the channel's offset.
        """


def distillation(logits: torch.Tensor, forecasts: torch.Tensor) -> torch.Tensor:
    """Cross-entropy to the probe's soft labels, which are far less noisy than returns."""
    return binary_cross_entropy_with_logits(logits, torch.sigmoid(_SHARPNESS * forecasts))


def weighted_signs(logits: torch.Tensor, excess: torch.Tensor) -> torch.Tensor:
    """Cross-entropy to each label's sign, weighted by its size."""
    signs, sizes = (excess > 0).to(logits), excess.abs()
    losses = binary_cross_entropy_with_logits(logits, signs, reduction="none")
    return (sizes * losses).sum() / sizes.sum().clamp_min(1e-12)


@dataclass(frozen=True)
class DecisionTask:
    """Ask for Long or Flat. This is the task that `finetune.objective` and `finetune.loss` set up.

    Attributes:
        fit: The loss, as a function of the logits and the targets.
        targets: The attribute of the `Batch` that holds them.
        exposure_penalty: The weight of a guard against being always long or always flat.
        fixed_scale: Whether `fit` sees the logits at a fixed scale. Only their order and sign make
            a decision, and bending grounded words to make them large would cost the words' truth.

    Example:
        >>> finetune = dict(task=[softtape.DecisionTask(), my_task])  # trains on both
    """

    fit: Callable[[torch.Tensor, torch.Tensor], torch.Tensor] = distillation
    targets: Literal["forecasts", "labels", "excess"] = "forecasts"
    exposure_penalty: float = 1.0
    fixed_scale: bool = True

    def ask(self, batch: Batch, rng: np.random.Generator) -> tuple[list[Prompt], torch.Tensor]:
        return batch.prompts, getattr(batch, self.targets)

    def loss(self, logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        penalty = self.exposure_penalty * (logits.sigmoid().mean() - 0.5).square()
        if self.fixed_scale:
            logits = _LOGIT_RMS * logits / (logits.square().mean() + 1e-6).sqrt()
        return self.fit(logits, targets) + penalty


# By the names that `finetune.objective` takes. Several tasks share the steps, in turn.
OBJECTIVES: dict[str, Sequence[DecisionTask]] = {
    "probe": [DecisionTask()],
    "returns": [DecisionTask(weighted_signs, "excess")],
    "probe_then_returns": [DecisionTask(), DecisionTask(weighted_signs, "excess")],
}


def one_less_correlation(logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    """Only logits under one prompt are compared, so a habit of one answer costs nothing."""
    logits, targets = logits - logits.mean(), targets - targets.mean()
    spreads = logits.square().mean() * targets.square().mean()
    return 1 - (logits * targets).mean() / (spreads + 1e-12).sqrt()


class QuestionTask:
    """Answer a question about a fact, such as "Is the market calm or volatile?"."""

    loss = staticmethod(one_less_correlation)

    def ask(self, batch: Batch, rng: np.random.Generator) -> tuple[list[Prompt], torch.Tensor]:
        fact, (text, high, low) = draw_question(rng)
        return batch.question(in_one_word(text), (high, low)), batch.facts[fact]


class InstructionTask:
    """Follow a strategy in English, such as "Do not buy if the price is falling."."""

    loss = staticmethod(one_less_correlation)

    def ask(self, batch: Batch, rng: np.random.Generator) -> tuple[list[Prompt], torch.Tensor]:
        text, sides = draw_instruction(rng)
        margins = torch.stack([side * batch.facts[name] for name, side in sides.items()])
        return batch.strategy(text), margins.amin(dim=0)


def phases_of(settings: Finetune, *, grounded: bool) -> list[list[Task]]:
    """The tasks of each phase of training. The phases take equal shares of the steps."""
    penalty = settings.exposure_penalty
    if settings.tasks:
        return [settings.tasks]
    if settings.loss is not None:
        return [[DecisionTask(settings.loss, "labels", penalty, fixed_scale=False)]]
    return [
        [replace(task, exposure_penalty=penalty, fixed_scale=grounded)]
        for task in OBJECTIVES[settings.objective]
    ]
