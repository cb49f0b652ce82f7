"""The untrained critics, the predicted noise and the draws of markets, by plain arithmetic."""

import numpy as np
import polars as pl
import pytest

from softtape.dealer import critics, noise, published
from softtape.dealer.experiments import Run
from softtape.dealer.loop import State, exact_actor, independent_draws, play, sample_average
from softtape.dealer.scores import ScoreTable
from softtape.dealer.settings import DealerMarket, Protocol
from softtape.dealer.testbed import Testbed


def rounds(family, critic, *, count=1, samples=6, sampler=independent_draws, seed=0):
    start, rng = State(family.first_policy, family.first_q), np.random.default_rng(seed)
    settings = {"step_size": 0.8, "samples": samples, "rounds": [rng] * count}
    return [start, *play(family.markets, start, exact_actor, critic, sampler, **settings)]


def plain_backup(seen, q, successors):
    values = (seen.policy * q).sum(axis=-1)
    return seen.rewards + 0.8 * values[np.arange(2)[:, None, None, None], successors].mean(axis=-1)


def test_each_target_is_what_its_name_says(family):
    _, first, second = rounds(family, sample_average, count=2)
    seen = second.experience
    once = plain_backup(seen, seen.q, seen.next_states)
    thrice = plain_backup(seen, plain_backup(seen, once, seen.next_states), seen.next_states)
    both = np.concatenate([first.experience.next_states, seen.next_states], axis=-1)
    np.testing.assert_allclose(critics.expected_backup(seen), once)
    np.testing.assert_allclose(critics.half_step(seen), (seen.q + once) / 2)
    np.testing.assert_allclose(critics.three_backups(seen), thrice)
    np.testing.assert_allclose(critics.pooled_rounds(seen), plain_backup(seen, seen.q, both))


@pytest.mark.parametrize(
    ("critic", "sampler", "tolerance"),
    [
        (critics.pooled_order_flow, independent_draws, 0.03),
        (critics.expected_backup, critics.stratified_draws, 0.002),
    ],
)
def test_many_samples_give_the_exact_backup(family, critic, sampler, tolerance):
    sampled = rounds(family, critic, samples=4000, sampler=sampler)[1]
    np.testing.assert_allclose(sampled.q, rounds(family, None)[1].q, atol=tolerance)


def test_the_predicted_variance_is_that_of_many_sample_averages(family):
    variances = noise.error_variances(family.markets, rounds(family, None, count=3), samples=6)
    averages = [rounds(family, sample_average, seed=seed)[1].q for seed in range(1500)]
    assert variances.shape == (3, 2, 15, 3)
    assert not variances[0].any()
    np.testing.assert_allclose(np.var(averages, axis=0), variances[1], rtol=0.2)


def test_draws_of_markets_spread_as_fresh_ones_do():
    testbed = Testbed(DealerMarket(), Protocol(markets=256, runs=1))
    run = Run(testbed, 0, None, None)
    rows = published.compare(ScoreTable(testbed, pl.concat([*run._swaps()])))
    row = next(row for row in rows if row["quantity"] == "HINV's capture, G0")
    many = Testbed(DealerMarket(), Protocol(seed=1, markets=64 * 40))
    fresh = np.median(many.nominal.capture(many.references["HINV"]).reshape(40, 64), axis=1)
    assert (row["high"] - row["low"]) / 3.92 == pytest.approx(fresh.std(), rel=0.4)
    assert (row["below"] < 0.5) == (row["published"] < row["measured"])
