"""A channel's decisions: a shared prefix against a whole prompt for each."""

from functools import partial

from benchmarks import models
from benchmarks.harness import Comparison
from softtape.llm.local.cpu_kernels import pack_linear_layers
from softtape.llm.local.loading import load_model
from softtape.llm.local.prefix_cache import PrefixCachedLM
from softtape.llm.settings import ModelSettings
from tests.channels import random_channel

BATCH, INTERVAL = 32, 80


def compare(*, same_kernels: bool = False) -> Comparison:
    model, days = load_model(ModelSettings()), models.stock_days(BATCH)
    channel, plain = random_channel(model, days, INTERVAL), models.PlainModel(model)
    if same_kernels:
        pack_linear_layers(plain.network)
    play = partial(
        models.rollout, days, asked=models.prompt_builder("none", INTERVAL), channel=channel
    )
    ours = partial(play, PrefixCachedLM(model))
    ours()  # reads the prefix, once for the whole rollout
    return Comparison(
        ours=ours,
        baseline=partial(play, plain),
        check=models.check_logits,
        setting=f"two steps of {BATCH} stock-days, float32, the prompt of adapter_training",
        floor=1 if same_kernels else 7,
        flops=models.forward_flops(model, ours),
    )
