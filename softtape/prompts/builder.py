"""An observation as a prompt: prices, chart, account and notes, in a replaceable template."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Literal

import jinja2
import numpy as np
from jinja2 import meta
from jinja2.sandbox import ImmutableSandboxedEnvironment

from softtape.errors import SofttapeError, require
from softtape.io.files import read_text
from softtape.llm.prompt import (
    FLAT,
    LONG,
    NO,
    YES,
    Picture,
    Prompt,
    ReplyStart,
    SoftSlot,
    as_plain_text,
)
from softtape.prompts.account import describe_account, percent
from softtape.prompts.charts import draw_chart
from softtape.prompts.observation import Observation, lone_observation
from softtape.prompts.wording import other_answers, without_negation
from softtape.settings import Settings, require_at_least, setting
from softtape_charts import ChartConfig

See = Literal["none", "text", "chart", "both"]

DEFAULT_INTERVAL = 10

_STANDARD_TEMPLATE = Path(__file__).with_name("prompt.jinja")
# Private-use characters mark places in the rendered text. Notes are stripped of them.
_HISTORY_END, _CHART, _TOKENS, _REPLY = "\ue000", "\ue001", "\ue002", "\ue003"
_MARKS = re.compile(f"([{_HISTORY_END}{_CHART}{_TOKENS}{_REPLY}])")
_MARKET_NOW = f"The market now:{_TOKENS}"
_LEGEND = "Each completed interval's return, then the change since the open, in percent:\n"
# Asked for Long or Flat, no small model follows a strategy. It does say whether a rule is met. The
# worked examples are about things that no channel speaks of, so they teach only the form. In them a
# bad thing may meet a rule, since a small model otherwise says Yes to whatever sounds good.
_WORKED_EXAMPLES = """Each rule says when to hold a stock. Say if it is met now: Yes or No.

Rule: Buy when the news is terrible.
The market now: terrible news
Rule met: Yes

Rule: Buy when the news is terrible.
The market now: excellent news
Rule met: No

Rule: Hold the stock while volume is thin.
The market now: heavy volume
Rule met: No

Rule: Hold the stock while volume is thin.
The market now: thin volume
Rule met: Yes

Rule: You like companies that are old.
The market now: young
Rule met: No

Rule: Buy when profits are poor.
The market now: miserable profits
Rule met: Yes

"""
# Sandboxed, since a channel from someone else brings its template along.
_JINJA = ImmutableSandboxedEnvironment(trim_blocks=True, undefined=jinja2.StrictUndefined)


def read_template(source: str | Path | None) -> str:
    """A user's template, from its file or as its own text, or else the standard one."""
    if isinstance(source, str) and "{{" in source:
        return source
    return read_text(Path(source or _STANDARD_TEMPLATE), "prompt template")


