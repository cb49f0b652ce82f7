"""Simulated markets, policies and logging mistakes, whose truth is known."""

from collections.abc import Callable
from functools import cache

import numpy as np
import polars as pl
from scipy.signal import lfilter

from softtape.audit.decisions import Arm, Episodes

SYMBOLS, STEPS, DAILY_VOLATILITY_BPS = 10, 24, 170
Played = tuple[np.ndarray, np.ndarray]  # positions and returns, each (date, symbol, step)
Policy = Callable[[np.ndarray, np.random.Generator], Played]
Scenario = Callable[[np.random.Generator], Arm]


def market(rng: np.random.Generator, dates: int, symbols: int, steps: int) -> np.ndarray:
    """Returns without signal: Student t(4), correlated 0.4, on calm and stormy dates."""
    shared, own = rng.standard_t(4, (dates, 1, steps)), rng.standard_t(4, (dates, symbols, steps))
    storm = rng.lognormal(-(0.35**2), 0.35, (dates, 1, 1))
    step_bps = DAILY_VOLATILITY_BPS / np.sqrt(steps)
    return step_bps * storm * (np.sqrt(0.4) * shared + np.sqrt(0.6) * own) / np.sqrt(2)


def decisions_table(actions: np.ndarray, returns: np.ndarray, **more: np.ndarray) -> pl.DataFrame:
    return _keys(*returns.shape).with_columns(
        action=pl.Series(actions.ravel().astype(float), nan_to_null=True),
        return_bps=returns.ravel(),
        **{name: values.ravel() for name, values in more.items()},
    )


@cache
def _keys(dates: int, symbols: int, steps: int) -> pl.DataFrame:
    date, symbol, step = np.indices((dates, symbols, steps), dtype=np.int32).reshape(3, -1)
    names = pl.Series([f"S{number:04}" for number in range(symbols)])
    days = pl.Series(np.busday_offset("2020-01-02", np.arange(dates)))
    return pl.DataFrame({"symbol": names.gather(symbol), "date": days.gather(date), "step": step})


def above_open(returns: np.ndarray, _: np.random.Generator) -> Played:
    return np.cumsum(returns, axis=-1) - returns > 0, returns


def last_down(returns: np.ndarray, _: np.random.Generator) -> Played:
    return np.insert(returns[..., :-1] < 0, 0, False, axis=-1), returns


def coin(returns: np.ndarray, rng: np.random.Generator) -> Played:
    return rng.random(returns.shape) < 0.5, returns


def stock_picker(returns: np.ndarray, rng: np.random.Generator) -> Played:
    """Mostly long in the stocks that drift up by 24 bps a day, and mostly flat in the others."""
    side = np.where(np.arange(returns.shape[1]) % 2, 1.0, -1.0)[:, None]
    return rng.random(returns.shape) < 0.5 + 0.4 * side, returns + side


def clock_rule(returns: np.ndarray, rng: np.random.Generator) -> Played:
    """Mostly long in the last four intervals, which drift up by 6 bps each."""
    late = np.arange(returns.shape[2]) >= returns.shape[2] - 4
    return rng.random(returns.shape) < 0.1 + 0.8 * late, returns + 6.0 * late


def quits_after_a_dip(returns: np.ndarray, rng: np.random.Generator) -> Played:
    """Long in the morning. Once the day is 20 bps down, it fails until the close."""
    dipped = np.minimum.accumulate(np.cumsum(returns, axis=-1) - returns, axis=-1) < -20
    morning = np.arange(returns.shape[2]) < returns.shape[2] // 2
    return np.where(dipped, np.nan, rng.random(returns.shape) < 0.1 + 0.8 * morning), returns


def logged(*played: np.ndarray, episodes: Episodes = "day", **more: np.ndarray) -> Arm:
    return Arm("log", decisions_table(*played, **more), episodes=episodes, foreign=True)


def intraday(policy: Policy, dates: int = 100) -> Scenario:
    return lambda rng: logged(*policy(market(rng, dates, SYMBOLS, STEPS), rng))


def _levels(rng: np.random.Generator) -> np.ndarray:
    """Prices in bps, a minute before, at and a minute after each ten-minute mark.

    They are (date, symbol, mark, before/at/after), with a mark more at each end of the day.
    """
    moves = market(rng, 100, SYMBOLS, 3 * (STEPS + 2)).reshape(100, SYMBOLS, -1, 3)
    moves *= np.sqrt(np.array([8, 1, 1]) * 0.3 * (STEPS + 2) / STEPS)
    return moves.reshape(100, SYMBOLS, -1).cumsum(axis=-1).reshape(moves.shape)


