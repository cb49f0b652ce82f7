"""Packed weights: a frozen network's linear layers, laid out once for oneDNN's CPU kernels.

They change answers only by rounding. docs/models.md says what they gain.
"""

from functools import cached_property
from typing import Any

import torch
from torch import nn

# A packed copy doubles the weights' memory, and training triples it. A larger network gets oneDNN's
# kernels without packing, which is slower only in passes of a few tokens.
_MOST_PARAMETERS = 1_000_000_000
# For a layer with fewer weights, the call to oneDNN costs more than the matrix product.
_LEAST_WEIGHTS = 2**16
_USUAL_ROWS = 256


def packing_gains() -> bool:
    """Whether this is an AMD processor with AVX-512, which torch's default library leaves unused.

    On Intel's processors, and on AMD's without AVX-512, oneDNN was measured to be no faster.
    """
    # An older torch may lack this call.
    processor: dict[str, bool] = getattr(torch.cpu, "get_capabilities", dict)()
    return bool(processor.get("avx512_f") and processor.get("sse4a"))  # Only AMD has SSE4a.


def pack_linear_layers(network: nn.Module) -> None:
    """Send the large linear layers through oneDNN, with their frozen weights packed once."""
    weight = next(network.parameters())
    is_plain = (weight.device.type, weight.dtype) == ("cpu", torch.float32)
    if is_plain and hasattr(torch.ops.mkldnn, "_reorder_linear_weight"):
        copies = sum(parameter.numel() for parameter in network.parameters()) <= _MOST_PARAMETERS
        for layer in network.modules():
            if type(layer) is nn.Linear and layer.weight.numel() >= _LEAST_WEIGHTS:
                layer.forward = _PackedLinear(layer.weight, layer.bias, copies)  # type: ignore[method-assign,assignment]


class _PackedLinear:
    """Packs on first use, so a vision tower or a backward pass that never runs costs nothing."""

    def __init__(self, weight: torch.Tensor, bias: torch.Tensor | None, copies: bool) -> None:
        self._weight, self._copies = weight, copies
        self.bias = bias

    @cached_property
    def packed(self) -> torch.Tensor:
        return self._pack(self._weight)

    @cached_property
    def packed_transpose(self) -> torch.Tensor:
        return self._pack(self._weight.T)

    def _pack(self, weight: torch.Tensor) -> torch.Tensor:
        if not self._copies:
            return weight
        return torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), _USUAL_ROWS)

    def __call__(self, inputs: torch.Tensor) -> torch.Tensor:
        if inputs.requires_grad:
            return _Product.apply(inputs, self)
        return _multiply(inputs, self.packed, self.bias)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: torch.Tensor, layer: _PackedLinear) -> torch.Tensor:
        ctx.layer = layer
        return _multiply(inputs, layer.packed, layer.bias)

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor, None]:
        return _multiply(gradients[0], ctx.layer.packed_transpose, None), None


def _multiply(
    inputs: torch.Tensor, packed: torch.Tensor, bias: torch.Tensor | None
) -> torch.Tensor:
    return torch.ops.mkldnn._linear_pointwise(inputs, packed, bias, "none", [], "")
