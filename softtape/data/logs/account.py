"""Turn positions into weights in one account, and reconcile that account with the log's own."""

import datetime
from typing import NamedTuple

import numpy as np
import polars as pl

from softtape.data.logs.columns import Log, after, before
from softtape.errors import SofttapeError
from softtape.notes import Note

_action, _return = pl.col("action"), pl.col("return_bps").fill_null(0) / 1e4
# How far the log's own account value may differ from ours: by rounding, and by trading costs.
_ROUNDING, _DEAREST_TRADE, _USUAL_TRADE = 0.002, 0.01, 0.002


class Account(NamedTuple):
    """An account's returns before costs, and how they compare with what the log states."""

    daily: pl.DataFrame  # date, and the return from its first moment to the next date's
    stated_return: float | None = None
    gap_opens: datetime.date | None = None


def statements(table: pl.DataFrame) -> pl.DataFrame:
    """Return the last `cash` and `value` of the whole account that the log states at each fill."""
    cash, value, flow = map(pl.col, ("cash", "value", "flow"))
    both, blank = pl.col("cash", "value"), pl.lit(None, pl.Float64)
    table = table.with_columns(**{n: blank for n in ("cash", "value", "paid") if n not in table})
    table = table.with_columns(flow=(before(_action).fill_null(0) - _action) * pl.col("paid"))
    # The trades show whether cash was logged after them, before them, or separately for each stock.
    errors = [cash.diff() - flow, cash.diff() - flow.shift(), cash - before(cash) - flow]
    usual, earlier, apart = (table.select(e.abs().mean().fill_null(np.inf)).item() for e in errors)
    is_worth = (value / (_action * pl.col("paid")).abs() - 1).abs() < 1e-3
    differs = (value.max() > 1.2 * value.min()).over("t")
    if earlier < usual / 10:
        table = table.with_columns(cash + flow.fill_null(0))
    elif apart < usual / 10 and len(table) > 3 * table["symbol"].n_unique():
        table = table.with_columns((both - before(both).fill_null(0)).cum_sum())
    elif table.select((is_worth.mean() > 0.9) | (differs.mean() > 0.5)).item():
        # The column holds the value of each holding, not of the account.
        table = table.with_columns(value=blank)
    is_late = (pl.col("at") != pl.col("t")).any()
    return table.group_by("at").agg(both.drop_nulls().last(), is_late=is_late)


def with_exits(rows: pl.DataFrame, log: Log) -> tuple[pl.DataFrame, list[Note]]:
    """Decide at what price a stock is sold if its prices end while it is held."""
    stale, returns, is_own = pl.col("stale"), pl.col("return_bps"), log.priced_by != "bars"
    ends = after(stale).fill_null(pl.col("date") < pl.max("date")) & ~stale & (_action != 0)
    rows = rows.with_columns(ends=ends & returns.is_null() if log.priced_by == "returns" else ends)
    if (ended := rows.filter("ends").sort("at")).is_empty():
        return rows, []
    found = "The prices of {!r} end on {}, while it is held".format(*ended["symbol", "date"].row(0))
    found += f", as do those of {len(ended) - 1:,} more holdings." if len(ended) > 1 else "."
    is_stated = log.has("value") or (log.has("cash") and log.in_money)
    if is_own and log.sizing != "exposure" and not (log.options.exit or is_stated):
        raise SofttapeError(f"{log.name}: {found} Give --bars, or --exit last_price or zero.")
    fate = "It is sold at its last price. If it was worthless, give --exit zero."
    fate = "Where the log shows its sale, it fetches what the log says." if is_stated else fate
    last = None if is_own else returns
    if log.options.exit == "zero":
        last, fate = pl.lit(-1e4), "It is written off."
        rows = rows.with_columns(price=pl.when(stale).then(0.0).otherwise("price"))
    rows = rows.with_columns(return_bps=pl.when("ends").then(last).otherwise(returns))
    return rows, [Note("prices_end", f"{found} {fate}")]


def weighted(
    rows: pl.DataFrame, stated: pl.DataFrame, log: Log, *, drifts: bool
) -> tuple[pl.DataFrame, Account]:
    """Make each `action` a share of the account, and add the share that was `traded`."""
    moments = rows.select("at", "date").unique("at").join(stated, on="at", how="left").sort("at")
    rows = rows.with_columns(moment=moments["at"].search_sorted(rows["at"]))
    value, stocks = moments["value"].to_numpy(), np.ones(len(moments))
    change = _action - before(_action).fill_null(0)
    if log.in_money:
        price = pl.col("price") * pl.col("basis")
        growth, equity, value = _in_money(rows, _action * price, moments, log)
        share = price / pl.Series(equity[rows["moment"]])
        rows = rows.with_columns(action=(_action * share).fill_null(0), traded=change * share)
    else:
        if log.sizing == "exposure":
            stocks = np.maximum(_by_moment(rows, pl.col("return_bps").is_not_null()), 1)
        if drifts and rows.select((~pl.col("logged") & (_action != 0)).any()).item():
            rows = rows.with_columns(action=_drifted(rows, stocks))
        rows = rows.with_columns(traded=pl.when("logged").then(change).otherwise(0.0))
        growth = _by_moment(rows, _action * _return) / stocks
    with np.errstate(all="ignore"):
        if log.priced_by != "returns":
            # If a stock is sold without a price, only the log's own account shows the proceeds.
            leaves = _by_moment(rows, pl.col("stale") & (_action == 0) & (before(_action) != 0))
            own = np.append(value[1:] / value[:-1] - 1, np.nan)
            growth = np.where((np.roll(leaves, -1) > 0) & np.isfinite(own), own, growth)
        logs = np.log(np.maximum(1 + growth, 0))
    daily = moments.with_columns(growth=logs).group_by("date").agg(pl.sum("growth").exp() - 1)
    last = rows.select(pl.col("date").filter(pl.col("return_bps").is_not_null()).max()).item()
    account = Account(daily.filter(pl.col("date") <= pl.lit(last)).sort("date"))
    moments = moments.with_columns(stated=value, growth=logs, stocks=stocks)
    return rows, _reconciled(account, moments, rows)


