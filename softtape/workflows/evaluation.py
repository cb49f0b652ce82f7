"""Play one policy on the bars, and audit its decisions."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np

from softtape.agent.builder import PolicyBuilder
from softtape.agent.policies import History
from softtape.agent.settings import Condition
from softtape.audit.arms import Findings, audit_arms
from softtape.audit.results import Audit
from softtape.audit.scores import ScoreChoice
from softtape.curves import Logging, check_wandb, wandb_run
from softtape.data.panel import Panel
from softtape.data.reading import BarsSource
from softtape.data.splits import SplitSettings, SymbolSampling, between, split_by_date
from softtape.errors import blaming, require
from softtape.flags import overridden
from softtape.io.run_folder import RunFolder, settle
from softtape.prompts.observation import require_playable
from softtape.report.blocks import Page, Section
from softtape.runtime import Hardware
from softtape.settings import identity
from softtape.stages.playing import Playing, RolloutSettings, played_arm
from softtape.stages.runner import Pipeline, Stage
from softtape.workflows import workflow
from softtape.workflows.common import (
    AuditingSettings,
    BarsSettings,
    RunSettings,
    describe_panel,
    describe_sample,
)
from softtape.workflows.results import Evaluation, publish

Decide = Callable[[History], float | None]


class PlaySettings(
    BarsSettings, RolloutSettings, AuditingSettings, Condition, Logging, RunSettings, Hardware
):
    unused: ClassVar = ("workers",)

    dates: str | None = None
    """The dates to play: all, test, or a span FROM:TO. By default they are those after the last
    date that the policy was fitted on."""


class EvaluateSettings(PlaySettings):
    command: ClassVar = "eval"


@workflow(EvaluateSettings)
def evaluate(settings: EvaluateSettings) -> Evaluation:
    """Play one policy on dates that it has not seen, and audit its timing.

    The policy is a model with a trained `adapter`, a model that `see`s text or a chart, or a
    `rule`.

    Returns:
        The decisions, their audit and its verdict.

    Example:
        >>> result = softtape.evaluate(bars, adapter=channel, out="runs/eval")
        >>> result.verdict, result.decisions
    """
    return _evaluate(settings)


def evaluate_policy(
    decide: Decide,
    *,
    bars: BarsSource,
    calendar: str | None = None,
    dates: str = "all",
    split: SplitSettings | Mapping[str, Any] | None = None,
    context: Any = None,
    limit: int | None = None,
    sampling: SymbolSampling = "same_symbols",
    interval: int = 10,
    mirror: int = 5,
    seed: int = 0,
    score: ScoreChoice = "predictive",
    cost_bps: float | None = None,
) -> Audit:
    """Call `decide` before each interval of each stock-day, and audit what it chose.

    Args:
        decide: Given the day so far, returns a position: True or 1 for long, False or 0 for flat,
            or any other number, such as -1 or 0.5. None is a failed decision.
        bars: Minute bars: a path, a pandas or polars frame, or what `read_bars` returned.
        calendar: The exchange's calendar, such as XNYS. By default it is inferred.
        dates: The dates to play: "all", "test", or a span "FROM:TO".
        split: Which dates are the test dates, as `evaluate` takes it.
        context: A file or a frame of timestamped text or numbers, which the policy then sees.
        limit: Play a seeded sample of this many stock-days, spread evenly over the dates.
        sampling: Whether that sample has the "same_symbols" on every date, or "rotating" ones.
        interval: The minutes between decisions.
        mirror: How many times to replay on mirrored bars. Each costs as much as the real play.
        seed: The seed of every random draw.
        score: The score that decides the verdict: "predictive" or "weighted".
        cost_bps: The cost of changing a position by one unit, for returns net of costs.

    Example:
        >>> audit = softtape.evaluate_policy(lambda seen: seen.closes[-1] > 1, bars=bars)
        >>> audit.verdict
    """
    require(callable(decide), f"A policy is a function of a History, not {decide!r}.")
    given = {"bars": bars, "calendar": calendar, "dates": dates, "split": split or {}}
    given |= {"limit": limit, "sampling": sampling, "interval": interval, "mirror": mirror}
    given |= {"seed": seed, "score": score, "cost_bps": cost_bps, "context": context}
    return _evaluate(settle(EvaluateSettings, given), decide).audit


def _evaluate(settings: EvaluateSettings, function: Decide | None = None) -> Evaluation:
    check_wandb(settings)
    runtime, panel = settings.runtime(), settings.open_panel(settings.bars)
    with RunFolder(settings) as run:
        arms = plan_arms(settings, panel, {"": settings.part(Condition)}, run.path, function)
        (builder,), (stage,) = arms.builders.values(), arms.stages
        run.check(bars=panel.fingerprint, **builder.fingerprint())
        run.check(model=builder.check_model(runtime))
        arm = played_arm(stage, Pipeline([stage]).run(run, runtime).result(stage))
        findings, name = audit_arms([arm], seed=settings.seed, **settings.auditing()), arm.name

        def page() -> Page:
            from softtape.report.sections.run import model_blocks, timing_page

            blocks = model_blocks(name, run.path, findings, arms.days) if builder.prompts else []
            title, own = f"Timing of {name}", [Section("What the model saw", blocks)]
            return timing_page(run.path, title, arms.subtitle, findings, arms.days, own)

        result = Evaluation(findings, name)
        report = publish(run, result.to_dict(), page)
        log_audits(settings, run.path, findings)
        return replace(result, report=report)


class PlannedArms(NamedTuple):
    days: Panel
    subtitle: str
    builders: dict[str, PolicyBuilder]
    stages: list[Stage]


def plan_arms(
    settings: PlaySettings,
    panel: Panel,
    conditions: Mapping[str, Condition],
    out: Path,
    function: Decide | None = None,
    extents: Mapping[str, Mapping[str, Any]] | None = None,
) -> PlannedArms:
    """A stage for each condition, all on the same stock-days. The name "" plays into `out`.

    `extents` may give an arm its own `mirror`, and narrow its days by its own `dates` and `limit`.
    """
    fits = any(condition.fits_on_bars for condition in conditions.values())
    split = split_by_date(panel, settings.split) if fits else None
    builders, common = {}, dict[str, dict[str, Any]]()
    for name, condition in conditions.items():
        fitted_on = split if condition.fits_on_bars else None
        common[name] = {"fitted_on": fitted_on, "function": function, "seed": settings.seed}
        with blaming(f"Arm '{name}'" if name else None):
            builders[name] = PolicyBuilder(condition, panel, **common[name])
    require_playable(panel, max(builder.interval for builder in builders.values()))
    last_seen = max((b.last_seen for b in builders.values() if b.last_seen), default=None)
    chosen = choose_days(panel, last_seen, settings.dates, settings.split)
    days = settings.sample(chosen, settings.seed)
    stages = []
    for name, builder in builders.items():
        extent = (extents or {}).get(name, {})
        with blaming(f"Arm '{name}'"):
            own, own_days = overridden(settings, extent), days
            if "dates" in extent:
                own_days = _within(days, choose_days(panel, None, own.dates, settings.split))
        job = Playing(
            name=name or builder.name,
            condition=conditions[name],
            days=own.sample(own_days, settings.seed),
            settings=own.part(RolloutSettings),
            hardware=settings.part(Hardware),
            **common[name],
        )
        stages.append(Stage(job, out / "arms" / name if name else out, f"Playing {job.name}"))
    subtitle = f"{describe_panel(panel)} {describe_sample(days, chosen)}"
    return PlannedArms(days, subtitle, builders, stages)


def _within(days: Panel, span: Panel) -> Panel:
    return between(days, f"{span.dates[0]}:{span.dates[-1]}")


def log_audits(settings: PlaySettings, folder: Path, findings: Findings) -> None:
    """Send each arm's verdict, scores and counts to any Weights & Biases run, and no prices."""
    with wandb_run(settings, folder, identity(settings)) as wandb:
        if wandb is None:
            return
        for name, audit in findings.audits.items():
            prefix = f"{name}/" if len(findings.audits) > 1 else ""
            wandb.log({prefix + key: value for key, value in audit.headline_figures().items()})


def choose_days(
    panel: Panel, last_seen: str | None, dates: str | None, split: SplitSettings
) -> Panel:
    """The days to play: by default, those after the last date that any policy was fitted on."""
    if dates == "test":
        return split_by_date(panel, split).test
    if dates == "all" or (dates is None and last_seen is None):
        return panel
    if dates is not None:
        return between(panel, dates)
    require(
        panel.dates[-1] > np.datetime64(last_seen),
        f"Training saw dates up to {last_seen}, and these bars hold none later. "
        "Bring later bars, or pass --dates all for a result marked as in sample.",
    )
    return between(panel, f"{np.datetime64(last_seen) + np.timedelta64(1, 'D')}:")
