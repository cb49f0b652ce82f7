"""Find a text table's separator and header among its first lines."""

import csv
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from softtape.errors import SofttapeError, require

MAX_COLUMNS = 20_000
HEAD_LINES = 100

# The comma comes late because it may be a decimal mark, and the space because it may lie in a time.
_SEPARATORS = ("\t", ";", "|", ",", " ")
_JSON = re.compile(r'\s*\[?\s*\{\s*"')
_DIGIT = re.compile(r"\d")

HeaderTest = Callable[[list[str]], bool]


@dataclass(frozen=True, kw_only=True)
class Layout:
    separator: str
    names: list[str] | None  # None without a header
    above: list[list[str]]  # the rows over the header
    first_row: int  # how many lines come before the rows
    width: int
    ragged: bool  # whether rows leave out their last, empty cells


def find_layout(lines: list[str], is_header: HeaderTest, name: str) -> Layout:
    """The header is the first line that `is_header` knows, else one that lies over the numbers."""
    widest = max(line.count(mark) for line in lines[:5] for mark in _SEPARATORS[:-1]) + 1
    check_width(widest, name)
    if _JSON.match(lines[0]):
        raise _no_table(lines, name)
    if header := _known_header(lines, is_header):
        return _layout(lines, *header, has_header=True)
    for separator in _SEPARATORS:
        rows = [split_line(line, separator) for line in lines]
        widths = Counter(len(row) for row in rows if _is_data(row))
        if widths and widths.total() >= sum(map(any, rows)) / 3:
            width = widths.most_common(1)[0][0]
            first = next(i for i, row in enumerate(rows) if len(row) == width and _is_data(row))
            above = rows[first - 1] if first else []
            has_header = len(above) == width and sum(map(bool, above)) > width / 2
            return _layout(lines, separator, first - has_header, has_header=has_header)
    raise _no_table(lines, name)


def _no_table(lines: list[str], name: str) -> SofttapeError:
    start = " ".join(" ".join(lines[:4]).split())[:120]
    return SofttapeError(f"{name} holds no table. It begins: {start!r}. Save it as CSV or Parquet.")


def _known_header(lines: list[str], is_header: HeaderTest) -> tuple[str, int] | None:
    """Its separator and place. A title may list the columns too, but is not as wide as the rows."""
    first = None
    for place, line in enumerate(lines):
        for separator in (mark for mark in _SEPARATORS if mark in line):
            cells = split_line(line, separator)
            if is_header(cells):
                below = (split_line(row, separator) for row in lines[place + 1 : place + 6])
                if any(len(row) == len(cells) for row in below):
                    return separator, place
                first = first or (separator, place)
            elif first and (_is_data(cells) or place > first[1] + 3):
                return first
    return first


def check_width(width: int, name: str) -> None:
    require(
        width <= MAX_COLUMNS,
        f"{name} has {width:,} columns, beyond the limit of {MAX_COLUMNS:,}. Split it.",
    )


def split_line(line: str, separator: str) -> list[str]:
    if '"' not in line:
        return line.split() if separator == " " else [c.strip() for c in line.split(separator)]
    try:
        cells = next(csv.reader([line.strip(" ")], delimiter=separator, skipinitialspace=True))
    except csv.Error:
        return [line]
    return [cell.strip() for cell in cells]


def _is_data(row: list[str]) -> bool:
    filled = [cell for cell in row if cell]
    return len(row) > 1 and sum(bool(_DIGIT.search(cell)) for cell in filled) > len(filled) / 2


def _layout(lines: list[str], separator: str, place: int, *, has_header: bool) -> Layout:
    first = split_line(lines[place], separator)
    below = [split_line(line, separator) for line in lines[place + 1 : -1][:20]]
    return Layout(
        separator=separator,
        names=first if has_header else None,
        above=[split_line(line, separator) for line in lines[:place]],
        first_row=place + has_header,
        width=len(first),
        ragged=any(_is_data(row) and len(row) < len(first) for row in below),
    )
