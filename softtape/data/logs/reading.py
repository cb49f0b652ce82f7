"""Turn a log's cells into one decisions table for each of its arms.

The rows get their instants and actions, and the prices become quotes. Decisions fill at those
quotes, the holdings that result become an account, and its weights are the positions to score.
"""

from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from softtape.data.grid import dropped_beside
from softtape.data.labels import labels
from softtape.data.logs import account, dates, fills, own_prices, splits
from softtape.data.logs.actions import positions, with_actions
from softtape.data.logs.bars import SlowBars
from softtape.data.logs.columns import Log, after, before
from softtape.data.logs.options import OPTIONAL_NUMBERS, OPTIONAL_TEXT, Episodes
from softtape.data.logs.quotes import quoted
from softtape.data.panel import Panel
from softtape.errors import require, warn
from softtape.notes import Note

Market = Panel | SlowBars | None

_REQUIRED = ("symbol", "date", "step", "action", "return_bps")
_FOUND = ("locked", "traded", "carried", "day_move_bps")
_FILLS = {
    None: "the first price at or after its instant, or at its date's close if it has no time",
    "close": "the close of its own bar",
    "open": "the open of its own bar, so the agent must not have seen that bar",
    "next_open": "the open of the next bar",
    "next_close": "the close of the next bar",
}
_MOST_OUTSIDE_HOURS = 0.25
_action, _date, _minute = map(pl.col, ("action", "date", "minute"))


@dataclass(kw_only=True, eq=False)
class LoggedArm:
    """One arm's decisions table, and how it was made from the log."""

    label: str  # the value in the arm column; empty if the log has none
    decisions: pl.DataFrame
    episodes: Episodes
    dropped: pl.DataFrame | None = None  # the decisions on stock-days that the grid left out
    account: "account.Account | None" = None
    fill: str | None = None  # None if the returns are the log's own
    notes: list[Note] = field(default_factory=list)


def read_log(log: Log, bars: Market) -> list[LoggedArm]:
    """Return the log's arms, priced by any `bars`. This clears `log.cells`, to free memory."""
    options = log.options
    named = (f"{role} {name!r}" for role, name in log.headings.items())
    log.tell(f"Columns: {', '.join(named)}", "--columns")
    if isinstance(bars, Panel):
        log.reading = replace(log.reading, calendar=bars.calendar)
    table = dates.dated_rows(log, has_bars=bars is not None)
    if bars is not None and "written" not in table:
        in_steps = log.has("step") and table["arm", "symbol", "date"].is_duplicated().any()
        if in_steps or (isinstance(bars, Panel) and log.has("return")):
            warn(f"{log.name} has no timestamps, so the bars cannot price it.")
            bars = None
    if bars is None:
        has_returns = log.has("return") and not options.columns.keys() & own_prices.PRICES
        log.priced_by = "returns" if has_returns else "prices"
        require(
            has_returns or any(map(log.has, own_prices.PRICES)),
            f"{log.name} has no returns. Give --columns.return NAME, --columns.price NAME, or "
            "--bars for decisions that have timestamps or come once a day.",
        )
    in_minutes = isinstance(bars, Panel) and "written" in table
    require(in_minutes or options.interval is None, "--interval needs timestamps and minute bars.")
    require(
        options.fill in (None, "close") or not (in_minutes or log.priced_by == "returns"),
        "--fill needs prices by the day or the hour: give such --bars, or --columns.price NAME.",
    )
    table = with_actions(table.with_columns(**_optional(log)), log)
    dates.refuse_repeats(table, log)
    table = table.drop("row").with_columns(**own_prices.read_prices(log))
    log.cells = log.cells.clear()
    arms = table.partition_by("arm", as_dict=True, include_key=False)
    del table
    return [_arm(str(key[0]), arms.pop(key), bars, log) for key in list(arms)]


def _optional(log: Log) -> dict[str, pl.Series]:
    found = {
        role: log.numbers(role) for role in (*OPTIONAL_NUMBERS, "cash", "value") if log.has(role)
    }
    found |= {role: log.column(role).cast(pl.String) for role in OPTIONAL_TEXT if log.has(role)}
    if log.has("locked"):
        found["locked"] = log.numbers("locked", {"true": 1, "false": 0}) == 1
    if log.has("p_long"):
        if (found["p_long"] > 1.5).any():
            found["p_long"] /= 100
            log.tell("Probabilities: percentages", "--columns.p_long none")
        log.refuse(~found["p_long"].is_between(0, 1), "p_long", "It must be a probability.")
    return found


