"""A study of several seeds, folds and variants."""

import json
import shutil
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import softtape
from softtape.io.formats import read_document
from softtape.stages import runner
from softtape_encoder.encoder import weights_fingerprint
from tests.commands import refusal, results, run, run_until_killed
from tests.report.figures import undrawn

pytestmark = pytest.mark.filterwarnings("ignore::softtape.SofttapeWarning")

VARIANTS = {"returns": {"finetune": {"objective": "returns"}}, "same": {"pretrain.hidden": 8}}
DESIGN = {"seeds": [0, 1], "variants": VARIANTS}
TESTED = [("2016-01-18", "2016-01-20"), ("2016-01-21", "2016-01-25")]


@pytest.fixture(scope="module")
def market(tmp_path_factory):
    path = tmp_path_factory.mktemp("market") / "bars.parquet"
    run("simulate", "--out", path, "--symbols=4", "--dates=16")
    return path


@pytest.fixture(scope="module")
def tiny(tiny_folder):
    return {
        "model": str(tiny_folder("llama")),
        "accelerator": "cpu",
        "pretrain": {"hidden": 8, "expander": 16, "stock_days": 4, "steps": 2},
        "finetune": {"batch_size": 8, "steps": 2, "validation_examples": 8, "grounding": 0},
        "split": {"train": 0.5, "validation": 0.125},
        "interval": 40,
        "mirror": 0,
        "reading": 0,
        "draws": 100,
        "limit": 12,
        "folds": 2,
        "score": "weighted",
        "cost_bps": 2,
    }


@pytest.fixture(scope="module")
def experiment(market, tiny, tmp_path_factory):
    return softtape.study(market, **tiny, **DESIGN, out=tmp_path_factory.mktemp("experiment"))


@pytest.fixture
def folder(experiment, tmp_path):
    return shutil.copytree(experiment.report.parent, tmp_path / "out")


def stages_in(folder):
    """When each stage's result was written."""
    files = [*folder.rglob("*.safetensors"), *folder.rglob("decisions.parquet")]
    return {file.relative_to(folder).as_posix(): file.stat().st_mtime_ns for file in files}


def test_the_runs_are_listed_and_pooled_with_each_stock_day_counted_once(experiment):
    stored = results(experiment.report.parent)
    keys = ["seed", "fold", "trained_until", "test_from", "test_to", "arms"]
    assert [list(each) for each in stored["runs"]] == [keys] * 4
    assert [tuple(each.values())[:5] for each in stored["runs"]] == [
        (seed, fold, until, *TESTED[fold])
        for seed in (0, 1)
        for fold, until in enumerate(["2016-01-15", "2016-01-20"])
    ]
    for name, pooled in stored["arms"].items():
        own = [each["arms"][name]["earned"] for each in stored["runs"]]
        assert (pooled["earned"]["n"], {each["n"] for each in own}) == (12, {6})
        assert pooled["earned"]["mean"] == pytest.approx(sum(each["mean"] for each in own) / 4)
        assert (pooled["evidence"]["score"], pooled["costs"]["cost_bps"]) == ("weighted", 2)
    assert stored["arms"]["channel"]["method"]["seeds"] == [0, 1]


def test_every_seed_trains_its_own_channel_and_plays_the_same_two_symbols(experiment):
    assert len({weights_fingerprint(each.channel) for each in experiment.runs}) == 4
    for each in experiment.runs:
        assert each.channel.seen.last(softtape.simulate(dates=1).panel()) == str(each.trained_until)
    first, *others = experiment.decisions.partition_by("arm", "seed")
    asked = ["symbol", "date", "step", "return_bps"]
    assert len(others) == 2 * 7 - 1
    assert all(other[asked].equals(first[asked]) for other in others)
    assert (first["symbol"].n_unique(), first["date"].n_unique()) == (2, 6)


def test_variants_share_what_they_can_and_are_compared_in_pairs(experiment):
    assert sorted(stages_in(experiment.report.parent / "fold_1/seed_1")) == [
        "adapter/channel.safetensors",
        *(f"arms/{name}/decisions.parquet" for name in ("channel", "probe", "returns", "same")),
        "encoder/encoder.safetensors",
        "variants/returns/adapter/channel.safetensors",
    ]
    logits = {name: experiment[name].decisions["logit"] for name in ("channel", *VARIANTS)}
    assert logits["same"].equals(logits["channel"])
    assert not logits["returns"].equals(logits["channel"])
    pairs = {(pair.arm, pair.reference) for pair in experiment.differences}
    assert {("returns", "channel"), ("same", "channel"), ("same", "returns")} < pairs


