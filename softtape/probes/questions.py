"""Two-answer questions about each fact.

Small models favour one answer and are touchy about wording, so each fact has six questions in each
of two sets, and half of them name the low answer first. Designs are chosen on the design set. The
scored set is only ever scored, and none of its answers is a word that a token is grounded on.
"""

from typing import NamedTuple


class Question(NamedTuple):
    text: str
    high: str
    """The answer when the fact is high, spelt as the model would begin its reply."""
    low: str


def _asked(*entries: tuple[str, str, str]) -> list[Question]:
    return [
        Question(text.format(*[high, low][:: (-1) ** number]), high.title(), low.title())
        for number, (text, high, low) in enumerate(entries)
    ]


_DESIGN = {
    "direction": _asked(
        ("Is the stock {} or {}?", "rising", "falling"),
        ("Did the price go {} or {} in the last half hour?", "up", "down"),
        ("Is the price heading {} or {} now?", "higher", "lower"),
        ("Is the latest move {} or {}?", "positive", "negative"),
        ("Is the price moving {} or {} at the end?", "up", "down"),
        ("Has the price been {} or {} lately?", "rising", "falling"),
    ),
    "volatility": _asked(
        ("Is the market {} or {}?", "volatile", "calm"),
        ("Is trading {} or {}?", "active", "quiet"),
        ("Is the price's volatility {} or {}?", "high", "low"),
        ("Has the price been {} or {} lately?", "rough", "smooth"),
        ("Does the stock look {} or {}?", "risky", "safe"),
        ("Are the price swings {} or {}?", "wide", "narrow"),
    ),
    "day_direction": _asked(
        ("Is the stock {} or {} since the open?", "up", "down"),
        ("Does the day show a {} or a {}?", "gain", "loss"),
        ("Over the whole day, is the price {} or {}?", "rising", "falling"),
        ("Is the price {} or {} than at the start?", "higher", "lower"),
        ("Is the day's return {} or {}?", "positive", "negative"),
        ("Is the price {} or {} its opening price?", "above", "below"),
    ),
    "place": _asked(
        ("Is the price near the day's {} or {}?", "high", "low"),
        ("Is the price at the {} or the {} of its range?", "top", "bottom"),
        ("Is the price {} or {} the middle of its range?", "above", "below"),
        ("Compared with the rest of the day, is the price {} or {}?", "high", "low"),
        ("Does the price end in the {} or {} part of its range?", "upper", "lower"),
        ("Is the stock closer to its {} or its {}?", "top", "bottom"),
    ),
    "range": _asked(
        ("Is today's price range {} or {}?", "wide", "narrow"),
        ("Is the gap between the day's high and low {} or {}?", "big", "tiny"),
        ("Has the day been {} or {}?", "volatile", "calm"),
        ("Is the day's range {} or {} for a stock?", "high", "low"),
        ("Has today's price band been {} or {}?", "loose", "thin"),
        ("Over the whole day, has the price been {} or {}?", "moving", "stuck"),
    ),
}

_SCORED = {
    "direction": _asked(
        ("Is the price {} or {} right now?", "increasing", "decreasing"),
        ("Is the latest move {} or {}?", "upward", "downward"),
        ("In the last half hour, has the price been {} or {}?", "climbing", "dropping"),
        ("Is the stock {} or {} at the moment?", "improving", "declining"),
        ("Lately, has the price been {} or {}?", "growing", "shrinking"),
        ("Did the price just {} or {}?", "increase", "decrease"),
    ),
    "volatility": _asked(
        ("Is the market {} or {}?", "wild", "steady"),
        ("Has the price been {} or {} lately?", "turbulent", "stable"),
        ("Are the price swings {} or {}?", "large", "small"),
        ("Is trading {} or {} now?", "nervous", "relaxed"),
        ("Would you call the last half hour {} or {}?", "stormy", "peaceful"),
        ("Are the stock's moves {} or {}?", "violent", "mild"),
    ),
    "day_direction": _asked(
        ("Did the price {} or {} over the day?", "increase", "decrease"),
        ("Is the day's overall trend {} or {}?", "upward", "downward"),
        ("Is the stock doing {} or {} than at the open?", "better", "worse"),
        ("Since the open, has the price been {} or {}?", "growing", "declining"),
        ("Is the stock {} or {} today?", "winning", "losing"),
        ("From start to end, is the price {} or {}?", "increasing", "decreasing"),
    ),
    "place": _asked(
        ("Is the price near the day's {} or {}?", "maximum", "minimum"),
        ("Is the price now at a {} or in a {}?", "peak", "valley"),
        ("Within today's range, is the price {} or {}?", "elevated", "depressed"),
        ("Is the stock {} or {} compared with the rest of the day?", "expensive", "cheap"),
        ("Is the price closer to today's {} or {}?", "ceiling", "floor"),
        ("Is the last price among the day's {} or {}?", "best", "worst"),
    ),
    "range": _asked(
        ("Is today's price range {} or {}?", "broad", "tight"),
        ("Is the distance from the day's low to its high {} or {}?", "large", "small"),
        ("Has the price covered {} or {} ground today?", "much", "little"),
        ("Is the day's range {} or {}?", "stretched", "compressed"),
        ("Has the day's movement been {} or {}?", "extensive", "limited"),
        ("Are the day's high and low {} or {}?", "distant", "close"),
    ),
}

QUESTIONS = {"design": _DESIGN, "scored": _SCORED}
