"""The start of an adapter with signed word weights. It takes seconds, and no pass of the model.

A softmax lets one fact crowd out the others in its token. Signed weights are linear in the facts,
so each fact speaks in both tokens at its own strength: "rising" gains what "falling" loses.
"""

from collections.abc import Callable, Mapping, Sequence

import torch

from softtape_adapter.adapter import Adapter
from softtape_adapter.facts import FACTS, Fact
from softtape_adapter.probe import Probe
from softtape_adapter.wordings import answer_pairs

# A token's usual distance from the even mix of the words, in a single word's distances from it.
LOUDNESS = 1.5
# The size of the bottleneck's other units, which start silent, beside a fact's.
_OTHER_UNITS = 0.05
_RIDGE = 1e-3
_STEPS, _LEARNING_RATE, _PULL = 200, 0.02, 0.3


@torch.no_grad()
def start_signed(
    adapter: Adapter,
    states: torch.Tensor,
    values: torch.Tensor,
    *,
    facts: Mapping[str, Fact],
    probe: Probe,
    words: Sequence[str],
    embed: Callable[[Sequence[str]], torch.Tensor],
) -> None:
    """Make the bottleneck's first units the facts and the probe's forecast, and say the facts.

    Args:
        adapter: A new one, whose scales are set.
        states: Of training examples, (example, hidden).
        values: Their standardised facts, (example, fact).
        facts: Their words must all be among `words`.
        probe: Forecasts the label from a state.
        words: The words that the tokens are made of.
        embed: Gives any words' embeddings in the frozen model.
    """
    inputs = ((states.to(adapter.means) - adapter.means) / adapter.stds).cpu().double()
    targets = torch.column_stack([values.clamp(-3, 3), probe(states).cpu()]).double()
    gram = inputs.T @ inputs / len(inputs) + _RIDGE * torch.eye(inputs.shape[1])
    units = torch.linalg.solve(gram, inputs.T @ targets / len(inputs)).T[
        : adapter.down.out_features
    ]
    adapter.down.weight.mul_(_OTHER_UNITS / (inputs.float() @ adapter.down.weight.cpu().T).std())
    adapter.down.weight[: len(units)] = units.float().to(adapter.down.weight)
    adapter.down.bias.zero_()

    basis = adapter.basis.cpu() - adapter.basis.cpu().mean(0)
    covariance = torch.cov(values.T).reshape(len(facts), len(facts))
    signs = torch.tensor([fact.signs(words) for fact in facts.values()], dtype=torch.float32)
    said = _aligned(signs / signs.norm(dim=1, keepdim=True), list(facts), basis, covariance, embed)
    spread = ((said @ basis) * (covariance @ said @ basis)).sum().sqrt()
    said *= LOUDNESS * basis.norm(dim=1).mean() / spread
    count = min(len(facts), len(units))
    adapter.up.weight[:, :count] = said[:count].T.repeat(adapter.tokens, 1).to(adapter.up.weight)


@torch.enable_grad()
def _aligned(
    start: torch.Tensor,
    names: Sequence[str],
    basis: torch.Tensor,
    covariance: torch.Tensor,
    embed: Callable[[Sequence[str]], torch.Tensor],
) -> torch.Tensor:
    """Each fact's weights on the words, (fact, word), turned towards the answers to its questions.

    A token's product with one answer's embedding, less its product with the opposite answer's,
    should follow the fact that the question is about, and not the other facts.
    """
    asked = [
        (n, pair) for n, name in enumerate(names) if name in FACTS for pair in answer_pairs(name)
    ]
    if not asked:
        return start
    about = torch.tensor([number for number, _ in asked])
    highs, lows = (embed([pair[side] for _, pair in asked]) for side in (0, 1))
    towards = basis @ (highs - lows).T  # (word, question)
    said = start.clone().requires_grad_()
    optimizer = torch.optim.Adam([said], lr=_LEARNING_RATE)
    for _ in range(_STEPS):
        unit = said / said.norm(dim=1, keepdim=True)
        slopes = unit @ towards  # (fact, question)
        with_facts = covariance @ slopes
        spreads = (slopes * with_facts).sum(dim=0).clamp_min(1e-12).sqrt()
        correlations = with_facts[about, torch.arange(len(about))] / spreads
        optimizer.zero_grad()
        (_PULL * (unit - start).square().sum(dim=1).mean() - correlations.mean()).backward()
        optimizer.step()
    return (said / said.norm(dim=1, keepdim=True)).detach()
