"""The decisions table: the arm that it belongs to, its stored form, and its form as arrays."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from softtape.audit.estimates import Totals
from softtape.data.logs.account import Account
from softtape.data.logs.options import Episodes
from softtape.errors import SofttapeError, require
from softtape.io import migrations
from softtape.io.formats import read_table_header, write_table
from softtape.notes import Note

DECISIONS_FILE = "decisions.parquet"
MIRRORED_FILE = "mirrored.parquet"
DROPPED_FILE = "dropped.parquet"
KEY = ("symbol", "date", "step")
REQUIRED = (*KEY, "action", "return_bps")
OUTLYING = 20  # times the geometric mean size, which is about ten standard deviations


@dataclass(frozen=True, eq=False)
class Arm:
    """One policy's decisions: a table with the `REQUIRED` columns, in any row order."""

    name: str
    decisions: pl.DataFrame
    _: KW_ONLY
    description: str = ""
    """What the policy is, in a few plain words."""
    words: Sequence[str] = ()
    """The words that any soft tokens are made of."""
    seed: int = 0
    fold: int = 0
    """The training seed and the walk-forward fold that played. Arms of one name are pooled."""
    episodes: Episodes = "day"
    """Whether each stock-day stands alone, or a symbol's position carries through its run."""
    mirrored: Sequence[pl.DataFrame] = ()
    """The same policy's decisions on mirrored bars, one table for each replay."""
    dropped: pl.DataFrame | None = None
    """Its decisions on the stock-days that the grid left out, with their returns."""
    illustration: bool = False
    """Whether the arm is too small to test. It is shown, but gets no verdict."""
    foreign: bool = False
    """Whether someone else paired the actions with the returns, so they may be misaligned."""
    one_account: bool = False
    """Whether the positions are weights in one account. Otherwise each stock has its own."""
    account: Account | None = None
    """The returns of the account that a log describes, if it carries positions overnight."""
    how_read: Sequence[str] = ()
    """Each choice that was made in reading a log, with the flag that overrides it."""
    calendar: str | None = None
    fill: str | None = None
    """A sentence that says at which price a decision trades, where softtape chose it."""
    notes: Sequence[Note] = ()
    """What is shown beside the verdict. A note whose code names a guard makes that guard fail."""
    reading: Mapping[str, Any] | None = None
    """How well the arm's model read its input, if that was checked."""


def read_arm(name: str, path: Path) -> Arm:
    """Read an arm that softtape stored, with the replays and dropped stock-days beside it."""
    table, header = read_decisions(path)
    replays, dropped = path.with_name(MIRRORED_FILE), path.with_name(DROPPED_FILE)
    in_run = path.name == DECISIONS_FILE
    return Arm(
        name,
        table,
        description=header.get("description", ""),
        words=header.get("words") or (),
        mirrored=read_mirrored(replays) if in_run and replays.is_file() else (),
        dropped=read_decisions(dropped)[0] if in_run and dropped.is_file() else None,
        illustration=bool(header.get("illustration")),
        calendar=header.get("calendar"),
        notes=header["notes"],
        reading=header.get("reading"),
    )


