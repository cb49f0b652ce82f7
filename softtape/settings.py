"""How a setting is declared and checked.

Settings are frozen dataclasses. A field is at once a keyword, a flag and a key of a config file,
and its docstring is the help of all three. A command's settings inherit the groups of fields that
it takes, so its keywords are typed, and `part` hands one group on to the code below. A field that
is itself a dataclass has dotted flags, one level deep: `--pretrain.steps`.
"""

import pkgutil
from collections.abc import Callable, Iterator, Mapping
from dataclasses import MISSING, Field, dataclass, field, fields, is_dataclass
from datetime import date
from functools import cache
from pathlib import PurePath
from types import NoneType
from typing import (
    TYPE_CHECKING,
    Any,
    ClassVar,
    Generic,
    Literal,
    TypeVar,
    Union,
    dataclass_transform,
    get_args,
    get_origin,
)

import numpy as np
from docstring_parser import parse_from_object

from softtape.errors import require

S = TypeVar("S")
Kept = TypeVar("Kept")
Given = TypeVar("Given")

if TYPE_CHECKING:

    class Parsed(Generic[Kept, Given]):
        """Tells type checkers that a workflow takes a `Given` here, and keeps a `Kept`."""

        def __get__(self, instance: object, owner: object = None) -> Kept: ...
        def __set__(self, instance: object, value: Kept | Given) -> None: ...

else:

    class Parsed:
        def __class_getitem__(cls, kept_and_given):
            return kept_and_given[0]


# Type checkers are not told that it is frozen, as mypy would then overlook `Parsed`.
@dataclass_transform(kw_only_default=True)
class Settings:
    """Each subclass becomes a frozen dataclass. Its `__post_init__` must call this one first."""

    unused: ClassVar[tuple[str, ...]] = ()
    """Inherited fields that this command does not use. They are neither flags nor keywords."""

    def __init_subclass__(cls, *, kw_only: bool = True) -> None:
        dataclass(frozen=True, kw_only=kw_only)(cls)

    if TYPE_CHECKING:

        @property
        def given(self) -> frozenset[str]:
            """The fields that were passed to the constructor, and not left to their defaults."""

    else:

        def __new__(cls, *values, **named):
            self = super().__new__(cls)
            object.__setattr__(self, "given", frozenset(named))
            return self

    def __post_init__(self) -> None:
        for member in _fields(self):
            value, table = getattr(self, member.name), member.metadata.get("choices")
            kinds = get_args(member.type) if get_origin(member.type) is Union else [member.type]
            if get_origin(kinds[0]) is Literal and {*kinds[1:]} <= {NoneType}:
                if value is not None or NoneType not in kinds:
                    require_choice(member.name, value, get_args(kinds[0]))
            elif table and value not in (None, member.default):  # A table may need torch.
                for each in [value] if isinstance(value, str) else value:
                    require_choice(member.name, each, pkgutil.resolve_name(table))

    def part(self, kind: type[S]) -> S:
        """The fields that these settings inherit from `kind`, on their own."""
        return kind(**{member.name: getattr(self, member.name) for member in _fields(kind)})


def setting(
    default: Any = MISSING,
    *,
    factory: Callable[[], Any] | Any = MISSING,
    resume_safe: bool = False,
    fingerprinted: bool = False,
    amendable: bool = False,
    flag: Any = None,
    required_flag: bool = False,
    positional: bool = False,
    python_only: bool = False,
    choices: str | None = None,
) -> Any:
    """Declare a field that needs more than a default.

    Args:
        default: Its value when it is not given.
        factory: Makes the default, for a list, a dict or a group.
        resume_safe: No result depends on it, so it may change when a run resumes, and settings
            that differ only in it are equal.
        fingerprinted: It names an input whose contents the run records, so the name may change.
        amendable: A resumed run keeps it unless it is given, and then records the new value.
        flag: The type that a flag takes, where Python callers may also pass an object.
        required_flag: The command needs it, although its workflow does not.
        positional: The command takes it without a flag.
        python_only: It takes code, such as a function, so it has no flag and no stored value.
        choices: The table whose keys are the allowed values, as "module:NAME".
    """
    metadata = {
        "resume_safe": resume_safe,
        "fingerprinted": fingerprinted or python_only,
        "amendable": amendable,
        "flag": flag,
        "required_flag": required_flag,
        "positional": positional,
        "python_only": python_only,
        "choices": choices,
    }
    return field(
        default=default, default_factory=factory, compare=not resume_safe, metadata=metadata
    )


