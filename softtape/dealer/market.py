"""The dealer's market as a decision process of 15 states and 3 actions, many markets at once.

State `3 * (inventory + 2) + imbalance + 1`; action `skew + 1`. A skew of +1 lowers both quotes.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import scipy

from softtape.dealer.settings import NOMINAL, PARAMETERS, STRESSES, DealerMarket

STATES, ACTIONS = 15, 3
INVENTORY = np.repeat(np.arange(-2, 3), 3)  # (state,)
IMBALANCE = np.tile(np.arange(-1, 2), 5)  # (state,)
SKEW = np.arange(-1, 2)  # (action,)

_HALF_SPREAD = 1.2
_SKEW_SIZE = 0.5


@dataclass(frozen=True)
class Markets:
    rewards: np.ndarray  # (market, state, action), from -1 to 1
    transitions: np.ndarray  # (market, state, action, next state)
    discount: float

    def __len__(self) -> int:
        return len(self.rewards)

    def take(self, chosen: np.ndarray) -> "Markets":
        return Markets(self.rewards[chosen], self.transitions[chosen], self.discount)


def build(parameters: Mapping[str, np.ndarray], discount: float) -> Markets:
    """The markets that have these parameters, each an array with one entry per market."""
    given = {name: np.reshape(parameters[name], (-1, 1, 1)) for name in PARAMETERS}
    inventory, imbalance = INVENTORY[:, None], IMBALANCE[:, None]  # (state, 1)

    tilt = given["skew_response"] * SKEW + given["toxicity"] * imbalance
    level = np.log(given["liquidity"] / 3)
    log_odds = [
        np.where(inventory > -2, level + tilt, -np.inf),
        np.zeros_like(tilt),
        np.where(inventory < 2, level - tilt, -np.inf),
    ]
    # Each is (market, state, action).
    sells, waits, buys = scipy.special.softmax(np.stack(log_odds), axis=0)

    change = INVENTORY - inventory[..., None]  # (state, 1, next state)
    inventory_moves = sum(
        chance[..., None] * (change == step)
        for chance, step in ((sells, -1), (waits, 0), (buys, 1))
    )
    stays = given["persistence"][..., None]
    transitions = inventory_moves * np.where(
        imbalance[..., None] == IMBALANCE, stays, (1 - stays) / 2
    )

    edge = _HALF_SPREAD - given["fee"]
    spread = sells * (edge - _SKEW_SIZE * SKEW) + buys * (edge + _SKEW_SIZE * SKEW)
    mark_to_market = given["volatility"] * given["drift"] * imbalance * (transitions @ INVENTORY)
    penalty = given["risk_aversion"] * given["volatility"] ** 2 * (transitions @ INVENTORY**2)
    profit = spread + mark_to_market - penalty
    above_worst = profit - profit.min(axis=(1, 2), keepdims=True)
    rewards = 2 * above_worst / above_worst.max(axis=(1, 2), keepdims=True) - 1
    return Markets(rewards, transitions, discount)


def draw_families(ranges: DealerMarket, count: int, rng: np.random.Generator) -> dict[str, Markets]:
    """Nominal markets and, for each stress, their twins: the same but for one parameter."""

    def draw(name: str) -> np.ndarray:
        low, high = getattr(ranges, name)
        return rng.uniform(low, high, count)

    nominal = {name: draw(name) for name in PARAMETERS}
    families = {NOMINAL: nominal}
    for family, (name, stressed) in STRESSES.items():
        families[family] = nominal | {name: draw(stressed)}
    return {family: build(drawn, ranges.discount) for family, drawn in families.items()}


def draw_unstructured(count: int, discount: float, rng: np.random.Generator) -> Markets:
    """Random decision processes of the same size, with nothing of a market in them."""
    rewards = rng.uniform(-1, 1, (count, STATES, ACTIONS))
    return Markets(rewards, rng.dirichlet(np.ones(STATES), rewards.shape), discount)


def draw_policies(count: int, rng: np.random.Generator) -> np.ndarray:
    return rng.dirichlet(np.ones(ACTIONS), (count, STATES))
