"""The timing report as a file, and its explorer in a browser."""

import json
import re

import numpy as np
import polars as pl
import pytest

from softtape.audit.arms import audit_arms
from softtape.audit.decisions import Arm
from softtape.report.blocks import Explorer, Notice, Plot, Table
from softtape.report.page import write_report
from softtape.report.sections.explorer import explorer
from softtape.report.sections.timing import audit_page
from tests.audit.tables import above_open, informed, noise, table_of
from tests.report.browser import in_browser
from tests.report.figures import quick_pdfs

pytestmark = pytest.mark.filterwarnings("ignore:Dates played")
MARKUP = "</script><i>$x"
RETURNS = noise(symbols=2)
EXPLORE = """
const part = (role) => document.querySelector(`[data-role="${role}"]`);
const scores = () => Object.fromEntries([...document.querySelectorAll("[data-score]")].map(
  (cell) => [cell.dataset.score, +cell.firstChild.data.replace("\\u2212", "-")]));
const click = (element) => {
  element.scrollIntoView({ block: "center" });
  const box = element.getBoundingClientRect();
  document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2).click();
  return scores();
};
const choose = (role, index) => {
  part(role).selectedIndex = index;
  part(role).dispatchEvent(new window.Event("change"));
  return scores();
};
for (const part of document.querySelectorAll("details")) part.open = true;
return {
  played: choose("day", 0),
  afterFailed: click(part("intervals").children[1]),
  toggled: click(part("intervals").children[3]),
  detail: part("detail").textContent,
  reset: click(part("reset")),
  opposite: click(part("invert")),
  label: part("day").selectedOptions[0].text,
  otherArm: choose("arm", 1),
  markup: document.querySelectorAll("option i, p > i, td i, h3 i").length,
  requests: window.performance.getEntriesByType("resource").length,
  overflow: document.documentElement.scrollWidth - document.documentElement.clientWidth,
  pictures: [...document.images].map((image) => image.naturalWidth),
};
"""


@pytest.fixture(scope="module")
def findings():
    actions = informed(RETURNS, 2)
    actions[0, 0, 1] = np.nan
    symbol = pl.col("symbol").replace("S00", MARKUP)
    failure = pl.when(pl.col("action").is_null()).then(pl.lit(MARKUP))
    skilled = table_of(actions, RETURNS).with_columns(symbol, note=pl.lit(MARKUP), failure=failure)
    rule, *replays = (
        table_of(above_open(r), r).with_columns(symbol)
        for r in (noise(symbols=2, seed=seed) for seed in range(4))
    )
    tiny = Arm("tiny", rule.head(24), illustration=True)
    return audit_arms([Arm(MARKUP, skilled), Arm("rule", rule, mirrored=replays), tiny])


@pytest.fixture(scope="module")
@quick_pdfs
def report(findings, tmp_path_factory):
    return write_report(audit_page(findings), tmp_path_factory.mktemp("report"))


def blocks_of(findings, kind, title=None):
    sections = [s for s in audit_page(findings).sections if title in (None, s.title)]
    return [block for section in sections for block in section.blocks if isinstance(block, kind)]


def by_hand(actions, everyone):
    """The scores of the first stock-day."""
    valid = ~np.isnan(actions)
    p, r, usual = actions[valid], RETURNS[0, 0][valid], everyone[1:].mean()
    scores = {"timing": (p - p.mean()) @ r, "predictive": (p - usual) @ r, "earned": p @ r}
    scores |= {"feedback": (usual - p.mean()) * r.sum(), "exposure_return": p.mean() * r.sum()}
    return pytest.approx(scores, abs=0.06)


