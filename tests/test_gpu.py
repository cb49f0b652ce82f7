"""The GPU checks: `pytest -m gpu`. They use tiny random models, so nothing downloads."""

import socket
from contextlib import ExitStack

import polars as pl
import pytest
import torch
from lightning.pytorch import Callback, Trainer
from polars.testing import assert_frame_equal
from torch.overrides import TorchFunctionMode

import softtape
from benchmarks import gpu as benchmark
from softtape.curves import read_metrics
from softtape.llm.local.checks import check_gradients
from softtape.llm.local.prefix_cache import PrefixCachedLM
from softtape.llm.prompt import Sampling
from softtape.runtime import Hardware, Runtime
from softtape.trainer import fit
from tests.commands import TINY_ADAPTER, TINY_ENCODER, refusal, results, run
from tests.families import FAMILIES, WITH_EXPERTS
from tests.llm.plain import growing_prompts, load, plain_answer_logits, soft
from tests.markets import market
from tests.tiny import ARCHITECTURES

pytestmark = pytest.mark.gpu
cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
two_gpus = pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two CUDA devices")
mps = pytest.mark.skipif(not torch.backends.mps.is_available(), reason="needs an Apple GPU")
GPU = torch.device("cuda")


@pytest.fixture(autouse=True)
def _brief(brief_grounding, monkeypatch):
    """Writing a report's files needs no device."""
    monkeypatch.setattr("softtape.report.page.write_report", lambda page, out: None)


@pytest.fixture
def study(tiny_folder):
    market = ["--simulation.symbols=2", "--simulation.dates=12", "--mirror=0", "--limit=3"]
    brief = [*TINY_ENCODER, *TINY_ADAPTER, "--finetune.steps=2", "--interval=80"]
    return ["study", "--model", tiny_folder("idefics3"), *market, *brief]


@cuda
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 5e-3), (torch.bfloat16, 0.2)])
@pytest.mark.parametrize("name", [*ARCHITECTURES, *FAMILIES])
def test_the_fast_path_matches_plain_passes(tiny_folder, name, dtype, tolerance):
    model = load(tiny_folder(name), device=GPU, dtype=dtype)
    tokens = soft().to(GPU).requires_grad_()
    assert model.has_fast_path
    check_gradients(model)
    if dtype == torch.bfloat16 and name in WITH_EXPERTS:
        return  # Rounding may send a token to other experts on the two paths.
    prompts = growing_prompts(3, picture=model.chat.vision is not None, tokens=True)
    fast, plain = (
        PrefixCachedLM(model).logits(prompts, tokens),
        plain_answer_logits(model, model.network, prompts, tokens),
    )
    slopes = [torch.autograd.grad(logits.sum(), tokens)[0] for logits in (fast, plain)]
    assert fast.dtype == torch.float32
    assert (fast - plain).norm() < tolerance * plain.norm()
    assert (slopes[0] - slopes[1]).norm() < tolerance * slopes[1].norm()


@cuda
def test_a_folder_loads_with_the_network_off(tiny_folder, monkeypatch):
    folder = tiny_folder("qwen3_5")
    monkeypatch.setattr(socket, "getaddrinfo", None)
    monkeypatch.setattr(socket.socket, "connect", None)
    assert PrefixCachedLM(load(folder, device=GPU)).decide(growing_prompts(1))[0].logit


@cuda
def test_random_weights_are_those_of_the_cpu(tiny_folder):
    on_gpu = load(tiny_folder("qwen3_5"), random=True, device=GPU, dtype=torch.bfloat16)
    assert on_gpu.identity == load(tiny_folder("qwen3_5"), random=True).identity


@cuda
@pytest.mark.parametrize("stage", ["days", "windows", "adapter", "adapter and encoder"])
def test_a_whole_step_never_waits_for_the_gpu(tiny_folder, stage):
    """From drawing the batch to the optimiser's update."""
    pretrain = {"recipe": stage if stage in ("days", "windows") else "days", "hidden": 8}
    data = softtape.EncoderDataModule(market(2, 12), pretrain=pretrain)
    module = softtape.EncoderModule(data)
    if stage.startswith("adapter"):
        finetune = {"batch_size": 8, "micro_batch": 4, "unfreeze_encoder": stage != "adapter"}
        data = softtape.AdapterDataModule(market(2, 12), encoder=module.encoder, finetune=finetune)
        module = softtape.AdapterModule(data, tiny_folder("llama"), accelerator="cuda")

    class Watch(Callback):
        def on_train_batch_end(self, trainer, *_):
            torch.cuda.set_sync_debug_mode("error" if trainer.global_step < 4 else "default")

    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = Trainer(accelerator="cuda", devices=1, max_steps=4, callbacks=[Watch()], **quiet)
    try:
        trainer.fit(module, data)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert trainer.global_step == 4


