"""The words that soft tokens are made of, in opposites, so that their even mix leans nowhere."""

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
