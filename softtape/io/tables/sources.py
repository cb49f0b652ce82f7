"""Turn files, folders, globs and archives into byte streams, within limits on their size."""

import bz2
import glob
import gzip
import io
import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any

import pyarrow as pa

from softtape.errors import SofttapeError, require

MAX_FILE_BYTES = 32 * 10**9
MAX_UNPACKED_BYTES = 64 * 10**9
MAX_PACKING_RATIO = 200
MAX_NESTING = 4
_UNCHECKED_BYTES = 16 * 10**6  # small files may pack as tightly as they like

PACKED_SUFFIXES = (".gz", ".bz2", ".xz", ".zst", ".zip", ".tar", ".tgz")
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".dat", ".parquet", ".pq")
_NOTES = ("readme", "license", "licence", "notes", "manifest")
_UNPACKERS: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": lambda stream: pa.CompressedInputStream(stream, "zstd"),
}
_DAMAGE = (
    EOFError,
    NotImplementedError,
    OSError,
    UnicodeError,
    lzma.LZMAError,
    tarfile.TarError,
    zipfile.BadZipFile,
    zlib.error,
)


@dataclass(frozen=True)
class Source:
    """One table's bytes. The stream is open until the next source is asked for."""

    name: str  # a member of an archive is ARCHIVE/MEMBER
    stream: "io.BufferedReader[Any]"
    file: Path | None = None  # set when the bytes lie unpacked on disk


def find_files(paths: str | Path | Sequence[str | Path]) -> list[Path]:
    """The files that the paths name, each once. Folders give their tables and archives."""
    found: dict[Path, Path] = {}
    for given in [paths] if isinstance(paths, str | Path) else paths:
        path = Path(given).expanduser()
        matches = [path] if path.exists() else _matches(path)
        require(matches, f"No file or folder matches {given}.")
        files = [file for match in matches for file in _files_in(match)]
        require(
            files, f"{given} holds no table: no file there ends in {', '.join(TABLE_SUFFIXES)}."
        )
        found |= {file.resolve(): file for file in files}
    require(found, "No file was named.")
    for file in found.values():
        require(file.is_file(), f"{file} is not an ordinary file. Save its content to one first.")
        require(
            file.stat().st_size <= MAX_FILE_BYTES,
            f"{file} is larger than the limit of {MAX_FILE_BYTES / 1e9:g} GB a file. Split it.",
        )
    return list(found.values())


def open_sources(file: Path) -> Iterator[Source]:
    """The file itself, or each table packed in it. Its first bytes decide, not its name."""
    with file.open("rb") as stream:
        yield from _unpack(Source(str(file), stream, file), _Allowance(file, stream), 0)


def _matches(pattern: Path) -> list[Path]:
    # Unlike Path.glob, this takes absolute patterns and passes over hidden files.
    paths = sorted(map(Path, glob.glob(str(pattern), recursive=True)))  # noqa: PTH207
    return [path for path in paths if path.is_dir() or _is_table(PurePath(path.name))] or paths


def _files_in(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    return sorted(f for f in path.rglob("*") if _is_table(f.relative_to(path)) and f.is_file())


def _is_table(path: PurePath) -> bool:
    hidden = any(part.startswith((".", "__MACOSX")) and part != ".." for part in path.parts)
    known = path.suffix.lower() in TABLE_SUFFIXES + PACKED_SUFFIXES
    return known and not hidden and path.stem.lower() not in _NOTES


class _Allowance:
    """How much one file may unpack to. The ratio stops a runaway archive in its first blocks."""

    def __init__(self, file: Path, packed: io.BufferedReader) -> None:
        self._file, self._packed = file, packed
        self._furthest = 0
        self._unpacked = [0] * (MAX_NESTING + 1)  # by depth, so that no byte counts twice

    def spend(self, size: int, depth: int) -> None:
        self._unpacked[depth] += size
        self.check(self._unpacked[depth])

    def check(self, unpacked: int) -> None:
        self._furthest = max(self._furthest, self._packed.tell())
        by_ratio = _UNCHECKED_BYTES + MAX_PACKING_RATIO * self._furthest
        require(
            unpacked <= min(MAX_UNPACKED_BYTES, by_ratio),
            f"{self._file} unpacks beyond the limit of {MAX_UNPACKED_BYTES / 1e9:g} GB, or of "
            f"{MAX_PACKING_RATIO} times its own size. If it is sound, unpack it yourself.",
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
        self._allowance.spend(len(content), self._depth)
        buffer[: len(content)] = content
        return len(content)


@contextmanager
def _naming_damage(name: str) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise SofttapeError(
            f"{name} is a cut-off or damaged archive ({error}). Download or copy it again."
        ) from error


def _unpack(source: Source, allowance: _Allowance, depth: int) -> Iterator[Source]:
    require(depth <= MAX_NESTING, f"{source.name} lies too many archives deep. Unpack it yourself.")
    head = source.stream.peek(512)
    unpacker = next((_UNPACKERS[magic] for magic in _UNPACKERS if head.startswith(magic)), None)
    members: Iterator[tuple[str, Any]]
    if unpacker:
        members = iter([(source.name, unpacker(source.stream))])
    elif head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        members = _zip_members(source, allowance)
    elif head[257:262] == b"ustar":
        members = _tar_members(source)
    else:
        yield source
        return
    for name, member in members:
        stream = io.BufferedReader(_Unpacking(name, member, allowance, depth))
        yield from _unpack(Source(name, stream), allowance, depth + 1)


def _zip_members(source: Source, allowance: _Allowance) -> Iterator[tuple[str, Any]]:
    seekable = source.stream if source.file else io.BytesIO(source.stream.read())
    with _naming_damage(source.name), zipfile.ZipFile(seekable) as archive:
        require(
            "[Content_Types].xml" not in archive.namelist(),
            f"{source.name} is an Office document. Save its table as CSV.",
        )
        files = [member for member in archive.infolist() if not member.is_dir()]
        tables = files if len(files) == 1 else [m for m in files if _is_table(PurePath(m.filename))]
        require(tables, f"{source.name} holds no table.")
        allowance.check(sum(member.file_size for member in tables))
        for member in tables:
            try:
                opened = archive.open(member)
            except (RuntimeError, ValueError) as error:
                raise SofttapeError(
                    f"{source.name} is encrypted, damaged or packed by a rare method. "
                    "Unpack it yourself."
                ) from error
            yield f"{source.name}/{member.filename}", opened


def _tar_members(source: Source) -> Iterator[tuple[str, Any]]:
    with _naming_damage(source.name), tarfile.open(fileobj=source.stream, mode="r|") as archive:
        for member in archive:
            if member.isfile() and _is_table(PurePath(member.name)):
                yield f"{source.name}/{member.name}", archive.extractfile(member)
    # The checksum of a packed tar lies after its last member.
    while source.stream.read(1 << 20):
        pass
