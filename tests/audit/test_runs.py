"""Sized, short and carried positions, against arithmetic and plain loops."""

import itertools
import json

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from softtape import audit_decisions
from softtape.audit.decisions import Arm
from softtape.audit.scores import balanced
from tests.audit.tables import audit_of, daily_log, noise, scored_arm, table_of

pytestmark = pytest.mark.filterwarnings("ignore:Dates played")


def plain_balanced(p):
    """The definition, with t counted from 1."""
    size = len(p)
    z = [0 if t in (1, size) else p[t - 1] - np.mean(p[: t - 1]) for t in range(1, size + 1)]
    return [z[t - 1] - sum(z[s - 1] / (size - s) for s in range(1, t)) for t in range(1, size + 1)]


def test_a_worked_example():
    p, r = np.array([1, 0, -1, 1, 0.5]), np.array([100, -50, -20, 40, 30])
    assert balanced(p, np.zeros(5, int)) == pytest.approx([0, -1, -7 / 6, 25 / 12, 1 / 12])
    audit = audit_decisions(daily_log([p], [r]))
    assert (audit.episodes, audit.verdict, audit.timing.n) == ("run", "too few dates", 5)
    sums = [5 * score.mean for score in (audit.timing, audit.predictive_balanced, audit.feedback)]
    assert sums == pytest.approx([145, 159.167, -14.167], abs=1e-3)
    arm = Arm("a", table_of(p[:, None, None], r[:, None, None]), episodes="run")
    terms = scored_arm(arm, seed=0, draws=1).days["predictive_balanced"]
    assert stats.ttest_1samp(terms, 0).statistic == pytest.approx(2.028, abs=1e-3)


def test_long_above_the_start_on_every_path_of_five_days():
    returns = 10 + np.array(list(itertools.product([100, -100], repeat=5)))
    audit = audit_decisions(daily_log(returns.cumsum(axis=1) - returns > 0, returns))
    assert 5 * audit.timing_played.mean == pytest.approx(-50)
    assert audit.predictive_balanced.mean == pytest.approx(0, abs=1e-9)


@given(st.integers(0, 10**6), st.integers(1, 4))
def test_runs_follow_their_definitions(seed, steps):
    rng = np.random.default_rng(seed)
    actions, returns = rng.normal(size=(7, 3, steps)).round(1), noise(7, 3, steps, seed)
    actions[rng.random(actions.shape) < 0.2] = np.nan
    returns[rng.random(actions.shape) < 0.1] = np.nan
    table = table_of(actions, returns).sample(fraction=1, shuffle=True, seed=0)
    audit, timing, score = audit_of(table, episodes="run", draws=100), 0, 0
    for _, run in table.sort("date", "step").group_by("symbol"):
        p, r = run.select(pl.col("action").forward_fill(), "return_bps").drop_nulls().to_numpy().T
        timing += (p - p.mean()) @ r if len(p) else 0
        score += np.dot(plain_balanced(p), r)
    found = (audit.timing_played, audit.predictive_balanced, audit.feedback)
    assert [e.mean * e.n for e in found] == pytest.approx([timing, score, timing - score])
    assert audit.flow.failed_decisions == np.isnan(actions).sum()
    json.dumps(audit.to_dict(), allow_nan=False)


def test_the_verdict_is_students_test_of_the_balanced_score():
    rng = np.random.default_rng(0)
    positions = rng.normal(size=(3, 80))
    returns = rng.normal(30, 150, (3, 80)) + 35 * positions
    audit = audit_decisions(daily_log(positions, returns))
    dates = (np.array([plain_balanced(p) for p in positions]) * returns).mean(axis=0)
    assert audit.evidence.p_value == pytest.approx(stats.ttest_1samp(dates, 0).pvalue)
    assert (audit.verdict, audit.withheld) == ("positive", None)
    assert "Scored as run episodes" in str(audit)


def test_a_constant_position_scores_nothing_at_any_drift():
    returns = noise(40, 2, 1)[..., 0].T + 300
    audit = audit_decisions(daily_log(np.full((2, 40), 0.1), returns))
    assert (audit.verdict, audit.predictive_balanced.mean) == ("not separated", 0)
    assert (audit.flow.always_long, audit.flow.scored) == (80, 0)


def test_sized_and_short_positions_within_a_day():
    actions = [[[0.5, -1, 2, 0, 0]], [[0.3] * 5]]
    audit = audit_decisions(table_of(actions, [[[10, 20, -5, 5, 0]], [[1, 2, 3, 4, 5]]]))
    assert (audit.episodes, audit.flow.scored, audit.predictive_balanced.mean) == ("day", 1, None)
    assert audit.timing.mean == pytest.approx(5 - 20 - 10 - 0.3 * 30)
    assert audit.behaviour.position_changes == (1.5 + 3 + 2) / 2


def test_shuffles_of_a_sized_run_have_the_spread_that_the_report_draws():
    positions, returns = np.array([2, -1, 0, 0.5, 1]), np.array([100, -50, -20, 40, 30])
    timings = [(np.array(p) - 0.5) @ returns / 5 for p in itertools.permutations(positions)]
    arm = Arm("a", table_of(positions[:, None, None], returns[:, None, None]), episodes="run")
    spreads = scored_arm(arm, seed=0, draws=1).shuffle_spreads
    assert spreads["same_day_shuffle"] == pytest.approx(np.std(timings))


def test_returns_as_papers_report_them():
    log = daily_log([[1, 1, 0, -1], [0, 0, 1, 1]], [[200, -400, 100, -200], [50, 50, -200, 300]])
    daily = np.array([0.01, -0.02, -0.01, 0.025])
    held = (0.25 * np.array([200, -400, 100, -200]) + 0.5 * np.array([50, 50, -200, 300])) / 2e4
    audit = audit_decisions(log)
    assert vars(audit.performance.agent) == pytest.approx(
        {
            "total_return": np.prod(1 + daily) - 1,
            "sharpe": daily.mean() / daily.std(ddof=1) * np.sqrt(252),
            "max_drawdown": 1 - 0.98 * 0.99,
        }
    )
    assert audit.performance.same_exposure.total_return == pytest.approx(np.prod(1 + held) - 1)
    assert "no test of skill" in str(audit)
    weights = audit_decisions(log.rename({"position": "weight"})).performance.agent
    assert weights.total_return == pytest.approx(np.prod(1 + 2 * daily) - 1)
    shares = audit_decisions(log.with_columns(pl.col("position") * 300)).performance
    assert vars(shares.agent) == pytest.approx(vars(audit.performance.agent))
    assert shares.full_position == 300
