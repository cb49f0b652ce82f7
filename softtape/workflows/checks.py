"""A trial of a long run: a few steps of each stage at its real size, with nothing kept."""

from dataclasses import KW_ONLY, dataclass, fields, replace
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from softtape.agent.settings import Condition
from softtape.data.panel import Panel
from softtape.errors import require
from softtape.io.files import require_writable
from softtape.io.run_folder import RunFolder, settle
from softtape.report.blocks import Block, Paragraph, Table
from softtape.runtime import Hardware, Runtime, launcher_variables
from softtape.settings import Parsed, setting
from softtape.stages.estimator import Estimates, estimate
from softtape.workflows import workflow
from softtape.workflows.evaluation import PlaySettings, plan_arms
from softtape.workflows.experiments.plan import StudyPlan
from softtape.workflows.experiments.settings import StudySettings
from softtape.workflows.results import Summarised

if TYPE_CHECKING:
    from softtape.stages.training import Finetuning

_GIB = 2**30


class CheckSettings(StudySettings, Condition, kw_only=False):
    command: ClassVar = ""  # It has no run folder of its own.
    unused: ClassVar = ("retry_failed", "rule")

    _: KW_ONLY
    out: Parsed[Path | None, str] = setting(None)
    """The folder that the study will use. It is checked, and nothing is written to it."""

    @property
    def only_plays(self) -> bool:
        """Whether a switch is given that `eval` has and `study` lacks."""
        own = {member.name for member in fields(StudySettings)}
        return not self.given <= own


@dataclass(frozen=True, eq=False, repr=False)
class Check(Summarised, Estimates):
    """What a trial found. Whatever would have stopped the run was raised as an error instead.

    Attributes:
        findings: A sentence for each thing that was tried.
        seconds: The time that each stage is expected to take.
        peak_bytes: The most memory that each stage took, on a GPU or else in the process.

    Example:
        >>> sum(softtape.check(bars, model="Qwen/Qwen3.5-9B").seconds.values())
    """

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
        >>> softtape.check(bars, model="Qwen/Qwen3.5-9B", see="chart")
    """
    require(not launcher_variables(), "A check runs in one process. Start it without a launcher.")
    if settings.out is not None:
        require_writable(settings.out)
    panel, runtime, findings = settings.panel(), Runtime(settings.part(Hardware)), {}
    if not settings.server.url:
        dtype = str(runtime.dtype).removeprefix("torch.")
        findings["Device"] = f"{settings.devices} x {runtime.accelerator}, in {dtype}."
    if settings.only_plays:
        found = _try_a_policy(settings, panel, runtime)
    else:
        found = _try_a_study(settings, panel, runtime, findings)
    return Check(findings | found.findings, found.seconds, found.peak_bytes)


def _try_a_policy(settings: CheckSettings, panel: Panel, whole: Runtime) -> Estimates:
    """Try the policy as `eval` would play it: on every stock-day, unless `limit` is given."""
    shared = {member.name for member in fields(PlaySettings)} & settings.given
    playing = PlaySettings(**{name: getattr(settings, name) for name in shared | {"bars"}})
    (stage,) = plan_arms(playing, panel, {"": settings.part(Condition)}, Path()).stages
    one = whole if settings.server.url else whole.one_device()
    return estimate([replace(stage, title="Playing")], one, sharing=whole.size)


def _try_a_study(
    asked: CheckSettings, panel: Panel, whole: Runtime, findings: dict[str, str]
) -> Estimates:
    given = {name: getattr(asked, name) for name in asked.given}
    settings, one = settle(StudySettings, given), whole.one_device()  # with any run's record
    with RunFolder(settings) as run:
        plan = StudyPlan(settings, panel, run, whole)
        plan.check_models(run, one)
    findings |= _describe_model(settings.finetuning(plan.folds[0].split, 0), one)
    stages, runs = plan.pipeline.stages, len(plan.runs)
    if runs > 1:
        findings["Study"] = (
            f"{runs} runs in {len(stages)} stages, {plan.at_once} at a time. "
            "The times are for all of them."
        )
    return estimate(stages, one, sharing=plan.runtime.size, at_once=plan.at_once)


def _describe_model(job: "Finetuning", runtime: Runtime) -> dict[str, str]:
    from softtape.llm.local.checks import check_fast_path, check_gradients

    model, prompts = job.frozen_model(runtime), job.longest_prompts(2)
    size = model.network.get_memory_footprint() / _GIB
    chart = "can" if job.can_show_chart(runtime) else "cannot"
    longest = len(model.chat.encode(prompts[0]).ids)
    path, slope = check_fast_path(model, prompts), check_gradients(model)
    return {
        "Model": f"{model.identity}, with {size:.1f} GiB of weights.",
        "Prompts": f"the longest has {longest:,} tokens. The model {chart} take a chart.",
        "Fast path": "none, so each prompt takes a whole forward pass."
        if path is None
        else f"within {path.found:.1e} of a plain pass, where {path.allowed:g} is allowed.",
        "Gradients": f"within {slope.found:.1%} of a finite difference, where "
        f"{slope.allowed:.0%} is allowed.",
    }
