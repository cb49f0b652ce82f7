"""A guessed calendar and a given zone must fit, and hours that never trade are no gaps."""

from datetime import datetime

import polars as pl
import pytest

from softtape.data.bars import Bars
from softtape.data.reading import ReadOptions, read_bars
from softtape.errors import SofttapeError, SofttapeWarning
from softtape.io.tables import delimited
from softtape.workflows.bars import ingest
from tests.data.exchanges import exchange_bars, outcome
from tests.data.market import TIME, assert_same, clock, make_bars, plain_csv, with_extended_hours

pytestmark = pytest.mark.filterwarnings("error::softtape.errors.SofttapeWarning")

VOLUME = pl.col("volume")
WEEK = [f"2024-04-{day:02}" for day in range(8, 13)]


def on_clock(bars, zone):
    return bars.with_columns(TIME.dt.convert_time_zone(zone).dt.replace_time_zone(None))


@pytest.mark.parametrize(
    ("calendar", "season", "clock"),
    [
        ("XLON", "a summer week", "UTC"),  # nearly Moscow's hours
        ("XETR", "summer", "UTC, zone named"),
        ("XTSE", "summer", "local"),  # New York's hours, and other holidays
        ("XSGO", "summer", "UTC"),
        ("XBOG", "winter", "local, zone named"),
        ("XMEX", "clocks change", "UTC"),  # New York's hours until its clocks change
        ("XCBF", "a summer week", "UTC"),  # a quarter of an hour more than New York
        ("XHAM", "a winter week", "local, zone named"),  # Xetra's zone, and longer hours
    ],
)
def test_a_calendar_that_nearly_fits_is_asked_for(calendar, season, clock):
    assert outcome(calendar, season, clock) == ("question", None)


@pytest.mark.parametrize("calendar", ["XNYS", "XSHG", "XHKG", "XMOS"])
@pytest.mark.parametrize(("season", "clock"), [("winter", "local"), ("summer", "UTC")])
def test_a_calendar_that_fits_needs_no_flag(calendar, season, clock):
    assert outcome(calendar, season, clock) == ("right", calendar)


def test_a_piece_of_new_yorks_extended_hours_is_not_taken_for_hong_kong():
    bars = on_clock(with_extended_hours(make_bars(days=WEEK[:2])), "America/New_York")
    start, end = datetime(2024, 4, 8, 13), datetime(2024, 4, 9, 12)
    with pytest.raises(SofttapeError, match="Give --calendar"):
        read_bars(bars.filter(TIME.is_between(start, end, closed="left")))


def test_the_question_names_the_holiday_and_the_flag_settles_it():
    toronto = exchange_bars("XTSE", "2024-07-02", "2024-07-05")
    written = on_clock(toronto, "UTC")
    with pytest.raises(SofttapeError, match=r"390 bars.*XNYS is closed.*2024-07-04.*--calendar"):
        read_bars(written)
    assert_same(read_bars(written, ReadOptions(calendar="XTSE")), toronto)


def test_us_bars_need_no_flag_with_earnings_an_auction_or_filled_holidays():
    regular = make_bars(days=WEEK)
    earnings = (TIME.dt.day() == 10) & (TIME.dt.hour() >= 16)
    busy = with_extended_hours(regular).with_columns(
        volume=pl.when(earnings).then(9000.0).otherwise(VOLUME)
    )
    auctions = make_bars(days=WEEK, hours=[("16:00", 3)]).with_columns(volume=8e4)
    for bars in (busy, pl.concat([regular, auctions])):
        assert_same(read_bars(on_clock(bars, "America/New_York")), regular)
    filled = pl.concat([regular, make_bars(days=["2024-04-13"]).with_columns(volume=0.0)])
    with pytest.warns(SofttapeWarning, match="390 bars lie on days when XNYS is closed"):
        assert_same(read_bars(filled), regular)


def future():
    """Two weeks of a future that pauses from 16:00 to 17:00 in Chicago, as CME's do."""
    return exchange_bars("CMES", "2024-04-08", "2024-04-19")


