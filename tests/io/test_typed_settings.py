"""Settings as people type and save them."""

from pathlib import Path

import pytest

import softtape
from softtape.errors import SofttapeError
from tests.commands import refusal, run, settings_of

SMALL = ["--symbols=1", "--dates=1"]


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    (tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    return tmp_path / "home"


def sweep(text, encoding="utf-8"):
    Path("sweep.yaml").write_text(text, encoding)
    return settings_of("sweep", "--bars=b", "--out=o", "--config=sweep.yaml")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("arms:\n  a: {}\n  b: {}\n  a: {notes: 1}\n", "'arms.a' on line 4 repeats .* line 2"),
        ("seed: 1\n\n'seed': 2\n", "'seed' on line 3 repeats the one on line 1"),
        ("split.train: 0.5\nsplit:\n  train: 0.6\n", "'split.train' on line 3"),
        ("seed: 1\n\tlimit: 2\n", "line 2"),
    ],
)
def test_a_repeated_key_or_broken_yaml_is_refused_with_its_line(text, cause):
    with pytest.raises(SofttapeError, match=f"sweep.yaml: .*{cause}"):
        sweep(text)


def test_a_value_means_what_its_setting_takes():
    found = sweep(
        "interval: 020\nsymbol: 000001\nrevision: 1234567\nreference: no\nlimit: null\n"
        "fit_threshold: yes\ntemperature: 5e-1\n"
        "split: {validation_from: 2024-01-02, test_from: 2024-01-31}\n"
        "arms:\n  no: &base {notes: 010}\n  on: {<<: *base, fit_threshold: off}\n  010: {}\n"
    )
    assert (found.interval, found.symbol, found.revision) == (20, "000001", "1234567")
    assert (found.reference, found.limit, found.temperature) == ("no", None, 0.5)
    assert str(found.split.test_from) == "2024-01-31"
    arms = {name: (arm.notes, arm.fit_threshold) for name, arm in found.conditions().items()}
    assert arms == {"no": (10, True), "on": (10, False), "010": (None, True)}


def test_flags_are_read_as_configs_are():
    flags = ["sweep", "--bars=b", "--out=o", "--interval=020"]
    found = settings_of(*flags, "--arms={no: {}, on: {}}")
    assert (found.interval, list(found.arms)) == (20, ["no", "on"])
    with pytest.raises(SofttapeError, match="'a' on line 1 repeats"):
        settings_of(*flags, "--arms={a: {}, a: {}}")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_configs_as_windows_saves_them(encoding):
    assert sweep("seed: 3\r\nmodel: runs/données\r\n", encoding).model == "runs/données"
    for nothing in ("", "\r\n", "---\n# seed: 3\n"):
        assert sweep(nothing, encoding) == sweep("{}")


def test_a_tilde_is_the_home_folder_in_every_path(home):
    (home / "eval.yaml").write_text("out: ~/runs/a\nbars: ~/b\nadapter: ~/c\nmodel: ~/d\n")
    found = settings_of("eval", "--config=~/eval.yaml")
    paths = [Path(path) for path in (found.out, found.bars, found.adapter, found.model)]
    assert paths == [home / "runs/a", home / "b", home / "c", home / "d"]
    assert sweep("arms: {a: {prompt: ~/p}}").conditions()["a"].prompt == str(home / "p")
    softtape.simulate(symbols=1, dates=1, out="~/one.parquet").save("~/two.parquet")
    assert {path.name for path in home.glob("*.parquet")} == {"one.parquet", "two.parquet"}
    assert not Path("~").exists()


@pytest.mark.parametrize("command", [["simulate", *SMALL], ["ingest", "missing.csv"]])
@pytest.mark.parametrize(
    ("out", "cause"),
    [
        ("bars.csv", "Parquet"),
        ("bars.CSV.gz", "Parquet"),
        ("folder/", "folder"),
        ("home", "folder"),
    ],
)
def test_bars_are_not_stored_under_a_name_that_says_otherwise(capsys, command, out, cause):
    message = refusal(capsys, *command, "--out", out)
    assert cause in message
    assert "--out" in message
    assert [path.name for path in Path().iterdir()] == ["home"]


def test_a_name_that_says_nothing_is_taken():
    run("simulate", *SMALL, "--out=signal_0.5")
    assert len(softtape.read_bars("signal_0.5").frame) == 240


@pytest.mark.parametrize("command", [["ingest", "missing.csv"], ["eval", "--bars=missing.csv"]])
@pytest.mark.parametrize("out", ["file/deeper/out", "x" * 300 + "/out"], ids=["file", "long"])
def test_an_out_that_cannot_be_written_is_said_before_the_bars_are_read(capsys, command, out):
    Path("file").touch()
    assert "Choose another --out" in refusal(capsys, *command, "--out", out)
