"""Minute bars as a table, and the Parquet file that stores them."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from softtape.errors import SofttapeError, require
from softtape.io.formats import read_table_header, write_table

PRICES = ("open", "high", "low", "close")
VALUES = (*PRICES, "volume")
COLUMNS = ("symbol", "timestamp", *VALUES)
_COMPACT: Any = {"symbol": pl.Categorical}


@dataclass(frozen=True, kw_only=True, eq=False)
class Bars:
    """Regular hours only, sorted by symbol and time, with nothing filled in.

    `timestamp` is the bar's start, in the exchange's zone. `volume` is null where unknown.
    `symbol` is held as a category, in a quarter of the memory, and stored as text.
    """

    frame: pl.DataFrame
    calendar: str
    simulation: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        if self.frame.schema["symbol"] != pl.Categorical:
            object.__setattr__(self, "frame", self.frame.cast(_COMPACT))


def write_bars(path: str | Path, bars: Bars) -> None:
    simulation = None if bars.simulation is None else dict(bars.simulation)
    header = {"calendar": bars.calendar, "simulation": simulation}
    columns = [bars.frame["symbol"].cast(pl.String), *(bars.frame[name] for name in COLUMNS[1:])]
    write_table(Path(path), "bars", pl.DataFrame(columns), header)


def stored_header(path: Path) -> dict[str, Any] | None:
    """What `write_bars` recorded in the file, or None if it is any other file."""
    with path.open("rb") as file:
        header = read_table_header(path, "bars") if file.read(4) == b"PAR1" else None
    require(
        header is None or isinstance(header.get("calendar"), str),
        f"{path} is damaged: it names no calendar.",
    )
    return header


def open_stored(path: Path) -> Bars:
    header = stored_header(path)
    if header is None:
        raise SofttapeError(f"{path} does not hold bars that softtape stored.")
    try:
        frame = _scan(path).collect(engine="streaming")
    except pl.exceptions.PolarsError as error:
        raise SofttapeError(f"{path} is damaged: {str(error).splitlines()[0]}") from error
    return Bars(frame=frame, calendar=header["calendar"], simulation=header.get("simulation"))


def holds_same_bars(path: Path, bars: Bars) -> bool:
    """Compares a column at a time, so that large bars are not held twice."""
    header = stored_header(path) or {}
    if (header.get("calendar"), header.get("simulation")) != (bars.calendar, bars.simulation):
        return False
    stored = _scan(path)
    return all(stored.select(name).collect()[name].equals(bars.frame[name]) for name in COLUMNS)


def _scan(path: Path) -> pl.LazyFrame:
    return pl.scan_parquet(path.absolute(), glob=False).select(COLUMNS).cast(_COMPACT)
