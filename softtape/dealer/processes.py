"""Independent jobs side by side in processes: these networks are too small to share among cores."""

import io
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, as_completed
from typing import TypeVar

from softtape import progress
from softtape.errors import SofttapeError

Work = TypeVar("Work")


def usable_cores() -> int:
    """A scheduler may grant fewer cores than the machine has."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def do_all(
    work: Callable[[Work], None], jobs: Sequence[Work], *, workers: int, description: str
) -> None:
    """A failure or an interrupt ends every job at once, so `work` must save atomically."""
    if not jobs:
        return
    with progress.bar(description, len(jobs)) as advance:
        if min(workers, len(jobs)) == 1:
            for job in jobs:
                work(job)
                advance(1)
        else:
            _in_processes(work, jobs, advance, workers)


def _in_processes(
    work: Callable[[Work], None], jobs: Sequence[Work], advance: Callable[[int], None], workers: int
) -> None:
    others = set(multiprocessing.active_children())
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _prepare) as pool:
        try:
            for finished in as_completed([pool.submit(work, job) for job in jobs]):
                finished.result()
                advance(1)
        except BrokenExecutor as error:
            raise SofttapeError(
                "A worker was killed, perhaps for lack of memory. Run the same command with "
                "fewer --workers: it resumes."
            ) from error
        except BaseException:
            for worker in set(multiprocessing.active_children()) - others:
                worker.kill()
            raise


def _prepare() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers Ctrl-C for all
    sys.stderr = io.StringIO()  # and draws the only progress bar
    threading.Thread(target=_follow_parent, daemon=True).start()


def _follow_parent() -> None:
    """An orphan would go on writing to a folder that the next command is resuming."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
