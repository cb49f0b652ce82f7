"""What `make docs` adds to the pages here: the README, the changelog, and the docstrings."""

import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import docstring_parser
from mkdocs.structure.files import File, Files

import softtape
from softtape.settings import Settings, helps

ROOT = Path(__file__).parents[1]
_FROM_THE_ROOT = {"index.md": "README.md", "changelog.md": "CHANGELOG.md"}
_LINK = re.compile(r"\[([^]]+)\]\((?!https?:|#)([^)]+)\)")
_INTERVAL_IN_A_TABLE = re.compile(r"(?<=\d,) (?=-?[\d.]+\][^`\n]*\|)")  # the space within it


def on_files(files: Files, config: Any) -> None:
    pages = {page: (ROOT / name).read_text() for page, name in _FROM_THE_ROOT.items()}
    entries = (text for name in softtape.__all__ for text in _entry(name, getattr(softtape, name)))
    pages["functions.md"] = "\n\n".join(["# Functions and classes", *entries])
    for page, content in pages.items():
        files.append(File.generated(config, page, content=content))


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    """Links are written for the repository. One to a file that the site lacks names its path."""
    home = ROOT if page.file.src_uri in _FROM_THE_ROOT else ROOT / "docs"
    moved = {name: page for page, name in _FROM_THE_ROOT.items()}

    def relinked(link: re.Match[str]) -> str:
        path = (home / link[2]).resolve().relative_to(ROOT.resolve()).as_posix()
        if path in moved or path.startswith("docs/"):
            return f"[{link[1]}]({moved.get(path, path.removeprefix('docs/'))})"
        return f"{link[1]} (`{path}` in the repository)"

    return _INTERVAL_IN_A_TABLE.sub("\N{NO-BREAK SPACE}", _LINK.sub(relinked, markdown))


def _entry(name: str, public: Any, level: int = 2) -> Iterator[str]:
    doc = docstring_parser.parse(inspect.getdoc(public) or "", docstring_parser.Style.GOOGLE)
    yield f"{'#' * level} {name}"
    if inspect.isfunction(public):
        yield f"```python\n{name}({_parameters(public)})\n```"
    yield from filter(None, [doc.short_description, doc.long_description])
    is_group = inspect.isclass(public) and issubclass(public, Settings)
    described = helps(public) if is_group else {p.arg_name: p.description for p in doc.params}
    if described:
        yield "\n".join(f"- `{key}`: {_as_item(text)}" for key, text in described.items())
    if doc.returns:
        yield f"**Returns:** {doc.returns.description}"
    yield from (f"```pycon\n{example.description}\n```" for example in doc.examples)
    for member, value in vars(public).items() if inspect.isclass(public) else ():
        is_code = inspect.isfunction(value) or isinstance(value, property)
        if is_code and value.__doc__ and not member.startswith("_"):
            yield from _entry(f"{name}.{member}", value, level + 1)


def _parameters(function: Any) -> str:
    """A workflow takes dozens of keywords, which the list below its signature explains."""
    signature = inspect.signature(function)
    plain = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
    if hasattr(function, "settings"):
        return ", ".join([*(str(p) for p in plain if p.kind is not p.KEYWORD_ONLY), "**settings"])
    return str(inspect.Signature([p for p in plain if p.name != "self"]))[1:-1]


def _as_item(text: str | None) -> str:
    """The settings of a group, such as `pretrain`, are listed under the group's own class."""
    return " ".join(re.split(r"\n *\w+: ", text or "")[0].split())
