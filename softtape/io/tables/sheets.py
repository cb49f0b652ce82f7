"""Turn a workbook's sheets into CSV, so that titles and footers are found as they are in text."""

import csv
import io
import re
import warnings
from contextlib import closing
from datetime import datetime, timedelta
from typing import IO, Any

from softtape.errors import SofttapeError, require

MAX_CELLS = 50_000_000


def sheets_as_csv(stream: IO[bytes], name: str) -> dict[str, str]:
    """Return each sheet that has cells, by its title."""
    # Unlike polars' engine, openpyxl tells that a cell of 1 is shown as the code 000001.
    import openpyxl  # late, since it takes longer to import than most tables take to read

    texts: dict[str, str] = {}
    size = 0
    limit = f"{name} is beyond the limit of {MAX_CELLS:,} cells. Save its table as CSV."
    try:
        with (
            warnings.catch_warnings(action="ignore"),  # of styles and extensions that it drops
            closing(openpyxl.load_workbook(stream, read_only=True, data_only=True)) as book,
        ):
            for sheet in book.worksheets:
                sheet.reset_dimensions()  # some programs state them wrongly
                rows, width, text = [], 0, io.StringIO()
                for cells in sheet.iter_rows():
                    rows.append([_text(cell.value, cell.number_format or "") for cell in cells])
                    width = max(width, len(cells))
                    require(size + len(rows) * width <= MAX_CELLS, limit)
                size += len(rows) * width
                padded = (row + [""] * (width - len(row)) for row in rows)
                csv.writer(text, lineterminator="\n").writerows(padded)
                texts |= {sheet.title: text.getvalue()} if any(map(any, rows)) else {}
    except SofttapeError:
        raise
    except Exception as error:  # openpyxl has no error type of its own
        raise SofttapeError(
            f"{name} is an Office document, but not a valid .xlsx workbook ({error}). "
            "Save its table as .xlsx or CSV."
        ) from error
    return texts


def _text(value: Any, number_format: str) -> str:
    if isinstance(value, datetime):  # stored as a fraction of a day, and so a little off
        value = (value + timedelta(seconds=0.5)).replace(microsecond=0)
    if type(value) is int and re.fullmatch("00+", number_format):
        return str(value).zfill(len(number_format))
    if isinstance(value, bool):  # Keep the capitals, since TRUE is also a ticker.
        return str(value).upper()
    return "" if value is None else str(value).replace("\n", " ")
