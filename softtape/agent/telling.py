"""Plain words in place of soft tokens: two controls that show what the tokens add."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from softtape_adapter.facts import Fact

if TYPE_CHECKING:
    from softtape.channel.channel import Channel

_WORDS_OF_A_TOKEN = 3

Teller = Callable[[np.ndarray], list[str]]
"""From prices, (stock_day, minute, 4), to the words for each stock-day."""


def top_words(channel: "Channel") -> Teller:
    """Each token's heaviest words, in order."""
    follow, words = channel.encoder.follower(), np.array(channel.words)

    def tell(prices: np.ndarray) -> list[str]:
        weights = channel.weights_for(follow(prices))
        heaviest = weights.argsort(descending=True)[..., :_WORDS_OF_A_TOKEN].cpu().numpy()
        return [", ".join(" ".join(token) for token in day) for day in words[heaviest]]

    return tell


def exact_facts(facts: Mapping[str, Fact], scales: Mapping[str, Sequence[float]]) -> Teller:
    """Each fact's first high or low word, with "very" beyond one standard deviation."""

    def said(fact: Fact, score: float) -> str:
        return "very " * (abs(score) > 1) + (fact.high if score > 0 else fact.low)[0]

    def tell(prices: np.ndarray) -> list[str]:
        scores = [(fact.of(prices) - scales[n][0]) / scales[n][1] for n, fact in facts.items()]
        return [", ".join(map(said, facts.values(), day)) for day in np.transpose(scores).tolist()]

    return tell
