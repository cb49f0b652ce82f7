"""Find which column of a log holds what, and read its cells. A bad cell is named with its row."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import polars as pl

from softtape.data.logs.options import NAMES, LogOptions, Sizing, Unit
from softtape.data.read_options import ReadOptions
from softtape.errors import SofttapeError, require, warn
from softtape.io.tables.reader import LINE
from softtape.io.tables.times import Times, parse_times
from softtape.io.tables.values import DecimalMark, decimal_mark, parse_numbers

SOURCE, SUMMARY = "source", "summary"
_BPS_PER = {"bps": 1.0, "percent": 100.0, "fraction": 10_000.0}
_BLANKS = ("", "-", "--", "nan", "na", "n/a", "#n/a", "<na>", "nat", "null", "none")
# The usual move of an interval or a day lies inside this; a wrong unit moves it 100-fold.
_PLAUSIBLE_MOVE_BPS = (0.3, 400.0)
# What begins a reason after an action, as in "SELL - stop loss". Models often write long dashes.
_REASON = re.compile(" -|[:(\u2013\u2014]")


def before(values: pl.Expr) -> pl.Expr:
    """Return the same symbol's value in the row before. Its rows must be in order of time."""
    return values.shift().over("symbol")


def after(values: pl.Expr) -> pl.Expr:
    return values.shift(-1).over("symbol")


def plain(name: str) -> str:
    """Strip a column's name of case, punctuation and a currency."""
    name = re.sub(r"\((\W|usd|eur|cny)\)$", "", name.casefold())
    return re.sub(r"[\W_]+", "_", name).strip("_") or name.strip()


def find_columns(names: Sequence[str], mapped: Mapping[str, str], log: str) -> dict[str, int]:
    """Return the place of the column for each role that the log has."""
    bare = [plain(name) for name in names]
    chosen = {"return" if role == "return_bps" else role: name for role, name in mapped.items()}
    unclaimed = set(bare) - set(map(plain, chosen.values()))
    for role, usual in NAMES.items():
        if role not in chosen and (name := next((n for n in usual if n in unclaimed), "")):
            chosen[role] = name
            unclaimed.remove(name)
    places = {}
    for role, name in chosen.items():
        matches = [place for place, other in enumerate(bare) if other == plain(name)]
        matches = [place for place in matches if names[place] == name] or matches
        if matches or name.lower() != "none":
            require(matches, f"{log} has no column {name!r} for the {role}. {listed(names)}")
            require(
                len(matches) == 1, f"{log} has {len(matches)} columns named {name!r}. Keep one."
            )
            places[role] = matches[0]
    return places


def listed(names: Sequence[str]) -> str:
    return f"Its columns are: {', '.join(map(repr, names[:30]))}."


