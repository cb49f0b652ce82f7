"""Checks on what an actor, a critic or a sampler returns.

An unusable answer stops the run. A numerical flaw is recorded, and the arm then does not hold.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from softtape.dealer.exact import Family
from softtape.dealer.loop import Actor, Critic, DealerExperience, Sampler
from softtape.errors import SofttapeError, require


def guarded_actor(actor: Actor) -> Actor:
    def act(log_policy: np.ndarray, q: np.ndarray, step_size: float) -> np.ndarray:
        policy = _checked("actor", actor(log_policy, _read_only(q), step_size), q.shape)
        require(
            policy.min() >= 0 and _sum_error(policy) < 1e-2,
            "The actor must return probabilities, not logits: none below 0, and summing to 1 "
            "over the last axis.",
        )
        return policy

    return act


def guarded_critic(critic: Critic) -> Critic:
    def evaluate(experience: DealerExperience) -> np.ndarray:
        # Other arms share these arrays, so a critic that wrote to them would spoil their results.
        protected = replace(
            experience,
            rewards=_read_only(experience.rewards),
            q=_read_only(experience.q),
            policy=_read_only(experience.policy),
        )
        return _checked("critic", critic(protected), experience.q.shape)

    return evaluate


def guarded_sampler(sampler: Sampler) -> Sampler:
    def draw(rng: np.random.Generator, shape: tuple[int, ...]) -> Iterable[np.ndarray]:
        drawn = sampler(rng, shape)
        try:
            for_states, for_actions = (np.broadcast_to(np.asarray(x, float), shape) for x in drawn)
        except (TypeError, ValueError) as error:
            raise SofttapeError(
                "The sampler must return two arrays that broadcast to (market, state, action, "
                f"sample) = {shape}: {error}"
            ) from error
        require(
            all(((each >= 0) & (each < 1)).all() for each in (for_states, for_actions)),
            "The sampler must return numbers that are at least 0 and below 1.",
        )
        return for_states, for_actions

    return draw


def failed_audits(family: Family, policies: np.ndarray) -> list[str]:
    passed = {
        "policy_positive": policies.min() > 0,
        "policy_sums_to_one": _sum_error(policies) <= 1e-6,
        "bellman_residual": family.residual < 1e-9,
    }
    return [audit for audit, is_passed in passed.items() if not is_passed]


def _checked(role: str, answer: Any, shape: tuple[int, ...]) -> np.ndarray:
    try:
        # A copy, in case the caller keeps one buffer for all its answers.
        array = np.asarray(answer, dtype=float).copy()
    except (TypeError, ValueError, RuntimeError) as error:
        raise SofttapeError(f"The {role} must return an array of numbers: {error}") from error
    require(
        array.shape == shape,
        f"The {role} returned shape {array.shape}, not (market, state, action) = {shape}.",
    )
    require(np.isfinite(array).all(), f"The {role} returned a value that is not finite.")
    return array


def _sum_error(policy: np.ndarray) -> float:
    return float(np.abs(policy.sum(axis=-1) - 1).max())


def _read_only(array: np.ndarray) -> np.ndarray:
    view = array.view()
    view.flags.writeable = False
    return view
