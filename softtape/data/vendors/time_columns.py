"""Find the column that holds a bar's time, or the two that hold its date and its time of day."""

from typing import NamedTuple

import polars as pl

from softtape.data.vendors.names import places_of, split_ticker
from softtape.errors import SofttapeError, require
from softtape.io.tables.numbers import parse_numbers
from softtape.io.tables.times import parse_times


class TimeColumns(NamedTuple):
    moment: int  # or the date, when there is a clock
    clock: int | None = None


def find_time_columns(names: list[str], sample: pl.DataFrame, taken: set[int]) -> TimeColumns:
    """Names only give the order of trying: "date" may hold a moment, and "time" may too."""
    fields = [split_ticker(name)[0] for name in names]
    clocks, dates = places_of("time", fields), places_of("date", fields)
    others = [p for p in range(len(names)) if p not in {*taken, *clocks, *dates}][:20]
    pairs = [(date, clock) for date in dates for clock in clocks + others]
    for time in [*zip(clocks + dates), *pairs, *zip(others)]:
        if holds_times(sample, TimeColumns(*time), named=time[-1] not in others):
            return TimeColumns(*time)
    require(
        clocks + dates,
        f"No column holds the bars' times; the header is {', '.join(names)[:200]}. "
        "Say where they are with --column_order.",
    )
    # Reading these will say what is wrong with them.
    return (
        TimeColumns(dates[0], clocks[0]) if clocks and dates else TimeColumns((clocks + dates)[0])
    )


def holds_times(sample: pl.DataFrame, time: TimeColumns, *, named: bool = False) -> bool:
    """Whether most cells give a date and a time of day. Unless named, they must be on minutes."""
    cells = sample.head(200)
    first = cells[:, time.moment]
    try:
        written = parse_times(first, None if time.clock is None else cells[:, time.clock]).written
    except SofttapeError:
        # Prices and volumes can pass for a muddle of dates. Anything else is one, so report it.
        return parse_numbers(first).count() <= first.count() / 2
    on_minutes = written.dt.round("1s").dt.second().is_in([0, 59]).sum()
    return bool(
        (written.count() if named else on_minutes) > (len(cells) - 3) / 2
        and (written != written.dt.truncate("1d")).any()
    )
