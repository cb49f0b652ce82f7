"""Settings of the machine, the logs and the two training stages. No torch here."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from softtape.errors import require
from softtape.settings import option, require_at_least, require_choices


@dataclass(kw_only=True)
class Hardware:
    accelerator: Literal["auto", "cpu", "cuda"] = option("auto", free=True)
    """Where to compute; auto takes CUDA if there is any."""
    devices: int = option(1, free=True)
    """GPUs, or CPU processes, on this machine. Under torchrun, its own count is used."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """auto is bfloat16 on a GPU that has it, and float32 elsewhere."""
    workers: int = option(0, free=True)
    """Processes that prepare training batches, for each device."""

    def __post_init__(self) -> None:
        require_choices(self)
        require_at_least(1, self, "devices")
        require_at_least(0, self, "workers")

    @property
    def nodes(self) -> int:
        return int(os.environ.get("GROUP_WORLD_SIZE", 1))  # set by torchrun

    @property
    def processes(self) -> int:
        return self.nodes * int(os.environ.get("LOCAL_WORLD_SIZE", self.devices))

    def require_shareable(self, count: int, flag: str) -> None:
        require(
            count % self.processes == 0,
            f"{flag} is {count}, which {self.processes} processes cannot share evenly.",
        )


@dataclass(kw_only=True)
class Logging:
    wandb: Literal["disabled", "online", "offline"] = "disabled"
    """Also log to Weights & Biases. metrics.csv is always written."""
    wandb_project: str = "softtape"
    """The Weights & Biases project."""


@dataclass(kw_only=True)
class Schedule:
    steps: int
    """Optimiser steps."""
    check_every: int
    """Steps between validations, each of which saves a checkpoint."""
    patience: int | None = None
    """Stop after this many validations without a new best."""


@dataclass(kw_only=True)
class Pretrain(Schedule):
    steps: int = 200
    """Optimiser steps; 0 leaves the encoder untrained."""
    check_every: int = 50
    """Steps between validations, each of which saves a checkpoint."""
    batch_size: int = 256
    """Windows in a step, over all devices."""
    micro_batch: int | None = option(None, free=True)
    """Windows that a device holds activations for at once."""
    learning_rate: float = 2e-3
    """AdamW's peak learning rate."""
    hidden: int = 64
    """Units in each GRU layer."""
    layers: int = 1
    """GRU layers."""
    window: int = 60
    """Minutes that the encoder looks back."""
    expander: int = 256
    """Width of VICReg's expander."""

    def __post_init__(self) -> None:
        require_at_least(0, self, "steps", "learning_rate", group="pretrain")
        require_at_least(2, self, "batch_size", "hidden", "window", "expander", group="pretrain")
        sizes = ("check_every", "patience", "micro_batch", "layers")
        require_at_least(1, self, *sizes, group="pretrain")


@dataclass(kw_only=True)
class Finetune(Schedule):
    steps: int = 80
    """Optimiser steps."""
    check_every: int = 20
    """Steps between validations, each of which saves a checkpoint."""
    batch_size: int = 32
    """Decisions in a step, over all devices."""
    micro_batch: int | None = option(None, free=True)
    """Decisions that a device passes through the model at once; gradients accumulate."""
    learning_rate: float | None = None
    """AdamW's peak learning rate. Unset: 0.01, or 0.0003 for LoRA."""
    method: Literal["words", "free", "static", "lora"] = "words"
    """Tokens made of words; or a control: free vectors, static tokens, or LoRA with no tokens."""
    objective: Literal["probe", "returns", "probe_then_returns"] = "probe"
    """Learn the ridge probe's soft labels, the return-weighted raw labels, or each for half."""
    exposure_penalty: float = 1.0
    """Weight of the squared distance between a batch's exposure and one half."""
    tokens: int = 2
    """Soft tokens."""
    rank: int = 64
    """Width of the adapter's bottleneck, or LoRA's rank."""
    words: Path | None = None
    """A text file with one word on each line, in place of the 92 market words."""
    unfreeze_encoder: bool = False
    """Train the encoder too, at a tenth of the learning rate."""
    activation_checkpointing: bool = option(False, free=True)
    """Recompute the frozen model's layers in the backward pass, to save memory."""
    probe_examples: int = 50_000
    """At most this many training decisions, a seeded sample, fit the probe."""
    validation_examples: int = 192
    """Validation decisions that pass through the model at each check."""

    def __post_init__(self) -> None:
        require_choices(self)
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
    def taught_steps(self) -> int:
        shares = {"probe": 1, "returns": 0, "probe_then_returns": 0.5}
        return int(shares[self.objective] * self.steps)

    @property
    def uses_peft(self) -> bool:
        return self.method in ("static", "lora")
