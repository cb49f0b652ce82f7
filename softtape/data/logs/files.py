"""Find the logs in a file, a frame or a folder, as cells by role."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from pathlib import Path

import polars as pl

from softtape.data.logs.columns import SOURCE, Log, find_columns, has_actions, looks_like_header
from softtape.data.logs.options import LogOptions
from softtape.data.logs.positions import with_holdings_opened
from softtape.data.vendors.symbols import symbol_of
from softtape.errors import SofttapeError, require, warn
from softtape.io.tables.reader import LINE, Frame, SourceTable, frame_table, open_tables
from softtape.io.tables.values import parse_times


def logs_in_file(file: Path, options: LogOptions, *, alone: bool = True) -> Iterator[Log]:
    for table in _tables(file, options, alone):
        yield _log_of(table, options)


def log_in_frame(frame: Frame, options: LogOptions) -> Log:
    require(
        isinstance(frame, Frame),
        f"The decisions must be a pandas or polars DataFrame, not a {type(frame).__name__}.",
    )
    return _log_of(frame_table(frame, "The frame"), options)


def logs_in_folder(
    folder: Path, files: Sequence[Path], options: LogOptions, symbol: str | None
) -> list[Log]:
    """Read a folder's logs. Files that share no stock-day are parts of one log, and are joined."""
    logs = []
    for table in (table for file in files for table in _tables(file, options, False)):
        if not has_actions(table.names or (), options.columns):
            warn(f"{table.name} has no column of actions, and was left out. See --columns.")
            continue
        log = _log_of(table, options)
        if not (log.has("symbol") or symbol):
            cells = log.cells.with_columns(symbol=pl.lit(symbol_of(log.name)))
            log = replace(log, cells=cells, headings={**log.headings, "symbol": "the file's name"})
        logs.append(log)
    if whole := _joined(logs, folder):
        return [whole]
    by_subfolder = groupby(logs, lambda log: folder / Path(log.name).relative_to(folder).parts[0])
    found = []
    for name, group in by_subfolder:
        parts = list(group)
        found += [part] if (part := _joined(parts, name)) else parts
    return found


def _tables(file: Path, options: LogOptions, alone: bool) -> Iterator[SourceTable]:
    return open_tables(file, partial(looks_like_header, mapped=options.columns), alone=alone)


def _log_of(table: SourceTable, options: LogOptions) -> Log:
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
    require(cells.height, f"{table.name} holds no decisions.")
    log = Log(name=table.name, cells=cells, headings=headings, row_word=table.row_word)
    return with_holdings_opened(log)


def _rows_only(cells: pl.DataFrame, headings: dict[str, str]) -> pl.DataFrame:
    """Drop the repeated headers of appended logs, and footers that hold no decision."""
    header = pl.col("action").str.strip_chars().eq_missing(headings["action"])
    dated = [role for role in ("date", "timestamp") if role in headings]
    no_time = pl.all_horizontal(~pl.col(dated).str.contains(r"\d").fill_null(False))
    no_action = pl.col("action").str.strip_chars().fill_null("") == ""
    return cells.filter(~(no_time & (header | no_action)))


def _joined(logs: Sequence[Log], folder: Path) -> Log | None:
    """Join logs with the same columns that share no stock-day, or else return None."""
    if not logs or any(log.headings != logs[0].headings for log in logs):
        return None
    cells = pl.concat(
        [log.cells.with_columns(pl.lit(log.name).alias(SOURCE)) for log in logs],
        how="diagonal_relaxed",
    )
    first = logs[0]
    dates = parse_times(cells["date" if first.has("date") else "timestamp"]).written.dt.date()
    keys = [role for role in ("arm", "symbol") if first.has(role)]
    days = cells.select(SOURCE, *keys, date=dates).unique()
    if days.drop(SOURCE).is_duplicated().any():
        return None
    return replace(first, name=str(folder), cells=cells)
