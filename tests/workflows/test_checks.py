"""`softtape check`, a study's own cheap checks, and a channel behind vLLM."""

import itertools
import re
from types import SimpleNamespace

import polars as pl
import pytest
import torch
from polars.testing import assert_frame_equal

import softtape
from softtape.cli import presets
from softtape.llm.local.loading import shared_model
from softtape.llm.local.prefix_cache import PrefixCachedLM
from softtape.llm.settings import ModelSettings
from softtape.runtime import Hardware, Runtime
from tests.commands import TINY_ADAPTER, TINY_ENCODER, refusal, run
from tests.llm import providers
from tests.llm.mock_server import MODEL

pytestmark = pytest.mark.filterwarnings("ignore::softtape.SofttapeWarning")


@pytest.fixture
def flags(bars, tiny_folder):
    model = ["--model", tiny_folder("llama"), "--accelerator=cpu"]
    return ["--bars", bars, *model, *TINY_ENCODER, *TINY_ADAPTER]


def test_a_check_scales_its_trial_to_the_study_and_writes_nothing(
    flags, tmp_path, monkeypatch, capsys
):
    clock = iter(range(0, 10**6, 20))  # Two timed steps take 20 seconds, and so does a validation.
    monkeypatch.setattr("softtape.stages.training._now", lambda module: next(clock))
    sizes = ["--pretrain.steps=600", "--pretrain.check_every=100", "--finetune.steps=30"]
    sizes += ["--finetune.check_every=10", "--finetune.validation_examples=16"]
    run("check", *flags, *sizes, "--controls=[rank_4,top_words]", "--out", tmp_path / "out")
    printed = " ".join(capsys.readouterr().out.split())
    assert "Pretraining 1:42:00" in printed  # 600 x 10 s, and 6 x 20 s
    assert "Fine-tuning channel 0:07:00" in printed  # 30 x 10 s, and 3 x 2 x 20 s
    assert all(
        part in printed
        for part in ("Fast path: within", "Gradients: within", "rank_4", "top_words")
    )
    assert not (tmp_path / "out").exists()


def test_a_check_finds_a_step_that_only_the_longest_prompts_overflow(flags, monkeypatch, capsys):
    """A day has 23 decisions, so a few random steps never draw eight of its last."""
    logits = PrefixCachedLM.logits

    def limited(self, prompts, tokens=None):
        lines = sum(len(re.findall(r"^[+-]\d", p.history, flags=re.MULTILINE)) for p in prompts)
        if tokens is not None and tokens.requires_grad and lines >= 8 * 23:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return logits(self, prompts, tokens)

    monkeypatch.setattr(PrefixCachedLM, "logits", limited)
    given = ["--see=text", "--interval=10", "--finetune.micro_batch=8"]
    assert "Out of memory" in refusal(capsys, "check", *flags, *given)


def test_a_check_has_the_presets_of_a_study():
    texts = [{n: p.read_text() for n, p in presets(name).items()} for name in ("check", "study")]
    assert texts[0] == texts[1]


def test_a_check_finds_a_folder_that_holds_another_run(flags, study, capsys):
    assert "holds another run" in refusal(capsys, "check", *flags, "--out", study)


@pytest.mark.parametrize("command", ["check", "study"])
@pytest.mark.parametrize("fault", ["finite difference", "reads at most 90"])
def test_what_would_fail_in_finetuning_is_found_before_pretraining(
    flags, tiny_folder, tmp_path, capsys, command, fault
):
    settings = ModelSettings(model=str(tiny_folder("llama")))
    network = shared_model(settings, Runtime(Hardware(accelerator="cpu"))).network
    if fault == "finite difference":
        network.model.layers[0].mlp.register_forward_hook(lambda _, i, output: output.detach())
        network.model.layers[1].mlp.register_forward_hook(lambda _, i, output: output.detach())
    else:
        network.config.max_position_embeddings = 90
    try:
        assert fault in refusal(capsys, command, *flags, "--see=text", "--out", tmp_path / "out")
    finally:
        softtape.unload_model()
    assert not (tmp_path / "out").exists()


