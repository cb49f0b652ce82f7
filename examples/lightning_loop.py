"""The whole method under your own Lightning Trainer, with a task of your own beside the decisions.

python examples/lightning_loop.py                      # a simulated market, a few minutes
python examples/lightning_loop.py --bars bars.parquet
"""

import argparse

import lightning
import torch

import softtape as st

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--bars", help="Minute bars. By default a market is simulated.")
parser.add_argument("--model", help="The frozen model. By default it is SmolVLM-256M-Instruct.")
parser.add_argument("--steps", type=int, help="The steps of each stage, for a quick try.")
parser.add_argument("--limit", type=int, default=128, help="How many test stock-days to play.")
flags = parser.parse_args()
bars = st.read_bars(flags.bars) if flags.bars else st.simulate()


def trainer():
    """Any callbacks, logger or devices will do. An epoch is the stage's `steps`."""
    return lightning.Trainer(max_epochs=1, gradient_clip_val=1.0, default_root_dir="runs/lightning")


# First, a GRU learns to sum up the day so far in one vector. VICReg needs no labels.
days = st.EncoderDataModule(bars, pretrain=dict(hidden=64, steps=flags.steps or 200))
pretraining = st.EncoderModule(days)
trainer().fit(pretraining, days)


class SayIfCalm:
    """A task asks the frozen model something about each example, and scores its answers."""

    def ask(self, batch, rng):
        prompts = batch.question("Is the market calm? Answer Yes or No.", ("Yes", "No"))
        return prompts, batch.facts["volatility"] < 0  # below its mean on training dates

    def loss(self, logits, is_calm):
        centred = logits - logits.mean()  # A small model favours one answer, whatever it is shown.
        return torch.nn.functional.binary_cross_entropy_with_logits(centred, is_calm.float())


# Then an adapter learns to turn that vector into two soft tokens, through the frozen model.
finetune = dict(task=[st.DecisionTask(), SayIfCalm()], steps=flags.steps or 60, batch_size=16)
decisions = st.AdapterDataModule(bars, encoder=pretraining.encoder, finetune=finetune)
finetuning = st.AdapterModule(decisions, flags.model)
trainer().fit(finetuning, decisions)
channel = finetuning.channel
print(channel)

# The channel is a torch module, from prices to tokens, with gradients.
morning = bars.panel().prices[-1, :120]
tokens = channel(morning)
print("Tokens:", tuple(tokens.embeddings.shape), "Weights:", tuple(tokens.word_weights.shape))

# In a live loop, it decides after each interval, and its model stays loaded.
for minutes in (60, 90, 120):
    decision = channel.decide(morning[:minutes])
    words = " ".join(next(iter(token)) for token in decision.words)
    print(f"After {minutes} minutes it says '{words}', and is long at {decision.p_long:.0%}.")

# Last, it plays the dates that neither stage has seen, and the audit says if its timing is skill.
result = st.evaluate(bars, adapter=channel, limit=flags.limit)
print(result.audit)
