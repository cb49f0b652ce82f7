"""The decisions table: the arm that it belongs to, its stored form, and its form as arrays."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from softtape.audit.estimates import Totals
from softtape.errors import SofttapeError, require
from softtape.io.formats import read_table_header, write_table

DECISIONS_FILE = "decisions.parquet"
MIRRORED_FILE = "mirrored.parquet"
KEY = ("symbol", "date", "step")
REQUIRED = (*KEY, "action", "return_bps")


@dataclass(frozen=True, eq=False)
class Arm:
    """One policy's decisions: a table with the `REQUIRED` columns, in any row order."""

    name: str
    decisions: pl.DataFrame
    _: KW_ONLY
    mirrored: Sequence[pl.DataFrame] = ()
    """The same policy's decisions on mirrored bars, one table for each replay."""
    illustration: bool = False
    """Whether the arm is too small to test. It is shown, but gets no verdict."""
    foreign: bool = False
    """Whether someone else paired the actions with the returns, so that a slip is possible."""
    calendar: str | None = None
    notes: Sequence[str] = ()
    """Sentences shown beside the verdict."""
    cautions: Sequence[str] = ()
    """The notes that also deserve a warning."""


def read_arm(name: str, path: Path) -> Arm:
    """Read an arm that softtape stored, with any mirrored replays that lie beside it."""
    table, header = read_decisions(path)
    replays = path.with_name(MIRRORED_FILE)
    has_replays = path.name == DECISIONS_FILE and replays.is_file()
    return Arm(
        name,
        table,
        mirrored=read_mirrored(replays) if has_replays else (),
        illustration=bool(header.get("illustration")),
        calendar=header.get("calendar"),
        notes=tuple(header.get("notes") or ()),
        cautions=tuple(header.get("cautions") or ()),
    )


def write_decisions(path: Path, table: pl.DataFrame, header: Mapping[str, Any]) -> None:
    """Store a table. `read_arm` takes the fields of an `Arm` from the header."""
    write_table(path, "decisions", table, header)


def read_decisions(path: Path) -> tuple[pl.DataFrame, dict[str, Any]]:
    """Return the table and the header that `write_decisions` stored."""
    header = read_table_header(path, "decisions")
    if header is None:
        raise SofttapeError(f"{path} is not a decisions file that softtape wrote.")
    try:
        with path.open("rb") as file:
            table = pl.read_parquet(file)
    except pl.exceptions.PolarsError as error:
        raise SofttapeError(f"{path} is damaged: {error}") from error
    missing = [name for name in REQUIRED if name not in table.columns]
    require(not missing, f"{path} is damaged: it has no column {', '.join(missing)}.")
    return table, header


def write_mirrored(path: Path, replays: Sequence[pl.DataFrame]) -> None:
    """Store an arm's mirrored replays. Beside its decisions, they join any later audit of it."""
    numbered = [
        table.select(*REQUIRED, replay=pl.lit(number, pl.Int16))
        for number, table in enumerate(replays)
    ]
    write_decisions(path, pl.concat(numbered), {})


def read_mirrored(path: Path) -> list[pl.DataFrame]:
    return read_decisions(path)[0].partition_by("replay", include_key=False)


class Ledger:
    """The valid decisions of a table, as arrays sorted by date, symbol and step.

    A decision is valid when it has both an action and a return. A stock-day is played when it
    has a valid decision, and only played stock-days and their dates are numbered here.
    """

    def __init__(self, table: pl.DataFrame) -> None:
        require(table.height, "The table holds no decisions.")
        self._table = table
        names = table["symbol"].cast(pl.String).unique().sort()
        symbol = table["symbol"].cast(pl.Enum(names)).to_physical().to_numpy()
        stock_day = table["date"].to_physical().to_numpy().astype(np.int64) * len(names) + symbol
        step = table["step"].cast(pl.Int64).to_numpy()
        place = stock_day * (step.max() + 1) + step
        self._order = np.argsort(place, kind="stable")
        stock_day, place = stock_day[self._order], place[self._order]
        self._refuse_repeats(place)
        # Whether each row after the first is the very next step of the same stock-day.
        self._follows = (np.diff(place) == 1) & (np.diff(stock_day) == 0)

        actions, returns = self._sorted("action"), self._sorted("return_bps")
        self._valid = ~np.isnan(actions) & np.isfinite(returns)
        self.attempted = int(_starts(stock_day).sum())
        self.decisions = table.height
        self.failed = int(np.isnan(actions).sum())

        self.rows = self._order[self._valid]  # (decision,) where each lies in the table
        self.actions, self.returns = actions[self._valid], returns[self._valid]
        self.steps = step[self.rows]
        stock_day = stock_day[self._valid]
        self.opens_day = _starts(stock_day)  # (decision,) the first of its stock-day
        self.day = np.cumsum(self.opens_day) - 1  # (decision,)

        dates, self.symbol_index = np.divmod(stock_day[self.opens_day], len(names))  # (stock_day,)
        self.symbols = names.gather(self.symbol_index)
        dates, self.date_index = np.unique(dates, return_inverse=True)
        self.dates = dates.astype("datetime64[D]")  # (date,)
        self.counts = np.bincount(self.day)  # (stock_day,)

    def column(self, name: str) -> np.ndarray | None:
        """Return an optional column at the valid decisions, or None if it holds no value."""
        if name not in self._table.columns:
            return None
        values = self._table[name].cast(pl.Float64).to_numpy()[self.rows]
        values[np.isinf(values)] = np.nan
        return None if np.isnan(values).all() else values

    def neighbouring_returns(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the returns of the step before and the step after each decision, or NaN."""
        returns = self._sorted("return_bps")
        follows = self._follows & np.isfinite(returns[1:] + returns[:-1])
        before = np.append(np.nan, np.where(follows, returns[:-1], np.nan))
        after = np.append(np.where(follows, returns[1:], np.nan), np.nan)
        return before[self._valid], after[self._valid]

    def by_day(self, values: np.ndarray) -> np.ndarray:
        """Sum over each stock-day. NaN is skipped, and a day of nothing else sums to NaN."""
        known = ~np.isnan(values)
        if known.all():
            return np.bincount(self.day, values).astype(float)
        sums = np.bincount(self.day, np.where(known, values, 0.0))
        return np.where(np.bincount(self.day, known) > 0, sums, np.nan)

    def by_date(self, values: np.ndarray) -> Totals:
        """Sum over each date a value that each stock-day has, or lacks as NaN."""
        return Totals.of(values, self.date_index, len(self.dates))

    def _sorted(self, name: str) -> np.ndarray:
        return self._table[name].cast(pl.Float64).to_numpy()[self._order]

    def _refuse_repeats(self, place: np.ndarray) -> None:
        repeats = np.flatnonzero(np.diff(place) == 0)
        if repeats.size:
            row = self._table.row(int(self._order[repeats[0]]), named=True)
            raise SofttapeError(
                f"{row['symbol']!r} has two decisions at step {row['step']} of {row['date']}. "
                "Keep one."
            )


def compact(keys: np.ndarray) -> np.ndarray:
    """Renumber non-negative keys if a table with a slot for each would be mostly empty."""
    if keys.max(initial=0) <= 4 * len(keys):
        return keys
    return np.unique(keys, return_inverse=True)[1]


def _starts(keys: np.ndarray) -> np.ndarray:
    return np.diff(keys, prepend=keys[:1] - 1) != 0
