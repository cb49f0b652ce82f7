"""Sections on the learned parts and the model: training, tokens as words, what the model saw."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from softtape.agent.trace import DecisionTrace
from softtape.audit.decisions import Arm
from softtape.report.blocks import Bitmap, Block, Cell, Paragraph, Plot, Preformatted, Table
from softtape.report.style import GREEN, ORANGE, legend_above, new_figure

_WORDS_SHOWN = 6
_CURVES = {
    "encoder": {"loss": "Loss", "effective_rank": "Effective rank", "spread": "Mean std"},
    "adapter": {"loss": "Loss", "agreement_with_probe": "Agreement\nwith the probe"},
}
_CAPTIONS = {
    "encoder": "Pretraining the encoder. The effective rank counts the dimensions that its states "
    "use, and std is their standard deviation. A rank near 1, or a std near 0, would mean that the "
    "states had collapsed.",
    "adapter": "Fine-tuning the adapter, which turns the encoder's state into soft tokens for the "
    "frozen model. Agreement is how often the model takes the same side as the probe, a linear "
    "forecast from that state.",
}


def training_curves(metrics: Mapping[str, pl.DataFrame]) -> list[Block]:
    blocks: list[Block] = []
    for stage, table in metrics.items():
        if table.is_empty():
            continue
        curves = _CURVES[stage]
        figure, panels = new_figure(len(curves), height=0.7 + 1.2 * len(curves), sharex=True)
        checks = table.drop_nulls("validation/loss")
        for axes, (name, label) in zip(panels, curves.items(), strict=True):
            if f"train/{name}" in table.columns:
                axes.plot(table["step"], table[f"train/{name}"], lw=1, label="training batch")
            validated = checks["step"], checks[f"validation/{name}"]
            axes.plot(*validated, "o-", color=ORANGE, label="validation dates")
            axes.set_ylabel(label)
        panels[-1].set_xlabel("Step")
        legend_above(figure)
        blocks.append(Plot(f"training_{stage}", figure, _CAPTIONS[stage]))
    return blocks


def answers_table(arms: Sequence[Arm]) -> list[Block]:
    """For each arm with a model: whether it took up the question, and ever changed sides."""
    measures = {
        "Decisions": pl.len(),
        "Failed": pl.col("action").null_count(),
        "Share long": pl.mean("action"),
        "Probability of either answer": pl.mean("answer_mass"),
        "Std of the probability of long": pl.std("p_long"),
    }
    rows: list[list[Cell]] = [
        [arm.name, *arm.decisions.select(**measures).row(0)]
        for arm in arms
        if "answer_mass" in arm.decisions.columns
    ]
    caption = (
        "If the two answers together get little probability, the model would rather have said "
        "something else. If the standard deviation (std) is near 0, it hardly responds to prices."
    )
    return [Table("answers", ["Arm", *measures], rows, caption, digits=3)] if rows else []


def understood_strategy(understood: Mapping[str, Any] | None) -> list[Block]:
    if understood is None:
        return []
    rows: list[list[Cell]] = [[name, *shares] for name, shares in understood["shares"].items()]
    caption = "The share of decisions that were long, among {decisions} decisions of {days}."
    header = ["Fact", "When it is high", "When it is low"]
    return [
        Preformatted(understood["text"], "The strategy."),
        Table("strategy", header, rows, caption.format(**understood), digits=2),
    ]


def tokens_as_words(decisions: pl.DataFrame, words: Sequence[str], grounded: bool) -> list[Block]:
    if "word_weights" not in decisions.columns:
        return []
    weights, actions = decisions["word_weights"].to_numpy(), decisions["action"].to_numpy()
    sides = {"long": (actions == 1, GREEN), "flat": (actions == 0, ORANGE)}
    means = {side: weights[rows].mean(0) for side, (rows, _) in sides.items() if rows.any()}
    if not means:
        return []
    tokens = weights.shape[1]
    figure, panels = new_figure(tokens, height=0.5 + 1.9 * tokens, sharex=True, squeeze=False)
    for token, axes in enumerate(panels[:, 0]):
        each = np.array([mean[token] for mean in means.values()])  # (side, word)
        shown = np.argsort(each.max(0))[-_WORDS_SHOWN:]
        for place, (side, mean) in enumerate(means.items()):
            rows = np.arange(len(shown)) + 0.2 - 0.4 * place
            axes.barh(rows, mean[token, shown], 0.38, color=sides[side][1], label=f"when {side}")
        axes.set_yticks(range(len(shown)), [words[word] for word in shown])
        axes.set_ylabel(f"Token {token + 1}")
        axes.grid(False, axis="y")
    panels[-1, 0].set_xlabel("Mean weight")
    legend_above(figure)
    text = f"Each soft token is a weighted sum of the embeddings of {len(words)} words. " + (
        "The words were trained to state facts about the day so far, so they describe the past, "
        "and promise nothing of the future."
        if grounded
        else "The words were not trained to state facts. The adapter learned which words move this "
        "model's answer, and those need not be the words that a person would use for the same "
        "prices."
    )
    return [Paragraph(text), Plot("token_words", figure, "The words with the most weight.")]


def one_decision(name: str, seen: DecisionTrace, chart_png: bytes | None) -> list[Block]:
    blocks: list[Block] = [Preformatted(seen.prompt(), f"The prompt of {name} for {seen.title}.")]
    if chart_png is not None:
        blocks.append(Bitmap(f"chart_{name}", chart_png, "The chart, as the model saw it."))
    return blocks + [Paragraph(line) for line in (*seen.token_words(), seen.answer())]
