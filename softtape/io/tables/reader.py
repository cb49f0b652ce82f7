"""Open text, JSON, Parquet or a frame as blocks of cells, so that a large file is not held whole.

for table in open_tables(file, is_header):
    for block in table.blocks: ...
"""

import csv
import io
import json
import re
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from statistics import mode
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from softtape.errors import SofttapeError, require, warn
from softtape.io.files import encoding_of, wide_encoding
from softtape.io.tables.sources import Source, open_sources

LINE = "line"
MAX_COLUMNS = 20_000
MAX_LINE_BYTES = 10**6
MAX_JSON_BYTES = 10**9
BLOCK_BYTES = 1 << 23
_BLOCK_CELLS = 4_000_000
_HEAD_LINES = 100
_OVERFLOW = "overflow"
# The comma comes late because it may be a decimal mark, and the space because it may lie in a time.
_SEPARATORS = "\t;|, "
_JSON = re.compile(rb'(\xef\xbb\xbf)?\s*(\[?\s*\{\s*["}]|\[\s*[][])')
_JSON_LINES = re.compile(rb"[^{\[]*\{.*\}[ \t]*\n\s*\{")

Frame: TypeAlias = pd.DataFrame | pl.DataFrame | pl.LazyFrame
HeaderTest = Callable[[list[str]], bool]


@dataclass(frozen=True, kw_only=True)
class Table:
    """Each block has the table's columns in order, named "0", "1" and so on, and then `LINE`.

    Cells of text are strings, not stripped, and null when empty. Blank lines are gone, but
    footers and repeated headers remain as rows. `LINE` is the row's number, for messages.
    """

    name: str
    names: list[str] | None  # the header's cells; None without a header
    blocks: Iterator[pl.DataFrame]  # none is empty
    row_word: str = "row"  # what `LINE` counts
    separator: str | None = None  # set for text and sheets
    above: list[list[str]] = field(default_factory=list)  # the rows over the header
    sheet: str | None = None


class _NoTableError(SofttapeError):
    def __init__(self, name: str, content: bytes) -> None:
        start = " ".join(content[:1000].decode(errors="replace").split())[:120]
        super().__init__(f"{name} holds no table. It begins: {start!r}. Save it as CSV or Parquet.")


def open_tables(file: Path, is_header: HeaderTest, *, alone: bool = True) -> Iterator[Table]:
    """Yield each table in a file, archive or workbook. An empty file gives one without blocks.

    `is_header` tells the header's cells from a title's. Sheets and JSON files often hold notes,
    so one that has no such header is left out, with a warning, unless it came `alone`.
    """
    for source in open_sources(file, alone=alone):
        if source.stream.peek(4)[:4] == b"PAR1":
            yield _parquet_table(source)
            continue
        blocks = _line_blocks(source)
        first = next(blocks, b"")
        is_json = source.sheet is None and _JSON.match(first)
        optional = not source.alone and (is_json or source.sheet is not None)
        try:
            table = (_json_table if is_json else _text_table)(source.name, first, blocks, is_header)
        except _NoTableError:
            if not optional:
                raise
            table = Table(name=source.name, names=None, blocks=iter(()))
        if optional and not is_header(table.names or []):
            warn(f"{source.name} has no header with the usual names, and was left out.")
        elif source.sheet is None:
            yield table
        else:
            yield replace(table, sheet=source.sheet, row_word="row")


