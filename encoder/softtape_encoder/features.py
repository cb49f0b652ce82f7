"""The features of each minute: softtape's seven, and any that a user adds. No torch here.

A minute's features read that minute and earlier ones of the same day. They are built from log
prices relative to the day's open, so multiplying a day's prices by a constant changes none.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple, TypeVar, get_args

import numpy as np

from softtape.data.panel import relative_volumes
from softtape.errors import SofttapeError, require
from softtape.settings import require_choice

VOLATILITY_MINUTES = 10

# A log range far below any tick. Narrower ranges are rounding, and hold no place worth reading.
_NARROWEST_RANGE = 1e-6

Kind = Literal["move", "size", "place", "volume"]


@dataclass(frozen=True, eq=False)
class Minutes:
    """What a feature is computed from. Prices are logs over the day's open, all in float32."""

    high: np.ndarray  # (..., minute)
    low: np.ndarray
    close: np.ndarray
    returns: np.ndarray
    minutes_seen: np.ndarray  # (minute,), from 1
    _volumes: np.ndarray | None

    @classmethod
    def of(cls, prices: np.ndarray, volumes: np.ndarray | None = None) -> "Minutes":
        """From positive prices, (..., minute, open/high/low/close), and volumes, (..., minute)."""
        high, low, close = _log_since_open(prices)
        seen = np.arange(1, close.shape[-1] + 1, dtype=np.float32)
        return cls(high, low, close, np.diff(close, prepend=np.float32(0)), seen, volumes)

    @cached_property
    def volume(self) -> np.ndarray:
        """Each minute's volume, over the day's first that is not zero."""
        if self._volumes is None:
            raise SofttapeError("A feature of this encoder reads volume, so give `volumes` too.")
        return relative_volumes(self._volumes).astype(np.float32)


class Feature(NamedTuple):
    """A number for each minute, which must not depend on any later minute."""

    compute: Callable[[Minutes], np.ndarray]
    kind: Kind
    own_minute: bool = False
    """Whether it depends on its own minute alone, and so may be shown in a view of the future."""


def log_return(day: Minutes) -> np.ndarray:
    return day.returns


def since_open(day: Minutes) -> np.ndarray:
    return day.close


def bar_range(day: Minutes) -> np.ndarray:
    return day.high - day.low


def place_in_bar(day: Minutes) -> np.ndarray:
    return _place(day.close, day.low, day.high)


def from_running_mean(day: Minutes) -> np.ndarray:
    return day.close - np.cumsum(day.close, axis=-1) / day.minutes_seen


def place_in_day(day: Minutes) -> np.ndarray:
    low, high = np.minimum.accumulate(day.low, axis=-1), np.maximum.accumulate(day.high, axis=-1)
    return _place(day.close, low, high)


def volatility(day: Minutes) -> np.ndarray:
    return np.sqrt(_trailing_sum(day.returns**2) / np.minimum(day.minutes_seen, VOLATILITY_MINUTES))


# A stored encoder lists its features by these names, so an entry never changes its meaning.
SEVEN_FEATURES: Mapping[str, Feature] = {
    "log_return": Feature(log_return, "move", own_minute=True),
    "since_open": Feature(since_open, "move"),
    "bar_range": Feature(bar_range, "size", own_minute=True),
    "place_in_bar": Feature(place_in_bar, "place", own_minute=True),
    "from_running_mean": Feature(from_running_mean, "move"),
    "place_in_day": Feature(place_in_day, "place"),
    "volatility": Feature(volatility, "size"),
}
FEATURES = dict(SEVEN_FEATURES)
"""Every feature that `pretrain.features` can name. `price_feature` adds to it."""


def compute_features(day: Minutes, features: Mapping[str, Feature] = SEVEN_FEATURES) -> np.ndarray:
    """(..., minute, feature) float32."""
    return np.stack([each.compute(day) for each in features.values()], axis=-1, dtype=np.float32)


