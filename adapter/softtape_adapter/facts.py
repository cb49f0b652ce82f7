"""Facts about the day so far, and the words that say them. They need no labels and no future."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

_FLOOR = 1e-5  # a tenth of a basis point


def _path(prices: np.ndarray, minutes: int | None) -> np.ndarray:
    """The log closes of the last `minutes`, after the close or the open that precedes them."""
    path = np.log(np.concatenate([prices[:, :1, 0], prices[..., 3]], axis=1))
    return path if minutes is None else path[:, -minutes - 1 :]


def _return(prices: np.ndarray, minutes: int | None) -> np.ndarray:
    return np.diff(_path(prices, minutes)).sum(axis=1)


def _volatility(prices: np.ndarray, minutes: int | None) -> np.ndarray:
    return np.log(np.diff(_path(prices, minutes)).std(axis=1) + _FLOOR)


def _place(prices: np.ndarray, minutes: int | None) -> np.ndarray:
    recent = np.log(prices[:, -(minutes or 0) :])
    high, low = recent.max(axis=(1, 2)), recent.min(axis=(1, 2))
    return (2 * recent[:, -1, 3] - high - low) / (high - low + _FLOOR)


def _range(prices: np.ndarray, minutes: int | None) -> np.ndarray:
    return np.log(np.ptp(np.log(prices[:, -(minutes or 0) :]), axis=(1, 2)) + _FLOOR)


def _straightness(prices: np.ndarray, minutes: int | None) -> np.ndarray:
    returns = np.diff(_path(prices, minutes))
    return np.abs(returns.sum(axis=1)) / (np.abs(returns).sum(axis=1) + _FLOOR)


MEASURES = {
    "return": _return,
    "volatility": _volatility,
    "place": _place,
    "range": _range,
    "straightness": _straightness,
}


@dataclass(frozen=True)
class Fact:
    """A number that completed minutes give, with the words for its high and its low values."""

    measure: str | Callable[[np.ndarray], np.ndarray]
    """A name from `MEASURES`, or a function from (stock_day, minute, 4) to (stock_day,)."""
    minutes: int | None = None
    """How far back a named measure looks. None is the whole day so far."""
    high: Sequence[str] = ()
    low: Sequence[str] = ()
    token: int | None = None
    """The token that says it, from 0, and counted round if there are fewer. None is its turn."""
    share: float = 1.0
    """Its words' weight beside those of the other facts in its token."""

    def of(self, prices: np.ndarray) -> np.ndarray:
        if isinstance(self.measure, str):
            return MEASURES[self.measure](prices, self.minutes)
        return self.measure(prices)

    def signs(self, words: Sequence[str]) -> list[int]:
        """1 for each of its high words, -1 for each low one, and 0 for the rest."""
        return [(word in self.high) - (word in self.low) for word in words]


# Facts that share a token blur each other, unless they tend to hold together. So the first token
# says how much the price moves, and the second says which way.
FACTS = {
    "direction": Fact("return", 30, ("up", "rising", "higher"), ("down", "falling", "lower"), 1),
    "volatility": Fact("volatility", 30, ("volatile", "active"), ("calm", "quiet"), 0),
    "place": Fact("place", None, ("high", "top"), ("low", "bottom"), 3, 0.8),
    "day_direction": Fact("return", None, ("gain", "positive"), ("loss", "negative"), 1, 0.1),
    "range": Fact("range", None, ("wide",), ("narrow",), 2, 0.15),
}


def measure_facts(
    facts: Mapping[str, Fact], prices: np.ndarray, rows: np.ndarray, ends: np.ndarray
) -> np.ndarray:
    """(example, fact), after the first `ends[i]` minutes of stock-day `rows[i]`."""
    values = np.empty((len(rows), len(facts)))
    for end in np.unique(ends):
        days = prices[rows[ends == end], :end]
        values[ends == end] = np.column_stack([fact.of(days) for fact in facts.values()])
    return values
