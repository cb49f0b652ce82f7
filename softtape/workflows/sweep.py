"""`softtape sweep`: many conditions on the same stock-days, compared in pairs."""

import re
import time
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any

import numpy as np

from softtape import progress
from softtape.agent.observation import lone_observation
from softtape.agent.settings import AgentSettings
from softtape.audit.arms import audit_arms
from softtape.audit.decisions import DECISIONS_FILE
from softtape.errors import SofttapeError, require
from softtape.flags import overridden
from softtape.io.formats import write_document
from softtape.io.run_folder import RunFolder
from softtape.report.blocks import Section
from softtape.report.sections.published import Switches, published_blocks
from softtape.settings import option, resolved
from softtape.workflows.arms import Evaluator, PlayOptions, choose_days, sample_days
from softtape.workflows.common import Machine, describe_panel
from softtape.workflows.conditions import Condition
from softtape.workflows.players import PolicyBuilder
from softtape.workflows.reporting import RESULTS, publish


@dataclass(kw_only=True)
class Options(PlayOptions):
    arms: dict[str, dict[str, Any]] = option(factory=dict, free=True)
    """Each arm's name, and the switches in which it differs from those given here."""
    reference: str | None = None
    """The arm that the others are compared with. Unset: the first."""
    estimate: bool = option(False, free=True)
    """Check every arm and estimate the time, then stop."""

    def conditions(self) -> dict[str, Condition]:
        conditions = {}
        for name, changes in self.arms.items():
            require(
                re.fullmatch(r"[a-z0-9][a-z0-9_.-]{0,59}", str(name)),
                f"An arm's name is its folder's, so use a-z, 0-9, '_', '-' and '.', not '{name}'.",
            )
            shared = self.condition
            if changes.get("rule"):  # Of the switches that the arms share, a rule takes only these.
                agent = AgentSettings(interval=shared.agent.interval)
                shared = Condition(adapter=shared.adapter, agent=agent)
            try:
                conditions[str(name)] = overridden(shared, changes, prog="softtape eval")
            except SofttapeError as error:
                raise SofttapeError(f"Arm '{name}': {error}") from error
        return conditions


def run(options: Options) -> None:
    conditions = options.conditions()
    require(conditions, "A sweep needs arms. Give --config a YAML file with them, or a preset.")
    require(
        options.reference in (None, *conditions), f"No arm '{options.reference}' to compare with."
    )
    panel = options.open_panel(options.bars)
    players = {
        name: PolicyBuilder(condition, panel, split=options.split, seed=options.seed)
        for name, condition in conditions.items()
    }
    chosen = choose_days(panel, list(players.values()), options.dates, options.split)
    days, played = sample_days(chosen, options.rollout.limit, options.seed)
    inputs: dict[str, Any] = {"bars": panel.fingerprint, "list of arms": list(players)}
    for name, player in players.items():
        fixed = resolved(player.condition, with_free=False)
        inputs[f"arm {name}"] = {"settings": fixed, **player.fingerprint()}
    folder, machine = RunFolder(options.out, "sweep", options, inputs), Machine(options.hardware)
    stage = Evaluator(days=days, machine=machine, settings=options.rollout, seed=options.seed)

    models, estimates = {}, {}
    for name, player in players.items():
        if player.context and not (options.out / "arms" / name / DECISIONS_FILE).exists():
            models[f"model of {name}"] = player.check_model(machine)
            estimates[name] = _estimate_seconds(player, stage)
    _show_estimates(estimates)
    if options.estimate:
        return
    folder.claim(**models)

    arms = [
        stage.play(name, player, options.out / "arms" / name) for name, player in players.items()
    ]
    if not progress.is_rank_zero():
        return
    findings = audit_arms(
        arms, seed=options.seed, draws=options.rollout.draws, reference=options.reference
    )
    write_document(options.out / RESULTS, "study", findings.to_dict())
    published = Section("Beside the paper", published_blocks(_switches(players), findings.audits))
    publish(
        options.out,
        "A sweep of conditions",
        f"{describe_panel(panel)} {played}",
        findings,
        days,
        [published],
    )


def _estimate_seconds(player: PolicyBuilder, stage: Evaluator) -> float:
    """Time one batch's step at midday, after the step before it has filled the cache."""
    policy, _ = player.unfitted_policy(stage.machine)
    counts = stage.days.decision_counts(player.interval)
    batch = stage.days.take(np.flatnonzero(counts == counts.max())[: stage.settings.micro_batch])
    for step in (max(counts.max() // 2 - 1, 0), counts.max() // 2):
        seen = lone_observation(
            batch.prices,
            batch.volumes,
            step=step,
            interval=player.interval,
            day_minutes=int(batch.lengths[0]),
        )
        # A busy morning, so that the account and the notes have their usual length.
        note = "rose " * player.condition.agent.note_tokens
        seen = replace(
            seen, actions=seen.actions + np.arange(step) % 2, notes=[[note] * step] * len(seen)
        )
        start = time.perf_counter()
        policy(seen)
    each = (time.perf_counter() - start) / len(batch)
    rollouts = 1 + stage.settings.replays(player, stage.days)
    return float(each * counts.sum() * rollouts / stage.machine.shard.size)


def _show_estimates(seconds: dict[str, float]) -> None:
    if seconds:
        for name, total in (*seconds.items(), ("In all", sum(seconds.values()))):
            progress.remark(f"{name:<32} about {timedelta(seconds=round(total))}")


def _switches(players: dict[str, PolicyBuilder]) -> dict[str, Switches]:
    return {
        name: Switches(
            context.see,
            context.interval,
            context.account,
            context.notes,
            context.directive,
            player.channel.design.method if player.channel else None,
        )
        for name, player in players.items()
        if (context := player.context)
    }
