"""What a model was given and what it answered for one stored decision."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from softtape.agent.policies import picture_hash
from softtape.audit.decisions import DECISIONS_FILE, read_decisions
from softtape.data.panel import Panel
from softtape.errors import require
from softtape.io.formats import read_table_header
from softtape.llm.prompt import REPLY_MARK, Picture, answer_gap
from softtape.prompts.charts import draw_chart
from softtape.prompts.observation import anonymous
from softtape_adapter.words import heaviest_words
from softtape_charts import ChartConfig

# Prompts are kept apart from the decisions, which they would outweigh many times.
PROMPTS_FILE = "prompts.parquet"
PROMPT_COLUMNS = ("note_prompt", "prompt", "chart_hash")


@dataclass(frozen=True)
class DecisionTrace:
    record: dict[str, Any]  # the decision's row, with its prompts
    header: dict[str, Any]

    @property
    def title(self) -> str:
        return "{symbol} on {date}, step {step}".format(**self.record)

    @property
    def has_chart(self) -> bool:
        return "chart_hash" in self.record

    def prompt(self, column: str = "prompt") -> str:
        """The prompt, in the model's chat format where that is known."""
        opening, closing = self.header.get("chat_format", ("", ""))
        question, mark, reply = self.record[column].rpartition(REPLY_MARK)
        if mark and closing:
            return opening + question + closing + answer_gap(closing) + reply
        return opening + self.record[column] + closing

    def answer(self) -> str:
        record = self.record
        if record["action"] is None:
            return f"Failed: {record['failure']}"
        words = f"Decision: {'long' if record['action'] else 'flat'}."
        if record["p_long"] is not None:
            words += (
                f" Probability of long: {record['p_long']:.3f}, from a logit of "
                f"{record['logit']:.3f} less an offset of {self.header['offset']:.3f}."
            )
        if record["answer_mass"] is not None:
            words += f" The two answers held {record['answer_mass']:.0%} of the probability."
        return f"{words} The model's own likeliest reply: {record['reply']!r}."

    def token_words(self) -> list[str]:
        return token_lines(self.record.get("word_weights") or (), self.header["words"])

    def chart_png(self, panel: Panel) -> bytes:
        """The chart, drawn again from the bars and checked against the hash of what was shown."""
        same_date = panel.dates == np.datetime64(self.record["date"])
        day = panel.take(np.flatnonzero(same_date & (panel.symbols == self.record["symbol"])))
        require(len(day), f"These bars do not hold {self.title}. Give the run's own --bars.")
        minutes = (self.record["step"] + 1) * self.header["interval"]
        prices, volumes = anonymous(day.prices[:, :minutes], day.volumes[:, :minutes])
        config = ChartConfig(size=self.header["chart_size"], style=self.header["chart_style"])
        chart = Picture(draw_chart(config, prices[0], volumes[0], int(day.lengths[0])))
        require(
            picture_hash(chart) == self.record["chart_hash"],
            "The chart cannot be drawn as the model saw it: the bars, or the version of softtape "
            "or matplotlib, differ from those of the run.",
        )
        return chart.png()


def token_lines(word_weights: Iterable[Sequence[float]], words: Sequence[str]) -> list[str]:
    """A line for each soft token, with its heaviest words."""
    return [
        f"Token {number}: " + ", ".join(f"{word} {weight:.0%}" for word, weight in token.items())
        for number, token in enumerate(heaviest_words(word_weights, words), start=1)
    ]


def read_trace(
    folder: Path, *, symbol: str | None = None, day: date | None = None, step: int | None = None
) -> DecisionTrace:
    """Find one decision in an arm's folder: by default, one late on its first stock-day."""
    require((folder / DECISIONS_FILE).is_file(), f"{folder} holds no {DECISIONS_FILE}.")
    require((folder / PROMPTS_FILE).is_file(), f"{folder} played a rule, which has no prompts.")
    table, header = read_decisions(folder / DECISIONS_FILE)
    for name, wanted in (("symbol", symbol), ("date", day), ("step", step)):
        present = table[name].unique().sort()
        usual = present[len(present) * 3 // 4 if name == "step" else 0]
        require(
            wanted is None or wanted in present.to_list(),
            f"No such decision: the {name} {wanted} is not among {present[0]} to {present[-1]}.",
        )
        table = table.filter(pl.col(name) == (usual if wanted is None else wanted))
    read_table_header(folder / PROMPTS_FILE, "prompts")
    prompts = pl.scan_parquet(folder / PROMPTS_FILE, glob=False)
    found = table.lazy().join(prompts, on=["symbol", "date", "step"]).collect()
    return DecisionTrace(found.row(0, named=True), header)