def _by_moment(rows: pl.DataFrame, values: pl.Expr) -> np.ndarray:
    summed = rows.select(values.cast(pl.Float64).fill_null(0)).to_series()
    return np.bincount(rows["moment"], summed)


def _in_money(
    rows: pl.DataFrame, worth: pl.Expr, moments: pl.DataFrame, log: Log
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the growth after each moment, the account's value at it, and the log's own value."""
    # A gain is booked when its price is known, and so is a fill at another price than ours.
    booked = rows.select(
        moment=after(pl.col("moment")).fill_null(pl.col("moment") + 1),
        gain=(worth * _return).fill_null(0),
    )
    gains = np.bincount(booked["moment"], booked["gain"], len(moments) + 1)
    gains[:-1] += _by_moment(rows, pl.col("slip")) if "slip" in rows else 0
    profit = np.cumsum(gains)[:-1]
    net, gross = (
        np.cumsum(_by_moment(rows, x - before(x).fill_null(0))) for x in (worth, worth.abs())
    )
    # While a trade waits for a price, the log's cash has paid for shares that we do not hold yet.
    late = rows.filter(pl.col("fill_date") < pl.col("date"))
    begun, ended = (
        late[day].sort().search_sorted(moments["date"], "right") for day in ("fill_date", "date")
    )
    cash = moments["cash"].set(begun > ended, None)
    value = moments["value"].fill_null(cash + pl.Series(net)).to_numpy()
    capital = pl.Series(value - profit, nan_to_null=True).forward_fill().backward_fill().to_numpy()
    if capital[0] > 0.02 * gross.max():
        log.tell("Capital: the account's own value", "--columns.cash or --columns.value")
    else:
        log.tell("Capital: the least that pays for every position", "--columns.cash")
        adds = _by_moment(rows, _action.abs() > before(_action).abs().fill_null(0)) > 0
        capital, value = (gross - profit)[adds].max(initial=1e-9), value * np.nan
    # Infinite equity gives a ruined account weights of zero.
    equity = np.where(capital + profit > 0, capital + profit, np.inf)
    growth = gains[1:] / equity
    growth[0] = (1 + growth[0]) / (1 - gains[0] / equity[0]) - 1
    return growth, equity, value


def _drifted(rows: pl.DataFrame, stocks: np.ndarray) -> pl.Series:
    """Let weights move with prices between the log's decisions, as those of held shares do."""
    columns = rows.select(
        "moment",
        "logged",
        "action",
        pl.col("symbol").rank("dense") - 1,
        move=before(_return).fill_null(0),
    )
    moment, logged, weights, symbol, move = (column.to_numpy(writable=True) for column in columns)
    held = np.zeros(symbol.max() + 1)
    by_moment = np.split(np.argsort(moment, kind="stable"), np.cumsum(np.bincount(moment))[:-1])
    for own, count in zip(by_moment, np.roll(stocks, 1), strict=True):
        gains = held[symbol[own]] * move[own]
        held[symbol[own]] += gains
        held /= max(1 + gains.sum() / count, 1e-9)
        held[symbol[own]] = weights[own] = np.where(logged[own], weights[own], held[symbol[own]])
    return pl.Series(weights)


def _reconciled(account: Account, moments: pl.DataFrame, rows: pl.DataFrame) -> Account:
    """Add the log's own total return, and the first date on which its account differs from ours."""
    value, growth, stocks = moments["stated", "growth", "stocks"].to_numpy().T
    known = np.flatnonzero(~np.isnan(value))
    if len(known) < 2 or value[known[0]] <= 0:
        return account
    stated, ours = value[known] / value[known[0]], np.append(0, np.cumsum(growth))[known]
    gap = np.log(np.maximum(stated, 1e-9)) - (ours - ours[0])
    traded = np.cumsum(_by_moment(rows, pl.col("traded").abs()) / stocks)[known]
    # Many backtests never collect their dividends.
    paying = pl.col("factor") / pl.col("basis")
    dividends = _by_moment(rows, (_action * (after(paying) / paying - 1)).abs()) / stocks
    unpaid = np.append(0, np.cumsum(dividends))[known]
    # A value that was logged before the fill differs from ours by about one price move.
    is_late = (moments["is_late"] & moments["value"].is_not_null()).fill_null(False).to_numpy()
    blur = (2 * np.maximum(np.abs(growth), np.abs(np.roll(growth, 1))) * is_late)[known]
    in_all = np.abs(gap) > _ROUNDING + _USUAL_TRADE * traded + unpaid + blur + blur[0]
    room = _ROUNDING + np.diff(_DEAREST_TRADE * traded + unpaid) + blur[1:] + blur[:-1]
    parted = known[in_all | np.append(False, np.abs(np.diff(gap)) > room)].tolist()
    opens = moments["date"][parted[0]] if parted else None
    return account._replace(stated_return=float(stated[-1] - 1), gap_opens=opens)
