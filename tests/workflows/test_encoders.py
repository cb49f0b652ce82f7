"""Pretraining on a corpus or from an earlier encoder, and what is done with an encoder's states."""

import json

import numpy as np
import polars as pl
import pytest
import torch

import softtape as st
from softtape.data.calendars import session_minutes
from softtape_encoder.encoder import weights_fingerprint
from tests.commands import TINY_ENCODER, refusal, run, run_until_killed, settings_of
from tests.encoder.paths import random_prices
from tests.workflows.test_api import PRETRAIN

pytestmark = pytest.mark.filterwarnings("ignore::softtape.SofttapeWarning")


def new_york_bars(path, last_close=1.0):
    """Two stocks on the simulated market's first dates, with 390-minute days."""
    starts = session_minutes("XNYS", *np.array(["2016-01-04", "2016-01-19"], "M8[D]").tolist())
    stamps = pl.Series("timestamp", np.concatenate(starts.minute_starts)).dt.replace_time_zone(
        "UTC"
    )
    prices = random_prices(2, len(stamps))
    prices[:, -700:] *= last_close
    frames = [
        pl.DataFrame(day, ["open", "high", "low", "close"]).with_columns(
            stamps, symbol=pl.lit(name), volume=100 + pl.int_range(pl.len()) % 7
        )
        for name, day in zip("AB", prices, strict=True)
    ]
    st.read_bars(pl.concat(frames), calendar="XNYS", stamp="start").save(path)
    return path


@pytest.mark.parametrize("recipe", [PRETRAIN, {"hidden": 8, "steps": 2, "batch_size": 8}])
def test_streaming_from_several_files_equals_training_in_memory(tmp_path, recipe):
    whole = st.read_bars(new_york_bars(tmp_path / "whole.parquet"))
    for name in "BA":
        part = whole.frame.filter(symbol=name)
        st.Bars(frame=part, calendar="XNYS").save(tmp_path / "parts" / f"{name}.parquet")
    streamed = st.train_encoder(tmp_path / "parts", pretrain=recipe, out=tmp_path / "out")
    in_memory = st.train_encoder(whole, pretrain=recipe)
    assert json.loads((tmp_path / "out/run.json").read_text())["inputs"]["corpus"]
    torch.testing.assert_close(streamed.state_dict(), in_memory.state_dict(), atol=2e-4, rtol=0)
    assert streamed.seen == in_memory.seen
    assert not (tmp_path / "out/corpus").exists()


def test_two_exchanges_share_one_date_cut_and_a_killed_run_resumes_exactly(bars, tmp_path):
    def command(name, **changes):
        files = f"[{bars},{new_york_bars(tmp_path / f'{name}.parquet', **changes)}]"
        return ["train", "encoder", "--bars", files, *TINY_ENCODER, "--out", tmp_path / name]

    run(*command("unbroken"))
    killed = command("killed", last_close=1.05)  # Only test dates differ.
    run_until_killed("softtape_encoder.batches.EncoderDataModule.batch", 4, *killed)
    run(*killed, "--workers=1")
    unbroken, resumed = (st.load_encoder(tmp_path / name) for name in ("unbroken", "killed"))
    assert weights_fingerprint(unbroken) == weights_fingerprint(resumed)
    assert resumed.seen.real == resumed.seen.simulated == ["2016-01-04", "2016-01-14"]


def test_training_goes_on_from_a_stored_encoder_and_keeps_its_dates(study, tmp_path, capsys):
    earlier, later = st.load_encoder(study / "encoder"), new_york_bars(tmp_path / "new.parquet")
    still = {"steps": 1, "learning_rate": 0, "stock_days": 2}
    same = st.train_encoder(later, encoder=earlier, pretrain=still)
    assert weights_fingerprint(same) == weights_fingerprint(earlier)
    assert (same.seen.simulated, same.seen.real[0]) == (earlier.seen.simulated, "2016-01-04")
    going_on = ["train", "encoder", "--bars", later, "--encoder", study / "encoder", "--steps=1"]
    for _ in ("begun", "resumed"):
        run(*going_on, "--out", tmp_path / "out")
    moved = st.load_encoder(tmp_path / "out")
    assert moved.hidden == 8
    assert weights_fingerprint(moved) != weights_fingerprint(earlier)
    assert "encoder has 8" in refusal(
        capsys, *going_on, "--pretrain.hidden=9", "--out", tmp_path / "x"
    )


