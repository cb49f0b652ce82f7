"""Find the logs in a file, a frame or a folder, as cells by role with a row for each symbol."""

import ast
import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any

import polars as pl

from softtape.data.logs.columns import SOURCE, SUMMARY, Log, find_columns, listed, plain
from softtape.data.logs.options import NAMES, ORDERS, STATES, LogOptions
from softtape.data.read_options import ReadOptions
from softtape.data.vendors.symbols import symbol_of
from softtape.errors import SofttapeError, require, warn
from softtape.io.tables.reader import LINE, SourceTable, open_tables
from softtape.io.tables.times import parse_times
from softtape.io.tables.values import parse_numbers

TICKERS, CASH_ROWS = "a ticker's column", "the rows named cash"  # in place of headings
_KNOWN = {name for names in NAMES.values() for name in names}
_TIMES = (*NAMES["date"], *NAMES["timestamp"], "index_level_0")
_ACTIONS = ("action", "side", "holding", "quantity")
_UNPARSABLE = (AttributeError, MemoryError, RecursionError, SyntaxError, TypeError, ValueError)


class NoActions(SofttapeError):
    """The table is not a log. In a folder of logs, such a table is skipped with a warning."""


def is_header(cells: Sequence[str], mapped: Sequence[str] = ()) -> bool:
    known, bare = _KNOWN | set(map(plain, mapped)), list(map(plain, cells))
    begins_with_time = len(bare) > 2 and bare[0] in ("", *_TIMES)
    return sum(name in known for name in bare) >= 2 or (
        begins_with_time and len({*bare[1:], ""}) == len(bare)
    )


def ticker_columns(names: Sequence[str], cells: pl.DataFrame) -> tuple[int, dict[str, int]]:
    """Return the time's column number, and each ticker's if the table has a column per ticker."""
    time = next((at for at, name in enumerate(names) if plain(name) in _TIMES), 0)
    others = {name.strip(): at for at, name in enumerate(names) if at != time}
    words = {name for name in others if plain(name) in _KNOWN}
    if 2 * len(words) <= len(others):  # ARM, NAV and OPEN are tickers too.
        words = {name for name in words if name == "CASH" or not (name.isupper() and len(name) < 5)}
    is_wide = {*map(plain, words)} <= {*NAMES["cash"], *NAMES["value"]}
    if not (is_wide and parse_times(cells[:50, time]).written.count()):
        return time, {}
    return time, {name: at for name, at in others.items() if name not in words}


def tables_in(
    file: Path, options: LogOptions, reading: ReadOptions, *, alone: bool
) -> Iterator[SourceTable]:
    mapped = list(options.columns.values())
    return open_tables(file, lambda c: is_header(c, mapped), alone=alone, encoding=reading.encoding)


def log_of(table: SourceTable, options: LogOptions, reading: ReadOptions) -> Log:
    names, name, blocks = table.names or [], table.name, list(table.blocks)
    example = "Begin it with a line such as symbol,date,step,action,return_bps."
    if not names:
        raise NoActions(f"{name} is empty or has no header. {example}")
    require(blocks, f"{name} holds no decisions.")
    time, tickers = ticker_columns(names, blocks[0])
    is_wide = len(names) > 3 or options.positions or all(map(str.isupper, tickers))
    if not is_wide or "action" in options.columns:
        tickers = {}
    others = ["" if own.strip() in tickers else own for own in names]
    if "action" in options.columns and plain(options.columns["action"]) not in map(plain, names):
        raise NoActions(f"{name} has no column {options.columns['action']!r}. {listed(names)}")
    places = find_columns(others, options.columns, name)
    if tickers:
        places = {role: at for role, at in places.items() if at != time} | {"timestamp": time}
    elif found := next((role for role in _ACTIONS if role in places), None):
        places["action"] = places[found] if found == "quantity" else places.pop(found)
        _refuse_unknown_sides(names, blocks[0], places, name, options)
    else:
        raise NoActions(f"{name} has no actions. Give --columns.action NAME. {listed(names)}")
    remedy = f"Give --columns.date NAME or --columns.timestamp NAME. {listed(names)}"
    require(places.keys() & {"date", "timestamp"}, f"{name} has no dates. {remedy}")
    headings = {role: names[place] for role, place in places.items()}
    by_role = {role: pl.col(str(place)) for role, place in places.items()}
    symbols = {str(place): ticker for ticker, place in tickers.items()}
    cells = pl.concat(blocks).select(LINE, pl.col(list(symbols)).cast(pl.String), **by_role)
    if tickers:
        cells = cells.unpivot(index=[LINE, *places], variable_name="symbol", value_name="action")
        cells = cells.drop_nulls("action").sort(LINE, maintain_order=True)
        cells = cells.with_columns(pl.col("symbol").replace(symbols))
        headings |= {"symbol": "the header", "action": TICKERS}
    log = Log(name, cells, headings, options, reading, row_word=table.row_word)
    _keep_decisions(log, is_text=bool(table.separator))
    require(log.cells.height, f"{name} holds no decisions.")
    _open_mappings(log)
    return log


