"""Why the critic costs: a prediction of its excess loss, with nothing fitted.

Mirror descent's final log policy is the first one plus the step times the sum of every q. So each
round's sampling error stays in the logits, and their variances add up.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from softtape.dealer.loop import Actor, State, exact_actor
from softtape.dealer.market import Markets


def error_variances(markets: Markets, exact: Sequence[State], samples: int) -> np.ndarray:
    """The variance of a sample average in the q that each round's actor reads.

    It is taken along the `exact` arm's states, and is (round, market, state, action). The first
    round reads an exact q, and no round reads the last.
    """
    variances = [np.zeros_like(exact[0].q)]
    for before, after in pairwise(exact[:-1]):
        mean, square = (
            np.einsum("msan,mnb,mnb->msa", markets.transitions, after.policy, power, optimize=True)
            for power in (before.q, before.q**2)
        )
        variances.append(markets.discount**2 * np.maximum(square - mean**2, 0) / samples)
    return np.stack(variances)


def predicted_policy(
    last: State, variances: np.ndarray, step_size: float, rng: np.random.Generator
) -> np.ndarray:
    """The exact arm's `last` policy, with all the rounds' noise added to its logits at once."""
    return exact_actor(last.log_policy, rng.normal(0, np.sqrt(variances.sum(axis=0))), step_size)


def noisy_actor(variances: np.ndarray, rng: np.random.Generator) -> Actor:
    """An actor for one play, which errs in each round as much as the critic would."""
    errors = iter(rng.normal(0, np.sqrt(variances)))
    return lambda log_policy, q, step_size: exact_actor(log_policy, q + next(errors), step_size)