def _on_quotes(actions: np.ndarray, quotes: np.ndarray) -> Arm:
    returns = np.diff(quotes[:, :, 1:], axis=2)
    return logged(actions, returns[..., 1], delayed_return_bps=returns[..., 2])


def bounce(spread_bps: float = 0, tick_bps: float = 0) -> Scenario:
    """Long after a fall, on trades that land on the bid or the ask, or are rounded to a tick."""

    def play(rng: np.random.Generator) -> Arm:
        quotes = _levels(rng)
        quotes += spread_bps * (rng.integers(2, size=quotes.shape) - 0.5)
        quotes = np.round(quotes / tick_bps) * tick_bps if tick_bps else quotes
        return _on_quotes(np.diff(quotes[:, :, :-1, 1]) < 0, quotes)

    return play


def stale(rng: np.random.Generator) -> Arm:
    """Follows the other stocks' last minute, while 8% of minutes repeat the price before."""
    quotes = _levels(rng)
    for minute in (1, 2):
        missing = rng.random(quotes.shape[:3]) < 0.08
        quotes[..., minute] = np.where(missing, quotes[..., minute - 1], quotes[..., minute])
    moved = quotes[:, :, 1:-1, 1] - quotes[:, :, 1:-1, 0]
    return _on_quotes(moved.sum(axis=1, keepdims=True) - moved > 0, quotes)


def a_minute_early(rng: np.random.Generator) -> Arm:
    """Follows the last ten minutes, and is logged under the start of the last bar that it saw."""
    quotes = _levels(rng)
    return _on_quotes(np.diff(quotes[:, :, :-1, 2]) > 0, quotes)


def planted_in_minutes(score_bps: float) -> Scenario:
    """Knows a drift that lasts for its interval, so that a minute's delay costs a tenth of it."""

    def play(rng: np.random.Generator) -> Arm:
        returns = np.diff(_levels(rng)[:, :, 1:], axis=2)
        actions = rng.random(returns.shape[:3]) < 0.5
        drift = (actions - 0.5) * 4 * score_bps / STEPS
        late = returns[..., 2] + 0.9 * drift + 0.1 * np.roll(drift, -1, axis=-1)
        return logged(actions, returns[..., 1] + drift, delayed_return_bps=late)

    return play


def off_by_one(steps: int, dates: int, symbols: int, memory: float = 1.0) -> Scenario:
    """Long while past returns sum above zero, with each action beside the last return it saw."""

    def play(rng: np.random.Generator) -> Arm:
        returns = market(rng, dates, symbols, steps)
        trend = lfilter([1], [1, -memory], returns, axis=0 if steps == 1 else -1)
        return logged(trend > 0, returns, episodes="run" if steps == 1 else "day")

    return play


def small_leak(rng: np.random.Generator) -> Arm:
    actions, returns = coin(market(rng, 100, SYMBOLS, STEPS), rng)
    return logged(np.where(rng.random(returns.shape) < 0.02, returns > 0, actions), returns)


def halts(share: float) -> Scenario:
    """Buys below the open, and the grid drops the stock-days that fell furthest."""

    def play(rng: np.random.Generator) -> Arm:
        above, returns = above_open(market(rng, 100, SYMBOLS, STEPS), rng)
        lows = returns.cumsum(axis=-1).min(axis=-1)
        halted = np.repeat(lows.ravel() < np.quantile(lows, share), STEPS)
        table = decisions_table(~above, returns)
        return Arm("log", table.filter(~halted), dropped=table.filter(halted), foreign=True)

    return play


# Positions that carry over, from each symbol's returns before each decision: (symbol, time).
Sizer = Callable[[np.ndarray, np.random.Generator], np.ndarray]
SIZERS: dict[str, Sizer] = {
    "Long or short with the last return": lambda past, _: np.sign(past),
    "Long above the start": lambda past, _: 1.0 * (past.cumsum(axis=1) > 0),
    "Scales into winners": lambda past, _: past.cumsum(axis=1) / 1000,
    "Scales into losers": lambda past, _: np.maximum(-past.cumsum(axis=1) / 1000, 0),
    "Sized by a moving average": lambda past, _: np.tanh(lfilter([1], [1, -0.9], past) / 300),
    "Random trades of one unit": lambda past, rng: rng.integers(-1, 2, past.shape).cumsum(axis=1),
}


