"""Strategies in English: how a model understood one, and whether its play then followed it.

softtape does not know what a strategy means. It shows how the model took the strategy, by reporting
which facts of the day go with the model's long decisions.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from softtape.data.panel import Panel
from softtape.notes import Note
from softtape_adapter.facts import FACTS, measure_facts

# A fact is followed if the shares of long decisions on its two sides are this far apart.
FOLLOWED_GAP = 0.2

Shares = dict[str, tuple[float, float]]
"""For each fact, the share of long decisions when it is high, and when it is low."""


def long_shares(is_long: np.ndarray, facts: np.ndarray) -> Shares:
    """`facts` are (decision, fact), and each is high above its median."""
    highs = facts > np.median(facts, axis=0)
    return {
        name: (is_long[high].mean().item(), is_long[~high].mean().item())
        for name, high in zip(FACTS, highs.T, strict=True)
        if high.any()
    }


def understanding(
    strategy: str, logits: np.ndarray, facts: np.ndarray, offset: float, days: str
) -> dict[str, Any]:
    """What an arm stores of its strategy, from the logits and the facts of some `days`."""
    return {
        "text": strategy,
        "days": days,
        "decisions": len(logits),
        "long": (logits > offset).mean().item(),
        "long_without_offset": (logits > 0).mean().item(),
        "offset": offset,
        "shares": long_shares(logits > offset, facts),
    }


def in_words(understood: Mapping[str, Any]) -> str:
    sides = "; ".join(
        f"{name.replace('_', ' ')} {high:.0%} and {low:.0%}"
        for name, (high, low) in understood["shares"].items()
    )
    return (
        "The strategy was tried on {decisions} decisions from {days}. It went long this often when "
        "each fact was high, and when it was low: {sides}. An offset of {offset:.2f} makes it long "
        "in {long:.0%} of them, and with no offset it would be long in "
        "{long_without_offset:.0%}. --offset sets another."
    ).format(sides=sides, **understood)


def check_play(actions: np.ndarray, days: Panel, interval: int) -> list[Note]:
    """A note if no fact goes with the `actions`, which are in order of stock-day and step."""
    counts = days.decision_counts(interval)
    rows = np.arange(len(days)).repeat(counts)
    steps = np.arange(len(rows)) - (counts.cumsum() - counts)[rows]
    made = ~np.isnan(actions)
    if not made.any():
        return []
    facts = measure_facts(FACTS, days.prices, rows[made], (steps[made] + 1) * interval)
    gaps = (abs(high - low) for high, low in long_shares(actions[made], facts).values())
    if max(gaps, default=0) >= FOLLOWED_GAP:
        return []
    text = (
        "The strategy was not followed: no fact of the day changes how often the model goes long "
        f"by {100 * FOLLOWED_GAP:.0f} percentage points or more. So the verdict is about this "
        "model's decisions, and says nothing of the strategy."
    )
    return [Note("not_followed", text)]
