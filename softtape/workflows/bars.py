"""Getting minute bars: from a vendor's files or a frame, or from the simulator."""

from pathlib import Path
from typing import NamedTuple

import polars as pl

from softtape.data import reading, simulator
from softtape.data.bars import Bars, check_out, store_pieces, stored_header
from softtape.data.grid import StockDayTally
from softtape.data.read_options import ReadOptions
from softtape.data.reading import BarsSource
from softtape.data.simulator import Simulation
from softtape.data.vendors.parts import Quality
from softtape.errors import require, warn
from softtape.io.files import require_writable
from softtape.settings import require_at_least, setting
from softtape.workflows import workflow
from softtape.workflows.common import PanelSettings


class ReadSettings(ReadOptions, kw_only=False):
    source: BarsSource = setting(flag=str)
    """A file, folder, glob or archive, a list of them, or a pandas or polars frame."""


@workflow(ReadSettings)
def read_bars(settings: ReadSettings) -> Bars:
    """Read minute bars as a vendor wrote them, and keep those of regular hours.

    The calendar, the time zone and the meaning of a stamp are decided from the data unless you
    give them. What was decided is remarked on stderr.

    Returns:
        Bars that every workflow takes. `save` stores them for faster opening.

    Example:
        >>> bars = softtape.read_bars("export.csv", calendar="XNYS")
        >>> bars.save("bars.parquet")
    """
    return reading.read_bars(settings.source, settings.part(ReadOptions))


class SimulateSettings(Simulation):
    out: str | Path | None = setting(None, flag=str | None, required_flag=True)
    """The Parquet file to write. In Python it is optional."""
    seed: int = 0
    """The seed of every random draw."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(0, self, "seed")


@workflow(SimulateSettings)
def simulate(settings: SimulateSettings) -> Bars:
    """Simulate minute bars of a market whose truth is known: a hidden drift plus noise.

    Returns:
        Bars that are marked as simulated.

    Example:
        >>> bars = softtape.simulate(symbols=4, dates=100, signal=0.5)
    """
    out = None if settings.out is None else check_out(settings.out)
    bars = simulator.simulate(settings.part(Simulation), seed=settings.seed)
    if out is not None and out.exists():
        require(
            (stored_header(out) or {}).get("simulation") == bars.simulation,
            f"{out} exists, and holds something else. Choose another --out.",
        )
    elif out is not None:
        bars.save(out)
    return bars


class IngestSettings(PanelSettings):
    paths: list[str] = setting(positional=True)
    """The files, folders, globs or archives of one-minute bars."""
    out: str | Path = setting(flag=str)
    """The Parquet file to write."""


class Ingested(NamedTuple):
    calendar: str
    quality: Quality
    stock_days: pl.DataFrame  # date, symbol, and any reason for being left out


@workflow(IngestSettings)
def ingest(settings: IngestSettings) -> Ingested:
    """Read and store vendors' bars, and say what became of each row and stock-day.

    Memory holds a few symbols at a time, and the other rows wait in temporary files beside `out`.
    """
    out = check_out(settings.out)
    source = reading.BarsReader(settings.paths, settings.part(ReadOptions))
    counted = StockDayTally()

    def count(piece: Bars) -> Bars:
        counted.add(piece)
        return piece

    store_pieces(out, map(count, source.pieces(require_writable(out.parent))))
    days = counted.left_out(settings.grid)
    if not days["left_out"].null_count():
        warn("No stock-day is usable for training or play. The --grid.* flags admit more.")
    return Ingested((stored_header(out) or {})["calendar"], source.quality, days)
