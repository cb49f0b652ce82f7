"""Downloads, from servers on loopback that follow each source's documentation."""

import hashlib
import io
import json
import os
import zipfile
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import softtape
from softtape import SofttapeError, SofttapeWarning
from softtape.data import providers
from softtape.io import downloads
from tests.commands import refusal, results, run
from tests.data.file_server import SPY, as_spy, new_york, serving, walk
from tests.report.figures import undrawn


@pytest.fixture
def server(tmp_path, monkeypatch):
    with serving(tmp_path, monkeypatch) as served:
        yield served


def test_spy_is_checked_stored_and_cached(server, tmp_path, monkeypatch, capsys):
    bars = walk(new_york("2023-11-06", "2023-11-07"))
    server.files[SPY] = as_spy(bars)
    with pytest.raises(SofttapeError, match="does not have the SHA-256 8f498b32"):
        softtape.fetch("spy", server=server.url)
    assert not [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]

    monkeypatch.setattr(providers, "_SPY_SHA256", hashlib.sha256(server.files[SPY]).hexdigest())
    run("fetch", "spy", "--server", server.url, "--out", tmp_path / "bars.parquet")
    printed = capsys.readouterr()
    assert "Polygon's own terms" in printed.err
    assert "holds SPY, from 2023-11-06 to 2023-11-07, on XNYS" in printed.out
    server.asked.clear()
    again = softtape.fetch("spy", server=server.url, out=tmp_path / "bars.parquet")
    assert again.frame["close"].to_list() == bars["close"].to_list()
    assert not server.asked


@pytest.mark.skipif("SOFTTAPE_TEST_DATA" not in os.environ, reason="SOFTTAPE_TEST_DATA is not set")
def test_the_real_spy_file_gives_the_panel_of_the_findings(server):
    data = Path(os.environ["SOFTTAPE_TEST_DATA"])
    server.files[SPY] = (data / "downloads" / SPY[1:]).read_bytes()
    fetched = softtape.fetch("spy", server=server.url)
    assert fetched.frame.equals(softtape.read_bars(data / "panels/spy_2023_2025.parquet").frame)
    assert not fetched.doubts


def publish_klines(server, symbol, when):
    """As github.com/binance/binance-public-data has it: no header, and microseconds from 2025."""
    span = np.datetime64(when)
    bars = walk(np.arange(span, span + 1, dtype="datetime64[m]").astype("datetime64[ms]"))
    per_ms = 1000 if when >= "2025" else 1
    starts = pl.col("time").dt.epoch("ms") * per_ms
    rest = {"ends": starts + 60_000 * per_ms - 1, "quote": 1.5, "trades": 13, "a": 0.1, "b": 0.2}
    name, packed = f"{symbol}-1m-{when}", io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        table = bars.with_columns(starts, **rest, ignore=0)
        archive.writestr(f"{name}.csv", table.write_csv(include_header=False))
    path = f"/data/spot/{'daily' if len(when) > 7 else 'monthly'}/klines/{symbol}/1m/{name}.zip"
    server.files[path] = packed.getvalue()
    digest = hashlib.sha256(packed.getvalue()).hexdigest()
    server.files[f"{path}.CHECKSUM"] = f"{digest}  {name}.zip\n".encode()
    return path, bars


@pytest.mark.filterwarnings("error::softtape.SofttapeWarning")
def test_binance_takes_whole_months_and_single_days_and_resumes(server):
    paths, parts = zip(
        *(
            publish_klines(server, "1INCHUSDT", when)
            for when in ("2024-11-30", "2024-12", "2025-01-01")
        ),
        strict=True,
    )
    order = {"symbols": "1inchusdt", "start": "2024-11-30", "end": "2025-01-01"}
    whole = server.files[paths[2]]
    server.files[paths[2]] = (200, whole[:100], len(whole))  # The connection breaks.
    with pytest.raises(SofttapeError, match="could not be downloaded"):
        softtape.fetch("binance", server=server.url, **order)
    server.files[paths[2]] = whole
    server.asked.clear()
    bars = softtape.fetch("binance", server=server.url, **order)
    assert server.asked == [f"{paths[2]}.CHECKSUM", paths[2]]
    assert (bars.calendar, bars.frame["symbol"].unique().item()) == ("24/7", "1INCHUSDT")
    expected = pl.concat(parts)
    assert bars.frame["timestamp"].dt.epoch().to_list() == expected["time"].dt.epoch().to_list()
    assert bars.frame["close"].to_list() == expected["close"].to_list()
    assert bars.panel().prices.shape == (33, 1440, 4)


