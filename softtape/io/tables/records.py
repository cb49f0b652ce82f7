"""Open JSON or JSON lines. This uses pandas, as polars refuses the NaN that Python writes."""

import json
import re
from dataclasses import replace
from itertools import chain
from typing import IO, TYPE_CHECKING, Any

import polars as pl

from softtape.errors import SofttapeError, require
from softtape.io.memory import require_memory
from softtape.io.tables.frames import frame_table
from softtape.io.tables.table import LINE, HeaderTest, NoTableError, SourceTable

if TYPE_CHECKING:
    import pandas as pd

MAX_JSON_BYTES = 10**9
_START = re.compile(r'\ufeff?\s*(\[?\s*\{\s*["}]|\[\s*[][])')
_RECORD_A_LINE = re.compile(r"\s*\{.*\}[ \t]*\n\s*\{")
_REMEDY = "Split it, or save it as CSV or Parquet."


def is_json(start: str, name: str) -> bool:
    """Tell JSON by its start, or by its name, so that damaged JSON is reported as such."""
    return bool(_START.match(start)) or (".json" in name[-10:].lower() and "{" in start)


def json_table(stream: IO[str], name: str, is_header: HeaderTest) -> SourceTable:
    text = stream.read(MAX_JSON_BYTES + 1).replace("\ufeff", "")
    limit = f"the limit of {MAX_JSON_BYTES / 1e9:g} GB of JSON"
    require(len(text) <= MAX_JSON_BYTES, f"{name} is larger than {limit}. {_REMEDY}")
    require_memory(12 * len(text), f"Reading {name}", _REMEDY)
    by_line = bool(_RECORD_A_LINE.match(text)) or (name.endswith(".jsonl") and text[0] == "{")
    texts = enumerate(text.split("\n") if by_line else [text], 1)
    parsed = {line: _parse(row, name, line) for line, row in texts if row.strip()}
    try:
        frame = _frame_of([*parsed.values()] if by_line else parsed[1], name, is_header)
    except SofttapeError:
        raise
    except (AttributeError, TypeError, ValueError) as error:
        raise NoTableError(name, text) from error
    if frame.columns.empty:
        raise NoTableError(name, text)
    # Every cell becomes text, since one key may hold numbers in some records and words in others.
    table = frame_table(frame.astype("string").replace("", None), name)
    lines = pl.Series(LINE, [*parsed] if by_line else range(1, len(frame) + 1))
    blocks = (block.with_columns(lines.gather(block[LINE])) for block in table.blocks)
    return replace(table, blocks=blocks, row_word="line" if by_line else "record")


def _parse(text: str, name: str, line: int) -> Any:
    try:
        return json.loads(text, strict=False)
    except (RecursionError, ValueError) as error:
        line, why = line + getattr(error, "lineno", 1) - 1, getattr(error, "msg", error)
        raise SofttapeError(f"{name}, line {line:,} is cut-off or invalid JSON: {why}.") from error


def _frame_of(document: Any, name: str, is_header: HeaderTest) -> "pd.DataFrame":
    """Lay out any shape that pandas writes, or the one table in a vendor's reply."""
    import pandas as pd

    if isinstance(document, list):
        keys = set(chain.from_iterable(row for row in document if isinstance(row, dict)))
        require_memory(24 * len(keys) * len(document), f"Reading {name}", _REMEDY)
        return pd.DataFrame(document, dtype=object)
    if {"columns", "data"} <= document.keys():
        labels = [str(tuple(key) if isinstance(key, list) else key) for key in document["columns"]]
        frame = pd.DataFrame(document["data"], document.get("index"), labels, dtype=object)
    elif is_header([*document]):
        frame = pd.DataFrame(document, dtype=object)
    elif len(inner := [*filter(_holds_records, document.values())]) == 1:
        frame = _frame_of(inner[0], name, is_header)
        named = {"symbol", "ticker"} & document.keys() - {*frame.columns}
        return frame.assign(**{key: document[key] for key in named})
    else:
        rows = {key: row for key, row in document.items() if isinstance(row, dict)}
        frame = pd.DataFrame.from_dict(rows, orient="index", dtype=object)
    return frame.rename_axis("index")


def _holds_records(value: Any) -> bool:
    members = [*value.values()] if isinstance(value, dict) else value
    return isinstance(members, list) and bool(members) and isinstance(members[0], dict)
