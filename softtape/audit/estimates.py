"""Means and their uncertainty, with the trading date as the unit of chance.

Stocks move together, so a date's stock-days are one observation, not many. Everything here works
on per-date totals, which makes its cost independent of the number of stock-days.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy

ALPHA = 0.05
POWER = 0.8
_ROUNDING_BPS = 1e-9
_WEIGHTS_AT_ONCE = 1 << 16  # small enough to stay in the processor's cache


@dataclass(frozen=True)
class Estimate:
    """A mean over `n` observations and its 95% interval. None stands for "cannot be estimated"."""

    mean: float | None
    low: float | None = None
    high: float | None = None
    n: int = 0

    @property
    def side(self) -> int:
        """1 if the interval lies above zero, -1 if below, otherwise 0."""
        if self.low is None or self.high is None:
            return 0
        return int(self.low > _ROUNDING_BPS) - int(self.high < -_ROUNDING_BPS)


@dataclass(frozen=True)
class Totals:
    """One measure, summed by date."""

    sums: np.ndarray  # (date,)
    counts: np.ndarray  # (date,)
    seed_deviations: tuple[np.ndarray, ...] = ()
    """Each seed's sums less the pooled ones, as (seed, date), for each independent set of seeds."""

    @classmethod
    def of(
        cls, values: np.ndarray, date_index: np.ndarray, dates: int, *deviations: np.ndarray
    ) -> "Totals":
        """Sum values by date. NaN marks an observation that the measure leaves out.

        Each of `deviations` is (seed, observation): the seeds' own values less their mean.
        """
        kept = ~np.isnan(values)
        index = date_index[kept]

        def sums(values: np.ndarray) -> np.ndarray:
            return np.bincount(index, values[kept], dates)

        by_seed = [np.array([*map(sums, np.nan_to_num(d))]) for d in deviations if len(d) > 1]
        return cls(sums(values), np.bincount(index, minlength=dates), tuple(by_seed))

    def __add__(self, other: "Totals") -> "Totals":
        return Totals(self.sums + other.sums, self.counts + other.counts)

    @property
    def n(self) -> int:
        return int(self.counts.sum())

    @property
    def dates(self) -> int:
        return int(np.count_nonzero(self.counts))

    @property
    def mean(self) -> float | None:
        return float(self.sums.sum() / self.n) if self.n else None


