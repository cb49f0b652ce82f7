"""The size that each return is expected to have, from the returns before it.

For a symbol, a date and the decision at step k, which has j valid decisions before it that day:

    a       = the stock-day's mean |r|
    level   = 0.8 level + 0.2 a, over the symbol's earlier dates
    shape_k = (5 + sum |r_k| / a) / (5 + count), over all stock-days of earlier dates
    sigma   = shape_k (8 level + sum of |r| / shape so far today) / (8 + j)

A stock-day on which the price never moved is left out of both the level and the shape.
"""

import numpy as np

from softtape.audit.decisions import Ledger, compact

_MEMORY = 0.8
_SHAPE_PRIOR_DAYS = 5
_LEVEL_PRIOR_STEPS = 8


def levels_before(sizes: np.ndarray, symbol: np.ndarray, date: np.ndarray) -> np.ndarray:
    """Give each stock-day the moving mean of its symbol's earlier sizes, or NaN on the first date.

    A level starts at the symbol's first size. Until then it is the mean of the others' levels.
    """
    level, found = np.full(symbol.max(initial=0) + 1, np.nan), np.empty(len(sizes))
    total, count = 0.0, 0  # over the symbols that have a level
    for days in np.split(np.argsort(date, kind="stable"), np.cumsum(np.bincount(date))[:-1]):
        before, size = level[symbol[days]], sizes[days]
        is_new, moved = np.isnan(before), size > 0
        found[days] = np.where(is_new, total / count if count else np.nan, before)
        after = np.where(is_new, size, _MEMORY * before + (1 - _MEMORY) * size)[moved]
        level[symbol[days[moved]]] = after
        total += after.sum() - before[moved & ~is_new].sum()
        count += int((moved & is_new).sum())
    return found


def expected_sizes(ledger: Ledger) -> np.ndarray:
    """Return sigma for each decision of day episodes, in bps. It is NaN on the first date."""
    sizes, day, steps = np.abs(ledger.returns), ledger.day, compact(ledger.steps)
    mean_size = ledger.by_day(sizes) / ledger.counts  # (stock_day,)
    moved = mean_size > 0
    relative = ledger.on_earlier_dates(steps, sizes / np.where(moved, mean_size, 1.0)[day])
    count = ledger.on_earlier_dates(steps, moved.astype(float)[day])
    shape = (_SHAPE_PRIOR_DAYS + relative) / (_SHAPE_PRIOR_DAYS + count)

    first = np.flatnonzero(ledger.opens_day)[day]
    running = np.append(0.0, np.cumsum(sizes / shape))[:-1]
    level = levels_before(mean_size, ledger.symbol_index, ledger.date_index)[day]
    known = _LEVEL_PRIOR_STEPS * level + (running - running[first])
    return shape * known / (_LEVEL_PRIOR_STEPS + np.arange(len(day)) - first)


def inverse_volatility(ledger: Ledger) -> np.ndarray:
    """Return 1 / sigma, or 0 where it is unknown, scaled to a mean of 1 so that scores are bps."""
    sigma = expected_sizes(ledger)
    weights = np.divide(1, sigma, out=np.zeros(len(sigma)), where=sigma > 0)
    return weights / weights.mean() if weights.any() else weights
