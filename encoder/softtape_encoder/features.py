"""The price features of each minute, and the scales that standardise them.

A minute's features read that minute and earlier ones of the same day. They are built from log
prices relative to the day's open, so multiplying a day's prices by a constant changes none.
"""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple, Protocol

import numpy as np

VOLATILITY_MINUTES = 10

# A log range far below any tick. Narrower ranges are rounding, and hold no place worth reading.
_NARROWEST_RANGE = 1e-6
_SCALE_SAMPLE_DAYS = 2000
_TAIL_SHARE = 0.001
_SIZE_FLOOR = 0.1  # in units, so that a minute without a trade is no outlier


class StockDays(Protocol):
    """Prices in memory or on disk. An array of (stock_day, minute, 4) is one."""

    def __getitem__(self, rows: np.ndarray, /) -> np.ndarray: ...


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
    own_minute: bool = False
    """Whether it tells of its own minute alone, and so may be shown in a view of the future."""


def _from_running_mean(day: LogPrices) -> np.ndarray:
    return day.close - np.cumsum(day.close, axis=-1) / day.minutes_seen


def _place_in_day(day: LogPrices) -> np.ndarray:
    low, high = np.minimum.accumulate(day.low, axis=-1), np.maximum.accumulate(day.high, axis=-1)
    return _place(day.close, low, high)


def _volatility(day: LogPrices) -> np.ndarray:
    return np.sqrt(_trailing_sum(day.returns**2) / np.minimum(day.minutes_seen, VOLATILITY_MINUTES))


# A stored encoder lists its features by these names, so an entry never changes its meaning.
FEATURES = {
    "log_return": Feature(lambda day: day.returns, "move", own_minute=True),
    "since_open": Feature(lambda day: day.close, "move"),
    "bar_range": Feature(lambda day: day.high - day.low, "size", own_minute=True),
    "place_in_bar": Feature(
        lambda day: _place(day.close, day.low, day.high), "place", own_minute=True
    ),
    "from_running_mean": Feature(_from_running_mean, "move"),
    "place_in_day": Feature(_place_in_day, "place"),
    "volatility": Feature(_volatility, "size"),
}
SEVEN_FEATURES = tuple(FEATURES)[:7]


class Scales(NamedTuple):
    """What standardises each feature. All are (feature,) float32."""

    means: np.ndarray
    stds: np.ndarray
    units: np.ndarray | None = None
    """If the features are squashed first, their mean absolute values before that."""


def log_prices(prices: np.ndarray) -> LogPrices:
    """From positive prices, (..., minute, open/high/low/close)."""
    if prices.ndim < 2 or prices.shape[-1] != 4 or prices.shape[-2] == 0:
        raise ValueError(f"Prices must have the shape (..., minute, 4), not {prices.shape}.")
    high, low, close = _log_since_open(prices)
    minutes_seen = np.arange(1, close.shape[-1] + 1, dtype=np.float32)
    return LogPrices(high, low, close, np.diff(close, prepend=np.float32(0)), minutes_seen)


def price_features(prices: np.ndarray, names: Sequence[str] = SEVEN_FEATURES) -> np.ndarray:
    """(..., minute, open/high/low/close) positive prices -> (..., minute, feature) float32."""
    day = log_prices(prices)
    return np.stack([FEATURES[name].compute(day) for name in names], axis=-1, dtype=np.float32)


def squash(values: np.ndarray, units: np.ndarray, names: Sequence[str]) -> np.ndarray:
    """Put moves and sizes on a logarithmic scale, on which quiet and wild stocks look alike."""
    squashed = values / units
    for column, name in enumerate(names):
        if FEATURES[name].kind == "move":
            squashed[..., column] = np.arcsinh(squashed[..., column])
        elif FEATURES[name].kind == "size":
            squashed[..., column] = np.log(squashed[..., column] + _SIZE_FLOOR)
    return squashed


def scale_sample(prices: StockDays, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The stock-days that scales are fitted on, thinned evenly, and which minutes are real."""
    if len(lengths) == 0:
        raise ValueError("Scales need at least one stock-day.")
    kept = np.linspace(0, len(lengths) - 1, min(len(lengths), _SCALE_SAMPLE_DAYS)).astype(int)
    days = prices[kept]
    return days, np.arange(days.shape[1]) < lengths[kept, None]


def fit_scales(
    prices: StockDays,
    lengths: np.ndarray,
    names: Sequence[str] = SEVEN_FEATURES,
    *,
    squashed: bool = False,
) -> Scales:
    """Fit scales on the first `lengths[i]` minutes of each training stock-day.

    The tails are trimmed, so that a bad tick sets no scale.
    """
    days, in_session = scale_sample(prices, lengths)
    values = price_features(days, names)[in_session].astype(np.float64)  # (minute, feature)
    values = values.clip(*np.quantile(values, [_TAIL_SHARE, 1 - _TAIL_SHARE], axis=0))
    units = None
    if squashed:
        units = _or_one(np.abs(values).mean(axis=0))
        values = squash(values, units, names)
    return Scales(values.mean(axis=0).astype(np.float32), _or_one(values.std(axis=0)), units)


def _or_one(scales: np.ndarray) -> np.ndarray:
    """The bar's range is always zero when a vendor gives closes only."""
    return np.where(scales < 1e-9, 1, scales).astype(np.float32)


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
