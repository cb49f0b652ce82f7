"""A sweep: many conditions on the same stock-days, compared in pairs."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, ClassVar

from softtape import progress
from softtape.agent.builder import PolicyBuilder
from softtape.agent.settings import Condition
from softtape.audit.arms import audit_arms
from softtape.curves import check_wandb
from softtape.errors import blaming, require
from softtape.flags import overridden
from softtape.io.run_folder import RunFolder
from softtape.report.blocks import Block, Page, Section
from softtape.report.sections.published import Switches, published_blocks
from softtape.settings import identity, setting
from softtape.stages.estimator import estimate
from softtape.stages.playing import played_arm
from softtape.stages.runner import Pipeline
from softtape.workflows import workflow
from softtape.workflows.common import require_arm_name
from softtape.workflows.evaluation import PlaySettings, log_audits, plan_arms
from softtape.workflows.results import Comparison, publish

_EXTENT = ("limit", "dates", "mirror")


class SweepSettings(PlaySettings):
    command: ClassVar = "sweep"

    arms: dict[str, dict[str, Any]] = setting(factory=dict, fingerprinted=True)
    """Each arm's name, and the switches in which it differs from those given here. An arm may
    also have its own mirror, and play only some of the stock-days, by its own limit or dates."""
    reference: str | None = None
    """The arm that the others are compared with. By default it is the first."""
    estimate: bool = setting(False, resume_safe=True)
    """Check every arm and estimate the time, then stop without playing."""

    def conditions(self) -> dict[str, Condition]:
        conditions = {}
        for name, changes in self.arms.items():
            require_arm_name(str(name))
            shared = self.part(Condition)
            if changes.get("rule"):  # Of the switches that the arms share, a rule takes only these.
                shared = Condition(adapter=shared.adapter, interval=shared.interval)
            with blaming(f"Arm '{name}'"):
                switches = {key: value for key, value in changes.items() if key not in _EXTENT}
                conditions[str(name)] = overridden(shared, switches)
        return conditions

    def extents(self) -> dict[str, dict[str, Any]]:
        """Each arm's own `limit`, `dates` and `mirror`, where it gives any."""
        return {
            str(name): {key: changes[key] for key in _EXTENT if key in changes}
            for name, changes in self.arms.items()
        }


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Sweep(Comparison):
    """A `Comparison` of a sweep's arms. It has none if the sweep was only estimated.

    Attributes:
        estimated_seconds: The time expected for each model's arm that was still to play.

    Example:
        >>> softtape.sweep(bars, arms=arms, estimate=True).estimated_seconds
    """

    estimated_seconds: Mapping[str, float]

    def summary(self) -> list[Block]:
        return super().summary() if self.arms else []


@workflow(SweepSettings)
def sweep(settings: SweepSettings) -> Sweep:
    """Play many conditions on the same stock-days, and compare each with a reference.

    Returns:
        Every arm's audit, and the paired differences.

    Example:
        >>> arms = {"text": {"see": "text"}, "chart": {"see": "chart"}, "coin": {"rule": "coin"}}
        >>> softtape.sweep(bars, arms=arms, limit=40, out="runs/sweep")
    """
    runtime, seed, conditions = settings.runtime(), settings.seed, settings.conditions()
    require(conditions, "A sweep needs arms. Give --config a YAML file with them, or a preset.")
    require(
        settings.reference in (None, *conditions), f"No arm '{settings.reference}' to compare with."
    )
    check_wandb(settings)
    panel = settings.open_panel(settings.bars)
    with RunFolder(settings) as run:
        extents = settings.extents()
        days, subtitle, builders, stages = plan_arms(
            settings, panel, conditions, run.path, extents=extents
        )
        inputs: dict[str, Any] = {"bars": panel.fingerprint, "list of arms": list(builders)}
        for name, builder in builders.items():
            inputs[f"arm {name}"] = {
                "settings": _switches_of(conditions[name]),
                "extent": json.dumps(extents[name], default=str),
                **builder.fingerprint(),
            }
        run.check(**inputs)

        due = {
            name: stage
            for name, stage in zip(builders, stages, strict=True)
            if stage.job.is_slow and not stage.job.is_done(stage.folder)
        }
        seconds = {}
        for name, stage in due.items():  # One arm at a time, so that each model loads only once.
            with blaming(f"Arm '{name}'"):
                run.check(**{f"model of {name}": builders[name].check_model(runtime)})
                found = estimate([stage], runtime, sharing=runtime.size)
                seconds[name] = found.seconds[stage.title]
        _remark_estimates(seconds)
        if settings.estimate:
            return Sweep(audit_arms([]), estimated_seconds=seconds)

        expected = {stage.title: seconds[name] for name, stage in due.items()}
        pipeline = Pipeline(stages, expected).run(run, runtime)
        arms = [played_arm(stage, pipeline.result(stage)) for stage in stages]
        findings = audit_arms(arms, seed=seed, reference=settings.reference, **settings.auditing())

        def page() -> Page:
            from softtape.report.sections.run import timing_page

            beside = published_blocks(_paper_switches(builders), findings.audits)
            own = Section("Beside the paper", beside)
            return timing_page(run.path, "A sweep of conditions", subtitle, findings, days, [own])

        report = publish(run, Comparison(findings).to_dict(), page)
        log_audits(settings, run.path, findings)
    return Sweep(findings, report, estimated_seconds=seconds)


def _switches_of(condition: Condition) -> dict[str, Any]:
    """What the record holds of an arm's settings. A rule has only these two."""
    if condition.rule:
        return {"rule": condition.rule, "interval": condition.interval}
    return identity(condition)


def _remark_estimates(seconds: dict[str, float]) -> None:
    if seconds:
        for name, total in (*seconds.items(), ("In all", sum(seconds.values()))):
            progress.remark(f"{name:<32} about {timedelta(seconds=round(total))}")


def _paper_switches(builders: dict[str, PolicyBuilder]) -> dict[str, Switches]:
    return {
        name: Switches(
            prompts.see,
            prompts.interval,
            prompts.account,
            prompts.notes,
            prompts.directive,
            builder.channel.config.method if builder.channel else None,
        )
        for name, builder in builders.items()
        if (prompts := builder.prompts)
    }
