"""`softtape study`: both training stages, the channel beside its controls and rules, one report."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from softtape import progress
from softtape.agent.settings import AgentSettings, Rule
from softtape.agent.trace import read_trace
from softtape.audit.arms import Findings, audit_arms
from softtape.audit.decisions import Arm
from softtape.channel.config import ChannelConfig
from softtape.data.grid import build_panel
from softtape.data.panel import Panel
from softtape.data.simulator import Simulation, simulate
from softtape.data.splits import sample_over_dates, split_by_date
from softtape.errors import require
from softtape.io.formats import write_document
from softtape.io.run_folder import RunFolder
from softtape.report.blocks import Section
from softtape.report.sections.channel import training_curves
from softtape.settings import flat, option, require_at_least
from softtape.training.logs import read_metrics
from softtape.training.settings import Pretrain
from softtape.workflows.arms import Evaluator, RolloutSettings, sample_days
from softtape.workflows.channels import ChannelOptions, ChannelTrainer
from softtape.workflows.common import GridOptions, Machine, describe_days, describe_panel
from softtape.workflows.conditions import Condition
from softtape.workflows.players import PolicyBuilder
from softtape.workflows.reporting import RESULTS, decision_blocks, model_blocks, publish

Control = Literal[
    "untrained_encoder",
    "random_model",
    "free_vectors",
    "static_tokens",
    "lora",
    "one_token",
    "four_tokens",
    "rank_4",
]

# Each control is the study's own channel with one setting changed.
_CHANGES: dict[Control, tuple[str, dict[str, Any]]] = {
    "untrained_encoder": ("pretrain", {"steps": 0}),
    "random_model": ("frozen", {"random_weights": True}),
    "free_vectors": ("finetune", {"method": "free"}),
    "static_tokens": ("finetune", {"method": "static"}),
    "lora": ("finetune", {"method": "lora"}),
    "one_token": ("finetune", {"tokens": 1}),
    "four_tokens": ("finetune", {"tokens": 4}),
    "rank_4": ("finetune", {"rank": 4}),
}
_RULES: tuple[Rule, ...] = ("above_open", "last_down")
_ILLUSTRATION, _ILLUSTRATED_DAYS = "chart_and_tokens", 2


@dataclass(kw_only=True)
class Options(ChannelOptions, GridOptions):
    bars: str | None = option(None, free=True)
    """Minute bars: a file, folder, glob or archive. Unset: a simulated market."""
    simulation: Simulation = field(default_factory=Simulation)
    pretrain: Pretrain = field(default_factory=Pretrain)
    rollout: RolloutSettings = flat(lambda: RolloutSettings(limit=260))
    controls: list[Control] = field(default_factory=list)
    """Further channels to train and play, each with one setting changed: [lora,rank_4]."""
    peft_steps: int | None = None
    """Steps for static_tokens and lora, which read text and cost far more. Unset: as the others."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(0, self, "peft_steps")
        require(
            self.bars is None or self.simulation == Simulation(),
            "--simulation settings apply only without --bars.",
        )

    def for_control(self, control: Control) -> "Options":
        group, changes = _CHANGES[control]
        options = replace(self, **{group: replace(getattr(self, group), **changes)})
        if options.finetune.uses_peft and self.peft_steps is not None:
            options.finetune = replace(options.finetune, steps=self.peft_steps)
        return options


def run(options: Options) -> None:
    options.hardware.require_shareable(options.pretrain.batch_size, "--pretrain.batch_size")
    panel = _open_panel(options)
    split, machine = split_by_date(panel, options.split), Machine(options.hardware)
    workshop = ChannelTrainer(options, split, machine)
    controls = {c: ChannelTrainer(options.for_control(c), split, machine) for c in options.controls}
    days, played = sample_days(split.test, options.rollout.limit, options.seed)
    folder = RunFolder(options.out, "study", options, {"bars": panel.fingerprint})
    inputs, illustrated = workshop.check_model(), workshop.can_show_chart()
    folder.claim(**inputs)

    encoder = workshop.encoder(options.out / "encoder", options.pretrain)
    design = workshop.channel(options.out / "adapter", *encoder).design
    stage = Evaluator(days=days, machine=machine, settings=options.rollout, seed=options.seed)
    arms = [_play(options, stage, *arm) for arm in _main_arms(options, design, days).items()]
    illustrations = [_illustrate(options, stage, design)] if illustrated else []
    for control, own_workshop in controls.items():
        arms += _play_control(options.for_control(control), stage, control, own_workshop)
    if not progress.is_rank_zero():
        return

    findings = audit_arms(arms + illustrations, seed=options.seed, draws=options.rollout.draws)
    write_document(options.out / RESULTS, "study", findings.to_dict())
    trained = f"Trained through {design.model} on {describe_days(split.train)}."
    subtitle = f"{describe_panel(panel)} {trained} {played}"
    sections = _sections(options.out, findings, days)
    publish(options.out, "Timing of a learned channel", subtitle, findings, days, sections)


def _main_arms(options: Options, design: ChannelConfig, days: Panel) -> dict[str, Condition]:
    adapter, agent = options.out / "adapter", AgentSettings(interval=design.interval)
    rules: tuple[Rule, ...] = _RULES if days.simulation is None else ("exact_filter", *_RULES)
    return {
        "channel": Condition(adapter=adapter),
        "probe": Condition(rule="probe", adapter=adapter),
        **{rule: Condition(rule=rule, agent=agent) for rule in rules},
    }


def _illustrate(options: Options, stage: Evaluator, design: ChannelConfig) -> Arm:
    agent = AgentSettings(see="both" if design.see in ("text", "both") else "chart")
    few = replace(stage, days=sample_over_dates(stage.days, _ILLUSTRATED_DAYS, seed=options.seed))
    return _play(
        options, few, _ILLUSTRATION, Condition(adapter=options.out / "adapter", agent=agent)
    )


def _play_control(
    options: Options, stage: Evaluator, control: Control, workshop: ChannelTrainer
) -> list[Arm]:
    home, untrained = options.out / "controls" / control, control == "untrained_encoder"
    encoder = workshop.encoder((home if untrained else options.out) / "encoder", options.pretrain)
    workshop.channel(home / "adapter", *encoder)
    conditions: dict[str, Condition] = {control: Condition(adapter=home / "adapter")}
    if untrained:
        conditions["untrained_probe"] = Condition(rule="probe", adapter=home / "adapter")
    return [_play(options, stage, *arm) for arm in conditions.items()]


def _play(options: Options, stage: Evaluator, name: str, condition: Condition) -> Arm:
    player = PolicyBuilder(condition, stage.days, split=options.split, seed=options.seed)
    return stage.play(name, player, options.out / "arms" / name, illustration=name == _ILLUSTRATION)


def _open_panel(options: Options) -> Panel:
    if options.bars is not None:
        return options.open_panel(options.bars)
    panel = build_panel(simulate(options.simulation, seed=options.seed), options.grid)
    progress.remark(describe_panel(panel))
    return panel


def _sections(out: Path, findings: Findings, days: Panel) -> list[Section]:
    metrics = {stage: read_metrics(out / stage) for stage in ("encoder", "adapter")}
    inside = model_blocks("channel", out / "arms/channel", findings, days)
    sections = [
        Section("Training", training_curves(metrics)),
        Section("Inside the channel", inside),
    ]
    if _ILLUSTRATION in findings.scored:
        blocks = decision_blocks(_ILLUSTRATION, read_trace(out / "arms" / _ILLUSTRATION), days)
        sections.append(Section("With a chart", blocks))
    return sections