@pytest.mark.parametrize("fold", [0, 1])
def test_a_folds_test_dates_reach_none_of_its_weights(experiment, market, tiny, fold):
    bars = softtape.read_bars(market)
    is_tested = pl.col("timestamp").dt.date().cast(str).is_between(*map(pl.lit, TESTED[fold]))
    shaken = pl.when(is_tested).then(1 + 0.01 * pl.int_range(pl.len()).sin()).otherwise(1)
    frame = bars.frame.with_columns(pl.col("open", "high", "low", "close") * shaken)
    changed = softtape.study(replace(bars, frame=frame), **tiny, seeds=[1])
    for before, after in zip(experiment.runs[2:], changed.runs, strict=True):
        prints = [weights_fingerprint(each.channel) for each in (before, after)]
        assert (prints[0] == prints[1]) == (after.fold <= fold)  # A later fold learns from them.
    assert changed.runs[fold].arms["probe"].earned != experiment.runs[2 + fold].arms["probe"].earned


def test_a_study_that_is_extended_killed_and_resumed_on_two_devices_ends_the_same(
    experiment, market, tiny, tmp_path, monkeypatch, capsys
):
    softtape.study(market, **tiny, out=tmp_path)
    finished = stages_in(tmp_path)
    more = [f"--{name}={json.dumps(value)}" for name, value in DESIGN.items()]
    resuming = ["study", "--out", tmp_path, "--accelerator=cpu"]
    run_until_killed("softtape_adapter.batches.AdapterDataModule.batch", 8, *resuming, *more)
    assert len(finished) < len(stages_in(tmp_path)) < len(stages_in(experiment.report.parent))

    monkeypatch.setattr(runner, "START_METHOD", "forkserver")  # It has the imports already.
    capsys.readouterr()
    run(*resuming, "--devices=2")
    assert results(tmp_path) == results(experiment.report.parent)
    assert finished.items() < stages_in(tmp_path).items()
    printed = capsys.readouterr()
    assert " left." in printed.err
    assert printed.out.splitlines()[-1] == f"Report: {tmp_path / 'report.html'}"


def test_an_audit_of_the_folder_pools_as_the_study_did(experiment, folder, capsys):
    def audited(*arguments):
        run("audit", *arguments, "--json", "--draws=100", "--cost_bps=2")
        return json.loads(capsys.readouterr().out)

    stored, found = results(folder), audited(folder)
    assert found["arms"] == stored["arms"]
    assert sorted(found["differences"], key=str) == sorted(stored["differences"], key=str)
    assert audited(folder / "arms/probe")["earned"] == stored["arms"]["probe"]["earned"]
    assert audited(folder / "fold_1")["arms"]["probe"]["earned"]["n"] == 6
    assert "chosen afterwards" in audited(folder / "arms/probe", "--score=predictive")["notes"][0]

    shutil.rmtree(folder / "fold_1/seed_1")
    assert audited(folder)["arms"]["channel"]["method"] is None


def test_inspect_finds_the_fold_of_a_date(experiment, capsys):
    row = experiment["returns"].decisions.filter(seed=1, fold=1, step=0).row(0, named=True)
    which = [f"--{name}={row[name]}" for name in ("seed", "symbol", "date", "step")]
    run("inspect", experiment.report.parent / "arms/returns", *which)
    assert f"{row['logit']:.3f}" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("flag", "words"),
    [
        ("--score=predictive", "score was 'weighted'"),
        ("--folds=3", "folds was 2"),
        ("--seeds=[1,2]", "Give --seeds [0,1,2]"),
        ("--seeds=[0,1,1]", "repeats 1"),
        ("--variants={returns: {finetune.objective: returns}}", "reported on same"),
        ("--variants={returns: {finetune.rank: 2}, same: {}}", "another name"),
        ("--variants={probe: {}}", "built-in arm"),
        ("--variants={few: {limit: 4}}", "would change the stock-days"),
        ("--variants={wide: {pretrain.hiden: 4}}", "Did you mean pretrain.hidden?"),
    ],
)
def test_what_would_spoil_a_study_is_refused_and_changes_nothing(experiment, flag, words, capsys):
    out = experiment.report.parent
    before = stages_in(out), read_document(out / "run.json", "run")
    assert words in refusal(capsys, "study", "--out", out, "--accelerator=cpu", flag)
    assert (stages_in(out), read_document(out / "run.json", "run")) == before


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"folds": 7}, "needs as many test dates"),
        ({"folds": 3, "limit": 2}, "leaves nothing to play"),
        ({"variants": {"other": {"model": "./missing"}}}, "Variant 'other'"),
    ],
)
def test_a_design_that_cannot_finish_is_refused_before_training(
    market, tiny, tmp_path, change, words
):
    with pytest.raises(softtape.SofttapeError, match=words):
        softtape.study(market, **tiny | change, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


@undrawn
def test_a_simulated_study_resumes_where_the_prices_differ_in_their_last_bit(
    tiny, tmp_path, monkeypatch
):
    settings = tiny | {"folds": 1, "simulation": {"symbols": 2, "dates": 8}, "out": tmp_path}
    first, exp = softtape.study(**settings), np.exp

    def resumed_with(error):
        with monkeypatch.context() as patch:
            patch.setattr(np, "exp", lambda values: exp(values) * (1 + error))
            return softtape.study(**settings)

    assert resumed_with(1e-15)["channel"].decisions.equals(first["channel"].decisions)
    with pytest.raises(softtape.SofttapeError, match="the simulation changed"):
        resumed_with(1e-4)
