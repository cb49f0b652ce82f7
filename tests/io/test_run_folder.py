import json
from pathlib import Path
from typing import ClassVar

import pytest

from softtape.errors import SofttapeError
from softtape.io import run_folder
from softtape.io.run_folder import RunFolder, settle
from softtape.settings import Settings, setting


class Train(Settings):
    command: ClassVar = "train"

    out: Path = setting(resume_safe=True)
    steps: int = 1
    devices: int = setting(1, resume_safe=True)


class Play(Train):
    command: ClassVar = "eval"


class LaterTrain(Train):
    """The same command in a later release, with another default and a new setting."""

    steps: int = 5
    recipe: str = "new"


def begin(out, kind=Train, bars="a", **keywords):
    settings = settle(kind, {"out": out, **keywords})
    RunFolder(settings).claim(bars=bars)
    return settings


def test_a_folder_with_work_takes_only_the_same_run(tmp_path):
    begin(tmp_path, steps=5, bars="x")
    begin(tmp_path)  # nothing was there to lose
    (tmp_path / "checkpoint").touch()
    begin(tmp_path, devices=2)
    recorded = json.loads((tmp_path / "run.json").read_text())["settings"]
    assert recorded == {"out": str(tmp_path), "steps": 1, "devices": 1}
    for changes, cause in [
        ({"steps": 2}, "steps was 1 and is now 2"),
        ({"bars": "b"}, "the bars changed"),
        ({"kind": Play}, "softtape train"),
    ]:
        with pytest.raises(SofttapeError, match=cause):
            begin(tmp_path, **changes)


def test_a_resumed_run_takes_neither_a_new_default_nor_a_new_setting(tmp_path, monkeypatch):
    monkeypatch.setitem(run_folder.FIRST_RELEASE, "recipe", "old")
    begin(tmp_path / "old", devices=2)
    (tmp_path / "old/checkpoint").touch()
    resumed, fresh = begin(tmp_path / "old", LaterTrain), begin(tmp_path / "new", LaterTrain)
    assert (resumed.steps, resumed.recipe, resumed.devices) == (1, "old", 1)
    assert (fresh.steps, fresh.recipe) == (5, "new")
    with pytest.raises(SofttapeError, match="recipe was 'old' and is now 'new'"):
        begin(tmp_path / "old", LaterTrain, recipe="new")


def test_a_folder_of_other_files_is_left_alone(tmp_path):
    (tmp_path / "thesis.tex").touch()
    with pytest.raises(SofttapeError, match="holds other files"):
        begin(tmp_path)
