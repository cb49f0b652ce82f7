"""Seeds, folds and pairs, against a plain analysis of variance and SciPy's tests."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from scipy import stats

from softtape.audit.arms import audit_arms
from softtape.audit.decisions import Arm
from softtape.audit.estimates import SeedVariance, TTest
from softtape.errors import SofttapeError
from tests.audit.tables import informed, noise, table_of

RETURNS = noise(dates=48, symbols=3, steps=8)
FOLDS = np.arange(48) // 16


def runs_of(**arms):
    """Each arm's actions are (seed, date, symbol, step)."""
    fold_of_row = pl.Series(np.repeat(FOLDS, RETURNS[0].size))

    def arm(name, seed, fold):
        return Arm(name, table_of(arms[name][seed], RETURNS).filter(fold_of_row == fold))

    seeds = len(next(iter(arms.values())))
    return [
        replace(arm(name, seed, fold), seed=seed, fold=fold)
        for name in arms
        for seed, fold in np.ndindex(seeds, 3)
    ]


def plain_predictive(actions):
    """Return (seed, date, symbol), with the usual exposure from the fold's other dates alone."""
    found = np.empty(actions.shape[:3])
    for seed, date in np.ndindex(found.shape[:2]):
        others = (FOLDS[date] == FOLDS) & (np.arange(len(FOLDS)) != date)
        usual = actions[seed, others].mean()
        found[seed, date] = ((actions[seed, date] - usual) * RETURNS[date]).sum(axis=-1)
    return found


def plain_method(scores):
    """Return the variance and degrees of freedom of the mean, with the seeds' variance added."""
    x = scores.sum(axis=-1)
    (seeds, dates), n = x.shape, scores[0].size
    by_date = x.mean(axis=0).var(ddof=1) * dates / n**2
    by_seed = (x.sum(axis=1) / n).var(ddof=1) / seeds
    residuals = x - x.mean(axis=0) - x.mean(axis=1, keepdims=True) + x.mean()
    by_chance = dates * (residuals**2).sum() / ((seeds - 1) * (dates - 1)) / (seeds * n**2)
    assert by_seed > by_chance
    variance = by_date + by_seed - by_chance
    return variance, max(variance / (by_date / (dates - 1) + by_seed / (seeds - 1)), seeds - 1)


def seeds_with(*blurs, first_seed=1):
    return np.array([informed(RETURNS, b, seed) for seed, b in enumerate(blurs, first_seed)])


def test_the_pool_averages_seeds_and_restarts_the_baseline_in_each_fold():
    actions = seeds_with(8, 8, 8)
    actions[:, FOLDS == 1] *= seeds_with(50, 50, 50, first_seed=7)[:, FOLDS == 1]  # less exposed
    found, plain = audit_arms(runs_of(arm=actions)), plain_predictive(actions)
    audit = found.audits["arm"]
    assert (audit.predictive.n, audit.flow.dates) == (48 * 3, 48)
    assert audit.predictive.mean == pytest.approx(plain.mean())
    assert found.scored["arm"].case.test.tests[0].p_value == pytest.approx(
        stats.ttest_1samp(plain.mean(axis=(0, 2)), 0).pvalue
    )
    assert audit.method.seed_means == pytest.approx(plain.mean(axis=(1, 2)))
    assert found.runs[2, 1]["arm"].predictive.mean == pytest.approx(plain[2, FOLDS == 1].mean())


def test_copies_of_one_seed_add_no_evidence():
    one, three = (audit_arms(runs_of(a=seeds_with(8).repeat(n, 0))).audits["a"] for n in (1, 3))
    assert one.method is None
    assert three.evidence.p_value == pytest.approx(one.evidence.p_value)
    assert three.method.p_value == pytest.approx(one.evidence.p_value)
    assert three.method.degrees_of_freedom == 47


def test_one_lucky_seed_wins_a_verdict_for_the_pool_and_none_for_the_method():
    actions = seeds_with(1, 100, 100)
    audit, plain = audit_arms(runs_of(arm=actions)).audits["arm"], plain_predictive(actions)
    assert (audit.verdict, audit.method.verdict) == ("positive", "not separated")
    variance, freedom = plain_method(plain)
    assert audit.method.degrees_of_freedom == pytest.approx(freedom)
    assert (audit.method.low, audit.method.high) == pytest.approx(
        stats.t.interval(0.95, freedom, plain.mean(), variance**0.5)
    )


def test_seeds_that_all_have_skill_win_a_verdict_for_the_method():
    assert audit_arms(runs_of(arm=seeds_with(2, 2, 2))).audits["arm"].method.verdict == "positive"


def test_the_method_has_the_degrees_of_freedom_of_each_variance_by_its_share():
    """The dates give 3 of a variance of 4 on 30 degrees, and three seeds give 1.4, less 0.4."""
    test = TTest(1, 3**0.5, 30, (SeedVariance(total=1.4, by_chance=0.4, seeds=3),)).across_seeds()
    assert (test.standard_error, test.degrees_of_freedom) == pytest.approx((2, 4 / (0.1 + 0.7)))


def test_seeds_that_agree_more_than_chance_add_no_variance_and_still_cost_degrees_of_freedom():
    test = TTest(1, 3**0.5, 30, (SeedVariance(total=0.2, by_chance=0.4, seeds=3),)).across_seeds()
    assert (test.standard_error**2, test.degrees_of_freedom) == pytest.approx((3, 3 / (0.1 + 0.1)))


def test_a_difference_between_methods_pairs_their_seeds():
    first, second = seeds_with(3, 3, 3), seeds_with(0.5, 3, 30, first_seed=4)
    (found,) = audit_arms(runs_of(first=first, second=second)).differences
    gaps = plain_predictive(second) - plain_predictive(first)
    variance, freedom = plain_method(gaps)
    assert found.predictive.mean == pytest.approx(gaps.mean())
    assert found.p_value == pytest.approx(2 * stats.t.sf(abs(gaps.mean()) / variance**0.5, freedom))


def test_pairs_are_adjusted_for_their_number():
    actions = dict(zip("abc", seeds_with(20, 3, 6), strict=True))
    arms = [Arm(name, table_of(own, RETURNS)) for name, own in actions.items()]
    found = audit_arms(arms, pairs=[("b", "a"), ("c", "a"), ("c", "b")]).differences
    least, middle, most = sorted(found, key=lambda difference: difference.p_value)
    assert {difference.comparisons for difference in found} == {3}
    assert least.adjusted_p_value == pytest.approx(3 * least.p_value)
    assert middle.adjusted_p_value == pytest.approx(max(3 * least.p_value, 2 * middle.p_value))
    assert most.adjusted_p_value == pytest.approx(max(middle.adjusted_p_value, most.p_value))


def test_runs_that_would_count_a_date_twice_are_refused():
    arm = Arm("arm", table_of(seeds_with(8)[0], RETURNS))
    with pytest.raises(SofttapeError, match="Folds 0 and 1 of 'arm' share the date 2024-01-02"):
        audit_arms([arm, replace(arm, fold=1)])
