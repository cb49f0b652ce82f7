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
from softtape.data.splits import Split, sample_over_dates
from softtape.io.run_folder import RunFolder
from softtape.probes.scores import Probed, probe_encoders, with_twin
from softtape.report.blocks import Page
from softtape.runtime import Runtime
from softtape.workflows import workflow
from softtape.workflows.arms import Evaluator
from softtape.workflows.channels import stored_channel
from softtape.workflows.common import describe_panel
from softtape.workflows.encoders import stored_encoder
from softtape.workflows.experiments.layout import CHANNEL, pairs_of
from softtape.workflows.experiments.planning import Plan, plan_study
from softtape.workflows.experiments.scheduler import run_here, run_side_by_side, stage_runtime
from softtape.workflows.experiments.settings import StudySettings
from softtape.workflows.experiments.stages import Fold, folds_of
from softtape.workflows.results import Comparison, publish

if TYPE_CHECKING:
    from softtape.channel.channel import Channel
    from softtape.channel.encoder import Encoder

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

    Its `encoder`, that one's `scorecard`, and its `channel` are those of the first seed in the last
    fold, which has seen the most dates.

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
    runtime, at_once = stage_runtime(settings, settings.runtime())
    panel = settings.panel()
    folds, sampled = folds_of(panel, settings)
    with RunFolder(settings) as folder:
        plan = plan_study(settings, panel, folds, runtime, folder)
        folder.claim()
        due = [stage for stage in plan.stages if not stage.is_done()]
        runtime.barrier()  # All agree on what is due before anyone writes.
        if at_once > 1:
            run_side_by_side(due, plan.layout, panel, settings)
        else:
            run_here(due, plan.layout, folds, runtime)
        runtime.write(plan.copy_shared_arms)

        played = _read_arms(plan, folds, settings, runtime)
        pairs = pairs_of(plan.arms[plan.layout.shown], list(settings.variants))
        findings = audit_arms(played, seed=settings.seed, pairs=pairs, **settings.auditing())
        runs = {
            (seed, fold): _run(plan, seed, fold, folds[fold].split, findings, settings, runtime)
            for seed, fold in plan.layout.runs
        }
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

            trained = describe_training(str(shown.channel.config.model), plan, folds)
            subtitle = f"{describe_panel(panel)} {trained} {sampled}"
            return study_page(findings, shown.scorecard, plan, folds, subtitle)

        return replace(result, report=publish(folder, result.to_dict(), page))


def _read_arms(
    plan: Plan, folds: Sequence[Fold], settings: StudySettings, runtime: Runtime
) -> list[Arm]:
    layout, seed = plan.layout, settings.seed
    readers = [Evaluator(days=f.days, runtime=runtime, settings=settings, seed=seed) for f in folds]
    read: dict[Path, Arm] = {}  # All the seeds have the same rules' arms.
    arms = []
    for run in layout.runs:
        folders = {name: layout.arm_folder(name, *run) for name in plan.arms[run]}
        for name, folder in folders.items():
            if folder not in read:
                read[folder] = readers[run[1]].read(name, folder, run=layout.label(*run))
        arms += [replace(read[folder], seed=run[0], fold=run[1]) for folder in folders.values()]
    return arms


def _run(
    plan: Plan,
    seed: int,
    fold: int,
    split: Split,
    findings: Findings,
    settings: StudySettings,
    runtime: Runtime,
) -> StudyRun:
    return StudyRun(
        seed=seed,
        fold=fold,
        trained_until=split.validation.dates[-1].item(),
        test_from=split.test.dates[0].item(),
        test_to=split.test.dates[-1].item(),
        arms=findings.runs[seed, fold],
        encoders={name: stored_encoder(at) for name, at in plan.encoders[seed, fold].items()},
        channels={name: stored_channel(at) for name, at in plan.channels[seed, fold].items()},
        _probe=partial(_scorecard, split, seed, settings, runtime),
    )


def _scorecard(
    split: Split, trained_with: int, settings: StudySettings, runtime: Runtime, encoder: "Encoder"
) -> Probed:
    from softtape.channel.encoder import load_gru

    seed, gru = settings.seed, copy.deepcopy(load_gru(encoder)).to(runtime.device)
    days = (sample_over_dates(part, _PROBED_DAYS, seed=seed) for part in (split.train, split.test))
    candidates = with_twin("encoder", gru, trained_with)
    return probe_encoders(candidates, *days, seed=seed, draws=settings.draws)
