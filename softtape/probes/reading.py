"""The reading test: does a model's answer to a question follow the fact that its input holds?

A score is the AUC of the difference between two answers' logits, which needs no offset. It is the
chance that a case where the fact is above its usual level gets the higher logit.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import product
from typing import Any

import numpy as np

from softtape import progress
from softtape.agent.policies import ModelPolicy, Shown
from softtape.audit.estimates import Estimate
from softtape.data.panel import Panel
from softtape.errors import AlikeAnswers, SofttapeError, require, warn
from softtape.llm.prompt import Answer
from softtape.probes.intervals import DateResampler
from softtape.probes.questions import QUESTIONS, Question
from softtape.prompts.observation import DaySample, Observation
from softtape_adapter.facts import FACTS, Fact, measure_facts
from softtape_adapter.wordings import in_one_word

_USUAL_LEVEL_EXAMPLES = 2000
_SWAPS = 20
_AT_ONCE = 32
_LEVEL, _FLIPS = 0.05, 20_000
_LEAST_AUC = 0.6  # With enough decisions, even random weights are significantly above 0.5.
_QUICK_FACTS, _QUICK_WORDINGS = ("direction", "volatility", "place", "day_direction"), 2
QUICK_DECISIONS = 24
QUICK_QUESTIONS = len(_QUICK_FACTS) * _QUICK_WORDINGS  # about each decision of the quick check


@dataclass(frozen=True, kw_only=True)
class FactReading:
    auc: Estimate
    """The mean over the questions. 0.5 is a coin."""
    accuracy: Estimate
    """The share of right answers, with each question's median logit as its offset."""
    swapped: Estimate
    """The AUC with the inputs swapped between decisions, where nothing can be read."""
    words: Estimate | None
    """How well a channel's own word weights follow the fact, with no model."""
    no_layers: Estimate | None
    """The AUC of the soft tokens' dot product with the answers' embeddings, with no model layer."""
    questions: Mapping[str, float | None]
    """Each question's AUC."""


@dataclass(frozen=True, kw_only=True)
class Reading:
    """Intervals are 95%, from resampling the decisions' dates."""

    model: str
    input: str
    decisions: int
    failed_answers: int
    facts: Mapping[str, FactReading]
    mean: Estimate
    better_than_a_coin: bool
    """Whether some fact's AUC is 0.6 or more, and not by the luck of the dates or the wordings."""

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def sentence(self) -> str:
        scores = ", ".join(
            f"{name.replace('_', ' ')} {fact.auc.mean:.2f}"
            for name, fact in self.facts.items()
            if fact.auc.mean is not None
        )
        found = f"AUC on {self.decisions} decisions, where 0.5 is a coin: {scores or 'none'}."
        if self.better_than_a_coin:
            return f"The model reads its {self.input}. {found}"
        return (
            f"The model was not shown to read its {self.input}, since chance could explain its "
            "answers or they are too weak. So its verdict may say nothing of what it would do with "
            f"prices that it could read. {found}"
        )


def quick_reading(
    policy: ModelPolicy, days: Panel, *, model: str, count: int, seed: int
) -> Reading:
    """The small check that goes with a verdict. A fact's usual level is that of the days played."""
    facts = {name: FACTS[name] for name in _QUICK_FACTS}
    questions = {name: QUESTIONS["scored"][name][:_QUICK_WORDINGS] for name in facts}
    return reading_test(policy, facts, questions, days, days, model=model, count=count, seed=seed)


