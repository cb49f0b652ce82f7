import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import softtape
from softtape.cli import COMMANDS, parse, presets
from softtape.flags import Parser
from tests.commands import refusal, results, run, settings_of

ROOT = Path(__file__).parents[2]
NEEDED = {
    "ingest": ["a.csv", "--out=o"],
    "audit": ["a.csv"],
    "inspect": ["arm"],
    "fetch": ["spy", "--out=o"],
    "scorecard": ["--see=text"],
    "embed": ["--bars=b", "--encoder=e", "--out=o.parquet"],
    "ask": ["Up?", "--bars=b", "--see=text"],
    "train adapter": ["--bars=b", "--encoder=e", "--out=o"],
    **dict.fromkeys(["train encoder", "eval", "sweep"], ("--bars=b", "--out=o")),
}


def options(command, *flags):
    return settings_of(*command.split(), *NEEDED.get(command, ["--out=o"]), *flags)


@pytest.mark.parametrize(("command", "preset"), [(c, p) for c in COMMANDS for p in presets(c)])
def test_every_shipped_config_parses_and_the_laptop_ones_are_the_defaults(command, preset):
    parsed = options(command, "--config", preset)
    if command not in ("eval", "ingest"):
        assert (parsed == options(command)) == (preset == "laptop")


@pytest.mark.parametrize("command", COMMANDS)
def test_a_printed_config_reads_back(command, capsys, tmp_path):
    with pytest.raises(SystemExit):
        options(command, "--print_config")
    (tmp_path / "printed.yaml").write_text(capsys.readouterr().out)
    assert options(command, "--config", str(tmp_path / "printed.yaml")) == options(command)


@pytest.mark.parametrize("command", COMMANDS)
def test_every_flag_is_explained(command):
    parser = Parser(command)
    parser.add_settings(type(options(command)))
    assert [action.dest for action in parser._actions if not (action.help or "").strip()] == []


@pytest.mark.parametrize("command", COMMANDS)
def test_help_fits_80_lines_with_an_example_that_parses_and_help_all_has_the_rest(command, capsys):
    pages = []
    for flag in ("--help", "--help_all"):
        with pytest.raises(SystemExit, match="0"):
            parse([*command.split(), flag])
        pages.append(capsys.readouterr().out)
    short, whole = pages
    assert len(short.splitlines()) <= 80
    assert max(map(len, short.splitlines())) <= 80
    example = short.partition("Example:")[2].partition("\n\n")[0].replace("\\\n", "")
    assert parse(shlex.split(example)[1:])[0] == command
    assert all(
        name in whole for name in parse([*command.split(), *NEEDED.get(command, ["--out=o"])])[1]
    )
    assert whole.count("\n  --") >= short.count("\n  --")


@pytest.mark.parametrize("config", [["--config", "paper"], ["--config=paper"]])
def test_a_flag_beats_a_config_wherever_it_stands(config):
    flags = ["--model", "mine", "--pretrain.hidden=8"]
    for parsed in (options("study", *flags, *config), options("study", *config, *flags)):
        assert (parsed.model, parsed.pretrain.hidden, parsed.pretrain.layers) == ("mine", 8, 2)


def test_of_two_configs_the_later_wins(tmp_path):
    (tmp_path / "own.yaml").write_text("model: mine")
    own, paper = f"--config={tmp_path / 'own.yaml'}", "--config=paper"
    assert options("study", paper, own).model == "mine" != options("study", own, paper).model


def test_a_command_names_its_device_once_before_it_trains(bars, tmp_path, capsys):
    run("train", "encoder", "--bars", bars, "--steps=1", "--accelerator=cpu", "--out", tmp_path)
    before, _, after = capsys.readouterr().err.partition("Device: CPU.")
    assert "Pretraining" in after
    assert "Pretraining" not in before
    assert "Device" not in after


def test_split_dates_are_read_from_flags_and_from_yaml(bars, tmp_path):
    (tmp_path / "split.yaml").write_text("split: {validation_from: 2016-01-06}")
    dates = ["--config", tmp_path / "split.yaml", "--split.test_from=2016-01-18", "--dates=test"]
    run("eval", "--bars", bars, "--rule=coin", *dates, "--out", tmp_path / "out")
    assert results(tmp_path / "out")["flow"]["dates"] == 2


