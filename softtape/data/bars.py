"""Minute bars as a table, and the Parquet file that stores them."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from softtape.errors import SofttapeError, require
from softtape.io.formats import read_table_header, write_table

if TYPE_CHECKING:
    from softtape.data.panel import Panel

PRICES = ("open", "high", "low", "close")
VALUES = (*PRICES, "volume")
COLUMNS = ("symbol", "timestamp", *VALUES)
PIECE_ROWS = 1 << 20  # about 55 MB
_TAKEN = "{} already holds other data. Choose another --out."
# As a category, a symbol takes a quarter of the memory. It is stored as text.
_COMPACT: Any = {"symbol": pl.Categorical}


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Bars:
    """Minute bars of regular hours, sorted by symbol and time, with nothing filled in.

    Attributes:
        frame: A polars frame of symbol, timestamp, open, high, low, close and volume. A timestamp
            is the bar's start, in the exchange's zone. A volume is null where it is unknown.
        calendar: The exchange's calendar, such as XNYS.
        simulation: The simulator's settings and seed, if these bars carry its mark.
        from_frame: Whether they came as a frame, which cannot carry that mark.
        doubts: A sentence for each sign that the bars are damaged.

    Example:
        >>> bars = softtape.read_bars("export.csv")
        >>> bars.panel().prices  # (stock_day, minute, 4)
    """

    frame: pl.DataFrame
    calendar: str
    simulation: Mapping[str, Any] | None = None
    from_frame: bool = False
    doubts: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.frame.schema["symbol"] != pl.Categorical:
            object.__setattr__(self, "frame", self.frame.cast(_COMPACT))

    def panel(self) -> "Panel":
        """The usable stock-days as arrays on the exchange's minute grid."""
        from softtape.data.grid import build_panel

        return build_panel(self)

    def save(self, path: str | Path) -> None:
        """Store the bars as Parquet. A file that holds anything else is never replaced."""
        path = Path(path)
        require_replaceable(path)
        if path.exists():
            require(holds_same_bars(path, self), _TAKEN.format(path))
        else:
            write_bars(path, self)

    def __repr__(self) -> str:
        return f"<{self._title()}>"

    def _repr_html_(self) -> str:
        return f"<p>{escape(self._title())}</p>{self.frame._repr_html_()}"

    def _title(self) -> str:
        kind = "minute bars" if self.simulation is None else "simulated minute bars"
        symbols = self.frame["symbol"].n_unique()
        return f"{len(self.frame):,} {kind} of {symbols:,} symbol(s) on {self.calendar}"


def require_replaceable(path: Path) -> None:
    """Refuse a path that holds anything but stored bars, before the slow work of reading."""
    require(not path.is_dir(), f"{path} is a folder. Give --out a file, such as bars.parquet.")
    try:
        require(not path.exists() or stored_header(path), _TAKEN.format(path))
    except SofttapeError as error:
        raise SofttapeError(_TAKEN.format(path)) from error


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
    header = _required_header(path)
    with _naming_damage(path):
        frame = _scan(path).collect(engine="streaming")
    return Bars(frame=frame, calendar=header["calendar"], simulation=header.get("simulation"))


def stored_pieces(path: Path, rows: int = PIECE_ROWS) -> Iterator[Bars]:
    """Yield stored bars in order, in pieces of whole symbols, without holding the whole file.

    A piece has at most `rows` bars, unless it is one symbol that has more.
    """
    header = _required_header(path)
    with _naming_damage(path):
        stored, start = _scan(path), 0
        counts = stored.group_by("symbol", maintain_order=True).len().collect(engine="streaming")
        for length in np.bincount(piece_numbers(counts["len"], rows), counts["len"]).astype(int):
            frame = stored.slice(start, length).collect(engine="streaming")
            start += length
            yield Bars(
                frame=frame, calendar=header["calendar"], simulation=header.get("simulation")
            )


def piece_numbers(counts: Iterable[int], rows: int) -> np.ndarray:
    """Given each symbol's number of bars, say which piece of at most `rows` bars it goes in."""
    numbers, piece, filled = [], 0, 0
    for count in counts:
        if filled and filled + count > rows:
            piece, filled = piece + 1, 0
        numbers.append(piece)
        filled += count
    return np.array(numbers, int)


def _required_header(path: Path) -> dict[str, Any]:
    header = stored_header(path)
    if header is None:
        raise SofttapeError(f"{path} does not hold bars that softtape stored.")
    return header


@contextmanager
def _naming_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except pl.exceptions.PolarsError as error:
        raise SofttapeError(f"{path} is damaged: {str(error).splitlines()[0]}") from error


def holds_same_bars(path: Path, bars: Bars) -> bool:
    """Compares a column at a time, so that large bars are not held twice."""
    header = stored_header(path) or {}
    if (header.get("calendar"), header.get("simulation")) != (bars.calendar, bars.simulation):
        return False
    stored = _scan(path)
    return all(stored.select(name).collect()[name].equals(bars.frame[name]) for name in COLUMNS)


def _scan(path: Path) -> pl.LazyFrame:
    return pl.scan_parquet(path.absolute(), glob=False).select(COLUMNS).cast(_COMPACT)