def reading_test(
    policy: ModelPolicy,
    facts: Mapping[str, Fact],
    questions: Mapping[str, Sequence[Question]],
    train: Panel,
    test: Panel,
    *,
    model: str,
    count: int,
    seed: int,
    draws: int = 2000,
    embed: Callable[[Sequence[str]], Any] | None = None,
) -> Reading:
    """Ask about `count` decisions of `test`. A fact holds when it is above its mean on `train`.

    `embed` gives words' input embeddings in the model, for the control with no layers.
    """
    interval = policy.prompts.interval
    usual = _sample(train, facts, interval, _USUAL_LEVEL_EXAMPLES, seed)[2].mean(axis=0)
    dates, observations, values = _sample(test, facts, interval, count, seed)
    shown = [policy.show(seen) for seen in observations]
    asked = [question for name in facts for question in questions[name]]
    logits = _ask(policy, observations, shown, asked)
    resampler = DateResampler(dates, seed=seed, draws=draws)
    rng = np.random.default_rng(seed)
    swaps = [rng.permutation(count) for _ in range(_SWAPS)]

    readings, aucs, leans = {}, [], defaultdict[frozenset[str], float](float)
    for name, holds in zip(facts, (values > usual).T, strict=True):
        own = [logits[question] for question in questions[name]]
        each = np.array([_auc(scores, holds, resampler) for scores in own])  # (question, draw)
        # A prompt differs from the next in its input alone, so swapping inputs swaps the logits.
        swapped = [_auc(scores[swap], holds, resampler) for scores in own for swap in swaps]
        said = _said(policy, shown, name)
        unread = [_auc(row, holds, resampler) for row in _products(shown, questions[name], embed)]
        right = np.array([_accuracy(scores, holds, resampler) for scores in own])
        aucs.append(_mean_of_known(each))
        for question, auc in zip(questions[name], np.nan_to_num(each[:, 0], nan=0.5), strict=True):
            leans[frozenset((question.high, question.low))] += auc - 0.5
        readings[name] = FactReading(
            auc=resampler.estimate(aucs[-1]),
            accuracy=resampler.estimate(_mean_of_known(right)),
            no_layers=resampler.estimate(_mean_of_known(np.array(unread))) if unread else None,
            swapped=resampler.estimate(_mean_of_known(np.array(swapped))),
            words=None if said is None else resampler.estimate(_auc(said, holds, resampler)),
            questions={
                question.text: float(auc) if np.isfinite(auc) else None
                for question, auc in zip(questions[name], each[:, 0], strict=True)
            },
        )
    drawn = np.nan_to_num(aucs, nan=0.5)  # The first draw is the sample itself.
    lows = np.quantile(drawn, _LEVEL / len(facts), axis=1)
    is_clear = ((lows > 0.5) & (drawn[:, 0] >= _LEAST_AUC)).any()
    return Reading(
        model=model,
        input=_input_in_words(policy),
        decisions=count,
        failed_answers=sum(int(np.isnan(scores).sum()) for scores in logits.values()),
        facts=readings,
        mean=resampler.estimate(_mean_of_known(np.array(aucs))),
        better_than_a_coin=bool(is_clear and _agree(np.array(list(leans.values())), rng)),
    )


def _sample(
    panel: Panel, facts: Mapping[str, Fact], interval: int, count: int, seed: int
) -> tuple[np.ndarray, list[Observation], np.ndarray]:
    """Some decisions' dates, their observations in batches, and the facts, (decision, fact)."""
    rows, sample = DaySample.draw(panel, interval, count, seed)
    places, observations = zip(*sample.batches(_AT_ONCE), strict=True)
    order = np.concatenate(places)
    try:
        values = measure_facts(facts, sample.prices, order, sample.ends[order])
    except ValueError as error:
        raise SofttapeError(f"A measure must give one number a stock-day: {error}") from error
    require(np.isfinite(values).all(), "A fact's measure gave a number that is not finite.")
    return panel.dates[rows[order]], list(observations), values


