"""Open text with one row a line: find its separator and header, and split it block by block."""

import csv
import io
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from itertools import chain
from statistics import mode
from typing import IO

import polars as pl

from softtape.errors import SofttapeError, require, warn
from softtape.io.tables.table import (
    BLOCK_CELLS,
    LINE,
    HeaderTest,
    NoTableError,
    SourceTable,
    check_width,
)

MAX_LINE_BYTES = 10**6
BLOCK_BYTES = 1 << 23
_HEAD_LINES = 100
_OVERFLOW = "overflow"
# The comma comes late because it may be a decimal mark, and the space because it may lie in a time.
_SEPARATORS = "\t;|, "


def text_table(stream: IO[str], name: str, is_header: HeaderTest) -> SourceTable:
    texts = _whole_lines(stream, name)
    first = next(texts, "")
    if not first or first.isspace():
        require(next(texts, None) is None, f"{name} begins with megabytes of blank lines.")
        return SourceTable(name=name, names=None, blocks=iter(()))
    lines = first[: 4 * MAX_LINE_BYTES].split("\n", _HEAD_LINES)[:_HEAD_LINES]
    check_width(max(line.count(mark) for line in lines[:5] for mark in "\t;|,") + 1, name)
    if not (layout := _find_layout(lines, is_header)):
        raise NoTableError(name, first)
    separator, place, has_header = layout
    rows = [_cells_of(line, separator) for line in lines[:-1][: place + 21]]
    names = _cells_of(lines[place], separator)
    check_width(width := len(names), name)
    ragged = any(_is_data(row) and len(row) < width for row in rows[place + 1 :])

    def blocks(line: int) -> Iterator[pl.DataFrame]:
        for text in chain([first[sum(len(row) + 1 for row in lines[: line - 1]) :]], texts):
            whole = text if ragged else _without_cut_line(text, separator, width, name)
            for piece in _bounded(whole, width):
                block = _split(piece, separator, width, name, line)
                line += len(block)
                yield from filter(len, [_filled_rows(block, separator, name)])

    cells = blocks(place + has_header + 1)
    return SourceTable(
        name=name,
        names=names if has_header else None,
        blocks=_one_ahead(cells) if len(first) > MAX_LINE_BYTES else cells,
        row_word="line",
        separator=separator,
        above=rows[:place],
    )


def _whole_lines(stream: IO[str], name: str) -> Iterator[str]:
    """Yield blocks that end with a line, outside quotes."""
    limit = f"{name} has a line beyond the limit of {MAX_LINE_BYTES / 1e6:g} MB"
    while text := stream.read(BLOCK_BYTES):
        lines, room, start = [stream.readline(MAX_LINE_BYTES)], MAX_LINE_BYTES, 0
        quotes = text.count('"') if '"' in text else 0
        while (quotes := quotes + lines[-1].count('"')) % 2 and lines[-1] and room > 0:
            lines.append(stream.readline(MAX_LINE_BYTES))
            room -= len(lines[-1])
        text = "".join([text, *lines]).replace("\ufeff", "")
        while len(text) - start > MAX_LINE_BYTES:
            start = text.rfind("\n", start, start + MAX_LINE_BYTES + 1) + 1
            require(start, f"{limit}, so it is not a table of one row a line. Save it as CSV.")
        yield text


