"""Audit an experiment of several seeds and walk-forward folds as one test."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from softtape.audit.arms import (
    DRAWS,
    Findings,
    Pairs,
    Plan,
    conclude,
    judged,
    pairs_to_compare,
    require_own_names,
)
from softtape.audit.decisions import Arm
from softtape.audit.plays import Play
from softtape.audit.scores import ScoreChoice
from softtape.audit.scoring import ScoredArm
from softtape.errors import SofttapeError, require


@dataclass(frozen=True)
class Run:
    """The arms that one seed played on one fold's test dates."""

    seed: int
    fold: int
    arms: Sequence[Arm]


def audit_runs(
    runs: Sequence[Run],
    *,
    seed: int = 0,
    draws: int = DRAWS,
    reference: str | None = None,
    score: ScoreChoice = "predictive",
    cost_bps: float | None = None,
    pairs: Pairs | None = None,
) -> Findings:
    """Pool each arm over the runs that have it. The keywords are those of `audit_arms`.

    Each seed and fold is scored alone. The seeds are averaged on each stock-day, the folds are
    joined, and the result is tested once. `Findings.runs` holds each run's own audits.
    """
    plan = Plan(seed=seed, draws=draws, score=score, cost_bps=cost_bps)
    alone: dict[tuple[int, int], dict[str, ScoredArm]] = {(r.seed, r.fold): {} for r in runs}
    require(len(alone) == len(runs), "Two runs have the same seed and fold.")
    by_name: dict[str, list[tuple[Arm, int, int]]] = {}
    for run in runs:
        require_own_names(run.arms)
        for arm in run.arms:
            by_name.setdefault(arm.name, []).append((arm, run.seed, run.fold))
    pairs = pairs_to_compare([played[0][0] for played in by_name.values()], reference, pairs)

    pooled = {}
    for name, played in by_name.items():
        plays = [plan.play(*each) for each in played]
        _require_poolable(name, plays)
        for play in plays:
            own = alone[play.seed, play.fold][name] = plan.scored([play])
        pooled[name] = plan.scored(plays) if len(plays) > 1 else own
    audits = {
        key: {name: each.audit for name, each in judged(scored).items()}
        for key, scored in alone.items()
    }
    return replace(conclude(pooled, pairs, plan), runs=audits)


def _require_poolable(name: str, plays: Sequence[Play]) -> None:
    kinds = {(play.arm.episodes, play.arm.illustration) for play in plays}
    require(len(kinds) == 1, f"The arm {name!r} is not of the same kind in every run.")
    folds: dict[object, int] = {}
    for play in plays:
        for date in play.day.ledger.dates.tolist():
            if (fold := folds.setdefault(date, play.fold)) != play.fold:
                raise SofttapeError(
                    f"Folds {fold} and {play.fold} of {name!r} share the date {date}."
                )
