import numpy as np
import polars as pl
import pytest

from softtape.errors import SofttapeError
from softtape.io import formats
from softtape.io.files import atomic
from softtape.io.weights import read_weights, write_weights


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
