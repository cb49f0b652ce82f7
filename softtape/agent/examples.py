"""Lone decisions drawn from training dates: for batches, probes, offsets and thresholds."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from softtape.agent.observation import Observation, anonymous, lone_observation
from softtape.channel.config import StoredExamples
from softtape.data.panel import Panel

_STORED_STEPS = 4


@dataclass(frozen=True)
class Decisions:
    rows: np.ndarray  # (example,) stock-days of a panel
    steps: np.ndarray  # (example,)


def draw_decisions(panel: Panel, interval: int, count: int, rng: np.random.Generator) -> Decisions:
    """Each decision is as likely as any other, and none comes twice if there are enough."""
    counts = panel.decision_counts(interval)
    ends = counts.cumsum()
    drawn = rng.choice(ends[-1], size=count, replace=count > ends[-1])
    rows = np.searchsorted(ends, drawn, side="right")
    return Decisions(rows, drawn - (ends - counts)[rows])


def store_examples(panel: Panel, interval: int, count: int, seed: int) -> StoredExamples:
    """At a few steps spread over the day, so that they can be asked in batches."""
    rows = draw_decisions(panel, interval, count, np.random.default_rng(seed)).rows
    places = (np.arange(count) % _STORED_STEPS + 0.5) / _STORED_STEPS
    prices, volumes = anonymous(panel.prices[rows], panel.volumes[rows])
    return StoredExamples(
        prices=prices.astype(np.float32),
        volumes=volumes,
        lengths=panel.lengths[rows],
        steps=(places * panel.decision_counts(interval)[rows]).astype(int),
    )


def observe(examples: StoredExamples, interval: int) -> Iterator[Observation]:
    for step, length in np.unique(np.c_[examples.steps, examples.lengths], axis=0).tolist():
        alike = (examples.steps == step) & (examples.lengths == length)
        yield lone_observation(
            examples.prices[alike].astype(float),
            examples.volumes[alike],
            step=step,
            interval=interval,
            day_minutes=length,
        )
