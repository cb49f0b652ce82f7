"""A small Transformer as the encoder, trained on volatility labels, through to a verdict.

The agent learns to hold the stock when the next half hour should be calm. The audit then says
whether that times returns, which a forecast of volatility has no reason to do.

    python examples/transformer_encoder.py --bars bars.parquet
"""

import argparse

import numpy as np
import torch
from torch import nn

import softtape as st

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--bars", help="Minute bars. By default a market is simulated.")
parser.add_argument("--model", help="The frozen model. By default it is SmolVLM-256M-Instruct.")
parser.add_argument("--steps", type=int, help="The steps of each stage, for a quick try.")
parser.add_argument("--limit", type=int, default=128, help="How many test stock-days to play.")
flags = parser.parse_args()
bars = st.read_bars(flags.bars) if flags.bars else st.simulate()


class CausalTransformer(nn.Module):
    """Maps (batch, minute, feature) to (batch, minute, hidden), and reads no later minute."""

    def __init__(self, features=7, hidden=64, heads=4, layers=2):
        super().__init__()
        self.project = nn.Linear(features + 1, hidden)
        layer = nn.TransformerEncoderLayer(hidden, heads, 2 * hidden, dropout=0, batch_first=True)
        self.layers = nn.TransformerEncoder(layer, layers)
        # Each head's attention fades with distance, over 2, 8, 32 and 128 minutes.
        self.register_buffer("fading", 1 / (2 * 4.0 ** torch.arange(heads)))

    def forward(self, features):
        minutes = torch.arange(features.shape[1], device=features.device)
        ago = minutes[:, None] - minutes
        mask = (-self.fading[:, None, None] * ago).masked_fill(ago < 0, -torch.inf)
        clock = (minutes / 200).to(features).expand(len(features), -1)[..., None]
        hidden = self.project(torch.cat([features, clock], dim=-1))
        return self.layers(hidden, mask=mask.repeat(len(features), 1, 1))


def calm(past, future):
    """A label for each example: the lower the coming minutes' volatility, the higher."""
    closes = np.concatenate([past[:, -1:, 3], future[..., 3]], axis=1)
    return -np.log(np.diff(np.log(closes)).std(axis=1) + 1e-5)


torch.manual_seed(0)
pretrain = dict(steps=flags.steps or 200)
transformer = st.train_encoder(bars, network=CausalTransformer(), pretrain=pretrain)
gru = st.train_encoder(bars, pretrain=pretrain)

# Is it any good? The scorecard probes both encoders, beside hand-made features.
print(st.scorecard(bars, encoder={"transformer": transformer, "gru": gru}))

finetune = dict(labels=calm, horizon=30, steps=flags.steps or 80)
channel = st.train_adapter(bars, encoder=transformer, model=flags.model, finetune=finetune)

# The file holds the Transformer's weights and never its code, so loading takes a new one.
channel.save("runs/transformer", overwrite=True)
channel = st.load_channel("runs/transformer", encoder=CausalTransformer())
print(channel)
print(st.evaluate(bars, adapter=channel, limit=flags.limit).audit)
