"""From a log's cells to one decisions table for each of its arms."""

import numpy as np
import polars as pl

from softtape.audit.decisions import REQUIRED
from softtape.data.logs.cells import Log
from softtape.data.logs.columns import OPTIONAL_NUMBERS, OPTIONAL_TEXT, LogOptions
from softtape.data.logs.labels import with_returns
from softtape.data.panel import Panel
from softtape.data.reading import ReadOptions
from softtape.errors import SofttapeError, require, warn
from softtape.io.tables.cells import LINE
from softtape.io.tables.spellings import zone_name
from softtape.io.tables.times import Times, parse_times, to_utc

_STOCK_DAY = ("arm", "symbol", "date")
_ENOUGH_FLAT = 20
_KEPT = (*REQUIRED, *OPTIONAL_NUMBERS, *OPTIONAL_TEXT, "locked")


def tidy(
    log: Log, options: LogOptions, reading: ReadOptions, panel: Panel | None
) -> dict[str, pl.DataFrame]:
    """Tables by the value in the log's arm column, or one under "" if it has none."""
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
    """From a timestamp, a date beside a time of day, or a date that carries its time."""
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