@pytest.mark.parametrize("zone", ["America/Chicago", "UTC"])
def test_a_futures_daily_pause_tells_its_zone(zone):
    options = ReadOptions(calendar="CMES", stamp="start")
    assert_same(read_bars(on_clock(future(), zone), options), future())


def test_a_zone_that_misplaces_a_futures_pause_is_refused():
    def read(timezone):
        options = ReadOptions(calendar="CMES", timezone=timezone, stamp="start")
        return read_bars(on_clock(future(), "America/New_York"), options)

    with pytest.raises(SofttapeError, match=r"1 hour\(s\) after.*would fit as America/New_York\."):
        read("America/Chicago")
    with pytest.raises(SofttapeError, match=r"would fit as America/New_York\. Give --timezone"):
        read(None)
    assert_same(read("America/New_York"), future())


def test_a_zone_that_misplaces_a_stocks_session_is_refused():
    with pytest.raises(SofttapeError, match=r"1 hour\(s\) before.*would fit as America/Chicago"):
        read_bars(
            on_clock(make_bars(days=WEEK), "America/Chicago"),
            ReadOptions(calendar="XNYS", timezone="America/New_York"),
        )


def test_local_times_that_were_written_as_epochs_are_refused():
    bars = on_clock(make_bars(days=WEEK), "America/New_York").with_columns(TIME.dt.epoch("ms"))
    with pytest.raises(SofttapeError, match=r"4 hour\(s\) before that of XNYS.*without a zone"):
        read_bars(bars, ReadOptions(calendar="XNYS"))


@pytest.mark.parametrize("block_bytes", [1 << 23, 9000])
def test_cst_beside_cdt_is_chicagos(tmp_path, monkeypatch, block_bytes):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", block_bytes)
    for bars in (make_bars(), make_bars().reverse()):
        text = plain_csv(bars, spelling="%F %T %Z", zone="America/Chicago")
        assert text.count("CST") == text.count("CDT") == 390
        (tmp_path / "ABC.csv").write_text(text)
        assert_same(read_bars(tmp_path), make_bars())


def test_cst_alone_may_be_chinas(tmp_path):
    bars = make_bars(zone="Asia/Shanghai")
    (tmp_path / "ABC.csv").write_text(plain_csv(bars, spelling="%F %T CST"))
    assert_same(read_bars(tmp_path), bars)


def singapore(symbol, days=WEEK[:2]):
    return make_bars(symbol, days, "Asia/Singapore", hours=[("09:00", 180), ("13:00", 240)])


def test_a_break_that_the_calendar_omits_is_no_gap(tmp_path, monkeypatch):
    monkeypatch.setattr("softtape.data.vendors.merging.PIECE_ROWS", 1)
    # 378 is nine tenths of the 420 minutes that trade.
    stocks = [singapore("A"), singapore("B")[:-42], singapore("C")[:-43], singapore("D", WEEK[:1])]
    stocks += [singapore("E").filter(clock("%H") != "16")]
    pl.concat(stocks).write_csv(tmp_path / "bars.csv")
    out = tmp_path / "bars.parquet"
    with pytest.warns(SofttapeWarning, match="No day has a bar in 60 of the 480"):
        days = ingest(paths=[str(tmp_path / "bars.csv")], out=out, calendar="XSES").stock_days
    with pytest.warns(SofttapeWarning, match="No day has a bar in 60 of the 480"):
        panel = read_bars(out).panel()
    assert "".join(panel.symbols) == "ABCD" + "AB"
    assert days.filter(pl.col("left_out").is_null())["symbol"].to_list() == [*panel.symbols]
    assert (panel.prices[0, 180:240] == stocks[0]["close"][179]).all()


def test_one_dates_pause_may_be_a_halt():
    with pytest.raises(SofttapeError, match="1 have under 90%"):
        Bars(frame=singapore("A", WEEK[:1]), calendar="XSES").panel()
