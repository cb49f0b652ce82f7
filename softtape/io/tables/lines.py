"""Cut a byte stream into blocks of whole UTF-8 lines, whatever its encoding and line ends."""

import codecs
import re
from collections.abc import Iterator

from softtape.errors import require
from softtape.io.tables.sources import Source

MAX_LINE_BYTES = 10**6
BLOCK_BYTES = 1 << 23

_WIDE_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x19]")
_CHINESE_WORD = re.compile(rb"[\x81-\xfe]{4}")


def line_blocks(source: Source) -> Iterator[bytes]:
    """Blocks that end with a line, outside quotes. Only the last may lack its line end."""
    rest = b""
    for place, chunk in enumerate(_chunks(source)):
        if place == 0:
            head = chunk[:4096]
            require(
                len(_CONTROL.findall(head)) <= 1 + len(head) // 100,
                f"{source.name} is neither text nor Parquet. Save it as CSV or Parquet.",
            )
        block = rest + chunk
        _check_line_lengths(block, source.name)
        end = _last_line_end(block) if len(chunk) >= BLOCK_BYTES // 4 else 0
        if end:
            yield _plain(block[:end])
        rest = block[end:]
    if rest:
        yield _plain(rest)


def _chunks(source: Source) -> Iterator[bytes]:
    """The stream, with UTF-16 and UTF-32 turned into UTF-8 so that a byte can be a line end."""
    encoding = _wide_encoding(source.stream.peek(256)[:256])
    decoder = codecs.getincrementaldecoder(encoding)("replace") if encoding else None
    while chunk := source.stream.read(BLOCK_BYTES):
        yield decoder.decode(chunk).encode() if decoder else chunk


def _wide_encoding(head: bytes) -> str | None:
    for mark, encoding in _WIDE_MARKS.items():
        if head.startswith(mark):
            return encoding
    for encoding, high_bytes in (("utf-16-le", head[1::2]), ("utf-16-be", head[::2])):
        if high_bytes.count(0) > max(2, 0.7 * len(high_bytes)):
            return encoding
    return None


def _check_line_lengths(block: bytes, name: str) -> None:
    start = 0
    while len(block) - start > MAX_LINE_BYTES:
        end = start + MAX_LINE_BYTES + 1
        found = block.rfind(b"\n", start, end) + 1 or block.rfind(b"\r", start, end) + 1
        require(
            found,
            f"{name} has a line beyond the limit of {MAX_LINE_BYTES / 1e6:g} MB, so it is not a "
            "table of one row a line. Save it as CSV or Parquet.",
        )
        start = found


def _last_line_end(block: bytes) -> int:
    line_end = b"\n" if b"\n" in block else b"\r"
    last = end = block.rfind(line_end) + 1
    quotes = block.count(b'"', 0, end) if b'"' in block else 0
    while quotes % 2:
        earlier = block.rfind(line_end, 0, end - 1) + 1
        if not earlier or last - earlier > MAX_LINE_BYTES:
            return last  # a stray quote, not a cell of several lines
        quotes, end = quotes - block.count(b'"', earlier, end), earlier
    return end


def _plain(block: bytes) -> bytes:
    if not block.isascii():
        block = _decoded(block).replace("\ufeff", "").encode()
    if b"\r" in block:
        block = block.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return block


def _decoded(block: bytes) -> str:
    """UTF-8 if it is, else what Windows writes in China or in the West."""
    for encoding in ("utf-8", "gb18030") if _CHINESE_WORD.search(block) else ("utf-8",):
        try:
            return codecs.getincrementaldecoder(encoding)().decode(block)
        except UnicodeDecodeError:
            continue
    return block.decode("cp1252", "replace")
