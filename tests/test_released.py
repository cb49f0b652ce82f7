"""Programs and runs of the first release keep working. That release wrote stored/v1_runs."""

import shutil
from pathlib import Path

import polars as pl
import pytest
import yaml
from polars.testing import assert_frame_equal

import softtape
from softtape.agent.prompts import shipped_template
from softtape.cli import workflow_of
from softtape.data.grid import build_panel
from softtape.io.formats import read_document
from softtape.io.run_folder import FIRST_RELEASE
from softtape.settings import leaves
from tests.commands import run

RELEASED = Path(__file__).parent / "stored/v1_runs"
INTERFACE = yaml.safe_load((RELEASED / "interface.yaml").read_text())
COMMANDS = INTERFACE["commands"]


def released_flags(command):
    """Each flag or positional argument, with its choices."""
    pairs = (flag.partition("=") for flag in COMMANDS[command]["flags"].split())
    return {flag: choices.split("|") if choices else [] for flag, _, choices in pairs}


@pytest.mark.parametrize("command", COMMANDS)
def test_every_later_setting_says_what_the_first_release_did(command):
    kind = workflow_of(command).settings
    later = {
        name
        for name, member in leaves(kind)
        if not {name, f"--{name}"} & set(released_flags(command))
        and not member.metadata.get("resume_safe")
        and not member.metadata.get("fingerprinted")
    }
    assert later <= set(FIRST_RELEASE) or not hasattr(kind, "command")


def test_the_released_prompt_is_still_shipped():
    record = read_document(RELEASED / "in_pretraining/run.json", "run")
    assert shipped_template(record["inputs"]["prompt"])


@pytest.mark.parametrize("stopped", ["in_pretraining", "in_finetuning"])
def test_a_study_left_half_done_finishes_as_it_would_have(
    stopped, tiny_folder, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    model = shutil.copytree(tiny_folder("idefics3"), tmp_path / "model")
    record = shutil.copytree(RELEASED / stopped, tmp_path / "out") / "run.json"
    # The last bit of a simulated price depends on the processor, and so does the bars' digest.
    here = build_panel(softtape.simulate(symbols=2, dates=12)).fingerprint
    text = record.read_text().replace("c65c42630d63274e", here)
    record.write_text(text.replace("MODEL", str(model.resolve())))
    run("study", "--config", RELEASED / "study.yaml", "--out=out")
    for path in (RELEASED / "finished").iterdir():
        expected = pl.read_csv(path, try_parse_dates=True)
        found = pl.read_parquet(f"out/arms/{path.stem}/decisions.parquet").select(expected.columns)
        assert_frame_equal(found, expected, check_dtypes=False, abs_tol=1e-3)
