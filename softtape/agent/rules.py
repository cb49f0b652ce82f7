"""Reference policies that need no model, and the wrapper for a user's own."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from softtape.agent.observation import Choices, Observation, Policy
from softtape.data.kalman import filtered_drift
from softtape.errors import require

_RULES: dict[str, Callable[[Observation], np.ndarray]] = {
    "above_open": lambda seen: seen.closes[:, -1] > 1,
    "below_open": lambda seen: seen.closes[:, -1] < 1,
    "last_up": lambda seen: seen.closes[:, -1] > seen.closes[:, -2],
    "last_down": lambda seen: seen.closes[:, -1] < seen.closes[:, -2],
    "coin": lambda seen: seen.uniforms() < 0.5,
    "always_long": lambda seen: np.ones(len(seen)),
}


def rule(name: str) -> Policy:
    require(name in _RULES, f"No rule '{name}'. Choose from: {', '.join(_RULES)}.")
    return lambda seen: Choices(_RULES[name](seen))


def exact_filter(simulation: Mapping[str, Any] | None) -> Policy:
    """Long when the hidden drift is expected to be positive."""
    require(simulation, "The exact filter needs bars from `softtape simulate`.")
    return lambda seen: Choices(filtered_drift(seen.prices, simulation or {})[:, -1] > 0)


@dataclass(frozen=True, kw_only=True, eq=False)
class History:
    """One stock-day up to a decision, as a user's policy sees it."""

    prices: np.ndarray
    """(completed minute, open/high/low/close), divided by the day's open."""
    volumes: np.ndarray
    """(completed minute,), divided by the day's first volume."""
    closes: np.ndarray
    """The open, which is 1, then the last close of each completed interval."""
    actions: np.ndarray
    """The day's earlier decisions: 1, 0, or NaN for one that failed."""
    step: int
    seed: int
    """For any random draw: it depends only on the run's seed, the stock-day and the step."""


def one_at_a_time(decide: Callable[[History], bool | None]) -> Policy:
    """A user's function as a policy: true is long, false is flat, and None is a failed decision."""

    def policy(seen: Observation) -> Choices:
        days = zip(seen.prices, seen.volumes, seen.closes, seen.actions, seen.seeds(), strict=True)
        # Copies, because a view's base holds the rest of the day.
        answers = [
            decide(
                History(
                    prices=prices.copy(),
                    volumes=volumes.copy(),
                    closes=closes,
                    actions=actions.copy(),
                    step=seen.step,
                    seed=int(seed),
                )
            )
            for prices, volumes, closes, actions, seed in days
        ]
        for answer in answers:
            require(
                answer is None or (np.ndim(answer) == 0 and answer in (0, 1)),
                f"A policy must return True, False or None, not {answer!r}.",
            )
        return Choices(np.array(answers, dtype=float))

    return policy
