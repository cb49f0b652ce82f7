"""Decide which columns of a table hold the time, the symbol, the prices and the volume.

The header's names decide, or the values if there is no header. A name must match whole, so
"PM High" is never a price.
"""

import re
import unicodedata
from dataclasses import dataclass
from functools import lru_cache
from itertools import combinations, permutations
from typing import NamedTuple

import numpy as np
import polars as pl

from softtape.data.bars import PRICES, VALUES
from softtape.data.read_options import ReadOptions
from softtape.errors import SofttapeError, require, warn
from softtape.io.tables.reader import SourceTable
from softtape.io.tables.times import parse_times
from softtape.io.tables.values import DecimalMark, parse_numbers

# For each role, the names in order of preference, as `plain_name` writes them.
_NAMES = {
    "open": "open openprice priceopen o 开盘 开盘价",
    "high": "high highprice pricehigh h 最高 最高价",
    "low": "low lowprice pricelow l 最低 最低价",
    "close": "close closeprice priceclose close/last last lastprice c 收盘 收盘价",
    "volume": "volume vol v totalvolume realvolume 成交量 tickvol tickvolume",
    "symbol": "symbol ticker tscode code 代码 股票代码 证券代码 sym stock stockcode secid secucode "
    "orderbookid instrument ric instrumentid",
    "time": "timestamp datetime tsevent windowstart tradetime opentime time t ts "
    "时间 交易时间 日期时间",
    "date": "date tradedate tradingday day dtyyyymmdd 日期 交易日期",
}
_ROLES = {
    name: (role, rank) for role, names in _NAMES.items() for rank, name in enumerate(names.split())
}
_UNIT = re.compile(r"[(\[]([$€£¥元手股]|usd|eur|gbp|jpy|cny|hkd|inr|shares|utc|gmt|e[sd]?t)[)\]]$")
_WITH_TICKER = re.compile(r"\('(.*)', '(.*)'\)|([A-Za-z]+)[_.]([^a-z]+)|([^a-z]+)[_.]([A-Za-z]+)")
_REMEDY = "Name its columns with --column_order, such as date,time,open,high,low,close,volume."
_MOST_COLUMNS = 16


class TimeColumns(NamedTuple):
    moment: int  # or the date, when there is a clock
    clock: int | None = None


@dataclass(frozen=True, kw_only=True)
class BarColumns:
    """The place in the table of each column that bars need."""

    time: TimeColumns
    symbol: int | None
    values: dict[str, dict[str, int]]  # ticker in the header, or "" -> price or volume -> place
    guessed_order: str | None = None  # as --column_order would spell it, when no header told


def find_columns(
    table: SourceTable, sample: pl.DataFrame, mark: DecimalMark, options: ReadOptions
) -> BarColumns:
    """Find the columns from the header and `sample`, the first rows without line numbers."""
    names, guessed = options.column_words or table.names, None
    if names is None:
        names = _guess_names(sample, mark)
        guessed = ",".join(names)
    require(
        len(names) == sample.width,
        f"--column_order names {len(names)} columns, and the table has {sample.width}.",
    )
    values = _values_by_ticker(table, names, sample, mark)
    taken = {place for places in values.values() for place in places.values()}
    time = _find_time_columns(names, sample, taken)
    # Polygon and Alpaca spell the symbol T or S, beside a small t for the time.
    letters = [place for place, name in enumerate(names) if name in ("T", "S")]
    # Frames joined by pandas.concat have their keys in an index level without a name.
    levels = [
        p for p, n in enumerate(names) if n.startswith("level_") and sample.dtypes[p] == pl.String
    ]
    symbols = [p for p in _places_of("symbol", names) + letters + levels if p not in time]
    symbol = symbols[0] if symbols and "" in values else None
    return BarColumns(time=time, symbol=symbol, values=values, guessed_order=guessed)


@lru_cache(maxsize=1 << 12)
def plain_name(name: str) -> str:
    """Strip a name of case, spacing, a unit, and marks such as those of <OPEN> and "1. open"."""
    name = re.sub(r"^\d\. ", "", unicodedata.normalize("NFKC", name).strip().lower())
    return _UNIT.sub("", re.sub(r"[\s_.<>#'\"-]", "", name))


def _places_of(role: str, names: list[str]) -> list[int]:
    """List the columns that are named for a role, the likeliest first."""
    known = [(_ROLES.get(plain_name(name), ("", 0)), place) for place, name in enumerate(names)]
    return [place for (found, _), place in sorted(known) if found == role]


