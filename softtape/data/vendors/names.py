"""What vendors call their columns. A name must match whole, so "PM High" is never a price."""

import re
import unicodedata
from functools import lru_cache

from softtape.data.bars import PRICES

# For each role, the names in order of preference, as `plain` writes them.
_NAMES = {
    "open": "open openprice priceopen o 开盘 开盘价",
    "high": "high highprice pricehigh h 最高 最高价",
    "low": "low lowprice pricelow l 最低 最低价",
    "close": "close closeprice priceclose close/last last lastprice c 收盘 收盘价",
    "volume": "volume vol v totalvolume realvolume 成交量 tickvol tickvolume",
    "symbol": "symbol ticker tscode code 代码 股票代码 证券代码 sym stock stockcode secid secucode "
    "orderbookid instrument ric instrumentid",
    "time": "timestamp datetime tsevent windowstart tradetime opentime time t ts "
    "时间 交易时间 日期时间",
    "date": "date tradedate tradingday day dtyyyymmdd 日期 交易日期",
}
_ROLES = {
    name: (role, rank) for role, names in _NAMES.items() for rank, name in enumerate(names.split())
}
_UNIT = re.compile(r"[(\[]([$€£¥元手股]|usd|eur|gbp|jpy|cny|hkd|inr|shares|utc|gmt|e[sd]?t)[)\]]$")
_WITH_TICKER = re.compile(r"\('(.*)', '(.*)'\)|([A-Za-z]+)[_.]([^a-z]+)|([^a-z]+)[_.]([A-Za-z]+)")


@lru_cache(maxsize=1 << 12)
def plain(name: str) -> str:
    """The name without case, spacing, a unit, or marks such as those of <OPEN> and "1. open"."""
    name = re.sub(r"^\d\. ", "", unicodedata.normalize("NFKC", name).strip().lower())
    return _UNIT.sub("", re.sub(r"[\s_.<>#'\"-]", "", name))


def places_of(role: str, names: list[str]) -> list[int]:
    """The columns that are named for a role, the likeliest first."""
    known = [(_ROLES.get(plain(name), ("", 0)), place) for place, name in enumerate(names)]
    return [place for (found, _), place in sorted(known) if found == role]


def split_ticker(name: str) -> tuple[str, str]:
    """The field and ticker of "('Close', 'SPY')", "Close_SPY" or "SPY.Close"; else no ticker."""
    if plain(name) not in _ROLES and (match := _WITH_TICKER.fullmatch(name)):
        first, second = (part for part in match.groups() if part is not None)
        for field, ticker in ((first, second), (second, first)):
            if len(field) > 1 and plain(field) in _ROLES:
                return field, ticker
    return name, ""


def is_header(cells: list[str]) -> bool:
    roles = {_ROLES.get(plain(split_ticker(cell)[0]), ("",))[0] for cell in cells}
    return len(roles & set(PRICES)) >= 3
