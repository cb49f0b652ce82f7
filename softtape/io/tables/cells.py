"""Open a text or Parquet table as blocks of cells, so that a large file is never held whole.

for source in open_sources(file):
    table = open_table(source, is_header)
    for block in table.blocks: ...
"""

import csv
import io
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import chain

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from softtape.errors import SofttapeError, require, warn
from softtape.io.tables.layout import (
    HEAD_LINES,
    HeaderTest,
    Layout,
    check_width,
    find_layout,
    split_line,
)
from softtape.io.tables.lines import MAX_LINE_BYTES, line_blocks
from softtape.io.tables.sources import Source

LINE = "line"
_BLOCK_CELLS = 4_000_000
_OVERFLOW = "overflow"
_CLOCK = re.compile(r"\d{1,2}:\d\d")


@dataclass(frozen=True, kw_only=True)
class Table:
    """Each block has the table's columns in order, named "0", "1" and so on, and then `LINE`.

    Cells of text are strings, not stripped, and null when empty. Blank lines are gone, but
    footers and repeated headers remain as rows. `LINE` is the row's line in the file.
    """

    name: str
    names: list[str] | None  # the header's cells; None without a header
    blocks: Iterator[pl.DataFrame]  # none is empty
    separator: str | None = None  # None for Parquet
    above: list[list[str]] = field(default_factory=list)  # the rows over the header


def open_table(source: Source, is_header: HeaderTest) -> Table:
    """`is_header` tells the header's cells from a title's. An empty file has no blocks."""
    if source.stream.peek(4)[:4] == b"PAR1":
        return _open_parquet(source)
    blocks = line_blocks(source)
    first = next(blocks, b"")
    if not first or first.isspace():
        require(next(blocks, None) is None, f"{source.name} begins with megabytes of blank lines.")
        return Table(name=source.name, names=None, blocks=iter(()))
    head = first[: 4 * MAX_LINE_BYTES].split(b"\n", HEAD_LINES)[:HEAD_LINES]
    layout = find_layout([line.decode(errors="replace") for line in head], is_header, source.name)
    check_width(layout.width, source.name)
    body = first[sum(len(line) + 1 for line in head[: layout.first_row]) :]
    cells = _text_blocks(chain([body], blocks), layout, source.name)
    return Table(
        name=source.name,
        names=layout.names,
        blocks=_one_ahead(cells) if len(first) > MAX_LINE_BYTES else cells,
        separator=layout.separator,
        above=layout.above,
    )