def write_decisions(path: Path, table: pl.DataFrame, header: Mapping[str, Any]) -> None:
    """Store a table. `read_arm` takes the fields of an `Arm` from the header."""
    notes = [note._asdict() for note in header.get("notes", ())]
    write_table(path, "decisions", table, {**header, "notes": notes})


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
    header = migrations.decisions_header(header)
    return table, header | {"notes": [Note(**note) for note in header["notes"]]}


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
    """The valid decisions of a table, as arrays in which each episode is one stretch, in order.

    A decision is valid when it has both a position and a return. In a run, a failed decision
    keeps the position before it. A stock-day is played when it has a valid decision, and only
    played stock-days, and their dates and episodes, are numbered here.
    """

    def __init__(self, table: pl.DataFrame, episodes: Episodes) -> None:
        require(table.height, "The table holds no decisions.")
        self._table, self.episodes, is_run = table, episodes, episodes == "run"
        names = table["symbol"].cast(pl.String).unique().sort()
        symbol = table["symbol"].cast(pl.Enum(names)).to_physical().to_numpy()
        date = table["date"].to_physical().to_numpy()
        span, days = int(np.ptp(date)) + 1, (date - date.min()).astype(np.int64)
        stock_day = symbol.astype(np.int64) * span + days if is_run else days * len(names) + symbol
        step = table["step"].cast(pl.Int64).to_numpy()
        place = stock_day * (step.max() + 1) + step
        self._order = np.argsort(place, kind="stable")
        stock_day, place = stock_day[self._order], place[self._order]
        self._refuse_repeats(place)
        episode = stock_day // span if is_run else stock_day
        # Whether each row after the first is the very next decision of the same episode.
        self._follows = (np.diff(episode) == 0) & (is_run | (np.diff(place) == 1))

        actions, returns = self._sorted("action"), self._sorted("return_bps")
        failed, priced = np.isnan(actions), np.isfinite(returns)
        self.attempted, self.decisions = int(starts(stock_day).sum()), table.height
        self.failed, self.without_return = int(failed.sum()), int((~failed & ~priced).sum())
        if is_run:
            rows = np.arange(len(actions))
            actions = actions[np.maximum.accumulate(np.where(~failed | starts(episode), rows, 0))]
        self._valid = ~np.isnan(actions) & priced

        self.rows = self._order[self._valid]  # (decision,) where each lies in the table
        self.actions, self.returns = actions[self._valid], returns[self._valid]
        self.steps = step[self.rows]
        self.opens_day = starts(stock_day[self._valid])  # (decision,) the first of its stock-day
        self.day = np.cumsum(self.opens_day) - 1  # (decision,)
        self.opens_episode = starts(episode[self._valid]) if is_run else self.opens_day
        self.episode = np.cumsum(self.opens_episode) - 1 if is_run else self.day

        firsts = self.rows[self.opens_day]
        self.symbol_index = symbol[firsts].astype(np.int64)  # (stock_day,)
        self.symbols = names.gather(self.symbol_index)
        dates, self.date_index = np.unique(date[firsts], return_inverse=True)
        self.dates = dates.astype("datetime64[D]")  # (date,)
        self.counts = np.bincount(self.day)  # (stock_day,)
        self.episode_of_day = self.episode[self.opens_day]  # (stock_day,)
        self.episode_counts = np.bincount(self.episode)  # (episode,)

    @cached_property
    def moments(self) -> np.ndarray:
        """A number for each decision's date and step, which rises with time."""
        return compact(self.date_index[self.day] * (self.steps.max(initial=0) + 1) + self.steps)

    @cached_property
    def date_of_moment(self) -> np.ndarray:
        dates = np.zeros(self.moments.max(initial=-1) + 1, dtype=int)
        dates[self.moments] = self.date_index[self.day]
        return dates

    @cached_property
    def distinct_steps(self) -> np.ndarray:
        return pl.Series(self.steps).unique().sort().to_numpy()

    @cached_property
    def rows_by_date(self) -> list[slice | np.ndarray]:
        """The decisions of each date, earliest first."""
        ends = np.cumsum(np.bincount(self.date_index, self.counts).astype(int)).tolist()
        spans = [slice(start, end) for start, end in pairwise([0, *ends])]
        if self.episodes == "day":
            return [*spans]
        order = np.argsort(self.date_index[self.day], kind="stable")
        return [order[span] for span in spans]

    def on_earlier_dates(self, slots: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Give each decision the sum of the values that its slot had on earlier dates."""
        running, found = np.zeros(slots.max(initial=0) + 1), np.empty(len(slots))
        for rows in self.rows_by_date:
            today = slots[rows]
            found[rows] = running[today]
            np.add.at(running, today, values[rows])
        return found

    @cached_property
    def trades(self) -> np.ndarray:
        """Each decision's change of position. Entering an episode does not count.

        A weight also moves with prices, so a log's table says how much was really `traded`.
        """
        traded = self.column("traded")
        changes = self.actions - np.roll(self.actions, 1) if traded is None else traded
        return np.where(self.opens_episode, 0.0, np.nan_to_num(changes))

    @cached_property
    def neighbouring_returns(self) -> tuple[np.ndarray, np.ndarray]:
        """The returns of the decision before and the decision after each one, or NaN."""
        returns = self._sorted("return_bps")
        follows = self._follows & np.isfinite(returns[1:] + returns[:-1])
        before = np.append(np.nan, np.where(follows, returns[:-1], np.nan))
        after = np.append(np.where(follows, returns[1:], np.nan), np.nan)
        return before[self._valid], after[self._valid]

    @cached_property
    def outliers(self) -> np.ndarray:
        """Whether each return lies far beyond its symbol's usual size."""
        sizes = np.abs(self.returns)
        moved = sizes > 0
        usual = np.exp(self.symbol_means(np.log(np.where(moved, sizes, 1.0)), moved))
        return sizes > OUTLYING * usual

    def column(self, name: str) -> np.ndarray | None:
        """Return an optional column at the valid decisions, or None if it holds no value."""
        if name not in self._table.columns:
            return None
        values = self._table[name].cast(pl.Float64).to_numpy()[self.rows]
        values[np.isinf(values)] = np.nan
        return None if np.isnan(values).all() else values

    def clock(self, step: int) -> str | None:
        """Return the time of day of a step's first decision, if the table has timestamps."""
        if self._table.schema.get("timestamp") != pl.Datetime or step not in self.distinct_steps:
            return None
        instant = self._table["timestamp"][int(self.rows[np.argmax(self.steps == step)])]
        return instant and f"{instant:%H:%M}"

    def by_day(self, values: np.ndarray) -> np.ndarray:
        """Sum over each stock-day. NaN is skipped, and a day with only NaN sums to NaN."""
        known = ~np.isnan(values)
        if known.all():
            return np.bincount(self.day, values).astype(float)
        sums = np.bincount(self.day, np.where(known, values, 0.0))
        return np.where(np.bincount(self.day, known) > 0, sums, np.nan)

    def by_date(self, values: np.ndarray) -> Totals:
        """Sum the stock-days' values by date, leaving out NaN."""
        return Totals.of(values, self.date_index, len(self.dates))

    def episode_means(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.episode, values) / self.episode_counts

    def symbol_means(self, values: np.ndarray, counted: np.ndarray | None = None) -> np.ndarray:
        """Give each decision the mean over its symbol's decisions, or over the `counted` ones."""
        symbol = self.symbol_index[self.day]
        sums = np.bincount(symbol, values if counted is None else values * counted)
        return (sums / np.maximum(np.bincount(symbol, counted), 1))[symbol]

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


def starts(keys: np.ndarray) -> np.ndarray:
    """Mark the first of each stretch of equal keys."""
    return np.diff(keys, prepend=keys[:1] - 1) != 0
