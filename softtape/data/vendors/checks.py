"""Refuse bars of another size, and warn of what looks like a split, a bad tick or wrong hours."""

import numpy as np
import polars as pl

from softtape.data.bars import PRICES
from softtape.data.calendars import MINUTE_US, Sessions
from softtape.data.vendors.parts import Part
from softtape.errors import SofttapeError, warn

SPLIT_RATIO = 1.4  # just short of three for two
TICK_RATIO = 1.1
_SLICE = 1 << 19


def check_bar_size(part: Part) -> None:
    minutes = part.blocks[0]["minute"].head(100_000).unique().sort().to_numpy()
    gaps = np.diff(minutes)
    if (minutes % 1440 == 0).all() or (len(gaps) >= 2 and gaps.min() >= 20 * 60):
        size = "daily bars, or times without a time of day"
    else:
        lengths, counts = np.unique(gaps, return_counts=True)
        if len(gaps) < 6 or counts.max() < 0.55 * len(gaps) or np.mean(gaps == 1) > 0.1:
            return
        size = f"{lengths[counts.argmax()]}-minute bars"
    raise SofttapeError(f"{part.name} holds {size}. Export one-minute bars.")


def warn_of_trading_outside(outside: pl.DataFrame, kept: pl.Series, sessions: Sessions) -> None:
    """`outside` has the epoch minute and volume of each bar left out; `kept` the others' volume."""
    hours = (outside["minute"] // 60).value_counts(name="bars")
    starts = (hours[:, 0].cast(pl.Int64) * 60 * MINUTE_US).cast(pl.Datetime("us", "UTC"))
    days = starts.dt.convert_time_zone(sessions.timezone).dt.date()
    closed = ~np.isin(days.to_numpy(), sessions.dates)
    if (bars := hours["bars"].filter(closed).sum()) >= 30:
        warn(
            f"{bars:,} bars lie on days when {sessions.calendar} is closed, the first on "
            f"{days.filter(closed).min()!s}, and are left out. Check --calendar."
        )
    elif (
        len(outside) > max(30, len(kept) / 20) and _usual(outside["volume"]) > _usual(kept) / 2 > 0
    ):
        warn(
            f"The {len(outside):,} bars outside the hours of {sessions.calendar} are about as busy "
            "as those inside, and are left out. Check --calendar; its hours may also be wrong for "
            "these dates."
        )


def _usual(volumes: pl.Series) -> float:
    sample = volumes.gather_every(len(volumes) // 10_000 + 1).fill_null(0).to_numpy()
    return float(np.median(sample)) if len(sample) else 0.0


def warn_of_empty_hours(frame: pl.DataFrame, sessions: Sessions) -> None:
    """A calendar may apply today's hours to years that had others."""
    seen = np.zeros(sessions.lengths.max(), np.int64)
    longest = 0
    for rows in frame.iter_slices(_SLICE):
        minutes = rows["timestamp"].dt.epoch("us").to_numpy() // MINUTE_US
        seen += np.bincount(sessions.place_of(minutes), minlength=len(seen))
        longest = max(longest, sessions.lengths[sessions.session_of(minutes)].max())
    empty = np.flatnonzero(seen[:longest] == 0)
    if len(empty) >= 5 and np.median(seen[:longest]) >= 3:
        day = sessions.minute_starts[np.flatnonzero(sessions.lengths == longest)[0]]
        first = pl.Series(day[empty[:1]]).dt.replace_time_zone("UTC")
        warn(
            f"No day has a bar in {len(empty)} of the {longest} minutes that {sessions.calendar} "
            f"is open, the first at {first.dt.convert_time_zone(sessions.timezone)[0]:%H:%M}. The "
            "exchange's hours may have been different then. These minutes count as missing."
        )


def warn_of_jumps(frame: pl.DataFrame) -> None:
    close, before = pl.col("close"), pl.col("close").shift()
    ratio = pl.max_horizontal(close / before, before / close)
    same_stock = pl.col("symbol") == pl.col("symbol").shift()
    overnight = pl.col("timestamp").diff() > pl.duration(hours=4)
    body = pl.col("open", "close")
    kinds = {
        f"close over {SPLIT_RATIO:g} times higher or lower than the day before, as after an "
        "unadjusted split": same_stock & overnight & (ratio > SPLIT_RATIO),
        f"move by over {TICK_RATIO - 1:.0%} within a minute, as a bad tick does": (
            (same_stock & ~overnight & (ratio > TICK_RATIO))
            | (pl.col("high") > TICK_RATIO * pl.col("low"))
        ),
        "have an open or close outside their high and low": (
            (pl.max_horizontal(body) > 1.0001 * pl.col("high"))
            | (pl.min_horizontal(body) < 0.9999 * pl.col("low"))
        ),
    }
    found: dict[str, list[pl.DataFrame]] = {kind: [] for kind in kinds}
    for start in range(0, len(frame), _SLICE):
        # One row of overlap gives the slice's first bar its predecessor.
        rows = frame.slice(max(start - 1, 0), _SLICE + bool(start)).select(
            "symbol", "timestamp", *PRICES
        )
        flags = rows.select(**kinds)
        for kind in kinds:
            found[kind].append(rows[bool(start) :, :2].filter(flags[kind][bool(start) :]))
    for kind, pieces in found.items():
        if len(bars := pl.concat(pieces)):
            examples = ", ".join(f"{s} {t:%Y-%m-%d %H:%M}" for s, t in bars.head(3).rows())
            warn(f"Bars that {kind}: {len(bars):,}, such as {examples}. They are kept as they are.")
