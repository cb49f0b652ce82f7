"""What a page is made of. Every string in a block is plain text, never markup."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from itertools import takewhile
from numbers import Integral
from typing import TYPE_CHECKING, Any, Literal

from rich.cells import cell_len

from softtape.audit.estimates import Estimate
from softtape.errors import printable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Cell = str | int | float | Estimate | None
Tone = Literal["plain", "good", "bad", "warning"]
MISSING = "n/a"


class PValue(float):
    """A number that is written with three decimals, or as below 0.001."""


@dataclass(frozen=True)
class Paragraph:
    text: str


@dataclass(frozen=True)
class Notice:
    """Text set apart in a box."""

    text: str
    _: KW_ONLY
    title: str = ""
    tone: Tone = "plain"
    folded: bool = False
    """Whether only the title shows until the reader opens it."""


@dataclass(frozen=True)
class Preformatted:
    text: str
    caption: str = ""


@dataclass(frozen=True)
class Table:
    """Give numbers as numbers: the page rounds them, and the CSV file keeps them whole."""

    name: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    caption: str = ""
    _: KW_ONLY
    digits: int | Sequence[int] = 1
    """Decimal places, for the table or for each column."""
    counts: bool = False
    """Whether each estimate shows its number of observations."""
    most_rows: int | None = None
    """How many rows the page and LaTeX show. The CSV file always has them all."""
    folded: bool = False
    """Whether the page shows only the table's name until the reader opens it."""

    def is_numeric(self, column: int) -> bool:
        return not any(isinstance(row[column], str) for row in self.rows)

    def written(self) -> list[list[list[str]]]:
        """Each cell as lines of text: (row, column, line)."""
        digits = [self.digits] * len(self.header) if isinstance(self.digits, int) else self.digits
        return [
            [self._lines(cell, places) for cell, places in zip(row, digits, strict=True)]
            for row in self.rows[: self.most_rows]
        ]

    def _lines(self, cell: Cell, digits: int) -> list[str]:
        if isinstance(cell, str):
            return printable(cell).split("\n")
        if not isinstance(cell, Estimate):
            return [number(cell, digits)]
        lines = [number(cell.mean, digits)]
        if cell.low is not None:
            lines.append(interval(cell, digits))
        if self.counts and cell.mean is not None:
            lines.append(f"n = {cell.n:,}")
        return lines


@dataclass(frozen=True)
class Plot:
    """A figure from `style.new_figure`. Its labels are never read as mathtext."""

    name: str
    figure: "Figure"
    caption: str = ""


@dataclass(frozen=True)
class Bitmap:
    name: str
    png: bytes
    caption: str = ""


@dataclass(frozen=True)
class Explorer:
    """Stock-days whose decisions the reader can toggle. `explorer.py` builds the data."""

    arms: Sequence[Mapping[str, Any]]


@dataclass(frozen=True)
class Layouts:
    """One summary at several lengths, the longest first. A terminal shows the first that fits."""

    choices: Sequence[Sequence[Paragraph | Table]]


Block = Paragraph | Notice | Preformatted | Table | Plot | Bitmap | Explorer | Layouts


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]
    _: KW_ONLY
    folded: bool = False
    """Whether only the title shows until the reader opens it."""
    gist: str = ""
    """A few words beside a folded section's title, which say what it holds."""


@dataclass(frozen=True)
class PageAnswer:
    """What a page opens with: a verdict in a few words, and the text that continues it."""

    lead: str
    grounds: str
    _: KW_ONLY
    label: str = ""
    """A mark above the answer, such as that of simulated data."""
    tone: Tone = "plain"

    @property
    def text(self) -> str:
        return f"{self.lead}: {self.grounds}"


@dataclass(frozen=True)
class Page:
    title: str
    subtitle: str
    sections: Sequence[Section]
    _: KW_ONLY
    opening: str = ""
    """A sentence on what was done, before the answer."""
    answer: PageAnswer | None = None


def number(value: float | None, digits: int = 1) -> str:
    if value is None or math.isnan(value):
        return MISSING
    if isinstance(value, PValue):
        return "<0.001" if value < 0.001 else f"{value:.3f}"
    return f"{value:,}" if isinstance(value, Integral) else f"{value:z,.{digits}f}"


def interval(estimate: Estimate, digits: int = 1) -> str:
    return f"[{number(estimate.low, digits)}, {number(estimate.high, digits)}]"


def p_value(value: float | None) -> PValue | None:
    return None if value is None else PValue(value)


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def listed(items: Sequence[str], most: int = 3) -> str:
    """Join items as prose does, and count those beyond `most`."""
    if len(items) > most:
        items = [*items[: most - 1], f"{len(items) - most + 1} more"]
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def short_names(labels: Sequence[str], width: int = 26) -> list[str]:
    """Cut names to `width` columns, so that different names stay different."""
    whole = [" ".join(printable(label).split()) for label in labels]
    start = _shared_letters(whole)
    end = _shared_letters([label[start:][::-1] for label in whole])
    before, after = "…" if start else "", "…" if end else ""
    unshared = [before + label[start : len(label) - end] + after for label in whole]
    for texts in (whole, unshared):
        for head in sorted(range(width), key=lambda head: abs(head - (width - 1) // 2)):
            cut = [_cut(text, width, head) for text in texts]
            if len(set(cut)) == len(set(whole)):
                return cut
    marks = [f" #{place + 1}" for place in range(len(whole))]
    return [
        _cut(label, width - len(mark), width // 2) + mark
        for label, mark in zip(whole, marks, strict=True)
    ]


def shortened(label: str, width: int = 26) -> str:
    return short_names([label], width)[0]


def _shared_letters(texts: Sequence[str]) -> int:
    """Count the letters with which all the texts begin."""
    return len([*takewhile(lambda letters: len(set(letters)) == 1, zip(*texts, strict=False))])


def _cut(text: str, width: int, head: int) -> str:
    """Keep up to `head` columns of the start, and as much of the end as fits."""
    if cell_len(text) <= width:
        return text
    start, end = text[:head], text[-width:]
    while cell_len(start) > head:
        start = start[:-1]
    while end and cell_len(f"{start}…{end}") > width:
        end = end[1:]
    return f"{start}…{end}"
