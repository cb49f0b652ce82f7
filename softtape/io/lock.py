"""A live run holds its folder by a lock, which the system frees if the run is killed."""

import os
import platform
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from datetime import datetime
from pathlib import Path

from filelock import FileLock, Timeout

from softtape.errors import SofttapeError
from softtape.io.files import require_writable
from softtape.progress import is_rank_zero

# The holder is named in a file of its own, since Windows lets nobody else read a locked one.
LOCK, HOLDER = ".softtape.lock", ".softtape.holder"
_HELD: ContextVar[frozenset[Path]] = ContextVar("held_folders", default=frozenset())


@contextmanager
def holding(folder: Path | None, command: str) -> Iterator[None]:
    """Hold the folder against other runs. Rank zero holds it for all the processes of one run.

    Nested calls share the lock. A folder that was created here is removed if it is left empty.
    """
    if folder is None or not is_rank_zero():
        yield
        return
    require_writable(folder)
    folder, given = folder.resolve(), folder
    with ExitStack() as undo:
        if folder not in _HELD.get():
            new = [path for path in (folder, *folder.parents) if not path.exists()]
            folder.mkdir(parents=True, exist_ok=True)
            lock = FileLock(folder / LOCK, blocking=False)
            try:
                lock.acquire()
            except Timeout:
                raise SofttapeError(
                    f"{given} is in use by {_holder(folder)}. Wait for it to end, or choose "
                    "another --out."
                ) from None
            undo.callback(_release, lock, folder, new)
            undo.callback(_HELD.reset, _HELD.set(_HELD.get() | {folder}))
            who = f"`softtape {command}` (process {os.getpid()} on {platform.node()}"
            (folder / HOLDER).write_text(f"{who}, since {datetime.now():%Y-%m-%d %H:%M})", "utf-8")
        yield


def _holder(folder: Path) -> str:
    try:
        return (folder / HOLDER).read_text("utf-8") or "another run"
    except OSError:
        return "another run"


def _release(lock: FileLock, folder: Path, new_folders: list[Path]) -> None:
    # Delete the files before releasing. A run that locks a deleted file notices, and tries again.
    with suppress(OSError):
        (folder / HOLDER).unlink(missing_ok=True)
        (folder / LOCK).unlink()
    lock.release()
    with suppress(OSError):  # A folder that is not empty stays.
        for path in new_folders:
            path.rmdir()
