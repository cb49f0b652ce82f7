"""Describe a policy, with no test: how long it holds, and what it reacts to."""

from collections.abc import Callable

import numpy as np

from softtape.audit.decisions import Ledger
from softtape.audit.estimates import Estimate, Totals
from softtape.audit.plays import Pool
from softtape.audit.results import Behaviour, Response

_BINS = 9
_ENOUGH_FOR_QUANTILES = 200_000
_STOCKS_FOR_CORRELATION = 3


def describe(pool: Pool, cross_sectional_correlation: Estimate) -> Behaviour:
    """Describe the decisions of every seed and fold together."""

    def every(values: Callable[[Ledger], np.ndarray]) -> np.ndarray:
        return np.concatenate([values(ledger) for ledger in pool.ledgers])

    actions = every(lambda ledger: ledger.actions)
    side = np.sign(actions)
    long, flat = side > 0, side == 0
    starts_run = every(lambda ledger: ledger.opens_episode) | (side != np.roll(side, 1))
    days = sum(len(ledger.counts) for ledger in pool.ledgers)
    return Behaviour(
        exposure=_ratio(actions.sum(), len(long)),
        position_changes=_ratio(np.abs(every(lambda ledger: ledger.trades)).sum(), days),
        long_holding=_ratio(long.sum(), (starts_run & long).sum()),
        flat_holding=_ratio(flat.sum(), (starts_run & flat).sum()),
        cross_sectional_correlation=cross_sectional_correlation,
        last_return=_response(long, every(_last_return)),
        since_open=_response(long, every(_since_open)),
    )


def cross_sectional_correlations(ledger: Ledger) -> Totals:
    """Correlate actions with returns across stocks, at each moment at which both vary."""
    moment = ledger.moments
    stocks = np.bincount(moment)

    def centred(values: np.ndarray) -> np.ndarray:
        return values - (np.bincount(moment, values) / np.maximum(stocks, 1))[moment]

    actions, returns = centred(ledger.actions), centred(ledger.returns)
    spread = np.sqrt(np.bincount(moment, actions**2) * np.bincount(moment, returns**2))
    usable = (stocks >= _STOCKS_FOR_CORRELATION) & (spread > 1e-9)
    correlations = np.bincount(moment, actions * returns)[usable] / spread[usable]
    return Totals.of(correlations, ledger.date_of_moment[usable], len(ledger.dates))


def _last_return(ledger: Ledger) -> np.ndarray:
    logged = ledger.column("last_return_bps")
    return ledger.neighbouring_returns[0] if logged is None else logged


def _since_open(ledger: Ledger) -> np.ndarray:
    logged = ledger.column("since_open_bps")
    return _compounded_so_far(ledger) if logged is None else logged


def _compounded_so_far(ledger: Ledger) -> np.ndarray:
    """Return the price change since the episode's first decision, or NaN after a missing step."""
    first = np.flatnonzero(ledger.opens_episode)[ledger.episode]
    growth = np.log1p(np.maximum(ledger.returns / 1e4, -0.999))
    before = np.cumsum(growth) - growth
    position = np.arange(len(first)) - first
    unbroken = (ledger.episodes == "run") | (ledger.steps - ledger.steps[first] == position)
    known = (position > 0) & unbroken
    # Rounded, or a price that came back exactly would count as a rise or a fall.
    return np.where(known, np.expm1(np.minimum(before - before[first], 50)) * 1e4, np.nan).round(6)


def _response(long: np.ndarray, seen: np.ndarray) -> Response | None:
    known = ~np.isnan(seen)
    long, seen = long[known], seen[known]
    if not seen.size:
        return None
    sample = seen[:: len(seen) // _ENOUGH_FOR_QUANTILES + 1]
    bins = np.searchsorted(np.unique(np.quantile(sample, np.arange(1, _BINS) / _BINS)), seen)
    sizes = np.bincount(bins)
    filled = sizes > 0
    return Response(
        after_rise=_ratio((long & (seen > 0)).sum(), (seen > 0).sum()),
        after_fall=_ratio((long & (seen < 0)).sum(), (seen < 0).sum()),
        bps=tuple((np.bincount(bins, seen)[filled] / sizes[filled]).tolist()),
        long_share=tuple((np.bincount(bins, long)[filled] / sizes[filled]).tolist()),
    )


def _ratio(part: float | np.integer, whole: float | np.integer) -> float | None:
    return float(part / whole) if whole else None
