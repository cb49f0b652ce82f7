"""Refuse work that would not fit in memory before it starts, or set its arrays aside on disk."""

import io
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from tempfile import SpooledTemporaryFile, gettempdir
from typing import NamedTuple, Self

import numpy as np
import psutil

from softtape.errors import SofttapeError, require

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")
SPOOL_BYTES = 1 << 26  # A spool that holds less than this never reaches the disk.

Arrays = dict[str, np.ndarray]


def free_bytes() -> int:
    """The memory that is free now, with swap, or a container's limit if that is lower."""
    free = psutil.virtual_memory().available + psutil.swap_memory().free
    with suppress(OSError, ValueError):  # There is no such file, or it says "max".
        return min(free, int(_CONTAINER_LIMIT.read_text()))
    return free


def require_memory(need_bytes: float, work: str, remedy: str) -> None:
    """Refuse work that needs more than is free. The message is "`work` needs ... `remedy`"."""
    free = free_bytes()
    require(
        need_bytes <= free,
        f"{work} needs about {need_bytes / 1e9:.3g} GB of memory, and {free / 1e9:.3g} GB is free. "
        + remedy,
    )


class Ticket(NamedTuple):
    """Where a spool holds columns of equal length, one after another."""

    start: int
    rows: int


class Spool:
    """Holds blocks whose columns have the same names and types, in a temporary file in `folder`.

    The file has no name, so even a kill leaves nothing behind. Unlike a batch of Arrow IPC, a block
    gives up one column without the others being read, which keeps ingest's several passes cheap.
    """

    def __init__(self, types: Mapping[str, type], folder: Path | None = None) -> None:
        self._types = {name: np.dtype(kind) for name, kind in types.items()}
        self._folder = None if folder is None else str(folder)
        self._file = SpooledTemporaryFile(SPOOL_BYTES, dir=self._folder)  # noqa: SIM115

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        self._file.close()

    def put(self, columns: Arrays) -> Ticket:
        ticket = Ticket(self._file.seek(0, io.SEEK_END), len(next(iter(columns.values()))))
        try:
            for name, kind in self._types.items():
                self._file.write(np.ascontiguousarray(columns[name], kind).data)
            self._file.flush()
        except OSError as error:
            raise SofttapeError(
                f"Cannot save temporary data in {self._folder or gettempdir()} ({error.strerror}). "
                f"Make room there, or choose another {'--out' if self._folder else 'TMPDIR'}."
            ) from error
        return ticket

    def get(self, tickets: list[Ticket], names: Iterable[str] | None = None) -> Arrays:
        """Return these blocks, joined in order: all their columns, or those named."""
        total = sum(ticket.rows for ticket in tickets)
        columns = {name: np.empty(total, self._types[name]) for name in names or self._types}
        row = 0
        for start, rows in tickets:
            for name, kind in self._types.items():
                if name in columns:
                    self._file.seek(start)
                    self._file.readinto(columns[name][row : row + rows].view(np.uint8).data)
                start += rows * kind.itemsize
            row += rows
        return columns
