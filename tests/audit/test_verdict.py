"""Intervals, tests and verdicts, against scipy and against panels whose truth is known."""

import numpy as np
import polars as pl
import pytest
from scipy import stats

from benchmarks import calibration, scenarios
from softtape.audit.arms import audit_arms
from softtape.audit.decisions import Arm
from softtape.audit.estimates import Totals, TTest, estimate, holm
from softtape.errors import SofttapeError, SofttapeWarning
from tests.audit.tables import above_open, audit_of, informed, noise, table_of

RETURNS = noise()
SKILLED = table_of(informed(RETURNS, 3), RETURNS)
REACTIVE = table_of(above_open(RETURNS), RETURNS)


def test_intervals_agree_with_scipys_bootstrap_of_per_date_totals():
    rng = np.random.default_rng(0)
    counts = rng.integers(0, 30, 60).astype(float)
    sums = counts * (5 + 20 * rng.standard_t(4, 60))
    (ours,) = estimate([Totals(sums, counts)], seed=1, draws=40_000)
    theirs = stats.bootstrap(
        (sums, counts),
        lambda s, c, axis: s.sum(axis) / c.sum(axis),
        paired=True,
        n_resamples=40_000,
        method="percentile",
        rng=2,
    ).confidence_interval
    assert (ours.low, ours.high) == pytest.approx(theirs, abs=0.015 * (theirs.high - theirs.low))


def test_copies_of_a_stock_add_no_certainty():
    one = noise(symbols=1)
    many = np.repeat(one, 8, axis=1)
    single, copied = (audit_of(table_of(above_open(r), r)) for r in (one, many))
    assert (copied.timing.low, copied.timing.high) == pytest.approx(
        (single.timing.low, single.timing.high)
    )
    assert copied.evidence.p_value == pytest.approx(single.evidence.p_value)


def test_the_clustered_test_is_students_when_dates_are_equal_in_size():
    means = np.random.default_rng(0).normal(0.4, 1, 25)
    test = TTest.of(Totals(means * 7, np.full(25, 7)))
    assert test.p_value == pytest.approx(stats.ttest_1samp(means, 0).pvalue)
    shift = test.detectable(0.05) / test.standard_error
    assert stats.nct.sf(stats.t.ppf(0.975, 24), 24, shift) == pytest.approx(0.8, abs=0.005)


def test_holm_by_hand():
    assert holm([0.04, 0.01, 0.03, 0.6]) == pytest.approx([0.09, 0.04, 0.09, 0.6])


def test_skill_its_opposite_and_reaction_get_their_verdicts():
    opposite = SKILLED.with_columns(action=1 - pl.col("action"))
    assert (audit_of(SKILLED).verdict, audit_of(opposite).verdict) == ("positive", "adverse")
    reactive = audit_of(REACTIVE)
    assert (reactive.verdict, reactive.timing.side, reactive.feedback.side) == (
        "not separated",
        -1,
        -1,
    )
    assert "needs no skill, only reaction" in str(reactive)
    assert f"detect a true score of {reactive.evidence.detectable_bps:.1f} bps" in str(reactive)


def test_a_policy_that_is_always_long_is_not_separated():
    audit = audit_of(table_of(np.ones_like(RETURNS), RETURNS + 10))
    assert (audit.verdict, audit.predictive.mean, audit.timing.n) == ("not separated", 0, 0)


@pytest.mark.parametrize("habit", [scenarios.stock_picker, scenarios.clock_rule])
def test_a_profitable_habit_is_not_skill(habit):
    audit = audit_of(scenarios.decisions_table(*habit(RETURNS / 10, np.random.default_rng(0))))
    assert (audit.predictive.side, audit.verdict) == (1, "not separated")


@pytest.mark.parametrize(("dates", "verdict"), [(19, "too few dates"), (20, "positive")])
def test_a_verdict_needs_twenty_dates(dates, verdict):
    with pytest.warns(SofttapeWarning, match=f"only {dates}"):
        audit = audit_of(SKILLED.head(dates * RETURNS[0].size))
    assert (audit.verdict, audit.predictive.side) == (verdict, 1)


def test_the_adjustment_counts_the_arms_shown_but_no_illustration():
    alone = audit_of(SKILLED).evidence
    arms = [Arm("tiny", SKILLED, illustration=True), Arm("a", SKILLED), Arm("b", REACTIVE)]
    findings = audit_arms(arms)
    assert findings.audits["a"].evidence.adjusted_p_value == pytest.approx(2 * alone.p_value, abs=0)
    assert findings.audits["a"].evidence.detectable_bps > alone.detectable_bps
    assert findings.audits["tiny"].verdict == "too few dates"
    assert [(d.arm, d.reference) for d in findings.differences] == [("b", "a")]


