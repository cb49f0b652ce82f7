"""The network's text decoder, run on embeddings and a cache, and the forks of such a cache."""

import copy
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch.utils.checkpoint import checkpoint
from transformers import DynamicCache
from transformers.modeling_layers import GradientCheckpointingLayer

from softtape.llm.local.vision import SeenPictures, Vision
from softtape.runtime import to_device

_FORCE_GROUPED_ATTENTION = "TRANSFORMERS_SDPA_FORCE_GQA"


@dataclass(frozen=True)
class Span:
    """Consecutive tokens of each row, as a decoder takes them."""

    start: int  # how many of the prompt's tokens come before it
    ids: torch.Tensor  # (row, token)
    embeddings: torch.Tensor  # (row, token, dimension)
    positions: torch.Tensor  # (..., row, token)
    pictures: SeenPictures | None = None
    is_image: torch.Tensor | None = None  # (row, token), from the prompt's first token on

    def cut(self, first: int, stop: int) -> "Span":
        """Its tokens from `first` to `stop`. Pictures must lie whole in the part that is first."""
        part = (
            self.start + first,
            self.ids[:, first:stop],
            self.embeddings[:, first:stop],
            self.positions[..., first:stop],
        )
        if first or self.is_image is None:
            return Span(*part)
        return Span(*part, self.pictures, self.is_image[:, : self.start + stop])


class Decoder:
    """Runs any family's decoder by its own forward pass. A subclass may run one family faster.

    Args:
        network: The whole model, as transformers loads it.
        device: Where states are returned.
        vision: How the family takes a picture on the fast path, if it does.
    """

    takes_several_spans = False
    """Whether `states_at` takes several spans, each after a beginning of the cache of its own."""

    def __init__(self, network: Any, device: torch.device, vision: Vision | None) -> None:
        self.module = network.get_decoder()
        self._config = network.config.get_text_config()
        self._device, self._vision = device, vision

    def new_cache(self) -> Any:
        return DynamicCache(config=self._config)

    def read(self, span: Span, cache: Any) -> torch.Tensor:
        """Add the span to the cache, and return its last token's state, (row, dimension)."""
        return self._hidden(span, cache)[:, -1]

    def states_at(self, spans: Sequence[Span], places: torch.Tensor, cache: Any) -> torch.Tensor:
        """Each row's state at its place in its span, (row, dimension). The cache stays as it is.

        The cache has a row for each of a span's rows, or one for them all.
        """
        (span,) = spans
        hidden = self._hidden(span, ReadOnlyCache(cache, len(places)))
        rows = torch.arange(len(places), device=self._device)
        return hidden[rows, to_device(places, self._device)]

    @contextmanager
    def recomputing_layers(self) -> Iterator[None]:
        """Activation checkpointing of our own, as transformers' would drop the cached prefix."""
        layers = [m for m in self.module.modules() if isinstance(m, GradientCheckpointingLayer)]
        # Under a device map a layer already has a `forward` of its own, which moves its inputs.
        forwards = {layer: layer.forward for layer in layers}
        for layer, forward in forwards.items():
            # The backward pass runs the layer again, and must choose the same attention.
            repeatable = _grouped_attention(self._device)(forward)
            layer.forward = partial(checkpoint, repeatable, use_reentrant=False)
        try:
            yield
        finally:
            for layer, forward in forwards.items():
                layer.forward = forward

    def _hidden(self, span: Span, cache: Any) -> torch.Tensor:
        """The last layer's states, (row, token, dimension)."""
        more = {}
        if self._vision is not None and span.pictures is not None and span.is_image is not None:
            more = self._vision.decoder_inputs(span.pictures, span.is_image, span.embeddings, cache)
        if getattr(self._config, "hidden_size_per_layer_input", None):
            # Gemma's E models also embed each id for each layer. There, a soft token takes the
            # embedding of the id that stands in for it.
            more["per_layer_inputs"] = self.module.get_per_layer_inputs(span.ids)
        with _grouped_attention(self._device):
            outputs = self.module(
                inputs_embeds=span.embeddings,
                position_ids=span.positions,
                cache=cache,
                use_cache=True,
                **more,
            )
        return outputs.last_hidden_state.to(self._device)


@contextmanager
def _grouped_attention(device: torch.device) -> Iterator[None]:
    """On a CPU, let the heads of a group read the same cached keys.

    After a cached prefix, transformers otherwise copies the keys for each head. On a GPU that
    copy pays, as it allows a faster kernel.
    """
    if device.type != "cpu" or _FORCE_GROUPED_ATTENTION in os.environ:
        yield
        return
    os.environ[_FORCE_GROUPED_ATTENTION] = "1"
    try:
        yield
    finally:
        os.environ.pop(_FORCE_GROUPED_ATTENTION, None)


def fork(cache: Any, rows: int) -> Any:
    """A cache of `rows` rows that can grow without changing `cache`, which has as many, or one."""
    forked = copy.copy(cache)
    forked.layers = [_fork_layer(layer, rows) for layer in cache.layers]
    return forked


class ReadOnlyCache(DynamicCache):
    """Lets a pass of two or more tokens read `cache`, and keeps nothing of that pass.

    With no update in place, gradients can flow through the pass, and a layer can be recomputed.
    """

    def __init__(self, cache: Any, rows: int) -> None:
        self.__dict__.update(vars(cache))
        self._rows = rows

    def update(self, keys: Any, values: Any, layer_idx: int, *args: Any, **kwargs: Any) -> Any:
        return _fork_layer(self.layers[layer_idx], self._rows).update(keys, values, *args, **kwargs)

    def update_conv_state(self, states: Any, layer_idx: int, *args: Any, **kwargs: Any) -> Any:
        layer = _fork_layer(self.layers[layer_idx], self._rows, recurrent=False)
        return layer.update_conv_state(states, *args, **kwargs)

    def get_recurrent_state(self, layer_idx: int, state_idx: int = 0) -> torch.Tensor | None:
        return _widen(super().get_recurrent_state(layer_idx, state_idx), self._rows)

    def update_recurrent_state(self, states: Any, *args: Any, **kwargs: Any) -> Any:
        return states


def _fork_layer(layer: Any, rows: int, *, recurrent: bool = True) -> Any:
    forked = copy.copy(layer)
    # Attention layers replace their tensors as they grow, so a view will do.
    if getattr(layer, "keys", None) is not None:
        forked.keys, forked.values = _widen(layer.keys, rows), _widen(layer.values, rows)
    # Recurrent layers overwrite theirs.
    if hasattr(layer, "conv_states"):
        vars(forked).update({k: dict(v) for k, v in vars(layer).items() if isinstance(v, dict)})
        forked.cumulative_length_linear = layer.cumulative_length_linear.clone()
        for states in (forked.conv_states, *([forked.recurrent_states] if recurrent else [])):
            states |= {key: _widen(s, rows).clone() for key, s in states.items() if s is not None}
    return forked


def _widen(states: Any, rows: int) -> Any:
    return None if states is None else states.expand(rows, *states.shape[1:])
