"""Read minute bars from files or frames, as softtape stored them or as a vendor wrote them."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias, cast

import numpy as np
import polars as pl
import pyarrow.parquet as pq

from softtape import progress
from softtape.data.bars import (
    Bars,
    StoredBars,
    checked,
    open_stored,
    require_room,
    stored_header,
    stored_pieces,
)
from softtape.data.calendars import Sessions, calendar_name, sessions_around
from softtape.data.doubts import Inspection, renewed
from softtape.data.read_options import ReadOptions
from softtape.data.vendors.clocks import decide_date_order, infer_calendar, move_to_utc
from softtape.data.vendors.columns import is_header
from softtape.data.vendors.merging import Merger
from softtape.data.vendors.parts import Part, Quality, Rows
from softtape.data.vendors.rows import FRAME, NO_SYMBOL, NO_TIME, read_part
from softtape.data.vendors.stamps import decide_stamps
from softtape.data.vendors.symbols import warn_of_lookalikes
from softtape.errors import noting_warnings, require, warn
from softtape.io.tables.reader import Frame, SourceTable, frame_table, open_tables
from softtape.io.tables.sources import PACKED, find_files
from softtape.io.tables.times import zone_name

__all__ = ["BarsReader", "BarsSource", "ReadOptions", "open_bars", "read_bars"]

_SMALL_BYTES = 10**7
_MOST_WARNINGS = 10  # of those that reading gives, to keep as doubts
_Input: TypeAlias = Path | Frame | Bars
BarsSource: TypeAlias = str | os.PathLike[str] | _Input | Sequence[str | os.PathLike[str] | _Input]
"""A file, folder or glob, a pandas or polars frame, `Bars`, or a list of these."""


def read_bars(source: BarsSource, options: ReadOptions | None = None) -> Bars:
    """Read the bars of regular hours, and print on stderr what was decided and left out."""
    return _read_with_remarks(BarsReader(source, options or ReadOptions()))


def _read_with_remarks(reader: "BarsReader") -> Bars:
    bars, quality = reader.whole(), reader.quality
    if quality.files:
        counts = quality.rows() | quality.besides()
        summary = "; ".join(f"{count:,} {label}" for label, count in counts.items() if count)
        for line in (*quality.decisions(), f"Rows: {summary}."):
            progress.remark(line)
    return bars


def open_bars(source: BarsSource, options: ReadOptions | None = None) -> Bars | StoredBars:
    """Bars to build a panel from. A stored file stays on disk, which saves most of the memory."""
    reader = BarsReader(source, options or ReadOptions())
    if reader.stored_file is None:
        return _read_with_remarks(reader)
    bars = StoredBars(reader.stored_file)
    for doubt in bars.doubts:
        warn(doubt)
    return bars


class BarsReader:
    """Reads one source of bars, whole or in pieces, and warns of any signs that they are damaged.

    `quality` is complete once the last piece has been taken.
    """

    def __init__(self, source: BarsSource, options: ReadOptions) -> None:
        self.quality = Quality()
        self._inputs = _inputs(source)
        self._headers = [_stored_header(item) for item in self._inputs]
        stored = [header for header in self._headers if header]
        calendars = {header["calendar"] for header in stored}
        calendars |= {calendar_name(options.calendar)} if options.calendar else set()
        require(
            len(calendars) <= 1,
            "Stored bars keep their calendar, and these do not agree: "
            f"{', '.join(sorted(calendars))}. Read one exchange at a time, and stored bars "
            "without --calendar.",
        )
        self._as_stored = len(self._inputs) == len(stored) == 1 and options.symbol is None
        require(
            self._as_stored or not any(header.get("simulation") for header in stored),
            "Simulated bars are read on their own, and without --symbol.",
        )
        self._options = replace(
            options,
            calendar=next(iter(calendars), None),
            timezone=options.timezone and zone_name(options.timezone),
        )

    @property
    def stored_file(self) -> Path | None:
        """The source's path, if it is a single file of stored bars that needs no change."""
        return self._inputs[0] if self._as_stored and isinstance(self._inputs[0], Path) else None

    def whole(self) -> Bars:
        if self._as_stored:
            (item,) = self._inputs
            bars = checked(item) if isinstance(item, Bars) else open_stored(cast(Path, item))
            self.quality.kept = len(bars.frame)
            for doubt in bars.doubts:
                warn(doubt)
            return bars
        files = [item for item in self._inputs if isinstance(item, Path)]
        require_room(_estimate_rows(files), "or so rows of these files")
        pieces = list(self._merged(None, whole=True))
        return replace(pieces[-1], frame=pl.concat(piece.frame for piece in pieces))

    def pieces(self, scratch: Path) -> Iterator[Bars]:
        """Yield the bars in pieces of whole symbols, of which the last has all the doubts.

        Meanwhile the rows lie in temporary files in the folder `scratch`.
        """
        if not self._as_stored:
            yield from self._merged(scratch, whole=False)
        elif self.stored_file:
            for piece in stored_pieces(self.stored_file):
                self.quality.kept += len(piece.frame)
                yield piece
        else:
            yield self.whole()

    def _merged(self, scratch: Path | None, *, whole: bool) -> Iterator[Bars]:
        options = self._options
        from_frame = any(
            isinstance(item, Frame) or getattr(item, "from_frame", False) for item in self._inputs
        )
        with ExitStack() as spools:
            with noting_warnings() as warned:
                parts = self._parts_in_one_order(lambda: spools.enter_context(Rows(scratch)))
                sessions = _to_sessions(parts, options, self.quality)
                stamps = decide_stamps(parts, sessions, options.stamp, self.quality)
                rows = parts[0].rows
                symbols = [options.symbol.strip()] if options.symbol else list(rows.codes)
                merger = Merger(symbols, sessions, options, self.quality, scratch)
                count = spools.enter_context(merger).deal(stamps, rows.counts)
                rows.close()
            if whole:
                require_room(count, "bars")
            inspection, bars = Inspection(sessions.calendar), None
            for frame in merger.pieces():
                yield from [bars] if bars else []
                inspection.add(frame)
                bars = Bars(frame=frame, calendar=sessions.calendar, from_frame=from_frame)
        assert bars is not None
        stored = [doubt for header in self._headers if header for doubt in header.get("doubts", ())]
        found = renewed(stored, inspection.doubts())
        for doubt in found:
            warn(doubt)
        yield replace(bars, doubts=tuple(dict.fromkeys([*_at_most(warned), *found])))

    def _parts_in_one_order(self, new_rows: Callable[[], Rows]) -> list[Part]:
        """Read the tables. If some took the wrong order of day and month, read them all again."""
        options = self._options
        parts = self._parts(new_rows(), options)
        if options.date_order is None and (decided := decide_date_order(parts, options.calendar)):
            order, evidence = decided
            if any(next(iter(reading)) != order for p in parts for reading in p.date_readings):
                parts[0].rows.close()
                parts = self._parts(new_rows(), replace(options, date_order=order))
            self.quality.decide(f"Dates: {order}, as {evidence}", "--date_order", files=0)
        return parts

    def _parts(self, rows: Rows, options: ReadOptions) -> list[Part]:
        parts, inputs = [], self._inputs
        self.quality = quality = Quality()
        guesses: dict[str, str] = {}

        def note_guess(name: str, guess: str) -> None:
            """Report each guessed code page once, with a sample word from its first file."""
            first = guesses.setdefault(guess.partition(",")[0], guess)
            quality.decide(f"Text: {first}", "--encoding")

        for item, header in zip(inputs, self._headers, strict=True):
            own = replace(options, column_order=None) if header else options
            for table in _tables(item, options.encoding, note_guess, alone=len(inputs) == 1):
                quality.files += 1
                if part := read_part(table, own, rows, quality):
                    part.stamp_is_start |= bool(header)
                    parts.append(part)
        faults = "; ".join(f"{count:,} with {why}" for why, count in (+quality.unusable).items())
        where = str(inputs[0]) if isinstance(inputs[0], Path) else FRAME.lower()
        where += f" or the {len(inputs) - 1:,} other files" if len(inputs) > 1 else ""
        require(parts, f"No usable bar in {where}: {faults or 'no row has a time and a price'}.")
        require(
            options.symbol is None or len(rows.codes) == 1,
            f"--symbol names one stock, and the bars hold {len(rows.codes):,}. Leave it out.",
        )
        # A price is often missing where nothing traded, but a symbol or a time should never be.
        if quality.unusable[NO_SYMBOL] + quality.unusable[NO_TIME] > sum(map(len, parts)) / 100:
            warn(f"Many rows of {where} are left out as unusable: {faults}.")
        warn_of_lookalikes(rows.codes)
        return parts


