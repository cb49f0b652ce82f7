"""Mistakes that pass the test get no verdict, and skill keeps its own."""

import json
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import softtape
from benchmarks import calibration, scenarios
from softtape.audit.arms import audit_arms
from softtape.audit.decisions import Arm
from softtape.cli import main
from softtape.data.simulator import Simulation, simulate
from softtape.errors import SofttapeWarning
from tests.audit.tables import audit_of, daily_log, informed, noise, table_of
from tests.report.figures import undrawn

pytestmark = pytest.mark.filterwarnings("ignore::softtape.SofttapeWarning")
RETURNS = noise()
SKILLED = table_of(informed(RETURNS, 3), RETURNS)
WALK = simulate(Simulation(symbols=3, dates=24, signal=0), seed=0)
MINUTE = pl.int_range(pl.len()) % 240


def audited(scenario):
    return audit_arms([scenario(np.random.default_rng(0))], draws=100).audits["log"]


@pytest.mark.parametrize(
    ("scenario", "guard", "advice"),
    [
        (scenarios.bounce(spread_bps=20), "delay", "bid-ask bounce"),
        (scenarios.a_minute_early, "delay", "look-ahead"),
        (scenarios.off_by_one(389, 30, 2), "alignment", "off by one step"),
        (scenarios.off_by_one(4, 60, 3), "alignment", "off by one step"),
        (scenarios.off_by_one(1, 250, 3, memory=0.9), "alignment", "off by one step"),
        (scenarios.halts(0.2), "dropped", "--grid.min_share"),
        (scenarios.holds_overnight, "habit", "holding overnight"),
    ],
)
def test_a_mistake_passes_the_test_and_its_guard_withholds_the_verdict(scenario, guard, advice):
    with pytest.warns(SofttapeWarning, match="withheld"):
        audit = audited(scenario)
    assert audit.evidence.adjusted_p_value < 0.05
    assert (audit.verdict, audit.guards[guard]) == ("not separated", "failed")
    assert audit.alignment.suspect == (guard == "alignment")
    assert advice in audit.withheld
    assert audit.withheld in str(audit)
    assert "withheld" in str(audit).splitlines()[0]


@pytest.mark.parametrize(
    ("scenario", "guard"),
    [
        (scenarios.late_crossover(5, 20), "alignment"),
        (scenarios.five_day_returns, "overlap"),
        (scenarios.stray_quotes, "outliers"),
        (scenarios.carried(scenarios.SIZERS["Scales into winners"], 10, 250, 7, "day"), "carry"),
    ],
)
def test_mistakes_that_pass_only_at_times(scenario, guard):
    cases = (calibration.case_of(scenario(np.random.default_rng(seed)))[0] for seed in range(15))
    rulings = [calibration.judge([case])[0] for case in cases if case.p_value < 0.05]
    assert sum(ruling.guards.get(guard) == "failed" for ruling in rulings) > len(rulings) / 2 > 0


@pytest.mark.parametrize(
    "scenario",
    [
        scenarios.planted_in_minutes(20),
        scenarios.planted_in_run(20, 10, 100, 1),
        scenarios.planted_in_run(20, 10, 100, 7),
    ],
)
def test_skill_passes_every_guard(scenario):
    audit = audited(scenario)
    assert (audit.verdict, audit.withheld, audit.contributions) == ("positive", None, ())


def test_the_delay_guard_needs_the_same_side_and_says_when_it_cannot_run():
    late = pl.col("return_bps")
    assert audit_of(SKILLED.with_columns(delayed_return_bps=late)).guards["delay"] == "passed"
    assert audit_of(SKILLED.with_columns(delayed_return_bps=-late)).verdict == "not separated"
    unguarded = audit_of(SKILLED)
    assert (unguarded.verdict, unguarded.guards) == ("positive", {"delay": "could not run"})
    assert "The delay guard could not run" in str(unguarded)
    short = audit_of(SKILLED.with_columns(delayed_return_bps=late).head(200))
    assert "could not run" not in str(short)


def test_one_arms_guard_leaves_another_arm_its_verdict():
    arms = [Arm("bounce", SKILLED.with_columns(delayed_return_bps=0.0)), Arm("skill", SKILLED)]
    assert [a.verdict for a in audit_arms(arms).audits.values()] == ["not separated", "positive"]


@pytest.mark.parametrize("steps", [1, 2, 38, 389])
def test_a_noisy_agent_that_is_off_by_one_is_flagged_and_an_aligned_one_is_not(steps):
    rng = np.random.default_rng(steps)
    returns = noise(60, 4, steps)
    follows = rng.random(returns.shape) < 0.8 / steps**0.4
    actions = np.where(follows, returns > 0, rng.random(returns.shape) < 0.5)
    late = softtape.audit_decisions(table_of(actions, returns), draws=100)
    assert (late.alignment.suspect, late.verdict) == (True, "not separated")
    assert abs(late.alignment.next_return.mean) < late.predictive.mean / 3
    shifted = np.roll(actions.swapaxes(0, 1).reshape(4, -1), 1, axis=1)
    aligned = table_of(shifted.reshape(4, 60, steps).swapaxes(0, 1), returns)
    assert not softtape.audit_decisions(aligned, draws=100).alignment.suspect


