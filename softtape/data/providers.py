"""The public sources of minute bars that `fetch` knows: their files, layouts and terms."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from datetime import date, datetime, time, timedelta
from itertools import groupby, product
from pathlib import Path
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import polars as pl

from softtape import progress
from softtape.data.calendars import session_minutes
from softtape.data.read_options import ReadOptions
from softtape.errors import SofttapeError, require, warn
from softtape.io.downloads import NotFound, cached_path, download
from softtape.io.files import atomic

_SPY_FILE = "SPY_1min_20231103_20251103.csv.gz"
_SPY_SHA256 = "8f498b3206ccb0ce688de0b24e42e87f1c9bd5ce31267dbfaf8c8f6ef5ce81c1"
# Binance publishes a month's file in the next month's first week. Until then it has daily files.
_MONTHLY_FILE_LAG = timedelta(days=10)
_NEW_YORK = ZoneInfo("America/New_York")
_ALPACA_KEYS = ("APCA_API_KEY_ID", "APCA_API_SECRET_KEY")
_ALPACA_COLUMNS = {"o": "open", "h": "high", "l": "low", "c": "close", "v": "volume"}


class Order(NamedTuple):
    """What to get, and from which server. Both dates are included."""

    server: str
    symbols: Sequence[str]
    start: date
    end: date


class Provider(NamedTuple):
    terms: str
    server: str
    layout: dict[str, Any]  # fields of `ReadOptions`, so that the reader need not guess them
    files: Callable[[Order], list[Path]]

    def options(self) -> ReadOptions:
        return ReadOptions(stamp="start", **self.layout)


def _spy(order: Order) -> list[Path]:
    return [download(f"{order.server}/{_SPY_FILE}", _SPY_SHA256)]


def _binance(order: Order) -> list[Path]:
    def of_month(symbol: str, days: list[date]) -> list[Path | None]:
        if days[0].day == 1 and (days[-1] + timedelta(days=1)).day == 1:
            whole = _binance_file(order.server, symbol, "monthly", f"{days[0]:%Y-%m}")
            if whole or date.today() - days[-1] > _MONTHLY_FILE_LAG:
                return [whole]
        return [_binance_file(order.server, symbol, "daily", str(day)) for day in days]

    return _by_month(order, of_month)


def _binance_file(server: str, symbol: str, period: str, when: str) -> Path | None:
    url = f"{server}/data/spot/{period}/klines/{symbol}/1m/{symbol}-1m-{when}.zip"
    try:
        checksum = download(f"{url}.CHECKSUM", quiet=True)
    except NotFound:
        return None
    try:
        sha256 = re.match(rb"[0-9a-f]{64}\b", checksum.read_bytes())
        if sha256 is None:
            raise SofttapeError(f"The server's checksum file for {symbol} in {when} is damaged.")
        return download(url, sha256[0].decode(), quiet=True)
    except SofttapeError:
        checksum.unlink()  # Binance sometimes replaces a file, together with its checksum.
        raise


def _alpaca(order: Order) -> list[Path]:
    try:
        from alpaca.common.exceptions import APIError
        from alpaca.data import StockBarsRequest, StockHistoricalDataClient, TimeFrame
    except ImportError:
        raise SofttapeError("Alpaca needs its library: pip install 'softtape[alpaca]'.") from None
    from requests import RequestException

    key, secret = map(os.environ.get, _ALPACA_KEYS)
    require(key and secret, f"Set {' and '.join(_ALPACA_KEYS)} to the keys of your Alpaca account.")
    client = StockHistoricalDataClient(key, secret, raw_data=True, url_override=order.server)

    def ask(symbol: str, first: date, last: date) -> list[dict[str, Any]]:
        # Prices are as traded: adjusted ones would go stale in the cache at the next split.
        request: dict[str, Any] = {"symbol_or_symbols": symbol, "feed": "sip", "adjustment": "raw"}
        request["start"] = datetime.combine(first, time(9), _NEW_YORK)
        request["end"] = datetime.combine(last, time(16), _NEW_YORK)
        bars_request = StockBarsRequest(timeframe=TimeFrame.Minute, **request)
        try:
            reply: Any = client.get_stock_bars(bars_request)
        except APIError as error:
            answer = f"{error.status_code}: {str(error).strip()[:200]}"
            raise SofttapeError(f"Alpaca refused {symbol} from {first}, with {answer}") from None
        except RequestException as error:
            raise SofttapeError(
                f"Alpaca could not be reached ({type(error).__name__}). Check your connection, and "
                "run the same command again. Finished downloads are kept."
            ) from None
        return reply.get(symbol, [])

    def of_month(symbol: str, days: list[date]) -> list[Path | None]:
        path = cached_path(f"{order.server}/{symbol}/{days[0]}_{days[-1]}.parquet")
        if not path.exists() and (bars := ask(symbol, days[0], days[-1])):
            schema = {"t": pl.String, **dict.fromkeys(_ALPACA_COLUMNS, pl.Float64)}
            table = pl.DataFrame(bars, schema).rename({"t": "timestamp", **_ALPACA_COLUMNS})
            with atomic(path) as partial:
                table.with_columns(symbol=pl.lit(symbol)).write_parquet(partial)
        if path.exists():
            return [path]
        return [None] if len(session_minutes("XNYS", days[0], days[-1])) else []

    return _by_month(order, of_month)


def _by_month(order: Order, get: Callable[[str, list[date]], list[Path | None]]) -> list[Path]:
    """Get each symbol's files, a month at a time. None stands for a file that the source lacks."""
    parts = list(product(order.symbols, _months(order.start, order.end)))
    files: dict[str, list[Path]] = {symbol: [] for symbol in order.symbols}
    gaps: dict[str, list[str]] = {}
    with progress.bar("Downloading months", len(parts)) as advance:
        for symbol, days in parts:
            found = get(symbol, days)
            files[symbol] += filter(None, found)
            if None in found:
                gaps.setdefault(symbol, []).append(f"{days[0]:%Y-%m}")
            advance(1)
    lacking = ", ".join(symbol for symbol, own in files.items() if not own)
    require(
        not lacking,
        f"The source has no bars of {lacking} from {order.start} to {order.end}. Check the "
        "spelling and the dates. What was downloaded is kept for the next try.",
    )
    for symbol, months in gaps.items():
        several = f"{len(months)} months between {months[0]} and {months[-1]}"
        which = several if len(months) > 1 else months[0]
        warn(f"The source lacks some or all of {symbol}'s dates in {which}.")
    return [file for own in files.values() for file in own]


