"""Other people's logs, as files and as frames."""

import gzip
from datetime import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest

from softtape.data.bars import Bars
from softtape.data.grid import build_panel
from softtape.data.logs.options import LogOptions
from softtape.data.reading import ReadOptions, read_bars
from softtape.errors import SofttapeError, SofttapeWarning
from softtape.workflows.frame_audit import audit_decisions
from softtape.workflows.logs import read_arms
from tests.audit.tables import above_open, audit_of, in_bps, noise, play_rule, table_of

pytestmark = pytest.mark.filterwarnings("ignore:Dates played", "ignore:Bars that move")
HEADER = "symbol,date,step,action,return_bps\n"
FIRST = "A,2024-01-22,0,1,12.5\n"
RETURNS = noise(5, 3, 8)
TABLE = table_of(above_open(RETURNS), RETURNS)


def read(tmp_path, content, *, panel=None, reading=None, **options):
    path = tmp_path / "log.csv"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    arms = read_arms([path], LogOptions(**options), ReadOptions(**reading or {}), panel)
    return arms[0].decisions if len(arms) == 1 else arms


SOUND = f"{HEADER}000001,2024-01-22,0,1,12.5\n000001,2024-01-22,1,0,-5\n000001,2024-01-22,2,,7\n"
SPELLINGS = {
    "words": (SOUND.replace(",1,12", ", LONG ,12").replace(",0,-", ",Flat,-"), {}),
    "truth values": (SOUND.replace(",1,12", ",True,12").replace(",0,-", ",FALSE,-"), {}),
    "floats": (SOUND.replace(",1,12", ",1.0,12").replace(",,", ",NaN,"), {}),
    "european": ("Export\n\n" + SOUND.replace(",", ";").replace(".", ","), {}),
    "utf-16": (SOUND.replace("\n", "\r\n").encode("utf-16"), {}),
    "packed": (gzip.compress(SOUND.encode()), {}),
    "appended": (SOUND.replace("-5\n", f"-5\n{HEADER}") + "Total,,,,14.5\n", {}),
    "mapped": (
        SOUND.replace(HEADER, "Stock,Day,k,side,gain\n"),
        {
            "columns": {
                "symbol": "Stock",
                "date": "day",
                "step": "k",
                "action": "side",
                "return": "gain",
            },
            "unit": "bps",
        },
    ),
    "timestamps in percent": (
        "ticker,timestamp,action,ret\n000001,2024-01-22 10:00,,0.07\n"
        "000001,2024-01-22 09:50,0,-0.05\n000001,2024-01-22 09:40,1,0.125\n",
        {"unit": "percent"},
    ),
    "a clock and percent signs": (
        "symbol,date,time,action,return\n000001,22/01/2024,9:40,1,0.125%\n"
        "000001,22/01/2024,9:50,0,-0.05%\n000001,22/01/2024,10:00,,0.07%\n",
        {},
    ),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_spellings_give_the_same_table(tmp_path, spelling):
    content, options = SPELLINGS[spelling]
    table = read(tmp_path, content, **options).sort("step")
    assert table.select("symbol", pl.col("date").cast(str)).unique().rows() == [
        ("000001", "2024-01-22")
    ]
    assert table.select("step", "action").rows() == [(0, 1), (1, 0), (2, None)]
    assert table["return_bps"].to_list() == pytest.approx([12.5, -5, 7])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (HEADER + FIRST + "A,2024-01-22,1,maybe,3\n", "line 3: action is 'maybe'.*a number"),
        (HEADER + FIRST + "\nB,2024-01-22,0,1,3\n" + FIRST, "line 5 repeats line 2.*'A' at step 0"),
        (HEADER + FIRST + "A,2024-01-22,1.5,1,3\n", "line 3: step is '1.5'"),
        (HEADER + FIRST + "A,2024-13-45,1,1,3\n", "line 3: date is '2024-13-45'"),
        (HEADER + FIRST + ",2024-01-22,1,1,3\n", "line 3: symbol is empty"),
        (HEADER + FIRST + "A,2024-01-22,1,1,inf\n", "line 3: return_bps is 'inf'"),
        (HEADER + FIRST + "A,2024-01-22,1,1,-20000\n", "line 3.*more than the whole price"),
        (HEADER + "A,2024-01-22,0,1,0.0012\n", "line 2: return_bps is 0.0012.*doubtful.*--unit"),
        (HEADER + "A,01/02/2024,0,1,5\n", "--date_order dmy or mdy"),
        (HEADER.replace("_bps", "") + FIRST, "unit of 'return' is unknown"),
        (HEADER.replace("action", "call") + FIRST, "--columns.action NAME.*'call'"),
        (HEADER.replace("step", "k") + FIRST + FIRST, "in what order"),
        (HEADER.replace("return_bps", "x") + FIRST, "no returns.*--bars"),
        (HEADER.replace("symbol", "x") + FIRST, "no symbols"),
        (HEADER.replace("return_bps", "action") + FIRST, "2 columns named 'action'"),
        (HEADER, "holds no decisions"),
        ("", "empty or has no header"),
    ],
)
def test_a_mistake_is_named_with_its_line(tmp_path, content, message):
    with pytest.raises(SofttapeError, match=message):
        read(tmp_path, content)


