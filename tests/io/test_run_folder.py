import json
from pathlib import Path
from typing import ClassVar

import pytest

from softtape.errors import SofttapeError
from softtape.io.run_folder import RunFolder, settle
from softtape.settings import Settings, setting


class Train(Settings):
    command: ClassVar = "train"

    out: Path = setting(resume_safe=True)
    steps: int = 1
    devices: int = setting(1, resume_safe=True)


class Play(Train):
    command: ClassVar = "eval"


class OtherDefault(Train):
    steps: int = 5


class LaterTrain(OtherDefault):
    """The same command in a later release, which has a new setting."""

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


def test_a_resumed_run_takes_its_own_settings_and_no_new_default(tmp_path):
    begin(tmp_path, devices=2)
    (tmp_path / "checkpoint").touch()
    resumed = begin(tmp_path, OtherDefault)
    assert (resumed.steps, resumed.devices) == (1, 1)


def test_a_run_whose_record_lacks_a_setting_opens_only_when_finished_and_never_goes_on(tmp_path):
    begin(tmp_path)
    (tmp_path / "checkpoint").touch()
    with pytest.raises(SofttapeError, match="an earlier release"):
        begin(tmp_path, LaterTrain)
    (tmp_path / "results.json").touch()
    with pytest.raises(SofttapeError, match="an earlier release"):
        RunFolder(begin(tmp_path, LaterTrain)).require_same_release()
    with pytest.raises(SofttapeError, match="recipe was None and is now 'other'"):
        begin(tmp_path, LaterTrain, recipe="other")


def test_a_folder_of_other_files_is_left_alone(tmp_path):
    (tmp_path / "thesis.tex").touch()
    with pytest.raises(SofttapeError, match="holds other files"):
        begin(tmp_path)
