"""The price features of each minute, and the scales that standardise them.

A minute's features read that minute and earlier ones of the same day. They are built from log
prices relative to the day's open, so multiplying a day's prices by a constant changes none.
"""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import numpy as np

VOLATILITY_MINUTES = 10

# A log range far below any tick. Narrower ranges are rounding, and hold no place worth reading.
_NARROWEST_RANGE = 1e-6
_SCALE_SAMPLE_DAYS = 2000
_TAIL_SHARE = 0.001


class LogPrices(NamedTuple):
    """What a feature is computed from. Prices are logs over the day's open, all in float32."""

    high: np.ndarray  # (..., minute)
    low: np.ndarray
    close: np.ndarray
    returns: np.ndarray
    minutes_seen: np.ndarray  # (minute,), from 1


class Feature(NamedTuple):
    """A number for each minute, which must not depend on any later minute."""

    compute: Callable[[LogPrices], np.ndarray]
    kind: Literal["move", "size", "place"]
    """A move has a sign and a size has none, and both grow with volatility. A place does not."""


def _from_running_mean(day: LogPrices) -> np.ndarray:
    return day.close - np.cumsum(day.close, axis=-1) / day.minutes_seen


def _place_in_day(day: LogPrices) -> np.ndarray:
    low, high = np.minimum.accumulate(day.low, axis=-1), np.maximum.accumulate(day.high, axis=-1)
    return _place(day.close, low, high)


def _volatility(day: LogPrices) -> np.ndarray:
    return np.sqrt(_trailing_sum(day.returns**2) / np.minimum(day.minutes_seen, VOLATILITY_MINUTES))


# A stored encoder lists its features by these names, so an entry never changes its meaning.
FEATURES = {
    "log_return": Feature(lambda day: day.returns, "move"),
    "since_open": Feature(lambda day: day.close, "move"),
    "bar_range": Feature(lambda day: day.high - day.low, "size"),
    "place_in_bar": Feature(lambda day: _place(day.close, day.low, day.high), "place"),
    "from_running_mean": Feature(_from_running_mean, "move"),
    "place_in_day": Feature(_place_in_day, "place"),
    "volatility": Feature(_volatility, "size"),
}
SEVEN_FEATURES = tuple(FEATURES)[:7]


class Scales(NamedTuple):
    """Each feature's mean and standard deviation, both (feature,) float32."""

    means: np.ndarray
    stds: np.ndarray


def price_features(prices: np.ndarray, names: Sequence[str] = SEVEN_FEATURES) -> np.ndarray:
    """(..., minute, open/high/low/close) positive prices -> (..., minute, feature) float32."""
    if prices.ndim < 2 or prices.shape[-1] != 4 or prices.shape[-2] == 0:
        raise ValueError(f"Prices must have the shape (..., minute, 4), not {prices.shape}.")
    high, low, close = _log_since_open(prices)
    minutes_seen = np.arange(1, close.shape[-1] + 1, dtype=np.float32)
    day = LogPrices(high, low, close, np.diff(close, prepend=np.float32(0)), minutes_seen)
    return np.stack([FEATURES[name].compute(day) for name in names], axis=-1, dtype=np.float32)


def fit_scales(
    prices: np.ndarray, lengths: np.ndarray, names: Sequence[str] = SEVEN_FEATURES
) -> Scales:
    """Fit scales on the first `lengths[i]` minutes of each training stock-day.

    Many stock-days are thinned evenly. The tails are trimmed, so that a bad tick sets no scale.
    """
    if len(lengths) == 0:
        raise ValueError("Scales need at least one stock-day.")
    kept = np.linspace(0, len(lengths) - 1, min(len(lengths), _SCALE_SAMPLE_DAYS)).astype(int)
    in_session = np.arange(prices.shape[1]) < lengths[kept, None]
    values = price_features(prices[kept], names)[in_session].astype(np.float64)  # (minute, feature)
    values = values.clip(*np.quantile(values, [_TAIL_SHARE, 1 - _TAIL_SHARE], axis=0))
    means, stds = values.mean(axis=0), values.std(axis=0)
    stds[stds < 1e-9] = 1  # The bar's range is always zero when a vendor gives closes only.
    return Scales(means.astype(np.float32), stds.astype(np.float32))


def _log_since_open(prices: np.ndarray) -> np.ndarray:
    """Log high, low and close over the day's open, (3, ..., minute).

    The subtraction is in float64. What is left is small, and float32 holds it closely enough.
    """
    day_open = prices[..., :1, 0]
    changes = np.empty((3, *prices.shape[:-1]), dtype=np.float32)
    for change, column in zip(changes, (1, 2, 3), strict=True):
        change[...] = (prices[..., column] - day_open) / day_open
    # Keeps a fall of seven orders of magnitude, which float32 rounds to -1, finite.
    np.maximum(changes, np.float32(-1 + 1e-7), out=changes)
    return np.log1p(changes, out=changes)


def _place(close: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """From -1 at the low to 1 at the high, and 0 where there is no range."""
    place = ((close - low) - (high - close)) / np.maximum(high - low, _NARROWEST_RANGE)
    return place.clip(-1, 1, out=place)


def _trailing_sum(values: np.ndarray) -> np.ndarray:
    # Differences of a running total would lose a quiet spell to rounding after a large move.
    total = values.copy()
    for lag in range(1, VOLATILITY_MINUTES):
        total[..., lag:] += values[..., :-lag]
    return total
