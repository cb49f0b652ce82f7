"""Logs as trading agents write them: orders, holdings, prices, slow bars and folders."""

import json
import re
from datetime import date, datetime, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest

import softtape
from softtape.data.bars import Bars
from softtape.data.logs.options import LogOptions
from softtape.data.read_options import ReadOptions
from softtape.errors import SofttapeError, SofttapeWarning
from softtape.workflows.audits import audit_files
from softtape.workflows.logs import find_decisions, open_market, read_arms
from tests.audit.tables import in_bps

pytestmark = pytest.mark.filterwarnings("ignore:Dates played")
DATES = [f"2024-01-{day}" for day in (22, 23, 24, 25, 26)]
DAILY = "date,symbol,open,high,low,close\n" + "".join(
    f"{day},A,{100 + 2 * n},120,90,{101 + 2 * n}\n" for n, day in enumerate(DATES)
)


@pytest.fixture
def read(tmp_path):
    def arm_of(log, bars=None, *, reading=None, **options):
        (tmp_path / "log").write_text(log)
        reading = ReadOptions(**reading or {})
        if isinstance(bars, str):
            (tmp_path / "bars.csv").write_text(bars)
            bars = tmp_path / "bars.csv"
        market = None if bars is None else open_market(bars, reading, None)
        return read_arms([tmp_path / "log"], LogOptions(**options), reading, market)[0]

    return arm_of


def daily(header, *rows):
    lines = [f"A,{day},{row}\n" for day, row in zip(DATES, rows, strict=False) if row is not None]
    return f"ticker,date,{header}\n" + "".join(lines)


def column(arm, name):
    return arm.decisions.sort("symbol", "date", "step")[name].to_list()


@pytest.mark.parametrize(
    ("sell", "positions"),
    [("flat", [0, 1, 1, None, 0]), ("short", [0, 1, 1, None, -1]), ("unit", [0, 1, 2, None, 1])],
)
@pytest.mark.parametrize("words", [["hold", "BUY", " buy", "", "Sell"], [0, 1, 1, "", -1]])
def test_orders_change_a_carried_position(read, words, sell, positions):
    arm = read(daily("action,return_bps", *(f"{word},50" for word in words)), sell=sell)
    assert (column(arm, "action"), arm.episodes) == (positions, "run")


def test_trades_with_sizes_become_weights_of_the_capital_that_they_needed(read):
    log = daily("action,qty,price", "buy,10,100", "hold,,110", "sell,4,120", "hold,0,100")
    arm = read(log + "A,2024-01-22,buy,10,100\n")
    assert column(arm, "action") == pytest.approx([1, 1, 1920 / 2400, 1600 / 2080])
    assert column(arm, "return_bps")[:3] == in_bps((100, 110), (110, 120), (120, 100))


def test_a_price_column_and_its_fill(read):
    log = daily("position,close", "50%,100", "-1,102", "short,99", "0,100")
    assert column(read(log), "action") == [0.5, -1, -1, 0]
    assert column(read(log), "return_bps")[:3] == in_bps((100, 102), (102, 99), (99, 100))
    late = read(log, fill="next_close")
    assert column(late, "return_bps")[:2] == in_bps((102, 99), (99, 100))
    assert (column(late, "return_bps")[2:], "next bar" in late.fill) == ([None], True)


@pytest.mark.parametrize(
    ("fill", "moves"),
    [
        ("close", [(101, 103), (103, 105)]),
        ("open", [(100, 102), (102, 104)]),
        ("next_open", [(102, 104), (104, 106)]),
        ("next_close", [(103, 105), (105, 107)]),
    ],
)
def test_each_fill_on_daily_bars(read, fill, moves):
    arm = read(daily("position", 1, 0), DAILY, fill=fill)
    assert column(arm, "return_bps") == in_bps(*moves)
    assert f"--fill {fill}" in arm.fill


