"""Pooled seeds and folds: each run alone, and the claim about the method."""

from softtape.audit import wording
from softtape.audit.arms import Findings
from softtape.audit.estimates import Estimate
from softtape.audit.scoring import ScoredArm
from softtape.report.blocks import Block, Cell, Paragraph, Plot, Section, Table, p_value
from softtape.report.forest import draw_estimates, label_rows
from softtape.report.sections.subjects import design_of, runs_of, score_label, subjects_first
from softtape.report.style import BLUE, GREY, INK, new_figure

_POOLING = (
    "A seed is one random start of training, and a fold is one span of the test dates. Each seed "
    "and fold is scored alone. The seeds are averaged on each stock-day, the folds are joined, and "
    "the result is tested once. That verdict is about these seeds only. The verdict on the method "
    "also allows for how much scores vary between seeds, so it needs several. No single run is a "
    "finding: of many runs, one often passes by chance."
)


def runs_section(findings: Findings) -> Section:
    pooled = [scored for scored in subjects_first(findings) if runs_of(findings, scored.arm.name)]
    if not pooled:
        return Section("Seeds and folds", [])
    first = pooled[0]
    blocks: list[Block] = [Paragraph(_POOLING), _figure(findings, first)]
    if claim := wording.method(first.audit):
        blocks += [Paragraph(f"{first.arm.name}: {claim}"), _method_table(pooled)]
    gist = f"the scores of {design_of(findings)}, one by one and pooled"
    return Section("Seeds and folds", [*blocks, _runs_table(findings, pooled)], gist=gist)


def _figure(findings: Findings, scored: ScoredArm) -> Plot:
    audit, runs = scored.audit, runs_of(findings, scored.arm.name)
    order = sorted(runs, key=lambda run: run[::-1])
    alone = {f"fold {f}, seed {s}": wording.deciding_score(runs[s, f]) for s, f in order}
    together: dict[str, Estimate] = {"pooled": wording.deciding_score(audit)}
    if audit.method:
        together["the method"] = wording.method_score(audit)
    figure, axes = new_figure(height=0.7 + 0.24 * (len(alone) + len(together)))
    draw_estimates(axes, dict(enumerate(alone.values())), GREY)
    draw_estimates(axes, dict(enumerate(together.values(), len(alone))), BLUE, marker="D")
    axes.axvline(0, color=INK, linewidth=0.8, zorder=1)
    axes.set_xlabel(f"{score_label([audit]).lower()} score, bps per stock-day")
    label_rows(axes, [*alone, *together], shaded=False)
    caption = f"The runs of {scored.arm.name}, with 95% intervals."
    return Plot("runs", figure, caption + " A fold's seeds play the same stock-days.")


def _method_table(arms: list[ScoredArm]) -> Table:
    rows: list[list[Cell]] = []
    for scored in arms:
        if method := scored.audit.method:
            means = [mean for mean in method.seed_means if mean is not None]
            test = [wording.method_score(scored.audit), p_value(method.adjusted_p_value)]
            seeds = [min(means, default=None), max(means, default=None), method.seed_sd]
            rows.append(
                [scored.arm.name, *test, scored.audit.standing, method.detectable_bps, *seeds]
            )
    header = ["Arm", "Across seeds", "p", "Verdict on the method", "Detectable"]
    header += ["Lowest seed", "Highest seed", "Std of seeds"]
    caption = (
        "Each arm's score whatever its seed, in bps per stock-day. The 95% interval and p allow "
        "for the variance of both dates and seeds, and p is adjusted for the number of arms."
    )
    digits = wording.decimals(scored.audit for scored in arms)
    return Table("method", header, rows, caption, digits=digits)


def _runs_table(findings: Findings, arms: list[ScoredArm]) -> Table:
    rows: list[list[Cell]] = [
        [scored.arm.name, *run, wording.deciding_score(audit), audit.timing, audit.flow.dates]
        for scored in arms
        for run, audit in runs_of(findings, scored.arm.name).items()
    ]
    audits = [scored.audit for scored in arms]
    return Table(
        "runs",
        ["Arm", "Seed", "Fold", score_label(audits), "Timing", "Dates"],
        rows,
        "Each run alone, in bps per stock-day."
        + (" The CSV file has every arm." if len(arms) > 1 else ""),
        digits=wording.decimals(audits),
        most_rows=len(runs_of(findings, arms[0].arm.name)),
        folded=True,
    )
