"""The stock-days that the grid leaves out, kept aside so that an audit can say what they change.

A halt is known only afterwards, so leaving its stock-day out selects on the future.
"""

from dataclasses import dataclass, fields, replace

import numpy as np
import polars as pl

from softtape.data.bars import Bars
from softtape.data.calendars import MINUTE_US
from softtape.data.grid import EVERY_DAY, build_panel, sessions_of
from softtape.data.panel import Panel
from softtape.data.splits import sample_over_dates

_SLICE = 1 << 20


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class PanelWithDropped(Panel):
    """A panel that remembers what was left out of it. So does any part that is taken from it."""

    dropped: Panel
    kept_dates: np.ndarray  # (stock_day,) of the whole panel


def with_dropped(panel: Panel, bars: Bars) -> Panel:
    """Attach the stock-days of `bars` that `panel` lacks."""
    if not any(panel.left_out.values()):
        return panel
    sessions, pieces = sessions_of(bars), []
    kept = pl.DataFrame({"symbol": panel.symbols, "date": panel.dates})
    kept = kept.cast({"symbol": pl.Categorical})
    for rows in bars.frame.iter_slices(_SLICE):
        minutes = rows["timestamp"].dt.epoch("us").to_numpy() // MINUTE_US
        dated = rows.with_columns(date=sessions.dates[sessions.session_of(minutes)])
        others = dated.join(kept, on=["symbol", "date"], how="anti", maintain_order="left")
        pieces.append(others.drop("date"))
    dropped = build_panel(replace(bars, frame=pl.concat(pieces)), EVERY_DAY)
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
