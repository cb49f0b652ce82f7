"""The manual's commands run or parse, and its links lead somewhere."""

import re
import shlex
from pathlib import Path

import polars as pl
import pytest

from softtape.cli import parse
from tests.commands import TINY_ADAPTER, TINY_ENCODER, run

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("softtape ")]


def test_the_readmes_commands_run_at_a_tiny_size(tiny_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run("simulate", "--out=simulated.parquet", "--symbols=2", "--dates=8")
    pl.read_parquet("simulated.parquet").write_csv("vendor_export.csv")
    model = ["--model", tiny_folder("llama"), "--mirror=0"]
    smaller = {"study": [*model, *TINY_ENCODER, *TINY_ADAPTER], "eval": [*model, "--interval=40"]}
    for command in commands(ROOT / "README.md"):
        market = [] if "--bars" in command or command[0] != "study" else ["--simulation.dates=8"]
        if command[0] == "audit":
            pl.read_parquet("runs/study/arms/probe/decisions.parquet").write_csv("decisions.csv")
        flags = smaller.get(command[0], [])
        if "paper" in command:
            flags = [str(flag).replace("stock_days", "batch_size") for flag in flags]
        run(*command, *flags, *market)
    reports = {path.parent.name for path in tmp_path.glob("runs/*/report.html")}
    assert reports == {"demo", "study", "audit", "text", "paper"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_commands_parse_and_its_links_resolve(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("sweep.yaml").write_text(blocks(ROOT / "docs/experiments.md", "yaml")[0])
    for command in commands(page):
        if "URL" not in command:
            parse(command)
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
