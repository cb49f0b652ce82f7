"""Each vendor's layout, generated from known bars, must give those bars back."""

import gzip
import json
import zipfile
from datetime import datetime

import polars as pl
import pytest

from softtape.data.grid import build_panel
from softtape.data.reading import read_bars
from softtape.data.vendors.symbols import symbol_of
from tests.data.market import (
    SHANGHAI,
    TIME,
    VALUES,
    assert_same,
    clock,
    make_bars,
    plain_csv,
    read_with_quality,
    with_extended_hours,
)

BARS = make_bars()
ALL_DAY = with_extended_hours(BARS)
ISO = "%Y-%m-%dT%H:%M:%S%:z"


def table(header, *columns, bars=ALL_DAY, separator=",", **options):
    """Columns are expressions, letters of "ohlcv", or constants."""
    letters = dict(zip("ohlcv", map(pl.col, VALUES), strict=True))
    cells = [
        column if isinstance(column, pl.Expr) else letters.get(column, pl.lit(column))
        for column in columns
    ]
    rows = bars.select(cell.alias(str(place)) for place, cell in enumerate(cells))
    return header + rows.write_csv(include_header=False, separator=separator, **options)


def scaled(factor):
    return [(pl.col(name) * factor).round().cast(pl.Int64) for name in VALUES[:4]]


LAYOUTS = {
    "yfinance/ABC.csv": table(
        "Datetime,Open,High,Low,Close,Adj Close,Volume\n", clock(ISO), *"ohlc", 1.0, "v"
    ),
    "yfinance/download.csv": table(
        "Price,Close,High,Low,Open,Volume\nTicker,ABC,ABC,ABC,ABC,ABC\nDatetime,,,,,\n",
        *(clock(ISO, zone="UTC"), *"chlov"),
    ),
    "alpaca/bars.csv": table(
        "symbol,timestamp,open,high,low,close,volume,trade_count,vwap\n",
        *("ABC", clock("%Y-%m-%dT%H:%M:%SZ", zone="UTC"), *"ohlcv", 7, "h"),
    ),
    "polygon/2024-03-08.csv": table(
        "ticker,volume,open,close,high,low,window_start,transactions\n",
        *("ABC", *"vochl", TIME.dt.epoch("ns"), 7),
    ),
    "polygon/aggs.csv": table("T,v,vw,o,c,h,l,t,n\n", "ABC", *"vhochl", TIME.dt.epoch("ms"), 7),
    "databento/xnas-itch.ohlcv-1m.csv": table(
        "ts_event,rtype,publisher_id,instrument_id,open,high,low,close,volume,symbol\n",
        *(TIME.dt.epoch("ns"), 33, 2, 38, *scaled(1e9), "v", "ABC"),
    ),
    "databento/pretty.csv": table(
        "ts_event,rtype,publisher_id,instrument_id,open,high,low,close,volume,symbol\n",
        *(clock("%Y-%m-%dT%H:%M:%S%.9fZ", zone="UTC"), 33, 2, 38, *"ohlcv", "ABC"),
        float_precision=9,
    ),
    "alphavantage/intraday_1min_ABC.csv": plain_csv(ALL_DAY.reverse(), end=True),
    "alphavantage/ABC_start.csv": plain_csv(ALL_DAY.reverse()),
    "firstrate/ABC_full_1min_adjsplit.txt": table("", clock(), *"ohlcv"),
    "ibkr/ABC.csv": table(
        "Date,Open,High,Low,Close,Volume,WAP,Count\n",
        *(clock("%Y%m%d %H:%M:%S US/Eastern"), *"ohlcv", "h", 7),
    ),
    "tradingview/BATS_ABC, 1_9f3c2.csv": table(
        "time,PM High,High (PM),open,high,low,close,PM Low,Volume MA,Volume\n",
        *(TIME.dt.epoch("s"), 99, 99, *"ohlc", "NaN", 5, "v"),
    ),
    "ninjatrader/ABC.Last.txt": table(
        "", clock("%Y%m%d %H%M%S", zone="UTC", end=True), *"ohlcv", separator=";"
    ),
    "metatrader/ABC_M1_202403080000_202403112359.csv": table(
        "<DATE>\t<TIME>\t<OPEN>\t<HIGH>\t<LOW>\t<CLOSE>\t<TICKVOL>\t<VOL>\t<SPREAD>\n",
        *(clock("%Y.%m.%d"), clock("%H:%M:%S"), *"ohlcv", 0, 2),
        separator="\t",
    ).encode("utf-16"),
    "metatrader/ABC.csv": table("", clock("%Y.%m.%d"), clock("%H:%M"), *"ohlcv"),
    "finam/export.txt": table(
        "<TICKER>;<PER>;<DATE>;<TIME>;<OPEN>;<HIGH>;<LOW>;<CLOSE>;<VOL>\n",
        *("ABC", 1, clock("%Y%m%d", end=True), clock("%H%M%S", end=True), *"ohlcv"),
        separator=";",
    ),
    "finam/bare.txt": table("", "ABC", 1, clock("%Y%m%d"), clock("%H%M%S"), *"ohlcv"),
    "spreadsheet/ABC.csv": table(
        "Kurse; März\n\nZeit;OPEN;HIGH;LOW;CLOSE;VOLUME\n",
        *(clock("%d.%m.%Y %H:%M"), *"ohlcv"),
        separator=";",
        decimal_comma=True,
    )
    + "Summe;1;2;3;4;5\nAlle Angaben ohne Gewähr\n",
    "titled/ABC.txt": "ABC by the minute;;;;;\n;;;;;\n"
    + table("", clock(), *"ohlcv", separator=";"),
    "padded/ABC.txt": table(
        "open,high,low,close,vol,time,date\n", *"ohlcv", clock("%H%M%S"), clock("%Y%m%d")
    ).replace(",", ", "),
    "reordered/ABC.txt": table("", clock(), *"vchlo", separator="|"),
    "spaces/ABC.txt": table("time open high low close volume\n", clock(), *"ohlcv").replace(
        ",", " "
    ),
    "last_second/ABC.csv": plain_csv(ALL_DAY, spelling="%Y-%m-%d %H:%M:59.999"),
}


