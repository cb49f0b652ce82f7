"""The top of a played run's page: what was done, the answer, one day of it, and the arms."""

import polars as pl
import pytest

import softtape
from tests.report.browser import in_browser
from tests.report.figures import quick_pdfs

pytestmark = pytest.mark.filterwarnings("ignore:Dates played")
ARMS = {"momentum": {"rule": "last_up"}, "chance": {"rule": "coin"}}


@pytest.fixture(scope="module")
@quick_pdfs
def report(tmp_path_factory):
    bars, out = softtape.simulate(symbols=2, dates=22), tmp_path_factory.mktemp("sweep")
    return softtape.sweep(bars, arms=ARMS, mirror=1, cost_bps=1, draws=100, out=out).report


def test_the_page_opens_with_its_sentence_the_answer_a_day_and_the_arms(report):
    html = report.read_text(encoding="utf-8")
    marks = [
        '<p class="opening">This report tests whether 2 trading policies',
        '<p class="answer',
        "<img",
        "The first stock-day that momentum played",
        "<h2>The arms</h2>",
        "<h2>Scores</h2>",
    ]
    assert sorted(marks, key=html.index) == marks
    assert pl.read_csv(report.parent / "tables/arms.csv").rows() == [
        ("momentum", "A rule that is long after an interval in which the price rose."),
        ("chance", "A rule that tosses a coin."),
    ]


def test_no_table_cell_lies_beyond_a_phones_screen(report, tmp_path):
    script = """
    for (const part of document.querySelectorAll("details")) part.open = true;
    const cells = [...document.querySelectorAll("th, td")];
    const width = document.documentElement.clientWidth;
    const beyond = cells.filter((cell) => cell.getBoundingClientRect().right > width);
    return {cells: cells.length, beyond: beyond.map((cell) => cell.textContent)};
    """
    found = in_browser(report, script, tmp_path, width=360)
    assert found["cells"] > 100
    assert found["beyond"] == []