def test_a_stray_quote_is_named():
    rng = np.random.default_rng(0)
    positions, returns = rng.integers(2, size=(3, 60)), rng.normal(0, 100, (3, 60))
    assert softtape.audit_decisions(daily_log(positions, returns)).contributions == ()
    positions[1, 10], returns[1, 10] = 1, 90_000
    audit = softtape.audit_decisions(daily_log(positions, returns), jumps="real")
    (named,) = audit.contributions
    assert (named.symbol, named.date, audit.verdict) == ("S01", "2024-01-16", "not separated")
    assert named.share == pytest.approx(1, abs=0.05)
    assert "The decision on S01 at step 0 of 2024-01-16 supplies" in str(audit)


def test_a_date_that_supplies_much_of_a_finding_is_named():
    actions = np.random.default_rng(0).integers(2, size=RETURNS.shape)
    drift = np.where(np.arange(45) == 3, 120, 6)[:, None, None]
    audit = audit_of(table_of(actions, RETURNS + drift * (actions - 0.5)))
    assert [(part.date, part.symbol) for part in audit.contributions] == [("2024-01-05", None)]


def test_a_log_stamped_at_the_start_of_the_bar_that_it_saw():
    rose = pl.col("close") > pl.col("close").shift(2)
    log = WALK.frame.with_columns(action=rose).filter(MINUTE % 10 == 5)
    audit = softtape.audit_decisions(log.select("symbol", "timestamp", "action"), bars=WALK)
    assert (audit.verdict, audit.predictive.side) == ("not separated", 1)
    assert "look-ahead" in audit.withheld


@pytest.mark.parametrize("filling", ["interpolate", "backward_fill", "forward_fill"])
def test_minutes_filled_from_later_prices(filling):
    empty = pl.Series(np.random.default_rng(0).random(len(WALK.frame)) < 0.5) & (MINUTE % 239 > 0)
    filled = getattr(pl.when(~empty).then("close"), filling)()
    prices = dict.fromkeys(("open", "high", "low", "close"), filled)
    bars = replace(WALK, frame=WALK.frame.with_columns(**prices, volume=1.0 - empty))
    result = softtape.evaluate(bars, rule="last_up", interval=2, mirror=0, draws=100)
    assert ("without any volume" in "".join(result.doubts)) == (filling != "forward_fill")
    assert result.verdict == "not separated"
    if filling == "interpolate":
        assert result.audit.frictions.predictive_delayed.side == 1  # A delay alone is not enough.
        assert "filled in from later" in result.audit.withheld


def test_dropped_stock_days_are_scored_beside_the_others(tmp_path, capsys):
    halted = (pl.int_range(pl.len()) // 240 % 9 == 4) & (MINUTE > 150)
    bars, log = replace(WALK, frame=WALK.frame.filter(~halted)), tmp_path / "log.csv"
    common = {"rule": "below_open", "mirror": 0}
    whole = softtape.evaluate(bars, grid={"min_share": 0}, **common)
    usual = softtape.evaluate(bars, **common)
    assert (usual.audit.flow.played, usual.audit.dropped.stock_days) == (64, 8)
    assert vars(usual.audit.dropped.predictive) == pytest.approx(vars(whole.audit.predictive))
    assert "that were left out as incomplete (8) put back" in str(usual.audit)
    assert softtape.evaluate(bars, limit=32, **common).audit.dropped.stock_days == 4
    assert softtape.evaluate(bars, skip_dropped=True, **common).audit.dropped is None
    own = softtape.evaluate_policy(lambda day: day.closes[-1] < 1, bars=bars, mirror=0)
    assert own.dropped == usual.audit.dropped

    whole.decisions.select("symbol", "timestamp", "action").write_csv(log)
    bars.save(tmp_path / "bars.parquet")
    assert main(["audit", str(log), f"--bars={tmp_path / 'bars.parquet'}", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found["dropped"]["predictive"] == pytest.approx(vars(whole.audit.predictive))
    assert found["predictive"] == pytest.approx(vars(usual.audit.predictive))


@undrawn
def test_doubts_about_the_bars_reach_every_result(tmp_path, capsys):
    doubt = "A tick is <b>wrong</b>."
    gappy = WALK.frame.filter(pl.int_range(pl.len()) > 100)
    bars, arms = replace(WALK, frame=gappy, doubts=(doubt,)), {"a": {"rule": "coin"}}
    result = softtape.evaluate(bars, rule="coin", mirror=0, out=tmp_path)
    log = result.decisions.select("symbol", "timestamp", "action")
    for audit in (
        result.audit,
        softtape.sweep(bars, arms=arms, mirror=0).arms["a"],
        softtape.evaluate_policy(lambda day: True, bars=bars, mirror=0, limit=2),
        softtape.audit_decisions(log, bars=bars),
    ):
        assert doubt in audit.doubts
        assert audit.notes.count(doubt) == 1
    assert "A tick is &lt;b&gt;wrong" in result.report.read_text(encoding="utf-8")
    assert main(["audit", str(tmp_path), "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == result.to_dict()


@undrawn
def test_a_model_plays_the_dropped_stock_days_too_and_they_are_stored(tiny_folder, tmp_path):
    few = simulate(Simulation(symbols=1, dates=3), seed=0)
    bars = replace(few, frame=few.frame.filter(~pl.int_range(pl.len()).is_between(400, 479)))
    settings = {"model": str(tiny_folder("llama")), "see": "text", "interval": 80}
    result = softtape.evaluate(bars, out=tmp_path, **settings)
    whole = softtape.evaluate(bars, grid={"min_share": 0}, **settings).decisions
    stored = pl.read_parquet(tmp_path / "dropped.parquet")
    assert stored.equals(whole.select(stored.columns)[2:4])
    assert (result.audit.flow.played, result.audit.dropped.stock_days) == (2, 1)
