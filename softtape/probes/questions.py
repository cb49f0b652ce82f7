"""Two-answer questions about each fact.

Small models favour one answer and are touchy about wording, so each fact has six questions in each
of two sets, and half of them name the low answer first. We chose our designs on the design set,
whose answer words also occur in training. The scored set is kept for scoring: each of its answer
words is used once, and occurs neither in training nor among the words that state the facts.
"""

from softtape_adapter.wordings import Question


def _asked(*entries: tuple[str, str, str]) -> list[Question]:
    return [
        Question(text.format(*[high, low][:: (-1) ** number]), high, low)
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
        ("Is the price {} or {} right now?", "ascending", "descending"),
        ("Has the stock been {} or {} in the last half hour?", "strengthening", "weakening"),
        ("Would you say that the price just {} or {}?", "rose", "fell"),
        ("Are the shares {} or {} at the moment?", "soaring", "sinking"),
        ("Is the latest move a {} or a {}?", "climb", "drop"),
        ("Is the quote {} or {} these last minutes?", "lifting", "slipping"),
    ),
    "volatility": _asked(
        ("Has the price been {} or {} lately?", "erratic", "tranquil"),
        ("Does the market feel {} or {}?", "chaotic", "orderly"),
        ("Would you call the last half hour {} or {}?", "restless", "sleepy"),
        ("Are the stock's moves {} or {}?", "intense", "subdued"),
        ("Are prices {} or {} at present?", "unstable", "settled"),
        ("Is the mood of trading {} or {}?", "tense", "serene"),
    ),
    "day_direction": _asked(
        ("Is the stock {} or {} than at the open?", "stronger", "weaker"),
        ("Has the day brought a {} or a {}?", "profit", "deficit"),
        ("Is someone who bought at the open {} or {} now?", "richer", "poorer"),
        ("Is the stock {} or {} for the day?", "ahead", "behind"),
        ("Since this morning, has the price {} or {}?", "risen", "fallen"),
        ("Is the whole day a {} or a {} for the stock?", "success", "failure"),
    ),
    "place": _asked(
        ("Is the price among the day's {} or its {}?", "highest", "lowest"),
        ("Is the price near the {} or the {} of today's range?", "summit", "base"),
        ("Compared with the rest of the day, is the stock {} or {}?", "costly", "inexpensive"),
        ("Is the price closer to the day's {} or its {}?", "roof", "basement"),
        ("Is the last price near the {} or the {} value of the day?", "greatest", "least"),
        ("In today's range, does the price sit at a {} or in a {}?", "crest", "trough"),
    ),
    "range": _asked(
        ("Is today's price range {} or {}?", "vast", "slim"),
        ("Is the distance from the day's low to its high {} or {}?", "huge", "minimal"),
        ("Has the price covered an {} or a {} span today?", "enormous", "slight"),
        ("Is the day's band of prices {} or {}?", "expansive", "confined"),
        ("Is the spread of today's prices {} or {}?", "extended", "restricted"),
        ("Is the width of the day's range {} or {}?", "great", "modest"),
    ),
}

QUESTIONS = {"design": _DESIGN, "scored": _SCORED}
