"""Getting minute bars: from a vendor's files, a frame, a public source or the simulator."""

import re
from dataclasses import KW_ONLY
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from typing import Literal, NamedTuple

import polars as pl

from softtape import progress
from softtape.data import reading, simulator
from softtape.data.bars import Bars, check_out, store_pieces, stored_header
from softtape.data.grid import GridSettings, StockDayTally
from softtape.data.providers import PROVIDERS, Order
from softtape.data.read_options import ReadOptions
from softtape.data.reading import BarsSource
from softtape.data.simulator import Simulation
from softtape.data.vendors.parts import Quality
from softtape.errors import require, warn
from softtape.io.downloads import is_url
from softtape.io.files import require_writable
from softtape.settings import Parsed, Settings, require_at_least, setting
from softtape.workflows import workflow
from softtape.workflows.common import PanelSettings


class ReadSettings(ReadOptions, kw_only=False):
    source: BarsSource = setting(flag=str)
    """A file, folder, glob, archive or URL, a list of them, or a pandas or polars frame."""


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
    """The files, folders, globs, archives or URLs of one-minute bars."""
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
    return _store(
        reading.BarsReader(settings.paths, settings.part(ReadOptions)), out, settings.grid
    )


def _store(source: reading.BarsReader, out: Path, grid: GridSettings) -> Ingested:
    counted = StockDayTally()

    def count(piece: Bars) -> Bars:
        counted.add(piece)
        return piece

    store_pieces(out, map(count, source.pieces(require_writable(out.parent))))
    days = counted.left_out(grid)
    if not days["left_out"].null_count():
        warn(
            "No stock-day is usable for training or play. To accept more, change the --grid flags."
        )
    return Ingested((stored_header(out) or {})["calendar"], source.quality, days)


_FIRST_DATE = date(2015, 1, 1)  # Neither Alpaca nor Binance has earlier bars.


class FetchSettings(Settings, kw_only=False):
    source: Literal["spy", "binance", "alpaca"] = setting(positional=True)
    """Where the bars come from. spy is two years of SPY, binance is any pair of its spot market,
    and alpaca is any US stock, with your account's keys."""
    _: KW_ONLY
    symbols: str | list[str] | None = None
    """The symbols to get, such as BTCUSDT or [AAPL,MSFT]."""
    start: Parsed[date | None, str] = setting(None)
    """The first date to get, such as 2024-01-01."""
    end: Parsed[date | None, str] = setting(None)
    """The last date to get. By default it is yesterday."""
    out: str | Path | None = setting(None, flag=str | None, required_flag=True)
    """The Parquet file to write. In Python it is optional."""
    server: str | None = None
    """The URL of another server that holds the same files. Alpaca's keys are sent to it."""

    def order(self) -> Order:
        require(self.server is None or is_url(self.server), "--server must be a URL.")
        server = (self.server or PROVIDERS[self.source].server).rstrip("/")
        latest = datetime.now(UTC).date() - timedelta(days=1)
        if self.source == "spy":
            require(
                (self.symbols, self.start, self.end) == (None, None, None),
                "spy is one fixed file, so it takes no --symbols, --start or --end.",
            )
            return Order(server, ["SPY"], _FIRST_DATE, latest)
        named = self.symbols if isinstance(self.symbols, str) else ",".join(self.symbols or [])
        symbols = list(dict.fromkeys(named.upper().replace(",", " ").split()))
        require(symbols and self.start, f"{self.source} needs --symbols and --start.")
        for symbol in symbols:
            require(
                re.fullmatch(r"\w[\w.]{0,29}", symbol),
                f"{symbol!r} is not a valid symbol. Write it as the source does, such as BTCUSDT "
                "or BRK.B.",
            )
        start, end = self.start or latest, self.end or latest
        require(
            _FIRST_DATE <= start <= end <= latest,
            f"--start and --end must be in order, from {_FIRST_DATE} to {latest}.",
        )
        return Order(server, symbols, start, end)

    def reader(self) -> reading.BarsReader:
        provider, order = PROVIDERS[self.source], self.order()
        progress.remark(provider.terms)
        return reading.BarsReader(provider.files(order), provider.options())


@workflow(FetchSettings)
def fetch(settings: FetchSettings) -> Bars:
    """Download minute bars from a public source. Files are cached, so a stopped download resumes.

    Returns:
        The bars, which are also stored in any `out`.

    Example:
        >>> bars = softtape.fetch("spy")
        >>> coins = softtape.fetch("binance", symbols=["BTCUSDT", "ETHUSDT"], start="2025-01-01")
    """
    if settings.out is None:
        return settings.reader().whole()
    _fetch_to_file(settings)
    return reading.read_bars(settings.out)


def _fetch_to_file(settings: FetchSettings) -> Ingested:
    out = check_out(settings.out or "")
    return _store(settings.reader(), out, GridSettings())


fetch_to_file = workflow(FetchSettings)(_fetch_to_file)  # The command holds no bars in memory.
