"""What is saved can be shared, replaces nothing unasked, and says what went wrong."""

import errno
import json
import os
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch
from huggingface_hub import ModelCard
from safetensors import safe_open
from safetensors.numpy import load_file
from safetensors.torch import save_file

import softtape as st
from tests.commands import TINY_ENCODER, refusal, run, run_until_killed
from tests.workflows.test_api import FINETUNE

pytestmark = pytest.mark.filterwarnings("ignore::softtape.SofttapeWarning")

STORED = Path(__file__).parents[1] / "stored"


def holds_a_day(arrays, panel):
    """Whether any axis of any array follows a stock-day's closes, returns or volumes."""
    series = np.concatenate([panel.prices[..., 3], panel.volumes])
    series = np.concatenate([series[:, :30], np.diff(series)[:, :30]])
    for array in arrays:
        for axis in np.flatnonzero(np.array(array.shape) >= 30):
            rows = np.moveaxis(array, axis, -1)[..., :30].reshape(-1, 30).astype(float)
            rows = rows[rows.std(axis=1) > 0]
            if len(rows) and (np.corrcoef(rows, series)[: len(rows), len(rows) :] > 0.999).any():
                return True
    return False


@pytest.mark.parametrize("source", ["new", "with a chart", "v1/channel", "v2"])
def test_no_saved_file_holds_training_bars_or_a_local_path(
    source, study, bars, tiny_folder, tmp_path
):
    trained_on, model = bars, tiny_folder("qwen3_5")
    if source == "new":
        channel = st.load_channel(study / "adapter")
    elif source == "with a chart":
        (tmp_path / "words.txt").write_text("up\ndown\n")
        finetune = FINETUNE | {"steps": 1, "words": tmp_path / "words.txt"}
        view = {"see": "both", "interval": 80, "chart_size": 128, "model": model}
        channel = st.train_adapter(bars, encoder=study / "encoder", finetune=finetune, **view)
    else:
        trained_on, channel = STORED / "v1/bars.parquet", st.load_channel(STORED / source)
        earlier = load_file(STORED / source / "channel.safetensors").values()
        assert holds_a_day(earlier, st.read_bars(trained_on).panel())  # So the search can find.
    channel.save(tmp_path / "channel")
    channel.encoder.save(tmp_path / "encoder")
    files = [*tmp_path.glob("channel/*"), *tmp_path.glob("encoder/*")]
    assert len(files) == 6
    for file in files:
        assert str(model.parent).encode() not in file.read_bytes()
        if file.suffix == ".safetensors":
            assert not holds_a_day(load_file(file).values(), st.read_bars(trained_on).panel())
        else:
            assert file.stat().st_size < 8000  # too small for one day's bars


def test_no_result_or_report_holds_the_models_path(study, tiny_folder):
    shared = [study / "report.html", study / "results.json", *study.glob("tables/*")]
    shared += [*study.glob("arms/*/*.parquet"), *study.glob("adapter/*.*")]
    home = str(tiny_folder("qwen3_5").parent).encode()
    assert [file.name for file in shared if home in file.read_bytes()] == []


def test_elsewhere_a_channel_asks_where_its_local_model_is(
    study, bars, tiny_folder, tmp_path, monkeypatch
):
    day = st.read_bars(bars).panel().prices[0, :80]
    here = st.load_channel(study / "adapter")
    assert here.model == str(tiny_folder("qwen3_5"))
    monkeypatch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", str(tmp_path))
    there = st.load_channel(study / "adapter")
    with pytest.raises(st.SofttapeError, match=r"in a folder, \./qwen3_5\d*, which is not here"):
        st.evaluate(bars, adapter=there)
    assert there.load_model(tiny_folder("qwen3_5")).decide(day) == here.decide(day)


def test_the_card_the_config_and_the_repr_say_what_it_is(tmp_path):
    channel = st.load_channel(STORED / "v1/channel")
    channel.save(tmp_path)
    card, model = ModelCard.load(tmp_path / "README.md"), "HuggingFaceTB/SmolLM2-135M-Instruct"
    assert (card.data.library_name, card.data.base_model) == ("softtape", model)
    for text in (card.text, repr(channel)):
        assert all(part in text for part in (model, "30 minutes", "2016-01-04 to 2016-01-08"))
    assert "2016-01-04 to 2016-01-08" in repr(channel.encoder)
    with safe_open(tmp_path / "channel.safetensors", "numpy") as file:
        header = json.loads(file.metadata()["softtape"])
    assert json.loads((tmp_path / "config.json").read_text()) == header


