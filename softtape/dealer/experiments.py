"""One run of every experiment, for one actor and one critic, as rows of scores."""

from collections.abc import Iterator
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np
import polars as pl

from softtape.dealer import noise
from softtape.dealer.critics import DESIGNS
from softtape.dealer.exact import Family
from softtape.dealer.guards import failed_audits, guarded_actor, guarded_critic, guarded_sampler
from softtape.dealer.loop import (
    Actor,
    Critic,
    Sampler,
    State,
    exact_actor,
    independent_draws,
    play,
    sample_average,
)
from softtape.dealer.settings import NOMINAL, SEVERE, Stream, generator
from softtape.dealer.testbed import Testbed

ARMS = ("Exact", "ActorOnly", "CriticOnly", "FullLoop", "SampleAvg")
WARM_ARMS = ("Exact", "ActorOnly", "FullLoop", "SampleAvg")
CONTROL_FAMILIES = (NOMINAL, *SEVERE)
STEP_FACTORS = (2, 4, 8)  # the multiples of the actor's step that are tried


class Parts(NamedTuple):
    actor: Actor = exact_actor
    critic: Critic | None = None
    sampler: Sampler = independent_draws


class Run:
    """Plays every arm on the testbed. An actor or a critic that is not given stays exact."""

    def __init__(
        self,
        testbed: Testbed,
        number: int,
        actor: Actor | None,
        critic: Critic | None,
        sampler: Sampler | None = None,
    ) -> None:
        self._testbed, self._protocol, self._number = testbed, testbed.protocol, number
        self._bare_actor = exact_actor if actor is None else actor
        self._actor = exact_actor if actor is None else guarded_actor(actor)
        critic = None if critic is None else guarded_critic(critic)
        sampler = independent_draws if sampler is None else guarded_sampler(sampler)
        self._arms = {
            "Exact": Parts(),
            "ActorOnly": Parts(self._actor),
            "CriticOnly": Parts(exact_actor, critic, sampler),
            "FullLoop": Parts(self._actor, critic, sampler),
            "SampleAvg": Parts(critic=sample_average),
        }

    def experiments(self) -> pl.DataFrame:
        kinds = self._swaps(), self._budgets(), self._noise(), self._designs(), self._ablations()
        return pl.concat(scores for kind in kinds for scores in kind)

    def as_control(self, name: str) -> pl.DataFrame:
        """The full loop alone, for a network that was trained another way."""
        return pl.concat(
            self._from_cold("control", name, family, self._arms["FullLoop"])
            for family in CONTROL_FAMILIES
        )

    def effective_step(self) -> float | None:
        """The step that the actor really takes: the slope of the change in log policy on q.

        The actor is given Exact's rounds on the nominal family. The result is None if any action
        gets a probability of 0.
        """
        nominal = self._testbed.nominal
        covariance = variance = 0.0
        for state in self._play(nominal, _cold(nominal), self._arms["Exact"])[:-1]:
            proposed = self._actor(state.log_policy, state.q, self._protocol.step_size)
            if min(proposed.min(), state.policy.min()) <= 0:
                return None
            q = state.q - (state.policy * state.q).sum(axis=-1, keepdims=True)
            # With q centred under the policy, centring the log change would add nothing.
            covariance += (state.policy * q * (np.log(proposed) - state.log_policy)).sum()
            variance += (state.policy * q * q).sum()
        return float(covariance / variance)

    def _swaps(self) -> Iterator[pl.DataFrame]:
        played: dict[Parts, pl.DataFrame] = {}  # with only one part given, some arms are the same
        for arm, parts in self._arms.items():
            if parts not in played:
                played[parts] = pl.concat(self._swap(arm, parts))
            yield played[parts].with_columns(arm=pl.lit(arm))

    def _swap(self, arm: str, parts: Parts) -> Iterator[pl.DataFrame]:
        """An arm from a cold start, then from two warm ones on the severe twins."""
        families = self._testbed.families
        starts = {"converged": State(self._testbed.softened_optimum, families[NOMINAL].best_q)}
        for family in families.values():
            states = self._play(family, _cold(family), parts)
            yield self._score("swap", arm, family, states, every_round=True)
            if family.name == NOMINAL:
                starts["switch"] = states[-1]
        if parts in (self._arms[warm] for warm in WARM_ARMS):
            for name, (experiment, start) in product(SEVERE, starts.items()):
                states = self._play(families[name], start, parts, after_shift=True)
                yield self._score(experiment, arm, families[name], states)

    def _budgets(self) -> Iterator[pl.DataFrame]:
        for samples in self._protocol.budgets:
            if samples == self._protocol.samples:
                continue  # the swap has played this one
            for family in self._protocol.budget_families:
                for arm in ("SampleAvg", "CriticOnly"):
                    yield self._from_cold("budget", arm, family, self._arms[arm], samples)

    def _noise(self) -> Iterator[pl.DataFrame]:
        """Add the critic's sampling noise to the exact loop: to its last logits, or its actor."""
        protocol = self._protocol
        for name, samples in product(protocol.budget_families, protocol.budgets):
            family = self._testbed.families[name]
            exact = self._play(family, _cold(family), Parts())
            variances = noise.error_variances(family.markets, exact, samples)
            rng = generator(protocol.seed, Stream.NOISE, self._number)
            policy = noise.predicted_policy(exact[-1], variances, protocol.step_size, rng)
            states = [*exact[:-1], State(policy, exact[-1].q)]
            yield self._score("noise", "Predicted", family, states, samples=samples)
            actor = noise.noisy_actor(variances, rng)
            yield self._from_cold("noise", "NoisyActor", name, Parts(actor), samples)

    def _designs(self) -> Iterator[pl.DataFrame]:
        """Other targets and samplers for the critic, and longer steps for the actor."""
        for family in CONTROL_FAMILIES:
            for name, design in DESIGNS.items():
                yield self._from_cold("design", name, family, Parts(exact_actor, *design))
            for factor in STEP_FACTORS:
                parts = Parts(partial(_longer_step, factor), sample_average)
                yield self._from_cold("step", str(factor), family, parts)

    def _ablations(self) -> Iterator[pl.DataFrame]:
        def without_log_policy(log_policy: np.ndarray, q: np.ndarray, step: float) -> np.ndarray:
            # All zeros is not a valid log policy, so even a sound actor's answer may not sum to 1.
            weights = np.asarray(self._bare_actor(np.zeros_like(q), q, step), dtype=float)
            return weights / weights.sum(axis=-1, keepdims=True)

        def without_q(log_policy: np.ndarray, q: np.ndarray, step: float) -> np.ndarray:
            return self._actor(log_policy, np.zeros_like(q), step)

        blinded = {"ZeroLogPolicy": guarded_actor(without_log_policy), "ZeroQ": without_q}
        for name, actor in blinded.items():
            for family in CONTROL_FAMILIES:
                yield self._from_cold("control", name, family, Parts(actor))

    def _from_cold(
        self, experiment: str, arm: str, name: str, parts: Parts, samples: int | None = None
    ) -> pl.DataFrame:
        family = self._testbed.families[name]
        states = self._play(family, _cold(family), parts, samples=samples)
        return self._score(experiment, arm, family, states, samples=samples)

    def _play(
        self,
        family: Family,
        start: State,
        parts: Parts,
        *,
        samples: int | None = None,
        after_shift: bool = False,
    ) -> list[State]:
        """The start, and the state after each round."""
        protocol = self._protocol
        rounds = (
            generator(protocol.seed, Stream.SUCCESSORS, self._number, int(after_shift), number)
            for number in range(protocol.rounds)
        )
        states = play(
            family.markets,
            start,
            *parts,
            step_size=protocol.step_size,
            samples=samples or protocol.samples,
            rounds=rounds,
        )
        return [start, *(State(state.policy, state.q) for state in states)]

    def _score(
        self,
        experiment: str,
        arm: str,
        family: Family,
        states: list[State],
        *,
        samples: int | None = None,
        every_round: bool = False,
    ) -> pl.DataFrame:
        policies = np.stack([state.policy for state in states])
        rounds = np.arange(0 if every_round else len(states) - 1, len(states))
        markets = np.arange(len(family.markets))
        columns = {
            "experiment": experiment,
            "arm": arm,
            "family": family.name,
            "samples": samples or self._protocol.samples,
            "round": np.repeat(rounds, len(markets)),
            "run": self._number,
            "market": np.tile(markets, len(rounds)),
            "loss": np.concatenate([family.loss(policy) for policy in policies[rounds]]),
            "capture": np.concatenate([family.capture(policy) for policy in policies[rounds]]),
            "failed_audits": " ".join(failed_audits(family, policies)),
        }
        return pl.DataFrame(columns)


def _longer_step(factor: int, log_policy: np.ndarray, q: np.ndarray, step: float) -> np.ndarray:
    return exact_actor(log_policy, q, factor * step)


def _cold(family: Family) -> State:
    return State(family.first_policy, family.first_q)
