from datetime import date

import exchange_calendars
import numpy as np
import polars as pl
import pytest

from softtape.data import grid
from softtape.data.bars import Bars
from softtape.data.calendars import session_minutes
from softtape.data.grid import GridSettings, build_panel
from softtape.errors import SofttapeError
from tests.data.market import SHANGHAI, VALUES, make_bars


def panel_of(frame, calendar="XNYS", **settings):
    return build_panel(Bars(frame=frame, calendar=calendar), GridSettings(**settings))


@pytest.mark.parametrize("calendar", ["XNYS", "XHKG", "24/7"])
def test_sessions_agree_with_the_librarys_own_minutes(calendar):
    peer = exchange_calendars.get_calendar(calendar, start="2024-01-01", end="2024-12-31")
    sessions = session_minutes(calendar, date(2024, 1, 1), date(2024, 12, 31))
    assert np.array_equal(np.concatenate(sessions.minute_starts), peer.minutes.tz_localize(None))
    assert np.array_equal(sessions.dates[sessions.closes_early], peer.early_closes)


def test_gaps_are_filled_as_a_plain_loop_fills_them(monkeypatch):
    monkeypatch.setattr(grid, "_SLICE", 100)
    full = pl.concat([make_bars(symbol, zone=SHANGHAI, seed=ord(symbol)) for symbol in "AB"])
    present = np.random.default_rng(0).random((4, 240)) > 0.3
    present[1, :5] = present[2, -5:] = False
    panel = panel_of(full.filter(present.ravel()), "XSHG", min_share=0.5)

    expected = full.select(VALUES).to_numpy().reshape(4, 240, 5).copy()
    for day, has in zip(expected, present, strict=True):
        last = day[has][0, 0]
        for minute in range(240):
            if not has[minute]:
                day[minute] = [last] * 4 + [0]
            last = day[minute, 3]
    by_date = expected[[0, 2, 1, 3]]
    assert np.array_equal(panel.prices, by_date[..., :4])
    assert np.array_equal(panel.volumes, by_date[..., 4])
    assert list(panel.symbols) == ["A", "B", "A", "B"]
    assert panel.minute_starts[panel.dates[0]][120] == np.datetime64("2024-03-08T05:00")


def test_days_are_left_out_counted_and_admitted_by_their_settings():
    day = ["2024-11-27"]
    still = pl.lit(50.0)
    frame = pl.concat(
        [
            make_bars("EARLY", ["2024-11-29"], hours=[("09:30", 210)]),
            make_bars("ENOUGH", day).head(351),
            make_bars("GAPPY", day).head(350),
            make_bars("HALTED", day).with_columns(**dict.fromkeys(VALUES[:4], still), volume=0.0),
            make_bars("LIMIT", day).with_columns(**dict.fromkeys(VALUES[:4], still)),
        ]
    )
    panel = panel_of(frame)
    assert list(panel.symbols) == ["ENOUGH", "LIMIT"]
    assert panel.left_out == {"too gappy": 1, "early close": 1, "suspended": 1}

    panel = panel_of(frame, min_share=0.5, keep_early_closes=True, keep_suspensions=True)
    assert list(panel.lengths) == [390, 390, 390, 390, 210]
    assert (panel.prices[-1, 210:] == frame["close"][209]).all()


def test_no_usable_day_is_an_error_with_the_counts():
    with pytest.raises(SofttapeError, match=r"2 have under 90%.*0 close early"):
        panel_of(make_bars().gather_every(2))
