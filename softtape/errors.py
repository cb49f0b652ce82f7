"""What softtape raises and warns of when the cause lies in the user's input."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_NOTED: ContextVar[list[str]] = ContextVar("noted_warnings")


class SofttapeError(ValueError):
    """A mistake that the user can mend. The message names the cause and the remedy."""


class AlikeAnswers(SofttapeError):
    """Two answers begin with the same token, so one logit cannot tell them apart."""


class SofttapeWarning(UserWarning):
    """Something that may make a result misleading, though the work can go on."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise SofttapeError(message)


def warn(message: str) -> None:
    _NOTED.get([]).append(message)
    warnings.warn(message, SofttapeWarning, stacklevel=2)


@contextmanager
def noting_warnings() -> Iterator[list[str]]:
    """Yield a list that fills with what `warn` says in the block, whether or not it is shown."""
    token = _NOTED.set([])
    try:
        yield _NOTED.get()
    finally:
        _NOTED.reset(token)


@contextmanager
def memory_advice(flag: str) -> Iterator[None]:
    """Turn a lack of memory, on either kind of device, into a message."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not re.search(
            "out of memory|allocate memory", str(error)
        ):
            raise
        raise SofttapeError(
            f"Out of memory. Lower {flag}, and run the same command: it resumes from what is saved."
        ) from error
