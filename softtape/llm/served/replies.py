"""Reading a server's chat completion as a decision or a note.

Whatever is unclear is a failure. A guess would be scored as though the model had made it.
"""

import math
import re
from typing import Any

import numpy as np

from softtape.llm.prompt import FLAT, LONG, Answer

_LONG, _FLAT = LONG.lower(), FLAT.lower()
_THOUGHT = re.compile(r"\A.*</think>|<think>.*\Z", re.DOTALL)
_ANSWER = re.compile(
    rf"""\W*
    (?: (?:(?:my|the|final)\ )* (?:answer|decision|action|position|choice) (?:\ is)? \W+
      | (?:i\ )? (?:would\ |will\ )? (?:choose|go|stay) \W+
    )?
    (?P<answer>{_LONG}|{_FLAT})
    (?! \W* (?:or\W+)? (?!(?P=answer)) (?:{_LONG}|{_FLAT}) \b )  # not the options, repeated
    [*_`"'\])]* (?: \ *(?:\Z|[\n.,;:!(\u2013\u2014]) | \ (?:-\ |because\b) )  # nor "Long-term"
    """,
    re.VERBOSE,
)
_IMPOSSIBLE = -9999  # what servers send in place of minus infinity


def read_decision(choice: dict[str, Any], *, greedy: bool) -> Answer:
    """A logit where both answers have a log-probability, and otherwise the parsed reply."""
    note = read_note(choice)
    # After thinking, the first log-probabilities are the thought's and not the answer's.
    logprobs = {} if _has_thought(choice["message"]) else _answer_logprobs(choice)
    mass = min(1.0, sum(map(math.exp, logprobs.values()))) if logprobs else None
    if len(logprobs) == 2:
        return Answer(logit=logprobs[_LONG] - logprobs[_FLAT], mass=mass, text=note.text)
    if found := _ANSWER.match((note.text or "").lower()):
        return Answer(is_long=found["answer"] == _LONG, mass=mass, text=note.text)
    if greedy and logprobs:
        # The other answer fell below every listed token. That gives no logit, but it does say
        # which is the likelier, and that is all that a model in process would be asked.
        return Answer(is_long=_LONG in logprobs, mass=mass, text=note.text)
    failure = note.failure or "the reply is neither long nor flat"
    return Answer(failure=failure, mass=mass, text=note.text)


def read_note(choice: dict[str, Any]) -> Answer:
    """The reply without any thinking."""
    message = choice["message"]
    if text := _THOUGHT.sub("", _content(message)).strip():
        return Answer(text=text)
    if _has_thought(message):
        return Answer(failure="the model only thought; turn thinking off with --server.extra_body")
    return Answer(failure="the reply is empty")


def _content(message: dict[str, Any]) -> str:
    content = message.get("content")
    # JSON can carry half of a surrogate pair, which no file of ours could store.
    return content.encode(errors="replace").decode() if isinstance(content, str) else ""


def _has_thought(message: dict[str, Any]) -> bool:
    apart = message.get("reasoning_content") or message.get("reasoning")
    return bool(apart or _THOUGHT.search(_content(message)))


def _answer_logprobs(choice: dict[str, Any]) -> dict[str, float]:
    """Each answer that is listed where the reply's first word starts, summed over its spellings."""
    logprobs: dict[str, float] = {}
    for candidate in _first_word_candidates(choice):
        match candidate:
            case {"token": str(token), "logprob": int(logprob) | float(logprob)}:
                word = token.strip().lower()
                if word in (_LONG, _FLAT) and _IMPOSSIBLE < logprob < 1:
                    logprobs[word] = float(np.logaddexp(logprobs.get(word, -np.inf), logprob))
    return logprobs


def _first_word_candidates(choice: dict[str, Any]) -> list[Any]:
    """The likeliest tokens after any opening spaces, quotation marks or asterisks."""
    match choice:
        case {"logprobs": {"content": list(positions)}}:
            for position in positions:
                match position:
                    case {"token": str(token)} if re.fullmatch(r"[\W_]+", token):
                        continue
                    case {"top_logprobs": list(candidates)}:
                        return candidates
                break
    return []
