"""The pretraining recipes, by the names that `pretrain.recipe` takes."""

from softtape_encoder.days import Days
from softtape_encoder.pretraining import Recipe
from softtape_encoder.windows import Windows

RECIPES: dict[str, type[Recipe]] = {"days": Days, "windows": Windows}
