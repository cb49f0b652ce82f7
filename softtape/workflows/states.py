"""An encoder's states as a table, for use elsewhere."""

import copy
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from softtape.errors import require
from softtape.io.formats import write_table
from softtape.runtime import Hardware, Runtime
from softtape.settings import Parsed, require_at_least, setting
from softtape.workflows import workflow
from softtape.workflows.common import BarsSettings

if TYPE_CHECKING:
    from softtape.channel.encoder import Encoder


class EmbedSettings(BarsSettings):
    encoder: "Encoder | str | Path" = setting(flag=Path)
    """A pretrained encoder: its folder or its Hugging Face Hub name. In Python, it may also be
    the encoder itself."""
    out: Parsed[Path | None, str] = setting(None, required_flag=True)
    """The Parquet file to write, which must not exist. In Python it is optional."""
    interval: int = 10
    """The minutes between one state and the next."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(1, self, "interval")
        if self.out is not None:
            require(self.out.suffix == ".parquet", "--out must name a file that ends in .parquet.")
            require(not self.out.exists(), f"{self.out} exists. Choose another --out.")


@workflow(EmbedSettings)
def embed(settings: EmbedSettings) -> pl.DataFrame:
    """Give the encoder's state after every interval of every usable stock-day.

    Returns:
        A row for each state: `symbol`, `date`, the completed `minutes`, the `timestamp` at which
        the last of them ended, whether the encoder's training has `seen` that date, and `state`.

    Example:
        >>> states = softtape.embed(bars, encoder=encoder, out="states.parquet")
        >>> states["state"].to_numpy()  # (row, hidden)
    """
    from softtape.channel.encoder import load_encoder

    encoder = copy.deepcopy(load_encoder(settings.encoder)).to(Runtime(Hardware()).device)
    panel = settings.open_panel(settings.bars)
    grid = np.arange(settings.interval, panel.lengths.max() + 1, settings.interval)
    require(len(grid), f"No day is as long as --interval {settings.interval}.")
    rows, columns = np.nonzero(grid <= panel.lengths[:, None])
    every = slice(settings.interval - 1, None, settings.interval)
    last_minutes = [panel.minute_starts[day][every] for day in panel.dates]
    table = pl.DataFrame(
        {
            "symbol": panel.symbols[rows],
            "date": panel.dates[rows],
            "minutes": grid[columns],
            "timestamp": np.concatenate(last_minutes) + np.timedelta64(1, "m"),
            "seen": encoder.seen.covers(panel)[rows],
            "state": encoder.states_at(panel.prices, rows, grid[columns]).numpy(),
        }
    ).with_columns(
        pl.col("timestamp").dt.replace_time_zone("UTC").dt.convert_time_zone(panel.timezone)
    )
    if settings.out is not None:
        header = {"encoder": encoder.description, "seen": asdict(encoder.seen)}
        write_table(settings.out, "states", table, header | {"simulation": panel.simulation})
    return table
