"""Files as released versions wrote them, from simulated bars. They must open for good.

Never write these files again: a new format version gets a folder of its own.
"""

import io
import json
import lzma
import shutil
import tarfile
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch
from polars.testing import assert_frame_equal
from safetensors.numpy import load_file

import softtape
from softtape.agent.trace import read_trace
from softtape.data.corpus import open_corpus
from softtape.data.grid import build_panel
from softtape.data.reading import read_bars
from softtape.dealer.network import NETWORKS
from softtape.io.formats import VERSIONS, read_document, read_table_header
from softtape.io.weights import read_weights
from softtape_encoder.loading import load_encoder
from tests.commands import refusal, run

STORED = Path(__file__).parent / "stored/v1"


@pytest.fixture
def stored(tmp_path, monkeypatch):
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def stamps_in(name, content):
    """The format and version that a file names, or that those in an archive do."""
    if name.endswith(".tar.xz"):
        with tarfile.open(fileobj=io.BytesIO(content)) as archive:
            files = [(m.name, archive.extractfile(m).read()) for m in archive if m.isfile()]
        return {stamp for file in files for stamp in stamps_in(*file)}
    if name.endswith(".xz"):
        return stamps_in(name.removesuffix(".xz"), lzma.decompress(content))
    readers = {
        ".json": lambda: json.loads(content),
        ".pt": lambda: torch.load(io.BytesIO(content), weights_only=True),
        ".parquet": lambda: json.loads(pl.read_parquet_metadata(io.BytesIO(content))["softtape"]),
        ".safetensors": lambda: json.loads(
            json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])["__metadata__"][
                "softtape"
            ]
        ),
    }
    header = readers.get(Path(name).suffix, dict)()
    return {(header["format"], header["format_version"])} if "format" in header else set()


def test_every_version_of_every_format_has_a_stored_file():
    files = [path for path in STORED.parent.rglob("*") if path.is_file()]
    found = {stamp for file in files for stamp in stamps_in(file.name, file.read_bytes())}
    assert found == {
        (f"softtape.{kind}", n + 1) for kind in VERSIONS for n in range(VERSIONS[kind])
    }


