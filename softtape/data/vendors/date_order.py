"""Settle whether 01/02/2024 is in January or February, from all the files together."""

from datetime import date

import numpy as np

from softtape.data.calendars import session_minutes
from softtape.data.vendors.parts import Part
from softtape.errors import require
from softtape.io.tables.spellings import DATE_ORDERS, DateOrder


def decide_date_order(parts: list[Part], calendar: str | None) -> tuple[DateOrder, str] | None:
    """The order and the evidence for it, or None when no date depends on one."""
    readings = [reading for part in parts for reading in part.date_readings]
    if not readings:
        return None
    dates = {
        order: frozenset().union(*(reading[order] for reading in readings))
        for order in DATE_ORDERS
        if all(order in reading for reading in readings)
    }
    require(
        dates,
        "The files write day and month in different orders. Ingest each kind on its own, then "
        "give both results together.",
    )
    if len(set(dates.values())) == 1:
        return next(iter(dates)), "no other order gives valid dates"
    trading = [order for order in dates if _share_trading(dates[order], calendar) == 1]
    closed = [order for order in dates if _share_trading(dates[order], calendar) < 0.85]
    example = " or ".join(f"{min(dates[order])} ({order})" for order in dates)
    require(
        len(trading) == 1 and len(closed) == len(dates) - 1,
        f"Day and month are ambiguous in {next(p.name for p in parts if p.date_readings)}: the "
        f"first date may be {example}. Give --date_order.",
    )
    return trading[0], "other orders put bars on days without trading"


def _share_trading(dates: frozenset[date], calendar: str | None) -> float:
    days = np.array(sorted(dates), "datetime64[D]")
    if calendar is None:
        return float(np.is_busday(days).mean())
    return float(np.isin(days, session_minutes(calendar, min(dates), max(dates)).dates).mean())
