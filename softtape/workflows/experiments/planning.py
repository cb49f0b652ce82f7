"""Which stages a study has, and which of them its variants share."""

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from softtape.agent.settings import See
from softtape.audit.decisions import DECISIONS_FILE
from softtape.data.panel import Panel
from softtape.errors import require
from softtape.io.files import atomic
from softtape.io.formats import read_document
from softtape.io.run_folder import RunFolder
from softtape.runtime import Runtime
from softtape.workflows.channels import ChannelTrainer
from softtape.workflows.experiments.layout import CHANNEL, ILLUSTRATION, RULES, Layout
from softtape.workflows.experiments.settings import StudySettings
from softtape.workflows.experiments.stages import Fold, Kind, Stage
from softtape.workflows.experiments.variants import (
    Variant,
    check_models,
    check_variants,
    variants_of,
)
from softtape.workflows.results import RESULTS


def plan_study(
    settings: StudySettings,
    panel: Panel,
    folds: Sequence[Fold],
    runtime: Runtime,
    folder: RunFolder,
) -> "Plan":
    """Check all that can fail, and the folder's record, from the quickest check to the slowest."""
    variants, layout = variants_of(settings, folder.recorded_inputs), settings.layout(folder.path)
    split = folds[0].split
    check_variants(variants, [fold.split for fold in folds], runtime)
    _check_bars(panel, folder)
    _require_nothing_dropped(layout, variants)
    check_models(variants, split, runtime, folder)
    illustrated = ChannelTrainer(variants[0].settings, split, runtime).can_show_chart()
    return Plan(variants, layout, simulated=panel.simulation is not None, illustrated=illustrated)


def _check_bars(panel: Panel, folder: RunFolder) -> None:
    """Simulated prices differ in their last bit between processors, so a rounded sum decides."""
    if panel.simulation is not None:
        rounded = f"{np.nansum(panel.prices):.9g}"
        if folder.recorded_inputs.get("simulation") == rounded:
            return
        folder.check(simulation=rounded)
    folder.check(bars=panel.fingerprint)


def _require_nothing_dropped(layout: Layout, variants: Sequence[Variant]) -> None:
    """Dropping a seed or an arm once its result is known would choose the verdict."""
    if not (layout.out / RESULTS).is_file():
        return
    reported = read_document(layout.out / RESULTS, "study")
    seeds = list(dict.fromkeys(run["seed"] for run in reported.get("runs", ())))
    seeds = seeds or [layout.own_seed]
    both = ",".join(map(str, dict.fromkeys([*seeds, *layout.seeds])))
    require(
        set(seeds) <= set(layout.seeds),
        f"{layout.out} has reported on the seeds {seeds}, and none can be dropped. Give --seeds "
        f"[{both}], or choose another --out.",
    )
    kept = {ILLUSTRATION, *RULES, *(arm for variant in variants for arm in variant.arms)}
    dropped = [name for name in reported["arms"] if name not in kept]
    require(
        not dropped,
        f"{layout.out} has reported on {', '.join(dropped)}, and no arm can be dropped. Keep the "
        "earlier --controls and --variants beside the new ones, or choose another --out.",
    )


class Plan:
    """All the stages of a study, in an order that works. What variants share is in it once.

    Attributes:
        arms: The names of each run's arms, by seed and fold.
        encoders, channels: Their folders, by seed and fold, and then by variant.
    """

    def __init__(
        self, variants: Sequence[Variant], layout: Layout, *, simulated: bool, illustrated: bool
    ) -> None:
        self.layout, self.variants = layout, variants
        self._stages: dict[Path, Stage] = {}
        self._copies: dict[Path, Path] = {}
        self.arms: dict[tuple[int, int], list[str]] = {}
        self.encoders: dict[tuple[int, int], dict[str, Path]] = {}
        self.channels: dict[tuple[int, int], dict[str, Path]] = {}
        own, *others = variants
        rules = RULES if simulated else RULES[1:]
        for run in layout.runs:
            self.encoders[run], self.channels[run] = {}, {}
            self._add_variant(own, *run)
            for rule in rules:
                switches = {"rule": rule, "interval": own.settings.interval}
                folder = layout.arm_folder(rule, *run)
                self._add("Playing", rule, own, None, run[1], folder, switches=switches)
            self.arms[run] = [*own.arms, *rules, *(arm for each in others for arm in each.arms)]
            if illustrated and run == layout.shown:
                self._add_illustration(own, *run)
            for variant in others:
                self._add_variant(variant, *run)

    @property
    def stages(self) -> list[Stage]:
        return list(self._stages.values())

    def copy_shared_arms(self) -> None:
        """Give each arm a folder of its own name, although another was played in its place."""
        for folder, source in self._copies.items():
            files = [file for file in source.glob("[!.]*") if not (folder / file.name).exists()]
            for file in sorted(files, key=lambda file: file.name == DECISIONS_FILE):
                with atomic(folder / file.name) as partial:
                    shutil.copyfile(file, partial)

    def _add_variant(self, variant: Variant, seed: int, fold: int) -> None:
        home, all_ = self.layout.run_folder(seed, fold), self.variants
        encoder = _shared(
            home / variant.home / "encoder",
            [home / v.home / "encoder" for v in all_ if v.encoder_key == variant.encoder_key],
        )
        channel = _shared(
            home / variant.home / "adapter",
            [home / v.home / "adapter" for v in all_ if v.channel_key == variant.channel_key],
        )
        self.encoders[seed, fold][variant.name] = encoder
        self.channels[seed, fold][variant.name] = channel
        self._add("Pretraining", variant.name, variant, seed, fold, encoder)
        self._add("Fine-tuning", variant.name, variant, seed, fold, channel, needs=encoder)
        for name, switches in variant.arms.items():
            alike = [
                self.layout.arm_folder(other, seed, fold)
                for v in all_
                for other, theirs in v.arms.items()
                if (v.changes, theirs) == (variant.changes, switches)
            ]
            own = self.layout.arm_folder(name, seed, fold)
            # An unfinished copy must not pass for an arm that was begun here.
            played = own if (own / "parts").exists() else _shared(own, alike, DECISIONS_FILE)
            self._add("Playing", name, variant, seed, fold, played, channel, switches)
            if played != own:
                self._copies[own] = played

    def _add_illustration(self, own: Variant, seed: int, fold: int) -> None:
        shows_text = own.settings.see in ("text", "both") or own.settings.finetune.uses_peft
        see: See = "both" if shows_text and own.settings.see != "chart" else "chart"
        folder = self.layout.arm_folder(ILLUSTRATION, seed, fold)
        channel = self.channels[seed, fold][CHANNEL]
        self._add("Playing", ILLUSTRATION, own, seed, fold, folder, channel, {"see": see})
        self.arms[seed, fold].append(ILLUSTRATION)

    def _add(
        self,
        kind: Kind,
        name: str,
        variant: Variant,
        seed: int | None,
        fold: int,
        folder: Path,
        needs: Path | None = None,
        switches: Mapping[str, Any] | None = None,
    ) -> None:
        where: dict[str, Any] = {"seed": seed, "fold": fold, "folder": folder, "needs": needs}
        stage = Stage(kind=kind, name=name, variant=variant, switches=switches or {}, **where)
        self._stages.setdefault(folder, stage)


def _shared(own: Path, alike: Sequence[Path], mark: str = "") -> Path:
    """The folder of a stage that several variants have: one that holds work, or else the first's.

    So the order in which variants were added to a study does not matter.
    """
    return next((folder for folder in (own, *alike) if (folder / mark).exists()), alike[0])
