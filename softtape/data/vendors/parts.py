"""Rows that wait until their calendar, zone and stamp are decided, and a report on all rows."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path

import numpy as np

from softtape.data.bars import VALUES
from softtape.io.memory import Arrays, Spool, Ticket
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

    def put(self, columns: Arrays) -> Ticket:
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
    stamp_is_start: bool = False  # whether the vendor's format is known to stamp a bar's start
    date_readings: list[Mapping[DateOrder, frozenset[date]]] = field(default_factory=list)
    span: tuple[int, int] = (2**31, 0)  # the first and last minutes
    _tickets: list[Ticket] = field(default_factory=list)
    _to_utc: ToUtc | None = None

    def __len__(self) -> int:
        return sum(ticket.rows for ticket in self._tickets)

    def add(self, block: Arrays) -> None:
        self._tickets.append(self.rows.put(block))
        first, last = int(block["minute"].min()), int(block["minute"].max())
        self.span = min(self.span[0], first), max(self.span[1], last)

    def move_to_utc(self, to_utc: ToUtc) -> None:
        first, last = to_utc(np.array(self.span)).tolist()
        self.span, self.in_utc, self._to_utc = (first, last), True, to_utc

    def blocks(self, *names: str) -> Iterator[Arrays]:
        """Yield each block's minutes, and the named columns."""
        for ticket in self._tickets:
            block = self.rows.get([ticket], ["minute", *names])
            yield block | {"minute": self._to_utc(block["minute"])} if self._to_utc else block

    def first_minutes(self) -> np.ndarray:
        """The distinct minutes of the first rows, in order."""
        return np.unique(next(self.blocks())["minute"][:100_000])

    def activity(self, most: int) -> tuple[np.ndarray, np.ndarray]:
        """Sample at most this many rows, and return their minutes and their `busyness`."""
        rows = self._sample(most, "volume")
        if not (rows["volume"] > 0).any():
            rows = self._sample(most, *VALUES)
        busy = busyness(rows)
        return rows["minute"], busy if busy.any() else np.ones(len(busy))

    def _sample(self, most: int, *names: str) -> Arrays:
        size, start, picked = len(self), 0, []
        rng = np.random.default_rng(0)
        rows = np.sort(rng.integers(size, size=most)) if size > most else np.arange(size)
        for block in self.blocks(*names):
            end = start + len(block["minute"])
            here = rows[slice(*np.searchsorted(rows, [start, end]))] - start
            picked.append(taken(block, here))
            start = end
        return joined(picked)


def busyness(block: Arrays) -> np.ndarray:
    """How busy each bar was: the root of its volume or, if none has any, of its relative range.

    The square root keeps a few block trades from outweighing the shape of the day.
    """
    busy = np.fmax(block["volume"], 0)  # An unknown volume is NaN.
    return np.sqrt(busy if busy.any() else (block["high"] - block["low"]) / block["close"])


def joined(blocks: list[Arrays]) -> Arrays:
    return {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}


def taken(block: Arrays, rows: np.ndarray | slice) -> Arrays:
    return {name: column[rows] for name, column in block.items()}


def by_layout(parts: list[Part]) -> list[list[Part]]:
    groups: dict[tuple[tuple[str, ...], bool], list[Part]] = {}
    for part in parts:
        groups.setdefault((part.layout, part.in_utc), []).append(part)
    return list(groups.values())


@dataclass(kw_only=True)
class Quality:
    """What the reader decided, and what became of every row."""

    kept: int = 0
    outside_hours: int = 0
    duplicates: int = 0
    revised: int = 0  # left out for another bar of the same symbol and minute
    unusable: Counter[str] = field(default_factory=Counter)  # reason -> rows
    repaired: int = 0  # among the kept
    text_lines: int = 0  # not rows: footers, totals and repeated headers
    files: int = 0
    _decisions: Counter[tuple[str, str | None]] = field(default_factory=Counter)

    def decide(self, decision: str, flag: str | None = None, *, files: int = 1) -> None:
        """Note a decision about one file, or with `files=0` about them all."""
        self._decisions[decision, flag] += files

    def decisions(self) -> list[str]:
        return [
            decision
            + (f" ({files:,} of {self.files:,} files)" if 0 < files < self.files else "")
            + (f". {flag} overrides." if flag else ".")
            for (decision, flag), files in self._decisions.items()
        ]

    def rows(self) -> dict[str, int]:
        """Count every row that was read, once, by what became of it."""
        reasons = {f"unusable: {reason}": rows for reason, rows in self.unusable.items() if rows}
        return {
            "kept": self.kept,
            "outside hours": self.outside_hours,
            "exact duplicate": self.duplicates,
            **({"revised": self.revised} if self.revised else {}),
            **(reasons or {"unusable": 0}),
        }

    def besides(self) -> dict[str, int]:
        """Count the repairs and skipped lines, which do not add to the rows."""
        counts = {
            "zero or missing opens repaired": self.repaired,
            "text lines skipped": self.text_lines,
        }
        return {label: count for label, count in counts.items() if count}
