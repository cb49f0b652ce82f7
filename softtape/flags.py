"""The one parser of settings. Flags, config files and Python keywords all pass through it."""

import os
import re
from collections.abc import Mapping
from dataclasses import MISSING
from datetime import date
from difflib import get_close_matches
from functools import cache
from numbers import Number
from pathlib import Path
from types import NoneType
from typing import Any, NoReturn, TypeVar, get_args, get_origin

from jsonargparse import ArgumentParser, set_loader
from jsonargparse.typing import register_type
from yaml import YAMLError

from softtape.config_text import load_yaml
from softtape.errors import SofttapeError, require
from softtape.settings import (
    build,
    by_flag,
    default_of,
    helps,
    is_group,
    leaves,
    members,
    plain,
    values_of,
)

S = TypeVar("S")

set_loader("as_typed", load_yaml, (YAMLError,))
register_type(date, serializer=str, deserializer=lambda text: date.fromisoformat(str(text)))

# jsonargparse's messages, reworded in this order.
_PLAINER = (
    (
        r"Does not validate.*?Errors: - (.*?) - Expected a <class 'NoneType'>.*Given value",
        r"\1. Got value",
    ),
    (r"(\. Got value: .*?)\. Got value: .*", r"\1"),
    (r"Expected a <class 'str'>", "Expected text, such as '000001' in quotes"),
    (r'Problems parsing config: | in "<unicode string>",?', " "),
    (r"a <class 'int'>", "a whole number"),
    (r"<class '(\w+)'>", r"\1"),
    (r"a typing\.Literal", "one of "),
    (r"Expected a list", "Expected a list, such as [a,b]"),
    (r'Parser key "(.*?)"', r"--\1"),
)


class Parser(ArgumentParser):
    """Takes no abbreviations, and answers a mistake with one line in place of the usage."""

    def __init__(self, prog: str | None = None, description: str | None = None) -> None:
        super().__init__(prog, description=description, allow_abbrev=False, parser_mode="as_typed")
        self._is_command = prog is not None

    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        cause = " ".join(message.split())
        for pattern, plainer in _PLAINER:
            cause = re.sub(pattern, plainer, cause).strip()
        see = f" See `{self.prog} --help_all`." if self._is_command else ""
        raise SofttapeError(f"{cause.rstrip('.')}.{see}")

    def add_settings(self, kind: Any, prefix: str = "", aliases: Any = None) -> None:
        """A class may give short flags in `aliases`, such as `{"pretrain.steps": "--steps"}`."""
        aliases = aliases or getattr(kind, "aliases", {})
        for member in members(kind):
            name, declared, default = member.name, member.metadata, default_of(member)
            hint, text = declared.get("flag") or member.type, helps(kind).get(name)
            flags = [f"--{prefix}{name}", *filter(None, [aliases.get(prefix + name)])]
            if declared.get("python_only"):
                continue
            if is_group(member):
                self.add_settings(hint, f"{prefix}{name}.", aliases)
            elif not self._is_command:
                self.add_argument(flags[0], type=hint)
            elif declared.get("positional"):
                several = get_origin(hint) is list
                each = get_args(hint)[0] if several else hint
                self.add_argument(name, type=each, nargs="+" if several else None, help=text)
            elif default is MISSING or declared.get("required_flag"):
                self.add_argument(*flags, type=hint, required=True, help=text)
            elif hint is bool:
                self.add_argument(*flags, action="store_true", default=default, help=text)
            else:
                self.add_argument(*flags, type=hint, default=default, help=text)


def parse_keywords(kind: type, keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Check keywords as a config file's keys are checked, and return them by their flags' names.

    An object in place of a file, such as a frame of bars, goes around the parser.
    """
    values, known = by_flag(kind, keywords), dict(leaves(kind))
    for name in values:
        alike = "".join(f" Did you mean {flag}?" for flag in get_close_matches(name, known, n=1))
        require(name in known, f"There is no setting '{name}'.{alike}")
    spelt = {
        name: plain(value)
        for name, value in values.items()
        if not any(map(known[name].metadata.get, ("flag", "python_only")))
    }
    for name, value in values.items():
        if known[name].metadata.get("python_only"):
            continue
        hint = known[name].metadata.get("flag") or known[name].type
        require(value is not None or NoneType in get_args(hint), f"--{name} cannot be None.")
        require(name in spelt or not isinstance(value, Number), f"--{name} cannot be {value}.")
    parsed = _parser(kind).parse_object(spelt, defaults=False)
    values |= {name: parsed[name] for name in spelt}
    return {name: _with_home(value) for name, value in values.items()}


def _with_home(value: Any) -> Any:
    """Expand a path's `~`, since no shell does that for a config file or a Python keyword."""
    if isinstance(value, list):
        return [_with_home(item) for item in value]
    if isinstance(value, str | Path) and str(value).startswith("~"):
        # Unlike Path.expanduser, this keeps a final slash, and text that names no user.
        return type(value)(os.path.expanduser(value))  # noqa: PTH111
    return value


def settings_from(kind: type[S], given: S | Mapping[str, Any] | None) -> S:
    """A group of settings as a user may give it: as it is, as a dict, or not at all."""
    if isinstance(given, kind):
        return given
    require(
        isinstance(given, Mapping | None), f"Expected a dict or a {kind.__name__}, not {given!r}."
    )
    return build(kind, parse_keywords(kind, given or {}))  # type: ignore[arg-type]


def overridden(settings: S, changes: Mapping[str, Any]) -> S:
    """A copy with `changes`, which are spelt and checked as in a config file."""
    return build(type(settings), values_of(settings) | parse_keywords(type(settings), changes))


@cache
def _parser(kind: type) -> Parser:
    parser = Parser()
    parser.add_settings(kind)
    return parser
