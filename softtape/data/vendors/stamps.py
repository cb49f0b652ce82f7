"""Decide whether a vendor's time marks its bar's start or its end, from each session's edges."""

from typing import Literal, NamedTuple

import numpy as np

from softtape.data.calendars import Sessions
from softtape.data.vendors.parts import Part, Quality, by_layout
from softtape.errors import warn

Stamp = Literal["start", "end"]

# Each minute has a mark, and rows and volume are tallied by mark. `_RESUME` is the end of a break.
# The 30 minutes from `_AFTER_OPEN` on have a mark each, to show how often any bar is missing.
_ELSEWHERE, _RESUME, _AFTER_RESUME, _BEFORE_CLOSE, _CLOSE = range(5)
_BEFORE_OPEN, _OPEN, _AFTER_OPEN = range(5, 8)
_MARKS = _AFTER_OPEN + 30
_BY_GRID = "the first and last stamps of each session"
_BY_VOLUME = "the jump in volume at the open"
_BY_SILENCE = "the first stamp that has volume"


class _Verdict(NamedTuple):
    stamp: Stamp
    evidence: str


def decide_stamps(
    parts: list[Part], sessions: Sessions, given: Stamp | None, quality: Quality
) -> dict[Part, Stamp]:
    """Decide each part's stamp. A part with little evidence follows others with its columns."""
    stamps: dict[Part, Stamp] = {part: "start" for part in parts if part.stamp_is_start}
    if given:
        return dict.fromkeys(parts, given) | stamps
    origin, marks = _marks(sessions)
    unclear: list[Part] = []
    for group in by_layout([part for part in parts if part not in stamps]):
        tallies = [_tally(part, origin, marks) for part in group]
        pooled = _verdict(*np.sum(tallies, axis=0))
        for part, (rows, volumes) in zip(group, tallies, strict=True):
            own = _verdict(rows, volumes)
            thin = own is None or (own.evidence != _BY_GRID and rows[_AFTER_OPEN] < 2)
            verdict = (pooled or own) if thin else own
            if verdict is None or verdict.evidence == _BY_SILENCE:
                verdict = _by_span(part) or verdict
            stamps[part] = verdict.stamp if verdict else "start"
            unclear += [part] if verdict is None or verdict.evidence == _BY_SILENCE else []
            evidence = f"from {verdict.evidence}" if verdict else "assumed"
            quality.decide(f"Stamp: the bar's {stamps[part]}, {evidence}", "--stamp")
        if len({stamps[part] for part in group}) > 1:
            warn(
                "Some files seem to stamp a bar's start, and others with the same columns its "
                "end. If they all follow one rule, give --stamp."
            )
    if unclear:
        warn(
            f"Nothing in {unclear[0].name} shows whether a time is its bar's start or its end. "
            f"The {stamps[unclear[0]]} is assumed; give --stamp to be sure."
        )
    return stamps


def _by_span(part: Part) -> _Verdict | None:
    """Extended hours begin and end on the half hour too: 04:01 to 20:00 are end stamps."""
    first, last = part.span
    if first % 30 > 1 or (last + 1 - first) % 30:
        return None
    return _Verdict("end" if first % 30 else "start", "the file's first and last stamps")


def _marks(sessions: Sessions) -> tuple[int, np.ndarray]:
    """Return the first epoch minute, and the marks of all minutes from that one on."""
    starts, ends = sessions.stretches.T
    origin = starts.min() - 2
    marks = np.full(ends.max() + _MARKS - origin, _ELSEWHERE, np.int8)
    # A market that never closes has no edges to learn from.
    starts, ends = np.setdiff1d(starts, ends) - origin, np.setdiff1d(ends, starts) - origin
    opens = np.intersect1d(starts, sessions.edges[:, 0] - origin)
    marks[starts], marks[starts + 1] = _RESUME, _AFTER_RESUME
    marks[ends - 1], marks[ends] = _BEFORE_CLOSE, _CLOSE
    for mark in range(_BEFORE_OPEN, _MARKS):
        marks[opens + mark - _OPEN] = mark
    return origin, marks


def _tally(part: Part, origin: int, marks: np.ndarray) -> np.ndarray:
    """Count the rows and the volume at each mark."""
    tally = np.zeros((2, _MARKS))  # (rows/volume, mark)
    for block in part.blocks("volume"):
        found = marks.take(block["minute"] - origin, mode="clip")
        marked = np.flatnonzero(found)
        volumes = np.nan_to_num(block["volume"][marked])
        tally += [np.bincount(found[marked], weights, _MARKS) for weights in (None, volumes)]
    return tally


def _verdict(rows: np.ndarray, volumes: np.ndarray) -> _Verdict | None:
    # Start stamps never reach the close, and end stamps never fall on an open. The lunch break
    # counts too, which is what tells a Chinese day that has an extra row for its opening auction.
    opens_missing = rows[_AFTER_OPEN] - rows[_OPEN] + rows[_AFTER_RESUME] - rows[_RESUME]
    lean = opens_missing - (rows[_BEFORE_CLOSE] - rows[_CLOSE])
    ordinary = rows[_AFTER_OPEN:]
    noise = np.sqrt(np.mean(np.diff(ordinary) ** 2))
    if abs(lean) > max(0.75 * ordinary.mean(), 2.5 * noise):
        return _Verdict("end" if lean > 0 else "start", _BY_GRID)

    before, at, after = volumes[[_BEFORE_OPEN, _OPEN, _AFTER_OPEN]]
    if rows[_BEFORE_OPEN] and rows[_OPEN] and at == 0 < after:
        # Some vendors give the first bar no volume, so ask which stamp holds the last regular bar.
        if 5 * volumes[_CLOSE] < volumes[_BEFORE_CLOSE]:
            return _Verdict("start", "the drop in volume at the close")
        return _Verdict("end", _BY_SILENCE)
    if rows[_BEFORE_OPEN]:
        # Whichever stamp first holds the opening auction shows the larger jump.
        if after > 2 * at and after * before >= at * at:
            return _Verdict("end", _BY_VOLUME)
        return _Verdict("start", _BY_VOLUME) if at > 2 * before and 3 * at > after else None
    if at > after:
        return _Verdict("start", _BY_VOLUME)
    # Yahoo leaves the first bar's volume at zero, so a zero there is no evidence.
    quiet_open = 0 < 3 * at < after or (not rows[_OPEN] and lean > 0 and after > 0)
    return _Verdict("end", _BY_VOLUME) if quiet_open and rows[_CLOSE] else None