def test_binance_names_what_it_lacks_and_refuses_a_damaged_file(server):
    path, _ = publish_klines(server, "BTCUSDT", "2025-03-02")
    order = {"server": server.url, "start": "2025-03-01", "end": "2025-03-02"}
    with pytest.raises(SofttapeError, match="no bars of BTCUSD from 2025-03-01"):
        softtape.fetch("binance", symbols=["BTCUSD"], **order)
    whole, server.files[path] = server.files[path], b"another file"
    with pytest.raises(SofttapeError, match="does not have the SHA-256"):
        softtape.fetch("binance", symbols="BTCUSDT", **order)
    server.files[path] = whole
    with pytest.warns(SofttapeWarning, match="lacks some or all of BTCUSDT's dates in 2025-03"):
        assert len(softtape.fetch("binance", symbols="BTCUSDT", **order).frame) == 1440


def test_a_month_that_binance_has_not_packed_yet_comes_day_by_day(server, monkeypatch):
    monkeypatch.setattr(providers, "_MONTHLY_FILE_LAG", date.today() - date(2025, 2, 28))
    publish_klines(server, "BTCUSDT", "2025-02-03")
    order = providers.Order(server.url, ["BTCUSDT"], date(2025, 2, 1), date(2025, 2, 28))
    with pytest.warns(SofttapeWarning, match="lacks"):
        (file,) = providers.PROVIDERS["binance"].files(order)
    assert file.name == "BTCUSDT-1m-2025-02-03.zip"


def test_alpaca_is_asked_through_its_library_page_by_page(server, monkeypatch, tmp_path, capsys):
    bars = walk(new_york("2024-02-29", "2024-03-01") + np.timedelta64(5, "h"))  # in UTC
    names = dict(zip(bars.columns, "tohlcv", strict=True))
    records = bars.with_columns(pl.col("time").dt.strftime("%FT%TZ"), n=7).rename(names).to_dicts()

    def stock_bars(query, headers):
        if (headers["APCA-API-KEY-ID"], headers["APCA-API-SECRET-KEY"]) != ("id", "secret"):
            return 403, b'{"message":"forbidden."}'
        assert query["timeframe"] + query["feed"] + query["symbols"] == ["1Min", "sip", "BRK.B"]
        first, last = (query[end][0][:19] for end in ("start", "end"))
        rows = [row for row in records if first <= row["t"][:19] <= last]
        place = int(query.get("page_token", [0])[0])
        token = str(place + 300) if rows[place + 300 :] else None
        page = {"bars": {"BRK.B": rows[place : place + 300]}, "next_page_token": token}
        return json.dumps(page).encode()

    server.files["/v2/stocks/bars"] = stock_bars
    flags = ["fetch", "alpaca", "--symbols=BRK.B", "--start=2024-02-29", "--end=2024-03-01"]
    flags += ["--server", server.url, "--out", tmp_path / "bars.parquet"]
    monkeypatch.delenv("APCA_API_KEY_ID", raising=False)
    assert "Set APCA_API_KEY_ID" in refusal(capsys, *flags)
    monkeypatch.setenv("APCA_API_KEY_ID", "id")
    monkeypatch.setenv("APCA_API_SECRET_KEY", "wrong")
    assert "Alpaca refused BRK.B from 2024-02-29, with 403" in refusal(capsys, *flags)
    monkeypatch.setenv("APCA_API_SECRET_KEY", "secret")
    run(*flags)
    stored = softtape.read_bars(tmp_path / "bars.parquet").frame
    assert stored["timestamp"].dt.epoch().to_list() == bars["time"].dt.epoch().to_list()
    assert stored["low"].to_list() == bars["low"].to_list()
    run(*flags)
    assert len(server.asked) == 1 + 4


