"""Progress bars and remarks. They go to stderr, and only the first process shows them."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich import progress
from rich.console import Console

# Markup is off so that a symbol such as "[bold]" prints as it is written.
_stderr = Console(markup=False, highlight=False, emoji=False, stderr=True)


def is_rank_zero() -> bool:
    """Whether this process writes and prints. Read from the launcher's variables, not torch."""
    if "RANK" in os.environ:
        return os.environ["RANK"] == "0"
    ranks = ("LOCAL_RANK", "NODE_RANK", "SLURM_PROCID")
    return all(os.environ.get(name, "0") == "0" for name in ranks)


def remark(message: str, *, style: str | None = None) -> None:
    if is_rank_zero():
        _stderr.print(message, style=style, soft_wrap=True)


@contextmanager
def bar(description: str, total: int, *, done: int = 0) -> Iterator[Callable[[int], None]]:
    """Show a progress bar, and yield the function that advances it."""
    columns = (
        progress.TextColumn("{task.description:<22}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        progress.TimeRemainingColumn(),
    )
    with progress.Progress(
        *columns,
        console=_stderr,
        disable=not is_rank_zero(),
        redirect_stdout=False,
        refresh_per_second=2,
        speed_estimate_period=300,
    ) as shown:
        task = shown.add_task(description, total=total, completed=done)
        yield lambda amount: shown.advance(task, amount)
