"""Settings are dataclasses. This module says how a field behaves as a flag and in a run record.

A field's docstring is its `--help`. A nested dataclass is a group of dotted flags
(`--pretrain.steps`) unless it is declared with `flat`, which lifts its fields to the top.
"""

from collections.abc import Callable, Iterator
from dataclasses import MISSING, asdict, field, fields, is_dataclass
from datetime import date
from pathlib import Path
from typing import Any, Literal, get_args, get_origin, get_type_hints

from softtape.errors import require


def option(
    default: Any = MISSING,
    *,
    factory: Callable[[], Any] | None = None,
    free: bool = False,
    positional: bool = False,
    aliases: dict[str, str] | None = None,
) -> Any:
    """Declare a field.

    `free` marks one that may change when a run resumes, because no result depends on it.
    `aliases` gives short flags to a group's fields: `{"steps": "--steps"}`.
    """
    metadata = {"free": free, "positional": positional, "aliases": aliases or {}}
    if factory is not None:
        return field(default_factory=factory, metadata=metadata)
    return field(default=default, metadata=metadata)


def flat(factory: Callable[[], Any], *, free: bool = False) -> Any:
    """Declare a nested dataclass whose fields are flags without a prefix."""
    return field(default_factory=factory, metadata={"flat": True, "free": free})


def require_at_least(minimum: float, settings: Any, *names: str, group: str = "") -> None:
    """Check the named fields of a settings dataclass. None, meaning unset, passes."""
    for name in names:
        value = getattr(settings, name)
        flag = f"--{group}.{name}" if group else f"--{name}"
        require(
            value is None or minimum <= value < float("inf"),
            f"{flag} must be a finite number of at least {minimum}, not {value}.",
        )


def require_choices(settings: Any) -> None:
    """Check every `Literal` field, for callers that do not come through the parser."""
    for name, hint in get_type_hints(type(settings)).items():
        if get_origin(hint) is Literal:
            value, choices = getattr(settings, name), get_args(hint)
            require(value in choices, f"{name} must be one of {', '.join(choices)}, not {value!r}.")


def resolved(settings: Any, *, with_free: bool = True) -> dict[str, Any]:
    """The settings as plain JSON values, keyed by flag name."""
    return dict(_leaves(settings, "", with_free))


def _leaves(settings: Any, prefix: str, with_free: bool) -> Iterator[tuple[str, Any]]:
    for member in fields(settings):
        if member.metadata.get("free") and not with_free:
            continue
        value = getattr(settings, member.name)
        if is_dataclass(value):
            inner = prefix if member.metadata.get("flat") else f"{prefix}{member.name}."
            yield from _leaves(value, inner, with_free)
        else:
            yield prefix + member.name, _plain(value)


def _plain(value: Any) -> Any:
    if is_dataclass(value) and not isinstance(value, type):
        value = asdict(value)
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return str(value) if isinstance(value, Path | date) else value
