"""Net results and the parts of a score, against arithmetic."""

import numpy as np
import pytest
from scipy import stats

from softtape.audit.arms import audit_arms
from softtape.audit.decisions import Arm
from softtape.errors import SofttapeError
from tests.audit.tables import audit_of, informed, noise, table_of

pytestmark = pytest.mark.filterwarnings("ignore:Dates played")


def costs_of(actions, returns, cost_bps, episodes="day"):
    arm = Arm("arm", table_of(actions, returns), episodes=episodes)
    return audit_arms([arm], cost_bps=cost_bps).audits["arm"].costs


def parts(actions, returns):
    audit = audit_of(table_of(actions, returns))
    return audit, {b.by: {s.label: s.score for s in b.slices} for b in audit.breakdowns}


def test_a_day_pays_to_enter_to_change_and_to_leave():
    # The first day trades 4 units and earns 35. The second trades 2 and earns 5.
    actions, returns = [[[1, 0, 1]], [[0, 1, 0]]], [[[20, -10, 15]], [[8, 5, -3]]]
    costs = costs_of(actions, returns, 2)
    assert (costs.turnover.mean, costs.net.mean) == (3, 20 - 2 * 3)
    assert costs.break_even_bps == pytest.approx(20 / 3)
    assert {(point.cost_bps, point.net.mean) for point in costs.curve} >= {(0, 20), (4, 8)}
    growth = 1.0018 * 0.9998 * 1.0011 * 1.0003 * 0.9998
    assert costs.performance.total_return == pytest.approx(growth - 1)


def test_a_position_that_carries_overnight_is_not_traded_again():
    positions, returns = np.reshape([1, 1, -0.5, -0.5], (4, 1, 1)), np.full((4, 1, 1), 10)
    assert costs_of(positions, returns, 1, "run").turnover.mean == (1 + 1.5 + 0.5) / 4


@pytest.mark.parametrize("cost", [-1, float("nan"), float("inf")])
def test_a_cost_must_be_a_number_of_at_least_zero(cost):
    with pytest.raises(SofttapeError, match="at least 0 bps"):
        costs_of(np.ones((2, 1, 3)), np.ones((2, 1, 3)), cost)


def test_the_parts_add_up_to_the_score():
    returns = noise()
    audit, found = parts(informed(returns, 3), returns)
    whole = audit.predictive
    assert list(found) == ["month", "symbol", "time of day", "volatility", "trend"]
    assert all(breakdown.exploratory for breakdown in audit.breakdowns)
    assert sum(part.mean for part in found["time of day"].values()) == pytest.approx(whole.mean)
    for by in ("month", "symbol"):
        assert sum(p.mean * p.n for p in found[by].values()) == pytest.approx(whole.mean * whole.n)


def test_a_part_has_the_t_interval_of_its_own_dates():
    returns = noise()
    actions = np.broadcast_to(np.arange(12) % 2, returns.shape)  # The usual exposure is a half.
    scores = ((actions - 0.5) * returns).sum(axis=-1)
    _, found = parts(actions, returns)
    for part, by_date in (
        (found["symbol"]["S02"], scores[:, 2]),
        (found["month"]["2024-01"], scores[:22].mean(axis=1)),
    ):
        interval = stats.ttest_1samp(by_date, 0).confidence_interval()
        assert (part.low, part.high) == pytest.approx(tuple(interval))


def test_trend_is_that_of_the_five_dates_before():
    returns = noise()
    actions = np.broadcast_to(np.arange(12) % 2, returns.shape)
    scores, days = ((actions - 0.5) * returns).sum(axis=-1), returns.sum(axis=-1)
    rising = np.array([days[date - 5 : date].sum(axis=0) > 0 for date in range(5, len(days))])
    found = parts(actions, returns)[1]["trend"]
    assert found["rising"].mean == pytest.approx(scores[5:][rising].mean())
    assert found["falling"].mean == pytest.approx(scores[5:][~rising].mean())


def test_a_storm_does_not_count_as_known_on_its_own_date():
    returns = noise(symbols=3) * np.array([1, 10, 100])[:, None]
    actions = np.broadcast_to(np.arange(12) % 2, returns.shape)
    before = parts(actions, returns)[1]["volatility"]
    returns[-1, 0] *= 1000
    after = parts(actions, returns)[1]["volatility"]
    assert (after["middle"], after["high"]) == (before["middle"], before["high"])
    assert after["low"].mean != before["low"].mean
