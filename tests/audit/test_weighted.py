"""The weighted score against arithmetic and a plain reference, and its blindness to the future."""

import numpy as np
import polars as pl
import pytest

from softtape.audit.arms import audit_arms
from softtape.audit.decisions import Arm, Ledger
from softtape.audit.volatility import expected_sizes
from softtape.errors import SofttapeError, SofttapeWarning
from tests.audit.tables import audit_of, daily_log, noise, table_of

pytestmark = pytest.mark.filterwarnings("ignore:Dates played")


def sigmas(returns):
    return expected_sizes(Ledger(table_of(np.ones_like(returns), returns), "day"))


def plain_sigmas(returns):
    """The definition, on (date, symbol, step)."""
    sizes, found = np.abs(returns), np.full(returns.shape, np.nan)
    level = sizes[0].mean(axis=-1)
    for date in range(1, len(sizes)):
        earlier = sizes[:date].reshape(-1, sizes.shape[-1])
        shape = (5 + (earlier / earlier.mean(axis=1, keepdims=True)).sum(0)) / (5 + len(earlier))
        for symbol, step in np.ndindex(sizes.shape[1:]):
            so_far = (sizes[date, symbol] / shape)[:step].sum()
            found[date, symbol, step] = shape[step] * (8 * level[symbol] + so_far) / (8 + step)
        level = 0.8 * level + 0.2 * sizes[date].mean(axis=-1)
    return found


def test_the_known_answer_for_sigma():
    found = sigmas(np.array([[[10.0, -30.0]], [[40.0, 7.0]]]))
    assert np.isnan(found[:2]).all()
    assert found[2:] == pytest.approx([18.333, 24.512], abs=1e-3)


def test_a_new_symbol_takes_the_mean_level():
    dates = np.array(["2024-01-02", "2024-01-02", "2024-01-03"], dtype="datetime64[D]")
    table = table_of(np.ones((3, 1)), [[10], [30], [500]], ["A", "B", "C"], dates)
    assert expected_sizes(Ledger(table, "day"))[2] == pytest.approx(20)


def test_sigma_sees_neither_its_own_return_nor_a_later_one():
    returns = noise(dates=6, symbols=3, steps=5)
    changed = returns.copy()
    changed[3, :, 2:] *= 50
    changed[4:] *= 50
    before, after = (sigmas(each).reshape(returns.shape) for each in (returns, changed))
    np.testing.assert_allclose(before[:3], after[:3])
    np.testing.assert_allclose(before[3, :, :3], after[3, :, :3])
    assert (after[3, :, 3:] > before[3, :, 3:]).all()


@pytest.mark.parametrize("has_probabilities", [True, False])
def test_both_weighted_scores_equal_a_plain_reference(has_probabilities):
    rng = np.random.default_rng(3)
    r = noise(dates=8, symbols=3, steps=5) * rng.lognormal(size=(8, 3, 1))
    q = rng.random(r.shape)
    table = table_of(q > 0.5, r)
    if has_probabilities:
        table = table.with_columns(p_long=q.ravel())
    else:
        q = 1.0 * (q > 0.5)

    w = np.nan_to_num(1 / plain_sigmas(r))
    usual, strict = np.zeros(r.shape), np.zeros(r.shape)
    for date in range(len(r)):
        others = np.arange(len(r)) != date
        usual[date] = q[date] - np.average(q[others], weights=w[others])
        if date > 1:  # The first date has no weight, so the second has no habit.
            strict[date] = q[date] - np.average(q[:date], weights=w[:date], axis=0)
    audit = audit_of(table)
    assert audit.predictive_weighted.mean == pytest.approx(
        (w * usual * r).sum(axis=-1).mean() / w.mean()
    )
    assert audit.predictive_weighted_strict.mean == pytest.approx(
        (w * strict * r)[1:].sum(axis=-1).mean() / w.mean()
    )


def test_only_the_chosen_score_decides():
    """The probabilities know a drift, and the actions are a coin's."""
    rng = np.random.default_rng(0)
    chances = rng.random((45, 4, 12))
    table = table_of(rng.random(chances.shape) < 0.5, noise() + 20 * (chances - 0.5))
    arms = [Arm("arm", table.with_columns(p_long=pl.Series(chances.ravel())))]
    found = {s: audit_arms(arms, score=s).audits["arm"] for s in ("predictive", "weighted")}
    assert {a.evidence.score: a.verdict for a in found.values()} == {
        "predictive": "not separated",
        "weighted": "positive",
    }
    with pytest.raises(SofttapeError, match="predictive or weighted, not 'best'"):
        audit_arms(arms, score="best")


def test_probabilities_that_saw_their_return_are_caught_behind_a_constant_position():
    returns = noise()
    chances = np.where(returns > 0, 0.9, 0.6)
    table = table_of(chances > 0.5, returns).with_columns(p_long=chances.ravel())
    with pytest.warns(SofttapeWarning, match="off by one step"):
        audit = audit_arms([Arm("arm", table, foreign=True)], score="weighted").audits["arm"]
    assert (audit.standing, audit.alignment.correlation) == ("withheld", None)


def test_a_daily_log_says_that_the_balanced_score_decides_instead():
    returns = noise(symbols=2, steps=1)[..., 0].T
    log = daily_log(np.roll(returns, 1) > 0, returns)
    table = log.select("date", "return_bps", symbol="ticker", action="position", step=0)
    audit = audit_arms([Arm("arm", table, episodes="run")], score="weighted").audits["arm"]
    assert audit.deciding == ("predictive_balanced",)
    assert "no weighted score" in " ".join(audit.notes)