def resample(measures: Sequence[Totals], *, seed: int, draws: int) -> np.ndarray:
    """Return each measure's mean on the same resampled dates, as (measure, draw).

    A mean is NaN if the draw holds none of the observations, or they all fall on one date.
    """
    columns = np.array([m.sums for m in measures] + [m.counts for m in measures], dtype=float)
    dates = columns.shape[-1]
    means = np.full((len(measures), draws), np.nan)
    if dates < 2:
        return means
    rng = np.random.default_rng(seed)
    block = max(_WEIGHTS_AT_ONCE // dates, 1)
    for start in range(0, draws, block):
        size = min(block, draws - start)
        picks = rng.integers(dates, size=(size, dates))
        picks += np.arange(size)[:, None] * dates
        weights = np.bincount(picks.ravel(), minlength=size * dates).reshape(size, dates)
        sums, counts = np.split(columns @ weights.astype(float).T, 2)  # each (measure, draw)
        np.divide(sums, counts, out=means[:, start : start + size], where=counts > 0)
    means[[measure.dates < 2 for measure in measures]] = np.nan
    return means


def percentile_estimate(mean: float | None, resampled: np.ndarray, n: int) -> Estimate:
    resampled = resampled[~np.isnan(resampled)]
    if mean is None or not resampled.size:
        return Estimate(mean, n=n)
    shares = np.linspace(0, 1, resampled.size)  # as np.quantile, which is several times slower
    low, high = np.interp([ALPHA / 2, 1 - ALPHA / 2], shares, np.sort(resampled))
    return Estimate(mean, float(low), float(high), n)


def estimate(measures: Sequence[Totals], *, seed: int, draws: int) -> list[Estimate]:
    resampled = resample(measures, seed=seed, draws=draws)
    pairs = zip(measures, resampled, strict=True)
    return [percentile_estimate(measure.mean, means, measure.n) for measure, means in pairs]


@dataclass(frozen=True)
class SeedVariance:
    """How much a mean over seeds would vary with another draw of seeds."""

    total: float
    """The variance of the seeds' means, divided by the number of seeds."""
    by_chance: float
    """The part of `total` that noise between dates causes. The standard error already has it."""
    seeds: int

    @classmethod
    def of(cls, deviations: np.ndarray, measure: Totals) -> "SeedVariance":
        deviations = deviations[:, measure.counts > 0]
        seeds, dates = deviations.shape
        residuals = deviations - deviations.mean(axis=1, keepdims=True)
        mean_square = (residuals**2).sum() / ((seeds - 1) * (dates - 1))
        total = np.var(deviations.sum(axis=1) / measure.n, ddof=1) / seeds
        return cls(float(total), float(dates * mean_square / (seeds * measure.n**2)), seeds)


@dataclass(frozen=True)
class TTest:
    """A t test of a mean against zero, with its standard error clustered by date."""

    mean: float
    standard_error: float
    degrees_of_freedom: float
    seed_variances: tuple[SeedVariance, ...] = ()
    """What the standard error leaves out, since it takes the seeds as given."""

    @classmethod
    def of(cls, measure: Totals) -> "TTest | None":
        mean, dates = measure.mean, measure.dates
        if mean is None or dates < 2:
            return None
        residuals = measure.sums - mean * measure.counts
        error = np.sqrt(dates / (dates - 1) * (residuals**2).sum()) / measure.n
        variances = tuple(SeedVariance.of(d, measure) for d in measure.seed_deviations)
        return cls(mean, float(error), dates - 1, variances)

    def across_seeds(self) -> "TTest":
        """Add the seeds' variance. Each part's degrees of freedom count by its share of the total.

        A few seeds may agree by chance. Satterthwaite's rule, which squares the shares, would then
        give too many degrees of freedom. For the same reason, seeds that differ cost degrees of
        freedom even where they add no variance.
        """
        differing = [v for v in self.seed_variances if v.total > _ROUNDING_BPS**2]
        if not differing:
            return replace(self, seed_variances=())
        by_date = self.standard_error**2
        variance = by_date + sum(max(v.total - v.by_chance, 0) for v in differing)
        noise = by_date / self.degrees_of_freedom + sum(v.total / (v.seeds - 1) for v in differing)
        fewest = min(self.degrees_of_freedom, *(v.seeds - 1 for v in differing))
        return TTest(self.mean, variance**0.5, max(variance / noise, fewest))

    def estimate(self, n: int) -> Estimate:
        """Return the mean with the interval that this test inverts."""
        quantile = float(scipy.special.stdtrit(self.degrees_of_freedom, 1 - ALPHA / 2))
        reach = quantile * self.standard_error
        return Estimate(self.mean, self.mean - reach, self.mean + reach, n)

    @property
    def p_value(self) -> float:
        statistic = abs(self.mean) / max(self.standard_error, _ROUNDING_BPS)
        return float(2 * scipy.special.stdtr(self.degrees_of_freedom, -statistic))

    def detectable(self, alpha: float) -> float:
        """Return the true mean that a two-sided test at level `alpha` finds with 80% power."""
        quantiles = scipy.special.stdtrit(self.degrees_of_freedom, [1 - alpha / 2, POWER])
        return float(quantiles.sum() * self.standard_error)


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's step-down adjustment, which holds the chance of any false finding at the level."""
    order = np.argsort(p_values, kind="stable")
    scaled = np.asarray(p_values, dtype=float)[order] * np.arange(len(order), 0, -1)
    adjusted = np.empty(len(order))
    adjusted[order] = np.minimum(np.maximum.accumulate(scaled), 1.0)
    return adjusted.tolist()
