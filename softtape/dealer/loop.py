"""The loop of policy mirror descent, with an actor and a critic that can each be swapped."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from softtape.dealer.exact import backup
from softtape.dealer.market import Markets


@dataclass(frozen=True, kw_only=True)
class DealerExperience:
    """All that a critic may know in one round. The transition probabilities are not in it."""

    rewards: np.ndarray
    """The expected rewards: (market, state, action)."""
    q: np.ndarray
    """The critic's last answer: (market, state, action)."""
    policy: np.ndarray
    """The actor's new policy: (market, state, action)."""
    next_states: np.ndarray
    """Sampled successors: (market, state, action, sample)."""
    next_actions: np.ndarray
    """An action drawn from `policy` in each successor: (market, state, action, sample)."""
    next_q: np.ndarray
    """`q` at each successor and its action: (market, state, action, sample)."""
    discount: float
    earlier_states: tuple[np.ndarray, ...] = ()
    """The `next_states` of each earlier round since the market last changed, oldest first."""


Actor = Callable[[np.ndarray, np.ndarray, Any], np.ndarray]
"""(log policy, q, step size) -> the next policy."""
Critic = Callable[[DealerExperience], np.ndarray]
"""A round's experience -> the next q."""
Sampler = Callable[[np.random.Generator, tuple[int, ...]], Iterable[np.ndarray]]
"""(generator, shape) -> two arrays of numbers from 0 to 1, which draw successors and actions."""


@dataclass(frozen=True)
class State:
    policy: np.ndarray
    q: np.ndarray
    experience: DealerExperience | None = None
    """What the critic made `q` from."""

    @property
    def log_policy(self) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.log(self.policy)


def exact_actor(log_policy: np.ndarray, q: np.ndarray, step_size: Any) -> np.ndarray:
    return scipy.special.softmax(log_policy + step_size * q, axis=-1)


def sample_average(experience: DealerExperience) -> np.ndarray:
    return experience.rewards + experience.discount * experience.next_q.mean(axis=-1)


def independent_draws(rng: np.random.Generator, shape: tuple[int, ...]) -> Iterable[np.ndarray]:
    # Samples are drawn first, so that a larger budget adds to the draws of a smaller one.
    return np.moveaxis(rng.random((shape[-1], 2, *shape[:-1])), 0, -1)


def play(
    markets: Markets,
    state: State,
    actor: Actor,
    critic: Critic | None,
    sampler: Sampler = independent_draws,
    *,
    step_size: float | np.ndarray,
    samples: int,
    rounds: Iterable[np.random.Generator],
) -> Iterator[State]:
    """Yield the state after each round. No critic means the exact backup.

    `rounds` holds each round's generator. Arms with equal generators share their random numbers.
    """
    earlier: tuple[np.ndarray, ...] = ()
    for rng in rounds:
        policy = actor(state.log_policy, state.q, step_size)
        if critic is None:
            state = State(policy, backup(markets, (policy * state.q).sum(axis=-1)))
        else:
            uniforms = sampler(rng, (*policy.shape, samples))
            experience = _sample(markets, policy, state.q, uniforms, earlier)
            earlier = (*earlier, experience.next_states)
            state = State(policy, critic(experience), experience)
        yield state


def _sample(
    markets: Markets,
    policy: np.ndarray,
    q: np.ndarray,
    uniforms: Iterable[np.ndarray],
    earlier: tuple[np.ndarray, ...],
) -> DealerExperience:
    for_states, for_actions = (np.moveaxis(each, -1, 0) for each in np.broadcast_arrays(*uniforms))
    market = np.arange(len(markets))[:, None, None]
    state_steps = np.moveaxis(markets.transitions.cumsum(axis=-1), -1, 0)
    states = _invert(np.ascontiguousarray(state_steps[:-1]), for_states)
    action_steps = np.moveaxis(policy.cumsum(axis=-1), -1, 0)
    actions = _invert((step[market, states] for step in action_steps[:-1]), for_actions)
    return DealerExperience(
        rewards=markets.rewards,
        q=q,
        policy=policy,
        next_states=np.moveaxis(states, 0, -1),
        next_actions=np.moveaxis(actions, 0, -1),
        next_q=np.moveaxis(q[market, states, actions], 0, -1),
        discount=markets.discount,
        earlier_states=earlier,
    )


def _invert(cumulative: Iterable[np.ndarray], uniforms: np.ndarray) -> np.ndarray:
    """An inverse-CDF draw: how many steps of the distribution each uniform has passed."""
    passed = np.zeros(uniforms.shape, np.int8)
    for step in cumulative:
        passed += uniforms >= step
    return passed.astype(np.intp)
