import math

import pytest
import torch
from torch import nn

import softtape as st
from softtape.llm.local.prefix_cache import PrefixCachedLM
from softtape_adapter.adapter import Adapter
from softtape_adapter.probe import Probe
from softtape_adapter.tasks import DecisionTask, distillation, weighted_signs
from softtape_adapter.words import MARKET_WORDS
from tests.markets import market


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
    assert weighted_signs(logits, torch.tensor([-30.0, 10.0])) == pytest.approx(weighted)
    soft = (0.5 * math.log(4 / 3) + 0.5 * math.log(4) + math.log(2)) / 2
    assert distillation(logits, torch.zeros(2)) == pytest.approx(soft)
    task = DecisionTask(exposure_penalty=7, fixed_scale=False)
    assert task.loss(logits, torch.zeros(2)) == pytest.approx(soft + 7 * 0.125**2)


def test_a_loss_at_a_fixed_scale_ignores_the_size_of_the_logits():
    logits, forecasts = torch.tensor([2, -2, 2, 2.0]), torch.tensor([1, -1, 2, 0.0])
    found = DecisionTask(exposure_penalty=0).loss(logits / 7, forecasts)
    assert found == pytest.approx(distillation(logits, forecasts).item(), rel=1e-4)


def test_the_probe_finds_a_planted_direction_and_ignores_the_drift():
    states = 3 + torch.randn(8000, 6) * torch.arange(1, 7)
    signal = states[:, 0] - 0.5 * states[:, 1]
    returns = 500 + signal + torch.randn(8000)
    probe = Probe(6)
    probe.fit(states[:6000], returns[:6000], states[6000:], returns[6000:])
    forecasts = probe(states[:6000])
    assert torch.corrcoef(torch.stack([forecasts, signal[:6000]]))[0, 1] > 0.99
    assert (forecasts.mean().item(), forecasts.std().item()) == pytest.approx((0, 1), abs=1e-3)


def new_module(model, see, **finetune):
    finetune = {"batch_size": 6, "grounding": 0, "objective": "returns"} | finetune
    data = st.AdapterDataModule(
        market(2, 8), encoder=lambda p: p[:, -1], finetune=finetune, interval=60, see=see
    )
    module = st.AdapterModule(data, model)
    nn.init.normal_(module.channel.adapter.up.weight)
    return module, data.batch(0)


@pytest.mark.parametrize("micro_batch", [None, 4, 1])
@pytest.mark.parametrize("see", ["none", "text"])
def test_micro_batches_give_the_gradient_of_one_plain_pass_for_each_example(
    tiny_model, see, micro_batch
):
    module, batch = new_module(tiny_model("llama"), see, micro_batch=micro_batch)
    adapter, task = module.channel.adapter, DecisionTask(weighted_signs, "labels", 7)
    ours, tokens = module(batch, [task])["loss"], adapter(batch.states).embeddings
    each = zip(batch.prompts, tokens, strict=True)
    logits = [PrefixCachedLM(tiny_model("llama")).logits([p], own[None]) for p, own in each]
    plain = task.loss(torch.cat(logits) - module.channel.offset, batch.labels)
    gradients = [torch.autograd.grad(loss, list(adapter.parameters())) for loss in (ours, plain)]
    torch.testing.assert_close(ours, plain, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-3)


def test_a_whole_step_fetches_no_number_from_the_device(tiny_model, monkeypatch):
    """On a GPU, each fetch would make the host wait. tests/test_gpu.py asks CUDA itself."""
    module, batch = new_module(tiny_model("llama"), "none", grounding=1)
    module(batch, [DecisionTask()])  # This fills the model's cache.
    monkeypatch.setattr(module._model, "_pass", lambda prompts, _, tokens: tokens.sum((1, 2)))
    for name in ("item", "tolist", "numpy", "__float__", "__bool__"):
        monkeypatch.setattr(torch.Tensor, name, None)
    module(batch, [DecisionTask()])["loss"].backward()
    monkeypatch.undo()
    assert module.channel.adapter.down.weight.grad.abs().max() > 0
