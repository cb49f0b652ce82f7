"""Signed word weights, and the least squares that fits them.

A softmax lets one fact crowd out the others in its token. Signed weights are linear in the facts,
so each fact speaks in every token: "rising" gains what "falling" loses.

The tokens stay near one resting mix of the words, where the model's logit is almost linear in
them. So one backward pass tells how a wording would answer every example, and all the wordings
can be fitted at once. Gradient steps on the same passes learn far less.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch.nn.functional import normalize

from softtape_adapter.adapter import Adapter
from softtape_adapter.facts import FACTS, Fact
from softtape_adapter.probe import Probe
from softtape_adapter.tasks import DecisionTask, Task

# These were chosen on validation dates, with the design wordings of benchmarks/strategies.py.
# For each fact, the resting weight of each of its words in the first token and in the second.
_RESTING = {
    "shared": dict.fromkeys(FACTS, (0.15, 0.15)),
    "split": {
        "direction": (0.4, 0.0),
        "place": (0.2, 0.0),
        "day_direction": (0.2, 0.0),
        "volatility": (0.0, 0.5),
        "range": (0.0, 0.2),
    },
}
_SWING = 0.3  # the weight that one standard deviation of a fact moves among its words
_QUIETER = {"place": 0.3, "day_direction": 0.2, "range": 0.4}
_DECISION_SHARE = 0.15  # of the fit, however many other wordings a step has
_UNIT_RIDGE, _BATCH_RIDGE = 1e-3, 0.05


@torch.no_grad()
def start_signed(
    adapter: Adapter,
    states: torch.Tensor,
    values: torch.Tensor,
    *,
    facts: Mapping[str, Fact],
    probe: Probe,
    words: Sequence[str],
    resting: str = "shared",
) -> None:
    """Make the bottleneck's first units the probe's forecast and the facts, and say the facts.

    Args:
        adapter: A new one, whose scales are set.
        states: Of training examples, (example, hidden).
        values: Their standardised facts, (example, fact).
        facts: Their words must all be among `words`.
        probe: Forecasts the label from a state.
        words: The words that the tokens are made of.
        resting: Which mix of the words the tokens have on a usual day.
    """
    inputs = ((states.to(adapter.means) - adapter.means) / adapter.stds).cpu().double()
    targets = torch.column_stack([probe(states).cpu(), values.clamp(-3, 3)]).double()
    targets = targets[:, : adapter.down.out_features]
    units = _ridge(inputs, targets, _UNIT_RIDGE).T
    adapter.down.weight.zero_()[: len(units)] = units.float().to(adapter.down.weight)
    adapter.down.bias.zero_()

    signs = torch.tensor([fact.signs(words) for fact in facts.values()], dtype=torch.float32)
    sizes = torch.tensor([_SWING * _QUIETER.get(name, 1) for name in facts])
    said = (signs.T * sizes / signs.abs().sum(dim=1))[:, : len(units) - 1]
    adapter.up.weight[:, 1 : len(units)] = said.repeat(adapter.tokens, 1).to(adapter.up.weight)
    by_token = torch.tensor([_RESTING[resting][name] for name in facts]).T @ signs.abs()
    adapter.up.bias.copy_(by_token[torch.arange(adapter.tokens) % 2].flatten())
    adapter.signed = True


class Wordings(NamedTuple):
    """A prompt from each of some tasks, by its slope, with each task's targets for one batch."""

    tasks: Sequence[Task]
    targets: Sequence[torch.Tensor]
    slopes: torch.Tensor  # of each prompt's logit in the tokens, (wording, token, dimension)

    def loss(self, tokens: torch.Tensor) -> torch.Tensor:
        """The tasks' mean loss on the batch's tokens, if the model were linear."""
        return self._loss(self.slopes.flatten(1) @ (tokens - tokens.mean(0)).flatten(1).T)

    @torch.enable_grad()
    def wanted(self) -> torch.Tensor:
        """The logits, (wording, example), that lower each loss fastest from zero, standardised."""
        zeros = torch.zeros_like(torch.stack(list(self.targets)), requires_grad=True)
        (uphill,) = torch.autograd.grad(self._loss(zeros), zeros)
        centred = uphill.mean(dim=1, keepdim=True) - uphill
        return normalize(centred) * centred.shape[1] ** 0.5

    def _loss(self, logits: torch.Tensor) -> torch.Tensor:
        each = zip(self.tasks, logits, self.targets, strict=True)
        return torch.stack([task.loss(own, targets) for task, own, targets in each]).mean()


class LeastSquares(torch.optim.Optimizer):
    """Each step refits a signed adapter's last layer to all the wordings that it has been shown.

    Args:
        adapter: One that `start_signed` has started.
        facts: How many facts it says.
        ridge: The penalty on the weights' size, beside a mean squared error.
    """

    def __init__(self, adapter: Adapter, facts: int, ridge: float) -> None:
        super().__init__([adapter.up.weight], {"lr": 0.0})
        self._adapter, self._units, self._ridge = adapter, slice(1 + facts), ridge
        start = adapter.up.weight.detach()[:, self._units].clone()  # (token and word, unit)
        self.state[adapter.up.weight] = {
            "start": start,
            "gram": start.new_zeros(len(start), len(start)),
            "moments": torch.zeros_like(start),
        }

    @torch.no_grad()
    def add(self, wordings: Wordings, states: torch.Tensor) -> None:
        """Take in some wordings, whose targets are those of the examples with these `states`."""
        slopes, wanted = wordings.slopes, wordings.wanted()
        adapter = self._adapter
        in_words = (slopes @ (adapter.basis - adapter.basis.mean(0)).T).flatten(1)
        in_words = normalize(in_words)  # Only the logits' order matters.
        units = adapter.bottleneck(states)[:, self._units]
        own = self.state[adapter.up.weight]
        weighted = in_words.clone()
        if isinstance(wordings.tasks[0], DecisionTask):
            weighted[0] *= max(_DECISION_SHARE * len(in_words), 1)
        own["gram"] += weighted.T @ in_words
        own["moments"] += weighted.T @ _ridge(units - units.mean(0), wanted.T, _BATCH_RIDGE).T

    def step(self, closure: Any = None) -> Any:
        loss = closure() if closure else None
        weight = self._adapter.up.weight
        start, gram, moments = (self.state[weight][name] for name in ("start", "gram", "moments"))
        eye = torch.eye(len(gram), device=gram.device)
        ridged = gram / gram.trace().clamp_min(1) + self._ridge * eye
        # Of the facts' own words, the second part keeps what disturbs no wording. So the words
        # stay true, and another model can read them.
        parts = torch.linalg.solve_ex(ridged, torch.stack([moments, start])).result
        fitted, kept = parts / parts.norm(dim=(1, 2), keepdim=True).clamp_min(1e-12)
        both = fitted + kept
        weight.data[:, self._units] = both * start.norm().clamp_min(_SWING / 2) / both.norm()
        return loss


def _ridge(inputs: torch.Tensor, targets: torch.Tensor, penalty: float) -> torch.Tensor:
    """The coefficients, (input, target). Unlike `solve`, `solve_ex` does not wait for a GPU."""
    eye = torch.eye(inputs.shape[1], device=inputs.device)
    gram = inputs.T @ inputs / len(inputs) + penalty * eye
    return torch.linalg.solve_ex(gram, inputs.T @ targets / len(inputs)).result
