"""What the scorecard asks of a state, and the hand-made features that it must beat."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from softtape.data.panel import CLOSE, HIGH, LOW, OPEN

EVERY_MINUTES = 10
AHEAD_MINUTES = 30
_FLOOR = 1e-5  # a tenth of a basis point, added inside each logarithm
_HAR_MINUTES = (5, 10, 30, 60, 24 * 60)


@dataclass(frozen=True, eq=False)
class Moments:
    """Every tenth minute of some stock-days, for as long as half an hour of the day is left."""

    prices: np.ndarray  # (stock_day, minute, 4)
    volumes: np.ndarray  # (stock_day, minute)
    lengths: np.ndarray  # (stock_day,)

    @cached_property
    def _places(self) -> tuple[np.ndarray, np.ndarray]:
        ends = np.arange(EVERY_MINUTES, self.lengths.max() - AHEAD_MINUTES + 1, EVERY_MINUTES)
        rows, columns = np.nonzero(ends + AHEAD_MINUTES <= self.lengths[:, None])
        return rows, ends[columns]

    @property
    def rows(self) -> np.ndarray:
        """Each moment's stock-day."""
        return self._places[0]

    @property
    def ends(self) -> np.ndarray:
        """Each moment's completed minutes."""
        return self._places[1]

    @cached_property
    def path(self) -> np.ndarray:
        """The log of the open, and then of each close, (stock_day, 1 + minute)."""
        return np.log(np.concatenate([self.prices[:, :1, OPEN], self.prices[..., CLOSE]], axis=1))

    @cached_property
    def returns(self) -> np.ndarray:
        return np.diff(self.path)

    def total(self, values: np.ndarray, minutes: int) -> np.ndarray:
        """The sum over the next `minutes` or, if negative, over the last, back to the open."""
        running = np.pad(values.cumsum(axis=1, dtype=np.float64), ((0, 0), (1, 0)))
        other = np.maximum(self.ends + minutes, 0)
        return np.sign(minutes) * (running[self.rows, other] - running[self.rows, self.ends])

    def mean(self, values: np.ndarray, minutes: int) -> np.ndarray:
        return self.total(values, minutes) / np.abs(np.maximum(minutes, -self.ends))

    def log_rms(self, minutes: int) -> np.ndarray:
        return np.log(np.sqrt(self.mean(self.returns**2, minutes)) + _FLOOR)

    def around(self, values: np.ndarray, offsets: range) -> np.ndarray:
        """(moment, offset). An offset that falls before the open gives the first value."""
        return values[self.rows[:, None], np.maximum(self.ends[:, None] + offsets, 0)]


def _log_range(at: Moments) -> np.ndarray:
    high, low = (at.around(at.prices[..., side], range(10)) for side in (HIGH, LOW))
    return np.log(np.log(high.max(axis=1) / low.min(axis=1)) + _FLOOR)


def _log_volume(at: Moments) -> np.ndarray:
    coming, usual = at.mean(at.volumes, 10), at.mean(at.volumes, -at.volumes.shape[1])
    return np.log(np.divide(coming, usual, out=np.ones_like(usual), where=usual > 0) + _FLOOR)


def _drawdown(at: Moments) -> np.ndarray:
    recent = at.around(at.path, range(-60, 1))
    return recent[:, -1] - recent.max(axis=1)


def _straightness(at: Moments) -> np.ndarray:
    travelled = at.total(np.abs(at.returns), -30)
    return np.abs(at.total(at.returns, -30)) / np.maximum(travelled, 1e-12)


class Target(NamedTuple):
    group: str
    measure: Callable[[Moments], np.ndarray]
    clipped: bool = False
    """Whether it is clipped at its 0.5% training tails."""


TARGETS = {
    "volatility_next_10": Target("forecast", lambda at: at.log_rms(10)),
    "volatility_next_30": Target("forecast", lambda at: at.log_rms(30)),
    "range_next_10": Target("forecast", _log_range),
    "volume_next_10": Target("forecast", _log_volume),
    "return_last_10": Target("describe", lambda at: at.total(at.returns, -10), clipped=True),
    "return_last_30": Target("describe", lambda at: at.total(at.returns, -30), clipped=True),
    "return_last_60": Target("describe", lambda at: at.total(at.returns, -60), clipped=True),
    "drawdown_60": Target("describe", _drawdown, clipped=True),
    "straightness_30": Target("describe", _straightness),
    "return_next_10": Target("return", lambda at: at.total(at.returns, 10), clipped=True),
}


def measure_targets(train: Moments, test: Moments) -> tuple[list[str], np.ndarray, np.ndarray]:
    """The targets' names, and their values, (moment, target), for both sets of moments.

    A target that never varies is left out, as volume is where a vendor gives none.
    """
    found = {}
    for name, target in TARGETS.items():
        both = [target.measure(train), target.measure(test)]
        if target.clipped:
            tails = np.quantile(both[0], [0.005, 0.995])
            both = [values.clip(*tails) for values in both]
        if min(values.std() for values in both) > 1e-9:
            found[name] = both
    columns = (np.array([both[part] for both in found.values()]).T for part in (0, 1))
    return list(found), next(columns), next(columns)


def har_features(at: Moments) -> np.ndarray:
    """Volatility over five look-backs, after Corsi's HAR model (2009), and the time of day."""
    ranges = np.log(at.prices[..., HIGH] / at.prices[..., LOW])
    share = at.ends / at.lengths[at.rows]
    return np.column_stack(
        [
            *(at.log_rms(-minutes) for minutes in _HAR_MINUTES),
            *(np.log(at.mean(ranges, -minutes) + _FLOOR) for minutes in _HAR_MINUTES),
            *(share, share**2, share**3, np.log(share)),
        ]
    )
