"""The two jobs that train. Importing this file loads torch."""

import hashlib
import math
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from torch import nn

from softtape.curves import Logging, check_wandb, read_metrics, wandb_run
from softtape.data.splits import Split
from softtape.errors import SofttapeError, require, warn
from softtape.io.weights import WEIGHTS_FILES
from softtape.llm.local.checks import check_chart, check_gradients
from softtape.llm.local.frozen import FrozenModel
from softtape.llm.local.loading import shared_model
from softtape.llm.prompt import Prompt
from softtape.llm.settings import ModelSettings
from softtape.prompts.builder import PromptBuilder, ViewSettings
from softtape.prompts.charts import draw_chart
from softtape.prompts.observation import busy_observation, require_playable
from softtape.runtime import Hardware, Runtime, own_torch_state
from softtape.settings import as_json, values_of
from softtape.stages.runner import Trial
from softtape.trainer import StepData, fit
from softtape_adapter.batches import AdapterDataModule, training_prompts
from softtape_adapter.channel import Channel
from softtape_adapter.facts import FACTS, read_facts
from softtape_adapter.files import load_channel
from softtape_adapter.grounding import why_not_grounded
from softtape_adapter.settings import Finetune
from softtape_adapter.tasks import phases_of
from softtape_adapter.train import AdapterModule
from softtape_adapter.words import read_words
from softtape_encoder.batches import EncoderDataModule
from softtape_encoder.encoder import Encoder
from softtape_encoder.loading import load_encoder
from softtape_encoder.settings import Pretrain
from softtape_encoder.train import EncoderModule

_TRIAL_STEPS = 3
_TRIAL_EXAMPLES = 1024


@dataclass(frozen=True, kw_only=True)
class _Training:
    """What the two jobs share. Settings that change no result do not count in their equality."""

    kind: ClassVar[str]
    is_slow: ClassVar = True

    split: Split
    seed: int
    hardware: Hardware
    logging: Logging

    def is_done(self, folder: Path) -> bool:
        return (folder / WEIGHTS_FILES[self.kind]).exists()

    def files_to_copy(self, folder: Path) -> Sequence[Path]:
        return ()

    def _fit(
        self, module: Any, data: StepData, folder: Path, runtime: Runtime, **more: Any
    ) -> None:
        schedule = {
            name: getattr(module.settings, name) for name in ("steps", "check_every", "patience")
        }
        fit(module, data, **schedule, runtime=runtime, folder=folder, seed=self.seed, **more)

    def _keep(self, trained: Any, folder: Path, runtime: Runtime) -> Any:
        runtime.write(lambda: trained.save(folder))
        trained.metrics = read_metrics(folder)
        return trained.cpu().eval()


