from contextlib import nullcontext
from types import SimpleNamespace

import polars as pl
import pytest
import yaml

import softtape
from softtape.cli import presets
from softtape.stages.playing import Playing
from softtape.stages.runner import Trial
from tests.commands import refusal, results, run, settings_of
from tests.llm.mock_server import MockServer, completion
from tests.report.figures import undrawn


@pytest.fixture
def sweep(bars, tiny_folder, tmp_path):
    def arguments(**arms):
        (tmp_path / "sweep.yaml").write_text(yaml.safe_dump({"arms": arms}, sort_keys=False))
        inputs = [
            "--bars",
            bars,
            "--model",
            tiny_folder("llama"),
            "--limit=4",
            "--decoding=sampled",
        ]
        return ["sweep", "--config", tmp_path / "sweep.yaml", *inputs, "--out", tmp_path / "out"]

    return arguments


def test_arms_share_their_stock_days_and_stand_beside_the_paper(sweep, study, tmp_path, capsys):
    arms = {"slow": {"interval": 20}, "rule": {"rule": "last_up"}}
    arms["tokens"] = {"adapter": str(study / "adapter"), "model": None}
    run(*sweep(**arms), "--estimate")
    assert "In all" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()

    run(*sweep(**arms))
    tables = [pl.read_parquet(tmp_path / "out/arms" / name / "decisions.parquet") for name in arms]
    assert (
        len({tuple(table.filter(step=0).select("symbol", "date").rows()) for table in tables}) == 1
    )
    assert [len(table) for table in tables] == [4 * 11, 4 * 23, 4 * 5]
    assert str(tables[0]["date"].min()) == "2016-01-15"  # after all that the channel saw
    pairs = [(pair["arm"], pair["reference"]) for pair in results(tmp_path / "out")["differences"]]
    assert pairs == [("rule", "slow"), ("tokens", "slow")]
    published = (tmp_path / "out/tables/published.csv").read_text().splitlines()
    assert [line for line in published if "slow" in line] == [
        line for line in published if "-56.7" in line
    ]

    assert "arm slow changed" in refusal(capsys, *sweep(**arms | {"slow": {"interval": 5}}))


@undrawn
def test_the_time_left_goes_by_each_arms_own_trial(sweep, monkeypatch, capsys):
    seconds = {"first": 100, "second": 3600}
    monkeypatch.setattr(Playing, "trial", lambda job, *_: Trial(seconds[job.name]))
    run(*sweep(first={"interval": 60}, second={"interval": 80}))
    printed = capsys.readouterr().err
    assert "Playing first. In all: 1:01:40 left." in printed
    assert "Playing second. In all: 1:00:00 left." in printed


@pytest.mark.parametrize(
    ("arms", "cause"),
    [
        ({}, "needs arms"),
        ({"a": {"acount": "ledger"}}, "acount"),
        ({"a": {"see": "off"}}, "Arm 'a'"),
        ({"../a": {}}, "folder"),
    ],
)
def test_a_bad_arm_is_named(sweep, capsys, arms, cause):
    assert cause in refusal(capsys, *sweep(**arms))


@pytest.mark.parametrize("preset", presets("sweep"))
def test_a_presets_arms_are_valid_and_all_differ(preset):
    conditions = settings_of("sweep", "--config", preset, "--bars=b", "--out=o").conditions()
    assert len(set(conditions.values())) == len(conditions) > 1


def test_a_served_arm_plays_beside_one_in_process_and_its_key_is_not_stored(
    sweep, tmp_path, monkeypatch
):
    monkeypatch.setenv("SOFTTAPE_API_KEY", "sk-not-a-real-key")
    with MockServer(lambda request: completion("Flat", {"Flat": 0.6, "Long": 0.2})) as server:
        served = {
            "model": "mock",
            "server": {"url": server.url},
            "decoding": "greedy",
            "see": "both",
        }
        run(*sweep(local={}, served=served), "--interval=80")
    table = pl.read_parquet(tmp_path / "out/arms/served/decisions.parquet")
    assert table["p_long"].to_list() == pytest.approx([0.25] * 8)
    assert not any(
        b"not-a-real" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()
    )


def test_an_arm_may_play_fewer_stock_days_or_its_own_mirror_and_scores_reach_wandb(
    tmp_path, monkeypatch
):
    logged = {}
    monkeypatch.setattr(
        "softtape.workflows.evaluation.wandb_run",
        lambda *_: nullcontext(SimpleNamespace(log=logged.update)),
    )
    arms = {
        "whole": {"rule": "last_up", "mirror": 2},
        "few": {"rule": "last_down", "limit": 4},
        "late": {"rule": "coin", "dates": "test"},
    }
    bars = softtape.simulate(symbols=3, dates=8)
    result = softtape.sweep(bars, arms=arms, limit=16, mirror=0)
    days = {name: set(result[name].decisions.select("symbol", "date").rows()) for name in arms}
    assert [len(own) for own in days.values()] == [16, 4, 4]
    assert days["few"] | days["late"] <= days["whole"]
    assert {date for _, date in days["late"]} == set(sorted({d for _, d in days["whole"]})[-2:])
    assert [len(arm.mirrored) for arm in result.played] == [2, 0, 0]
    assert logged["few/stock_days"] == 4
    assert logged["whole/timing"] == result.arms["whole"].timing.mean