def test_a_marginal_finding_does_not_survive_many_arms():
    drifts = np.linspace(0, 6, 25)
    coin = np.random.default_rng(0).random(RETURNS.shape) < 0.5
    tables = (table_of(coin, RETURNS + drift * (coin - 0.5)) for drift in drifts)
    marginal = next(table for table in tables if audit_of(table, draws=100).verdict == "positive")
    arms = [Arm("marginal", marginal), *(Arm(str(k), REACTIVE) for k in range(9))]
    audit = audit_arms(arms, draws=100).audits["marginal"]
    assert audit.verdict == "not separated"
    assert "Alone, it would pass" in str(audit)


def test_differences_are_paired_on_common_stock_days():
    # Two bps more on one long and one flat decision leave the noise as it was.
    actions = np.broadcast_to(np.arange(12) % 2, RETURNS.shape)
    first = table_of(actions, RETURNS)
    second = table_of(actions, RETURNS + 2 * actions).filter(pl.col("symbol") != "S00")
    findings = audit_arms([Arm("first", first), Arm("second", second)], reference="second")
    (difference,) = findings.differences
    assert vars(difference.timing) == pytest.approx(
        {"mean": -6, "low": -6, "high": -6, "n": 45 * 3}
    )
    assert findings.difference("second", "first").predictive.mean == pytest.approx(6)


def test_position_changes_are_compared_on_common_stock_days():
    restless = np.broadcast_to(np.arange(12) % 2, RETURNS.shape).copy()  # 11 changes
    restless[:, 0] = 1  # none, in a symbol that the other arm lacks
    patient = np.broadcast_to(np.arange(12) // 4 % 2, RETURNS.shape)  # 2 changes
    without_it = table_of(patient, RETURNS).filter(pl.col("symbol") != "S00")
    arms = [Arm("restless", table_of(restless, RETURNS)), Arm("patient", without_it)]
    (difference,) = audit_arms(arms).to_dict()["differences"]
    assert difference["position_changes"] == pytest.approx(
        {"mean": -9, "low": -9, "high": -9, "n": 45 * 3}
    )


def test_arms_with_nothing_in_common_have_no_difference():
    halves = SKILLED.partition_by("symbol")[:2]
    (difference,) = audit_arms([Arm("a", halves[0]), Arm("b", halves[1])]).differences
    assert (difference.predictive.mean, difference.predictive.n) == (None, 0)


def test_arms_need_their_own_names():
    with pytest.raises(SofttapeError, match="More than one arm is named 'a'"):
        audit_arms([Arm("a", SKILLED), Arm("a", REACTIVE)])


def test_the_mirror_pools_its_replays():
    replays = [table_of(above_open(r), r) for r in (noise(seed=1), noise(seed=2), noise(seed=3))]
    alone = [audit_of(table).timing for table in replays]
    audit = audit_of(REACTIVE, mirrored=replays)
    pooled = np.average([e.mean for e in alone], weights=[e.n for e in alone])
    assert audit.mirror.replays == pytest.approx([e.mean for e in alone])
    assert audit.mirror.timing.mean == pytest.approx(pooled)
    assert audit.mirror.excess_timing.mean == pytest.approx(audit.timing.mean - pooled)
    assert audit.mirror.excess_timing.side == 0
    assert audit_of(SKILLED, mirrored=replays).mirror.excess_timing.side == 1


@pytest.mark.parametrize("rule", [above_open, lambda r: np.roll(r, 1, -1) < 0])
def test_a_log_that_is_off_by_one_is_flagged(rule):
    returns = noise(steps=39)
    actions = rule(returns)[..., 1:]
    assert not audit_of(table_of(actions, returns[..., 1:]), foreign=True).alignment.suspect
    with pytest.warns(SofttapeWarning, match="off by one step"):
        audit = audit_of(table_of(actions, returns[..., :-1]), foreign=True)
    assert abs(audit.alignment.next_return.mean) < abs(audit.predictive.mean) / 5
    assert "may be off by one step" in str(audit)
    assert "skill" not in str(audit).splitlines()[0]


@pytest.mark.filterwarnings("ignore:.*the verdict is withheld")
@pytest.mark.parametrize("table", [SKILLED, REACTIVE, SKILLED.with_columns(delayed_return_bps=0.0)])
def test_the_calibration_measures_what_the_audit_reports(table):
    audit = audit_of(table)
    assert calibration.intervals(lambda _: Arm("arm", table))(np.random.default_rng(0)) == (
        audit.predictive.side == 0,
        audit.timing.side != 0,
        audit.verdict != "not separated",
    )


@pytest.mark.parametrize("policy", [scenarios.above_open, scenarios.quits_after_a_dip])
def test_a_short_calibration(policy):
    # Three standard errors around 95% and 5%, for 200 panels.
    measure = calibration.intervals(scenarios.intraday(policy, dates=50))
    outcomes = [measure(np.random.default_rng([seed, 50])) for seed in range(200)]
    covers_zero, timing_excludes_zero, has_verdict = np.mean(outcomes, axis=0)
    assert covers_zero > 0.9
    assert has_verdict < 0.1
    assert timing_excludes_zero > 0.9
