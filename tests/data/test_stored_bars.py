"""Stored bars: in pieces, and with their doubts."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from softtape.data import grid
from softtape.data.bars import Bars, stored_pieces
from softtape.data.reading import open_bars, read_bars
from softtape.errors import SofttapeError, SofttapeWarning
from softtape.io import memory
from softtape.workflows.common import PanelSettings
from tests.commands import refusal, run
from tests.data.market import VALUES, assert_same, make_bars, plain_csv

SIZES = {"A": 300, "B": 200, "C": 780, "D": 100, "E": 100}
STOCKS = pl.concat(make_bars(symbol).head(size) for symbol, size in SIZES.items())


@pytest.mark.parametrize(
    ("rows", "pieces"),
    [(1, ["A", "B", "C", "D", "E"]), (500, ["AB", "C", "DE"]), (1480, ["ABCDE"])],
)
def test_pieces_hold_whole_symbols_and_all_the_bars(tmp_path, rows, pieces):
    Bars(frame=STOCKS, calendar="XNYS").save(tmp_path / "bars.parquet")
    found = stored_pieces(tmp_path / "bars.parquet", rows)
    for piece, symbols in zip(found, pieces, strict=True):
        assert_same(piece, STOCKS.filter(pl.col("symbol").is_in([*symbols])))
        assert piece.calendar == "XNYS"


def test_a_stored_file_is_laid_out_a_slice_at_a_time(tmp_path, monkeypatch):
    """Only C has whole days. The slices of 250 bars end within days, and span symbols."""
    Bars(frame=STOCKS, calendar="XNYS").save(tmp_path / "bars.parquet")
    sizes, collect = [], pl.LazyFrame.collect

    def counted(*args, **kwargs):
        sizes.append(len(frame := collect(*args, **kwargs)))
        return frame

    monkeypatch.setattr(grid, "_SLICE", 250)
    monkeypatch.setattr(pl.LazyFrame, "collect", counted)
    panel = PanelSettings().open_panel(tmp_path / "bars.parquet")
    assert max(sizes) <= 700  # the bars that are left out
    expected = make_bars("C").select(VALUES).to_numpy().reshape(2, 390, 5)
    assert np.array_equal(panel.prices, expected[..., :4])
    assert np.array_equal(panel.volumes, expected[..., 4])
    assert list(panel.dropped.symbols) == ["A", "B", "D", "E"]
    assert np.array_equal(panel.dropped.prices[1, :200, 3], make_bars("B")["close"][:200])


def with_tick(bars, row):
    return bars.with_columns(
        pl.when(pl.int_range(pl.len()) == row).then(100).otherwise(1).mul(pl.col(name)).alias(name)
        for name in VALUES[:4]
    )


TICK = "as a bad tick does: 2, such as ABC 2024-03-08 09:39, ABC 2024-03-08 09:40"


def test_doubts_of_reading_and_of_values_reach_every_later_use(tmp_path, capsys):
    export, stored = tmp_path / "ABC.csv", tmp_path / "bars.parquet"
    export.write_text(plain_csv(with_tick(make_bars(), 9))[:-20])
    run("ingest", export, "--out", stored)
    run("ingest", stored, "--out", tmp_path / "copy.parquet")
    said = capsys.readouterr().err
    assert said.count("seems cut off") == said.count(TICK) == 2
    with pytest.warns(SofttapeWarning) as warned:
        bars = read_bars(tmp_path / "copy.parquet")
    assert bars.panel().doubts == bars.doubts == tuple(str(w.message) for w in warned)
    assert ["cut off" in bars.doubts[0], TICK in bars.doubts[1]] == [True, True]
    with pytest.warns(SofttapeWarning):
        both = read_bars([stored, with_tick(make_bars("XYZ"), 9)])
    assert both.doubts[0] == bars.doubts[0]
    assert [doubt.split(": ")[1][:1] for doubt in both.doubts[1:]] == ["4"]


def test_bars_of_the_first_release_and_bars_made_by_hand_are_checked(tmp_path):
    frame, path = with_tick(make_bars(), 9), tmp_path / "old.parquet"
    header = {"format": "softtape.bars", "format_version": 1, "calendar": "XNYS"}
    frame.write_parquet(path, metadata={"softtape": json.dumps(header | {"simulation": None})})
    by_hand = Bars(frame=frame, calendar="XNYS")
    for read in (
        lambda: read_bars(path),
        lambda: open_bars(path),
        lambda: next(stored_pieces(path)),
        lambda: read_bars(by_hand),
    ):
        with pytest.warns(SofttapeWarning, match=TICK):
            assert TICK in read().doubts[0]
    before = path.read_bytes()
    by_hand.save(path)
    with pytest.raises(SofttapeError, match="already holds other data"):
        replace(by_hand, frame=frame[:-1]).save(path)
    assert path.read_bytes() == before


def test_version_2_opens_with_its_doubts():
    with pytest.warns(SofttapeWarning, match="The start is assumed"):
        bars = read_bars(Path(__file__).parents[1] / "stored/v2/bars.parquet")
    assert_same(bars, make_bars(hours=[("11:05", 30)]))
    assert len(bars.doubts) == 1


def test_what_cannot_fit_is_refused_with_its_need_and_a_way_on(tmp_path, monkeypatch, capsys):
    stored, large = tmp_path / "bars.parquet", tmp_path / "large.csv"
    Bars(frame=STOCKS, calendar="XNYS").save(stored)
    monkeypatch.setattr(memory, "free_bytes", lambda: 10**4)
    message = refusal(capsys, "eval", "--rule=coin", "--bars", stored, "--out", tmp_path / "out")
    assert "2 stock-days on the minute grid needs about 2.81e-05 GB of memory" in message
    with pytest.raises(SofttapeError, match=r"1,480 bars .* 0.000141 GB of memory, and 1e-05 GB"):
        read_bars(stored)
    # Nothing here is a bar, so only an estimate that comes before reading can give this message.
    large.write_text(("x" * 49 + "\n") * 300_000)
    with pytest.raises(SofttapeError, match=r"300,000 or so rows.*`softtape ingest`"):
        read_bars(large)