def _months(start: date, end: date) -> Iterator[list[date]]:
    days = (start + timedelta(days=number) for number in range((end - start).days + 1))
    return (list(month) for _, month in groupby(days, key=lambda day: day.month))


PROVIDERS = {
    "spy": Provider(
        "These are Polygon's bars of SPY, from github.com/blackswan-quants/intraday-momentum. That "
        "repository is under the MIT licence, but Polygon's own terms may limit your use of them.",
        "https://raw.githubusercontent.com/blackswan-quants/intraday-momentum/"
        "6924f16afa28cbb4e463caf27e95c63faa869148/data/raw",
        {"calendar": "XNYS", "timezone": "America/New_York", "symbol": "SPY"},
        _spy,
    ),
    "binance": Provider(
        "These are Binance's public files of its spot market. They are described at "
        "github.com/binance/binance-public-data, under the MIT licence, and Binance's terms of use "
        "apply: binance.com/en/terms.",
        "https://data.binance.vision",
        {"calendar": "24/7", "column_order": "timestamp,open,high,low,close,volume" + ",skip" * 6},
        _binance,
    ),
    "alpaca": Provider(
        "These are Alpaca's bars of all US exchanges. Your account's agreements with Alpaca limit "
        "how you may use and share them: alpaca.markets/disclosures.",
        "https://data.alpaca.markets",
        {"calendar": "XNYS"},
        _alpaca,
    ),
}
