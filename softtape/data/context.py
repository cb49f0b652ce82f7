"""A user's own text or numbers, such as headlines, each known from its timestamp on."""

import hashlib
import os
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from softtape.data.panel import Panel
from softtape.errors import SofttapeError, require
from softtape.io.files import remark_on_guess
from softtape.io.tables.reader import LINE, Frame, SourceTable, frame_table, open_tables
from softtape.io.tables.times import parse_times, to_utc

LONGEST_TEXT = 1000  # characters

_TIMES = ("timestamp", "datetime", "date", "time")
_ROLES = (*_TIMES, "symbol", "ticker")


@dataclass(frozen=True, eq=False)
class Context:
    """A row for each text, in the file's order: its `name`, `text`, `symbol` and when it is known.

    A row without a symbol is about every stock. `utc` is null where the file gives no zone.
    """

    names: tuple[str, ...]
    rows: pl.DataFrame

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(self.rows.write_csv().encode()).hexdigest()[:16]

    def require_overlap(self, days: Panel) -> None:
        named = self.rows["symbol"]
        require(
            named.has_nulls() or named.is_in(np.char.upper(days.symbols).tolist()).any(),
            f"The context is about stocks such as {named[0]}, and none of them is in these bars.",
        )
        first = self.rows.select(pl.min("written").dt.date()).item()
        require(first <= days.dates[-1], f"The context begins on {first}, after these bars end.")

    def at(self, days: Panel, minutes: np.ndarray) -> list[list[dict[str, str]]]:
        """Return the texts known after each count of completed `minutes`, as [count][stock_day].

        A text stands until a later one of its column replaces it, and is empty before the first.
        """
        starts = np.stack([days.minute_starts[date][minutes - 1] for date in days.dates], axis=1)
        instants = starts + np.timedelta64(1, "m")
        rows = self.rows.with_columns(
            pl.col("utc").fill_null(to_utc(self.rows["written"], days.timezone))
        )
        known = [[dict.fromkeys(self.names, "") for _ in days.dates] for _ in minutes]
        for symbol in np.unique(days.symbols).tolist():
            own = rows.filter(pl.col("symbol").is_null() | (pl.col("symbol") == symbol.upper()))
            texts = own.group_by("name", "utc").agg(pl.col("text").str.join("; ")).drop_nulls()
            played = np.flatnonzero(days.symbols == symbol)
            for (name,), column in texts.sort("utc").partition_by("name", as_dict=True).items():
                latest = np.searchsorted(column["utc"].to_numpy(), instants[:, played], "right")
                in_order = ["", *column["text"]]
                for (step, day), place in np.ndenumerate(latest):
                    known[step][played[day]][name] = in_order[place]
        return known


def read_context(source: Any) -> Context:
    """Read a table with a timestamp, any symbol, and further columns, all of which stay text."""
    if isinstance(source, Context):
        return source
    if isinstance(source, Frame):
        return _read(frame_table(source, "The context"))
    require(isinstance(source, str | os.PathLike), "The context must be a file or a frame.")
    require(Path(source).is_file(), f"There is no file of context at {source}.")
    on_guess = partial(remark_on_guess, has_flag=False)  # --encoding is meant for the bars.
    found = [_read(table) for table in open_tables(Path(source), _is_header, on_guess=on_guess)]
    require(len(found) == 1, f"{source} holds {len(found)} tables. The context must be one.")
    return found[0]


def _is_header(cells: list[str]) -> bool:
    return any(cell.strip().lower() in _ROLES for cell in cells)


def _read(table: SourceTable) -> Context:
    names, blocks = [name.strip() for name in table.names or ()], list(table.blocks)
    require(blocks, f"{table.name} has no rows.")
    cells = pl.concat(blocks)
    roles = {name.lower(): cells[:, at] for at, name in enumerate(names) if name.lower() in _ROLES}
    own = {name: at for at, name in enumerate(names) if name and name.lower() not in _ROLES}
    moment = next((role for role in _TIMES if role in roles), "")
    require(
        moment and own, f"{table.name} needs a column named timestamp, and one of text or numbers."
    )
    require(
        len(own) + len(roles) == sum(map(bool, names)),
        f"{table.name} has two columns with the same name.",
    )
    times = parse_times(roles[moment], roles.get("time") if moment == "date" else None)
    require(
        not times.ambiguous,
        f"The dates in {table.name} can be read in more than one order. Write them as 2024-01-31.",
    )
    for line in cells[LINE].filter(times.written.is_null()).head(1):
        raise SofttapeError(f"{table.name} has no readable timestamp in {table.row_word} {line}.")

    # A date without a time may tell of the whole day, so it is known only once that day is over.
    is_date = pl.col("written") == pl.col("written").dt.truncate("1d")
    symbol = roles.get("symbol", roles.get("ticker"))
    about = pl.DataFrame({"written": times.written}).with_columns(
        utc=pl.lit(times.utc).cast(times.written.dtype),
        symbol=_as_text(pl.lit(symbol)).str.to_uppercase(),
    )
    about = about.with_columns(pl.col("written", "utc") + pl.duration(days=is_date.cast(int)))
    rows = pl.concat(
        about.with_columns(name=pl.lit(name), text=_as_text(pl.lit(cells[:, at])))
        for name, at in own.items()
    ).drop_nulls("text")
    require(len(rows), f"{table.name} has no text beside its timestamps.")
    require(
        (rows["text"].str.len_chars() <= LONGEST_TEXT).all(),
        f"{table.name} has a text beyond the limit of {LONGEST_TEXT:,} characters. Shorten it.",
    )
    return Context(tuple(own), rows)


def _as_text(cells: pl.Expr) -> pl.Expr:
    """Put each cell's text on one line. An empty cell becomes null."""
    return cells.cast(pl.String).str.replace_all(r"\s+", " ").str.strip_chars().replace("", None)
