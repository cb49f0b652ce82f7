"""A network with seeded random weights: the same in every number type and on every device.

They are always drawn on the host in float32. But a large model would not fit there, so each matrix
lies on the device, in its final type, and only the one being drawn is held in float32.
"""

from typing import Any

import torch
from torch import nn
from torch.nn.modules.module import register_module_parameter_registration_hook
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from softtape.runtime import own_torch_state

_aten = torch.ops.aten
_DRAWS = (_aten.normal_, _aten.uniform_)
_OVERWRITES = (_aten.zero_, _aten.fill_, _aten.copy_)


def random_network(kind: Any, config: Any, device: torch.device, dtype: torch.dtype) -> Any:
    def store(module: nn.Module, name: str, weight: nn.Parameter) -> None:
        if weight.ndim >= 2 and _is_wide(weight):
            weight.data = weight.data.to(device, dtype)

    try:
        with register_module_parameter_registration_hook(store), _DrawnWide():
            network = _seeded(kind, config)
    except _WouldRound:
        network = _seeded(kind, config)
    for name, tensor in (*network.named_parameters(), *network.named_buffers()):
        # In bfloat16, RoPE's frequencies would turn a distant token by the wrong angle.
        if tensor.is_floating_point() and "inv_freq" not in name:
            tensor.data = tensor.data.to(dtype)
    return network.to(device)


def _seeded(kind: Any, config: Any) -> Any:
    # Always the same draw, so that a channel trained against it can be played later.
    with own_torch_state(seed=0):
        return kind.from_config(config, dtype=torch.float32)


def _is_wide(value: Any) -> bool:
    return not isinstance(value, torch.Tensor) or (value.is_cpu and value.dtype != torch.bfloat16)


class _WouldRound(Exception):
    """An initialiser computes with a stored weight, so only float32 throughout gives its values."""


class _DrawnWide(TorchDispatchMode):
    """Makes each draw into a stored weight on the host in float32, and copies it over."""

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs, operation = kwargs or {}, func.overloadpacket
        if operation in _DRAWS and not _is_wide(weight := args[0]):
            wide = torch.empty_strided(weight.shape, weight.stride())
            return weight.copy_(func(wide, *args[1:], **kwargs))
        result = func(*args, **kwargs)
        if operation is _aten._to_copy:
            used = [args[0]]
        elif operation in _OVERWRITES:
            used = list(args[1:])
        else:
            used = [] if func.is_view else tree_leaves((args, kwargs, result))
        if not all(map(_is_wide, used)):
            raise _WouldRound
        return result
