"""The same bars as JSON, as a workbook or as a frame must read as they do from CSV."""

import gzip
import json
import zipfile

import openpyxl
import pandas as pd
import polars as pl
import pytest

from softtape.data.reading import read_bars
from softtape.errors import SofttapeError, SofttapeWarning
from softtape.io.tables import records, sheets
from tests.data.market import TIME, VALUES, assert_same, clock, make_bars

pytestmark = pytest.mark.filterwarnings("error::softtape.errors.SofttapeWarning")

BARS = make_bars(days=["2024-03-08"])
PANDAS = BARS.to_pandas()
INDEXED = PANDAS.set_index("timestamp")
SHORT = BARS.select(t=TIME.dt.epoch("ms"), **{name[0]: name for name in VALUES})
LINES = "".join(json.dumps(row) + "\n" for row in BARS.with_columns(clock()).to_dicts())
DOCUMENTS = {
    **{
        orient: INDEXED.to_json(orient=orient, date_format="iso")
        for orient in ("columns", "index", "split", "table")
    },
    **{o: PANDAS.to_json(orient=o, date_format="iso", indent=1) for o in ("records", "values")},
    "lists": json.dumps({"s": "ok"} | SHORT.to_dict(as_series=False)),
    "wrapped": json.dumps({"ticker": "ABC", "count": 390, "results": SHORT.to_dicts()}),
    "by time": json.dumps(
        {
            "Meta Data": {"2. Symbol": "ABC"},
            "Time Series (1min)": {
                time: {f"{n}. {name}": str(row[n - 1]) for n, name in enumerate(VALUES, 1)}
                for time, *row in BARS.select(clock(), *VALUES).rows()
            },
        }
    ),
    "lines": LINES,
    "lines with NaN and a late key": LINES.replace("}\n", ', "vwap": NaN}\n\n', 1),
}


@pytest.mark.parametrize("text", DOCUMENTS.values(), ids=DOCUMENTS)
def test_json(tmp_path, text):
    (tmp_path / "ABC.json").write_text(text)
    assert_same(read_bars(tmp_path), BARS)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_packed_json_lines_as_windows_saves_them(tmp_path, encoding):
    content = LINES.replace("\n", "\r\n").encode(encoding)
    (tmp_path / "bars.jsonl.gz").write_bytes(gzip.compress(content))
    assert_same(read_bars(tmp_path), BARS)


def test_json_names_its_broken_line_and_its_limit(tmp_path, monkeypatch):
    (tmp_path / "bars.jsonl").write_text("\n" + LINES[:-20])
    with pytest.raises(SofttapeError, match="line 391 is cut-off or invalid JSON"):
        read_bars(tmp_path)
    (tmp_path / "bars.jsonl").write_text("// Monday\n" + LINES)
    with pytest.raises(SofttapeError, match="line 1 is cut-off or invalid JSON"):
        read_bars(tmp_path)
    monkeypatch.setattr(records, "MAX_JSON_BYTES", 1000)
    with pytest.raises(SofttapeError, match=r"larger than the limit.*CSV"):
        read_bars(tmp_path)


def test_json_of_notes_beside_the_bars_is_left_out(tmp_path):
    (tmp_path / "bars.jsonl").write_text(LINES)
    (tmp_path / "request.json").write_text('{"from": "2024-03-08", "pages": [1, 2]}')
    with pytest.warns(SofttapeWarning, match="request.json has no header"):
        assert_same(read_bars(tmp_path), BARS)


def workbook(path, **rows_by_sheet):
    book = openpyxl.Workbook()
    for title, rows in rows_by_sheet.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
        for (cell,) in sheet.iter_rows(max_col=1):
            cell.number_format = "000000" if type(cell.value) is int else cell.number_format
    book.save(path)
    return path


def test_a_workbook_with_a_stock_a_sheet_titles_and_notes(tmp_path):
    local, other = TIME.dt.replace_time_zone(None), make_bars("XYZ", ["2024-03-08"], seed=1)
    apart = other.select(local.dt.date(), local.dt.time().alias("time"), *VALUES)
    workbook(
        tmp_path / "prices.xlsx",
        ABC=[["By the minute"], [], ["Time", *VALUES], *BARS.select(local, *VALUES).rows()],
        XYZ=[["Date", "Time", *VALUES], *apart.rows(), ["Total"]],
        Notes=[["Exported on Monday"]],
    )
    with pytest.warns(SofttapeWarning, match="prices.xlsx/Notes has no header"):
        assert_same(read_bars(tmp_path), pl.concat([BARS, other]))


def test_a_packed_workbook_keeps_a_codes_zeros_and_a_prices_digits(tmp_path, monkeypatch):
    bars = BARS.with_columns((pl.col(VALUES[:4]) + 1e-11).round(11), symbol=pl.lit("000001"))
    rows = bars.with_columns(clock(), symbol=1).rows()
    book = workbook(tmp_path / "book.xlsx", Prices=[bars.columns, *rows])
    with zipfile.ZipFile(tmp_path / "book.zip", "w") as archive:
        archive.write(book, book.name)
    assert_same(read_bars(tmp_path / "book.zip"), bars)
    monkeypatch.setattr(sheets, "MAX_CELLS", 100)
    with pytest.raises(SofttapeError, match="limit of 100 cells"):
        read_bars(book)


FRAMES = {
    "polars": BARS,
    "lazy": BARS.lazy(),
    "pandas": PANDAS,
    "time index": INDEXED.rename_axis(None),
    "two levels": PANDAS.set_index(["symbol", "timestamp"]),
    "concat with keys": pd.concat({"ABC": INDEXED[VALUES]}),
    "tickers as columns": PANDAS.pivot(index="timestamp", columns="symbol"),
    "objects and categories": PANDAS.astype({"symbol": "category", "close": object}),
}


@pytest.mark.parametrize("frame", FRAMES.values(), ids=FRAMES)
def test_frames(frame):
    bars = read_bars(frame)
    assert_same(bars, BARS)
    assert bars.from_frame
