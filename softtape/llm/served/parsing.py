"""Which of two answers a reply's text gives.

Whatever is unclear is neither. A guess would be scored as though the model had made it, and a reply
may well be cut off before the words that turn it round.
"""

import json
import re
import unicodedata
from collections.abc import Sequence
from typing import Any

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


def parse_answer(text: str, answers: Sequence[str]) -> str | None:
    """The one of the lower-case `answers` that `text` clearly gives as the model's own."""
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