def _ask(
    policy: ModelPolicy,
    observations: list[Observation],
    shown: list[Shown],
    questions: list[Question],
) -> dict[Question, np.ndarray]:
    """Each question's logits. The order lets the model keep what consecutive prompts share."""
    logits: dict[Question, list[float]] = {question: [] for question in questions}
    batches = list(zip(observations, shown, strict=True))
    turns = list(product(logits, batches))
    if policy.prompts.see != "none":
        turns = [(question, batch) for batch in batches for question in logits]
    with progress.bar("Reading test", len(logits) * sum(map(len, observations))) as advance:
        for question, (seen, given) in turns:
            text, answers = in_one_word(question.text), (question.high, question.low)
            prompts = policy.prompts.ask(text, seen, given.pictures, given.told)
            asked = [replace(prompt, answers=answers) for prompt in prompts]
            try:
                logits[question] += map(_score, policy.model.decide(asked, tokens=given.tokens))
            except AlikeAnswers as error:
                warn(f"{error} That question is left out.")
                logits[question] += [np.nan] * len(seen)
            advance(len(seen))
    return {question: np.array(scores) for question, scores in logits.items()}


def _score(answer: Answer) -> float:
    """A reply without log-probabilities counts as a sure one."""
    if answer.logit is not None:
        return answer.logit
    return np.nan if answer.is_long is None else (np.inf if answer.is_long else -np.inf)


def _said(policy: ModelPolicy, shown: list[Shown], name: str) -> np.ndarray | None:
    """The weight on the fact's high words, less that on its low ones."""
    weights = [given.word_weights for given in shown if given.word_weights is not None]
    fact = (FACTS | policy.channel.config.facts).get(name) if policy.channel else None
    if not (weights and fact and policy.channel):
        return None
    signs = fact.signs(policy.channel.words)
    return np.concatenate(weights).sum(axis=1) @ signs if any(signs) else None


def _products(
    shown: list[Shown], questions: Sequence[Question], embed: Callable[..., Any] | None
) -> list[np.ndarray]:
    """For each question, the tokens' sum times the difference of its answers' embeddings."""
    if embed is None or shown[0].tokens is None:
        return []
    tokens = np.concatenate([given.tokens.sum(dim=1).float().cpu().numpy() for given in shown])
    return [tokens @ np.subtract(*embed([each.high, each.low]).numpy()) for each in questions]


def _agree(leans: np.ndarray, rng: np.random.Generator) -> bool:
    """Whether the pairs of answers lean the right way together, by a test that flips their signs.

    A model with random weights also responds to its input, but each pair is as likely to lean the
    wrong way. Four pairs or fewer could never pass, and are not tested.
    """
    if 0.5 ** len(leans) > _LEVEL:
        return True
    flipped = rng.choice([-1, 1], (_FLIPS, len(leans))) @ leans
    return bool(np.mean(flipped >= leans.sum() - 1e-9) <= _LEVEL)


def _accuracy(scores: np.ndarray, holds: np.ndarray, resampler: DateResampler) -> np.ndarray:
    """For each draw of the dates. A reply without log-probabilities takes no offset."""
    known, finite = ~np.isnan(scores), scores[np.isfinite(scores)]
    is_right = (scores > (np.median(finite) if len(finite) else 0)) == holds
    shares = resampler.means(np.column_stack([is_right & known, known]))
    with np.errstate(invalid="ignore"):
        return shares[:, 0] / shares[:, 1]


def _auc(scores: np.ndarray, holds: np.ndarray, resampler: DateResampler) -> np.ndarray:
    """For each draw of the dates. A tie counts half, and a failed answer not at all."""
    high, low = (np.flatnonzero(side & ~np.isnan(scores)) for side in (holds, ~holds))
    wins = (scores[high, None] > scores[low]) + 0.5 * (scores[high, None] == scores[low])
    above, below = (resampler.weights[:, resampler.index[side]] for side in (high, low))
    with np.errstate(invalid="ignore"):
        return ((above @ wins) * below).sum(axis=1) / (above.sum(axis=1) * below.sum(axis=1))


def _mean_of_known(aucs: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return np.nansum(aucs, axis=0) / np.isfinite(aucs).sum(axis=0)


def _input_in_words(policy: ModelPolicy) -> str:
    prompts = policy.prompts
    present = {
        "text": prompts.shows_text,
        "chart": prompts.shows_chart,
        "soft tokens": prompts.soft_tokens,
        "words": prompts.tells,
    }
    return " and ".join(name for name, shown in present.items() if shown)
