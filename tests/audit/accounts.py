"""A simulated account, kept by plain arithmetic, and the layouts in which people log one."""

import json
from dataclasses import dataclass

import exchange_calendars
import numpy as np
import pandas as pd

from benchmarks.logs import long

CAPITAL = 1e6
SYMBOLS = pd.Index(["AAA", "ARM", "BBB", "CCC", "GONE"], name="ticker")


@dataclass
class Books:
    """Each frame is (date, symbol), after that date's trades at the close."""

    closes: pd.DataFrame  # as they were quoted, and NaN after the delisting
    splits: pd.DataFrame  # 1 on most dates
    dividends: pd.DataFrame
    shares: pd.DataFrame
    trades: pd.DataFrame
    cash: pd.Series
    value: pd.Series
    decides: pd.Index  # the dates on which it rebalances

    @property
    def adjusted(self):
        growth = (self.closes + self.dividends) * self.splits / self.closes.shift()
        index = growth.fillna(1).cumprod().where(self.closes.notna())
        return index * self.closes.ffill().iloc[-1] / index.ffill().iloc[-1]

    @property
    def weights(self):
        return (self.shares * self.closes).div(self.value, axis=0).fillna(0)

    @property
    def total(self):
        return self.value.iloc[-1] / CAPITAL - 1


def simulate_books(seed, every=1, dates=61):
    """An account with shorts, over holidays, two splits, dividends and a delisting."""
    rng = np.random.default_rng(seed)
    days = exchange_calendars.get_calendar("XNYS").sessions_in_range("2023-11-01", "2024-12-31")
    days = days[:dates].rename("date")
    splits, paying = (pd.DataFrame(start, days, SYMBOLS) for start in (1.0, 0.0))
    splits.iloc[rng.integers(5, dates - 5), 0] = rng.choice([2, 4, 10, 1.5])
    splits.iloc[rng.integers(5, dates - 5), 1] = rng.choice([0.1, 0.5, 3])
    paying.iloc[rng.integers(2, 12) :: 20, 1:3] = 0.02
    moves = np.exp(rng.normal(0, 0.012, paying.shape))
    closes = (200 * (moves * (1 - paying) / splits).cumprod()).round(2)
    dividends = (paying * closes).round(2)
    closes.iloc[rng.integers(20, dates - 10) :, -1] = np.nan
    decides, marks = days[:-1][::every].union(days[-2:-1]), closes.ffill()

    held, money, history = pd.Series(0.0, SYMBOLS), CAPITAL, []
    for day in days:
        held = held * splits.loc[day]
        money += (held * dividends.loc[day]).sum()
        value, wanted = money + held @ marks.loc[day], held
        if day in decides:
            targets = rng.choice([-0.15, 0, 0, 0.1, 0.2, 0.3], len(SYMBOLS))
            targets[rng.integers(4)] = 0.25  # It always holds something.
            wanted = (targets * value / closes.loc[day]).round().fillna(0)
        money -= (wanted - held) @ marks.loc[day]
        history.append((wanted, wanted - held, money, value))
        held = wanted
    shares, trades, cash, value = zip(*history, strict=True)
    frames = (pd.DataFrame(list(rows), days) for rows in (shares, trades))
    return Books(
        closes, splits, dividends, *frames, pd.Series(cash, days), pd.Series(value, days), decides
    )


def bars_of(books):
    """The same prices, as different vendors give them."""
    later = books.splits[::-1].cumprod()[::-1] / books.splits
    named = books.splits.replace(1, 0)
    fields = dict.fromkeys(("Close", "High", "Low", "Open"), books.closes)
    return {
        "adjusted close": long(close=books.closes, adj_close=books.adjusted),
        "columns of events": long(
            close=books.closes, divCash=books.dividends, splitFactor=books.splits
        ),
        "both": long(
            close=books.closes, adj_close=books.adjusted, dividends=books.dividends, splits=named
        ),
        "two headers": pd.concat(
            {"Adj Close": books.adjusted} | fields, axis=1, names=["Price", "Ticker"]
        ),
        "adjusted for splits": long(
            **{"Close": books.closes / later, "Adj Close": books.adjusted, "Stock Splits": named}
        ),
    }


def logs_of(books):
    """The same account in every layout, each with the flags that it needs."""
    weights, shares = books.weights.loc[books.decides], books.shares.loc[books.decides]
    values, cash = (shares * books.closes.loc[books.decides]).fillna(0), books.cash[books.decides]
    trades = long(quantity=books.trades.where(books.trades != 0), price=books.closes.ffill())
    trades["cash"] = books.cash[trades["date"]].to_numpy()
    sides = np.sign(trades["quantity"])
    held, weighted = (
        long(shares=shares.where(shares != 0)),
        long(weight=weights.where(weights != 0)),
    )
    mappings = [json.dumps({**row[row != 0], "CASH": cash[day]}) for day, row in shares.iterrows()]
    return {
        "weights": (long(weight=weights), {}),
        "weights of what is held": (weighted, {}),
        "percentages": (long(weight=100 * weights), {}),
        "sides and weights": (
            weighted.assign(
                side=np.where(weighted["weight"] > 0, "LONG", "SHORT"),
                weight=weighted["weight"].abs(),
            ),
            {},
        ),
        "a column of weights for each ticker": (weights, {"positions": "weights"}),
        "a column of shares for each ticker": (shares.assign(cash=cash), {"positions": "shares"}),
        "a column of money for each ticker": (values.assign(cash=cash), {"positions": "values"}),
        "shares and cash": (held.assign(cash=cash[held["date"]].to_numpy()), {}),
        "shares and value": (held.assign(equity=books.value[held["date"]].to_numpy()), {}),
        "mappings": (
            pd.DataFrame({"date": books.decides, "holdings": mappings}),
            {"positions": "shares"},
        ),
        "signed trades": (trades, {}),
        "sided trades": (
            trades.assign(
                side=sides.map({1: "Buy", -1: "Sell"}), quantity=trades["quantity"].abs()
            ),
            {},
        ),
        "trades, newest first": (
            trades.assign(action=sides, quantity=trades["quantity"].abs())[::-1],
            {},
        ),
    }
