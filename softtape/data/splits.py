"""Dates in order: train, validation, test; walk-forward folds; and samples spread over dates."""

from dataclasses import dataclass, replace
from datetime import date
from itertools import pairwise
from typing import TYPE_CHECKING, Generic, Literal, TypeVar

import numpy as np

from softtape.data.panel import Panel
from softtape.errors import SofttapeError, require
from softtape.settings import Settings

if TYPE_CHECKING:
    from softtape.data.corpus import Corpus

Dated = TypeVar("Dated", Panel, "Corpus")
SymbolSampling = Literal["same_symbols", "rotating"]


class SplitSettings(Settings):
    """How the dates are cut, in order, into training, validation and test dates."""

    train: float = 0.6
    """The share of the dates, from the first on, that are training dates."""
    validation: float = 0.15
    """The share of the dates that come next and are for validation. The rest are test dates."""
    validation_from: date | None = None
    """The first validation date, in place of the shares."""
    test_from: date | None = None
    """The first test date, in place of the shares."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            min(self.train, self.validation) > 0 and self.train + self.validation < 1,
            "--split.train and --split.validation must be above 0, and sum to less than 1.",
        )
        require(
            (self.validation_from is None) == (self.test_from is None),
            "Give both --split.validation_from and --split.test_from, or neither.",
        )


@dataclass(frozen=True)
class Split(Generic[Dated]):
    """The training, validation and test stock-days, as views of one panel."""

    train: Dated
    validation: Dated
    test: Dated


def split_by_date(panel: Dated, settings: SplitSettings) -> Split[Dated]:
    dates = np.unique(panel.dates)
    if settings.test_from is None:
        shares = np.array([settings.train, settings.train + settings.validation])
        cuts = np.floor(shares * len(dates) + 0.5).astype(int)
        remedy = "Bring more dates, or change --split.train and --split.validation."
    else:
        explicit = np.array([settings.validation_from, settings.test_from], "datetime64[D]")
        cuts = np.searchsorted(dates, explicit)
        remedy = "Change --split.validation_from and --split.test_from."
    require(
        0 < cuts[0] < cuts[1] < len(dates),
        f"Too few dates to split: of the {len(dates)} from {dates[0]} to {dates[-1]}, training, "
        f"validation and testing each need at least one. {remedy}",
    )
    first, second = np.searchsorted(panel.dates, dates[cuts])
    spans = slice(0, first), slice(first, second), slice(second, None)
    return Split(*(panel.take(span) for span in spans))


def walk_forward(panel: Panel, settings: SplitSettings, folds: int) -> list[Split[Panel]]:
    """Cut the test dates into consecutive folds, each with only earlier dates to learn from.

    A fold has as many validation dates as the split, just before its own test dates, and trains
    on all the dates before those. So the first fold trains exactly as the split does.
    """
    split, dates = split_by_date(panel, settings), np.unique(panel.dates)
    validated, tested = (len(np.unique(part.dates)) for part in (split.validation, split.test))
    require(
        folds <= tested,
        f"--folds {folds} needs as many test dates, and there are {tested}, from "
        f"{split.test.dates[0]}. Lower --folds, or --split.train for more test dates.",
    )
    rows = np.r_[np.searchsorted(panel.dates, dates), len(panel)]  # where each date begins
    edges = len(dates) - tested + np.arange(folds + 1) * tested // folds
    return [
        Split(*(panel.take(slice(*rows[[*span]])) for span in pairwise((0, a - validated, a, b))))
        for a, b in pairwise(edges)
    ]


def between(panel: Panel, span: str) -> Panel:
    """The stock-days of `FROM:TO`, both included. Either end may be left out."""
    try:
        first, last = (np.datetime64(date.fromisoformat(e)) if e else None for e in span.split(":"))
    except ValueError:
        raise SofttapeError(
            f"--dates must be all, test, or a span such as 2024-01-02:2024-06-28, not '{span}'."
        ) from None
    start = 0 if first is None else np.searchsorted(panel.dates, first)
    stop = len(panel) if last is None else np.searchsorted(panel.dates, last, side="right")
    require(
        start < stop,
        f"No stock-day in {span}: the bars run from {panel.dates[0]} to {panel.dates[-1]}.",
    )
    return panel.take(slice(start, stop))


def sample_over_dates(
    panel: Panel, limit: int | None, *, seed: int, sampling: SymbolSampling = "rotating"
) -> Panel:
    """Sample at most `limit` stock-days evenly over the dates, since precision grows with dates.

    With `same_symbols`, every date takes its symbols in one seeded order, so the next in line
    stands in for one that is missing. Preferring symbols with no gaps would select on the future.
    """
    if limit is None or limit >= len(panel):
        return panel
    rng = np.random.default_rng(seed)
    if sampling == "same_symbols":
        symbols, index = np.unique(panel.symbols, return_inverse=True)
        places = rng.random(len(symbols))[index]
    else:
        places = rng.random(len(panel))
    order = np.lexsort((places, panel.dates))  # shuffled within each date
    turns = np.arange(len(panel)) - np.searchsorted(panel.dates, panel.dates)
    last_turn = np.sort(turns)[limit - 1]
    whole, candidates = order[turns < last_turn], order[turns == last_turn]
    missing = limit - len(whole)
    spaced = ((np.arange(missing) + rng.random()) * len(candidates) / missing).astype(int)
    return panel.take(np.sort(np.r_[whole, candidates[spaced]]))


@dataclass(frozen=True, kw_only=True)
class SeenDates:
    """The first and last dates that training saw. Simulated ones never count against real bars."""

    real: list[str] | None = None
    simulated: list[str] | None = None

    def spans(self, panel: Panel) -> list[list[str]]:
        """The spans that training saw on bars of the panel's kind, which is real or simulated."""
        return [span for kind in panel.kinds if (span := getattr(self, kind))]

    def covers(self, panel: Panel) -> np.ndarray:
        """Whether each stock-day's date lies in one of those spans."""
        covered = np.zeros(len(panel), bool)
        for first, last in np.array(self.spans(panel), "datetime64[D]"):
            covered |= (first <= panel.dates) & (panel.dates <= last)
        return covered

    def last(self, panel: Panel) -> str | None:
        return max((last for _, last in self.spans(panel)), default=None)

    def including(self, *parts: "Panel | Corpus") -> "SeenDates":
        dates = [str(part.dates[end]) for part in parts for end in (0, -1)]
        spans = {kind: dates + (getattr(self, kind) or []) for kind in parts[0].kinds}
        return replace(self, **{kind: [min(seen), max(seen)] for kind, seen in spans.items()})

    def __str__(self) -> str:
        spans = [("", self.real), ("simulated dates from ", self.simulated)]
        known = [f"{kind}{span[0]} to {span[1]}" for kind, span in spans if span]
        return ", and ".join(known) or "dates that softtape does not know"
