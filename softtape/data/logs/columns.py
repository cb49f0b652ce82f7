"""Which column of a log holds what."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from softtape.errors import require
from softtape.settings import Settings, require_at_least, setting

Unit = Literal["bps", "percent", "fraction"]
BPS_PER = {"bps": 1.0, "percent": 100.0, "fraction": 10_000.0}
OPTIONAL_NUMBERS = ("p_long", "delayed_return_bps", "since_open_bps", "last_return_bps")
OPTIONAL_TEXT = ("failure", "note")

# Each role's usual names, best first. Words such as "signal" and "pnl" mean too many things.
_NAMES = {
    "symbol": ("symbol", "ticker"),
    "date": ("date",),
    "step": ("step",),
    "timestamp": ("timestamp", "datetime", "time"),
    "action": ("action", "position", "decision"),
    "return": ("return_bps", "return", "returns", "ret", "return_pct"),
    "arm": ("arm",),
} | {name: (name,) for name in (*OPTIONAL_NUMBERS, *OPTIONAL_TEXT, "locked")}


@dataclass(frozen=True, kw_only=True)
class LogOptions(Settings):
    """How to read a log that softtape did not write."""

    columns: dict[str, str] = setting(factory=dict)
    """The log's own names for symbol, date, step, timestamp, action, return or arm, each given
    as in `--columns.action side`."""
    unit: Unit | None = None
    """The unit of the log's returns. Needed unless their column is named return_bps."""
    interval: int | None = None
    """With --bars, the most minutes that a decision holds. Otherwise it holds until the next
    decision, or the close."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(1, self, "interval")
        for role in self.columns:
            require(
                role in (*_NAMES, "return_bps"),
                f"--columns has no {role!r}. Give the log's name for any of: {', '.join(_NAMES)}.",
            )


def looks_like_header(cells: Sequence[str], mapped: Mapping[str, str]) -> bool:
    known = {name for names in _NAMES.values() for name in names} | set(
        map(_plain, mapped.values())
    )
    return sum(_plain(cell) in known for cell in cells) >= 2


def find_columns(names: Sequence[str], mapped: Mapping[str, str], log: str) -> dict[str, int]:
    """The place of each role that the log has."""
    plain = [_plain(name) for name in names]
    listed = f"Its columns are: {', '.join(map(repr, names[:30]))}."
    chosen = {"return" if role == "return_bps" else role: name for role, name in mapped.items()}
    for role, name in chosen.items():
        require(_plain(name) in plain, f"{log} has no column {name!r} for the {role}. {listed}")
    unclaimed = set(plain) - set(map(_plain, chosen.values()))
    for role, usual in _NAMES.items():
        if role not in chosen and (name := next((n for n in usual if n in unclaimed), "")):
            chosen[role] = name
    places = {}
    for role, name in chosen.items():
        matches = [place for place, other in enumerate(plain) if other == _plain(name)]
        matches = [place for place in matches if names[place] == name] or matches
        require(len(matches) == 1, f"{log} has {len(matches)} columns named {name!r}. Keep one.")
        places[role] = matches[0]
    require("action" in places, f"{log} has no actions. Give --columns.action NAME. {listed}")
    require(
        "date" in places or "timestamp" in places,
        f"{log} has no dates. Give --columns.date NAME or --columns.timestamp NAME. {listed}",
    )
    return places


def says_bps(name: str) -> bool:
    return bool({"bp", "bps"} & set(_plain(name).split("_")))


def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", "_", name.casefold()).strip("_") or name.strip()
