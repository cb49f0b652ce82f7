"""Faults that vendors' exports are known to have: each is mended, named or asked about."""

from datetime import timedelta

import numpy as np
import polars as pl
import pytest

import softtape
from softtape.data.bars import Bars, checked
from softtape.data.reading import ReadOptions, read_bars
from softtape.errors import SofttapeError, SofttapeWarning
from softtape.io import memory
from softtape.io.tables import delimited
from tests.commands import refusal, run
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

pytestmark = pytest.mark.filterwarnings("error::softtape.errors.SofttapeWarning")

BARS = make_bars()
WEEKS = make_bars(days=[f"2024-04-{day:02}" for day in (1, 2, 3, 4, 5, 8, 9, 10, 11, 12)])
DAY, VOLUME, ROW = TIME.dt.day(), pl.col("volume"), pl.int_range(pl.len())


@pytest.fixture
def read(tmp_path):
    def write_and_read(text, **options):
        (tmp_path / "ABC.csv").write_text(text)
        return read_bars(tmp_path / "ABC.csv", ReadOptions(**options))

    return write_and_read


def where(condition, value, otherwise):
    return pl.when(condition).then(value).otherwise(otherwise)


@pytest.mark.parametrize("hours", [3, 1, 0.5, -1, -4])
@pytest.mark.parametrize("extend", [with_extended_hours, lambda bars: bars], ids=["all", "regular"])
def test_dates_with_a_shifted_clock_are_named(read, hours, extend):
    moved = where(DAY.is_in([4, 5]), TIME + timedelta(hours=hours), TIME)
    text = plain_csv(extend(WEEKS).with_columns(timestamp=moved), spelling="%F %T%z")
    with pytest.warns(SofttapeWarning):
        bars = read(text, calendar="XNYS", stamp="start")
    (doubt,) = (doubt for doubt in bars.doubts if "shifted" in doubt)
    assert "shifted: 2024-04-04, 2024-04-05. " in doubt
    assert f"{abs(hours):g} hour(s) {'late' if hours > 0 else 'early'}" in doubt


@pytest.mark.parametrize(
    "bars",
    [
        WEEKS.with_columns(volume=where((DAY == 4) & (TIME.dt.hour() > 9), 30 * VOLUME, VOLUME)),
        WEEKS.with_columns(volume=where(DAY == 4, VOLUME / 30, VOLUME)),
        WEEKS.filter((DAY != 4) | (ROW % 390 > 115)),
        WEEKS[90:-120],
        WEEKS.with_columns(volume=500.0),
        WEEKS.with_columns(volume=None),
    ],
    ids=["news at ten", "a quiet day", "a late opening", "cut at both ends", "even", "no volume"],
)
def test_ordinary_days_raise_no_doubt(bars):
    assert checked(Bars(frame=bars, calendar="XNYS")).doubts == ()


@pytest.mark.parametrize(
    ("summed", "count", "first"),
    [(VOLUME.cum_sum(), 10, "01"), (where(DAY > 9, VOLUME.cum_sum().over(DAY), VOLUME), 3, "10")],
)
def test_cumulative_volume_is_named(read, summed, count, first):
    with pytest.warns(SofttapeWarning, match=f"cumulative.*: {count}, such as ABC 2024-04-{first}"):
        read(plain_csv(WEEKS.with_columns(volume=summed)))


def test_ingest_names_prices_that_move_without_volume_and_eval_names_them_once(tmp_path, capsys):
    # Of each day's 390 minutes, 39 have no volume, and the first of those follows no trade.
    moving = BARS.with_columns(**dict.fromkeys(VALUES[:4], 50 + ROW % 2 / 100))
    export, out = tmp_path / "ABC.csv", tmp_path / "bars.parquet"
    export.write_text(plain_csv(moving.with_columns(volume=where(ROW % 10 == 0, 0.0, VOLUME))))
    run("ingest", export, "--out", out)
    doubt = f"without any volume: {38 / 390:.0%}, most often for ABC on 2024-03-08"
    assert doubt in capsys.readouterr().err
    with pytest.warns(SofttapeWarning) as warned:
        result = softtape.evaluate(out, rule="last_up", mirror=0, draws=100)
    for sentences in (result.doubts, [str(warning.message) for warning in warned]):
        assert [doubt in text for text in sentences if "any volume: " in text] == [True]


def test_revised_bars_are_refused_by_file_or_chosen_by_the_flag(tmp_path, capsys):
    revised = BARS.with_columns(volume=where(ROW.is_in([400, 401]), VOLUME + 1, VOLUME))
    monday, tuesday, out = (tmp_path / name for name in ("ABC_1.csv", "ABC_2.csv", "out.parquet"))
    monday.write_text(plain_csv(BARS[:500]))
    tuesday.write_text(plain_csv(revised[390:]))
    message = refusal(capsys, "ingest", tmp_path, "--out", out)
    for part in (str(monday), str(tuesday), "2024-03-11 09:40", "--on_conflict last"):
        assert part in message
    assert sorted(tmp_path.iterdir()) == [monday, tuesday]
    for paths, choice, expected in (
        (tmp_path, "last", revised),
        (tmp_path, "first", BARS),
        ([tuesday, monday], "last", BARS),
    ):
        bars, quality = read_with_quality(paths, ReadOptions(on_conflict=choice))
        assert_same(bars, expected)
        assert (quality.revised, quality.duplicates, sum(quality.rows().values())) == (2, 108, 890)
    run("ingest", tmp_path, "--out", out, "--on_conflict=last")
    assert "revised 2" in " ".join(capsys.readouterr().out.split())


