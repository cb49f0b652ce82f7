"""The settings of pretraining. No torch here, so that `--help` starts quickly."""

import pkgutil
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from softtape.errors import require
from softtape.settings import Settings, require_at_least, setting
from softtape_encoder.features import SEVEN_FEATURES

_RECIPES = "softtape_encoder.recipes:RECIPES"
# The `defaults` of softtape's two recipes. They stand here because their classes need torch.
RECIPE_DEFAULTS: dict[str, Mapping[str, Any]] = {
    "days": {"stock_days": 32, "recall_weight": 25.0, "expander": 64, "learning_rate": 4e-3},
    "windows": {"window": 60, "batch_size": 256, "expander": 256, "learning_rate": 2e-3},
}
_BY_RECIPE = sorted({name for defaults in RECIPE_DEFAULTS.values() for name in defaults})


class Pretrain(Settings):
    """The encoder's size, and how it is pretrained. A dict of these fields may stand for it."""

    recipe: str | None = setting(None, choices=_RECIPES)
    """How VICReg gets its two views. With days, they are the past and the future of a moment. With
    windows, they are one window of minutes augmented twice, as in the paper. The default is days,
    or windows if window or batch_size is given."""
    features: tuple[str, ...] = setting(
        tuple(SEVEN_FEATURES), choices="softtape_encoder.features:FEATURES"
    )
    """The price features that the encoder reads for each minute."""
    steps: int = 200
    """How many optimiser steps to take. 0 leaves the encoder untrained."""
    check_every: int = 50
    """The steps between validations, each of which saves a checkpoint."""
    patience: int | None = None
    """Stop after this many validations in a row without a new lowest loss."""
    learning_rate: float | None = None
    """AdamW's peak learning rate. By default it is 0.004 for days, and 0.002 for windows."""
    hidden: int = 64
    """How many units each GRU layer has, which is also the size of a state."""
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
    default is 25. With 0, only VICReg's loss is used."""
    window: int | None = None
    """How many minutes the encoder looks back in the windows recipe. The default is 60."""
    batch_size: int | None = None
    """How many windows make a step of the windows recipe, over all devices. The default is 256."""

    def __post_init__(self) -> None:
        super().__post_init__()
        windowed = self.window is not None or self.batch_size is not None
        recipe = self.recipe or ("windows" if windowed else "days")
        object.__setattr__(self, "recipe", recipe)
        defaults = _defaults_of(recipe)
        for name in _BY_RECIPE:
            require(
                name in defaults or getattr(self, name) is None,
                f"--pretrain.{name} does not apply to the {recipe} recipe. Drop it, or change "
                "--pretrain.recipe.",
            )
            if getattr(self, name) is None:
                object.__setattr__(self, name, defaults.get(name))
        require_at_least(0, self, "steps", "learning_rate", "recall_weight", group="pretrain")
        widths = ("batch_size", "stock_days", "hidden", "window", "expander")
        require_at_least(2, self, *widths, group="pretrain")
        sizes = ("check_every", "patience", "micro_batch", "layers")
        require_at_least(1, self, *sizes, group="pretrain")
        require(self.features, "--pretrain.features must name at least one feature.")

    @property
    def days_per_step(self) -> int:
        """The stock-days that a step draws, over all devices. Each window comes from its own."""
        return self.stock_days or self.batch_size or 0

    def with_recipe(self, recipe: str) -> "Pretrain":
        """These settings for another recipe, which fills in its own defaults."""
        old, new = _defaults_of(str(self.recipe)), _defaults_of(recipe)
        unset = {n: None for n in old if n not in new or getattr(self, n) == old[n]}
        return replace(self, recipe=recipe, **unset)  # type: ignore[arg-type]

    def going_on_from(self, encoder: Mapping[str, Any]) -> "Pretrain":
        """These settings, with the shape of the encoder that has this description."""
        shape = {name: encoder[name] for name in ("hidden", "window")}
        shape |= {"layers": encoder["layers"] or 1, "features": tuple(encoder["features"])}
        given = {name: getattr(self, name) for name in self.given}
        for name, value in shape.items():
            require(
                given.get(name, value) == value,
                f"--pretrain.{name} is {given.get(name)}, and the encoder has {value}. Drop it.",
            )
        return Pretrain(**given | shape)


def _defaults_of(recipe: str) -> Mapping[str, Any]:
    return RECIPE_DEFAULTS.get(recipe) or pkgutil.resolve_name(_RECIPES)[recipe].defaults
