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

from softtape_adapter.adapter import Adapter
from softtape_adapter.facts import Fact
from softtape_adapter.objectives import Examples, Objective
from softtape_adapter.words import STANCE_WORDS

SHARPNESS, CLIP_STDS = 2.0, 2.5
SPARE_SHARE = 0.15
_LOGIT_RMS = 2.0
_STEPS, _BATCH, _LEARNING_RATE = 600, 512, 1e-2


class Grounding:
    """For each token, the weights on the words that the facts call for.

    Args:
        facts: Their words must all be among `words`. A token that none names repeats one.
        scales: Each fact's mean and standard deviation on training dates.
    """

    def __init__(
        self,
        facts: Mapping[str, Fact],
        scales: Mapping[str, Sequence[float]],
        words: Sequence[str],
        tokens: int,
    ) -> None:
        self.facts = facts
        self._means, self._stds = np.array([scales[name] for name in facts]).T
        self.signs = np.array([fact.signs(words) for fact in facts.values()])  # (fact, word)
        unsaid = ~self.signs.any(axis=0)
        stance = unsaid & np.isin(words, STANCE_WORDS)
        self.spare = torch.from_numpy(stance if stance.any() else unsaid)  # (word,)
        self._holds = np.zeros((tokens, len(facts)))
        for turn, fact in enumerate(facts.values()):
            self._holds[(turn if fact.token is None else fact.token) % tokens, turn] = fact.share
        for token in np.flatnonzero(~self._holds.any(axis=1)):
            self._holds[token, token % len(facts)] = 1

    def standardised(self, values: np.ndarray) -> np.ndarray:
        """From the facts' values, (example, fact)."""
        return ((values - self._means) / self._stds).clip(-CLIP_STDS, CLIP_STDS)

    def targets(self, values: np.ndarray) -> torch.Tensor:
        """(example, fact) -> (example, token, word). A token speaks most of its clearest fact."""
        scores = SHARPNESS * self.standardised(values)[..., None] * self.signs
        weights = self._holds @ (np.exp(scores) * np.abs(self.signs))
        said = torch.tensor(weights / weights.sum(axis=-1, keepdims=True), dtype=torch.float32)
        return said.lerp(self.spare / self.spare.sum(), SPARE_SHARE) if self.spare.any() else said

    def pooled(self, weights: torch.Tensor) -> torch.Tensor:
        """(..., word) with the spare words as one, so that only their total is held to a target."""
        spare = self.spare.to(weights.device)
        return torch.cat([weights * ~spare, (weights * spare).sum(-1, keepdim=True)], dim=-1)


def grounding_loss(word_weights: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    """The mean KL divergence of a token's weights from its target."""
    logs = word_weights.clamp_min(1e-20).log()
    return (torch.xlogy(targets, targets) - targets * logs).sum(dim=-1).mean()


class Grounded:
    """Another objective, with the grounding loss added so that the words stay true.

    That objective sees the logits at a fixed scale. Only their order and sign make a decision, and
    bending the words until the model's logits were as large as the labels' would cost their truth.
    """

    def __init__(self, objective: Objective, grounding: Grounding, weight: float) -> None:
        self._objective, self._grounding, self._weight = objective, grounding, weight

    def targets(self, batch: Examples, forecasts: torch.Tensor) -> torch.Tensor:
        facts = self._grounding.facts.values()
        values = np.array([[fact.of(day[None])[0] for fact in facts] for day in batch.prices])
        words = self._grounding.targets(values).flatten(1).to(forecasts.device)
        return torch.column_stack([self._objective.targets(batch, forecasts), words])

    def loss(
        self, logits: torch.Tensor, word_weights: torch.Tensor | None, targets: torch.Tensor
    ) -> torch.Tensor:
        assert word_weights is not None
        own, words = targets.tensor_split([-word_weights[0].numel()], dim=1)
        scaled = _LOGIT_RMS * logits / (logits.square().mean() + 1e-6).sqrt()
        fit = self._objective.loss(scaled, word_weights, own.squeeze(1))
        said, true = map(self._grounding.pooled, (word_weights, words.view_as(word_weights)))
        return fit + self._weight * grounding_loss(said, true)


def ground(adapter: Adapter, states: torch.Tensor, targets: torch.Tensor, seed: int) -> None:
    """Train the adapter in place to give the `targets` for the `states`. It takes seconds."""
    optimizer = torch.optim.Adam(adapter.parameters(), lr=_LEARNING_RATE)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, _STEPS)
    device = adapter.basis.device
    states, targets = states.to(device), targets.to(device)
    batches = np.random.default_rng(seed).integers(len(states), size=(_STEPS, _BATCH))
    for rows in torch.from_numpy(batches).to(device):
        optimizer.zero_grad()
        grounding_loss(adapter.scores(states[rows]).softmax(-1), targets[rows]).backward()
        optimizer.step()
        schedule.step()
    optimizer.zero_grad()
