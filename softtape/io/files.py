"""Write files so that they appear whole or not at all, and read text in any usual encoding."""

import codecs
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from charset_normalizer import from_bytes

from softtape.errors import require

PARTIAL = ".partial-"

# A table has so few words that several encodings fit them about equally well. Each has a handicap,
# added to charset_normalizer's measure of mess, so that a near tie goes to the commoner one.
_HANDICAPS = {"cp1252": 0.0, "gb18030": 0.45, "cp950": 0.5, "cp1251": 0.6, "cp932": 0.6}
_WIDE = ["utf_16", "utf_32", "utf_16_le", "utf_16_be"]


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a path to write to, and move it over `path` once the block succeeds.

    It lies in the same folder, since a rename is atomic only within one file system.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{PARTIAL}{os.getpid()}-{path.name}")
    try:
        yield partial
        with partial.open("rb+") as written:
            os.fsync(written.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    with atomic(path) as partial:
        partial.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def read_text(path: Path, what: str) -> str:
    """Read a small file that the user typed, as an editor on any system may have saved it."""
    require(path.is_file(), f"No {what} at {path}.")
    content = path.read_bytes()
    return path.read_text(wide_encoding(content) or encoding_of(content), "replace")


def wide_encoding(content: bytes) -> str | None:
    """Name the form of UTF-16 or UTF-32 that these bytes begin in, if they do."""
    marked = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    if marked or content[:256].count(0) > len(content[:256]) / 3:
        for end in (256, 254):  # one of these ends between two characters
            if match := from_bytes(content[:end], cp_isolation=_WIDE, threshold=9).best():
                return match.encoding
    return None


def encoding_of(content: bytes, usual: str = "utf-8-sig") -> str:
    """Name `usual` if it fits these bytes, and otherwise the Windows code page that fits best."""
    try:
        codecs.getincrementaldecoder(usual)().decode(content)
    except UnicodeDecodeError:
        # Numbers would drown the evidence, so only words beyond ASCII are shown, and repeatedly.
        words = [w for w in dict.fromkeys(re.split(rb"[\0-/:;]+", content)) if not w.isascii()]
        text = b" ".join(words[:200]) + b" "
        text *= 1 + 512 // len(text)
        matches = from_bytes(text, 1, len(text), threshold=9, cp_isolation=[*_HANDICAPS])
        mess = {name: match.chaos for match in matches for name in match.could_be_from_charset}
        return min(_HANDICAPS, key=lambda name: mess.get(name, 9) + _HANDICAPS[name])
    return usual
