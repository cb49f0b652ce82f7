"""Lay bars on their exchange's minute grid, one row a stock-day, leaving out unusable days.

A halt is known only afterwards, so leaving its stock-day out selects on the future. The stock-days
that are left out can therefore be kept aside, for an audit to say what they change.
"""

from collections.abc import Iterator
from dataclasses import dataclass, fields

import numpy as np
import polars as pl

from softtape.data.bars import PRICES, Bars, StoredBars, slices
from softtape.data.calendars import Sessions, epoch_minutes, sessions_around
from softtape.data.panel import CLOSE, OPEN, Panel
from softtape.data.splits import sample_over_dates
from softtape.errors import SofttapeError, require
from softtape.io.memory import require_memory
from softtape.settings import Settings

EARLY_CLOSE, SUSPENDED, TOO_GAPPY = "early close", "suspended", "too gappy"
_SHORTEST_IDLE = 15  # minutes

# Bars are processed this many at a time, which keeps temporary arrays small.
_SLICE = 1 << 19


class GridSettings(Settings):
    """Which stock-days are used."""

    min_share: float = 0.9
    """Leave out stock-days that have a smaller share of their session's minutes. Stretches that
    never trade on any date, such as a lunch break that the calendar omits, do not count."""
    keep_early_closes: bool = False
    """Keep the days on which the exchange closes early."""
    keep_suspensions: bool = False
    """Keep stock-days with no price change and no volume."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            0 <= self.min_share <= 1, f"--grid.min_share must be from 0 to 1, not {self.min_share}."
        )


EVERY_DAY = GridSettings(min_share=0.0, keep_early_closes=True, keep_suspensions=True)


class NoUsableDay(SofttapeError):
    """The grid's settings leave out every stock-day of these bars."""


