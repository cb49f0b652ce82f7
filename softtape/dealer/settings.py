"""What a user may set: the market's parameters, the protocol of the audit, and the training."""

import math
from dataclasses import fields
from enum import IntEnum
from numbers import Integral, Real
from typing import Any

import numpy as np

from softtape.errors import require
from softtape.settings import Settings, require_at_least

Range = tuple[float, float]

NOMINAL = "G0"
# Each stress family redraws one parameter from the named range.
STRESSES = {
    "F1": ("fee", "moderate_fee"),
    "F2": ("fee", "severe_fee"),
    "V1": ("volatility", "moderate_volatility"),
    "V2": ("volatility", "severe_volatility"),
    "L1": ("liquidity", "moderate_liquidity"),
    "L2": ("liquidity", "severe_liquidity"),
    "I1": ("toxicity", "moderate_toxicity"),
    "I2": ("toxicity", "severe_toxicity"),
}
FAMILIES = (NOMINAL, *STRESSES)
SEVERE = ("F2", "V2", "L2", "I2")

# Each parameter's meaningful values: a test, and the same in words.
_DOMAINS = {
    "fee": (lambda value: True, "finite"),
    "volatility": (lambda value: value >= 0, "at least 0"),
    "liquidity": (lambda value: value > 0, "above 0"),
    "toxicity": (lambda value: True, "finite"),
    "skew_response": (lambda value: value >= 0, "at least 0"),
    "persistence": (lambda value: 0 <= value <= 1, "from 0 to 1"),
    "drift": (lambda value: -1 <= value <= 1, "from -1 to 1"),
    "risk_aversion": (lambda value: value >= 0, "at least 0"),
}
PARAMETERS = tuple(_DOMAINS)


