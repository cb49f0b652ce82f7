"""Merge the parts into one sorted table of regular hours, and warn of what looks wrong in it.

The work goes one column at a time and lets go of what it has used, so that memory holds the
bars about once.
"""

import numpy as np
import polars as pl

from softtape.data.bars import PRICES, VALUES
from softtape.data.calendars import MINUTE_US, Sessions
from softtape.data.quality import Quality
from softtape.data.vendors.clocks import Stamp
from softtape.data.vendors.rows import Part
from softtape.errors import SofttapeError, require, warn

SPLIT_RATIO = 1.4  # just short of three for two
TICK_RATIO = 1.1
_SLICE = 1 << 19
_MINUTE_BITS = 32  # a key is a symbol's rank, then an epoch minute


def merge(
    stamps: dict[Part, Stamp], symbols: list[str], sessions: Sessions, quality: Quality
) -> pl.DataFrame:
    """Move the parts' rows into one table without duplicates. `symbols` are in order of code."""
    names = pl.Series(symbols, dtype=pl.String)
    ranks = names.rank("ordinal").cast(pl.Int64) - 1
    names = names.sort().cast(pl.Categorical)
    columns = _in_hours(stamps, ranks, sessions, quality)
    require(
        len(columns["key"]),
        f"None of the {quality.outside_hours:,} bars lies in the regular hours of "
        f"{sessions.calendar}. Check --calendar and --timezone.",
    )
    keys = columns.pop("key")
    if not keys.is_sorted():
        order = pl.Series(np.argsort(keys.to_numpy(), kind="stable").astype(np.uint32))
        keys = keys.rechunk().gather(order)
        for name in columns:
            columns[name] = columns[name].rechunk().gather(order)
    repeats = (keys[1:] == keys[:-1]).arg_true() + 1
    if len(repeats):
        _check_exact(repeats, keys, columns, names, sessions.timezone)
        quality.duplicates = len(repeats)
        is_first = pl.repeat(True, len(keys), eager=True).scatter(repeats, False)
        keys = keys.filter(is_first)
        for name in columns:
            columns[name] = columns[name].filter(is_first)
    _repair_opens(keys, columns, quality)
    quality.kept = len(keys)
    labels = [_labels(piece, names, sessions.timezone) for piece in _pieces(keys)]
    return pl.concat(labels).with_columns(**columns)


def _in_hours(
    stamps: dict[Part, Stamp], ranks: pl.Series, sessions: Sessions, quality: Quality
) -> dict[str, pl.Series]:
    kept, outside = [], []
    for part, stamp in stamps.items():
        while part.blocks:
            block = part.blocks.pop(0)
            starts = block["minute"] - int(stamp == "end")
            inside = sessions.session_of(starts.to_numpy()) >= 0
            key = ranks.gather(block["code"]) * (1 << _MINUTE_BITS) + starts
            kept.append(block.select(*VALUES, key=key).filter(pl.Series(inside)))
            if not inside.all():
                outside.append(block.select("volume", minute=starts).filter(pl.Series(~inside)))
    rows = pl.concat(kept)
    if outside:
        quality.outside_hours = sum(map(len, outside))
        _warn_of_trading_outside(pl.concat(outside), rows["volume"], sessions)
    return rows.to_dict()


def _pieces(keys: pl.Series) -> list[pl.Series]:
    return [keys.slice(start, 1 << 20) for start in range(0, len(keys), 1 << 20)]


def _labels(keys: pl.Series, names: pl.Series, zone: str) -> pl.DataFrame:
    ranks = keys // (1 << _MINUTE_BITS)
    instants = ((keys & ((1 << _MINUTE_BITS) - 1)) * MINUTE_US).cast(pl.Datetime("us", "UTC"))
    return pl.DataFrame(
        {"symbol": names.gather(ranks), "timestamp": instants.dt.convert_time_zone(zone)}
    )


def _check_exact(
    repeats: pl.Series, keys: pl.Series, columns: dict[str, pl.Series], names: pl.Series, zone: str
) -> None:
    for name in ("close", *columns):
        column = columns[name]
        conflicts = repeats.filter(column.gather(repeats).ne_missing(column.gather(repeats - 1)))
        if len(conflicts):
            row = conflicts[0]
            symbol, start = _labels(keys.slice(row, 1), names, zone).row(0)
            raise SofttapeError(
                f"Conflicting duplicates: {symbol} has two bars that start at "
                f"{start:%Y-%m-%d %H:%M}, with {name} {column[row - 1]} and {column[row]} "
                f"({len(conflicts):,} such in all). Remove one download, or if these are different "
                "stocks, give them a symbol column or files named after them."
            )


def _repair_opens(keys: pl.Series, columns: dict[str, pl.Series], quality: Quality) -> None:
    """A zero or missing open becomes the last minute's close, or else its own, within its bar."""
    rows = (~(columns["open"] > 0).fill_null(False)).arg_true()
    quality.repaired = len(rows)
    if len(rows):
        earlier = rows.clip(lower_bound=1) - 1
        follows = keys.gather(rows) - keys.gather(earlier) == 1
        opens = columns["close"].gather(earlier.zip_with(follows, rows)).to_numpy()
        low, high = (columns[name].gather(rows).to_numpy() for name in ("low", "high"))
        columns["open"] = columns["open"].scatter(rows, pl.Series(opens.clip(low, high)))


def _warn_of_trading_outside(outside: pl.DataFrame, kept: pl.Series, sessions: Sessions) -> None:
    """Compare the bars left out, by epoch minute and volume, with the volumes of those kept."""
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
    """Warn of minutes that never trade, since a calendar may apply today's hours to the past."""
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
