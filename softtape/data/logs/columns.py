"""Find which column of a log holds what, and read its cells as typed values.

The first cell that makes no sense is named, with its row.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import polars as pl

from softtape.errors import SofttapeError, require, warn
from softtape.io.tables.reader import LINE
from softtape.io.tables.values import DateOrder, Times, decimal_mark, parse_numbers, parse_times
from softtape.settings import Settings, require_at_least, require_choice, setting

Unit = Literal["bps", "percent", "fraction"]
BPS_PER = {"bps": 1.0, "percent": 100.0, "fraction": 10_000.0}
OPTIONAL_NUMBERS = ("p_long", "delayed_return_bps", "since_open_bps", "last_return_bps")
OPTIONAL_TEXT = ("failure", "note")
_BLANKS = ("", "nan", "na", "n/a", "#n/a", "<na>", "nat", "null", "none")
_WORDS = {"long": 1.0, "true": 1.0, "flat": 0.0, "false": 0.0, "short": -1.0}
_LAST_STEP = 1_000_000
_LARGEST_BPS = 1e7
# The usual move of an intraday interval lies well inside this; a wrong unit moves it 100-fold.
_PLAUSIBLE_MOVE_BPS = (0.3, 400.0)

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
        require_choice("unit", self.unit or "bps", BPS_PER)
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
    """Return the place of the column for each role that the log has."""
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


def _says_bps(name: str) -> bool:
    return bool({"bp", "bps"} & set(_plain(name).split("_")))


def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", "_", name.casefold()).strip("_") or name.strip()


@dataclass(frozen=True, kw_only=True, eq=False)
class Log:
    """A log's cells by role, with a method to read and check each kind."""

    name: str
    cells: pl.DataFrame
    """A column for each role that the log has, and `LINE`."""
    headings: Mapping[str, str]
    """What the log calls each role."""
    row_word: str = "row"

    def __post_init__(self) -> None:
        for role, heading in self.headings.items():
            kind = self.cells[role].dtype
            require(
                not (kind.is_nested() or kind.is_object()),
                f"{self.name}: {heading} holds {kind}. Write it as plain text or numbers.",
            )

    def has(self, role: str) -> bool:
        return role in self.headings

    def where(self, row: int) -> str:
        return f"{self.name}, {self.row_word} {self.cells[LINE][row]:,}"

    def refuse(self, bad: pl.Series, role: str, cause: str) -> None:
        if (rows := bad.fill_null(False).arg_true()).is_empty():
            return
        cell = self.cells[role][rows[0]]
        shown = "is empty" if cell is None else f"is {str(cell)[:60]!r}"
        more = f" ({len(rows):,} such rows)" if len(rows) > 1 else ""
        raise SofttapeError(f"{self.where(rows[0])}: {self.headings[role]} {shown}{more}. {cause}")

    def names(self, role: str) -> pl.Series:
        names = self.cells[role].cast(pl.String).str.strip_chars()
        self.refuse(names.fill_null("") == "", role, f"Every decision needs its {role}.")
        return names

    def numbers(self, role: str) -> pl.Series:
        cells = self.cells[role]
        if cells.dtype == pl.String:
            cells = cells.str.strip_chars_end("% ")
        numbers = parse_numbers(cells, decimal_mark([cells]) or ".")
        self._refuse_unread(numbers, role, "It must be a finite number, or empty.")
        return numbers

    def steps(self) -> pl.Series:
        steps = self.numbers("step")
        sound = steps.is_between(0, _LAST_STEP) & (steps == steps.floor())
        cause = "Steps are whole numbers that count from 0 on each stock-day."
        self.refuse(~sound.fill_null(False), "step", cause)
        return steps.cast(pl.Int32)

    def flags(self, role: str) -> pl.Series:
        """Read numbers, and the words for a position or a truth value as 1, 0 or -1."""
        cells = self.cells[role]
        if cells.dtype != pl.String:
            return parse_numbers(cells.cast(pl.Int8) if cells.dtype == pl.Boolean else cells)
        words = cells.str.strip_chars().str.to_lowercase()
        named = words.replace_strict(_WORDS, default=None, return_dtype=pl.Float64)
        rest = words.set(named.is_not_null(), None)
        return named.fill_null(parse_numbers(rest, decimal_mark([rest]) or "."))

    def actions(self) -> pl.Series:
        actions = self.flags("action")
        spellings = "Write 1 or 0, long or flat, or true or false; leave a failed decision empty."
        self._refuse_unread(actions, "action", spellings)
        short = "That is a short position, and the audit scores only long or flat."
        self.refuse(actions < 0, "action", f"{short} Recode shorts as flat to audit the long side.")
        self.refuse((actions != 0) & (actions != 1), "action", spellings)
        return actions.cast(pl.Int8)

    def times(self, role: str, order: DateOrder | None, *, clock: str | None = None) -> Times:
        times = parse_times(
            self.cells[role], self.cells[clock] if clock else None, date_order=order
        )
        self.refuse(times.written.is_null(), clock or role, "It cannot be read as a date or time.")
        require(
            not times.ambiguous,
            f"{self.where(0)}: dates such as {self.cells[role][0]!r} can be read in more than one "
            f"order. Give --date_order {' or '.join(times.readings)}.",
        )
        return times

    def returns_bps(self, stated: Unit | None) -> pl.Series:
        cells, heading = self.cells["return"], self.headings["return"]
        unit = stated or ("bps" if _says_bps(heading) else None)
        if cells.dtype == pl.String and (marked := cells.str.contains("%", literal=True)).any():
            unit = unit or "percent"
            odd = cells.str.contains(r"\d") & (marked != (unit == "percent"))
            self.refuse(odd, "return", "Write all returns in one unit, and state it with --unit.")
        if unit is None:
            raise SofttapeError(
                f"{self.name}: the unit of {heading!r} is unknown. "
                "Give --unit bps, percent or fraction (0.001 is 10 bps)."
            )
        returns = self.numbers("return") * BPS_PER[unit]
        cause = f"Read as {unit}, it loses more than the whole price. Check --unit."
        self.refuse(returns < -BPS_PER["fraction"], "return", cause)
        self.refuse(returns > _LARGEST_BPS, "return", "No interval gains that much. Check --unit.")
        self._doubt_unit(returns, unit, stated=stated is not None)
        return returns

    def _doubt_unit(self, returns: pl.Series, unit: Unit, *, stated: bool) -> None:
        sizes = returns.abs()
        usual = sizes.filter(sizes > 0).quantile(0.5, "nearest")
        smallest, largest = _PLAUSIBLE_MOVE_BPS
        if usual is None or smallest <= usual <= largest:
            return
        row = (sizes == usual).arg_true()[0]
        doubt = (
            f"{self.where(row)}: {self.headings['return']} is {self.cells['return'][row]}. Read "
            f"as {unit}, that is {usual:.3g} bps: doubtful for the median move of one interval."
        )
        require(
            stated or usual > largest,
            f"{doubt} State the unit with --unit fraction, percent or bps.",
        )
        warn(f"{doubt} Check --unit, and that the column holds returns.")

    def _refuse_unread(self, values: pl.Series, role: str, cause: str) -> None:
        cells = self.cells[role]
        if values.null_count() == cells.null_count():
            return
        blank = cells.cast(pl.String).str.strip_chars().str.to_lowercase().is_in(_BLANKS)
        self.refuse(values.is_null() & ~blank, role, cause)
