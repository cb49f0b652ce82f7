"""Stock-days on disk, from any number of files and exchanges, read as pretraining asks for them.

Each stock-day is one record batch of an Arrow file, so any of them is one read, and days may differ
in length. Only the index, a few bytes for each stock-day, is held in memory.
"""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from softtape import progress
from softtape.data.bars import Bars, stored_header, stored_pieces
from softtape.data.grid import GridSettings, NoUsableDay, build_panel
from softtape.data.panel import OPEN, Panel
from softtape.data.read_options import ReadOptions
from softtape.data.reading import BarsSource, read_bars
from softtape.errors import require, warn
from softtape.io.files import atomic, file_digest
from softtape.io.formats import read_table_header, write_table
from softtape.io.tables.sources import find_files

MOST_ROWS_IN_MEMORY = 20_000_000

_MINUTES, _INDEX = "minutes.arrow", "index.parquet"
# A minute is its four prices, as changes from the day's open, and its volume. The features round
# those changes to float32 anyway, so training from disk equals training in memory.
_SCHEMA = pa.schema([("minutes", pa.float32())])


class Sources:
    """Splits the given bars into parts that are read separately, and so may differ in exchange.

    Each entry of a list is a part. So is each file of a folder or glob that holds only stored bars.
    """

    def __init__(self, bars: BarsSource, options: ReadOptions) -> None:
        self._options = options
        self._parts: list[Any] = []
        for entry in bars if isinstance(bars, list | tuple) else [bars]:
            files = find_files(entry) if isinstance(entry, str | PathLike) else []
            self._parts += files if files and all(map(stored_header, files)) else [entry]

    @property
    def need_streaming(self) -> bool:
        stored = [pl.scan_parquet(part, glob=False) for part in self._parts if _is_stored(part)]
        rows = sum(table.select(pl.len()).collect().item() for table in stored)
        return len(self._parts) > 1 or rows > MOST_ROWS_IN_MEMORY

    def fingerprint(self) -> str:
        digest = hashlib.sha256()
        for part in self._parts:
            if not isinstance(part, str | PathLike):
                digest.update(read_bars(part, self._options).panel().fingerprint.encode())
                continue
            for file in find_files(part):
                digest.update(file_digest(file))
        return digest.hexdigest()[:16]

    def panels(self, grid: GridSettings) -> Iterator[Panel]:
        with progress.bar("Laying out the corpus", len(self._parts)) as advance:
            for part in self._parts:
                for bars in self._pieces(part):
                    try:
                        yield build_panel(bars, grid)
                    except NoUsableDay as error:
                        warn(f"{bars!r} are left out. {error}")
                advance(1)

    def _pieces(self, part: Any) -> Iterator[Bars]:
        return stored_pieces(part) if _is_stored(part) else iter([read_bars(part, self._options)])


def _is_stored(part: Any) -> bool:
    return isinstance(part, Path) and part.is_file() and stored_header(part) is not None


class _Column:
    """A corpus's prices or volumes. Indexing by stock-day, as in a panel, reads them from disk."""

    def __init__(self, corpus: "Corpus", values: slice | int, plus: float) -> None:
        self._corpus, self._values, self._plus = corpus, values, np.float64(plus)

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        corpus = self._corpus
        days = np.zeros((len(rows), corpus.lengths[rows].max(), 5), np.float32)
        for day, place in zip(days, corpus.places[rows].tolist(), strict=True):
            minutes = corpus.reader.get_batch(place).column(0).to_numpy().reshape(-1, 5)
            day[: len(minutes)], day[len(minutes) :, :4] = minutes, minutes[-1, 3]
        return days[..., self._values] + self._plus


@dataclass(frozen=True, kw_only=True, eq=False)
class Corpus:
    """What pretraining needs of a `Panel`, in the same order, with the minutes left on disk."""

    path: Path
    places: np.ndarray  # (stock_day,) record batches
    dates: np.ndarray
    lengths: np.ndarray
    kinds: Sequence[str]

    def __len__(self) -> int:
        return len(self.places)

    @cached_property
    def reader(self) -> Any:
        # Not a memory map, whose pages would count against a scheduler's limit on memory.
        return pa.ipc.open_file(pa.OSFile(str(self.path)))

    @property
    def prices(self) -> _Column:
        return _Column(self, slice(4), 1)

    @property
    def volumes(self) -> _Column:
        return _Column(self, 4, 0)

    def take(self, rows: np.ndarray | slice) -> "Corpus":
        taken = {name: getattr(self, name)[rows] for name in ("places", "dates", "lengths")}
        return replace(self, **taken)

    def __getstate__(self) -> dict[str, Any]:
        """A worker process opens the file for itself."""
        return {name: value for name, value in vars(self).items() if name != "reader"}


def write_corpus(folder: Path, panels: Iterator[Panel]) -> None:
    """Write the panels to `folder`, one at a time, unless it already holds a finished corpus."""
    if (folder / _INDEX).exists():
        return
    indexes, kinds = [], set[str]()
    with atomic(folder / _MINUTES) as partial, pa.ipc.new_file(str(partial), _SCHEMA) as writer:
        for panel in panels:
            opens = panel.prices[:, :1, OPEN, None]
            days = np.empty((*panel.volumes.shape, 5), np.float32)
            days[..., :4], days[..., 4] = (panel.prices - opens) / opens, panel.volumes
            for day, length in zip(days, panel.lengths, strict=True):
                writer.write_batch(pa.record_batch([day[:length].ravel()], schema=_SCHEMA))
            index = {"date": panel.dates, "symbol": panel.symbols, "length": panel.lengths}
            indexes.append(pl.DataFrame(index).with_columns(calendar=pl.lit(panel.calendar)))
            kinds.update(panel.kinds)
    require(indexes, "None of these bars has a usable stock-day. Relax the --grid.* flags.")
    written = pl.concat(indexes).with_row_index("place").sort("date", "symbol", "place")
    once = written.unique(["date", "symbol", "calendar"], keep="first", maintain_order=True)
    if repeats := len(written) - len(once):
        warn(f"{repeats:,} stock-days come in more than one file. Each is taken from the first.")
    write_table(folder / _INDEX, "corpus", once, {"kinds": sorted(kinds)})


def open_corpus(folder: Path) -> Corpus:
    header = read_table_header(folder / _INDEX, "corpus") or {}
    index = pl.read_parquet(folder / _INDEX, glob=False)
    dates, exchanges = index["date"], ", ".join(index["calendar"].unique().sort())
    progress.remark(
        f"Corpus: {len(index):,} stock-days of {index['length'].sum():,} minutes on {exchanges}, "
        f"{dates[0]} to {dates[-1]}."
    )
    return Corpus(
        path=folder / _MINUTES,
        places=index["place"].to_numpy(),
        dates=dates.to_numpy(),
        lengths=index["length"].to_numpy(),
        kinds=header["kinds"],
    )
