"""A user's own price features. An encoder stores their names, and a few values to know them by."""

from collections.abc import Callable, Mapping, Sequence
from typing import Literal, TypeVar

import numpy as np

from softtape.errors import require
from softtape.settings import require_choice
from softtape_encoder.features import FEATURES, Feature, LogPrices, log_prices, price_features

Compute = TypeVar("Compute", bound=Callable[[LogPrices], np.ndarray])

_SHIPPED = tuple(FEATURES)


def price_feature(
    kind: Literal["move", "size", "place"], *, own_minute: bool = False
) -> Callable[[Compute], Compute]:
    """Make a function a feature that `pretrain.features` takes, by the function's name.

    It gets `day.high`, `day.low`, `day.close` and `day.returns`, which are (stock_day, minute)
    logs over the day's open, and returns that shape. One that reads a later minute is refused.
    Define it again before loading an encoder that uses it.

    Args:
        kind: A move has a sign and a size is never negative, and both grow with volatility. A
            place, such as the close's within a range, does not.
        own_minute: Whether it tells of its own minute alone, and nothing of earlier ones.

    Example:
        >>> @softtape.price_feature("size", own_minute=True)
        ... def upper_wick(day):
        ...     return day.high - day.close
        >>> softtape.train_encoder(bars, pretrain=dict(features=["log_return", "upper_wick"]))
    """
    require_choice("A feature's kind", kind, ("move", "size", "place"))

    def add(compute: Compute) -> Compute:
        name, prices = compute.__name__, _trial_prices()
        require(name.isidentifier(), "A feature takes its function's name, so define it with def.")
        require(name not in _SHIPPED, f"softtape has a feature {name}. Give yours another name.")
        values = np.asarray(compute(log_prices(prices)))
        require(
            values.shape == prices.shape[:2] and np.isfinite(values).all(),
            f"The feature {name} must give a finite number for each stock-day and minute, also "
            "where the price stands still.",
        )
        require(kind != "size" or values.min() >= 0, f"{name} is a size, so cannot be negative.")
        parts = [(slice(None), slice(end)) for end in (17, 60, 99)] + [(slice(1), slice(None))]
        require(
            all(np.allclose(compute(log_prices(prices[part])), values[part]) for part in parts),
            f"The feature {name} depends on later minutes, or on other stock-days.",
        )
        FEATURES[name] = Feature(compute, kind, own_minute)
        return compute

    return add


def feature_checks(names: Sequence[str]) -> dict[str, list[float]]:
    """A few values of each of the user's features, by which it can be recognised."""
    own = [name for name in names if name not in _SHIPPED]
    return {name: price_features(_trial_prices(), [name])[0, ::20, 0].tolist() for name in own}


def require_same_features(stored: Mapping[str, list[float]]) -> None:
    for name, values in stored.items():
        require(
            name in FEATURES and np.allclose(feature_checks([name])[name], values, rtol=1e-3),
            f"The encoder reads the feature {name}. Define it with softtape.price_feature first, "
            "as it was in training.",
        )


def _trial_prices() -> np.ndarray:
    """Two days that wander and one that stands still, by a formula that no library can change."""
    moves = np.sin(np.arange(120 * 4) ** 2 * np.array([[1], [2], [0]]))
    ticks = np.exp(1e-3 * moves.cumsum(axis=1)).reshape(3, 120, 4)
    return np.stack([ticks[..., 0], ticks.max(-1), ticks.min(-1), ticks[..., -1]], axis=-1)
