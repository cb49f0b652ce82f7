"""The deciding score on parts of the sample, marked as exploratory."""

from softtape.audit import wording
from softtape.audit.arms import Findings
from softtape.audit.estimates import Estimate
from softtape.audit.scoring import ScoredArm
from softtape.report.blocks import Cell, Notice, Plot, Section, Table, listed
from softtape.report.forest import draw_estimates, label_rows
from softtape.report.sections.subjects import score_label, subjects_first
from softtape.report.style import BLUE, GREY, INK, new_figure

_TITLE = "Breakdowns"
_CAUTION = (
    "These intervals are not adjusted for their number, so about one in twenty excludes zero by "
    "chance. A part that stands out is not a finding until a new sample confirms it."
)


def breakdowns_section(findings: Findings) -> Section:
    arms = [scored for scored in subjects_first(findings) if scored.audit.breakdowns]
    if not arms:
        return Section(_TITLE, [])
    ways = [breakdown.by for breakdown in arms[0].audit.breakdowns]
    caution = Notice(_CAUTION, title="Exploratory", tone="warning")
    gist = f"exploratory, by {listed(ways, len(ways))}"
    return Section(_TITLE, [caution, _figure(arms[0]), _table(arms)], gist=gist)


def _figure(scored: ScoredArm) -> Plot:
    audit = scored.audit
    labels, headings = ["all"], []
    parts: dict[int, Estimate] = {}
    for breakdown in audit.breakdowns:
        headings.append(len(labels))
        labels.append(f"by {breakdown.by}")
        parts |= dict(enumerate((part.score for part in breakdown.slices), len(labels)))
        labels += [part.label for part in breakdown.slices]
    figure, axes = new_figure(height=0.7 + 0.2 * len(labels))
    draw_estimates(axes, {0: wording.deciding_score(audit)}, BLUE, marker="D")
    draw_estimates(axes, parts, GREY)
    axes.axvline(0, color=INK, linewidth=0.8, zorder=1)
    axes.set_xlabel(f"{score_label([audit]).lower()} score, bps (exploratory)")
    label_rows(axes, labels, shaded=False)
    ticks = axes.get_yticklabels()
    for row in headings:
        ticks[row].set_fontweight("bold")
        axes.axhspan(row - 0.5, row + 0.5, color=INK, alpha=0.05, linewidth=0)
    ways = " ".join(f"{b.by.capitalize()}: {_lowered(b.description)}" for b in audit.breakdowns)
    caption = f"The score of {scored.arm.name} per stock-day, with 95% intervals. {ways}"
    return Plot("breakdowns", figure, caption)


def _table(arms: list[ScoredArm]) -> Table:
    rows: list[list[Cell]] = [
        [scored.arm.name, breakdown.by, part.label, part.score]
        for scored in arms
        for breakdown in scored.audit.breakdowns
        for part in breakdown.slices
    ]
    audits = [scored.audit for scored in arms]
    caption = "Exploratory: bps per stock-day, with unadjusted 95% intervals."
    return Table(
        "breakdowns",
        ["Arm", "By", "Part", score_label(audits)],
        rows,
        f"{caption} The CSV file has every arm." if len(arms) > 1 else caption,
        digits=wording.decimals(audits),
        counts=True,
        most_rows=sum(len(breakdown.slices) for breakdown in audits[0].breakdowns),
        folded=True,
    )


def _lowered(sentence: str) -> str:
    return sentence[:1].lower() + sentence[1:]
