"""What softtape raises and warns of when the cause lies in the user's input."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_NOTED: ContextVar[list[str]] = ContextVar("noted_warnings")
# Control characters but tab and line feed, overrides of the writing direction, and surrogates.
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


class SofttapeError(ValueError):
    """A mistake that the user can mend. The message names the cause and the remedy."""

    def __str__(self) -> str:
        return printable(super().__str__())  # A traceback shows this too.


class AlikeAnswers(SofttapeError):
    """Two answers begin with the same token, so one logit cannot tell them apart."""


class SofttapeWarning(UserWarning):
    """Something that may make a result misleading, though the work can go on."""


def printable(text: str) -> str:
    """Replace the characters that a terminal would obey, or that UTF-8 or SVG cannot hold."""
    return _UNPRINTABLE.sub("\N{REPLACEMENT CHARACTER}", text)


def require(condition: object, message: str) -> None:
    if not condition:
        raise SofttapeError(message)


def warn(message: str) -> None:
    message = printable(message)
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
def blaming(culprit: str | None) -> Iterator[None]:
    """Say which arm, variant or stage an error in the block is about, if `culprit` names one."""
    try:
        yield
    except SofttapeError as error:
        if culprit is None:
            raise
        raise SofttapeError(f"{culprit}: {error}") from error


@contextmanager
def memory_advice(flag: str) -> Iterator[None]:
    """Turn a lack of memory, on either kind of device, into a message."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        names_memory = re.search("out of memory|allocate memory", str(error))
        if isinstance(error, RuntimeError) and not names_memory:
            raise
        raise SofttapeError(
            f"Out of memory. Lower {flag}, and run the same command: it resumes from what is saved."
        ) from error
