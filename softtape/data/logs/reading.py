"""Turn a log's cells into one decisions table for each of its arms."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from softtape.data.logs import minutes, prices
from softtape.data.logs.columns import SOURCE, Log, doubt_spellings, plain
from softtape.data.logs.dates import (
    STOCK_DAY,
    in_utc,
    numbered,
    read_instants,
    refuse_repeats,
    trading_dates,
)
from softtape.data.logs.options import OPTIONAL_NUMBERS, OPTIONAL_TEXT, Episodes, LogOptions
from softtape.data.logs.positions import (
    SERIES,
    as_weights,
    read_actions,
    sizing_of,
    with_orders_applied,
)
from softtape.data.logs.slow_bars import SlowBars
from softtape.data.panel import Panel
from softtape.data.read_options import ReadOptions
from softtape.errors import require, warn
from softtape.notes import Note

Market = Panel | SlowBars | None

_ENOUGH_FLAT = 20
_REQUIRED = ("symbol", "date", "step", "action", "return_bps")
_KEPT = (*_REQUIRED, *OPTIONAL_NUMBERS, *OPTIONAL_TEXT, "locked")
_IRREGULAR = (
    "Decisions come at irregular dates. If prices chose them, as a profit target does, the test "
    "can be fooled. With --bars, each position is priced on every date."
)


@dataclass(frozen=True, kw_only=True, eq=False)
class LoggedArm:
    """One arm's decisions table, and how it was made from the log."""

    label: str  # the value in the arm column; empty if the log has none
    decisions: pl.DataFrame
    dropped: pl.DataFrame | None  # the decisions on stock-days that the grid left out
    episodes: Episodes
    one_account: bool
    fill: str | None  # None if the returns are the log's own
    notes: list[Note]


def read_log(log: Log, options: LogOptions, reading: ReadOptions, bars: Market) -> list[LoggedArm]:
    """Return the log's arms. With `bars`, decisions take their returns from those."""
    require(
        log.has("symbol") or reading.symbol,
        f"{log.name} has no symbols. Give --columns.symbol NAME, or --symbol for one stock.",
    )
    table = log.cells.select(
        row=pl.int_range(pl.len(), dtype=pl.UInt32),
        arm=log.names("arm") if log.has("arm") else pl.lit(""),
        symbol=log.names("symbol") if log.has("symbol") else pl.lit(reading.symbol),
        **read_actions(log, options),
        **_optional(log),
    )
    doubt_spellings(table["symbol"], log.name)
    sizing, notes = sizing_of(log, options, table), _reading_notes(log, table, options)
    table, bars = _dated(table, log, reading, bars, notes)
    prefers_prices = "price" in options.columns or not log.has("return")
    uses_prices = bars is None and log.has("price") and prefers_prices
    if uses_prices or (bars is None and log.has("price") and sizing == "shares"):
        table = table.with_columns(price=log.prices())
    if log.has("cash") and sizing == "shares":
        table = table.with_columns(cash=log.numbers("cash"))
    if bars is None and not uses_prices:
        table = table.with_columns(return_bps=_own_returns(log, options, table["action"]))
    labels = table["arm"].unique(maintain_order=True) if log.has("arm") else [""]
    table = _one_position_each(table, log)
    carries = log.is_holdings or "order" in table.columns or isinstance(bars, SlowBars)

    def arm(label: str, own: pl.DataFrame) -> LoggedArm:
        episodes = options.episodes or ("run" if carries or uses_prices else _usual_episodes(own))
        own, fill = _priced(own, log, bars, episodes, options, reading)
        remarks = notes + (_cautions(own, log, bars) if episodes == "run" else [])
        if sizing == "shares":
            own, note = as_weights(own)
            remarks.append(Note("remark", note))
        return _finished(label, own, episodes, sizing != "exposure", fill, remarks)

    tables = table.partition_by("arm", as_dict=True) if log.has("arm") else {("",): table}
    return [arm(label, tables[label,]) for label in labels]


