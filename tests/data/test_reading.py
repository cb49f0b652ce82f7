"""What the reader decides, counts, warns of and refuses."""

import contextlib
import io
import warnings
from datetime import datetime

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from softtape.data.bars import Bars
from softtape.data.reading import ReadOptions, read_bars
from softtape.errors import SofttapeError, SofttapeWarning
from softtape.io.tables import delimited
from tests.data.market import (
    MINUTE,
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
ROW = pl.int_range(pl.len())


@pytest.fixture
def read(tmp_path):
    def write_and_read(text, calendar="XNYS", **options):
        for name, content in (text if isinstance(text, dict) else {"ABC.csv": text}).items():
            (tmp_path / name).write_text(content)
        return read_with_quality(tmp_path, ReadOptions(calendar=calendar, **options))

    return write_and_read


def changed(bars, row, **values):
    return bars.with_columns(
        pl.when(row == ROW).then(pl.lit(value)).otherwise(name).alias(name)
        for name, value in values.items()
    )


def test_every_row_is_accounted_for(read):
    bars = changed(changed(changed(BARS, 5, close=None), 6, close=-1.0), 7, high=1.0)
    bars = changed(changed(bars, 20, open=0.0), 390, open=None)
    early = make_bars(hours=[("09:00", 2)]).with_columns(volume=1.0)
    found, quality = read(plain_csv(pl.concat([bars, bars[100:103], early])) + "End of file\n")
    assert quality.rows() == {
        "kept": 777,
        "outside hours": 4,
        "exact duplicate": 3,
        "unusable: no price": 1,
        "unusable: price not positive": 1,
        "unusable: high below low": 1,
    }
    assert (quality.repaired, quality.text_lines) == (2, 1)
    # Generated opens equal the last close, so the repair restores them, except on a day's first.
    assert_same(found, changed(BARS, 390, open=BARS["close"][390]).filter(~ROW.is_in([5, 6, 7])))


def test_small_blocks_and_any_row_order_give_the_same_bars(read, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 9000)
    monkeypatch.setattr(delimited, "MAX_LINE_BYTES", 5000)
    bars = pl.concat([make_bars("007", seed=1), make_bars("NA", seed=2)])
    shuffled = bars.with_columns(clock()).sample(fraction=1, shuffle=True, seed=0)
    assert_same(read(shuffled.write_csv())[0], bars)


def test_each_file_has_its_own_zone_and_stamp(read):
    other = make_bars("XYZ", seed=1)
    files = {"ABC.csv": plain_csv(BARS), "XYZ.csv": plain_csv(other, zone="UTC", end=True)}
    with pytest.warns(SofttapeWarning, match="Some files seem to stamp"):
        bars, quality = read(files)
    assert_same(bars, pl.concat([BARS, other]))
    assert "Time zone: UTC, from the hours of trading (1 of 2 files)" in str(quality.decisions())


def test_a_file_with_no_evidence_follows_its_like(read):
    midday = make_bars("XYZ", hours=[("11:05", 30)])
    files = {"ABC.csv": plain_csv(BARS, end=True), "XYZ.csv": plain_csv(midday, end=True)}
    assert_same(read(files)[0], pl.concat([BARS, midday]))


def test_a_stamp_without_evidence_is_assumed_aloud(read):
    midday = make_bars(hours=[("11:05", 30)])
    with pytest.warns(SofttapeWarning, match="start is assumed; give --stamp"):
        assert_same(read(plain_csv(midday))[0], midday)
    assert_same(read(plain_csv(midday, end=True), stamp="end")[0], midday)


def test_without_volume_the_grid_tells_the_stamp(read):
    bars, _ = read(BARS.select(clock(end=True), *VALUES[:4]).write_csv())
    assert_same(bars, BARS.with_columns(volume=pl.lit(None, pl.Float64)))


def test_without_volume_extended_hours_tell_the_stamp(read):
    bars = with_extended_hours(BARS).with_columns(
        pl.when(pl.col("volume") > 50).then(price).otherwise("close").alias(price)
        for price in VALUES[:3]
    )
    text = bars.select(clock("%F %T%z", end=True), *VALUES[:4]).write_csv()
    assert read(text)[0].frame["timestamp", "close"].equals(BARS["timestamp", "close"])


def test_a_morning_cut_short_still_tells_its_zone(read):
    assert_same(read(plain_csv(with_extended_hours(BARS).head(330 + 45)))[0], BARS.head(45))


def test_parquet_with_a_fixed_offset(tmp_path):
    table = BARS.to_pandas().set_index("timestamp").tz_convert("+05:30").rename_axis(None)
    table.to_parquet(tmp_path / "bars.parquet")
    assert_same(read_bars(tmp_path), BARS)


def test_a_half_day_ends_early(read):
    bars = make_bars(days=["2024-11-27", "2024-11-29"])
    bars = bars.with_columns(volume=pl.when(ROW < 390 + 210).then("volume").otherwise(5))
    assert_same(read(plain_csv(bars))[0], bars.head(390 + 210))


@pytest.mark.parametrize("extend", [lambda bars: bars, with_extended_hours])
def test_a_third_zone_needs_the_flag(read, extend):
    text = plain_csv(extend(BARS), zone="America/Chicago")
    with pytest.raises(SofttapeError, match=r"moved by \+1 hours.*--timezone"):
        read(text)
    assert_same(read(text, timezone="america/chicago")[0], BARS)


def test_times_that_fit_both_zones_need_the_flag(read):
    with pytest.raises(SofttapeError, match=r"both as America/New_York and as UTC.*--timezone"):
        read(plain_csv(make_bars(hours=[("15:00", 50)])))


@pytest.mark.parametrize("zone", ["Europe/London", "UTC"])
def test_one_summer_day_tells_london_from_utc(read, zone):
    days = [*(f"2024-03-{day}" for day in range(18, 23)), "2024-04-02"]
    bars = make_bars(days=days, zone="Europe/London", hours=[("08:00", 510)])
    text = plain_csv(bars, zone=zone)
    assert_same(read(text, "XLON")[0], bars)
    with pytest.raises(SofttapeError, match="Give --calendar"):
        read(text, None)


def test_day_and_month(read):
    def written(*days):
        return plain_csv(make_bars(days=days), spelling="%m/%d/%Y %H:%M")

    april = make_bars(days=["2024-04-03"])
    with pytest.raises(SofttapeError, match=r"2024-03-04 \(dmy\) or 2024-04-03.*--date_order"):
        read(written("2024-04-03"))
    assert_same(read(written("2024-04-03"), date_order="mdy")[0], april)
    # The other reading of 3 August is a Saturday.
    assert_same(read(written("2024-03-08"))[0], make_bars(days=["2024-03-08"]))
    bars, _ = read({"ABC.csv": written("2024-04-03"), "XYZ.csv": written("2024-04-15")})
    assert bars.frame["timestamp"].head(390).equals(april["timestamp"])


def test_an_unclear_column_order_needs_the_flag(read):
    few = BARS.head(6).with_columns(high=pl.col("high") + 0.05, low=pl.col("low") - 0.05)
    text = few.select(clock(), "high", "low", "open", "close", "volume").write_csv(
        include_header=False
    )
    with pytest.raises(SofttapeError, match="--column_order"):
        read(text)
    assert_same(read(text, column_order="timestamp,high,low,open,close,volume")[0], few)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (plain_csv(pl.concat([BARS, changed(BARS, 3, volume=1.0)])), "ABC has two bars.*09:33"),
        (plain_csv(BARS.gather_every(5)), "5-minute bars"),
        (plain_csv(BARS.gather_every(390), spelling="%Y-%m-%d"), "daily bars"),
        (plain_csv(make_bars(days=[f"2024-03-1{d}" for d in "123"])[::390]), "daily bars"),
        (plain_csv(BARS.with_columns(TIME + ROW * MINUTE / 4)), "ticks or bars of seconds"),
        (plain_csv(BARS).replace("high", "PM High"), "No column is named high"),
        (plain_csv(BARS, spelling="day %j at %H"), "on line 2 is not a date and time"),
        (plain_csv(BARS) + "timestamp,close,high,low,open,volume\n", "Line 782 starts another"),
        (plain_csv(BARS.with_columns(close=0.0)), "780 with price not positive"),
        (plain_csv(BARS.clear()), "No usable bar"),
        ("", "No usable bar"),
    ],
    ids=lambda value: value if len(value) < 40 else "text",
)
def test_refusals_name_their_cause(read, text, cause):
    with pytest.raises(SofttapeError, match=cause):
        read(text)


