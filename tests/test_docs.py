"""The manual's commands run or parse, and its links lead somewhere."""

import gzip
import re
import shlex
from functools import partial
from hashlib import sha256
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import softtape
from softtape.cli import parse
from softtape.data import providers
from tests.commands import TINY_ADAPTER, TINY_ENCODER, run
from tests.data.file_server import SPY, as_spy, new_york, serving, walk
from tests.report.figures import quick_pdfs

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def commands(page):
    """The arguments of `softtape`, for which train.py and eval.py also stand."""
    text = "".join(blocks(page, "sh")).replace("\\\n", "")
    lines = re.sub(r"(?m)^python (train|eval)\.py", r"softtape \1", text).splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("softtape ")]


@pytest.fixture
def spy(tmp_path, monkeypatch):
    """Eight made-up dates stand on loopback for the SPY file."""
    days = np.busday_offset("2024-03-04", range(8))
    with serving(tmp_path, monkeypatch) as server:
        server.files[SPY] = as_spy(walk(new_york(*days)))
        source = providers.PROVIDERS["spy"]._replace(server=server.url)
        monkeypatch.setitem(providers.PROVIDERS, "spy", source)
        monkeypatch.setattr(providers, "_SPY_SHA256", sha256(server.files[SPY]).hexdigest())
        yield gzip.decompress(server.files[SPY])


@pytest.mark.parametrize(
    ("page", "reports"),
    [
        ("README.md", {"demo", "trend", "eval", "audit", "paper"}),
        ("docs/tutorial.md", {"eval", "dips", "rule"}),
    ],
)
@quick_pdfs
def test_the_first_pages_run_at_a_tiny_size(page, reports, spy, tiny_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("vendor_export.csv").write_bytes(spy)
    model, market = str(tiny_folder("llama")), ["--symbols=2", "--dates=8"]
    adapter = ["--model", model, *TINY_ADAPTER]
    smaller = {"encoder": TINY_ENCODER, "adapter": adapter, "simulate": market}
    smaller |= {"study": [*adapter, *TINY_ENCODER, "--mirror=0"], "eval": ["--mirror=1"]}
    for command in commands(ROOT / page):
        flags = smaller.get(command[command[0] == "train"], [])
        if command[0] == "audit":
            pl.read_parquet("runs/demo/arms/probe/decisions.parquet").write_csv("decisions.csv")
        if "paper" in command:
            flags = [flag.replace("stock_days", "batch_size") for flag in flags]
        elif command[0] == "study":
            flags = [*flags, *(flag.replace("--", "--simulation.") for flag in market)]
        run(*command, *flags)
    assert {path.parent.name for path in tmp_path.glob("runs/*/report.html")} == reports

    tiny = {"train_encoder": {"pretrain": {"hidden": 8, "steps": 2, "stock_days": 4}}}
    finetune = {"steps": 2, "batch_size": 4, "validation_examples": 4}
    tiny["train_adapter"] = {"model": model, "interval": 40, "finetune": finetune}
    for name, sizes in tiny.items():
        monkeypatch.setattr(softtape, name, partial(getattr(softtape, name), **sizes))
    found = {}
    exec("".join(blocks(ROOT / page, "python")), found)
    assert found["result"].verdict == "too few dates"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_commands_parse_and_its_links_resolve(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("sweep.yaml").write_text(blocks(ROOT / "docs/experiments.md", "yaml")[-1])
    for command in commands(page):
        if "URL" not in command:
            parse(command)
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
