"""Compare arms in pairs, on the stock-days that count for both."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from softtape.audit.estimates import ALPHA, Estimate, Totals, TTest, estimate, holm
from softtape.audit.plays import mean_over_seeds
from softtape.audit.results import Audit, Difference
from softtape.audit.scores import SCORES
from softtape.audit.scoring import ScoredArm


def difference(arm: ScoredArm, reference: ScoredArm, *, seed: int, draws: int) -> Difference:
    """Return `arm` less `reference`. `adjusted` allows for the number of comparisons."""
    both = arm.days.with_row_index("row").join(
        reference.days.with_row_index("row"), on=["symbol", "date"], maintain_order="left"
    )
    dates, index = np.unique(both["date"].to_numpy(), return_inverse=True)
    names = [name for name, score in SCORES.items() if score.definition] + ["position_changes"]
    gaps = {name: (both[name] - both[f"{name}_right"]).to_numpy() for name in names}
    totals = [Totals.of(gap, index, len(dates)) for gap in gaps.values()]
    found = dict(zip(names, estimate(totals, seed=seed, draws=draws), strict=True))

    name = arm.audit.deciding[0]
    own = _seed_deviations(arm, both["row"].to_numpy())
    other = _seed_deviations(reference, both["row_right"].to_numpy())
    # Arms with the same seeds may share a trained encoder, so their seeds are paired. Different
    # seeds vary independently.
    is_paired = set(arm.by_seed) == set(reference.by_seed)
    tested = Totals.of(
        gaps[name], index, len(dates), *([own - other] if is_paired else [own, other])
    )
    test = TTest.of(tested) if name == reference.audit.deciding[0] else None
    test = test.across_seeds() if test else None
    p_value = test.p_value if test else None
    return Difference(
        arm=arm.arm.name,
        reference=reference.arm.name,
        score=name,
        finding=_unsound(arm.audit, reference.audit) or _finding(p_value, found[name]),
        p_value=p_value,
        adjusted_p_value=p_value,
        comparisons=1,
        across_seeds=test.estimate(tested.n) if test and tested.seed_deviations else None,
        **Difference.keywords(found),
    )


def adjusted(differences: Sequence[Difference]) -> list[Difference]:
    """Allow for the number of comparisons, by Holm's method."""
    p_values = holm([1.0 if d.p_value is None else d.p_value for d in differences])
    found = []
    for pair, p_value in zip(differences, p_values, strict=True):
        pair = replace(pair, comparisons=len(differences))
        if pair.p_value is not None:
            is_lost = pair.finding in ("higher", "lower") and p_value >= ALPHA
            finding = "not separated" if is_lost else pair.finding
            pair = replace(pair, adjusted_p_value=p_value, finding=finding)
        found.append(pair)
    return found


def _unsound(*audits: Audit) -> str:
    """Say why a difference gets no finding, if either of its arms can have no verdict."""
    standings = {audit.own_standing for audit in audits}
    if any(audit.guards.get("in_sample") == "failed" for audit in audits):
        standings.add("withheld")
    reasons = ("illustration only", "too few dates", "withheld")
    return next((reason for reason in reasons if reason in standings), "")


def _finding(p_value: float | None, gap: Estimate) -> str:
    if p_value is None:
        return "not tested"
    if p_value >= ALPHA:
        return "not separated"
    return "higher" if (gap.mean or 0) > 0 else "lower"


def _seed_deviations(scored: ScoredArm, rows: np.ndarray) -> np.ndarray:
    """Return each seed's deciding score less the seeds' mean, as (seed, row)."""
    seeds = sorted(scored.by_seed)
    values = np.array([scored.by_seed[seed][rows] for seed in seeds]).reshape(len(seeds), len(rows))
    return np.nan_to_num(values - mean_over_seeds(values))
