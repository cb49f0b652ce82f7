"""The questions and the strategies that a channel is trained on. No torch here.

None of them is ever scored: the reading test and the benchmark of strategies have their own.
"""

from typing import NamedTuple, TypeVar

import numpy as np

T = TypeVar("T")

# For each fact, the questions that offer two answers, and pairs of answers for high and for low.
_QUESTIONS: dict[str, tuple[list[str], str]] = {
    "direction": (
        ["Is the price {} or {}?", "Lately, is the price {} or {}?", "Is the last move {} or {}?"],
        "rising/falling up/down higher/lower increasing/decreasing upward/downward "
        "climbing/dropping improving/declining growing/shrinking gaining/losing positive/negative "
        "strong/weak advancing/retreating",
    ),
    "volatility": (
        ["Is the market {} or {}?", "Is trading {} or {} now?", "Are the price swings {} or {}?"],
        "volatile/calm active/quiet wild/steady turbulent/stable large/small nervous/relaxed "
        "stormy/peaceful violent/mild rough/smooth risky/safe fast/slow sharp/gentle",
    ),
    "place": (
        [
            "Is the price near the day's {} or its {}?",
            "Within today's range, is the price {} or {}?",
            "Where does the price stand in its range: {} or {}?",
        ],
        "high/low top/bottom maximum/minimum peak/valley ceiling/floor upper/lower "
        "expensive/cheap elevated/depressed above/below best/worst",
    ),
    "day_direction": (
        [
            "Since the open, is the stock {} or {}?",
            "Over the whole day, is the price {} or {}?",
            "Is today's return {} or {}?",
        ],
        "up/down gain/loss positive/negative higher/lower better/worse winning/losing "
        "increasing/decreasing rising/falling good/bad",
    ),
    "range": (
        ["Is today's price range {} or {}?", "Is the gap from the day's low to its high {} or {}?"],
        "wide/narrow broad/tight large/small big/tiny stretched/compressed extensive/limited "
        "long/short",
    ),
}

# For each fact, clauses that say that it is high, each with its opposite.
_CONDITIONS = {
    "direction": """
        the price is rising / the price is falling
        the stock has been going up / the stock has been going down
        the price has just moved higher / the price has just moved lower
        the last move was upward / the last move was downward
        the stock is gaining / the stock is losing ground
        there is an uptrend / there is a downtrend
        there has been a rise / there has been a decline
        the price is increasing / the price is decreasing
        it rises / it falls
        it has risen / it has fallen
        the trend is up / the trend is down
        momentum is positive / momentum is negative
        the market looks strong / the market looks weak
        prices soar / prices plunge
        the market is bullish / the market is bearish
        shares are improving / shares are sinking
        you see a rebound / you see a slump
        recent returns are good / recent returns are bad
        the stock rallies / the stock sells off
        there is a surge / there is a dip
        it has just jumped / it has just dropped
        prices are climbing / prices are sliding
        the stock strengthens / the stock weakens
        you see a run-up / you see a pullback
        it is shooting up / it is crashing
        the shares advance / the shares retreat
        buyers are in control / sellers are in control
        the price heads north / the price heads south
        the latest ticks are green / the latest ticks are red
        it is picking up / it is tumbling
        the stock is on the way up / the stock is on the way down
        it has appreciated lately / it has depreciated lately""",
    "volatility": """
        the market is volatile / the market is calm
        trading is active / trading is quiet
        the price swings are large / the price swings are small
        the market is turbulent / the market is stable
        volatility is high / volatility is low
        the price is moving wildly / the price is steady
        conditions are rough / conditions are smooth
        it is risky / it is safe
        prices fluctuate sharply / prices hold still
        the action is fast / the action is slow
        there is a lot of movement / there is little movement
        traders are agitated / traders are relaxed
        the session is noisy / the session is boring
        trading is choppy / trading is orderly
        the market is hectic / the market is sleepy
        things are chaotic / things are peaceful
        the tape is frantic / the tape is dull
        the market is nervous / the market is tranquil
        prices are erratic / prices are settled
        it is stormy / it is serene
        prices swing around a lot / prices barely move
        the market is exciting / the market is uneventful
        there are big moves / there are tiny moves
        the stock is jumpy / the stock is placid
        the market is lively / the market is subdued
        conditions are unstable / conditions are gentle
        there is turmoil / there is a lull""",
    "place": """
        the price is near the day's high / the price is near the day's low
        the stock is at the top of its range / the stock is at the bottom of its range
        the stock is expensive for today / the stock is cheap for today
        it makes new highs / it makes new lows
        the price is at its maximum / the price is at its minimum
        it trades at the session's peak / it trades at the session's trough
        it breaks out above its range / it breaks down below its range
        the price is the highest so far today / the price is the lowest so far today
        it is close to the ceiling / it is close to the floor""",
    "day_direction": """
        the stock is up on the day / the stock is down on the day
        the day shows a gain / the day shows a loss
        it is above its opening price / it is below its opening price
        today has been a good day / today has been a bad day
        it is one of today's winners / it is one of today's losers
        it has gained since the open / it has lost since the open
        it is in the green for the session / it is in the red for the session
        it is higher than this morning / it is lower than this morning""",
    "range": """
        the day's range is wide / the day's range is narrow
        today's trading band is broad / today's trading band is tight""",
}
_CLAUSES = {
    fact: [tuple(line.strip().split(" / ")) for line in lines.strip().splitlines()]
    for fact, lines in _CONDITIONS.items()
}
_PLAIN = [
    "Buy when {}.",
    "Go long if {}.",
    "Hold the stock only while {}.",
    "If {}, buy.",
    "Be in the market whenever {}.",
    "You are a trader who buys when {}.",
    "Buy if {}, and otherwise wait.",
    "When {}, open a trade.",
    "My strategy is to buy as long as {}.",
    "You are a patient investor. You like it when {}.",
    "Wait until {}, and then buy shares.",
    "The signal to enter is that {}.",
]
_NEGATED = ["Do not buy if {}.", "Stay out when {}.", "Buy unless {}.", "Never buy when {}."]
_BOTH = ["Buy when {} and {}.", "Go long only if {}, and also {}.", "If {}, buy, provided that {}."]
_NEGATED_SHARE, _BOTH_SHARE = 0.1, 0.15