def build_panel(bars: Bars | StoredBars, settings: GridSettings | None = None) -> Panel:
    settings = settings or GridSettings()
    sessions = sessions_of(bars)
    counted = StockDayTally()
    counted.add(bars, sessions)
    days = counted.left_out(settings)
    left_out = count_left_out(days)
    days = days.filter(pl.col("left_out").is_null())
    if days.is_empty():
        raise NoUsableDay(
            f"No usable stock-day: {left_out[TOO_GAPPY]:,} have under {settings.min_share:.0%} of "
            f"their minutes (--grid.min_share), {left_out[EARLY_CLOSE]:,} close early "
            f"(--grid.keep_early_closes) and {left_out[SUSPENDED]:,} are suspended "
            "(--grid.keep_suspensions)."
        )
    session = np.searchsorted(sessions.dates, days["date"].to_numpy())
    prices, volumes = _scatter(bars, sessions, days.with_columns(session=session))
    step = max(1, _SLICE // prices.shape[1])
    for start in range(0, len(prices), step):
        _fill_gaps(prices[start : start + step])
    return Panel(
        symbols=days["symbol"].to_numpy().astype(str),
        dates=sessions.dates[session],
        lengths=sessions.lengths[session],
        prices=prices,
        volumes=volumes,
        minute_starts={sessions.dates[i]: sessions.minute_starts[i] for i in np.unique(session)},
        calendar=sessions.calendar,
        timezone=sessions.timezone,
        simulation=bars.simulation,
        from_frame=bars.from_frame,
        doubts=bars.doubts,
        left_out=left_out,
    )


def sessions_of(bars: Bars | StoredBars) -> Sessions:
    minutes = (epoch_minutes(rows["timestamp"]) for rows in slices(bars, _SLICE, "timestamp"))
    ends = [(own.min(), own.max()) for own in minutes]
    require(ends, "There are no bars.")
    return sessions_around(bars.calendar, np.min(ends), np.max(ends))


class StockDayTally:
    """Counts each stock-day's bars. `add` pieces of whole symbols, then ask what is `left_out`."""

    def __init__(self) -> None:
        self._days: list[pl.DataFrame] = []
        # The bars in each minute of the session, for each length that a session has.
        self._seen: dict[int, np.ndarray] = {}

    def add(self, bars: Bars | StoredBars, sessions: Sessions | None = None) -> None:
        sessions, pieces = sessions_of(bars) if sessions is None else sessions, []
        for rows, minutes, runs in _slices(bars, sessions, "high", "low", "volume"):
            starts, session = runs["start"].to_numpy(), runs["session"].to_numpy()
            pieces.append(
                runs.with_columns(
                    high=np.maximum.reduceat(rows["high"].to_numpy(), starts),
                    low=np.minimum.reduceat(rows["low"].to_numpy(), starts),
                    volume=np.add.reduceat(_volumes(rows), starts),
                )
            )
            lengths, places = np.r_[sessions.lengths, 0][session], sessions.place_of(minutes)
            for length in np.unique(lengths[lengths > 0]).tolist():
                own = places[np.repeat(lengths == length, runs["minutes"])]
                self._seen[length] = self._seen.get(length, 0) + np.bincount(own, minlength=length)
        days = pl.concat(pieces).filter(pl.col("session") >= 0).group_by("session", "symbol")
        summed = days.agg(pl.sum("minutes"), pl.max("high"), pl.min("low"), pl.sum("volume"))
        session = summed["session"].to_numpy()
        self._days.append(
            summed.select(
                "symbol",
                "minutes",
                date=sessions.dates[session],
                length=sessions.lengths[session],
                early=sessions.closes_early[session],
                still=(pl.col("high") == pl.col("low")) & (pl.col("volume") == 0),
            )
        )

    def left_out(self, settings: GridSettings) -> pl.DataFrame:
        """Each stock-day's date, symbol and reason to be left out (or null), in a panel's order."""
        days = pl.concat(self._days).sort("date", "symbol")
        traded = days["length"].to_numpy().copy()
        for length, seen in self._seen.items():
            alike = days["length"] == length
            if days["date"].filter(alike).n_unique() > 1:  # On one date, a pause may be a halt.
                traded[alike.to_numpy()] -= _idle_minutes(seen)
        reason = (
            pl.when(pl.col("early") & (not settings.keep_early_closes))
            .then(pl.lit(EARLY_CLOSE))
            .when(pl.col("still") & (not settings.keep_suspensions))
            .then(pl.lit(SUSPENDED))
            .when(pl.Series(days["minutes"].to_numpy() / traded < settings.min_share))
            .then(pl.lit(TOO_GAPPY))
        )
        return days.select("date", "symbol", left_out=reason)


def _idle_minutes(seen: np.ndarray) -> int:
    """Count the minutes in stretches that never trade, such as a break that the calendar omits.

    `seen` is the number of bars in each minute of the session. A stray bar does not end a stretch,
    and if half of the session is empty, the calendar is too far off for any to count.
    """
    edges = np.flatnonzero(np.diff(seen < np.median(seen) / 50, prepend=False, append=False))
    stretches = edges[1::2] - edges[::2]
    return int(stretches[stretches >= _SHORTEST_IDLE].sum())


def count_left_out(days: pl.DataFrame) -> dict[str, int]:
    reasons = (TOO_GAPPY, EARLY_CLOSE, SUSPENDED)
    return {reason: int((days["left_out"] == reason).sum()) for reason in reasons}


def _volumes(rows: pl.DataFrame) -> np.ndarray:
    return rows["volume"].cast(pl.Float64).fill_null(0).to_numpy()


def _slices(
    bars: Bars | StoredBars, sessions: Sessions, *values: str
) -> Iterator[tuple[pl.DataFrame, np.ndarray, pl.DataFrame]]:
    """Slices of the bars, with their epoch minutes and their runs of one symbol and session."""
    for rows in slices(bars, _SLICE, "symbol", "timestamp", *values):
        minutes = epoch_minutes(rows["timestamp"])
        session, symbols = sessions.session_of(minutes), rows["symbol"]
        changes = (session[1:] != session[:-1]) | (symbols[1:] != symbols[:-1]).to_numpy()
        starts = np.r_[0, np.flatnonzero(changes) + 1]
        runs = {
            "session": session[starts].astype(int),
            "symbol": symbols.gather(starts).cast(pl.String),
            "start": starts,
            "minutes": np.diff(starts, append=len(rows)),
        }
        yield rows, minutes, pl.DataFrame(runs)


def _scatter(
    bars: Bars | StoredBars, sessions: Sessions, days: pl.DataFrame
) -> tuple[np.ndarray, np.ndarray]:
    """Prices (stock_day, minute, 4) and volumes (stock_day, minute); zero where no bar is."""
    longest = int(sessions.lengths[days["session"].to_numpy()].max())
    require_memory(
        len(days) * longest * (8 * len(PRICES) + 4),
        f"Laying {len(days):,} stock-days on the minute grid",
        "Use fewer symbols or dates at a time, or raise --grid.min_share.",
    )
    prices = np.zeros((len(days), longest, len(PRICES)))
    volumes = np.zeros((len(days), longest), np.float32)
    days = days.with_row_index("day")
    for rows, minutes, runs in _slices(bars, sessions, *PRICES, "volume"):
        found = runs.join(days, on=["session", "symbol"], how="left", maintain_order="left")
        day = np.repeat(found["day"].cast(pl.Int64).fill_null(-1).to_numpy(), runs["minutes"])
        used = day >= 0
        slots = (day * longest + sessions.place_of(minutes))[used]
        prices.reshape(-1, len(PRICES))[slots] = rows.select(PRICES).filter(used).to_numpy()
        volumes.reshape(-1)[slots] = _volumes(rows)[used]
    return prices, volumes


def _fill_gaps(prices: np.ndarray) -> None:
    """Repeat the last close in each missing minute; before a day's first bar, that bar's open."""
    present = prices[:, :, CLOSE] > 0  # (stock_day, minute)
    day, minute = np.nonzero(~present)
    if not len(day):
        return
    last = np.maximum.accumulate(np.where(present, np.arange(present.shape[1]), -1), axis=1)
    last, first = last[day, minute], present.argmax(axis=1)[day]
    repeated = np.where(last >= 0, prices[day, last, CLOSE], prices[day, first, OPEN])
    prices[day, minute] = repeated[:, None]


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class PanelWithDropped(Panel):
    """A panel with the stock-days that the grid's filters left out. `take` keeps them attached."""

    dropped: Panel
    kept_dates: np.ndarray  # (stock_day,) of the whole panel


def with_dropped(panel: Panel, bars: Bars | StoredBars) -> Panel:
    """Attach the stock-days of `bars` that `panel` lacks."""
    if not any(panel.left_out.values()):
        return panel
    sessions, pieces = sessions_of(bars), []
    kept = pl.DataFrame({"symbol": panel.symbols, "date": panel.dates})
    kept = kept.cast({"symbol": pl.Categorical})
    for rows in slices(bars, _SLICE):
        minutes = epoch_minutes(rows["timestamp"])
        dated = rows.with_columns(date=sessions.dates[sessions.session_of(minutes)])
        others = dated.join(kept, on=["symbol", "date"], how="anti", maintain_order="left")
        pieces.append(others.drop("date"))
    marks = {name: getattr(bars, name) for name in ("simulation", "from_frame", "doubts")}
    dropped = build_panel(Bars(frame=pl.concat(pieces), calendar=bars.calendar, **marks), EVERY_DAY)
    own = {member.name: getattr(panel, member.name) for member in fields(Panel)}
    return PanelWithDropped(**own, dropped=dropped, kept_dates=panel.dates)


def dropped_beside(days: Panel, *, seed: int = 0) -> Panel | None:
    """Return the dropped stock-days on the dates that `days` span, sampled at the same rate."""
    if not isinstance(days, PanelWithDropped):
        return None
    first, last, kept, dates = days.dates[0], days.dates[-1], days.kept_dates, days.dropped.dates
    inside = ((dates >= first) | (first == kept[0])) & ((dates <= last) | (last == kept[-1]))
    rate = len(days) / np.count_nonzero((kept >= first) & (kept <= last))
    if not (count := round(rate * inside.sum())):
        return None
    return sample_over_dates(days.dropped.take(np.flatnonzero(inside)), count, seed=seed)
