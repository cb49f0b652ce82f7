"""Read minute bars from a file, folder, glob or archive, as ours or as a vendor wrote them."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from softtape import progress
from softtape.data.bars import Bars, open_stored, stored_header
from softtape.data.calendars import calendar_name, sessions_around, warn_of_unknown_holidays
from softtape.data.quality import Quality
from softtape.data.read_options import ReadOptions
from softtape.data.vendors import checks
from softtape.data.vendors.date_order import decide_date_order
from softtape.data.vendors.merging import merge
from softtape.data.vendors.names import is_header
from softtape.data.vendors.parts import Part
from softtape.data.vendors.rows import read_part
from softtape.data.vendors.stamps import decide_stamps
from softtape.data.vendors.zones import infer_calendar, move_to_utc
from softtape.errors import require
from softtape.io.tables.cells import open_table
from softtape.io.tables.sources import find_files, open_sources
from softtape.io.tables.spellings import zone_name

__all__ = ["ReadOptions", "read_bars", "read_with_quality"]

Paths = str | Path | Sequence[str | Path]
BarsSource = Paths | Bars


def read_bars(paths: Paths, options: ReadOptions | None = None) -> Bars:
    """The bars of regular hours. What was decided and left out is remarked on stderr."""
    bars, quality = read_with_quality(paths, options or ReadOptions())
    if quality.files:
        counts = quality.rows() | quality.besides()
        summary = "; ".join(f"{count:,} {label}" for label, count in counts.items() if count)
        for line in (*quality.decisions(), f"Rows: {summary}."):
            progress.remark(line)
    return bars


def read_with_quality(paths: Paths, options: ReadOptions) -> tuple[Bars, Quality]:
    files = find_files(paths)
    stored = {file: header for file in files if (header := stored_header(file))}
    calendars = {header["calendar"] for header in stored.values()}
    calendars |= {calendar_name(options.calendar)} if options.calendar else set()
    require(
        len(calendars) <= 1,
        f"Stored bars keep their calendar, and these do not agree: {', '.join(sorted(calendars))}. "
        "Read one exchange at a time, and stored bars without --calendar.",
    )
    if len(files) == len(stored) == 1 and options.symbol is None:
        bars = open_stored(files[0])
        return bars, Quality(kept=len(bars.frame))
    require(
        not any(header.get("simulation") for header in stored.values()),
        "Simulated bars are read on their own, and without --symbol.",
    )
    options = replace(
        options,
        calendar=next(iter(calendars), None),
        timezone=options.timezone and zone_name(options.timezone),
    )
    parts, symbols, quality = _read_parts(files, set(stored), options)
    if options.date_order is None and (decided := decide_date_order(parts, options.calendar)):
        order, evidence = decided
        if any(next(iter(reading)) != order for part in parts for reading in part.date_readings):
            parts.clear()
            parts, symbols, quality = _read_parts(
                files, set(stored), replace(options, date_order=order)
            )
        quality.decide(f"Dates: {order}, as {evidence}", "--date_order", files=0)
    return _to_bars(parts, symbols, options, quality), quality


def _read_parts(
    files: list[Path], stored: set[Path], options: ReadOptions
) -> tuple[list[Part], list[str], Quality]:
    parts: list[Part] = []
    codes: dict[str, int] = {}
    quality = Quality()
    for file in files:
        for source in open_sources(file):
            quality.files += 1
            own = replace(options, column_order=None) if file in stored else options
            if part := read_part(open_table(source, is_header), own, codes, quality):
                checks.check_bar_size(part)
                part.stamp_is_start |= file in stored
                parts.append(part)
    faults = "; ".join(f"{rows:,} with {why}" for why, rows in quality.unusable.items() if rows)
    where = str(files[0]) + (f" or the {len(files) - 1:,} other files" if len(files) > 1 else "")
    require(parts, f"No usable bar in {where}: {faults or 'no row has a time and a price'}.")
    require(
        options.symbol is None or len(codes) == 1,
        f"--symbol names one stock, and the files hold {len(codes):,}. Leave it out.",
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
    checks.warn_of_empty_hours(frame, sessions)
    checks.warn_of_jumps(frame)
    return Bars(frame=frame, calendar=calendar)
