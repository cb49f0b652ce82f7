"""Read minute bars from files or frames, as softtape stored them or as a vendor wrote them."""

import os
from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias, cast

import numpy as np
import polars as pl

from softtape import progress
from softtape.data.bars import Bars, open_stored, stored_header
from softtape.data.calendars import calendar_name, sessions_around, warn_of_unknown_holidays
from softtape.data.quality import Quality
from softtape.data.read_options import ReadOptions
from softtape.data.vendors.clocks import (
    decide_date_order,
    decide_stamps,
    infer_calendar,
    move_to_utc,
)
from softtape.data.vendors.columns import is_header
from softtape.data.vendors.merging import merge, warn_of_empty_hours, warn_of_jumps
from softtape.data.vendors.rows import FRAME, Part, read_part
from softtape.errors import require
from softtape.io.tables.reader import Frame, Table, frame_table, open_tables
from softtape.io.tables.sources import find_files
from softtape.io.tables.times import zone_name

__all__ = ["BarsSource", "ReadOptions", "read_bars", "read_with_quality"]

_Input: TypeAlias = Path | Frame | Bars
BarsSource: TypeAlias = str | os.PathLike[str] | _Input | Sequence[str | os.PathLike[str] | _Input]
"""A file, folder or glob, a pandas or polars frame, `Bars`, or a list of these."""


def read_bars(source: BarsSource, options: ReadOptions | None = None) -> Bars:
    """The bars of regular hours. What was decided and left out is remarked on stderr."""
    bars, quality = read_with_quality(source, options)
    if quality.files:
        counts = quality.rows() | quality.besides()
        summary = "; ".join(f"{count:,} {label}" for label, count in counts.items() if count)
        for line in (*quality.decisions(), f"Rows: {summary}."):
            progress.remark(line)
    return bars


def read_with_quality(
    source: BarsSource, options: ReadOptions | None = None
) -> tuple[Bars, Quality]:
    """Read bars as `read_bars` does, and return what was decided and counted beside them."""
    options = options or ReadOptions()
    inputs = _inputs(source)
    headers = [_stored_header(item) for item in inputs]
    calendars = {header["calendar"] for header in headers if header}
    calendars |= {calendar_name(options.calendar)} if options.calendar else set()
    require(
        len(calendars) <= 1,
        f"Stored bars keep their calendar, and these do not agree: {', '.join(sorted(calendars))}. "
        "Read one exchange at a time, and stored bars without --calendar.",
    )
    if len(inputs) == 1 and headers[0] and options.symbol is None:
        bars = inputs[0] if isinstance(inputs[0], Bars) else open_stored(cast(Path, inputs[0]))
        return bars, Quality(kept=len(bars.frame))
    require(
        not any(header.get("simulation") for header in headers if header),
        "Simulated bars are read on their own, and without --symbol.",
    )
    options = replace(
        options,
        calendar=next(iter(calendars), None),
        timezone=options.timezone and zone_name(options.timezone),
    )
    stored = list(map(bool, headers))
    parts, symbols, quality = _read_parts(inputs, stored, options)
    if options.date_order is None and (decided := decide_date_order(parts, options.calendar)):
        order, evidence = decided
        if any(next(iter(reading)) != order for part in parts for reading in part.date_readings):
            parts.clear()
            parts, symbols, quality = _read_parts(
                inputs, stored, replace(options, date_order=order)
            )
        quality.decide(f"Dates: {order}, as {evidence}", "--date_order", files=0)
    from_frame = any(isinstance(i, Frame) or getattr(i, "from_frame", False) for i in inputs)
    return replace(_to_bars(parts, symbols, options, quality), from_frame=from_frame), quality


def _inputs(source: BarsSource) -> list[_Input]:
    listed = isinstance(source, Sequence | Set | Iterator) and not isinstance(source, str | bytes)
    items: list[Any] = list(cast(Any, source)) if listed else [source]
    require(items, "No file was named.")
    for item in items:
        require(
            isinstance(item, str | os.PathLike | _Input),
            "Bars must be given as a path, a pandas or polars DataFrame, Bars, or a list of "
            f"these, not as {type(item).__name__}.",
        )
    paths = [item for item in items if isinstance(item, str | os.PathLike)]
    return [*find_files(*paths), *(item for item in items if isinstance(item, Frame | Bars))]


def _stored_header(item: _Input) -> dict[str, Any] | None:
    if isinstance(item, Bars):
        return {"calendar": item.calendar, "simulation": item.simulation}
    return stored_header(item) if isinstance(item, Path) else None


def _tables(item: _Input, *, alone: bool) -> Iterable[Table]:
    if isinstance(item, Path):
        return open_tables(item, is_header, alone=alone)
    return [frame_table(item.frame if isinstance(item, Bars) else item, FRAME)]


def _read_parts(
    inputs: list[_Input], stored: list[bool], options: ReadOptions
) -> tuple[list[Part], list[str], Quality]:
    parts: list[Part] = []
    codes: dict[str, int] = {}
    quality = Quality()
    for item, is_stored in zip(inputs, stored, strict=True):
        own = replace(options, column_order=None) if is_stored else options
        for table in _tables(item, alone=len(inputs) == 1):
            quality.files += 1
            if part := read_part(table, own, codes, quality):
                part.stamp_is_start |= is_stored
                parts.append(part)
    faults = "; ".join(f"{rows:,} with {why}" for why, rows in quality.unusable.items() if rows)
    where = str(inputs[0]) if isinstance(inputs[0], Path) else FRAME.lower()
    where += f" or the {len(inputs) - 1:,} other files" if len(inputs) > 1 else ""
    require(parts, f"No usable bar in {where}: {faults or 'no row has a time and a price'}.")
    require(
        options.symbol is None or len(codes) == 1,
        f"--symbol names one stock, and the bars hold {len(codes):,}. Leave it out.",
    )
    return parts, [options.symbol.strip()] if options.symbol else list(codes), quality


def _to_bars(parts: list[Part], symbols: list[str], options: ReadOptions, quality: Quality) -> Bars:
    calendar = options.calendar or infer_calendar(parts, options.timezone, quality)
    spans = np.array([part.span() for part in parts])
    sessions = sessions_around(calendar, spans.min(), spans.max())
    require(
        len(sessions), f"{calendar} is closed on the dates in {parts[0].name}. Check --calendar."
    )
    move_to_utc(parts, sessions, options.timezone, quality)
    stamps = decide_stamps(parts, sessions, options.stamp, quality)
    frame = merge(stamps, symbols, sessions, quality)
    times = pl.col("timestamp")
    warn_of_unknown_holidays(
        calendar, *frame.select(a=times.min().dt.date(), b=times.max().dt.date()).row(0)
    )
    warn_of_empty_hours(frame, sessions)
    warn_of_jumps(frame)
    return Bars(frame=frame, calendar=calendar)