def _dated(
    table: pl.DataFrame, log: Log, reading: ReadOptions, bars: Market, notes: list[Note]
) -> tuple[pl.DataFrame, Market]:
    """Add `date`, and either `step` or `utc`. Return the bars that can price such decisions."""
    times = None
    if bars is not None or not (log.has("step") and log.has("date")):
        times = read_instants(log, reading)
    if times is None or (log.has("step") and bars is None):
        dates = log.times("date" if log.has("date") else "timestamp", reading.date_order).written
        dates = dates.dt.date() if times is None else trading_dates(times, reading, log)[0]
        table = table.with_columns(date=dates, step=log.steps() if log.has("step") else 0)
        if bars is None:
            return table, None
        is_daily = not log.has("step") or not table.select(STOCK_DAY).is_duplicated().any()
        if not is_daily or (isinstance(bars, Panel) and log.has("return")):
            if log.has("return") or log.has("price"):
                warn(f"{log.name} has no timestamps, so its own returns are used, not the bars.")
            return table, None
        table = table.drop("step").with_columns(utc=pl.col("date").cast(pl.Datetime("us")))
        return table, minutes.daily_bars(bars) if isinstance(bars, Panel) else bars.by_date()
    if isinstance(bars, Panel):
        utc = in_utc(times, reading.timezone or bars.timezone, log)
        return table.with_columns(utc=utc, date=minutes.session_dates(utc, bars)), bars
    dates, note = trading_dates(times, reading, log)
    if log.has("date") and log.has("timestamp"):
        stated = log.times("date", reading.date_order).written.dt.date()
        if (stated != times.written.dt.date()).any():  # The log has its own trading dates.
            dates, note = stated, None
    notes += [Note("remark", note)] if note else []
    return table.with_columns(
        date=dates,
        written=times.written,
        utc=times.written if times.utc is None else times.utc,
        has_zone=times.utc is not None,
    ), bars


def _one_position_each(table: pl.DataFrame, log: Log) -> pl.DataFrame:
    """Apply the orders, and leave each symbol one position at each moment."""
    moment = ["date", "utc" if "utc" in table.columns else "step"]
    has_orders = "order" in table.columns
    # Holdings are logged after each trade, and several trades may share a time.
    accumulates = log.is_holdings or (has_orders and log.has("quantity"))
    if not accumulates:
        refuse_repeats(table, moment, log)
    if accumulates or has_orders:
        times = table[moment[0]]
        newest_first = times.is_sorted(descending=True) and times[0] > times[-1]
        table = table.sort(*moment, "row", descending=[False, False, newest_first])
        table = with_orders_applied(table) if has_orders else table
        table = table.unique([*SERIES, *moment], keep="last", maintain_order=True)
    return table


def _usual_episodes(table: pl.DataFrame) -> Episodes:
    """Choose runs if most stock-days have one decision."""
    alone = table.group_by("symbol", "date").len()["len"] == 1
    return "run" if alone.sum() > len(alone) / 2 else "day"


def _priced(
    table: pl.DataFrame,
    log: Log,
    bars: Market,
    episodes: Episodes,
    options: LogOptions,
    reading: ReadOptions,
) -> tuple[pl.DataFrame, str | None]:
    """Give one arm's decisions their steps and returns, and say at which price they trade."""
    if isinstance(bars, Panel):
        require(
            options.fill == "close",
            f"--fill {options.fill} applies to daily or hourly prices. With minute bars a decision "
            "trades at the last completed close, and the audit also tests it a minute later.",
        )
        if episodes == "run" and options.interval is None:
            return numbered(minutes.across_days(table, bars, log.name)), minutes.FILL
        return numbered(minutes.within_days(table, bars, options.interval, log.name)), minutes.FILL
    if "return_bps" in table.columns:
        return numbered(table), None
    if bars is None:
        table, fill = prices.by_own_prices(numbered(table), options.fill, log.headings["price"])
    else:
        require(options.interval is None, "--interval needs timestamps and minute bars.")
        table = table.drop("delayed_return_bps", strict=False)  # It belongs to the log's returns.
        table, fill = prices.by_slow_bars(table, bars, options.fill, reading, log.name)
        table = numbered(table)
    if episodes == "day":  # The day's last return would span the night.
        is_last = pl.col("step") == pl.max("step").over("symbol", "date")
        table = table.with_columns(return_bps=pl.when(~is_last).then("return_bps"))
    return table, fill


