"""Bring what an earlier release stored up to today's format. Readers apply these on opening."""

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
    header = dict(header)
    cautions, doubts = header.pop("cautions", None) or [], header.pop("doubts", None) or []
    notes = []
    for text in header.get("notes") or []:
        known = (code for start, code in _SENTENCES.items() if text.startswith(start))
        notes.append(
            {"code": next(known, "caution" if text in cautions else "remark"), "text": text}
        )
    notes += [{"code": "damaged_bars", "text": text} for text in doubts]
    if header.pop("filled_prices", False) and doubts:  # Its sentence was the last of the doubts.
        notes[-1]["code"] = "filled_prices"
    return header | {"notes": notes}
