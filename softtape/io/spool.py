"""Set arrays aside in a temporary file that has no name, so that even a kill leaves nothing."""

import io
from collections.abc import Iterable, Mapping
from pathlib import Path
from tempfile import SpooledTemporaryFile, gettempdir
from typing import NamedTuple, Self

import numpy as np

from softtape.errors import SofttapeError

MEMORY_BYTES = 1 << 26  # less than this never reaches the disk

Columns = dict[str, np.ndarray]


class Ticket(NamedTuple):
    """Where a spool holds columns of equal length, one after another."""

    start: int
    rows: int


class Spool:
    """Holds blocks whose columns have the same names and types. `folder` is where the file lies."""

    def __init__(self, types: Mapping[str, type], folder: Path | None = None) -> None:
        self._types = {name: np.dtype(kind) for name, kind in types.items()}
        self._folder = None if folder is None else str(folder)
        self._file = SpooledTemporaryFile(MEMORY_BYTES, dir=self._folder)  # noqa: SIM115

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        self._file.close()

    def put(self, columns: Columns) -> Ticket:
        ticket = Ticket(self._file.seek(0, io.SEEK_END), len(next(iter(columns.values()))))
        try:
            for name, kind in self._types.items():
                self._file.write(np.ascontiguousarray(columns[name], kind).data)
            self._file.flush()
        except OSError as error:
            raise SofttapeError(
                f"Cannot set the rows aside in {self._folder or gettempdir()} ({error.strerror}). "
                f"Make room there, or choose another {'--out' if self._folder else 'TMPDIR'}."
            ) from error
        return ticket

    def get(self, tickets: list[Ticket], names: Iterable[str] | None = None) -> Columns:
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
