"""Open the tables in a file, whatever their format.

for table in open_tables(file, is_header):
    for block in table.blocks: ...
"""

import io
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import IO

import polars as pl

from softtape.errors import require, warn
from softtape.io.files import detect_encoding, naming_encoding, remark_on_guess
from softtape.io.tables.archives import HEAD_BYTES, PARQUET, ZIP, open_sources
from softtape.io.tables.delimited import text_table
from softtape.io.tables.frames import Frame, frame_table, parquet_table
from softtape.io.tables.records import is_json, json_table
from softtape.io.tables.sheets import sheets_as_csv
from softtape.io.tables.table import LINE, HeaderTest, NoTableError, SourceTable

__all__ = ["LINE", "Frame", "SourceTable", "frame_table", "open_tables"]


def open_tables(
    file: Path,
    is_header: HeaderTest,
    *,
    alone: bool = True,
    encoding: str | None = None,
    on_guess: Callable[[str, str], None] = remark_on_guess,
) -> Iterator[SourceTable]:
    """Yield each table in a file, archive or workbook. An empty file gives one without blocks.

    `is_header` tells the header's cells from a title's. Sheets and JSON files often hold notes,
    so one that has no such header is left out, with a warning, unless it came `alone`.

    Without `encoding`, each text's encoding is detected from its first bytes. Where it is a guess,
    `on_guess` is given the text's name and a clause that says how it was read.
    """

    def unless_notes(read: Callable, text: IO[str], name: str, alone: bool) -> list[SourceTable]:
        try:
            table = read(text, name, is_header)
        except NoTableError:
            if alone:
                raise
        else:
            if alone or is_header(table.names or []):
                return [table]
        warn(f"{name} has no header with the usual names, and was left out.")
        return []

    for name, stream, only in open_sources(file, alone=alone):
        head = stream.peek()
        if head.startswith(PARQUET):
            yield parquet_table(stream, name)
        elif head.startswith(ZIP):
            sheets = sheets_as_csv(stream, name)
            require(sheets or not only, f"{name} holds no table: its sheets are empty.")
            for title, cells in sheets.items():
                sheet = io.StringIO(cells), f"{name}/{title}", only and len(sheets) == 1
                yield from (replace(t, row_word="row") for t in unless_notes(text_table, *sheet))
        else:
            own, guess = (encoding, None) if encoding else detect_encoding(_whole_letters(head))
            if guess:
                on_guess(name, guess)
            with naming_encoding(name, own):
                text = io.TextIOWrapper(stream, own)
                start = head[:4096].decode(own, "replace")
                require(
                    len(re.findall(r"[\x00-\x08\x0e-\x19]", start)) <= 1 + len(start) // 100,
                    f"{name} is neither text nor Parquet. Save it as CSV, Parquet or .xlsx.",
                )
                if is_json(start, name):
                    tables = unless_notes(json_table, text, name, only)
                else:
                    tables = [text_table(text, name, is_header)]
            yield from (replace(table, blocks=_decoded(table, own)) for table in tables)
            text.detach()


def _whole_letters(head: bytes) -> bytes:
    """Trim a long file's first bytes so that no character is cut, by ending after a separator.

    A byte below "0", such as a comma, is never inside a character of UTF-8 or of a code page.
    """
    ends = (end for end in range(len(head), 0, -4) if head[end - 1] < ord("0"))
    return head[: next(ends, None)] if len(head) == HEAD_BYTES else head


def _decoded(table: SourceTable, encoding: str) -> Iterator[pl.DataFrame]:
    with naming_encoding(table.name, encoding):
        yield from table.blocks
