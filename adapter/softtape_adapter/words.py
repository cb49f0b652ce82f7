"""The words that soft tokens are made of, in opposites, so that their even mix leans nowhere."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from softtape.errors import require
from softtape.io.files import read_text

OPPOSITES = (
    # Direction
    ("up", "down"), ("rising", "falling"), ("higher", "lower"), ("gain", "loss"),
    ("advance", "decline"), ("climb", "slide"), ("rally", "slump"), ("surge", "plunge"),
    ("jump", "drop"), ("soaring", "sinking"), ("increase", "decrease"), ("positive", "negative"),
    # Place
    ("high", "low"), ("above", "below"), ("top", "bottom"), ("peak", "trough"),
    ("ceiling", "floor"), ("resistance", "support"), ("expensive", "cheap"),
    ("premium", "discount"), ("overbought", "oversold"), ("breakout", "breakdown"),
    # Strength
    ("strong", "weak"), ("fast", "slow"), ("accelerating", "fading"), ("sharp", "gentle"),
    ("trend", "range"), ("momentum", "reversal"), ("recovery", "setback"), ("boom", "bust"),
    # Volatility
    ("volatile", "calm"), ("wide", "narrow"), ("choppy", "smooth"), ("active", "quiet"),
    ("expanding", "contracting"), ("risky", "safe"),
    # Sentiment and action
    ("bullish", "bearish"), ("optimistic", "pessimistic"), ("confident", "doubtful"),
    ("greed", "fear"), ("good", "bad"), ("demand", "supply"), ("buy", "sell"), ("enter", "exit"),
    ("hold", "avoid"), ("early", "late"),
)  # fmt: skip

MARKET_WORDS = tuple(word for pair in OPPOSITES for word in pair)

# Those that state no fact about the day's prices.
STANCE_WORDS = (
    *("strong", "weak", "fast", "slow", "accelerating", "fading", "sharp", "gentle"),
    *MARKET_WORDS[MARKET_WORDS.index("bullish") :],
)


def read_words(source: str | Path | Sequence[str] | None, encoding: str | None = None) -> list[str]:
    """A user's words, as a list or a file with one on each line, or else the market words."""
    if source is None:
        return list(MARKET_WORDS)
    if isinstance(source, str | Path):
        name, lines = str(source), read_text(Path(source), "word list", encoding).splitlines()
    else:
        name, lines = "finetune.words", list(source)
    require(all(isinstance(line, str) for line in lines), f"{name} must hold only text.")
    words = [line.strip() for line in lines if line.strip()]
    require(len(set(words)) == len(words) >= 2, f"{name} must hold two or more words, each once.")
    return words


def heaviest_words(
    word_weights: Iterable[Sequence[float]], words: Sequence[str], count: int = 5
) -> list[dict[str, float]]:
    """For each token, its heaviest words with their weights, the heaviest first."""
    pairs = (zip(words, weights, strict=True) for weights in word_weights)
    return [dict(sorted(token, key=lambda pair: -pair[1])[:count]) for token in pairs]
