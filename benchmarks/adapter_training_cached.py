"""A training step's forward and backward pass, against transformers with the prefix cached."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from benchmarks import models
from benchmarks.harness import Comparison
from softtape.data.labels import change_bps
from softtape.llm.local.frozen import FrozenModel
from softtape.prompts.observation import lone_observation
from softtape_adapter.tasks import weighted_signs
from tests.channels import random_channel

BATCH = 32


def trainer(model: FrozenModel, *, in_reply: bool) -> Callable[[Any], torch.Tensor]:
    """Takes the same adapter's gradient on the same batch, through whichever model it is given."""
    days = models.stock_days(BATCH)
    channel = random_channel(model, days, 10)
    builder = models.prompt_builder("none", 10, in_reply=in_reply)
    seen = lone_observation(
        days.prices[:, :100], days.volumes[:, :100], interval=10, day_minutes=240
    )
    prompts = builder.build(seen, builder.pictures(seen))
    states = channel.encoder.embed(seen.prices)
    returns = torch.tensor(change_bps(days, np.arange(BATCH), np.array(100), np.array(110))).float()

    def gradient(asked: Any) -> torch.Tensor:
        loss = weighted_signs(asked.logits(prompts, channel.adapter(states).embeddings), returns)
        return torch.autograd.grad(loss, channel.adapter.up.weight)[0]

    return gradient


def check(ours: torch.Tensor, plain: torch.Tensor) -> None:
    assert (ours - plain).norm() < 1e-3 * plain.norm()


def compare(*, in_reply: bool = False) -> Comparison:
    setting = f"batch {BATCH}"
    return models.against_cached(trainer, check, setting, in_reply=in_reply, passes=2, repeats=7)