YAHOO = "".join(f"{day},{101 + 2 * n},120,90,100,5000\n" for n, day in enumerate(DATES))
ADJUSTED = "".join(
    f"{d},1,300,1,{(101 + 2 * n) * (1 + (n < 1))},{101 + 2 * n}\n" for n, d in enumerate(DATES)
)


@pytest.mark.parametrize(
    "bars",
    [
        "Price,Close,High,Low,Open,Volume\nTicker,A,A,A,A,A\nDate,,,,,\n" + YAHOO,
        "Date,Close,High,Low,Open,Volume\n" + re.sub(r"(-\d\d),", r"\1 00:00:00-05:00,", YAHOO),
        "Date,Open,High,Low,Close,Adj Close\n" + ADJUSTED,
        "date;ticker;close\n" + "".join(f"{d};A;{101 + 2 * n},0\n" for n, d in enumerate(DATES)),
        pd.DataFrame({"Close": [101, 103, 105]}, index=pd.to_datetime(DATES[:3])),
    ],
    ids=["two headers", "zones", "adjusted", "closes alone", "frame"],
)
def test_daily_bars_as_people_have_them(read, bars):
    arm = read(daily("position", 1, 0), bars)
    assert column(arm, "return_bps") == in_bps((101, 103), (103, 105))


def test_a_backtest_may_stamp_its_rows_with_the_time_at_which_it_ran(read):
    ran = "2025-06-01 12:00:00"
    arm = read(daily("timestamp,action", f"{ran},buy", f"{ran},sell"), DAILY, sell="flat")
    assert (column(arm, "action"), column(arm, "step")) == ([1, 0], [0, 0])
    assert column(arm, "return_bps") == in_bps((101, 103), (103, 105))


def test_a_missing_bar_and_a_second_spelling_are_named(read):
    with pytest.warns(SofttapeWarning) as caught:
        arm = read(daily("position", 1, 0), DAILY.replace("22,A", "22,a"))
    spelling, gap = (str(warning.message) for warning in caught)
    assert "'A' and 'a' are kept apart" in spelling
    assert "no price for 'A' on 2024-01-22" in gap
    assert column(arm, "return_bps") == in_bps((103, 105))


def test_an_irregular_log_is_priced_on_every_date_of_the_bars(read):
    log = daily("action", "buy", None, None, "sell")
    arm = read(log, DAILY, sell="flat")
    assert column(arm, "action") == [1, 1, 1, 0]
    assert column(arm, "return_bps") == in_bps((101, 103), (103, 105), (105, 107), (107, 109))
    dates = ["2024-01-02", "2024-01-03", "2024-01-04", "2024-01-25"]
    with pytest.warns(SofttapeWarning, match="irregular dates"):
        read("ticker,date,position,price\n" + "".join(f"A,{day},1,100\n" for day in dates))


HOURS = [f"{day} {clock}" for day in DATES[:2] for clock in ("10:30", "11:30")]
HOURLY = "symbol,time,open,high,low,close\n" + "".join(
    f"{symbol},{hour},{base + n},300,1,{base + n + 0.5}\n"
    for symbol, base in (("A", 100), ("B", 200))
    for n, hour in enumerate(HOURS)
)


def test_holdings_as_json_lines_on_hourly_bars(read):
    holdings = [
        (HOURS[0], {"A": 5, "CASH": 500}),
        (HOURS[0], {"A": 5, "B": 2, "CASH": 100}),
        (HOURS[1], {"B": 2, "CASH": 605}),
        (HOURS[2], {"A": -3, "B": 2, "CASH": 911}),
    ]
    log = "".join(json.dumps({"date": hour, "positions": held}) + "\n" for hour, held in holdings)
    arm = read(log, HOURLY, fill="open")
    weights = [500 / 1000, 0, -306 / 1009, 400 / 1000, 402 / 1007, 404 / 1009]
    assert (column(arm, "action"), arm.one_account) == (pytest.approx(weights), True)
    assert column(arm, "return_bps")[:3] == in_bps((100, 101), (101, 102), (102, 103))
    assert column(arm, "step")[:3] == [0, 1, 0]
    by_day = read(log, HOURLY, fill="open", episodes="day")
    assert column(by_day, "return_bps")[1] is None


