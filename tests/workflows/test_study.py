import shutil

import polars as pl
import pytest
import torch
import transformers
from safetensors.numpy import load_file

import softtape
from softtape.agent.builder import PolicyBuilder
from softtape.agent.settings import Condition
from softtape.data.grid import build_panel
from softtape.data.reading import read_bars
from softtape.runtime import Hardware, Runtime
from softtape.workflows.experiments.settings import TOLD
from tests.commands import TINY_ADAPTER, TINY_ENCODER, refusal, results, run, settings_of
from tests.markets import market
from tests.report.figures import quick_pdfs, undrawn


def decisions(folder):
    return pl.read_parquet(folder / "decisions.parquet")


def on_stored_examples(folder, **switches):
    """The channel, the offset that it is played with, and its mean logit on its own examples."""
    channel, condition = softtape.load_channel(folder), Condition(adapter=folder, **switches)
    builder = PolicyBuilder(condition, market())
    policy, _ = builder.policy(Runtime(Hardware(accelerator="cpu")))
    return (
        channel,
        policy.offset,
        policy.logits(channel.calibration.batches(every_time=False)).mean(),
    )


def assert_reloads_as_trained(folder):
    """The stored mean logit was taken from the channel in memory, before it was saved."""
    channel, offset, mean_logit = on_stored_examples(folder)
    assert mean_logit == pytest.approx(channel.config.mean_logit, abs=1e-5)
    assert offset == channel.offset != mean_logit


def test_every_arm_plays_the_same_test_dates(study):
    names = ["channel", "probe", "exact_filter", "above_open", "last_down"]
    assert list(results(study)["arms"]) == [*names, "chart_and_tokens"]
    played = [decisions(study / "arms" / name).select("symbol", "date", "step") for name in names]
    assert all(table.equals(played[0]) for table in played)
    assert str(played[0]["date"].min()) == "2016-01-15"  # the tenth of twelve dates
    assert results(study)["arms"]["chart_and_tokens"]["predictive"]["low"] is None
    page = (study / "report.html").read_text()
    for words in ("Simulated market", "too few stock-days for a verdict", "as the model saw it"):
        assert words in page


@undrawn
def test_the_test_dates_do_not_reach_training(study_arguments, study, bars, tmp_path):
    stored = pl.read_parquet(bars)
    late = pl.col("timestamp").dt.day() >= 15
    shaken = pl.when(late).then(1 + 0.01 * pl.int_range(pl.len()).sin()).otherwise(1)
    stored.with_columns(pl.col("open", "high", "low", "close") * shaken).write_parquet(
        tmp_path / "bars.parquet", metadata={"softtape": pl.read_parquet_metadata(bars)["softtape"]}
    )
    run(*study_arguments, "--bars", tmp_path / "bars.parquet", "--out", tmp_path / "out")
    channels = [out / "adapter/channel.safetensors" for out in (study, tmp_path / "out")]
    assert channels[0].read_bytes() == channels[1].read_bytes()
    assert results(study)["arms"]["probe"] != results(tmp_path / "out")["arms"]["probe"]


@undrawn
def test_a_channel_moved_elsewhere_decides_identically(study, bars, tiny_folder, tmp_path):
    (tmp_path / "channel").mkdir()
    shutil.copy(study / "adapter/channel.safetensors", tmp_path / "channel")
    model = shutil.copytree(tiny_folder("qwen3_5"), tmp_path / "model")
    run(
        "eval",
        "--bars",
        bars,
        "--adapter",
        tmp_path / "channel",
        "--model",
        model,
        "--out",
        tmp_path / "out",
        "--accelerator=cpu",
    )
    assert decisions(tmp_path / "out").equals(decisions(study / "arms/channel"))
    assert_reloads_as_trained(tmp_path / "channel")
    assert "In sample" not in (tmp_path / "out/report.html").read_text()


def test_a_loaded_channel_works_in_plain_transformers_code(study, bars):
    channel = softtape.load_channel(study / "adapter")
    prices = build_panel(read_bars(bars)).prices[-1, :120]
    tokenizer = transformers.AutoTokenizer.from_pretrained(channel.model)
    model = transformers.AutoModelForImageTextToText.from_pretrained(channel.model)
    ids = [
        tokenizer(text, add_special_tokens=False, return_tensors="pt").input_ids
        for text in channel.prompt
    ]
    before, after = map(model.get_input_embeddings(), ids)
    logits = model(inputs_embeds=torch.cat([before, channel.soft_tokens(prices), after], 1)).logits
    long, flat = logits[0, -1, tokenizer.encode(" Long Flat", add_special_tokens=False)]
    stored = decisions(study / "arms/channel").filter(step=2)["p_long"][-1]
    assert (long - flat - channel.offset).sigmoid().item() == pytest.approx(stored, abs=1e-4)


