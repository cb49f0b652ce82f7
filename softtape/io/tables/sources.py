"""Turn files, folders, globs, archives and workbooks into byte streams, within size limits."""

import bz2
import csv
import glob
import gzip
import io
import lzma
import os
import re
import tarfile
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path, PurePath
from typing import Any

import pyarrow as pa

from softtape.errors import SofttapeError, require

MAX_FILE_BYTES = 32 * 10**9
MAX_UNPACKED_BYTES = 64 * 10**9
MAX_PACKING_RATIO = 200
MAX_NESTING = 4
_UNCHECKED_BYTES = 16 * 10**6  # small files may pack as tightly as they like

_TABLES = (".csv", ".tsv", ".txt", ".dat", ".parquet", ".pq", ".json", ".jsonl", ".ndjson", ".xlsx")
SUFFIXES = (*_TABLES, ".gz", ".bz2", ".xz", ".zst", ".zip", ".tar", ".tgz")
_NOTES = ("readme", "license", "licence", "notes", "manifest")
_UNPACKERS: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": lambda stream: pa.CompressedInputStream(stream, "zstd"),
}
_DAMAGE = (EOFError, NotImplementedError, OSError, UnicodeError)
_ARCHIVE_DAMAGE = (lzma.LZMAError, tarfile.TarError, zipfile.BadZipFile, zlib.error)


@dataclass(frozen=True)
class Source:
    """One table's bytes. The stream is open until the next source is asked for."""

    name: str  # a member of an archive is ARCHIVE/MEMBER, and a sheet WORKBOOK/SHEET
    stream: "io.BufferedReader[Any]"
    alone: bool = True  # whether no other file or sheet came with it
    sheet: str | None = None  # the title of the sheet that the stream holds as CSV


def find_files(*paths: str | os.PathLike[str]) -> list[Path]:
    """List the files that the paths name, each once. Folders give their tables and archives."""
    found: dict[Path, Path] = {}
    for given in paths:
        path = Path(given).expanduser()
        matches = [path] if path.exists() else _matches(path)
        require(matches, f"No file or folder matches {given}.")
        files = [file for match in matches for file in _files_in(match)]
        require(files, f"{given} holds no table: no file there ends in {', '.join(_TABLES)}.")
        found |= {file.resolve(): file for file in files}
    for file in found.values():
        require(file.is_file(), f"{file} is not an ordinary file. Save its content to one first.")
        require(
            file.stat().st_size <= MAX_FILE_BYTES,
            f"{file} is larger than the limit of {MAX_FILE_BYTES / 1e9:g} GB a file. Split it.",
        )
    return list(found.values())


def open_sources(file: Path, *, alone: bool = True) -> Iterator[Source]:
    """Yield the file itself, or each table packed in it. Its first bytes decide, not its name."""
    with file.open("rb") as stream:
        yield from _unpack(Source(str(file), stream, alone), _Allowance(file, stream), 0)


def _matches(pattern: Path) -> list[Path]:
    # Unlike Path.glob, this takes absolute patterns and passes over hidden files.
    paths = sorted(map(Path, glob.glob(str(pattern), recursive=True)))  # noqa: PTH207
    return [path for path in paths if path.is_dir() or _is_table(PurePath(path.name))] or paths


