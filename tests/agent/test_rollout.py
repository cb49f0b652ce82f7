from dataclasses import replace
from datetime import datetime
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
import pytest

import softtape
from softtape.agent.policies import rule
from softtape.agent.rollout import play, play_resumably
from softtape.audit.arms import audit_arms
from softtape.audit.decisions import Arm
from softtape.data.grid import build_panel
from softtape.data.reading import read_bars
from softtape.data.simulator import Simulation, simulate
from softtape.errors import SofttapeError
from softtape.prompts.observation import Choices
from softtape.runtime import Runtime
from tests.markets import market

pytestmark = pytest.mark.filterwarnings("ignore::softtape.SofttapeWarning")


def test_a_row_holds_what_the_bars_say():
    panel = market()
    table = play(panel, rule("last_up"), interval=10, seed=0)
    assert len(table) == 23 * len(panel)
    row = table.filter(symbol="SIM002", step=11).row(0, named=True)
    closes = panel.prices[1, :, 3]
    assert row["timestamp"] == datetime(2016, 1, 4, 11, 30, tzinfo=ZoneInfo("Asia/Shanghai"))
    assert row["action"] == (closes[119] > closes[109])
    assert row["return_bps"] == pytest.approx(1e4 * (closes[129] / closes[119] - 1))
    assert row["delayed_return_bps"] == pytest.approx(1e4 * (closes[130] / closes[120] - 1))
    assert row["since_open_bps"] == pytest.approx(1e4 * (closes[119] / panel.prices[1, 0, 0] - 1))


def test_a_short_day_has_fewer_decisions():
    panel = replace(market(), lengths=np.array([240, 125, 240, 15]))
    counts = play(panel, rule("coin"), interval=10, seed=0).group_by("date", "symbol").len()
    assert sorted(counts["len"]) == [11, 23, 23]


def test_draws_depend_on_the_seed_and_the_stock_day_alone():
    panel = market(3, 20)
    whole, alone, other = (
        play(days, rule("coin"), interval=10, seed=seed)
        for days, seed in ((panel, 0), (panel.take(slice(-1, None)), 0), (panel, 1))
    )
    assert whole.tail(23).equals(alone)
    assert whole["action"].mean() == pytest.approx(0.5, abs=0.05)
    assert (whole["action"] == other["action"]).mean() == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize(
    ("panel", "name", "counts", "scores", "mirror"),
    [
        ("us20_2020", "above_open", (998, 560), (-81.311, 10.400, -56.025), (-85, 4.3)),
        ("us20_2020", "last_up", (998, 998), (-23.326, -12.211, -11.114), None),
        ("spy_2023_2025", "above_open", (495, 367), (-19.443, 2.813, -17.228), (-21, 1.4)),
        ("spy_2023_2025", "last_up", (495, 495), (-4.074, -0.071, -4.002), None),
    ],
)
def test_known_answers_on_real_bars(real_data, panel, name, counts, scores, mirror):
    days = build_panel(read_bars(real_data / "panels" / f"{panel}.parquet"))
    real, *mirrored = (
        play(days, rule(name), interval=10, seed=0, replay=replay)
        for replay in (None, *range(9 if mirror else 0))
    )
    audit = audit_arms([Arm(name, real, mirrored=mirrored)]).audits[name]
    assert (audit.flow.played, audit.flow.scored) == counts
    found = (audit.timing.mean, audit.predictive.mean, audit.feedback.mean)
    assert found == pytest.approx(scores, abs=0.001)
    if mirror:  # Three standard errors of nine replays are one replay's spread.
        assert audit.mirror.timing.mean == pytest.approx(mirror[0], abs=mirror[1])


def test_reaction_on_a_random_walk_has_timing_but_no_skill():
    table = play(market(30, 60, signal=0), rule("above_open"), interval=10, seed=0)
    audit = audit_arms([Arm("rule", table)]).audits["rule"]
    assert audit.timing.low < -53 < audit.timing.high < -40
    assert audit.verdict == "not separated"


def test_a_users_function_gets_the_audit_of_the_same_rule(tmp_path):
    simulate(Simulation(symbols=3, dates=20), seed=0).save(tmp_path / "bars.parquet")
    audit = softtape.evaluate_policy(
        lambda day: day.closes[-1] > 1, bars=tmp_path / "bars.parquet", mirror=2
    )
    table = play(market(3, 20), rule("above_open"), interval=10, seed=0)
    assert audit.predictive == audit_arms([Arm("rule", table)]).audits["rule"].predictive
    assert len(audit.mirror.replays) == 2


def test_an_outage_stops_the_job_and_is_not_held_against_the_model(tmp_path):
    calls = []

    def failing_from(first):
        def policy(seen):
            calls.append(seen.step)
            down = len(calls) > first
            reasons = pl.Series(["no server" if down else None] * len(seen), dtype=pl.String)
            return Choices(np.full(len(seen), np.nan if down else 1), {"failure": reasons})

        return policy

    settings = {"interval": 60, "seed": 0, "max_failures": 3, "description": ""}
    settings["runtime"] = Runtime()
    # Three decisions a day: the outage starts on the second day's last, and trips on the third day.
    with pytest.raises(SofttapeError, match=r"3 failed decisions in a row.*no server"):
        play_resumably(market(), failing_from(5), tmp_path, batch_size=1, **settings)
    calls.clear()
    table = play_resumably(market(), failing_from(99), tmp_path, batch_size=1, **settings)
    assert len(calls) == 3 * 3
    assert table["action"].to_list() == [1] * 12


def test_processes_with_batches_of_their_own_size_play_each_stock_day_once(tmp_path):
    """Each GPU sizes its batches by its own free memory."""
    panel, played = market(), []

    def counted(seen):
        played.extend(seen.keys.tolist() if seen.step == 0 else ())
        return rule("last_up")(seen)

    for rank, size in enumerate((3, 1)):
        runtime = SimpleNamespace(rank=rank, size=2, barrier=lambda: None)
        common = {"interval": 60, "seed": 0, "max_failures": 1, "description": ""}
        play_resumably(
            panel, counted, tmp_path / str(rank), batch_size=size, runtime=runtime, **common
        )
    assert len(played) == len(set(played)) == len(panel)