@dataclass(frozen=True, kw_only=True)
class Pretraining(_Training):
    """Pretrain an encoder: a new GRU, the user's `network`, or a copy of the encoder `start`."""

    kind: ClassVar = "encoder"

    settings: Pretrain
    network: nn.Module | None = None
    start: Encoder | None = None

    def check(self, runtime: Runtime) -> None:
        """Make the quick checks, so that bad settings are refused before any work."""
        runtime.require_shareable(self.settings.days_per_step, f"--pretrain.{self._size_setting}")
        check_wandb(self.logging)

    def run(self, folder: Path, runtime: Runtime, *needed: Any, callbacks: Any = ()) -> Encoder:
        runtime = runtime.with_hardware(self.hardware)
        data = EncoderDataModule(
            self.split, pretrain=self.settings, seed=self.seed, workers=runtime.workers
        )
        module = EncoderModule(data, network=self.network, encoder=self.start)
        with wandb_run(self.logging, folder, as_json(self.settings) | {"seed": self.seed}) as run:
            autocast = not module.recipe.needs_float32
            more = {"autocast": autocast, "wandb": run, "callbacks": callbacks}
            self._fit(module, data, folder, runtime, description="Pretraining encoder", **more)
        return self._keep(module.encoder, folder, runtime)

    def load(self, folder: Path) -> Encoder:
        own = self.start if self.start and self.start.needs_own_code else self.network
        encoder = load_encoder(folder, network=own)
        encoder.metrics = read_metrics(folder)
        return encoder

    def trial(self, folder: Path, runtime: Runtime, sharing: int, *needed: Any) -> Trial:
        share: dict[str, Any] = {self._size_setting: max(2, self.settings.days_per_step // sharing)}
        short, watch = _shortened(self.settings, **share), _Stopwatch()
        job = replace(self, settings=short, logging=Logging())
        encoder = job.run(folder, runtime, callbacks=[watch])
        return Trial(watch.scaled_to(self.settings), encoder)

    @property
    def _size_setting(self) -> str:
        """The name of the setting that gives the size of a step in this recipe."""
        return "stock_days" if self.settings.stock_days else "batch_size"


@dataclass(frozen=True, kw_only=True)
class Finetuning(_Training):
    """Train a channel through the frozen model, on `encoder` or else an earlier stage's encoder."""

    kind: ClassVar = "channel"

    settings: Finetune
    view: ViewSettings
    model: ModelSettings
    encoder: Encoder | None = None

    @property
    def prompts(self) -> PromptBuilder:
        return training_prompts(self.view, self.settings)

    def check(self, runtime: Runtime) -> None:
        """Refuse what would fail, as far as that can be told with no model."""
        settings, interval = self.settings, self.prompts.interval
        facts = FACTS if settings.facts is None else read_facts(settings.facts)
        # These two are called for their refusals. The encoder's size is not known yet.
        why_not_grounded(settings, facts, read_words(settings.words), hidden=2)
        settings.is_signed(self.prompts.see)
        for days in (self.split.train, self.split.validation):
            require_playable(days, interval)
        for name in ("batch_size", "validation_examples"):
            runtime.require_shareable(getattr(settings, name), f"--finetune.{name}")
        check_wandb(self.logging)

    def inputs(self, runtime: Runtime) -> dict[str, Any]:
        """Load and try the model, and return what a run's record says of the job's inputs."""
        own_code = self._own_code_fingerprint()
        model, prompts = self.frozen_model(runtime), self.prompts
        if prompts.shows_chart:
            check_chart(model, prompts.chart.size)
        model.require_room(len(model.chat.encode(self.longest_prompts(1)[0]).ids))
        if self.settings.steps:
            check_gradients(model)
        return {
            "model": asdict(model.identity.shareable),
            **prompts.fingerprint(),
            "words": _digest("\n".join(read_words(self.settings.words))),
            "labels, loss or task": own_code,
        }

    def frozen_model(self, runtime: Runtime, *, to_alter: bool = False) -> FrozenModel:
        return shared_model(self.model, runtime.with_hardware(self.hardware), to_alter=to_alter)

    def can_show_chart(self, runtime: Runtime) -> bool:
        """Whether the model and the template take a chart. An unusable chart size is refused."""
        model, prompts = self.frozen_model(runtime), self.prompts
        if model.chat.vision is None or "chart" not in prompts.variables:
            return False
        model.chat.spell_picture(prompts.chart.size)
        try:
            check_chart(model, prompts.chart.size)
        except SofttapeError as error:
            warn(f"The report will show no chart. {error}")
            return False
        return True

    def longest_prompts(self, count: int) -> list[Prompt]:
        """The prompts of the day's last decision, for `count` stock-days."""
        prompts = self.prompts
        seen = busy_observation(self.split.train, prompts.interval, count, share=1)
        return prompts.build(seen, prompts.pictures(seen))

    def run(self, folder: Path, runtime: Runtime, *needed: Any, callbacks: Any = ()) -> Channel:
        runtime = runtime.with_hardware(self.hardware)
        with own_torch_state(self.seed):
            data = self._data(self.encoder or needed[0], self.settings, runtime)
        module = AdapterModule(data, self.frozen_model(runtime, to_alter=self.settings.uses_peft))
        channel = module.channel
        about = {"seed": self.seed, "model": str(channel.config.model), "see": channel.config.see}
        logged = as_json(self.settings) | about
        with wandb_run(self.logging, folder, logged) as run:
            more = {"wandb": run, "callbacks": callbacks}
            self._fit(module, data, folder, runtime, description="Fine-tuning adapter", **more)
            if run is not None:
                run.log(_wandb_media(channel))
        return self._keep(channel, folder, runtime)

    def load(self, folder: Path) -> Channel:
        own = self.encoder if self.encoder and self.encoder.needs_own_code else None
        channel = load_channel(folder, encoder=own)
        channel.metrics = read_metrics(folder)
        return channel

    def trial(self, folder: Path, runtime: Runtime, sharing: int, *needed: Any) -> Trial:
        settings, watch = self.settings, _Stopwatch()
        size = settings.batch_size // sharing
        examples = min(settings.probe_examples, _TRIAL_EXAMPLES)
        short = _shortened(
            settings, batch_size=size, validation_examples=size, probe_examples=examples
        )
        job = replace(self, settings=short, logging=Logging())
        channel = job.run(folder, runtime, *needed, callbacks=[_WorstStep(), watch])
        longer = settings.validation_examples / settings.batch_size
        return Trial(watch.scaled_to(settings, longer_validation=longer), channel)

    def _data(self, encoder: Any, settings: Finetune, runtime: Runtime) -> AdapterDataModule:
        return AdapterDataModule(
            self.split,
            encoder=encoder,
            finetune=settings,
            seed=self.seed,
            workers=runtime.workers,
            device=runtime.device,
            **values_of(self.view),
        )

    @own_torch_state(0)
    def _own_code_fingerprint(self) -> str | None:
        """Try the user's labels, loss and tasks on a few examples, and hash what they give.

        Code is never stored, so this is how a run that resumes with other code is noticed.
        """
        settings = self.settings
        if not (settings.labels or settings.loss or settings.tasks):
            return None
        small = replace(settings, steps=0, probe_examples=256, unfreeze_encoder=False)
        encoder = self.encoder or (lambda prices: prices[:, -1])
        data = self._data(encoder, small, Runtime(Hardware(accelerator="cpu")))
        batch, found = data.first_examples(16), []
        logits = torch.linspace(-2, 3, len(batch), requires_grad=True)
        for task in phases_of(small, grounded=False)[-1]:
            prompts, targets = task.ask(batch, np.random.default_rng(0))
            loss = (settings.loss or task.loss)(logits, targets)
            require(
                isinstance(loss, torch.Tensor) and loss.ndim == 0 and loss.requires_grad,
                "A loss must be a tensor of one number, computed from the logits with torch.",
            )
            found += [f"{loss.item():.3g}", *(f"{prompt} {prompt.answers}" for prompt in prompts)]
        return _digest(" ".join([*found, *(f"{label:.3g}" for label in batch.labels.tolist())]))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _wandb_media(channel: Channel) -> dict[str, Any]:
    """The tokens' mean weights on the words, and a few charts of simulated days."""
    import wandb

    charts = [
        draw_chart(channel.config.chart, seen.prices[0], seen.volumes[0], seen.day_minutes)
        for seen, _ in channel.calibration.batches(every_time=False)
    ]
    media: dict[str, Any] = {"sample_charts": [wandb.Image(c, caption="Simulated") for c in charts]}
    tokens = channel.speak(channel.calibration.states)
    if tokens is not None and tokens.word_weights is not None:
        weights = tokens.word_weights.mean(0).T.tolist()
        media["word_weights"] = wandb.Table(
            columns=["word", *(f"token {number + 1}" for number in range(channel.config.tokens))],
            data=[[word, *row] for word, row in zip(channel.words, weights, strict=True)],
        )
    return media


def _shortened(settings: Any, **changes: Any) -> Any:
    steps = _TRIAL_STEPS if settings.steps else 0
    return replace(settings, steps=steps, check_every=_TRIAL_STEPS, **changes)


class _WorstStep(Callback):
    """Passes the longest prompts through the model, which a few random steps may never draw."""

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        data = trainer.datamodule
        if data.needs_workers:  # Otherwise every step is alike.
            tasks = phases_of(data.settings, grounded=False)[-1]
            pl_module(data.longest_batch().to(pl_module.device), tasks)["loss"].backward()
            pl_module.zero_grad()


class _Stopwatch(Callback):
    """Times a trial's steps, with the making of their batches. The first only warms up."""

    step_seconds = validation_seconds = 0.0

    def scaled_to(self, settings: Pretrain | Finetune, longer_validation: float = 1) -> float:
        validations = math.ceil(settings.steps / settings.check_every) * longer_validation
        return settings.steps * self.step_seconds + validations * self.validation_seconds

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *args: Any) -> None:
        if trainer.global_step == 1:
            self._start = _now(pl_module)
        elif trainer.is_last_batch:
            self.step_seconds = (_now(pl_module) - self._start) / (trainer.global_step - 1)

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._validation_start = _now(pl_module)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.validation_seconds = _now(pl_module) - self._validation_start


def _now(module: LightningModule) -> float:
    if module.device.type != "cpu":
        torch.accelerator.synchronize()
    return time.perf_counter()
