"""`softtape dealer`, at a tiny size."""

import json
import pickle
import shutil
from functools import partial
from pathlib import Path

import pytest

from softtape import cli
from softtape.dealer import study as dealer
from softtape.dealer.training import Rounds
from tests.commands import settings_of

STORED = Path(__file__).parents[1] / "stored/v1/dealer"
TINY = (
    "--runs 1 --markets 2 --rounds 2 --budgets [1,6] --replicates 100 --workers 1 "
    "--train.steps 6 --train.examples 8 --train.batch_size 4"
)


def command(out, *more):
    return cli.main(["dealer", "--out", str(out), *TINY.split(), *more])


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    out = tmp_path_factory.mktemp("dealer")
    assert command(out) == 0
    return out


@pytest.fixture
def no_page(monkeypatch):
    monkeypatch.setattr("softtape.report.page.write_report", lambda page, out: out)


def test_it_leaves_results_networks_and_a_report(finished):
    results = json.loads((finished / "results.json").read_text())
    assert list(results["loss_ratio"]) == ["G0", "F1", "F2", "V1", "V2", "L1", "L2", "I1", "I2"]
    arms = ["Exact", "ActorOnly", "CriticOnly", "FullLoop", "SampleAvg"]
    assert list(results["loss_ratio"]["G0"]) == arms
    trained = ["CrossEntropy", "RandomMDP", "Handed", "HandedRandomMDP"]
    assert list(results["controls"]) == ["ZeroLogPolicy", "ZeroQ", *trained]
    assert all(each["G0"]["median"] != 0 for each in results["controls"].values())
    assert len(list(finished.glob("networks/*/metrics.csv"))) == 5
    html = (finished / "report.html").read_text()
    assert "calibrated reconstruction" in html
    assert "Simulated markets" in html


def test_an_interrupted_run_resumes_to_the_same_bytes(finished, tmp_path, monkeypatch, no_page):
    batch, steps = Rounds.batch, []

    def failing_once(self, step):
        steps.append(step)
        if len(steps) == 5:
            raise OSError("No space left on device")
        return batch(self, step)

    monkeypatch.setattr("softtape.dealer.jobs._CHECKPOINT_EVERY", 3)
    monkeypatch.setattr(Rounds, "batch", failing_once)
    assert command(tmp_path) == 2
    assert command(tmp_path) == 0
    assert steps[:8] == [0, 1, 2, 3, 4, 3, 4, 5]
    for name in ("results.json", "networks/Main-0/network.safetensors"):
        assert (tmp_path / name).read_bytes() == (finished / name).read_bytes()


def test_a_job_repeats_alone_and_as_a_worker_would_get_it(finished, tmp_path, monkeypatch, no_page):
    def as_a_worker(work, jobs, **_):
        assert [job.folder.name for job in jobs] == ["RandomMDP-0"]
        pickle.loads(pickle.dumps(partial(work, *jobs)))()

    shutil.copytree(finished, tmp_path, dirs_exist_ok=True)
    (tmp_path / "results.json").unlink()
    shutil.rmtree(tmp_path / "networks/RandomMDP-0")
    monkeypatch.setattr(dealer, "do_all", as_a_worker)
    assert command(tmp_path, "--workers", "2") == 0
    assert (tmp_path / "results.json").read_bytes() == (finished / "results.json").read_bytes()


def test_another_seed_is_another_run(finished, tmp_path, capsys, no_page):
    assert command(finished, "--seed", "1") == 2
    assert "seed was 0 and is now 1" in capsys.readouterr().err
    assert command(tmp_path, "--seed", "1", "--train.control_runs", "0") == 0
    weights = "networks/Main-0/network.safetensors"
    assert (tmp_path / weights).read_bytes() != (finished / weights).read_bytes()


def test_a_finished_run_of_an_earlier_release_is_shown_and_left_as_it_is(finished, tmp_path):
    record = json.loads((finished / "run.json").read_text()) | {"format_version": 1}
    (tmp_path / "run.json").write_text(json.dumps(record))
    stored = Path(shutil.copy(STORED / "results.json", tmp_path))
    assert cli.main(["dealer", "--out", str(tmp_path)]) == 0
    assert stored.read_bytes() == (STORED / "results.json").read_bytes()
    assert not (tmp_path / "networks").exists()


def test_a_bad_market_is_refused_before_anything_is_written(tmp_path, capsys):
    assert command(tmp_path / "out", "--market.liquidity", "[0,1]") == 2
    assert "market.liquidity must be above 0" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_presets(tmp_path):
    laptop, paper = (
        settings_of("dealer", "--out", tmp_path, "--config", name) for name in ("laptop", "paper")
    )
    assert laptop == dealer.DealerSettings(out=tmp_path)
    assert (paper.runs, paper.train.steps, paper.train.control_runs) == (5, 51_200, 5)
