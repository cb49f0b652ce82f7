"""Allow for splits and dividends in prices and in share counts, each of them once."""

import numpy as np
import polars as pl

from softtape.data.logs.actions import positions
from softtape.data.logs.columns import Log, after, before
from softtape.errors import require

_USUAL = np.array([1.5, 2, 3, 4, 5, 6, 7, 8, 10, 12, 15, 20, 25, 30, 40, 50, 100])
_KEPT = ("symbol", "date", "start", "end", "stamp", "minute", "close", "open", "late", "ahead")
_action, _order, _close, _fall, _named = map(pl.col, ("action", "order", "close", "fall", "named"))


def adjusted(quotes: pl.DataFrame, log: Log) -> pl.DataFrame:
    """Replace the quotes' columns of events by four others.

    `factor` turns a price into one whose changes are total returns. `basis` is how many shares
    one share of the first date has become. `later` is the ratio of the splits to come that the
    prices already allow for. `guesses` counts the splits so far that only a jump suggests.
    """
    has = {column.name for column in quotes if column.count()}
    scale, step, due, guess = map(pl.col, ("scale", "step", "due", "guess"))
    known = pl.col("adjusted") / _close if "adjusted" in has else pl.lit(None, pl.Float64)
    if "adjusted" not in has and "adjustment" in has and _is_raw(quotes):
        known = pl.col("adjustment")
    quotes = quotes.with_columns(scale=known).with_columns(
        is_vouched=scale > 0,
        scale=pl.when(scale > 0).then(scale).forward_fill().backward_fill().over("symbol"),
        named=pl.col("split").replace(0, 1).fill_null(1) if "split" in has else 1.0,
    )
    quotes = quotes.with_columns(scale.fill_null(1.0))
    quotes = quotes.with_columns(step=scale / before(scale), fall=before(_close * scale))
    quotes = quotes.with_columns(_fall / (_close * scale))
    # A split shows as a large step in the adjustment. One that a column names is `due`, which means
    # not yet allowed for, if the prices still fall by its ratio.
    ratio = _named.replace(1, None).fill_null(nearest_split(quotes["step"], 0.03)).fill_null(step)
    is_split = step.log().abs() > (_named.log().abs() / 2).replace(0, 0.15)
    quotes = quotes.with_columns(
        step=pl.when(is_split).then(ratio).otherwise(1.0),
        due=pl.when(_shows(_fall, _named)).then(_named).otherwise(1.0),
    )
    # If the vendor adjusts for splits or lists them, any other jump is taken to be real.
    is_alone = before(_named) * _named * after(_named) == 1
    is_vouched = pl.col("is_vouched") | (is_alone & ("split" in has))
    days = (pl.col("date") - before(pl.col("date"))).dt.total_days()
    is_sudden = (days > 0) & ((_fall > 1) | (days < 35)) & (log.options.jumps != "real")
    jumps = nearest_split(quotes["fall"] / quotes["due"], 0.08)
    quotes = quotes.with_columns(
        guess=pl.when(is_sudden & ~is_vouched.fill_null(False)).then(jumps)
    )
    splits, paid = due * guess.fill_null(1), pl.lit(1.0)
    if quotes["is_vouched"].any():
        log.told.append("Splits and dividends: from the adjusted close.")
    elif "dividend" in has and quotes["dividend"].sum() and _adds_dividends(quotes, log):
        paid = 1 + pl.col("dividend").fill_null(0) / _close
    if "split" in has:
        log.told.append("Splits: from their column, unless the prices allow for them already.")
    hidden = pl.when(splits * step == 1).then(_named).otherwise(1.0)
    return quotes.select(
        pl.selectors.by_name(_KEPT, require_all=False),
        guesses=guess.cum_count().over("symbol"),
        factor=scale * (splits * paid).cum_prod().over("symbol"),
        basis=(splits * step).cum_prod().over("symbol"),
        later=(hidden.cum_prod(reverse=True) / hidden).over("symbol"),
    )


def nearest_split(ratios: pl.Series, within: float) -> pl.Series:
    """Round each ratio to that of a usual split or reverse split, or to null if none is near."""
    rows = (ratios.log().abs() > 0.3).arg_true()
    logs = ratios.gather(rows).log().to_numpy()
    near = _USUAL[np.abs(np.abs(logs)[:, None] - np.log(_USUAL)).argmin(axis=1)] ** np.sign(logs)
    fits = np.abs(logs - np.log(near)) < within * np.minimum(np.abs(logs) / np.log(2), 1.5)
    return ratios.clear(len(ratios)).scatter(rows.filter(fits), near[fits])