def test_a_check_tries_a_server(bars, server):
    server.respond = providers.gemini
    found = softtape.check(bars, model=MODEL, server={"url": server.url}, interval=60, notes=1)
    assert found.findings["Server"] == f"{MODEL} answers, and is read by its JSON. It refuses seed."
    assert 0 < found.seconds["Playing"] < 60
    with pytest.raises(softtape.SofttapeError, match=r"Every trial decision failed.*neither"):
        softtape.check(bars, model=MODEL, server={"url": server.url, "structured_output": "off"})


@pytest.fixture(scope="module")
def channel(bars, study, tiny_folder):
    small = {"steps": 2, "batch_size": 8, "validation_examples": 8, "learning_rate": 1}
    model = {"model": str(tiny_folder("llama")), "accelerator": "cpu", "interval": 40}
    return softtape.train_adapter(bars, encoder=study / "encoder", finetune=small, **model)


@pytest.mark.parametrize("strategy", [None, "Buy after a fall."])
def test_soft_tokens_get_the_same_answers_from_vllm_as_in_process(
    bars, channel, tiny_folder, server, strategy
):
    providers.Vllm(server, tiny_folder("llama"))
    served = {"model": MODEL, "server": {"url": server.url, "concurrency": 1}}
    tables = [
        softtape.evaluate(
            bars, adapter=channel, limit=2, reading=0, accelerator="cpu", strategy=strategy, **where
        ).decisions
        for where in ({}, served)
    ]
    assert tables[0]["logit"].std() > 1e-3
    columns = pl.col("action", "logit", "p_long", "answer_mass")
    assert_frame_equal(*(table.select(columns) for table in tables), abs_tol=1e-4)


def test_a_server_that_cannot_carry_the_tokens_as_trained_is_named(
    bars, channel, tiny_folder, server
):
    served = {
        "adapter": channel,
        "limit": 1,
        "reading": 0,
        "model": MODEL,
        "server": {"url": server.url},
    }
    providers.Vllm(server, tiny_folder("llama"), enabled=False)
    with pytest.raises(
        softtape.SofttapeError, match=r"refused soft tokens.*--enable-prompt-embeds"
    ):
        softtape.evaluate(bars, **served)
    providers.Vllm(server, tiny_folder("llama"), separator="\n")
    with pytest.warns(softtape.SofttapeWarning, match="weights or its chat template differ"):
        softtape.evaluate(bars, **served)


def test_a_model_that_thinks_has_its_thoughts_stored(bars, tiny_folder):
    model = {"model": str(tiny_folder("qwen3_5")), "accelerator": "cpu", "interval": 80}
    played = softtape.evaluate(
        bars, limit=1, reading=0, think_tokens=3, notes=0, note_tokens=2, **model
    )
    assert played.decisions["thought"].str.len_chars().min() > 0
    assert played.decisions["p_long"].is_finite().all()


@pytest.mark.parametrize(("limit", "asked"), [(3, 0), (20, 14)])
def test_the_reading_check_costs_at_most_a_quarter_of_a_run_and_is_estimated(
    bars, server, monkeypatch, limit, asked
):
    served = {"model": MODEL, "server": {"url": server.url}, "limit": limit}
    softtape.evaluate(bars, **served, reading=0)
    without = len(server.requests)
    audit = softtape.evaluate(bars, **served).audit
    assert len(server.requests) - 2 * without == 8 * asked <= 23 * limit / 4
    assert asked or "--reading 24" in " ".join(audit.notes)

    clock = SimpleNamespace(perf_counter=itertools.count().__next__)  # A batch takes a second.
    monkeypatch.setattr("softtape.stages.playing.time", clock)
    seconds = softtape.sweep(bars, **served, arms={"a": {}}, estimate=True).estimated_seconds["a"]
    assert seconds == pytest.approx((23 * limit + 8 * asked) / min(limit, 8))
