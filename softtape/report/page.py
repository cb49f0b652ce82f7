"""A page becomes one HTML file that needs no network, beside its figures and tables for a paper."""

import base64
import hashlib
import re
from collections.abc import Iterable, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from softtape.errors import require, warn
from softtape.io.files import write_bytes
from softtape.io.formats import not_ours
from softtape.report.blocks import Bitmap, Block, Layouts, Page, Plot, Section, Table
from softtape.report.style import render
from softtape.report.table_files import as_csv, as_document, as_latex

REPORT = "report.html"
ALL_TABLES = "tables.tex"
_MINUS = re.compile(r"(?<![^\s\[(])-(?=\d)")
_INTERVAL = re.compile(r"(\[\u2212?[\d,.]+,) (?=\u2212?[\d,.]+\])")
_PHONE_INCHES = 4.2
# A report ends with the digests of all that was written with it, its own text included.
_DIGESTS = b"<!-- softtape wrote "
_CAPTIONED = re.compile(rb'class="files">((?:figures|tables)/\w+)\.')
_TEMPLATES = Environment(
    loader=PackageLoader("softtape.report", "assets"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def _typeset(text: str) -> str:
    """Write true minus signs, and allow no line break inside an interval."""
    return _INTERVAL.sub("\\1\N{NO-BREAK SPACE}", _MINUS.sub("\N{MINUS SIGN}", text))


_TEMPLATES.filters["typeset"] = _typeset


def as_html(blocks: Sequence[Block]) -> str:
    """Tables and paragraphs as a fragment that takes a notebook's own style."""
    longest = [part for b in blocks for part in (b.choices[0] if isinstance(b, Layouts) else [b])]
    return _TEMPLATES.get_template("notebook.html").render(blocks=longest)


def write_report(page: Page, out: Path) -> Path:
    """Write out/report.html, out/figures/, out/tables/ and out/tables.tex, and return the first.

    Everything is rendered before anything is written, so a failure leaves an earlier report whole.
    Then the earlier report's files are deleted, the page is written with a record of the new files,
    and those follow. So wherever the work is stopped, all that is left is from one run. A file
    that the user put there or edited is kept.
    """
    files: dict[str, bytes] = {}
    sections: list[tuple[Section, list[dict[str, Any]]]] = [
        (section, [_view(block, files) for block in section.blocks])
        for section in page.sections
        if section.blocks
    ]
    tables = {v["stem"]: v["block"] for _, views in sections for v in views if v["kind"] == "Table"}
    if tables:
        files[ALL_TABLES] = as_document(tables).encode()
    html = _TEMPLATES.get_template("page.html").render(
        page=page, sections=sections, version=metadata.version("softtape")
    )
    content = html.encode()
    digests = b" ".join(map(_digest, [*files.values(), content]))
    for path in _earlier_files(out):
        path.unlink()
    write_bytes(out / REPORT, content + _DIGESTS + digests + b" -->\n")
    for name, content in files.items():
        if not (out / name).exists():
            write_bytes(out / name, content)
        elif not (out / name).is_file() or (out / name).read_bytes() != content:
            warn(f"{out / name} is not as softtape wrote it, and is kept. Delete it to renew it.")
    return out / REPORT


def _earlier_files(out: Path) -> list[Path]:
    """The files that the report in `out` names, and that nobody has edited since it was written."""
    if not (out / REPORT).exists():
        return []
    page, _, digests = (out / REPORT).read_bytes().partition(_DIGESTS)
    require(_digest(page) in digests, not_ours(out / REPORT))
    stems = (stem.decode() for stem in _CAPTIONED.findall(page))
    named = {out / ALL_TABLES, *(path for stem in stems for path in out.glob(f"{stem}.???"))}
    return [path for path in named if path.is_file() and _digest(path.read_bytes()) in digests]


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).hexdigest()[:16].encode()


def _view(block: Block, files: dict[str, bytes]) -> dict[str, Any]:
    """What the template needs to show a block. The block's own files are added to `files`."""
    view: dict[str, Any] = {"kind": type(block).__name__, "block": block}
    if isinstance(block, Table):
        stem = view["stem"] = _free_stem("tables", block.name, files)
        files[f"{stem}.csv"] = as_csv(block).encode()
        files[f"{stem}.tex"] = as_latex(block).encode()
    elif isinstance(block, Bitmap):
        stem = view["stem"] = _free_stem("figures", block.name, files)
        files[f"{stem}.png"] = block.png
        view["source"] = _inline("image/png", block.png)
    elif isinstance(block, Plot):
        stem = view["stem"] = _free_stem("figures", block.name, files)
        files[f"{stem}.pdf"], files[f"{stem}.svg"] = render(block.figure, "pdf", "svg")
        view["source"] = _inline("image/svg+xml", files[f"{stem}.svg"])
        view["phone_source"] = _for_phones(block)
    return view


def _for_phones(plot: Plot) -> str | None:
    """The figure laid out narrower, since shrinking it would make its labels too small to read."""
    figure = plot.figure
    grids = [axes.get_gridspec() for axes in figure.axes]
    if any(grid is None or grid.ncols > 1 for grid in grids):
        return None
    width = figure.get_figwidth()
    figure.set_figwidth(min(width, _PHONE_INCHES))
    try:
        return _inline("image/svg+xml", render(figure, "svg")[0])
    finally:
        figure.set_figwidth(width)


def _free_stem(folder: str, name: str, taken: Iterable[str]) -> str:
    """Make an unused file name that any file system accepts. `name` may hold an arm's name."""
    base = f"{folder}/{re.sub(r'[^a-z0-9]+', '_', name.lower()).strip('_')[:80] or 'unnamed'}"
    stems = {path.rpartition(".")[0] for path in taken}
    stem, copy = base, 1
    while stem in stems:
        copy += 1
        stem = f"{base}_{copy}"
    return stem


def _inline(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"
