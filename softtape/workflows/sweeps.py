"""A sweep: many conditions on the same stock-days, compared in pairs."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, ClassVar

from softtape import progress
from softtape.agent.builder import PolicyBuilder
from softtape.agent.rollout import require_playable
from softtape.agent.settings import Condition
from softtape.audit.arms import audit_arms
from softtape.audit.decisions import DECISIONS_FILE
from softtape.errors import SofttapeError, require
from softtape.flags import overridden
from softtape.io.run_folder import RunFolder
from softtape.report.blocks import Block, Page, Section
from softtape.report.sections.published import Switches, published_blocks
from softtape.settings import identity, setting
from softtape.workflows import workflow
from softtape.workflows.arms import Evaluator, choose_days, require_arm_name, sample_days
from softtape.workflows.common import as_begun, describe_panel
from softtape.workflows.estimates import rollout_seconds
from softtape.workflows.evaluation import PlaySettings
from softtape.workflows.results import Comparison, publish


class SweepSettings(PlaySettings):
    command: ClassVar = "sweep"

    arms: dict[str, dict[str, Any]] = setting(factory=dict, fingerprinted=True)
    """Each arm's name, and the switches in which it differs from those given here."""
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
            try:
                conditions[str(name)] = overridden(shared, changes)
            except SofttapeError as error:
                raise SofttapeError(f"Arm '{name}': {error}") from error
        return conditions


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
    panel = settings.open_panel(settings.bars)
    with RunFolder(settings) as run:
        builders = {
            name: PolicyBuilder(
                _as_begun(name, condition, run), panel, split=settings.split, seed=seed
            )
            for name, condition in conditions.items()
        }
        require_playable(panel, max(builder.interval for builder in builders.values()))
        chosen = choose_days(panel, list(builders.values()), settings.dates, settings.split)
        days, played = sample_days(chosen, settings, seed)
        inputs: dict[str, Any] = {"bars": panel.fingerprint, "list of arms": list(builders)}
        for name, builder in builders.items():
            inputs[f"arm {name}"] = {
                "settings": _switches_of(conditions[name]),
                **builder.fingerprint(),
            }
        run.check(**inputs)

        evaluator = Evaluator(days=days, runtime=runtime, settings=settings, seed=seed)
        models, seconds = {}, {}
        for name, builder in builders.items():
            if builder.prompts and not (run.path / "arms" / name / DECISIONS_FILE).exists():
                models[f"model of {name}"] = builder.check_model(runtime)
                seconds[name] = rollout_seconds(builder, evaluator)
        _remark_estimates(seconds)
        if settings.estimate:
            return Sweep(audit_arms([]), estimated_seconds=seconds)
        run.claim(**models)

        arms = [evaluator.play(name, b, run.path / "arms" / name) for name, b in builders.items()]
        findings = audit_arms(arms, seed=seed, reference=settings.reference, **settings.auditing())

        def page() -> Page:
            from softtape.report.sections.run import timing_page

            beside = published_blocks(_paper_switches(builders), findings.audits)
            subtitle, own = f"{describe_panel(panel)} {played}", Section("Beside the paper", beside)
            return timing_page(run.path, "A sweep of conditions", subtitle, findings, days, [own])

        report = publish(run, Comparison(findings).to_dict(), page)
    return Sweep(findings, report, estimated_seconds=seconds)


def _as_begun(name: str, condition: Condition, run: RunFolder) -> Condition:
    recorded = run.recorded_inputs
    inputs = recorded.get(f"arm {name}", {}) | {"model": recorded.get(f"model of {name}")}
    return condition if condition.rule else as_begun(condition, inputs)


def _switches_of(condition: Condition) -> dict[str, Any]:
    """What the record holds of an arm's settings. No model's default can reach a rule."""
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
