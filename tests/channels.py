"""A channel that needs no training."""

import torch

from softtape.prompts.builder import read_template
from softtape_adapter.calibration import Calibration
from softtape_adapter.channel import Channel, ChannelConfig
from softtape_adapter.words import MARKET_WORDS
from softtape_charts import ChartConfig
from softtape_encoder.feature_encoder import FeatureEncoder
from softtape_encoder.gru import GRU


def random_channel(model, days, interval):
    """Of laptop size, with weights that make its tokens follow the prices."""
    torch.manual_seed(0)
    config = ChannelConfig(
        model=model.identity,
        interval=interval,
        horizon=interval,
        see="none",
        chart=ChartConfig(),
        text_style="numbers",
        template=read_template(None),
        method="words",
        words=list(MARKET_WORDS),
        tokens=2,
        rank=64,
    )
    encoder = FeatureEncoder(GRU(7, 64, 1, long_memories=True))
    calibration = Calibration.of(days, encoder, interval, 0)
    channel = Channel(config, encoder, model.word_embeddings(MARKET_WORDS), calibration)
    torch.nn.init.normal_(channel.adapter.up.weight, std=5)
    return channel
