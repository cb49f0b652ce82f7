"""The CUDA checks: `pytest -m gpu`. They use tiny random models, so nothing downloads."""

import polars as pl
import pytest
import torch
from polars.testing import assert_frame_equal

from softtape.llm.local.loading import load_model
from softtape.llm.local.prefix_cache import PrefixCachedLM
from softtape.llm.settings import ModelSettings
from softtape.training.logs import read_metrics
from softtape_encoder.days import Days
from tests.commands import TINY_ADAPTER, TINY_ENCODER, refusal, results, run
from tests.llm.plain import growing_prompts, plain_answer_logits
from tests.tiny import ARCHITECTURES, WIDTH

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device"),
]


@pytest.fixture
def study(tiny_folder):
    market = ["--simulation.symbols=2", "--simulation.dates=12", "--mirror=0"]
    return ["study", "--model", tiny_folder("qwen3_5"), *market, *TINY_ENCODER, *TINY_ADAPTER]


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 5e-3), (torch.bfloat16, 0.2)])
@pytest.mark.parametrize("name", ARCHITECTURES)
def test_the_fast_path_matches_plain_passes(tiny_folder, name, dtype, tolerance):
    model = load_model(
        ModelSettings(model=str(tiny_folder(name))), device=torch.device("cuda"), dtype=dtype
    )
    torch.manual_seed(0)
    tokens = (0.2 * torch.randn(3, 2, WIDTH)).cuda().requires_grad_()
    prompts = growing_prompts(3, picture=name != "llama", tokens=True)
    fast, plain = (
        PrefixCachedLM(model).logits(prompts, tokens),
        plain_answer_logits(model, model.network, prompts, tokens),
    )
    slopes = [torch.autograd.grad(logits.sum(), tokens)[0] for logits in (fast, plain)]
    assert fast.dtype == torch.float32
    assert (fast - plain).norm() < tolerance * plain.norm()
    assert (slopes[0] - slopes[1]).norm() < tolerance * slopes[1].norm()


def test_float32_on_the_gpu_follows_the_cpu(study, tmp_path):
    for device in ("cpu", "cuda"):
        run(*study, "--accelerator", device, "--precision=float32", "--out", tmp_path / device)
    for stage in ("encoder", "adapter"):
        losses = [
            read_metrics(tmp_path / device / stage).select("train/loss")
            for device in ("cpu", "cuda")
        ]
        assert_frame_equal(*losses, rel_tol=0.02)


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


def test_a_lack_of_gpu_memory_gets_advice_and_training_resumes(
    study, tmp_path, monkeypatch, capsys
):
    run(*study, "--out", tmp_path / "unbroken")
    original, calls = Days.batch, iter(range(4 + 3))

    def greedy(*args, **kwargs):
        if next(calls, None) is None:
            torch.empty(2**46, device="cuda")
        return original(*args, **kwargs)

    with monkeypatch.context() as patch:
        patch.setattr(Days, "batch", greedy)
        assert "Out of memory" in refusal(capsys, *study, "--out", tmp_path / "resumed")
    run(*study, "--out", tmp_path / "resumed")
    curves = [read_metrics(tmp_path / name / "encoder") for name in ("unbroken", "resumed")]
    assert_frame_equal(*curves, rel_tol=1e-3)
