"""The figures of a timing report. Each function gives no plot when there is nothing to draw."""

from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from softtape.audit.arms import Findings
from softtape.audit.results import Audit
from softtape.audit.wording import unweighted_score
from softtape.report.blocks import Plot
from softtape.report.forest import draw_estimates, label_rows
from softtape.report.sections.subjects import score_label
from softtape.report.style import (
    BLUE,
    GREEN,
    GREY,
    INK,
    ORANGE,
    PURPLE,
    label_lines,
    legend_above,
    line_looks,
    new_figure,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_UNIT = "bps per stock-day"
_FLOW = {"scored": BLUE, "always_long": GREEN, "always_flat": ORANGE, "too_few_valid": PURPLE}
_FILL = {"alpha": 0.45, "linewidth": 0}


def split(findings: Findings) -> list[Plot]:
    audits = {name: audit for name, audit in drawn(findings).items() if audit.feedback.n}
    if not audits:
        return []
    predictive, feedback = np.array(
        [(unweighted_score(a).mean, a.feedback.mean) for a in audits.values()]
    ).T
    rows = np.arange(len(audits))
    figure, axes = new_figure(height=1.15 + 0.38 * len(audits))
    axes.use_sticky_edges = False
    axes.barh(rows, predictive, 0.55, color=BLUE, label="predictive")
    stacked_on = np.where(predictive * feedback > 0, predictive, 0.0)
    axes.barh(rows, feedback, 0.55, left=stacked_on, color=ORANGE, label="feedback")
    axes.plot(predictive + feedback, rows, "o", color=INK, markeredgecolor="white", label="timing")
    axes.axvline(0, color=INK, linewidth=0.8)
    axes.set_xlabel(_UNIT)
    label_rows(axes, list(audits))
    legend_above(figure)
    caption = "Timing over all played stock-days is the sum of the two bars."
    return [Plot("split", figure, caption)]


def nulls(findings: Findings) -> list[Plot]:
    audits = {name: audit for name, audit in drawn(findings).items() if audit.timing.n}
    if not audits:
        return []
    figure, axes = new_figure(height=1.3 + 0.58 * len(audits))
    for row, (name, audit) in enumerate(audits.items()):
        floor, timing, mirror = row + 0.26, audit.timing, audit.mirror
        if timing.low is not None:
            axes.hlines(row, timing.low, timing.high, color=INK, linewidth=1.6, zorder=3)
        axes.plot(timing.mean, row, "o", color=INK, markersize=5, zorder=3, label="as played")
        if mirror is not None and mirror.replay_sd:
            axes.vlines(mirror.replays, floor + 0.03, floor + 0.16, color=PURPLE, linewidth=0.8)
            values, top = _bell(float(np.mean(mirror.replays)), mirror.replay_sd, floor)
            axes.fill_between(values, floor, top, color=PURPLE, label="mirrored bars", **_FILL)
        elif mirror is not None:
            draw_estimates(axes, {floor: mirror.timing}, PURPLE, label="one mirrored replay")
        spreads = findings.scored[name].shuffle_spreads
        if spread := spreads["same_day_shuffle"]:
            values, top = _bell(0.0, spread, floor)
            axes.fill_between(
                values, floor, top, color=GREEN, label="shuffles within episodes", **_FILL
            )
        if spread := spreads["global_shuffle"]:
            values, top = _bell(0.0, spread, floor)
            axes.plot(values, top, "--", color=GREY, linewidth=1, label="global shuffles")
    axes.set_xlabel(f"timing, {_UNIT}")
    label_rows(axes, list(audits))
    legend_above(figure, columns=2)
    caption = (
        "The dot is the policy's timing, with its 95% interval. The curves show the timing that "
        "shuffled actions would get, as normal curves with the mean and spread of all possible "
        "shuffles."
    )
    if any(audit.mirror and audit.mirror.replay_sd for audit in audits.values()):
        caption += (
            " Each tick is one replay on mirrored bars, and the mirrored curve is fitted to the "
            "ticks. If the dot lies under that curve, reaction alone can account for the timing."
        )
    return [Plot("nulls", figure, caption)]


def flow(findings: Findings) -> list[Plot]:
    from matplotlib.ticker import PercentFormatter

    flows = {name: audit.flow for name, audit in drawn(findings).items()}
    if not flows:
        return []
    figure, axes = new_figure(height=1.35 + 0.3 * len(flows))
    rows, left = np.arange(len(flows)), np.zeros(len(flows))
    attempted = np.array([flow.attempted for flow in flows.values()])
    for fate, colour in _FLOW.items():
        shares = np.array([getattr(flow, fate) for flow in flows.values()]) / attempted
        label = fate.replace("valid", "decisions").replace("_", " ")
        axes.barh(rows, shares, 0.6, left=left, color=colour, label=label)
        left += shares
    axes.barh(rows, 1 - left, 0.6, left=left, color=GREY, label="not played")
    axes.set(xlim=(0, 1), xlabel="attempted stock-days")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    label_rows(axes, list(flows))
    legend_above(figure)
    caption = (
        "Timing counts only the scored stock-days, which have enough decisions and a change of "
        "position, so the policy's own actions select them. The predictive score counts every "
        "stock-day that was played."
    )
    return [Plot("flow", figure, caption)]


def accumulation(findings: Findings) -> list[Plot]:
    """Draw the deciding score as it builds up, so that a score owed to one date shows as a step."""
    from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

    audits = {name: audit for name, audit in drawn(findings).items() if audit.flow.dates > 1}
    if not audits:
        return []
    figure, axes = new_figure(height=2.6 + 0.1 * len(audits))
    looks = line_looks(list(audits))
    for name, audit in audits.items():
        score = pl.col(audit.deciding[0]).fill_nan(None)
        days = findings.scored[name].days
        dates = days.group_by("date").agg(bps=score.mean()).sort("date").drop_nulls()
        axes.plot(dates["date"], dates["bps"].cum_sum(), **looks[name])
    axes.axhline(0, color=INK, linewidth=0.8, zorder=1)
    axes.xaxis.set_major_locator(locator := AutoDateLocator(minticks=2, maxticks=7))
    axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    axes.set_ylabel("bps per stock")
    label_lines(figure, list(audits))
    caption = (
        f"The {score_label(audits.values()).lower()} score, summed over the dates. Skill climbs "
        "steadily, while a single step points to one date's news, or to a stray quote."
    )
    return [Plot("accumulation", figure, caption)]


def responses(findings: Findings) -> list[Plot]:
    audits = drawn(findings)
    if not any(audit.behaviour.last_return for audit in audits.values()):
        return []
    caption = (
        "How often the policy went long, against the price move that it had just seen, in bins of "
        "equal size. A rising line means that it buys after rises, a falling line that it buys "
        "after falls, and a level line that it ignores the move. If a log has no opening price, "
        "the lower panel measures from the first decision."
    )
    return [Plot("responses", _response_figure(audits), caption)]


def _response_figure(audits: dict[str, Audit]) -> "Figure":
    from matplotlib.ticker import PercentFormatter

    figure, (upper, lower) = new_figure(2, height=4.3 + 0.1 * len(audits))
    looks = line_looks(list(audits))
    for name, audit in audits.items():
        behaviour = audit.behaviour
        for axes, response in ((upper, behaviour.last_return), (lower, behaviour.since_open)):
            if response is not None:
                axes.plot(response.bps, response.long_share, marker=".", **looks[name])
    for axes, seen in ((upper, "last return"), (lower, "change since the episode began")):
        axes.axvline(0, color=GREY, linewidth=0.8, zorder=1)
        axes.set(xlabel=f"{seen}, bps", ylabel="decisions that were long", ylim=(-0.05, 1.05))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    label_lines(figure, list(audits))
    return figure


def drawn(findings: Findings) -> dict[str, Audit]:
    """Return the arms to draw. An illustration is left out, as its noise would set the scale."""
    return {
        name: scored.audit
        for name, scored in findings.scored.items()
        if not scored.arm.illustration and scored.audit.flow.played
    }


def _bell(mean: float, spread: float, floor: float) -> tuple[np.ndarray, np.ndarray]:
    """A normal curve that stands on `floor`, on an axis that points down."""
    deviations = np.linspace(-3.3, 3.3, 41)
    return mean + spread * deviations, floor - 0.66 * np.exp(-(deviations**2) / 2)
