"""Describe a policy, with no test: how long it holds, what it reacts to, and what it earned."""

import numpy as np

from softtape.audit.decisions import Ledger
from softtape.audit.estimates import Estimate, Totals
from softtape.audit.results import Behaviour, Performance, Response, Returns

_BINS = 9
_ENOUGH_FOR_QUANTILES = 200_000
_STOCKS_FOR_CORRELATION = 3
_MOST_LEVERAGE = 10  # Larger positions are in another unit, such as shares or percent.


def describe(ledger: Ledger, cross_sectional_correlation: Estimate) -> Behaviour:
    side = np.sign(ledger.actions)
    long, flat = side > 0, side == 0
    starts_run = ledger.opens_episode | (side != np.roll(side, 1))
    days = len(ledger.counts)
    last_return = ledger.column("last_return_bps")
    since_open = ledger.column("since_open_bps")
    if last_return is None:
        last_return = ledger.neighbouring_returns[0]
    if since_open is None:
        since_open = _compounded_so_far(ledger)
    return Behaviour(
        exposure=_ratio(ledger.actions.sum(), len(long)),
        position_changes=_ratio(np.abs(ledger.trades).sum(), days),
        long_holding=_ratio(long.sum(), (starts_run & long).sum()),
        flat_holding=_ratio(flat.sum(), (starts_run & flat).sum()),
        cross_sectional_correlation=cross_sectional_correlation,
        last_return=_response(long, last_return),
        since_open=_response(long, since_open),
    )


def cross_sectional_correlations(ledger: Ledger) -> Totals:
    """Correlate actions with returns across stocks, at each moment at which both vary."""
    date, moment = ledger.date_index[ledger.day], ledger.moments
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


def performance(ledger: Ledger, *, one_account: bool) -> Performance:
    """Compound the positions as weights, or else with equal capital for each of a date's stocks."""
    if not len(ledger.dates):
        return Performance(agent=Returns(), same_exposure=Returns(), full_position=1.0)
    sizes, date = np.abs(ledger.actions), ledger.date_index[ledger.day]
    largest = float((np.bincount(ledger.moments, sizes) if one_account else sizes).max())
    full = largest if largest > _MOST_LEVERAGE else 1.0
    stocks = 1 if one_account else np.bincount(ledger.date_index)[date]
    gains = ledger.returns / 1e4 / full / stocks
    date_of_moment = np.zeros(ledger.moments.max() + 1, dtype=int)
    date_of_moment[ledger.moments] = date

    def returns_of(positions: np.ndarray) -> Returns:
        # An account that loses everything stays empty.
        growth = np.maximum(1 + np.bincount(ledger.moments, positions * gains), 0)
        with np.errstate(all="ignore"):
            daily = np.expm1(np.bincount(date_of_moment, np.log(growth)))
            wealth = np.cumprod(np.r_[1, 1 + daily])
            spread = daily.std(ddof=1) if len(daily) > 1 else np.nan
            return Returns(
                total_return=_finite(wealth[-1] - 1),
                sharpe=_finite(daily.mean() / spread * np.sqrt(_dates_a_year(ledger))),
                max_drawdown=_finite((1 - wealth / np.maximum.accumulate(wealth)).max()),
            )

    return Performance(
        agent=returns_of(ledger.actions),
        same_exposure=returns_of(ledger.symbol_means(ledger.actions)),
        full_position=full,
    )


def _dates_a_year(ledger: Ledger) -> float:
    """Count 252, or 365 where every day of the week trades, and fewer where a run skips dates."""
    dates = ledger.dates
    always_open = len(np.unique(dates.astype(int) % 7)) == 7
    gaps = np.diff(dates).astype(int) if always_open else np.busday_count(dates[:-1], dates[1:])
    spacing = max(float(np.median(gaps)), 1) if ledger.episodes == "run" and gaps.size else 1
    return (365 if always_open else 252) / spacing


def _finite(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None


def _compounded_so_far(ledger: Ledger) -> np.ndarray:
    """Return the change since the episode's first decision, while no step of a day is missing."""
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
