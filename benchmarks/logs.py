"""Simulated logs without skill that a careless pricing would reward, read as any log is."""

import numpy as np
import pandas as pd

from benchmarks.scenarios import SYMBOLS, Scenario, market
from softtape.audit.decisions import Arm
from softtape.data.logs.files import log_of
from softtape.data.logs.options import LogOptions
from softtape.data.read_options import ReadOptions
from softtape.io.tables.reader import frame_table
from softtape.workflows.logs import arms_of, open_market

DATES = 250


def moves(rng: np.random.Generator, dates: int = DATES, symbols: int = SYMBOLS) -> pd.DataFrame:
    """Daily returns that cannot be forecast, as fractions by (date, ticker)."""
    days = pd.bdate_range("2022-01-03", periods=dates, name="date")
    names = pd.Index([f"T{number:02}" for number in range(symbols)], name="ticker")
    return pd.DataFrame(market(rng, dates, symbols, 1)[..., 0] / 1e4, days, names).clip(-0.2, 0.2)


def prices(returns: pd.DataFrame) -> pd.DataFrame:
    return 50 * (1 + returns).cumprod()


def long(**frames: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each date and ticker for which the first frame has a value."""
    table = pd.DataFrame({name: frame.stack() for name, frame in frames.items()})
    return table.dropna(subset=next(iter(frames))).rename_axis(["date", "ticker"]).reset_index()


def read(log: pd.DataFrame, bars: pd.DataFrame | None = None, **flags: str) -> Arm:
    options, reading = LogOptions(**flags), ReadOptions()
    quotes = None if bars is None else open_market(bars, reading, None)
    return arms_of(log_of(frame_table(log, "log"), options, reading), quotes)[0]


def follows_the_evening(rng: np.random.Generator) -> Arm:
    """Decides at 19:30, and is long if the stock has risen since the close."""
    by_day, overnight = moves(rng), moves(rng) / 3
    closes = prices((1 + by_day) * (1 + overnight) - 1)
    log = long(position=overnight.shift(-1).iloc[:-1] > 0)
    log["timestamp"] = log.pop("date") + pd.Timedelta("19:30:00")
    return read(log, long(close=closes, open=closes / (1 + by_day)))


def follows_the_weekend(rng: np.random.Generator) -> Arm:
    """Logs on every day of the week, beside the last close, and has seen each Sunday's news."""
    returns = moves(rng)
    closes = prices(returns).asfreq("D", method="ffill")
    guesses = closes * 0 + rng.normal(size=closes.shape)
    sundays = closes.index.day_of_week == 6
    guesses[sundays] = closes.diff().shift(-1)[sundays]
    return read(long(position=guesses > 0, close=closes))


def buys_at_the_limit(rng: np.random.Generator) -> Arm:
    """Holds yesterday's three best of 30 stocks, whose large news a 10% limit spreads over days."""
    news = moves(rng, symbols=30)
    news += rng.choice([0, -0.24, 0.24], news.shape, p=[0.99, 0.005, 0.005])
    limited, owed = [], 0
    for today in news.to_numpy():
        limited.append(np.clip(today + owed, -0.1, 0.1))
        owed = today + owed - limited[-1]
    returns = pd.DataFrame(limited, news.index, news.columns)
    return read(long(position=returns.rank(axis=1) > 27, close=prices(returns).round(2)))


def _buys_dips(rng: np.random.Generator) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return closes, and positions that are taken after a fall and left after a rise."""
    returns = moves(rng)
    mood = 20 * returns + rng.normal(size=returns.shape)
    return prices(returns), (mood < 0).where(mood.abs() > 0.4).astype(float).ffill().fillna(0)


def prices_its_trades(*, has_closes: bool) -> Scenario:
    """Logs a price with each trade and none with a hold. It may log every close besides."""

    def play(rng: np.random.Generator) -> Arm:
        closes, held = _buys_dips(rng)
        trades = held.diff().fillna(held)
        log = long(action=trades, price=closes.where(trades != 0), close=closes)
        return read(log if has_closes else log.drop(columns="close"), sell="flat")

    return play


def lists_what_it_holds(*, has_bars: bool) -> Scenario:
    """Has rows only for the stocks that it holds, with their returns or else with bars."""

    def play(rng: np.random.Generator) -> Arm:
        closes, held = _buys_dips(rng)
        weights = held.div(held.sum(axis=1), axis=0).where(held > 0)
        log = long(weight=weights, return_bps=1e4 * closes.pct_change().shift(-1))
        return read(log, long(close=closes) if has_bars else None, absent="flat")

    return play


WITHOUT_SKILL: dict[str, Scenario] = {
    "It decides in the evening, on the move since the close": follows_the_evening,
    "It decides on Sunday's news, beside Friday's close": follows_the_weekend,
    "It buys at the daily price limit": buys_at_the_limit,
    "It has a price on trades only, beside every close": prices_its_trades(has_closes=True),
    "It has a price on trades only, and no closes": prices_its_trades(has_closes=False),
    "It lists what it holds, and bars price it": lists_what_it_holds(has_bars=True),
    "It lists what it holds, with those stocks' returns": lists_what_it_holds(has_bars=False),
}
