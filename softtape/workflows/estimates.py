"""How long an arm will take to play, from a trial of one step."""

import time
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from softtape.agent.observation import Observation, lone_observation
from softtape.data.panel import Panel

if TYPE_CHECKING:
    from softtape.agent.builder import PolicyBuilder
    from softtape.workflows.arms import Evaluator


def busy_observation(
    days: Panel, interval: int, count: int, *, share: float, back: int = 0, note_tokens: int = 0
) -> Observation:
    """Some of the longest stock-days, `back` steps before this `share` of their decisions.

    They have traded and written at every step, so that accounts and notes have their full length.
    """
    counts = days.decision_counts(interval)
    batch = days.take(np.flatnonzero(counts == counts.max())[:count])
    step = max(min(int(share * counts.max()), counts.max() - 1) - back, 0)
    seen = lone_observation(
        batch.prices, batch.volumes, step=step, interval=interval, day_minutes=int(batch.lengths[0])
    )
    notes = [["rose " * note_tokens] * step] * len(seen)
    return replace(seen, actions=seen.actions + np.arange(step) % 2, notes=notes)


def rollout_seconds(builder: "PolicyBuilder", evaluator: "Evaluator") -> float:
    """Time one batch's step at midday, after the step before it has filled the cache."""
    policy, _ = builder.unfitted_policy(evaluator.runtime)
    days, batch = evaluator.days, evaluator.settings.micro_batch
    for back in (1, 0):
        seen = busy_observation(
            days,
            builder.interval,
            batch,
            share=0.5,
            back=back,
            note_tokens=builder.condition.note_tokens,
        )
        start = time.perf_counter()
        policy(seen)
    each = (time.perf_counter() - start) / len(seen)
    decisions = days.decision_counts(builder.interval).sum()
    rollouts = 1 + evaluator.settings.replays(builder, days)
    return float(each * decisions * rollouts / evaluator.runtime.size)
