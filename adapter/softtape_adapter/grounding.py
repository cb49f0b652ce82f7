"""Grounding: the tokens' words are trained to say facts about the day, with no language model.

Left to the decision alone, training pulls whichever word moves the model's answer, and a sharp rise
may read as "bust". Grounded words mean what they say, so other models can read them too.

A model's Long and Flat also respond to words that should not move them, such as "calm". So a small
share of each token goes to spare words, which state no fact, and which decisions may choose freely.
Without them, training silences such a response by making the word untrue.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import nn

from softtape.errors import require
from softtape_adapter.adapter import Adapter
from softtape_adapter.facts import Fact
from softtape_adapter.settings import Finetune
from softtape_adapter.words import STANCE_WORDS

SHARPNESS, CLIP_STDS = 2.0, 2.5
SPARE_SHARE = 0.15
_STEPS, _BATCH, _LEARNING_RATE = 600, 512, 1e-2


class Grounding(nn.Module):
    """For each token, the weights on the words that the facts call for. It has no weights itself.

    Args:
        facts: Their words must all be among `words`. A token that no fact names repeats one.
        words: The words that the tokens are made of.
        tokens: How many tokens there are.
    """

    signs: torch.Tensor  # (fact, word): 1 for a fact's high words, and -1 for its low ones
    shares: torch.Tensor  # (token, fact)
    spare: torch.Tensor  # (word,)

    def __init__(self, facts: Mapping[str, Fact], words: Sequence[str], tokens: int) -> None:
        super().__init__()
        signs = np.array([fact.signs(words) for fact in facts.values()])
        unsaid = ~signs.any(axis=0)
        stance = unsaid & np.isin(words, STANCE_WORDS)
        shares = np.zeros((tokens, len(facts)))
        for turn, fact in enumerate(facts.values()):
            shares[(turn if fact.token is None else fact.token) % tokens, turn] = fact.share
        for token in np.flatnonzero(~shares.any(axis=1)):
            shares[token, token % len(facts)] = 1
        self._spare_share = SPARE_SHARE if unsaid.any() else 0
        tables = {"signs": signs, "shares": shares, "spare": stance if stance.any() else unsaid}
        for name, table in tables.items():
            self.register_buffer(name, torch.tensor(table, dtype=torch.float32), persistent=False)

    def targets(self, facts: torch.Tensor) -> torch.Tensor:
        """Standardised facts, (example, fact), to weights, (example, token, word).

        A token speaks most of its clearest fact.
        """
        scores = SHARPNESS * facts.clamp(-CLIP_STDS, CLIP_STDS)[..., None] * self.signs
        weights = self.shares @ (scores.exp() * self.signs.abs())
        said = weights / weights.sum(dim=-1, keepdim=True)
        return said.float().lerp(self.spare / self.spare.sum().clamp_min(1), self._spare_share)

    def loss(self, word_weights: torch.Tensor, facts: torch.Tensor) -> torch.Tensor:
        """How far the words are from the facts. Of the spare words, only their total counts."""
        return divergence(self._pooled(word_weights), self._pooled(self.targets(facts)))

    def teach(self, adapter: Adapter, states: torch.Tensor, facts: torch.Tensor, seed: int) -> None:
        """Train the adapter in place to say these states' facts. It takes seconds."""
        optimizer = torch.optim.Adam(adapter.parameters(), lr=_LEARNING_RATE)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, _STEPS)
        device = adapter.basis.device
        states, targets = states.to(device), self.targets(facts.to(device))
        batches = np.random.default_rng(seed).integers(len(states), size=(_STEPS, _BATCH))
        for rows in torch.from_numpy(batches).to(device):
            optimizer.zero_grad()
            divergence(adapter.scores(states[rows]).softmax(-1), targets[rows]).backward()
            optimizer.step()
            schedule.step()
        optimizer.zero_grad()

    def _pooled(self, weights: torch.Tensor) -> torch.Tensor:
        spare = weights * self.spare
        return torch.cat([weights - spare, spare.sum(-1, keepdim=True)], dim=-1)


def divergence(word_weights: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    """The mean KL divergence of a token's weights from its target."""
    logs = word_weights.clamp_min(1e-20).log()
    return (torch.xlogy(targets, targets) - targets * logs).sum(dim=-1).mean()


def why_not_grounded(
    settings: Finetune, facts: Mapping[str, Fact], words: Sequence[str], hidden: int
) -> str | None:
    """What rules grounding out, if anything. A user's own table of facts must fit the words."""
    said = [word for fact in facts.values() for word in (*fact.high, *fact.low)]
    missing = [word for word in said if word not in words]
    if settings.facts is not None:
        lacking = ", ".join(missing)
        require(not missing, f"--finetune.facts has words that the tokens lack: {lacking}.")
        is_whole = all(f.high and f.low and isinstance(f.measure, str) for f in facts.values())
        require(
            is_whole and len(set(said)) == len(said),
            "Each fact in --finetune.facts needs a named measure, and its own high and low words.",
        )
    if settings.method == "free":
        return "free vectors have no words"
    if hidden == 1:
        return "a state of one number cannot hold the facts"
    return "these words have no table of facts in --finetune.facts" if missing else None
