"""Prompts as token ids, in the model's own chat format."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

import numpy as np

from softtape.errors import AlikeAnswers, SofttapeError
from softtape.llm.local.vision import Vision
from softtape.llm.prompt import FLAT, LONG, ZERO_WIDTH_SPACE, Picture, Prompt, SoftSlot

_MARK = "SOFTTAPEMARK"


@dataclass(frozen=True)
class Tokenised:
    ids: list[int]
    history: int  # leading ids that the stock-day's later prompts repeat
    slot: range  # where the soft tokens go
    picture: np.ndarray | None


def shared_length(sequences: Sequence[Sequence[int]]) -> int:
    """How many leading ids all the sequences have in common."""
    shortest = min(map(len, sequences))
    ids = np.array([sequence[:shortest] for sequence in sequences])
    differ = (ids != ids[0]).any(axis=0)
    return int(differ.argmax()) if differ.any() else shortest


class ChatFormat:
    def __init__(self, tokenizer: Any, vision: Vision | None) -> None:
        self.tokenizer = tokenizer
        self.vision = vision
        self.opening, _, self.closing = self._render(_MARK).partition(_MARK)
        added = [re.escape(token) for token in tokenizer.get_added_vocab() if token[1:].strip()]
        self._control_tokens = re.compile("|".join(added) or r"\A(?!)")
        # Every channel prompt has the same text, and a history is tokenised once for each use.
        self._ids = lru_cache(maxsize=1024)(self._tokenise)
        special = set(tokenizer.added_tokens_decoder)
        self._rarest_ids = [i for i in reversed(range(tokenizer.vocab_size)) if i not in special]
        self.ids_of_answers = cache(self._answer_ids)
        self.answer_ids = self.ids_of_answers((LONG, FLAT))

    def encode(self, prompt: Prompt) -> Tokenised:
        text = self.opening + self._plain(prompt.history)
        history = self._ids(text)
        ids: list[int] = []
        slot, picture = range(0), None
        for part in prompt.parts:
            if isinstance(part, SoftSlot):
                ids += self._ids(text)
                text, slot = "", range(len(ids), len(ids) + part.count)
                ids += self.slot_ids(part.count)
            elif isinstance(part, Picture):
                picture = part.pixels
                text += self.spell_picture(len(picture))
            else:
                text += self._plain(part)
        ids += self._ids(text + self.closing)
        # The history's last token may have merged with what follows it.
        return Tokenised(ids, shared_length([history, ids]), slot, picture)

    def spell_picture(self, size: int) -> str:
        if self.vision is None:
            raise SofttapeError(
                "This model cannot be shown a chart in process. Use an Idefics3 model such as "
                "SmolVLM, or Qwen3.5; put another behind --server.url; or pass --see text."
            )
        return self.vision.spell(self.vision.token_count(size))

    def slot_ids(self, count: int) -> list[int]:
        """Stand-ins for soft tokens: the rarest ordinary tokens, which static tokens retrain."""
        return self._rarest_ids[:count]

    def word_ids(self, word: str) -> tuple[int, ...]:
        """The word's pieces as they come in the middle of a sentence."""
        return self._ids(" " + self._plain(word))

    def _tokenise(self, text: str) -> tuple[int, ...]:
        return tuple(self.tokenizer.encode(text, add_special_tokens=False))

    def _plain(self, text: str) -> str:
        return self._control_tokens.sub(lambda m: m[0][0] + ZERO_WIDTH_SPACE + m[0][1:], text)

    def _render(self, question: str) -> str:
        if not self.tokenizer.chat_template:
            return f"{self.tokenizer.bos_token or ''}{question}\nAnswer:"
        content = question if self.vision is None else [{"type": "text", "text": question}]
        return self.tokenizer.apply_chat_template(
            [{"role": "user", "content": content}],
            tokenize=False,
            add_generation_prompt=True,
            enable_thinking=False,
        )

    def _answer_ids(self, answers: tuple[str, str]) -> list[int]:
        """Each answer's first token: after "Assistant:" it has a space, after a newline none."""
        gap = "" if self.closing[-1:].isspace() or self.closing.endswith(">") else " "
        asked = self._ids(self.closing)
        replies = [self._ids(self.closing + gap + word) for word in answers]
        place = shared_length(replies)
        if any(reply[:place] != asked for reply in replies):
            raise AlikeAnswers(
                f"The model cannot tell {' from '.join(answers)} by the first token."
            )
        return [reply[place] for reply in replies]