def _inputs(source: BarsSource) -> list[_Input]:
    """The files, each once, and the frames, in the order in which they were given."""
    listed = isinstance(source, Sequence | Set | Iterator) and not isinstance(source, str | bytes)
    items: list[Any] = list(cast(Any, source)) if listed else [source]
    require(items, "No file was named.")
    inputs: dict[Path | int, _Input] = {}
    for place, item in enumerate(items):
        if isinstance(item, str | os.PathLike):
            inputs |= {file.resolve(): file for file in find_files(item)}
            continue
        require(
            isinstance(item, Frame | Bars),
            "Bars must be given as a path, a pandas or polars DataFrame, Bars, or a list of "
            f"these, not as {type(item).__name__}.",
        )
        inputs[place] = item
    return list(inputs.values())


def _stored_header(item: _Input) -> dict[str, Any] | None:
    if isinstance(item, Bars):
        return {"calendar": item.calendar, "simulation": item.simulation, "doubts": item.doubts}
    return stored_header(item) if isinstance(item, Path) else None


def _estimate_rows(files: list[Path]) -> int:
    """Guess how many rows the files hold, from their sizes and the largest one's beginning."""
    sizes = {file: file.stat().st_size for file in files}
    if sum(sizes.values()) < _SMALL_BYTES:
        return 0
    largest = max(files, key=sizes.__getitem__)
    with largest.open("rb") as file:
        head = file.read(1 << 20)
    # A packed row takes under 30 bytes, so this guess is low, and refuses nothing that would fit.
    per_byte = max(head.count(b"\n") / len(head), 1 / 30 if largest.suffix in PACKED else 0)
    if head.startswith(b"PAR1"):
        with suppress(OSError, ValueError):  # Reading it will say what is wrong.
            per_byte = pq.read_metadata(largest).num_rows / sizes[largest]
    return int(float(f"{per_byte * sum(sizes.values()):.2g}"))