Compute = TypeVar("Compute", bound=Callable[[Minutes], np.ndarray])


def price_feature(kind: Kind, *, own_minute: bool = False) -> Callable[[Compute], Compute]:
    """Make a function a feature that `pretrain.features` takes, by the function's name.

    The function gets `day.high`, `day.low`, `day.close` and `day.returns`, which are logs over the
    day's open, and `day.volume`, over the day's first volume. Each is (stock_day, minute), and so
    is the result. A function that reads a later minute is refused. Define the feature again before
    loading an encoder that uses it.

    Args:
        kind: A move has a sign and a size is never negative, and both grow in proportion to the
            price's moves. A volume is never negative, and does not grow with them. A place, such
            as the close's within a range, is any other number.
        own_minute: Whether the feature describes its own minute alone, and no earlier ones.

    Example:
        >>> @softtape.price_feature("size", own_minute=True)
        ... def upper_wick(day):
        ...     return day.high - day.close
        >>> softtape.train_encoder(bars, pretrain=dict(features=["log_return", "upper_wick"]))
    """
    require_choice("A feature's kind", kind, get_args(Kind))

    def add(compute: Compute) -> Compute:
        name, (prices, volumes) = compute.__name__, trial_days()
        require(name.isidentifier(), "A feature takes its function's name, so define it with def.")
        require(
            name not in SEVEN_FEATURES, f"softtape has a feature {name}. Give yours another name."
        )
        values = np.asarray(compute(Minutes.of(prices, volumes)))
        require(
            values.shape == volumes.shape and np.isfinite(values).all(),
            f"The feature {name} must give a finite number for each stock-day and minute, also "
            "where the price stands still and nothing trades.",
        )
        require(
            kind in ("move", "place") or values.min() >= 0,
            f"The feature {name} is declared as a {kind}, so its values cannot be negative.",
        )
        for part in TRIAL_PARTS:
            require(
                np.allclose(compute(Minutes.of(prices[part], volumes[part])), values[part]),
                f"The feature {name} depends on later minutes, or on other stock-days.",
            )
        FEATURES[name] = Feature(compute, kind, own_minute)
        return compute

    return add


def trial_days() -> tuple[np.ndarray, np.ndarray]:
    """Prices and volumes on which users' code is tried: two days that wander, and a still one.

    They come from a formula, so no library's version can change them.
    """
    moves = np.sin(np.arange(120 * 4) ** 2 * np.array([[1], [2], [0]]))
    ticks = np.exp(1e-3 * moves.cumsum(axis=1)).reshape(3, 120, 4)
    prices = np.stack([ticks[..., 0], ticks.max(-1), ticks.min(-1), ticks[..., -1]], axis=-1)
    return prices, np.ceil(1000 * moves[:, 1::4] ** 2)


# Causal code gives the same values on these parts of (stock_day, minute) as within the whole.
TRIAL_PARTS: tuple[Any, ...] = (np.s_[:, :17], np.s_[:, :60], np.s_[:, :99], np.s_[:1], np.s_[1:])


def own_feature_values(features: Mapping[str, Feature]) -> dict[str, list[float]]:
    """A few values of each user's feature, which are stored to detect a changed definition."""
    day = Minutes.of(*trial_days())
    own = {name: each for name, each in features.items() if name not in SEVEN_FEATURES}
    return {name: compute_features(day, {name: own[name]})[0, ::20, 0].tolist() for name in own}


def require_same_features(values: Mapping[str, list[float]]) -> None:
    """Refuse unless each of these features is defined now as it was when it gave these values."""
    now = own_feature_values({name: FEATURES[name] for name in values if name in FEATURES})
    for name, then in values.items():
        require(
            name in now and np.allclose(now[name], then, rtol=1e-3),
            f"The encoder reads the feature {name}. Define it with softtape.price_feature first, "
            "as it was in training.",
        )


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
