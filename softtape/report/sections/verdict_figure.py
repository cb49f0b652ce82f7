"""The one figure under the answer: each score beside zero, and beside what could be detected."""

from typing import TYPE_CHECKING

from softtape.audit.arms import Findings
from softtape.audit.estimates import Estimate
from softtape.audit.wording import deciding_score, detectable, method_score
from softtape.report.blocks import Plot
from softtape.report.forest import draw_estimates, label_rows
from softtape.report.sections.subjects import score_label
from softtape.report.sections.timing_figures import drawn
from softtape.report.style import BLUE, GREY, INK, ORANGE, RED, legend_above, new_figure

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LOOKS = {
    "positive": (BLUE, "o", "skill"),
    "adverse": (RED, "s", "adverse"),
    "withheld": (ORANGE, "X", "withheld"),
}
_BESIDE = {"marker": "D", "markersize": 4, "label": "not used for the verdict"}
_BAND = "#dde3ea"


def verdict_figure(findings: Findings) -> list[Plot]:
    """Give a row to each arm, or to each score of a lone arm."""
    audits = {n: a for n, a in drawn(findings).items() if deciding_score(a).mean is not None}
    if not audits:
        return []
    label = score_label(list(audits.values())).lower()
    if len(audits) == 1:
        [audit] = audits.values()
        deciding, scores = audit.deciding, findings.headline_scores
        shown = list(dict.fromkeys([*deciding, *scores]))
        figure, axes = new_figure(height=1.0 + 0.3 * len(shown))
        for row, score in enumerate(shown):
            if score in deciding:
                found = method_score(audit) if score == deciding[0] else getattr(audit, score)
                _judged(axes, row, found, audit.standing)
                _band(axes, row, detectable(audit))
            else:
                draw_estimates(axes, {row: getattr(audit, score)}, GREY, **_BESIDE)
        label_rows(axes, [scores[score].label.lower() for score in shown], shaded=False)
        caption = (
            f"Timing, the published measure, mixes forecasting, which the {label} score measures, "
            "with feedback from reacting to past prices."
        )
    else:
        figure, axes = new_figure(height=1.1 + 0.3 * len(audits))
        for row, audit in enumerate(audits.values()):
            _judged(axes, row, method_score(audit), audit.standing)
            _band(axes, row, detectable(audit))
        label_rows(axes, list(audits), shaded=False)
        caption = f"The {label} score is the part of timing that only a forecast can earn."
    axes.use_sticky_edges = False
    axes.axvline(0, color=INK, linewidth=0.8, zorder=2)
    axes.set_xlabel(f"{label} score, bps per stock-day" if len(audits) > 1 else "bps per stock-day")
    legend_above(figure, columns=3 if len(audits) > 1 else 2)  # as many as fit a phone
    if any(map(detectable, audits.values())):
        caption += " This sample could well miss a true score that lies within the grey band."
    return [Plot("forest", figure, f"Means and 95% intervals. {caption}")]


def _judged(axes: "Axes", row: int, score: Estimate, kind: str) -> None:
    colour, marker, label = _LOOKS.get(kind, (INK, "o", kind))
    face = colour if kind in _LOOKS else "white"
    look = {"marker": marker, "markersize": 6, "markerfacecolor": face, "label": label}
    draw_estimates(axes, {row: score}, colour, **look)


def _band(axes: "Axes", row: int, size: float | None) -> None:
    if size:
        axes.barh(
            row, 2 * size, 0.66, left=-size, color=_BAND, label="too small to detect", zorder=1
        )
