"""A channel's decisions, against transformers with the prompt's prefix in its cache."""

from collections.abc import Callable
from functools import partial

import numpy as np

from benchmarks import models
from benchmarks.harness import Comparison
from softtape.llm.local.frozen import FrozenModel
from softtape.llm.local.loading import load_model
from softtape.llm.local.prefix_cache import PrefixCachedLM
from softtape.llm.settings import ModelSettings
from tests.channels import random_channel

# As many stock-days as we ask about at once, so that both sides have batches of one size.
BATCH, INTERVAL = 128, 80
SETTING = f"two steps of {BATCH} stock-days"


def player(model: FrozenModel) -> Callable[..., np.ndarray]:
    """Plays the same days with the same channel, through whichever model it is given."""
    days = models.stock_days(BATCH)
    channel, asked = random_channel(model, days, INTERVAL), models.prompt_builder("none", INTERVAL)
    return partial(models.rollout, days, asked=asked, channel=channel)


def compare() -> Comparison:
    model = load_model(ModelSettings())
    play = player(model)
    ours = partial(play, PrefixCachedLM(model))
    baseline = partial(play, models.CachedModel(model, models.plain_network()))
    ours(), baseline()  # Each reads the prefix, once for the whole rollout.
    return Comparison(
        ours=ours,
        baseline=baseline,
        check=models.check_logits,
        setting=f"{SETTING}, float32",
        floor=1,
        flops=models.forward_flops(model, ours),
    )
