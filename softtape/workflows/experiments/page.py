"""A study's report: the audit's sections, with the study's own between them."""

from collections.abc import Sequence

import numpy as np

from softtape.agent.trace import read_trace
from softtape.audit.arms import Findings
from softtape.probes.scores import Probed
from softtape.report.blocks import Block, Cell, Page, Paragraph, Section, Table
from softtape.report.sections import probes
from softtape.report.sections.channel import training_curves
from softtape.report.sections.run import decision_blocks, model_blocks, timing_page
from softtape.workflows.experiments.plan import Fold, StudyPlan
from softtape.workflows.experiments.stored import CHANNEL, ILLUSTRATION


def study_page(findings: Findings, scorecard: Probed, plan: StudyPlan, subtitle: str) -> Page:
    layout, shown, folds = plan.layout, plan.layout.shown, plan.folds
    days, label, run = folds[shown[1]].days, layout.label(*shown), plan.runs[shown]
    which: list[Block] = [Paragraph(f"This section shows one run: {label}.")] if label else []
    stages = {"encoder": run.encoders[CHANNEL], "adapter": run.channels[CHANNEL]}
    own = {
        "Training": training_curves(
            {name: plan.pipeline.result(s).metrics for name, s in stages.items()}
        ),
        "The encoder": [*probes.headline(scorecard), Paragraph(probes.METHOD)],
        "Inside the channel": model_blocks(
            CHANNEL, layout.arm_folder(CHANNEL, *shown), findings, days
        ),
    }
    if ILLUSTRATION in run.arms:
        seen = read_trace(layout.arm_folder(ILLUSTRATION, *shown))
        own["With a chart"] = decision_blocks(ILLUSTRATION, seen, days)
    sections = [
        Section("The folds", _folds_table(folds)),
        *(Section(title, blocks and [*which, *blocks]) for title, blocks in own.items()),
    ]
    title = "Timing of a learned channel"
    return timing_page(layout.out, title, subtitle, findings, days, sections, _described(plan))


def describe_training(model: str, plan: StudyPlan) -> str:
    seeds, folds = plan.layout.seeds, plan.folds
    each = f", once with each of {len(seeds)} seeds" if len(seeds) > 1 else ""
    if len(folds) == 1:
        return f"Trained through {model} on {folds[0].split.train.describe()}{each}."
    return f"Trained through {model} on the dates before each of {len(folds)} folds{each}."


def _folds_table(folds: Sequence[Fold]) -> list[Block]:
    def span(dates: np.ndarray) -> str:
        return f"{dates[0]} to {dates[-1]}"

    rows: list[list[Cell]] = [
        [number, *(span(part.dates) for part in vars(fold.split).values()), len(fold.days)]
        for number, fold in enumerate(folds)
    ]
    header = ["Fold", "Training", "Validation", "Test", "Stock-days played"]
    caption = "Each fold's parts are trained afresh, and see no date after its validation dates."
    return [Table("folds", header, rows, caption)] if len(folds) > 1 else []


def _described(plan: StudyPlan) -> dict[str, str]:
    """Say how each arm of a variant or a control differs from the channel."""
    return {
        arm: f"the {CHANNEL if arm == variant.name else 'probe'}, but with {variant.describe()}"
        for variant in plan.variants[1:]
        for arm in variant.arms
    }
