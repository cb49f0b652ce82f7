"""Find the tables that files, folders, globs and URLs name."""

import glob
import os
from pathlib import Path, PurePath

from softtape.errors import require
from softtape.io.downloads import MAX_FILE_BYTES, is_url, local_copy

_TABLES = (".csv", ".tsv", ".txt", ".dat", ".parquet", ".pq", ".json", ".jsonl", ".ndjson", ".xlsx")
PACKED = (".gz", ".bz2", ".xz", ".zst", ".zip", ".tgz")
SUFFIXES = (*_TABLES, *PACKED, ".tar")
_NOTES = ("readme", "license", "licence", "notes", "manifest")


def find_files(given: str | os.PathLike[str]) -> list[Path]:
    """List the files that a path, glob or URL names, each once. A folder gives its tables."""
    path = local_copy(str(given)) if is_url(given) else Path(given).expanduser()
    matches = [path] if path.exists() else _matches(path)
    require(matches, f"No file or folder matches {given}.")
    found = {file.resolve(): file for match in matches for file in _files_in(match)}
    require(found, f"{given} holds no table: no file there ends in {', '.join(_TABLES)}.")
    for file in found.values():
        require(file.is_file(), f"{file} is not an ordinary file. Save its content to one first.")
        require(
            file.stat().st_size <= MAX_FILE_BYTES,
            f"{file} is larger than the limit of {MAX_FILE_BYTES / 1e9:g} GB a file. Split it.",
        )
    return list(found.values())


def _matches(pattern: Path) -> list[Path]:
    # Unlike Path.glob, this takes absolute patterns and passes over hidden files.
    paths = sorted(map(Path, glob.glob(str(pattern), recursive=True)))  # noqa: PTH207
    return [path for path in paths if path.is_dir() or is_table(PurePath(path.name))] or paths


def _files_in(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    return sorted(f for f in path.rglob("*") if is_table(f.relative_to(path)) and f.is_file())


def is_table(path: PurePath) -> bool:
    hidden = any(part.startswith((".", "~$", "__MACOSX")) and part != ".." for part in path.parts)
    return path.suffix.lower() in SUFFIXES and not hidden and path.stem.lower() not in _NOTES
