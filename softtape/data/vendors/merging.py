"""Merge the parts into one sorted table of regular hours, without duplicates.

The work goes one column at a time and lets go of what it has used, so that memory holds the
bars about once.
"""

import numpy as np
import polars as pl

from softtape.data.bars import VALUES
from softtape.data.calendars import MINUTE_US, Sessions
from softtape.data.quality import Quality
from softtape.data.vendors.checks import warn_of_trading_outside
from softtape.data.vendors.parts import Part
from softtape.data.vendors.stamps import Stamp
from softtape.errors import SofttapeError, require

_MINUTE_BITS = 32  # a key is a symbol's rank, then an epoch minute


def merge(
    stamps: dict[Part, Stamp], symbols: list[str], sessions: Sessions, quality: Quality
) -> pl.DataFrame:
    """Empties the parts. `symbols` are in the order of their codes."""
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
        warn_of_trading_outside(pl.concat(outside), rows["volume"], sessions)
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
