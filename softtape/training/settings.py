"""Settings of the logs and the two training stages. No torch here."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from softtape.errors import require
from softtape.settings import Settings, require_at_least, setting
from softtape_encoder.features import FEATURES, SEVEN_FEATURES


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


# What each recipe's unset settings become. A setting that a recipe lacks here stays unset.
_DAYS = {"stock_days": 32, "recall_weight": 25.0, "expander": 64, "learning_rate": 4e-3}
_WINDOWS = {"window": 60, "batch_size": 256, "expander": 256, "learning_rate": 2e-3}


class Pretrain(Schedule):
    """The encoder's size, and how it is pretrained. A dict of these fields may stand for it."""

    recipe: str | None = setting(None, choices="softtape_encoder.recipes:RECIPES")
    """How VICReg gets its two views. days reads each day in one pass, and sets its past against
    its future. windows augments a window of minutes twice, as the paper does. The default is days,
    or windows if window or batch_size is given."""
    features: tuple[str, ...] = setting(
        SEVEN_FEATURES, choices="softtape_encoder.features:FEATURES"
    )
    """The price features that the encoder reads for each minute."""
    steps: int = 200
    """How many optimiser steps to take. 0 leaves the encoder untrained."""
    check_every: int = 50
    """The steps between validations, each of which saves a checkpoint."""
    learning_rate: float | None = None
    """AdamW's peak learning rate. By default it is 0.004 for days, and 0.002 for windows."""
    hidden: int = 64
    """How many units each GRU layer has, which is also the size of an embedding."""
    layers: int = 1
    """How many layers the GRU has."""
    expander: int | None = None
    """The width of VICReg's expander. By default it is 64 for days, and 256 for windows."""
    micro_batch: int | None = setting(None, resume_safe=True)
    """How many stock-days or windows a device keeps activations for. By default it keeps all."""
    stock_days: int | None = None
    """How many stock-days make a step of the days recipe, over all devices. The default is 32."""
    recall_weight: float | None = None
    """The weight that the days recipe gives to recalling the past, beside VICReg's loss. The
    default is 25, and 0 leaves VICReg alone."""
    window: int | None = None
    """How many minutes the encoder looks back in the windows recipe. The default is 60."""
    batch_size: int | None = None
    """How many windows make a step of the windows recipe, over all devices. The default is 256."""

    def __post_init__(self) -> None:
        super().__post_init__()
        windowed = self.window is not None or self.batch_size is not None
        recipe = self.recipe or ("windows" if windowed else "days")
        own, other = (_DAYS, _WINDOWS) if recipe == "days" else (_WINDOWS, _DAYS)
        for name in other.keys() - own.keys():
            require(
                getattr(self, name) is None,
                f"--pretrain.{name} does not apply to the {recipe} recipe. Drop it, or change "
                "--pretrain.recipe.",
            )
        for name, default in (own | {"recipe": recipe}).items():
            if getattr(self, name) is None:
                object.__setattr__(self, name, default)
        require_at_least(0, self, "steps", "learning_rate", "recall_weight", group="pretrain")
        widths = ("batch_size", "stock_days", "hidden", "window", "expander")
        require_at_least(2, self, *widths, group="pretrain")
        sizes = ("check_every", "patience", "micro_batch", "layers")
        require_at_least(1, self, *sizes, group="pretrain")
        require(self.features, "--pretrain.features must name at least one feature.")
        require(
            recipe != "days" or any(FEATURES[name].own_minute for name in self.features),
            "The days recipe needs a feature of its own minute alone, such as log_return.",
        )

    def going_on_from(self, encoder: Mapping[str, Any]) -> "Pretrain":
        """These settings, with the shape of the encoder that has this description."""
        shape = {name: encoder[name] for name in ("hidden", "layers", "window")}
        shape["features"] = tuple(encoder["features"])
        given = {name: getattr(self, name) for name in self.given}
        for name, value in shape.items():
            require(
                given.get(name, value) == value,
                f"--pretrain.{name} is {given.get(name)}, and the encoder has {value}. Drop it.",
            )
        recipe = "days" if shape["window"] is None else "windows"
        require(given.get("recipe", recipe) == recipe, f"The encoder needs the {recipe} recipe.")
        given.update(shape, recipe=recipe)
        return Pretrain(**given)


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
    grounding: float = 1.0
    """The weight of the loss that keeps the words true to facts about the day. Above 0, the
    adapter first learns to say those facts, with no model. 0 trains on decisions alone."""
    facts: dict[str, Any] | None = None
    """The facts to ground, each with its measure, minutes, and high and low words, in place of the
    standard five. Your own words need such a table, or they are not grounded."""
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
        require_at_least(0, self, "grounding", group="finetune")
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
