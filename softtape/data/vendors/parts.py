"""One table's usable rows, held compactly until the calendar, zone and stamp are decided."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date

import numpy as np
import polars as pl

from softtape.io.tables.spellings import DateOrder


@dataclass(kw_only=True, eq=False)
class Part:
    """Each block has `code` (a symbol's number), `minute` (from 1970), the prices and `volume`."""

    name: str
    layout: tuple[str, ...]  # parts with the same columns may pool their evidence
    blocks: list[pl.DataFrame] = field(default_factory=list)
    in_utc: bool = False  # otherwise minutes are on the file's own clock
    zone: str | None = None  # the zone that the file names
    stamp_is_start: bool = False  # known from the format
    date_readings: list[Mapping[DateOrder, frozenset[date]]] = field(default_factory=list)

    def __len__(self) -> int:
        return sum(map(len, self.blocks))

    def span(self) -> tuple[int, int]:
        minutes = [block["minute"].to_numpy() for block in self.blocks]
        return int(min(m.min() for m in minutes)), int(max(m.max() for m in minutes))

    def activity(self, most: int) -> tuple[np.ndarray, np.ndarray]:
        """The minutes of some rows, and how busy each was: by volume, else by its price range.

        The square root keeps a few block trades from outweighing the shape of the day.
        """
        rows = pl.concat(self.blocks)
        if len(rows) > most:
            rows = rows[np.sort(np.random.default_rng(0).integers(len(rows), size=most))]
        for busy in (rows["volume"], (rows["high"] - rows["low"]) / rows["close"]):
            if busy.sum():
                return rows["minute"].to_numpy(), busy.fill_null(0).sqrt().to_numpy()
        return rows["minute"].to_numpy(), np.ones(len(rows))


def by_layout(parts: list[Part]) -> list[list[Part]]:
    groups: dict[tuple[tuple[str, ...], bool], list[Part]] = {}
    for part in parts:
        groups.setdefault((part.layout, part.in_utc), []).append(part)
    return list(groups.values())
