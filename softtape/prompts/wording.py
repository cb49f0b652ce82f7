"""What a user's question, template or strategy asks for, as far as its wording shows."""

import re

from softtape.errors import require
from softtape.llm.prompt import FLAT, LONG

LONGEST_STRATEGY = 1000  # characters

_WORD = r"[^\W\d_]+(?:-[^\W\d_]+)*"
_CHOICE = re.compile(rf"{_WORD}(?:, {_WORD})*,? or {_WORD}|{_WORD}(?: ?[/|] ?{_WORD})+")
_CUE = re.compile(r"\b(?:answer|reply|respond|say|word|with|either):? $")
_TRADING_ANSWERS = {"long", "flat", "short", "buy", "sell", "hold", "cash", "wait", "yes", "no"}
_LONGEST_ANSWER = 3  # words, as in "near its low"
_ORDER_WORDS = (
    r"always|never|ever|just|only|please|do|not|don|t|at|all|times?|day|buy|sell|hold|own|trade|"
    r"stay|keep|remain|be|go|long|flat|in|out|of|and|the|stock|market|cash|it|anything|nothing"
)

_STAYING_OUT = (
    r"(?:stay|keep|sit|get|step|be|go|remain) (?:out|away|aside|flat|(?:in|to) cash)(?: of| from)?"
    r"|avoid|skip|sell|exit"
)
_NEGATION = re.compile(
    rf"\b(?:(?P<out>{_STAYING_OUT})|(?P<unless>unless|except (?:when|if|while))"
    r"|(?:^|(?<=, ))(?:do not|don['\u2019]t|never) |(?P<inner>not |never ))"
    r"|(?P<short>n['\u2019]t)",
    re.IGNORECASE,
)
_SECOND_CLAUSE = re.compile(r"[.;:!?] |\b(?:but|only|otherwise|else|then|until|no|without)\b", re.I)
_BUYING = re.compile(r"\b(?:buy|long|hold|own|enter|invest|purchase|trade)\b", re.IGNORECASE)


def without_negation(strategy: str) -> tuple[str, bool]:
    """Return the rule to ask the model about, and whether a negation was taken out of it.

    Small models pass over a negation, and so do the opposite of "Do not buy if it is falling". They
    are asked about "Buy if it is falling" instead, and No is then long. Only a strategy with one
    order and one negation is turned round, since only there is it plain what the negation covers.
    """
    cues = list(_NEGATION.finditer(strategy))
    if len(cues) != 1 or _SECOND_CLAUSE.search(strategy):
        return strategy, False
    (cue,) = cues
    before, after = strategy[: cue.start()], strategy[cue.end() :]
    has_two_conditions = re.search(r"\b(?:and|or)\b|,", strategy, re.IGNORECASE)
    if cue["short"] or (has_two_conditions and (cue["inner"] or cue["unless"])):
        return strategy, False
    if _BUYING.search(before) and before.endswith(", "):  # "Buy rises, never falls"
        return strategy, False
    if cue["out"] and (before.strip()[-1:] not in ("", ",") or after[:1] != " "):
        return strategy, False  # It is no order here, as in "Buy after a sell-off".
    rule = before + ("buy" if cue["out"] else "if" if cue["unless"] else "") + after
    if len(_BUYING.findall(rule)) > 1:
        return strategy, False
    return rule[:1].upper() + rule[1:], True


def two_answers(question: str) -> tuple[str, str] | None:
    """The words on which a question's two sides differ, as in "Is it going up or going down?"."""
    asked = question.lower().partition("?")[0]
    if len(sides := asked.split(" or ")) != 2 or re.search(rf"{_WORD}, {_WORD},?$", sides[0]):
        return None
    first, second = (re.findall(_WORD, side) for side in sides)
    if len(second) > _LONGEST_ANSWER or second == ["not"]:
        return None
    if second[-1:] in (["now"], ["today"]):
        second.pop()
    while first and second and first[-1] == second[-1]:  # "high volatility or low volatility"
        first, second = first[:-1], second[:-1]
    # Any word before the second answer must be an article, or echo the first side.
    is_parallel = set(second[:-1]) <= {*first, "a", "an", "the", "its"}
    return (first[-1], second[-1]) if first and second and is_parallel else None


def other_answers(prompt: str) -> str | None:
    """The choice that a decision's prompt offers in place of Long or Flat, if it offers one."""
    text, others = re.sub(r"[\"'`*“”]", "", prompt.lower()), []
    for choice in _CHOICE.finditer(text):
        words = set(re.findall(_WORD, choice[0])) - {"or"}
        if words & _TRADING_ANSWERS == {LONG.lower(), FLAT.lower()}:
            return None
        if len(words & _TRADING_ANSWERS) > 1 or _CUE.search(text, 0, choice.start()):
            others.append(choice[0])
    return others[-1] if others else None


def require_strategy(strategy: str, offset: float | None) -> None:
    """Refuse a bare order, such as "Always stay out.", which a fitted offset would cancel."""
    require(
        isinstance(strategy, str) and 0 < len(strategy.strip()) <= LONGEST_STRATEGY,
        f"A strategy is a text of 1 to {LONGEST_STRATEGY:,} characters.",
    )
    words = re.findall(r"\w+", strategy.lower())
    require(
        offset is not None or not all(re.fullmatch(_ORDER_WORDS, word) for word in words),
        f"The strategy {strategy!r} names no condition, and its fitted offset would make it long "
        "half of the time. Say when to buy, or pass --offset 0 to play the model's own answers.",
    )