def _split_ticker(name: str) -> tuple[str, str]:
    """Split "('Close', 'SPY')", "Close_SPY" or "SPY.Close". Other names get an empty ticker."""
    if plain_name(name) not in _ROLES and (match := _WITH_TICKER.fullmatch(name)):
        first, second = (part for part in match.groups() if part is not None)
        # LOW and OPEN are tickers too, so the part that is not in capitals is tried first.
        for field, ticker in sorted(
            [(first, second), (second, first)], key=lambda p: p[0].isupper()
        ):
            if len(field) > 1 and plain_name(field) in _ROLES:
                return field, ticker
    return name, ""


def is_header(cells: list[str]) -> bool:
    roles = {_ROLES.get(plain_name(_split_ticker(cell)[0]), ("",))[0] for cell in cells}
    return len(roles & set(PRICES)) >= 3


def _values_by_ticker(
    table: SourceTable, names: list[str], sample: pl.DataFrame, mark: DecimalMark
) -> dict[str, dict[str, int]]:
    tickers = _ticker_row(table, names, sample)
    if tickers is None and not any(_places_of(price, names) for price in PRICES):
        fields, tickers = map(list, zip(*map(_split_ticker, names), strict=True))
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


def _ticker_row(table: SourceTable, names: list[str], sample: pl.DataFrame) -> list[str] | None:
    """yfinance puts a row of tickers under the field names, or over them."""
    repeats = sum(plain_name(name) == "close" for name in names) > 1
    for row in (sample.row(0), *table.above[-1:]):
        cells = [cell.strip() if isinstance(cell, str) else "" for cell in row]
        labelled = cells and (plain_name(cells[0]) == "ticker" or (repeats and not cells[0]))
        if labelled and len(cells) == len(names) and len(set(cells[1:])) <= len(names) / 2:
            return ["", *cells[1:]]
    return None


def _values(
    names: list[str], places: list[int], sample: pl.DataFrame, mark: DecimalMark
) -> dict[str, int]:
    values = {}
    for role in VALUES:
        found = _places_of(role, names)
        if role == "volume" and len(found) > 1:
            # MetaTrader has a column for real volume, which is zero wherever only ticks are known.
            found.sort(key=lambda i: not parse_numbers(sample[:, places[i]], mark).sum())
        elif len(found) > 1 and plain_name(names[found[0]]) == plain_name(names[found[1]]):
            warn(f"Several columns are named {role}. The first is used; --column_order overrides.")
        if found:
            values[role] = places[found[0]]
    return values


def _find_time_columns(names: list[str], sample: pl.DataFrame, taken: set[int]) -> TimeColumns:
    """Try columns in the order that their names suggest: "date" and "time" may each hold both."""
    fields = [_split_ticker(name)[0] for name in names]
    clocks, dates = _places_of("time", fields), _places_of("date", fields)
    others = [p for p in range(len(names)) if p not in {*taken, *clocks, *dates}][:20]
    pairs = [(date, clock) for date in dates for clock in clocks + others]
    for time in [*zip(clocks + dates), *pairs, *zip(others)]:
        if _holds_times(sample, TimeColumns(*time), named=time[-1] not in others):
            return TimeColumns(*time)
    require(
        clocks + dates,
        f"No column holds the bars' times; the header is {', '.join(names)[:200]}. "
        "Say where they are with --column_order.",
    )
    # No column holds sound times. Reading the named ones will say what is wrong with them.
    return (
        TimeColumns(dates[0], clocks[0]) if clocks and dates else TimeColumns((clocks + dates)[0])
    )


def _holds_times(sample: pl.DataFrame, time: TimeColumns, *, named: bool = False) -> bool:
    """Tell whether most cells give a date and a time, which in an unnamed column is on a minute."""
    cells = sample.head(200)
    first = cells[:, time.moment]
    try:
        written = parse_times(first, None if time.clock is None else cells[:, time.clock]).written
    except SofttapeError:
        # Prices and volumes can look like badly written dates, and are passed over. A column of
        # text does hold such dates, so it is chosen, and reading it will name the fault.
        return parse_numbers(first).count() <= first.count() / 2
    on_minutes = written.dt.round("1s").dt.second().is_in([0, 59]).sum()
    return bool(
        (written.count() if named else on_minutes) > (len(cells) - 3) / 2
        and (written != written.dt.truncate("1d")).any()
    )


