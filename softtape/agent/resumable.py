"""A long rollout: each finished batch is a file, so a killed job loses only the one in flight.

Processes take batches in turn and share nothing but the folder.
"""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from softtape import progress
from softtape.agent.observation import Choices, Observation, Policy
from softtape.agent.rollout import ORDER, batches, play_batch
from softtape.data.panel import Panel
from softtape.errors import SofttapeError
from softtape.io.formats import read_table_header, write_table


@dataclass(frozen=True, kw_only=True)
class Shard:
    """This process's place among those that run the command."""

    rank: int = 0
    size: int = 1
    barrier: Callable[[], None] = lambda: None

    def write(self, writer: Callable[[], object]) -> None:
        """Let rank zero write, once all have done reading, and before any reads on."""
        self.barrier()
        if self.rank == 0:
            writer()
        self.barrier()


def play_resumably(
    panel: Panel,
    policy: Policy,
    folder: Path,
    *,
    interval: int,
    seed: int,
    replay: int | None = None,
    batch_size: int,
    max_failures: int,
    shard: Shard,
    description: str,
) -> pl.DataFrame:
    """Play the stock-days that `folder` lacks, and return the decisions of all of them."""
    left = panel.take(_unplayed(panel, _read_parts(folder, ["symbol", "date"])))
    shard.barrier()  # All agree on what is left before anyone writes.
    mine = list(batches(left, interval, batch_size))[shard.rank :: shard.size]
    done = int(panel.decision_counts(interval).sum() - left.decision_counts(interval).sum())
    total = done + sum(int(left.decision_counts(interval)[rows].sum()) for rows in mine)
    with progress.bar(description, total, done=done) as advance:
        watched = _Watched(policy, advance, max_failures)
        for rows in mine:
            days = left.take(rows)
            table = play_batch(days, watched, interval=interval, seed=seed, replay=replay)
            name = hashlib.sha256(f"{days.dates[0]} {days.symbols[0]}".encode()).hexdigest()[:16]
            write_table(folder / f"{name}.parquet", "decisions", table, {})
            watched.stored(folder / f"{name}.parquet")
    shard.barrier()
    return pl.concat(_read_parts(folder)).sort(ORDER)


class _Watched:
    """A policy that reports progress, and stops the job on a run of failures."""

    def __init__(self, policy: Policy, advance: Callable[[int], None], max_failures: int) -> None:
        self._policy, self._advance, self._max_failures = policy, advance, max_failures
        self._streak = 0
        self._parts_in_streak: list[Path] = []

    def __call__(self, seen: Observation) -> Choices:
        choices = self._policy(seen)
        self._advance(len(seen))
        for row, action in enumerate(choices.actions):
            if not np.isnan(action):
                self._streak, self._parts_in_streak = 0, []
            elif (streak := self._streak + 1) < self._max_failures:
                self._streak = streak
            else:
                self._stop(choices.records["failure"][row])
        return choices

    def stored(self, part: Path) -> None:
        if self._streak:
            self._parts_in_streak.append(part)

    def _stop(self, reason: str) -> None:
        # An outage is not the model's fault, so every batch that it touched is played again.
        for part in self._parts_in_streak:
            part.unlink()
        raise SofttapeError(
            f"Stopped after {self._max_failures} failed decisions in a row, the last because: "
            f"{reason}. They are not counted. Mend the cause, or raise --max_failures, and run "
            "the same command to resume."
        )


def _read_parts(folder: Path, columns: list[str] | None = None) -> list[pl.DataFrame]:
    parts = [path for path in sorted(folder.glob("*.parquet")) if not path.name.startswith(".")]
    for path in parts:
        read_table_header(path, "decisions")
    return [pl.read_parquet(path, columns=columns, glob=False) for path in parts]


def _unplayed(panel: Panel, parts: list[pl.DataFrame]) -> np.ndarray:
    played = {day for part in parts for day in part.unique().iter_rows()}
    days = zip(panel.symbols.tolist(), panel.dates.tolist(), strict=True)
    return np.flatnonzero([day not in played for day in days])
