"""All that reaches the terminal: results on stdout, and errors, remarks and bars on stderr.

Users' text stays text here. A symbol such as "[bold]" is no markup, and its escape bytes are
replaced. Of several processes, only the first shows remarks and bars.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from rich import progress
from rich.console import Console, RenderableType
from rich.segment import Segments
from rich.text import Text

from softtape.errors import printable

_stdout = Console(markup=False, highlight=False, emoji=False)
_stderr = Console(markup=False, highlight=False, emoji=False, stderr=True)

# Takes the seconds left on the current bar, if known, and returns text on the whole job.
WholeTimeLeft = Callable[[float | None], str]
_whole: ContextVar[WholeTimeLeft | None] = ContextVar("whole_time_left", default=None)


def is_rank_zero() -> bool:
    """Whether this process writes and prints. Read from the launcher's variables, not torch."""
    if "RANK" in os.environ:
        return os.environ["RANK"] == "0"
    ranks = ("LOCAL_RANK", "NODE_RANK", "SLURM_PROCID")
    return all(os.environ.get(name, "0") == "0" for name in ranks)


def show(result: RenderableType) -> None:
    """Print a command's result. Plain text is never wrapped, so that a path can be copied."""
    if isinstance(result, str):
        _stdout.print(printable(result), soft_wrap=True)
    else:
        pieces = (piece._replace(text=printable(piece.text)) for piece in _stdout.render(result))
        _stdout.print(Segments(pieces), crop=False)


def remark(message: str, *, style: str | None = None) -> None:
    if is_rank_zero():
        _stderr.print(printable(message), style=style, soft_wrap=True)


def show_failure(message: str) -> None:
    """Say why this process stops, whichever of several it is."""
    _stderr.quiet = False
    _stderr.print(printable(message), soft_wrap=True)


def mute() -> None:
    """Silence this worker process, whose parent reports its progress and its errors."""
    _stderr.quiet = True


@contextmanager
def as_part_of(whole: WholeTimeLeft) -> Iterator[None]:
    """Let the bars within the block show the time left in a larger job, beside their own."""
    token = _whole.set(whole)
    try:
        yield
    finally:
        _whole.reset(token)


class _WholeColumn(progress.ProgressColumn):
    def __init__(self, whole: WholeTimeLeft) -> None:
        super().__init__()
        self._whole = whole

    def render(self, task: progress.Task) -> Text:
        return Text(self._whole(task.time_remaining), no_wrap=True)


@contextmanager
def bar(description: str, total: int, *, done: int = 0) -> Iterator[Callable[[int], None]]:
    """Show a progress bar, and yield the function that advances it."""
    whole = _whole.get()
    columns = (
        progress.TextColumn("{task.description:<22}", markup=False),
        progress.BarColumn(14 if whole else 40),  # so that a line fits 80 columns
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(elapsed_when_finished=True)
        if whole
        else progress.TimeElapsedColumn(),
        _WholeColumn(whole) if whole else progress.TimeRemainingColumn(),
    )
    with progress.Progress(
        *columns,
        console=_stderr,
        disable=not is_rank_zero(),
        redirect_stdout=False,
        refresh_per_second=2,
        speed_estimate_period=300,
    ) as shown:
        task = shown.add_task(printable(description), total=total, completed=done)
        yield lambda amount: shown.advance(task, amount)
