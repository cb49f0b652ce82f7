"""The paper's figures beside ours.

The market's constants were fitted so that SampleAvg gives the figures marked "fitted", so
agreement on those is no evidence. The others played no part in the fit.
"""

from statistics import median
from typing import Any, NamedTuple

from softtape.dealer.settings import SEVERE, DealerMarket, Protocol
from softtape.settings import as_json

FITTED, HELD_OUT, NETWORK = "fitted", "held out", "network"


class Row(NamedTuple):
    quantity: str
    role: str
    published: str
    measured: float | None


def is_comparable(results: dict[str, Any]) -> bool:
    """Whether the run has the market and the loop that the published figures describe."""
    default = as_json(Protocol())
    return results["market"] == as_json(DealerMarket()) and all(
        results["protocol"][name] == default[name] for name in ("rounds", "step_size", "samples")
    )


def rows(results: dict[str, Any]) -> list[Row]:
    return _untrained(results) + _learned(results)


def _untrained(results: dict[str, Any]) -> list[Row]:
    capture, ratio, lead = results["capture"], results["loss_ratio"], results["lead"]
    captures = {
        "HINV": {"G0": "0.678"},
        "Exact": {"G0": "0.883"},
        "HBEST": {"G0": "0.931", "F2": "0.677", "I2": "0.714"}
        | dict.fromkeys(("V2", "L1", "L2"), "0.958 to 0.989"),
        "SampleAvg": {"F2": "0.878", "V2": "0.893", "L1": "0.778", "L2": "0.740", "I2": "0.849"},
    }
    found = [
        Row(f"{policy} capture, {name}", FITTED, figure, capture[name][policy])
        for policy, figures in captures.items()
        for name, figure in figures.items()
    ]
    found.append(Row("HBEST mean capture", FITTED, "0.872", results["best_rule"]["mean_capture"]))
    for name in SEVERE:
        share = results["action_changed"][name]
        found.append(Row(f"Action changed, {name}", FITTED, "0.95 to 1", share))
    for name, figure in (("I1", "0.053"), ("I2", "0.055")):
        gap = -lead[name]["Exact"]["HIMB"]["median"]
        found.append(Row(f"HIMB less Exact, {name}", FITTED, figure, gap))
    for name, figure in (("V2", "0.018"), ("I2", "0.022")):
        gap = lead[name]["SampleAvg"]["CARRY"]["median"]
        found.append(Row(f"SampleAvg less CARRY, {name}", FITTED, figure, gap))
    for name, role, figure in (("G0", FITTED, "1.253"), ("V2", HELD_OUT, "1.514")):
        found.append(Row(f"SampleAvg ratio, {name}", role, figure, ratio[name]["SampleAvg"]))
    for name, figure in zip(SEVERE, ("-0.002", "0.014", "-0.055", "0.033"), strict=True):
        gap = results["switch"][name]["lead"]["SampleAvg"]["CARRY"]["median"]
        found.append(Row(f"Switch less CARRY, {name}", HELD_OUT, figure, gap))
    return found


def _learned(results: dict[str, Any]) -> list[Row]:
    ratio = results["loss_ratio"]
    steps = [step for step in results["effective_step"] if step is not None]
    beyond = results["beyond_sample_average"]["L1"]["CriticOnly"]["median"]
    figures = [
        ("ActorOnly ratio, G0", "1.008", ratio["G0"]["ActorOnly"]),
        ("CriticOnly ratio, G0", "1.253", ratio["G0"]["CriticOnly"]),
        ("FullLoop ratio, G0", "1.254", ratio["G0"]["FullLoop"]),
        ("CriticOnly ratio, V2", "1.514", ratio["V2"]["CriticOnly"]),
        ("CriticOnly less SampleAvg, L1", "0.0025", beyond),
        ("Effective step", "0.795 to 0.815", median(steps) if steps else None),
        (
            "FullLoop less HINV, L1",
            "below 0",
            results["lead"]["L1"]["FullLoop"]["HINV"]["median"],
        ),
        (
            "FullLoop's stalled share, L2",
            "0.266",
            median(results["holds"]["L2"]["FullLoop"]["stalled"]) / results["protocol"]["markets"],
        ),
    ]
    for name, figure in (("F2", "0.0054"), ("V2", "0.0080"), ("L2", "0.0101")):
        cost = results["switch"][name]["actor_cost"]["median"]
        figures.append((f"Actor's cost after the switch, {name}", figure, cost))
    ranges = {
        "ZeroLogPolicy": ("0.540", "0.685"),
        "ZeroQ": ("0.689", "0.860"),
        "CrossEntropy": ("-0.0052 or more", "0.0037 or less"),
        "RandomMDP": ("0.022", "0.139"),
    }
    for control, families in results["controls"].items():
        added = [each["median"] for each in families.values()]
        figures.append((f"{control} added loss, least", ranges[control][0], min(added)))
        figures.append((f"{control} added loss, most", ranges[control][1], max(added)))
    return [Row(quantity, NETWORK, figure, measured) for quantity, figure, measured in figures]
