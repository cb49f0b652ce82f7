"""Make arms of the logs, folders of logs and run folders that a user names."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from softtape.audit.decisions import DECISIONS_FILE, Arm, read_arm
from softtape.data.doubts import provenance
from softtape.data.grid import GridSettings, build_panel, with_dropped
from softtape.data.logs.bars import read_slow_bars
from softtape.data.logs.columns import Log
from softtape.data.logs.files import log_of, logs_in_folder, tables_in
from softtape.data.logs.options import LogOptions
from softtape.data.logs.reading import Market, read_log
from softtape.data.panel import Panel
from softtape.data.reading import BarsSource, ReadOptions, open_bars
from softtape.errors import require, warn
from softtape.io.formats import read_table_header
from softtape.io.run_folder import RECORD
from softtape.io.tables.sources import SUFFIXES, find_files
from softtape.notes import CAUTIONS, texts_of


class Folder(NamedTuple):
    """A folder of someone's own logs."""

    path: Path
    files: list[Path]


def find_decisions(paths: Sequence[Path], bars: str | Path | None = None) -> list[Path | Folder]:
    """List what the paths name. A run's folder stands for its decisions, or those of its arms."""
    found: dict[Path, Path | Folder] = {}
    for path in paths:
        depths = (sorted(path.glob(f"{depth}{DECISIONS_FILE}")) for depth in ("", "*/", "arms/*/"))
        files = next(filter(None, depths), []) if path.is_dir() else find_files(path)
        found |= {file.resolve(): file for file in files}
        if not files:
            is_run = (path / RECORD).exists()
            require(not is_run, f"{path} holds no {DECISIONS_FILE}. Name the log files themselves.")
            prices = {file.resolve() for file in find_files(bars)} if bars else set()
            logs = [file for file in find_files(path) if file.resolve() not in prices]
            found[path.resolve()] = Folder(path, logs)
    return list(found.values())


def open_market(source: BarsSource, reading: ReadOptions, grid: GridSettings | None) -> Market:
    """Read the bars that price a log, whether they are of minutes, hours or days."""
    if (slow := read_slow_bars(source, reading)) is not None:
        return slow
    bars = open_bars(source, reading)
    return with_dropped(build_panel(bars, grid), bars)


def read_arms(
    inputs: Sequence[Path | Folder], options: LogOptions, reading: ReadOptions, bars: Market
) -> list[Arm]:
    """Read arms, named after their file, sheet, folder or arm column, or path if names clash."""
    found = [
        pair
        for item in inputs
        for pair in _arms_in(item, options, reading, bars, alone=len(inputs) == 1)
    ]
    named = ", ".join(str(item.path if isinstance(item, Folder) else item) for item in inputs[:3])
    require(found, f"No table in {named} holds decisions. See --columns.")
    uses = Counter(arm.name for arm, _ in found)
    return [arm if uses[arm.name] == 1 else replace(arm, name=long) for arm, long in found]


def arms_of(log: Log, bars: Market) -> list[Arm]:
    """Return a log's arms, named by its arm column, or with no name if it has none."""
    arms = []
    for found in read_log(log, bars):
        about: dict[str, Any] = {"calendar": log.reading.calendar, "notes": []}
        if isinstance(bars, Panel) and found.fill:
            about = provenance(bars)
        about["notes"] += found.notes
        for caution in texts_of(found.notes, *CAUTIONS):
            warn(f"{log.name}: {caution}")
        arm = Arm(
            found.label,
            found.decisions,
            episodes=found.episodes,
            dropped=found.dropped,
            foreign=True,
            one_account=log.sizing != "exposure",
            account=found.account,
            fill=found.fill,
            how_read=tuple(dict.fromkeys(log.told)),
            **about,
        )
        arms.append(arm)
    return arms


def _arms_in(
    item: Path | Folder, options: LogOptions, reading: ReadOptions, bars: Market, *, alone: bool
) -> Iterator[tuple[Arm, str]]:
    """Yield each arm in a file or folder, and a longer name for it."""
    if isinstance(item, Folder):
        logs = logs_in_folder(item.path, item.files, options, reading)
    elif _is_stored(item):
        arm = replace(read_arm(_short_name(item), item), episodes=options.episodes or "day")
        yield arm, str(item).removesuffix(f"/{DECISIONS_FILE}")
        return
    else:
        tables = tables_in(item, options, reading, alone=alone)
        logs = [log_of(table, options, reading) for table in tables]
    for log in logs:
        for arm in arms_of(log, bars):
            long = f"{log.name}: {arm.name}" if arm.name else log.name
            yield replace(arm, name=arm.name or _short_name(Path(log.name))), long


def _is_stored(file: Path) -> bool:
    with file.open("rb") as content:
        return content.read(4) == b"PAR1" and read_table_header(file, "decisions") is not None


def _short_name(path: Path) -> str:
    """Name an arm after its file, or after its folder if the file is called decisions."""
    name = path.name or path.resolve().name
    while (suffix := Path(name).suffix).lower() in SUFFIXES:
        name = name.removesuffix(suffix)
    return (path.resolve().parent.name or name) if name == Path(DECISIONS_FILE).stem else name
