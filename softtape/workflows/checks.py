"""A trial of a long run: a few steps of each stage at its real size, with nothing kept."""

import math
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, field, fields, replace
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, ClassVar, TypeVar

import numpy as np

from softtape import progress
from softtape.agent.builder import PolicyBuilder
from softtape.agent.settings import Condition
from softtape.data.panel import Panel
from softtape.data.simulator import simulate
from softtape.data.splits import Split, sample_over_dates, split_by_date
from softtape.errors import memory_advice, require
from softtape.flags import overridden
from softtape.io.run_folder import RunFolder, settle
from softtape.llm.settings import ModelSettings
from softtape.report.blocks import Block, Paragraph, Table
from softtape.runtime import Hardware, Runtime, launcher_variables
from softtape.settings import Parsed, setting
from softtape.training.settings import Schedule
from softtape.workflows import workflow
from softtape.workflows.arms import Evaluator, choose_days
from softtape.workflows.channels import ChannelTrainer
from softtape.workflows.common import as_begun
from softtape.workflows.encoders import check_pretraining, pretrained
from softtape.workflows.estimates import busy_observation, rollout_seconds
from softtape.workflows.results import Summarised
from softtape.workflows.studies import TOLD, StudySettings

T = TypeVar("T")

_TRIAL_STEPS = 3
_TRIAL_PROBE_EXAMPLES = 1024
_GIB = 2**30


class CheckSettings(StudySettings, Condition, kw_only=False):
    command: ClassVar = ""  # It has no run folder of its own.

    _: KW_ONLY
    out: Parsed[Path | None, str] = setting(None)
    """The folder that the study will use. It is checked, and nothing is written to it."""

    @property
    def only_plays(self) -> bool:
        """Whether a switch is given that `eval` has and `study` lacks."""
        own = {member.name for member in fields(StudySettings)}
        return not self.given <= own


@dataclass(frozen=True, eq=False, repr=False)
class Check(Summarised):
    """What a trial found. Whatever would have stopped the run was raised as an error instead.

    Attributes:
        findings: A sentence for each thing that was tried.
        seconds: The time that each stage is expected to take.
        peak_bytes: The most memory that each stage took, on a GPU or else in the process.

    Example:
        >>> sum(softtape.check(bars, model="Qwen/Qwen3.5-9B").seconds.values())
    """

    findings: dict[str, str] = field(default_factory=dict)
    seconds: dict[str, float] = field(default_factory=dict)
    peak_bytes: dict[str, int | None] = field(default_factory=dict)
    report: ClassVar = None

    def summary(self) -> list[Block]:
        peaks = self.peak_bytes | {
            "In all": max(filter(None, self.peak_bytes.values()), default=None)
        }
        rows: list[list[Any]] = [
            [stage, str(timedelta(seconds=round(time))), (peak := peaks.get(stage)) and peak / _GIB]
            for stage, time in (*self.seconds.items(), ("In all", sum(self.seconds.values())))
        ]
        return [
            *(Paragraph(f"{name}: {text}") for name, text in self.findings.items()),
            Table("estimates", ["Stage", "Expected time", "Peak memory, GiB"], rows),
            Paragraph("Nothing failed. The times are those of the stages listed, and no others."),
        ]


@workflow(CheckSettings)
def check(settings: CheckSettings) -> Check:
    """Find in a minute or so what would stop a study in an hour, and estimate its time and memory.

    It takes a study's own settings. Given one that only `evaluate` has, such as `server`, `adapter`
    or `notes`, it tries that policy instead, and trains nothing.

    Returns:
        What was tried, and the estimates. Anything that fails raises a `SofttapeError`.

    Example:
        >>> softtape.check(bars, model="Qwen/Qwen3.5-9B", finetune=dict(micro_batch=16))
    """
    require(not launcher_variables(), "A check runs in one process. Start it without a launcher.")
    require(settings.rule is None, "A rule asks no model, so there is nothing to check.")
    if settings.bars is None:
        panel = settings.lay_out(simulate(settings.simulation, seed=settings.seed))
    else:
        panel = settings.open_panel(settings.bars)
    trial = _Trial(settings)
    if settings.only_plays:
        builder = PolicyBuilder(
            settings.part(Condition), panel, split=settings.split, seed=settings.seed
        )
        days = choose_days(panel, [builder], None, settings.split)
        trial.play("Playing", builder, days, settings.limit if "limit" in settings.given else None)
    else:
        trial.study(panel)
    return trial.found


