"""One stock-day at a time: put any question to the model, or show one stored decision."""

import datetime
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from html import escape
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import scipy

from softtape.agent.builder import PolicyBuilder
from softtape.agent.policies import ModelPolicy
from softtape.agent.settings import ShownSettings
from softtape.agent.trace import DecisionTrace, read_trace, token_lines
from softtape.data.grid import EVERY_DAY, build_panel
from softtape.data.panel import Panel
from softtape.data.read_options import ReadOptions
from softtape.data.reading import read_bars
from softtape.data.splits import SplitSettings, split_by_date
from softtape.errors import SofttapeError, printable, require
from softtape.io.files import write_bytes
from softtape.llm.prompt import Picture, Prompt
from softtape.prompts.charts import draw_chart
from softtape.prompts.observation import Observation, lone_observation
from softtape.prompts.wording import two_answers
from softtape.runtime import Hardware, Runtime
from softtape.settings import Parsed, Settings, require_at_least, setting
from softtape.workflows import workflow
from softtape.workflows.common import PanelSettings
from softtape.workflows.experiments.stored import find_arm

_OFFSET_EXAMPLES = 32


class AskSettings(PanelSettings, ShownSettings, Hardware, kw_only=False):
    unused: ClassVar = ("devices", "workers")

    question: str = setting(positional=True, flag=str)
    """Any question about the stock-day."""
    bars: Any = setting(flag=str)
    """Minute bars: a file, folder, glob, archive or URL. In Python, they may also be a frame,
    `Bars`, or an array of one day's completed minutes, (minute, open/high/low/close)."""
    _: KW_ONLY
    symbol: str | None = None
    """The stock to ask about. By default it is the first."""
    date: Parsed[datetime.date | None, str] = setting(None)
    """The date to ask about. By default it is the stock's last."""
    minute: int | None = None
    """How many of the day's minutes have been completed. By default all have."""
    answers: Sequence[str] | None = setting(None, flag=list[str] | None)
    """The two answers to choose between, if the question does not name them as "rising or
    falling" does."""
    max_tokens: int = 32
    """The most tokens that a free reply may have."""
    chart: Parsed[Path | None, str] = setting(None)
    """Write the day's chart to this PNG file."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(1, self, "minute", "max_tokens")
        require(isinstance(self.question, str) and self.question.strip(), "Ask a question.")
        require(self.shows_something, "Give --adapter or --see, or the model is shown nothing.")
        named = ["yes", "no"] if self.answers is None else self.answers
        require(
            len(named) == len({str(answer).strip().lower() for answer in named} - {""}) == 2,
            f"--answers takes two different answers, not {self.answers!r}.",
        )

    @property
    def offered(self) -> tuple[str, str] | None:
        if self.answers is None:
            return two_answers(self.question)
        first, second = (str(answer).strip().lower() for answer in self.answers)
        return first, second


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Reply:
    """A model's answer, beside what it was shown.

    Attributes:
        confidence: From 0.5 to 1: about the share of training decisions on which the model leans
            less towards this answer. It is None for a free reply, which nothing checks.
        about: The stock-day and the minute, in words.
        words: A line for each soft token with its heaviest words, or the words that were told.
        chart: The day so far, (size, size, 3) uint8. The model saw it only if `see` says so.

    Example:
        >>> reply = channel.ask("Is the stock rising or falling?", bars)
        >>> reply.answer, reply.words
    """

    question: str
    answer: str
    confidence: float | None
    about: str
    words: list[str]
    prompt: str
    chart: np.ndarray

    def __repr__(self) -> str:
        lines = [self.about, *self.words, f"Question: {self.question}", f"Answer: {self.answer}"]
        if self.confidence is None:
            lines.append("This is a free reply, and unchecked: small models answer from habit.")
        else:
            lines.append(f"Confidence: {self.confidence:.0%}, where a usual training day gets 50%.")
        return printable("\n".join(lines))

    def _repr_html_(self) -> str:
        source = Picture(self.chart).png_url()
        return f'<img src="{source}" alt="The day so far"><pre>{escape(repr(self))}</pre>'


@workflow(AskSettings)
def ask(settings: AskSettings) -> Reply:
    """Put any question to the model about a stock-day at a given minute.

    A question that offers two answers gets one of them. A model is biased towards one, so its
    median logit on training days is subtracted first. Any other question gets a free reply.
    If `model` is not the adapter's own, the adapter's words are embedded anew in that model.

    Returns:
        The answer, the tokens' words and the chart.

    Example:
        >>> softtape.ask("Is it calm or volatile?", bars, adapter=channel, minute=120)
    """
    panel, row = _stock_day(settings)
    length = int(panel.lengths[row])
    minute = settings.minute or length
    require(minute <= length, f"--minute is {minute}, and this day has {length} minutes.")
    condition = settings.condition()
    offered, fitted_on = settings.offered, None
    if condition.fits_on_bars or (offered and condition.adapter is None):
        try:
            fitted_on = split_by_date(panel, SplitSettings())
        except SofttapeError:  # With too few dates for an offset, the reply is a free one.
            if condition.fits_on_bars or settings.answers:
                raise
            offered = None
    builder = PolicyBuilder(condition, panel, fitted_on=fitted_on)
    policy, _ = builder.unfitted_policy(Runtime(settings.part(Hardware), announces=True))
    so_far = panel.prices[row, None, :minute], panel.volumes[row, None, :minute]
    seen = lone_observation(*so_far, interval=builder.interval, day_minutes=length)
    shown = policy.show(seen)
    chosen = offered and _choose(settings.question, offered, seen, builder, policy)
    prompt, answer, confidence = chosen or _write(settings, seen, policy)
    chart = draw_chart(policy.prompts.chart, seen.prices[0], seen.volumes[0], length)
    if settings.chart is not None:
        write_chart(settings.chart, Picture(chart).png())
    words = [f"Told: {told}" for told in shown.told or ()]
    if builder.channel and shown.word_weights is not None:
        words = token_lines(shown.word_weights[0], builder.channel.words)
    day = f"{panel.symbols[row]} on {panel.dates[row]}" if panel.calendar else "The prices given"
    about = f"{day}, after {minute} minutes."
    return Reply(
        question=settings.question,
        answer=answer,
        confidence=confidence,
        about=f"{about} The bars are simulated." if panel.simulation else about,
        words=words,
        prompt=str(prompt),
        chart=chart,
    )


def _choose(
    question: str,
    offered: tuple[str, str],
    seen: Observation,
    builder: PolicyBuilder,
    policy: ModelPolicy,
) -> tuple[Prompt, str, float] | None:
    """The prompt, the answer and its confidence. None if the model gives no log-probabilities."""
    usual = builder.examples(_OFFSET_EXAMPLES)
    (prompt,), (margin,) = policy.margins(question, offered, [(seen, None)], usual)
    if np.isnan(margin):
        return None
    return prompt, offered[0] if margin > 0 else offered[1], float(scipy.special.ndtr(abs(margin)))


def _write(
    settings: AskSettings, seen: Observation, policy: ModelPolicy
) -> tuple[Prompt, str, None]:
    shown = policy.show(seen)
    prompts = policy.prompts.ask(settings.question, seen, shown.pictures, shown.told)
    (answer,) = policy.model.write(prompts, max_tokens=settings.max_tokens, tokens=shown.tokens)
    require(not answer.failure, f"The model gave no answer: {answer.failure}.")
    return prompts[0], (answer.text or "").strip(), None


def _stock_day(settings: AskSettings) -> tuple[Panel, int]:
    bars = settings.bars
    if hasattr(bars, "shape") and not hasattr(bars, "columns"):
        return _lone_day(bars), 0
    panel = replace(settings, symbol=None).open_panel(bars)  # Here `symbol` is no read option.
    symbol = settings.symbol or str(panel.symbols[0])
    rows = np.flatnonzero(panel.symbols == symbol)
    require(
        len(rows), f"These bars have no {symbol!r}. One of their symbols is {panel.symbols[0]}."
    )
    dates = panel.dates[rows]
    if settings.date is not None:
        rows = rows[dates == np.datetime64(settings.date)]
    require(
        len(rows),
        f"{symbol} has no usable bars on {settings.date}. Its dates are {dates[0]} to {dates[-1]}.",
    )
    return panel, int(rows[-1])


def _lone_day(prices: Any) -> Panel:
    from softtape_encoder.encoder import checked_prices

    days = checked_prices(prices)
    require(len(days) == 1, f"Ask about one stock-day at a time, not {len(days)}.")
    return Panel(
        symbols=np.array([""]),
        dates=np.zeros(1, "datetime64[D]"),
        lengths=np.array([days.shape[1]]),
        prices=days,
        volumes=np.zeros(days.shape[:2]),
        minute_starts={},
        calendar="",
        timezone="UTC",
    )


class InspectSettings(Settings):
    arm: Path = setting(positional=True)
    """The folder that `softtape eval` left, or arms/NAME in the folder of a study or sweep. A
    study's own folder stands for its channel."""
    seed: int | None = None
    """In a study of several seeds, the one to show. By default it is the first."""
    symbol: str | None = None
    """The decision's stock. By default it is the first."""
    date: datetime.date | None = None
    """The decision's date. By default it is the first."""
    step: int | None = None
    """The decision's step, from 0. By default it is one late in the day."""
    chart: Path | None = None
    """Write the chart that the model saw to this PNG file. It needs --bars."""
    bars: str | None = None
    """The bars that the run played. Pass them through `softtape ingest` if they needed flags."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.chart is None or self.bars, "--chart needs --bars, the bars that were played.")


@workflow(InspectSettings)
def inspect_decision(settings: InspectSettings) -> DecisionTrace:
    """Find one decision of an arm, and write its chart if that is asked for."""
    folder = find_arm(settings.arm, settings.seed, settings.date)
    trace = read_trace(folder, symbol=settings.symbol, day=settings.date, step=settings.step)
    if (chart := settings.chart) is not None:
        require(trace.has_chart, "The model was shown no chart in this arm.")
        bars = read_bars(str(settings.bars), ReadOptions(calendar=trace.header["calendar"]))
        write_chart(chart, trace.chart_png(build_panel(bars, EVERY_DAY)))
    return trace


def write_chart(path: Path, png: bytes) -> None:
    require(
        not path.exists() or path.read_bytes() == png,
        f"{path} exists, and holds something else. Choose another --chart.",
    )
    write_bytes(path, png)
