"""A whole study: channels trained for each seed and fold, played beside rules, and one report."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from softtape.audit.arms import Findings, audit_arms
from softtape.audit.decisions import Arm
from softtape.audit.results import Audit
from softtape.data.splits import sample_over_dates
from softtape.io.run_folder import RunFolder
from softtape.probes.scores import Probed, probe_encoders, with_twin
from softtape.report.blocks import Page
from softtape.stages.playing import played_arm
from softtape.workflows import workflow
from softtape.workflows.common import describe_panel
from softtape.workflows.experiments.plan import StudyPlan
from softtape.workflows.experiments.settings import StudySettings
from softtape.workflows.experiments.stored import CHANNEL, pairs_of
from softtape.workflows.results import Comparison, publish

if TYPE_CHECKING:
    from softtape_adapter.channel import Channel
    from softtape_encoder.encoder import Encoder

_PROBED_DAYS = 1000


@dataclass(frozen=True, eq=False, kw_only=True)
class StudyRun:
    """One seed in one fold of a study.

    Attributes:
        trained_until: The last date on which anything was fitted or chosen.
        arms: Each arm's audit on this run alone. Only the study's pooled verdicts are findings.
        encoders, channels: What was trained, by the name of its variant or control.

    Example:
        >>> run = softtape.study(bars, seeds=[0, 1], folds=2).runs[0]
        >>> run.test_from, run.arms["channel"].predictive, run.channel
    """

    seed: int
    fold: int
    trained_until: date
    test_from: date
    test_to: date
    arms: Mapping[str, Audit] = field(repr=False)
    encoders: Mapping[str, "Encoder"] = field(repr=False)
    channels: Mapping[str, "Channel"] = field(repr=False)
    _probe: Callable[["Encoder"], Probed] = field(repr=False)

    @property
    def encoder(self) -> "Encoder":
        return self.encoders[CHANNEL]

    @property
    def channel(self) -> "Channel":
        return self.channels[CHANNEL]

    @cached_property
    def scorecard(self) -> Probed:
        """The encoder's scores on this fold's test dates, worked out when first asked for."""
        return self._probe(self.encoder)

    def to_dict(self) -> dict[str, Any]:
        dates = {n: str(getattr(self, n)) for n in ("trained_until", "test_from", "test_to")}
        arms = {name: audit.to_dict() for name, audit in self.arms.items()}
        return {"seed": self.seed, "fold": self.fold, **dates, "arms": arms}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Study(Comparison):
    """A `Comparison` of a study's arms, pooled over its `runs`.

    Its `encoder`, `scorecard` and `channel` are those of the first seed in the last fold,
    which has seen the most dates.

    Example:
        >>> result = softtape.study(bars)
        >>> result["channel"].verdict, result.channel.words
    """

    encoder: "Encoder"
    channel: "Channel"
    scorecard: Probed
    runs: Sequence[StudyRun]

    def to_dict(self) -> dict[str, Any]:
        own = {"runs": [run.to_dict() for run in self.runs], "scorecard": self.scorecard.to_dict()}
        return super().to_dict() | own


@workflow(StudySettings)
def study(settings: StudySettings) -> Study:
    """Train a channel, and play it on the test dates beside the probe, rules and any variants.

    With several `seeds` or `folds`, each is trained and played apart, and the verdicts pool them.

    Returns:
        Every arm's audit, and what was trained.

    Example:
        >>> wide = {"pretrain": {"hidden": 128}}
        >>> result = softtape.study(bars, seeds=[0, 1, 2], folds=4, variants={"wide": wide})
        >>> result.arms["channel"].predictive, result.differences
    """
    runtime, panel = settings.runtime(), settings.panel()
    with RunFolder(settings) as folder:
        plan = StudyPlan(settings, panel, folder, runtime)
        plan.check_models(folder, plan.runtime)
        plan.pipeline.run(folder, plan.runtime, at_once=plan.at_once)

        pairs = pairs_of(list(plan.runs[plan.layout.shown].arms), list(settings.variants))
        findings = audit_arms(_arms(plan), seed=settings.seed, pairs=pairs, **settings.auditing())
        runs = {at: _study_run(plan, *at, findings, settings) for at in plan.layout.runs}
        shown = runs[plan.layout.shown]
        result = Study(
            findings,
            encoder=shown.encoder,
            channel=shown.channel,
            scorecard=shown.scorecard,
            runs=list(runs.values()),
        )

        def page() -> Page:
            from softtape.workflows.experiments.page import describe_training, study_page

            trained = describe_training(str(shown.channel.config.model), plan)
            subtitle = f"{describe_panel(panel)} {trained} {plan.sampled}"
            return study_page(findings, shown.scorecard, plan, subtitle)

        return replace(result, report=publish(folder, result.to_dict(), page))


def _arms(plan: StudyPlan) -> list[Arm]:
    read: dict[Path, Arm] = {}  # All the seeds have the same rules' arms, which warn only once.
    arms = []
    for (seed, fold), run in plan.runs.items():
        for stage in run.arms.values():
            if stage.folder not in read:
                read[stage.folder] = played_arm(stage, plan.pipeline.result(stage))
            arms.append(replace(read[stage.folder], seed=seed, fold=fold))
    return arms


def _study_run(
    plan: StudyPlan, seed: int, fold: int, findings: Findings, settings: StudySettings
) -> StudyRun:
    split, stages, result_of = plan.folds[fold].split, plan.runs[seed, fold], plan.pipeline.result

    def probe(encoder: "Encoder") -> Probed:
        candidates = with_twin("encoder", copy.deepcopy(encoder).to(plan.runtime.device), seed)
        sample = partial(sample_over_dates, limit=_PROBED_DAYS, seed=settings.seed)
        days = sample(split.train), sample(split.test)
        return probe_encoders(candidates, *days, seed=settings.seed, draws=settings.draws)

    return StudyRun(
        seed=seed,
        fold=fold,
        trained_until=split.validation.dates[-1].item(),
        test_from=split.test.dates[0].item(),
        test_to=split.test.dates[-1].item(),
        arms=findings.runs[seed, fold],
        encoders={name: result_of(stage) for name, stage in stages.encoders.items()},
        channels={name: result_of(stage) for name, stage in stages.channels.items()},
        _probe=probe,
    )
