"""Unpack a file into the byte streams of its tables, within size limits."""

import bz2
import gzip
import io
import lzma
import shutil
import tarfile
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePath
from tempfile import TemporaryFile
from typing import IO, Any, NamedTuple

import pyarrow as pa

from softtape.errors import SofttapeError, require
from softtape.io.tables.sources import is_table

MAX_UNPACKED_BYTES = 64 * 10**9
MAX_PACKING_RATIO = 200
MAX_NESTING = 4
HEAD_BYTES = 1 << 23  # what `peek` shows of a stream
ZIP, PARQUET = (b"PK\x03\x04", b"PK\x05\x06"), b"PAR1"
_UNCHECKED_BYTES = 16 * 10**6  # small files may pack as tightly as they like

_UNPACKERS: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": lambda stream: pa.CompressedInputStream(stream, "zstd"),
}
_DAMAGE = (EOFError, NotImplementedError, OSError, UnicodeError)
_ARCHIVE_DAMAGE = (lzma.LZMAError, tarfile.TarError, zipfile.BadZipFile, zlib.error)


class Source(NamedTuple):
    """One table's bytes. The stream is open until the next source is asked for."""

    name: str  # a member of an archive is ARCHIVE/MEMBER
    stream: "io.BufferedReader[Any]"
    alone: bool  # whether no other file came with it


def open_sources(file: Path, *, alone: bool) -> Iterator[Source]:
    """Yield the file itself, or each table packed in it. Its first bytes decide, not its name."""
    with file.open("rb", buffering=0) as raw:
        stream = io.BufferedReader(raw, HEAD_BYTES)
        yield from _unpack(Source(str(file), stream, alone), _Allowance(file, stream), 0)


class _Allowance:
    """How much one file may unpack to. The ratio stops a runaway archive in its first blocks."""

    def __init__(self, file: Path, packed: IO[bytes]) -> None:
        self._file, self._packed, self._furthest = file, packed, 0
        self.spent: Counter[int] = Counter()  # by depth, so that no byte counts twice

    def check(self, size: int) -> None:
        self._furthest = max(self._furthest, self._packed.tell())
        require(
            size <= min(MAX_UNPACKED_BYTES, _UNCHECKED_BYTES + MAX_PACKING_RATIO * self._furthest),
            f"{self._file} unpacks beyond the limit of {MAX_UNPACKED_BYTES / 1e9:g} GB, or of "
            f"{MAX_PACKING_RATIO} times its own size. If you trust it, unpack it yourself or save "
            "it as CSV.",
        )


class _Unpacking(io.RawIOBase):
    """Counts what an archive gives out, and names the archive when it breaks."""

    def __init__(self, name: str, inner: Any, allowance: _Allowance, depth: int) -> None:
        self._name, self._inner, self._allowance, self._depth = name, inner, allowance, depth

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        with _naming_damage(self._name):
            size = self._inner.readinto(buffer)
        self._allowance.spent[self._depth] += size
        self._allowance.check(self._allowance.spent[self._depth])
        return size


@contextmanager
def _naming_damage(name: str) -> Iterator[None]:
    try:
        yield
    except _DAMAGE + _ARCHIVE_DAMAGE as error:
        raise SofttapeError(
            f"{name} is a cut-off or damaged archive ({error}). Download or copy it again."
        ) from error


def _unpack(source: Source, allowance: _Allowance, depth: int) -> Iterator[Source]:
    name, stream, head = source.name, source.stream, source.stream.peek()[:512]
    require(depth <= MAX_NESTING, f"{name} is nested in too many archives. Unpack it yourself.")

    def member(name: str, inner: Any, alone: bool) -> Iterator[Source]:
        stream = io.BufferedReader(_Unpacking(name, inner, allowance, depth), HEAD_BYTES)
        return _unpack(Source(name, stream, alone and source.alone), allowance, depth + 1)

    if head.startswith((*ZIP, PARQUET)) and not stream.seekable():  # Their index is at their end.
        with TemporaryFile() as copy:
            shutil.copyfileobj(stream, copy)
            copy.seek(0)
            yield from _unpack(source._replace(stream=copy), allowance, depth)  # type: ignore[arg-type]
    elif magic := next(filter(head.startswith, _UNPACKERS), None):
        yield from member(name, _UNPACKERS[magic](stream), True)
    elif head.startswith(ZIP):
        with _naming_damage(name), zipfile.ZipFile(stream) as archive:
            files = [file for file in archive.infolist() if not file.is_dir()]
            if "[Content_Types].xml" in archive.namelist():  # A workbook is read as one.
                allowance.check(sum(file.file_size for file in files))
                stream.seek(0)
                yield source
                return
            tables = [f for f in files if len(files) == 1 or is_table(PurePath(f.filename))]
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
                if entry.isfile() and is_table(PurePath(entry.name)):
                    yield from member(f"{name}/{entry.name}", tar.extractfile(entry), False)
        while stream.read(1 << 20):  # the checksum of a packed tar lies after its last member
            pass
    else:
        yield source
