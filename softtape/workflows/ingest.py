"""`softtape ingest`: read vendors' minute bars, report their quality, and store them."""

from dataclasses import dataclass
from pathlib import Path

from rich import box
from rich.table import Column, Table

from softtape import progress
from softtape.data.bars import Bars, holds_same_bars, stored_header, write_bars
from softtape.data.grid import GridSettings, count_left_out, sessions_of, stock_days
from softtape.data.quality import Quality
from softtape.data.reading import ReadOptions, read_with_quality
from softtape.errors import SofttapeError, require, warn
from softtape.settings import flat, option


@dataclass(kw_only=True)
class Options:
    paths: list[str] = option(positional=True)
    """Files, folders, globs or archives of one-minute bars."""
    out: Path
    """The Parquet file to write."""
    reading: ReadOptions = flat(ReadOptions)
    grid: GridSettings = option(factory=GridSettings)


def run(options: Options) -> None:
    out = options.out
    taken = f"{out} already holds other data. Choose another --out."
    require(not out.is_dir(), f"{out} is a folder. Give --out a file, such as bars.parquet.")
    try:
        require(not out.exists() or stored_header(out), taken)
    except SofttapeError as error:
        raise SofttapeError(taken) from error

    bars, quality = read_with_quality(options.paths, options.reading)
    if out.exists():
        require(holds_same_bars(out, bars), taken)
    else:
        write_bars(out, bars)
    _report(bars, quality, options)


def _report(bars: Bars, quality: Quality, options: Options) -> None:
    sessions = sessions_of(bars)
    days = stock_days(bars, sessions, options.grid)
    usable = days["left_out"].null_count()

    table = Table(Column(), Column(justify="right"), box=box.SIMPLE, show_header=False)
    totals = {"Rows": quality.rows(), "Stock-days": {"usable": usable} | count_left_out(days)}
    for total, counts in totals.items():
        table.add_row(total, f"{sum(counts.values()):,}", style="bold")
        for label, count in counts.items():
            table.add_row(f"  {label}", f"{count:,}")
    for label, count in quality.besides().items():
        table.add_row(label.capitalize(), f"{count:,}")

    for decision in quality.decisions():
        progress.show(decision)
    progress.show(table)
    symbols = days["symbol"].unique().sort().to_list()
    named = ", ".join(symbols[:5]) + (f" and {len(symbols) - 5:,} more" if len(symbols) > 5 else "")
    first, last = sessions.dates[days["session"].to_numpy()[[0, -1]]]
    progress.show(f"{options.out} holds {named}, from {first} to {last}, on {bars.calendar}.")
    if not usable:
        warn("No stock-day is usable for training or play. The --grid.* flags admit more.")
