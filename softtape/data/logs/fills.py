"""Fill decisions at quotes, and hold each position until the next fill.

A decision's instant is its `t`, and its fill's is its `at`. A moment is an instant at which the
account is priced: each fill, and one on every other session.
"""

import numpy as np
import polars as pl

from softtape.data.logs.columns import Log, after, before
from softtape.errors import SofttapeError, require, warn

_ABSENT = "Give --absent flat if it lists what is held, or --absent held if it logs only changes."
_action, _at, _date, _start, _close = map(pl.col, ("action", "at", "date", "start", "close"))


def filled(table: pl.DataFrame, quotes: pl.DataFrame, log: Log) -> tuple[pl.DataFrame, pl.Series]:
    """Give each decision its fill, or leave it out if the prices have ended. Return the moments.

    The moments end one bar after the last fill. If a log of trades leaves a position open, they
    go on to the last price.
    """
    fill, stamp = log.options.fill, pl.col("stamp")
    has_open = pl.count("open") > 0 if "open" in quotes else pl.lit(False)
    bars = quotes.group_by("end").agg(pl.first("start", "stamp", "date"), has_open=has_open)
    # An open comes just after the close of the bar before it.
    opens = bars.filter("has_open").with_columns(at=_start + 1, is_open=True)
    ticks = pl.concat([bars.with_columns(at="end", is_open=False), opens]).sort("at")
    usable = ticks.filter(is_open=fill.endswith("open")) if fill else ticks
    require(len(usable), f"--fill {fill} needs --bars that have opens.")
    # The latest instant of a decision that each of these prices can fill.
    latest = {None: _at, "close": _at, "open": stamp}.get(fill, _start - (stamp == _start))
    place = pl.Series(np.searchsorted(usable.select(latest).to_series(), table["t"]))
    usable = usable.select("at", "is_open", fill_date="date")
    table = table.hstack(usable.select(pl.all().extend_constant(None, 1).gather(place)))
    _report_unpriced(table.filter("is_decision"), quotes, log)
    table = table.drop_nulls("at")

    fills = ticks.filter(_at.is_in(table["at"].unique().implode()))
    later = ticks.filter(_at > fills["at"][-1], is_open=fills["is_open"][-1])["at"]
    runs_on = len(fills) == 1 and not log.has("timestamp")
    if log.is_trades and log.in_money:
        only_trades = (_action != before(_action)).all()
        runs_on |= table.select(only_trades & (_action.last().over("symbol") != 0).any()).item()
    last = ticks["at"][-1] if runs_on or later.is_empty() else later[0]
    marks = ticks.filter(is_open=2 * fills["is_open"].sum() > len(fills))
    if log.priced_by == "bars":
        marks = marks.join(fills, on="date", how="anti").group_by("date").agg(_at.max())
    moments = pl.concat([fills["at"], marks["at"], pl.Series([last])])
    return table, moments.filter(moments.is_between(fills["at"][0], last)).unique().sort()


def _report_unpriced(table: pl.DataFrame, quotes: pl.DataFrame, log: Log) -> None:
    first, last = quotes.select(first=_date.min(), last=_date.max()).row(0)
    span = f"The prices run from {first} to {last}, with symbols such as {quotes['symbol'][0]!r}."
    day = pl.when(_date >= first - pl.duration(days=4)).then("fill_date")
    table = table.select("symbol", "action", "date", day=day)
    lost = table.join(quotes.select("symbol", day=_date), on=["symbol", "day"], how="anti")
    require(len(lost) < len(table), f"{log.name} shares no stock-day with its prices. {span}")
    lost = lost.filter(_action != 0).sort("date", "symbol")
    never = lost.filter(~pl.col("symbol").is_in(quotes["symbol"].unique().implode()))["symbol"]
    if len(never) and log.sizing != "exposure":
        raise SofttapeError(f"{log.name} holds {never[0]!r}, which has no price at all. {span}")
    if len(lost) and log.priced_by == "bars":
        cause = "For one, there is no price for {!r} on {}.".format(*lost["symbol", "date"].row(0))
        warn(f"{log.name}: {len(lost):,} decisions fill late or get no return. {cause}")