@pytest.mark.parametrize("name", ["v1/channel", "v1/encoder", "v2/channel", "v2/encoder"])
def test_every_stored_array_is_in_what_opens(name):
    kind, folder = name[3:], STORED.parent / (name if name.startswith("v1") else "v2")
    opened = getattr(softtape, f"load_{kind}")(folder)
    held = [weight.numpy() for weight in opened.state_dict().values()]
    if kind == "channel":
        days = opened.calibration.sample
        held += [days.prices[::4], days.volumes[::4], days.lengths[::4]]
        held.append(days.steps.reshape(-1, 4)[range(len(days) // 4), np.arange(len(days) // 4) % 4])
    stored = load_file(folder / f"{kind}.safetensors")
    assert len(held) == len(stored)
    assert [
        k for k, array in stored.items() if not any(np.array_equal(array, h) for h in held)
    ] == []


CONTEXTS = {
    "own": {},
    "text": {"see": "text"},
    "threshold": {"fit_threshold": True},
    "top_words": {"tell": "top_words"},
    "facts": {"tell": "facts"},
    "moved": {"move_channel": True},
}


@pytest.mark.filterwarnings("ignore::softtape.SofttapeWarning")
@pytest.mark.parametrize("context", CONTEXTS)
def test_version_2_of_a_channel_decides_as_it_did(context, tiny_folder, tmp_path):
    """Saved anew it has no real days, so it is the same wherever no prompt is made from prices.

    The stored file keeps two of its 32 days, so its release made decisions.csv with the mean logit
    of those two.
    """
    earlier = pl.read_csv(STORED.parent / "v2_runs/decisions.csv", try_parse_dates=True)
    earlier = earlier.filter(context=context).drop("context")
    # Where a logit equals the offset, rounding made that release long. A tie is now flat.
    earlier = earlier.with_columns(pl.col("action") * ((pl.col("p_long") - 0.5).abs() > 5e-7))
    model = tiny_folder("qwen3_5" if context == "moved" else "llama")
    softtape.load_channel(V2).save(tmp_path)
    for channel in [V2] if context in ("text", "facts") else [V2, tmp_path]:
        asked = {"adapter": channel, "model": model, "accelerator": "cpu", **CONTEXTS[context]}
        found = softtape.evaluate(STORED / "bars.parquet", **asked).decisions
        assert_frame_equal(found.select(earlier.columns), earlier, check_dtypes=False, abs_tol=1e-4)


@pytest.mark.real_model
@pytest.mark.filterwarnings("ignore::softtape.SofttapeWarning")
def test_version_1_of_a_channel_decides_as_it_did():
    asked = {"adapter": STORED / "channel", "accelerator": "cpu"}
    columns = pl.col("date", "step", "action", "logit", "p_long")
    found = softtape.evaluate(STORED / "bars.parquet", **asked).decisions.select(columns)
    earlier = pl.read_parquet(STORED / "eval/decisions.parquet").select(columns)
    assert_frame_equal(found, earlier, abs_tol=1e-4)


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


def test_a_finished_run_opens_under_the_command_that_made_it(stored, capsys):
    before = contents(stored)
    run("train", "encoder", "--config=encoder.yaml")
    assert "Best validation loss" in capsys.readouterr().out
    assert contents(stored) == before


@pytest.mark.parametrize("stopped", ["in_pretraining", "in_finetuning"])
def test_an_unfinished_run_is_refused_and_what_it_finished_can_be_used(
    stopped, tiny_folder, tmp_path, capsys
):
    runs = STORED.parent / "v1_runs"
    out = shutil.copytree(runs / stopped, tmp_path / "out")
    before = contents(out)
    message = refusal(capsys, "study", "--config", runs / "study.yaml", "--out", out)
    assert "an earlier release" in message
    assert contents(out) == before
    if stopped == "in_finetuning":
        model = {"model": tiny_folder("llama"), "finetune": {"steps": 0, "grounding": 0}}
        softtape.train_adapter(STORED / "bars.parquet", encoder=out / "encoder", **model)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_other_results_open():
    assert "channel" in read_document(STORED / "study/results.json", "study")["arms"]
    assert "cost_bps" in read_document(STORED / "swap/results.json", "swap")["markets"]["weak"]
    assert read_document(STORED / "dealer/results.json", "dealer")["loss_ratio"]["G0"]["Exact"] == 1
    assert read_table_header(STORED / "dealer/scores.parquet", "dealer_scores")
    assert pl.read_parquet(STORED / "dealer/scores.parquet")["loss"].is_finite().all()


@pytest.mark.parametrize(("version", "critic"), [("v1", "handed"), ("v3", "look_up")])
def test_the_dealers_network_loads(version, critic, tmp_path):
    # Its weights were set to zero so that the file packs small; names and shapes are the format.
    packed = STORED.with_name(version) / "dealer/network.safetensors.xz"
    (tmp_path / "network").write_bytes(lzma.decompress(packed.read_bytes()))
    arrays, header = read_weights(tmp_path / "network", "dealer_network")
    assert header["critic"] == critic
    assert {k: a.shape for k, a in arrays.items()} == {
        k: w.shape for k, w in NETWORKS[critic]().state_dict().items()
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


def test_version_3_of_an_encoder_and_a_channel_give_what_they_gave(tiny_folder):
    folder, day = (
        STORED.with_name("v3"),
        softtape.read_bars(STORED / "bars.parquet").panel().prices[0, :120],
    )
    gave, channel = json.loads((folder / "outputs.json").read_text()), softtape.load_channel(folder)
    np.testing.assert_allclose(load_encoder(folder).embed(day)[0], gave["state"], atol=1e-5)
    decision = channel.load_model(tiny_folder("llama"), accelerator="cpu").decide(day)
    assert decision.p_long == pytest.approx(gave["p_long"], abs=1e-4)
    np.testing.assert_allclose(
        channel.calibration.sample.prices[-1, -1], gave["last_simulated_bar"]
    )
    assert read_document(folder / "run.json", "run")["settings"]["finetune.horizon"] is None
