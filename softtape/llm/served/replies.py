"""Reading a server's chat completion as a decision or a note, apart from any thought."""

import json
import math
import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np

from softtape.llm.prompt import THOUGHT_MARKS, Answer

ONLY_THOUGHT = "the model only thought; give it room with --think_tokens"

_OPENING = re.compile("|".join(re.escape(marks.opening.strip()) for marks in THOUGHT_MARKS))
_CLOSING = re.compile("|".join(re.escape(marks.closing.strip()) for marks in THOUGHT_MARKS))
_IMPOSSIBLE = -9999  # what servers send in place of minus infinity
# If the two answers hold less probability than this, the model is about to say something else, and
# their order means nothing.
_LEAST_MASS = 1e-4

# What `parse_answer` looks for around an answer.
_LABEL = r"(?:answer|decision|action|position|choice|signal|recommendation)"
_FENCE = re.compile(r"```(?:\w*[ \t]*\n|json)?(.*?)(?:```|\Z)", re.DOTALL)
_DECOR = r"""[\s*_`"'\u2018\u2019\u201c\u201d\u300c\u300d\[\]()#]*"""
_LEAD = rf"""(?:
    (?:(?:my|the|final)\ )* {_LABEL} (?:\ is\b {_DECOR} :? | {_DECOR} [:=\-\u2013\u2014] )
    | (?:i\ |i'll\ |i'd\ )? (?:would\ |will\ )? (?:choose|go|stay) \b :?
)"""
# After the answer: a new sentence, or else its reason.
_SENTENCE = re.compile(r"[*_`\])]* *[.!\n](?!\.)(.*)", re.DOTALL)
_REASON = re.compile(
    r"[*_`\])]*(?:,? (?:because|since|given|due to) |, ?as | - |\s*[(\u2013\u2014] ?)([^\W\d].*)",
    re.DOTALL,
)
_SECOND_THOUGHTS = re.compile(
    r"\b(?:but|however|though|although|yet|wait|actually|instead|rather|correction|disagree\w*|"
    r"wrong|mistake\w*|scratch|second thought)\b"
)
_QUOTES_OTHERS = re.compile(
    r"\b(?:says?|said|saying|writes?|wrote|according|analysts?|consensus|others|previous\w*|"
    r"earlier|example)\b"
)


class Completion:
    """A server's reply to one request.

    Args:
        body: The server's JSON.
        opens_in_thought: The prompt ended within a thought, so no text before its close is a reply.

    Attributes:
        thought: What the model thought, where the server shows it.
        text: The reply without the thought.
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
            # Only one answer is listed. That gives no logit, but this answer is the likelier,
            # unless the other answer has several tokens and its first is listed higher.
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
            return "", {}  # The listed tokens may be the thought's, and not the answer's.
        unread = ends[-1] if ends else 0
        for token, position in zip(tokens, positions, strict=True):
            if unread > 0 or re.fullmatch(r"[\W_]+", token):
                unread -= len(token)
            else:
                return token.strip().lower(), summed_logprobs(position)
        return "", {}


def summed_logprobs(position: dict[str, Any]) -> dict[str, float]:
    """Each word's log-probability at one position, summed over its cases and leading spaces."""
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


def parse_answer(text: str, answers: Sequence[str]) -> str | None:
    """The one of the lower-case `answers` that `text` clearly gives as the model's own.

    An unclear reply gives None. A guess would be scored as though the model had made it, and a
    reply may well be cut off before the words that reverse it.
    """
    # NFKC turns full-width letters and punctuation into the usual ones, but for two marks.
    text = unicodedata.normalize("NFKC", text).replace("\u3002", ".").replace("\u3001", ",")
    text = text.lower().strip()
    if fence := _FENCE.search(text):
        found, around = parse_answer(fence[1], answers), text[: fence.start()] + text[fence.end() :]
        return found if found and _leaves_standing(around, found, answers) else None
    if text.startswith("{"):
        return _from_json(text, answers)
    return _from_conclusion(text, answers) or _from_opening(text, answers)


def _from_json(text: str, answers: Sequence[str]) -> str | None:
    """Every field that could hold the decision must hold the same. Nested objects are not read."""
    try:
        pairs: Any = json.loads(text, object_pairs_hook=tuple)
    except (ValueError, RecursionError):
        return None
    found = {
        parse_answer(value, answers) if isinstance(value, str) else None
        for key, value in pairs
        if re.fullmatch(rf"(?:(?:my|final|trading|trade)[ _]?)?{_LABEL}", key)
    }
    return found.pop() if len(found) == 1 else None


def _from_conclusion(text: str, answers: Sequence[str]) -> str | None:
    """A last sentence that the model marks as its own, such as "My decision: Flat"."""
    found = re.search(
        rf"""(?: [.!?]\s | \n ) [\s*_#]* (?P<own>(?:(?:my|final)\ )+)? {_LABEL} [*_]* (?:\ is|:)+
        {_DECOR} (?P<answer>{_either(answers)}) [*_`.!\s]* \Z""",
        text,
        re.VERBOSE,
    )
    if found is None:
        return None
    before = text[: found.start()]
    if before.rstrip().endswith(":") or before.count('"') % 2:
        return None  # It lies within a quotation.
    is_own = found["own"] or _leaves_standing(before, found["answer"], answers)
    return found["answer"] if is_own else None


def _from_opening(text: str, answers: Sequence[str]) -> str | None:
    found = re.match(
        rf"(?:-\ )? {_DECOR} {_LEAD}? {_DECOR} (?P<answer>{_either(answers)}) (?P<rest>.*)",
        text,
        re.VERBOSE | re.DOTALL,
    )
    if found is None:
        return None
    answer, rest = found["answer"], found["rest"]
    if re.fullmatch(rf"{_DECOR}[.!]?{_DECOR}(?:\(\d+(?:\.\d+)?% confiden\w+\)\.?)?", rest):
        return answer
    if re.search("[\"'\u2018\u201c\u300c]", text[: found.start("answer")]):
        return None  # It quotes the word, and then goes on.
    if reason := _REASON.fullmatch(rest):
        # A reason may well name the other answer, as in "Flat, as long is risky".
        first, *later = re.split(r"[.!?;:\n,]", reason[1])
        is_argued = re.match(r"\W*(?:because|since|given|due|as) ", rest)
        first = re.sub(_either(answers), "", first) if is_argued else first
        return answer if _leaves_standing(" ".join([first, *later]), answer, answers) else None
    sentence = _SENTENCE.fullmatch(rest)
    return answer if sentence and _leaves_standing(sentence[1], answer, answers) else None


def _leaves_standing(words: str, answer: str, answers: Sequence[str]) -> bool:
    """Whether these further words neither name the other answer, nor doubt or disown this one."""
    others = _either([other for other in answers if other != answer])
    return not (
        re.search(rf"\b(?:{others})\b(?!-)", words)
        or (answer == "long" and re.search(r"\bstay(?:ing)? out\b", words))
        or re.search(r"\A\W*(?:no|not|nope|never)\b", words)
        or _SECOND_THOUGHTS.search(words)
        or _QUOTES_OTHERS.search(words)
    )


def _either(answers: Sequence[str]) -> str:
    return "|".join(map(re.escape, sorted(answers, key=len, reverse=True)))
