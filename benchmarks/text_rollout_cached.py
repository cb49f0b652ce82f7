"""A day of text decisions, against transformers with a cache that grows through the day."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from benchmarks import models
from benchmarks.harness import Comparison
from softtape.llm.local.frozen import FrozenModel
from softtape.llm.local.loading import load_model
from softtape.llm.local.prefix_cache import PrefixCachedLM
from softtape.llm.settings import ModelSettings

BATCH, DECISIONS, INTERVAL = 8, 38, 6


def against(model: FrozenModel, new_peer: Callable[[], Any], floor: float) -> Comparison:
    """Each turn starts both sides with an empty cache."""
    # 39 intervals of the simulator's short day stand for those of a 390-minute one.
    days = replace(models.stock_days(BATCH), lengths=np.full(BATCH, (DECISIONS + 1) * INTERVAL))
    asked = models.prompt_builder("text", INTERVAL)

    def ours() -> np.ndarray:
        return models.rollout(days, PrefixCachedLM(model), asked)

    return Comparison(
        ours=ours,
        baseline=lambda: models.rollout(days, new_peer(), asked),
        check=models.check_logits,
        setting=f"{DECISIONS} steps of {BATCH} stock-days, float32",
        floor=floor,
        flops=models.forward_flops(model, ours),
    )


def compare() -> Comparison:
    model, network = load_model(ModelSettings()), models.plain_network()
    return against(model, lambda: models.CachedModel(model, network), floor=1)
