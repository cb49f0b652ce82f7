import re
import subprocess
import sys

import polars as pl
import pytest

from softtape import progress
from softtape.cli import main
from softtape.data.reading import read_bars
from softtape.errors import SofttapeError, SofttapeWarning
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


def test_a_stored_config_that_names_open_repair_still_opens(export, tmp_path):
    config, out = tmp_path / "ingest.yaml", tmp_path / "bars.parquet"
    config.write_text("calendar: XNYS\nopen_repair: last_price\n")
    assert main(["ingest", str(export), "--config", str(config), "--out", str(out)]) == 0
    assert_same(read_bars(out), BARS)


def test_escape_bytes_in_a_symbol_never_reach_the_terminal(tmp_path, capsys):
    symbol = "A\x1b]0;title\x07\x1b[2J\x9b\u202eB"
    ticked = make_bars(symbol).with_columns(high=pl.col("high").replace(BARS["high"][9], 500.0))
    ticked.write_parquet(tmp_path / "ticked.parquet")
    pl.concat([ticked, make_bars(symbol)]).write_parquet(tmp_path / "twice.parquet")
    command = ["ingest", "--out", str(tmp_path / "bars.parquet")]
    assert main([*command, str(tmp_path / "ticked.parquet")]) == 0
    assert main([*command, str(tmp_path / "twice.parquet")]) == 2
    with pytest.warns(SofttapeWarning) as warned:
        read_bars(tmp_path / "bars.parquet")
    with pytest.raises(SofttapeError) as refused:
        read_bars(tmp_path / "twice.parquet")
    progress.remark(symbol)
    with progress.bar(symbol, 1):
        pass
    out, err = capsys.readouterr()
    for text in (out, err, str(warned[0].message), str(refused.value)):
        assert "]0;title" in text
        assert not set(text) & set("\x1b\x07\x9b\u202e")
