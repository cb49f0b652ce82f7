"""Tables as LaTeX that compiles whatever a name holds, and is no wider than the line."""

import re
import textwrap
import unicodedata
from collections.abc import Mapping

from softtape.errors import printable
from softtape.report.blocks import Table

_ESCAPES = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
    | {'"': r"\texttt{\char34}", "`": r"\texttt{\char18}", "²": r"\textsuperscript{2}"}
    | {"“": "``", "”": "''", "…": r"\dots{}"}
    # After a row's closing \\, LaTeX would take a bare [ or * for that command's argument.
    | {"[": "{[}", "]": "{]}", "*": "{*}"}
)
# pdfLaTeX stops at any other letter, unless the document has loaded fonts for it.
_KNOWN = "ÀÁÂÃÄÅÆÇÈÉÊËÌÍÎÏÑÒÓÔÕÖØÙÚÛÜÝßàáâãäåæçèéêëìíîïñòóôõöøùúûüýÿĆćČčĞğŁłŃńŒœŘřŚśŞşŠšŻżŽž"
_FOREIGN = re.compile(rf"([^ -~²“”…{_KNOWN}]+)")
_GREEK = re.compile(r"GREEK SMALL LETTER (?!OMICRON)([A-Z]+)")
_ALPHA_TO_OMEGA = range(0x3B1, 0x3CA)
_LETTERS = [
    r"% XeLaTeX and LuaLaTeX set a name's own letters, and pdfLaTeX their code points.",
    r"\providecommand{\softtapeletters}[2]{\ifdefined\Umathcode#1\else#2\fi}",
]
_BREAK = r" \\ "
_NAME_LETTERS, _PROSE_LETTERS = 22, 44  # on one line of a cell


def as_latex(table: Table) -> str:
    """Return a `tabular` to `\\input`. It needs booktabs, and shrinks to fit given graphicx."""
    numeric = [table.is_numeric(column) for column in range(len(table.header))]
    header = [_heading(*pair) for pair in zip(table.header, numeric, strict=True)]
    rows = [
        [
            _number(lines) if is_number else _text(" ".join(lines), is_name=column == 0)
            for column, (lines, is_number) in enumerate(zip(row, numeric, strict=True))
        ]
        for row in table.written()
    ]
    head, *body = (" & ".join(row) + r" \\" for row in (header, *rows))
    lines = [
        r"% Needs \usepackage{booktabs,graphicx}. " + " ".join(printable(table.caption).split()),
        r"\begingroup\small\setlength{\tabcolsep}{4pt}\providecommand{\resizebox}[3]{#3}%",
        *(f"{line}%" for line in _LETTERS if r"\softtapeletters{" in "".join([head, *body])),
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        r"\begin{tabular}{" + "".join("r" if is_number else "l" for is_number in numeric) + "}",
        *(r"\toprule", head, r"\midrule", *body, r"\bottomrule"),
        r"\end{tabular}}\endgroup",
    ]
    return "\n".join(lines) + "\n"


def as_document(tables: Mapping[str, Table]) -> str:
    """Return a whole document that shows each table under its file's name, with its caption."""
    lines = [
        r"\documentclass{article}",
        r"\usepackage{booktabs,graphicx}",
        r"\addtolength{\textheight}{4cm}\addtolength{\topmargin}{-2cm}\raggedbottom",
        *_LETTERS,
        r"\begin{document}",
    ]
    for name, table in tables.items():
        lines += [
            rf"\subsection*{{{_escaped(name)}}}",
            rf"{{\raggedright\small {_escaped(table.caption)}\par}}\nobreak\medskip\noindent",
            as_latex(table),
        ]
    return "\n".join([*lines, r"\end{document}"]) + "\n"


def _heading(text: str, is_number: bool) -> str:
    lines = textwrap.wrap(text, 10 if is_number else _NAME_LETTERS, break_long_words=not is_number)
    return _stacked([_escaped(line) for line in lines], "b", "r" if is_number else "l")


def _number(lines: list[str]) -> str:
    first, *others = (line.translate(_ESCAPES).replace("-", "$-$") for line in lines)
    return _stacked([first, *(rf"\scriptsize {line}" for line in others)], "t", "r")


def _text(text: str, *, is_name: bool) -> str:
    """Break long text into lines, after a space or an underscore where there is one."""
    limit, lines = _NAME_LETTERS if is_name else _PROSE_LETTERS, [""]
    text = unicodedata.normalize("NFC", text)
    for word in re.findall(rf"[^ _/]{{1,{limit}}}[ _/]?|[ _/]", text):
        if lines[-1] and _length(lines[-1] + word.rstrip()) > limit:
            lines.append("")
        lines[-1] += word
    return _stacked([_escaped(line) for line in lines], "t", "l")


def _length(text: str) -> int:
    """Count a letter that may be set as its code point at that length."""
    return len(text) + 6 * len("".join(_FOREIGN.findall(text)))


def _stacked(lines: list[str], baseline: str, side: str) -> str:
    if len(lines) < 2:
        return "".join(lines)
    return rf"\begin{{tabular}}[{baseline}]{{@{{}}{side}@{{}}}}{_BREAK.join(lines)}\end{{tabular}}"


def _escaped(text: str) -> str:
    pieces = _FOREIGN.split(unicodedata.normalize("NFC", " ".join(printable(text).split())))
    return "".join(
        rf"\softtapeletters{{{piece}}}{{{' '.join(map(_stand_in, piece))}}}"
        if place % 2
        else re.sub(r"-(?=-)", "-{}", piece.translate(_ESCAPES))  # Two would join as a dash.
        for place, piece in enumerate(pieces)
    )


def _stand_in(letter: str) -> str:
    if ord(letter) in _ALPHA_TO_OMEGA and (greek := _GREEK.fullmatch(unicodedata.name(letter))):
        return f"$\\{greek[1].lower().replace('lamda', 'lambda')}$"
    return f"U+{ord(letter):04X}"
