"""Name the columns of a table that has no header, from what they hold."""

from itertools import combinations, permutations

import numpy as np
import polars as pl

from softtape.data.bars import PRICES
from softtape.data.vendors.time_columns import TimeColumns, holds_times
from softtape.errors import SofttapeError, require
from softtape.io.tables.numbers import DecimalMark, parse_numbers
from softtape.io.tables.times import parse_times

_REMEDY = "Name its columns with --column_order, such as date,time,open,high,low,close,volume."
_MOST_COLUMNS = 16


def guess_names(sample: pl.DataFrame, mark: DecimalMark) -> list[str]:
    require(sample.width <= _MOST_COLUMNS, f"The table has no header. {_REMEDY}")
    names = ["skip"] * sample.width
    time = _time_columns(sample)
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


def _time_columns(sample: pl.DataFrame) -> TimeColumns:
    for place in range(sample.width):
        for clock in (None, place + 1, place - 1):
            time = TimeColumns(place, clock)
            if (clock is None or 0 <= clock < sample.width) and holds_times(sample, time):
                return time
    raise SofttapeError(
        "The table has no header, and no column holds the times of minute bars: its first row is "
        f"{', '.join(map(str, sample.row(0)))[:120]}. Daily bars and ticks will not do. {_REMEDY}"
    )


def _holds_symbols(cells: pl.Series, numeric: bool) -> bool:
    if not numeric:
        return cells.count() > len(cells) / 2
    # Codes such as 600000 repeat, and keep their width.
    codes = cells.str.contains(r"^\s*\d{4,6}\s*$").all() and cells.str.len_bytes().n_unique() == 1
    return bool(codes and int(cells.name) < 3 and cells.n_unique() <= len(cells) / 50 + 1)


def _price_columns(numbers: dict[int, np.ndarray]) -> tuple[int, ...]:
    """The open, high, low and close. The high and low enclose the rest; opens follow closes."""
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
    """Whether `later` clearly takes up from the last bar's `earlier`, as an open from a close."""
    forward, backward = np.abs(later[1:] - earlier[:-1]), np.abs(earlier[1:] - later[:-1])
    wins, losses = (forward < backward).sum(), (backward < forward).sum()
    return wins - losses > 3 * np.sqrt(wins + losses)