def _one_ahead(blocks: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Split the next block on another core while the caller works on this one."""
    with ThreadPoolExecutor(1) as worker:
        step = partial(copy_context().run, lambda: next(blocks, None))
        coming = worker.submit(step)
        while (block := coming.result()) is not None:
            coming = worker.submit(step)
            yield block


def _bounded(text: str, width: int) -> Iterator[str]:
    """Short lines under a wide header would fill memory with empty cells, so halve such text."""
    middle = text.find("\n", len(text) // 2) + 1
    most = max(BLOCK_CELLS, len(text))
    if width > 12 and 0 < middle < len(text) and width * text.count("\n") > most:
        yield from chain(_bounded(text[:middle], width), _bounded(text[middle:], width))
    elif text and not text.isspace():
        yield text


def _without_cut_line(text: str, separator: str, width: int, name: str) -> str:
    """Drop a last row that lacks cells, since it may stop in the middle of a number."""
    last = text[text.rfind("\n") + 1 :]
    if not last[-1:].isdigit() or '"' in last or len(_cells_of(last, separator)) >= width:
        return text
    warn(f"{name} seems cut off. Its last line is incomplete and was left out: {last[:80]!r}.")
    return text.removesuffix(last)


def _split(text: str, separator: str, width: int, name: str, line: int) -> pl.DataFrame:
    """Return the cells, with one more column for whatever lies beyond the header's width."""
    columns = [*map(str, range(width)), _OVERFLOW]
    numbered = (pl.int_range(pl.len()) + line).alias(LINE)
    if separator != " " and not ('"' in text and f'{separator} "' in text):
        with suppress(pl.exceptions.PolarsError):
            content = f"{separator.join(columns)}\n{text}".encode()
            return pl.read_csv(
                content, separator=separator, infer_schema=False, truncate_ragged_lines=True
            ).with_columns(numbered)
    # Python's reader is slower, but takes padding and looser quoting, and can name the line.
    rows: list[list[str | None]] = []
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    try:
        for cells in reader:
            cells = _times_joined([*filter(None, cells)], width) if separator == " " else cells
            rows.append([*(cell or None for cell in cells), *[None] * (width + 1)][: width + 1])
    except csv.Error as error:
        where = f"{name}, line {line + len(rows):,}"
        raise SofttapeError(f"{where}: a quotation mark is out of place ({error}).") from error
    schema = dict.fromkeys(columns, pl.String)
    return pl.DataFrame(rows, schema=schema, orient="row").with_columns(numbered)


def _times_joined(cells: list[str], width: int) -> list[str]:
    """Join a date and its time, which a table separated by spaces splits into two cells."""
    joined = re.sub(r"\t(?=\d\d?:\d\d)", " ", "\t".join(cells), count=1)
    return joined.split("\t") if len(cells) > width else cells


def _filled_rows(block: pl.DataFrame, separator: str, name: str) -> pl.DataFrame:
    """Drop blank rows, and refuse a row of numbers that is wider than the header."""
    columns = block.columns[:-2]
    if block[_OVERFLOW].count():
        numeric = pl.sum_horizontal(pl.exclude(LINE).str.contains(r"\d")) > len(columns) / 2
        if len(spilt := block.filter(pl.col(_OVERFLOW).str.strip_chars() != "", numeric)):
            raise SofttapeError(
                f"{name}, line {spilt[LINE][0]:,} has more cells than the table's {len(columns)} "
                f"columns. Put cells that hold {separator!r} in quotes, or correct the header."
            )
    if all(block[column].has_nulls() for column in columns[1:]):
        block = block.filter(pl.any_horizontal(pl.col(columns).str.strip_chars() != ""))
    return block.drop(_OVERFLOW)


def _find_layout(lines: list[str], is_header: HeaderTest) -> tuple[str, int, bool] | None:
    """Return the separator, the table's first line below any titles, and whether it is a header.

    The header is the first line that `is_header` knows, or else a line of words over the numbers.
    """
    first = None
    for place, line in enumerate(lines):
        for separator in (mark for mark in _SEPARATORS if mark in line):
            if is_header(cells := _cells_of(line, separator)):
                # A title may list the columns too, but it is not as wide as the rows.
                below = lines[place + 1 : place + 6]
                if any(len(_cells_of(row, separator)) == len(cells) for row in below):
                    return separator, place, True
                first = first or (separator, place, True)
            elif first and (_is_data(cells) or place > first[1] + 3):
                return first
    return first or _sniffed(lines)


def _sniffed(lines: list[str]) -> tuple[str, int, bool] | None:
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
    rows = [_cells_of(line, separator) for line in lines]
    widths = {place: len(row) for place, row in enumerate(rows) if _is_data(row)}
    if len(widths) < max(1, sum(map(any, rows)) / 3):
        return None
    width = mode(widths.values())
    first = next(place for place in widths if widths[place] == width)
    above = rows[first - 1] if first else []
    has_header = len(above) == width and sum(map(bool, above)) > width / 2
    return separator, first - has_header, has_header


def _cells_of(line: str, separator: str) -> list[str]:
    try:
        cells = next(csv.reader([line.strip(" ")], delimiter=separator, skipinitialspace=True))
    except csv.Error:
        return [line]
    return [cell.strip() for cell in cells]


def _is_data(row: list[str]) -> bool:
    filled = [cell for cell in row if cell]
    return len(row) > 1 and sum(bool(re.search(r"\d", cell)) for cell in filled) > len(filled) / 2
