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
from softtape.data.corpus import open_corpus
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


V2 = STORED.with_name("v2")


def test_version_2_of_an_encoder_gives_the_states_that_were_exported():
    prices = softtape.read_bars(STORED / "bars.parquet").panel().prices
    assert read_table_header(V2 / "states.parquet", "states")["encoder"]["squashed"]
    exported = pl.read_parquet(V2 / "states.parquet").filter(minutes=120)["state"].to_numpy()
    np.testing.assert_allclose(load_encoder(V2).embed(prices[:, :120]), exported, atol=1e-5)


def test_version_2_of_a_channel_gives_the_weights_that_were_stored():
    prices = softtape.read_bars(STORED / "bars.parquet").panel().prices
    channel, stored = softtape.load_channel(V2), json.loads((V2 / "word_weights.json").read_text())
    np.testing.assert_allclose(channel.word_weights(prices[0, :120])[0], stored, atol=1e-5)
    assert (channel.config.chart.style, channel.config.facts["place"].high[0]) == ("quote", "high")
    assert softtape.load_channel(STORED / "channel").config.chart.style == "candles"


def test_a_scorecard_and_a_corpus_open():
    card = read_document(V2 / "scorecard.json", "scorecard")
    assert card["encoders"]["har"]["dimension"] == 14
    assert len(card["reading"]["facts"]["direction"]["questions"]) == 6
    prices = softtape.read_bars(STORED / "bars.parquet").panel().prices[:1]
    stored = open_corpus(V2 / "corpus").prices[np.array([0])]
    np.testing.assert_allclose(stored, prices / prices[0, 0, 0], atol=1e-7)


@pytest.mark.filterwarnings("ignore::softtape.SofttapeWarning")
def test_a_study_of_seeds_folds_and_a_variant_pools_as_it_did(tmp_path, capsys):
    # Only its record, results and decisions are kept.
    shutil.unpack_archive(V2 / "study.tar.xz", tmp_path, filter="data")
    earlier = read_document(tmp_path / "study/results.json", "study")
    assert len(earlier["runs"]) == 4
    run("audit", tmp_path / "study", "--draws=100", "--json")
    found = json.loads(capsys.readouterr().out)
    assert found["arms"].keys() == earlier["arms"].keys() > {"channel", "returns"}
    for name, arm in earlier["arms"].items():
        assert found["arms"][name]["evidence"] == pytest.approx(arm["evidence"])
        assert found["arms"][name]["predictive"] == pytest.approx(arm["predictive"])
