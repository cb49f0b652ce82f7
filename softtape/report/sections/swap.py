"""The swap's report: what each learned part costs against the exact filter and its rule."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from softtape.audit.arms import Findings
from softtape.audit.estimates import Estimate
from softtape.data.simulator import Simulation
from softtape.report.blocks import Cell, Notice, Paragraph, Plot, Section, Table, number
from softtape.report.forest import forest_plot

_PARTS = {
    "encoder_learned": "Learned encoder",
    "adapter_learned": "Learned adapter",
    "both_learned": "Both learned",
}


def costs(findings: Findings) -> dict[str, Estimate]:
    """The exact arm's predictive score minus each other arm's, paired by stock-day."""
    return {arm: findings.difference("exact", arm).predictive for arm in _PARTS}


def to_dict(findings: Findings) -> dict[str, Any]:
    found = {arm: asdict(cost) for arm, cost in costs(findings).items()}
    return {"cost_bps": found, "arms": findings.to_dict()["arms"]}


def cost_table(markets: Mapping[str, Findings]) -> Table:
    rows: list[list[Cell]] = [
        [name, found.audits["exact"].predictive, *costs(found).values()]
        for name, found in markets.items()
    ]
    header = ["Market", "Exact score", *(f"Cost: {part.lower()}" for part in _PARTS.values())]
    caption = (
        "Predictive scores in bps per stock-day, with 95% intervals. The exact score is that of "
        "the best possible forecast. A cost is how much of it is lost when that part is learned."
    )
    return Table("costs", header, rows, caption)


def swap_sections(
    markets: Mapping[str, Findings], truths: Mapping[str, Simulation]
) -> list[Section]:
    found = {name: costs(findings) for name, findings in markets.items()}
    series = {label: [each[arm] for each in found.values()] for arm, label in _PARTS.items()}
    forest = forest_plot(list(markets), series, axis_label="Cost in predictive bps per stock-day")
    method = (
        "The exact arm is the Kalman filter with each market's true parameters, and is long when "
        "its forecast is positive. With the learned encoder, the pretrained GRU and a linear "
        "read-out take the filter's place. With the learned adapter, the filter's own state passes "
        "through the adapter and the frozen model. With both learned, the whole channel plays. The "
        "two shifted markets are played by parts that were trained on the strong market, and only "
        "the exact filter is given their new parameters."
    )
    caution = (
        "The planted drift is far stronger than any in a real market. The intervals allow for the "
        "luck of the test dates, but not of training, and are not adjusted for their number."
    )
    loss = "A dot to the right of the line means that the learned part scores below the exact one."
    settings: list[list[Cell]] = [
        [name, truth.signal, truth.volatility_bps, truth.memory_minutes]
        for name, truth in truths.items()
    ]
    header = ["Market", "Signal", "Daily noise (bps)", "Drift's memory (minutes)"]
    return [
        Section(
            "Findings",
            [
                Notice(caution, title="Simulated markets", tone="warning"),
                *(Paragraph(f"{name}: {_finding(each)}") for name, each in found.items()),
            ],
        ),
        Section("Costs", [cost_table(markets), Plot("costs", forest, loss)]),
        Section(
            "Method", [Paragraph(method), Table("markets", header, settings, digits=[0, 2, 0, 0])]
        ),
    ]


def _finding(found: Mapping[str, Estimate]) -> str:
    verbs = {1: "costs", -1: "gains"}
    clear = [
        f"{_PARTS[arm].lower()} {verbs[cost.side]} {number(abs(cost.mean or 0))} bps"
        for arm, cost in found.items()
        if cost.side
    ]
    if not clear:
        return "no part's cost can be told from zero."
    rest = "" if len(clear) == len(found) else " The other costs cannot be told from zero."
    return f"{'; '.join(clear)}.{rest}"
