"""What a timing report shows first: what was done, one day of it, and what each arm is."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from softtape.audit.arms import Findings
from softtape.report.blocks import Block, Plot, Table, counted, shortened
from softtape.report.sections.subjects import subjects_first, subjects_of, tested
from softtape.report.style import BLUE, GREEN, GREY, INK, legend_above, new_figure

if TYPE_CHECKING:
    from matplotlib.axes import Axes

TERMS = (
    "A stock-day is one stock on one date, and a basis point (bps) is 0.01%. The predictive score "
    "is what the positions earned beyond holding the policy's usual position throughout. Brackets "
    "hold 95% intervals."
)
_MOST_WORDS_ALONG = 24  # More would overlap on a phone.


def what_was_done(findings: Findings) -> str:
    subjects, arms = subjects_of(findings.scored.values()), tested(findings.scored.values())
    if len(subjects) > 1:
        count = len(subjects)
        return f"This report tests whether {count} trading policies, or arms, anticipate returns."
    arm, sentence = subjects[0].arm, "This report tests"
    if len(arms) > 1:
        sentence = f"Among {len(arms)} trading policies, or arms, this report tests"
    sentence += f" the timing of “{shortened(arm.name, 40)}”"
    return f"{sentence}: {arm.description}." if arm.description else f"{sentence}."


def arms_table(findings: Findings, described: Mapping[str, str]) -> list[Block]:
    """`described` may say more than an arm's own description, such as how a variant differs."""
    arms = [scored.arm for scored in tested(findings.scored.values())]
    rows = [[arm.name, described.get(arm.name, arm.description)] for arm in arms]
    rows = [[name, f"{text[0].upper()}{text[1:]}."] for name, text in rows if text]
    return [Table("arms", ["Arm", "What it is"], rows)] if len(rows) > 1 else []


def first_day(findings: Findings) -> list[Block]:
    """Draw the first stock-day of the arm that the report is about, if softtape played it."""
    arm = subjects_first(findings)[0].arm
    if "since_open_bps" not in arm.decisions.columns or arm.foreign:
        return []
    date, symbol = arm.decisions.select("date", "symbol").sort("date", "symbol").row(0)
    day = arm.decisions.filter(symbol=symbol, date=date).sort("step")
    has_words = "word_weights" in day.columns and arm.words
    weights = day["word_weights"].to_numpy() if has_words else np.empty((0, 0))
    has_chances = "p_long" in day.columns and day["p_long"].null_count() < len(day)
    ratios = [2, *[0.75] * weights.shape[1], *[1] * has_chances]
    figure, grid = new_figure(
        len(ratios), height=0.8 + sum(ratios), sharex=True, height_ratios=ratios, squeeze=False
    )
    panels = grid[:, 0]
    _draw_prices(panels[0], day)
    for number in range(weights.shape[1]):
        _write_words(panels[1 + number], weights[:, number], arm.words)
        panels[1 + number].set_ylabel(f"Token {number + 1}")
    if has_chances:
        _draw_chances(panels[-1], day["p_long"].to_numpy())
    panels[-1].set_xlabel("Decision of the day")
    legend_above(figure)
    caption = (
        f"The first stock-day that {arm.name} played: {symbol} on {date}, with "
        f"{counted(len(day), 'decision')}. It was long, holding the stock, in the shaded "
        "intervals, and made each decision before its interval began."
    )
    if has_words:
        caption += (
            " A soft token is an input to the model that is a weighted mix of words. The word with "
            "the most weight in each token is written under the prices, darker where it has more."
        )
    return [Plot("stock_day", figure, caption)]


def _draw_prices(axes: "Axes", day: pl.DataFrame) -> None:
    growth = np.r_[1 + day["since_open_bps"][0] / 1e4, 1 + day["return_bps"].to_numpy() / 1e4]
    axes.plot(100 * (growth.cumprod() - 1), color=INK, label="price")
    for step in day.filter(pl.col("action") > 0)["step"]:
        axes.axvspan(step, step + 1, color=GREEN, alpha=0.18, linewidth=0, label="long")
    axes.set_ylabel("% from the open")


def _write_words(axes: "Axes", weights: np.ndarray, words: Sequence[str]) -> None:
    """`weights` are one token's, (step, word)."""
    for step in range(0, len(weights), math.ceil(len(weights) / _MOST_WORDS_ALONG)):
        word = shortened(words[weights[step].argmax()], 12)
        ink = 0.3 + 0.7 * float(weights[step].max() / weights.max())
        axes.text(
            step, 0.5, word, color=INK, rotation=90, ha="center", va="center", size=8, alpha=ink
        )
    axes.set_yticks([])
    axes.grid(False)


def _draw_chances(axes: "Axes", chances: np.ndarray) -> None:
    axes.stairs(chances, baseline=None, color=BLUE, linewidth=1.5)
    axes.axhline(0.5, color=GREY, linewidth=0.8)
    reach = 1.15 * float(np.nanmax(np.r_[np.abs(chances - 0.5), 0.01]))
    axes.set(ylim=(0.5 - reach, 0.5 + reach), ylabel="Probability\nof long")
