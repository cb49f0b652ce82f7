"""Find a stock's symbol in the name of its sheet, file or folder, and warn of lookalikes."""

import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path

from softtape.errors import warn
from softtape.io.tables.sources import SUFFIXES

_SUFFIXES = re.compile("(" + "|".join(map(re.escape, (*SUFFIXES, ".last"))) + ")+$", re.I)
_DATES = re.compile(r"(?<![\d.])(\d{4}-\d\d(-\d\d)?|\d{8,}|20[1-3]\d(0[1-9]|1[0-2]))(?![\d.])")
_EXCHANGES = "nasdaq|nyse|amex|arca|bats|dly|sse|szse|hkex|lse|nse|xetr|tse|moex"
_NOT_A_SYMBOL = re.compile(
    r"\d*-?(m|mins?|minutes?|t|d|y|years?|months?|分钟)\d*|\d{1,3}|(19[89]|20[0-3])\d|q[1-4]"
    r"|(part|chunk)-?\d*|ohlcv?(-1m)?|intraday|history|historical|data|bars?|candles?|prices?"
    r"|quotes?|trades?|stocks?|export|sample|full|raw|(un)?adj\w*|aggs|symbol|ticker|date"
    f"|{_EXCHANGES}",
    re.I,
)
_CAPITALS = re.compile(r"(?<![A-Za-z\d])(?!OHLC|NYSE|AMEX|ARCA)[A-Z]{2,4}(?![A-Za-z\d])")
_TICKER = re.compile(r"[A-Z]{1,5}([.-][A-Z])?|\d{6}(\.[A-Z]+)?")


def symbol_of(name: str) -> str:
    """Return the symbol in a path, which may run on into an archive or a workbook."""
    # A sheet's title counts only if it is written as symbols are, unlike Sheet1 or Prices.
    name = re.sub(r"(?i:(\.xlsx(\.\w+)?))/[^/]*[^/A-Z0-9.^_ -][^/]*$", r"\1", name)
    parts = [_SUFFIXES.sub("", part) for part in reversed(Path(name).absolute().parts[1:])]
    return _word_ticker(*parts[:2]) or next(filter(None, map(_symbol_in, parts)), parts[0])


def warn_of_lookalikes(symbols: Iterable[str]) -> None:
    """Warn of one stock under two spellings. Mixed case passes: TpC and TPC are two stocks."""
    seen: dict[str, str] = {}
    for symbol in sorted(symbols):
        plain = unicodedata.normalize("NFKC", symbol).rstrip(".")
        first = seen.setdefault(plain.upper() if plain.islower() else plain, symbol)
        if first != symbol:
            warn(
                f"The symbols {first!a} and {symbol!a} are kept apart. If they are one stock, "
                "spell them alike."
            )
            return


def _word_ticker(stem: str, folder: str = "") -> str | None:
    """Return a word such as BAR or DATA if it is in capitals, and no other word names a ticker."""
    words = [word for word in _CAPITALS.findall(stem) if _NOT_A_SYMBOL.fullmatch(word)]
    other = _symbol_in(stem) or ""
    if not words or (other and (other in stem or len(other) <= 4 or other[-4:].isdigit())):
        return None
    if _TICKER.fullmatch(folder) and not _NOT_A_SYMBOL.fullmatch(folder):
        return None
    return min(words, key=lambda word: bool(re.fullmatch(_EXCHANGES, word.lower())))


def _symbol_in(stem: str) -> str | None:
    if re.fullmatch(r"[A-Z]{1,5}|[a-z]", stem):
        return stem.upper()
    words = [word.strip("-.") for word in re.split(r"[_,=()\[\] ]+", _DATES.sub(" ", stem))]
    # A hyphen belongs to BRK-B, but not to aapl-1min.
    words = [part for word in words for part in re.split(r"-(?![A-Za-z]$|[A-Z]{3,4}$)", word)]
    # A lone capital, such as T or M, is a ticker. 1T, M1 and a lone small letter are bar sizes.
    kept = [w for w in words if w and (re.fullmatch("[A-Z]", w) or not _NOT_A_SYMBOL.fullmatch(w))]
    exchange_first = len(kept) > 1 and kept[0].upper() in ("SH", "SZ", "BJ", "HK")
    if exchange_first and kept[1].isdigit():
        return f"{kept[0].upper()}{kept[1]}"
    for place, word in enumerate(kept):
        if word.isupper() or re.fullmatch(r"\d{4,6}", word):
            following = "".join(kept[place + 1 : place + 2])
            return f"{word}.{following}" if re.fullmatch("[A-Z]|S[HZ]|HK", following) else word
    return "_".join(kept).upper() or None