def test_a_decision_inside_an_hour_never_fills_before_it(read):
    log = "symbol,timestamp,position\nA,2024-01-22 15:45Z,1\n"
    with pytest.raises(SofttapeError, match="--timezone"):
        read(log, HOURLY)
    zone = {"timezone": "America/New_York"}
    assert column(read(log, HOURLY, reading=zone), "return_bps") == in_bps((101.5, 102.5))
    assert column(read(log, HOURLY, reading=zone, fill="next_open"), "return_bps") == in_bps(
        (102, 103)
    )


def test_holdings_in_a_frame():
    frame = pd.DataFrame({"date": DATES[:3], "weights": [{"A": 0.5}, {"B": 1.0}, {"A": 0.2}]})
    frame["prices"] = [{"A": 100, "B": 50}, {"A": 102, "B": 50}, {"A": 102, "B": 49}]
    found = softtape.audit_decisions(frame).performance.agent.total_return
    assert found == pytest.approx(1.01 * 0.98 - 1)


@pytest.mark.parametrize(
    ("log", "options", "message"),
    [
        (daily("action,close", "buy,1"), {}, "line 2: action is 'buy'.*--sell flat"),
        (daily("action,close", "2,1"), {"sell": "flat"}, "a number is an order"),
        (daily("action,qty,close", "buy,,1"), {}, "Every trade needs its size"),
        (daily("action,close", "1,0"), {}, "line 2: close is '0'.*above zero"),
        (daily("action,close", "1,1"), {"fill": "open"}, "needs --bars"),
        (daily("action,return_bps", "1,1"), {"fill": "open"}, "--fill needs prices"),
        (
            '{"date": "2024-01-22", "positions": {"A": 0.5}, "prices": {"A": 1}}\n' * 2,
            {},
            "--positions shares, weights",
        ),
        ('date,holdings\n2024-01-22,"{""A"": 5}"\n2024-01-23,{A', {}, "line 3: holdings is '{A'"),
        (daily("action", 1).replace("A,", "B,"), {"bars": DAILY}, "shares no stock-day"),
        (daily("action", 1), {"bars": "date,close\n01/02/2024,1\n01/03/2024,2\n"}, "--date_order"),
        (daily("action", 1), {"bars": DAILY + f"{DATES[0]},A,1,1,1,1\n"}, "two prices for 'A'"),
    ],
)
def test_a_log_that_could_mean_two_things_names_the_flag(read, log, options, message):
    with pytest.raises(SofttapeError, match=message):
        read(log, **options)


