"""Merge the parts into sorted bars of regular hours, a few symbols at a time.

The rows are first dealt out to pieces of whole symbols on disk. Memory then holds one piece.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path

import numpy as np
import polars as pl

from softtape.data.bars import PIECE_ROWS, VALUES, piece_numbers
from softtape.data.calendars import MINUTE_US, Sessions
from softtape.data.read_options import ReadOptions
from softtape.data.vendors.outside_hours import OutsideHours
from softtape.data.vendors.parts import Part, Quality, busyness, joined, taken
from softtape.data.vendors.stamps import Stamp
from softtape.errors import SofttapeError, require
from softtape.io.memory import Arrays, Spool, Ticket, require_memory

_MINUTE_BITS = 32  # a key is a symbol's rank, then an epoch minute
_MINUTE = (1 << _MINUTE_BITS) - 1
_AUCTION_MINUTES = 10  # a row this soon before the open gives the price at the open
_BEFORE_OPEN = -1  # stands in such a row's `part` column, in place of its file's number
_MERGING_BYTES = 250  # for each row of a piece


class Merger(Spool):
    """Sorts rows on disk. `deal` the parts' rows out, and then take the `pieces`.

    A symbol's place in `symbols` is the `code` that its rows carry.
    """

    def __init__(
        self,
        symbols: list[str],
        sessions: Sessions,
        options: ReadOptions,
        quality: Quality,
        folder: Path | None,
    ) -> None:
        types = {"key": np.int64, "part": np.int32} | dict.fromkeys(VALUES, np.float64)
        super().__init__(types, folder)
        names = pl.Series(symbols, dtype=pl.String)
        self._ranks = names.rank("ordinal").cast(pl.Int64).to_numpy() - 1
        self._names = names.sort().cast(pl.Categorical)
        self._sessions, self._options, self._quality = sessions, options, quality
        self._files: list[str] = []
        self._tickets: dict[int, list[Ticket]] = {}  # by piece

    def deal(self, stamps: dict[Part, Stamp], counts: np.ndarray) -> int:
        """Spool the rows in regular hours, and count them. `counts` has each symbol's rows."""
        by_rank = np.bincount(self._ranks[: len(counts)], counts, len(self._ranks))
        largest = f"Sorting the {by_rank.max():,.0f} rows of {self._names[int(by_rank.argmax())]}"
        require_memory(_MERGING_BYTES * by_rank.max(), largest, "Give fewer dates at a time.")
        piece_of, waiting = piece_numbers(by_rank, PIECE_ROWS), []
        tally = OutsideHours(self._sessions, [part.span for part in stamps])
        with ThreadPoolExecutor(1) as beside:
            writing = beside.submit(self._set_aside, [], piece_of)
            for block in self._in_hours(stamps, tally):
                waiting.append(block)
                if sum(len(block["key"]) for block in waiting) >= PIECE_ROWS or len(waiting) > 500:
                    writing.result()
                    writing, waiting = beside.submit(self._set_aside, waiting, piece_of), []
            writing.result()
        self._set_aside(waiting, piece_of)
        self._quality.outside_hours = tally.outside
        require(
            tally.inside,
            f"None of the {tally.outside:,} bars lies in the regular hours of "
            f"{self._sessions.calendar}. Check --calendar and --timezone.",
        )
        tally.check(guessed=self._options.calendar is None)
        return tally.inside

    def pieces(self) -> Iterator[pl.DataFrame]:
        """Yield the bars in order, without duplicates and with their opens repaired."""
        for _, tickets in sorted(self._tickets.items()):
            rows = self.get(tickets)
            if (np.diff(rows["key"]) < 0).any():
                rows = taken(rows, np.argsort(rows["key"], kind="stable"))
            early = rows["part"] == _BEFORE_OPEN
            before, rows = taken(rows, early), taken(rows, ~early) if early.any() else rows
            if len(rows["key"]):
                rows = self._without_repeats(rows)
                self._repair_opens(rows, before)
                self._quality.kept += len(rows["key"])
                values = (pl.Series(name, rows[name], nan_to_null=True) for name in VALUES)
                yield self._labels(rows["key"]).hstack([*values])

    def _in_hours(self, stamps: dict[Part, Stamp], tally: OutsideHours) -> Iterator[Arrays]:
        for number, (part, stamp) in enumerate(stamps.items()):
            self._files.append(part.name)
            for block in part.blocks("code", *VALUES):
                starts = block.pop("minute") - int(stamp == "end")
                session = self._sessions.session_of(starts)
                inside = session >= 0
                tally.add(starts, session, busyness(block))
                block["key"] = (self._ranks[block.pop("code")] << _MINUTE_BITS) + starts
                block["part"] = np.where(inside, np.int32(number), np.int32(_BEFORE_OPEN))
                if not inside.all():
                    soon = self._sessions.session_of(starts + _AUCTION_MINUTES) >= 0
                    block = taken(block, inside | soon)
                yield block

    def _set_aside(self, waiting: list[Arrays], piece_of: np.ndarray) -> None:
        if not waiting:
            return
        rows = joined(waiting)
        waiting.clear()
        pieces = piece_of[rows["key"] >> _MINUTE_BITS]
        if (np.diff(pieces) < 0).any():
            order = np.argsort(pieces, kind="stable")
            rows, pieces = taken(rows, order), pieces[order]
        edges = np.flatnonzero(np.diff(pieces, prepend=-1, append=-1))
        for start, end in pairwise(edges):
            ticket = self.put(taken(rows, slice(start, end)))
            self._tickets.setdefault(int(pieces[start]), []).append(ticket)

    def _labels(self, keys: np.ndarray) -> pl.DataFrame:
        instants = pl.Series((keys & _MINUTE) * MINUTE_US).cast(pl.Datetime("us", "UTC"))
        symbols = self._names.gather(keys >> _MINUTE_BITS)
        times = instants.dt.convert_time_zone(self._sessions.timezone)
        return pl.DataFrame({"symbol": symbols, "timestamp": times})

    def _without_repeats(self, rows: Arrays) -> Arrays:
        """Keep one row for each symbol and minute. Repeats lie in the order of reading."""
        repeats = np.flatnonzero(np.diff(rows["key"]) == 0) + 1
        if not len(repeats):
            return rows
        earlier, later = taken(rows, repeats - 1), taken(rows, repeats)
        differs = {
            name: ~np.isclose(earlier[name], later[name], rtol=0, atol=0, equal_nan=True)
            for name in ("close", *VALUES)
        }
        revised = np.flatnonzero(np.any([*differs.values()], axis=0))
        if len(revised) and self._options.on_conflict == "refuse":
            name = next(name for name in differs if differs[name][revised[0]])
            raise self._conflict(name, taken(earlier, revised), taken(later, revised))
        self._quality.revised += len(revised)
        self._quality.duplicates += len(repeats) - len(revised)
        kept = np.ones(len(rows["key"]), bool)
        kept[repeats - (self._options.on_conflict == "last")] = False
        return taken(rows, kept)

    def _conflict(self, name: str, earlier: Arrays, later: Arrays) -> SofttapeError:
        symbol, start = self._labels(later["key"][:1]).row(0)
        ranks = later["key"] >> _MINUTE_BITS
        one, other = (f"{r[name][0]} in {self._files[r['part'][0]]}" for r in (earlier, later))
        return SofttapeError(
            f"Conflicting duplicates: {symbol} has two bars that start at {start:%Y-%m-%d %H:%M}, "
            f"with {name} {one} and {other} ({(ranks == ranks[0]).sum():,} such for {symbol}). If "
            "the vendor revised them, give --on_conflict last to keep what is read last. If they "
            "are different stocks, give them a symbol column or files named after them."
        )

    def _repair_opens(self, rows: Arrays, before: Arrays) -> None:
        """A zero or missing open becomes the price before it, or else its close, within its bar."""
        bad = np.flatnonzero(~(rows["open"] > 0))
        self._quality.repaired += len(bad)
        keys, last = rows["key"][bad], np.maximum(bad - 1, 0)
        gaps, opens = keys - rows["key"][last], rows["close"][bad]
        now, then = keys & _MINUTE, rows["key"][last] & _MINUTE
        places, sessions = self._sessions.place_of, self._sessions.session_of
        same_day = (gaps < 1440) & (sessions(now) == sessions(then))
        follows = (gaps == 1) | (same_day & (places(now) - places(then) == 1))  # or across a break
        if len(before["key"]):
            auction = np.searchsorted(before["key"], keys) - 1
            age = keys - before["key"][auction]
            opening = (auction >= 0) & (age <= _AUCTION_MINUTES) & (places(now) == 0)
            opens = np.where(opening, before["close"][auction], opens)
        opens = np.where(follows, rows["close"][last], opens)
        rows["open"][bad] = opens.clip(rows["low"][bad], rows["high"][bad])
