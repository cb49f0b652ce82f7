"""The study's charts, drawn from the content of results.json."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from softtape.audit.estimates import Estimate
from softtape.report.forest import forest_plot
from softtape.report.style import BLUE, GREEN, GREY, INK, ORANGE, PURPLE, RED, SKY, new_figure

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Contrast = Mapping[str, Any]

_COLOURS = {
    "Exact": INK,
    "ActorOnly": GREEN,
    "CriticOnly": ORANGE,
    "FullLoop": BLUE,
    "SampleAvg": PURPLE,
    "HBEST": RED,
    "HINV": SKY,
    "HIMB": GREY,
    "CARRY": INK,
}
# The arms lie almost on one another, so each is drawn thinner than the one beneath it.
_LINES: dict[str, dict[str, Any]] = {
    "ActorOnly": {"linewidth": 3, "alpha": 0.6},
    "Exact": {"linewidth": 1, "linestyle": "--"},
    "CriticOnly": {"linewidth": 3.5, "alpha": 0.6},
    "FullLoop": {"linewidth": 1.6},
    "SampleAvg": {"linewidth": 1.4, "linestyle": ":"},
}


def estimate(comparison: Contrast) -> Estimate:
    return Estimate(comparison["median"], comparison["low"], comparison["high"], comparison["n"])


def by_family(comparisons: Mapping[str, Mapping[str, Contrast]], axis_label: str) -> "Figure":
    """A row for each family, and in it a dot for each arm or rule."""
    names = next(iter(comparisons.values()))
    series = {name: [estimate(row[name]) for row in comparisons.values()] for name in names}
    colours = [_COLOURS[name] for name in names]
    return forest_plot(list(comparisons), series, axis_label=axis_label, colours=colours)


def loss_by_round(losses: Mapping[str, Mapping[str, list[float]]]) -> "Figure":
    from matplotlib.ticker import MaxNLocator

    figure, grid = new_figure(3, 3, height=6.2, sharex=True, sharey=True)
    for axes, (family, arms) in zip(grid.flat, losses.items(), strict=True):
        for arm, style in _LINES.items():
            axes.plot(arms[arm], color=_COLOURS[arm], label=arm, **style)
        axes.set_title(family, fontsize=10)
        axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], integer=True))
    grid[0, 0].set_ylim(bottom=0)
    grid[-1, 1].set_xlabel("Round")
    grid[1, 0].set_ylabel("Median loss")
    handles, labels = grid[0, 0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside upper center", ncols=5, frameon=False, fontsize=9)
    return figure


def budget(rows: list[dict[str, Any]]) -> "Figure":
    parts = {
        "excess": ("CriticOnly's excess", ORANGE),
        "sampling_noise": ("Sampling noise", PURPLE),
        "network_error": ("Network error", BLUE),
    }
    return _by_samples(rows, parts)


def predicted(rows: list[dict[str, Any]]) -> "Figure":
    parts = {
        "sampling_noise": ("Measured: the sample average", PURPLE),
        "predicted": ("Predicted, with nothing fitted", INK),
        "noisy_actor": ("The same noise in the actor", GREEN),
    }
    figure = _by_samples(rows, parts)
    (axes,), lowest = figure.axes, min(row[part]["low"] for row in rows for part in parts)
    axes.set_yscale("symlog", linthresh=0.001, linscale=0.3)
    axes.set_ylim(bottom=min(lowest, 0))
    axes.yaxis.set_major_formatter("{x:g}")
    return figure


def designs(excess: Mapping[str, Contrast]) -> "Figure":
    series = {"Excess": [estimate(each) for each in excess.values()]}
    return forest_plot(list(excess), series, axis_label="Loss less Exact's", colours=[PURPLE])


def _by_samples(rows: list[dict[str, Any]], parts: Mapping[str, tuple[str, str]]) -> "Figure":
    figure, axes = new_figure(height=3.4)
    samples = [row["samples"] for row in rows]
    for part, (label, colour) in parts.items():
        median, low, high = ([row[part][key] for row in rows] for key in ("median", "low", "high"))
        axes.plot(samples, median, "o-", color=colour, markersize=4, label=label)
        axes.fill_between(samples, low, high, color=colour, alpha=0.18, linewidth=0)
    axes.axhline(0, color=INK, linewidth=0.8)
    axes.set(xscale="log", xlabel="Samples for each state and action", ylabel="Added loss")
    axes.set_xticks(samples, map(str, samples))
    axes.minorticks_off()
    axes.legend(frameon=False, fontsize=9)
    return figure
