"""The market and its exact solver, against scalar code, value iteration and simulated trading."""

import math
from itertools import product

import numpy as np
import pytest

from softtape.dealer import exact, testbed
from softtape.dealer.exact import Family
from softtape.dealer.loop import State, exact_actor, play
from softtape.dealer.market import build, draw_families, draw_policies, draw_unstructured
from softtape.dealer.settings import STRESSES, DealerMarket, Protocol
from softtape.dealer.testbed import Testbed
from softtape.errors import SofttapeError

CASE = {
    "fee": 0.1,
    "volatility": 1.0,
    "liquidity": 1.5,
    "toxicity": 0.3,
    "skew_response": 0.5,
    "persistence": 0.8,
    "drift": 0.2,
    "risk_aversion": 0.1,
}
OTHER = CASE | {"fee": 0.5, "volatility": 1.7, "toxicity": 1.2, "persistence": 0.6}


def outcomes(case, inventory, imbalance, skew):
    """Each (chance, profit, next state) of one step, price move included, from the definitions."""
    tilt = case["skew_response"] * skew + case["toxicity"] * imbalance
    ask = case["liquidity"] / 3 * math.exp(tilt) * (inventory > -2)
    bid = case["liquidity"] / 3 * math.exp(-tilt) * (inventory < 2)
    fills = [(ask, -1, 1.2 - skew / 2 - case["fee"]), (bid, 1, 1.2 + skew / 2 - case["fee"])]
    for (odds, change, edge), flow, sign in product([*fills, (1, 0, 0)], (-1, 0, 1), (-1, 1)):
        chance = odds / (1 + ask + bid) * (1 + sign * case["drift"] * imbalance) / 2
        chance *= case["persistence"] if flow == imbalance else (1 - case["persistence"]) / 2
        gain = sign * case["volatility"] * (inventory + change)
        if odds:
            profit = edge + gain - case["risk_aversion"] * gain**2
            yield chance, profit, 3 * (inventory + change + 2) + flow + 1


def test_the_check_case():
    markets = build(CASE, 0.8)
    family = Family("check", markets, exact.UNIFORM[None])
    *_, last = play(
        markets,
        State(family.first_policy, family.first_q),
        exact_actor,
        None,
        step_size=0.8,
        samples=6,
        rounds=[None] * 20,
    )
    measured = [
        family.uniform_value,
        family.best_value,
        family.capture(testbed.HINV.policy()),
        family.capture(last.policy),
        family.loss(last.policy),
    ]
    expected = [1.217423, 2.163784, 0.673528, 0.923411, 0.068152]
    assert np.ravel(measured) == pytest.approx(expected, abs=1e-5)


