"""The loop's samples: their law, their order in a round, and what arms share."""

import numpy as np

from softtape.dealer.loop import State, exact_actor, play, sample_average


def one_round(family, critic, samples, actor=exact_actor):
    start = State(family.first_policy, family.first_q)
    rounds = [np.random.default_rng(0)]
    return next(
        play(family.markets, start, actor, critic, step_size=2.0, samples=samples, rounds=rounds)
    )


def test_the_exact_round_is_mirror_descent_then_one_backup(family):
    after = one_round(family, None, 6)
    weights = family.first_policy * np.exp(2.0 * family.first_q)
    policy = weights / weights.sum(axis=-1, keepdims=True)
    future = np.einsum("msan,mnb,mnb->msa", family.markets.transitions, policy, family.first_q)
    np.testing.assert_allclose(after.policy, policy)
    np.testing.assert_allclose(after.q, family.markets.rewards + 0.8 * future)


def test_samples_follow_the_market_and_the_new_policy(family):
    after = one_round(family, sample_average, 8000)
    pairs = (3 * after.experience.next_states + after.experience.next_actions).reshape(90, -1)
    shares = np.array([np.bincount(row, minlength=45) for row in pairs]) / 8000
    chances = (family.markets.transitions[..., None] * after.policy[:, None, None]).reshape(90, 45)
    np.testing.assert_allclose(shares, chances, atol=0.022)
    assert not shares[chances == 0].any()
    np.testing.assert_allclose(after.q, one_round(family, None, 6).q, atol=0.03)


def test_arms_and_budgets_share_their_draws(family):
    few = one_round(family, sample_average, 3).experience
    more = one_round(family, sample_average, 9, lambda *given: family.first_policy).experience
    np.testing.assert_array_equal(few.next_states, more.next_states[..., :3])
    assert not np.array_equal(few.next_actions, more.next_actions[..., :3])
