"""Look for signs that bars are damaged. Each kind that is found gives one sentence."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from datetime import date
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl

from softtape.data.calendars import Sessions, epoch_minutes, first_guessed_date, sessions_around
from softtape.data.panel import CLOSE, Panel
from softtape.errors import warn
from softtape.notes import Note

SPLIT_RATIO = 1.4  # just short of three for two
TICK_RATIO = 1.1
_EXAMPLES, _DATES_NAMED = 3, 10
_DAY = 1440
_CUMULATIVE = "Stock-days on which the volume seems cumulative, as it rises and never falls"
_FILLED = "Minutes in which the price moves without any volume"
_MOST_FILLED = 0.01  # of all minutes are tolerated, since vendors lose the odd minute's volume
_DAYS_AT_ONCE = 4096

# For finding shifted days.
_STEP = 30  # minutes
_QUIET = 0.4  # of the usual square root of volume, so about a sixth of the usual volume
_DENSE = 0.8  # the least share of minutes with a bar, once the true session has begun
# The minutes that are compared on the quiet and the busy side of a step in volume. The quiet side
# is longer, because large trades are reported just after a close.
_BEFORE, _AFTER = 15, 5


def _jumps() -> dict[str, pl.Expr]:
    close, before = pl.col("close"), pl.col("close").shift()
    ratio = pl.max_horizontal(close / before, before / close)
    same_stock = pl.col("symbol") == pl.col("symbol").shift()
    overnight = pl.col("timestamp").diff() > pl.duration(hours=4)
    body = pl.col("open", "close")
    return {
        f"Bars that close over {SPLIT_RATIO:g} times higher or lower than the day before, as after "
        "an unadjusted split": same_stock & overnight & (ratio > SPLIT_RATIO),
        f"Bars that move by over {TICK_RATIO - 1:.0%} within a minute, as a bad tick does": (
            (same_stock & ~overnight & (ratio > TICK_RATIO))
            | (pl.col("high") > TICK_RATIO * pl.col("low"))
        ),
        "Bars that have an open or close outside their high and low": (
            (pl.max_horizontal(body) > 1.0001 * pl.col("high"))
            | (pl.min_horizontal(body) < 0.9999 * pl.col("low"))
        ),
    }


class Inspection:
    """Collects signs of damage. `add` sorted bars in pieces of whole symbols, then get `doubts`."""

    def __init__(self, calendar: str) -> None:
        self._calendar = calendar
        self._counts: Counter[str] = Counter()
        self._examples: dict[str, list[str]] = defaultdict(list)
        self._shifts: list[tuple[np.datetime64, str, int]] = []  # date, symbol, minutes late
        self._seen = np.zeros(_DAY, np.int64)  # bars in each minute of the session
        self._longest_day = pl.Series(dtype=pl.Datetime)  # its minutes, on the exchange's clock
        self._guessed: list[date] = []
        self._minutes = 0  # in all stock-days
        self._filled = 0  # minutes in which the price moves without volume
        self._most_filled = 0, ""  # the most such minutes in one stock-day, and that day's name

    def add(self, frame: pl.DataFrame) -> None:
        if frame.is_empty():
            return
        for flags in frame.lazy().select(**_jumps()).collect():
            if len(rows := flags.arg_true()):
                found = frame[rows[:_EXAMPLES], ["symbol", "timestamp"]].rows()
                self._note(flags.name, len(rows), [f"{s} {t:%Y-%m-%d %H:%M}" for s, t in found])
        minutes = epoch_minutes(frame["timestamp"])
        sessions = sessions_around(self._calendar, minutes.min(), minutes.max())
        session, place = sessions.session_of(minutes), sessions.place_of(minutes)
        if not (inside := session >= 0).all():
            frame, session, place = frame.filter(inside), session[inside], place[inside]
        if len(frame):
            self._add_hours(sessions, session, place)
            self._add_stocks(frame, sessions, session, place)

    def doubts(self) -> list[str]:
        found = [
            f"{kind}: {count:,}, such as {', '.join(self._examples[kind][:_EXAMPLES])}. "
            "They are kept as they are."
            for kind, count in sorted(self._counts.items())
        ]
        filled = _filled_doubt(self._filled, self._minutes, self._most_filled[1])
        others = self._holidays(), self._empty_hours(), self._shifted(), filled
        return [*filter(None, others), *found]

    def _note(self, kind: str, count: int, examples: list[str]) -> None:
        self._counts[kind] += count
        self._examples[kind] += examples

    def _add_hours(self, sessions: Sessions, session: np.ndarray, place: np.ndarray) -> None:
        self._seen += np.bincount(place, minlength=_DAY)[:_DAY]
        used = np.flatnonzero(np.bincount(session))
        longest = used[sessions.lengths[used].argmax()]
        if sessions.lengths[longest] > len(self._longest_day):
            starts = pl.Series(sessions.minute_starts[longest]).dt.replace_time_zone("UTC")
            self._longest_day = starts.dt.convert_time_zone(sessions.timezone)
        first, last = sessions.dates[used[[0, -1]]].tolist()
        self._guessed += filter(None, [first_guessed_date(self._calendar, first, last)])

    def _add_stocks(
        self, frame: pl.DataFrame, sessions: Sessions, session: np.ndarray, place: np.ndarray
    ) -> None:
        volumes = frame["volume"].cast(pl.Float64).to_numpy()
        moves = np.diff(frame["close"].to_numpy(), prepend=0) != 0
        length = np.bincount(sessions.lengths).argmax()
        stocks = frame["symbol"].rle().struct.unnest()
        edges = pairwise([0, *stocks["len"].cum_sum()])
        for symbol, (start, end) in zip(stocks["value"], edges, strict=True):
            own, volume = session[start:end], volumes[start:end]
            is_first = np.diff(own, prepend=-1) != 0
            firsts = np.flatnonzero(is_first)
            dates = sessions.dates[own[firsts]]

            changes = np.where(is_first, 0, np.diff(volume, prepend=0))
            rises, falls = (
                np.add.reduceat(c, firsts, dtype=int) for c in (changes > 0, changes < 0)
            )
            if len(summed := dates[(rises >= 20) & (falls <= rises / 50)]):
                self._note(_CUMULATIVE, len(summed), [f"{symbol} {d}" for d in summed[:_EXAMPLES]])

            silent = _silent_moves(moves[start:end], volume > 0, firsts)
            self._minutes += int(sessions.lengths[own[firsts]].sum())
            self._filled += int(silent.sum())
            if silent.max() > self._most_filled[0]:
                self._most_filled = silent.max(), f"{symbol} on {dates[silent.argmax()]}"

            # A shift shows at the open and close, so skip markets that trade nearly all day.
            if length < _DAY - 120 and end - start >= length:
                shape = len(firsts), sessions.lengths.max()
                roots, moved = np.full(shape, np.nan, np.float32), np.zeros(shape, bool)
                slots = (np.cumsum(is_first) - 1) * shape[1] + place[start:end]
                roots.ravel()[slots] = np.sqrt(np.abs(np.where(np.isnan(volume), 1, volume)))
                moved.ravel()[slots] = moves[start:end]
                whole = sessions.lengths[own[firsts]] == length
                for day, late in _shifted_days(roots[whole, :length], moved[whole, :length]):
                    self._shifts.append((dates[whole][day], symbol, late))

    def _holidays(self) -> str | None:
        if not self._guessed:
            return None
        return (
            f"The {self._calendar} calendar does not reach {min(self._guessed)}. Outside its "
            "years, the dates in the data are taken as full sessions, at the nearest known hours."
        )

    def _empty_hours(self) -> str | None:
        """Name minutes that never trade, since a calendar may apply today's hours to the past."""
        seen = self._seen[: len(self._longest_day)]
        empty = np.flatnonzero(seen == 0)
        if len(empty) < 5 or np.median(seen) < 3:
            return None
        return (
            f"No day has a bar in {len(empty)} of the {len(seen)} minutes that {self._calendar} is "
            f"open, the first at {self._longest_day[int(empty[0])]:%H:%M}. The exchange may "
            "have had a break or other hours then. In these minutes, the last price stands."
        )

    def _shifted(self) -> str | None:
        if not self._shifts:
            return None
        dates = np.unique([day for day, _, _ in self._shifts])
        named = [str(day) for day in dates]
        if len(dates) > _DATES_NAMED:
            runs = np.split(dates, np.flatnonzero(np.diff(dates).astype(int) > 4) + 1)
            named = [f"{run[0]} to {run[-1]}" if len(run) > 1 else str(run[0]) for run in runs]
        more = f" and more up to {dates[-1]}" if len(named) > _DATES_NAMED else ""
        day, symbol, late = min(self._shifts)
        return (
            f"Dates whose times seem shifted: {', '.join(named[:_DATES_NAMED])}{more}. On {day}, "
            f"{symbol} trades as if its clock were {abs(late) / 60:g} hour(s) "
            f"{'late' if late > 0 else 'early'}. Their bars are kept as they are, and may be from "
            "outside regular hours. Download those dates again, or remove them."
        )


