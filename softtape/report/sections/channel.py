"""Sections on the learned parts and the model: training, tokens as words, what the model saw."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from softtape.agent.trace import DecisionTrace
from softtape.audit.decisions import Arm
from softtape.report.blocks import (
    Bitmap,
    Block,
    Cell,
    Paragraph,
    Plot,
    Preformatted,
    Table,
    shortened,
)
from softtape.report.style import (
    BLUE,
    GREEN,
    GREY,
    INK,
    ORANGE,
    legend_above,
    new_figure,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_WORDS_SHOWN, _MOST_WORDS_ALONG = 6, 40
_CURVES = {
    "encoder": {"loss": "Loss", "effective_rank": "Effective rank", "spread": "Mean std"},
    "adapter": {"loss": "Loss", "agreement_with_probe": "Agreement\nwith the probe"},
}
_CAPTIONS = {
    "encoder": "Pretraining the encoder. A rank near 1, or a std near 0, would be a collapse.",
    "adapter": "Fine-tuning the adapter through the frozen model.",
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
        "Long fraction": pl.mean("action"),
        "Answer mass": pl.mean("answer_mass"),
        "Spread of P(long)": pl.std("p_long"),
    }
    rows: list[list[Cell]] = [
        [arm.name, *arm.decisions.select(**measures).row(0)]
        for arm in arms
        if "answer_mass" in arm.decisions.columns
    ]
    caption = "Answer mass is the model's probability that its next token is either answer."
    return [Table("answers", ["Arm", *measures], rows, caption, digits=3)] if rows else []


def understood_strategy(understood: Mapping[str, Any] | None) -> list[Block]:
    if understood is None:
        return []
    rows: list[list[Cell]] = [[name, *shares] for name, shares in understood["shares"].items()]
    caption = "How often the model went long, in {decisions} decisions of {days}."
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
        "They were grounded on facts about the day so far, so they describe the past, and promise "
        "nothing of the future."
        if grounded
        else "They were not grounded: the adapter learned which words move this model's answer, "
        "and those need not be the words that a person would use for the same prices."
    )
    return [Paragraph(text), Plot("token_words", figure, "Each token's heaviest words.")]


def stock_day(decisions: pl.DataFrame, seen: DecisionTrace) -> list[Block]:
    day = decisions.filter(symbol=seen.record["symbol"], date=seen.record["date"]).sort("step")
    edges = np.arange(len(day) + 1)
    growth = np.r_[1 + day["since_open_bps"][0] / 1e4, 1 + day["return_bps"].to_numpy() / 1e4]
    weights = day["word_weights"].to_numpy() if "word_weights" in day.columns else np.empty((0, 0))
    ratios = [2, *[0.75] * weights.shape[1], 1]
    figure, (prices, *tokens, chances) = new_figure(
        len(ratios), height=0.8 + sum(ratios), sharex=True, height_ratios=ratios
    )
    for number, axes in enumerate(tokens):
        _write_words(axes, weights[:, number], seen.header["words"])
        axes.set_ylabel(f"Token {number + 1}")
    prices.plot(edges, 100 * (growth.cumprod() - 1), color=INK, label="price")
    for step in day.filter(action=1)["step"]:
        prices.axvspan(step, step + 1, color=GREEN, alpha=0.18, linewidth=0, label="long")
    prices.set_ylabel("% from the open")
    chances.stairs(day["p_long"].to_numpy(), edges, baseline=None, color=BLUE, linewidth=1.5)
    chances.axhline(0.5, color=GREY, linewidth=0.8)
    reach = 1.15 * float(np.nanmax(np.r_[np.abs(day["p_long"].to_numpy() - 0.5), 0.01]))
    chances.set(ylim=(0.5 - reach, 0.5 + reach), ylabel="P(long)", xlabel="Step")
    legend_above(figure)
    caption = "{symbol} on {date}, the first stock-day played.".format(**seen.record)
    caption += " Each decision precedes its interval."
    if tokens:
        caption += " Under it stands each token's heaviest word, darker if heavier."
    return [Plot("stock_day", figure, caption)]


def _write_words(axes: "Axes", weights: np.ndarray, words: Sequence[str]) -> None:
    """`weights` are one token's, (step, word)."""
    for step in range(0, len(weights), math.ceil(len(weights) / _MOST_WORDS_ALONG)):
        word = words[weights[step].argmax()]
        ink = 0.3 + 0.7 * float(weights[step].max() / weights.max())
        style: Any = {"rotation": 90, "ha": "center", "va": "center", "fontsize": 8, "alpha": ink}
        axes.text(step, 0.5, shortened(word, 12), color=INK, **style)
    axes.set_yticks([])
    axes.grid(False)


def one_decision(name: str, seen: DecisionTrace, chart_png: bytes | None) -> list[Block]:
    blocks: list[Block] = [Preformatted(seen.prompt(), f"The prompt of {name} for {seen.title}.")]
    if chart_png is not None:
        blocks.append(Bitmap(f"chart_{name}", chart_png, "The chart, as the model saw it."))
    return blocks + [Paragraph(line) for line in (*seen.token_words(), seen.answer())]
