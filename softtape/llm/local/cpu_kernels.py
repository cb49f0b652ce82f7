"""Two changes that speed a frozen network up on a CPU, and alter its answers only by rounding."""

from functools import cached_property
from typing import Any

import torch
from torch import nn
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.masking_utils import sdpa_mask

# A packed copy doubles the weights' memory, and training triples it.
_MOST_PARAMETERS = 1_000_000_000
# Under this, the call costs more than the product.
_LEAST_WEIGHTS = 2**16
_USUAL_ROWS = 256


def share_attention_keys(network: Any) -> None:
    """With a cached prefix, transformers copies all of its keys once for each head in a group."""
    decoder = network.get_decoder()
    if network.device.type == "cpu" and decoder.config.model_type == "qwen3_5_text":
        AttentionInterface.register("softtape", _grouped_attention)
        AttentionMaskInterface.register("softtape", sdpa_mask)
        decoder.set_attn_implementation("softtape")


def _grouped_attention(
    module: nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    scaling: float | None = None,
    **_: Any,
) -> tuple[torch.Tensor, None]:
    causal = attention_mask is None and query.shape[2] > 1
    attended = scaled_dot_product_attention(
        query, key, value, attention_mask, is_causal=causal, scale=scaling, enable_gqa=True
    )
    return attended.transpose(1, 2).contiguous(), None


def packing_gains() -> bool:
    """torch's default library, Intel's MKL, leaves an AMD processor's AVX-512 unused.

    On Intel's processors, and on AMD's without AVX-512, oneDNN was measured to be no faster.
    """
    # An older torch may lack this call.
    processor: dict[str, bool] = getattr(torch.cpu, "get_capabilities", dict)()
    return bool(processor.get("avx512_f") and processor.get("sse4a"))  # Only AMD has SSE4a.


def pack_linear_layers(network: nn.Module) -> None:
    """Send the large linear layers through oneDNN, with their frozen weights packed once."""
    weight = next(network.parameters())
    if (
        (weight.device.type, weight.dtype) == ("cpu", torch.float32)
        and hasattr(torch.ops.mkldnn, "_reorder_linear_weight")
        and sum(parameter.numel() for parameter in network.parameters()) <= _MOST_PARAMETERS
    ):
        for layer in network.modules():
            if type(layer) is nn.Linear and layer.weight.numel() >= _LEAST_WEIGHTS:
                layer.forward = _PackedLinear(layer.weight, layer.bias)  # type: ignore[method-assign,assignment]


class _PackedLinear:
    """Packs on first use, so a vision tower or a backward pass that never runs costs nothing."""

    def __init__(self, weight: torch.Tensor, bias: torch.Tensor | None) -> None:
        self._weight = weight
        self.bias = bias

    @cached_property
    def packed(self) -> torch.Tensor:
        return torch.ops.mkldnn._reorder_linear_weight(self._weight, _USUAL_ROWS)

    @cached_property
    def packed_transpose(self) -> torch.Tensor:
        return torch.ops.mkldnn._reorder_linear_weight(self._weight.T.contiguous(), _USUAL_ROWS)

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