@pytest.mark.parametrize(
    ("source", "given", "message"),
    [
        ("spy", {"symbols": "QQQ"}, "one fixed file"),
        ("binance", {"symbols": "BTCUSDT"}, "needs --symbols and --start"),
        ("binance", {"symbols": "BTC/USDT", "start": "2025-01-01"}, "not a valid symbol"),
        ("binance", {"symbols": "A", "start": "2025-02-01", "end": "2025-01-01"}, "in order"),
        ("alpaca", {"symbols": "A", "start": date.today() + timedelta(days=1)}, "in order"),
        ("yahoo", {}, "spy"),
    ],
)
def test_a_mistaken_order_is_refused_before_any_request(source, given, message, server):
    with pytest.raises(SofttapeError, match=message):
        softtape.fetch(source, server=server.url, **given)
    assert not server.asked


@undrawn
def test_a_url_stands_wherever_bars_do(server, tmp_path):
    bars = walk(new_york(*(f"2024-03-0{day}" for day in range(4, 9))))
    server.files["/exports/MSFT/1min.csv"] = bars.write_csv().encode()
    url = f"{server.url}/exports/MSFT/1min.csv?signature=private"
    assert softtape.read_bars(url).frame["symbol"].unique().item() == "MSFT"
    run("ingest", url, "--out", tmp_path / "bars.parquet")
    run("eval", "--bars", url, "--rule=last_up", "--mirror=0", "--out", tmp_path / "eval")
    decisions = pl.read_parquet(tmp_path / "eval/decisions.parquet")
    decisions.select("symbol", "timestamp", "action").write_csv(tmp_path / "log.csv")
    run("audit", tmp_path / "log.csv", "--bars", url, "--episodes=day", "--out", tmp_path / "audit")
    played, logged = (results(tmp_path / name)["earned"]["mean"] for name in ("eval", "audit"))
    assert logged == pytest.approx(played)
    assert len(server.asked) == 1
    for name in ("eval/report.html", "eval/run.json", "audit/run.json"):
        assert "private" not in (tmp_path / name).read_text()


def test_a_failed_download_names_its_cause_and_no_secret(server):
    server.files["/huge.csv"] = (200, b"", 10**11)
    with pytest.raises(SofttapeError, match="larger than the limit of 32 GB"):
        softtape.read_bars(f"{server.url}/huge.csv")
    with pytest.raises(SofttapeError, match="answered 404") as refused:
        softtape.read_bars(server.url.replace("//", "//me:private@") + "/missing.csv?key=private")
    assert "private" not in str(refused.value)


@pytest.mark.parametrize(("folder", "symbol"), [("/MSFT/1min/2024", "MSFT"), ("", "127.0.0.1")])
def test_urls_in_one_folder_are_one_stock(server, folder, symbol):
    for day in ("2024-03-04", "2024-03-05"):
        server.files[f"{folder}/{day}.csv"] = walk(new_york(day)).write_csv().encode()
    bars = softtape.read_bars([server.url + path for path in server.files])
    assert bars.frame["symbol"].unique().to_list() == [symbol]


def test_the_size_limit_counts_the_bytes_of_a_streamed_reply(server, monkeypatch):
    content = walk(new_york("2024-03-04")).write_csv().encode()
    server.files["/MSFT.csv"] = content.splitlines(keepends=True)
    monkeypatch.setattr(downloads, "MAX_FILE_BYTES", len(content) - 1)
    with pytest.raises(SofttapeError, match="larger than the limit"):
        downloads.download(f"{server.url}/MSFT.csv")
    monkeypatch.setattr(downloads, "MAX_FILE_BYTES", len(content))
    assert downloads.download(f"{server.url}/MSFT.csv").read_bytes() == content


def test_a_cache_that_cannot_be_written_is_named(server, tmp_path):
    (tmp_path / "cache").touch()
    with pytest.raises(SofttapeError, match="set SOFTTAPE_CACHE"):
        softtape.read_bars(f"{server.url}/MSFT.csv")
