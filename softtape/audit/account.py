"""What the positions would have earned, before and after costs. None of this is a test of skill."""

from collections import defaultdict
from collections.abc import Callable

import numpy as np

from softtape.audit.decisions import Ledger
from softtape.audit.estimates import Totals, estimate
from softtape.audit.plays import Pool
from softtape.audit.results import Costs, NetAtCost, Performance, Returns

_MOST_LEVERAGE = 10  # Larger positions are in another unit, such as shares or percent.
_CURVE = np.linspace(0, 2, 9)  # times the cost
_CURVE_SCALE_BPS = 1.0  # in place of a cost of zero


def performance(pool: Pool) -> Performance:
    full = _full_position(pool)
    return Performance(
        agent=_compounded(pool, lambda at: at.actions * at.returns / full),
        same_exposure=_compounded(pool, lambda at: at.symbol_means(at.actions) * at.returns / full),
        full_position=full,
    )


def costs(pool: Pool, cost_bps: float, *, seed: int, draws: int) -> Costs:
    """Charge `cost_bps` on each unit traded, and trace the net result up to twice that cost."""
    earned = pool.score("earned")
    traded = pool.totals(lambda day: day.ledger.by_day(_traded(day.ledger)))
    levels = (_CURVE * (cost_bps or _CURVE_SCALE_BPS)).tolist()
    nets = [Totals(earned.sums - c * traded.sums, earned.counts) for c in (cost_bps, *levels)]
    turnover, net, *curve = estimate([traded, *nets], seed=seed, draws=draws)
    gross, full = earned.mean or 0.0, _full_position(pool)
    return Costs(
        cost_bps=cost_bps,
        turnover=turnover,
        net=net,
        break_even_bps=gross / turnover.mean if gross > 0 and turnover.mean else None,
        curve=tuple(map(NetAtCost, levels, curve)),
        performance=_compounded(
            pool, lambda at: (at.actions * at.returns - cost_bps * _traded(at)) / full
        ),
    )


def _traded(ledger: Ledger) -> np.ndarray:
    """Return the units traded at each decision. An episode starts flat and ends flat."""
    opens = ledger.opens_episode
    edges = opens.astype(float) + np.roll(opens, -1)
    return np.abs(ledger.trades) + edges * np.abs(ledger.actions)


def _full_position(pool: Pool) -> float:
    largest = 0.0
    for play, ledger in zip(pool.plays, pool.ledgers, strict=True):
        sizes = np.abs(ledger.actions)
        held = np.bincount(ledger.moments, sizes) if play.arm.one_account else sizes
        largest = max(largest, float(held.max(initial=0)))
    return largest if largest > _MOST_LEVERAGE else 1.0


def _compounded(pool: Pool, gains_bps: Callable[[Ledger], np.ndarray]) -> Returns:
    """Compound each seed's account through its folds, and average the seeds' figures."""
    if not len(pool):
        return Returns()
    accounts: dict[int, list[np.ndarray]] = defaultdict(list)
    played = [play for play in pool.plays if len(play.day.ledger.dates)]
    for play in sorted(played, key=lambda play: play.day.ledger.dates[0]):
        ledger = play.day.ledger
        accounts[play.arm.seed].append(
            _daily_returns(ledger, gains_bps(ledger), play.arm.one_account)
        )
    dates_a_year = _dates_a_year(pool)
    figures = [_results(np.concatenate(daily), dates_a_year) for daily in accounts.values()]
    total, sharpe, drawdown = map(_finite, np.mean(figures, axis=0))
    return Returns(total_return=total, sharpe=sharpe, max_drawdown=drawdown)


def _daily_returns(ledger: Ledger, gains_bps: np.ndarray, one_account: bool) -> np.ndarray:
    """Take the positions as weights, or else give each of a date's stocks equal capital."""
    date_of_moment = ledger.date_of_moment
    stocks = 1 if one_account else np.bincount(ledger.date_index)[date_of_moment]
    # An account that loses everything stays empty.
    growth = np.maximum(1 + np.bincount(ledger.moments, gains_bps) / 1e4 / stocks, 0)
    with np.errstate(all="ignore"):
        return np.expm1(np.bincount(date_of_moment, np.log(growth)))


def _results(daily: np.ndarray, dates_a_year: float) -> tuple[float, float, float]:
    """Return the total return, the Sharpe ratio and the largest drawdown."""
    with np.errstate(all="ignore"):
        wealth = np.cumprod(np.r_[1, 1 + daily])
        spread = daily.std(ddof=1) if len(daily) > 1 else np.nan
        sharpe = daily.mean() / spread * np.sqrt(dates_a_year)
        return wealth[-1] - 1, sharpe, (1 - wealth / np.maximum.accumulate(wealth)).max()


def _dates_a_year(pool: Pool) -> float:
    """Count 252, or 365 where every day of the week trades, and fewer where a run skips dates."""
    dates = pool.dates
    always_open = len(np.unique(dates.astype(int) % 7)) == 7
    gaps = np.diff(dates).astype(int) if always_open else np.busday_count(dates[:-1], dates[1:])
    spacing = max(float(np.median(gaps)), 1) if pool.episodes == "run" and gaps.size else 1
    return (365 if always_open else 252) / spacing


def _finite(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None