def _run(rng: np.random.Generator, symbols: int, dates: int, steps: int) -> np.ndarray:
    """Returns as (symbol, time). Each stock drifts at its own rate, and nights move the most."""
    returns = market(rng, dates, symbols, steps)
    night = np.where(np.arange(steps) == steps - 1, 4.0, 1.0)
    drift = rng.normal(5, 20, (symbols, 1)) / steps
    return (returns * np.sqrt(night / night.mean()) + drift).swapaxes(0, 1).reshape(symbols, -1)


def _before(returns: np.ndarray) -> np.ndarray:
    return np.insert(returns[:, :-1], 0, 0.0, axis=1)


def _run_log(*played: np.ndarray, steps: int = 1, episodes: Episodes = "run") -> Arm:
    by_date = (x.reshape(len(x), -1, steps).swapaxes(0, 1) for x in played)
    return logged(*by_date, episodes=episodes)


def carried(
    sizer: Sizer, symbols: int, dates: int, steps: int, episodes: Episodes = "run"
) -> Scenario:
    def play(rng: np.random.Generator) -> Arm:
        returns = _run(rng, symbols, dates, steps)
        return _run_log(sizer(_before(returns), rng), returns, steps=steps, episodes=episodes)

    return play


def planted_in_run(score_bps: float, symbols: int, dates: int, steps: int) -> Scenario:
    def play(rng: np.random.Generator) -> Arm:
        actions, returns = coin(_run(rng, symbols, dates, steps), rng)
        return _run_log(actions, returns + (actions - 0.5) * 4 * score_bps / steps, steps=steps)

    return play


def holds_overnight(rng: np.random.Generator) -> Arm:
    """Mostly long at night, when prices drift up by 20 bps, and mostly flat by day."""
    returns = _run(rng, SYMBOLS, 100, 7)
    night = np.arange(returns.shape[1]) % 7 == 6
    return _run_log(rng.random(returns.shape) < 0.1 + 0.8 * night, returns + 20 * night, steps=7)


def five_day_returns(rng: np.random.Generator) -> Arm:
    returns = _run(rng, SYMBOLS, 254, 1)
    actions = SIZERS["Sized by a moving average"](_before(returns), rng)[:, :-4]
    return _run_log(actions, lfilter(np.ones(5), [1], returns)[:, 4:])


def stray_quotes(rng: np.random.Generator) -> Arm:
    """Long after a fall, where one daily close in 300 is a quarter too low."""
    returns = _run(rng, SYMBOLS, 250, 1)
    returns += np.diff(-2500.0 * (rng.random((SYMBOLS, 251)) < 1 / 300))
    return _run_log(_before(returns) < 0, returns)


def takes_profits(*, priced_daily: bool) -> Scenario:
    """Buys, sells at a gain of 100 bps, and waits a day. Its log may list only those trades."""

    def play(rng: np.random.Generator) -> Arm:
        returns = _run(rng, SYMBOLS, 250, 1)
        held, gain = np.ones_like(returns), np.zeros(SYMBOLS)
        for day in range(1, returns.shape[1]):
            gain = (gain + returns[:, day - 1]) * held[:, day - 1]
            held[:, day] = gain < 100
        if priced_daily:
            return _run_log(held, returns)
        table = decisions_table(
            held.T[..., None], returns.T[..., None], price=_before(returns).cumsum(axis=1).T
        )
        trades = table.filter(pl.col("action").ne_missing(pl.col("action").shift().over("symbol")))
        to_next = (pl.col("price").shift(-1) - pl.col("price")).over("symbol")
        return Arm("log", trades.with_columns(return_bps=to_next), episodes="run", foreign=True)

    return play


def late_crossover(fast: int, slow: int) -> Scenario:
    """Long while a fast mean price is over a slow one, and logged beside the last return it saw."""

    def play(rng: np.random.Generator) -> Arm:
        returns = _run(rng, SYMBOLS, 250, 1)
        first, second = (lfilter(np.ones(n) / n, [1], returns.cumsum(axis=1)) for n in (fast, slow))
        return _run_log(first > second, returns)

    return play
