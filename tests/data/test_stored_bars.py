"""Stored bars: in pieces, and with their doubts."""

import polars as pl
import pytest

from softtape.data.bars import Bars, stored_pieces
from tests.data.market import assert_same, make_bars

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
