"""Facts about the day so far, and the words that say them. They need no labels and no future."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from numbers import Real
from typing import Any

import numpy as np

from softtape.errors import SofttapeError, require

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


def fit_fact_scales(facts: Mapping[str, Fact], values: np.ndarray) -> dict[str, list[float]]:
    """Each fact's mean and standard deviation, from its values, (example, fact)."""
    values = values.clip(*np.quantile(values, [0.005, 0.995], axis=0))
    pairs = zip(values.mean(axis=0).tolist(), values.std(axis=0).tolist(), strict=True)
    return {name: [mean, std or 1.0] for name, (mean, std) in zip(facts, pairs, strict=True)}


FactTable = Mapping[str, Mapping[str, Any] | None]
"""Each fact's name and fields. A fact that softtape has needs only the fields that differ."""


def read_facts(table: FactTable, *, besides: Sequence[str] = ()) -> dict[str, Fact]:
    """`besides` names further fields that an entry may have, which are passed over here."""
    require(isinstance(table, Mapping) and table, "A table of facts maps names to their fields.")
    facts = {}
    for name, entry in table.items():
        try:
            facts[str(name)] = _read_fact(FACTS.get(name), entry or {}, besides)
        except SofttapeError as error:
            raise SofttapeError(f"The fact {name!r}: {error}") from error
    return facts


def _read_fact(usual: Fact | None, entry: Mapping[str, Any], besides: Sequence[str]) -> Fact:
    known = [*(member.name for member in fields(Fact)), *besides]
    require(
        isinstance(entry, Mapping) and set(entry) <= set(known),
        f"its fields are {', '.join(known)}, not {entry!r}.",
    )
    given = {name: value for name, value in entry.items() if name not in besides}
    for name, kind in (("minutes", int), ("token", int), ("share", float)):
        if isinstance(given.get(name), str):  # as a config file gives it
            with suppress(ValueError):
                given[name] = kind(given[name])
    fact = replace(usual or Fact(""), **given)
    require(
        callable(fact.measure) or fact.measure in list(MEASURES),
        f"its measure must be one of {', '.join(MEASURES)}, not {fact.measure!r}.",
    )
    for name, least in (("minutes", 1), ("token", 0)):
        value = getattr(fact, name)
        require(
            value is None or (isinstance(value, int) and value >= least),
            f"{name} must be a whole number of at least {least}, not {value!r}.",
        )
    require(isinstance(fact.share, Real) and 0 < fact.share < np.inf, "share must be above 0.")
    for words in (fact.high, fact.low):
        require(
            isinstance(words, list | tuple) and all(isinstance(word, str) for word in words),
            f"high and low must be lists of words, not {words!r}.",
        )
    return replace(fact, high=tuple(fact.high), low=tuple(fact.low))