class ViewSettings(Settings):
    """What the model sees of the market. An adapter that is played fills in what is unset."""

    see: See | None = None
    """What the prompt shows besides any soft tokens. By default it shows the prices as text if
    there are no tokens, and otherwise what the adapter was trained with."""
    interval: int | None = None
    """The minutes between decisions. By default they are the adapter's own, or else 10."""
    chart_size: int | None = None
    """The chart's side in pixels. By default it is the adapter's own, or else 256."""
    chart_style: str | None = setting(None, choices="softtape_charts.renderer:STYLES")
    """How the chart is drawn. By default it is the adapter's own style, or else quote: a line
    under the day's change. The others are line and candles, and each has a twin with or without
    volume, such as line_volume and candles_plain. quote_blank is quote with no heading."""
    text_style: Literal["numbers", "words"] | None = None
    """How prices are written: as signed numbers, or with words such as rose and down. By default
    it is the adapter's own style, or else numbers."""
    prompt: str | Path | None = setting(None, flag=Path | None, fingerprinted=True)
    """The file of a Jinja template to use in place of the standard prompt. In Python, it may also
    be the template's text."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(1, self, "interval")
        require_at_least(128, self, "chart_size")

    def prompts(
        self, base: "PromptBuilder | None" = None, context: tuple[str, ...] = ()
    ) -> "PromptBuilder":
        """The prompts that these settings ask for. What is unset comes from any `base`."""
        chart = base.chart if base else ChartConfig()
        prompts = PromptBuilder(
            template=base.template if base and not self.prompt else read_template(self.prompt),
            see=self.see or (base.see if base else "text"),
            interval=self.interval or (base.interval if base else DEFAULT_INTERVAL),
            chart=ChartConfig(
                size=self.chart_size or chart.size, style=self.chart_style or chart.style
            ),
            text_style=self.text_style or (base.text_style if base else "numbers"),
            soft_tokens=base.soft_tokens if base else 0,
            in_reply=bool(base and base.in_reply),
            context=context,
        )
        offered = other_answers(prompts.example()) if self.prompt else None
        require(
            offered is None,
            f"The prompt template offers '{offered}', and only {LONG} and {FLAT} are scored. "
            f"Ask for {LONG} or {FLAT}.",
        )
        return prompts


@dataclass(frozen=True, kw_only=True)
class PromptBuilder:
    """Everything that decides a prompt's wording. Constructing one checks the template."""

    template: str
    see: str
    interval: int
    chart: ChartConfig
    text_style: str = "numbers"
    soft_tokens: int = 0
    in_reply: bool = False
    """Whether a decision's last line, if it is the soft tokens' standard one, opens the reply."""
    tells: bool = False
    """Whether plain words stand where the soft tokens would."""
    account: str = "none"
    notes: int | None = None
    directive: str = "none"
    strategy: str | None = None
    """A rule in plain words. The model is then asked whether it is met, and not the template."""
    context: tuple[str, ...] = ()
    """The names of the columns of a user's context."""

    def __post_init__(self) -> None:
        text = self.example()
        for name, mark, wanted in (
            ("history", _HISTORY_END, self.shows_text),
            ("chart", _CHART, self.shows_chart),
            ("tokens", _TOKENS, self.soft_tokens or self.tells),
        ):
            require(
                text.count(mark) == 1 or not (wanted or mark in text),
                f"The prompt template must hold {{{{ {name} }}}} exactly once.",
            )
        require(
            not self.context or {"context", "history"} & self.variables,
            "The prompt template must hold {{ context }} or {{ history }}, to show the context.",
        )
        for name, wanted in (
            ("account", self.account != "none"),
            ("directive", self.directive != "none"),
            ("notes", self.notes is not None),
            ("writing", self.notes is not None),
        ):
            require(
                name in self.variables or not wanted,
                f"The prompt template must use `{name}` for these switches.",
            )

    def example(self) -> str:
        """The template's text for a first decision."""
        flat_day = np.ones((1, self.interval, 4))
        seen = lone_observation(
            flat_day, flat_day[..., 0], interval=self.interval, day_minutes=self.interval
        )
        try:
            return self._render(seen, 0, notes=[], writing=False)
        except (jinja2.TemplateError, ArithmeticError, TypeError) as error:
            raise SofttapeError(f"The prompt template is not valid: {error}.") from error

    @property
    def shows_text(self) -> bool:
        return self.see in ("text", "both")

    @property
    def shows_chart(self) -> bool:
        return self.see in ("chart", "both")

    @property
    def shows_the_market(self) -> bool:
        return self.see != "none" or bool(self.soft_tokens) or self.tells

    @property
    def variables(self) -> set[str]:
        return _compiled(self.template)[1]

    def fingerprint(self) -> dict[str, str]:
        """What a run records, as the settings do not name these when left to their defaults."""
        styles = {"chart_style": self.chart.style, "text_style": self.text_style}
        return {"prompt": hashlib.sha256(self.template.encode()).hexdigest()[:16], **styles}

    def pictures(self, seen: Observation) -> Sequence[Picture | None]:
        if not self.shows_chart:
            return [None] * len(seen)
        return [
            Picture(draw_chart(self.chart, prices, volumes, seen.day_minutes))
            for prices, volumes in zip(seen.prices, seen.volumes, strict=True)
        ]

    def build(
        self,
        seen: Observation,
        pictures: Sequence[Picture | None],
        *,
        writing: bool = False,
        new_notes: Sequence[str] | None = None,
        told: Sequence[str] | None = None,
    ) -> list[Prompt]:
        """Ask each stock-day for a note if `writing`, else for a decision."""
        if self.strategy is not None:
            return self.ask_if_met(self.strategy, seen, pictures, told)
        prompts = []
        for row, picture in enumerate(pictures):
            notes = list(seen.notes[row][-self.notes :]) if self.notes else []
            notes += [] if new_notes is None else [new_notes[row]]
            text = self._render(seen, row, notes, writing)
            question, line, rest = text.rpartition(f"\n{_MARKET_NOW}")
            if self.in_reply and self.soft_tokens and line and not (rest or writing):
                prompt = self._split(f"{question}{_REPLY}{_MARKET_NOW} Answer:", picture, None)
                prompts.append(replace(prompt, answers=(f" {LONG}", f" {FLAT}")))
            else:
                prompts.append(self._split(text, picture, told[row] if told else None))
        return prompts

    def ask(
        self,
        question: str,
        seen: Observation,
        pictures: Sequence[Picture | None],
        told: Sequence[str] | None = None,
    ) -> list[Prompt]:
        """Put any question to each stock-day, with the market laid out as for a decision."""
        question = _as_text(question)
        prompts = []
        for row, picture in enumerate(pictures):
            text = self._prices_shown(seen, row) + question
            text += f"\n{_MARKET_NOW}" if self.soft_tokens or self.tells else ""
            prompts.append(self._split(text, picture, told[row] if told else None))
        return prompts

    def ask_if_met(
        self,
        strategy: str,
        seen: Observation,
        pictures: Sequence[Picture | None],
        told: Sequence[str] | None = None,
    ) -> list[Prompt]:
        """Ask whether each stock-day meets a strategy's rule. The first answer is long."""
        rule, is_negated = without_negation(_as_text(" ".join(strategy.split())))
        prompts = []
        for row, picture in enumerate(pictures):
            text = f"{_WORKED_EXAMPLES}Rule: {rule}\n{self._prices_shown(seen, row)}"
            text += str(self._context(seen, row))
            text += f"{_MARKET_NOW}\n" if self.soft_tokens or self.tells else ""
            prompt = self._split(f"{text}Rule met:", picture, told[row] if told else None)
            prompts.append(replace(prompt, answers=(NO, YES) if is_negated else (YES, NO)))
        return prompts

    def _prices_shown(self, seen: Observation, row: int) -> str:
        text = f"{_LEGEND}{self._history(seen, row)}{_HISTORY_END}" if self.shows_text else ""
        return text + (f"The day so far: {_CHART}\n" if self.shows_chart else "")

    def _history(self, seen: Observation, row: int) -> str:
        """A line for each interval, so that a longer history starts with the same tokens."""
        line, closes = _LINES[self.text_style], seen.closes[row]
        return "".join(line(close / previous, close) for previous, close in pairwise(closes))

    def _context(self, seen: Observation, row: int) -> "_Lines":
        known = seen.context[row] if seen.context else {}
        return _Lines({name: _as_text(known.get(name, "")) for name in self.context})

    def _render(self, seen: Observation, row: int, notes: list[str], writing: bool) -> str:
        history = self._history(seen, row) if self.shows_text else ""
        context = self._context(seen, row)
        return _compiled(self.template)[0].render(
            interval=self.interval,
            directive=self.directive,
            text=self.shows_text,
            history=f"{history}{_HISTORY_END}{'' if 'context' in self.variables else context}",
            context=context,
            chart=_CHART if self.shows_chart else "",
            account=describe_account(self.account, seen.actions[row], seen.closes[row]),
            notes=[_as_text(note) for note in notes],
            writing=writing,
            tokens=_TOKENS if self.soft_tokens or self.tells else "",
        )

    def _split(self, text: str, picture: Picture | None, told: str | None) -> Prompt:
        if not (self.shows_text or self.context) and self.account == "none" and self.notes is None:
            # Every prompt then has the same words, so the model can cache all that precede a chart
            # or the tokens.
            text = text.replace(_HISTORY_END, "")
        history, *rest = _MARKS.split(text)
        market = SoftSlot(self.soft_tokens) if told is None else f" {as_plain_text(told)}"
        meanings = {_HISTORY_END: None, _CHART: picture, _TOKENS: market, _REPLY: ReplyStart()}
        parts = (meanings.get(piece, piece) for piece in rest)
        return Prompt(history, tuple(part for part in parts if part))


class _Lines(dict[str, str]):
    """A template may pick a text by its name, or print them all, each on a line."""

    def __str__(self) -> str:
        return "".join(f"{_as_text(name)}: {text}\n" for name, text in self.items() if text)


def _as_text(text: str) -> str:
    """A user's or a model's words, with nothing left that a prompt would take for a mark."""
    return as_plain_text(_MARKS.sub("", text))


@cache
def _compiled(template: str) -> tuple[jinja2.Template, set[str]]:
    """The template, and the variables that it uses."""
    return _JINJA.from_string(template), meta.find_undeclared_variables(_JINJA.parse(template))


def _in_words(ratio: float, above: str, below: str) -> str:
    sign, size = percent(ratio)[0], percent(ratio)[1:]
    return f"{above if sign == '+' else below} {size}"


_LINES = {
    "numbers": lambda move, day: f"{percent(move)} {percent(day)}\n",
    "words": lambda move, day: (
        f"{_in_words(move, 'rose', 'fell')}, {_in_words(day, 'up', 'down')}\n"
    ),
}
