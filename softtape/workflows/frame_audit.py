"""Audit a frame of decisions from Python."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import polars as pl
import pyarrow as pa

from softtape.audit.arms import DRAWS, audit_arms
from softtape.audit.decisions import Arm
from softtape.audit.results import Audit
from softtape.data.grid import build_panel
from softtape.data.logs.cells import Log
from softtape.data.logs.columns import LogOptions, Unit, find_columns
from softtape.data.logs.tidying import tidy
from softtape.data.reading import ReadOptions, read_bars
from softtape.errors import require
from softtape.io.tables.cells import LINE


def audit_decisions(
    frame: pd.DataFrame | pl.DataFrame,
    *,
    columns: Mapping[str, str] | None = None,
    unit: Unit | None = None,
    bars: str | Path | Sequence[str | Path] | None = None,
    timezone: str | None = None,
    interval: int | None = None,
    seed: int = 0,
    draws: int = DRAWS,
) -> Audit:
    """Audit one policy's decisions, as `softtape audit` audits a file.

    Args:
        frame: A row for each decision: symbol, date, step, action and return_bps. A timestamp
            can stand for the date and the step.
        columns: The frame's own names, such as `{"action": "side", "return": "ret"}`.
        unit: The unit of the returns. Needed unless their column is named return_bps.
        bars: Minute bars from which timestamped decisions take their returns.
        timezone: The zone of times that carry none. By default, the exchange's.
        interval: With `bars`, the most minutes that a decision holds.
        seed: Seeds the resampling and the shuffles.
        draws: How many times the dates are resampled.
    """
    options = LogOptions(columns=dict(columns or {}), unit=unit, interval=interval)
    reading = ReadOptions(timezone=timezone)
    log = _log_of(frame, options.columns)
    panel = None if bars is None else build_panel(read_bars(bars, reading))
    tables = tidy(log, options, reading, panel)
    require(
        len(tables) == 1,
        f"The frame holds {len(tables)} arms. Pass one at a time, or save it and run "
        "`softtape audit`, which compares them.",
    )
    ((name, table),) = tables.items()
    calendar = None if panel is None else panel.calendar
    arm = Arm(name or "frame", table, foreign=True, calendar=calendar)
    return audit_arms([arm], seed=seed, draws=draws).audits[arm.name]


def _log_of(frame: Any, mapped: Mapping[str, str]) -> Log:
    require(
        isinstance(frame, pd.DataFrame | pl.DataFrame),
        f"The decisions must be a pandas or polars DataFrame, not a {type(frame).__name__}.",
    )
    if isinstance(frame, pd.DataFrame):
        levels = [name for name in frame.index.names if name is not None and name not in frame]
        frame = frame.reset_index(levels)
    names = [str(name) for name in frame.columns]
    places = find_columns(names, mapped, "The frame")
    cells = pl.DataFrame({role: _column(frame, place) for role, place in places.items()})
    cells = cells.with_columns(pl.col(pl.Categorical, pl.Enum).cast(pl.String))
    headings = {role: names[place] for role, place in places.items()}
    return Log(name="The frame", cells=cells.with_row_index(LINE), headings=headings)


def _column(frame: Any, place: int) -> pl.Series:
    if isinstance(frame, pl.DataFrame):
        return frame.to_series(place)
    column = frame.iloc[:, place]
    try:
        return pl.Series(pa.array(column, from_pandas=True))
    except (pa.ArrowException, TypeError):  # cells of mixed types, which are read as text
        return pl.Series(pa.array(column.astype("string"), from_pandas=True))
