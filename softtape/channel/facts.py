"""Tables of facts as users write them, and the sizes that the facts have on training dates."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import fields, replace
from numbers import Real
from typing import Any

import numpy as np

from softtape.errors import SofttapeError, require
from softtape_adapter.facts import FACTS, MEASURES, Fact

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


def fit_fact_scales(facts: Mapping[str, Fact], values: np.ndarray) -> dict[str, list[float]]:
    """Each fact's mean and standard deviation, from its values, (example, fact)."""
    values = values.clip(*np.quantile(values, [0.005, 0.995], axis=0))
    pairs = zip(values.mean(axis=0).tolist(), values.std(axis=0).tolist(), strict=True)
    return {name: [mean, std or 1.0] for name, (mean, std) in zip(facts, pairs, strict=True)}
