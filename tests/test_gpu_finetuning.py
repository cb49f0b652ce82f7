"""Fine-tuning and playing on a GPU: no waiting, and micro-batches that fit its memory."""

import polars as pl
import pytest
import torch
from lightning.pytorch import Callback, Trainer

import softtape
from softtape.llm.local.checks import TRIAL, trial_tokens
from softtape.llm.local.loading import load_model
from softtape.llm.local.prefix_cache import PrefixCachedLM
from softtape.llm.settings import ModelSettings
from softtape_adapter.micro_batches import MicroBatches
from softtape_adapter.tasks import DecisionTask
from tests.commands import run
from tests.markets import market

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device"),
]
GPU = torch.device("cuda")
ENGLISH = {"signed": True, "questions": 1, "instructions": 1}
PLAIN = {"grounding": 0, "layout": "question"}  # as in the paper's preset


def new_module(folder, see, **finetune):
    view = {"see": see, "interval": 60, "chart_size": 128}
    finetune = {"batch_size": 8, "probe_examples": 64} | finetune
    data = softtape.AdapterDataModule(
        market(4, 12), encoder=lambda prices: prices[:, -1], finetune=finetune, **view
    )
    return softtape.AdapterModule(data, folder, accelerator="cuda", precision="float32"), data


def leave_free(monkeypatch, size):
    """Have the GPU say that only `size` bytes are free, beyond what is in use now."""
    torch.cuda.empty_cache()
    limit = torch.cuda.memory_allocated() + size
    monkeypatch.setattr(
        torch.cuda, "mem_get_info", lambda *_: (limit - torch.cuda.memory_reserved(), limit)
    )


def with_peak(work):
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    return work(), torch.cuda.max_memory_allocated() - before


@pytest.mark.parametrize(
    ("name", "see", "finetune"),
    [
        ("llama", "none", ENGLISH),
        ("qwen3_5", "none", ENGLISH),
        ("qwen3_5", "both", PLAIN),
        ("qwen3_5", "text", PLAIN | {"method": "lora", "micro_batch": 4}),
    ],
)
def test_a_whole_step_never_waits_for_the_gpu(tiny_folder, name, see, finetune):
    """From drawing the batch to the optimiser's update, with wordings that are new each step."""
    module, data = new_module(tiny_folder(name), see, **finetune)
    drawn_on = []

    class Watch(Callback):
        def on_train_batch_end(self, trainer, *_):
            torch.cuda.set_sync_debug_mode("error" if trainer.global_step < 3 else "default")
            batch = data.batch(0)
            drawn_on.extend(each.device.type for each in (batch.states, *batch.facts.values()))

    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = Trainer(
        accelerator="cuda",
        devices=1,
        max_steps=3,
        limit_val_batches=0,
        callbacks=[Watch()],
        **quiet,
    )
    try:
        trainer.fit(module, data)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert trainer.global_step == 3
    assert set(drawn_on) == {"cuda"}


@pytest.mark.parametrize(
    ("see", "method"), [("none", "words"), ("both", "words"), ("text", "lora")]
)
def test_a_step_fits_the_free_memory_and_keeps_its_gradient(tiny_folder, monkeypatch, see, method):
    module, data = new_module(tiny_folder("qwen3_5"), see, **PLAIN, method=method)
    module.to(GPU)
    trained = [*(module.channel.adapter or module.channel.peft_weights).parameters()]
    for weight in trained:
        torch.nn.init.normal_(weight, std=0.1)
    batch = data.longest_batch().to(GPU)

    def gradients():
        return torch.autograd.grad(module(batch, [DecisionTask()])["loss"], trained)

    gradients()  # so that the libraries have their workspaces
    whole, needed = with_peak(gradients)
    leave_free(monkeypatch, needed / 2)
    in_parts, peak = with_peak(gradients)
    assert peak < needed / 2
    torch.testing.assert_close(in_parts, whole, atol=1e-4, rtol=1e-2)


@pytest.mark.parametrize(
    ("micro_batch", "free", "sizes", "recomputes"),
    [(None, 2**30, [8], False), (None, 2**10, [1] * 8, True), (5, 2**10, [5, 3], False)],
)
def test_layers_are_recomputed_only_for_lack_of_memory_and_a_given_size_wins(
    tiny_folder, monkeypatch, micro_batch, free, sizes, recomputes
):
    model = load_model(ModelSettings(model=str(tiny_folder("llama"))), device=GPU)
    leave_free(monkeypatch, free)
    cut = MicroBatches(model, softtape.Finetune(micro_batch=micro_batch))
    parts = cut([TRIAL] * 8, trial_tokens(model, 8))
    assert [(len(part.rows), part.recomputes) for part in parts] == [(n, recomputes) for n in sizes]


def test_a_rollout_takes_the_stock_days_that_fit_unless_it_is_told(
    tiny_folder, tmp_path, monkeypatch
):
    bars, sizes, decide = tmp_path / "bars.parquet", [], PrefixCachedLM.decide
    run("simulate", "--out", bars, "--symbols=3", "--dates=4")
    flags = ["--model", tiny_folder("qwen3_5"), "--see=text", "--interval=80", "--reading=0"]

    def play(name, *more):
        sizes.clear()
        run("eval", "--bars", bars, *flags, "--precision=float32", "--out", tmp_path / name, *more)
        return pl.read_parquet(tmp_path / name / "decisions.parquet")["logit"].to_list()

    def counted(self, prompts, **more):
        sizes.append(len(prompts))
        return decide(self, prompts, **more)

    monkeypatch.setattr(PrefixCachedLM, "decide", counted)
    whole, needed = with_peak(lambda: play("whole"))
    assert max(sizes) == 12
    leave_free(monkeypatch, needed / 2)
    in_parts, peak = with_peak(lambda: play("in_parts"))
    assert peak < needed / 2
    assert in_parts == pytest.approx(whole, abs=1e-3)
    play("told", "--micro_batch=11")
    assert max(sizes) == 11
