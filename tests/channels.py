"""A channel that needs no training."""

import torch

from softtape.agent.observation import store_examples
from softtape.agent.prompts import read_template
from softtape.channel.channel import Channel
from softtape.channel.config import ChannelConfig, SeenDates
from softtape.channel.encoder import LearnedState
from softtape_adapter.words import MARKET_WORDS


def random_channel(model, days, interval):
    """Of laptop size, with weights that make its tokens follow the prices."""
    torch.manual_seed(0)
    design = ChannelConfig(
        model=model.identity,
        seen=SeenDates(),
        interval=interval,
        see="none",
        chart_size=256,
        template=read_template(None),
        method="words",
        words=list(MARKET_WORDS),
        tokens=2,
        rank=64,
    )
    state, examples = (
        LearnedState(hidden=64, layers=1, window=60),
        store_examples(days, interval, 4, 0),
    )
    channel = Channel(design, state, model.word_embeddings(MARKET_WORDS), examples)
    torch.nn.init.normal_(channel.adapter.up.weight, std=5)
    return channel