@pytest.mark.filterwarnings("error::softtape.errors.SofttapeWarning")
@pytest.mark.parametrize("name", LAYOUTS)
def test_layouts_need_no_flag(tmp_path, name):
    path, content = tmp_path / name, LAYOUTS[name]
    path.parent.mkdir()
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    bars, quality = read_with_quality(path)
    assert_same(bars, BARS)
    assert bars.calendar == "XNYS"
    assert quality.rows() == {
        "kept": 2 * 390,
        "outside hours": 2 * 570,
        "exact duplicate": 0,
        "unusable": 0,
    }


@pytest.mark.parametrize("tickers_first", [False, True])
@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_yfinance_with_several_tickers(tmp_path, tickers_first, suffix):
    both = pl.concat([BARS, make_bars("BRK-B", seed=1)[:-3]])
    long = both.rename({name: name.title() for name in VALUES} | {"timestamp": "Datetime"})
    wide = long.to_pandas().pivot(index="Datetime", columns="symbol")
    wide.columns.names = ["Price", "Ticker"]
    wide = wide.swaplevel(axis=1) if tickers_first else wide
    path = tmp_path / f"download{suffix}"
    wide.to_csv(path) if suffix == ".csv" else wide.to_parquet(path)
    assert_same(read_bars(path), both)


def test_lean_folder(tmp_path):
    for (day,), bars in ALL_DAY.group_by(clock("%Y%m%d")):
        milliseconds = (TIME - TIME.dt.truncate("1d")).dt.total_milliseconds()
        for kind, repeats in (("trade", 1), ("quote", 2)):
            rows = table("", milliseconds, *[*scaled(1e4), "v"] * repeats, bars=bars)
            with zipfile.ZipFile(tmp_path / f"{day}_{kind}.zip", "w") as archive:
                archive.writestr(f"{day}_abc_minute_{kind}.csv", rows)
    assert_same(read_bars(tmp_path), BARS)


