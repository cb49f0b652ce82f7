"""One arm's plays, one for each seed and fold, and the pool that joins their scores.

Each play is scored alone, so its baselines start afresh. The pool averages the seeds on each
stock-day and joins the folds, so that a stock-day counts once however many seeds played it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from softtape.audit.decisions import REQUIRED, Arm, Ledger
from softtape.audit.estimates import Totals
from softtape.audit.scores import DayScores, ScoreChoice

Measure = Callable[[DayScores], np.ndarray]  # gives a value, or NaN, for each played stock-day


@dataclass(frozen=True, eq=False)
class Play:
    """An arm's decisions in one seed and fold, and their scores."""

    arm: Arm
    day: DayScores

    @classmethod
    def of(cls, arm: Arm, *, score: ScoreChoice = "predictive", shuffle_seed: int = 0) -> "Play":
        return cls(arm, DayScores(Ledger(arm.decisions, arm.episodes), shuffle_seed, score))

    def on(self, table: pl.DataFrame) -> "Play":
        """Score other decisions of the same policy."""
        return Play.of(replace(self.arm, decisions=table), score=self.day.score)

    def as_run(self) -> "Play":
        return Play.of(replace(self.arm, episodes="run"))

    @cached_property
    def with_dropped(self) -> "Play":
        """The play with the stock-days that the grid left out, if it decided on any."""
        kept, dropped = self.arm.decisions, self.arm.dropped
        if dropped is None:
            return self
        scored = pl.selectors.by_name(*REQUIRED, "p_long", require_all=False)
        others = kept.select(scored).join(dropped, on=["symbol", "date"], how="anti")
        return self.on(pl.concat([others, dropped.select(scored)], how="diagonal_relaxed"))


class Pool:
    """The plays of one arm, and the stock-days that any of them played, in order of date."""

    def __init__(self, plays: Sequence[Play]) -> None:
        self.plays, self.ledgers = plays, [play.day.ledger for play in plays]
        self.episodes, self.deciding = plays[0].arm.episodes, plays[0].day.deciding
        self.seeds = list(dict.fromkeys(play.arm.seed for play in plays))
        symbols = pl.concat(ledger.symbols for ledger in self.ledgers)
        self.names = symbols.unique().sort()  # (symbol,)
        symbol = symbols.cast(pl.Enum(self.names)).to_physical().to_numpy().astype(np.int64)
        self.dates = np.unique(np.concatenate([ledger.dates for ledger in self.ledgers]))
        date = np.concatenate(
            [np.searchsorted(self.dates, at.dates)[at.date_index] for at in self.ledgers]
        )
        width = max(len(self.names), 1)
        keys, places = np.unique(date * width + symbol, return_inverse=True)
        self.date_index, self.symbol_index = np.divmod(keys, width)  # each (stock_day,)
        ends = np.cumsum([len(ledger.counts) for ledger in self.ledgers])
        self._places = np.split(places, ends[:-1])  # where each play's stock-days lie in the pool

    def __len__(self) -> int:
        return len(self.date_index)

    @cached_property
    def with_dropped(self) -> "Pool | None":
        if all(play.arm.dropped is None for play in self.plays):
            return None
        return Pool([play.with_dropped for play in self.plays])

    @property
    def has_every_seed_in_every_fold(self) -> bool:
        return len(self.plays) == len(self.seeds) * len({play.arm.fold for play in self.plays})

    def by_seed(self, measure: Measure) -> np.ndarray:
        """Return a measure as (seed, stock_day), with NaN where a seed lacks it."""
        values = np.full((len(self.seeds), len(self)), np.nan)
        for play, places in zip(self.plays, self._places, strict=True):
            values[self.seeds.index(play.arm.seed), places] = measure(play.day)
        return values

    def mean(self, measure: Measure) -> np.ndarray:
        return mean_over_seeds(self.by_seed(measure))

    def totals(self, measure: Measure) -> Totals:
        values = self.by_seed(measure)
        mean = mean_over_seeds(values)
        return Totals.of(mean, self.date_index, len(self.dates), values - mean)

    def score(self, name: str, returns: Callable[[Ledger], np.ndarray] | None = None) -> Totals:
        """Return an entry of `SCORES`, or a predictive one on other returns than its own."""
        if returns is None:
            return self.totals(lambda day: day.of(name))
        return self.totals(lambda day: day.weighted(name, returns(day.ledger)))

    def by_date(self, measure: Callable[[Ledger], Totals]) -> Totals:
        """Pool a measure that is defined for whole dates, such as a correlation across stocks."""
        found = np.full((len(self.seeds), 2, len(self.dates)), np.nan)
        for play, ledger in zip(self.plays, self.ledgers, strict=True):
            own, dates = measure(ledger), np.searchsorted(self.dates, ledger.dates)
            found[self.seeds.index(play.arm.seed)][:, dates] = own.sums, own.counts
        sums, counts = mean_over_seeds(found)
        return Totals(sums, counts)


def mean_over_seeds(values: np.ndarray) -> np.ndarray:
    """Average over the first axis, leaving out NaN."""
    if len(values) == 1:
        return values[0]
    known = ~np.isnan(values)
    with np.errstate(invalid="ignore"):
        return np.where(known, values, 0.0).sum(axis=0) / known.sum(axis=0)
