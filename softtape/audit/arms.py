"""The one way into the audit. Each arm's verdict allows for the others, and pairs are compared."""

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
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
from softtape.errors import SofttapeError, require, warn
from softtape.notes import Note

DRAWS = 3000
MINIMUM_DRAWS = 100

Pairs = Sequence[tuple[str, str]]


@dataclass(frozen=True, kw_only=True, eq=False)
class Findings:
    arms: Sequence[Arm]
    """The arms as they were given: one of each name for each seed and fold."""
    scored: Mapping[str, ScoredArm]
    differences: Sequence[Difference]
    seed: int
    draws: int
    score: ScoreChoice
    runs: Mapping[tuple[int, int], Mapping[str, Audit]]
    """The audits of each (seed, fold) on its own."""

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


def audit_arms(
    arms: Sequence[Arm],
    *,
    seed: int = 0,
    draws: int = DRAWS,
    reference: str | None = None,
    score: ScoreChoice = "predictive",
    cost_bps: float | None = None,
    pairs: Pairs | None = None,
    shown: Collection[str] | None = None,
) -> Findings:
    """Audit each arm, and compare it with `reference`, by default the first that is tested.

    Arms of one name that differ in their `seed` or `fold` are pooled. Each is scored alone, the
    seeds are averaged on each stock-day, the folds are joined, and the result is tested once.

    Args:
        arms: The arms. Within a seed and fold, each has a name of its own.
        seed: Seeds the resampling and the shuffles.
        draws: How many times the dates are resampled.
        reference: The arm that the others are compared with.
        score: The score that decides. Choose it before seeing any result.
        cost_bps: The cost of trading one unit, for net results.
        pairs: Each (arm, reference) to compare, in place of every arm with `reference`.
        shown: The arms to report, by default all. The others still count in every adjustment.
    """
    _require_valid(arms, seed, draws, score, cost_bps)
    pairs = _pairs_to_compare(arms, reference, pairs)
    runs: dict[tuple[int, int], dict[str, ScoredArm]] = {(a.seed, a.fold): {} for a in arms}
    pooled = {}
    for name in dict.fromkeys(arm.name for arm in arms):
        plays = [_play(arm, score, seed) for arm in arms if arm.name == name]
        _require_poolable(name, plays)
        for play in plays:
            alone = score_arm([play], seed=seed, draws=draws, cost_bps=cost_bps)
            runs[play.arm.seed, play.arm.fold][name] = pooled[name] = alone
        if len(plays) > 1:
            pooled[name] = score_arm(plays, seed=seed, draws=draws, cost_bps=cost_bps)

    scored = _judged(pooled)
    differences = [difference(scored[a], scored[b], seed=seed, draws=draws) for a, b in pairs]
    names = list(scored if shown is None else shown)
    _caution([scored[name] for name in names if not scored[name].arm.illustration])
    return Findings(
        arms=[arm for arm in arms if arm.name in names],
        scored={name: scored[name] for name in names},
        differences=[d for d in adjusted(differences) if d.arm in names and d.reference in names],
        seed=seed,
        draws=draws,
        score=score,
        runs={
            run: {name: each.audit for name, each in _judged(own).items() if name in names}
            for run, own in runs.items()
        },
    )


def _require_valid(
    arms: Sequence[Arm], seed: int, draws: int, score: ScoreChoice, cost_bps: float | None
) -> None:
    require(seed >= 0, f"The seed must be at least 0, not {seed}.")
    require(draws >= MINIMUM_DRAWS, f"Intervals need at least {MINIMUM_DRAWS} draws, not {draws}.")
    choices = get_args(ScoreChoice)
    require(score in choices, f"The score is {' or '.join(choices)}, not {score!r}.")
    is_cost = cost_bps is None or (math.isfinite(cost_bps) and cost_bps >= 0)
    require(is_cost, f"The cost must be at least 0 bps, not {cost_bps}.")
    uses = Counter((arm.name, arm.seed, arm.fold) for arm in arms)
    repeated = dict.fromkeys(name for (name, _, _), count in uses.items() if count > 1)
    require(not repeated, f"More than one arm is named {', '.join(map(repr, repeated))}.")


def _require_poolable(name: str, plays: Sequence[Play]) -> None:
    kinds = {(play.arm.episodes, play.arm.illustration) for play in plays}
    require(len(kinds) == 1, f"The arm {name!r} is not of the same kind in every run.")
    folds: dict[object, int] = {}
    for play in plays:
        for date in play.day.ledger.dates.tolist():
            if (fold := folds.setdefault(date, play.arm.fold)) != play.arm.fold:
                raise SofttapeError(
                    f"Folds {fold} and {play.arm.fold} of {name!r} share the date {date}."
                )


def _play(arm: Arm, score: ScoreChoice, seed: int) -> Play:
    if score == "weighted" and arm.episodes == "run":
        note = Note("remark", "Run episodes have no weighted score, so the balanced one decides.")
        arm = replace(arm, notes=(*arm.notes, note))
    return Play.of(arm, score=score, shuffle_seed=seed)


def _pairs_to_compare(arms: Sequence[Arm], reference: str | None, pairs: Pairs | None) -> Pairs:
    names = list(dict.fromkeys(arm.name for arm in arms))
    for name in (reference, *(name for pair in pairs or () for name in pair)):
        require(name in (None, *names), f"No arm {name!r} to compare with. Arms: {names}.")
    if pairs is not None:
        return list(dict.fromkeys((arm, other) for arm, other in pairs))
    tested = list(dict.fromkeys(arm.name for arm in arms if not arm.illustration))
    reference = next(iter(tested), "") if reference is None else reference
    return [(name, reference) for name in tested if name != reference]


def _judged(scored: Mapping[str, ScoredArm]) -> dict[str, ScoredArm]:
    """Give each tested arm its verdict. With several seeds, its training method gets one too."""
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
    # The method gets a verdict only if the mean of its seeds got the same one.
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
            f"Dates played: only {fewest}. A verdict needs {MINIMUM_DATES}, and with under "
            f"{RELIABLE_DATES} the 95% intervals are a little too narrow."
        )
    for scored in family:
        if doubt := scored.audit.withheld or faults_found(scored.audit):
            warn(f"{scored.arm.name!r}: {doubt}")