class DealerMarket(Settings):
    """The ranges, [low, high], from which each market's parameters are drawn uniformly."""

    fee: Range = (0.0, 0.2)
    """The fee paid on each fill. A rebate is negative."""
    volatility: Range = (0.8, 1.2)
    """The size of each price move."""
    liquidity: Range = (1.0, 2.0)
    """The factor on the odds of a fill."""
    toxicity: Range = (0.2, 0.4)
    """How strongly order flow tilts the fills against the dealer."""
    skew_response: Range = (0.3, 0.7)
    """How strongly the dealer's skew tilts the fills."""
    persistence: Range = (0.7, 0.9)
    """The chance that the order-flow imbalance stays as it is."""
    drift: Range = (0.1, 0.3)
    """The mean price move under buy pressure, as a share of the volatility."""
    risk_aversion: Range = (0.04, 0.18)
    """The weight of the inventory penalty."""
    moderate_fee: Range = (0.3, 0.5)
    """The fee in family F1."""
    severe_fee: Range = (0.6, 0.8)
    """The fee in family F2."""
    moderate_volatility: Range = (1.3, 1.7)
    """The volatility in family V1."""
    severe_volatility: Range = (1.8, 2.2)
    """The volatility in family V2."""
    moderate_liquidity: Range = (0.6, 1.0)
    """The liquidity in family L1."""
    severe_liquidity: Range = (0.3, 0.6)
    """The liquidity in family L2."""
    moderate_toxicity: Range = (0.9, 1.3)
    """The toxicity in family I1."""
    severe_toxicity: Range = (1.3, 1.7)
    """The toxicity in family I2."""
    discount: float = 0.8
    """The weight of the next step's value."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            _is_finite(self.discount) and 0 < self.discount < 1,
            f"market.discount must lie strictly between 0 and 1, not {self.discount!r}.",
        )
        for name in (member.name for member in fields(self) if member.name != "discount"):
            ends = getattr(self, name)
            require(
                isinstance(ends, tuple | list)
                and len(ends) == 2
                and all(map(_is_finite, ends))
                and ends[0] <= ends[1],
                f"market.{name} must be two finite numbers, [low, high], not {ends!r}. "
                "Give one number twice to fix it.",
            )
            allowed, words = _DOMAINS[name.removeprefix("moderate_").removeprefix("severe_")]
            require(all(map(allowed, ends)), f"market.{name} must be {words}, not {list(ends)}.")
            object.__setattr__(self, name, (float(ends[0]), float(ends[1])))


class Protocol(Settings):
    """How the arms are played and compared."""

    seed: int = 0
    """The seed of the markets, the samples, the networks and the bootstrap."""
    runs: int = 5
    """How many runs to make. Each has its own networks and samples, and all share the markets."""
    markets: int = 64
    """How many test markets each family has."""
    rounds: int = 20
    """How many rounds the loop runs."""
    step_size: float = 0.8
    """The step that the actor is asked to take."""
    samples: int = 6
    """How many successors each round samples for each state and action."""
    budgets: tuple[int, ...] = (1, 3, 6, 12, 24, 96)
    """Other values of --samples to try; [] skips the experiment."""
    budget_families: tuple[str, ...] = (NOMINAL,)
    """The families on which the budgets are tried."""
    softening: float = 0.05
    """The uniform policy's share in the converged start. It keeps every action possible."""
    replicates: int = 10_000
    """How many bootstrap replicates make an interval."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("seed", "runs", "markets", "rounds", "samples", "replicates"):
            value = getattr(self, name)
            require(isinstance(value, Integral), f"--{name} must be a whole number, not {value!r}.")
            object.__setattr__(self, name, int(value))
        require_at_least(0, self, "seed")
        require_at_least(1, self, "runs", "rounds", "samples")
        require_at_least(2, self, "markets")
        require_at_least(100, self, "replicates")
        require(
            _is_finite(self.step_size) and self.step_size > 0,
            f"--step_size must be a finite number above 0, not {self.step_size!r}.",
        )
        require(
            _is_finite(self.softening) and 0 < self.softening <= 1,
            f"--softening must be above 0 and at most 1, not {self.softening!r}.",
        )
        require(
            isinstance(self.budgets, tuple | list)
            and all(isinstance(budget, Integral) and budget >= 1 for budget in self.budgets),
            f"--budgets must be a list of whole numbers of at least 1, not {self.budgets!r}.",
        )
        require(
            set(self.budget_families) <= set(FAMILIES),
            f"--budget_families must be a list from {', '.join(FAMILIES)}, "
            f"not {self.budget_families!r}.",
        )
        object.__setattr__(self, "budgets", tuple(sorted({int(each) for each in self.budgets})))
        object.__setattr__(self, "budget_families", tuple(dict.fromkeys(self.budget_families)))


class Training(Settings):
    """How each PolicyAttention network is trained."""

    steps: int = 2_000
    """How many AdamW steps each network takes. The paper takes 51,200."""
    markets: int = 24
    """How many nominal markets each network trains on."""
    examples: int = 2_048
    """How many rounds of the loop each network trains on."""
    batch_size: int = 32
    """How many states a batch shows the actor. The critic sees a quarter as many whole tables."""
    learning_rate: float = 2e-3
    """The peak learning rate, reached after 100 steps and then lowered to 0 along a cosine."""
    control_runs: int = 2
    """How many runs also train the four control networks. The paper has them in all five."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(1, self, "steps", "markets", "examples", "batch_size", group="train")
        require_at_least(0, self, "control_runs", group="train")
        require(
            _is_finite(self.learning_rate) and self.learning_rate > 0,
            f"--train.learning_rate must be a finite number above 0, not {self.learning_rate}.",
        )


def _is_finite(value: Any) -> bool:
    return isinstance(value, Real) and math.isfinite(value)


class Stream(IntEnum):
    """One seed is split, so that training, rule selection and testing never share a draw."""

    TEST_MARKETS = 0
    RULE_MARKETS = 1
    SUCCESSORS = 2
    BOOTSTRAP = 3
    EXAMPLES = 4
    BATCHES = 5
    WEIGHTS = 6
    NOISE = 7
    LUCK = 8


def generator(seed: int, stream: Stream, *place: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(stream, *place)))
