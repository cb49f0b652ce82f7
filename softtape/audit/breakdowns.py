"""The deciding score on parts of the sample. These are exploratory, and are not tests.

No part is chosen by its result, and a stock-day's part is known before it opens.
"""

from collections.abc import Sequence

import numpy as np

from softtape.audit.decisions import Ledger
from softtape.audit.estimates import Estimate, Totals, TTest
from softtape.audit.plays import Pool
from softtape.audit.results import Breakdown, Slice
from softtape.audit.volatility import levels_before

_MOST_MONTHS = 36
_MOST_SYMBOLS = 12
_PARTS_OF_THE_DAY = 6
_TREND_DAYS = 5
_DATES_FOR_AN_INTERVAL = 5


def breakdowns(pool: Pool) -> tuple[Breakdown, ...]:
    """Split the deciding score in each way that gives at least two parts."""
    scores = pool.mean(lambda day: day.of(pool.deciding[0]))
    if np.isnan(scores).all():
        return ()
    splits = (_by_period, _by_symbol, _by_time_of_day, _by_volatility, _by_trend)
    found = (split(pool, scores) for split in splits)
    return tuple(breakdown for breakdown in found if len(breakdown.slices) > 1)


def _by_period(pool: Pool, scores: np.ndarray) -> Breakdown:
    months = pool.dates.astype("datetime64[M]")
    is_long = len(np.unique(months)) > _MOST_MONTHS
    periods, part = np.unique(
        months.astype("datetime64[Y]") if is_long else months, return_inverse=True
    )
    return Breakdown(
        by="year" if is_long else "month",
        description="Each calendar period's stock-days.",
        slices=_slices(pool, scores, part[pool.date_index], [str(p) for p in periods]),
    )


def _by_symbol(pool: Pool, scores: np.ndarray) -> Breakdown:
    played = np.bincount(pool.symbol_index)
    shown = np.sort(np.argsort(-played, kind="stable")[:_MOST_SYMBOLS])
    part = np.full(len(played), len(shown))
    part[shown] = np.arange(len(shown))
    rest = len(played) - len(shown)
    labels = [*pool.names.gather(shown), f"{rest:,} more"]
    most = f"The {len(shown)} symbols with the most stock-days, and the rest together."
    return Breakdown(
        by="symbol",
        description=most if rest else "Each symbol's stock-days.",
        slices=_slices(pool, scores, part[pool.symbol_index], labels),
    )


def _by_time_of_day(pool: Pool, _: np.ndarray) -> Breakdown:
    """Split each stock-day's decisions, so that the parts add up to the whole score."""
    description = "What the decisions in each part of the day add to a stock-day's score."
    if all(ledger.counts.max(initial=0) < 2 for ledger in pool.ledgers):
        return Breakdown(by="time of day", description=description, slices=())
    steps = np.unique(np.concatenate([ledger.distinct_steps for ledger in pool.ledgers]))
    parts = np.array_split(steps, min(_PARTS_OF_THE_DAY, len(steps)))
    firsts, name = [part[0] for part in parts], pool.deciding[0]
    sums = {}  # for each play, (stock_day, part)
    for play in pool.plays:
        ledger = play.day.ledger
        cell = ledger.day * len(parts) + np.searchsorted(firsts, ledger.steps, side="right") - 1
        terms = play.day.weights(name) * ledger.returns
        size = len(ledger.counts) * len(parts)
        sums[play.day] = np.bincount(cell, terms, size).reshape(-1, len(parts))
    slices = [
        _slice(_hours(pool.ledgers, part), pool.totals(lambda day, n=n: sums[day][:, n]))  # type: ignore[misc]
        for n, part in enumerate(parts)
    ]
    return Breakdown(by="time of day", description=description, slices=tuple(slices))


def _hours(ledgers: Sequence[Ledger], steps: np.ndarray) -> str:
    """Name a stretch of steps by its first and last decisions' times, or else by their numbers."""
    ends = list(dict.fromkeys((int(steps[0]), int(steps[-1]))))
    ledger = max(ledgers, key=lambda own: len(own.distinct_steps))
    clocks = [clock for step in ends if (clock := ledger.clock(step))]
    if len(clocks) == len(ends):
        return " to ".join(clocks)
    return f"steps {ends[0]} to {ends[1]}" if len(ends) > 1 else f"step {ends[0]}"


def _by_volatility(pool: Pool, scores: np.ndarray) -> Breakdown:
    sizes = pool.mean(lambda day: day.ledger.by_day(np.abs(day.ledger.returns)) / day.ledger.counts)
    levels = levels_before(sizes, pool.symbol_index, pool.date_index)
    known = ~np.isnan(levels)
    edges = np.quantile(levels[known], [1 / 3, 2 / 3]) if known.any() else np.empty(0)
    part = np.where(known, np.searchsorted(edges, levels), -1)
    return Breakdown(
        by="volatility",
        description="Three equal groups of stock-days, by the symbol's earlier volatility.",
        slices=_slices(pool, scores, part, ["low", "middle", "high"]),
    )


def _by_trend(pool: Pool, scores: np.ndarray) -> Breakdown:
    order = np.argsort(pool.symbol_index, kind="stable")
    symbol, returns = pool.symbol_index[order], pool.mean(lambda day: day.day_return)[order]
    part = np.full(len(order), -1)
    if len(order) > _TREND_DAYS:
        trend = np.lib.stride_tricks.sliding_window_view(returns[:-1], _TREND_DAYS).sum(axis=1)
        is_own = symbol[_TREND_DAYS:] == symbol[:-_TREND_DAYS]
        part[order[_TREND_DAYS:]] = np.where(is_own & (trend != 0), trend > 0, -1)
    return Breakdown(
        by="trend",
        description=f"By the sum of the symbol's returns on its last {_TREND_DAYS} dates played.",
        slices=_slices(pool, scores, part, ["falling", "rising"]),
    )


def _slices(
    pool: Pool, scores: np.ndarray, part: np.ndarray, labels: Sequence[str]
) -> tuple[Slice, ...]:
    """Estimate each part that has a stock-day. A stock-day in part -1 is in none."""
    dates, scores = len(pool.dates), np.where(part < 0, np.nan, scores)
    cells = Totals.of(scores, np.maximum(part, 0) * dates + pool.date_index, len(labels) * dates)
    shape = len(labels), dates
    totals = map(Totals, cells.sums.reshape(shape), cells.counts.reshape(shape))
    return tuple(_slice(label, own) for label, own in zip(labels, totals, strict=True) if own.n)


def _slice(label: str, totals: Totals) -> Slice:
    # A month has some 21 dates, on which a percentile interval would run narrow.
    test = TTest.of(totals) if totals.dates >= _DATES_FOR_AN_INTERVAL else None
    return Slice(label, test.estimate(totals.n) if test else Estimate(totals.mean, n=totals.n))
