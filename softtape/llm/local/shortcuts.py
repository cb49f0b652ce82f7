"""Work that a decoder's own forward pass can be spared, with no change beyond rounding."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

import torch
from torch import nn
from torch.nn.functional import scaled_dot_product_attention
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

# With more queries than this, copying the keys costs less than repeating the mask.
_MOST_FOLDED = 256
_LONGEST_CHUNK = 64


@contextmanager
def folded_attention() -> Iterator[None]:
    """The heads that share their keys attend as one head with more queries.

    After a cached prefix, transformers otherwise copies the keys for each head.
    """
    plain = ALL_ATTENTION_FUNCTIONS["sdpa"]
    masks: dict[tuple[torch.Tensor, int], torch.Tensor] = {}  # Layers share their masks.

    def attend(
        layer: Any, query: Any, key: Any, value: Any, attention_mask: Any, **more: Any
    ) -> Any:
        (rows, heads, count, _), mask = query.shape, attention_mask
        is_biased = more.get("position_bias") is not None
        if mask is None or mask.shape[1:3] != (1, count) or count > _MOST_FOLDED or is_biased:
            return plain(layer, query, key, value, mask, **more)
        group = heads // key.shape[1]
        if (mask, group) not in masks:
            added = mask if mask.stride(0) else mask[:1]
            if added.dtype == torch.bool:
                added = torch.zeros_like(added, dtype=query.dtype).masked_fill_(~added, -torch.inf)
            masks[mask, group] = added.repeat(1, 1, group, 1)
        query = query.reshape(rows, key.shape[1], group * count, -1)
        found = scaled_dot_product_attention(
            query, key, value, masks[mask, group], scale=more.get("scaling")
        )
        return found.unflatten(2, (group, count)).permute(0, 3, 1, 2, 4).flatten(2, 3), None

    ALL_ATTENTION_FUNCTIONS["sdpa"] = attend
    try:
        yield
    finally:
        ALL_ATTENTION_FUNCTIONS["sdpa"] = plain


@contextmanager
def only_at(places: torch.Tensor, last_layer: nn.Module | None) -> Iterator[None]:
    """Run the last layer's dense MLP only at `places`, which index the flattened tokens."""
    mlp: Any = getattr(last_layer, "mlp", None)
    if not hasattr(mlp, "down_proj"):
        yield
        return
    forward = mlp.forward

    def few(hidden: torch.Tensor) -> torch.Tensor:
        flat, own = hidden.flatten(0, -2), places.to(hidden.device)
        found = forward(flat.index_select(0, own))
        return found.new_zeros(flat.shape).index_copy(0, own, found).view(hidden.shape)

    mlp.forward = few
    try:
        yield
    finally:
        mlp.forward = forward


def pads_to_chunks(network: Any) -> bool:
    """Whether the network runs Qwen3.5's reference recurrent kernel, which pads to 64 tokens."""
    has_own_kernel = network.use_kernels or (network.device.type == "cuda" and find_spec("fla"))
    layers = (type(layer).__name__ for layer in network.modules())
    return not has_own_kernel and any(name.endswith("GatedDeltaNet") for name in layers)


def chunk_size(count: int) -> int:
    """The size that covers `count` tokens with the fewest chunks, and then the least padding."""
    return math.ceil(count / math.ceil(count / _LONGEST_CHUNK))