@undrawn
def test_seen_dates_are_played_only_on_request_and_marked(study, bars, tmp_path, capsys):
    playing = ["eval", "--rule", "probe", "--adapter", study / "adapter"]
    run(*playing, "--bars", bars, "--dates", "all", "--out", tmp_path / "all")
    assert "In sample" in (tmp_path / "all/report.html").read_text()
    run("simulate", "--out", tmp_path / "early.parquet", "--dates", 3)
    assert "none later" in refusal(
        capsys, *playing, "--bars", tmp_path / "early.parquet", "--out", tmp_path / "x"
    )
    # The same bars without the simulator's mark are real ones, which the channel has not seen.
    pl.read_parquet(tmp_path / "early.parquet").write_csv(tmp_path / "real.csv")
    run(*playing, "--bars", tmp_path / "real.csv", "--calendar=XSHG", "--out", tmp_path / "real")
    assert results(tmp_path / "real")["flow"]["dates"] == 3


def test_another_context_moves_the_offset_by_the_shift_of_the_logits(study):
    _, own_offset, own = on_stored_examples(study / "adapter")
    _, offset, shifted = on_stored_examples(study / "adapter", see="text")
    assert abs(shifted - own) > 0.01
    assert offset - own_offset == pytest.approx(shifted - own, abs=1e-6)


@undrawn
def test_a_fitted_threshold_balances_an_untrained_model_on_test_dates(bars, tiny_folder, tmp_path):
    run(
        "eval",
        "--bars",
        bars,
        "--model",
        tiny_folder("llama"),
        "--interval=20",
        "--fit_threshold",
        "--out",
        tmp_path,
    )
    assert results(tmp_path)["flow"]["dates"] == 3
    assert 0.25 < decisions(tmp_path)["action"].mean() < 0.75


@pytest.mark.usefixtures("brief_grounding")
@quick_pdfs
def test_each_control_is_an_arm_that_differs_from_the_channel(bars, tiny_folder, tmp_path):
    model = ["--model", tiny_folder("qwen3_5"), "--accelerator=cpu", "--mirror=0", "--peft_steps=2"]
    arguments = ["study", "--config=controls", "--bars", bars, *model, *TINY_ENCODER, *TINY_ADAPTER]
    run(*arguments, "--out", tmp_path)
    controls = settings_of(*arguments, "--out=x").controls
    assert {*controls, "untrained_probe"} < set(results(tmp_path)["arms"])
    logits = {
        tuple(decisions(tmp_path / "arms" / name)["logit"]) for name in ("channel", *controls)
    }
    assert len(logits) == 1 + len(controls) == 11
    for name in set(controls) - {*TOLD, "lora", "static_tokens"}:
        assert_reloads_as_trained(tmp_path / "controls" / name / "adapter")
    lora = load_file(tmp_path / "controls/lora/adapter/channel.safetensors")
    assert all(abs(array).max() > 0 for name, array in lora.items() if name.startswith("peft"))


def test_the_swap_reports_each_parts_cost_against_the_exact_arm(tiny_folder, tmp_path):
    market = ["--simulation.symbols=3", "--simulation.dates=12"]
    run(
        "swap",
        "--model",
        tiny_folder("llama"),
        *market,
        *TINY_ENCODER,
        *TINY_ADAPTER,
        "--out",
        tmp_path,
    )
    markets = results(tmp_path)["markets"]
    assert list(markets) == ["strong", "weak", "volatility_shift", "memory_shift"]
    for market in markets.values():
        scores = {name: arm["predictive"]["mean"] for name, arm in market["arms"].items()}
        costs = {name: cost["mean"] for name, cost in market["cost_bps"].items()}
        assert costs == pytest.approx({name: scores["exact"] - scores[name] for name in costs})
    exact = [
        markets[name]["arms"]["exact"]["predictive"]["mean"]
        for name in ("volatility_shift", "strong")
    ]
    assert exact[0] == pytest.approx(2 * exact[1], rel=0.05)


def test_inspect_shows_the_prompt_and_the_very_chart(study, bars, tmp_path, capsys):
    arm = study / "arms/chart_and_tokens"
    run("inspect", arm, "--step", 1, "--bars", bars, "--chart", tmp_path / "chart.png")
    shown = capsys.readouterr().out
    assert all(
        words in shown for words in ("step 1", "[chart]", "now:[soft tokens] Answer:", "Token 2: ")
    )
    assert "Long or Flat.<|im_end|>" in shown
    assert (tmp_path / "chart.png").read_bytes().startswith(b"\x89PNG")
    run("simulate", "--out", tmp_path / "other.parquet", "--symbols=2", "--dates=12", "--seed=1")
    other = ["--bars", tmp_path / "other.parquet", "--chart", tmp_path / "other.png"]
    assert "cannot be drawn as the model saw it" in refusal(capsys, "inspect", arm, *other)
    assert "No such decision" in refusal(capsys, "inspect", arm, "--step", 99)
