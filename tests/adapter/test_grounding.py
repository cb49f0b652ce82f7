import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from softtape.probes.questions import QUESTIONS
from softtape_adapter.adapter import Adapter
from softtape_adapter.facts import FACTS, Fact, measure_facts
from softtape_adapter.grounding import Grounded, Grounding, ground, grounding_loss
from softtape_adapter.objectives import Distillation, Examples
from softtape_adapter.words import MARKET_WORDS, STANCE_WORDS
from tests.encoder.paths import random_prices

UNIT = dict.fromkeys(FACTS, (0, 1))


@pytest.mark.parametrize("end", [10, 100])
def test_the_facts_match_a_plain_computation_and_read_no_later_minute(end):
    prices = random_prices(2, 120)
    day = np.log(prices[1, :end])
    returns = np.diff([day[0, 0], *day[:, 3]])
    recent, high, low = returns[-30:], day[:, 1].max(), day[:, 2].min()
    expected = [recent.sum(), np.log(recent.std()), 2 * (day[-1, 3] - low) / (high - low) - 1]
    expected += [returns.sum(), np.log(high - low)]
    prices[:, end:] = np.nan
    assert_allclose(measure_facts(FACTS, prices, np.array([1]), np.array([end]))[0], expected, 1e-2)


def test_a_target_is_the_softmax_of_twice_the_clipped_facts():
    facts = {
        "a": Fact("return", 5, ["up"], ["down"]),
        "b": Fact("place", 5, ["top"], ["low"], 0, 0.5),
    }
    grounding = Grounding(facts, {"a": (1, 2), "b": (0, 1)}, ["up", "down", "top", "low", "x"], 1)
    weights = np.array([np.exp(2), np.exp(-2), 0.5 * np.exp(-5), 0.5 * np.exp(5), 0])
    assert_allclose(
        grounding.targets(np.array([[3, -9]]))[0, 0],
        0.85 * weights / weights.sum() + [0, 0, 0, 0, 0.15],
        1e-6,
    )


@pytest.mark.parametrize("tokens", [1, 2, 4, 7])
def test_every_token_has_a_fact_and_every_fact_a_token(tokens):
    targets = Grounding(FACTS, UNIT, MARKET_WORDS, tokens).targets(np.zeros((1, 5)))[0]
    spoken = {word for word, weight in zip(MARKET_WORDS, targets.sum(0), strict=True) if weight}
    assert spoken - set(STANCE_WORDS) == {
        word for fact in FACTS.values() for word in (*fact.high, *fact.low)
    }
    assert_allclose(targets.sum(-1), 1, 1e-6)


def test_grounding_teaches_an_adapter_the_words_for_states_that_it_never_met():
    torch.manual_seed(0)
    states, grounding = torch.randn(3000, 8), Grounding(FACTS, UNIT, MARKET_WORDS, 2)
    targets = grounding.targets(states[:, :5].numpy())
    adapter = Adapter(width=8, basis=torch.eye(92), tokens=2, rank=8)
    before = grounding_loss(adapter(states[2500:])[1], targets[2500:])
    ground(adapter, states[:2500], targets[:2500], seed=0)
    assert grounding_loss(adapter(states[2500:])[1], targets[2500:]) < before / 40


def test_the_grounded_loss_ignores_the_logits_scale_and_adds_the_words_divergence():
    grounding, prices = Grounding(FACTS, UNIT, MARKET_WORDS, 2), list(random_prices(4, 40))
    objective, forecasts = Grounded(Distillation(), grounding, 0.5), torch.tensor([1, -1, 2, 0.0])
    targets = objective.targets(Examples((), forecasts, [], [], prices), forecasts)
    true, even = targets[:, 1:].view(4, 2, 92), torch.full((4, 2, 92), 1 / 92)
    logits = torch.tensor([2, -2, 2, 2.0])
    plain = Distillation().loss(logits, None, forecasts).item()
    assert objective.loss(logits / 7, true, targets) == pytest.approx(plain, rel=1e-4)
    said = true[..., ~grounding.spare]  # The 28 spare words count as one.
    divergence = torch.xlogy(said, 92 * said).sum(-1).mean() + 0.15 * np.log(0.15 * 92 / 28)
    assert objective.loss(logits, even, targets) == pytest.approx(
        plain + 0.5 * divergence.item(), 1e-4
    )


@pytest.mark.parametrize("name", FACTS)
def test_scored_questions_use_no_grounded_word_and_name_both_answers_first(name):
    grounded = {word for fact in FACTS.values() for word in (*fact.high, *fact.low)}
    for questions in (QUESTIONS["design"][name], QUESTIONS["scored"][name]):
        high_first = [
            q.text.rfind(f" {q.high.lower()}") < q.text.rfind(f" {q.low.lower()}")
            for q in questions
        ]
        assert (len(questions), sum(high_first)) == (6, 3)
    assert not {answer.lower() for q in QUESTIONS["scored"][name] for answer in q[1:]} & grounded
    assert not set(QUESTIONS["scored"][name]) & set(QUESTIONS["design"][name])