@pytest.mark.parametrize(
    "option",
    [
        {"calendar": "Mars"},
        {"timezone": "Mars"},
        {"stamp": "mid"},
        {"column_order": "open,close"},
        {"encoding": "Mars"},
    ],
    ids=str,
)
def test_bad_options_name_their_flag(option):
    with pytest.raises(SofttapeError, match=next(iter(option))):
        ReadOptions(**option)


@pytest.mark.parametrize(
    ("bars", "warning"),
    [
        (
            pl.concat([BARS[:390], BARS[390:].with_columns(pl.col(VALUES[:4]) / 2)]),
            "split: 1, such as ABC 2024-03-11 09:30",
        ),
        (changed(BARS, 9, high=500.0), "bad tick does: 1, such as ABC 2024-03-08 09:39"),
        (changed(BARS, 9, open=51.0), "outside their high and low"),
        (make_bars(days=["2024-07-02", "2024-07-04", "2024-07-05"]), "390 bars.*2024-07-04"),
        (
            make_bars(days=["2024-03-06", "2024-03-07", "2024-03-08"], hours=[("09:30", 380)]),
            "10 of the 390 minutes.*15:50",
        ),
        (make_bars(hours=[("09:30", 450)]), "110 bars outside the hours of XNYS are about as busy"),
    ],
    ids=["split", "tick", "range", "holiday", "shorter hours", "longer hours"],
)
def test_warnings(read, bars, warning):
    with pytest.warns(SofttapeWarning, match=warning):
        read(plain_csv(bars), stamp="start")


