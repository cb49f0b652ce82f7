"""An exchange's sessions and their regular minutes, from exchange_calendars.

That library and pandas take most of a second to import, so they load when a calendar is needed.
"""

from dataclasses import dataclass
from datetime import date
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from softtape.errors import require

if TYPE_CHECKING:
    import pandas as pd

MINUTE_US = 60_000_000
_EDGES = ["open", "break_start", "break_end", "close"]


@dataclass(frozen=True, kw_only=True, eq=False)
class Sessions:
    """A calendar's sessions over a range of dates. An "epoch minute" counts from 1970, in UTC."""

    calendar: str
    timezone: str
    dates: np.ndarray  # (session,) datetime64[D]
    closes_early: np.ndarray  # (session,) bool
    edges: np.ndarray  # (session, open/break start/break end/close) epoch minutes

    def __len__(self) -> int:
        return len(self.dates)

    @cached_property
    def minute_starts(self) -> list[np.ndarray]:
        """The start of each session's regular minutes, as datetime64[us] in UTC."""
        return [
            (np.r_[opens:pauses, resumes:closes] * MINUTE_US).astype("datetime64[us]")
            for opens, pauses, resumes, closes in self.edges
        ]

    @cached_property
    def lengths(self) -> np.ndarray:
        return np.diff(self.edges)[:, ::2].sum(axis=1)

    @cached_property
    def stretches(self) -> np.ndarray:
        """The unbroken stretches of trading: one a session, or two where it has a break."""
        pairs = self.edges.reshape(-1, 2)  # (stretch, start/end) epoch minutes
        return pairs[pairs[:, 1] > pairs[:, 0]]

    def session_of(self, minutes: np.ndarray) -> np.ndarray:
        """Return the session that holds each epoch minute, or -1 outside regular hours."""
        origin, sessions, _ = self._lookup
        return sessions.take(minutes - origin, mode="clip")

    def place_of(self, minutes: np.ndarray) -> np.ndarray:
        """Count the regular minutes of its session that come before each epoch minute."""
        origin, _, places = self._lookup
        return places.take(minutes - origin, mode="clip")

    @cached_property
    def _lookup(self) -> tuple[int, np.ndarray, np.ndarray]:
        # A slot for every minute, with a closed one at each end for clipped indices to land on.
        origin, end = (self.edges.min() - 1, self.edges.max() + 1) if len(self) else (0, 1)
        sessions = np.full(end - origin, -1, np.int32)
        places = np.zeros(end - origin, np.int16)
        for session, (opens, pauses, resumes, closes) in enumerate(self.edges - origin):
            slots = np.r_[opens:pauses, resumes:closes]
            sessions[slots], places[slots] = session, np.arange(len(slots))
        return origin, sessions, places


def epoch_minutes(times: pl.Series) -> np.ndarray:
    return times.dt.epoch("us").to_numpy() // MINUTE_US


def calendar_name(calendar: str) -> str:
    """Resolve a calendar's name or alias, in any letter case: nasdaq gives XNYS."""
    import exchange_calendars

    known = {name.upper(): name for name in exchange_calendars.get_calendar_names()}
    require(
        calendar.upper() in known,
        f"No calendar {calendar!r}. Give --calendar an exchange's code, such as XNYS, XSHG, XHKG, "
        "XLON or 24/7; exchange_calendars.get_calendar_names() lists them all.",
    )
    return exchange_calendars.resolve_alias(known[calendar.upper()])


@lru_cache(maxsize=4)  # Each piece of a large file asks for the same sessions.
def session_minutes(calendar: str, first: date, last: date) -> Sessions:
    """Return the sessions from `first` to `last`, both included.

    Beyond the years whose holidays are known, every working day counts, at the nearest known hours.
    """
    name = calendar_name(calendar)
    zone, schedule = _schedule(name, first.year, last.year)
    schedule = schedule.loc[str(first) : str(last)]
    edges = schedule[_EDGES].apply(lambda edge: edge.fillna(schedule["close"]))
    return Sessions(
        calendar=name,
        timezone=zone,
        dates=schedule.index.to_numpy().astype("datetime64[D]"),
        closes_early=schedule["early"].to_numpy(bool),
        edges=np.stack([edges[edge].to_numpy("datetime64[m]") for edge in _EDGES], 1).astype(int),
    )


def sessions_around(calendar: str, first_minute: int, last_minute: int) -> Sessions:
    """Return the sessions that could hold these epoch minutes, in whatever zone they were read."""
    first, last = (np.array([first_minute, last_minute]) // 1440 + [-1, 1]).astype("datetime64[D]")
    return session_minutes(calendar, first.item(), last.item())


def first_guessed_date(calendar: str, first: date, last: date) -> date | None:
    """Return the first session between two dates that lies beyond the calendar's known years."""
    _, schedule = _schedule(calendar_name(calendar), first.year, last.year)
    days = schedule.loc[str(first) : str(last)]
    return next((day.date() for day in days.index[days["guessed"].astype(bool)]), None)


@lru_cache(maxsize=32)
def _schedule(name: str, first_year: int, last_year: int) -> tuple[str, "pd.DataFrame"]:
    import exchange_calendars
    import pandas as pd

    # Whole years, so that nearby requests share one calendar: building it is slow.
    start, end = pd.Timestamp(first_year, 1, 1), pd.Timestamp(last_year, 12, 31)
    try:
        exchange = exchange_calendars.get_calendar(name, start=start, end=end)
    except ValueError:
        return _beyond_bounds(name, start, end)
    return str(exchange.tz), _marked(exchange)


def _marked(exchange: Any) -> "pd.DataFrame":
    early = exchange.schedule.index.isin(exchange.early_closes)
    return exchange.schedule.assign(early=early, guessed=False)


def _beyond_bounds(
    name: str, start: "pd.Timestamp", end: "pd.Timestamp"
) -> tuple[str, "pd.DataFrame"]:
    import exchange_calendars
    import pandas as pd

    kind = type(exchange_calendars.get_calendar(name))
    lowest, highest = kind.bound_min() or start, kind.bound_max() or end
    year = pd.Timedelta(days=365)
    exchange = kind(
        start=max(lowest, min(start, highest - year)), end=min(highest, max(end, lowest + year))
    )
    known = _marked(exchange)
    full = known[~known["early"]]
    days = pd.bdate_range(start, end, freq="C", weekmask=exchange.weekmask)
    pieces = [known]
    for unknown, model in ((days[days < lowest], full[:1]), (days[days > highest], full[-1:])):
        piece = pd.DataFrame({"early": False, "guessed": True}, index=unknown)
        for edge in _EDGES:
            clock = model[edge].dt.tz_convert(exchange.tz).dt.tz_localize(None) - model.index
            piece[edge] = (unknown + clock.to_numpy()[0]).tz_localize(exchange.tz).tz_convert("UTC")
        pieces.append(piece)
    return str(exchange.tz), pd.concat(pieces).sort_index()
