"""What the positions earned, before and after costs. None of it is a test of skill."""

from collections.abc import Mapping

import numpy as np

from softtape.audit.arms import Findings
from softtape.audit.results import Costs, Returns
from softtape.report.blocks import Block, Cell, Paragraph, Plot, Section, Table
from softtape.report.sections.subjects import digits_of
from softtape.report.style import GREY, INK, label_lines, line_looks, new_figure

_INTRO = (
    "Papers on trading agents report these figures beside those of buying and holding. They are no "
    "test of skill: an agent that forecasts nothing often beats that benchmark on all of them."
)
_MOST_BANDS = 3


def returns_section(findings: Findings) -> Section:
    costs = {name: audit.costs for name, audit in findings.audits.items() if audit.costs}
    blocks: list[Block] = [Paragraph(_INTRO)]
    gist = "no trading cost was charged; set one with --cost_bps"
    if costs:
        blocks += [_costs_table(findings, costs), _curve(costs), _curve_table(findings, costs)]
        gist = f"returns before and after a cost of {charge(findings)}"
    return Section("Returns and costs", [*blocks, _performance_table(findings)], gist=gist)


def charge(findings: Findings) -> str:
    """Say what cost was charged, or nothing if none was."""
    costs = next(filter(None, (audit.costs for audit in findings.audits.values())), None)
    return f"{costs.cost_bps:g} bps per unit traded" if costs else ""


def _costs_table(findings: Findings, costs: Mapping[str, Costs]) -> Table:
    rows: list[list[Cell]] = [
        [name, findings.audits[name].earned, own.turnover.mean, own.net, own.break_even_bps]
        for name, own in costs.items()
    ]
    caption = (
        "Returns in bps per stock-day, before (gross) and after (net) a cost of "
        f"{charge(findings)}, with 95% intervals. Both include the market's drift. Turnover is the "
        "units traded per stock-day, with the first entry and the last exit. A unit is a change of "
        "position by 1."
    )
    header = ["Arm", "Gross", "Turnover", "Net", "Cost at which net is zero"]
    places = digits_of(findings)
    return Table("net", header, rows, caption, digits=[0, places, places + 1, places, 2])


def _curve(costs: Mapping[str, Costs]) -> Plot:
    figure, axes = new_figure(height=2.8 + 0.1 * len(costs))
    looks = line_looks(list(costs))
    for name, own in costs.items():
        points = [(p.cost_bps, p.net.mean, p.net.low, p.net.high) for p in own.curve]
        levels, means, lows, highs = np.array(points, dtype=float).T
        axes.plot(levels, means, **looks[name])
        if len(costs) <= _MOST_BANDS:
            axes.fill_between(levels, lows, highs, color=looks[name]["color"], alpha=0.15, lw=0)
    axes.axhline(0, color=INK, linewidth=0.8, zorder=1)
    axes.axvline(own.cost_bps, color=GREY, linewidth=0.8, linestyle="--", zorder=1)
    axes.margins(x=0)
    axes.set(xlabel="cost, bps per unit traded", ylabel="net, bps per stock-day")
    label_lines(figure, list(costs))
    caption = "The net return at each trading cost. The dashed line marks the cost charged."
    if len(costs) <= _MOST_BANDS:
        caption += " Bands are 95% intervals."
    return Plot("net", figure, caption)


def _curve_table(findings: Findings, costs: Mapping[str, Costs]) -> Table:
    rows: list[list[Cell]] = [
        [name, point.cost_bps, point.net] for name, own in costs.items() for point in own.curve
    ]
    caption = "The net return at each trading cost, in bps per stock-day."
    return Table(
        "net_by_cost",
        ["Arm", "Cost, bps", "Net"],
        rows,
        f"{caption} The CSV file has every arm." if len(costs) > 1 else caption,
        digits=[0, 2, digits_of(findings)],
        most_rows=len(rows) // len(costs),
        folded=True,
    )


def _performance_table(findings: Findings) -> Table:
    rows: list[list[Cell]] = []
    for name, audit in findings.audits.items():
        accounts: dict[str, Returns] = {"as played": audit.performance.agent}
        accounts |= {"after costs": audit.costs.performance} if audit.costs else {}
        accounts["same exposure"] = audit.performance.same_exposure
        for held, found in accounts.items():
            total, drawdown = (x and 100 * x for x in (found.total_return, found.max_drawdown))
            rows.append([name, held, total, found.sharpe, drawdown])
    header = ["Arm", "Positions", "Total return, %", "Sharpe ratio", "Largest drawdown, %"]
    caption = (
        "Returns are compounded, and are before costs unless the row says otherwise. Each stock "
        "gets equal capital, unless the positions are weights or shares. “Same exposure” holds "
        "each stock throughout at the policy's mean position in it. The Sharpe ratio is "
        "annualised, with no risk-free rate. These figures are no test of skill."
    )
    if any(audit.method for audit in findings.audits.values()):
        caption += " Each figure is the mean over the seeds."
    return Table("performance", header, rows, caption, digits=[0, 0, 1, 2, 1])