@pytest.mark.parametrize("width", [375, 1280])
def test_the_explorer_in_a_browser(report, tmp_path, width):
    found = in_browser(report, EXPLORE, tmp_path, width=width)
    skilled, rule = informed(RETURNS, 2), above_open(RETURNS)
    played = np.where(np.arange(12) == 1, np.nan, skilled[0, 0])
    assert found["played"] == found["afterFailed"] == found["reset"] == by_hand(played, skilled)
    assert found["toggled"] == by_hand(np.where(np.arange(12) == 3, 1 - played, played), skilled)
    assert found["opposite"] == by_hand(1 - played, skilled)
    assert found["otherArm"] == by_hand(rule[0, 0], rule)
    assert MARKUP in found["label"]
    assert found["detail"].endswith(f"Note: {MARKUP}")
    assert (found["markup"], found["requests"], found["overflow"]) == (0, 0, 0)
    assert len(found["pictures"]) == 7
    assert all(0 < natural < 1.1 * width for natural in found["pictures"])


def test_the_page_stands_alone(report):
    html = report.read_text(encoding="utf-8")
    links = re.findall(r'(?:src|srcset|href)="([^"]*)"', html)
    assert {link[:5] for link in links} == {"data:"}
    assert not re.search(r"https?://|url\(|@import", html)
    assert MARKUP not in html
    assert "90 stock-days of 2 symbols on 45 dates, 2024-01-02 to 2024-03-04" in html


def test_the_tables_hold_the_audits_numbers(findings, report):
    scores = pl.read_csv(report.parent / "tables" / "scores.csv")
    assert scores["Verdict"].to_list() == ["positive", "not separated", "illustration only"]
    assert scores["Strict low"].to_list() == [
        a.predictive_strict.low for a in findings.audits.values()
    ]
    split = pl.read_csv(report.parent / "tables" / "split.csv").head(2)
    assert (split["Predictive"] + split["Feedback"]).to_list() == pytest.approx(
        split["Timing, all played"].to_list()
    )
    assert pl.read_csv(report.parent / "tables" / "failures.csv").rows() == [(MARKUP, MARKUP, 1)]


def test_each_arm_has_its_verdict_in_words_and_an_illustration_gets_none(findings):
    first = blocks_of(findings, Notice, "In words")
    assert [notice.tone for notice in first] == ["good", "plain", "plain"]
    assert "On mirrored bars" in first[1].text
    assert "Too few stock-days for a verdict" in first[2].title


@pytest.mark.parametrize("action", [np.nan, 1.0])
def test_an_arm_with_nothing_to_score_still_gets_a_report(action):
    returns = noise(1, 1, 3)
    findings = audit_arms([Arm("idle", table_of(np.full_like(returns, action), returns))])
    assert blocks_of(findings, Table)[0].written()[0][1:3] == [["too few dates"], ["n/a"]]
    assert "nulls" not in [plot.name for plot in blocks_of(findings, Plot)]
    assert len(blocks_of(findings, Explorer)) == (action == 1)


@pytest.mark.filterwarnings("ignore:.*the verdict is withheld")
def test_a_run_beside_day_episodes_shows_the_scores_of_each():
    table = table_of(informed(RETURNS, 2) - 0.25, RETURNS)
    bounce = Arm("bounce", table.with_columns(delayed_return_bps=0.0))
    run = Arm("run", table, episodes="run", fill="It trades at the close.")
    findings = audit_arms([run, bounce], draws=100)
    tables = {table.name: table for table in blocks_of(findings, Table)}
    scores = dict(
        zip(tables["scores"].header, zip(*tables["scores"].rows, strict=True), strict=True)
    )
    assert scores["Verdict"] == ("positive", "withheld")
    assert [score.n for score in scores["Balanced"]] == [90, 0]
    assert tables["performance"].rows[0][3] == findings.audits["run"].performance.agent.sharpe
    first, second = blocks_of(findings, Notice, "In words")
    assert "Scored as run episodes" in first.text
    assert "It trades at the close." in first.text
    assert second.tone == "warning"
    assert "look-ahead" in blocks_of(findings, Notice)[0].text
    assert "Predictive" not in blocks_of(audit_arms([run], draws=100), Table)[0].header


def test_the_explorers_size_does_not_grow_with_the_table():
    def size(symbols):
        returns = noise(symbols=symbols)
        findings = audit_arms([Arm("rule", table_of(above_open(returns), returns))], draws=100)
        return len(json.dumps(explorer(findings).arms))

    assert size(200) < 1.1 * size(2)