def priced(quotes: pl.DataFrame, moments: pl.Series) -> pl.DataFrame:
    """Return each symbol's `price` at each moment, with its return to its next one."""
    end, factor, at_a_moment = pl.col("end"), pl.col("factor"), _at.is_in(moments.implode())
    day_close = pl.when(_date != _date.shift(-1)).then(_close * factor).forward_fill()
    quotes = quotes.drop("later", "stamp").with_columns(at=end, last_close=before(day_close))
    # A stock whose prices end between two moments is held to its last close.
    rows = quotes.filter(at_a_moment | (after(end).is_null() & (end < moments[-1])))
    if "open" in quotes:
        opens = quotes.with_columns(late="close") if "late" in quotes else quotes
        opens = opens.with_columns(pl.col("minute") - 1, at=_start + 1, close="open")
        rows = pl.concat([rows, opens.filter(at_a_moment, _close > 0)]).sort("symbol", "at")
    prices = {"return_bps": "close", "delayed_return_bps": "late"}
    totals = {name: pl.col(price) * factor for name, price in prices.items() if price in rows}
    returns = {name: (after(total) / total - 1) * 1e4 for name, total in totals.items()}
    if "ahead" in rows:
        split = (after(factor) / factor).fill_null(1)
        returns = {"return_bps": pl.col("ahead") * split + (split - 1) * 1e4}
    day_move = ((_close * factor / pl.col("last_close") - 1) * 1e4).cast(pl.Float32)
    kept = ("symbol", "at", "date", "minute", "factor", "basis", "guesses")
    rows = rows.select(*kept, **returns, price=_close, day_move_bps=day_move, stale=False)
    return rows.filter(at_a_moment)


def is_listed(table: pl.DataFrame, log: Log) -> bool:
    """Tell whether a stock without a row is flat. Otherwise the log gives only changes."""
    if log.is_trades or log.is_lists or log.options.absent:
        return not log.is_trades and log.options.absent != "held"
    place, size, coming = pl.col("list"), _action.abs(), after(_action)
    gap = after(place).fill_null(place.max() + 1) - place
    table = table.select("symbol", "t", "date", "action", gap=pl.when(size > 0).then(gap))
    skips, stays = pl.col("gap") > 1, (pl.col("gap") == 1) & coming.is_not_null()

    def holds(condition: pl.Expr) -> bool:
        return bool(table.select(condition.any()).item())

    together = pl.n_unique("symbol").over("date").median() > 1
    if not holds(skips) or holds(together & (pl.len().over("t").median() == 1)):
        return False  # No stock is ever absent, or the stocks are logged one after another.
    repeats, has_zeros = holds(stays & (coming == _action)), holds(size == 0)
    if log.sizing == "exposure":
        found = repeats and not has_zeros and holds(skips & coming.is_not_null())
    else:
        table = table.with_columns(if_held=(size - before(size).fill_null(0)).cum_sum())
        overflows = pl.last("if_held").over("t") > 1.25 * size.sum().over("t").max().clip(1)
        found = repeats or (holds(stays) and not has_zeros)
        found = found or (log.sizing == "weights" and holds(overflows))
        require(
            found or has_zeros, f"{log.name} has no row for some stocks that it held. {_ABSENT}"
        )
    log.tell(f"A stock without a row: {'flat' if found else 'still held'}", "--absent")
    return found


