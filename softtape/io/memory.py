"""Refuse work that cannot fit in memory before it starts, rather than be killed in the middle."""

from contextlib import suppress
from pathlib import Path

import psutil

from softtape.errors import require

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def free_bytes() -> int:
    """The memory that is free now, with swap, or a container's limit if that is lower."""
    free = psutil.virtual_memory().available + psutil.swap_memory().free
    with suppress(OSError, ValueError):  # There is no such file, or it says "max".
        return min(free, int(_CONTAINER_LIMIT.read_text()))
    return free


def require_memory(need_bytes: float, work: str, way_on: str) -> None:
    """`work` is the subject of the message, and `way_on` a sentence that ends it."""
    free = free_bytes()
    require(
        need_bytes <= free,
        f"{work} needs about {need_bytes / 1e9:.3g} GB of memory, and {free / 1e9:.3g} GB is free. "
        + way_on,
    )