class _Trial:
    """Runs on one device, with that device's share of each batch."""

    def __init__(self, settings: CheckSettings) -> None:
        self._settings, self.found = settings, Check()
        self._all_devices = Runtime(settings)
        self._runtime = Runtime(overridden(settings.part(Hardware), {"devices": 1}))
        if not settings.server.url:
            kind, dtype = self._all_devices.accelerator, str(self._runtime.dtype)
            self.found.findings["Device"] = (
                f"{settings.devices} x {kind}, in {dtype.removeprefix('torch.')}."
            )
        if settings.out is not None:
            parent = next(p for p in (settings.out, *settings.out.absolute().parents) if p.exists())
            require(os.access(parent, os.W_OK), f"Cannot write to {parent}. Choose another --out.")

    def study(self, panel: Panel) -> None:
        given = {name: getattr(self._settings, name) for name in self._settings.given}
        settings = settle(StudySettings, given)  # with the record of any run that is to resume
        split = split_by_date(panel, settings.split)
        with RunFolder(settings) as run:
            settings = as_begun(settings, run.recorded_inputs)
            check_pretraining(settings, self._all_devices)
            controls = [control for control in settings.controls if control not in TOLD]
            arms = {"channel": settings} | {c: settings.for_control(c) for c in controls}
            for each in arms.values():
                ChannelTrainer(each, split, self._all_devices)
            trainer = ChannelTrainer(self._shortened(settings), split, self._runtime)
            run.check(bars=panel.fingerprint, **trainer.check_model())
        self._describe_model(settings, trainer)
        with TemporaryDirectory(prefix="softtape-") as folder:
            self._train_and_play(Path(folder), split, arms)

    def play(self, stage: str, builder: PolicyBuilder, days: Panel, limit: int | None) -> None:
        settings, switches = self._settings, builder.condition
        days = sample_over_dates(days, limit, seed=settings.seed)
        evaluator = Evaluator(
            days=days, runtime=self._runtime, settings=settings, seed=settings.seed
        )
        with self._measuring(stage), memory_advice("--micro_batch"):
            policy, facts = builder.policy(self._runtime)
            # The day's last decision has the longest prompt. A server needs no whole batch of it.
            count = 2 if switches.server.url else settings.micro_batch
            last = busy_observation(
                days, builder.interval, count, share=1, note_tokens=switches.note_tokens
            )
            records = policy(last).records
            failures = records["failure"].drop_nulls()
            require(failures.len() < len(last), f"Every trial decision failed: {failures.first()}.")
            if "server" in facts:
                self.found.findings["Server"] = _describe_server(facts)
            self.found.findings.setdefault("Answers", _describe_answers(records))
            if switches.server.url:
                batch = {"micro_batch": min(settings.micro_batch, switches.server.concurrency)}
                evaluator = replace(evaluator, settings=overridden(settings, batch))
            self.found.seconds[stage] = rollout_seconds(builder, evaluator) / settings.devices

    def _describe_model(self, settings: StudySettings, trainer: ChannelTrainer) -> None:
        from softtape.llm.local.checks import check_fast_path, check_gradients
        from softtape.llm.local.loading import shared_model

        model = shared_model(settings.part(ModelSettings), self._runtime)
        found = self.found.findings
        size = model.network.get_memory_footprint() / _GIB
        found["Model"] = f"{model.identity}, with {size:.1f} GiB of weights."
        prompts = trainer.last_prompts(2)
        chart = "can" if trainer.can_show_chart() else "cannot"
        longest = len(model.chat.encode(prompts[0]).ids)
        found["Prompts"] = f"the longest has {longest:,} tokens. The model {chart} take a chart."
        gap = check_fast_path(model, prompts)
        found["Fast path"] = (
            "none, so each prompt takes a whole forward pass."
            if gap is None
            else f"within {gap.found:.1e} of a plain pass, where {gap.allowed:g} is allowed."
        )
        gap = check_gradients(model)
        found["Gradients"] = (
            f"within {gap.found:.1%} of a finite difference, where {gap.allowed:.0%} is allowed."
        )

    def _train_and_play(
        self, folder: Path, split: Split, arms: Mapping[str, StudySettings]
    ) -> None:
        main, seconds = arms["channel"], self.found.seconds
        short = self._shortened(main)
        encoder = self._timed(
            "Pretraining", main.pretrain, 1, pretrained, folder, split, short, self._runtime
        )
        for name, settings in arms.items():
            if name != "channel" and not settings.finetune.uses_peft:
                for stage in ("Fine-tuning", "Playing"):  # The same prompts, and as many steps.
                    seconds[f"{stage} {name}"] = seconds[f"{stage} channel"]
                continue
            short = self._shortened(settings)
            trainer = ChannelTrainer(short, split, self._runtime)
            validated = settings.finetune.validation_examples / settings.devices
            more = validated / short.finetune.validation_examples
            channel = self._timed(
                f"Fine-tuning {name}",
                settings.finetune,
                more,
                trainer.train,
                folder / name,
                encoder,
            )
            tells: dict[str, Any] = {name: "none"}
            tells |= {c: TOLD[c] for c in main.controls if c in TOLD and name == "channel"}
            for arm, tell in tells.items():
                condition = Condition(adapter=channel, tell=tell)
                builder = PolicyBuilder(condition, split.test, split=main.split, seed=main.seed)
                self.play(f"Playing {arm}", builder, split.test, main.limit)

    def _shortened(self, settings: StudySettings) -> StudySettings:
        finetune, devices = settings.finetune, settings.devices
        changes = {
            "wandb": "disabled",
            "finetune.batch_size": finetune.batch_size // devices,
            "finetune.validation_examples": finetune.batch_size // devices,
            "finetune.probe_examples": min(finetune.probe_examples, _TRIAL_PROBE_EXAMPLES),
        }
        for name in ("stock_days", "batch_size"):  # A recipe has one of the two.
            if size := getattr(settings.pretrain, name):
                changes[f"pretrain.{name}"] = max(2, size // devices)
        for stage in ("pretrain", "finetune"):
            steps = _TRIAL_STEPS if getattr(settings, stage).steps else 0
            changes |= {f"{stage}.steps": steps, f"{stage}.check_every": _TRIAL_STEPS}
        return overridden(settings, changes)

    def _timed(
        self, stage: str, schedule: Schedule, more: float, train: Callable[..., T], *arguments: Any
    ) -> T:
        """Train briefly, and estimate all of `schedule`, with validations `more` times as long."""
        from softtape.training.stopwatch import Stopwatch

        with self._measuring(stage), Stopwatch() as watch:
            trained = train(*arguments)
        validations = math.ceil(schedule.steps / schedule.check_every)
        self.found.seconds[stage] = (
            schedule.steps * watch.step_seconds + validations * more * watch.validation_seconds
        )
        return trained

    @contextmanager
    def _measuring(self, stage: str) -> Iterator[None]:
        progress.remark(f"Trying: {stage.lower()}.")
        if self._settings.server.url:
            yield
            return
        import torch

        gpus = range(torch.cuda.device_count() if self._settings.device_map else 1)
        if is_cuda := self._runtime.accelerator == "cuda":
            torch.cuda.init()
            torch.cuda.empty_cache()
            for gpu in gpus:
                torch.cuda.reset_peak_memory_stats(gpu)
        yield
        if is_cuda:
            self.found.peak_bytes[stage] = sum(map(torch.cuda.max_memory_reserved, gpus))
        elif self._runtime.accelerator == "mps":
            self.found.peak_bytes[stage] = torch.mps.driver_allocated_memory()
        elif sys.platform != "win32":
            import resource

            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
            self.found.peak_bytes[stage] = peak * (1 if sys.platform == "darwin" else 1024)


def _describe_server(facts: Mapping[str, Any]) -> str:
    asked = facts["server"]
    reading = {"logprobs": "log-probabilities", "json": "JSON", "text": "plain text"}
    text = f"{facts['model']['name']} answers, and is read by its {reading[asked['reading']]}."
    if asked["thinking"]:
        text += f" Its thinking is set by {', '.join(asked['thinking'])}."
    return text + (f" It refuses {', '.join(asked['refused'])}." if asked["refused"] else "")


def _describe_answers(records: Mapping[str, Any]) -> str:
    failures, masses = records["failure"], records["answer_mass"]
    text = f"{failures.null_count()} of {len(failures)} trial decisions were read."
    if np.isfinite(masses).any():
        text += f" Long and Flat held {np.nanmean(masses):.0%} of the probability."
    return text
