"""A table as CSV for a spreadsheet and as LaTeX for a paper. In both, users' text stays text."""

import csv
import io
import re
import textwrap
import unicodedata
from collections.abc import Mapping

import pandas as pd

from softtape.audit.estimates import Estimate
from softtape.errors import printable
from softtape.report.blocks import Cell, Table

_FORMULA_STARTS = ("=", "+", "-", "@")
# What pandas does not escape: LaTeX's default font has other signs in place of the first five, and
# after a row's closing \\, a bare [ or * would be taken for that command's argument.
_MORE_ESCAPES = str.maketrans(
    {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
    | {'"': r"\texttt{\char34}", "`": r"\texttt{\char18}", "[": "{[}", "*": "{*}"}
)
_HEADING_LETTERS, _NAME_LETTERS, _PROSE_LETTERS = 10, 22, 44  # on one line of a cell


def as_csv(table: Table) -> str:
    """Numbers at full precision. A column of estimates becomes four: mean, low, high and n."""
    wide = [
        any(isinstance(row[column], Estimate) for row in table.rows)
        for column in range(len(table.header))
    ]
    header: list[Cell] = []
    for name, is_wide in zip(table.header, wide, strict=True):
        header += [name, f"{name} low", f"{name} high", f"{name} n"] if is_wide else [name]
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(_inert, header))
    for row in table.rows:
        cells: list[Cell] = []
        for cell, is_wide in zip(row, wide, strict=True):
            if isinstance(cell, Estimate):
                cells += [cell.mean, cell.low, cell.high, cell.n]
            else:
                cells += [cell, None, None, None] if is_wide else [cell]
        writer.writerow(map(_inert, cells))
    return text.getvalue()


def _inert(cell: Cell) -> Cell:
    """A leading apostrophe keeps a spreadsheet from running text as a formula."""
    if not isinstance(cell, str):
        return cell
    return f"'{printable(cell)}" if cell.lstrip().startswith(_FORMULA_STARTS) else printable(cell)


def as_latex(table: Table) -> str:
    """Return a `tabular` to `\\input`. It needs booktabs, and shrinks to fit given graphicx."""
    numeric = [table.is_numeric(place) for place in range(len(table.header))]
    letters = [_NAME_LETTERS, *[_PROSE_LETTERS] * (len(numeric) - 1)]
    rows = [
        [
            "\n".join(lines) if is_number else _wrapped(" ".join(lines), most)
            for lines, is_number, most in zip(row, numeric, letters, strict=True)
        ]
        for row in table.written()
    ]
    # Headings may repeat, so each is labelled with its column's side and place as well.
    labels = [
        f"r{place} {_wrapped(text, _HEADING_LETTERS, break_long_words=False)}"
        if numeric[place]
        else f"l{place} {_wrapped(text, _NAME_LETTERS)}"
        for place, text in enumerate(table.header)
    ]
    styler = pd.DataFrame(rows, columns=labels).style.hide()
    styler.format(
        {label: _number if label[0] == "r" else _text for label in labels}, escape="latex"
    )
    styler.format_index(_heading, axis="columns", escape="latex")
    tabular = styler.to_latex(column_format="".join(label[0] for label in labels), hrules=True)
    lines = [
        r"% Needs \usepackage{booktabs,graphicx}. " + _one_line(table.caption),
        r"\begingroup\small\setlength{\tabcolsep}{4pt}\providecommand{\resizebox}[3]{#3}%",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        tabular.rstrip() + r"}\endgroup",
    ]
    return "\n".join(lines) + "\n"


def as_document(tables: Mapping[str, Table]) -> str:
    """Return a whole document that shows each table under its file's name, with its caption."""
    titles = pd.DataFrame([name, _one_line(table.caption)] for name, table in tables.items())
    styler = titles.style.hide().hide(axis="columns").format(_text, escape="latex")
    lines = [
        r"\documentclass{article}",
        r"\usepackage{booktabs,graphicx}",
        r"\addtolength{\textheight}{4cm}\addtolength{\topmargin}{-2cm}\raggedbottom",
        r"\begin{document}",
    ]
    for title, table in zip(
        styler.to_string(delimiter="\t").splitlines(), tables.values(), strict=True
    ):
        name, caption = title.split("\t")
        lines += [
            rf"\subsection*{{{name}}}",
            rf"{{\raggedright\small {caption}\par}}\nobreak\medskip\noindent",
            as_latex(table),
        ]
    return "\n".join([*lines, r"\end{document}"]) + "\n"


def _one_line(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", printable(text)).split())


def _wrapped(text: str, letters: int, *, break_long_words: bool = True) -> str:
    return textwrap.fill(_one_line(text), letters, break_long_words=break_long_words)


def _text(escaped: str, baseline: str = "t", side: str = "l") -> str:
    """Finish a cell that pandas has escaped. Its lines are stacked, and two hyphens stay two."""
    lines = re.sub(r"-(?=-)", "-{}", escaped.translate(_MORE_ESCAPES)).split("\n")
    if len(lines) == 1:
        return lines[0]
    stack = r" \\ ".join(lines)
    return rf"\begin{{tabular}}[{baseline}]{{@{{}}{side}@{{}}}}{stack}\end{{tabular}}"


def _heading(label: str) -> str:
    return _text(label.partition(" ")[2], "b", side=label[0])


def _number(escaped: str) -> str:
    """An estimate's interval and count stand under its mean, in small type."""
    return _text(escaped.replace("-", "$-$").replace("\n", "\n\\scriptsize "), side="r")