def find_doubts(pieces: Iterable[pl.DataFrame], calendar: str) -> tuple[str, ...]:
    inspection = Inspection(calendar)
    for frame in pieces:
        inspection.add(frame)
    return tuple(inspection.doubts())


def renewed(earlier: Iterable[str], found: Iterable[str]) -> tuple[str, ...]:
    """Join two lists of doubts. A newly found doubt replaces an earlier one of the same kind."""
    found = list(found)
    kinds = {doubt.partition(": ")[0] for doubt in found}
    kept = [doubt for doubt in earlier if doubt.partition(": ")[0] not in kinds]
    return tuple(dict.fromkeys([*kept, *found]))


def filled_price_doubt(panel: Panel) -> str | None:
    """Return a sentence if these stock-days' prices often move in minutes without volume.

    That is the mark of empty minutes that were interpolated or filled backwards, which leaks the
    future. If the doubt is already among those of the panel's bars, that sentence is returned.
    """
    silent = np.zeros(len(panel), dtype=int)
    for start in range(0, len(panel), _DAYS_AT_ONCE):
        rows = slice(start, start + _DAYS_AT_ONCE)
        closes, traded = panel.prices[rows, :, CLOSE], panel.volumes[rows] > 0
        firsts = np.arange(0, closes.size, closes.shape[1])
        silent[rows] = _silent_moves(
            np.diff(closes.ravel(), prepend=0) != 0, traded.ravel(), firsts
        )
    if not silent.any():
        return None
    worst = f"{panel.symbols[silent.argmax()]} on {panel.dates[silent.argmax()]}"
    found = _filled_doubt(silent.sum(), panel.lengths.sum(), worst)
    return found and next((doubt for doubt in panel.doubts if doubt.startswith(_FILLED)), found)


