"""A whole study: both training stages, the channel beside its controls and rules, one report."""

import copy
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from softtape.agent.settings import Condition, Rule, See
from softtape.agent.trace import read_trace
from softtape.audit.arms import audit_arms
from softtape.audit.decisions import Arm
from softtape.data.panel import Panel
from softtape.data.reading import BarsSource
from softtape.data.simulator import Simulation, simulate
from softtape.data.splits import Split, sample_over_dates, split_by_date
from softtape.errors import require
from softtape.flags import overridden
from softtape.io.run_folder import RunFolder
from softtape.probes.scores import Probed, probe_encoders, with_twin
from softtape.report.blocks import Page, Paragraph, Section
from softtape.report.sections import probes
from softtape.runtime import Runtime
from softtape.settings import Parsed, require_at_least, setting
from softtape.training.logs import read_metrics
from softtape.workflows import workflow
from softtape.workflows.arms import Evaluator, RolloutSettings, sample_days
from softtape.workflows.channels import ChannelSettings, ChannelTrainer
from softtape.workflows.common import PanelSettings, as_begun, describe_panel
from softtape.workflows.encoders import EncoderSettings, check_pretraining, pretrained
from softtape.workflows.results import Comparison, publish

if TYPE_CHECKING:
    from softtape.channel.channel import Channel
    from softtape.channel.encoder import Encoder

Control = Literal[
    "untrained_encoder",
    "random_model",
    "free_vectors",
    "static_tokens",
    "lora",
    "one_token",
    "four_tokens",
    "rank_4",
    "top_words",
    "exact_facts",
]

# These two train nothing. They tell the model in plain words what the tokens would.
TOLD: dict[Control, Any] = {"top_words": "top_words", "exact_facts": "facts"}
# Each other control is the study's own channel with one setting changed.
_CHANGES: dict[Control, dict[str, Any]] = {
    "untrained_encoder": {"pretrain.steps": 0},
    "random_model": {"random_weights": True},
    "free_vectors": {"finetune.method": "free"},
    "static_tokens": {"finetune.method": "static"},
    "lora": {"finetune.method": "lora"},
    "one_token": {"finetune.tokens": 1},
    "four_tokens": {"finetune.tokens": 4},
    "rank_4": {"finetune.rank": 4},
}
_RULES: tuple[Rule, ...] = ("above_open", "last_down")
_ILLUSTRATION, _ILLUSTRATED_DAYS = "chart_and_tokens", 2
_PROBED_DAYS = 1000


