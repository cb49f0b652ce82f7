"""The study's tables, made from the content of results.json."""

from collections.abc import Mapping
from typing import Any

from softtape.dealer.experiments import ARMS
from softtape.dealer.figures import Contrast, estimate
from softtape.dealer.statistics import RATIO_LIMIT, STALLED_LOSS
from softtape.report.blocks import Cell, Table

INTERVALS = "Medians of paired differences, with 95% hierarchical-bootstrap intervals."


def ratios(results: dict[str, Any]) -> Table:
    rows: list[list[Cell]] = []
    for family, verdicts in results["holds"].items():
        failing = [
            f"{arm} ({', '.join(verdicts[arm]['failures'])})"
            for arm in ARMS
            if not verdicts[arm]["holds"]
        ]
        ratios = [results["loss_ratio"][family][arm] for arm in ARMS[1:]]
        rows.append([family, *ratios, "; ".join(failing) or "none"])
    caption = (
        "Median loss as a multiple of Exact's, in the median run. A run fails with a ratio over "
        f"{RATIO_LIMIT}, or stalls with over a quarter of its markets at a loss over "
        f"{STALLED_LOSS}. An arm holds if at most one run in five does each, and its numerical "
        "checks pass."
    )
    return Table("loss ratio", ["Family", *ARMS[1:], "Does not hold"], rows, caption, digits=3)


def comparisons(
    name: str, rows: Mapping[str, Mapping[str, Contrast]], caption: str, first: str = "Family"
) -> Table:
    """Comparisons, with the columns whose label does not survive the crossed bootstrap."""
    header = [first, *next(iter(rows.values()))]
    cells: list[list[Cell]] = [[label, *map(estimate, row.values())] for label, row in rows.items()]
    relabelled = [
        ", ".join(key for key, each in row.items() if each["label"] != each["crossed"]["label"])
        for row in rows.values()
    ]
    caption += f" {INTERVALS}"
    if any(relabelled):
        header.append("Relabelled")
        cells = [[*row, keys] for row, keys in zip(cells, relabelled, strict=True)]
        caption += " Relabelled names the columns whose label the crossed bootstrap changes."
    else:
        caption += " The crossed bootstrap changes no label."
    return Table(name, header, cells, caption, digits=4)


def captures(name: str, rows: Mapping[str, Mapping[str, float]]) -> Table:
    cells: list[list[Cell]] = [[family, *row.values()] for family, row in rows.items()]
    return Table(name, ["Family", *next(iter(rows.values()))], cells, "Median capture.", digits=3)