ALL_DAY = with_extended_hours(BARS)
AT_OPEN, AT_CLOSE = clock("%H:%M") == "09:30", clock("%H:%M") == "16:00"


@pytest.mark.parametrize("extended", [0.0, 50.0])
@pytest.mark.parametrize("auction", [False, True])
def test_no_volume_at_the_open_does_not_move_start_stamps(read, extended, auction):
    volume = where(AT_OPEN, 0.0, where(VOLUME == 50, extended, VOLUME))
    bars = ALL_DAY.with_columns(volume=where(AT_CLOSE & auction, 9e4, volume))
    expected = BARS.with_columns(volume=where(AT_OPEN, 0.0, VOLUME))
    assert_same(read(plain_csv(bars), calendar="XNYS"), expected)


def test_end_stamps_with_no_volume_outside_the_session_stay_end_stamps(read):
    silent = ALL_DAY.with_columns(volume=where(VOLUME == 50, 0.0, VOLUME))
    assert_same(read(plain_csv(silent, end=True)), BARS)
    with pytest.warns(SofttapeWarning, match="The end is assumed; give --stamp"):
        assert_same(read(plain_csv(silent[7:], end=True)), BARS)


@pytest.mark.parametrize("spelling", ["%F %T", "%F %T%z", "%F %T America/New_York"])
def test_trading_all_night_asks_for_the_calendar(read, spelling):
    regular = make_bars(days=["2024-04-02", "2024-04-03"])
    night = make_bars(days=["2024-04-02", "2024-04-03"], hours=[("00:00", 570), ("18:00", 360)])
    future = pl.concat([regular, night.with_columns(volume=50.0)]).sort("timestamp")
    with pytest.raises(SofttapeError, match=r"through the night.*Give --calendar"):
        read(plain_csv(future, spelling=spelling))
    assert_same(read(plain_csv(future, spelling=spelling), calendar="XNYS"), regular)


@pytest.mark.parametrize("header", [True, False])
def test_an_epochs_unit_may_change(read, header):
    epochs = TIME.dt.epoch("s") * pl.lit(1000, pl.Int64).pow(ROW // 200)
    assert_same(read(BARS.select(epochs, *VALUES).write_csv(include_header=header)), BARS)


@pytest.mark.parametrize("change", [5, 500])
def test_epochs_may_give_way_to_times_with_an_offset(read, change):
    times = where(change > ROW, TIME.dt.epoch("ms").cast(pl.String), clock("%FT%T%z"))
    assert_same(read(BARS.select(times, *VALUES).write_csv()), BARS)


def test_rows_that_lost_their_symbol_are_a_doubt(read):
    # As pandas leaves the ticker NA, once it has read and written the file.
    lost = pl.concat([BARS, BARS.with_columns(symbol=None)]).with_columns(clock())
    with pytest.warns(SofttapeWarning, match="780 with no symbol"):
        assert_same(read(lost.write_csv()), BARS)


@pytest.mark.parametrize("other", ["abc", "ABC.", "\uff21BC"])
def test_one_stock_under_two_spellings_is_a_doubt(read, other):
    with pytest.warns(SofttapeWarning, match="The symbols 'ABC' and .* are kept apart"):
        read(pl.concat([BARS, make_bars(other)]).write_csv())


def test_a_zero_open_takes_the_auctions_price_and_the_close_before_lunch(read):
    bars = make_bars(zone=SHANGHAI)
    auctions = bars.filter(AT_OPEN).with_columns(
        TIME - timedelta(minutes=1), **dict.fromkeys(VALUES[1:4], "open")
    )
    rows = pl.concat([bars, auctions]).sort("timestamp").with_columns(open=0.0)
    assert_same(read(plain_csv(rows, end=True)), bars)


@pytest.mark.parametrize("order", ["by time", "shuffled"])
def test_rows_on_disk_and_many_pieces_give_the_same_bars(tmp_path, monkeypatch, order):
    monkeypatch.setattr(memory, "SPOOL_BYTES", 1)
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 30_000)
    monkeypatch.setattr("softtape.data.vendors.merging.PIECE_ROWS", 1700)
    stocks = pl.concat(make_bars(symbol, seed=seed) for seed, symbol in enumerate("ABCDE"))
    closed = make_bars("AA", hours=[("05:00", 90)]).with_columns(volume=1.0)
    rows = pl.concat([stocks, closed, stocks[::50]])
    shuffled = np.random.default_rng(0).permutation(len(rows))
    rows = rows.sort("timestamp") if order == "by time" else rows[shuffled]
    rows.with_columns(clock(end=True)).write_csv(tmp_path / "all.csv")
    for _ in ("writes", "compares"):
        run("ingest", tmp_path / "all.csv", "--out", tmp_path / "bars.parquet")
    assert pl.read_parquet(tmp_path / "bars.parquet").equals(stocks)
    assert_same(read_bars(tmp_path / "all.csv"), stocks)
    assert len(list(tmp_path.iterdir())) == 2