class StudySettings(
    PanelSettings, RolloutSettings, ChannelSettings, EncoderSettings, kw_only=False
):
    command: ClassVar = "study"

    bars: BarsSource | None = setting(None, flag=str | None, fingerprinted=True)
    """Minute bars: a file, folder, glob or archive. In Python, they may also be a frame, or what
    `read_bars` returned. By default a market is simulated."""
    _: KW_ONLY
    simulation: Parsed[Simulation, dict] = setting(factory=Simulation)
    """The market to simulate when no bars are given."""
    limit: int | None = 260
    """Play a seeded sample of this many test stock-days, spread evenly over the dates."""
    controls: list[Control] = setting(factory=list)
    """Further arms, such as [lora,top_words]: each is the channel with one setting changed, or
    plain words in place of its tokens."""
    peft_steps: int | None = None
    """How many steps static_tokens and lora take, as they read text and cost far more. By default
    they take as many as the others."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(0, self, "peft_steps")
        require(
            self.bars is None or self.simulation == Simulation(),
            "--simulation settings apply only without --bars.",
        )
        require(
            "top_words" not in self.controls or self.finetune.method == "words",
            "The top_words control needs --finetune.method words.",
        )

    def for_control(self, control: Control) -> "StudySettings":
        settings = overridden(self, _CHANGES[control] | {"controls": []})
        if settings.finetune.uses_peft and self.peft_steps is not None:
            return overridden(settings, {"finetune.steps": self.peft_steps})
        return settings


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Study(Comparison):
    """A `Comparison` of a study's arms, with its `encoder`, that one's `scorecard`, and `channel`.

    Example:
        >>> result = softtape.study(bars)
        >>> result["channel"].verdict, result.channel.words
    """

    encoder: "Encoder"
    channel: "Channel"
    scorecard: Probed

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"scorecard": self.scorecard.to_dict()}


@workflow(StudySettings)
def study(settings: StudySettings) -> Study:
    """Train a channel, and play it on the test dates beside the probe, rules and any controls.

    Returns:
        Every arm's audit, and what was trained.

    Example:
        >>> result = softtape.study(bars, controls=["untrained_encoder"], out="runs/study")
        >>> result.arms["channel"].predictive
    """
    runtime, seed = settings.runtime(), settings.seed
    check_pretraining(settings, runtime)
    if settings.bars is None:
        panel = settings.lay_out(simulate(settings.simulation, seed=seed))
    else:
        panel = settings.open_panel(settings.bars)
    split = split_by_date(panel, settings.split)
    with RunFolder(settings) as run:
        begun = as_begun(settings, run.recorded_inputs)
        trainer = ChannelTrainer(begun, split, runtime)
        trained_controls = [control for control in begun.controls if control not in TOLD]
        controls = {
            c: ChannelTrainer(begun.for_control(c), split, runtime) for c in trained_controls
        }
        days, played = sample_days(split.test, settings.limit, seed)
        run.check(bars=panel.fingerprint)
        inputs, illustrated = trainer.check_model(), trainer.can_show_chart()
        run.claim(**inputs)

        encoder = pretrained(run.path / "encoder", split, settings, runtime)
        channel = trainer.train(run.path / "adapter", encoder)
        evaluator = Evaluator(days=days, runtime=runtime, settings=settings, seed=seed)
        arms = evaluator.play_all(_main_arms(channel, days), run.path / "arms")
        illustrations = _illustrate(evaluator, run.path, channel) if illustrated else []
        told: dict[str, Condition] = {
            c: Condition(adapter=channel, tell=TOLD[c]) for c in begun.controls if c in TOLD
        }
        arms += evaluator.play_all(told, run.path / "arms")
        for control, own_trainer in controls.items():
            home, own_encoder = run.path / "controls" / control, encoder
            if untrained := control == "untrained_encoder":
                own_encoder = pretrained(
                    home / "encoder", split, begun.for_control(control), runtime
                )
            own = own_trainer.train(home / "adapter", own_encoder)
            probe = {"untrained_probe": Condition(rule="probe", adapter=own)} if untrained else {}
            arms += evaluator.play_all(
                {control: Condition(adapter=own), **probe}, run.path / "arms"
            )

        card = _scorecard(encoder, split, settings, runtime)
        findings = audit_arms(arms + illustrations, seed=seed, draws=settings.draws)
        trained = f"Trained through {channel.config.model} on {split.train.describe()}."
        subtitle = f"{describe_panel(panel)} {trained} {played}"
        result = Study(findings, encoder=encoder, channel=channel, scorecard=card)
        page = partial(_page, run.path, subtitle, result, days)
        return replace(result, report=publish(run, result.to_dict(), page))


def _scorecard(
    encoder: "Encoder", split: Split, settings: StudySettings, runtime: Runtime
) -> Probed:
    from softtape.channel.encoder import load_gru

    seed, gru = settings.seed, copy.deepcopy(load_gru(encoder)).to(runtime.device)
    days = (sample_over_dates(part, _PROBED_DAYS, seed=seed) for part in (split.train, split.test))
    return probe_encoders(with_twin("encoder", gru, seed), *days, seed=seed, draws=settings.draws)


def _main_arms(channel: "Channel", days: Panel) -> dict[str, Condition]:
    rules: tuple[Rule, ...] = _RULES if days.simulation is None else ("exact_filter", *_RULES)
    return {
        "channel": Condition(adapter=channel),
        "probe": Condition(rule="probe", adapter=channel),
        **{rule: Condition(rule=rule, interval=channel.config.interval) for rule in rules},
    }


def _illustrate(evaluator: Evaluator, out: Path, channel: "Channel") -> list[Arm]:
    see: See = "both" if channel.config.see in ("text", "both") else "chart"
    few = sample_over_dates(evaluator.days, _ILLUSTRATED_DAYS, seed=evaluator.seed)
    conditions = {_ILLUSTRATION: Condition(adapter=channel, see=see)}
    return replace(evaluator, days=few).play_all(conditions, out / "arms", illustration=True)


def _page(out: Path, subtitle: str, result: Study, days: Panel) -> Page:
    from softtape.report.sections.channel import training_curves
    from softtape.report.sections.run import decision_blocks, model_blocks, timing_page

    findings = result.findings
    metrics = {stage: read_metrics(out / stage) for stage in ("encoder", "adapter")}
    inside = model_blocks("channel", out / "arms/channel", findings, days)
    sections = [
        Section("Training", training_curves(metrics)),
        Section("The encoder", [*probes.headline(result.scorecard), Paragraph(probes.METHOD)]),
        Section("Inside the channel", inside),
    ]
    if _ILLUSTRATION in findings.scored:
        blocks = decision_blocks(_ILLUSTRATION, read_trace(out / "arms" / _ILLUSTRATION), days)
        sections.append(Section("With a chart", blocks))
    return timing_page(out, "Timing of a learned channel", subtitle, findings, days, sections)
