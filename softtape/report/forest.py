"""A forest plot: a row for each arm, and in it a dot and an interval for each measure."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from softtape.audit.estimates import Estimate
from softtape.report.blocks import short_names
from softtape.report.style import INK, PALETTE, legend_above, new_figure

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MARKERS = "osD^v"


def forest_plot(
    labels: Sequence[str],
    series: Mapping[str, Sequence[Estimate]],
    *,
    axis_label: str,
    colours: Sequence[str] = PALETTE,
    null: float = 0,
) -> "Figure":
    """Each series holds one estimate for each label. A line marks `null`."""
    figure, axes = new_figure(height=1.1 + len(labels) * (0.16 + 0.13 * len(series)))
    gap = 0.72 / len(series)
    for place, (name, estimates) in enumerate(series.items()):
        rows = np.arange(len(labels)) + (place - (len(series) - 1) / 2) * gap
        colour, marker = colours[place % len(colours)], _MARKERS[place % len(_MARKERS)]
        at = dict(zip(rows, estimates, strict=True))
        draw_estimates(axes, at, colour, marker=marker, label=name)
    axes.axvline(null, color=INK, linewidth=0.8, zorder=1)
    axes.set_xlabel(axis_label)
    label_rows(axes, labels)
    if len(series) > 1:
        legend_above(figure)
    return figure


def draw_estimates(axes: "Axes", rows: Mapping[Any, Estimate], colour: str, **look: Any) -> None:
    """Draw a dot and an interval at each height. `look` styles the dots."""
    values = np.array([(e.mean, e.low, e.high) for e in rows.values()], dtype=float)
    means, lows, highs = values.reshape(-1, 3).T
    axes.hlines(list(rows), lows, highs, color=colour, linewidth=1.6, zorder=3)
    dots: dict[str, Any] = {"marker": "o", "markersize": 5, "linestyle": ""} | look
    axes.plot(means, list(rows), color=colour, zorder=4, **dots)


def label_rows(axes: "Axes", labels: Sequence[str], *, shaded: bool = True) -> None:
    """Name the rows at y = 0, 1, ... from the top down, and shade every other one."""
    for row in range(1, len(labels), 2) if shaded else ():
        axes.axhspan(row - 0.5, row + 0.5, color=INK, alpha=0.035, linewidth=0)
    axes.set_yticks(range(len(labels)), short_names(labels))
    axes.set_ylim(len(labels) - 0.5, -0.5)
    axes.grid(False, axis="y")
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
