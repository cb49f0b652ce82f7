"""The page model: what it writes, and that users' text stays text."""

import csv
import re
import shutil
from xml.etree import ElementTree

import pytest
from rich.console import Console

from softtape.audit.estimates import Estimate
from softtape.report import page as page_module
from softtape.report.blocks import (
    Bitmap,
    Notice,
    Page,
    Paragraph,
    Plot,
    Preformatted,
    PValue,
    Section,
    Table,
)
from softtape.report.forest import forest_plot
from softtape.report.page import write_report
from softtape.report.style import render
from softtape.report.table_files import as_csv, as_latex
from softtape.report.terminal import for_terminal

MARKUP = "<b>R&D</b>"


def page_of(*blocks):
    return Page(MARKUP, MARKUP, [Section(MARKUP, blocks)])


def test_text_is_escaped_and_names_stay_inside_the_folder(tmp_path):
    page = page_of(
        Paragraph(MARKUP),
        Notice(MARKUP, title=MARKUP),
        Preformatted(MARKUP, MARKUP),
        Table("../BRK/B", [MARKUP], [[MARKUP]], MARKUP),
        Table("brk b", ["x"], [[1]]),
        Bitmap("chart", b"png bytes", MARKUP),
    )
    html = write_report(page, tmp_path).read_text(encoding="utf-8")
    assert "<b>" not in html
    assert html.count("&lt;b&gt;R&amp;D&lt;/b&gt;") == 14
    assert {path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("*.*")} == {
        *("report.html", "figures/chart.png", "tables/brk_b.csv", "tables/brk_b.tex"),
        *("tables/brk_b_2.csv", "tables/brk_b_2.tex", "tables.tex"),
    }


def test_a_failure_leaves_the_earlier_report_whole(tmp_path):
    write_report(page_of(Table("a", ["x"], [[1]])), tmp_path)
    with pytest.raises(ValueError, match="zip"):
        write_report(page_of(Table("a", ["x"], [[2]]), Table("b", ["x"], [[1, 2]])), tmp_path)
    assert (tmp_path / "tables" / "a.csv").read_text() == "x\n1\n"


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("writes", range(6))
def test_a_report_stopped_at_any_write_leaves_one_runs_files(tmp_path, monkeypatch, writes):
    def report(run, *names):
        write_report(page_of(*(Table(name, ["x"], [[f"run {run}"]]) for name in names)), tmp_path)

    def runs():
        texts = [path.read_text() for path in tmp_path.rglob("*.*")]
        return {run for text in texts for run in re.findall(r"run (\d)", text)}

    def stopping(path, content):
        if next(left, None) is None:
            raise KeyboardInterrupt
        write_bytes(path, content)

    report(1, "a", "b", "only_in_the_first")
    left, write_bytes = iter(range(writes)), page_module.write_bytes
    with monkeypatch.context() as patched:
        patched.setattr(page_module, "write_bytes", stopping)
        with pytest.raises(KeyboardInterrupt):
            report(2, "a", "b")
    assert len(runs()) == 1
    report(3, "a", "b")
    assert runs() == {"3"}


def test_a_users_copy_of_a_table_outlives_the_report(tmp_path):
    write_report(page_of(Table("a", ["x"], [[1]])), tmp_path)
    copy = shutil.copy(tmp_path / "tables/a.csv", tmp_path / "tables/mine.csv")
    write_report(page_of(Table("b", ["x"], [[2]])), tmp_path)
    assert {path.name for path in copy.parent.iterdir()} == {"b.csv", "b.tex", "mine.csv"}


def test_csv_keeps_numbers_whole_and_formulas_inert():
    rows = [["=1+1", Estimate(-1 / 3, -1.0, 2.0, 7)], [" @x", None], ["-x", Estimate(None)]]
    assert list(csv.reader(as_csv(Table("t", ["+arm", "y"], rows)).splitlines())) == [
        ["'+arm", "y", "y low", "y high", "y n"],
        ["'=1+1", str(-1 / 3), "-1.0", "2.0", "7"],
        ["' @x", "", "", "", ""],
        ["'-x", "", "", "", "0"],
    ]


def test_latex_escapes_text():
    cells = ["[$x^2$] & \\y", Estimate(-1.26, -2.0, 3.0), PValue(0)]
    table = Table("t", ["a_b", "%", "%"], [cells], "two\nlines")
    lines = as_latex(table).splitlines()
    assert lines[0].endswith("two lines")
    head, row = (lines[lines.index(rule) + 1] for rule in (r"\toprule", r"\midrule"))
    assert head == r"a\_b & \% & \% \\"
    assert row.endswith(r"& \textless{}0.001 \\")
    assert row.startswith(r"{[}\$x\textasciicircum 2\$] \& \textbackslash y & ")
    assert r"$-$1.3 \\ \scriptsize {[}$-$2.0, 3.0]" in row


def test_figure_labels_are_not_mathtext(tmp_path):
    labels = ["$AAPL vs $MSFT", r"$\unknown$", "平安银行", "<a&b>"]
    series = {"x": [Estimate(10.0**k, 0.5, 2e3) for k in range(4)]}
    figure = forest_plot(labels, series, axis_label="$1 or $2")
    figure.axes[0].set_xscale("log")
    write_report(page_of(Plot("forest", figure)), tmp_path)
    drawn = {element.text for element in ElementTree.parse(tmp_path / "figures/forest.svg").iter()}
    assert {*labels, "$1 or $2", "100"} <= drawn
    assert render(figure, "pdf")[0].startswith(b"%PDF")


def test_a_wide_table_loses_no_number_at_80_columns(capsys):
    row = ["[bold]arm\x1b[2J", *(Estimate(1000.0 + k, -2000.0 - k, 3000.0 + k) for k in range(9))]
    Console(width=80).print(for_terminal([Table("t", ["Arm", *"abcdefghi"], [row])]))
    printed = capsys.readouterr().out
    assert max(map(len, printed.splitlines())) <= 80
    assert len(set(re.findall(r"\[-2,00\d\.0, 3,00\d\.0\]", printed))) == 9
    assert "[bold]arm" in printed
    assert "\x1b[2J" not in printed