def test_tables_match_an_enumeration_of_outcomes():
    markets = build({name: np.array([CASE[name], OTHER[name]]) for name in CASE}, 0.8)
    for number, case in enumerate((CASE, OTHER)):
        profits, moves = np.zeros((15, 3)), np.zeros((15, 3, 15))
        for state, action in product(range(15), range(3)):
            for chance, profit, after in outcomes(case, state // 3 - 2, state % 3 - 1, action - 1):
                profits[state, action] += chance * profit
                moves[state, action, after] += chance
        rewards = np.interp(profits, [profits.min(), profits.max()], [-1, 1])
        np.testing.assert_allclose(markets.transitions[number], moves, atol=1e-12)
        np.testing.assert_allclose(markets.rewards[number], rewards, atol=1e-12)


@pytest.mark.parametrize("discount", [0.8, 0.95])
def test_the_optimum_matches_value_iteration(discount):
    rng = np.random.default_rng(0)
    families = draw_families(DealerMarket(discount=discount), 8, rng)
    for markets in [*families.values(), draw_unstructured(8, discount, rng)]:
        q = np.zeros_like(markets.rewards)
        for _ in range(600):
            future = (markets.transitions * q.max(axis=-1)[:, None, None]).sum(axis=-1)
            q = markets.rewards + discount * future
        policy, best = exact.optimum(markets)
        np.testing.assert_allclose(best, q, atol=1e-10)
        np.testing.assert_array_equal(policy.argmax(axis=-1), q.argmax(axis=-1))
        assert exact.bellman_residual(markets, best) < 1e-12
        assert exact.bellman_residual(markets, best + 1) == pytest.approx(1 - discount)


def test_action_values_match_monte_carlo_rollouts():
    rng, markets, paths = np.random.default_rng(1), build(OTHER, 0.8), 1000
    policy = draw_policies(1, rng)
    state, action, _ = np.indices((15, 3, paths))
    returns = np.zeros(state.shape)
    for step in range(45):
        returns += 0.8**step * markets.rewards[0, state, action]
        state = rng.multinomial(1, markets.transitions[0, state, action]).argmax(axis=-1)
        action = rng.multinomial(1, policy[0, state]).argmax(axis=-1)
    errors = returns.mean(axis=-1) - exact.action_values(markets, policy)[0]
    deviates = errors / (returns.std(axis=-1) / paths**0.5)
    assert np.abs(deviates).max() < 4
    assert abs(deviates.mean()) < 4 / 45**0.5


def test_twins_differ_in_one_parameter_alone():
    families = Testbed(DealerMarket(), Protocol(markets=6)).families
    nominal = families["G0"]
    for name in STRESSES:
        twin = families[name]
        same_moves = np.array_equal(twin.markets.transitions, nominal.markets.transitions)
        assert same_moves == (name[0] in "FV")
        assert not np.allclose(twin.markets.rewards, nominal.markets.rewards)
        np.testing.assert_array_equal(twin.first_policy, nominal.first_policy)

    unstressed = DealerMarket(toxicity=(0.3, 0.3), severe_toxicity=(0.3, 0.3))
    families = Testbed(unstressed, Protocol(markets=6)).families
    np.testing.assert_array_equal(families["I2"].best_q, families["G0"].best_q)


def test_scores_have_their_anchors():
    family = Testbed(DealerMarket(), Protocol(markets=6)).nominal
    assert family.capture(exact.UNIFORM) == pytest.approx(0)
    assert family.capture(family.best_policy) == pytest.approx(1)
    assert family.loss(family.first_policy) == pytest.approx(1)
    assert family.loss(family.best_policy) == pytest.approx(0)
    assert not family.is_suboptimal(family.best_policy).any()
    assert family.is_suboptimal(np.roll(family.best_policy, 1, axis=-1)).all()


def test_the_published_rule_wins_its_tie_by_coming_first():
    assert testbed.HINV.policy().argmax(axis=-1).tolist() == [0] * 6 + [1] * 3 + [2] * 6
    assert testbed.HIMB.policy().argmax(axis=-1).tolist() == [2, 1, 0] * 5
    assert len(set(testbed.CANDIDATES)) == 45
    np.testing.assert_array_equal(
        testbed.QuotingRule(1, -1, -0.5).policy(), testbed.QuotingRule(1, -1, 0).policy()
    )
    assert Testbed(DealerMarket(), Protocol(markets=2)).best_rule == (1, -1, -0.5)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"fee": (0.3, 0.1)}, r"market.fee must be two finite numbers, \[low, high\]"),
        ({"fee": 0.1}, "Give one number twice"),
        ({"toxicity": (0, math.nan)}, "market.toxicity must be two finite"),
        ({"drift": ("0", "1")}, "market.drift must be two finite"),
        ({"severe_liquidity": (0, 1)}, "market.severe_liquidity must be above 0"),
        ({"persistence": (0.5, 1.1)}, "market.persistence must be from 0 to 1"),
        ({"volatility": (-1, 1)}, "market.volatility must be at least 0"),
        ({"discount": 1}, "strictly between 0 and 1"),
        ({"severe_liquidity": (1e-30, 1e-30)}, "family L2 the skew changes nothing"),
        ({"volatility": (1e200, 1e200)}, "family G0 the skew changes nothing"),
    ],
)
def test_a_meaningless_market_is_refused(given, message):
    with pytest.raises(SofttapeError, match=message):
        Testbed(DealerMarket(**given), Protocol(markets=2))
