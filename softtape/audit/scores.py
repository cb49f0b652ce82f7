"""The scores of each stock-day, in bps. An entry in `SCORES` reaches JSON, terminal and page.

With actions p, returns r, the day's exposure e and the policy's usual exposure c:

    timing = sum (p - e) r  =  predictive + feedback  =  sum (p - c) r  -  (e - c) sum r

e is known only at the close, so timing can move without any skill. c owes nothing to the day.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Literal

import numpy as np

from softtape.audit.decisions import Ledger, compact

MINIMUM_DECISIONS = 5
_REPEATING_SHARE = 0.25


class DayScores:
    """The terms that scores are made of, as arrays over the played stock-days."""

    def __init__(self, ledger: Ledger, seed: int = 0) -> None:
        self.ledger, self._seed = ledger, seed
        self.longs = ledger.by_day(ledger.actions)
        self.exposure = self.longs / ledger.counts
        self.usual_exposure = _exposure_on_other_dates(ledger, self.longs)
        self.day_return = ledger.by_day(ledger.returns)
        self.earned = ledger.by_day(ledger.actions * ledger.returns)
        self.timing_played = self.earned - self.exposure * self.day_return
        self.timing = np.where(_is_scored(ledger, self.longs), self.timing_played, np.nan)
        self.predictive = self.earned - self.usual_exposure * self.day_return
        self.feedback = (self.usual_exposure - self.exposure) * self.day_return

    @cached_property
    def shuffles(self) -> dict[str, np.ndarray]:
        """The actions after one seeded shuffle of each kind."""
        ledger = self.ledger
        within, across = np.random.default_rng(self._seed).spawn(2)
        # The high bits keep stock-days apart, and the low bits order their decisions by chance.
        keys = ledger.day << 32 | within.integers(1 << 32, size=len(ledger.day))
        return {
            "same_day_shuffle": ledger.actions[np.argsort(keys, kind="stable")],
            "global_shuffle": across.permutation(ledger.actions),
        }

    def predictive_on(self, returns: np.ndarray) -> np.ndarray:
        """The predictive score of the same actions, had they met other returns."""
        ledger = self.ledger
        return ledger.by_day((ledger.actions - self.usual_exposure[ledger.day]) * returns)

    def timing_of(self, actions: np.ndarray) -> np.ndarray:
        """The timing of other actions on the same returns, where they would be scored."""
        ledger = self.ledger
        longs = ledger.by_day(actions)
        timing = ledger.by_day(actions * ledger.returns) - longs / ledger.counts * self.day_return
        return np.where(_is_scored(ledger, longs), timing, np.nan)

    def shuffle_spread(self, actions: np.ndarray) -> float | None:
        """The exact standard deviation of mean timing over all same-day shuffles of `actions`."""
        ledger = self.ledger
        longs = ledger.by_day(actions)
        scored = _is_scored(ledger, longs)
        if not scored.any():
            return None
        squares = ledger.by_day(ledger.returns**2) - self.day_return**2 / ledger.counts
        longs, counts, squares = longs[scored], ledger.counts[scored], squares[scored]
        # The variance of a sum of `longs` returns, drawn without replacement.
        variances = longs * (counts - longs) / (counts * (counts - 1)) * np.maximum(squares, 0)
        return float(np.sqrt(variances.sum()) / scored.sum())


def strict_baseline(ledger: Ledger) -> Literal["symbol and step", "step"]:
    """The step alone, if few of the stock-days after the first date have their symbol's past."""
    repeats = len(ledger.counts) - len(np.unique(ledger.symbol_index))
    later = np.count_nonzero(ledger.date_index)
    return "symbol and step" if repeats >= _REPEATING_SHARE * later else "step"


def strict_predictive(ledger: Ledger) -> np.ndarray:
    """Predictive, against the long fraction of the same symbol and step on earlier dates."""
    slots = ledger.steps
    if strict_baseline(ledger) == "symbol and step":
        slots = ledger.symbol_index[ledger.day] * (slots.max(initial=0) + 1) + slots
    slots = compact(slots)
    longs, seen = np.zeros((2, slots.max(initial=0) + 1))
    habit = np.full(len(slots), np.nan)
    edges = np.searchsorted(ledger.date_index[ledger.day], np.arange(len(ledger.dates) + 1))
    for start, end in pairwise(edges):
        today = slots[start:end]
        np.divide(longs[today], seen[today], out=habit[start:end], where=seen[today] > 0)
        np.add.at(longs, today, ledger.actions[start:end])
        np.add.at(seen, today, 1.0)
    return ledger.by_day((ledger.actions - habit) * ledger.returns)


def _is_scored(ledger: Ledger, longs: np.ndarray) -> np.ndarray:
    return (ledger.counts >= MINIMUM_DECISIONS) & (longs > 0) & (longs < ledger.counts)


def _exposure_on_other_dates(ledger: Ledger, longs: np.ndarray) -> np.ndarray:
    if len(ledger.dates) < 2:
        return np.full(len(longs), np.nan)
    own_longs, own_counts = ledger.by_date(longs).sums, ledger.by_date(ledger.counts).sums
    others = (own_longs.sum() - own_longs) / (own_counts.sum() - own_counts)
    return others[ledger.date_index]


@dataclass(frozen=True)
class Score:
    """A measure of each stock-day, whose mean and interval every audit reports."""

    of: Callable[[DayScores], np.ndarray]
    """Gives the score of each played stock-day in bps, or NaN to leave one out."""
    label: str
    """The heading of its column in tables."""
    definition: str = ""
    """What it is on one stock-day, in words. A score that has one is a headline score: it gets a
    column in the summary, the report's first tables and the differences between arms."""
    over: str = "played stock-days"
    """The stock-days that its mean is taken over."""


SCORES = {
    "timing": Score(
        lambda day: day.timing,
        "Timing",
        "the sum of (action - the day's exposure) times return",
        "scored stock-days",
    ),
    "predictive": Score(
        lambda day: day.predictive,
        "Predictive",
        "the sum of (action - usual exposure) times return",
    ),
    "predictive_strict": Score(
        lambda day: strict_predictive(day.ledger),
        "Strict",
        "predictive, with the usual exposure of that symbol at that step on earlier dates",
        "played stock-days with such a history",
    ),
    "feedback": Score(
        lambda day: day.feedback,
        "Feedback",
        "(usual exposure - the day's exposure) times its return",
    ),
    "same_day_shuffle": Score(
        lambda day: day.timing_of(day.shuffles["same_day_shuffle"]), "Same-day shuffle"
    ),
    "global_shuffle": Score(
        lambda day: day.timing_of(day.shuffles["global_shuffle"]), "Global shuffle"
    ),
    "timing_played": Score(lambda day: day.timing_played, "Timing, all played"),
    "exposure_return": Score(lambda day: day.exposure * day.day_return, "Exposure return"),
    "earned": Score(lambda day: day.earned, "Earned"),
}


def headline_scores() -> dict[str, Score]:
    return {name: score for name, score in SCORES.items() if score.definition}