@pytest.mark.parametrize(
    ("name", "header", "columns", "encoding"),
    [
        (
            "000001.csv",
            ",时间,开盘,收盘,最高,最低,成交量,均价",
            [0, clock(end=True), *"ochlvh"],
            "gbk",
        ),
        (
            "a.csv",
            "ts_code,trade_time,close,open,high,low,vol",
            ["000001", clock(end=True), *"cohlv"],
            "utf-8",
        ),
    ],
    ids=["akshare", "tushare"],
)
def test_chinese_days_of_241_rows(tmp_path, name, header, columns, encoding):
    bars = make_bars("000001", zone=SHANGHAI)
    auctions = make_bars("000001", zone=SHANGHAI, hours=[("09:29", 1)]).with_columns(volume=1e6)
    text = table(f"{header}\n", *columns, bars=pl.concat([bars, auctions]).sort("timestamp"))
    (tmp_path / f"{name}.gz").write_bytes(gzip.compress(text.encode(encoding)))
    found, quality = read_with_quality(tmp_path)
    assert_same(found, bars)
    assert (found.calendar, quality.outside_hours) == ("XSHG", 2)
    assert ("read as gb18030" in str(quality.decisions())) == (encoding == "gbk")


@pytest.mark.parametrize(
    ("name", "symbol"),
    [
        ("x/aapl-1min.csv", "AAPL"),
        ("x/BRK-B_2024-01-02_2024-02-01.csv.gz", "BRK-B"),
        ("x/BRK_A.csv", "BRK.A"),
        ("x/T_1T.csv", "T"),
        ("x/NASDAQ_TSLA, 1 (2).csv", "TSLA"),
        ("x/000001.SZ_2024.parquet", "000001.SZ"),
        ("x/sz_000002.csv", "SZ000002"),
        ("x/YNDX_160101_161231.csv", "YNDX"),
        ("x/symbol=MSFT/year=2024/part-0.parquet", "MSFT"),
        ("x/MSFT/202401.csv", "MSFT"),
        ("x/SPY.zip/data.csv", "SPY"),
        ("x/BAR_1min.csv", "BAR"),
        ("DATA/intraday_1min_FULL.csv", "FULL"),
        ("x/BATS_DATA, 1_9f3c2.csv", "DATA"),
        ("x/NA_2024-01.csv", "NA"),
        ("x/DATA_AAPL.csv", "AAPL"),
        ("x/DATA_aapl.csv", "AAPL"),
        ("AAPL/DATA_2024.csv", "AAPL"),
        ("aapl/OHLC_2024.csv", "AAPL"),
    ],
)
def test_symbols_from_names(name, symbol):
    assert symbol_of(name) == symbol


@pytest.mark.filterwarnings("ignore::softtape.errors.SofttapeWarning")
def test_real_exports(real_data):
    exports = json.loads((real_data / "exports/expected.json").read_text())
    assert len(exports) == 11
    for export in exports:
        bars, quality = read_with_quality(real_data / "exports" / export["file"])
        assert bars.calendar == export["calendar"]
        # Finam's sample ends five minutes early, and its prices move without volume.
        assert len(bars.doubts) == (2 if export["calendar"] == "XMOS" else 0)
        frame, expected = bars.frame, export["regular_session"]
        assert sum(quality.rows().values()) == export["rows_in_file"]
        assert len(frame) == expected["rows"]
        assert frame["timestamp"][0] == datetime.fromisoformat(expected["first_start_utc"])
        assert frame["timestamp"][-1] == datetime.fromisoformat(expected["last_start_utc"])
        assert frame["open"][0] == expected["first_open"]
        assert frame["close"][-1] == expected["last_close"]
        assert frame["volume"].sum() == expected["volume"]


@pytest.mark.filterwarnings("ignore:Bars that move")
@pytest.mark.filterwarnings("error::softtape.errors.SofttapeWarning")
@pytest.mark.parametrize(("name", "stock_days"), [("us20_2020", 998), ("spy_2023_2025", 495)])
def test_real_panels(real_data, name, stock_days):
    assert len(build_panel(read_bars(real_data / f"panels/{name}.parquet"))) == stock_days
