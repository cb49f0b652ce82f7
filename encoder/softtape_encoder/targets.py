"""What a state is probed for, the hand-made features that it must beat, and the ridge probes."""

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
_PENALTIES = np.logspace(-6, 3, 28)  # each is multiplied by the number of labels
_SAMPLES_OF_LABELS = 20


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


def fit_ridge(inputs: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Weights, (input, target), and intercepts. Each target's penalty is chosen by generalised
    cross-validation."""
    count, input_means, target_means = len(inputs), inputs.mean(axis=0), targets.mean(axis=0)
    inputs, targets = inputs - input_means, targets - target_means
    variances, axes = np.linalg.eigh(inputs.T @ inputs)
    along = axes.T @ (inputs.T @ targets)  # (axis, target)
    inverses = 1 / (variances.clip(min=0) + count * _PENALTIES[:, None])  # (penalty, axis)
    explained = (2 * inverses - variances * inverses**2) @ along**2  # (penalty, target)
    freedom = count - 1 - (variances * inverses).sum(axis=1, keepdims=True)
    errors = ((targets**2).sum(axis=0) - explained) / freedom**2
    # With more inputs than labels, a probe that merely interpolates could seem to make no error.
    best = np.where(freedom >= min(0.1 * count, freedom.max()), errors, np.inf).argmin(axis=0)
    weights = axes @ (inverses[best].T * along)
    return weights, target_means - input_means @ weights


def standardised(train: np.ndarray, test: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    means, stds = train.mean(axis=0, dtype=np.float64), train.std(axis=0, dtype=np.float64)
    stds[stds < 1e-12] = np.inf
    return (train - means) / stds, (test - means) / stds


@dataclass(eq=False)
class RidgeProbes:
    """Probes for every target, fitted at training moments and scored by R² at later ones."""

    train: Moments
    test: Moments

    def __post_init__(self) -> None:
        self.names, self._labels, self.truths = measure_targets(self.train, self.test)
        groups = np.array([TARGETS[name].group for name in self.names])
        self.groups = {str(group): groups == group for group in dict.fromkeys(groups)}

    def squared_errors(
        self, train: np.ndarray, test: np.ndarray, labels: int | None = None, seed: int = 0
    ) -> np.ndarray:
        """Fit probes on the `train` states, and return their errors, (test moment, target).

        With a count of `labels`, errors are averaged over several seeded samples of that size.
        """
        train, test = standardised(train, test)
        rng = np.random.default_rng(seed)
        samples: list = [slice(None)]
        if labels is not None:
            samples = [rng.choice(len(train), labels, False) for _ in range(_SAMPLES_OF_LABELS)]
        fits = (fit_ridge(train[sample], self._labels[sample]) for sample in samples)
        total = sum((test @ weights + start - self.truths) ** 2 for weights, start in fits)
        return np.asarray(total) / len(samples)

    def r2_by_group(self, errors: np.ndarray) -> dict[str, float]:
        r2 = 1 - errors.mean(axis=0) / self.truths.var(axis=0)
        return {group: float(r2[members].mean()) for group, members in self.groups.items()}

    @cached_property
    def har_r2(self) -> dict[str, float]:
        errors = self.squared_errors(har_features(self.train), har_features(self.test))
        return self.r2_by_group(errors)
