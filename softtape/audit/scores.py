"""The scores of each stock-day, in bps. An entry in `SCORES` reaches JSON, terminal and page.

Over an episode with positions p, returns r, mean position e and any baseline c:

    timing = sum (p - e) r  =  sum (p - c) r  +  sum (c - e) r  =  predictive + feedback

e is known only at the episode's end, so timing can move without any skill. A predictive score
has a baseline that owes nothing to the coming returns.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from softtape.audit.decisions import Ledger, compact, starts
from softtape.audit.volatility import inverse_volatility
from softtape.data.logs.options import Episodes

MINIMUM_DECISIONS = 5
_REPEATING_SHARE = 0.25

# A verdict needs all these scores to differ from zero. Sentences quote the first.
DECIDING: dict[Episodes, tuple[str, ...]] = {
    "day": ("predictive", "predictive_strict"),
    "run": ("predictive_balanced",),
}
_WEIGHTED = ("predictive_weighted", "predictive_weighted_strict")

ScoreChoice = Literal["predictive", "weighted"]


def deciding_scores(episodes: Episodes, score: ScoreChoice) -> tuple[str, ...]:
    """Name the scores that decide. A run has no weighted score, so its balanced one always does."""
    return _WEIGHTED if (episodes, score) == ("day", "weighted") else DECIDING[episodes]


class DayScores:
    """The terms that scores are made of, as arrays over the played stock-days."""

    def __init__(self, ledger: Ledger, seed: int, score: ScoreChoice) -> None:
        self.ledger, self._seed = ledger, seed
        self.score: ScoreChoice = score if ledger.episodes == "day" else "predictive"
        self._weights: dict[str, np.ndarray] = {}
        self.deciding = deciding_scores(ledger.episodes, score)
        self.exposure = ledger.episode_means(ledger.actions)[ledger.episode_of_day]
        self.usual_exposure = _exposure_on_other_dates(ledger)
        self.day_return = ledger.by_day(ledger.returns)
        self.earned = ledger.by_day(ledger.actions * ledger.returns)
        self.timing_played = self.earned - self.exposure * self.day_return
        self.predictive = self.earned - self.usual_exposure * self.day_return

    @cached_property
    def timing(self) -> np.ndarray:
        return self.timing_of(self.ledger.actions)

    @cached_property
    def feedback(self) -> np.ndarray:
        if self.ledger.episodes == "run":
            return self.timing_played - self.weighted("predictive_balanced")
        return (self.usual_exposure - self.exposure) * self.day_return

    @cached_property
    def shuffles(self) -> dict[str, np.ndarray]:
        """The actions after one seeded shuffle of each kind."""
        ledger = self.ledger
        within, across = np.random.default_rng(self._seed).spawn(2)
        # The high bits keep episodes apart, and the low bits order their decisions by chance.
        keys = ledger.episode << 32 | within.integers(1 << 32, size=len(ledger.day))
        return {
            "same_day_shuffle": ledger.actions[np.argsort(keys, kind="stable")],
            "global_shuffle": across.permutation(ledger.actions),
        }

    @cached_property
    def leanings(self) -> np.ndarray:
        """Each decision's probability of going long, or else its position."""
        chances, actions = self.ledger.column("p_long"), self.ledger.actions
        return actions if chances is None else np.where(np.isnan(chances), actions, chances)

    @cached_property
    def precisions(self) -> np.ndarray:
        return inverse_volatility(self.ledger)

    @cached_property
    def habit_slots(self) -> np.ndarray:
        """A number shared by the decisions that a strict baseline takes to be alike."""
        ledger, slots = self.ledger, self.ledger.steps
        if strict_baseline(ledger) == "symbol and step":
            slots = ledger.symbol_index[ledger.day] * (slots.max(initial=0) + 1) + slots
        return compact(slots)

    def of(self, name: str) -> np.ndarray:
        """Return any entry of `SCORES`, which is NaN throughout for the wrong kind of episode."""
        if self.ledger.episodes not in SCORES[name].episodes:
            return np.broadcast_to(np.nan, len(self.ledger.counts))
        return SCORES[name].of(self)

    def weights(self, name: str) -> np.ndarray:
        """Return what a predictive score multiplies each decision's return by."""
        weigh = SCORES[name].weights
        assert weigh is not None
        if name not in self.deciding:  # Only deciding scores are cached, for the guards.
            return weigh(self)
        if name not in self._weights:
            self._weights[name] = weigh(self)
        return self._weights[name]

    def weighted(self, name: str, returns: np.ndarray | None = None) -> np.ndarray:
        """Return a predictive score, on the actions' own returns or on others."""
        returns = self.ledger.returns if returns is None else returns
        return self.ledger.by_day(self.weights(name) * returns)

    def timing_of(self, actions: np.ndarray) -> np.ndarray:
        """Return the timing of any actions on the same returns, where they would be scored."""
        ledger, episode = self.ledger, self.ledger.episode_of_day
        exposure = ledger.episode_means(actions)[episode]
        timing = ledger.by_day(actions * ledger.returns) - exposure * self.day_return
        return np.where(_is_scored(ledger, actions)[episode], timing, np.nan)

    def shuffle_variance(self, actions: np.ndarray) -> float:
        """Return the exact variance of summed timing over all shuffles within episodes."""
        ledger = self.ledger
        scored = _is_scored(ledger, actions)
        counts = ledger.episode_counts[scored]
        first, second = (
            np.maximum(ledger.episode_means(x**2) - ledger.episode_means(x) ** 2, 0)[scored]
            for x in (actions, ledger.returns)
        )
        return float((first * second * counts**2 / (counts - 1)).sum())


