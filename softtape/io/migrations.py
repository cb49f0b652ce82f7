"""Bring what an earlier release stored up to today's format. Readers apply these on opening."""

import re
from collections.abc import Collection, Mapping
from pathlib import PureWindowsPath
from typing import Any

from softtape.notes import Code

# Version 1 of the decisions stored its notes as bare sentences. These words tell them apart.
_SENTENCES: dict[str, Code] = {
    "In sample:": "in_sample",
    "The bars are simulated": "simulated",
    "The bars have the simulator's symbols": "maybe_simulated",
    "The channel was trained through": "moved_channel",
    "The model's reading could not be checked": "reading_unchecked",
    "The model reads its": "can_read",
    "The model read its": "cannot_read",
    "Long and Flat held only": "low_answer_mass",
    "The model gave one answer throughout": "one_answer",
}


def decisions_header(header: dict[str, Any]) -> dict[str, Any]:
    """Give each note its code. Version 1 kept notes, cautions and doubts in separate lists."""
    if header["format_version"] > 1:
        return header
    header = {"chart_style": "candles"} | header  # the only style, before a header named one
    cautions, doubts = header.pop("cautions", None) or [], header.pop("doubts", None) or []
    notes = []
    for text in header.get("notes") or []:
        known = (code for start, code in _SENTENCES.items() if text.startswith(start))
        notes.append(
            {"code": next(known, "caution" if text in cautions else "remark"), "text": text}
        )
    notes += [{"code": "damaged_bars", "text": text} for text in doubts]
    if header.pop("filled_prices", False) and doubts:  # That doubt was always listed last.
        notes[-1]["code"] = "filled_prices"
    return header | {"notes": notes}


# The arrays' names in versions 1 and 2 of encoders and channels, replaced in this order.
_WEIGHT_NAMES = (
    (r"^encoder\.", ""),
    (r"^state\.encoder\.", "encoder."),
    (r"\bgru\.", "network."),
    (r"\bcentres?$", "means"),
    (r"\bspreads?$", "stds"),
    (r"^examples\.", "days."),
)
# What version 1 of an encoder's header left unsaid.
_FIRST_ENCODER = {
    "features": [
        *("log_return", "since_open", "bar_range", "place_in_bar"),
        *("from_running_mean", "place_in_day", "volatility"),
    ],
    "squashed": False,
    "recalls": False,
}


def weights(
    kind: str, arrays: dict[str, Any], header: dict[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return a network's arrays and header as today's version has them."""
    if kind == "dealer_network":  # Version 1 names no critic, as it had only this one.
        return arrays, {"critic": "handed"} | header
    if kind not in ("encoder", "channel") or header["format_version"] > 2:
        return arrays, header
    for pattern, new in _WEIGHT_NAMES:
        arrays = {re.sub(pattern, new, name): array for name, array in arrays.items()}
    encoder = dict(header["state"])
    if encoder["kind"] == "gru":
        own = {
            "kind": "features",
            "network": None,
            "own_features": encoder.pop("feature_checks", {}),
        }
        encoder = _FIRST_ENCODER | encoder | own
    else:
        encoder.setdefault("interval", 10)
    if kind == "encoder":
        return arrays, {"encoder": encoder, "seen": header["seen"]}
    design = {"text_style": "numbers", "facts": {}} | header["design"]
    if "chart_size" in design:  # Version 1 had only candles.
        design["chart"] = {"size": design.pop("chart_size"), "style": "candles"}
    seen, design["horizon"] = design.pop("seen"), design["interval"]
    return arrays, {"encoder": encoder, "seen": seen, "channel": design}


# What version 1 of a run's record may lack, among the settings that its readers need.
_ONE_RUN: dict[str, Any] = {
    "score": "predictive",
    "cost_bps": None,
    "seeds": None,
    "folds": 1,
    "variants": {},
}


def run_record(record: dict[str, Any]) -> dict[str, Any]:
    """Fill in what an old record lacks. Its version stays, to mark the run as an older one."""
    if record["format_version"] > 1:
        return record
    inputs = _without_folders(record["inputs"])
    return record | {"settings": _ONE_RUN | record["settings"], "inputs": inputs}


def _without_folders(inputs: Mapping[str, Any]) -> dict[str, Any]:
    """Version 1 named a local model by its whole path."""
    found = {k: _without_folders(v) if isinstance(v, dict) else v for k, v in inputs.items()}
    if "fingerprint" in found and (path := PureWindowsPath(inputs["name"])).root:
        found["name"] = f"./{path.name}"
    return found


def config(settings: dict[str, Any], unused: Collection[str]) -> dict[str, Any]:
    """Drop the settings that an earlier `--print_config` wrote and that now have no effect.

    `unused` names the settings that the command once took without using them.
    """
    return {name: value for name, value in settings.items() if name not in {"open_repair", *unused}}
