"""How many rows a GPU has room for, from a trial of a few.

The trial counts tensors as they come and go, so it holds for any family and kernel, waits for
nothing, and leaves torch's own statistics alone.
"""

import math
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

# The rest of the memory is left for what the trial cannot count: fragmentation, and the kernels'
# own workspaces.
USABLE_SHARE = 0.8


def room(device: torch.device, *, spread: bool = False) -> float | None:
    """The bytes that can safely be allocated, or None off CUDA. `spread` takes the fullest GPU."""
    if device.type != "cuda":
        return None
    cuda = torch.cuda
    return USABLE_SHARE * min(
        cuda.mem_get_info(gpu)[0] + cuda.memory_reserved(gpu) - cuda.memory_allocated(gpu)
        for gpu in (range(cuda.device_count()) if spread else [device])
    )


def peak_bytes(work: Callable[[], object]) -> float:
    """The peak size of the tensors that `work` makes on a GPU. Infinite if memory runs out."""
    with _Tally() as tally:
        try:
            work()
        except torch.OutOfMemoryError:
            return math.inf
    return tally.peak


def rows_within(rows: float) -> int:
    """Round down to at least 1, and from 8 up to a multiple of 8, which suits a GPU's tiles."""
    return max(int(rows // 8 * 8) or int(rows), 1)


class _Tally(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self._held = self.peak = 0

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        with torch._C.DisableTorchFunction():  # A caller's mode has already seen this call.
            result = func(*args, **(kwargs or {}))
        given = _storages((args, kwargs))
        for key, storage in _storages(result).items():
            if key not in given:
                self._add(storage.nbytes())
                weakref.finalize(storage, self._add, -storage.nbytes()).atexit = False
        return result

    def _add(self, size: int) -> None:
        self._held += size
        self.peak = max(self.peak, self._held)


def _storages(values: Any) -> dict[int, torch.UntypedStorage]:
    tensors = [each for each in tree_leaves(values) if isinstance(each, torch.Tensor)]
    storages = [each.untyped_storage() for each in tensors if not each.is_cpu]
    return {id(storage): storage for storage in storages}
