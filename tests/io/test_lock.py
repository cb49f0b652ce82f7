"""A live run holds its folder, and nothing that the user put there is replaced."""

import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest

from softtape.errors import SofttapeError, SofttapeWarning
from softtape.io.formats import write_document, write_table
from softtape.io.lock import holding
from softtape.report.blocks import Page, Section, Table
from softtape.report.page import write_report
from tests.commands import refusal, run

# A real command, which stops for good once it has claimed its folder.
STALLED = """
import sys
from softtape.cli import main
from softtape.workflows import audits

audits.publish = lambda *_: print("claimed", flush=True) or sys.stdin.read()
main(sys.argv[1:])
"""


@pytest.fixture
def audit(tmp_path):
    rows = [("A", f"2024-01-{d}", s, s % 2, d - s) for d in range(10, 14) for s in range(4)]
    names = ["symbol", "date", "step", "action", "return_bps"]
    pl.DataFrame(rows, names, orient="row").write_csv(tmp_path / "log.csv")
    return ["audit", str(tmp_path / "log.csv"), "--out", str(tmp_path / "out")]


@pytest.fixture
def no_report(monkeypatch):
    monkeypatch.setattr("softtape.report.page.write_report", lambda page, out: out)


@pytest.mark.usefixtures("no_report")
def test_a_second_process_is_refused_until_the_first_is_killed(audit, tmp_path, capsys):
    command = [sys.executable, "-c", STALLED, *audit]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as first:
        try:
            assert first.stdout.readline() == b"claimed\n"
            before = {path: path.read_bytes() for path in (tmp_path / "out").iterdir()}
            holder = f"in use by `softtape audit` (process {first.pid} on "
            assert holder in refusal(capsys, *audit)
            # Another command is told so before it looks for its bars.
            assert holder in refusal(capsys, "eval", "--bars=missing", *audit[2:])
            assert {path: path.read_bytes() for path in (tmp_path / "out").iterdir()} == before
        finally:
            first.kill()
    run(*audit, "--seed=1")  # What the killed run left is no work, so other settings may follow.
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == [
        "results.json",
        "run.json",
    ]


def hold(folder):
    with holding(folder, "eval"):
        pass


def test_ranks_share_the_hold_and_threads_do_not(tmp_path, monkeypatch):
    out = tmp_path / "runs" / "a"
    (tmp_path / "link").symlink_to(out)
    with holding(out, "study"), ThreadPoolExecutor(1) as thread:
        hold(out)
        for spelling in (out, tmp_path / "link"):
            with pytest.raises(SofttapeError, match="in use by `softtape study`"):
                thread.submit(hold, spelling).result()
        monkeypatch.setenv("LOCAL_RANK", "1")
        thread.submit(hold, out).result()
    assert not (tmp_path / "runs").exists()


def test_a_killed_runs_forked_worker_does_not_keep_the_folder(tmp_path):
    stay, leave = os.pipe()

    def die_beside_a_worker():
        with holding(tmp_path, "study"):
            started, tell = os.pipe()
            if os.fork() == 0:
                os.write(tell, b".")
                os.read(stay, 1)
            else:
                os.read(started, 1)
            os._exit(0)

    killed = multiprocessing.get_context("fork").Process(target=die_beside_a_worker)
    killed.start()
    try:
        os.waitpid(killed.pid, 0)
        assert any(tmp_path.iterdir())
        hold(tmp_path)
    finally:
        os.write(leave, b".")


@pytest.mark.parametrize("content", ['{"lr": 0.1}', "[]", "", "notes"])
def test_a_users_own_record_is_kept(audit, tmp_path, capsys, content):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/run.json").write_text(content)
    assert "run.json is not a file that softtape wrote" in refusal(capsys, *audit)
    assert [path.read_text() for path in (tmp_path / "out").iterdir()] == [content]


def test_results_and_tables_replace_only_their_like(tmp_path):
    table = pl.DataFrame({"a": [1]})
    table.write_parquet(tmp_path / "own.parquet")
    table.write_json(tmp_path / "own.json")
    for suffix, write in (
        ("json", lambda path: write_document(path, "audit", {})),
        ("parquet", lambda path: write_table(path, "prompts", table, {})),
    ):
        write(tmp_path / f"ours.{suffix}")
        write(tmp_path / f"ours.{suffix}")
        with pytest.raises(SofttapeError, match=f"own.{suffix} is not a file that softtape wrote"):
            write(tmp_path / f"own.{suffix}")


def report(out, value):
    return write_report(Page("T", "S", [Section("A", [Table("a", ["x"], [[value]])])]), out)


def test_a_report_renews_its_own_files_and_keeps_edited_ones(tmp_path):
    report(tmp_path, 1)
    (tmp_path / "tables/a.tex").write_text("edited for the paper")
    with pytest.warns(SofttapeWarning, match="a.tex is not as softtape wrote it"):
        page = report(tmp_path, 2)
    assert (tmp_path / "tables/a.csv").read_text() == "x\n2\n"
    assert (tmp_path / "tables/a.tex").read_text() == "edited for the paper"
    for own in (page.read_text().replace("<main", "<p>Mine</p><main"), "<p>Mine</p>"):
        page.write_text(own)
        with pytest.raises(SofttapeError, match=r"report\.html is not a file that softtape wrote"):
            report(tmp_path, 3)
        assert page.read_text() == own