class Question(NamedTuple):
    """A question that offers two answers. Answers in lower case are scored as whole words."""

    text: str
    high: str
    """The answer when the fact is high."""
    low: str


class Instruction(NamedTuple):
    """A strategy in English, and its exact rule: long while each named fact is on its side."""

    text: str
    sides: dict[str, int]  # 1 for high, and -1 for low


def in_one_word(question: str) -> str:
    return f"{question} Answer with one word."


def draw_question(rng: np.random.Generator) -> tuple[str, Question]:
    """A fact, and a question about it that names its two answers in either order."""
    fact = _one_of([*_QUESTIONS, "direction", "direction", "volatility"], rng)  # as users ask
    answers = _one_of(_QUESTIONS[fact][1].split(), rng).split("/")
    named = answers if rng.random() < 0.5 else answers[::-1]
    return fact, Question(_one_of(_QUESTIONS[fact][0], rng).format(*named), *answers)


def draw_instruction(rng: np.random.Generator) -> Instruction:
    """A strategy on one fact, on its negation, or on two facts."""
    fact = _one_of([name for name, pairs in _CLAUSES.items() for _ in pairs], rng)
    (clause, side), kind = _draw_clause(fact, rng), rng.random()
    if kind < _NEGATED_SHARE:
        return Instruction(_one_of(_NEGATED, rng).format(clause), {fact: -side})
    if kind > _NEGATED_SHARE + _BOTH_SHARE:
        return Instruction(_one_of(_PLAIN, rng).format(clause), {fact: side})
    # The second fact is of the other kind, since two of one kind seldom take opposite sides.
    other = "direction" if fact in ("volatility", "range") else "volatility"
    also, other_side = _draw_clause(other, rng)
    clauses = [clause, also][:: _one_of([1, -1], rng)]
    return Instruction(_one_of(_BOTH, rng).format(*clauses), {fact: side, other: other_side})


def _draw_clause(fact: str, rng: np.random.Generator) -> tuple[str, int]:
    high, low = _one_of(_CLAUSES[fact], rng)
    return _one_of([(high, 1), (low, -1)], rng)


def _one_of(options: list[T], rng: np.random.Generator) -> T:
    return options[rng.integers(len(options))]
