"""Audit several arms together: each one's verdict allows for the others, and pairs are compared."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, get_args

import numpy as np

from softtape.audit.decisions import Arm
from softtape.audit.differences import adjusted, difference
from softtape.audit.plays import Play
from softtape.audit.results import Audit, Difference, Method
from softtape.audit.scores import Score, ScoreChoice, headline_scores
from softtape.audit.scoring import ScoredArm, score_arm
from softtape.audit.verdict import MINIMUM_DATES, RELIABLE_DATES, Case, Ruling, judge
from softtape.audit.wording import faults_found, why_withheld
from softtape.errors import require, warn

DRAWS = 3000
MINIMUM_DRAWS = 100

Pairs = Sequence[tuple[str, str]]


@dataclass(frozen=True, kw_only=True, eq=False)
class Findings:
    scored: Mapping[str, ScoredArm]
    differences: Sequence[Difference]
    seed: int
    draws: int
    score: ScoreChoice = "predictive"
    runs: Mapping[tuple[int, int], Mapping[str, Audit]] = field(default_factory=dict)
    """If the arms were pooled, the audits of each (seed, fold) on its own."""

    @property
    def audits(self) -> dict[str, Audit]:
        return {name: scored.audit for name, scored in self.scored.items()}

    @property
    def headline_scores(self) -> dict[str, Score]:
        """The scores to show first: timing, those that decide, and feedback."""
        return headline_scores((audit.episodes for audit in self.audits.values()), self.score)

    def difference(self, arm: str, reference: str) -> Difference:
        """Return `arm` less `reference`, paired on the stock-days that both played."""
        pair = self.scored[arm], self.scored[reference]
        return difference(*pair, seed=self.seed, draws=self.draws)

    def to_dict(self) -> dict[str, Any]:
        return {
            "arms": {name: audit.to_dict() for name, audit in self.audits.items()},
            "differences": [difference.to_dict() for difference in self.differences],
        }


@dataclass(frozen=True, kw_only=True)
class Plan:
    """What is fixed before any decision is looked at."""

    seed: int
    draws: int
    score: ScoreChoice
    cost_bps: float | None

    def __post_init__(self) -> None:
        seed, draws, cost = self.seed, self.draws, self.cost_bps
        require(seed >= 0, f"The seed must be at least 0, not {seed}.")
        least = MINIMUM_DRAWS
        require(draws >= least, f"Intervals need at least {least} draws, not {draws}.")
        choices = " or ".join(get_args(ScoreChoice))
        require(self.score in get_args(ScoreChoice), f"The score is {choices}, not {self.score!r}.")
        is_cost = cost is None or (math.isfinite(cost) and cost >= 0)
        require(is_cost, f"The cost must be at least 0 bps, not {cost}.")

    def play(self, arm: Arm, seed: int = 0, fold: int = 0) -> Play:
        if self.score == "weighted" and arm.episodes == "run":
            note = "Run episodes have no weighted score, so the balanced one decides."
            arm = replace(arm, notes=(*arm.notes, note))
        return Play.of(arm, seed, fold, score=self.score, shuffle_seed=self.seed)

    def scored(self, plays: Sequence[Play]) -> ScoredArm:
        return score_arm(plays, seed=self.seed, draws=self.draws, cost_bps=self.cost_bps)


def audit_arms(
    arms: Sequence[Arm],
    *,
    seed: int = 0,
    draws: int = DRAWS,
    reference: str | None = None,
    score: ScoreChoice = "predictive",
    cost_bps: float | None = None,
    pairs: Pairs | None = None,
) -> Findings:
    """Audit each arm, and compare it with `reference`, by default the first that is tested.

    Args:
        arms: The arms, each with a name of its own.
        seed: Seeds the resampling and the shuffles.
        draws: How many times the dates are resampled.
        reference: The arm that the others are compared with.
        score: The score that decides. Choose it before seeing any result.
        cost_bps: The cost of trading one unit, for net results.
        pairs: Each (arm, reference) to compare, in place of every arm with `reference`.
    """
    plan = Plan(seed=seed, draws=draws, score=score, cost_bps=cost_bps)
    require_own_names(arms)
    pairs = pairs_to_compare(arms, reference, pairs)
    return conclude({arm.name: plan.scored([plan.play(arm)]) for arm in arms}, pairs, plan)


def require_own_names(arms: Sequence[Arm]) -> None:
    repeated = [name for name, count in Counter(arm.name for arm in arms).items() if count > 1]
    require(not repeated, f"More than one arm is named {', '.join(map(repr, repeated))}.")


def pairs_to_compare(arms: Sequence[Arm], reference: str | None, pairs: Pairs | None) -> Pairs:
    names = [arm.name for arm in arms]
    for name in (reference, *(name for pair in pairs or () for name in pair)):
        require(name in (None, *names), f"No arm {name!r} to compare with. Arms: {names}.")
    if pairs is not None:
        return list(dict.fromkeys((arm, other) for arm, other in pairs))
    tested = [arm.name for arm in arms if not arm.illustration]
    reference = next(iter(tested), "") if reference is None else reference
    return [(name, reference) for name in tested if name != reference]


def conclude(scored: Mapping[str, ScoredArm], pairs: Pairs, plan: Plan) -> Findings:
    """Give the verdicts, compare the pairs, and warn of what is doubtful."""
    scored = judged(scored)
    _caution([each for each in scored.values() if not each.arm.illustration])
    found = Findings(
        scored=scored, differences=(), seed=plan.seed, draws=plan.draws, score=plan.score
    )
    return replace(found, differences=adjusted([found.difference(*pair) for pair in pairs]))


def judged(scored: Mapping[str, ScoredArm]) -> dict[str, ScoredArm]:
    """Give every arm but an illustration its verdict, and its method one if it has seeds."""
    family = {name: each for name, each in scored.items() if not each.arm.illustration}
    rulings = judge([each.case for each in family.values()])
    wider = [each.case.across_seeds() for each in family.values()]
    found = dict(scored)
    for (name, each), ruling, case, wider_ruling in zip(
        family.items(), rulings, wider, judge(wider), strict=True
    ):
        audit = _with_ruling(each.audit, each.case, ruling, len(family))
        if len(each.by_seed) > 1:
            method = _method(audit, each, case, wider_ruling, arms=len(family))
            audit = replace(audit, method=method)
        found[name] = replace(each, audit=audit)
    return found


def _with_ruling(audit: Audit, case: Case, ruling: Ruling, arms: int) -> Audit:
    audit = replace(audit, verdict=ruling.verdict, guards=ruling.guards)
    if case.test is None:
        return audit
    evidence = replace(
        audit.evidence,
        p_value=case.test.p_value,
        adjusted_p_value=ruling.adjusted_p_value,
        arms=arms,
        detectable_bps=case.test.detectable(arms),
    )
    withheld = why_withheld(audit) if ruling.is_withheld else None
    return replace(audit, evidence=evidence, withheld=withheld)


def _method(pooled: Audit, scored: ScoredArm, case: Case, ruling: Ruling, *, arms: int) -> Method:
    audit, score = _with_ruling(pooled, case, ruling, arms), getattr(pooled, pooled.deciding[0])
    test = case.test.tests[0] if case.test else None
    found = test.estimate(score.n) if test else replace(score, low=None, high=None)
    known = [values[~np.isnan(values)] for values in scored.by_seed.values()]
    means = [float(values.mean()) if values.size else None for values in known]
    sizes = [mean for mean in means if mean is not None]
    # The method can have no verdict that its own seeds lack, whatever the degrees of freedom.
    is_backed = audit.verdict == pooled.verdict
    return Method(
        verdict=audit.verdict if is_backed else "not separated",
        withheld=audit.withheld,
        guards=audit.guards,
        mean=found.mean,
        low=found.low,
        high=found.high,
        degrees_of_freedom=test.degrees_of_freedom if test else None,
        p_value=audit.evidence.p_value,
        adjusted_p_value=audit.evidence.adjusted_p_value,
        detectable_bps=audit.evidence.detectable_bps,
        seeds=tuple(scored.by_seed),
        seed_means=tuple(means),
        seed_sd=float(np.std(sizes, ddof=1)) if len(sizes) > 1 else None,
    )


def _caution(family: Sequence[ScoredArm]) -> None:
    fewest = min((scored.audit.flow.dates for scored in family), default=RELIABLE_DATES)
    if fewest < RELIABLE_DATES:
        warn(
            f"Dates played: only {fewest}. Intervals run narrow under {RELIABLE_DATES} dates, "
            f"and a verdict needs {MINIMUM_DATES}."
        )
    for scored in family:
        if doubt := scored.audit.withheld or faults_found(scored.audit):
            warn(f"{scored.arm.name!r}: {doubt}")
