"""A day of text decisions: a history that is extended, against reading each prompt afresh."""

from dataclasses import replace

import numpy as np

from benchmarks import models
from benchmarks.harness import Comparison
from softtape.agent.observation import lone_observation
from softtape.llm.local.loading import load_model
from softtape.llm.local.prefix_cache import PrefixCachedLM
from softtape.llm.settings import ModelSettings

BATCH, DECISIONS, INTERVAL = 4, 38, 6


def compare() -> Comparison:
    model, builder = load_model(ModelSettings()), models.prompt_builder("text", INTERVAL)
    # 39 intervals of the simulator's short day stand for those of a 390-minute one.
    days = replace(models.stock_days(BATCH), lengths=np.full(BATCH, (DECISIONS + 1) * INTERVAL))
    plain = models.PlainModel(model)

    def prompt_tokens(step: int) -> int:
        seen = lone_observation(
            days.prices, days.volumes, step=step, interval=INTERVAL, day_minutes=240
        )
        return len(model.chat.encode(builder.build(seen, [None])[0]).ids)

    def ours() -> np.ndarray:
        return models.rollout(days, PrefixCachedLM(model), builder)

    lengths = f"{prompt_tokens(0)} to {prompt_tokens(DECISIONS - 1)}"
    return Comparison(
        ours=ours,
        baseline=lambda: models.rollout(days, plain, builder),
        check=models.check_logits,
        setting=f"{DECISIONS} steps of {BATCH} stock-days, float32, prompts of {lengths} tokens",
        floor=5,
        flops=models.forward_flops(model, ours),
    )