def test_help_rules_and_the_audit_do_not_import_torch(bars, tmp_path):
    commands = [
        ["--help"],
        ["eval", f"--bars={bars}", "--rule=coin", f"--out={tmp_path}"],
        ["audit", str(tmp_path)],
    ]
    program = f"""
import sys
from softtape.cli import main
assert [main(command) for command in {commands}] == [0, 0, 0]
assert "torch" not in sys.modules
"""
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0


def test_help_loads_no_slow_library_and_an_audit_without_a_report_no_matplotlib(bars, tmp_path):
    run("eval", "--bars", bars, "--rule=coin", "--mirror=0", "--out", tmp_path)
    program = f"""
import contextlib, sys
from softtape.cli import COMMANDS, main
for command in COMMANDS:
    with contextlib.suppress(SystemExit):
        main([*command.split(), "--help"])
slow = {{"torch", "pandas", "matplotlib", "exchange_calendars", "scipy.special", "scipy.signal"}}
assert not slow & sys.modules.keys(), slow & sys.modules.keys()
assert main(["audit", {str(tmp_path)!r}]) == 0
assert "matplotlib" not in sys.modules
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, check=False)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count(b"usage: softtape") == len(COMMANDS)


@pytest.mark.parametrize(
    ("script", "usage"), [(["train.py", "encoder"], "train encoder"), (["eval.py"], "eval")]
)
def test_the_scripts_are_the_commands(script, usage):
    shown = subprocess.check_output([sys.executable, *script, "--help"], cwd=ROOT, text=True)
    assert shown.startswith(f"usage: softtape {usage} ")


def test_every_public_name_loads():
    assert [getattr(softtape, name).__name__ for name in softtape.__all__] == softtape.__all__


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--bars=missing.parquet"], "missing.parquet"),
        (["--pretrain.stepz=3"], "stepz"),
        (["--see=everything"], "everything"),
        (["--finetune.rank=0"], "--finetune.rank must be"),
        (["--config=nothing.yaml"], "No config file or preset"),
        (["--split.train=0.98", "--split.validation=0.01"], "Too few dates"),
        (["--interval=200"], "two intervals of 200 minutes"),
        (["--model=./nowhere"], "no folder ./nowhere"),
        ([f"--model={ROOT / 'configs'}"], "Cannot load the model"),
        (["--devices=3"], "cannot share evenly"),
        (["--chart_size=130"], "multiple of 64"),
        (["--finetune.words=nowhere.txt"], "No word list"),
    ],
)
def test_bad_input_is_named_before_anything_is_written(
    study_arguments, tmp_path, capsys, flags, cause
):
    assert cause in refusal(capsys, *study_arguments, *flags, "--out", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_channel_refuses_another_model_or_interval(study, bars, tiny_folder, tmp_path, capsys):
    playing = ["eval", "--bars", bars, "--adapter", study / "adapter", "--out", tmp_path / "out"]
    assert "was trained for" in refusal(capsys, *playing, "--model", tiny_folder("llama"))
    assert "other weights" in refusal(
        capsys, *playing, "--random_weights", "--model", tiny_folder("qwen3_5")
    )
    assert "40-minute intervals, not 10" in refusal(capsys, *playing, "--interval=10")
    assert not (tmp_path / "out").exists()


def test_earlier_output_stays_intact(study_arguments, study, bars, capsys):
    def contents():
        return {path: path.read_bytes() for path in (bars, *study.rglob("*")) if path.is_file()}

    before = contents()
    assert "seed was 0 and is now 1" in refusal(
        capsys, *study_arguments, "--seed=1", "--out", study
    )
    assert "holds something else" in refusal(capsys, "simulate", "--out", bars)
    run(*study_arguments, "--out", study, "--micro_batch=1")
    assert contents() == before


@pytest.mark.parametrize("spelt_as", ["block", "dotted", "flag"])
def test_a_requests_extra_body_keeps_its_types(tmp_path, spelt_as):
    body = '{top_k: 5, min_p: 1e-2, thinking: {enabled: false}, stop: ["5", end], user: null}'
    text = {"block": f"server:\n  extra_body: {body}", "dotted": f"server.extra_body: {body}"}
    (tmp_path / "config.yaml").write_text(text.get(spelt_as, ""))
    flags = ["--server.extra_body", body] * (spelt_as == "flag")
    found = options("eval", "--config", tmp_path / "config.yaml", *flags).server.extra_body
    typed = {"top_k": 5, "min_p": 0.01, "thinking": {"enabled": False}, "stop": ["5", "end"]}
    assert found == typed | {"user": None}
