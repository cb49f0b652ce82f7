"""Prompts as token ids, in the model's own chat format."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache
from typing import Any

import numpy as np

from softtape.errors import AlikeAnswers, SofttapeError
from softtape.llm.local.templates import ChatTemplate
from softtape.llm.local.vision import SLOT, OwnProcessor, Vision
from softtape.llm.prompt import (
    FLAT,
    LONG,
    ZERO_WIDTH_SPACE,
    Picture,
    Prompt,
    ReplyStart,
    SoftSlot,
    answer_gap,
    reply_lead,
)


@dataclass(frozen=True)
class Tokenised:
    ids: list[int]
    history: int  # leading ids that the stock-day's later prompts repeat
    slot: range  # where the soft tokens go
    picture: np.ndarray | None
    processed: dict[str, Any] = field(default_factory=dict)  # an `OwnProcessor`'s other outputs


def shared_length(sequences: Sequence[Sequence[int]]) -> int:
    """How many leading ids all the sequences have in common."""
    shortest = min(map(len, sequences))
    ids = np.array([sequence[:shortest] for sequence in sequences])
    differ = (ids != ids[0]).any(axis=0)
    return int(differ.argmax()) if differ.any() else shortest


def _reply_start(prompt: Prompt, closing: str) -> str:
    """The text of a `ReplyStart`: the turn's `closing`, or a new line if the model thinks first."""
    return closing + answer_gap(closing) if prompt.continues else "\n"


