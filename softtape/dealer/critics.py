"""Critics and samplers that need no training. Each uses only what `audit_dealer` gives to yours."""

from collections.abc import Iterable

import numpy as np

from softtape.dealer.loop import Critic, DealerExperience, Sampler, independent_draws
from softtape.dealer.market import STATES

_FLOWS = 3  # A state is 3 * inventory + order flow, both counted from 0.


def expected_backup(experience: DealerExperience) -> np.ndarray:
    """Average over the policy in each successor, in place of one sampled action."""
    return _backup(experience, _shares(experience.next_states), experience.q)


def half_step(experience: DealerExperience) -> np.ndarray:
    """Move q only halfway to the expected backup."""
    return (experience.q + expected_backup(experience)) / 2


def three_backups(experience: DealerExperience) -> np.ndarray:
    """Back up three times through the same samples."""
    moves, q = _shares(experience.next_states), experience.q
    for _ in range(3):
        q = _backup(experience, moves, q)
    return q


def pooled_rounds(experience: DealerExperience) -> np.ndarray:
    """Back up through the samples of this round and of all earlier ones."""
    moves = _shares(*experience.earlier_states, experience.next_states)
    return _backup(experience, moves, experience.q)


def pooled_order_flow(experience: DealerExperience) -> np.ndarray:
    """Order flow does not depend on the dealer, so pool all samples that start from one flow."""
    # (market, inventory, flow, action, next inventory, next flow)
    moves = _shares(experience.next_states)
    split = moves.reshape(len(moves), -1, _FLOWS, moves.shape[2], STATES // _FLOWS, _FLOWS)
    inventory = split.sum(axis=-1, keepdims=True)
    flow = split.sum(axis=-2, keepdims=True).mean(axis=(1, 3), keepdims=True)
    return _backup(experience, (inventory * flow).reshape(moves.shape), experience.q)


def stratified_draws(rng: np.random.Generator, shape: tuple[int, ...]) -> Iterable[np.ndarray]:
    """One successor from each equal slice of probability. All actions share the random numbers."""
    markets, states, _, samples = shape
    for_states = (np.arange(samples) + rng.random((markets, states, 1, samples))) / samples
    return for_states, rng.random(shape)


DESIGNS: dict[str, tuple[Critic, Sampler]] = {
    "Expected backup": (expected_backup, independent_draws),
    "Half step on Q": (half_step, independent_draws),
    "Three backups": (three_backups, independent_draws),
    "Rounds pooled": (pooled_rounds, independent_draws),
    "Order flow pooled": (pooled_order_flow, independent_draws),
    "Stratified draws": (expected_backup, stratified_draws),
}


def _shares(*rounds: np.ndarray) -> np.ndarray:
    """Each next state's share of the successors: (market, state, action, next state)."""
    successors = np.concatenate(rounds, axis=-1)
    rows = successors.reshape(-1, successors.shape[-1])
    cells = rows + STATES * np.arange(len(rows))[:, None]
    counts = np.bincount(cells.ravel(), minlength=STATES * len(rows))
    return counts.reshape(*successors.shape[:-1], STATES) / rows.shape[1]


def _backup(experience: DealerExperience, moves: np.ndarray, q: np.ndarray) -> np.ndarray:
    values = (experience.policy * q).sum(axis=-1)
    return experience.rewards + experience.discount * np.einsum("msan,mn->msa", moves, values)
