"""A training step's forward and backward pass, against transformers with the prefix cached."""

from functools import partial
from typing import Any

import torch

from benchmarks import models
from benchmarks.harness import Comparison
from softtape.llm.local.loading import load_model
from softtape.llm.local.prefix_cache import PrefixCachedLM
from softtape.llm.settings import ModelSettings
from softtape.prompts.observation import lone_observation
from softtape_adapter.tasks import weighted_signs
from tests.channels import random_channel

BATCH = 32


def compare() -> Comparison:
    model, days = load_model(ModelSettings()), models.stock_days(BATCH)
    channel, builder = random_channel(model, days, 10), models.prompt_builder("none", 10)
    seen = lone_observation(
        days.prices[:, :100], days.volumes[:, :100], interval=10, day_minutes=240
    )
    prompts = builder.build(seen, builder.pictures(seen))
    states, returns = (
        channel.encoder.embed(seen.prices),
        torch.tensor(days.returns_bps(10)[:, 9]).float(),
    )

    def gradient(asked: Any) -> torch.Tensor:
        loss = weighted_signs(asked.logits(prompts, channel.adapter(states).embeddings), returns)
        return torch.autograd.grad(loss, channel.adapter.up.weight)[0]

    def check(ours: torch.Tensor, plain: torch.Tensor) -> None:
        assert (ours - plain).norm() < 1e-3 * plain.norm()

    ours, row = partial(gradient, PrefixCachedLM(model)), model.chat.encode(prompts[0])
    baseline = partial(gradient, models.CachedModel(model, models.plain_network()))
    ours(), baseline()  # Each reads the prefix, once for the whole of training.
    return Comparison(
        ours=ours,
        baseline=baseline,
        check=check,
        setting=f"batch {BATCH}, float32, a prefix of {row.history} of {len(row.ids)} tokens",
        floor=1,
        repeats=7,
        # A frozen layer's backward pass costs as much as its forward pass.
        flops=2 * models.forward_flops(model, ours),
    )
