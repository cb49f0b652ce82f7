"""Quotes from a log's own prices or returns, and whether the agent chose which to log."""

import numpy as np
import polars as pl

from softtape.data.calendars import MINUTE_US
from softtape.data.logs.bars import EVENTS, SlowBars, split_ratios
from softtape.data.logs.columns import Log, after, before
from softtape.data.logs.dates import DAY_US, is_irregular
from softtape.errors import require
from softtape.notes import Note

PRICES = ("price", "close", "adjusted")
QUOTED = pl.selectors.by_name("close", "open", "ahead", *EVENTS, require_all=False)
_action = pl.col("action")
_MISSING = Note(
    "missing_returns",
    "The log has a stock's price or return only while it holds or trades that stock, so the agent "
    "chose which returns are scored. Give --bars, or log every stock at every decision.",
)
_IRREGULAR = Note(
    "irregular_dates",
    "Decisions come at irregular dates. If prices chose them, as a profit target does, the test "
    "can be fooled. With --bars, each position is priced on every date.",
)


def read_prices(log: Log) -> dict[str, pl.Series]:
    """Read the return `ahead` or the `close` that quotes each row, and what was `paid` for shares.

    `lacks` marks a row without one. A return of exactly 0 may be a flat agent's profit.
    """
    found: dict[str, pl.Series] = {}
    if log.priced_by == "returns":
        found["ahead"] = log.returns_bps()
        found["lacks"] = found["ahead"].fill_null(0) == 0
    if log.priced_by != "prices" and not log.in_money:
        return found
    prices = {role: log.numbers(role) for role in PRICES if log.has(role)}
    if log.is_trades and "price" in prices:  # An order to hold may have a price of 0.
        prices["price"] = prices["price"].replace(0, None)
    for role, values in prices.items():
        log.refuse(values <= 0, role, "A price must be above zero, or empty.")
    remedy = "Give --bars or --columns.price NAME, or --positions exposure."
    require(prices or log.priced_by == "bars", f"{log.name} has shares, but no prices. {remedy}")
    if prices and log.sizing == "shares":
        found["paid"] = next(iter(prices.values()))
    if log.priced_by == "bars":
        return found
    role, *others = prices
    if role == "price" and others:
        # A price on trades alone cannot value what is held, so the other column does that.
        price, other = prices["price"], prices[others[0]]
        names = f"{log.headings['price']!r} and {log.headings[others[0]]!r}"
        if price.count() < other.count() or (log.in_money and log.is_trades):
            role, agree = others[0], ((price / other - 1).abs() < 1e-3).drop_nulls()
            require(
                log.in_money or 2 * agree.sum() >= len(agree),
                f"{log.name}: {names} differ, and only one is in every row. Give --columns.price "
                f"{log.headings[role]} to trade at that one.",
            )
        elif others == ["close", "adjusted"]:
            prices["adjusted"] *= price / other
        log.tell(f"Prices: {log.headings[role]!r}, of {names}", "--columns.price")
    found |= {
        name: log.numbers(name) for name in ("open", "dividend", "adjustment") if log.has(name)
    }
    found |= {"split": split_ratios(log.column("split"), log.name)} if log.has("split") else {}
    found |= {"adjusted": prices["adjusted"]} if "adjusted" in prices else {}
    return {"lacks": prices[role].is_null(), "close": prices[role]} | found


def own_quotes(table: pl.DataFrame, log: Log) -> SlowBars | pl.DataFrame:
    """Return daily bars if the log has each date's close, and otherwise a quote at each instant."""
    rows = table.drop_nulls("symbol").select("symbol", "date", "t", "turn", "minute", QUOTED)
    rows = rows.sort("symbol", "t", "turn")
    if "close" not in rows:  # Returns stand for prices, so that a split among them shows.
        growth = (1 + pl.col("ahead").fill_null(0) / 1e4).clip(1e-6)
        rows = rows.with_columns(close=(growth.cum_prod() / growth).over("symbol"))
    rows = rows.drop_nulls("close")
    rows = rows.filter(pl.col("t").ne_missing(pl.col("t").shift(-1).over("symbol")))
    require(len(rows), f"{log.name} has no price in any row. Give --bars.")
    is_daily = not rows.select((pl.col("date") == before(pl.col("date"))).any()).item()
    is_close = log.priced_by == "prices" and not log.has("price")
    if is_daily and not log.has("step") and (is_close or "written" not in table):
        days = rows.select("symbol", QUOTED, written=pl.col("date").cast(pl.Datetime))
        return SlowBars(days, np.timedelta64(24, "h"), is_nameless=False)
    return rows.with_columns(start="t", end="t", stamp="t")


def missing_returns(table: pl.DataFrame, log: Log) -> list[Note]:
    """Return a note if the agent's `action` or timing decided which rows have a quote."""
    lacks, at, date = map(pl.col, ("lacks", "at", "fill_date"))
    changes = _action != before(_action)
    if _goes_with(table, lacks, _action == 0):
        cause = "lacks prices where it is flat, so its sales have none. Give --bars."
        require(log.priced_by == "returns", f"{log.name} {cause}")
        return [_MISSING]
    if "at" not in table:
        return []
    steps = table.select(days=pl.business_day_count(before(date), date), wait=at - before(at))
    days = steps.filter(pl.col("days") > 0)["days"].to_numpy()
    waits = steps.filter(pl.col("wait").is_between(1, DAY_US / 2))["wait"].to_numpy() // MINUTE_US
    only_trades = table.select(changes.mean() > 0.8).item()
    is_off_schedule = is_irregular(days) or is_irregular(waits)
    if _goes_with(table, lacks, changes) or (only_trades and is_off_schedule):
        return [_MISSING]
    return [_IRREGULAR] if is_irregular(days) else []


def unpriced_while_flat(rows: pl.DataFrame) -> list[Note]:
    """Return a note if a stock's quotes tend to pause or to stop once it is sold."""
    date = pl.col("date")
    days = pl.business_day_count(date, after(date).fill_null(date.max()))
    pauses = pl.col("stale") | (days > 2 * days.median().clip(1))
    return [_MISSING] if _goes_with(rows, pauses, _action == 0) else []


def _goes_with(table: pl.DataFrame, event: pl.Expr, group: pl.Expr) -> bool:
    """Tell whether an event is more or less common within a group of rows, beyond chance."""
    table = table.select(event=event, group=group)
    event, group = pl.col("event"), pl.col("group")
    gap = (event.filter(group).mean() - event.filter(~group).mean()).abs()
    chance = 2 / pl.min_horizontal(group.sum(), (~group).sum()).sqrt()
    return bool(table.select(gap > 0.1 + chance).item())