def test_a_stated_unit_is_obeyed_but_still_doubted(tmp_path):
    with pytest.warns(SofttapeWarning, match="line 2.*doubtful"):
        table = read(tmp_path, HEADER + FIRST, unit="percent")
    assert table["return_bps"].to_list() == [1250]


def test_profits_in_place_of_returns_are_doubted():
    with pytest.warns(SofttapeWarning, match="the agent chose which returns are scored"):
        audit_decisions(TABLE.with_columns(pl.col("return_bps") * pl.col("action")))


def test_an_arm_column_splits_a_file(tmp_path):
    arms = read(tmp_path, f"arm,{HEADER}z,{FIRST}a,{FIRST}z,A,2024-01-22,1,0,3\n")
    assert [(arm.name, arm.decisions.height) for arm in arms] == [("z", 2), ("a", 1)]


def test_a_missing_row_does_not_shift_the_later_steps(tmp_path):
    rows = [("A", "09:40"), ("A", "09:50"), ("A", "10:00"), ("B", "09:40"), ("B", "10:00")]
    lines = "".join(f"{symbol},2024-01-22 {clock},1,5\n" for symbol, clock in rows)
    table = read(tmp_path, "symbol,timestamp,action,return_bps\n" + lines)
    assert table["step"].to_list() == [0, 1, 2, 0, 2]


def test_pandas_and_polars_frames_give_the_same_audit():
    expected = audit_of(TABLE, foreign=True)
    assert audit_decisions(TABLE) == expected
    frame = TABLE.to_pandas().astype({"symbol": "category"}).set_index(["symbol", "date"])
    frame["action"] = [
        ("long", True, 1)[i % 3] if a else "flat" for i, a in enumerate(frame["action"])
    ]
    frame["gain"] = frame.pop("return_bps") / 1e4
    frame["unrelated"] = object()
    found = audit_decisions(frame, columns={"return": "gain"}, unit="fraction")
    assert vars(found.predictive) == pytest.approx(vars(expected.predictive))


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        (TABLE.with_columns(arm="symbol"), {}, "holds 3 arms"),
        (TABLE.with_columns(action=pl.lit("up")), {}, r"row 0: action is 'up' \(120 such rows\)"),
        (TABLE.with_columns(note=pl.concat_list("step")), {}, "note holds List"),
        (TABLE.with_columns(return_bps=1e300), {}, "No interval gains that much"),
        (TABLE.clear(), {}, "holds no decisions"),
        (TABLE, {"columns": {"call": "action"}}, "has no 'call'"),
        (TABLE, {"unit": "pct"}, "bps, percent, fraction"),
        (TABLE.to_dicts(), {}, "not a list"),
    ],
)
def test_a_wrong_frame_is_refused(frame, options, message):
    with pytest.raises(SofttapeError, match=message):
        audit_decisions(frame, **options)


