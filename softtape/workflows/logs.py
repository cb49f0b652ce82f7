"""Make arms of the files and run folders that a user names."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from softtape.audit.decisions import (
    DECISIONS_FILE,
    Arm,
    read_arm,
)
from softtape.data.logs.columns import LogOptions
from softtape.data.logs.reading import read_log_file
from softtape.data.panel import Panel
from softtape.data.reading import ReadOptions
from softtape.errors import require
from softtape.io.formats import read_table_header
from softtape.io.tables.sources import SUFFIXES, find_files


def decision_files(paths: Sequence[Path]) -> list[Path]:
    """List the files named. A folder stands for its own decisions, or those of each arm in it."""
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
    """Read arms, named after their file, sheet, folder or arm column, or path if names clash."""
    alone = len(files) == 1
    found = [
        pair for file in files for pair in _arms_in(file, options, reading, panel, alone=alone)
    ]
    require(found, f"No table in {', '.join(map(str, files[:3]))} holds decisions. See --columns.")
    uses = Counter(arm.name for arm, _ in found)
    return [arm if uses[arm.name] == 1 else replace(arm, name=long) for arm, long in found]


def _arms_in(
    file: Path, options: LogOptions, reading: ReadOptions, panel: Panel | None, *, alone: bool
) -> Iterator[tuple[Arm, str]]:
    """Yield each arm in a file, and a longer name for it."""
    with file.open("rb") as content:
        is_parquet = content.read(4) == b"PAR1"
    if is_parquet and read_table_header(file, "decisions") is not None:
        name = _short_name(file)
        yield read_arm(name, file), str(file).removesuffix(f"/{DECISIONS_FILE}")
        return
    calendar = reading.calendar if panel is None else panel.calendar
    for found in read_log_file(file, options, reading, panel, alone=alone):
        name = found.label or _short_name(Path(found.source))
        arm = Arm(name, found.decisions, foreign=True, calendar=calendar)
        yield arm, f"{found.source}: {found.label}" if found.label else found.source


def _short_name(path: Path) -> str:
    """Name an arm after its file, or after its folder if the file is called decisions."""
    name = path.name
    while (suffix := Path(name).suffix).lower() in SUFFIXES:
        name = name.removesuffix(suffix)
    return (path.resolve().parent.name or name) if name == Path(DECISIONS_FILE).stem else name
