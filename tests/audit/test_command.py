"""`softtape audit`, as a user runs it."""

import json
import subprocess
import sys

import polars as pl
import pytest

from softtape.audit.decisions import write_decisions, write_mirrored
from softtape.audit.scores import SCORES, Score
from softtape.cli import main
from softtape.io.formats import VERSIONS
from softtape.notes import Note
from tests.audit.tables import above_open, audit_of, informed, noise, table_of
from tests.report.figures import quick_pdfs, undrawn

RETURNS = noise()
REACTIVE = table_of(above_open(RETURNS), RETURNS)
SKILLED = table_of(informed(RETURNS, 3), RETURNS)


@pytest.fixture
def audit(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    REACTIVE.write_csv("rule.csv")

    def run(*arguments, status=0):
        assert main(["audit", *arguments]) == status
        printed = capsys.readouterr()
        if status:
            return printed.err
        return json.loads(printed.out) if "--json" in arguments else printed.out

    return run


def test_json_holds_the_audit(audit):
    found = audit("rule.csv", "--json", "--seed", "4")
    assert (
        found
        == {"format": "softtape.audit", "format_version": 1}
        | audit_of(REACTIVE, seed=4, foreign=True).to_dict()
    )
    for name in ("timing", "predictive", "feedback", "predictive_strict", "global_shuffle"):
        assert list(found[name]) == ["mean", "low", "high", "n"]


def test_columns_and_unit_are_flags(audit):
    REACTIVE.rename({"action": "side", "return_bps": "gain"}).write_parquet("other.parquet")
    flags = ["--columns.action", "side", "--columns.return", "gain", "--unit", "bps"]
    assert audit("other.parquet", *flags, "--json") == audit("rule.csv", "--json")


def test_run_folders_name_their_arms_and_bring_their_replays(audit, tmp_path):
    arms = tmp_path / "study" / "arms"
    write_decisions(
        arms / "channel" / "decisions.parquet",
        SKILLED,
        {"notes": [Note("simulated", "Simulated.")]},
    )
    write_decisions(arms / "rule" / "decisions.parquet", REACTIVE, {})
    write_mirrored(arms / "rule" / "mirrored.parquet", [REACTIVE, SKILLED])
    found = audit("study", "--json")
    channel, rule = found["arms"]["channel"], found["arms"]["rule"]
    assert (channel["notes"], channel["alignment"]["suspect"]) == (["Simulated."], False)
    assert rule["mirror"]["replays"] == [rule["timing"]["mean"], channel["timing"]["mean"]]
    assert [(d["arm"], d["reference"]) for d in found["differences"]] == [("rule", "channel")]
    assert list(audit("study/arms/rule", "rule.csv", "--json")["arms"]) == [
        "study/arms/rule",
        "rule.csv",
    ]


@undrawn
def test_one_entry_in_the_table_adds_a_score_everywhere(audit, tmp_path, monkeypatch):
    path = Score(lambda day: day.ledger.by_day(abs(day.ledger.returns)), "Path", "its length")
    monkeypatch.setitem(SCORES, "path", path)
    REACTIVE.with_columns(pl.col("return_bps") * 3).write_csv("wild.csv")
    expected = abs(RETURNS).sum(axis=-1).mean()
    printed = audit("rule.csv", "wild.csv", "--out", "out")
    assert "Path" in printed
    assert f"{expected:.1f}" in printed
    found = json.loads((tmp_path / "out/results.json").read_text())
    assert found["arms"]["rule"]["path"]["mean"] == pytest.approx(expected)
    assert found["differences"][0]["path"]["mean"] == pytest.approx(2 * expected)
    assert pl.read_csv("out/tables/scores.csv")["Path"][0] == pytest.approx(expected)
    assert "its length" in (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert audit_of(REACTIVE).path.mean == pytest.approx(expected)


def test_a_newer_format_is_refused(audit, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setitem(VERSIONS, "decisions", 99)
        write_decisions(tmp_path / "new.parquet", REACTIVE, {})
    assert "version 99" in audit("new.parquet", status=2)


@quick_pdfs
def test_mistakes_leave_an_earlier_report_as_it_was(audit, tmp_path):
    assert "Verdict: not separated" in audit("rule.csv", "--out", "out")
    before = {path: path.read_bytes() for path in (tmp_path / "out").rglob("*.*")}
    assert {"report.html", "results.json", "forest.pdf", "scores.tex"} <= {p.name for p in before}
    REACTIVE.with_columns(action=1 - pl.col("action")).write_csv("opposite.csv")
    assert "the decisions changed" in audit("opposite.csv", "--out", "out", status=2)
    assert "No file or folder matches" in audit("absent.csv", "--out", "out", status=2)
    assert "No arm 'x'" in audit("rule.csv", "--reference", "x", status=2)
    assert "holds no decisions.parquet" in audit("out", status=2)
    assert before == {path: path.read_bytes() for path in (tmp_path / "out").rglob("*.*")}


def test_the_audit_does_not_import_torch(tmp_path):
    REACTIVE.write_csv(tmp_path / "rule.csv")
    script = (
        "import sys, softtape.workflows.frame_audit, softtape.report.page;"
        "import softtape.report.sections.timing;"
        "from softtape.cli import main;"
        "sys.exit(main(['audit', 'rule.csv']) or 'torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True, capture_output=True)
