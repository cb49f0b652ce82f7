import json
import signal

import polars as pl
import pytest
import torch
from safetensors.numpy import load_file

import softtape
from softtape.cli import main
from softtape.curves import read_metrics
from tests.commands import TINY_ENCODER, refusal, run

pytestmark = pytest.mark.usefixtures("brief_grounding")


def checkpoint(folder):
    return torch.load(folder / "checkpoint.pt", weights_only=True)


@pytest.mark.parametrize("see", ["none", "both"])
def test_training_moves_the_adapter_and_never_the_model(
    train_adapter, tiny_model, tmp_path, monkeypatch, see
):
    model = tiny_model("idefics3")
    before = {name: weight.clone() for name, weight in model.network.state_dict().items()}
    monkeypatch.setattr("softtape.stages.training.shared_model", lambda *args, **kwargs: model)
    flags = ["--see", see, "--finetune.objective=probe_then_returns"]
    run(*train_adapter(tmp_path, "idefics3"), *flags)
    torch.testing.assert_close(model.network.state_dict(), before, atol=0, rtol=0)
    assert all(weight.grad is None for weight in model.network.parameters())
    saved = checkpoint(tmp_path)["state_dict"]
    assert saved["channel.adapter.up.weight"].abs().max() > 0
    assert {name.split(".")[1] for name in saved} == {"encoder", "adapter", "probe"}


@pytest.mark.parametrize("unfrozen", [False, True])
def test_the_encoder_trains_only_when_unfrozen(train_adapter, study, tmp_path, unfrozen):
    run(*train_adapter(tmp_path), *["--finetune.unfreeze_encoder"] * unfrozen)
    before = load_file(study / "encoder/encoder.safetensors")["network.weight_hh_l0"]
    after = load_file(tmp_path / "channel.safetensors")["encoder.network.weight_hh_l0"]
    assert (before != after).any() == unfrozen


@pytest.mark.parametrize("method", ["words", "lora", "static"])
def test_saving_memory_changes_no_gradient(train_adapter, tmp_path, method):
    common = [f"--finetune.method={method}", "--steps=2"]
    run(*train_adapter(tmp_path / "plain"), *common)
    run(
        *train_adapter(tmp_path / "lean"),
        *common,
        "--finetune.micro_batch=1",
        "--finetune.activation_checkpointing",
        "--workers=1",
    )
    plain, lean = (
        read_metrics(tmp_path / name)["train/gradient_norm"] for name in ("plain", "lean")
    )
    assert plain.min() > 0
    assert lean.to_list() == pytest.approx(plain.to_list(), rel=1e-2)


@pytest.mark.parametrize("method", ["words", "lora", "static"])
def test_bfloat16_stays_near_float32_and_is_the_same_model(
    train_adapter, tiny_model, tmp_path, method
):
    for precision in ("float32", "bfloat16"):
        flags = [
            f"--finetune.method={method}",
            "--see=both",
            "--steps=2",
            f"--precision={precision}",
        ]
        run(*train_adapter(tmp_path / precision), *flags)
    full, half = (
        read_metrics(tmp_path / name)["train/loss"][0] for name in ("float32", "bfloat16")
    )
    assert half != full
    assert half == pytest.approx(full, rel=0.1)
    trained = softtape.load_channel(tmp_path / "bfloat16").config.model
    assert trained == tiny_model("qwen3_5").identity


def test_the_paper_configs_run_on_a_tiny_qwen(bars, tiny_folder, tmp_path):
    common = ["--config=paper", "--bars", bars, "--steps=2", "--accelerator=cpu"]
    run("train", "encoder", *common, "--pretrain.batch_size=8", "--out", tmp_path / "encoder")
    tiny = ["--model", tiny_folder("qwen3_5"), "--finetune.validation_examples=16"]
    run(
        "train",
        "adapter",
        *common,
        *tiny,
        "--encoder",
        tmp_path / "encoder",
        "--out",
        tmp_path / "adapter",
    )
    shapes = {
        name: array.shape
        for name, array in load_file(tmp_path / "adapter/channel.safetensors").items()
    }
    assert shapes["encoder.network.weight_hh_l1"] == (3 * 256, 256)
    assert (shapes["adapter.down.weight"], shapes["adapter.up.weight"]) == ((64, 256), (2 * 92, 64))