@cuda
@pytest.mark.parametrize("recipe", ["days", "windows"])
def test_under_fit_a_step_of_pretraining_neither_waits_nor_sends_features(tmp_path, recipe):
    """With the paper's batch, and with the clipping, the curves and any workers of `fit`."""
    sizes = {"days": {}, "windows": {"batch_size": 1024, "window": 4}}[recipe]
    pretrain = {"hidden": 4, "expander": 4, "steps": 6, **sizes}
    data = softtape.EncoderDataModule(market(2, 12), pretrain=pretrain, workers=1)
    sent = []

    class Sending(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            result = function(*args, **(kwargs or {}))
            if function is torch.Tensor.to and result.is_cuda and args[0].is_cpu:
                sent.append(result.nbytes)
            return result

    class Watch(Callback):
        def on_train_batch_end(self, trainer, *_):
            if trainer.global_step == 1:
                watching.enter_context(Sending())
                watching.callback(torch.cuda.set_sync_debug_mode, "default")
                torch.cuda.set_sync_debug_mode("error")
            elif trainer.global_step == 5:  # The last step reads the curves.
                watching.close()

    runtime, more = Runtime(Hardware(accelerator="cuda")), {"folder": tmp_path, "description": ""}
    module = softtape.EncoderModule(data)
    with ExitStack() as watching:
        more |= {"autocast": not module.recipe.needs_float32, "callbacks": [Watch()]}
        fit(module, data, steps=6, check_every=6, runtime=runtime, **more)
    assert 0 < sum(sent) / 4 < 50_000


@cuda
def test_features_that_do_not_fit_stream_and_train_alike(monkeypatch):
    bars, curves = softtape.simulate(symbols=2, dates=12), []
    for share, workers in ((0.25, 0), (0, 0), (0, 1)):
        monkeypatch.setattr("softtape_encoder.batches.HELD_SHARE", share)
        pretrain = {"hidden": 4, "window": 8, "batch_size": 16, "steps": 3}
        curves.append(softtape.train_encoder(bars, pretrain=pretrain, workers=workers).metrics)
    assert_frame_equal(curves[0], curves[1], rel_tol=1e-3)
    assert_frame_equal(curves[0], curves[2], rel_tol=1e-3)


@cuda
def test_a_users_recurrent_encoder_gives_gradients_in_eval_mode_without_dropout():
    class Own(torch.nn.GRU):
        def forward(self, prices):
            return super().forward(prices)[0][:, -1]

    module, days = Own(4, 3, 2, batch_first=True, dropout=0.5).eval(), market(2, 2).prices[:, :9]
    expected = module(torch.tensor(days / days[:, :1, :1]).float())
    states = softtape.load_encoder(module).to(GPU)(days)
    states.sum().backward()
    torch.testing.assert_close(states.cpu(), expected, atol=1e-2, rtol=0)
    assert module.weight_hh_l0.grad.any()
    assert (module.training, module.dropout) == (False, 0.5)


@cuda
def test_a_channel_gives_tokens_and_gradients_on_the_gpu(study, tmp_path):
    run(*study, "--accelerator=cpu", "--out", tmp_path)
    channel, days = softtape.load_channel(tmp_path / "adapter"), market(2, 2).prices[:, :80]
    expected = channel.word_weights(days)
    tokens = channel.to(GPU)(torch.tensor(days, device=GPU))
    tokens.embeddings.square().sum().backward()
    assert channel.encoder.network.weight_hh_l0.grad.is_cuda
    torch.testing.assert_close(tokens.word_weights.cpu(), expected, atol=1e-2, rtol=0)
    assert channel.to(torch.bfloat16).decide(days[0]).action in (0, 1)
    narrow = channel.soft_tokens(torch.tensor(days, device=GPU))
    torch.testing.assert_close(narrow.float().cpu(), tokens.embeddings.cpu(), atol=5e-2, rtol=0)


@cuda
def test_charts_and_notes_are_those_of_the_cpu(tiny_folder):
    prompts, sampling = (
        growing_prompts(2, picture=True),
        Sampling(temperature=0.7, top_p=0.9, seeds=[1, 2, 3]),
    )
    made = [load(tiny_folder("qwen3_5"), device=device) for device in (GPU, torch.device("cpu"))]
    pixels = [
        model.chat.vision.inputs([prompts[0].picture.pixels])["pixel_values"] for model in made
    ]
    assert pixels[0].is_cuda
    assert torch.equal(pixels[0].cpu(), pixels[1])
    notes = [
        PrefixCachedLM(model).write(prompts, max_tokens=3, sampling=sampling) for model in made
    ]
    assert notes[0] == notes[1]


@cuda
@pytest.mark.parametrize("bits", ["4bit", "8bit"])
def test_a_quantized_model_passes_the_check_and_trains(study, tiny_folder, tmp_path, bits):
    pytest.importorskip("bitsandbytes", reason="needs the quantize extra")
    flags = [*study[1:], "--model", tiny_folder("qwen3_5"), "--quantize", bits]
    run("check", *flags)
    run("study", *flags, "--out", tmp_path)
    assert read_metrics(tmp_path / "adapter")["train/gradient_norm"].min() > 0


@two_gpus
def test_a_model_on_two_gpus_gives_the_answers_of_one(tiny_folder, study, tmp_path):
    spread = dict.fromkeys(["model.embed_tokens", "model.rotary_emb", "model.layers.0"], 0)
    spread |= dict.fromkeys(["model.layers.1", "model.norm", "lm_head"], 1)
    found = []
    for device_map in (None, spread):
        model = load(tiny_folder("llama"), device=GPU, device_map=device_map)
        tokens = soft().to(GPU).requires_grad_()
        logits = PrefixCachedLM(model).logits(growing_prompts(3, tokens=True), tokens)
        found.append((logits, *torch.autograd.grad(logits.sum(), tokens)))
    torch.testing.assert_close(*found, atol=1e-4, rtol=1e-3)
    run(*study, "--model", tiny_folder("llama"), "--device_map=auto", "--out", tmp_path)


@cuda
def test_the_benchmark_runs(capsys):
    benchmark.main(["--tiny"])
    assert "decisions on chart" in capsys.readouterr().out


@pytest.mark.parametrize("gpu", [pytest.param("cuda", marks=cuda), pytest.param("mps", marks=mps)])
def test_float32_on_the_gpu_follows_the_cpu(study, tmp_path, gpu):
    for device in ("cpu", gpu):
        run(*study, "--accelerator", device, "--precision=float32", "--out", tmp_path / device)
    for stage in ("encoder", "adapter"):
        losses = [
            read_metrics(tmp_path / device / stage).select("train/loss") for device in ("cpu", gpu)
        ]
        assert_frame_equal(*losses, rel_tol=0.02)


@cuda
def test_mixed_precision_runs_every_control_and_switch(study, tmp_path):
    lean = ["--finetune.micro_batch=4", "--finetune.activation_checkpointing", "--peft_steps=2"]
    run(study[0], "--config=controls", *study[1:], *lean, "--out", tmp_path / "study")
    assert all(
        arm["flow"]["failed_decisions"] == 0 for arm in results(tmp_path / "study")["arms"].values()
    )
    run(
        *study,
        "--see=both",
        "--finetune.unfreeze_encoder",
        "--workers=1",
        "--out",
        tmp_path / "both",
    )
    run("simulate", "--out", tmp_path / "bars.parquet", "--symbols=2", "--dates=12")
    playing = ["eval", "--bars", tmp_path / "bars.parquet", "--adapter", tmp_path / "both/adapter"]
    for device in ("cuda", "cpu"):  # a channel from bfloat16 on a GPU knows its model on a CPU
        run(
            *playing,
            "--notes=1",
            "--decoding=sampled",
            "--accelerator",
            device,
            "--out",
            tmp_path / device,
        )
        assert pl.read_parquet(tmp_path / device / "decisions.parquet")["p_long"].is_finite().all()


@cuda
def test_a_lack_of_gpu_memory_gets_advice_and_training_resumes(
    study, tmp_path, monkeypatch, capsys
):
    run(*study, "--out", tmp_path / "unbroken")
    original, calls = softtape.EncoderDataModule.batch, iter(range(3))

    def greedy(*args, **kwargs):
        if next(calls, None) is None:
            torch.empty(2**46, device="cuda")
        return original(*args, **kwargs)

    with monkeypatch.context() as patch:
        patch.setattr(softtape.EncoderDataModule, "batch", greedy)
        assert "Out of memory" in refusal(capsys, *study, "--out", tmp_path / "resumed")
    run(*study, "--out", tmp_path / "resumed")
    curves = [read_metrics(tmp_path / name / "encoder") for name in ("unbroken", "resumed")]
    assert_frame_equal(*curves, rel_tol=1e-3)
