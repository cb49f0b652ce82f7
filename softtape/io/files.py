"""Write files so that they appear whole or not at all, and read text in any usual encoding."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile

from charset_normalizer import from_bytes

from softtape.errors import SofttapeError, require

PARTIAL = ".partial-"

# With more code pages, the few words in a table no longer tell them apart.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "utf_16_le", "utf_16_be", "cp1252", "gb18030"]


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a path to write to, and move it over `path` once the block succeeds.

    It lies in the same folder, since a rename is atomic only within one file system.
    """
    path = path.expanduser()
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{PARTIAL}{os.getpid()}-{path.name}")
    try:
        yield partial
        with partial.open("rb+") as written:
            os.fsync(written.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def require_writable(folder: Path) -> Path:
    """Refuse an `out` that cannot be written, before any slow work, and without making it.

    Returns the folder, or the nearest one above it that exists.
    """
    try:
        nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
        require(nearest.is_dir(), f"{nearest} is a file, not a folder. Choose another --out.")
        with TemporaryFile(dir=nearest):
            return nearest
    except OSError as error:
        why = error.strerror or error
        raise SofttapeError(f"Cannot write in {folder} ({why}). Choose another --out.") from error


def write_bytes(path: Path, content: bytes) -> None:
    with atomic(path) as partial:
        partial.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def file_digest(path: Path) -> bytes:
    with path.open("rb") as content:
        return hashlib.file_digest(content, "sha256").digest()


def read_text(path: Path, what: str) -> str:
    """Read a small file that the user typed, as an editor on any system may have saved it."""
    require(path.is_file(), f"No {what} at {path}.")
    return path.read_text(encoding_of(path.read_bytes()), "replace").removeprefix("\ufeff")


def encoding_of(content: bytes) -> str:
    """Name the encoding that fits these bytes best. UTF-8 fits best whenever it fits."""
    fitting = [m.encoding for m in from_bytes(content, cp_isolation=_ENCODINGS, threshold=3)]
    return "utf_8" if "utf_8" in fitting or not fitting else fitting[0]
