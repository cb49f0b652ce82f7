"""Open the tables in a file, whatever their format.

for table in open_tables(file, is_header):
    for block in table.blocks: ...
"""

import io
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import IO

from softtape.errors import require, warn
from softtape.io.files import encoding_of
from softtape.io.tables.archives import HEAD_BYTES, PARQUET, ZIP, open_sources
from softtape.io.tables.delimited import text_table
from softtape.io.tables.frames import Frame, frame_table, parquet_table
from softtape.io.tables.records import is_json, json_table
from softtape.io.tables.sheets import sheets_as_csv
from softtape.io.tables.table import LINE, HeaderTest, NoTableError, Table

__all__ = ["LINE", "Frame", "Table", "frame_table", "open_tables"]


def open_tables(file: Path, is_header: HeaderTest, *, alone: bool = True) -> Iterator[Table]:
    """Yield each table in a file, archive or workbook. An empty file gives one without blocks.

    `is_header` tells the header's cells from a title's. Sheets and JSON files often hold notes,
    so one that has no such header is left out, with a warning, unless it came `alone`.
    """

    def unless_notes(read: Callable, text: IO[str], name: str, alone: bool) -> list[Table]:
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
            # In every encoding, such a byte ends a character.
            ends = (end for end in range(len(head), 0, -4) if head[end - 1] < ord("0"))
            encoding = encoding_of(head[: next(ends, None)] if len(head) == HEAD_BYTES else head)
            text = io.TextIOWrapper(stream, encoding, "replace")
            if is_json(head[:4096].decode(encoding, "replace"), name):
                yield from unless_notes(json_table, text, name, only)
            else:
                code_page = None if encoding.startswith("utf") else encoding
                yield replace(text_table(text, name, is_header), code_page=code_page)
            text.detach()