def _arm(label: str, table: pl.DataFrame, bars: Market, log: Log) -> LoggedArm:
    options, has_returns = log.options, log.priced_by == "returns"
    panel = bars if isinstance(bars, Panel) and "written" in table else None
    carries = log.is_trades or log.is_lists or log.in_money or not (has_returns or panel)
    is_daily = (
        carries or table.group_by("symbol", "date").len().select(pl.median("len")).item() == 1
    )
    episodes = options.episodes or ("run" if is_daily else "day")
    log.tell(f"Episodes: {episodes}", "--episodes")
    arm = LoggedArm(label=label, decisions=table, episodes=episodes)
    del table  # A large log has no room for a second copy.
    if has_returns and episodes == "day" and not carries:  # Each row has its own return.
        arm.notes = own_prices.missing_returns(arm.decisions, log)
        arm.decisions = arm.decisions.rename({"ahead": "return_bps", "t": "at"})
    else:
        _settle(arm, bars, log)
    rows = arm.decisions
    if panel and (episodes == "day" or options.interval):
        rows, arm.account = _within_days(rows.filter("logged"), panel, log), None
    elif episodes == "day" and not has_returns:  # The day's last return would span the night.
        rows = rows.with_columns(return_bps=pl.when(_date == after(_date)).then("return_bps"))
    rows = dates.numbered(rows, log).cast({"symbol": pl.String})
    if rows["action"].drop_nulls().is_in([0.0, 1.0]).all():
        rows = rows.cast({"action": pl.Int8})
    if "dropped_bps" in rows and rows["dropped_bps"].count():
        dropped = rows.drop_nulls("dropped_bps").with_columns(return_bps="dropped_bps")
        arm.dropped = dropped[_REQUIRED]
    if not has_returns:
        log.tell(f"Fill: at {_FILLS[options.fill]}", "--fill")
        flag = f" (--fill {options.fill})" if options.fill else ""
        arm.fill = f"Each decision trades at {_FILLS[options.fill]}{flag}."
    kept = (*_REQUIRED, *OPTIONAL_NUMBERS, *OPTIONAL_TEXT, *_FOUND)
    arm.decisions = rows.select(name for name in kept if name in rows)
    return arm


def _settle(arm: LoggedArm, bars: Market, log: Log) -> None:
    """Replace an arm's rows by its account's: a position and a return for each stock and moment."""
    is_run, is_own = arm.episodes == "run", log.priced_by != "bars"
    table, quotes = quoted(arm.decisions, bars, log)
    arm.decisions = table.clear()
    if log.sizing == "shares":
        table = splits.in_first_shares(table, quotes, log)
    table = table.with_columns(action=positions(_action, pl.col("order"))).drop("order")
    listed = fills.is_listed(table.filter("is_decision"), log)
    table, moments = fills.filled(table, quotes, log)
    waits = table.select(pl.col("is_open") & (pl.col("at") > pl.col("t") + 1)).to_series()
    if waits.any() and not log.options.fill:
        found = f"{waits.sum():,} of {len(waits):,} rows fall outside regular hours"
        is_usual = is_run or waits.sum() <= _MOST_OUTSIDE_HOURS * len(waits)
        require(is_usual, f"{log.name}: {found}. Give its zone with --timezone.")
        log.tell(f"{found}, and trade at the next open", "--timezone")
    if is_own:
        arm.notes = own_prices.missing_returns(table.filter("is_decision"), log)
    statements = account.statements(table)
    restates = not listed and table.select((_action == before(_action)).any()).item()
    rows = fills.priced(quotes.join(table, on="symbol", how="semi", maintain_order="left"), moments)
    del quotes
    rows = fills.held(table, rows, log, listed=listed)
    del table
    if is_own:
        arm.notes = own_prices.unpriced_while_flat(rows) or arm.notes
    if log.sizing == "exposure" and restates:
        # Score a stock only from its first row to its last. An order stays in force after that.
        begun, goes_on = (pl.col("logged").cum_max(reverse=r).over("symbol") for r in (False, True))
        rows = rows.with_columns(action=pl.when(begun & (goes_on | log.is_trades)).then(_action))
    if is_run:
        splits.require_explained(rows, log)
        rows, notes = account.with_exits(rows, log)
        arm.notes += notes
    drifts = is_run and (log.sizing != "exposure" or (restates and not log.is_trades))
    rows, found_account = account.weighted(
        rows.drop_nulls("action"), statements, log, drifts=drifts
    )
    rows = rows.filter(pl.col("logged") | pl.col("return_bps").is_not_null())
    failed = pl.col("failed").fill_null(False)
    arm.decisions = rows.with_columns(
        action=pl.when(~failed).then(_action), carried=~pl.col("logged")
    )
    arm.account = found_account if is_run else None


def _within_days(rows: pl.DataFrame, panel: Panel, log: Log) -> pl.DataFrame:
    """Give returns that end by the close, and `dropped_bps` where the grid left a stock-day out."""
    longest = log.options.interval or 1440
    earlier = pl.when(_date == before(_date)).then(before(_minute)).otherwise(0)
    until = pl.when(_date == after(_date)).then(after(_minute)).otherwise(1440)
    edges = rows.select(earlier=earlier, start=_minute, until=until.clip(None, _minute + longest))
    earlier_at, start, until_at = edges.to_numpy().T
    is_timely = (rows["fill_date"] == rows["date"]).fill_null(True).to_numpy()
    for part in filter(None, (dropped_beside(panel), panel)):
        days = pl.DataFrame({"symbol": part.symbols, "date": part.dates}).with_row_index("day")
        keys = rows.select(pl.col("symbol").cast(pl.String), "date")
        found = keys.join(days, on=["symbol", "date"], how="left", maintain_order="left")["day"]
        day = found.fill_null(0).to_numpy().astype(int)
        end = np.minimum(until_at, part.lengths[day])
        usable = pl.Series(found.is_not_null().to_numpy() & is_timely & (end > start))
        numbers = labels(part, day, earlier_at, np.minimum(start, end), end)
        columns = {name: pl.when(usable).then(pl.Series(own)) for name, own in numbers.items()}
        rows = rows.with_columns(
            **columns if part is panel else {"dropped_bps": columns["return_bps"]}
        )
    return rows
