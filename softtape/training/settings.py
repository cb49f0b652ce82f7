"""Settings of the logs and the two training stages. No torch here."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from softtape.errors import require
from softtape.settings import Settings, require_at_least, setting
from softtape_encoder.features import SEVEN_FEATURES


class Logging(Settings):
    wandb: Literal["disabled", "online", "offline"] = setting("disabled", resume_safe=True)
    """Whether to log to Weights & Biases too. metrics.csv is always written."""
    wandb_project: str = setting("softtape", resume_safe=True)
    """The Weights & Biases project to log to."""


class Schedule(Settings):
    steps: int
    """How many optimiser steps to take."""
    check_every: int
    """The steps between validations, each of which saves a checkpoint."""
    patience: int | None = None
    """Stop after this many validations without a new best."""


class Pretrain(Schedule):
    """The encoder's size, and how it is pretrained. A dict of these fields may stand for it."""

    recipe: str = setting("windows", choices="softtape_encoder.recipes:RECIPES")
    """How VICReg gets its two views. windows augments a window of minutes twice."""
    features: tuple[str, ...] = setting(
        SEVEN_FEATURES, choices="softtape_encoder.features:FEATURES"
    )
    """The price features that the encoder reads for each minute."""
    steps: int = 200
    """How many optimiser steps to take. 0 leaves the encoder untrained."""
    check_every: int = 50
    """The steps between validations, each of which saves a checkpoint."""
    batch_size: int = 256
    """How many windows make a step, over all devices."""
    micro_batch: int | None = setting(None, resume_safe=True)
    """How many windows a device keeps activations for at once. By default it keeps all."""
    learning_rate: float = 2e-3
    """AdamW's peak learning rate."""
    hidden: int = 64
    """How many units each GRU layer has, which is also the size of an embedding."""
    layers: int = 1
    """How many layers the GRU has."""
    window: int = 60
    """How many minutes the encoder looks back."""
    expander: int = 256
    """The width of VICReg's expander."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(0, self, "steps", "learning_rate", group="pretrain")
        require_at_least(2, self, "batch_size", "hidden", "window", "expander", group="pretrain")
        sizes = ("check_every", "patience", "micro_batch", "layers")
        require_at_least(1, self, *sizes, group="pretrain")
        require(self.features, "--pretrain.features must name at least one feature.")


class Finetune(Schedule):
    """The adapter's size, and how it is fine-tuned. A dict of these fields may stand for it."""

    steps: int = 80
    """How many optimiser steps to take."""
    check_every: int = 20
    """The steps between validations, each of which saves a checkpoint."""
    batch_size: int = 32
    """How many decisions make a step, over all devices."""
    micro_batch: int | None = setting(None, resume_safe=True)
    """How many decisions a device passes through the model at once. Gradients accumulate."""
    learning_rate: float | None = None
    """AdamW's peak learning rate. By default it is 0.01, or 0.0003 for LoRA."""
    method: Literal["words", "free", "static", "lora"] = "words"
    """What is trained: tokens made of words or, as controls, free vectors, static tokens, or LoRA
    with no tokens."""
    objective: str = setting("probe", choices="softtape_adapter.objectives:OBJECTIVES")
    """What the adapter learns from. probe takes the ridge probe's soft labels, returns takes each
    return's sign weighted by its size, and probe_then_returns takes each for half of the steps."""
    exposure_penalty: float = 1.0
    """The weight in the loss of the squared distance between a batch's exposure and one half."""
    tokens: int = 2
    """How many soft tokens stand in the prompt."""
    rank: int = 64
    """The width of the adapter's bottleneck, or LoRA's rank."""
    words: str | Path | Sequence[str] | None = setting(None, flag=Path | None, fingerprinted=True)
    """A text file with one word on each line, in place of the 92 market words. In Python, it may
    also be a list of words."""
    unfreeze_encoder: bool = False
    """Train the encoder too, at a tenth of the learning rate."""
    activation_checkpointing: bool = setting(False, resume_safe=True)
    """Recompute the frozen model's layers in the backward pass, to save memory."""
    probe_examples: int = 50_000
    """The probe is fitted on a seeded sample of at most this many training decisions."""
    validation_examples: int = 192
    """How many decisions pass through the model at each validation."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(0, self, "steps", "learning_rate", "exposure_penalty", group="finetune")
        sizes = ("check_every", "patience", "batch_size", "micro_batch", "tokens", "rank")
        require_at_least(1, self, *sizes, "validation_examples", group="finetune")
        require_at_least(2, self, "probe_examples", group="finetune")
        require(
            not (self.unfreeze_encoder and self.uses_peft),
            f"--finetune.method {self.method} does not read the encoder, so cannot unfreeze it.",
        )

    @property
    def peak_rate(self) -> float:
        usual = 3e-4 if self.method == "lora" else 1e-2
        return usual if self.learning_rate is None else self.learning_rate

    @property
    def uses_peft(self) -> bool:
        return self.method in ("static", "lora")
