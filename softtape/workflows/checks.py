"""A trial of a long run: a few steps of each stage at its real size, with nothing kept."""

import math
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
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
from softtape.errors import memory_advice, require
from softtape.flags import overridden
from softtape.io.files import require_writable
from softtape.io.run_folder import RunFolder, settle
from softtape.llm.settings import ModelSettings
from softtape.report.blocks import Block, Paragraph, Table
from softtape.runtime import Hardware, Runtime, launcher_variables
from softtape.settings import Parsed, setting
from softtape.training.settings import Schedule
from softtape.workflows import workflow
from softtape.workflows.arms import Evaluator, choose_days
from softtape.workflows.channels import ChannelTrainer
from softtape.workflows.encoders import pretrained
from softtape.workflows.estimates import busy_observation, rollout_seconds
from softtape.workflows.experiments.layout import CHANNEL
from softtape.workflows.experiments.planning import plan_study
from softtape.workflows.experiments.scheduler import stage_runtime
from softtape.workflows.experiments.settings import StudySettings
from softtape.workflows.experiments.stages import Fold, Stage, folds_of
from softtape.workflows.experiments.variants import check_variants, variants_of
from softtape.workflows.results import Summarised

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
    panel = settings.panel()
    trial = _Trial(settings)
    if settings.only_plays:
        builder = PolicyBuilder(
            settings.part(Condition), panel, split=settings.split, seed=settings.seed
        )
        days = choose_days(panel, [builder], None, settings.split)
        days = settings.sample(days, settings.seed) if "limit" in settings.given else days
        trial.play("Playing", builder, days, trial.runtime)
    else:
        trial.study(panel)
    return trial.found


class _Trial:
    """Runs on one device, with that device's share of each batch."""

    def __init__(self, settings: CheckSettings) -> None:
        self._settings, self.found = settings, Check()
        self._all_devices = Runtime(settings)
        self.runtime = Runtime(overridden(settings.part(Hardware), {"devices": 1}))
        if not settings.server.url:
            kind, dtype = self._all_devices.accelerator, str(self.runtime.dtype)
            self.found.findings["Device"] = (
                f"{settings.devices} x {kind}, in {dtype.removeprefix('torch.')}."
            )
        if settings.out is not None:
            require_writable(settings.out)

    def study(self, panel: Panel) -> None:
        given = {name: getattr(self._settings, name) for name in self._settings.given}
        settings = settle(StudySettings, given)  # with the record of any run that is to resume
        sharing, at_once = stage_runtime(settings, self._all_devices)
        folds, _ = folds_of(panel, settings)
        split = folds[0].split
        with RunFolder(settings) as run:
            check_variants(variants_of(settings, run.recorded_inputs), [split], sharing)
            plan = plan_study(settings, panel, folds, self.runtime, run)
        own = plan.variants[0].settings
        self._describe_model(own, ChannelTrainer(own, split, self.runtime))
        if (runs := settings.run_count) > 1:
            self.found.findings["Study"] = (
                f"{runs} runs in {len(plan.stages)} stages, {at_once} at a time. "
                "The times are for all of them."
            )
        counts = Counter(s.title for s in plan.stages if s.asks_a_network)
        first = [s for s in plan.stages if (s.seed, s.fold) == plan.layout.runs[0]]
        with TemporaryDirectory(prefix="softtape-") as folder:
            tried = [stage for stage in first if stage.title in counts]
            self._try(tried, Path(folder), folds[0], sharing.size)
        for title in self.found.seconds:
            # Playing has been divided among the devices already.
            self.found.seconds[title] *= counts[title] / (1 if "Playing" in title else at_once)

    def play(self, stage: str, builder: PolicyBuilder, days: Panel, runtime: Runtime) -> None:
        settings, switches = self._settings, builder.condition
        evaluator = Evaluator(days=days, runtime=runtime, settings=settings, seed=settings.seed)
        with self._measuring(stage), memory_advice("--micro_batch"):
            policy, facts = builder.policy(runtime)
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

        model = shared_model(settings.part(ModelSettings), self.runtime)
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

    def _try(self, stages: Sequence[Stage], folder: Path, fold: Fold, sharing: int) -> None:
        """Time one run's stages. `sharing` is how many devices will share each batch."""
        seconds, trained = self.found.seconds, dict[Path | None, Any]()
        for number, stage in enumerate(stages):
            title, variant, settings = stage.title, stage.variant, stage.variant.settings
            short, runtime = self._shortened(settings, sharing), variant.runtime(self.runtime)
            into, earlier = folder / str(number), trained.get(stage.needs)
            is_alike = not (variant.is_named or settings.finetune.uses_peft or stage.switches)
            made: Any
            if stage.kind == "Pretraining":
                arguments = into, fold.split, short, runtime
                made = self._timed(title, settings.pretrain, 1, pretrained, *arguments)
            elif is_alike and (own := f"{stage.kind} {CHANNEL}") in seconds:
                # A control has the channel's prompts, and as many steps.
                seconds[title], made = seconds[own], trained[stages[1].folder]
            elif stage.kind == "Fine-tuning":
                validated = settings.finetune.validation_examples / sharing
                more = validated / short.finetune.validation_examples
                train = ChannelTrainer(short, fold.split, runtime).train
                made = self._timed(title, settings.finetune, more, train, into, earlier)
            else:
                condition = Condition(adapter=earlier, **stage.switches)
                builder = PolicyBuilder(condition, fold.days, split=settings.split, seed=0)
                self.play(title, builder, fold.days, runtime)
                continue
            trained[stage.folder] = made

    def _shortened(self, settings: StudySettings, devices: int) -> StudySettings:
        finetune = settings.finetune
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
        if is_cuda := self.runtime.accelerator == "cuda":
            torch.cuda.init()
            torch.cuda.empty_cache()
            for gpu in gpus:
                torch.cuda.reset_peak_memory_stats(gpu)
        yield
        if is_cuda:
            self.found.peak_bytes[stage] = sum(map(torch.cuda.max_memory_reserved, gpus))
        elif self.runtime.accelerator == "mps":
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