def _own_returns(log: Log, options: LogOptions, actions: pl.Series) -> pl.Series:
    require(
        log.has("return"),
        f"{log.name} has no returns. Give --columns.return NAME, --columns.price NAME, or --bars "
        "for decisions that have timestamps or come once a day.",
    )
    require(options.fill == "close", "--fill needs prices: give --bars or --columns.price NAME.")
    returns = log.returns_bps(options.unit or ("bps" if "return_bps" in options.columns else None))
    flat, moved = actions == 0, returns.fill_null(0) != 0
    if flat.sum() >= _ENOUGH_FLAT and moved.any() and not (flat & moved).any():
        warn(
            f"{log.name}: {log.headings['return']} is 0 or empty whenever the action is flat, as "
            "the agent's profit would be. The audit needs the stock's return in every row."
        )
    return returns


def _finished(
    label: str,
    table: pl.DataFrame,
    episodes: Episodes,
    one_account: bool,
    fill: str | None,
    notes: list[Note],
) -> LoggedArm:
    if table["action"].drop_nulls().is_in([0.0, 1.0]).all():
        table = table.cast({"action": pl.Int8})
    dropped = None
    if "dropped_bps" in table.columns and table["dropped_bps"].count():
        aside = table.with_columns(return_bps="dropped_bps").drop_nulls("return_bps")
        dropped = aside.select(_REQUIRED)
    return LoggedArm(
        label=label,
        decisions=table.select(name for name in _KEPT if name in table.columns),
        dropped=dropped,
        episodes=episodes,
        one_account=one_account,
        fill=fill,
        notes=notes,
    )


def _optional(log: Log) -> dict[str, pl.Series]:
    found = {role: log.numbers(role) for role in OPTIONAL_NUMBERS if log.has(role)}
    found |= {role: log.texts(role) for role in OPTIONAL_TEXT if log.has(role)}
    return found | ({"locked": log.flags("locked") == 1} if log.has("locked") else {})


def _reading_notes(log: Log, table: pl.DataFrame, options: LogOptions) -> list[Note]:
    notes = []
    if SOURCE in log.cells.columns and (files := log.cells[SOURCE].n_unique()) > 1:
        notes.append(
            Note("remark", f"{files:,} files that share no stock-day are joined as one log.")
        )
    may_be_orders = plain(log.headings["action"]) in ("action", "decision") and not options.sell
    if may_be_orders and set(table["action"].drop_nulls().unique()) == {-1, 0, 1}:
        notes.append(
            Note(
                "signs_as_positions",
                "1, 0 and -1 are long, flat and short. For buy, hold and sell, give --sell.",
            )
        )
    return notes


def _cautions(table: pl.DataFrame, log: Log, bars: Market) -> list[Note]:
    days = table.select("symbol", "date").unique().sort("symbol", "date")
    dates, same = days["date"].to_numpy(), (days["symbol"] == days["symbol"].shift()).to_numpy()[1:]
    gaps = np.busday_count(dates[:-1], dates[1:])[same.astype(bool)]
    is_irregular = bars is None and prices.is_irregular(gaps)
    cautions = [Note("irregular_dates", _IRREGULAR)] if is_irregular else []
    if jump := prices.split_caution(table):
        cautions.insert(0, Note("price_jumps", jump))
    for caution in cautions:
        warn(f"{log.name}: {caution.text}")
    return cautions
