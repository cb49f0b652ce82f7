"""Files as released versions wrote them, from simulated bars. They must open for good.

Never write these files again: a new format version gets a folder of its own.
"""

import json
import lzma
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import softtape
from softtape.agent.trace import read_trace
from softtape.channel.encoder import load_encoder
from softtape.data.grid import build_panel
from softtape.data.reading import read_bars
from softtape.dealer.network import PolicyAttention
from softtape.io.formats import VERSIONS, read_document, read_table_header
from softtape.io.weights import read_weights
from tests.commands import run

STORED = Path(__file__).parent / "stored/v1"


@pytest.fixture
def stored(tmp_path, monkeypatch):
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_every_current_format_has_a_stored_file():
    files = [path.read_bytes() for path in STORED.parent.rglob("*") if path.is_file()]
    contents = b"".join(lzma.decompress(f) if f.startswith(b"\xfd7zXZ") else f for f in files)
    assert [kind for kind in VERSIONS if f"softtape.{kind}".encode() not in contents] == []


def test_the_channel_gives_the_weights_that_were_stored():
    panel, channel = (
        build_panel(read_bars(STORED / "bars.parquet")),
        softtape.load_channel(STORED / "channel"),
    )
    seen = read_trace(STORED / "eval", step=1)
    (row,) = np.flatnonzero(panel.dates == np.datetime64(seen.record["date"]))
    weights = channel.word_weights(panel.prices[row, :60])[0]
    np.testing.assert_allclose(weights, seen.record["word_weights"], atol=1e-5)
    assert "Long or Flat" in seen.prompt()


def test_the_decisions_give_the_audit_that_was_stored(capsys):
    run("audit", STORED / "eval", "--json")
    found, earlier = (
        json.loads(capsys.readouterr().out),
        read_document(STORED / "eval/results.json", "audit"),
    )
    for score in ("predictive", "feedback", "timing_played"):
        assert found[score] == pytest.approx(earlier[score])
    assert found["mirror"]["predictive"] == pytest.approx(earlier["mirror"]["predictive"])


def test_a_run_resumes_from_its_record_and_checkpoint(stored):
    earlier = load_encoder(stored / "encoder")
    (stored / "encoder/encoder.safetensors").unlink()
    run("train", "encoder", "--config=encoder.yaml")
    resumed = load_encoder(stored / "encoder")
    assert (resumed.encoder.gru.weight_hh_l0 == earlier.encoder.gru.weight_hh_l0).all()


def test_the_other_results_open():
    assert "channel" in read_document(STORED / "study/results.json", "study")["arms"]
    assert "cost_bps" in read_document(STORED / "swap/results.json", "swap")["markets"]["weak"]
    assert read_document(STORED / "dealer/results.json", "dealer")["loss_ratio"]["G0"]["Exact"] == 1
    assert read_table_header(STORED / "dealer/scores.parquet", "dealer_scores")
    assert pl.read_parquet(STORED / "dealer/scores.parquet")["loss"].is_finite().all()


def test_the_dealers_network_loads(tmp_path):
    # Its weights were set to zero so that the file packs small; names and shapes are the format.
    (tmp_path / "network").write_bytes(
        lzma.decompress((STORED / "dealer/network.safetensors.xz").read_bytes())
    )
    arrays, _ = read_weights(tmp_path / "network", "dealer_network")
    assert {k: a.shape for k, a in arrays.items()} == {
        k: w.shape for k, w in PolicyAttention().state_dict().items()
    }
