import math

import pytest
import torch
from torch import nn

from softtape_adapter.adapter import Adapter
from softtape_adapter.finetuning import Finetuning
from softtape_adapter.objectives import Distillation, Examples, WeightedReturns, exposure_penalty
from softtape_adapter.probe import Probe
from softtape_adapter.words import MARKET_WORDS


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_there_are_92_different_words():
    assert len(set(MARKET_WORDS)) == len(MARKET_WORDS) == 92


@pytest.mark.parametrize("free", [False, True])
def test_tokens_start_as_the_even_mix(free):
    basis = torch.randn(92, 8)
    tokens, _ = Adapter(width=5, basis=basis, tokens=2, rank=4, free=free)(torch.randn(3, 5))
    torch.testing.assert_close(tokens, basis.mean(0).expand(3, 2, 8))


def test_a_token_is_a_convex_mix_of_the_words():
    adapter = Adapter(width=5, basis=torch.eye(6), tokens=2, rank=4)
    nn.init.normal_(adapter.up.weight)
    tokens, word_weights = adapter(torch.randn(3, 5))
    torch.testing.assert_close(tokens, word_weights)
    assert tokens.min() >= 0
    assert tokens.std() > 0.1
    torch.testing.assert_close(tokens.sum(-1), torch.ones(3, 2))


def test_objectives_by_arithmetic():
    logits = torch.tensor([math.log(3), 0.0])  # probabilities 3/4 and 1/2
    weighted = (30 * math.log(4) + 10 * math.log(2)) / 40
    assert WeightedReturns().loss(logits, None, torch.tensor([-30.0, 10.0])) == pytest.approx(
        weighted
    )
    soft = (0.5 * math.log(4 / 3) + 0.5 * math.log(4) + math.log(2)) / 2
    assert Distillation().loss(logits, None, torch.zeros(2)) == pytest.approx(soft)
    assert exposure_penalty(logits) == pytest.approx(0.125**2)


def test_the_probe_finds_a_planted_direction_and_ignores_the_drift():
    states = 3 + torch.randn(8000, 6) * torch.arange(1, 7)
    signal = states[:, 0] - 0.5 * states[:, 1]
    returns = 5 + signal + torch.randn(8000)
    probe = Probe(6)
    probe.fit(states[:6000], returns[:6000], states[6000:], returns[6000:])
    forecasts = probe(states[:6000])
    assert torch.corrcoef(torch.stack([forecasts, signal[:6000]]))[0, 1] > 0.99
    assert (forecasts.mean().item(), forecasts.std().item()) == pytest.approx((0, 1), abs=1e-3)


@pytest.mark.parametrize("sizes", [[6], [4, 1, 1]])
def test_micro_batches_give_the_gradient_of_one_plain_pass(sizes):
    adapter, head = Adapter(width=3, basis=torch.randn(5, 4), tokens=2, rank=2), torch.randn(2, 4)
    nn.init.normal_(adapter.up.weight)

    def logit(tokens, prompts):
        return (tokens * head).tanh().sum((1, 2))

    states, returns = torch.randn(6, 3), torch.randn(6)
    module = Finetuning(
        encoder=nn.Identity(),
        adapter=adapter,
        teacher=Probe(3),
        logit=logit,
        steps=1,
        objectives=[WeightedReturns()],
        learning_rate=0,
        exposure_weight=7,
    )
    ours = module(Examples((states,), returns, [None] * len(sizes), sizes), WeightedReturns())[
        "loss"
    ]
    logits = logit(adapter(states)[0], None)
    plain = WeightedReturns().loss(logits, None, returns) + 7 * exposure_penalty(logits)
    gradients = [torch.autograd.grad(loss, list(adapter.parameters())) for loss in (ours, plain)]
    torch.testing.assert_close(ours, plain)
    torch.testing.assert_close(*gradients)
