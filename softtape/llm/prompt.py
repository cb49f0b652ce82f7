"""What a language model is given and what it returns, whether in process or behind a server."""

import base64
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
from PIL import Image

LONG, FLAT = "Long", "Flat"
YES, NO = " Yes", " No"
# A prompt that recurs may have a logit equal to the offset, and two ways to compute one logit in
# float32 differ by a few millionths. So a logit within this margin of the offset counts as flat.
TIE = 1e-5
REPLY_MARK = "\n[reply] "  # stands for a `ReplyStart` in a stored prompt
REQUEST_FAILED = "request failed"  # in the reason for a failure that is not the model's own

# Chat formats spell their control tokens <like_this>, <|like this|> or [LIKE_THIS].
_CONTROL_OPENING = re.compile(r"<(?=[^\s<>][^<>]*>)|\[(?=/?[A-Z_]{2,}\])")
ZERO_WIDTH_SPACE = "\u200b"


class ThoughtMarks(NamedTuple):
    """How a family of thinking models marks the thought that comes before its answer."""

    opening: str
    closing: str
    answer_channel: str = ""
    """Opens an answer with no thought before it, in a format where every reply names a channel."""


_FINAL = "<|channel|>final<|message|>"

THOUGHT_MARKS = (
    ThoughtMarks("<|channel|>analysis<|message|>", f"<|end|><|start|>assistant{_FINAL}", _FINAL),
    ThoughtMarks("<|channel>thought\n", "<channel|>"),
    ThoughtMarks("<think>\n", "\n</think>\n\n"),
    ThoughtMarks("<thought>\n", "\n</thought>\n\n"),
    ThoughtMarks("<seed:think>", "</seed:think>"),
    ThoughtMarks("[THINK]", "[/THINK]"),
    ThoughtMarks("\u25c1think\u25b7", "\u25c1/think\u25b7"),
)


@dataclass(frozen=True, eq=False)
class Picture:
    pixels: np.ndarray  # (height, width, 3) uint8

    def png(self) -> bytes:
        file = io.BytesIO()
        Image.fromarray(self.pixels).save(file, format="PNG")
        return file.getvalue()

    def png_url(self) -> str:
        return "data:image/png;base64," + base64.b64encode(self.png()).decode()


@dataclass(frozen=True)
class SoftSlot:
    """The place in a prompt where `count` soft tokens go."""

    count: int


@dataclass(frozen=True)
class ReplyStart:
    """The user's turn ends here. The parts after it begin the model's reply."""


@dataclass(frozen=True)
class Prompt:
    """One user turn, and perhaps the start of the reply: `history`, then `parts`.

    The stock-day's later prompts start with the same `history`, or a longer one, so a model may
    keep what it computed for it.
    """

    history: str
    parts: tuple[str | Picture | SoftSlot | ReplyStart, ...] = ()
    answers: tuple[str, str] = (LONG, FLAT)
    """The two replies that a decision compares. An `Answer`'s `is_long` means the first.
    Answers in lower case follow a `reply_lead`, after a space, where most words are one token.
    Answers that start with a space are the next word of the prompt's own text: see `continues`."""
    thinks: bool = False
    """Whether the reply opens with a thought. A served model ignores this field and the next."""
    thought: str | None = None
    """The thought, once it is written. The model then continues with the answer."""

    @property
    def continues(self) -> bool:
        """Whether a model in process goes on with the prompt's own text, and opens no new reply.

        A small model follows worked examples far better that way.
        """
        return self.answers[0].startswith(" ") and not self.thinks

    @property
    def is_decision(self) -> bool:
        return tuple(answer.strip() for answer in self.answers) == (LONG, FLAT)

    @property
    def picture(self) -> Picture | None:
        return next((part for part in self.parts if isinstance(part, Picture)), None)

    def __str__(self) -> str:
        marks = {Picture: "[chart]", SoftSlot: "[soft tokens]", ReplyStart: REPLY_MARK}
        return self.history + "".join(marks.get(type(part), str(part)) for part in self.parts)


@dataclass(frozen=True, kw_only=True)
class Sampling:
    temperature: float
    top_p: float
    seeds: Sequence[int]  # one for each prompt, below 2**63


@dataclass(frozen=True, kw_only=True)
class Answer:
    """A reply to one prompt. A decision has a `logit`, else a parsed `is_long`, or a `failure`."""

    logit: float | None = None
    """The log-probability of long minus that of flat, before any temperature."""
    mass: float | None = None
    """The probability that the next token is one of the two answers."""
    is_long: bool | None = None
    text: str | None = None
    thought: str | None = None
    failure: str | None = None


class LanguageModel(Protocol):
    """A model that answers a batch of prompts.

    `tokens` is a (prompt, token, dimension) tensor that fills the soft slots. Without `sampling`,
    decoding is greedy.
    """

    def decide(
        self, prompts: Sequence[Prompt], *, tokens: Any = None, sampling: Sampling | None = None
    ) -> list[Answer]:
        """Long or flat. `sampling` matters only where there is no logit for the caller to use."""

    def write(
        self,
        prompts: Sequence[Prompt],
        *,
        max_tokens: int,
        tokens: Any = None,
        sampling: Sampling | None = None,
    ) -> list[Answer]:
        """Free text, as each answer's `text`, or a `failure`."""


@runtime_checkable
class StepReader(Protocol):
    """A model that may be quicker when it is asked about several steps at once."""

    @property
    def reads_steps_together(self) -> bool: ...

    def decide_steps(
        self, steps: Sequence[Sequence[Prompt]], tokens: Sequence[Any]
    ) -> list[list[Answer]]:
        """What `decide` gives for each step's prompts and tokens."""


def as_plain_text(text: str) -> str:
    """Break up whatever a tokenizer, ours or a server's, could take for a control token."""
    return _CONTROL_OPENING.sub(lambda opening: opening[0] + ZERO_WIDTH_SPACE, text)


def reply_lead(answers: tuple[str, str]) -> str:
    """The words with which a model in process is made to begin its reply."""
    return "Answer:" if answers[0][:1].islower() or answers[0].startswith(" ") else ""


def answer_gap(closing: str) -> str:
    """What a reply starts with: after "Assistant:" a space, and after a newline or a tag none."""
    return "" if closing[-1:].isspace() or closing.endswith(">") else " "