@dataclass(eq=False)
class Log:
    """A log's cells by role, and what has been found out about their meaning."""

    name: str
    cells: pl.DataFrame
    """A column for each role that the log has, and `LINE`. Joined files add `SOURCE`.
    `SUMMARY` marks any rows that state the account as a whole, and are about no one stock."""
    headings: dict[str, str]
    """What the log calls each role."""
    options: LogOptions
    reading: ReadOptions
    sizing: Sizing = "exposure"
    priced_by: Literal["bars", "prices", "returns"] = "bars"
    """Whether the quotes come from bars, or from the log's own prices or returns."""
    is_trades: bool = False
    """Whether each row is an order or a trade, so that a stock without a row is still held."""
    row_word: str = "row"
    is_lists: bool = False
    """Whether each row of the file listed all holdings, as a mapping from symbols."""
    told: list[str] = field(default_factory=list)
    """Each choice that was made in reading it, with the flag that overrides it."""

    @property
    def in_money(self) -> bool:
        return self.sizing in ("shares", "values")

    def tell(self, choice: str, flag: str) -> None:
        self.told.append(f"{choice}. {flag} overrides.")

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

    def refuse(self, bad: pl.Series, role: str, cause: str) -> None:
        if (rows := bad.fill_null(False).arg_true()).is_empty():
            return
        cell = self.cells[role][rows[0]]
        shown = "is empty" if cell is None else f"is {str(cell)[:60]!r}"
        more = f" ({len(rows):,} such rows)" if len(rows) > 1 else ""
        raise SofttapeError(f"{self.where(rows[0])}: {self.headings[role]} {shown}{more}. {cause}")

    def names(self, role: str) -> pl.Series:
        names = self.column(role).cast(pl.String).str.strip_chars()
        self.refuse(names.fill_null("") == "", role, f"Every decision needs its {role}.")
        return names

    def numbers(self, role: str, words: Mapping[str, float] | None = None) -> pl.Series:
        """Read numbers, and any of the `words` as its value. 5% is 0.05, except as a return."""
        cells = self.column(role)
        if cells.dtype != pl.String:
            numbers = parse_numbers(cells.cast(pl.Int8) if cells.dtype == pl.Boolean else cells)
        else:
            bare = cells.str.strip_chars_end("% ")
            numbers = parse_numbers(bare, decimal_mark([bare]) or self._usual_mark() or ".")
            if role != "return":
                numbers = (numbers / 100).zip_with(
                    cells.str.contains("%").fill_null(False), numbers
                )
        if words is not None:
            return numbers.fill_null(self.words(role, words))
        self.refuse_unread(numbers, role, "It must be a finite number, or empty.")
        return numbers

    def _usual_mark(self) -> DecimalMark | None:
        """A column of whole numbers, such as 1.200, has the decimal mark of the other columns."""
        roles = ("action", "holding", "return", "price", "close", "cash", "value")
        return decimal_mark(self.cells[role] for role in roles if role in self.cells)

    def words(self, role: str, values: Mapping[str, float]) -> pl.Series:
        if self.column(role).dtype != pl.String:
            return pl.repeat(None, self.cells.height, dtype=pl.Float64, eager=True)
        cells = self.cells[role]
        words = cells.filter(cells.str.contains(r"^\W*\p{L}")).unique()
        found = {w: values.get(plain(_REASON.split(w)[0])) for w in words} | {"": None}
        return cells.replace_strict(found, default=None, return_dtype=pl.Float64)

    def steps(self) -> pl.Series:
        steps = self.numbers("step")
        sound = steps.is_between(0, 1_000_000) & (steps == steps.floor())
        cause = "Steps are whole numbers that count from 0 on each stock-day."
        self.refuse(~sound.fill_null(False), "step", cause)
        return steps.cast(pl.Int32)

    def times(self, role: str, *, clock: str | None = None) -> Times:
        clocks = self.column(clock) if clock else None
        times = parse_times(self.column(role), clocks, date_order=self.reading.date_order)
        self.refuse(times.written.is_null(), clock or role, "It cannot be read as a date or time.")
        require(
            not times.ambiguous,
            f"{self.where(0)}: dates such as {self.cells[role][0]!r} can be read in more than one "
            f"order. Give --date_order {' or '.join(times.readings)}.",
        )
        return times

    def returns_bps(self) -> pl.Series:
        stated = self.options.unit or ("bps" if "return_bps" in self.options.columns else None)
        cells, heading = self.column("return"), self.headings["return"]
        unit = stated or ("bps" if {"bp", "bps"} & {*plain(heading).split("_")} else None)
        if cells.dtype == pl.String and (marked := cells.str.contains("%", literal=True)).any():
            unit = unit or "percent"
            odd = cells.str.contains(r"\d") & (marked != (unit == "percent"))
            self.refuse(odd, "return", "Write all returns in one unit, and state it with --unit.")
        if unit is None:
            raise SofttapeError(
                f"{self.name}: the unit of {heading!r} is unknown. "
                "Give --unit bps, percent or fraction (0.001 is 10 bps)."
            )
        returns = self.numbers("return") * _BPS_PER[unit]
        cause = f"Read as {unit}, it loses more than the whole price. Check --unit."
        self.refuse(returns < -1e4, "return", cause)
        self.refuse(returns > 1e7, "return", "No interval gains that much. Check --unit.")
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
        if values.null_count() > cells.null_count():
            blank = cells.cast(pl.String).str.strip_chars().str.to_lowercase().is_in(_BLANKS)
            self.refuse(values.is_null() & ~blank, role, cause)
