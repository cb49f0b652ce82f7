"""Llama's decoder on a CPU, run on its own modules with less work than its own forward pass does.

Attention reads the cache where it lies, and the last layer computes only the position that is
read. SmolVLM and SmolLM2 have this decoder.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch.nn.functional import scaled_dot_product_attention
from torch.utils.checkpoint import checkpoint

from softtape.llm.local.decoder import Decoder, Span

# Takes a layer's cache, then its queries, keys and values, each (row, token, head, dimension).
Attention = Callable[[Any, torch.Tensor, torch.Tensor, torch.Tensor], torch.Tensor]


class CpuLlama(Decoder):
    takes_several_spans = True
    _recomputes = False

    @staticmethod
    def fits(network: Any, device: torch.device) -> bool:
        return device.type == "cpu" and network.get_decoder().config.model_type == "llama"

    def read(self, span: Span, cache: Any) -> torch.Tensor:
        rows, count = span.positions.shape
        attend = partial(_attend_and_keep, _causal_mask(count, cache.get_seq_length()))
        places = torch.full((rows,), count - 1)
        return self._run(span.embeddings, span.positions, places, cache, attend)

    def states_at(self, spans: Sequence[Span], places: torch.Tensor, cache: Any) -> torch.Tensor:
        """The spans have one shape. Each sees the cache's tokens before its own start alone."""
        embeddings = torch.cat([span.embeddings for span in spans])
        positions = torch.cat([span.positions for span in spans])
        mask, starts = _causal_mask(positions.shape[1], 0), [span.start for span in spans]
        attend = partial(_attend_span_by_span, mask, starts)
        return self._run(embeddings, positions, places, cache, attend)

    @contextmanager
    def recomputing_layers(self) -> Iterator[None]:
        self._recomputes = True
        try:
            with super().recomputing_layers():  # for prompts that take the plain path
                yield
        finally:
            self._recomputes = False

    def _run(
        self,
        hidden: torch.Tensor,
        positions: torch.Tensor,
        places: torch.Tensor,
        cache: Any,
        attend: Attention,
    ) -> torch.Tensor:
        cos, sin = (each[:, :, None] for each in self.module.rotary_emb(hidden, positions))
        half = sin.shape[-1] // 2
        sin = torch.cat([-sin[..., :half], sin[..., half:]], dim=-1)

        def rotated(heads: torch.Tensor) -> torch.Tensor:
            return (heads * cos).addcmul_(heads.roll(half, -1), sin)

        def through(layer: Any, held: Any, hidden: torch.Tensor) -> torch.Tensor:
            own, normed = layer.self_attn, layer.input_layernorm(hidden)
            queries, keys, values = (
                project(normed).unflatten(-1, (-1, own.head_dim))
                for project in (own.q_proj, own.k_proj, own.v_proj)
            )
            attended = attend(held, rotated(queries), rotated(keys), values).flatten(2)
            if layer is self.module.layers[-1]:
                rows = torch.arange(len(places))
                hidden, attended = hidden[rows, places], attended[rows, places]
            hidden = hidden + own.o_proj(attended)
            return hidden + layer.mlp(layer.post_attention_layernorm(hidden))

        run = partial(checkpoint, through, use_reentrant=False) if self._recomputes else through
        for layer, held in zip(self.module.layers, cache.layers, strict=True):
            hidden = run(layer, held, hidden)
        return self.module.norm(hidden)


def _causal_mask(count: int, held: int) -> torch.Tensor:
    """What to add to the scores of `count` tokens that follow `held` others."""
    return torch.full((count, held + count), -torch.inf).triu_(held + 1)


def _attend_and_keep(mask: torch.Tensor, held: Any, *heads: torch.Tensor) -> torch.Tensor:
    queries, keys, values = (each.transpose(1, 2) for each in heads)
    keys, values = held.update(keys, values)
    attended = scaled_dot_product_attention(queries, keys, values, mask, enable_gqa=True)
    return attended.transpose(1, 2)


def _attend_alone(*heads: torch.Tensor) -> torch.Tensor:
    queries, keys, values = (each.transpose(1, 2) for each in heads)
    attended = scaled_dot_product_attention(queries, keys, values, is_causal=True, enable_gqa=True)
    return attended.transpose(1, 2)


def _attend_span_by_span(
    mask: torch.Tensor, starts: Sequence[int], held: Any, *heads: torch.Tensor
) -> torch.Tensor:
    parts = [
        _attend_after(mask, held.keys[:, :, :start], held.values[:, :, :start], *own)
        if start
        else _attend_alone(*own)
        for start, *own in zip(starts, *(each.chunk(len(starts)) for each in heads), strict=True)
    ]
    return torch.cat(parts) if len(parts) > 1 else parts[0]


def _attend_after(
    mask: torch.Tensor, past_keys: torch.Tensor, past_values: torch.Tensor, *heads: torch.Tensor
) -> torch.Tensor:
    """The cache is neither copied nor masked: all queries that share its keys meet them at once."""
    (held_rows, key_heads, end, width), (rows, count, *_) = past_keys.shape, heads[0].shape
    # Each becomes (cache row, key head, row that shares it, head that shares it, token, dimension).
    queries, keys, values = (
        each.reshape(held_rows, -1, count, key_heads, each.shape[2] // key_heads, width)
        .permute(0, 3, 1, 4, 2, 5)
        .contiguous()
        .float()
        for each in heads
    )
    queries, shape = queries * width**-0.5, (*queries.shape[:-1], -1)
    on_past = (queries.flatten(2, 4) @ past_keys.float().mT).view(shape)
    on_own = (queries.flatten(3, 4) @ keys.squeeze(3).mT).view(shape) + mask
    of_past, of_own = torch.cat([on_past, on_own], dim=-1).softmax(-1).split([end, count], dim=-1)
    attended = (of_past.flatten(2, 4) @ past_values.float()).view(shape)
    attended = attended + (of_own.flatten(3, 4) @ values.squeeze(3)).view(shape)
    return attended.permute(0, 2, 4, 1, 3, 5).reshape(rows, count, -1, width).to(heads[0].dtype)