def _guess_names(sample: pl.DataFrame, mark: DecimalMark) -> list[str]:
    require(sample.width <= _MOST_COLUMNS, f"The table has no header. {_REMEDY}")
    names = ["skip"] * sample.width
    time = _guess_time_columns(sample)
    if time.clock is None:
        names[time.moment] = "timestamp"
    else:
        names[time.moment], names[time.clock] = "date", "time"
    clock = None if time.clock is None else sample[:, time.clock]
    sample = sample[parse_times(sample[:, time.moment], clock).written.arg_sort()]

    parsed = {p: parse_numbers(sample[:, p], mark) for p in range(sample.width) if p not in time}
    numbers = {
        p: values.to_numpy() for p, values in parsed.items() if values.count() > len(values) / 2
    }
    symbol = next((p for p in parsed if _holds_symbols(sample[:, p], p in numbers)), None)
    if symbol is not None:
        names[symbol] = "symbol"
        numbers.pop(symbol, None)
        one_stock = (sample[:, symbol] == sample[len(sample) // 2, symbol]).fill_null(False)
        numbers = {place: values[one_stock.to_numpy()] for place, values in numbers.items()}

    prices = _price_columns(numbers)
    for place, name in zip(prices, PRICES, strict=True):
        names[place] = name
    # Volume follows the prices, unless it is the only other column that varies.
    rest = [place for place in numbers if place not in prices]
    later = [place for place in rest if place > max(prices)]
    varying = [place for place in rest if len(set(np.diff(numbers[place]))) > 1]
    require(later or len(varying) < 2, f"The table has no header, and no clear volume. {_REMEDY}")
    for place in (later or varying)[:1]:
        names[place] = "volume"
    return names


def _guess_time_columns(sample: pl.DataFrame) -> TimeColumns:
    for place in range(sample.width):
        for clock in (None, place + 1, place - 1):
            time = TimeColumns(place, clock)
            if (clock is None or 0 <= clock < sample.width) and _holds_times(sample, time):
                return time
    raise SofttapeError(
        "The table has no header, and no column holds the times of minute bars: its first row is "
        f"{', '.join(map(str, sample.row(0)))[:120]}. Daily bars and ticks will not do. {_REMEDY}"
    )


def _holds_symbols(cells: pl.Series, numeric: bool) -> bool:
    if not numeric:
        return cells.count() > len(cells) / 2
    # Codes such as 600000 repeat, and keep their width.
    cells = cells.cast(pl.String)
    codes = cells.str.contains(r"^\s*\d{4,6}\s*$").all() and cells.str.len_bytes().n_unique() == 1
    return bool(codes and int(cells.name) < 3 and cells.n_unique() <= len(cells) / 50 + 1)


def _price_columns(numbers: dict[int, np.ndarray]) -> tuple[int, ...]:
    """Order the four prices: the high and low enclose the rest, and opens follow closes."""
    fitting = [
        order
        for four in combinations(numbers, 4)
        if _alike([numbers[place] for place in four])
        for order in permutations(four)
        if _encloses(*(numbers[place] for place in order))
        and not _follows(numbers[order[3]], numbers[order[0]])
    ]
    usual = [order for order in fitting if order == tuple(range(order[0], order[0] + 4))]
    if usual:
        return usual[0]
    require(
        len(fitting) == 1, f"The table has no header, and its prices' order is unclear. {_REMEDY}"
    )
    return fitting[0]


def _alike(columns: list[np.ndarray]) -> bool:
    sizes = [np.median(column[column > 0]) for column in columns if (column > 0).any()]
    return len(sizes) >= 3 and max(sizes) < 1.25 * min(sizes)


def _encloses(opens: np.ndarray, high: np.ndarray, low: np.ndarray, close: np.ndarray) -> bool:
    opens = np.where(opens > 0, opens, close)
    broken = (high < np.maximum(opens, close)) | (low > np.minimum(opens, close))
    return broken.sum() <= 0.05 * (high != low).sum()


def _follows(later: np.ndarray, earlier: np.ndarray) -> bool:
    """Tell whether `later` continues from the last bar's `earlier`, as an open does a close."""
    forward, backward = np.abs(later[1:] - earlier[:-1]), np.abs(earlier[1:] - later[:-1])
    wins, losses = (forward < backward).sum(), (backward < forward).sum()
    return wins - losses > 3 * np.sqrt(wins + losses)