def _shows(change: pl.Expr, ratio: pl.Expr) -> pl.Expr:
    """Tell whether a change is nearer to a ratio than to no change at all."""
    return (change / ratio).log().abs() < change.log().abs()


def _is_raw(quotes: pl.DataFrame) -> bool:
    """Tell whether the closes fall as their adjustment factor rises, as unadjusted ones do."""
    rise = (pl.col("adjustment") / before(pl.col("adjustment"))).log()
    return quotes.select((rise * ((before(_close) / _close).log() - rise / 2)).sum() > 0).item()


def _adds_dividends(quotes: pl.DataFrame, log: Log) -> bool:
    """Tell whether the closes fall by their dividends. By default, yfinance's do not."""
    fall, paid = (_fall / pl.col("due")).log(), (1 + pl.col("dividend") / _close).log()
    variance = (1.5 * fall.abs().median().over("symbol")).clip(1e-4) ** 2
    evidence = quotes.select((paid * (fall - paid / 2) / variance).sum()).item()  # as log odds
    in_cents = quotes.select(((_close - _close.round(2)).abs() < 2e-7 * _close).all()).item()
    if log.options.dividends:
        adds = log.options.dividends == "add"
    elif (quotes["due"] != 1).any() or abs(evidence) > 3:
        adds = (quotes["due"] != 1).any() or evidence > 0
    else:
        adds = "split" not in quotes  # yfinance writes both columns, and does not round.
        require(
            evidence > -1 if adds else evidence < 1 and not in_cents,
            "The prices do not show whether they allow for their dividends already. Give "
            "--dividends add or --dividends included.",
        )
    log.tell(f"Dividends: {'added to' if adds else 'included in'} the closes", "--dividends")
    return adds


def in_first_shares(table: pl.DataFrame, quotes: pl.DataFrame, log: Log) -> pl.DataFrame:
    """Count each holding and trade in shares as they were before any split in the quotes."""
    known = quotes.select("symbol", "basis", "later", t="start", quote="close")
    table = table.join_asof(known, on="t", by="symbol", check_sortedness=False)
    table = table.with_columns(pl.col("basis", "later").fill_null(1.0))
    later, scale, held = pl.col("later"), pl.lit(1.0), pl.col("held")

    def misfit(scale: pl.Expr) -> float:
        """Score a scale: under the right one, holdings neither jump at a split nor end short."""
        rows = table.with_columns(held=positions(_action * scale, _order * scale))
        jumps = (held / before(held)).abs().log().abs().replace(np.inf, 0).fill_nan(0)
        shorts = (held < 0).cast(int) - (held == 0).cast(int)
        return rows.select((jumps if rows["action"].count() else shorts).sum()).item()

    if "paid" in table:  # The log's own prices tell whether it counts shares as the quotes do.
        other = nearest_split(table["paid"] / table["quote"], 0.15).fill_null(1.0)
        scale = (
            pl.when(_shows(pl.col("paid") / pl.col("quote"), later)).then(later).otherwise(other)
        )
    elif (table["later"] != 1).any():
        is_raw = misfit(later) < misfit(scale)
        scale = later if is_raw else scale
        kind = "as they traded" if is_raw else "as adjusted for splits, as the prices are"
        log.tell(f"Shares: counted {kind}", "A column of prices")
    scale /= pl.col("basis")
    paid = pl.selectors.by_name("paid", require_all=False) / scale
    return table.with_columns(_action * scale, _order * scale, paid).drop("basis", "later", "quote")


def require_explained(rows: pl.DataFrame, log: Log) -> None:
    """Stop at a jump that looks like a split while the stock is held, if nothing explains it."""
    # A jump is explained if the log's next count of shares has grown by the jump's ratio.
    is_explained = after(pl.col("logged")) & ((after(_action) / _action - 1).abs() < 0.2)
    is_explained &= log.sizing == "shares" and not log.is_trades
    jumps = rows.select(
        "symbol",
        day=after(pl.col("date")),
        move=pl.col("basis") / after(pl.col("basis")) - 1,
        matters=(_action != 0) & ~is_explained,
        is_guess=after(pl.col("guesses")) > pl.col("guesses"),
    ).filter("is_guess")
    for symbol, day, move, matters, _ in jumps.sort("day").iter_rows():
        require(
            log.options.jumps or not matters,
            f"{log.name} holds {symbol!r} while its price moves by about {move:+,.0%} on {day}, as "
            "at a split. Give --jumps splits or --jumps real, or prices with an adjusted close or "
            "a column of splits.",
        )
    if len(jumps):
        log.tell(f"Jumps read as splits: {len(jumps):,}, such as {symbol!r} on {day}", "--jumps")
