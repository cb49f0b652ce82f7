"""What a reader meets first: the answer, a screen of summary, and the table for a paper."""

import io
import shutil
import subprocess
from dataclasses import replace
from functools import cache

import numpy as np
import polars as pl
import pytest
from rich.cells import cell_len
from rich.console import Console

from softtape.audit.arms import audit_arms
from softtape.audit.decisions import Arm
from softtape.report.page import write_report
from softtape.report.sections.summary import summary_blocks
from softtape.report.sections.timing import audit_page
from softtape.report.terminal import for_terminal
from tests.audit.tables import informed, noise, table_of
from tests.report.browser import in_browser
from tests.report.figures import quick_pdfs

pytestmark = pytest.mark.filterwarnings("ignore::softtape.SofttapeWarning")
RETURNS = noise(symbols=2)
NAMES = ["[a] 50% & $x_1^2", "模型 λ", "a_very_long_name_" * 5, *(f"arm {n}" for n in range(9))]


def arm(name, blur, seed=1, **about):
    return Arm(name, table_of(informed(RETURNS, blur, seed), RETURNS), **about)


@cache
def findings_of(kind):
    if kind == "seeds":  # The first seed alone has skill.
        runs = [replace(arm("net", blur, n + 1), seed=n) for n, blur in enumerate((1, 100, 100))]
        return audit_arms(runs, draws=200, cost_bps=1)
    daily = noise(dates=60, symbols=2, steps=1)
    arms = {
        "one": [arm("net", 3)],
        "dozen": [arm(name, 2 + 10 * n, n + 1) for n, name in enumerate(NAMES)],
        "daily": [Arm("log", table_of(np.roll(daily, 1, 0) / 40, daily), episodes="run")],
    }
    return audit_arms(arms[kind], draws=200, cost_bps=1)


@pytest.fixture(scope="module")
@quick_pdfs
def dozen(tmp_path_factory):
    return write_report(audit_page(findings_of("dozen")), tmp_path_factory.mktemp("dozen"))


def test_the_answer_says_whether_how_much_and_what_could_be_detected():
    findings = findings_of("one")
    audit, page = findings.audits["net"], audit_page(findings)
    assert page.answer.text.startswith("Skill shown by net")
    assert f"{audit.predictive.mean:.1f} bps" in page.answer.text
    assert f"detect a true score of {audit.evidence.detectable_bps:.1f} bps" in page.answer.text
    assert page.opening == "This report tests the timing of “net”."
    assert [section.title for section in page.sections[:4]] == ["", "The arms", "Scores", "Doubts"]


def test_a_constant_position_claims_nothing_about_what_could_be_detected():
    findings = audit_arms([Arm("held", table_of(np.full_like(RETURNS, 0.1), RETURNS))], draws=100)
    (scores,) = (section for section in audit_page(findings).sections if section.title == "Scores")
    assert "detect a true score" not in str(findings.audits["held"])
    assert "band" not in scores.blocks[0].caption


def test_the_answer_warns_of_a_model_that_was_not_shown_to_read():
    facts = {"direction": {"auc": {"mean": 0.48}}}
    reading = {"better_than_a_coin": False, "input": "chart", "facts": facts}
    findings = audit_arms([replace(arm("net", 100), reading=reading)], draws=200)
    text = audit_page(findings).answer.text
    assert text.startswith("No skill shown by net")
    assert "was not shown to read its chart" in text


def test_the_answer_does_not_credit_the_method_with_one_seeds_skill():
    findings = findings_of("seeds")
    audit, text = findings.audits["net"], audit_page(findings).answer.text
    assert (audit.verdict, audit.standing) == ("positive", "not separated")
    assert text.startswith("No skill shown by the method of net")
    assert f"[{audit.method.low:.1f}, {audit.method.high:.1f}]" in text
    assert audit.to_dict()["headline"].replace("the method", "the method of net") in text


@pytest.mark.parametrize("kind", ["one", "dozen", "daily", "seeds"])
def test_the_summary_fits_one_screen_and_ends_with_the_report(kind):
    findings, screen = findings_of(kind), io.StringIO()
    blocks = summary_blocks(findings, list(findings.audits))
    Console(file=screen, width=200).print(for_terminal(blocks, "Report: runs/report.html"))
    lines = screen.getvalue().splitlines()
    assert len(lines) < 24
    assert max(map(cell_len, lines)) <= 80
    assert lines[-1] == "Report: runs/report.html"
    assert audit_page(findings).answer.text in " ".join(" ".join(lines).split())


def test_the_papers_table_as_csv_holds_the_audits_numbers(dozen):
    table, audits = pl.read_csv(dozen.parent / "tables/paper.csv"), findings_of("dozen").audits
    assert table["Arm"].to_list() == NAMES
    assert table["Predictive low"].to_list() == [a.predictive.low for a in audits.values()]
    assert table["Net"].to_list() == [a.costs.net.mean for a in audits.values()]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not on the PATH")
def test_every_table_compiles_and_stays_within_the_line(dozen, tmp_path):
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode"]
    # Chinese and Greek letters need XeLaTeX or LuaLaTeX.
    document = (dozen.parent / "tables.tex").read_text("utf-8").replace("模型 λ", "modèle")
    (tmp_path / "tables.tex").write_text(document, "utf-8")
    log = subprocess.check_output([*command, "tables.tex"], cwd=tmp_path, errors="replace")
    assert "Output written on tables.pdf" in log
    assert "Overfull \\hbox" not in log


def test_a_dozen_arms_fit_a_phone(dozen, tmp_path):
    script = """
    for (const part of document.querySelectorAll("details")) part.open = true;
    const page = document.documentElement;
    return {overflow: page.scrollWidth - page.clientWidth};
    """
    assert in_browser(dozen, script, tmp_path, width=375) == {"overflow": 0}
