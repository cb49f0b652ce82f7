"""Stock-days on the exchange's minute grid, as arrays: what encoders, charts and policies read."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

OPEN, HIGH, LOW, CLOSE = range(4)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Panel:
    """Stock-days sorted by date, then symbol.

    A missing minute is a flat bar at the last close, with no volume. A day shorter than the
    longest is padded the same way, and `lengths` says where it ends.
    """

    symbols: np.ndarray  # (stock_day,) str
    dates: np.ndarray  # (stock_day,) datetime64[D]
    lengths: np.ndarray  # (stock_day,) minutes in the session
    prices: np.ndarray  # (stock_day, minute, open/high/low/close) float64
    volumes: np.ndarray  # (stock_day, minute) float32
    minute_starts: Mapping[np.datetime64, np.ndarray]  # date -> (minute,) datetime64[us], UTC
    calendar: str
    timezone: str
    simulation: Mapping[str, Any] | None = None
    from_frame: bool = False
    doubts: tuple[str, ...] = ()  # about the bars, as sentences
    left_out: Mapping[str, int] = field(default_factory=dict)  # reason -> stock-days
    most_decisions: int | None = None  # if only each stock-day's first few are played

    def __len__(self) -> int:
        return len(self.symbols)

    @property
    def may_be_simulated(self) -> bool:
        """A DataFrame cannot record a simulation, so look for the simulator's symbols in it."""
        return self.simulation is not None or (
            self.from_frame and all(re.fullmatch(r"SIM\d{3,}", name) for name in set(self.symbols))
        )

    @property
    def kinds(self) -> tuple[str, ...]:
        """Whether the bars are real or simulated. Bars that may be either count as both.

        A check for overlap with the dates that training saw then misses neither kind.
        """
        if self.simulation is not None:
            return ("simulated",)
        return ("real", "simulated") if self.may_be_simulated else ("real",)

    def describe(self) -> str:
        first, last, dates = self.dates[0], self.dates[-1], len(np.unique(self.dates))
        return f"{len(self):,} stock-days on {dates:,} dates, {first} to {last}"

    def __repr__(self) -> str:
        return f"<Panel: {self.describe() if len(self) else 'empty'}>"

    def take(self, rows: np.ndarray | slice) -> "Panel":
        return replace(
            self,
            symbols=self.symbols[rows],
            dates=self.dates[rows],
            lengths=self.lengths[rows],
            prices=self.prices[rows],
            volumes=self.volumes[rows],
        )

    def decision_counts(self, interval: int) -> np.ndarray:
        """Count each stock-day's decisions: one for each whole interval after the first."""
        return np.clip(self.lengths // interval - 1, 0, self.most_decisions)

    @cached_property
    def fingerprint(self) -> str:
        digest = hashlib.sha256("\n".join(self.symbols).encode())
        for values in (self.dates.astype(np.int64), self.prices, self.volumes):
            digest.update(np.ascontiguousarray(values).data)
        return digest.hexdigest()[:16]


def relative_volumes(volumes: np.ndarray) -> np.ndarray:
    """Divide volumes, (..., minute), by the day's first nonzero volume, to hide their level."""
    first = np.take_along_axis(volumes, (volumes > 0).argmax(axis=-1)[..., None], axis=-1)
    return volumes / np.where(first > 0, first, 1)
