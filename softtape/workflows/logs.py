"""The arms in the files and run folders that a user names."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import polars as pl

from softtape.audit.decisions import (
    DECISIONS_FILE,
    MIRRORED_FILE,
    Arm,
    read_decisions,
    read_mirrored,
)
from softtape.data.logs.cells import Log
from softtape.data.logs.columns import LogOptions, find_columns, looks_like_header
from softtape.data.logs.tidying import tidy
from softtape.data.panel import Panel
from softtape.data.reading import ReadOptions
from softtape.errors import SofttapeError, require
from softtape.io.formats import read_table_header
from softtape.io.tables.cells import LINE, open_table
from softtape.io.tables.sources import (
    PACKED_SUFFIXES,
    TABLE_SUFFIXES,
    Source,
    find_files,
    open_sources,
)


def decision_files(paths: Sequence[Path]) -> list[Path]:
    """A folder stands for its own decisions, or for those of each arm in it."""
    files = []
    for path in paths:
        if not path.is_dir():
            files += find_files(path)
            continue
        found = (sorted(path.glob(f"{depth}{DECISIONS_FILE}")) for depth in ("", "*/", "arms/*/"))
        inside = next(filter(None, found), [])
        require(inside, f"{path} holds no {DECISIONS_FILE}. Name the log files themselves.")
        files += inside
    return list({file.resolve(): file for file in files}.values())


def read_arms(
    files: Sequence[Path], options: LogOptions, reading: ReadOptions, panel: Panel | None
) -> list[Arm]:
    """Arms are named after their file, run folder or arm column; by their path if that clashes."""
    found = [pair for file in files for pair in _arms_in(file, options, reading, panel)]
    uses = Counter(arm.name for arm, _ in found)
    return [arm if uses[arm.name] == 1 else replace(arm, name=long) for arm, long in found]


def _arms_in(
    file: Path, options: LogOptions, reading: ReadOptions, panel: Panel | None
) -> Iterator[tuple[Arm, str]]:
    """Each arm, and a longer name for it."""
    for source in open_sources(file):
        name = _short_name(Path(source.name))
        is_parquet = source.file and source.stream.peek(4)[:4] == b"PAR1"
        if is_parquet and read_table_header(file, "decisions") is not None:
            yield _stored_arm(file, name), str(file).removesuffix(f"/{DECISIONS_FILE}")
            continue
        calendar = reading.calendar if panel is None else panel.calendar
        for label, table in tidy(_open_log(source, options), options, reading, panel).items():
            arm = Arm(label or name, table, foreign=True, calendar=calendar)
            yield arm, f"{source.name}: {label}" if label else source.name


def _stored_arm(file: Path, name: str) -> Arm:
    table, header = read_decisions(file)
    replays = file.with_name(MIRRORED_FILE)
    return Arm(
        name,
        table,
        mirrored=read_mirrored(replays)
        if file.name == DECISIONS_FILE and replays.is_file()
        else (),
        illustration=bool(header.get("illustration")),
        calendar=header.get("calendar"),
        notes=tuple(header.get("notes") or ()),
    )


def _open_log(source: Source, options: LogOptions) -> Log:
    table = open_table(source, lambda cells: looks_like_header(cells, options.columns))
    if table.names is None:
        raise SofttapeError(
            f"{source.name} is empty or has no header. Begin it with a line such as "
            "symbol,date,step,action,return_bps."
        )
    places = find_columns(table.names, options.columns, source.name)
    headings = {role: table.names[place] for role, place in places.items()}
    blocks = [
        block.select(LINE, **{role: pl.col(str(place)) for role, place in places.items()})
        for block in table.blocks
    ]
    require(blocks, f"{source.name} holds no decisions.")
    cells = pl.concat(blocks)
    if table.separator is None:
        return Log(name=source.name, cells=cells, headings=headings)
    return Log(
        name=source.name, cells=_rows_only(cells, headings), headings=headings, row_word="line"
    )


def _rows_only(cells: pl.DataFrame, headings: dict[str, str]) -> pl.DataFrame:
    """Without the repeated headers of appended logs, or a footer that holds no decision."""
    header = pl.col("action").str.strip_chars().eq_missing(headings["action"])
    dated = [role for role in ("date", "timestamp") if role in headings]
    no_time = pl.all_horizontal(~pl.col(dated).str.contains(r"\d").fill_null(False))
    no_action = pl.col("action").str.strip_chars().fill_null("") == ""
    return cells.filter(~(no_time & (header | no_action)))


def _short_name(path: Path) -> str:
    name = path.name
    while (suffix := Path(name).suffix).lower() in TABLE_SUFFIXES + PACKED_SUFFIXES:
        name = name.removesuffix(suffix)
    return (path.resolve().parent.name or name) if name == Path(DECISIONS_FILE).stem else name
