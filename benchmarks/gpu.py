"""`python -m benchmarks.gpu`: rates on one GPU beside their baselines, at the paper's sizes.

By default the model has Qwen3.5-9B's shape and random weights, so nothing downloads.
"""

import argparse
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from benchmarks import models
from softtape import EncoderDataModule, EncoderModule
from softtape.data.simulator import simulate
from softtape.data.splits import split_by_date
from softtape.llm.local.checks import check_gradients, trial_tokens
from softtape.llm.local.frozen import FrozenModel
from softtape.llm.local.loading import shared_model
from softtape.llm.local.prefix_cache import PrefixCachedLM
from softtape.llm.settings import ModelSettings
from softtape.prompts.observation import busy_observation
from softtape.runtime import Runtime
from softtape_charts import ChartConfig
from tests.channels import random_channel
from tests.commands import TINY_ADAPTER, TINY_ENCODER, settings_of
from tests.tiny import save_tiny_model

Work = Callable[[], Any]
Row = tuple[str, int, Work, Work]  # what is counted, how many of it, ours, and the baseline

_PRETRAINING_STEPS, _FINETUNING_PASSES, _BASELINE_DAYS = 200, 8, 16


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="A model's name or folder, to use with its own weights.")
    parser.add_argument("--tiny", action="store_true", help="Try the script, on any device.")
    asked = parser.parse_args(arguments)
    flags = ["--config=paper", "--accelerator=cuda", f"--pretrain.steps={_PRETRAINING_STEPS}"]
    if asked.tiny:
        flags = [*TINY_ENCODER, *TINY_ADAPTER, "--micro_batch=2", "--finetune.micro_batch=2"]
    with tempfile.TemporaryDirectory() as folder:
        settings = settings_of("study", *flags, "--out", Path(folder, "unused"))
        runtime = settings.runtime()
        is_cuda = runtime.device.type == "cuda"
        print(torch.cuda.get_device_name() if is_cuda else runtime.device, runtime.dtype)
        print(f"{'':<32}{'a second':>10}{'busy':>6}{'GiB':>6}{'baseline':>11}{'busy':>6}{'GiB':>6}")
        report(runtime, *pretraining(settings, runtime))
        source = ModelSettings(model=asked.model) if asked.model else _shape(folder, asked.tiny)
        model = shared_model(source, runtime)
        check_gradients(model)
        for row in model_rows(model, settings):
            report(runtime, *row)


def pretraining(settings: Any, runtime: Runtime) -> Row:
    """Pretraining as it really runs, against the bare GRU and loss on one batch on the device."""
    days = settings.lay_out(simulate(settings.simulation, seed=0))
    split, sizes = split_by_date(days, settings.split), settings.pretrain

    def ours() -> None:
        with tempfile.TemporaryDirectory() as folder:
            settings.pretraining(split, 0).run(Path(folder), runtime)

    def baseline() -> None:
        data = EncoderDataModule(split, pretrain=sizes)
        recipe, batch = EncoderModule(data).recipe, data.batch(0).to(runtime.device)
        optimizer = torch.optim.AdamW(recipe.to(runtime.device).parameters())
        for _ in range(sizes.steps):
            with torch.autocast(
                runtime.device.type, enabled=runtime.dtype == torch.bfloat16, dtype=torch.bfloat16
            ):
                loss = recipe.loss(batch, np.random.default_rng(0))[0]["loss"]
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()

    return "pretraining steps", sizes.steps, ours, baseline


def model_rows(model: FrozenModel, settings: Any) -> Iterator[Row]:
    """The prefix cache, against one batched transformers pass over whole prompts."""
    interval, plain = settings.interval or 10, models.PlainModel(model, model.network)
    # The baseline keeps activations for whole prompts, so it has room for no more than these.
    days, size = models.stock_days(settings.micro_batch or 64), settings.finetune.micro_batch or 32
    builder = models.prompt_builder("none", interval)
    seen = busy_observation(days, interval, size, share=0.5)
    prompts = builder.build(seen, builder.pictures(seen))

    def slopes(asked: Any) -> np.ndarray:
        tokens = trial_tokens(model, size).requires_grad_()
        for _ in range(_FINETUNING_PASSES):
            (found,) = torch.autograd.grad(asked.logits(prompts, tokens).sum(), tokens)
        return found.cpu().numpy()

    sides = partial(slopes, PrefixCachedLM(model)), partial(slopes, plain)
    yield "fine-tuning decisions", _FINETUNING_PASSES * size, *sides

    channel = random_channel(model, days, interval).to(model.device)
    few = days.take(np.arange(min(len(days), _BASELINE_DAYS)))
    chart = ChartConfig(size=settings.chart_size)
    for see, own, played in (("none", channel, days), ("text", None, few), ("chart", None, few)):
        if see == "chart" and model.chat.vision is None:
            continue
        builder = replace(models.prompt_builder(see, interval), chart=chart)
        play = partial(models.rollout, played, asked=builder, channel=own)
        yield (
            f"decisions on {'tokens' if own else see}",
            int(played.decision_counts(interval).sum()),
            lambda play=play: play(PrefixCachedLM(model)),
            partial(play, plain),
        )


def report(runtime: Runtime, name: str, count: int, ours: Work, baseline: Work) -> None:
    """Each side runs once to warm up, and once timed."""
    line, answers = f"{name:<32}", []
    for work in (ours, baseline):
        answers.append(work())
        with _watching(runtime.device) as usage:
            start = time.perf_counter()
            work()
            if runtime.device.type != "cpu":
                torch.accelerator.synchronize()
            seconds = time.perf_counter() - start
        line += f"{count / seconds:>10,.1f}{usage['busy']:>6}{usage['peak']:>6} "
    if answers[0] is not None:
        gap = np.linalg.norm(answers[0] - answers[1]) / np.linalg.norm(answers[1])
        line += f" answers differ by {gap:.1%}"
    print(line, flush=True)


@contextmanager
def _watching(device: torch.device) -> Iterator[dict[str, str]]:
    """Yield a dict that, after the block, holds the GPU's mean utilisation and peak memory."""
    usage = {"busy": "n/a", "peak": "n/a"}
    if device.type != "cuda" or not shutil.which("nvidia-smi"):
        yield usage
        return
    torch.cuda.reset_peak_memory_stats()
    gpu = f"--id=GPU-{torch.cuda.get_device_properties(device).uuid}"
    query = ["--query-gpu=utilization.gpu", "--format=csv,noheader,nounits", "--loop-ms=100"]
    with subprocess.Popen(["nvidia-smi", gpu, *query], stdout=subprocess.PIPE, text=True) as smi:
        try:
            yield usage
        finally:
            smi.terminate()
        samples = [int(word) for word in smi.communicate()[0].split() if word.isdigit()]
    usage["peak"] = f"{torch.cuda.max_memory_allocated() / 2**30:.1f}"
    if samples:
        usage["busy"] = f"{statistics.mean(samples):.0f}%"


def _shape(parent: str, tiny: bool) -> ModelSettings:
    """The tiny model's folder, with Qwen3.5-9B's sizes in place of its own."""
    folder = save_tiny_model("qwen3_5", Path(parent, "model"))
    if not tiny:
        transformers.Qwen3_5Config(
            vision_config={"out_hidden_size": 4096},
            image_token_id=transformers.AutoConfig.from_pretrained(folder).image_token_id,
        ).save_pretrained(folder)
        transformers.Qwen2VLImageProcessorPil(patch_size=16).save_pretrained(folder)
    return ModelSettings(model=str(folder), random_weights=True)


if __name__ == "__main__":
    main()
