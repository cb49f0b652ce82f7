"""Minute bars as a table, and the Parquet file that stores them."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from softtape.data.doubts import find_doubts, renewed
from softtape.errors import SofttapeError, require, warn
from softtape.io.files import atomic, require_writable
from softtape.io.formats import HEADER_KEY, read_table_header, stamped
from softtape.io.memory import require_memory
from softtape.io.tables.sources import SUFFIXES

if TYPE_CHECKING:
    from softtape.data.panel import Panel

PRICES = ("open", "high", "low", "close")
VALUES = (*PRICES, "volume")
COLUMNS = ("symbol", "timestamp", *VALUES)
PIECE_ROWS = 1 << 20  # about 55 MB
_ROW_GROUP = 1 << 18
_BYTES_A_BAR = 95  # of memory, for the frame and the panel together
_PARQUET = {
    "compression": "zstd",
    "use_dictionary": ["symbol"],
    "column_encoding": {"timestamp": "DELTA_BINARY_PACKED"},
}
_OTHER_FORMATS = {*SUFFIXES, ".xls", ".feather", ".arrow", ".h5", ".hdf5", ".pkl", ".npy", ".npz"}
_OTHER_FORMATS -= {".parquet", ".pq", ".dat"}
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
        simulation: The simulator's settings and seed, if the bars are simulated.
        from_frame: Whether the bars were read from a DataFrame, which cannot record a simulation.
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
        store_pieces(check_out(path), [checked(self)])

    def __repr__(self) -> str:
        return f"<{self._title()}>"

    def _repr_html_(self) -> str:
        return f"<p>{escape(self._title())}</p>{self.frame._repr_html_()}"

    def _title(self) -> str:
        kind = "minute bars" if self.simulation is None else "simulated minute bars"
        symbols = self.frame["symbol"].n_unique()
        doubts = f", with {len(self.doubts)} doubt(s)" if self.doubts else ""
        return f"{len(self.frame):,} {kind} of {symbols:,} symbol(s) on {self.calendar}{doubts}"


def check_out(out: str | Path) -> Path:
    """Refuse a path that cannot take stored bars, before the slow work of reading."""
    path = Path(out).expanduser()
    require_writable(path.parent)
    try:
        is_folder = path.is_dir() or str(out).endswith(("/", os.sep))
        is_free = is_folder or not path.exists() or stored_header(path)
    except SofttapeError as error:
        raise SofttapeError(_TAKEN.format(path)) from error
    except OSError as error:
        why = f"Cannot write {path} ({error.strerror}). Choose another --out."
        raise SofttapeError(why) from error
    example = path / "bars.parquet"
    require(not is_folder, f"{out} names a folder. Give --out a file, such as {example}.")
    require(is_free, _TAKEN.format(path))
    require(
        path.exists() or path.suffix.lower() not in _OTHER_FORMATS,
        f"Bars are stored as Parquet, but {path.name} suggests otherwise. Give --out a name that "
        "ends in .parquet.",
    )
    return path


def store_pieces(path: Path, pieces: Iterable[Bars]) -> None:
    """Store bars, with the last piece's doubts. An existing file must hold the same bars."""
    if path.exists():
        require(_holds_same_bars(path, pieces), _TAKEN.format(path))
        return
    pieces = iter(pieces)
    piece = next(pieces)  # Reading raises most errors here, before any folder is made.
    with (
        atomic(path) as partial,
        pq.ParquetWriter(partial, _as_stored(piece, 0).schema, **_PARQUET) as writer,
        ThreadPoolExecutor(1) as beside,
    ):
        writing = beside.submit(writer.write_table, _as_stored(piece), _ROW_GROUP)
        for piece in pieces:  # Each piece is merged while the one before it is written.
            writing.result()
            writing = beside.submit(writer.write_table, _as_stored(piece), _ROW_GROUP)
        writing.result()
        simulation = None if piece.simulation is None else dict(piece.simulation)
        header = {"calendar": piece.calendar, "simulation": simulation, "doubts": piece.doubts}
        writer.add_key_value_metadata({HEADER_KEY: json.dumps(stamped("bars", header))})
        require(not path.exists(), _TAKEN.format(path))  # Another command wrote it meanwhile.


def stored_header(path: Path) -> dict[str, Any] | None:
    """Return the header of stored bars, or None if the file is not bars that softtape stored."""
    with path.open("rb") as file:
        header = read_table_header(path, "bars") if file.read(4) == b"PAR1" else None
    require(
        header is None or isinstance(header.get("calendar"), str),
        f"{path} is damaged: it names no calendar.",
    )
    return header


