"""An observation as prompts, through a template that a user can replace."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING

import jinja2
import numpy as np
from jinja2 import meta
from jinja2.sandbox import ImmutableSandboxedEnvironment

from softtape.agent.account import describe_account, percent
from softtape.agent.observation import Observation, lone_observation
from softtape.errors import SofttapeError, require
from softtape.io.files import read_text
from softtape.llm.prompt import Picture, Prompt, SoftSlot, as_plain_text

if TYPE_CHECKING:
    from softtape_charts.renderer import ChartRenderer

# Private-use characters mark places in the rendered text. Notes are stripped of them.
_HISTORY_END, _CHART, _TOKENS = "\ue000", "\ue001", "\ue002"
_MARKS = re.compile(f"([{_HISTORY_END}{_CHART}{_TOKENS}])")
# Sandboxed, since a channel from someone else brings its template along.
_JINJA = ImmutableSandboxedEnvironment(trim_blocks=True, undefined=jinja2.StrictUndefined)


def read_template(path: Path | None) -> str:
    return read_text(path or Path(__file__).with_name("prompt.jinja"), "prompt template")


@dataclass(frozen=True, kw_only=True)
class PromptBuilder:
    """Everything that decides a prompt's wording. Constructing one checks the template."""

    template: str
    see: str
    interval: int
    chart_size: int
    soft_tokens: int = 0
    account: str = "none"
    notes: int | None = None
    directive: str = "none"

    def __post_init__(self) -> None:
        flat_day = np.ones((1, self.interval, 4))
        seen = lone_observation(
            flat_day, flat_day[..., 0], step=0, interval=self.interval, day_minutes=self.interval
        )
        try:
            text = self._render(seen, 0, notes=[], writing=False)
        except (jinja2.TemplateError, ArithmeticError, TypeError) as error:
            raise SofttapeError(f"The prompt template is not valid: {error}.") from error
        for name, mark, wanted in (
            ("history", _HISTORY_END, self.shows_text),
            ("chart", _CHART, self.shows_chart),
            ("tokens", _TOKENS, self.soft_tokens),
        ):
            require(
                text.count(mark) == 1 or not (wanted or mark in text),
                f"The prompt template must hold {{{{ {name} }}}} exactly once.",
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

    @property
    def shows_text(self) -> bool:
        return self.see in ("text", "both")

    @property
    def shows_chart(self) -> bool:
        return self.see in ("chart", "both")

    @cached_property
    def variables(self) -> set[str]:
        return meta.find_undeclared_variables(_JINJA.parse(self.template))

    @property
    def template_hash(self) -> str:
        return hashlib.sha256(self.template.encode()).hexdigest()[:16]

    def pictures(self, seen: Observation) -> Sequence[Picture | None]:
        if not self.shows_chart:
            return [None] * len(seen)
        return [
            Picture(self._renderer.render(prices, volumes, day_minutes=seen.day_minutes))
            for prices, volumes in zip(seen.prices, seen.volumes, strict=True)
        ]

    def prompts(
        self,
        seen: Observation,
        pictures: Sequence[Picture | None],
        *,
        writing: bool = False,
        new_notes: Sequence[str] | None = None,
    ) -> list[Prompt]:
        """Ask each stock-day for a note if `writing`, else for a decision."""
        prompts = []
        for row, picture in enumerate(pictures):
            notes = list(seen.notes[row][-self.notes :]) if self.notes else []
            notes += [] if new_notes is None else [new_notes[row]]
            prompts.append(self._split(self._render(seen, row, notes, writing), picture))
        return prompts

    def _render(self, seen: Observation, row: int, notes: list[str], writing: bool) -> str:
        closes = seen.closes[row]
        # A line for each interval, so that a longer history starts with the same tokens.
        lines = (
            f"{percent(close / previous)} {percent(close)}\n"
            for previous, close in pairwise(closes)
        )
        return self._compiled.render(
            interval=self.interval,
            directive=self.directive,
            text=self.shows_text,
            history=("".join(lines) if self.shows_text else "") + _HISTORY_END,
            chart=_CHART if self.shows_chart else "",
            account=describe_account(self.account, seen.actions[row], closes),
            notes=[as_plain_text(_MARKS.sub("", note)) for note in notes],
            writing=writing,
            tokens=_TOKENS if self.soft_tokens else "",
        )

    def _split(self, text: str, picture: Picture | None) -> Prompt:
        if not self.shows_text and self.account == "none" and self.notes is None:
            text = text.replace(_HISTORY_END, "")  # No words vary, so all before a slot repeat.
        history, *rest = _MARKS.split(text)
        meanings = {_HISTORY_END: None, _CHART: picture, _TOKENS: SoftSlot(self.soft_tokens)}
        parts = (meanings.get(piece, piece) for piece in rest)
        return Prompt(history, tuple(part for part in parts if part))

    @cached_property
    def _compiled(self) -> jinja2.Template:
        return _JINJA.from_string(self.template)

    @cached_property
    def _renderer(self) -> "ChartRenderer":
        from softtape_charts.renderer import ChartRenderer

        return ChartRenderer(self.chart_size)
