"""What a policy does, apart from what it earns: how long it holds, and what it reacts to."""

import numpy as np

from softtape.audit.decisions import Ledger, compact
from softtape.audit.estimates import Estimate, Totals
from softtape.audit.results import Behaviour, Response

_BINS = 9
_ENOUGH_FOR_QUANTILES = 200_000
_STOCKS_FOR_CORRELATION = 3


def describe(ledger: Ledger, cross_sectional_correlation: Estimate) -> Behaviour:
    long = ledger.actions == 1
    starts_run = ledger.opens_day | (long != np.roll(long, 1))
    days = len(ledger.counts)
    last_return = ledger.column("last_return_bps")
    since_open = ledger.column("since_open_bps")
    if last_return is None:
        last_return = ledger.neighbouring_returns()[0]
    if since_open is None:
        since_open = _compounded_so_far(ledger)
    return Behaviour(
        exposure=_ratio(long.sum(), len(long)),
        position_changes=_ratio(starts_run.sum() - days, days),
        long_holding=_ratio(long.sum(), (starts_run & long).sum()),
        flat_holding=_ratio((~long).sum(), (starts_run & ~long).sum()),
        cross_sectional_correlation=cross_sectional_correlation,
        last_return=_response(long, last_return),
        since_open=_response(long, since_open),
    )


def cross_sectional_correlations(ledger: Ledger) -> Totals:
    """One correlation for each step of each date at which actions and returns both vary."""
    date = ledger.date_index[ledger.day]
    moment = compact(date * (ledger.steps.max(initial=0) + 1) + ledger.steps)
    stocks = np.bincount(moment)

    def centred(values: np.ndarray) -> np.ndarray:
        return values - (np.bincount(moment, values) / np.maximum(stocks, 1))[moment]

    actions, returns = centred(ledger.actions), centred(ledger.returns)
    spread = np.sqrt(np.bincount(moment, actions**2) * np.bincount(moment, returns**2))
    usable = (stocks >= _STOCKS_FOR_CORRELATION) & (spread > 1e-9)
    date_of_moment = np.zeros(len(stocks), dtype=int)
    date_of_moment[moment] = date
    correlations = np.bincount(moment, actions * returns)[usable] / spread[usable]
    return Totals.of(correlations, date_of_moment[usable], len(ledger.dates))


def _compounded_so_far(ledger: Ledger) -> np.ndarray:
    """The change since the day's first decision, for as long as no step is missing."""
    first = np.flatnonzero(ledger.opens_day)[ledger.day]
    growth = np.log1p(np.maximum(ledger.returns / 1e4, -0.999))
    before = np.cumsum(growth) - growth
    position = np.arange(len(first)) - first
    known = (position > 0) & (ledger.steps - ledger.steps[first] == position)
    # Rounded, or a price that came back exactly would count as a rise or a fall.
    return np.where(known, np.expm1(before - before[first]) * 1e4, np.nan).round(6)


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