def _refuse_unknown_sides(
    names: list[str], cells: pl.DataFrame, places: dict[str, int], name: str, options: LogOptions
) -> None:
    """Stop at a column of long and short that has no role, beside sizes that have no sign."""
    sizes = parse_numbers(cells[:, places["action"]])
    if "side" in (*places, *options.columns) or (sizes < 0).any() or not sizes.count():
        return
    for place, heading in enumerate(names):
        if cells.dtypes[place] != pl.String:
            continue
        words = {*cells[:1000, place].str.to_lowercase().drop_nulls()}
        require(
            place in places.values() or "short" not in words or words - {"long", "flat", "short"},
            f"{name}: {heading} may give each position its side. Give --columns.side {heading}, or "
            "--columns.side none.",
        )


def logs_in_folder(
    folder: Path, files: Sequence[Path], options: LogOptions, reading: ReadOptions
) -> list[Log]:
    """Read a folder's logs. Files that share no stock-day are parts of one log, and are joined."""
    logs = []
    for table in (
        table for file in files for table in tables_in(file, options, reading, alone=False)
    ):
        try:
            log = log_of(table, options, reading)
        except NoActions:
            warn(f"{table.name} has no column of actions, and was left out. See --columns.")
            continue
        if not (log.has("symbol") or reading.symbol):
            log.cells = log.cells.with_columns(symbol=pl.lit(symbol_of(log.name)))
            log.headings["symbol"] = "the file's name"
        logs.append(log)
    if whole := _joined(logs, folder):
        return [whole]
    by_subfolder = groupby(logs, lambda log: folder / Path(log.name).relative_to(folder).parts[0])
    found = []
    for name, group in by_subfolder:
        parts = list(group)
        found += [part] if (part := _joined(parts, name)) else parts
    return found


def _keep_decisions(log: Log, *, is_text: bool) -> None:
    """Drop repeated headers, footers, and a broker's rows that are not trades."""
    if is_text:
        action = pl.col("action").str.strip_chars()
        dated = pl.col(filter(log.has, ("date", "timestamp"))).str.contains(r"\d").fill_null(False)
        is_blank = action.fill_null("").is_in(["", log.headings["action"]])
        log.cells = log.cells.filter(pl.any_horizontal(dated) | ~is_blank)
    if log.has("quantity"):
        _keep_trades(log)
    cells = log.cells
    if cells.schema.get("symbol") == pl.String:
        symbol = pl.col("symbol").str.strip_chars().str.to_lowercase()
        is_summary = symbol.is_in(["total", "summary"]) & pl.col("action").is_null()
        is_size = plain(log.headings["action"]) in NAMES["holding"] and not log.has("cash")
        if is_size and cells.select((symbol == "cash").any()).item():
            cells = cells.with_columns(cash=pl.when(symbol == "cash").then("action"))
            is_summary, log.headings["cash"] = is_summary | (symbol == "cash"), CASH_ROWS
        cells = cells.with_columns(is_summary.fill_null(False).alias(SUMMARY))
        cells = cells.with_columns(pl.when(~pl.col(SUMMARY)).then("action"))
    log.cells = cells


