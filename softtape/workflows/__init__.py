"""One function for each job. A workflow returns its results, and prints nothing but progress."""

import inspect
import textwrap
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from softtape.errors import SofttapeError
from softtape.io.files import naming_a_full_disk
from softtape.io.run_folder import holding_out, settle
from softtape.settings import helps, is_group, members

Keywords = ParamSpec("Keywords")
S = TypeVar("S")
Result = TypeVar("Result")


def workflow(
    kind: Callable[Keywords, S],
) -> Callable[[Callable[[S], Result]], Callable[Keywords, Result]]:
    """Turn a function of one settings object into a function of that object's fields.

    The fields become its arguments for editors, type checkers and `help()`, so each is declared
    once. They are checked by the parser of the flags, and a resumed run's record fills them in.
    A job with a run folder keeps that folder locked while it runs.
    """
    declared: Any = kind
    signature = inspect.signature(declared)
    used = [p for p in signature.parameters.values() if p.name not in declared.unused]
    signature = signature.replace(parameters=used)
    positional = [p for p in signature.parameters.values() if p.kind is not p.KEYWORD_ONLY]

    def decorate(job: Callable[[S], Result]) -> Callable[Keywords, Result]:
        @wraps(job)
        def run(*values: Any, **keywords: Any) -> Result:
            leading = inspect.Signature(positional).bind_partial(*values).arguments
            given = dict(**leading, **keywords)
            with plain_file_errors(), holding_out(declared, given):
                return job(settle(declared, given))

        summary, returns, rest = (inspect.getdoc(job) or "").partition("\nReturns:")
        run.__doc__ = f"{summary}\nArgs:\n{_arguments(declared)}\n{returns}{rest}"
        vars(run).update(
            settings=declared,
            __signature__=signature.replace(return_annotation=job.__annotations__["return"]),
        )
        return run

    return decorate


@contextmanager
def plain_file_errors() -> Iterator[None]:
    """Turn a file that cannot be read or written into a `SofttapeError`."""
    try:
        with naming_a_full_disk():
            yield
    except OSError as error:
        raise SofttapeError(str(error)) from error


def _arguments(kind: Any, indent: str = "    ") -> str:
    lines = []
    for member in sorted(members(kind), key=lambda member: member.kw_only is True):
        entry = f"{member.name}: {helps(kind)[member.name]}"
        lines.append(
            textwrap.fill(entry, 96, initial_indent=indent, subsequent_indent=indent + "  ")
        )
        if is_group(member):
            lines.append(_arguments(member.type, indent + "    "))
    return "\n".join(lines)