def strict_baseline(ledger: Ledger) -> Literal["symbol and step", "step"]:
    """Choose how the strict baseline groups decisions: by step alone, if symbols seldom repeat."""
    repeats = len(ledger.counts) - len(np.unique(ledger.symbol_index))
    later = np.count_nonzero(ledger.date_index)
    return "symbol and step" if repeats >= _REPEATING_SHARE * later else "step"


def balanced(positions: np.ndarray, episode: np.ndarray) -> np.ndarray:
    """Return weights that are known before each return, and sum to zero over each episode.

    z is a position less the mean of the earlier ones, and 0 at an episode's ends. Each z is paid
    back evenly over the later decisions: b_t = z_t - sum over s < t of z_s / (T - s).
    """
    opens = starts(episode)
    number = np.cumsum(opens) - 1
    first = np.flatnonzero(opens)[number]
    before = np.arange(len(first)) - first
    after = np.bincount(number)[number] - before - 1

    def sum_before(values: np.ndarray) -> np.ndarray:
        sums = np.cumsum(values) - values
        return sums - sums[first]

    moved = positions - positions[first]  # so that a constant position gives exactly zero
    z = np.where((before > 0) & (after > 0), moved - sum_before(moved) / np.maximum(before, 1), 0)
    return z - sum_before(z / np.maximum(after, 1))


def _balanced_by_step(day: DayScores) -> np.ndarray:
    """Balance each time of day on its own, so that a habit such as holding overnight earns 0."""
    ledger = day.ledger
    slots = ledger.episode * (ledger.steps.max(initial=0) + 1) + ledger.steps
    order, weights = np.argsort(slots, kind="stable"), np.empty(len(slots))
    weights[order] = balanced(ledger.actions[order], slots[order])
    return weights


def _against_habit(day: DayScores) -> np.ndarray:
    """Return each position less the mean for the same symbol and step on earlier dates, or NaN."""
    ledger, slots = day.ledger, day.habit_slots
    held = ledger.on_earlier_dates(slots, ledger.actions)
    with np.errstate(invalid="ignore"):
        return ledger.actions - held / ledger.on_earlier_dates(slots, np.ones(len(slots)))


def _weighted_against_other_dates(day: DayScores) -> np.ndarray:
    """Return w (q - c), where c is the w-weighted mean of q on all other dates."""
    ledger, w, q = day.ledger, day.precisions, day.leanings
    held, weight = (ledger.by_date(ledger.by_day(values)).sums for values in (w * q, w))
    if np.count_nonzero(weight) < 2:
        return np.full(len(w), np.nan)
    usual = (held.sum() - held) / (weight.sum() - weight)
    return w * (q - usual[ledger.date_index][ledger.day])


