"""The encoder's scorecard in tables and words. Its figures are in `probe_figures`."""

from softtape.audit.estimates import Estimate
from softtape.probes.scores import ALL_LABELS, HAR, Probed
from softtape.report.blocks import Block, Cell, Paragraph, Table, interval, number

_RECALL = (
    "* This encoder was trained to recall measures like those under Describe, so that score shows "
    "what it kept, and is no test on a new task."
)
METHOD = (
    "A probe is a ridge regression from the frozen encoder's standardised state, taken at every "
    "tenth minute. It is fitted on training dates, and scored by R² on later dates. Forecast is "
    "the mean R² for the coming volatility, range and volume. Describe is the mean R² for past "
    "returns, drawdown and the straightness of the price's path. HAR is a baseline of 14 hand-made "
    "features: volatility and range over five look-backs, and the time of day. An untrained row "
    "has the encoder's shape, scales and starting weights. A score with few labels is the mean "
    "over 20 samples of them. The 95% intervals come from resampling the scored dates, and leave "
    "out the luck of training."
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
    caption = (
        f"R² of linear regressions from each encoder's state, on {probed.test.describe()}. "
        "Forecast is for the coming volatility, range and volume, and Describe is for the past "
        "prices."
    )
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
    name = "the hand-made HAR features" if rival == HAR else rival
    return f"{side} {name} ({number(gap.mean, 3)} {interval(gap, 3)})"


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
        Table("differences", ["Encoder", "Minus", *map(str.title, groups)], gaps, paired, digits=3),
        Table("targets", ["Target", *probed.rows], targets, "R² by target.", digits=3),
    ]