@pytest.fixture(scope="module")
def bars(tmp_path_factory):
    """One day that opens at 100 and gains 1 a minute, until it stands still from 15:00."""
    start, end = datetime(2024, 1, 22, 9, 30), datetime(2024, 1, 22, 15, 59)
    stamps = pl.datetime_range(start, end, "1m", time_zone="America/New_York", eager=True)
    opens, closes = (np.minimum(np.arange(390.0) + first, 430) for first in (100, 101))
    prices = {"open": opens, "high": closes, "low": opens, "close": closes}
    frame = pl.DataFrame({"symbol": "A", "timestamp": stamps, **prices, "volume": 1.0})
    path = tmp_path_factory.mktemp("bars") / "bars.parquet"
    Bars(frame=frame, calendar="XNYS").save(path)
    return path


def joined(tmp_path, bars, clocks, **options):
    log = "symbol,timestamp,action\n" + "".join(f"A,2024-01-22 {clock},1\n" for clock in clocks)
    return read(tmp_path, log, panel=build_panel(read_bars(bars)), **options)


def test_a_return_starts_at_the_first_price_at_or_after_its_decision(tmp_path, bars):
    table = joined(tmp_path, bars, ["09:30:00", "09:40:00", "09:49:01", "15:00:00"])
    assert table["return_bps"].to_list() == in_bps((100, 110), (110, 120), (120, 430), (430, 430))
    assert table["delayed_return_bps"][:2].to_list() == in_bps((101, 111), (111, 121))
    assert table["since_open_bps"][:3].to_list() == in_bps((100, 100), (100, 110), (100, 120))
    assert table["last_return_bps"][1:3].to_list() == in_bps((100, 110), (110, 120))
    assert table["locked"].to_list() == [False, False, False, True]


def test_zones_and_the_longest_holding(tmp_path, bars):
    aware = joined(tmp_path, bars, ["14:40Z"], interval=5)
    naive = joined(tmp_path, bars, ["14:40"], interval=5, reading={"timezone": "utc"})
    assert aware["return_bps"].to_list() == naive["return_bps"].to_list() == in_bps((110, 115))


def test_decisions_that_the_bars_cannot_price(tmp_path, bars):
    with pytest.raises(SofttapeError, match=r"outside regular hours.*--timezone"):
        joined(tmp_path, bars, ["04:40", "09:40"])
    table = joined(tmp_path, bars, ["09:00", "09:40", "09:50", "10:00"])
    assert table["return_bps"][:1].to_list() == in_bps((100, 110))
    with pytest.raises(SofttapeError, match="line 3 repeats line 2"):
        joined(tmp_path, bars, ["09:40", "09:40"])
    frame = pd.DataFrame({"symbol": ["A", "B"], "timestamp": "2024-01-22 10:00", "action": 1})
    with pytest.warns(SofttapeWarning, match="no price for 'B' on 2024-01-22"):
        assert audit_decisions(frame, bars=bars).flow.decisions_without_return == 1
    with pytest.raises(SofttapeError, match="shares no stock-day"):
        audit_decisions(frame[1:], bars=bars)


def test_timestamps_alone_recover_the_scores_on_real_bars(real_data):
    path = real_data / "panels" / "us20_2020.parquet"
    table = play_rule(build_panel(read_bars(path)), "above_open")
    instant = pl.col("date").cast(pl.Datetime) + pl.duration(minutes=580 + 10 * pl.col("step"))
    found = audit_decisions(table.select("symbol", "action", timestamp=instant), bars=path)
    expected = audit_of(table)
    assert (found.timing, found.predictive_strict) == (expected.timing, expected.predictive_strict)
    assert (found.behaviour.since_open.after_rise, found.behaviour.since_open.after_fall) == (1, 0)
