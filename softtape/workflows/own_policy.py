"""`softtape.evaluate_policy`: a researcher's own function, through the same loop and audit."""

from collections.abc import Callable
from pathlib import Path

from softtape.agent.rollout import play, require_playable
from softtape.agent.rules import History, one_at_a_time
from softtape.audit.arms import audit_arms
from softtape.audit.decisions import Arm
from softtape.audit.results import Audit
from softtape.data.grid import build_panel
from softtape.data.reading import ReadOptions, read_bars
from softtape.data.splits import between, sample_over_dates
from softtape.errors import require


def evaluate_policy(
    decide: Callable[[History], bool | None],
    *,
    bars: str | Path,
    calendar: str | None = None,
    dates: str = "all",
    limit: int | None = None,
    interval: int = 10,
    mirror: int = 5,
    seed: int = 0,
) -> Audit:
    """Call `decide` before each interval of each stock-day, and audit what it chose.

    It returns True for long, False for flat, or None for a failed decision. `dates` is "all" or
    "FROM:TO". `mirror` is the number of replays on mirrored bars, each as costly as the real one.
    """
    require(min(mirror, seed) >= 0, "mirror and seed must be at least 0.")
    require(limit is None or limit >= 1, "limit must be at least 1.")
    panel = build_panel(read_bars(bars, ReadOptions(calendar=calendar)))
    days = sample_over_dates(panel if dates == "all" else between(panel, dates), limit, seed=seed)
    require_playable(days, interval)
    real, *mirrored = (
        play(days, one_at_a_time(decide), interval=interval, seed=seed, replay=replay)
        for replay in (None, *range(mirror))
    )
    notes = [] if days.simulation is None else ["The bars are simulated."]
    arm = Arm(
        "policy", real, mirrored=mirrored, calendar=None if notes else days.calendar, notes=notes
    )
    return audit_arms([arm], seed=seed).audits[arm.name]
