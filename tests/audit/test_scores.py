"""The scores against arithmetic, a plain reference, and their own identities."""

import json
from itertools import groupby

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from softtape.audit.arms import audit_arms
from softtape.audit.decisions import Arm
from softtape.audit.plays import Play
from softtape.audit.scores import SCORES
from softtape.errors import SofttapeError
from tests.audit.tables import above_open, audit_of, noise, scored_arm, table_of

pytestmark = pytest.mark.filterwarnings("ignore:Dates played")
RETURNS = [-20, 15, -10, 25, -15, 5]


@st.composite
def ragged_tables(draw):
    """With failed decisions, missing returns and missing rows."""
    rng = np.random.default_rng(draw(st.integers(0, 10**6)))
    shape = draw(st.tuples(st.integers(2, 6), st.integers(1, 4), st.integers(1, 9)))
    actions = (rng.random(shape) < draw(st.floats(0, 1))).astype(float)
    returns = rng.standard_t(3, shape) * 20
    actions[rng.random(shape) < draw(st.sampled_from([0, 0.3]))] = np.nan
    returns[rng.random(shape) < 0.05] = np.nan
    return (
        table_of(actions, returns)
        .sample(fraction=1, shuffle=True, seed=0)
        .head(max(int(actions.size * 0.9), 1))
    )


def plain_scores(table):
    """The definitions, one stock-day at a time."""
    rows = table.drop_nulls().sort("date", "symbol", "step").rows()
    found = {name: [] for name in ("timing", "predictive", "feedback", "predictive_strict")}
    for (symbol, date), day in groupby(rows, key=lambda row: row[:2]):
        steps, p, r = np.array([row[2:] for row in day]).T
        if len(p) >= 5 and 0 < p.mean() < 1:
            found["timing"].append((p - p.mean()) @ r)
        if others := [row[3] for row in rows if row[1] != date]:
            found["predictive"].append((p - np.mean(others)) @ r)
            found["feedback"].append(-(p.mean() - np.mean(others)) * r.sum())
        pasts = [[x[3] for x in rows if (x[0], x[2]) == (symbol, s) and x[1] < date] for s in steps]
        if terms := [(p[t] - np.mean(past)) * r[t] for t, past in enumerate(pasts) if past]:
            found["predictive_strict"].append(sum(terms))
    return found


def test_a_worked_example_and_its_complement():
    audit = audit_of(table_of([[[0, 1, 0, 1, 0, 1]]], [[RETURNS]]))
    assert (audit.timing.mean, audit.complement.mean) == (45, -45)
    assert audit_of(table_of([[[1, 0, 1, 0, 1, 0]]], [[RETURNS]])).timing.mean == -45
    assert (audit.timing.low, audit.predictive.mean, audit.verdict) == (None, None, "too few dates")


def test_the_papers_table_6():
    returns = [359.4 / 16] * 16 + [1404.0 / 7] * 7
    audit = audit_of(table_of([[[1] * 16 + [0] * 7]], [[returns]]))
    assert audit.timing.mean == pytest.approx(-867.3, abs=0.05)
    assert audit.earned.mean == pytest.approx(359.4)


@given(ragged_tables())
def test_scores_follow_their_definitions(table):
    audit = audit_of(table, draws=100)
    for name, values in plain_scores(table).items():
        if name != "predictive_strict" or audit.evidence.strict_baseline != "step":
            assert getattr(audit, name).n == len(values)
            assert getattr(audit, name).mean == (pytest.approx(np.mean(values)) if values else None)
    json.dumps(audit.to_dict(), allow_nan=False)


@given(ragged_tables())
def test_the_identities_hold_on_every_stock_day(table):
    scored = scored_arm(Arm("arm", table), seed=0, draws=100)
    day, flow = Play.of(scored.arm).day, scored.audit.flow
    days = pl.DataFrame({name: day.of(name) for name in SCORES})
    earned = table.drop_nulls().group_by("date", "symbol").agg(pl.col("action").dot("return_bps"))
    parts = (days["exposure_return"] + days["timing_played"]).to_list()
    assert parts == pytest.approx(earned.sort("date", "symbol")["action"].to_list(), abs=1e-9)
    if flow.dates > 1:
        parts = (days["predictive"] + days["feedback"]).to_list()
        assert parts == pytest.approx(days["timing_played"].to_list(), abs=1e-9)
    assert flow.played == flow.too_few_valid + flow.always_long + flow.always_flat + flow.scored
    assert scored.audit.same_day_shuffle.n == flow.scored


@given(ragged_tables())
def test_the_opposite_actions_score_the_opposite(table):
    audit = audit_of(table, draws=100)
    opposite = audit_of(table.with_columns(action=1 - pl.col("action")), draws=100)
    assert vars(opposite.timing) == pytest.approx(vars(audit.complement), abs=1e-9)
    for name in ("predictive", "feedback", "predictive_strict"):
        assert (getattr(opposite, name).mean or 0) == pytest.approx(
            -(getattr(audit, name).mean or 0)
        )