def _files_in(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    return sorted(f for f in path.rglob("*") if _is_table(f.relative_to(path)) and f.is_file())


def _is_table(path: PurePath) -> bool:
    hidden = any(part.startswith((".", "~$", "__MACOSX")) and part != ".." for part in path.parts)
    return path.suffix.lower() in SUFFIXES and not hidden and path.stem.lower() not in _NOTES


@dataclass
class _Allowance:
    """How much one file may unpack to. The ratio stops a runaway archive in its first blocks."""

    file: Path
    packed: io.BufferedReader
    furthest: int = 0

    def __post_init__(self) -> None:
        self.unpacked = [0] * (MAX_NESTING + 1)  # by depth, so that no byte counts twice

    def check(self, size: int) -> None:
        self.furthest = max(self.furthest, self.packed.tell())
        if size > min(MAX_UNPACKED_BYTES, _UNCHECKED_BYTES + MAX_PACKING_RATIO * self.furthest):
            raise SofttapeError(
                f"{self.file} unpacks beyond the limit of {MAX_UNPACKED_BYTES / 1e9:g} GB, or of "
                f"{MAX_PACKING_RATIO} times its own size. If it is sound, unpack it yourself or "
                "save it as CSV."
            )


class _Unpacking(io.RawIOBase):
    """Counts what an archive gives out, and names the archive when it breaks."""

    def __init__(self, name: str, inner: Any, allowance: _Allowance, depth: int) -> None:
        self._name, self._inner, self._allowance, self._depth = name, inner, allowance, depth

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        with _naming_damage(self._name):
            content = self._inner.read(len(buffer))
        self._allowance.unpacked[self._depth] += len(content)
        self._allowance.check(self._allowance.unpacked[self._depth])
        buffer[: len(content)] = content
        return len(content)


@contextmanager
def _naming_damage(name: str) -> Iterator[None]:
    try:
        yield
    except _DAMAGE + _ARCHIVE_DAMAGE as error:
        raise SofttapeError(
            f"{name} is a cut-off or damaged archive ({error}). Download or copy it again."
        ) from error


def _unpack(source: Source, allowance: _Allowance, depth: int) -> Iterator[Source]:
    require(depth <= MAX_NESTING, f"{source.name} lies too many archives deep. Unpack it yourself.")

    def member(name: str, inner: Any, alone: bool) -> Iterator[Source]:
        stream = io.BufferedReader(_Unpacking(name, inner, allowance, depth))
        return _unpack(Source(name, stream, alone and source.alone), allowance, depth + 1)

    name, stream, head = source.name, source.stream, source.stream.peek(512)
    if magic := next(filter(head.startswith, _UNPACKERS), None):
        yield from member(name, _UNPACKERS[magic](stream), True)
    elif head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        content = stream if stream.seekable() else io.BytesIO(stream.read())
        with _naming_damage(name), zipfile.ZipFile(content) as archive:
            files = [file for file in archive.infolist() if not file.is_dir()]
            if "[Content_Types].xml" in archive.namelist():
                allowance.check(sum(file.file_size for file in files))
                yield from _sheets(source, content, allowance)
                return
            tables = [f for f in files if len(files) == 1 or _is_table(PurePath(f.filename))]
            require(tables, f"{name} holds no table.")
            allowance.check(sum(file.file_size for file in tables))
            for file in tables:
                try:
                    opened = archive.open(file)
                except (RuntimeError, ValueError) as error:
                    cause = "is encrypted, damaged or packed by a rare method"
                    raise SofttapeError(f"{name} {cause}. Unpack it yourself.") from error
                yield from member(f"{name}/{file.filename}", opened, len(tables) == 1)
    elif head[257:262] == b"ustar":
        with _naming_damage(name), tarfile.open(fileobj=stream, mode="r|") as tar:
            for entry in tar:
                if entry.isfile() and _is_table(PurePath(entry.name)):
                    yield from member(f"{name}/{entry.name}", tar.extractfile(entry), False)
        while stream.read(1 << 20):  # the checksum of a packed tar lies after its last member
            pass
    else:
        yield source


def _sheets(source: Source, content: Any, allowance: _Allowance) -> Iterator[Source]:
    """Yield each sheet that has cells as CSV, so that titles and footers are found as in text."""
    import openpyxl  # late, since it takes longer to import than most tables take to read

    sheets: dict[str, tuple[list[list[str]], int]] = {}
    size = 0
    try:
        with (
            warnings.catch_warnings(action="ignore"),  # of styles and extensions that it drops
            closing(openpyxl.load_workbook(content, read_only=True, data_only=True)) as book,
        ):
            for sheet in book.worksheets:
                sheet.reset_dimensions()  # some programs state them wrongly
                rows, width = [], 0
                for cells in sheet.iter_rows():
                    rows.append([_cell_text(cell.value, cell.number_format) for cell in cells])
                    width, size = max(width, len(cells)), size + sum(map(len, rows[-1]))
                    allowance.check(size + len(rows) * (width + 1))
                size += len(rows) * (width + 1)
                if any(map(any, rows)):
                    sheets[sheet.title] = rows, width
    except SofttapeError:
        raise
    except Exception as error:  # openpyxl has no error type of its own
        raise SofttapeError(
            f"{source.name} is an Office document, but not a sound .xlsx workbook ({error}). "
            "Save its table as .xlsx or CSV."
        ) from error
    require(sheets or not source.alone, f"{source.name} holds no table: its sheets are empty.")
    for title, (rows, width) in sheets.items():
        text = io.StringIO()
        csv.writer(text).writerows(row + [""] * (width - len(row)) for row in rows)
        stream = io.BufferedReader(io.BytesIO(text.getvalue().encode()))
        yield Source(f"{source.name}/{title}", stream, source.alone and len(sheets) == 1, title)


def _cell_text(value: Any, number_format: str | None) -> str:
    if isinstance(value, datetime):  # stored as a fraction of a day, and so a little off
        value = (value + timedelta(seconds=0.5)).replace(microsecond=0)
    if type(value) is int and re.fullmatch("00+", number_format or ""):
        return str(value).zfill(len(number_format or ""))  # a code such as 000001
    return "" if value is None else str(value).replace("\n", " ")
