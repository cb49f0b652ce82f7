"""The one loop that plays every policy: a batch of stock-days, a step at a time."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from softtape.agent.observation import Observation, Policy, anonymous, day_keys
from softtape.data.mirror import mirrored
from softtape.data.panel import HIGH, LOW, Panel
from softtape.errors import require

ORDER = ("date", "symbol", "step")
RULE_BATCH = 4096


def require_playable(panel: Panel, interval: int) -> None:
    require(
        interval >= 1 and panel.decision_counts(interval).any(),
        f"No day has room for a decision, which takes two intervals of {interval} minutes.",
    )


def batches(panel: Panel, interval: int, size: int) -> Iterator[np.ndarray]:
    """The rows of each batch. A batch's days are of one length, so that they step together."""
    for length in np.unique(panel.lengths[panel.lengths >= 2 * interval]):
        rows = np.flatnonzero(panel.lengths == length)
        yield from np.split(rows, range(size, len(rows), size))


def play(
    panel: Panel, policy: Policy, *, interval: int, seed: int, replay: int | None = None
) -> pl.DataFrame:
    """The decisions table of a policy that is quick enough to need no resuming."""
    tables = [
        play_batch(panel.take(rows), policy, interval=interval, seed=seed, replay=replay)
        for rows in batches(panel, interval, RULE_BATCH)
    ]
    return pl.concat(tables).sort(ORDER)


def play_batch(
    days: Panel, policy: Policy, *, interval: int, seed: int, replay: int | None = None
) -> pl.DataFrame:
    """Play days of one length. With a `replay` number, play their mirrored paths instead."""
    if replay is not None:
        days = mirrored(days, seed=seed, replay=replay)
    prices, volumes = anonymous(days.prices, days.volumes)
    keys, steps = day_keys(days, seed), int(days.decision_counts(interval)[0])
    actions = np.empty((len(days), steps))
    notes: list[list[str]] = [[] for _ in range(len(days))]
    records = []
    for step in range(steps):
        minutes = (step + 1) * interval
        seen = Observation(
            prices=prices[:, :minutes],
            volumes=volumes[:, :minutes],
            interval=interval,
            day_minutes=int(days.lengths[0]),
            actions=actions[:, :step],
            notes=notes,
            keys=keys,
        )
        choices = policy(seen)
        actions[:, step] = choices.actions
        records.append(pl.DataFrame(dict(choices.records), nan_to_null=True))
        for earlier, note in zip(notes, choices.records.get("note", ()), strict=False):
            earlier += [note] if note else []
    return _table(days, interval, actions, seen.closes).hstack(pl.concat(records).get_columns())


def _table(days: Panel, interval: int, actions: np.ndarray, closes: np.ndarray) -> pl.DataFrame:
    """A row for each decision, step by step. The labels are joined only now, after the day."""
    steps = actions.shape[1]
    starts = np.stack([days.minute_starts[date][: (steps + 1) * interval] for date in days.dates])
    coming = days.prices[:, interval : (steps + 1) * interval].reshape(len(days), steps, -1, 4)
    columns = {  # each (stock_day, step)
        "action": actions,
        "return_bps": days.returns_bps(interval)[:, :steps],
        "timestamp": starts[:, interval - 1 : -1 : interval] + np.timedelta64(1, "m"),
        "delayed_return_bps": days.returns_bps(interval, delay=1)[:, :steps],
        "since_open_bps": 1e4 * (closes[:, 1:] - 1),
        "last_return_bps": 1e4 * (closes[:, 1:] / closes[:, :-1] - 1),
        "locked": coming[..., HIGH].max(axis=2) == coming[..., LOW].min(axis=2),
    }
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
            pl.col("action").cast(pl.Int8),
            pl.col("timestamp").dt.replace_time_zone("UTC").dt.convert_time_zone(days.timezone),
        )
    )
