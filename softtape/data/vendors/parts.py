"""Rows that have been read, set aside until the calendar, the zone and the stamp are decided."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path

import numpy as np

from softtape.data.bars import VALUES
from softtape.io.spool import Columns, Spool, Ticket
from softtape.io.tables.times import DateOrder

ToUtc = Callable[[np.ndarray], np.ndarray]


class Rows(Spool):
    """The rows of all tables: a symbol's `code`, a `minute` from 1970, and values or NaN."""

    def __init__(self, folder: Path | None) -> None:
        types = {"code": np.uint32, "minute": np.int32} | dict.fromkeys(VALUES, np.float64)
        super().__init__(types, folder)
        self.codes: dict[str, int] = {}
        self.counts = np.zeros(0, np.int64)  # (code,) rows

    def code(self, symbol: str) -> int:
        return self.codes.setdefault(symbol, len(self.codes))

    def put(self, columns: Columns) -> Ticket:
        counts = np.bincount(columns["code"], minlength=len(self.codes))
        counts[: len(self.counts)] += self.counts
        self.counts = counts
        return super().put(columns)


@dataclass(kw_only=True, eq=False)
class Part:
    """One table's usable rows."""

    name: str
    layout: tuple[str, ...]  # parts with the same columns may pool their evidence
    rows: Rows
    in_utc: bool = False  # otherwise minutes are on the file's own clock
    zone: str | None = None  # the zone that the file names
    stamp_is_start: bool = False  # known from the format
    date_readings: list[Mapping[DateOrder, frozenset[date]]] = field(default_factory=list)
    span: tuple[int, int] = (2**31, 0)  # the first and last minutes
    _tickets: list[Ticket] = field(default_factory=list)
    _to_utc: ToUtc | None = None

    def __len__(self) -> int:
        return sum(ticket.rows for ticket in self._tickets)

    def add(self, block: Columns) -> None:
        self._tickets.append(self.rows.put(block))
        first, last = int(block["minute"].min()), int(block["minute"].max())
        self.span = min(self.span[0], first), max(self.span[1], last)

    def move_to_utc(self, to_utc: ToUtc) -> None:
        first, last = to_utc(np.array(self.span)).tolist()
        self.span, self.in_utc, self._to_utc = (first, last), True, to_utc

    def blocks(self, *names: str) -> Iterator[Columns]:
        """Yield each block's minutes, and the named columns."""
        for ticket in self._tickets:
            block = self.rows.get([ticket], ["minute", *names])
            yield block | {"minute": self._to_utc(block["minute"])} if self._to_utc else block

    def first_minutes(self) -> np.ndarray:
        """The distinct minutes of the first rows, in order."""
        return np.unique(next(self.blocks())["minute"][:100_000])

    def activity(self, most: int) -> tuple[np.ndarray, np.ndarray]:
        """Sample rows, and return their minutes and how busy each was by volume or price range.

        The square root keeps a few block trades from outweighing the shape of the day.
        """
        rows = self._sample(most, "volume")
        busy = np.nan_to_num(rows["volume"])
        if not busy.any():
            rows = self._sample(most, "high", "low", "close")
            busy = (rows["high"] - rows["low"]) / rows["close"]
        return rows["minute"], np.sqrt(busy) if busy.any() else np.ones(len(busy))

    def _sample(self, most: int, *names: str) -> Columns:
        size, start, picked = len(self), 0, []
        rng = np.random.default_rng(0)
        rows = np.sort(rng.integers(size, size=most)) if size > most else np.arange(size)
        for block in self.blocks(*names):
            end = start + len(block["minute"])
            here = rows[slice(*np.searchsorted(rows, [start, end]))] - start
            picked.append(taken(block, here))
            start = end
        return joined(picked)


def joined(blocks: list[Columns]) -> Columns:
    return {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}


def taken(block: Columns, rows: np.ndarray | slice) -> Columns:
    return {name: column[rows] for name, column in block.items()}


def by_layout(parts: list[Part]) -> list[list[Part]]:
    groups: dict[tuple[tuple[str, ...], bool], list[Part]] = {}
    for part in parts:
        groups.setdefault((part.layout, part.in_utc), []).append(part)
    return list(groups.values())
