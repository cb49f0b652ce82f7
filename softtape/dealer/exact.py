"""Exact values and optima, and solved families of markets that score any policy by them.

Policies and action values `q` are (market, state, action).
"""

import numpy as np

from softtape.dealer.market import ACTIONS, STATES, Markets
from softtape.errors import require

UNIFORM = np.full((STATES, ACTIONS), 1 / ACTIONS)


def backup(markets: Markets, values: np.ndarray) -> np.ndarray:
    """Action values one step before the state values `values`."""
    return markets.rewards + markets.discount * np.einsum(
        "msan,mn->msa", markets.transitions, values
    )


def state_values(markets: Markets, policy: np.ndarray) -> np.ndarray:
    """Solve the Bellman equation. One (state, action) policy stands for all the markets."""
    moves = (policy[..., None, :] @ markets.transitions)[..., 0, :]  # (market, state, next state)
    rewards = (policy * markets.rewards).sum(axis=-1, keepdims=True)
    return np.linalg.solve(np.eye(STATES) - markets.discount * moves, rewards)[..., 0]


def action_values(markets: Markets, policy: np.ndarray) -> np.ndarray:
    return backup(markets, state_values(markets, policy))


def optimum(markets: Markets) -> tuple[np.ndarray, np.ndarray]:
    """The best policy and its action values, by policy iteration."""
    actions = markets.rewards.argmax(axis=-1)
    while True:
        policy = np.eye(ACTIONS)[actions]
        q = action_values(markets, policy)
        # Changing an action only for a clear gain stops rounding from swapping tied ones for ever.
        gains = q.max(axis=-1) - (policy * q).sum(axis=-1) > 1e-13 / (1 - markets.discount)
        if not gains.any():
            return policy, q
        actions = np.where(gains, q.argmax(axis=-1), actions)


def bellman_residual(markets: Markets, q: np.ndarray) -> float:
    return float(np.abs(backup(markets, q.max(axis=-1)) - q).max())


_TIE = 1e-9


class Family:
    """Markets that are solved once, and then score any policy by its true values."""

    def __init__(self, name: str, markets: Markets, first_policy: np.ndarray) -> None:
        self.name = name
        self.markets = markets
        self.first_policy = first_policy
        self.first_q = action_values(markets, first_policy)
        self.best_policy, self.best_q = optimum(markets)
        self.residual = bellman_residual(markets, self.best_q)
        self.uniform_value = state_values(markets, UNIFORM).mean(axis=-1)
        self.best_value = self.best_q.max(axis=-1).mean(axis=-1)
        self._first_gap = self._gap(self.first_q)
        require(
            np.all(np.minimum(self.best_value - self.uniform_value, self._first_gap) > _TIE),
            f"In a market of family {name} the skew changes nothing measurable, so no policy can "
            "be scored. Choose less extreme market parameters.",
        )

    def capture(self, policy: np.ndarray) -> np.ndarray:
        """For each market: 0 for the uniform policy, 1 for the optimum."""
        value = state_values(self.markets, policy).mean(axis=-1)
        return (value - self.uniform_value) / (self.best_value - self.uniform_value)

    def loss(self, policy: np.ndarray) -> np.ndarray:
        """For each market: 1 for the first policy, 0 for the optimum."""
        return self._gap(action_values(self.markets, policy)) / self._first_gap

    def is_suboptimal(self, policy: np.ndarray) -> np.ndarray:
        """For each market: whether the policy takes a worse action than the best in some state."""
        shortfall = self.best_q.max(axis=-1) - (policy * self.best_q).sum(axis=-1)
        return (shortfall > _TIE).any(axis=-1)

    def _gap(self, q: np.ndarray) -> np.ndarray:
        return np.abs(self.best_q - q).max(axis=(1, 2))
