"""The look that all figures share, and how a figure becomes a file. Nothing here uses pyplot.

matplotlib loads when the first figure is made, since most commands can answer without one.
"""

import io
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

from softtape.errors import printable
from softtape.report.blocks import short_names

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.figure import Figure

# Okabe and Ito's colours, which colour-blind readers can tell apart.
BLUE, ORANGE, GREEN, RED = "#0072b2", "#e69f00", "#009e73", "#d55e00"
PURPLE, SKY = "#cc79a7", "#56b4e9"
INK, GREY, FAINT = "#1c2430", "#6b7480", "#e3e6ea"
PALETTE = (BLUE, ORANGE, GREEN, RED, PURPLE, SKY, GREY, INK)
_WIDTH = 7.6  # inches
_LINES = ("-", "--", ":", "-.")

_SAVING: Any = {
    "text.parse_math": False,
    "text.usetex": False,
    "svg.fonttype": "none",  # so that text can be edited, and a browser supplies any script's font
    "svg.hashsalt": "softtape",
    "pdf.fonttype": 42,
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
}


def new_figure(
    rows: int = 1, columns: int = 1, *, height: float = 3.0, **subplots: Any
) -> tuple["Figure", Any]:
    """A figure and its axes, shaped as `Figure.subplots` gives them. `height` is in inches.

    A figure with one column of axes is laid out again for phones; a wider one scrolls there.
    """
    from matplotlib.figure import Figure

    figure = Figure(figsize=(_WIDTH, height), layout="constrained")
    grid = figure.subplots(rows, columns, **subplots)
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
        axes.spines[["left", "bottom"]].set_color(GREY)
        axes.tick_params(color=GREY, labelcolor=INK, labelsize=9, length=3)
        for axis in (axes.xaxis, axes.yaxis):
            axis.label.set(color=INK, fontsize=9.5)
        axes.set_prop_cycle(color=PALETTE)
        axes.set_axisbelow(True)
        axes.grid(color=FAINT, linewidth=0.6)
    return figure, grid


def legend_above(figure: "Figure", *, columns: int = 3) -> None:
    """One entry for each distinct label in the figure."""
    entries: dict[str, Artist] = {}
    for axes in figure.axes:
        handles, labels = axes.get_legend_handles_labels()
        entries |= dict(zip(labels, handles, strict=True))
    figure.legend(
        list(entries.values()),
        list(entries),
        loc="outside upper center",
        ncols=columns,
        frameon=False,
        fontsize=9,
        handlelength=1.4,
        handletextpad=0.4,
        columnspacing=1.0,
    )


def line_looks(names: Sequence[str]) -> dict[str, dict[str, str]]:
    """Give each arm's line its label and style."""
    return {
        name: {
            "label": f" {label}",  # The space keeps a leading underscore from hiding the entry.
            "color": PALETTE[place % len(PALETTE)],
            "linestyle": _LINES[place // len(PALETTE) % len(_LINES)],
        }
        for place, (name, label) in enumerate(zip(names, short_names(names, 22), strict=True))
    }


def label_lines(figure: "Figure", names: Sequence[str]) -> None:
    """Add the legend for `line_looks`, in as many columns as fit a phone."""
    legend_above(figure, columns=3 if max(map(len, names)) <= 13 else 2)


def render(figure: "Figure", *kinds: Literal["svg", "pdf"]) -> list[bytes]:
    """Give the same bytes for the same figure, with every label drawn as it is written."""
    from matplotlib import rc_context, ticker
    from matplotlib.layout_engine import ConstrainedLayoutEngine
    from matplotlib.text import Text

    for text in figure.findobj(Text):
        text.set(text=printable(text.get_text()), parse_math=False, usetex=False)
    for axis in (axis for axes in figure.axes for axis in (axes.xaxis, axes.yaxis)):
        # A logarithmic axis would write its own labels in mathtext.
        if isinstance(axis.get_major_formatter(), ticker.LogFormatterMathtext):
            axis.set_major_formatter("{x:g}")
        if isinstance(axis.get_minor_formatter(), ticker.LogFormatterMathtext):
            axis.set_minor_formatter(ticker.LogFormatter())
    with rc_context(_SAVING), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        # A figure that keeps its layout engine is laid out, and drawn twice, for every file.
        ConstrainedLayoutEngine().execute(figure)
        figure.set_layout_engine(None)
        return [_saved(figure, kind) for kind in kinds]


def _saved(figure: "Figure", kind: str) -> bytes:
    file, undated = io.BytesIO(), {"Date" if kind == "svg" else "CreationDate": None}
    figure.savefig(file, format=kind, metadata=undated)
    return file.getvalue()