def _open_parquet(source: Source) -> Table:
    def damaged(error: Exception) -> SofttapeError:
        cause = str(error).strip().partition("\n")[0]
        return SofttapeError(f"{source.name} is cut-off or unreadable Parquet: {cause}")

    def blocks() -> Iterator[pl.DataFrame]:
        line = 1
        try:
            for batch in parquet.iter_batches(max(1, _BLOCK_CELLS // max(1, len(names)))):
                columns = [_without_fixed_offset(column) for column in batch.columns]
                block = pl.DataFrame(pa.record_batch(columns, _column_names(len(names))))
                block = block.with_columns(pl.col(pl.Categorical, pl.Enum).cast(pl.String))
                if len(block):
                    yield _numbered(block, line)
                line += len(block)
        except (pa.ArrowException, pl.exceptions.PolarsError, OSError, UnicodeError) as error:
            raise damaged(error) from error

    content = source.stream if source.file else pa.BufferReader(source.stream.read())
    try:
        parquet = pq.ParquetFile(content, pre_buffer=False)
        names = parquet.schema_arrow.names
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise damaged(error) from error
    check_width(len(names), source.name)
    return Table(name=source.name, names=names, blocks=blocks())


def _without_fixed_offset(column: pa.Array) -> pa.Array:
    """Polars knows no zone such as +05:30, which pandas writes."""
    fixed = pa.types.is_timestamp(column.type) and (column.type.tz or "").startswith(("+", "-"))
    return column.cast(pa.timestamp(column.type.unit, "UTC")) if fixed else column


def _text_blocks(texts: Iterator[bytes], layout: Layout, name: str) -> Iterator[pl.DataFrame]:
    line, columns = layout.first_row + 1, _column_names(layout.width)
    for text in texts:
        for piece in _bounded(_without_cut_line(text, layout, name), layout.width):
            block = _numbered(_split(piece, layout, name, line), line)
            line += len(block)
            _check_overflow(block, layout, name)
            block.drop_in_place(_OVERFLOW)
            if all(block[column].has_nulls() for column in columns[1:]):
                filled = pl.col(columns).str.strip_chars().str.len_bytes() > 0
                block = block.filter(pl.any_horizontal(filled))
            if len(block):
                yield block


def _one_ahead(blocks: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Split the next block on another core while the caller works on this one."""
    with ThreadPoolExecutor(1) as worker:
        coming = worker.submit(next, blocks, None)
        while (block := coming.result()) is not None:
            coming = worker.submit(next, blocks, None)
            yield block


def _column_names(width: int) -> list[str]:
    return [str(place) for place in range(width)]


def _numbered(block: pl.DataFrame, first: int) -> pl.DataFrame:
    return block.hstack([pl.Series(LINE, np.arange(first, first + len(block)))])


def _bounded(text: bytes, width: int) -> Iterator[bytes]:
    """Short lines under a wide header would fill memory with empty cells, so halve such text."""
    middle = text.find(b"\n", len(text) // 2) + 1
    cells = width * np.count_nonzero(np.frombuffer(text, np.uint8) == ord("\n"))
    if 0 < middle < len(text) and cells > max(_BLOCK_CELLS, len(text)):
        yield from _bounded(text[:middle], width)
        yield from _bounded(text[middle:], width)
    elif text and not text.isspace():
        yield text


def _without_cut_line(text: bytes, layout: Layout, name: str) -> bytes:
    """A row that stops early, at the end of the file, may stop in the middle of a number."""
    start = text.rfind(b"\n") + 1
    last = text[start:].decode()
    cells = split_line(last, layout.separator)
    looks_cut = len(cells) < layout.width and '"' not in last and re.search(r"\d$", last)
    if layout.ragged or not looks_cut:
        return text
    warn(f"{name} seems cut off. Its last line is incomplete and was left out: {last[:80]!r}.")
    return text[:start]


def _split(text: bytes, layout: Layout, name: str, line: int) -> pl.DataFrame:
    """The cells, with one more column for whatever lies beyond the header's width."""
    columns = [*_column_names(layout.width), _OVERFLOW]
    padded_quotes = b'"' in text and f'{layout.separator} "'.encode() in text
    if layout.separator != " " and not padded_quotes:
        try:
            return pl.read_csv(
                layout.separator.join(columns).encode() + b"\n" + text,
                separator=layout.separator,
                infer_schema=False,
                truncate_ragged_lines=True,
            )
        except pl.exceptions.PolarsError:
            pass  # Python's reader is slower, but takes looser quoting and can name the line.
    reader = csv.reader(
        io.StringIO(text.decode()), delimiter=layout.separator, skipinitialspace=True, strict=True
    )
    rows: list[list[str | None]] = []
    try:
        for cells in reader:
            if layout.separator == " ":
                cells = _with_times_joined([cell for cell in cells if cell], layout.width)
            rows.append([*(cell or None for cell in cells), *[None] * len(columns)][: len(columns)])
    except csv.Error as error:
        raise SofttapeError(
            f"{name}, line {line + len(rows):,}: a quotation mark is out of place ({error})."
        ) from error
    return pl.DataFrame(rows, schema=dict.fromkeys(columns, pl.String), orient="row")


def _with_times_joined(cells: list[str], width: int) -> list[str]:
    """Between spaces, a date and its time look like two cells under one name."""
    for place in range(1, len(cells) if len(cells) > width else 0):
        if _CLOCK.match(cells[place]):
            return [
                *cells[: place - 1],
                " ".join(cells[place - 1 : place + 1]),
                *cells[place + 1 :],
            ]
    return cells


def _check_overflow(block: pl.DataFrame, layout: Layout, name: str) -> None:
    if block[_OVERFLOW].null_count() == len(block):
        return
    has_digit = pl.exclude(LINE).str.contains(r"\d")
    spilt = block.filter(
        pl.col(_OVERFLOW).str.strip_chars() != "", pl.sum_horizontal(has_digit) > layout.width / 2
    )
    if len(spilt):
        raise SofttapeError(
            f"{name}, line {spilt[LINE][0]:,} has more cells than the table's {layout.width} "
            f"columns. Put cells that hold {layout.separator!r} in quotes, or mend the header."
        )
