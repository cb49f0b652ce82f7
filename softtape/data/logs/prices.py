"""Give carried positions their returns, from a log's own prices or from daily or hourly bars.

A return runs from a decision's fill to the next decision's, the night included.
"""

import numpy as np
import polars as pl

from softtape.data.calendars import sessions_around
from softtape.data.doubts import SPLIT_RATIO
from softtape.data.logs.options import Fill
from softtape.data.logs.positions import SERIES
from softtape.data.logs.slow_bars import SlowBars
from softtape.data.read_options import ReadOptions
from softtape.errors import require, warn
from softtape.io.tables.values import to_utc, zone_name

_BAR_FILLS: dict[Fill, str] = {
    "close": "at the close of its own {}",
    "open": "at the open of its own {}, so the agent must not have seen that bar",
    "next_open": "at the open of the next {}",
    "next_close": "at the close of the next {}",
}


def by_own_prices(table: pl.DataFrame, fill: Fill, heading: str) -> tuple[pl.DataFrame, str]:
    """Add returns from the `price` column, and say how decisions were filled."""
    require(
        fill in ("close", "next_close"),
        f"--fill {fill} needs --bars. A column of prices takes close, which is the row's own "
        "price, or next_close. Name another column with --columns.price.",
    )
    table = table.sort(*SERIES, "date", "step")
    if fill == "next_close":
        table = table.with_columns(pl.col("price").shift(-1).over(SERIES))
    table = table.with_row_index("place").with_columns(return_bps=to_next_fill("price", None))
    row = "its own" if fill == "close" else "the next"
    return table, f"Each decision trades at the {heading!r} of {row} row (--fill {fill})."


def by_slow_bars(
    table: pl.DataFrame, bars: SlowBars, fill: Fill, reading: ReadOptions, log: str
) -> tuple[pl.DataFrame, str]:
    """Add returns from the bars, and say how decisions were filled.

    A decision's own bar is the first that is stamped at or after it. Its close is then never
    earlier than the decision, whether a stamp marks a bar's start or its end.
    """
    frame, kind = bars.frame, fill.removeprefix("next_")
    if bars.is_nameless and table["symbol"].n_unique() == 1:
        frame = frame.with_columns(symbol=pl.lit(table["symbol"][0]))
    require(frame[kind].count(), f"--fill {fill} needs opens, and the bars have only closes.")
    if bars.is_daily:
        table = table.with_columns(at=pl.col("date").cast(pl.Datetime("us")))
        frame = frame.with_columns(at=pl.col("written").dt.truncate("1d"))
    else:
        table, frame = _on_one_clock(table, frame, reading)
    frame = frame.sort("symbol", "at").with_row_index("place")
    marks = frame.group_by("symbol", date=pl.col("written").dt.date()).agg(pl.min("at", "written"))
    table = carried(table, marks.with_columns(utc="at"), "at")

    price = pl.col(kind) * pl.col("factor")
    # The last decision holds for one bar.
    leaves = price.shift(-1).over("symbol")
    leaves = leaves.fill_null(pl.col("close") * pl.col("factor")) if kind == "open" else leaves
    fills = frame.select("place", "symbol", price=price, worth=kind, exit=leaves)
    table = table.drop("price", strict=False).sort("at")
    table = table.join_asof(
        frame.select("symbol", "at", "place", stamp="at").sort("at"),
        on="at",
        by="symbol",
        strategy="forward",
        check_sortedness=False,
    )
    if fill.startswith("next_"):
        has_begun = (pl.col("stamp") == pl.col("at")) | (
            not bars.is_daily and reading.stamp != "start"
        )
        table = table.with_columns(pl.col("place") + has_begun.cast(pl.UInt32))
    table = table.join(fills, on=["symbol", "place"], how="left").sort(*SERIES, "at", "utc")
    _report_unpriced(table, frame, log)
    told = _BAR_FILLS[fill].format("date" if bars.is_daily else "bar")
    adjusted = " Prices follow the adjusted close." * (frame["factor"] != 1).any()
    sentence = f"Each decision trades {told} (--fill {fill}).{adjusted}"
    return table.with_columns(return_bps=to_next_fill("price", "exit")), sentence


def to_next_fill(price: str, last: str | None) -> pl.Expr:
    """Return the change to the next decision's price, or else to `last`. Rows are in time order.

    Of decisions that fill at one `place`, only the last is held, and the others get no return.
    """
    end = pl.col(price).shift(-1).over(SERIES)
    change = ((end if last is None else end.fill_null(pl.col(last))) / pl.col(price) - 1) * 1e4
    return pl.when(pl.col("place").ne_missing(pl.col("place").shift(-1).over(SERIES))).then(change)