def test_dates_beyond_the_known_holidays(read):
    bars = make_bars(days=["2061-01-03", "2061-01-05"], zone=SHANGHAI)
    with pytest.warns(SofttapeWarning, match="does not reach 2061-01-03"):
        assert_same(read(plain_csv(bars), "XSHG")[0], bars)


def test_the_encoding_can_be_given(tmp_path):
    bars = make_bars("Яндекс")
    (tmp_path / "bars.csv").write_text(bars.write_csv(), "koi8_r")
    assert_same(read_bars(tmp_path, ReadOptions(encoding="koi8_r")), bars)


def test_a_folder_in_one_code_page_gives_one_decision(tmp_path):
    for number, name in enumerate(["Сбербанк России", "Газпром нефть"]):
        (tmp_path / f"{number}.csv").write_text(make_bars(name).write_csv(), "cp1251")
    decisions = [text for text in read_with_quality(tmp_path)[1].decisions() if "Text" in text]
    assert decisions == ["Text: read as cp1251, which gives 'Сбербанк'. --encoding overrides."]


def test_symbol_names_one_stock_only(read):
    assert read(plain_csv(BARS), symbol="000001")[0].frame["symbol"].unique().to_list() == [
        "000001"
    ]
    with pytest.raises(SofttapeError, match="--symbol names one stock"):
        read(pl.concat([BARS, make_bars("XYZ")]).write_csv(), symbol="ABC")


def test_stored_bars_open_silently_and_combine_with_others(tmp_path, read, capsys):
    stored = tmp_path / "stored.parquet"
    Bars(frame=BARS, calendar="XNYS").save(stored)
    assert_same(read_bars(stored), BARS)
    assert capsys.readouterr().err == ""
    other = make_bars("XYZ")
    both, _ = read({"XYZ.csv": plain_csv(other, end=True)}, None, stamp="end")
    assert_same(both, pl.concat([BARS, other]))
    with pytest.raises(SofttapeError, match="XNYS, XSHG"):
        read_bars(stored, ReadOptions(calendar="XSHG"))


def test_simulated_bars_keep_their_label(tmp_path, read):
    Bars(frame=BARS, calendar="XNYS", simulation={"signal": 1}).save(tmp_path / "a.parquet")
    assert read_bars(tmp_path).simulation == {"signal": 1}
    with pytest.raises(SofttapeError, match="Simulated bars are read on their own"):
        read(plain_csv(BARS))


def _samples():
    bars, parquet = BARS.head(40), io.BytesIO()
    bars.write_parquet(parquet, compression="uncompressed")
    bare = bars.select(clock("%Y%m%d"), clock("%H%M%S").alias("time"), *VALUES)
    texts = (bars.write_csv(), plain_csv(bars), bare.write_csv(include_header=False, separator=";"))
    return [parquet.getvalue(), *(text.encode() for text in texts)]


JUNK = st.binary(max_size=4) | st.sampled_from(
    [b'"', b",", b";", b"\n", b"\r", b"-", b"e999", b"9" * 20, b"nan", b"\0", b"close", b" ", b"Z"]
)


@settings(max_examples=120)
@given(
    sample=st.sampled_from(_samples()),
    edits=st.lists(st.tuples(st.floats(0, 1), st.sampled_from([0, 1, 9, 5000]), JUNK), max_size=4),
)
def test_damaged_files_give_sound_bars_or_a_clear_error(tmp_path_factory, sample, edits):
    for place, removed, added in edits:
        start = int(place * len(sample))
        sample = sample[:start] + added + sample[start + removed :]
    path = tmp_path_factory.getbasetemp() / "damaged.csv"
    path.write_bytes(sample)
    with contextlib.suppress(SofttapeError), warnings.catch_warnings():
        warnings.simplefilter("ignore", SofttapeWarning)
        frame = read_bars(path, ReadOptions(calendar="XNYS")).frame
        assert frame.select(pl.struct("symbol", "timestamp").is_unique().all()).item()
        assert frame.select(
            pl.all_horizontal(pl.col(VALUES[:4]) > 0).all(ignore_nulls=False)
        ).item()
        assert frame["timestamp"].dt.time().min() >= datetime(2024, 1, 1, 9, 30).time()
