"""The reading test, on stand-ins whose skill is known."""

from collections import defaultdict

import numpy as np
import pytest
from scipy.stats import binom, mannwhitneyu, norm

from softtape.agent.policies import ModelPolicy
from softtape.agent.settings import AgentSettings
from softtape.llm.prompt import Answer
from softtape.probes.intervals import DateResampler
from softtape.probes.questions import QUESTIONS
from softtape.probes.reading import _accuracy, _auc, quick_reading
from softtape.prompts.builder import ViewSettings
from softtape_adapter.facts import FACTS
from softtape_adapter.wordings import draw_question
from tests.markets import market


class Literate:
    """Answers every question by the last change since the open that the price text shows."""

    def __init__(self, answer):
        self.answer = answer

    def decide(self, prompts, **_):
        return [self.answer(float(prompt.history.split()[-1])) for prompt in prompts]


def reading(answer, seed=0, count=48):
    prompts = ViewSettings(see="text").prompts()
    policy = ModelPolicy(model=Literate(answer), prompts=prompts, settings=AgentSettings())
    return quick_reading(policy, market(6, 30), model="stand-in", count=count, seed=seed)


def test_auc_matches_mann_and_whitney_with_ties():
    rng = np.random.default_rng(0)
    holds = rng.random(60) < 0.4
    scores = (holds + rng.normal(size=60)).round()
    dates = DateResampler(np.arange(60), seed=0, draws=1)
    expected = mannwhitneyu(scores[holds], scores[~holds]).statistic / holds.sum() / (~holds).sum()
    assert _auc(scores, holds, dates)[0] == pytest.approx(expected)


def test_a_reader_of_one_fact_scores_on_it_and_not_once_inputs_are_swapped():
    found = reading(lambda change: Answer(logit=change - 50))  # An offset does not matter.
    assert found.facts["day_direction"].auc.mean == 1
    assert found.facts["day_direction"].swapped.mean == pytest.approx(0.5, abs=0.06)
    assert found.facts["volatility"].auc.low < 0.5 < found.facts["volatility"].auc.high
    assert found.better_than_a_coin


def test_parsed_replies_count_and_failed_ones_are_left_out():
    found = reading(lambda c: Answer(is_long=c > 0) if abs(c) > 1 else Answer(failure="unclear"))
    assert (found.facts["day_direction"].auc.mean, found.failed_answers > 0) == (1, True)
    assert not reading(lambda change: Answer(failure="down")).better_than_a_coin


def test_a_model_that_cannot_read_seldom_passes():
    found = [reading(lambda c: Answer(logit=np.sin(1e4 * c)), seed) for seed in range(20)]
    assert sum(each.better_than_a_coin for each in found) <= 3
    assert "was not shown to read" in reading(lambda change: Answer(logit=1.0)).sentence()


def test_a_faint_lean_is_no_reading_however_sure_it_is():
    noise = np.random.default_rng(0)
    found = reading(lambda c: Answer(logit=np.sign(c) + noise.normal(scale=8)), count=720)
    auc = found.facts["day_direction"].auc
    assert auc.mean == pytest.approx(norm.cdf(2 / (8 * 2**0.5)), abs=0.02)  # 0.57
    assert auc.low > 0.53
    assert not found.better_than_a_coin


class RandomWeights:
    """Responds strongly to its input, by a slope that is drawn for each word of an answer."""

    def __init__(self, seed):
        self.slopes = defaultdict(np.random.default_rng(seed).normal)

    def decide(self, prompts, **_):
        first, second = (self.slopes[word] for word in prompts[0].answers)
        return [Answer(logit=(first - second) * float(p.history.split()[-1])) for p in prompts]


def test_a_model_that_responds_in_random_directions_passes_once_in_twenty_at_most():
    prompts, days, passes = ViewSettings(see="text").prompts(), market(6, 30), 0
    for seed in range(100):
        policy = ModelPolicy(model=RandomWeights(seed), prompts=prompts, settings=AgentSettings())
        passes += quick_reading(policy, days, model="", count=24, seed=seed).better_than_a_coin
    assert passes <= binom.ppf(0.95, 100, 0.05)


def test_accuracy_takes_a_habit_off_by_the_median():
    holds, dates = np.array([0, 0, 1, 0, 1, 1], bool), DateResampler(np.arange(6), seed=0, draws=1)
    assert _accuracy(50.0 + np.arange(6), holds, dates)[0] == pytest.approx(4 / 6)


def test_no_scored_answer_is_used_twice_or_is_met_in_training():
    answers = [word for asked in QUESTIONS["scored"].values() for q in asked for word in q[1:]]
    rng = np.random.default_rng(0)
    met = {word for _ in range(3000) for word in draw_question(rng)[1][1:]}
    met |= {word for fact in FACTS.values() for word in (*fact.high, *fact.low)}
    assert len(set(answers) - met) == len(answers) == 60