def carried(table: pl.DataFrame, marks: pl.DataFrame, clock: str) -> pl.DataFrame:
    """Repeat an irregular log's positions on each date of the bars on which it has no decision.

    Otherwise an agent that sells only at a profit would choose its own returns. `marks` has the
    symbol, date and `clock` of the bars' stock-days.
    """
    days = table.select(*SERIES, "date").unique()
    numbers = marks.select("symbol", "date", number=pl.col("date").rank("dense").over("symbol"))
    gaps = days.join(numbers, on=["symbol", "date"]).select(
        pl.col("number").cast(pl.Int64).sort().diff().over(SERIES)
    )
    # An order stands until the log ends, while a list of positions may simply drop a symbol.
    stands = "order" in table.columns
    if not (stands or is_irregular(gaps.to_series().drop_nulls().to_numpy())):
        return table
    spans = days.with_columns(last=pl.max("date").over("arm" if stands else SERIES))
    spans = spans.group_by(SERIES).agg(pl.max("last"), first=pl.min("date"))
    held = spans.join(marks, on="symbol").filter(pl.col("date").is_between("first", "last"))
    held = held.join(days, on=[*SERIES, "date"], how="anti").drop("first", "last")
    both = pl.concat([table, held.with_columns(held=True)], how="diagonal").sort(*SERIES, clock)
    kept = pl.when("held").then(pl.col("action").forward_fill().over(SERIES)).otherwise("action")
    return both.with_columns(action=kept)


def is_irregular(days: np.ndarray) -> bool:
    """Tell whether the trading days between decisions vary by more than holidays explain."""
    if not days.size:
        return False
    usual = np.median(days)
    return bool((np.abs(days - usual) > max(1, usual / 4)).mean() > 0.05)


def split_caution(table: pl.DataFrame) -> str | None:
    """Name a return that is as large as a split's, if there is one."""
    ratio = 1 + pl.col("return_bps") / 1e4
    jumps = table.filter((ratio > SPLIT_RATIO) | (ratio < 1 / SPLIT_RATIO)).sort("date", "symbol")
    if jumps.is_empty():
        return None
    symbol, date, bps = jumps.select("symbol", "date", "return_bps").row(0)
    more = f", and {len(jumps) - 1:,} more returns are as large" * (len(jumps) > 1)
    return (
        f"{symbol} moves by {bps / 1e4:+,.0%} after the decision of {date}, as it would at a split "
        f"or a stray quote{more}. They are scored as they are: use prices adjusted for splits."
    )


def _on_one_clock(
    table: pl.DataFrame, frame: pl.DataFrame, reading: ReadOptions
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Give decisions and bars a comparable time, `at`. Times without a zone share one clock."""
    log_is_aware, bars_are_aware = table["has_zone"][0], not frame["utc"].has_nulls()
    if log_is_aware and bars_are_aware:
        return table.with_columns(at="utc"), frame.with_columns(at="utc")
    aware = table if log_is_aware else frame if bars_are_aware else None
    zone = reading.timezone and zone_name(reading.timezone)
    if not zone and reading.calendar:
        minute = frame["written"].dt.epoch("s")[0] // 60
        zone = sessions_around(reading.calendar, minute, minute).timezone
    if aware is None or not zone:
        require(
            aware is None or (aware["utc"] != aware["written"]).any(),
            "Either the log or the bars are in UTC, and the other's times have no zone. "
            "Give that zone with --timezone.",
        )
        return table.with_columns(at="written"), frame.with_columns(at="written")
    first, second = (
        x.with_columns(at=x["utc"] if x is aware else to_utc(x["written"], zone))
        for x in (table, frame)
    )
    return first, second


def _report_unpriced(table: pl.DataFrame, frame: pl.DataFrame, log: str) -> None:
    first, last = frame.select(a=pl.min("written").dt.date(), b=pl.max("written").dt.date()).row(0)
    day, days = pl.col("at").dt.truncate("1d"), frame["at"].dt.truncate("1d").unique()
    # On a weekend no stock has a bar, and the next one is the right one.
    has_gap = day.is_in(days.implode()) & (pl.col("stamp").dt.truncate("1d") > day)
    lost = table.filter(pl.col("price").is_null() | has_gap | (day < days.min()))
    if lost.is_empty():
        return
    symbol, date = lost.select("symbol", "date").row(0)
    cause = f"the bars have no price for {symbol!r} on {date}"
    require(
        len(lost) < len(table),
        f"{log} shares no stock-day with the bars: {cause}. They run from {first} to {last}, "
        f"with symbols such as {frame['symbol'][0]!r}.",
    )
    warn(f"{log}: {len(lost):,} decisions fill late or get no return. For one, {cause}.")