def test_a_window_or_a_batch_size_keeps_the_windows_recipe():
    def pretrain(*flags):
        return settings_of("train", "encoder", "--bars=b", "--out=o", *flags).pretrain

    assert (pretrain().recipe, pretrain().window) == ("days", None)
    for flag in ("--pretrain.window=60", "--pretrain.batch_size=256"):
        assert pretrain(flag) == st.Pretrain(recipe="windows", expander=256, learning_rate=2e-3)
    assert (pretrain("--config=paper").recipe, pretrain("--config=paper").window) == (
        "windows",
        120,
    )
    with pytest.raises(st.SofttapeError, match="does not apply to the days recipe"):
        pretrain("--pretrain.recipe=days", "--pretrain.window=5")


def test_exported_states_are_the_embeddings_at_their_minutes(study, bars, tmp_path, capsys):
    command = ["embed", "--encoder", study / "encoder", "--bars", bars, "--interval=60"]
    run(*command, "--out", tmp_path / "states.parquet")
    table, panel = pl.read_parquet(tmp_path / "states.parquet"), st.read_bars(bars).panel()
    at_noon = table.filter(minutes=120)
    expected = st.load_encoder(study / "encoder").embed(panel.prices[:, :120])
    np.testing.assert_allclose(at_noon["state"].to_numpy(), expected, atol=1e-6)
    assert set(at_noon["timestamp"].dt.strftime("%H:%M")) == {"11:30"}
    assert at_noon["seen"].to_list() == [True] * 18 + [False] * 6
    assert "exists" in refusal(capsys, *command, "--out", tmp_path / "states.parquet")


def test_the_scorecard_takes_any_function_and_shows_it_no_future(study, bars, tmp_path):
    lengths = set()

    def returns(prices):
        lengths.add(prices.shape[1])
        path = np.log(np.c_[prices[:, 0, 0], prices[..., 3]])
        return np.column_stack([path[:, -1] - path[:, -m - 1 :][:, 0] for m in (10, 30, 60)])

    card = st.scorecard(bars, encoder=[returns, study / "encoder"], out=tmp_path)
    assert list(card.encoders) == ["returns", "encoder", "encoder_untrained", "har", "last_minute"]
    assert lengths == set(range(10, 211, 10))
    exact, ours = card.encoders["returns"], card.encoders["encoder"]
    assert exact.targets["return_last_30"].mean > 0.97 > 0.2 > exact.r2["all"]["forecast"].mean
    assert list(ours.less) == ["har", "encoder_untrained", "returns"]
    assert ours.less["har"]["forecast"].mean == pytest.approx(
        ours.r2["all"]["forecast"].mean - card.encoders["har"].r2["all"]["forecast"].mean
    )
    assert (ours.trained_on, exact.trained_on) == (["describe"], ())
    assert json.loads((tmp_path / "results.json").read_text())["encoders"].keys() == set(
        card.encoders
    )
    drawn = {path.stem for path in tmp_path.glob("figures/*.svg")}
    assert drawn == {"label_curves", "pretraining_curves", "spectrum", "state_map", "neighbours"}


def test_the_untrained_twin_is_where_training_began(bars):
    began = st.train_encoder(bars, pretrain=PRETRAIN | {"steps": 0}, seed=3)
    trained = st.train_encoder(bars, pretrain=PRETRAIN, seed=3)
    assert weights_fingerprint(trained.untrained(3)) == weights_fingerprint(began)
    assert trained.metrics["validation/forecast_r2"].count() == 3


def test_the_scorecard_leaves_out_seen_dates_and_names_a_bad_function(study, bars):
    encoder = st.load_encoder(study / "encoder")
    card = st.scorecard(bars, encoder=encoder, split={"train": 0.3})
    assert str(card.probed.test.dates[0]) == "2016-01-15"
    assert "left out, as training saw their dates" in card.notes[0]
    early = st.simulate(symbols=2, dates=8)
    with pytest.raises(st.SofttapeError, match="Training saw all the test dates"):
        st.scorecard(early, encoder=encoder)
    assert "In sample" in st.scorecard(early, encoder=encoder, dates="in_sample").notes[0]
    with pytest.raises(st.SofttapeError, match="a vector for each stock-day"):
        st.scorecard(bars, encoder=lambda prices: prices)
