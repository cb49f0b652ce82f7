from datetime import UTC, date, datetime, time

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from softtape.errors import SofttapeError
from softtape.io.tables.times import parse_times
from softtape.io.tables.values import decimal_mark, parse_numbers

MOMENT = datetime(2024, 1, 31, 14, 30)
EPOCH = int(MOMENT.replace(tzinfo=UTC).timestamp())


@pytest.mark.parametrize(
    "cell",
    [
        "2024-01-31 14:30:00",
        " 2024-01-31T14:30 ",
        "2024/1/31 14:30:00.000",
        "2024.01.31 14:30",
        "20240131 143000",
        "20240131  14:30:00",
        "20240131T1430",
        "31.01.2024 14:30",
        "1/31/24 2:30 PM",
        "31-Jan-24 14:30",
        "Wed, January 31, 2024 2:30:00 pm",
        "2024年1月31日 14:30",
        "202401311430",
        20240131143000,
        "20240131143000000",
        "45322.604167",
        "45322,604167",
        MOMENT,
    ],
)
def test_times_without_a_zone(cell):
    times = parse_times(pl.Series([cell, cell, None]))
    assert times.written.to_list() == [MOMENT, MOMENT, None]
    assert times.utc is None
    assert not times.ambiguous


@pytest.mark.parametrize(
    "cell",
    [
        "2024-01-31T14:30:00Z",
        "2024-01-31T14:30:00.000000000Z",
        "2024-01-31 09:30:00-05:00",
        "2024-01-31 20:00:00+0530",
        "2024-01-31 09:30:00-05",
        "20240131 09:30:00 US/Eastern",
        "31.01.2024 16:30:00.000 GMT+0200",
        "2024-01-31 09:30 EST",
        EPOCH,
        f"{EPOCH}.0",
        str(EPOCH * 10**3),
        EPOCH * 10**6,
        str(EPOCH * 10**9),
        MOMENT.replace(tzinfo=UTC),
    ],
)
def test_times_that_name_an_instant(cell):
    assert parse_times(pl.Series([cell, None])).utc.to_list() == [MOMENT, None]


@pytest.mark.parametrize("day", ["2024-01-31", 20240131, "31/01/24", date(2024, 1, 31)])
@pytest.mark.parametrize("clock", ["9:30", "093000", 93000, 930, 93000000, time(9, 30)])
def test_a_date_beside_a_clock(day, clock):
    times = parse_times(pl.Series([day]), pl.Series([clock]))
    assert times.written.to_list() == [datetime(2024, 1, 31, 9, 30)]


def test_offsets_may_change_within_a_column():
    times = parse_times(pl.Series(["2024-03-08 09:30:00-05:00", "2024-03-11 09:30:00-04:00"]))
    assert times.utc.dt.hour().to_list() == [14, 13]
    assert times.written.dt.hour().to_list() == [9, 9]


def test_day_and_month_are_ambiguous_until_a_date_or_the_caller_settles_them():
    assert parse_times(pl.Series(["01/02/2024"])).ambiguous
    for times in (
        parse_times(pl.Series(["01/02/2024", "01/13/2024"])),
        parse_times(pl.Series(["01/02/2024"]), date_order="mdy"),
    ):
        assert not times.ambiguous
        assert times.written[0] == datetime(2024, 1, 2)


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (["13/01/2024", "01/14/2024"], "mix orders"),
        (["2024-01-31 09:30Z", "2024-01-31 09:31"], "others, such as '09:31', have none"),
    ],
)
def test_mixed_conventions_are_refused(cells, cause):
    with pytest.raises(SofttapeError, match=cause):
        parse_times(pl.Series(cells))


@pytest.mark.parametrize("cell", ["Total", "", "2024-02-30 09:30", "2024-01-31 25:00", "7", "nan"])
def test_what_is_no_time_is_null(cell):
    assert parse_times(pl.Series([cell])).written.to_list() == [None]


@pytest.mark.parametrize(
    ("cell", "mark", "value"),
    [
        (" 1.5e2 ", ".", 150),
        ("1,234.5", ".", 1234.5),
        ("1,234,567", ".", 1234567),
        ("$12.50", ".", 12.5),
        ("(3.5)", ".", -3.5),
        ("\u22123.5", ".", -3.5),
        ("\uff11\uff12.5", ".", 12.5),
        ("12,5", ",", 12.5),
        ("0,125", ",", 0.125),
        ("1.234,5", ",", 1234.5),
        ("1\u00a0234,5", ",", 1234.5),
    ],
)
def test_numbers_prove_their_mark_and_are_read(cell, mark, value):
    assert decimal_mark([pl.Series([cell])]) == mark
    assert parse_numbers(pl.Series([cell, None]), mark).to_list() == [value, None]


def test_three_digits_after_one_mark_prove_nothing():
    cells = pl.Series(["1,234", "17"])
    assert decimal_mark([cells]) is None
    assert (parse_numbers(cells, ".")[0], parse_numbers(cells, ",")[0]) == (1234, 1.234)


@pytest.mark.parametrize("cell", ["n/a", "NaN", "inf", "#DIV/0!", "about 3", "12,5", "1.2.3"])
def test_what_is_no_number_is_null(cell):
    assert parse_numbers(pl.Series([cell, "1"])).to_list() == [None, 1]


@given(st.floats(-1e9, 1e9))
def test_numbers_survive_either_convention(value):
    english = f"{value:,.2f}"
    german = english.translate(str.maketrans(",.", ".,"))
    assert parse_numbers(pl.Series([english]), ".")[0] == round(value, 2)
    assert parse_numbers(pl.Series([german]), ",")[0] == round(value, 2)