def _tables(
    item: _Input, encoding: str | None, on_guess: Callable[[str, str], None], *, alone: bool
) -> Iterable[SourceTable]:
    if isinstance(item, Path):
        return open_tables(item, is_header, alone=alone, encoding=encoding, on_guess=on_guess)
    return [frame_table(item.frame if isinstance(item, Bars) else item, FRAME)]


def _to_sessions(parts: list[Part], options: ReadOptions, quality: Quality) -> Sessions:
    """Find the sessions that the parts lie in, and put the parts' times in UTC."""
    calendar = options.calendar or infer_calendar(parts, options.timezone, quality)
    spans = np.array([part.span for part in parts])
    sessions = sessions_around(calendar, spans.min(), spans.max())
    require(
        len(sessions), f"{calendar} is closed on the dates in {parts[0].name}. Check --calendar."
    )
    move_to_utc(parts, sessions, options, quality)
    return sessions


def _at_most(warned: list[str]) -> list[str]:
    """Keep the first and last few warnings, since a folder may give one for each of its files."""
    distinct = list(dict.fromkeys(warned))
    if len(distinct) <= _MOST_WARNINGS:
        return distinct
    # The warnings that concern all the files come last.
    first, last = distinct[: _MOST_WARNINGS // 2], distinct[-_MOST_WARNINGS // 2 :]
    return [*first, f"Reading gave {len(distinct) - _MOST_WARNINGS:,} more warnings.", *last]
