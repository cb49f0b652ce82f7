"""A channel's decisions, against transformers with the prompt's prefix in its cache."""

from collections.abc import Callable
from functools import partial

import numpy as np

from benchmarks import models
from benchmarks.harness import Comparison
from softtape.llm.local.frozen import FrozenModel
from tests.channels import random_channel

# As many stock-days as we ask about at once, so that both sides have batches of one size.
BATCH, INTERVAL = 128, 80
SETTING = f"two steps of {BATCH} stock-days"


def player(model: FrozenModel, *, in_reply: bool = False) -> Callable[..., np.ndarray]:
    """Plays the same days with the same channel, through whichever model it is given."""
    days = models.stock_days(BATCH)
    asked = models.prompt_builder("none", INTERVAL, in_reply=in_reply)
    return partial(models.rollout, days, asked=asked, channel=random_channel(model, days, INTERVAL))


def compare(*, in_reply: bool = False) -> Comparison:
    return models.against_cached(player, models.check_logits, SETTING, in_reply=in_reply)