def frame_table(frame: Frame, name: str) -> Table:
    """Open a frame, whose rows count from 0. A pandas index becomes the first columns."""
    if isinstance(frame, pd.DataFrame):
        index, unnamed = frame.index, frame.index.names == [None]
        levels = [
            (f"level_{place}" if label is None else label, index.get_level_values(place))
            for place, label in enumerate(index.names)
            if label not in frame.columns and not (unnamed and index.dtype.kind in "iu")
        ]
        labels = [label for label, _ in (*levels, *frame.items())]
        columns = [_from_pandas(column) for _, column in (*levels, *frame.items())]
    else:
        frame = frame.collect() if isinstance(frame, pl.LazyFrame) else frame
        labels, columns = frame.columns, frame.get_columns()
    _check_width(len(labels), name)
    names = [str(tuple(map(str, n)) if isinstance(n, tuple) else n) for n in labels]
    slices = _block(columns, 0).iter_slices(_BLOCK_CELLS // (len(names) + 1))
    numbered = bool(labels) and all(isinstance(label, int) for label in labels)
    return Table(name=name, names=None if numbered else names, blocks=slices)


def _from_pandas(column: pd.Series | pd.Index) -> pl.Series:
    try:
        # The copy keeps the caller's later changes out of what was read.
        cells = pa.array(column.copy(deep=True), from_pandas=True)
        if not isinstance(cells.type, pa.BaseExtensionType):
            return _from_arrow(cells)
    except (pa.ArrowException, OverflowError, TypeError, ValueError):
        pass
    return pl.Series(pa.array(column.astype("string")))  # mixed types and periods are read as text


def _from_arrow(cells: pa.Array) -> pl.Series:
    if pa.types.is_dictionary(cells.type):
        cells = cells.cast(cells.type.value_type)
    # Polars knows no zone such as +05:30, which pandas writes.
    if re.fullmatch(r"[-+]\d\d:(?!00)\d\d", getattr(cells.type, "tz", None) or ""):
        cells = cells.cast(pa.timestamp(cells.type.unit, "UTC"))
    return pl.Series(cells)


def _block(columns: Iterable[pl.Series], first_line: int) -> pl.DataFrame:
    block = pl.DataFrame({str(place): column for place, column in enumerate(columns)})
    block = block.with_columns(pl.col(pl.Categorical, pl.Enum).cast(pl.String))
    return block.hstack([pl.Series(LINE, np.arange(first_line, first_line + len(block)))])


def _check_width(width: int, name: str) -> None:
    limit = f"{name} has {width:,} columns, beyond the limit of {MAX_COLUMNS:,}. Split it."
    require(width <= MAX_COLUMNS, limit)


def _parquet_table(source: Source) -> Table:
    def names_then_blocks() -> Iterator[Any]:
        stream, line = source.stream, 1
        try:
            content = stream if stream.seekable() else pa.BufferReader(stream.read())
            parquet = pq.ParquetFile(content, pre_buffer=False)
            _check_width(len(names := parquet.schema_arrow.names), source.name)
            yield names
            for batch in filter(len, parquet.iter_batches(_BLOCK_CELLS // max(1, len(names)))):
                yield _block(map(_from_arrow, batch.columns), line)
                line += len(batch)
        except (pa.ArrowException, pl.exceptions.PolarsError, OSError, UnicodeError) as error:
            why = str(error).strip().partition("\n")[0]
            raise SofttapeError(f"{source.name} is cut-off or unreadable Parquet: {why}") from error

    blocks = names_then_blocks()
    return Table(name=source.name, names=next(blocks), blocks=blocks)


def _line_blocks(source: Source) -> Iterator[bytes]:
    """Yield blocks that end with a line, outside quotes. UTF-16 and UTF-32 become UTF-8."""
    wide = wide_encoding(source.stream.peek(256))
    # Latin-1 gives every byte back as it was, so this changes only the line ends.
    with io.TextIOWrapper(source.stream, wide or "latin-1", "replace") as text:
        while block := text.read(BLOCK_BYTES):
            lines = [text.readline(MAX_LINE_BYTES)]
            quotes, room = (block.count('"') if '"' in block else 0), MAX_LINE_BYTES
            while (quotes := quotes + lines[-1].count('"')) % 2 and lines[-1] and room > 0:
                lines.append(text.readline(MAX_LINE_BYTES))
                room -= len(lines[-1])
            content = "".join([block, *lines]).encode("utf-8" if wide else "latin-1")
            del block
            yield content


def _as_utf8(blocks: Iterable[bytes]) -> Iterator[bytes]:
    encoding = "utf-8"
    for block in blocks:
        if not block.isascii():
            encoding = encoding_of(block, encoding)
            block = block.decode(encoding, "replace").replace("\ufeff", "").encode()
        yield block


def _json_table(name: str, first: bytes, rest: Iterator[bytes], is_header: HeaderTest) -> Table:
    """JSON lines are parsed a block at a time, and any other JSON whole."""
    pieces, line = [], 1
    if by_line := bool(_JSON_LINES.match(first)):
        for text in _as_utf8(_short_lines(block, name) for block in chain([first], rest)):
            numbered = enumerate(text.split(b"\n"), line)
            records = {at: _parse_json(row, name, at) for at, row in numbered if row.strip()}
            pieces.append((_json_cells([*records.values()], name, text), [*records]))
            line += text.count(b"\n")
    else:
        content = bytearray()
        for block in chain([first], rest):
            content += block
            limit = f"the limit of {MAX_JSON_BYTES / 1e9:g} GB of JSON. Save it as JSON lines"
            require(len(content) <= MAX_JSON_BYTES, f"{name} is larger than {limit}.")
        text = next(_as_utf8([bytes(content)]))
        cells = _json_cells(_records(_parse_json(text, name, 1), is_header), name, text)
        pieces.append((cells, [*range(1, len(cells) + 1)]))
    names = [*dict.fromkeys(key for cells, _ in pieces for key in cells.columns)]
    _check_width(len(names), name)
    blocks = (
        _block(
            (c.get_column(key, default=pl.Series(dtype=pl.String).clear(len(c))) for key in names),
            0,
        ).with_columns(pl.Series(LINE, lines))
        for c, lines in pieces
        if len(c)
    )
    header = None if all(map(str.isdigit, names)) else names
    return Table(name=name, names=header, blocks=blocks, row_word="line" if by_line else "record")


def _parse_json(text: bytes, name: str, line: int) -> Any:
    # Polars refuses the NaN that Python writes for a missing number.
    try:
        return json.loads(text.decode(), strict=False)
    except (RecursionError, ValueError) as error:
        line, why = line + getattr(error, "lineno", 1) - 1, getattr(error, "msg", error)
        raise SofttapeError(f"{name}, line {line:,} is cut-off or invalid JSON: {why}.") from error


def _records(document: Any, is_header: HeaderTest) -> list[Any]:
    """Find the rows in any shape that pandas writes, or in a vendor's reply that wraps them."""
    if isinstance(document, list):
        return document
    lists = {key: value for key, value in document.items() if isinstance(value, list)}
    if {"columns", "data"} <= set(lists):
        keys = [str(tuple(key) if isinstance(key, list) else key) for key in lists["columns"]]
        rows = [dict(zip(keys, _items(row).values(), strict=False)) for row in lists["data"]]
        labels = lists.get("index") or [None] * len(rows)
        return [{"index": label} | row for label, row in zip(labels, rows, strict=False)]
    if len(wrapped := [rows for rows in lists.values() if rows and type(rows[0]) is dict]) == 1:
        symbol = {key: document[key] for key in ("symbol", "ticker") if key in document}
        return [symbol | _items(row) for row in wrapped[0]]
    if not is_header([*document]):
        return [{"index": key} | row for key, row in document.items() if isinstance(row, dict)]
    by_label: dict[str, dict[str, Any]] = {}
    for key, column in document.items():
        for label, cell in _items(column).items():
            by_label.setdefault(label, {"index": label})[key] = cell
    shared = {key: cell for key, cell in document.items() if not isinstance(cell, dict | list)}
    return [row | shared for row in by_label.values()] or [document]


def _items(row: Any) -> dict[str, Any]:
    if isinstance(row, list):
        return {str(place): cell for place, cell in enumerate(row)}
    return row if isinstance(row, dict) else {}


def _json_cells(records: list[Any], name: str, text: bytes) -> pl.DataFrame:
    """Make every cell text, since one key may hold numbers in some records and words in others."""
    rows = [*map(_items, records)]
    keys = dict.fromkeys(chain.from_iterable(rows))
    # Records that share few keys would fill memory with empty cells.
    if (not keys and text.strip()) or len(keys) * len(rows) > max(_BLOCK_CELLS, len(text)):
        raise _NoTableError(name, text)
    columns = {
        key: [None if (cell := row.get(key)) in (None, "") else str(cell) for row in rows]
        for key in keys
    }
    return pl.DataFrame(columns, schema=dict.fromkeys(keys, pl.String))


def _text_table(name: str, first: bytes, rest: Iterator[bytes], is_header: HeaderTest) -> Table:
    start = first[:4096]
    controls = len(re.findall(rb"[\x00-\x08\x0e-\x19]", start))
    unknown = f"{name} is neither text nor Parquet. Save it as CSV, Parquet or .xlsx."
    require(controls <= 1 + len(start) // 100, unknown)
    texts = _as_utf8(_short_lines(block, name) for block in chain([first], rest))
    if not (first := next(texts)) or first.isspace():
        require(next(texts, None) is None, f"{name} begins with megabytes of blank lines.")
        return Table(name=name, names=None, blocks=iter(()))
    head = first[: 4 * MAX_LINE_BYTES].split(b"\n", _HEAD_LINES)[:_HEAD_LINES]
    lines = [line.decode(errors="replace") for line in head]
    _check_width(max(line.count(mark) for line in lines[:5] for mark in "\t;|,") + 1, name)
    if not (layout := _known_header(lines, is_header) or _sniffed(lines)):
        raise _NoTableError(name, first)
    separator, place, has_header = layout
    rows = [_cells(line, separator) for line in lines[:-1][: place + 21]]
    names = _cells(lines[place], separator)
    _check_width(width := len(names), name)
    ragged = any(_is_data(row) and len(row) < width for row in rows[place + 1 :])

    def blocks(texts: Iterable[bytes], line: int) -> Iterator[pl.DataFrame]:
        for text in texts:
            whole = text if ragged else _without_cut_line(text, separator, width, name)
            for piece in _bounded(whole, width):
                block, count = _split(piece, separator, width, name, line)
                line += count
                if len(block):
                    yield block

    skipped = place + has_header
    cells = blocks(
        chain([first[sum(len(row) + 1 for row in head[:skipped]) :]], texts), skipped + 1
    )
    return Table(
        name=name,
        names=names if has_header else None,
        blocks=_one_ahead(cells) if len(first) > MAX_LINE_BYTES else cells,
        row_word="line",
        separator=separator,
        above=rows[:place],
    )


def _short_lines(block: bytes, name: str) -> bytes:
    start = 0
    while len(block) - start > MAX_LINE_BYTES:
        start = block.rfind(b"\n", start, start + MAX_LINE_BYTES + 1) + 1
        limit = f"{name} has a line beyond the limit of {MAX_LINE_BYTES / 1e6:g} MB"
        require(start, f"{limit}, so it is not a table of one row a line. Save it as CSV.")
    return block


def _known_header(lines: list[str], is_header: HeaderTest) -> tuple[str, int, bool] | None:
    """A title may list the columns too, but it is not as wide as the rows."""
    first = None
    for place, line in enumerate(lines):
        for separator in (mark for mark in _SEPARATORS if mark in line):
            if is_header(cells := _cells(line, separator)):
                if any(len(_cells(row, separator)) == len(cells) for row in lines[place + 1 :][:5]):
                    return separator, place, True
                first = first or (separator, place, True)
            elif first and (_is_data(cells) or place > first[1] + 3):
                return first
    return first


def _sniffed(lines: list[str]) -> tuple[str, int, bool] | None:
    """Find the separator, the table's first line, and whether that line is a header."""
    # The sniffer wants rows that are alike, so it sees no titles, footers or quoted cells.
    bare = [re.sub('"[^"]*"?', "0", line) for line in lines if re.search(r"\d", line)]
    marks = [sum(map(line.count, _SEPARATORS)) for line in bare]
    usual = mode(marks or [0])
    alike = [line for line, count in zip(bare, marks, strict=True) if count == usual]
    sniffer = csv.Sniffer()
    sniffer.preferred = [*_SEPARATORS]
    try:
        separator = sniffer.sniff("\n".join(alike[-3:]).replace("'", ""), _SEPARATORS).delimiter
    except csv.Error:
        return None
    rows = [_cells(line, separator) for line in lines]
    widths = {place: len(row) for place, row in enumerate(rows) if _is_data(row)}
    if len(widths) < max(1, sum(map(any, rows)) / 3):
        return None
    width = mode(widths.values())
    first = next(place for place in widths if widths[place] == width)
    above = rows[first - 1] if first else []
    has_header = len(above) == width and sum(map(bool, above)) > width / 2
    return separator, first - has_header, has_header


def _cells(line: str, separator: str) -> list[str]:
    try:
        cells = next(csv.reader([line.strip(" ")], delimiter=separator, skipinitialspace=True))
    except csv.Error:
        return [line]
    return [cell.strip() for cell in cells]


def _is_data(row: list[str]) -> bool:
    filled = [cell for cell in row if cell]
    return len(row) > 1 and sum(bool(re.search(r"\d", cell)) for cell in filled) > len(filled) / 2


def _one_ahead(blocks: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Split the next block on another core while the caller works on this one."""
    with ThreadPoolExecutor(1) as worker:
        coming = worker.submit(next, blocks, None)
        while (block := coming.result()) is not None:
            coming = worker.submit(next, blocks, None)
            yield block


def _bounded(text: bytes, width: int) -> Iterator[bytes]:
    """Short lines under a wide header would fill memory with empty cells, so halve such text."""
    middle = text.find(b"\n", len(text) // 2) + 1
    cells = width * np.count_nonzero(np.frombuffer(text, np.uint8) == ord("\n"))
    if 0 < middle < len(text) and cells > max(_BLOCK_CELLS, len(text)):
        yield from _bounded(text[:middle], width)
        yield from _bounded(text[middle:], width)
    elif text and not text.isspace():
        yield text


def _without_cut_line(text: bytes, separator: str, width: int, name: str) -> bytes:
    """A row that stops early, at the end of the file, may stop in the middle of a number."""
    start = text.rfind(b"\n") + 1
    last = text[start:].decode()
    if not last[-1:].isdigit() or '"' in last or len(_cells(last, separator)) >= width:
        return text
    warn(f"{name} seems cut off. Its last line is incomplete and was left out: {last[:80]!r}.")
    return text[:start]


def _split(
    text: bytes, separator: str, width: int, name: str, line: int
) -> tuple[pl.DataFrame, int]:
    """Return the rows that are not blank, and how many rows there were."""
    columns = [*map(str, range(width)), _OVERFLOW]
    block = None
    if separator != " " and not (b'"' in text and f'{separator} "'.encode() in text):
        with suppress(pl.exceptions.PolarsError):
            content = separator.join(columns).encode() + b"\n" + text
            block = pl.read_csv(
                content, separator=separator, infer_schema=False, truncate_ragged_lines=True
            )
    if block is None:  # Python's reader is slower, but takes looser quoting and can name the line.
        rows: list[list[str | None]] = []
        lines = io.StringIO(text.decode())
        try:
            for cells in csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True):
                cells = _times_joined([*filter(None, cells)], width) if separator == " " else cells
                rows.append([*(cell or None for cell in cells), *[None] * (width + 1)][: width + 1])
        except csv.Error as error:
            where = f"{name}, line {line + len(rows):,}"
            raise SofttapeError(f"{where}: a quotation mark is out of place ({error}).") from error
        block = pl.DataFrame(rows, schema=dict.fromkeys(columns, pl.String), orient="row")
    count = len(block)
    block = block.hstack([pl.Series(LINE, np.arange(line, line + count))])
    if block[_OVERFLOW].count():
        numeric = pl.sum_horizontal(pl.exclude(LINE).str.contains(r"\d")) > width / 2
        if len(spilt := block.filter(pl.col(_OVERFLOW).str.strip_chars() != "", numeric)):
            raise SofttapeError(
                f"{name}, line {spilt[LINE][0]:,} has more cells than the table's {width} "
                f"columns. Put cells that hold {separator!r} in quotes, or mend the header."
            )
    block.drop_in_place(columns.pop())
    if all(block[column].has_nulls() for column in columns[1:]):
        block = block.filter(pl.any_horizontal(pl.col(columns).str.strip_chars() != ""))
    return block, count


def _times_joined(cells: list[str], width: int) -> list[str]:
    """Between spaces, a date and its time look like two cells under one name."""
    joined = re.sub(r"\t(?=\d\d?:\d\d)", " ", "\t".join(cells), count=1)
    return joined.split("\t") if len(cells) > width else cells
