"""Write files so that they appear whole or not at all, and read text in any usual encoding."""

import errno
import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile

from charset_normalizer import from_bytes

from softtape.errors import SofttapeError, require
from softtape.progress import remark

PARTIAL = ".partial-"

_UNICODE = ["utf_8", "utf_16", "utf_32"]
_UNMARKED = ["utf_16_le", "utf_16_be"]  # no byte order mark, so known by their zero bytes
# The commonest code pages of Windows. A table has too few words to tell more of them apart: given
# a longer list, charset_normalizer often reads French as Czech, and Russian as Greek.
_CODE_PAGES = ["cp1251", "cp1252", "cp932", "cp949", "cp950", "gb18030"]


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a path to write to, and move it over `path` once the block succeeds.

    Both lie in the same folder, since a rename is atomic only within one file system.
    """
    path = path.expanduser()
    partial = path.with_name(f"{PARTIAL}{os.getpid()}-{path.name}")
    with naming_a_full_disk(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield partial
            with partial.open("rb+") as written:
                os.fsync(written.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


@contextmanager
def naming_a_full_disk(path: Path | None = None) -> Iterator[None]:
    """Report a full disk clearly. The error's text is matched, as its type varies by library."""
    try:
        yield
    except Exception as error:
        full = (os.strerror(code) for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG))
        if isinstance(error, SofttapeError) or not any(words in str(error) for words in full):
            raise
        raise SofttapeError(
            f"There is no room to write {path or 'a file'}: the disk or your quota is full. What "
            "was saved before is intact. Free some space, and run the same command again."
        ) from error


def require_writable(folder: Path) -> Path:
    """Refuse an output folder that cannot be written, without creating it. Call before slow work.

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


def read_text(path: Path, what: str, encoding: str | None = None) -> str:
    """Read a small file that the user typed, in `encoding` or else as told from its bytes.

    Valid UTF-8 is always read as that, since `--encoding` may be meant for the bars alone.
    """
    require(path.is_file(), f"No {what} at {path}.")
    found, guess = detect_encoding(content := path.read_bytes())
    is_utf8 = found == "utf_8" and content.decode(errors="ignore").encode() == content
    if guess and encoding is None:
        remark_on_guess(str(path), guess, has_flag=False)
    encoding = found if is_utf8 or encoding is None else encoding
    with naming_encoding(str(path), encoding):
        return path.read_text(encoding).removeprefix("\ufeff")


def detect_encoding(content: bytes) -> tuple[str, str | None]:
    """Return the encoding that fits best and, if it is a code page, a clause that names it.

    A code page is a guess, so the clause quotes a word by which the user can check it.
    """
    candidates = _UNICODE + (_UNMARKED if b"\0" in content else _CODE_PAGES)
    matches = from_bytes(content, cp_isolation=candidates, threshold=3)
    # Valid UTF-8 is no accident, even where its few words look more like another encoding's.
    encoding = next((m.encoding for m in matches if m.encoding == "utf_8"), None)
    encoding = encoding or next((m.encoding for m in matches), "utf_8")
    if encoding.startswith("utf"):
        return encoding, None
    word = re.search(r"[A-Za-z]{0,12}[^\x00-\x7f]\w{0,12}", content.decode(encoding, "replace"))
    return encoding, f"read as {encoding}" + (f", which gives {word[0]!r}" if word else "")


def remark_on_guess(name: str, guess: str, *, has_flag: bool = True) -> None:
    remedy = "save it as UTF-8 or give --encoding" if has_flag else "save it as UTF-8"
    remark(f"{name} is {guess}. If that is wrong, {remedy}.")


def check_encoding(encoding: str) -> None:
    try:
        "".encode(encoding)
    except (LookupError, ValueError):
        raise SofttapeError(
            f"No encoding {encoding!r}. Give --encoding a name such as utf-8, cp1251, gbk, big5 "
            "or shift_jis."
        ) from None


@contextmanager
def naming_encoding(name: str, encoding: str) -> Iterator[None]:
    """Refuse bytes that the encoding lacks. Replacing them could make two names into one."""
    check_encoding(encoding)
    try:
        yield
    except UnicodeError as error:
        raise SofttapeError(
            f"{name} is not all {encoding} text ({getattr(error, 'reason', error)}). Save it as "
            "UTF-8, or give --encoding."
        ) from error
