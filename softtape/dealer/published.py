"""The paper's figures beside ours, and where each lies among draws of the paper's 64 markets.

The market's constants were fitted so that SampleAvg gives the figures marked "fitted", so
agreement on those is no evidence. The others played no part in the fit.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from softtape.dealer.experiments import CONTROL_FAMILIES
from softtape.dealer.scores import ScoreTable
from softtape.dealer.settings import SEVERE, DealerMarket, Protocol, Stream, generator
from softtape.dealer.statistics import STALLED_LOSS, loss_ratios

FITTED, HELD_OUT = "fitted", "held out"
PAPERS_MARKETS = 64
# With fewer markets than this, the draws would mostly repeat the run's own sampling error.
ENOUGH_MARKETS = 4 * PAPERS_MARKETS
_DRAWS = 1_000

Measure = Callable[[np.ndarray], Any]
"""The indices of some markets -> our figure on those markets."""
Figure = tuple[str, str, float, Measure]  # a quantity, its role, the published figure, and ours


def compare(scores: ScoreTable) -> list[dict[str, Any]]:
    """A row for each figure. There are none if the run changes the paper's market or loop."""
    market, protocol, usual = scores.testbed.market, scores.testbed.protocol, Protocol()
    loop = ("rounds", "step_size", "samples")
    if market != DealerMarket() or any(getattr(protocol, n) != getattr(usual, n) for n in loop):
        return []
    draws = generator(protocol.seed, Stream.LUCK).integers(
        protocol.markets, size=(_DRAWS, PAPERS_MARKETS)
    )
    rows = []
    for quantity, role, published, measure in (*_captures(scores), *_losses(scores)):
        row = {"quantity": quantity, "role": role, "published": published}
        row["measured"] = float(measure(np.arange(protocol.markets)))
        if protocol.markets >= ENOUGH_MARKETS:
            drawn = np.array([measure(markets) for markets in draws])
            row["low"], row["high"] = np.percentile(drawn, [2.5, 97.5]).tolist()
            row["below"] = float(np.mean((drawn < published) + (drawn == published) / 2))
        rows.append(row)
    return rows


def _captures(scores: ScoreTable) -> Iterator[Figure]:
    for policy, figures in {
        "HINV": {"G0": 0.678},
        "Exact": {"G0": 0.883},
        "HBEST": {"G0": 0.931, "F2": 0.677, "I2": 0.714},
        "FullLoop": {"F2": 0.878, "V2": 0.893, "L1": 0.778, "L2": 0.740, "I2": 0.849},
    }.items():
        for name, figure in figures.items():
            yield (
                f"{policy}'s capture, {name}",
                FITTED,
                figure,
                _median(scores.capture(policy, name)),
            )
    near_best = [_median(scores.capture("HBEST", name)) for name in ("V2", "L1", "L2")]
    yield from _span("HBEST's capture on V2, L1 and L2", FITTED, (0.958, 0.989), near_best)
    changed = [_share(scores.testbed.action_changed(name)) for name in SEVERE]
    yield from _span("Severe markets with a new best action", FITTED, (0.95, 1.0), changed)

    for experiment, arm, rule, role, figures in (
        ("swap", "Exact", "HIMB", FITTED, {"I1": -0.0530, "I2": -0.0547}),
        ("swap", "FullLoop", "CARRY", FITTED, {"V2": 0.0180, "I2": 0.0218}),
        ("swap", "FullLoop", "HIMB", HELD_OUT, {"I1": -0.0761, "I2": -0.0910}),
        ("swap", "FullLoop", "HBEST", HELD_OUT, {"F2": 0.1661, "I2": 0.1247}),
        ("swap", "FullLoop", "HINV", HELD_OUT, {"L1": 0.0}),  # The paper says only that it trails.
        ("switch", "FullLoop", "CARRY", HELD_OUT, {"F2": -0.0020, "V2": 0.0137}),
        ("switch", "FullLoop", "CARRY", HELD_OUT, {"L2": -0.0548, "I2": 0.0328}),
        ("switch", "FullLoop", "HIMB", HELD_OUT, {"I2": -0.0714}),
        ("switch", "Exact", "ActorOnly", HELD_OUT, {"F2": 0.0054, "V2": 0.0080, "L2": 0.0101}),
    ):
        when = " after the switch" if experiment == "switch" else ""
        for name, figure in figures.items():
            lead = scores.capture(arm, name, experiment) - scores.capture(rule, name, experiment)
            yield f"{arm}'s capture less {rule}'s{when}, {name}", role, figure, _median(lead)


def _losses(scores: ScoreTable) -> Iterator[Figure]:
    for arm, name, role, figure in (
        ("ActorOnly", "G0", HELD_OUT, 1.008),
        ("CriticOnly", "G0", FITTED, 1.253),
        ("FullLoop", "G0", FITTED, 1.254),
        ("CriticOnly", "V2", HELD_OUT, 1.514),
    ):
        ratio = _ratio(scores.loss(arm, name), scores.loss("Exact", name))
        yield f"{arm}'s ratio, {name}", role, figure, ratio
    beyond = scores.loss("CriticOnly", "L1") - scores.loss("SampleAvg", "L1")
    yield "CriticOnly's loss less SampleAvg's, L1", HELD_OUT, 0.0025, _median(beyond)
    stalled = _share(scores.loss("FullLoop", "L2") > STALLED_LOSS)
    yield "FullLoop's stalled share, L2", HELD_OUT, 17 / PAPERS_MARKETS, stalled
    for control, ends in {
        "ZeroLogPolicy": (0.540, 0.685),
        "ZeroQ": (0.689, 0.860),
        "RandomMDP": (0.022, 0.139),
    }.items():
        if control in scores.controls:
            added = [_median(scores.added_by(control, name)) for name in CONTROL_FAMILIES]
            yield from _span(f"Loss that {control} adds", HELD_OUT, ends, added)


def _median(values: np.ndarray) -> Measure:
    return lambda markets: np.median(values[..., markets])


def _share(holds: np.ndarray) -> Measure:
    """The share of markets in the median run."""
    return lambda markets: np.median(holds[..., markets].mean(axis=-1))


def _ratio(loss: np.ndarray, exact: np.ndarray) -> Measure:
    return lambda markets: np.median(loss_ratios(loss[:, markets], exact[:, markets]))


def _span(
    quantity: str, role: str, ends: tuple[float, float], families: Sequence[Measure]
) -> Iterator[Figure]:
    """The paper gives these only as the least and the most over some families."""
    yield f"{quantity}, least", role, ends[0], lambda markets: min(f(markets) for f in families)
    yield f"{quantity}, most", role, ends[1], lambda markets: max(f(markets) for f in families)