def _keep_trades(log: Log) -> None:
    """Drop orders that never filled, and rows such as deposits, dividends and fees."""

    def drop(rows: pl.Series, role: str) -> None:
        if (rows := rows.fill_null(False)).any():
            first, log.cells = log.cells.filter(rows)[role][0], log.cells.filter(~rows)
            log.told.append(f"Left out: {rows.sum():,} row(s) with no trade, such as {first!r}.")

    if log.cells.schema.get("status") == pl.String:
        unfilled = log.cells["status"].str.contains(r"(?i)cancel|reject|expire|fail")
        if plain(log.headings["quantity"]) in ("filled_qty", "executed_quantity"):
            # An order may fill in part before it is cancelled.
            filled = log.column("quantity").cast(pl.String).str.contains("[1-9]")
            unfilled &= ~filled.fill_null(False)
        drop(unfilled, "status")
    if log.cells.schema["action"] == pl.String:
        events = r"(?i)div(idend)?\b|interest|deposit|withdraw|transfer|journal|\bfee|\btax|split"
        # A decision's reason may use the same words, as in "SELL - tax loss".
        is_decision = log.words("action", STATES | ORDERS).is_not_null()
        drop(log.cells["action"].str.contains(events) & ~is_decision, "action")


def _open_mappings(log: Log) -> None:
    """Expand cells such as {"AAPL": 10} into a row for each symbol that is held or priced.

    Each mapping also gets a row without a symbol, so that an empty one is not lost.
    """
    if (held := _mappings(log, "action")) is None:
        return
    found = {"action": held}
    for role in filter(log.has, ("price", "close", "return")):
        if (rows := _mappings(log, role)) is None:
            log.refuse(
                log.cells[role].is_not_null(), role, "Give one for each symbol, as a mapping."
            )
        found[role] = rows or [None] * len(held)
    opened = []
    for row, mappings in enumerate(zip(*found.values(), strict=True)):
        own = [mapping or {} for mapping in mappings]
        symbols = dict.fromkeys(name for mapping in own for name in mapping)
        cash = next((own[0].get(name) for name in symbols if name.casefold() == "cash"), None)
        if held[row] is not None:
            opened.append((row, None, cash, *[None] * len(own)))
        names = (name for name in symbols if name.casefold() != "cash")
        opened += [(row, name, cash, *(mapping.get(name) for mapping in own)) for name in names]
    schema = {"row": pl.Int64} | dict.fromkeys(("symbol", "cash", *found), pl.String)
    new = pl.DataFrame(opened, schema, orient="row")
    require(new["symbol"].count(), f"{log.name}: {log.headings['action']} never holds a stock.")
    new = new if new["cash"].count() else new.drop("cash")
    log.cells, log.is_lists = log.cells.drop(found)[new["row"]].with_columns(new.drop("row")), True
    log.headings = dict.fromkeys(new.columns[1:], log.headings["action"]) | log.headings


def _mappings(log: Log, role: str) -> list[dict[str, str] | None] | None:
    """Return each cell as a dict, or None if the column holds something else."""
    cells = log.cells[role]
    if isinstance(cells.dtype, pl.Struct):
        cells = cells.struct.json_encode()
    elif cells.dtype != pl.String or not cells.head(1000).str.contains(r"^\s*\{").any():
        return None

    def parsed(text: str, row: int) -> dict[str, str] | None:
        for parse in (json.loads, ast.literal_eval):  # pandas writes a dict as Python spells it
            with suppress(*_UNPARSABLE):
                found: Any = parse(text)
                return found and {str(k).strip(): str(v) for k, v in found.items() if v is not None}
        raise SofttapeError(
            f"{log.where(row)}: {log.headings[role]} is {text[:60]!r}. Write it as the other rows "
            'are, such as {"AAPL": 10}.'
        )

    return [parsed((text or "").strip() or "null", row) for row, text in enumerate(cells)]


def _joined(logs: Sequence[Log], folder: Path) -> Log | None:
    """Join logs with the same columns that share no stock-day, or else return None."""
    if not logs or any(log.headings != logs[0].headings for log in logs):
        return None
    parts = [log.cells.with_columns(pl.lit(log.name).alias(SOURCE)) for log in logs]
    cells, first = pl.concat(parts, how="diagonal_relaxed"), logs[0]
    dates = parse_times(cells["date" if first.has("date") else "timestamp"]).written.dt.date()
    days = cells.select(SOURCE, *filter(first.has, ("arm", "symbol")), date=dates).unique()
    if days.drop(SOURCE).is_duplicated().any():
        return None
    told = first.told
    if len(logs) > 1:
        told = [f"{len(logs):,} files that share no stock-day are one log."]
        told += [f"{Path(log.name).name}: {line}" for log in logs for line in log.told]
    return replace(first, name=str(folder), cells=cells, told=told)