def _silent_moves(moves: np.ndarray, traded: np.ndarray, firsts: np.ndarray) -> np.ndarray:
    """Count each day's moves without volume. The days lie end to end, and begin at `firsts`.

    Some vendors give no volume for a day's first or last minutes, so only moves between two trades
    count.
    """
    silent = np.flatnonzero(moves & ~traded)
    if not len(silent):
        return np.zeros(len(firsts), int)
    day = np.searchsorted(firsts, silent, side="right") - 1
    trades = np.r_[0, np.cumsum(traded)]  # before each row
    at_edges = trades[np.r_[firsts, len(traded)]]
    between = (at_edges[day] < trades[silent]) & (trades[silent] < at_edges[day + 1])
    return np.bincount(day[between], minlength=len(firsts))


def _filled_doubt(silent: int, minutes: int, worst: str) -> str | None:
    if silent <= _MOST_FILLED * minutes:
        return None
    return (
        f"{_FILLED}: {silent / minutes:.0%}, most often for {worst}. They may have been filled in "
        "from later prices, so no verdict of skill is given on such days. Remove those minutes "
        "from the file, and softtape fills them with the last traded price."
    )


def _shifted_days(roots: np.ndarray, moves: np.ndarray) -> Iterator[tuple[int, int]]:
    """Yield each shifted day's row, and by how many minutes its clock is late.

    If a day's clock is off by whole half hours, its session holds a stretch of extended hours, or
    of nothing. So the day is far quieter than the stock's others, up to or from the very minute at
    which the true session begins or ends.

    Args:
        roots: One stock's (day, minute) square roots of volume, with NaN where there is no bar.
        moves: Whether the (day, minute) bar closes at another price than the one before it.
    """
    for side, order in ((1, slice(None)), (-1, slice(None, None, -1))):
        for day, minutes in _quiet_starts(roots[:, order], moves[:, order]):
            yield day, side * minutes


def _quiet_starts(roots: np.ndarray, moves: np.ndarray) -> Iterator[tuple[int, int]]:
    days, bins = len(roots), roots.shape[1] // _STEP
    if days < 2 or bins < 3:
        return
    busy = np.nansum(roots[:, : bins * _STEP].reshape(days, bins, _STEP), axis=2)
    # The upper quartile is still a sound day's level even if most days are shifted.
    usual = np.quantile(busy, 0.75, axis=0, method="higher")
    if not usual.all():
        return
    level = busy / usual
    for day in np.flatnonzero(level[:, 0] < _QUIET):
        root, present = np.nan_to_num(roots[day]), ~np.isnan(roots[day])
        for step in np.argsort(-np.diff(level[day]))[:3] + 1:  # the steepest rises
            start = step * _STEP
            quiet = level[day, :step].mean() < _QUIET * min(1, level[day, step:].mean())
            before, after = (
                np.median(root[start - _BEFORE : start]),
                np.median(root[start:][:_AFTER]),
            )
            if present[:start].any():
                # A stock that is halted, or held at its price limit, does not move.
                plausible = moves[day, : start - _BEFORE].sum() > 1
            else:
                # A download may begin or end in the middle of its first or last day.
                plausible = present[start] and 0 < day < days - 1
            if quiet and before < _QUIET * after and plausible and present[start:].mean() >= _DENSE:
                yield int(day), int(start)
                break


def provenance(days: Panel) -> dict[str, Any]:
    """Return the fields of an `Arm` that say where its bars came from, and what is wrong there."""
    notes: list[Note] = []
    if days.simulation is not None:
        notes = [Note("simulated", "The bars are simulated.")]
    elif days.may_be_simulated:
        text = "The bars have the simulator's symbols, so they may be simulated."
        notes = [Note("maybe_simulated", text)]
    calendar, filled = None if notes else days.calendar, filled_price_doubt(days)
    notes += [Note("damaged_bars", doubt) for doubt in days.doubts if doubt != filled]
    if filled:
        notes.append(Note("filled_prices", filled))
        if filled not in days.doubts:
            warn(filled)
    return {"calendar": calendar, "notes": notes}
