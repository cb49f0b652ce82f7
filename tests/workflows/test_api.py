"""The workflows from Python: objects for files, no side effects, and the commands' decisions."""

import inspect
import logging
import os
import random
import warnings

import numpy as np
import polars as pl
import pytest
import torch

import softtape as st
from softtape.settings import leaves
from softtape_encoder.encoder import weights_fingerprint

pytestmark = pytest.mark.filterwarnings("ignore::softtape.SofttapeWarning")

PRETRAIN = {"hidden": 8, "expander": 16, "stock_days": 4, "steps": 6}
PRETRAIN |= {"check_every": 2}
FINETUNE = {"batch_size": 8, "steps": 6, "check_every": 2, "validation_examples": 8}
VIEW = {"interval": 40, "chart_size": 128, "accelerator": "cpu"}


def global_state():
    loggers = logging.root.manager.loggerDict.items()
    return {
        "torch": torch.get_rng_state().tolist(),
        "numpy": np.random.get_state()[1].tolist(),  # noqa: NPY002
        "python": random.getstate(),
        "dtype": torch.get_default_dtype(),
        "gradients": torch.is_grad_enabled(),
        "threads": torch.get_num_threads(),
        "deterministic": torch.are_deterministic_algorithms_enabled(),
        "levels": {name: logger.level for name, logger in loggers if getattr(logger, "level", 0)},
        "handlers": list(logging.root.handlers),
        "filters": list(warnings.filters),
        "environment": dict(os.environ),
    }


def test_three_calls_on_objects_decide_as_the_command_and_leave_no_trace(
    study, bars, tiny_folder, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    in_memory, model = st.read_bars(bars), tiny_folder("qwen3_5")
    capsys.readouterr()
    with torch.no_grad():
        before = global_state()
        encoder = st.train_encoder(in_memory, pretrain=PRETRAIN, accelerator="cpu")
        finetune = st.Finetune(**FINETUNE)
        channel = st.train_adapter(
            bars=in_memory, encoder=encoder, model=model, finetune=finetune, **VIEW
        )
        result = st.evaluate(in_memory, adapter=channel, accelerator="cpu")
        assert global_state() == before
    assert result.decisions.equals(pl.read_parquet(study / "arms/channel/decisions.parquet"))
    assert (capsys.readouterr().out, list(tmp_path.iterdir())) == ("", [])
    assert "<table" in result._repr_html_()
    assert result.verdict in repr(result)


@pytest.mark.usefixtures("brief_grounding")
def test_training_and_playing_leave_their_inputs_unchanged(study, bars, tiny_folder):
    encoder = st.load_encoder(study / "encoder")
    before, finetune = weights_fingerprint(encoder), FINETUNE | {"unfreeze_encoder": True}
    channel = st.train_adapter(
        bars, encoder=encoder, model=tiny_folder("qwen3_5"), finetune=finetune, **VIEW
    )
    assert weights_fingerprint(encoder) == before != weights_fingerprint(channel.encoder)
    assert all(weight.requires_grad for weight in encoder.parameters())


@pytest.mark.parametrize("library", ["polars", "pandas"])
def test_a_frame_of_simulated_bars_is_not_called_real_nor_its_seen_dates_played(
    study, bars, library
):
    frame = st.read_bars(bars).frame
    frame = frame.to_pandas() if library == "pandas" else frame
    result = st.evaluate(frame, rule="probe", adapter=st.load_channel(study / "adapter"))
    assert result.decisions["action"].equals(
        pl.read_parquet(study / "arms/probe/decisions.parquet")["action"]
    )
    assert "may be simulated" in " ".join(result.audit.notes)


def test_a_study_and_a_sweep_return_what_they_store(study, bars, tiny_folder):
    stages = {"pretrain": PRETRAIN, "finetune": FINETUNE, "model": tiny_folder("qwen3_5")}
    result = st.study(bars, **stages, **VIEW, mirror=1, out=study)
    assert result.report == study / "report.html"
    arms = {"probe": {"rule": "probe", "adapter": result.channel}, "up": {"rule": "last_up"}}
    swept = st.sweep(bars, arms=arms)
    assert swept.arms["probe"].predictive == result.arms["probe"].predictive
    assert set(swept.decisions["arm"]) == set(arms)


def test_a_hub_name_opens_like_a_folder(study, tmp_path, monkeypatch):
    def download(repository, name, *, subfolder, revision):
        assert (repository, revision) == ("lab/tape", "v1")
        return study / subfolder / name

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    for load, stage in ((st.load_encoder, "encoder"), (st.load_channel, "adapter")):
        fetched, local = load(f"lab/tape/{stage}", revision="v1"), load(study / stage)
        assert weights_fingerprint(fetched) == weights_fingerprint(local)
    (tmp_path / "lab").mkdir()
    with pytest.raises(st.SofttapeError, match="No encoder at lab/tape"):
        st.load_encoder("lab/tape")


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"pretrain": {"hiden": 3}}, "Did you mean pretrain.hidden"),
        ({"pretrain": {"steps": "many"}}, "pretrain.steps"),
        ({"pretrain": 3}, "takes a dict or a Pretrain"),
        ({"seed": None}, "cannot be None"),
        ({"devices": 2}, "torchrun"),
        ({"bars": object()}, "not as object"),
    ],
)
def test_a_mistake_is_a_softtape_error(bars, keywords, cause):
    with pytest.raises(st.SofttapeError, match=cause):
        st.train_encoder(**{"bars": bars} | keywords)


def test_a_file_that_the_system_refuses_is_a_softtape_error(tmp_path):
    path = tmp_path / f"{'x' * 300}.csv"
    for call in (st.read_bars, lambda bars: st.evaluate_policy(bool, bars=bars)):
        with pytest.raises(st.SofttapeError, match="too long"):
            call(path)


def test_a_policys_own_error_keeps_its_type(bars):
    def offline(day):
        raise ConnectionError("no route")

    with pytest.raises(ConnectionError, match="no route"):
        st.evaluate_policy(offline, bars=bars)


@pytest.mark.parametrize("name", [n for n in st.__all__ if inspect.isfunction(getattr(st, n))])
def test_help_explains_every_argument_and_gives_an_example(name):
    function = getattr(st, name)
    arguments = list(inspect.signature(function).parameters)
    if hasattr(function, "settings"):
        arguments += [flag.rpartition(".")[2] for flag, _ in leaves(function.settings)]
    assert [argument for argument in arguments if f"{argument}:" not in function.__doc__] == []
    assert ">>>" in function.__doc__


def test_embed_and_render_chart_take_plain_arrays(study, bars):
    panel = st.read_bars(bars).panel()
    states = st.load_encoder(study / "encoder").embed(panel.prices[:3, :50].tolist())
    pixels = st.render_chart(panel.prices[0, :50], panel.volumes[0, :50], day_minutes=240, size=64)
    assert (states.shape, pixels.shape, pixels.dtype) == ((3, 8), (64, 64, 3), np.uint8)
    with pytest.raises(st.SofttapeError, match="1 to 40 minutes"):
        st.render_chart(panel.prices[0, :50], panel.volumes[0, :50], day_minutes=40)
