"""The one loop that plays every policy: a batch of stock-days, a step at a time.

In a long rollout each finished batch is a file, so a killed job loses only the one in flight.
Processes take stock-days in turn, in batches of their own size, and share nothing but the folder.
"""

import hashlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from softtape import progress
from softtape.data.context import Context
from softtape.data.labels import labels
from softtape.data.panel import Panel
from softtape.data.simulator import mirrored
from softtape.errors import SofttapeError
from softtape.io.formats import read_table_header, write_table
from softtape.prompts.observation import (
    Choices,
    Observation,
    Policy,
    StepsPolicy,
    anonymous,
    day_keys,
)
from softtape.runtime import Runtime

ORDER = ("date", "symbol", "step")
RULE_BATCH = 4096


def batches(panel: Panel, interval: int, size: int) -> Iterator[np.ndarray]:
    """The rows of each batch. A batch's days are of one length, so that they step together."""
    for length in np.unique(panel.lengths[panel.lengths >= 2 * interval]):
        rows = np.flatnonzero(panel.lengths == length)
        yield from np.split(rows, range(size, len(rows), size))


def play(panel: Panel, policy: Policy, *, interval: int, **playing: Any) -> pl.DataFrame:
    """The decisions table of a policy that is quick enough to need no resuming."""
    tables = [
        play_batch(panel.take(rows), policy, interval=interval, **playing)
        for rows in batches(panel, interval, RULE_BATCH)
    ]
    return pl.concat(tables, how="vertical_relaxed").sort(ORDER)


def play_batch(
    days: Panel,
    policy: Policy,
    *,
    interval: int,
    seed: int,
    replay: int | None = None,
    context: Context | None = None,
    watch: Callable[[Choices], None] = lambda _: None,
) -> pl.DataFrame:
    """Play days of one length. With a `replay` number, play their mirrored paths instead."""
    if replay is not None:
        days = mirrored(days, seed=seed, replay=replay)
    prices, volumes = anonymous(days.prices, days.volumes)
    keys, steps = day_keys(days, seed), int(days.decision_counts(interval)[0])
    actions = np.full((len(days), steps), np.nan)
    notes: list[list[str]] = [[] for _ in range(len(days))]
    known = context and context.at(days, np.arange(1, steps + 1) * interval)
    observations = [  # Their actions and notes fill up as the day goes on.
        Observation(
            prices=prices[:, : (step + 1) * interval],
            volumes=volumes[:, : (step + 1) * interval],
            interval=interval,
            day_minutes=int(days.lengths[0]),
            actions=actions[:, :step],
            notes=notes,
            keys=keys,
            context=known[step] if known else None,
        )
        for step in range(steps)
    ]
    records = []
    for step, choices in enumerate(_choices(policy, observations)):
        watch(choices)
        actions[:, step] = choices.actions
        records.append(pl.DataFrame(dict(choices.records), nan_to_null=True))
        for earlier, note in zip(notes, choices.records.get("note", ()), strict=False):
            if note:
                earlier.append(note)
    return _table(days, interval, actions).hstack(pl.concat(records).get_columns())


def _choices(policy: Policy, steps: list[Observation]) -> Iterator[Choices]:
    """Yield each step's choices lazily, so they are recorded before the next step is played."""
    if isinstance(policy, StepsPolicy) and (count := policy.steps_at_once(len(steps[0]))) > 1:
        for first in range(0, len(steps), count):
            yield from policy.play_steps(steps[first : first + count])
    else:
        yield from map(policy, steps)


def _table(days: Panel, interval: int, actions: np.ndarray) -> pl.DataFrame:
    """A row for each decision, step by step. The labels are joined only now, after the day."""
    steps = actions.shape[1]
    start = np.arange(1, steps + 1) * interval
    rows = np.arange(len(days))[:, None]
    found = labels(days, rows, start - interval, start, start + interval)
    last_seen = np.stack([days.minute_starts[date][start - 1] for date in days.dates])
    columns = {  # each (stock_day, step)
        "action": actions,
        "return_bps": found.pop("return_bps"),
        "timestamp": last_seen + np.timedelta64(1, "m"),
        **found,
    }
    is_long_or_flat = np.isin(actions[~np.isnan(actions)], (0, 1)).all()
    each_day = pl.DataFrame({"symbol": days.symbols.tolist(), "date": days.dates})
    return (
        pl.concat([each_day] * steps)
        .with_columns(
            pl.Series("step", np.repeat(np.arange(steps, dtype=np.int32), len(days))),
            *(
                pl.Series(name, values.T.ravel(), nan_to_null=True)
                for name, values in columns.items()
            ),
        )
        .with_columns(
            pl.col("action").cast(pl.Int8 if is_long_or_flat else pl.Float64),
            pl.col("timestamp").dt.replace_time_zone("UTC").dt.convert_time_zone(days.timezone),
        )
    )


def play_resumably(
    panel: Panel,
    policy: Policy,
    folder: Path,
    *,
    interval: int,
    batch_size: int,
    max_failures: int,
    runtime: Runtime,
    description: str,
    **playing: Any,
) -> pl.DataFrame:
    """Play the stock-days that `folder` lacks, and return the decisions of all of them."""
    left = panel.take(_unplayed(panel, _read_parts(folder, ["symbol", "date"])))
    runtime.barrier()  # All agree on what is left before anyone writes.
    share = np.arange(len(left))[runtime.rank :: runtime.size]
    mine = [share[rows] for rows in batches(left.take(share), interval, batch_size)]
    done = int(panel.decision_counts(interval).sum() - left.decision_counts(interval).sum())
    total = done + sum(int(left.decision_counts(interval)[rows].sum()) for rows in mine)
    with progress.bar(description, total, done=done) as advance:
        watch = _Watch(advance, max_failures)
        for rows in mine:
            days = left.take(rows)
            table = play_batch(days, policy, interval=interval, watch=watch, **playing)
            name = hashlib.sha256(f"{days.dates[0]} {days.symbols[0]}".encode()).hexdigest()[:16]
            write_table(folder / f"{name}.parquet", "decisions", table, {})
            watch.stored(folder / f"{name}.parquet")
    runtime.barrier()
    return pl.concat(_read_parts(folder)).sort(ORDER)


class _Watch:
    """Reports progress, and stops the job on a run of failures."""

    def __init__(self, advance: Callable[[int], None], max_failures: int) -> None:
        self._advance, self._max_failures = advance, max_failures
        self._streak = 0
        self._parts_in_streak: list[Path] = []

    def __call__(self, choices: Choices) -> None:
        self._advance(len(choices.actions))
        for row, action in enumerate(choices.actions):
            if not np.isnan(action):
                self._streak, self._parts_in_streak = 0, []
            elif (streak := self._streak + 1) < self._max_failures:
                self._streak = streak
            else:
                self._stop(choices.records["failure"][row])

    def stored(self, part: Path) -> None:
        if self._streak:
            self._parts_in_streak.append(part)

    def _stop(self, reason: str) -> None:
        # An outage is not the model's fault, so every batch that it touched is played again.
        for part in self._parts_in_streak:
            part.unlink()
        raise SofttapeError(
            f"Stopped after {self._max_failures} failed decisions in a row, the last because: "
            f"{reason}. Those decisions are discarded. Fix the cause, or raise --max_failures, and "
            "run the same command to resume."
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
