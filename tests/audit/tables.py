"""Decisions tables for tests, and plain versions of the rules and of the mirror."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from softtape.audit.arms import audit_arms
from softtape.audit.decisions import Arm
from softtape.audit.plays import Play
from softtape.audit.scoring import score_arm


def table_of(actions, returns, symbols=None, dates=None):
    """From arrays of (date, symbol, step), or of (stock_day, step) with their symbols and dates."""
    actions, returns = np.asarray(actions, dtype=float), np.asarray(returns, dtype=float)
    if symbols is None:
        days, names, _ = returns.shape
        symbols = np.tile([f"S{number:02}" for number in range(names)], days)
        dates = np.repeat(np.busday_offset("2024-01-02", np.arange(days)), names)
    steps = returns.shape[-1]
    return pl.DataFrame(
        {
            "symbol": np.repeat(np.asarray(symbols, dtype=str), steps),
            "date": np.repeat(dates, steps),
            "step": np.tile(np.arange(steps), len(symbols)),
            "action": pl.Series(actions.ravel(), nan_to_null=True),
            "return_bps": pl.Series(returns.ravel(), nan_to_null=True),
        }
    )


def daily_log(positions, returns):
    """A log with a row for each date, from arrays of (symbol, date)."""
    table = table_of(*(np.transpose(values)[..., None] for values in (positions, returns)))
    return table.select("date", "return_bps", ticker="symbol", position="action")


def in_bps(*moves):
    return pytest.approx([(last / first - 1) * 1e4 for first, last in moves])


def noise(dates=45, symbols=4, steps=12, seed=0):
    """Returns that cannot be forecast, with a move that all stocks share."""
    rng = np.random.default_rng(seed)
    return 20 * (rng.normal(size=(dates, 1, steps)) + rng.normal(size=(dates, symbols, steps)))


def above_open(returns):
    return (np.cumsum(returns, axis=-1) - returns > 0).astype(float)


def informed(returns, blur, seed=1):
    """Actions that see the coming return through noise of `blur` standard deviations."""
    rng = np.random.default_rng(seed)
    return (returns + blur * returns.std() * rng.normal(size=returns.shape) > 0).astype(float)


def audit_of(table, *, seed=0, draws=3000, **about):
    return audit_arms([Arm("arm", table, **about)], seed=seed, draws=draws).audits["arm"]


def scored_arm(arm, *, seed, draws):
    return score_arm([Play.of(arm, shuffle_seed=seed)], seed=seed, draws=draws)


def play_rule(panel, rule):
    """Ten-minute decisions on full days."""
    opens, closes = panel.prices[:, :1, 0], panel.prices[:, 9::10, 3]
    earlier = opens if rule == "above_open" else np.hstack([opens, closes[:, :-2]])
    returns = (closes[:, 1:] / closes[:, :-1] - 1) * 1e4
    return table_of(closes[:, :-1] > earlier, returns, panel.symbols, panel.dates)


def mirror_closes(panel, rng):
    """Only the day's open and the closes are right afterwards, which is all that the rules read."""
    dates, date_index = np.unique(panel.dates, return_inverse=True)
    signs = rng.choice([-1, 1], size=(len(dates), panel.prices.shape[1]))[date_index]
    opens = panel.prices[:, :1, 0]
    moves = np.diff(np.log(panel.prices[:, :, 3]), prepend=np.log(opens))
    prices = panel.prices.copy()
    prices[:, :, 3] = opens * np.exp(np.cumsum(signs * moves, axis=1))
    return replace(panel, prices=prices)
