"""The settings of fine-tuning. No torch here, so that `--help` starts quickly."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from softtape.errors import require
from softtape.settings import Settings, require_at_least, setting

if TYPE_CHECKING:
    from softtape_adapter.tasks import Task


class Finetune(Settings):
    """The adapter's size, and how it is fine-tuned. A dict of these fields may stand for it."""

    steps: int = 80
    """How many optimiser steps to take."""
    check_every: int = 20
    """The steps between validations, each of which saves a checkpoint."""
    patience: int | None = None
    """Stop after this many validations without a new best."""
    batch_size: int = 32
    """How many decisions make a step, over all devices."""
    micro_batch: int | None = setting(None, resume_safe=True)
    """How many decisions a device passes through the model at once. By default they are sized
    by their tokens and a GPU's free memory. Gradients accumulate."""
    learning_rate: float | None = None
    """AdamW's peak learning rate. By default it is 0.01, or 0.0003 for LoRA. Signed weights take
    none, so giving one trains a softmax."""
    method: Literal["words", "free", "static", "lora"] = "words"
    """What is trained: tokens made of words or, as controls, free vectors, static tokens, or LoRA
    with no tokens."""
    objective: str = setting("probe", choices="softtape_adapter.tasks:OBJECTIVES")
    """What the adapter learns from. probe takes the ridge probe's soft labels, returns takes each
    return's sign weighted by its size, and probe_then_returns takes each for half of the steps."""
    horizon: int | None = None
    """The minutes after a decision that its label covers. By default they are one interval."""
    labels: Callable[..., Any] | None = setting(None, python_only=True)
    """A function in place of the coming return. It gets the prices of the completed minutes and of
    the horizon, each as (example, minute, 4), and returns a number for each example."""
    loss: Callable[..., Any] | None = setting(None, python_only=True)
    """A function of the decisions' logits and their labels to minimise, in place of objective."""
    task: "Task | Sequence[Task] | None" = setting(None, python_only=True)
    """Your own `Task`, or a list of tasks whose losses are added, in place of objective."""
    exposure_penalty: float = 1.0
    """The weight in the loss of the squared distance between a batch's exposure and one half."""
    tokens: int = 2
    """How many soft tokens stand in the prompt."""
    rank: int = 64
    """The width of the adapter's bottleneck, or LoRA's rank."""
    words: str | Path | Sequence[str] | None = setting(None, flag=Path | None, fingerprinted=True)
    """A text file with one word on each line, in place of the 92 market words. In Python, it may
    also be a list of words."""
    grounding: float = 1.0
    """The weight of the loss that keeps the words true to facts about the day. Above 0, the
    adapter first learns to say those facts, with no model. 0 trains on decisions alone."""
    signed: bool | None = None
    """Whether the word weights are linear in the facts, and fitted by least squares to decisions,
    questions and strategies. Otherwise they are a softmax, and gradient steps fit them to
    decisions alone. By default they are signed, unless another setting needs gradient steps."""
    questions: int = 2
    """How many questions about the facts each step shows a signed adapter."""
    instructions: int = 6
    """How many strategies in English each step shows a signed adapter."""
    ridge: float = 0.0004
    """The penalty on signed weights. A larger one fits this model less closely, and carries better
    to another."""
    resting: Literal["shared", "split"] = "shared"
    """Which words weigh most in signed tokens on a usual day. With shared, both tokens hold every
    fact's words. With split, the first holds those of direction and the second those of
    volatility, which suits the SmolLM2 models."""
    layout: Literal["reply", "question"] = "reply"
    """Where the tokens stand: at the start of the model's reply, which takes four tokens a
    decision, or at the end of the user's question, which takes seven or more."""
    facts: dict[str, Any] | None = None
    """The facts to ground, each with its measure, minutes, and high and low words, in place of the
    standard five. Your own words need such a table, or they are not grounded."""
    unfreeze_encoder: bool = False
    """Train the encoder too, at a tenth of the learning rate."""
    activation_checkpointing: bool = setting(False, resume_safe=True)
    """Recompute the frozen model's layers in the backward pass, to save memory. Without
    micro_batch, a GPU does so by itself where it must."""
    probe_examples: int = 50_000
    """The probe is fitted on a seeded sample of at most this many training decisions."""
    validation_examples: int = 192
    """How many decisions pass through the model at each validation."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(0, self, "steps", "learning_rate", "exposure_penalty", group="finetune")
        require_at_least(0, self, "grounding", "questions", "instructions", group="finetune")
        require(self.ridge > 0, "--finetune.ridge must be above 0.")
        sizes = ("check_every", "patience", "batch_size", "micro_batch", "tokens", "rank")
        require_at_least(1, self, *sizes, "validation_examples", "horizon", group="finetune")
        require_at_least(2, self, "probe_examples", group="finetune")
        require(
            not (self.unfreeze_encoder and self.uses_peft),
            f"--finetune.method {self.method} does not read the encoder, so cannot unfreeze it.",
        )
        for name in ("labels", "loss"):
            given = getattr(self, name)
            require(given is None or callable(given), f"finetune.{name} must be a function.")
        require(
            self.loss is None or not self.tasks, "Give finetune.loss or finetune.task, not both."
        )
        require(
            all(hasattr(task, "ask") and hasattr(task, "loss") for task in self.tasks)
            and not any(isinstance(task, type) for task in self.tasks),
            "finetune.task takes objects with methods ask(batch, rng) and loss(logits, targets).",
        )

    @property
    def tasks(self) -> "list[Task]":
        """The user's own tasks, if any."""
        if isinstance(self.task, Sequence):
            return list(self.task)
        return [] if self.task is None else [self.task]

    def is_signed(self, see: str) -> bool:
        """Whether grounded word weights are signed, for prompts that also show `see`.

        Signed weights that were asked for are refused if another setting needs gradient steps.
        """
        needs_gradient_steps = {
            f"--finetune.method {self.method}": self.method != "words",
            f"--finetune.objective {self.objective}": self.objective != "probe",
            "--finetune.grounding 0": not self.grounding,
            "--finetune.learning_rate": self.learning_rate is not None,
            "--finetune.unfreeze_encoder": self.unfreeze_encoder,
            "--finetune.facts": self.facts is not None,
            "your own loss or task": bool(self.loss or self.tasks),
            f"--see {see}": see != "none",
        }
        causes = ", ".join(name for name, needs in needs_gradient_steps.items() if needs)
        require(not (self.signed and causes), f"--finetune.signed does not go with {causes}.")
        return self.signed is not False and not causes

    @property
    def peak_rate(self) -> float:
        usual = 3e-4 if self.method == "lora" else 1e-2
        return usual if self.learning_rate is None else self.learning_rate

    @property
    def uses_peft(self) -> bool:
        return self.method in ("static", "lora")
