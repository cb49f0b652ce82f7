"""The encoder's scorecard in tables and words. Its figures are in `probe_figures`."""

from softtape.audit.estimates import Estimate
from softtape.probes.scores import ALL_LABELS, HAR, Probed
from softtape.report.blocks import Block, Cell, Paragraph, Table, interval, number

_RECALL = (
    "* A loss has trained this encoder to recall measures of the past like those of Describe, so "
    "that score shows what it kept, and is no test on a new task."
)
METHOD = (
    "The encoder is frozen. At every tenth minute, ridge probes are fitted on training dates from "
    "its standardised state, and scored by R² on later dates. Forecast is the mean over the coming "
    "volatility, range and volume. Describe is the mean over past returns, drawdown and "
    "straightness. HAR is 14 hand-made features: volatility and range over five look-backs, and "
    "the time of day. An untrained twin has the encoder's shape, scales and starting weights. "
    "With few labels, a score is the mean over 20 samples of them. Intervals are 95%, from "
    "resampling the scored dates, and leave out the luck of training."
)


def headline(probed: Probed) -> list[Block]:
    """The table of scores, and a sentence for each encoder."""
    columns = {
        "Forecast": (ALL_LABELS, "forecast"),
        "With 100 labels": ("100", "forecast"),
        "Describe": (ALL_LABELS, "describe"),
        "Next return": (ALL_LABELS, "return"),
    }
    rows: list[list[Cell]] = [
        [
            f"{name}*" if scores.trained_on else name,
            *(scores.r2.get(labels, {}).get(group) for labels, group in columns.values()),
        ]
        for name, scores in probed.rows.items()
    ]
    caption = f"R² of linear probes, on {probed.test.describe()}."
    if any(scores.trained_on for scores in probed.rows.values()):
        caption += f" {_RECALL}"
    sentences = [
        Paragraph(f"In R², {name} forecasts {' and '.join(gaps)}.")
        for name, scores in probed.rows.items()
        if (gaps := [_gap(rival, less.get("forecast")) for rival, less in scores.less.items()])
    ]
    return [Table("scorecard", ["Encoder", *columns], rows, caption, digits=3), *sentences]


def _gap(rival: str, gap: Estimate | None) -> str:
    gap = gap or Estimate(None)
    side = {1: "better than", -1: "worse than", 0: "not clearly better or worse than"}[gap.side]
    return f"{side} {'HAR' if rival == HAR else rival} ({number(gap.mean, 3)} {interval(gap, 3)})"


def details(probed: Probed) -> list[Block]:
    groups = list(probed.task.groups)
    gaps: list[list[Cell]] = [
        [name, rival, *less.values()]
        for name, scores in probed.rows.items()
        for rival, less in scores.less.items()
    ]
    targets: list[list[Cell]] = [
        [target, *(scores.targets[target] for scores in probed.rows.values())]
        for target in probed.task.names
    ]
    paired = "Differences in R², paired by date, and not adjusted for their number."
    return [
        Table("differences", ["Encoder", "Less", *map(str.title, groups)], gaps, paired, digits=3),
        Table("targets", ["Target", *probed.rows], targets, "R² by target.", digits=3),
    ]
