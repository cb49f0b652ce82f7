"""Reading a server's chat completion as a decision or a note, apart from any thought."""

import math
import re
from typing import Any

import numpy as np

from softtape.llm.prompt import Answer
from softtape.llm.served.parsing import parse_answer
from softtape.llm.thoughts import THOUGHT_MARKS

ONLY_THOUGHT = "the model only thought; give it room with --think_tokens"

_OPENING = re.compile("|".join(re.escape(marks.opening.strip()) for marks in THOUGHT_MARKS))
_CLOSING = re.compile("|".join(re.escape(marks.closing.strip()) for marks in THOUGHT_MARKS))
_IMPOSSIBLE = -9999  # what servers send in place of minus infinity
# Below this the model is about to say something else, so how the two answers rank means nothing.
_LEAST_MASS = 1e-4


class Completion:
    """A server's reply to one request.

    Args:
        body: The server's JSON.
        opens_in_thought: The prompt ended within a thought, so no text before its close is a reply.

    Attributes:
        thought: What the model thought, where the server shows it.
        text: The rest.
        has_thought: Whether it thought at all, seen or unseen.
        began_in_thought: Whether it closes a thought that it did not open.
    """

    def __init__(self, body: dict[str, Any], *, opens_in_thought: bool = False) -> None:
        self.body, self._choice = body, body["choices"][0]
        message = self._choice["message"]
        content = _storable(message.get("content"))
        *closed, rest = _CLOSING.split(content)
        self.began_in_thought = bool(closed) and not _OPENING.search(closed[0])
        text, *unclosed = ("", rest) if opens_in_thought and not closed else _OPENING.split(rest)
        apart = _storable(message.get("reasoning_content") or message.get("reasoning"))
        self._shows_thought = bool(apart or closed or unclosed)
        self.thought = _OPENING.sub("", "".join([apart, *closed, *unclosed])).strip() or None
        self.text: str = text.strip()
        self.has_thought = self._shows_thought or _hidden_thought_tokens(body.get("usage")) > 0

    @property
    def was_cut_off(self) -> bool:
        return self._choice.get("finish_reason") == "length"

    @property
    def prompt_tokens(self) -> int | None:
        return (self.body.get("usage") or {}).get("prompt_tokens")

    @property
    def positions(self) -> list[dict[str, Any]]:
        """Each token that was written, with the likeliest tokens in its place."""
        match self._choice:
            case {"logprobs": {"content": list(positions)}}:
                return [position for position in positions if isinstance(position, dict)]
        return []

    def note(self) -> Answer:
        if self.text:
            return Answer(text=self.text, thought=self.thought)
        failure = ONLY_THOUGHT if self.has_thought else "the reply is empty"
        return Answer(failure=failure, thought=self.thought)

    def decision(self, answers: tuple[str, str], *, greedy: bool) -> Answer:
        """A logit where both answers have a log-probability, and otherwise the parsed reply."""
        first, second = words = [answer.lower() for answer in answers]
        said = parse_answer(self.text, words)
        opening, listed = self._first_word()
        if said and opening and said != opening and said.startswith(opening) and opening in listed:
            # The tokenizer splits this answer, so its first piece stands for it.
            listed[said] = float(np.logaddexp(listed.pop(opening), listed.get(said, -np.inf)))
        logprobs = {word: listed[word] for word in words if word in listed}
        mass = min(1.0, sum(map(math.exp, logprobs.values()))) if logprobs else None
        found: dict[str, Any] = {"mass": mass, "text": self.text or None, "thought": self.thought}
        if mass is not None and mass < _LEAST_MASS:
            logprobs = {}
        if len(logprobs) == 2:
            return Answer(logit=logprobs[first] - logprobs[second], **found)
        if said is None and greedy and logprobs:
            # The other answer fell below every listed token. That gives no logit, but it does say
            # which is the likelier, unless the other is there too, as the first of several pieces.
            ((word, logprob),) = logprobs.items()
            other = second if word == first else first
            if not any(p and other.startswith(p) and listed[p] > logprob for p in listed):
                said = word
        if said is not None:
            return Answer(is_long=said == first, **found)
        failure = self.note().failure or f"the reply is neither {first} nor {second}"
        if self.has_thought and self.was_cut_off:
            failure = ONLY_THOUGHT
        return Answer(failure=failure, **found)

    def _first_word(self) -> tuple[str, dict[str, float]]:
        """The first token after any thought, spaces, quotation marks or asterisks, and the
        log-probabilities of the likeliest tokens in its place, summed over their spellings."""
        positions = self.positions
        tokens = [str(position.get("token") or "") for position in positions]
        ends = [found.end() for found in _CLOSING.finditer("".join(tokens))]
        if self._shows_thought and not ends:
            return "", {}  # They may be the thought's, and not the answer's.
        unread = ends[-1] if ends else 0
        for token, position in zip(tokens, positions, strict=True):
            if unread > 0 or re.fullmatch(r"[\W_]+", token):
                unread -= len(token)
            else:
                return token.strip().lower(), summed_logprobs(position)
        return "", {}


def summed_logprobs(position: dict[str, Any]) -> dict[str, float]:
    """Those of the tokens listed at one position, each summed over its cases and spaces."""
    logprobs: dict[str, float] = {}
    candidates = position.get("top_logprobs")
    for candidate in candidates if isinstance(candidates, list) else ():
        match candidate:
            case {"token": str(token), "logprob": int(logprob) | float(logprob)}:
                word = token.strip().lower()
                if _IMPOSSIBLE < logprob < 1:
                    logprobs[word] = float(np.logaddexp(logprobs.get(word, -np.inf), logprob))
    return logprobs


def _hidden_thought_tokens(usage: object) -> int:
    match usage:
        case {"completion_tokens_details": {"reasoning_tokens": int(count)}} if count:
            return count
        case {"total_tokens": int(total), "prompt_tokens": int(read), "completion_tokens": int(n)}:
            return total - read - n  # Gemini counts its thought in the total alone.
    return 0


def _storable(text: object) -> str:
    # JSON can carry half of a surrogate pair, which no file of ours could store.
    return text.encode(errors="replace").decode() if isinstance(text, str) else ""
