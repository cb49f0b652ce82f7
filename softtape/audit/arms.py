"""Audit several arms together: each one's verdict allows for the others, and pairs are compared."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from softtape.audit.decisions import Arm
from softtape.audit.estimates import Totals, estimate
from softtape.audit.results import Audit, Difference
from softtape.audit.scores import headline_scores
from softtape.audit.scoring import ScoredArm, score_arm
from softtape.audit.verdict import MINIMUM_DATES, RELIABLE_DATES, judge
from softtape.audit.wording import faults_found, why_withheld
from softtape.errors import require, warn

DRAWS = 3000
MINIMUM_DRAWS = 100


@dataclass(frozen=True, kw_only=True, eq=False)
class Findings:
    scored: Mapping[str, ScoredArm]
    differences: Sequence[Difference]
    seed: int
    draws: int

    @property
    def audits(self) -> dict[str, Audit]:
        return {name: scored.audit for name, scored in self.scored.items()}

    def difference(self, arm: str, reference: str) -> Difference:
        """Return `arm` less `reference`, paired on the stock-days that both played."""
        both = self.scored[arm].days.join(
            self.scored[reference].days, on=["symbol", "date"], maintain_order="left"
        )
        dates, index = np.unique(both["date"].to_numpy(), return_inverse=True)
        names = list(headline_scores())
        gaps = [(both[name] - both[f"{name}_right"]).to_numpy() for name in names]
        totals = [Totals.of(gap, index, len(dates)) for gap in gaps]
        found = dict(zip(names, estimate(totals, seed=self.seed, draws=self.draws), strict=True))
        return Difference(arm=arm, reference=reference, **Difference.keywords(found))

    def to_dict(self) -> dict[str, Any]:
        return {
            "arms": {name: audit.to_dict() for name, audit in self.audits.items()},
            "differences": [difference.to_dict() for difference in self.differences],
        }


def audit_arms(
    arms: Sequence[Arm], *, seed: int = 0, draws: int = DRAWS, reference: str | None = None
) -> Findings:
    """Audit each arm, and compare it with `reference`, by default the first that is tested."""
    names = [arm.name for arm in arms]
    tested = [arm.name for arm in arms if not arm.illustration]
    repeated = [name for name, count in Counter(names).items() if count > 1]
    require(not repeated, f"More than one arm is named {', '.join(map(repr, repeated))}.")
    require(reference in (None, *names), f"No arm {reference!r} to compare with. Arms: {names}.")
    require(seed >= 0, f"The seed must be at least 0, not {seed}.")
    require(draws >= MINIMUM_DRAWS, f"Intervals need at least {MINIMUM_DRAWS} draws, not {draws}.")

    scored = {arm.name: score_arm(arm, seed=seed, draws=draws) for arm in arms}
    scored |= _judged([scored[name] for name in tested])
    _caution([scored[name] for name in tested])
    findings = Findings(scored=scored, differences=(), seed=seed, draws=draws)
    if not tested:
        return findings
    reference = tested[0] if reference is None else reference
    differences = [findings.difference(name, reference) for name in tested if name != reference]
    return replace(findings, differences=differences)


def _judged(family: Sequence[ScoredArm]) -> dict[str, ScoredArm]:
    judged = {}
    for scored, ruling in zip(family, judge([scored.case for scored in family]), strict=True):
        audit = replace(scored.audit, verdict=ruling.verdict, guards=ruling.guards)
        if (test := scored.case.test) is not None:
            evidence = replace(
                audit.evidence,
                p_value=test.p_value,
                adjusted_p_value=ruling.adjusted_p_value,
                arms=len(family),
                detectable_bps=test.detectable(len(family)),
            )
            withheld = why_withheld(audit) if ruling.is_withheld else None
            audit = replace(audit, evidence=evidence, withheld=withheld)
        judged[scored.arm.name] = replace(scored, audit=audit)
    return judged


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
