import re
import subprocess
import sys

import polars as pl
import pytest

from softtape.cli import main
from softtape.data.reading import read_bars
from tests.data.market import assert_same, make_bars, plain_csv

BARS = make_bars()[:-100]


@pytest.fixture
def export(tmp_path):
    path = tmp_path / "ABC.csv"
    path.write_text(plain_csv(BARS, end=True))
    return path


def test_ingest_stores_the_bars_and_reports(export, tmp_path, capsys):
    out = tmp_path / "new" / "bars.parquet"
    assert main(["ingest", str(export), "--out", str(out), "--calendar", "nasdaq"]) == 0
    assert_same(read_bars(out), BARS)
    assert pl.read_parquet(out).equals(BARS)
    report = capsys.readouterr().out
    for line in ("bar's end.*--stamp", "New_York.*--timezone", "kept +680", "too gappy +1"):
        assert re.search(line, report)


def test_ingest_repeats_but_never_overwrites(export, tmp_path, capsys):
    out = tmp_path / "bars.parquet"
    command = ["ingest", str(export), "--out"]
    assert main([*command, str(out)]) == main([*command, str(out)]) == 0
    before = out.read_bytes(), export.read_bytes()
    assert main([*command, str(out), "--symbol", "000001"]) == 2
    assert main([*command, str(export)]) == 2
    assert capsys.readouterr().err.count("already holds other data") == 2
    assert (out.read_bytes(), export.read_bytes()) == before


def test_ingest_needs_no_torch():
    code = "import sys, softtape.workflows.bars; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
