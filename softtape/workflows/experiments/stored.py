"""Where a study's runs lie in its folder, and how to find a stored study's arms.

A run is one seed in one fold.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property
from itertools import combinations
from pathlib import Path

from softtape.agent.settings import Rule
from softtape.audit.decisions import DECISIONS_FILE, Arm, read_arm, read_decisions
from softtape.data.logs.options import Episodes
from softtape.errors import require, warn
from softtape.io.run_folder import enclosing_run

CHANNEL, ILLUSTRATION = "channel", "chart_and_tokens"
# No seed affects these, so each fold plays them once. The first needs simulated bars.
RULES: tuple[Rule, ...] = ("exact_filter", "above_open", "last_down")


def pairs_of(arms: Sequence[str], variants: Sequence[str]) -> list[tuple[str, str]]:
    """What a study compares: each arm with the channel, and its named variants with each other."""
    others = [name for name in arms if name not in (CHANNEL, ILLUSTRATION)]
    named = combinations([name for name in variants if name in arms], 2)
    return [(name, CHANNEL) for name in others] + [(later, first) for first, later in named]


@dataclass(frozen=True)
class StudyFolder:
    """A folder for each fold, and in it one for each seed.

    A study of one fold needs no folder for it, and keeps the run of its own `--seed` at the top.
    So a study of one run has no such folders, and nothing has to move when seeds are added.
    """

    out: Path
    own_seed: int
    seeds: Sequence[int]
    folds: int

    @property
    def runs(self) -> list[tuple[int, int]]:
        """Each run's seed and fold. A seed's folds come together, so whole seeds finish first."""
        return [(seed, fold) for seed in self.seeds for fold in range(self.folds)]

    @property
    def is_plain(self) -> bool:
        """Whether its only run lies at the top."""
        return self.runs == [(self.own_seed, 0)]

    @property
    def shown(self) -> tuple[int, int]:
        """The run that stands for all: the first seed's latest, which has seen the most dates."""
        return self.seeds[0], self.folds - 1

    def fold_folder(self, fold: int) -> Path:
        return self.out if self.folds == 1 else self.out / f"fold_{fold}"

    def run_folder(self, seed: int, fold: int) -> Path:
        is_at_top = self.folds == 1 and seed == self.own_seed
        return self.out if is_at_top else self.fold_folder(fold) / f"seed_{seed}"

    def arm_folder(self, name: str, seed: int, fold: int) -> Path:
        home = self.fold_folder(fold) if name in RULES else self.run_folder(seed, fold)
        return home / "arms" / name

    def label(self, seed: int | None, fold: int) -> str:
        """Such as "seed 1, fold 2", without what all the runs have in common."""
        parts = [f"seed {seed}"] if seed is not None and len(self.seeds) > 1 else []
        return ", ".join([*parts, f"fold {fold}"] if self.folds > 1 else parts)


@dataclass(frozen=True)
class StoredStudy:
    """Some or all `folds` of a study, and the arms that the user has `named`, if any."""

    layout: StudyFolder
    variants: Sequence[str]
    folds: Sequence[int]
    named: Sequence[str] = ()

    @cached_property
    def arm_files(self) -> dict[tuple[int, int], dict[str, Path]]:
        """Each run's decisions, by arm. A seed counts for an arm once it has played every fold."""
        layout = self.layout
        played = [*layout.out.glob(f"**/arms/*/{DECISIONS_FILE}")]
        names = sorted({file.parent.name for file in played}, key=lambda n: (n != CHANNEL, n))
        for name in self.named:
            require(name in names, f"The study has no arm '{name}'. It has {', '.join(names)}.")
        found: dict[tuple[int, int], dict[str, Path]] = {}
        unfinished = set()
        for seed in layout.seeds:
            for name in names:
                files = {f: layout.arm_folder(name, seed, f) / DECISIONS_FILE for f in self.folds}
                stored = {fold: file for fold, file in files.items() if file.is_file()}
                if name != ILLUSTRATION and stored != files:
                    unfinished.add(seed)
                    continue
                for fold, file in stored.items():
                    found.setdefault((seed, fold), {})[name] = file
        require(found, f"No arm in {layout.out} has played all its folds. Resume the study first.")
        if unfinished:
            warn(
                f"The study in {layout.out} is unfinished. Of the seeds {sorted(unfinished)}, only "
                "arms that have played every fold are audited."
            )
        return found

    def files(self) -> list[Path]:
        return list(dict.fromkeys(f for run in self.arm_files.values() for f in run.values()))

    def pairs(self) -> list[tuple[str, str]] | None:
        """The study's own comparisons."""
        names = list(dict.fromkeys(name for run in self.arm_files.values() for name in run))
        return pairs_of(names, self.variants) if CHANNEL in names else None

    def read(self, episodes: Episodes) -> list[Arm]:
        arms = {f: replace(read_arm(f.parent.name, f), episodes=episodes) for f in self.files()}
        return [
            replace(arms[file], seed=seed, fold=fold)
            for (seed, fold), files in self.arm_files.items()
            for file in files.values()
        ]


def pooled_study(paths: Sequence[Path]) -> StoredStudy | None:
    """The study of several runs that the paths name, by its folder, a fold's, or STUDY/arms/NAME.

    Such runs must be pooled, and never stacked as if they were more dates.
    """
    for path in paths:
        layout, variants = _enclosing_study(path)
        if layout is None or (layout.is_plain and not (variants and paths == [path])):
            continue
        every = range(layout.folds)
        folds = [fold for fold in every if path.resolve() in (layout.fold_folder(fold), layout.out)]
        named = [p.resolve().name for p in paths if p.resolve().parent == layout.out / "arms"]
        if folds or named:
            require(
                len(paths) == (1 if folds else len(named)),
                f"{layout.out} holds several seeds or folds, which are pooled, so audit it alone. "
                "To compare another way of training with it, add that to the study as a variant.",
            )
            return StoredStudy(layout, variants, folds or every, named)
    return None


def find_arm(path: Path, seed: int | None, day: date | None) -> Path:
    """The folder in which STUDY/arms/NAME, or a study's channel, played `day` with this seed."""
    (layout, _), resolved = _enclosing_study(path), path.resolve()
    if layout is None or not (resolved == layout.out or resolved.parent == layout.out / "arms"):
        require(seed is None, "--seed needs a study's folder, or STUDY/arms/NAME.")
        return path
    name = CHANNEL if resolved == layout.out else resolved.name
    seed = layout.seeds[0] if seed is None else seed
    require(seed in layout.seeds, f"The study has no seed {seed}, only {list(layout.seeds)}.")
    folders = [layout.arm_folder(name, seed, fold) for fold in range(layout.folds)]
    played = [folder for folder in folders if (folder / DECISIONS_FILE).is_file()]
    require(played, f"The study has no finished arm '{name}' with the seed {seed}.")
    for folder in played[:-1]:
        if day is None or (read_decisions(folder / DECISIONS_FILE)[0]["date"] >= day).any():
            return folder
    return played[-1]


def _enclosing_study(path: Path) -> tuple[StudyFolder | None, list[str]]:
    """The layout of the study that `path` lies in, if any, and the names of its variants."""
    folder, record = enclosing_run(path) or (path, {})
    if record.get("command") != "study":
        return None, []
    seeds = record["seeds"] or [record["seed"]]
    return StudyFolder(folder, record["seed"], seeds, record["folds"]), list(record["variants"])
