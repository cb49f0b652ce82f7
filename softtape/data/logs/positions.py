"""Turn what a log says that the agent did into the position that it then held.

A log gives positions as numbers or words, orders that change a position, or all its holdings.
"""

import ast
import json
from dataclasses import replace
from typing import Any

import polars as pl

from softtape.data.logs.columns import WORDS, Log, plain
from softtape.data.logs.options import SHARE_NAMES, WEIGHT_NAMES, LogOptions, Sizing
from softtape.errors import SofttapeError, require

SERIES = ("arm", "symbol")
_ORDERS = {"buy": 1.0, "sell": -1.0, "hold": 0.0}
_LARGEST = 1e15
_SPELLINGS = (
    "Write a number; long, flat or short; or buy, hold or sell. Leave a failed decision empty."
)


def with_holdings_opened(log: Log) -> Log:
    """Give each symbol a row, if the positions are mappings from symbols. An absent one holds 0."""
    held = _mappings(log, "action")
    if held is None:
        return log
    keys = dict.fromkeys(key for row in held for key in row or ())
    cash = next((key for key in keys if key.casefold() == "cash"), None)
    symbols = [key for key in keys if key != cash]
    require(symbols, f"{log.name}: {log.headings['action']} never holds a stock.")
    ordered = any(str(cell).lower() in _ORDERS for row in held for cell in (row or {}).values())

    def cells(rows: list[dict[str, Any] | None], names: list[str], absent: Any = None) -> pl.Series:
        found = (None if row is None else row.get(name, absent) for row in rows for name in names)
        return pl.Series([None if cell is None else str(cell) for cell in found], dtype=pl.String)

    columns = {
        "symbol": pl.Series(symbols * len(held)),
        "action": cells(held, symbols, "hold" if ordered else 0),
    }
    if cash:
        columns["cash"] = cells(held, [cash] * len(symbols))
    for role in filter(log.has, ("price", "return")):
        if (rows := _mappings(log, role)) is None:
            log.refuse(
                log.cells[role].is_not_null(), role, "Give one for each symbol, as a mapping."
            )
        columns[role] = cells(rows or [None] * len(held), symbols)
    repeated = log.cells[[row for row in range(len(held)) for _ in symbols]]
    headings = dict.fromkeys(columns, log.headings["action"]) | dict(log.headings)
    return replace(log, cells=repeated.with_columns(**columns), headings=headings, is_holdings=True)


def read_actions(log: Log, options: LogOptions) -> dict[str, pl.Series]:
    """Return `action`, the position that a row sets, and any `order`, the change that it makes."""
    cells, values = log.cells["action"], log.flags("action")
    orders = values.clear(len(values))
    if cells.dtype == pl.String and values.null_count() > cells.null_count():
        words = cells.str.strip_chars().str.to_lowercase()
        orders = words.replace_strict(_ORDERS, default=None, return_dtype=pl.Float64)
    log.refuse_unread(values.fill_null(orders), "action", _SPELLINGS)
    log.refuse(values.abs() > _LARGEST, "action", "No position is that large.")
    if cells.dtype == pl.String:
        percent = cells.str.contains("%", literal=True).fill_null(False)
        values = (values / 100).zip_with(percent, values)
    if options.sell and not orders.count():  # The orders are written as numbers.
        cause = "With --sell, a number is an order: 1 buys, 0 holds and -1 sells."
        log.refuse(~values.is_in([-1.0, 0.0, 1.0]) & (options.sell != "unit"), "action", cause)
        values, orders = orders, values
    if not orders.count():
        return {"action": values}
    if log.has("quantity") and options.sell is None:
        sizes = log.numbers("quantity").abs()
        log.refuse(sizes.is_null() & (orders != 0), "quantity", "Every trade needs its size.")
        return {"action": values, "order": orders * sizes.fill_null(0)}
    if options.sell is None:
        log.refuse(
            orders != 0,
            "action",
            "Buy and sell can mean several things. Give --sell flat if a sale closes the "
            "position, --sell short if it goes short, or --sell unit if each order trades one "
            "unit. Or name the trades' sizes with --columns.quantity, or a column of positions "
            "with --columns.action.",
        )
    if options.sell == "unit":
        return {"action": values, "order": orders}
    targets = {1.0: 1.0, -1.0: -1.0 if options.sell == "short" else 0.0}
    sets = orders.replace_strict(targets, default=None, return_dtype=pl.Float64)
    return {"action": values.fill_null(sets), "order": orders.set(sets.is_not_null(), None)}


