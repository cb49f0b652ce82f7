"""Find a text table's separator and header among its first lines, below any titles."""

import csv
import re
from statistics import mode

from softtape.io.tables.table import HeaderTest

# The comma comes late because it may be a decimal mark, and the space because it may lie in a time.
_SEPARATORS = "\t;|, "

Layout = tuple[str, int, bool]  # the separator, the table's first line, and whether it is a header


def find_layout(lines: list[str], is_header: HeaderTest) -> Layout | None:
    """The header is the first line that `is_header` knows, or else one over the numbers."""
    first = None
    for place, line in enumerate(lines):
        for separator in (mark for mark in _SEPARATORS if mark in line):
            if is_header(cells := cells_of(line, separator)):
                # A title may list the columns too, but it is not as wide as the rows.
                below = lines[place + 1 : place + 6]
                if any(len(cells_of(row, separator)) == len(cells) for row in below):
                    return separator, place, True
                first = first or (separator, place, True)
            elif first and (is_data(cells) or place > first[1] + 3):
                return first
    return first or _sniffed(lines)


def _sniffed(lines: list[str]) -> Layout | None:
    # The sniffer wants rows that are alike, so it sees no titles, footers or quoted cells.
    bare = [re.sub('"[^"]*"?|\'', "0", line) for line in lines if re.search(r"\d", line)]
    marks = [sum(map(line.count, _SEPARATORS)) for line in bare]
    alike = [line for line, count in zip(bare, marks, strict=True) if count == mode(marks)]
    sniffer = csv.Sniffer()
    sniffer.preferred = [*_SEPARATORS]
    try:
        separator = sniffer.sniff("\n".join(alike[-10:]), _SEPARATORS).delimiter
    except csv.Error:
        return None
    rows = [cells_of(line, separator) for line in lines]
    widths = {place: len(row) for place, row in enumerate(rows) if is_data(row)}
    if len(widths) < max(1, sum(map(any, rows)) / 3):
        return None
    width = mode(widths.values())
    first = next(place for place in widths if widths[place] == width)
    above = rows[first - 1] if first else []
    has_header = len(above) == width and sum(map(bool, above)) > width / 2
    return separator, first - has_header, has_header


def cells_of(line: str, separator: str) -> list[str]:
    try:
        cells = next(csv.reader([line.strip(" ")], delimiter=separator, skipinitialspace=True))
    except csv.Error:
        return [line]
    return [cell.strip() for cell in cells]


def is_data(row: list[str]) -> bool:
    filled = [cell for cell in row if cell]
    return len(row) > 1 and sum(bool(re.search(r"\d", cell)) for cell in filled) > len(filled) / 2