def held(table: pl.DataFrame, rows: pl.DataFrame, log: Log, *, listed: bool) -> pl.DataFrame:
    """Give each priced row its position, and mark those that the log states as `logged`."""
    lists = _lists(table, rows, log) if listed else None
    table = table.filter("is_decision")
    rows = _with_stale(rows, table, lists, log)
    # A decision on a halted stock waits for its next price.
    places = rows.select("symbol", "at", fill=_at, worth=pl.col("price") * pl.col("basis"))
    table = table.drop(
        {*rows.columns} - {"symbol", "at"}, "t", "turn", "cash", "value", strict=False
    )
    table = table.join_asof(
        places, on="at", by="symbol", strategy="forward", check_sortedness=False
    )
    if "paid" in table and log.is_trades and not log.options.fill:
        # A trade at the log's own price gains or loses against ours.
        bought = _action - before(_action.forward_fill()).fill_null(0)
        table = table.with_columns(slip=bought * (pl.col("worth") - pl.col("paid")))
        table = table.with_columns(pl.sum("slip").over("symbol", "fill"))
    size = _action / pl.col("worth") if log.sizing == "values" else _action
    table = table.with_columns(
        size.forward_fill().over("symbol"), at="fill", failed=_action.is_null()
    )
    table = table.filter(_at.ne_missing(after(_at))).drop("fill", "worth")
    rows = rows.join(table, on=["symbol", "at"], how="left", maintain_order="left")
    position, logged = _action.forward_fill().over("symbol"), pl.col("list").is_not_null()
    if lists is not None:
        latest = lists["list"].gather(np.searchsorted(lists["at"], rows["at"], "right") - 1)
        position = pl.when(pl.col("list").forward_fill().over("symbol") >= latest).then(position)
        logged |= _at.is_in(lists["at"].implode())
    return rows.with_columns(action=position.fill_null(0), logged=logged)


def _lists(table: pl.DataFrame, rows: pl.DataFrame, log: Log) -> pl.DataFrame:
    """Return the number of the last list of holdings that fills at each moment."""
    spoken = table.filter(pl.col("is_decision") | pl.col("symbol").is_null())
    lists = spoken.group_by("at").agg(pl.max("list"), pl.len()).sort("at")
    silent = (
        rows.select(_at.unique()).filter(_at < lists["at"][-1]).join(lists, on="at", how="anti")
    )
    # A daily list of one stock a row has no row at all on a date when nothing is held.
    if (
        table["symbol"].has_nulls()
        or not 0 < len(silent) < 3 * len(lists)
        or (table["action"] == 0).any()
    ):
        return lists
    if not log.options.absent:
        may_be_empty = (lists["len"] == 1).any() and lists["len"].n_unique() > 1
        require(not may_be_empty, f"{log.name} has no row at all on some dates. {_ABSENT}")
        return lists
    lists = pl.concat([lists, silent], how="diagonal").sort("at")
    return lists.with_columns(pl.col("list").fill_null(pl.col("list").forward_fill() + 0.5))


def _with_stale(
    rows: pl.DataFrame, table: pl.DataFrame, lists: pl.DataFrame | None, log: Log
) -> pl.DataFrame:
    """Add a row at the last price, marked `stale`, where a holding changes without a new one."""
    wanted = table.select("symbol", "at", is_exit=False)
    if lists is not None:
        exits = table.filter(_action != 0).join(lists.select("at", next=_at.shift(-1)), on="at")
        exits = exits.select("symbol", at="next", is_exit=log.priced_by != "bars")
        wanted = pl.concat([wanted, exits])
    wanted = wanted.join(rows.group_by("symbol").agg(end=_at.max()), on="symbol", how="left")
    wanted = wanted.filter(pl.col("is_exit") | (_at > pl.col("end")).fill_null(True))
    if wanted.is_empty():
        return rows
    wanted = wanted.select("symbol", "at").unique().join(rows, on=["symbol", "at"], how="anti")
    stale = wanted.join(rows.select("at", "date", "minute").unique("at"), on="at")
    rows = pl.concat([rows, stale.with_columns(stale=True)], how="diagonal").sort("symbol", "at")
    return rows.with_columns(pl.col("price", "factor", "basis").forward_fill().over("symbol"))
