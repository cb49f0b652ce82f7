"""A channel that needs no training."""

import torch

from softtape.agent.observation import store_examples
from softtape.agent.prompts import read_template
from softtape.channel.channel import Channel
from softtape.channel.config import ChannelConfig, SeenDates
from softtape.channel.encoder import GRUEncoder
from softtape_adapter.words import MARKET_WORDS
from softtape_charts import ChartConfig
from softtape_encoder.gru import PriceEncoder


def random_channel(model, days, interval):
    """Of laptop size, with weights that make its tokens follow the prices."""
    torch.manual_seed(0)
    config = ChannelConfig(
        model=model.identity,
        seen=SeenDates(),
        interval=interval,
        see="none",
        chart=ChartConfig(),
        template=read_template(None),
        method="words",
        words=list(MARKET_WORDS),
        tokens=2,
        rank=64,
    )
    encoder = GRUEncoder(PriceEncoder(hidden=64, layers=1, window=None, squashed=True))
    examples = store_examples(days, interval, 4, 0)
    channel = Channel(config, encoder, model.word_embeddings(MARKET_WORDS), examples)
    torch.nn.init.normal_(channel.adapter.up.weight, std=5)
    return channel
