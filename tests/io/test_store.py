import json
from dataclasses import dataclass

import numpy as np
import polars as pl
import pytest

from softtape.errors import SofttapeError
from softtape.io import formats
from softtape.io.files import atomic
from softtape.io.run_folder import RunFolder
from softtape.io.weights import read_weights, write_weights
from softtape.settings import option


@dataclass(kw_only=True)
class Options:
    steps: int = 1
    devices: int = option(1, free=True)


def test_a_failed_write_leaves_the_earlier_file(tmp_path):
    (tmp_path / "file").write_text("earlier")

    def fail_halfway():
        with atomic(tmp_path / "file") as partial:
            partial.write_text("half")
            raise OSError("disk full")

    with pytest.raises(OSError, match="disk full"):
        fail_halfway()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


@pytest.mark.parametrize(
    ("write", "read"),
    [
        (lambda path: formats.write_document(path, "run", {}), formats.read_document),
        (
            lambda path: formats.write_table(path, "run", pl.DataFrame({"a": [1]}), {}),
            formats.read_table_header,
        ),
        (lambda path: write_weights(path, "run", {"a": np.ones(2)}, {}), read_weights),
    ],
)
def test_a_newer_another_or_a_damaged_file_is_refused_by_name(tmp_path, monkeypatch, write, read):
    path = tmp_path / "file"
    with monkeypatch.context() as patch:
        patch.setitem(formats.VERSIONS, "run", 99)
        write(path)
    with pytest.raises(SofttapeError, match="run format version 99"):
        read(path, "run")
    with pytest.raises(SofttapeError, match="not bars"):
        read(path, "bars")
    path.write_bytes(path.read_bytes()[:20])
    with pytest.raises(SofttapeError, match=r"damaged|not a whole"):
        read(path, "run")


def test_a_folder_with_work_takes_only_the_same_run(tmp_path):
    RunFolder(tmp_path, "train", Options(steps=5), {"bars": "x"}).claim()
    RunFolder(tmp_path, "train", Options(), {"bars": "a"}).claim()  # nothing was there to lose
    (tmp_path / "checkpoint").touch()
    RunFolder(tmp_path, "train", Options(devices=2), {"bars": "a"}).claim()
    assert json.loads((tmp_path / "run.json").read_text())["settings"] == {"steps": 1, "devices": 1}
    for command, options, bars, cause in [
        ("train", Options(steps=2), "a", "steps was 1 and is now 2"),
        ("train", Options(), "b", "the bars changed"),
        ("eval", Options(), "a", "softtape train"),
    ]:
        with pytest.raises(SofttapeError, match=cause):
            RunFolder(tmp_path, command, options, {"bars": bars})


def test_a_folder_of_other_files_is_left_alone(tmp_path):
    (tmp_path / "thesis.tex").touch()
    with pytest.raises(SofttapeError, match="holds other files"):
        RunFolder(tmp_path, "train", Options())