def test_training_stops_early_keeps_the_best_and_stays_stopped(
    train_adapter, tmp_path, monkeypatch
):
    weights = {}

    def validate(self, *_):
        weights[self.global_step] = self.channel.adapter.up.weight.detach().clone()
        self.log("validation/loss", abs(self.global_step - 4.0), batch_size=1)
        self.log("validation/agreement_with_probe", 0.5, batch_size=1)

    monkeypatch.setattr(softtape.AdapterModule, "validation_step", validate)
    for _ in range(2):
        (tmp_path / "channel.safetensors").unlink(missing_ok=True)
        run(
            *train_adapter(tmp_path),
            "--steps=20",
            "--finetune.patience=2",
            "--finetune.signed=false",
        )
        assert list(weights) == [2, 4, 6, 8]
        assert (
            load_file(tmp_path / "channel.safetensors")["adapter.up.weight"] == weights[4].numpy()
        ).all()


@pytest.mark.parametrize("trouble", ["not finite", "Out of memory"])
def test_trouble_stops_with_advice_and_keeps_the_last_good_checkpoint(
    train_adapter, study, tmp_path, monkeypatch, capsys, trouble
):
    sound = softtape.AdapterDataModule.batch

    def batch(self, step):
        examples = sound(self, step)
        if step == 3 and trouble == "Out of memory":
            torch.empty(2**60, dtype=torch.uint8)
        if step == 3:
            examples.states.fill_(torch.nan)
        return examples

    with monkeypatch.context() as patch:
        patch.setattr(softtape.AdapterDataModule, "batch", batch)
        message = refusal(capsys, *train_adapter(tmp_path))
    assert trouble in message
    assert "Lower" in message
    assert checkpoint(tmp_path)["global_step"] == 2
    run(*train_adapter(tmp_path))
    assert read_metrics(tmp_path).equals(read_metrics(study / "adapter"))


def test_sigterm_is_not_taken_for_success(train_adapter, tmp_path, monkeypatch):
    sound = softtape.AdapterDataModule.batch

    def batch(self, step):
        if step == 2:
            signal.raise_signal(signal.SIGTERM)
        return sound(self, step)

    monkeypatch.setattr(softtape.AdapterDataModule, "batch", batch)
    previous = signal.signal(signal.SIGTERM, lambda *_: None)
    assert main(list(map(str, train_adapter(tmp_path)))) == 130
    signal.signal(signal.SIGTERM, previous)
    assert checkpoint(tmp_path)["global_step"] == 2


def test_a_collapse_is_named(bars, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(
        torch.nn.GRU,
        "forward",
        lambda gru, x, carried=None: (
            states := 0 * gru.bias_hh_l0[:8] + 0 * x[..., :1],
            states[None, :, -1],
        ),
    )
    assert "collapsed" in refusal(
        capsys, "train", "encoder", "--bars", bars, *TINY_ENCODER, "--out", tmp_path
    )


def test_an_offline_wandb_run_holds_the_curves_words_and_charts(
    train_adapter, tmp_path, monkeypatch
):
    for name in ("WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    run(*train_adapter(tmp_path / "out"), "--wandb=offline")
    (folder,) = (tmp_path / "out/wandb").glob("offline-run-*")
    log = next(folder.glob("*.wandb")).read_bytes()
    last = read_metrics(tmp_path / "out").row(-1, named=True)
    for name in ("train/loss", "validation/loss", "validation/exposure"):
        assert name.encode() in log
        assert f"{last[name]}"[:8].encode() in log
    assert len(list(folder.glob("files/media/images/*.png"))) == 4
    table = json.loads(next(folder.glob("files/media/table/word_weights*")).read_text())
    assert pl.DataFrame(table["data"], table["columns"], orient="row")[
        "token 1"
    ].sum() == pytest.approx(1)


def test_wandb_is_not_touched_unasked_nor_without_a_key(
    train_adapter, study, tmp_path, monkeypatch, capsys
):
    assert not list(study.rglob("wandb"))
    monkeypatch.delenv("WANDB_API_KEY", raising=False)
    monkeypatch.setenv("WANDB_BASE_URL", "http://127.0.0.1:9")
    monkeypatch.setenv("NETRC", str(tmp_path / "none"))
    assert "needs a key" in refusal(capsys, *train_adapter(tmp_path / "out"), "--wandb=online")
