"""Check the market-making study against the bands that its reconstruction is held to.

`python -m benchmarks.dealer_bands` plays the untrained arms on 2,048 markets.
`python -m benchmarks.dealer_bands DIR` checks the networks of `softtape dealer --out DIR`.
The bands cover sampling error around the calibration's own values, not the paper's.
"""

import sys
from collections.abc import Iterator
from math import inf
from pathlib import Path
from typing import Any

from softtape.dealer.api import audit_dealer
from softtape.dealer.published import rows
from softtape.io.formats import read_document

Check = tuple[str, float, float, float]  # a quantity, its value, and its band's ends


def around(centre: float, margin: float) -> tuple[float, float]:
    return centre - margin, centre + margin


UNTRAINED = {
    "HINV capture, G0": around(0.675, 0.025),
    "Exact capture, G0": around(0.890, 0.01),
    "HBEST mean capture": (0.84, 0.90),
    "HBEST capture, G0": around(0.929, 0.015),
    "HBEST capture, F2": around(0.682, 0.03),
    "HBEST capture, I2": around(0.717, 0.015),
    "HBEST capture, V2": around(0.961, 0.01),
    "HBEST capture, L1": around(0.980, 0.01),
    "HBEST capture, L2": around(0.994, 0.01),
    **{f"Action changed, {family}": (0.93, 1) for family in ("F2", "V2", "L2", "I2")},
    "HIMB less Exact, I1": around(0.046, 0.01),
    "HIMB less Exact, I2": around(0.052, 0.01),
    "SampleAvg ratio, G0": around(1.27, 0.07),
    "SampleAvg ratio, V2": around(1.31, 0.09),
    "SampleAvg ratio, L2": around(1.40, 0.09),
    "SampleAvg capture, F2": around(0.895, 0.01),
    "SampleAvg capture, V2": around(0.902, 0.01),
    "SampleAvg capture, I2": around(0.884, 0.01),
    "SampleAvg capture, L1": around(0.812, 0.015),
    "SampleAvg capture, L2": around(0.739, 0.015),
    "SampleAvg less CARRY, V2": around(0.016, 0.015),
    "SampleAvg less CARRY, I2": around(0.028, 0.015),
    "Switch less CARRY, F2": around(0.014, 0.01),
    "Switch less CARRY, V2": around(0.026, 0.01),
    "Switch less CARRY, L2": around(-0.042, 0.01),
    "Switch less CARRY, I2": around(0.050, 0.01),
}
CONTROLS = {"ZeroLogPolicy": (0.4, inf), "ZeroQ": (0.6, inf), "CrossEntropy": around(0, 0.006)}


def untrained() -> Iterator[Check]:
    results = audit_dealer(markets=2048, runs=1, budgets=(), replicates=100)
    measured = {row.quantity: row.measured for row in rows(results)}
    measured["SampleAvg ratio, L2"] = results["loss_ratio"]["L2"]["SampleAvg"]
    for quantity, band in UNTRAINED.items():
        yield quantity, measured[quantity], *band


def networks(results: dict[str, Any]) -> Iterator[Check]:
    ratio = results["loss_ratio"]["G0"]
    yield "ActorOnly ratio, G0", ratio["ActorOnly"], 0.97, 1.05
    for arm in ("CriticOnly", "FullLoop"):
        yield f"{arm} ratio, G0", ratio[arm], *around(ratio["SampleAvg"], 0.06)
    for family, arms in results["beyond_sample_average"].items():
        yield f"FullLoop less SampleAvg, {family}", arms["FullLoop"]["median"], *around(0, 0.005)
    for run, step in enumerate(results["effective_step"]):
        yield f"Effective step, run {run}", step, 0.76, 0.84
    for control, band in CONTROLS.items():
        for family, added in results["controls"][control].items():
            yield f"{control} added loss, {family}", added["median"], *band


def main(arguments: list[str]) -> int:
    if arguments:
        checks = networks(read_document(Path(arguments[0]) / "results.json", "dealer"))
    else:
        checks = untrained()
    misses = 0
    for quantity, value, low, high in checks:
        inside = low <= value <= high
        misses += not inside
        print(f"{quantity:<32}{value:>8.4f}  [{low:.3f}, {high:.3f}]  {'' if inside else 'MISS'}")
    return int(misses > 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
