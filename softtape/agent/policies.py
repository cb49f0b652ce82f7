"""The policies: reference rules, a user's own function, and a language model."""

import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import polars as pl
import scipy

from softtape.agent.settings import AgentSettings
from softtape.data.simulator import filtered_drift
from softtape.errors import require
from softtape.llm.prompt import TIE, Answer, LanguageModel, Picture, Prompt, Sampling, StepReader
from softtape.prompts.builder import PromptBuilder
from softtape.prompts.observation import Choices, Observation, Policy
from softtape_adapter.facts import Fact
from softtape_adapter.wordings import in_one_word
from softtape_adapter.words import heaviest_words

if TYPE_CHECKING:
    from softtape_adapter.channel import Channel

_NOTE_STREAM = 1
# Enough tokens to fill a CPU's matrix products, and few enough for progress to show.
_DECISIONS_AT_ONCE = 128
_STATES_AT_ONCE = 2**18
_WORDS_TOLD = 3  # of each token

_RULES: dict[str, Callable[[Observation], np.ndarray]] = {
    "above_open": lambda seen: seen.closes[:, -1] > 1,
    "below_open": lambda seen: seen.closes[:, -1] < 1,
    "last_up": lambda seen: seen.closes[:, -1] > seen.closes[:, -2],
    "last_down": lambda seen: seen.closes[:, -1] < seen.closes[:, -2],
    "coin": lambda seen: seen.uniforms() < 0.5,
    "always_long": lambda seen: np.ones(len(seen)),
}


def rule(name: str) -> Policy:
    require(name in _RULES, f"No rule '{name}'. Choose from: {', '.join(_RULES)}.")
    return lambda seen: Choices(_RULES[name](seen))


