"""Decide which columns of a table hold the time, the symbol, the prices and the volume."""

from dataclasses import dataclass

import polars as pl

from softtape.data.bars import PRICES, VALUES
from softtape.data.read_options import ReadOptions
from softtape.data.vendors.headerless import guess_names
from softtape.data.vendors.names import places_of, plain, split_ticker
from softtape.data.vendors.time_columns import TimeColumns, find_time_columns
from softtape.errors import SofttapeError, require, warn
from softtape.io.tables.cells import Table
from softtape.io.tables.numbers import DecimalMark, parse_numbers


@dataclass(frozen=True, kw_only=True)
class Columns:
    """Places in the table."""

    time: TimeColumns
    symbol: int | None
    values: dict[str, dict[str, int]]  # ticker in the header, or "" -> price or volume -> place
    guessed_order: str | None = None  # as --column_order would spell it, when no header told


def find_columns(
    table: Table, sample: pl.DataFrame, mark: DecimalMark, options: ReadOptions
) -> Columns:
    """`sample` is the table's first rows, without their line numbers."""
    names, guessed = options.column_words or table.names, None
    if names is None:
        names = guess_names(sample, mark)
        guessed = ",".join(names)
    require(
        len(names) == sample.width,
        f"--column_order names {len(names)} columns, and the table has {sample.width}.",
    )
    values = _values_by_ticker(table, names, sample, mark)
    taken = {place for places in values.values() for place in places.values()}
    time = find_time_columns(names, sample, taken)
    # Polygon and Alpaca spell the symbol T or S, beside a small t for the time.
    letters = [place for place, name in enumerate(names) if name in ("T", "S")]
    symbols = [place for place in places_of("symbol", names) + letters if place not in time]
    symbol = symbols[0] if symbols and "" in values else None
    return Columns(time=time, symbol=symbol, values=values, guessed_order=guessed)


def _values_by_ticker(
    table: Table, names: list[str], sample: pl.DataFrame, mark: DecimalMark
) -> dict[str, dict[str, int]]:
    tickers = _ticker_row(table, names, sample)
    if tickers is None and not any(places_of(price, names) for price in PRICES):
        fields, tickers = map(list, zip(*map(split_ticker, names), strict=True))
    else:
        fields = names
    groups: dict[str, list[int]] = {}
    for place, ticker in enumerate(tickers or [""] * len(names)):
        groups.setdefault(ticker, []).append(place)
    found = {
        ticker: _values([fields[place] for place in places], places, sample, mark)
        for ticker, places in groups.items()
    }
    whole = {ticker: values for ticker, values in found.items() if set(PRICES) <= set(values)}
    if not whole:
        missing = [price for price in PRICES if price not in max(found.values(), key=len)]
        raise SofttapeError(
            f"No column is named {' or '.join(missing)}; the header is {', '.join(names)[:200]}. "
            "Bars need all four prices. If they are there, say where with --column_order."
        )
    return whole


def _ticker_row(table: Table, names: list[str], sample: pl.DataFrame) -> list[str] | None:
    """yfinance puts a row of tickers under the field names, or over them."""
    repeats = sum(plain(name) == "close" for name in names) > 1
    for row in (sample.row(0), *table.above[-1:]):
        cells = [cell.strip() if isinstance(cell, str) else "" for cell in row]
        labelled = cells and (plain(cells[0]) == "ticker" or (repeats and not cells[0]))
        if labelled and len(cells) == len(names) and len(set(cells[1:])) <= len(names) / 2:
            return ["", *cells[1:]]
    return None


def _values(
    names: list[str], places: list[int], sample: pl.DataFrame, mark: DecimalMark
) -> dict[str, int]:
    values = {}
    for role in VALUES:
        found = places_of(role, names)
        if role == "volume" and len(found) > 1:
            # MetaTrader has a column for real volume, which is zero wherever only ticks are known.
            found.sort(key=lambda i: not parse_numbers(sample[:, places[i]], mark).sum())
        elif len(found) > 1 and plain(names[found[0]]) == plain(names[found[1]]):
            warn(f"Several columns are named {role}. The first is used; --column_order overrides.")
        if found:
            values[role] = places[found[0]]
    return values