def sizing_of(log: Log, options: LogOptions, table: pl.DataFrame) -> Sizing:
    """Say what the positions measure. The flag tells, or else the column's name or its form."""
    name, values = plain(log.headings["action"]), table["action"].drop_nulls()
    if options.positions:
        return options.positions
    if "order" in table.columns:
        return "shares" if log.has("quantity") and options.sell is None else "exposure"
    if name in WEIGHT_NAMES:
        return "weights"
    if name == "shares" or (name in SHARE_NAMES and not log.is_holdings):
        return "shares"
    if not log.is_holdings or log.cells["action"].str.to_lowercase().is_in([*WORDS]).any():
        return "exposure"
    require(
        (values == values.round()).all() and (values.abs() > 1).any(),
        f"{log.name}: the numbers in {log.headings['action']} may be shares or weights. "
        "Give --positions shares, weights or exposure.",
    )
    return "shares"


def with_orders_applied(table: pl.DataFrame) -> pl.DataFrame:
    """Carry each symbol's position through its orders, from flat. The rows are in time order."""
    action, order = pl.col("action"), pl.col("order")
    table = table.with_columns(since=action.is_not_null().cum_sum().over(SERIES))
    traded = order.fill_null(0).cum_sum().over(*SERIES, "since")
    # Rounded, so that selling fractions that were bought leaves exactly nothing.
    held = (action.forward_fill().over(SERIES).fill_null(0) + traded).round(9)
    return table.with_columns(action=pl.when(action.is_not_null() | order.is_not_null()).then(held))


def as_weights(table: pl.DataFrame) -> tuple[pl.DataFrame, str]:
    """Value one arm's shares at their fill prices, and say what they are now a fraction of."""
    if "price" not in table.columns:
        return table, "Positions are shares without prices, so scores are in bps times shares."
    table = table.sort("symbol", "date", "step")
    price = pl.col("worth" if "worth" in table.columns else "price").forward_fill().over("symbol")
    table = table.with_columns(value=pl.col("action") * price.fill_null(0))
    moment = ["date", "utc" if "utc" in table.columns else "step"]
    # Cash and positions add up to the account only where each moment lists every symbol.
    if "cash" in table.columns and table.height == table["symbol"].n_unique() * table.n_unique(
        moment
    ):
        table = table.with_columns(pl.col("cash").forward_fill().over("symbol"))
        account = table.select((pl.last("cash") + pl.sum("value")).over(moment)).to_series()
        if (account > 0).all() and not account.has_nulls():
            note = "Shares are scored as weights: their value over the account's, cash included."
            return table.with_columns(action=pl.col("value") / account), note
    daily = table.group_by("date", "symbol").agg(pl.col("value").abs().max())
    largest = daily.group_by("date").agg(pl.sum("value")).select(pl.max("value")).item()
    note = "Shares are scored as weights: their value over the most that was held on one date."
    return table.with_columns(action=pl.col("value") / (largest or 1)), note


def _mappings(log: Log, role: str) -> list[dict[str, Any] | None] | None:
    """Return each cell as a dict, or None if the column holds something else."""
    cells = log.cells[role]
    if isinstance(cells.dtype, pl.Struct):
        rows = cells.to_list()
    elif cells.dtype == pl.String and cells.head(1000).str.contains(r"^\s*\{").any():
        rows = [_mapping(text, log, role, row) for row, text in enumerate(cells)]
    else:
        return None
    return [
        None if row is None else {str(k).strip(): v for k, v in row.items() if v is not None}
        for row in rows
    ]


def _mapping(text: str | None, log: Log, role: str, row: int) -> dict[str, Any] | None:
    if text is None or not text.strip():
        return None
    for parse in (json.loads, ast.literal_eval):  # pandas writes a dict as Python spells it
        try:
            if isinstance(found := parse(text.strip()), dict):
                return found
        except (MemoryError, RecursionError, SyntaxError, TypeError, ValueError):
            continue
    raise SofttapeError(
        f"{log.where(row)}: {log.headings[role]} is {text[:60]!r}. Write it as the other rows "
        'are, such as {"AAPL": 10}.'
    )