@dataclass(frozen=True)
class ProbePolicy:
    """Long when the ridge regression on the encoder's state forecasts a label above the usual."""

    channel: "Channel"

    def __call__(self, seen: Observation) -> Choices:
        return self.play_steps([seen])[0]

    def steps_at_once(self, stock_days: int) -> int:
        return max(_STATES_AT_ONCE // stock_days, 1)

    def play_steps(self, steps: Sequence[Observation]) -> list[Choices]:
        days, probe = len(steps[0]), self.channel.probe
        rows = np.tile(np.arange(days), len(steps))
        ends = np.repeat([seen.prices.shape[1] for seen in steps], days)
        states = self.channel.encoder.states_at(steps[-1], rows, ends)
        forecasts = probe(states).float().cpu().numpy().reshape(len(steps), days)
        return [Choices(step > 0, {"forecast": step}) for step in forecasts]


def exact_filter(simulation: Mapping[str, Any] | None) -> Policy:
    """Long when the coming interval's return is expected to be positive."""
    require(simulation, "The exact filter needs bars from `softtape simulate`.")
    truth = simulation or {}
    return lambda seen: Choices(filtered_drift(seen.prices, truth, seen.interval)[:, -1] > 0)


@dataclass(frozen=True, kw_only=True, eq=False)
class History:
    """One stock-day up to a decision, as a user's policy sees it."""

    prices: np.ndarray
    """(completed minute, open/high/low/close), divided by the day's open."""
    volumes: np.ndarray
    """(completed minute,), divided by the day's first volume."""
    closes: np.ndarray
    """The open, which is 1, then the last close of each completed interval."""
    actions: np.ndarray
    """The day's earlier positions, with NaN for a decision that failed."""
    step: int
    """The decision's number in the day, from 0."""
    seed: int
    """A seed for any random draw. It depends only on the run's seed, the stock-day and the step."""
    context: Mapping[str, str]
    """The latest text in each column of the run's `context`, which is empty before the first."""


def one_at_a_time(decide: Callable[[History], float | None]) -> Policy:
    """A user's function as a policy: it returns a position, or None for a failed decision."""

    def policy(seen: Observation) -> Choices:
        days = zip(seen.prices, seen.volumes, seen.closes, seen.actions, seen.seeds(), strict=True)
        # Copies, because a view's base holds the rest of the day.
        answers = [
            decide(
                History(
                    prices=prices.copy(),
                    volumes=volumes.copy(),
                    closes=closes,
                    actions=actions.copy(),
                    step=seen.step,
                    seed=int(seed),
                    context=seen.context[row] if seen.context else {},
                )
            )
            for row, (prices, volumes, closes, actions, seed) in enumerate(days)
        ]
        return Choices(np.array([_position(answer) for answer in answers]))

    return policy


def _position(answer: Any) -> float:
    if answer is None:
        return np.nan
    value = answer.item() if getattr(answer, "ndim", None) == 0 else answer  # of NumPy or torch
    require(
        isinstance(value, Real) and np.isfinite(float(value)),
        "A policy must return a position, such as True, False, -1 or 0.5, or None for a failed "
        f"decision, not {answer!r}.",
    )
    return float(value)


Teller = Callable[[Observation, Any], list[str]]
"""Plain words for each stock-day in place of soft tokens, from its prices or its state."""


def top_words(channel: "Channel") -> Teller:
    """Each token's heaviest words, in order."""

    def tell(seen: Observation, states: Any) -> list[str]:
        tokens: Any = channel.speak(states)
        days = (
            heaviest_words(day, channel.words, _WORDS_TOLD) for day in tokens.word_weights.tolist()
        )
        return [", ".join(" ".join(token) for token in day) for day in days]

    return tell


def exact_facts(facts: Mapping[str, Fact], scales: Mapping[str, Sequence[float]]) -> Teller:
    """Each fact's first high or low word, with "very" beyond one standard deviation."""

    def said(fact: Fact, score: float) -> str:
        word = (fact.high if score > 0 else fact.low)[0]
        return f"very {word}" if abs(score) > 1 else word

    def tell(seen: Observation, states: Any) -> list[str]:
        scores = [(fact.of(seen.prices) - scales[n][0]) / scales[n][1] for n, fact in facts.items()]
        return [", ".join(map(said, facts.values(), day)) for day in np.transpose(scores).tolist()]

    return tell


class Shown(NamedTuple):
    """What a model gets of some stock-days, besides any price text."""

    pictures: Sequence[Picture | None]
    tokens: Any = None  # a tensor, (stock_day, token, dimension)
    word_weights: np.ndarray | None = None  # (stock_day, token, word)
    told: list[str] | None = None


@dataclass(kw_only=True)
class ModelPolicy:
    """A language model as a policy. It may write a note, and then it answers long or flat."""

    model: LanguageModel
    prompts: PromptBuilder
    settings: AgentSettings
    channel: "Channel | None" = None
    teller: Teller | None = None
    thinks: bool = False
    offset: float = 0.0

    def show(self, seen: Observation, states: Any = None) -> Shown:
        """The charts, and the soft tokens or words. Given `states` replace the encoder's own."""
        pictures, channel = self.prompts.pictures(seen), self.channel
        if channel is not None and channel.adapter is not None and states is None:
            states = channel.encoder.embed(seen.prices, seen.volumes)
        if self.teller is not None:
            return Shown(pictures, told=self.teller(seen, states))
        if channel is None or (tokens := channel.speak(states)) is None:
            return Shown(pictures)
        said = tokens.word_weights
        weights = None if said is None else said.detach().float().cpu().numpy()
        return Shown(pictures, tokens.embeddings.detach(), weights)

    def __call__(self, seen: Observation, states: Any = None) -> Choices:
        shown = self.show(seen, states)
        pictures, tokens, _, told = shown
        records: dict[str, Any] = {}
        if self.prompts.shows_chart:
            records["chart_hash"] = _texts(picture_hash(picture) for picture in pictures if picture)

        written, notes = [Answer()] * len(seen), None
        if self.prompts.notes is not None:
            asked = self.prompts.build(seen, pictures, writing=True, told=told)
            written = self.model.write(
                asked,
                max_tokens=self.settings.note_tokens,
                tokens=tokens,
                sampling=self._sampling(seen, _NOTE_STREAM),
            )
            notes = [" ".join((note.text or "").split()) for note in written]
            records["note_prompt"] = _texts(map(str, asked))
            records["note"] = _texts(note or None for note in notes)

        prompts = self.prompts.build(seen, pictures, new_notes=notes, told=told)
        decided = self.model.decide(prompts, tokens=tokens, sampling=self._sampling(seen))
        answers = [
            Answer(failure=f"no note: {note.failure}") if note.failure else answer
            for note, answer in zip(written, decided, strict=True)
        ]
        return self._choices(seen, shown, prompts, answers, records)

    def steps_at_once(self, stock_days: int) -> int:
        asked = self.prompts
        together = isinstance(self.model, StepReader) and self.model.reads_steps_together
        if not together or asked.account != "none" or asked.notes is not None or asked.shows_chart:
            return 1
        return max(_DECISIONS_AT_ONCE // stock_days, 1)

    def play_steps(self, steps: Sequence[Observation]) -> list[Choices]:
        assert isinstance(self.model, StepReader)
        shown = [self.show(seen) for seen in steps]
        prompts = [
            self.prompts.build(seen, own.pictures, told=own.told)
            for seen, own in zip(steps, shown, strict=True)
        ]
        answers = self.model.decide_steps(prompts, [own.tokens for own in shown])
        return [
            self._choices(*step, {}) for step in zip(steps, shown, prompts, answers, strict=True)
        ]

    def _choices(
        self,
        seen: Observation,
        shown: Shown,
        prompts: Sequence[Prompt],
        answers: Sequence[Answer],
        records: dict[str, Any],
    ) -> Choices:
        if shown.word_weights is not None:
            records = {"word_weights": shown.word_weights, **records}
        logits = np.array([answer.logit for answer in answers], dtype=float)
        parsed = np.array([answer.is_long for answer in answers], dtype=float)
        actions = np.where(np.isnan(logits), parsed, self._choose(logits - self.offset, seen))
        records |= {
            "logit": logits,
            "p_long": scipy.special.expit(logits - self.offset),
            "answer_mass": np.array([answer.mass for answer in answers], dtype=float),
            "reply": _texts(answer.text for answer in answers),
            "failure": _texts(answer.failure for answer in answers),
            "prompt": _texts(map(str, prompts)),
        }
        if self.thinks:
            records["thought"] = _texts(answer.thought for answer in answers)
        return Choices(actions, records)

    def logits(self, examples: Iterable[tuple[Observation, Any]]) -> np.ndarray:
        """The model's logits, before the offset, with NaN for any that it does not give."""
        logits = np.concatenate([self(*example).records["logit"] for example in examples])
        require(
            np.isfinite(logits).mean() >= 0.5,
            "No threshold can be fitted: the model gives no log-probabilities for its answers.",
        )
        return logits

    def margins(
        self,
        question: str,
        answers: tuple[str, str],
        examples: Iterable[tuple[Observation, Any]],
        usual: Iterable[tuple[Observation, Any]],
    ) -> tuple[list[Prompt], np.ndarray]:
        """Ask a question about each example, and return the prompts and first answer's margins.

        A margin is a logit less the median of the `usual` logits, in their standard deviations.
        It is NaN if the model gives no log-probabilities.
        """

        def put(cases: Iterable[tuple[Observation, Any]]) -> tuple[list[Prompt], np.ndarray]:
            prompts, logits = [], []
            for seen, states in cases:
                pictures, tokens, _, told = self.show(seen, states)
                asked = self.prompts.ask(in_one_word(question), seen, pictures, told)
                asked = [replace(prompt, answers=answers) for prompt in asked]
                prompts += asked
                logits += [answer.logit for answer in self.model.decide(asked, tokens=tokens)]
            return prompts, np.array(logits, dtype=float)

        prompts, logits = put(examples)
        if np.isnan(logits).all():
            return prompts, logits
        usually = put(usual)[1]
        return prompts, (logits - np.nanmedian(usually)) / (np.nanstd(usually) or 1)

    def _choose(self, logits: np.ndarray, seen: Observation) -> np.ndarray:
        if self.settings.decoding == "greedy":
            return logits > TIE
        chances = scipy.special.expit(logits / self.settings.temperature)
        # With two answers, the nucleus is the likelier one alone once that reaches top_p.
        settled = np.maximum(chances, 1 - chances) >= self.settings.top_p
        return np.where(settled, logits > 0, seen.uniforms() < chances)

    def _sampling(self, seen: Observation, stream: int = 0) -> Sampling | None:
        if self.settings.decoding == "greedy":
            return None
        return Sampling(
            temperature=self.settings.temperature,
            top_p=self.settings.top_p,
            seeds=seen.seeds(stream).tolist(),
        )


def picture_hash(picture: Picture) -> str:
    return hashlib.sha256(picture.pixels.tobytes()).hexdigest()[:16]


def _texts(values: Iterable[str | None]) -> pl.Series:
    return pl.Series(list(values), dtype=pl.String)
