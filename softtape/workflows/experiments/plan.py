"""A study's stages: for each seed and fold, each variant's training and arms, and the rules."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from softtape.agent.settings import Condition
from softtape.data.panel import Panel
from softtape.data.splits import Split, between, sample_over_dates, walk_forward
from softtape.errors import blaming, require
from softtape.io.formats import read_document
from softtape.io.run_folder import RunFolder
from softtape.llm.settings import ModelSettings
from softtape.runtime import Hardware, Runtime, launcher_variables
from softtape.settings import values_of
from softtape.stages.playing import Playing, RolloutSettings
from softtape.stages.runner import Pipeline, Stage
from softtape.workflows.common import describe_sample
from softtape.workflows.experiments.settings import StudySettings, Variant
from softtape.workflows.experiments.stored import CHANNEL, ILLUSTRATION, RULES
from softtape.workflows.results import RESULTS

_ILLUSTRATED_DECISIONS = 6  # the first of one stock-day


@dataclass(frozen=True)
class Fold:
    """A fold's dates, and the `days` of the study's sample that lie among its test dates."""

    split: Split[Panel]
    days: Panel


@dataclass(frozen=True)
class RunStages:
    """The stages of one seed in one fold, by the name of their variant or arm."""

    encoders: dict[str, Stage]
    channels: dict[str, Stage]
    arms: dict[str, Stage]


class StudyPlan:
    """All the stages of a study. The constructor makes every check that needs no model.

    Attributes:
        runs: Each run's stages, by seed and fold. `check_models` sets this and `pipeline`.
        sampled: A sentence that says which stock-days are played.
        at_once: How many stages run side by side.
        runtime: The runtime that each stage gets.
    """

    def __init__(
        self, settings: StudySettings, panel: Panel, run: RunFolder, whole: Runtime
    ) -> None:
        self.variants, self.layout = settings.all_variants(), settings.layout(run.path)
        # Several runs take a device each, which needs no traffic between devices. One run, or the
        # processes of a launcher, share every batch.
        shares = whole.size == 1 or len(self.layout.runs) == 1 or launcher_variables()
        self.runtime = whole if shares else whole.one_device()
        self.at_once = 1 if shares else whole.size
        self.folds, self.sampled = _folds(panel, settings)
        self._rules = RULES if panel.simulation is not None else RULES[1:]
        self._check_settings()
        _check_bars(panel, run)
        self._require_nothing_dropped()

    def check_models(self, run: RunFolder, runtime: Runtime) -> None:
        """Try each model that the user named, compare each variant with the record, and list the
        stages. They depend on the model, which decides whether a chart can be shown.
        """
        own, split = self.variants[0].settings, self.folds[0].split
        named = {
            f"variant {variant.name}": variant for variant in self.variants if variant.is_named
        }
        for key, variant in named.items():
            before = run.recorded_inputs.get(key, {}).get("changes", variant.recorded_changes)
            require(
                before == variant.recorded_changes,
                f"In {run.path}, the {key} has {before}, and now it would have "
                f"{variant.recorded_changes}. Give the new one another name, or choose another "
                "--out.",
            )
        run.check(**own.finetuning(split, 0).inputs(runtime))
        illustrated = own.finetuning(split, 0).can_show_chart(runtime)
        for key, variant in named.items():
            with blaming(variant.culprit):
                inputs = variant.settings.finetuning(split, 0).inputs(runtime)
            run.check(**{key: {"changes": variant.recorded_changes, **inputs}})
        stages: list[Stage] = []
        self.runs = {
            at: self._stages_of(*at, stages, illustrated=illustrated and at == self.layout.shown)
            for at in self.layout.runs
        }
        self.pipeline = Pipeline(stages)

    def _stages_of(
        self, seed: int, fold: int, listed: list[Stage], *, illustrated: bool
    ) -> RunStages:
        """Add one run's stages to those `listed`: the channel's first, and then each variant's."""
        own, found = self.variants[0], RunStages({}, {}, {})
        split = self.folds[fold].split

        def add(job: Any, folder: Path, title: str, *needs: Stage) -> Stage:
            is_rule = isinstance(job, Playing) and not needs
            label = self.layout.label(None if is_rule else seed, fold)  # All seeds share a rule.
            listed.append(Stage(job, folder, title, needs, label))
            return listed[-1]

        def play(name: str, variant: Variant, switches: dict[str, Any], *needs: Stage) -> None:
            job = self._playing(name, variant, switches, fold)
            folder = self.layout.arm_folder(name, seed, fold)
            found.arms[name] = add(job, folder, f"Playing {name}", *needs)

        for variant in self.variants:
            name, settings = variant.name, variant.settings
            home = self.layout.run_folder(seed, fold) / variant.home
            title = "Pretraining" if variant is own else f"Pretraining {name}"
            encoder = add(settings.pretraining(split, seed), home / "encoder", title)
            channel = add(
                settings.finetuning(split, seed), home / "adapter", f"Fine-tuning {name}", encoder
            )
            found.encoders[name], found.channels[name] = encoder, channel
            for arm, switches in variant.arms.items():
                play(arm, variant, switches, channel)
            if variant is own:
                for rule in self._rules:
                    play(rule, own, {"rule": rule, "interval": settings.interval})
        if illustrated:
            shows_text = own.settings.finetuning(split, seed).prompts.shows_text
            see = {"see": "both" if shows_text else "chart"}
            play(ILLUSTRATION, own, see, found.channels[CHANNEL])
        return found

    def _playing(self, name: str, variant: Variant, switches: dict[str, Any], fold: int) -> Playing:
        """Every run plays with the study's own seed, so all meet the same mirrors and questions."""
        settings, days = variant.settings, self.folds[fold].days
        model = {} if "rule" in switches else values_of(settings.part(ModelSettings))
        if name == ILLUSTRATION:
            days = sample_over_dates(days, 1, seed=settings.seed)
            days = replace(days, most_decisions=_ILLUSTRATED_DECISIONS)
        return Playing(
            name=name,
            condition=Condition(**model, **switches),
            days=days,
            settings=settings.part(RolloutSettings),
            seed=settings.seed,
            hardware=settings.part(Hardware),
            illustration=name == ILLUSTRATION,
        )

    def _check_settings(self) -> None:
        for variant in self.variants:
            with blaming(variant.culprit):
                for fold in self.folds:
                    variant.settings.pretraining(fold.split, 0).check(self.runtime)
                    variant.settings.finetuning(fold.split, 0).check(self.runtime)

    def _require_nothing_dropped(self) -> None:
        """Refuse to drop a seed or an arm whose result is known, which would bias the verdict."""
        layout = self.layout
        if not (layout.out / RESULTS).is_file():
            return
        reported = read_document(layout.out / RESULTS, "study")
        seeds = list(dict.fromkeys(run["seed"] for run in reported.get("runs", ())))
        seeds = seeds or [layout.own_seed]
        both = ",".join(map(str, dict.fromkeys([*seeds, *layout.seeds])))
        require(
            set(seeds) <= set(layout.seeds),
            f"{layout.out} has reported on the seeds {seeds}, and none can be dropped. Give "
            f"--seeds [{both}], or choose another --out.",
        )
        kept = {ILLUSTRATION, *RULES, *(arm for variant in self.variants for arm in variant.arms)}
        dropped = [name for name in reported["arms"] if name not in kept]
        require(
            not dropped,
            f"{layout.out} has reported on {', '.join(dropped)}, and no arm can be dropped. Keep "
            "the earlier --controls and --variants beside the new ones, or choose another --out.",
        )


def _folds(panel: Panel, settings: StudySettings) -> tuple[Sequence[Fold], str]:
    """The sample is drawn over all the test dates at once, so all folds have the same symbols."""
    splits = walk_forward(panel, settings.split, settings.folds)
    tested = between(panel, f"{splits[0].test.dates[0]}:")
    days = settings.sample(tested, settings.seed)
    folds = []
    for split in splits:
        first, last = split.test.dates[[0, -1]]
        require(
            ((first <= days.dates) & (days.dates <= last)).any(),
            f"--limit {settings.limit} leaves nothing to play in the fold from {first} to {last}. "
            "Raise it, or lower --folds.",
        )
        folds.append(Fold(split, between(days, f"{first}:{last}")))
    return folds, describe_sample(days, tested)


def _check_bars(panel: Panel, run: RunFolder) -> None:
    """Compare the bars with the record. Simulated ones vary by processor, so they are rounded."""
    if panel.simulation is not None:
        rounded = f"{np.nansum(panel.prices):.9g}"
        if run.recorded_inputs.get("simulation") == rounded:
            return
        run.check(simulation=rounded)
    run.check(bars=panel.fingerprint)