def require_choice(name: str, value: Any, choices: Any) -> None:
    require(value in choices, f"{name} must be one of {', '.join(choices)}, not {value!r}.")


def require_at_least(minimum: float, settings: Any, *names: str, group: str = "") -> None:
    """Check the named fields of a settings dataclass. None, meaning unset, passes."""
    for name in names:
        value = getattr(settings, name)
        flag = f"--{group}.{name}" if group else f"--{name}"
        require(
            value is None or minimum <= value < float("inf"),
            f"{flag} must be a finite number of at least {minimum}, not {value}.",
        )


def leaves(kind: type, prefix: str = "") -> Iterator[tuple[str, Field]]:
    """Every setting under its flag's name, with the groups opened."""
    for member in members(kind):
        if is_group(member):
            yield from leaves(member.type, f"{prefix}{member.name}.")  # type: ignore[arg-type]
        else:
            yield prefix + member.name, member


def members(kind: Any) -> list[Field]:
    return [member for member in fields(kind) if member.name not in kind.unused]


def is_group(member: Field) -> bool:
    return is_dataclass(member.type) and not member.metadata.get("flag")


def default_of(member: Field) -> Any:
    return member.default if member.default_factory is MISSING else member.default_factory()


@cache
def helps(kind: type) -> dict[str, str]:
    """Each field's docstring, on one line."""
    bases = filter(is_dataclass, reversed(kind.__mro__))
    return {name: text for base in bases for name, text in _own_helps(base).items()}


@cache  # Finding a class's docstrings parses its whole file, and commands share their groups.
def _own_helps(kind: type) -> dict[str, str]:
    return {
        entry.arg_name: " ".join(entry.description.split())
        for entry in parse_from_object(kind).params
        if entry.description
    }


def by_flag(kind: type, keywords: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Keywords under their flags' names. A group may come as a mapping or as its dataclass."""
    groups: dict[str, Any] = {m.name: m.type for m in _fields(kind) if is_group(m)}
    values = {}
    for name, value in keywords.items():
        if name not in groups:
            values[f"{prefix}{name}"] = value
            continue
        if isinstance(value, groups[name]):
            value = {inner: getattr(value, inner) for inner in value.given}
        require(
            isinstance(value, Mapping),
            f"{prefix}{name} takes a dict or a {groups[name].__name__}, not {value!r}.",
        )
        values |= by_flag(groups[name], value, f"{prefix}{name}.")
    return values


def build(kind: type[S], values: Mapping[str, Any], prefix: str = "") -> S:
    """Settings from values under their flags' names. What is missing takes its default."""
    given: dict[str, Any] = {}
    for member in _fields(kind):
        name = prefix + member.name
        if is_group(member) and any(flag.startswith(f"{name}.") for flag in values):
            given[member.name] = build(member.type, values, f"{name}.")  # type: ignore[arg-type]
        elif name in values:
            given[member.name] = values[name]
    return kind(**given)


def values_of(settings: Any) -> dict[str, Any]:
    """Every setting's value, under its flag's name."""
    values = {}
    for name, _ in leaves(type(settings)):
        value = settings
        for attribute in name.split("."):
            value = getattr(value, attribute)
        values[name] = value
    return values


def as_json(settings: Any) -> dict[str, Any]:
    """The settings as a run's record holds them. An object in memory is null."""
    return {name: plain(value, objects=False) for name, value in values_of(settings).items()}


def identity(settings: Any) -> dict[str, Any]:
    """The part of `as_json` that must stay as it was when a run resumes."""
    values = as_json(settings)
    return {
        name: values[name]
        for name, member in leaves(type(settings))
        if not any(map(member.metadata.get, ("resume_safe", "fingerprinted", "amendable")))
    }


def plain(value: Any, *, objects: bool = True) -> Any:
    """A value as a config file would spell it. Other objects stay as they are, or become None."""
    if isinstance(value, Mapping):
        return {str(key): plain(item, objects=objects) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item, objects=objects) for item in value]
    if isinstance(value, np.generic):
        return plain(value.item())
    if isinstance(value, PurePath | date):
        return str(value)
    return value if objects or isinstance(value, str | int | float) else None


def _fields(kind: Any) -> tuple[Field, ...]:
    return fields(kind)
