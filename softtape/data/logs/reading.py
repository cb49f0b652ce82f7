"""Turn a log, in a file or a frame, into one decisions table for each of its arms."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from softtape.data.logs.columns import (
    OPTIONAL_NUMBERS,
    OPTIONAL_TEXT,
    Log,
    LogOptions,
    find_columns,
    looks_like_header,
)
from softtape.data.logs.minutes import with_returns
from softtape.data.panel import Panel
from softtape.data.read_options import ReadOptions
from softtape.errors import SofttapeError, require, warn
from softtape.io.tables.reader import LINE, Frame, Table, frame_table, open_tables
from softtape.io.tables.values import Times, parse_times, to_utc, zone_name

_STOCK_DAY = ("arm", "symbol", "date")
_ENOUGH_FLAT = 20
_REQUIRED = ("symbol", "date", "step", "action", "return_bps")
_KEPT = (*_REQUIRED, *OPTIONAL_NUMBERS, *OPTIONAL_TEXT, "locked")


@dataclass(frozen=True, eq=False)
class LoggedArm:
    """One arm's decisions table, as a log gave it."""

    source: str  # the file, which may run on into an archive or a workbook
    label: str  # the value in the arm column; empty if the log has none
    decisions: pl.DataFrame


def read_log_file(
    file: Path,
    options: LogOptions,
    reading: ReadOptions,
    panel: Panel | None,
    *,
    alone: bool = True,
) -> Iterator[LoggedArm]:
    """Yield the arms in a file. With `panel`, timestamped decisions take their returns from it."""
    for table in open_tables(file, partial(looks_like_header, mapped=options.columns), alone=alone):
        for label, decisions in _tidy(_log_of(table, options), options, reading, panel).items():
            yield LoggedArm(table.name, label, decisions)


def read_log_frame(
    frame: Frame, options: LogOptions, reading: ReadOptions, panel: Panel | None
) -> list[LoggedArm]:
    """Return the arms in a pandas or polars frame, which is read as a file is."""
    require(
        isinstance(frame, Frame),
        f"The decisions must be a pandas or polars DataFrame, not a {type(frame).__name__}.",
    )
    tables = _tidy(_log_of(frame_table(frame, "The frame"), options), options, reading, panel)
    return [LoggedArm("frame", label, decisions) for label, decisions in tables.items()]


def _log_of(table: Table, options: LogOptions) -> Log:
    if table.names is None:
        raise SofttapeError(
            f"{table.name} is empty or has no header. Begin it with a line such as "
            "symbol,date,step,action,return_bps."
        )
    places = find_columns(table.names, options.columns, table.name)
    headings = {role: table.names[place] for role, place in places.items()}
    blocks = [
        block.select(LINE, **{role: pl.col(str(place)) for role, place in places.items()})
        for block in table.blocks
    ]
    require(blocks, f"{table.name} holds no decisions.")
    cells = pl.concat(blocks)
    cells = _rows_only(cells, headings) if table.separator else cells
    return Log(name=table.name, cells=cells, headings=headings, row_word=table.row_word)


def _rows_only(cells: pl.DataFrame, headings: dict[str, str]) -> pl.DataFrame:
    """Drop the repeated headers of appended logs, and footers that hold no decision."""
    header = pl.col("action").str.strip_chars().eq_missing(headings["action"])
    dated = [role for role in ("date", "timestamp") if role in headings]
    no_time = pl.all_horizontal(~pl.col(dated).str.contains(r"\d").fill_null(False))
    no_action = pl.col("action").str.strip_chars().fill_null("") == ""
    return cells.filter(~(no_time & (header | no_action)))


def _tidy(
    log: Log, options: LogOptions, reading: ReadOptions, panel: Panel | None
) -> dict[str, pl.DataFrame]:
    """Return a table for each value in the log's arm column, or one under "" if it has none."""
    require(log.cells.height, f"{log.name} holds no decisions.")
    require(
        log.has("symbol") or reading.symbol,
        f"{log.name} has no symbols. Give --columns.symbol NAME, or --symbol for one stock.",
    )
    table = log.cells.select(
        LINE,
        arm=log.names("arm") if log.has("arm") else pl.lit(""),
        symbol=log.names("symbol") if log.has("symbol") else pl.lit(reading.symbol),
        action=log.actions(),
        **_optional(log),
    )
    times = _instants(log, reading) if panel is not None or not log.has("step") else None
    if panel is not None and times is not None:
        table = _labelled_by_bars(table, log, times, panel, options, reading)
    else:
        if panel is not None and log.has("return"):
            warn(f"{log.name} has no timestamps, so its own returns are used, not the bars.")
        table = _self_labelled(table, log, times, options, reading)
    kept = [name for name in _KEPT if name in table.columns]
    if not log.has("arm"):
        return {"": table.select(kept)}
    arms = table.partition_by("arm", as_dict=True)
    return {name: arms[name,].select(kept) for name in log.names("arm").unique(maintain_order=True)}