def open_stored(path: Path) -> Bars:
    """Open stored bars whole. Version 1 stored no doubts, so its bars are checked now."""
    header = _required_header(path)
    with _naming_damage(path):
        require_room(_scan(path).select(pl.len()).collect().item(), f"bars in {path}")
        bars = _described(_scan(path).collect(engine="streaming"), header)
    return bars if "doubts" in header else checked(bars)


class StoredBars:
    """Stored bars that stay on disk, with the attributes of `Bars` that building a panel needs."""

    from_frame = False

    def __init__(self, path: Path) -> None:
        header = _required_header(path)
        self.path, self.doubts = path, stored_doubts(path)
        self.calendar: str = header["calendar"]
        self.simulation: Mapping[str, Any] | None = header.get("simulation")


def slices(bars: Bars | StoredBars, rows: int, *columns: str) -> Iterator[pl.DataFrame]:
    """Yield the bars in order, `rows` at a time, with the named columns, or all by default."""
    names = columns or COLUMNS
    if isinstance(bars, Bars):
        yield from bars.frame.select(names).iter_slices(rows)
        return
    with _naming_damage(bars.path):
        stored = _scan(bars.path).select(names)
        for start in range(0, stored.select(pl.len()).collect().item(), rows):
            yield stored.slice(start, rows).collect(engine="streaming")


def stored_pieces(path: Path, rows: int = PIECE_ROWS) -> Iterator[Bars]:
    """Yield stored bars in order, in pieces of whole symbols, without holding the whole file.

    A piece has at most `rows` bars, unless it is one symbol that has more. The file's doubts are
    warned of, and every piece has them.
    """
    header = _required_header(path) | {"doubts": stored_doubts(path)}
    for doubt in header["doubts"]:
        warn(doubt)
    for frame in _stored_frames(path, rows):
        yield _described(frame, header)


def stored_doubts(path: Path) -> tuple[str, ...]:
    """The doubts about stored bars. Version 1 stored none, so such a file is read through."""
    header = _required_header(path)
    if "doubts" in header or header.get("simulation"):
        return tuple(header.get("doubts", ()))
    return find_doubts(_stored_frames(path, PIECE_ROWS), header["calendar"])


def checked(bars: Bars) -> Bars:
    """Return the bars with any signs of damage added to `doubts`. Simulated bars are skipped."""
    if bars.simulation is not None:
        return bars
    counts = bars.frame["symbol"].rle().struct["len"]
    pieces = (bars.frame.slice(*span) for span in _piece_spans(counts, PIECE_ROWS))
    return replace(bars, doubts=renewed(bars.doubts, find_doubts(pieces, bars.calendar)))


def require_room(count: int, what: str) -> None:
    """Refuse more bars than fit in memory beside their panel."""
    require_memory(
        _BYTES_A_BAR * count,
        f"Holding the {count:,} {what}",
        "`softtape ingest` stores the regular hours of any number of files in little memory. "
        "Store and use fewer symbols or dates at a time, or use a machine with more memory.",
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


def _as_stored(bars: Bars, rows: int | None = None) -> pa.Table:
    return bars.frame.slice(0, rows).select(COLUMNS).cast({"symbol": pl.String}).to_arrow()


def _piece_spans(counts: pl.Series, rows: int) -> Iterator[tuple[int, int]]:
    lengths = np.bincount(piece_numbers(counts, rows), counts).astype(int)
    return zip((lengths.cumsum() - lengths).tolist(), lengths.tolist(), strict=True)


def _stored_frames(path: Path, rows: int) -> Iterator[pl.DataFrame]:
    with _naming_damage(path):
        stored = _scan(path)
        counts = stored.group_by("symbol", maintain_order=True).len().collect(engine="streaming")
        for span in _piece_spans(counts["len"], rows):
            yield stored.slice(*span).collect(engine="streaming")


def _described(frame: pl.DataFrame, header: Mapping[str, Any]) -> Bars:
    calendar, doubts = header["calendar"], tuple(header.get("doubts", ()))
    return Bars(frame=frame, calendar=calendar, simulation=header.get("simulation"), doubts=doubts)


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


def _holds_same_bars(path: Path, pieces: Iterable[Bars]) -> bool:
    header, stored, start = _required_header(path), _scan(path), 0
    marks = header["calendar"], header.get("simulation")
    with _naming_damage(path):
        for piece in pieces:
            for rows in piece.frame.select(COLUMNS).iter_slices(PIECE_ROWS):
                same = stored.slice(start, len(rows)).collect(engine="streaming").equals(rows)
                if not same or (piece.calendar, piece.simulation) != marks:
                    return False
                start += len(rows)
        return start == stored.select(pl.len()).collect().item()


def _scan(path: Path) -> pl.LazyFrame:
    return pl.scan_parquet(path.absolute(), glob=False).select(COLUMNS).cast(_COMPACT)
