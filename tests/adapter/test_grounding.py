import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from softtape.probes.questions import QUESTIONS
from softtape_adapter.adapter import Adapter
from softtape_adapter.facts import FACTS, Fact, measure_facts
from softtape_adapter.grounding import Grounding, divergence
from softtape_adapter.words import MARKET_WORDS, STANCE_WORDS
from tests.encoder.paths import random_prices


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
    grounding = Grounding(facts, ["up", "down", "top", "low", "x"], 1)
    weights = np.array([np.exp(2), np.exp(-2), 0.5 * np.exp(-5), 0.5 * np.exp(5), 0])
    assert_allclose(
        grounding.targets(torch.tensor([[1, -9.0]]))[0, 0],
        0.85 * weights / weights.sum() + [0, 0, 0, 0, 0.15],
        1e-6,
    )


@pytest.mark.parametrize("tokens", [1, 2, 4, 7])
def test_every_token_has_a_fact_and_every_fact_a_token(tokens):
    targets = Grounding(FACTS, MARKET_WORDS, tokens).targets(torch.zeros(1, 5))[0]
    spoken = {word for word, weight in zip(MARKET_WORDS, targets.sum(0), strict=True) if weight}
    assert spoken - set(STANCE_WORDS) == {
        word for fact in FACTS.values() for word in (*fact.high, *fact.low)
    }
    assert_allclose(targets.sum(-1), 1, 1e-6)


def test_grounding_teaches_an_adapter_the_words_for_states_that_it_never_met():
    torch.manual_seed(0)
    states, grounding = torch.randn(3000, 8), Grounding(FACTS, MARKET_WORDS, 2)
    targets = grounding.targets(states[:, :5])
    adapter = Adapter(width=8, basis=torch.eye(92), tokens=2, rank=8)
    before = divergence(adapter(states[2500:])[1], targets[2500:])
    grounding.teach(adapter, states[:2500], states[:2500, :5], seed=0)
    assert divergence(adapter(states[2500:])[1], targets[2500:]) < before / 40


def test_the_loss_is_the_words_divergence_with_the_spare_words_as_one():
    grounding = Grounding(FACTS, MARKET_WORDS, 2)
    facts = torch.randn(4, 5, generator=torch.Generator().manual_seed(0))
    true, even = grounding.targets(facts), torch.full((4, 2, 92), 1 / 92)
    assert grounding.loss(true, facts) == pytest.approx(0, abs=1e-6)
    said = true[..., grounding.spare == 0]  # There are 28 spare words.
    expected = torch.xlogy(said, 92 * said).sum(-1).mean() + 0.15 * np.log(0.15 * 92 / 28)
    assert grounding.loss(even, facts) == pytest.approx(expected.item(), 1e-4)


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
