"""Check that the bars which a calendar leaves out are not some exchange's regular trading.

Extended hours are mostly quiet, and auctions are a few single bars. The regular hours of another
exchange are as busy as those that are kept, minute after minute, and go on through the holidays.
"""

import numpy as np
import polars as pl

from softtape.data.calendars import MINUTE_US, Sessions
from softtape.errors import require, warn

_SLOT = 5  # minutes, which are judged together
_AUCTION = 5  # minutes beside a session, in which busy bars are no surprise
_BUSY = 0.5  # of the session's mean busyness, so about a quarter of its volume
_MOSTLY = 0.8  # of the bars outside must be busy, since earnings make some extended hours busy
_FEW = 30  # bars on holidays are a fault, since vendors leave the odd one there


class OutsideHours:
    """Counts the bars outside a calendar's hours. `add` all bars, and then `check`.

    `spans` are the first and last epoch minutes of each table.
    """

    def __init__(self, sessions: Sessions, spans: list[tuple[int, int]]) -> None:
        self.inside = self.outside = 0
        self._sessions = sessions
        self._origin = (np.min(spans) - 1) // _SLOT * _SLOT  # An end stamp's bar starts earlier.
        slots = (np.max(spans) - self._origin) // _SLOT + 1
        self._bars = np.zeros(slots * _SLOT, np.int64)  # left out, in each minute from the origin
        self._busyness = np.zeros(slots * _SLOT)  # of those bars
        self._kept = np.zeros((2, len(sessions)))  # (bars/busyness, session)

    def add(self, minutes: np.ndarray, session: np.ndarray, busyness: np.ndarray) -> None:
        """Count bars by their epoch minute, and their session or -1."""
        outside = np.flatnonzero(session < 0)
        np.add.at(self._bars, minutes[outside] - self._origin, 1)
        np.add.at(self._busyness, minutes[outside] - self._origin, busyness[outside])
        for kept, weights in zip(self._kept, (None, busyness), strict=True):
            kept += np.bincount(session + 1, weights, len(kept) + 1)[1:]
        self.outside += len(outside)
        self.inside += len(minutes) - len(outside)

    def check(self, *, guessed: bool) -> None:
        """Refuse a guessed calendar that would lose trading. If the user named it, only warn."""
        calendar, places = self._sessions.calendar, np.flatnonzero(self._bars)
        starts = pl.Series((places + self._origin) * MINUTE_US).cast(pl.Datetime("us", "UTC"))
        days = starts.dt.convert_time_zone(self._sessions.timezone).dt.date().to_numpy()
        closed = ~np.isin(days, self._sessions.dates)
        faults = []
        if (bars := self._bars[places[closed]].sum()) >= _FEW:
            first = days[closed].min()
            faults += [f"{bars:,} bars lie on days when {calendar} is closed, the first on {first}"]
        # A vendor that fills every minute writes flat bars without volume on holidays.
        traded = bool(np.count_nonzero(self._busyness[places[closed]]) >= _FEW)
        if bars := self._busy_bars(places[~closed]):
            faults += [
                f"{bars:,} bars outside the hours of {calendar} are about as busy as those inside"
            ]
            traded = True
        require(
            not (guessed and traded),
            f"The bars look most like those of {calendar}, but {', and '.join(faults)}. Give "
            f"--calendar: their own exchange's, or {calendar} to leave those bars out.",
        )
        for fault in faults:
            warn(f"{fault}. They are left out. Check --calendar, and its hours on these dates.")

    def _busy_bars(self, places: np.ndarray) -> int:
        """Count the bars of these minutes that lie in busy slots, if nearly all of them do."""
        sessions, minutes = self._sessions, places + self._origin
        apart = (
            np.maximum(*(sessions.session_of(minutes + side * _AUCTION) for side in (1, -1))) < 0
        )
        places, minutes = places[apart], minutes[apart]
        between = (sessions.edges[:-1, -1] + sessions.edges[1:, 0]) / 2
        # Divide by the bars that a session has, since its data may be cut short.
        a_minute = self._kept[1] / self._kept[0].clip(1, sessions.lengths)
        usual = a_minute[np.searchsorted(between, minutes)]  # in the nearest session
        in_slot = np.median(self._busyness.reshape(-1, _SLOT)[places // _SLOT], axis=1)
        bars = self._bars[places]
        busy = int(bars[in_slot > _BUSY * usual].sum())
        return busy if busy > _MOSTLY * bars.sum() else 0
