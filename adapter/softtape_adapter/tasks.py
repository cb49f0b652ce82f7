"""What the channel is trained to make the frozen model say.

None of softtape's own losses is the timing score, which pays for fading the day's move even on
pure noise.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, Protocol

import numpy as np
import torch
from torch.nn.functional import binary_cross_entropy_with_logits, softplus

from softtape.llm.prompt import Prompt
from softtape.runtime import to_device
from softtape_adapter.batches import Batch
from softtape_adapter.settings import Finetune
from softtape_adapter.wordings import draw_opposite_instructions, draw_question, in_one_word

# A forecast one standard deviation above its mean asks for long with probability 0.88.
_SHARPNESS = 2.0
_LOGIT_RMS = 2.0
_EACH_SIDE = 2  # examples that a question or a strategy takes from each end of its ranking

_Wording = tuple[Callable[[int], Prompt], np.ndarray]
"""An example's prompt in one wording, and how clearly each example calls for the first answer."""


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


@dataclass(frozen=True)
class _Ranking(ABC):
    """Each of a few prompts must rank its own examples as an exact rule does.

    Only logits under one prompt are compared, so no offset is needed, and a model's habit of
    favouring one answer costs nothing.
    """

    weight: float = 1.0

    @abstractmethod
    def draw(self, batch: Batch, rng: np.random.Generator) -> Iterator[_Wording]:
        """Wordings without end."""

    def ask(self, batch: Batch, rng: np.random.Generator) -> tuple[list[Prompt], torch.Tensor]:
        """The targets say, for each pair of examples, how far the first should lead the other."""
        prompts, left = list(batch.prompts), np.arange(len(batch))
        leads = np.zeros((len(batch), len(batch)), np.float32)
        for prompt_for, margins in self.draw(batch, rng):
            # Each wording takes the clearest cases that are left, on both sides.
            left = left[np.argsort(margins[left], kind="stable")]
            rows, left = (
                np.union1d(left[:_EACH_SIDE], left[-_EACH_SIDE:]),
                left[_EACH_SIDE:-_EACH_SIDE],
            )
            clearness = np.tanh(margins[rows])
            leads[np.ix_(rows, rows)] = np.maximum(clearness[:, None] - clearness, 0)
            for row in rows:
                prompts[row] = prompt_for(row)
            if not len(left):
                break
        return prompts, to_device(torch.from_numpy(leads), batch.labels.device)

    def loss(self, logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        misses = softplus(logits[None, :] - logits[:, None])
        return self.weight * (targets * misses).sum() / targets.sum().clamp_min(1e-6)


class QuestionTask(_Ranking):
    """Answer questions about the facts, such as "Is the market calm or volatile?"."""

    def draw(self, batch: Batch, rng: np.random.Generator) -> Iterator[_Wording]:
        while True:
            fact, question = draw_question(rng)
            text, answers = in_one_word(question.text), (question.high, question.low)
            yield partial(batch.question_about, text=text, answers=answers), batch.host_facts[fact]


class InstructionTask(_Ranking):
    """Follow strategies in English, such as "Do not buy if the price is falling."."""

    def draw(self, batch: Batch, rng: np.random.Generator) -> Iterator[_Wording]:
        while True:
            for each in draw_opposite_instructions(rng):
                yield (
                    partial(batch.strategy_for, strategy=each.text),
                    each.margins(batch.host_facts),
                )


def phases_of(settings: Finetune, *, grounded: bool) -> list[list[Task]]:
    """The tasks of each phase of training. The phases take equal shares of the steps."""
    penalty = settings.exposure_penalty
    besides: list[Task] = [QuestionTask(settings.questions)] if settings.questions else []
    besides += [InstructionTask(settings.instructions)] if settings.instructions else []
    if settings.tasks:
        return [[*settings.tasks, *besides]]
    if settings.loss is not None:
        return [[DecisionTask(settings.loss, "labels", penalty, fixed_scale=False), *besides]]
    return [
        [replace(task, exposure_penalty=penalty, fixed_scale=grounded), *besides]
        for task in OBJECTIVES[settings.objective]
    ]