@given(ragged_tables())
def test_row_order_changes_nothing(table):
    assert audit_of(table.reverse(), draws=100) == audit_of(table, draws=100)


def test_the_flow_counts_each_stock_day_once():
    nan = np.nan
    actions = [[nan] * 6, [1, 0, 1, 0, nan, nan], [1] * 6, [0] * 5 + [1], [0, 1, 0, 1, nan, 1]]
    returns = np.tile(RETURNS, (5, 1)).astype(float)
    returns[3, 5] = nan
    audit = audit_of(table_of([actions], [returns]))
    assert vars(audit.flow) == {
        "dates": 1,
        "decisions": 30,
        "failed_decisions": 9,
        "decisions_without_return": 1,
        "attempted": 5,
        "played": 4,
        "too_few_valid": 1,
        "always_long": 1,
        "always_flat": 1,
        "scored": 1,
    }
    assert audit.timing.mean == pytest.approx(45 - 0.6 * 15)


def test_a_table_of_failures_is_audited_as_empty():
    returns = noise(3, 2, 6)
    audit = audit_of(table_of(returns * np.nan, returns))
    assert (audit.flow.attempted, audit.flow.played, audit.timing.mean) == (6, 0, None)
    assert "None of its 36 decisions" in str(audit)


def test_strict_uses_the_step_alone_where_symbols_do_not_repeat():
    dates = np.array(["2024-01-02", "2024-01-02", "2024-01-03"], "datetime64[D]")
    audit = audit_of(
        table_of([[1, 0], [1, 1], [0, 1]], [[1, 2], [3, 4], [10, 30]], [*"ABC"], dates)
    )
    assert audit.predictive_strict.mean == pytest.approx((0 - 1) * 10 + (1 - 0.5) * 30)
    assert audit.evidence.strict_baseline == "step"
    assert "Symbols seldom repeat" in str(audit)


def test_shuffles_centre_on_zero_with_the_spread_that_the_report_draws():
    returns = noise(6, 5, 10)
    arm = Arm("arm", table_of(above_open(returns), returns))
    scored = scored_arm(arm, seed=0, draws=1)
    days = [Play.of(arm, shuffle_seed=seed).day for seed in range(200)]
    for name, spread in scored.shuffle_spreads.items():
        means = [np.nanmean(day.of(name)) for day in days]
        assert means[0] == pytest.approx(getattr(scored.audit, name).mean)
        assert abs(np.mean(means)) < 3 * spread / np.sqrt(len(days))
        assert np.std(means) == pytest.approx(spread, rel=0.15)


def test_behaviour_and_frictions_by_hand():
    actions = [[[1, 1, 0, 0, 0, 1]], [[0, 0, 0, 1, 1, 1]]]
    returns = np.array([[[10, 20, -10, -30, 5, 15]], [[-5, -5, 20, 10, 10, 6]]])
    table = table_of(actions, returns).with_columns(
        delayed_return_bps=pl.col("return_bps") / 2, locked=pl.col("step") == 0
    )
    audit = audit_of(table, calendar="XSHG")
    behaviour, frictions = audit.behaviour, audit.frictions
    assert (behaviour.position_changes, behaviour.long_holding, behaviour.flat_holding) == (
        1.5,
        2,
        3,
    )
    assert (behaviour.last_return.after_rise, behaviour.last_return.after_fall) == (5 / 6, 0)
    assert (behaviour.since_open.after_rise, behaviour.since_open.after_fall) == (4 / 6, 1 / 4)
    assert audit.predictive.mean == (40 + 8) / 2
    assert (frictions.predictive_delayed.mean, frictions.break_even_bps) == (12, 24 / 1.5)
    assert audit.alignment.next_return.mean == pytest.approx((10 - 4.5) / 2)
    assert audit.alignment.previous_return.mean == pytest.approx((17.5 + 25) / 2)
    assert "cannot be sold on the day" in str(audit)
    assert "2 intervals were locked" in str(audit)


def test_the_cross_sectional_correlation_is_the_mean_over_moments():
    returns = noise(4, 6, 5)
    actions = above_open(returns)
    moments = zip(*(x.transpose(0, 2, 1).reshape(-1, 6) for x in (actions, returns)), strict=True)
    expected = [np.corrcoef(p, r)[0, 1] for p, r in moments if p.std()]
    found = audit_of(table_of(actions, returns)).behaviour.cross_sectional_correlation
    assert (found.mean, found.n) == (pytest.approx(np.mean(expected)), len(expected))


def test_a_repeated_decision_is_refused():
    table = table_of([[[0, 1]]], [[[1, 2]]])
    with pytest.raises(SofttapeError, match="'S00' has two decisions at step 1 of 2024-01-02"):
        audit_arms([Arm("arm", pl.concat([table, table.tail(1)]))])
