"""Find which column of a log holds what, and read its cells as typed values.

The first cell that makes no sense is named, with its row.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import polars as pl

from softtape.data.logs.options import NAMES, Unit
from softtape.errors import SofttapeError, require, warn
from softtape.io.tables.reader import LINE
from softtape.io.tables.values import DateOrder, Times, decimal_mark, parse_numbers, parse_times

SOURCE = "source"
BPS_PER = {"bps": 1.0, "percent": 100.0, "fraction": 10_000.0}
WORDS = {"long": 1.0, "true": 1.0, "flat": 0.0, "false": 0.0, "short": -1.0}
_BLANKS = ("", "nan", "na", "n/a", "#n/a", "<na>", "nat", "null", "none")
_LAST_STEP = 1_000_000
_LARGEST_BPS = 1e7
# The usual move of an interval or a day lies inside this; a wrong unit moves it 100-fold.
_PLAUSIBLE_MOVE_BPS = (0.3, 400.0)
# Many logs have such columns and do not need them, so a fault in one counts only when it is read.
_SPARE = ("price", "quantity", "cash")


def looks_like_header(cells: Sequence[str], mapped: Mapping[str, str]) -> bool:
    known = {name for names in NAMES.values() for name in names} | set(map(plain, mapped.values()))
    return sum(plain(cell) in known for cell in cells) >= 2


def has_actions(names: Sequence[str], mapped: Mapping[str, str]) -> bool:
    wanted = {plain(mapped["action"])} if "action" in mapped else set(NAMES["action"])
    return any(plain(name) in wanted for name in names)


def find_columns(names: Sequence[str], mapped: Mapping[str, str], log: str) -> dict[str, int]:
    """Return the place of the column for each role that the log has."""
    bare = [plain(name) for name in names]
    listed = f"Its columns are: {', '.join(map(repr, names[:30]))}."
    chosen = {"return" if role == "return_bps" else role: name for role, name in mapped.items()}
    for role, name in chosen.items():
        require(plain(name) in bare, f"{log} has no column {name!r} for the {role}. {listed}")
    unclaimed = set(bare) - set(map(plain, chosen.values()))
    for role, usual in NAMES.items():
        if role not in chosen and (name := next((n for n in usual if n in unclaimed), "")):
            chosen[role] = name
    places = {}
    for role, name in chosen.items():
        matches = [place for place, other in enumerate(bare) if other == plain(name)]
        matches = [place for place in matches if names[place] == name] or matches
        require(
            len(matches) == 1 or role in _SPARE,
            f"{log} has {len(matches)} columns named {name!r}. Keep one.",
        )
        places[role] = matches[0]
    require("action" in places, f"{log} has no actions. Give --columns.action NAME. {listed}")
    require(
        "date" in places or "timestamp" in places,
        f"{log} has no dates. Give --columns.date NAME or --columns.timestamp NAME. {listed}",
    )
    return places


def doubt_spellings(symbols: pl.Series, source: str) -> None:
    """Warn of symbols that differ only in case or form, since each counts as its own stock."""
    names = symbols.unique().sort()
    bare = names.str.normalize("NFKC").str.to_lowercase().str.strip_chars(". ")
    if (twice := bare.filter(bare.is_duplicated())).len():
        spellings = " and ".join(map(repr, names.filter(bare == twice[0])))
        warn(f"{source}: {spellings} count as different stocks. If they are one, spell it one way.")


def _says_bps(name: str) -> bool:
    return bool({"bp", "bps"} & set(plain(name).split("_")))


def plain(name: str) -> str:
    return re.sub(r"[\W_]+", "_", name.casefold()).strip("_") or name.strip()


@dataclass(frozen=True, kw_only=True, eq=False)
class Log:
    """A log's cells by role, with a method to read and check each kind."""

    name: str
    cells: pl.DataFrame
    """A column for each role that the log has, and `LINE`. Joined files add `SOURCE`."""
    headings: Mapping[str, str]
    """What the log calls each role."""
    row_word: str = "row"
    is_holdings: bool = False
    """Whether each of the log's own rows gave the positions in all symbols."""

    def has(self, role: str) -> bool:
        return role in self.headings

    def where(self, row: int) -> str:
        source = self.cells[SOURCE][row] if SOURCE in self.cells.columns else self.name
        return f"{source}, {self.place(row)}"

    def place(self, row: int) -> str:
        return f"{self.row_word} {self.cells[LINE][row]:,}"

    def column(self, role: str) -> pl.Series:
        kind = self.cells[role].dtype
        require(
            not (kind.is_nested() or kind.is_object()),
            f"{self.name}: {self.headings[role]} holds {kind}. Write it as plain text or numbers.",
        )
        return self.cells[role]

    def texts(self, role: str) -> pl.Series:
        return self.column(role).cast(pl.String)

    def refuse(self, bad: pl.Series, role: str, cause: str) -> None:
        if (rows := bad.fill_null(False).arg_true()).is_empty():
            return
        cell = self.cells[role][rows[0]]
        shown = "is empty" if cell is None else f"is {str(cell)[:60]!r}"
        more = f" ({len(rows):,} such rows)" if len(rows) > 1 else ""
        raise SofttapeError(f"{self.where(rows[0])}: {self.headings[role]} {shown}{more}. {cause}")

    def names(self, role: str) -> pl.Series:
        names = self.texts(role).str.strip_chars()
        self.refuse(names.fill_null("") == "", role, f"Every decision needs its {role}.")
        return names

    def numbers(self, role: str) -> pl.Series:
        cells = self.column(role)
        if cells.dtype == pl.String:
            cells = cells.str.strip_chars_end("% ")
        numbers = parse_numbers(cells, decimal_mark([cells]) or ".")
        self.refuse_unread(numbers, role, "It must be a finite number, or empty.")
        return numbers

    def steps(self) -> pl.Series:
        steps = self.numbers("step")
        sound = steps.is_between(0, _LAST_STEP) & (steps == steps.floor())
        cause = "Steps are whole numbers that count from 0 on each stock-day."
        self.refuse(~sound.fill_null(False), "step", cause)
        return steps.cast(pl.Int32)

    def flags(self, role: str) -> pl.Series:
        """Read numbers, and the words for a position or a truth value as 1, 0 or -1."""
        cells = self.column(role)
        if cells.dtype != pl.String:
            return parse_numbers(cells.cast(pl.Int8) if cells.dtype == pl.Boolean else cells)
        words = cells.str.strip_chars().str.to_lowercase()
        named = words.replace_strict(WORDS, default=None, return_dtype=pl.Float64)
        rest = words.set(named.is_not_null(), None).str.strip_chars_end("% ")
        return named.fill_null(parse_numbers(rest, decimal_mark([rest]) or "."))

    def prices(self) -> pl.Series:
        prices = self.numbers("price")
        self.refuse(prices <= 0, "price", "A price must be above zero, or empty.")
        return prices

    def times(self, role: str, order: DateOrder | None, *, clock: str | None = None) -> Times:
        times = parse_times(
            self.column(role), self.column(clock) if clock else None, date_order=order
        )
        self.refuse(times.written.is_null(), clock or role, "It cannot be read as a date or time.")
        require(
            not times.ambiguous,
            f"{self.where(0)}: dates such as {self.cells[role][0]!r} can be read in more than one "
            f"order. Give --date_order {' or '.join(times.readings)}.",
        )
        return times

    def returns_bps(self, stated: Unit | None) -> pl.Series:
        cells, heading = self.column("return"), self.headings["return"]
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

    def refuse_unread(self, values: pl.Series, role: str, cause: str) -> None:
        cells = self.column(role)
        if values.null_count() == cells.null_count():
            return
        blank = cells.cast(pl.String).str.strip_chars().str.to_lowercase().is_in(_BLANKS)
        self.refuse(values.is_null() & ~blank, role, cause)