def _weighted_against_habit(day: DayScores) -> np.ndarray:
    """Return w (q - c), where c is the w-weighted mean of q in the same slot on earlier dates."""
    ledger, w, q = day.ledger, day.precisions, day.leanings
    held, weight = (ledger.on_earlier_dates(day.habit_slots, values) for values in (w * q, w))
    # The first date has no weight, so the second has no baseline. It scores 0, as the first does.
    nothing = np.where(np.isnan(day.weights("predictive_strict")), np.nan, 0.0)
    with np.errstate(invalid="ignore"):
        return np.where(weight > 0, w * (q - held / weight), nothing)


def _is_scored(ledger: Ledger, actions: np.ndarray) -> np.ndarray:
    """Mark the episodes that have enough decisions, and a position that is not constant."""
    changes = ~ledger.opens_episode & (actions != np.roll(actions, 1))
    varies = np.bincount(ledger.episode, changes) > 0
    return (ledger.episode_counts >= MINIMUM_DECISIONS) & varies


def _exposure_on_other_dates(ledger: Ledger) -> np.ndarray:
    if len(ledger.dates) < 2:
        return np.full(len(ledger.counts), np.nan)
    held = ledger.by_date(ledger.by_day(ledger.actions)).sums
    counts = ledger.by_date(ledger.counts).sums
    return ((held.sum() - held) / (counts.sum() - counts))[ledger.date_index]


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
    episodes: tuple[Episodes, ...] = ("day", "run")
    """The kinds of episode for which it is estimated."""
    weights: Callable[[DayScores], np.ndarray] | None = None
    """Gives what each return is multiplied by. A score needs this to be in `DECIDING`, since the
    guards test it again on other returns."""


SCORES = {
    "timing": Score(
        lambda day: day.timing,
        "Timing",
        "The sum of return times (position minus the episode's exposure)",
        "scored stock-days",
    ),
    "predictive": Score(
        lambda day: day.predictive,
        "Predictive",
        "The sum of return times (position minus the usual exposure)",
        weights=lambda day: day.ledger.actions - day.usual_exposure[day.ledger.day],
    ),
    "predictive_strict": Score(
        lambda day: day.weighted("predictive_strict"),
        "Strict",
        "The predictive score, with the usual exposure taken from the same symbol and time of day "
        "on earlier dates",
        "played stock-days with such earlier dates",
        weights=_against_habit,
    ),
    "predictive_weighted": Score(
        lambda day: day.weighted("predictive_weighted"),
        "Weighted",
        "The predictive score, with the probability of going long as the position, and each return "
        "divided by its expected volatility",
        episodes=("day",),
        weights=_weighted_against_other_dates,
    ),
    "predictive_weighted_strict": Score(
        lambda day: day.weighted("predictive_weighted_strict"),
        "Weighted strict",
        "The weighted score, with the usual exposure taken from the same symbol and time of day on "
        "earlier dates",
        "played stock-days with such earlier dates",
        episodes=("day",),
        weights=_weighted_against_habit,
    ),
    "predictive_balanced": Score(
        lambda day: day.weighted("predictive_balanced"),
        "Balanced",
        "The sum of return times (position minus the mean of the earlier positions), with those "
        "differences adjusted to sum to zero over the run",
        episodes=("run",),
        weights=lambda day: balanced(day.ledger.actions, day.ledger.episode),
    ),
    "predictive_balanced_by_step": Score(
        lambda day: day.weighted("predictive_balanced_by_step"),
        "Balanced by time of day",
        episodes=("run",),
        weights=_balanced_by_step,
    ),
    "feedback": Score(
        lambda day: day.feedback,
        "Feedback",
        "Timing minus the predictive score, or minus the balanced score if positions are held "
        "overnight",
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


def headline_scores(kinds: Iterable[Episodes], score: ScoreChoice) -> dict[str, Score]:
    """Return the scores to show, without those that decide only for other episodes or choices."""
    shown = set(kinds)
    own = {name for kind in shown for name in deciding_scores(kind, score)}
    others = {name for names in (*DECIDING.values(), _WEIGHTED) for name in names} - own
    return {
        name: entry
        for name, entry in SCORES.items()
        if entry.definition and shown & set(entry.episodes) and name not in others
    }
