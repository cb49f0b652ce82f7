"""Reading a server's chat completion as a decision or a note.

Whatever is unclear is a failure. A guess would be scored as though the model had made it.
"""

import math
import re
from typing import Any

import numpy as np

from softtape.llm.prompt import Answer

_THOUGHT = re.compile(r"\A.*</think>|<think>.*\Z", re.DOTALL)
_ANSWER = r"""\W*
    (?: (?:(?:my|the|final)\ )* (?:answer|decision|action|position|choice) (?:\ is)? \W+
      | (?:i\ )? (?:would\ |will\ )? (?:choose|go|stay) \W+
    )?
    (?P<answer>{either})
    (?! \W* (?:or\W+)? (?!(?P=answer)) (?:{either}) \b )  # not the options, repeated
    [*_`"'\])]* (?: \ *(?:\Z|[\n.,;:!(\u2013\u2014]) | \ (?:-\ |because\b) )  # nor "Long-term"
    """
_IMPOSSIBLE = -9999  # what servers send in place of minus infinity


def read_decision(choice: dict[str, Any], answers: tuple[str, str], *, greedy: bool) -> Answer:
    """A logit where both answers have a log-probability, and otherwise the parsed reply."""
    first, second = words = [answer.lower() for answer in answers]
    note = read_note(choice)
    pattern = _ANSWER.format(either="|".join(map(re.escape, words)))
    found = re.match(pattern, (note.text or "").lower(), re.VERBOSE)
    said = found["answer"] if found else None
    # After thinking, the first log-probabilities are the thought's and not the answer's.
    opening, listed = ("", {}) if _has_thought(choice["message"]) else _first_word(choice)
    if said and opening and said != opening and said.startswith(opening) and opening in listed:
        # The tokenizer splits this answer, so its first piece stands for it.
        listed[said] = float(np.logaddexp(listed.pop(opening), listed.get(said, -np.inf)))
    logprobs = {word: listed[word] for word in words if word in listed}
    mass = min(1.0, sum(map(math.exp, logprobs.values()))) if logprobs else None
    if len(logprobs) == 2:
        return Answer(logit=logprobs[first] - logprobs[second], mass=mass, text=note.text)
    if said is None and greedy and logprobs:
        # The other answer fell below every listed token. That gives no logit, but it does say
        # which is the likelier, unless the other is there too, as the first of several pieces.
        ((word, logprob),) = logprobs.items()
        other = second if word == first else first
        if not any(
            piece and other.startswith(piece) and listed[piece] > logprob for piece in listed
        ):
            said = word
    if said is not None:
        return Answer(is_long=said == first, mass=mass, text=note.text)
    failure = note.failure or f"the reply is neither {first} nor {second}"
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


def _first_word(choice: dict[str, Any]) -> tuple[str, dict[str, float]]:
    """The reply's first token after any spaces, quotation marks or asterisks, and the
    log-probabilities of the likeliest tokens in its place, summed over their spellings."""
    match choice:
        case {"logprobs": {"content": list(positions)}}:
            for position in positions:
                match position:
                    case {"token": str(token)} if re.fullmatch(r"[\W_]+", token):
                        continue
                    case {"top_logprobs": list(candidates)}:
                        return str(position.get("token")).strip().lower(), _summed(candidates)
                break
    return "", {}


def _summed(candidates: list[Any]) -> dict[str, float]:
    logprobs: dict[str, float] = {}
    for candidate in candidates:
        match candidate:
            case {"token": str(token), "logprob": int(logprob) | float(logprob)}:
                word = token.strip().lower()
                if _IMPOSSIBLE < logprob < 1:
                    logprobs[word] = float(np.logaddexp(logprobs.get(word, -np.inf), logprob))
    return logprobs