def test_a_folder_joins_parts_and_keeps_agents_apart(tmp_path):
    log = "date,action,close\n2024-01-22,1,100\n2024-01-23,0,101\n"
    for name in ("one/AAPL.csv", "one/MSFT.csv", "two/AAPL.csv"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(log)
    (tmp_path / "bars.csv").write_text(DAILY)
    with pytest.warns(SofttapeWarning, match="bars.csv has no column of actions"):
        arms = read_arms(find_decisions([tmp_path]), LogOptions(), ReadOptions(), None)
    assert {arm.name: set(arm.decisions["symbol"]) for arm in arms} == {
        "one": {"AAPL", "MSFT"},
        "two": {"AAPL"},
    }
    (tmp_path / "one/MSFT.csv").write_text(log.replace(",0,", ",maybe,"))
    with pytest.raises(SofttapeError, match=r"MSFT\.csv, line 3: action is 'maybe'"):
        audit_files(paths=[tmp_path / "one"])


def test_orders_carry_through_a_folder_with_a_file_for_each_date(tmp_path):
    for day, action in zip(DATES, ["buy", "hold", "sell"], strict=False):
        record = {"ticker": "A", "date": day, "action": action, "price": 100}
        (tmp_path / f"{day}.jsonl").write_text(json.dumps(record))
    result = audit_files(paths=[tmp_path], sell="flat")
    assert result.decisions.sort("date")["action"].to_list() == [1, 1, 0]


NIGHTS = [
    "22 18:00",
    "22 23:00",
    "23 04:00",
    "23 09:00",
    "23 18:00",
    "23 23:00",
    "24 04:00",
    "24 09:00",
]


@pytest.mark.parametrize("reading", [{}, {"calendar": "CMES"}])
def test_a_session_that_crosses_midnight_is_one_trading_date(read, reading):
    log = "symbol,timestamp,action,return_bps\n" + "".join(f"F,2024-01-{t},1,5\n" for t in NIGHTS)
    rows = read(log, reading=reading).decisions.select(pl.col("date").dt.day(), "step").rows()
    assert rows == [(day, step) for day in (23, 24) for step in range(4)]


def minute_bars(calendar, zone, opens, minutes):
    """Sessions whose price starts at 1,000 and gains 1 a minute, the nights aside."""
    stamps = pl.Series([at + timedelta(minutes=n) for at in opens for n in range(minutes)])
    first = 1000.0 + np.arange(len(stamps))
    prices = {"open": first, "high": first + 1, "low": first, "close": first + 1, "volume": 1.0}
    frame = pl.DataFrame({"symbol": "A", "timestamp": stamps.dt.replace_time_zone(zone), **prices})
    return Bars(frame=frame, calendar=calendar)


def test_minute_bars_price_a_session_that_crosses_midnight(read):
    bars = minute_bars("CMES", "America/Chicago", [datetime(2024, 1, 22, 17)], 1380)
    arm = read("symbol,timestamp,action\nA,2024-01-22 23:00,1\nA,2024-01-23 01:00,0\n", bars)
    assert column(arm, "date") == [date(2024, 1, 23)] * 2
    assert column(arm, "return_bps") == in_bps((1360, 1480), (1480, 2380))


def test_minute_bars_price_a_daily_log_across_the_night(read):
    opens = [datetime(2024, 1, day, 9, 30) for day in (22, 23, 24)]
    bars = minute_bars("XNYS", "America/New_York", opens, 390)
    log = (
        "symbol,timestamp,action\nA,2024-01-22 10:00,1\nA,2024-01-23 10:00,0\nA,2024-01-23 18:00,1"
    )
    arm = read(log, bars, episodes="run")
    assert "trade at the next open. --timezone overrides." in "".join(arm.how_read)
    assert column(arm, "return_bps") == in_bps((1030, 1420), (1420, 1780), (1780, 2170))
    assert column(arm, "delayed_return_bps")[:2] == in_bps((1031, 1421), (1421, 1781))
    assert column(read(daily("action", 1, 0), bars), "return_bps") == in_bps(
        (1390, 1780), (1780, 2170)
    )


def test_a_public_log_of_orders_matches_a_plain_backtest(real_data):
    path = real_data / "logs/finmem/decisions.csv"
    log = pd.read_csv(path).pivot(index="date", columns="ticker")
    held = log["decision"].map({"buy": 1.0, "sell": 0.0}.get).astype(float).ffill().fillna(0)
    gains = (held.shift() * log["close"].pct_change()).mean(axis=1).dropna()
    audit = audit_files(paths=[path], sell="flat").audit
    assert audit.performance.agent.total_return == pytest.approx((1 + gains).prod() - 1)


def test_a_public_log_of_holdings_ends_at_its_own_accounts_value(real_data):
    folder = real_data / "logs/ai_trader"
    bars = folder / "A_stock_hourly.csv"
    closes = pd.read_csv(bars).groupby("stock_code")["close"].last()
    for name, audit in audit_files(paths=[folder], bars=bars, fill="open").arms.items():
        held = json.loads((folder / f"{name}.jsonl").read_text().splitlines()[-1])["positions"]
        value = held.pop("CASH") + (pd.Series(held) * closes).sum()
        assert audit.performance.agent.total_return == pytest.approx(value / 1e5 - 1, abs=1e-3)