class ChatFormat:
    """One model's tokenizer, template and way of taking a picture.

    Args:
        tokenizer: The model's tokenizer.
        vision: How the model takes a picture, or else the reason that it takes none.
        thinks_unasked: The model opens a thought although its template does not.
    """

    def __init__(
        self, tokenizer: Any, vision: Vision | OwnProcessor | str, *, thinks_unasked: bool = False
    ) -> None:
        self.tokenizer = tokenizer
        self.vision = None if isinstance(vision, str) else vision
        self._why_blind = vision
        source = tokenizer.get_chat_template() if tokenizer.chat_template else None
        self.template = ChatTemplate(tokenizer, source, thinks_unasked=thinks_unasked)
        self._around = cache(self.template.around_question)
        self.opening, self.closing = self._around(thinks=False)
        added = [re.escape(token) for token in tokenizer.get_added_vocab() if token[1:].strip()]
        self._control_tokens = re.compile("|".join([*added, re.escape(SLOT)]))
        # A channel's prompts all have the same text, and a decision and its note the same history.
        self._ids = lru_cache(maxsize=1024)(self._tokenise)
        special = set(tokenizer.added_tokens_decoder)
        self._rarest_ids = [i for i in reversed(range(tokenizer.vocab_size)) if i not in special]
        self.ids_of_answers = cache(self._answer_ids)
        self.answer_ids = self.ids_of_answers((LONG, FLAT))

    def encode(self, prompt: Prompt) -> Tokenised:
        if prompt.picture is not None and isinstance(self.vision, OwnProcessor):
            return self._encode_by(self.vision, prompt)
        opening, closing = self._around(thinks=prompt.thinks)
        text = opening + self._plain(prompt.history)
        history = self._ids(text)
        ids: list[int] = []
        slot, picture, trim = range(0), None, False
        for part in prompt.parts:
            if isinstance(part, SoftSlot):
                ids += self._ids(text)
                # If the reply starts right after the history, all before the slot can be cached.
                if isinstance(prompt.parts[0], ReplyStart):
                    history = tuple(ids)
                text, slot = "", range(len(ids), len(ids) + part.count)
                ids += self.slot_ids(part.count)
            elif isinstance(part, ReplyStart):
                text += _reply_start(prompt, closing)
            elif isinstance(part, Picture):
                picture = part.pixels
                trim = isinstance(self.vision, Vision) and self.vision.trims_text
                text = (text.rstrip() if trim else text) + self.spell_picture(len(picture))
            else:
                text, trim = text + self._plain(part.lstrip() if trim else part), False
        if prompt.continues:
            text += self._bare_space(prompt.answers)
        else:
            text += self._with_lead(closing + self._thought(prompt), prompt)
        ids += self._ids(text)
        # The history's last token may have merged with what follows it.
        return Tokenised(ids, shared_length([history, ids]), slot, picture)

    def around_slot(self, prompt: Prompt) -> tuple[str, str]:
        """The text before and after the soft tokens of a prompt that has no picture."""
        spelt = {SoftSlot: SLOT, ReplyStart: _reply_start(prompt, self.closing)}
        text = "".join(spelt.get(type(part), str(part)) for part in prompt.parts)
        text += self._bare_space(prompt.answers) if prompt.continues else self.closing
        before, _, after = text.partition(SLOT)
        return self.opening + prompt.history + before, after

    def spell_picture(self, size: int) -> str:
        """The text that stands for a chart of this size. It raises if the model can take none."""
        if self.vision is None:
            raise SofttapeError(
                f"This model cannot be shown a chart in process: {self._why_blind} "
                "Choose an image-text model, such as SmolVLM or Qwen3.5, or pass --see text."
            )
        return self.vision.spell(size)

    def slot_ids(self, count: int) -> list[int]:
        """The ids that hold the soft tokens' places: the rarest ordinary tokens.

        The static-tokens control trains the embeddings of these very ids.
        """
        return self._rarest_ids[:count]

    def word_ids(self, word: str) -> tuple[int, ...]:
        """The word's own pieces, as they come in the middle of a sentence.

        It is tokenised after another word, since some tokenizers put a space of their own before
        any text. A piece that is only a space says nothing of the word, and is left out.
        """
        before, both = self._ids("the"), self._ids("the " + self._plain(word))
        pieces = both[shared_length([before, both]) :]
        return tuple(i for i in pieces if self.tokenizer.decode([i]).strip()) or pieces

    def first_id(self, mark: str) -> int | None:
        """The control token that a mark of the chat format starts with, if it starts with one."""
        first = self._ids(mark.strip())[0]
        return first if first in self.tokenizer.added_tokens_decoder else None

    def _encode_by(self, processor: OwnProcessor, prompt: Prompt) -> Tokenised:
        texts, count = [self._plain(prompt.history)], 0
        for part in prompt.parts:
            if isinstance(part, Picture) or (isinstance(part, ReplyStart) and prompt.continues):
                texts.append("")
            elif isinstance(part, ReplyStart):
                texts[-1] += _reply_start(prompt, "")
            elif isinstance(part, SoftSlot):
                texts[-1], count = texts[-1] + SLOT * part.count, part.count
            else:
                texts[-1] += self._plain(part)
        assert prompt.picture is not None
        pixels, (before, after, *reply) = prompt.picture.pixels, texts
        text = processor.render(before, after, self.template, thinks=prompt.thinks)
        if reply:  # The processor's template has closed the user's turn.
            text = _reply_start(prompt, text) + reply[0] + self._bare_space(prompt.answers)
        else:
            text = self._with_lead(text + self._thought(prompt), prompt)
        ids, processed = processor.encode(text, pixels)
        first = ids.index(processor.slot_id) if count else 0
        ids[first : first + count] = self.slot_ids(count)
        return Tokenised(ids, 0, range(first, first + count), pixels, processed)

    def _thought(self, prompt: Prompt) -> str:
        marks = self.template.marks
        if prompt.thought is None or marks is None:
            return ""
        return self._plain(prompt.thought) + marks.closing

    def _with_lead(self, closing: str, prompt: Prompt) -> str:
        lead, is_thinking = reply_lead(prompt.answers), prompt.thinks and prompt.thought is None
        if not lead or is_thinking:
            return closing
        return closing + answer_gap(closing) + lead + self._bare_space(prompt.answers)

    def _bare_space(self, answers: tuple[str, str]) -> str:
        """A space to end the prompt with, if the tokenizer splits it off both answers."""
        firsts = [self._ids(f": {word.strip()}")[len(self._ids(":"))] for word in answers]
        return "" if self.tokenizer.decode(firsts).strip() else " "

    def _tokenise(self, text: str) -> tuple[int, ...]:
        return tuple(self.tokenizer.encode(text, add_special_tokens=False))

    def _plain(self, text: str) -> str:
        """Break up any control token in the text, so that it is tokenised as ordinary text."""
        return self._control_tokens.sub(lambda m: m[0][0] + ZERO_WIDTH_SPACE + m[0][1:], text)

    def _answer_ids(self, answers: tuple[str, str]) -> list[int]:
        before = self._with_lead(self.closing, Prompt("", answers=answers))
        asked = self._ids(before)
        replies = [self._ids(before + answer_gap(before) + word.strip()) for word in answers]
        place = shared_length(replies)
        if any(reply[:place] != asked for reply in replies):
            raise AlikeAnswers(
                f"The model cannot tell {' from '.join(answers)} by the first token."
            )
        return [reply[place] for reply in replies]
