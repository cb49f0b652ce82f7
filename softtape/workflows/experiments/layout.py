"""Where each run of a study lies in its folder. A run is one seed in one fold."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

from softtape.agent.settings import Rule

CHANNEL, ILLUSTRATION = "channel", "chart_and_tokens"
# No seed affects these, so each fold plays them once. The first needs simulated bars.
RULES: tuple[Rule, ...] = ("exact_filter", "above_open", "last_down")


def pairs_of(arms: Sequence[str], variants: Sequence[str]) -> list[tuple[str, str]]:
    """What a study compares: each arm with the channel, and its named variants with each other."""
    others = [name for name in arms if name not in (CHANNEL, ILLUSTRATION)]
    named = combinations([name for name in variants if name in arms], 2)
    return [(name, CHANNEL) for name in others] + [(later, first) for first, later in named]


@dataclass(frozen=True)
class Layout:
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
        parts = [f"seed {seed}"] * (seed is not None and len(self.seeds) > 1)
        return ", ".join(parts + [f"fold {fold}"] * (self.folds > 1))
