import pytest

from tests.commands import TINY_ADAPTER, TINY_ENCODER, run


@pytest.fixture(scope="session")
def bars(tmp_path_factory):
    path = tmp_path_factory.mktemp("bars") / "bars.parquet"
    run("simulate", "--out", path, "--symbols", 2, "--dates", 12)
    return path


@pytest.fixture(scope="session")
def study_arguments(bars, tiny_folder):
    model = ["--model", tiny_folder("qwen3_5"), "--accelerator=cpu"]
    return [
        "study",
        "--bars",
        bars,
        *model,
        *TINY_ENCODER,
        *TINY_ADAPTER,
        "--mirror=1",
        "--reading=24",
    ]


@pytest.fixture(scope="session")
def study(study_arguments, tmp_path_factory):
    """One unbroken study in one process, which the other ways of running it are held against."""
    out = tmp_path_factory.mktemp("study")
    run(*study_arguments, "--out", out)
    return out


@pytest.fixture
def train_adapter(bars, study, tiny_folder):
    def arguments(out, architecture="qwen3_5"):
        inputs = [
            "--bars",
            bars,
            "--encoder",
            study / "encoder",
            "--model",
            tiny_folder(architecture),
        ]
        return ["train", "adapter", *inputs, "--out", out, "--accelerator=cpu", *TINY_ADAPTER]

    return arguments
