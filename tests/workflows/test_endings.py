"""What the training commands say at their end, and what a run says before it starts."""

import shlex
from pathlib import Path
from types import SimpleNamespace

import polars as pl
import pytest

from softtape.cli.endings import encoder_ending
from tests.commands import TINY_ADAPTER, TINY_ENCODER, run


def test_each_stage_says_how_it_went_and_gives_a_next_command_that_runs(
    bars, tiny_folder, tmp_path, capsys
):
    def ending(*arguments):
        run(*arguments)
        printed = capsys.readouterr().out
        return " ".join(printed.split()), shlex.split(printed.partition("Next: softtape ")[2])

    first = ["--bars", bars, "--split.train=0.5", "--out", tmp_path / "my runs/encoder"]
    text, following = ending("train", "encoder", *first, *TINY_ENCODER)
    kept = (
        pl.read_csv(tmp_path / "my runs/encoder/metrics.csv").drop_nulls().sort("validation/loss")
    )
    assert f"R² of {kept['validation/forecast_r2'][0]:.3f}. HAR" in text
    assert f"reaches {kept['validation/har_forecast_r2'][0]:.3f}" in text
    assert following[-2:] == ["--split.train", "0.5"]

    text, following = ending(*following, *TINY_ADAPTER, "--model", tiny_folder("llama"))
    assert "of the model's decisions agree with the probe" in text
    assert "AUC on 8 decisions" in text
    run(*following, "--limit=1", "--wandb=offline")
    assert "This run cannot reach a verdict, which needs 20 dates" in capsys.readouterr().err
    assert list((tmp_path / "my runs/eval/wandb").glob("offline-run-*/*.wandb"))


@pytest.mark.parametrize(
    ("scores", "advice"),
    [
        ([0.3, 0.5, 0.55, 0.6], "from 0.500 to 0.600 after step 100, so more steps may help"),
        ([0.3, 0.6, 0.6, 0.601], "more steps are unlikely to help"),
        ([0.3, 0.6, 0.55, 0.5], "more steps are unlikely to help"),
        ([0.3], "too few to tell"),
    ],
)
def test_more_steps_are_advised_only_while_the_forecast_still_rises(scores, advice):
    metrics = {"step": range(50, 50 * len(scores) + 1, 50), "validation/forecast_r2": scores}
    metrics |= {"validation/loss": 1.0, "validation/har_forecast_r2": 0.5}
    trained = SimpleNamespace(metrics=pl.DataFrame(metrics))
    assert advice in " ".join(encoder_ending(trained, {"bars": "b", "out": Path("runs/encoder")}))