def _self_labelled(
    table: pl.DataFrame, log: Log, times: Times | None, options: LogOptions, reading: ReadOptions
) -> pl.DataFrame:
    require(
        log.has("return"),
        f"{log.name} has no returns. Give --columns.return NAME, or timestamps and --bars.",
    )
    stated = options.unit or ("bps" if "return_bps" in options.columns else None)
    days = log.times("date" if log.has("date") else "timestamp", reading.date_order)
    table = table.with_columns(date=days.written.dt.date(), return_bps=log.returns_bps(stated))
    _doubt_profits(table, log)
    if log.has("step"):
        table = table.with_columns(step=log.steps())
        _refuse_repeats(table, "step", log)
        return table
    if times is None:
        raise SofttapeError(
            f"{log.name} does not say in what order a day's decisions came. "
            "Give --columns.step NAME or --columns.timestamp NAME."
        )
    minute = times.written.dt.time().cast(pl.Int64) // 60_000_000_000
    table = table.with_columns(utc=times.written if times.utc is None else times.utc, minute=minute)
    _refuse_repeats(table, "utc", log)
    return _numbered(table)


def _labelled_by_bars(
    table: pl.DataFrame,
    log: Log,
    times: Times,
    panel: Panel,
    options: LogOptions,
    reading: ReadOptions,
) -> pl.DataFrame:
    utc = times.utc
    if utc is None:
        zone = zone_name(reading.timezone or panel.timezone)
        if zone is None:
            raise SofttapeError(f"No time zone {reading.timezone!r}. Write it as America/New_York.")
        utc = to_utc(times.written, zone)
        role = "timestamp" if log.has("timestamp") else "date"
        log.refuse(utc.is_null(), role, f"The clocks of {zone} skip that time. Check --timezone.")
    local = utc.dt.replace_time_zone("UTC").dt.convert_time_zone(panel.timezone)
    table = table.with_columns(utc=utc, date=local.dt.date())
    _refuse_repeats(table, "utc", log)
    return _numbered(with_returns(table, panel, options.interval, log.name))


def _instants(log: Log, reading: ReadOptions) -> Times | None:
    """Read instants from a timestamp, a date beside a time of day, or a date with its time."""
    order = reading.date_order
    if not log.has("timestamp"):
        times = log.times("date", order)
        return times if times.written.dt.time().n_unique() > 1 else None
    if log.has("date") and not parse_times(log.cells["timestamp"].head(50)).written.count():
        return log.times("date", order, clock="timestamp")
    return log.times("timestamp", order)


def _numbered(table: pl.DataFrame) -> pl.DataFrame:
    """On a fixed schedule a step is a time of day, so a missing row does not shift later ones."""
    table = table.with_columns(
        step=pl.col("utc").rank("ordinal").over(_STOCK_DAY).cast(pl.Int32) - 1,
        slot=pl.col("minute").rank("dense").over("arm").cast(pl.Int32) - 1,
    )
    scheduled = (pl.max("slot") == pl.max("step")) & pl.struct(
        *_STOCK_DAY, "slot"
    ).is_unique().all()
    on_schedule = (scheduled & ~pl.col("slot").has_nulls()).over("arm")
    return table.with_columns(step=pl.when(on_schedule).then("slot").otherwise("step"))


def _optional(log: Log) -> dict[str, pl.Series]:
    found = {role: log.numbers(role) for role in OPTIONAL_NUMBERS if log.has(role)}
    found |= {role: log.cells[role].cast(pl.String) for role in OPTIONAL_TEXT if log.has(role)}
    return found | ({"locked": log.flags("locked") == 1} if log.has("locked") else {})


def _doubt_profits(table: pl.DataFrame, log: Log) -> None:
    flat, moved = table["action"] == 0, table["return_bps"].fill_null(0) != 0
    if flat.sum() >= _ENOUGH_FLAT and moved.any() and not (flat & moved).any():
        warn(
            f"{log.name}: {log.headings['return']} is 0 or empty whenever the action is flat, as "
            "the agent's profit would be. The audit needs the stock's return in every row."
        )


def _refuse_repeats(table: pl.DataFrame, moment: str, log: Log) -> None:
    key = pl.struct(*_STOCK_DAY, moment)
    # Sorting hashes clears a sound log in a fraction of the memory that grouping would need.
    hashes = np.sort(table.select(key.hash()).to_series().to_numpy())
    if not (hashes[1:] == hashes[:-1]).any():
        return
    lines = table.with_columns(first=pl.first(LINE).over(key)).filter(
        pl.col(LINE) != pl.col("first")
    )
    if lines.height:
        row = lines.row(0, named=True)
        when = f"step {row['step']}" if moment == "step" else "that instant"
        raise SofttapeError(
            f"{log.name}, {log.row_word} {row[LINE]:,} repeats {log.row_word} {row['first']:,}: "
            f"both decide for {row['symbol']!r} at {when} of {row['date']}. Keep one, or tell "
            "runs apart in a column named arm."
        )