@pytest.mark.parametrize("load", [st.load_channel, st.load_encoder])
def test_saving_replaces_nothing_unless_told_to(study, tmp_path, load):
    kind = load.__name__.removeprefix("load_")
    first, second = load(study / ("adapter" if kind == "channel" else kind)), load(STORED / "v2")

    def contents(folder):
        return {file.name: file.read_bytes() for file in folder.iterdir()}

    for name in (f"{kind}.safetensors", "README.md", "config.json"):
        (tmp_path / name).mkdir()
        (tmp_path / name / name).write_text("mine")
        with pytest.raises(st.SofttapeError, match=f"{name} exists.*overwrite=True"):
            first.save(tmp_path / name)
        assert contents(tmp_path / name) == {name: b"mine"}

    first.save(tmp_path / "out")
    with (tmp_path / "out/README.md").open("a") as card:
        card.write("Our own results.")
    saved = contents(tmp_path / "out")
    first.save(tmp_path / "out")
    with pytest.raises(st.SofttapeError, match="holds something else"):
        second.save(tmp_path / "out")
    assert contents(tmp_path / "out") == saved
    second.save(tmp_path / "out", overwrite=True)
    assert repr(load(tmp_path / "out")) == repr(second)


@pytest.fixture(scope="module")
def stopped(bars, tmp_path_factory):
    """The flags of a pretraining run, and its folder after it was killed."""
    flags, out = (
        ["train", "encoder", "--bars", bars, *TINY_ENCODER],
        tmp_path_factory.mktemp("half"),
    )
    run_until_killed("softtape_encoder.batches.EncoderDataModule.batch", 4, *flags, "--out", out)
    return flags, out


def test_a_resumed_run_keeps_a_users_metrics_csv(stopped, tmp_path, capsys):
    flags, out = stopped[0], shutil.copytree(stopped[1], tmp_path / "out")
    mine = pl.read_csv(out / "metrics.csv").with_columns(remark=pl.lit("mine")).write_csv()
    (out / "metrics.csv").write_text(mine)
    assert "metrics.csv is not a file that softtape wrote" in refusal(capsys, *flags, "--out", out)
    assert (out / "metrics.csv").read_text() == mine
    (out / "metrics.csv").unlink()
    run(*flags, "--out", out)
    assert pl.read_csv(out / "metrics.csv")["step"].to_list() == [1, 2, 3, 4, 5, 6]


@pytest.mark.parametrize("share", [0, 0.001, 0.1, 0.5, 0.99])
def test_a_checkpoint_that_was_cut_short_is_named(stopped, tmp_path, capsys, share):
    flags, out = stopped[0], shutil.copytree(stopped[1], tmp_path / "out")
    os.truncate(out / "checkpoint.pt", int(share * (out / "checkpoint.pt").stat().st_size))
    assert "checkpoint.pt is damaged. Delete it" in refusal(capsys, *flags, "--out", out)


@pytest.mark.parametrize("name", ["checkpoint.pt", "encoder.safetensors", "bars.parquet"])
def test_a_full_disk_is_named_and_the_same_command_goes_on(
    stopped, tmp_path, monkeypatch, capsys, name
):
    flags, out = stopped[0], shutil.copytree(stopped[1], tmp_path / "out")
    command = [*flags, "--out", out]
    if name == "bars.parquet":
        command = ["simulate", "--dates=2", "--out", out / name]
    sync = os.fsync

    def full(descriptor):
        if any(out.glob(f".partial-*{name}")):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        sync(descriptor)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        assert f"no room to write {out / name}: the disk" in refusal(capsys, *command)
    run(*command)


@pytest.mark.parametrize(("is_ours", "cause"), [(False, "did not write"), (True, "to bfloat16")])
def test_a_bfloat16_file_given_as_an_encoder_is_named(study, tmp_path, is_ours, cause):
    with safe_open(study / "encoder/encoder.safetensors", "torch") as file:
        halves = {name: weight.bfloat16() for name, weight in file.get_tensors().items()}
        save_file(halves, tmp_path / "model.safetensors", file.metadata() if is_ours else None)
    with pytest.raises(st.SofttapeError, match=cause):
        st.load_encoder(tmp_path / "model.safetensors")


def test_a_scorecard_refuses_another_runs_folder_before_its_work(
    study, bars, tmp_path, monkeypatch
):
    st.scorecard(bars, encoder=study / "encoder", draws=100, out=tmp_path)
    other = st.load_encoder(study / "encoder")
    torch.nn.init.zeros_(other.network.bias_hh_l0)
    monkeypatch.setattr("softtape.workflows.scorecards.probe_encoders", None)
    with pytest.raises(st.SofttapeError, match="the encoders changed"):
        st.scorecard(bars, encoder=other, draws=100, out=tmp_path)
