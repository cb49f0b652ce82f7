"""What the positions would have earned, before and after costs. None of this is a test of skill."""

from collections import defaultdict
from collections.abc import Callable

import numpy as np
import polars as pl

from softtape.audit.decisions import Ledger
from softtape.audit.estimates import Totals, estimate
from softtape.audit.plays import Pool
from softtape.audit.results import Costs, NetAtCost, Performance, Returns
from softtape.data.logs.options import Episodes

_MOST_LEVERAGE = 10  # Larger positions are in another unit, such as shares or percent.
_CURVE = np.linspace(0, 2, 9)  # The multiples of the cost at which the net result is traced.
_CURVE_SCALE_BPS = 1.0  # What is multiplied instead, if the cost is zero.


def performance(pool: Pool) -> Performance:
    full, account = _full_position(pool), pool.plays[0].arm.account
    return Performance(
        agent=_compounded(pool, lambda at: at.actions * at.returns / full, as_played=True),
        same_exposure=_compounded(pool, lambda at: at.symbol_means(at.actions) * at.returns / full),
        full_position=full,
        stated_return=account.stated_return if account else None,
        gap_opens=str(account.gap_opens) if account and account.gap_opens else None,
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
            pool,
            lambda at: (at.actions * at.returns - cost_bps * _traded(at)) / full,
            as_played=True,
        ),
    )


def _traded(ledger: Ledger) -> np.ndarray:
    """Return the units traded at each decision. An episode starts flat and ends flat."""
    opens = ledger.opens_episode
    edges = opens.astype(float) + np.roll(opens, -1)
    return np.abs(ledger.trades) + edges * np.abs(ledger.actions)


def _full_position(pool: Pool) -> float:
    """Return the position that counts as fully invested: 1, unless the unit is plainly another."""
    largest = 0.0
    for play, ledger in zip(pool.plays, pool.ledgers, strict=True):
        if play.arm.account and play.arm.one_account:
            continue  # Its positions are shares of the account, however large.
        sizes = np.abs(ledger.actions)
        held = np.bincount(ledger.moments, sizes) if play.arm.one_account else sizes
        largest = max(largest, float(held.max(initial=0)))
    return largest if largest > _MOST_LEVERAGE else 1.0


def _compounded(
    pool: Pool, gains_bps: Callable[[Ledger], np.ndarray], *, as_played: bool = False
) -> Returns:
    """Compound each seed's account through its folds, and average the seeds' figures.

    With `as_played`, the gains are those of the arm's own positions, less any costs.
    """
    if not len(pool):
        return Returns()
    accounts: dict[int, list[pl.DataFrame]] = defaultdict(list)
    for play in pool.plays:
        arm, ledger = play.arm, play.day.ledger
        if not len(ledger.dates):
            continue
        growth = _daily_returns(ledger, gains_bps(ledger), arm.one_account)
        daily = pl.DataFrame({"date": ledger.dates, "growth": growth})
        if as_played and arm.account and arm.one_account:
            # Use the log's own account, which knows its fill prices and what a delisted stock
            # was sold for. Only the costs are taken from the ledger.
            gross = _daily_returns(ledger, ledger.actions * ledger.returns, one_account=True)
            charges = daily.select("date", charge=pl.Series(growth - gross))
            daily = arm.account.daily.join(charges, on="date", how="left")
            daily = daily.select("date", pl.col("growth") + pl.col("charge").fill_null(0))
        accounts[arm.seed].append(daily)
    figures = [_results(pl.concat(own).sort("date"), pool.episodes) for own in accounts.values()]
    total, sharpe, drawdown = map(_finite, np.mean(figures, axis=0))
    return Returns(total_return=total, sharpe=sharpe, max_drawdown=drawdown)


def _daily_returns(ledger: Ledger, gains_bps: np.ndarray, one_account: bool) -> np.ndarray:
    """Return each date's return. Without `one_account`, its stocks get equal capital."""
    date_of_moment = ledger.date_of_moment
    stocks = 1 if one_account else np.bincount(ledger.date_index)[date_of_moment]
    # An account that loses everything stays empty.
    growth = np.maximum(1 + np.bincount(ledger.moments, gains_bps) / 1e4 / stocks, 0)
    with np.errstate(all="ignore"):
        return np.expm1(np.bincount(date_of_moment, np.log(growth)))


def _results(daily: pl.DataFrame, episodes: Episodes) -> tuple[float, float, float]:
    """Return the total return, the Sharpe ratio by elapsed time, and the largest drawdown."""
    returns, (days, days_a_year) = daily["growth"].to_numpy(), _elapsed(daily["date"].to_numpy())
    days = days if episodes == "run" else np.ones(len(returns))
    with np.errstate(all="ignore"):
        wealth = np.cumprod(np.r_[1, 1 + returns])
        mean = returns.sum() / days.sum()
        variance = ((returns - mean * days) ** 2 / days).sum() / np.float64(len(days) - 1)
        sharpe = mean / np.sqrt(variance) * np.sqrt(days_a_year)
        return wealth[-1] - 1, sharpe, (1 - wealth / np.maximum.accumulate(wealth)).max()


def _elapsed(dates: np.ndarray) -> tuple[np.ndarray, int]:
    """Return the trading days from each date to the next, and how many of them a year has."""
    always_open = len(np.unique(dates.astype(int) % 7)) == 7
    gaps = np.diff(dates).astype(int) if always_open else np.busday_count(dates[:-1], dates[1:])
    usual = max(float(np.median(gaps)), 1) if gaps.size else 1
    if usual == 1 and not always_open:
        gaps = np.where(gaps == 2, 1, gaps)  # A holiday does not count among the 252 days.
    return np.append(np.maximum(gaps, 1), usual), 365 if always_open else 252


def _finite(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None
