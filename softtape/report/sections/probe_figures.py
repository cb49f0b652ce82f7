"""The scorecard's figures: learning curves, the states' spectrum, and a map of the states."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from softtape.probes.scores import ALL_LABELS, Probed
from softtape.report.blocks import Block, Plot, shortened
from softtape.report.style import BLUE, GREY, INK, PALETTE, legend_above, new_figure

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_GROUPS = ("forecast", "describe")
_LINES = {"encoder": "-", "untrained": "--", "baseline": ":"}
_MAPPED, _NEIGHBOURS, _SHOWN_MINUTES = 3000, 3, 90


def _styles(probed: Probed) -> dict[str, dict[str, str]]:
    """An untrained twin takes the colour of the encoder before it."""
    colours = np.cumsum([scores.kind != "untrained" for scores in probed.rows.values()]) - 1
    return {
        name: {
            "color": PALETTE[colour % len(PALETTE)],
            "linestyle": _LINES[scores.kind],
            "label": shortened(name),
        }
        for colour, (name, scores) in zip(colours, probed.rows.items(), strict=True)
    }


def label_curves(probed: Probed) -> list[Block]:
    groups = [group for group in _GROUPS if group in probed.task.groups]
    figure, panels = new_figure(len(groups), height=4.8, sharex=True, squeeze=False)
    for axes, group in zip(panels[:, 0], groups, strict=True):
        for name, style in _styles(probed).items():
            r2 = probed.rows[name].r2
            counts = [len(probed.task.train.rows) if n == ALL_LABELS else int(n) for n in r2]
            axes.plot(counts, [each[group].mean for each in r2.values()], marker=".", **style)
        axes.set(xscale="log", ylabel=f"{group.title()} R²")
    panels[-1, 0].set_xlabel("Labels that the probe was fitted on")
    legend_above(figure, columns=2)
    caption = "R² of a linear regression from the state, by the number of labels it was fitted on."
    return [Plot("label_curves", figure, caption)]


def pretraining_curves(metrics: Mapping[str, pl.DataFrame]) -> list[Block]:
    columns = [f"validation/{group}_r2" for group in _GROUPS]
    logged = {name: m for name, m in metrics.items() if set(columns) <= set(m.columns)}
    if not logged:
        return []
    figure, panels = new_figure(len(columns), height=3.8, sharex=True)
    for axes, column, group in zip(panels, columns, _GROUPS, strict=True):
        for name, table in logged.items():
            checks = table.drop_nulls(column)
            axes.plot(checks["step"], checks[column], "o-", label=shortened(name))
        axes.set_ylabel(f"{group.title()} R²")
    panels[-1].set_xlabel("Pretraining step")
    legend_above(figure)
    caption = "R² of a linear regression from the state, on validation dates, during pretraining."
    return [Plot("pretraining_curves", figure, caption)]


def spectrum(probed: Probed) -> list[Block]:
    figure, axes = new_figure()
    for name, style in _styles(probed).items():
        if probed.rows[name].kind != "baseline":
            shares = np.maximum(probed.rows[name].spectrum, 1e-9)
            axes.plot(np.arange(1, len(shares) + 1), shares, **style)
    axes.set(yscale="log", xlabel="Principal axis", ylabel="Share of the variance")
    legend_above(figure, columns=2)
    caption = "How the states' variance is shared out. A steep line means few dimensions are used."
    return [Plot("spectrum", figure, caption)]


def state_map(probed: Probed) -> list[Block]:
    """The first encoder's states on their two principal axes, and the prices behind a few."""
    states, at = probed.states - probed.states.mean(axis=0), probed.task.test
    if states.shape[1] < 2:
        return []
    places = states @ np.linalg.eigh(states.T @ states)[1][:, :-3:-1]  # (moment, 2)
    shown = np.unique(np.linspace(0, len(places) - 1, _MAPPED).astype(int))
    figure, axes = new_figure(height=4.4)
    volatility_bps = 1e4 * np.exp(at.log_rms(30))[shown]
    low, high = np.quantile(volatility_bps, [0.02, 0.98])
    dots = axes.scatter(*places[shown].T, 6, volatility_bps, vmin=low, vmax=high, linewidths=0)
    figure.colorbar(dots, label="RMS minute return of the next 30 minutes, bps")
    axes.set(xlabel="First principal axis", ylabel="Second principal axis")

    corners = np.quantile(places, [0.05, 0.95], axis=0)
    spots = [(corners[x, 0], 0) for x in (0, 1)] + [(0, corners[y, 1]) for y in (0, 1)]
    picked = [int(np.linalg.norm(places - spot, axis=1).argmin()) for spot in spots]
    charts, grid = new_figure(len(picked), 1 + _NEIGHBOURS, height=6.4, sharey="row")
    dates = probed.test.dates[at.rows]
    for letter, moment, panels in zip("ABCD", picked, grid, strict=True):
        box = {"boxstyle": "circle", "facecolor": "white", "edgecolor": INK}
        axes.text(*places[moment], letter, ha="center", va="center", bbox=box, fontsize=9)
        nearest = np.argsort(np.linalg.norm(states - states[moment], axis=1))
        _, first_of_date = np.unique(dates[nearest], return_index=True)
        for panel, each in zip(panels, nearest[np.sort(first_of_date)], strict=False):
            _draw_prices(panel, probed, each, BLUE if each == moment else GREY)
        panels[0].set_ylabel(f"{letter}, % from now")
    name = next(iter(probed.rows))
    neighbours = (
        "Each row shows the prices that led to one lettered state of the map, in blue, and those "
        "that led to the most similar states on other dates, in grey, by minute of the day."
    )
    return [
        Plot("state_map", figure, f"The states of {name}, on dates that the probes never saw."),
        Plot("neighbours", charts, neighbours),
    ]


def _draw_prices(axes: "Axes", probed: Probed, moment: int, colour: str) -> None:
    at, days = probed.task.test, probed.test
    row, end = at.rows[moment], at.ends[moment]
    minutes = np.arange(max(0, end - _SHOWN_MINUTES), end + 1)
    axes.plot(minutes, 100 * (at.path[row, minutes] - at.path[row, end]), color=colour, linewidth=1)
    axes.set_title(f"{shortened(str(days.symbols[row]), 10)} {days.dates[row]}", fontsize=8)
