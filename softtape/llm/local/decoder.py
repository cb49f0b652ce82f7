"""The network's text decoder, run on embeddings and a cache, and the forks of such a cache."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch.nn.functional import pad
from torch.utils.checkpoint import checkpoint
from transformers import DynamicCache, DynamicLayer
from transformers.cache_utils import DynamicSlidingWindowLayer
from transformers.modeling_layers import GradientCheckpointingLayer

from softtape.llm.local import shortcuts
from softtape.llm.local.vision import SeenPictures, Vision
from softtape.runtime import to_device

_SPARE_TOKENS = 32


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
        """The tokens from `first` to `stop`. Only a cut from 0 may hold pictures, each whole."""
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
    """Runs any family's decoder by its own forward pass.

    Args:
        network: The whole model, as transformers loads it.
        device: Where states are returned.
        vision: How the family takes a picture on the fast path, if it does.

    Attributes:
        keeps_part: Whether the cache can keep only a pass's first tokens. Recurrent layers cannot.
        branches: Whether several prompts can share one row of the cache, each continuing from its
            own position in it. A mask keeps them apart, so every layer must be plain attention.
    """

    def __init__(self, network: Any, device: torch.device, vision: Vision | None) -> None:
        self.module = network.get_decoder()
        self._config = network.config.get_text_config()
        self._device, self._vision = device, vision
        modules = self.module.modules()
        self._layers = [each for each in modules if isinstance(each, GradientCheckpointingLayer)]
        self._last_layer = self._layers[-1] if self._layers else None
        self._pads_to_chunks = shortcuts.pads_to_chunks(network)
        self._read_at: torch.Tensor | None = None  # during a pass
        kinds = {type(layer) for layer in self.new_cache().layers}
        self.keeps_part = kinds <= {DynamicLayer, DynamicSlidingWindowLayer}
        self.branches = (
            getattr(self.module, "_supports_attention_backend", False)
            and self._config._attn_implementation == "sdpa"
            and kinds == {DynamicLayer}
        )

    def new_cache(self) -> Any:
        cache: Any = DynamicCache(config=self._config)
        for layer in cache.layers:
            # Otherwise a recurrent layer copies its token count to the GPU itself, which blocks.
            if hasattr(layer, "cumulative_length_linear"):
                layer.cumulative_length_linear = to_device(
                    layer.cumulative_length_linear, self._device
                )
        return cache

    def read(self, span: Span, cache: Any) -> torch.Tensor:
        """Add the span to the cache, and return its last token's state, (row, dimension)."""
        rows, width = span.ids.shape
        return self._hidden(span, torch.full((rows,), width - 1), cache)

    def states_at(
        self, span: Span, places: torch.Tensor, cache: Any, keep: int = 0
    ) -> torch.Tensor:
        """Each row's state at its place in the span, (row, dimension).

        The cache gains only the span's first `keep` tokens. If it keeps none, it may have one row
        for all the span's rows.
        """
        return self._hidden(span, places, ReadOnlyCache(cache, len(places), keep))

    def branch_states_at(
        self, span: Span, places: torch.Tensor, cache: Any, together: int
    ) -> torch.Tensor:
        """As `states_at`, but each group of `together` consecutive rows shares a row of the cache.

        A row sees the cache only up to its own first position.
        """
        lanes, width = len(places) // together, span.ids.shape[1]
        held = torch.arange(cache.get_seq_length(), device=self._device)
        sees_held = held < span.positions[:, :1, None].expand(-1, width, 1)
        own = torch.arange(together * width, device=self._device)
        sees_own = (own <= own[:, None]) & (own // width == own[:, None] // width)
        seen = [sees_held.view(lanes, len(own), len(held)), sees_own.expand(lanes, -1, -1)]
        mask = torch.cat(seen, dim=-1)[:, None]
        return self._hidden(span, places, ReadOnlyCache(cache, lanes), together, mask)

    @contextmanager
    def recomputing_layers(self) -> Iterator[None]:
        """Activation checkpointing of our own, as transformers' would drop the cached prefix."""

        def contexts() -> tuple[Any, Any]:
            # The backward pass runs a layer again, and must take the same shortcuts.
            return nullcontext(), self._shortcuts(self._read_at)

        # Under a device map a layer already has a `forward` of its own, which moves its inputs.
        forwards = {layer: layer.forward for layer in self._layers}
        for layer, forward in forwards.items():
            layer.forward = partial(checkpoint, forward, use_reentrant=False, context_fn=contexts)
        try:
            yield
        finally:
            for layer, forward in forwards.items():
                layer.forward = forward

    def _hidden(
        self,
        span: Span,
        places: torch.Tensor,
        cache: Any,
        together: int = 1,
        mask: torch.Tensor | None = None,
    ) -> torch.Tensor:
        """Each row's final hidden state at its place. Groups of `together` rows run as one row."""
        rows, width = span.ids.shape
        joined = (rows // together, together * width)
        more: dict[str, Any] = {} if mask is None else {"attention_mask": mask}
        if self._vision is not None and span.pictures is not None and span.is_image is not None:
            more = self._vision.decoder_inputs(span.pictures, span.is_image, span.embeddings, cache)
        if getattr(self._config, "hidden_size_per_layer_input", None):
            # Gemma's E models also embed each id for each layer. There, a soft token takes the
            # embedding of the id that stands in for it.
            more["per_layer_inputs"] = self.module.get_per_layer_inputs(span.ids.reshape(joined))
        if self._pads_to_chunks:
            more["chunk_size"] = shortcuts.chunk_size(width)
        places = to_device(places + width * torch.arange(rows), self._device)
        with self._shortcuts(places):
            outputs = self.module(
                inputs_embeds=span.embeddings.reshape(*joined, -1),
                position_ids=span.positions.reshape(*span.positions.shape[:-2], *joined),
                cache=cache,
                use_cache=True,
                **more,
            )
        return outputs.last_hidden_state.to(self._device).flatten(0, 1).index_select(0, places)

    @contextmanager
    def _shortcuts(self, places: torch.Tensor | None) -> Iterator[None]:
        """Apply the shortcuts to a pass that is read at `places`. With None, apply none."""
        if places is None:
            yield
            return
        self._read_at = places
        try:
            with shortcuts.folded_attention(), shortcuts.only_at(places, self._last_layer):
                yield
        finally:
            self._read_at = None


def fork(cache: Any, rows: int) -> Any:
    """A cache of `rows` rows that can grow without changing `cache`, which has as many, or one."""
    forked = copy.copy(cache)
    forked.layers = [_fork_layer(layer, rows) for layer in cache.layers]
    return forked


def fork_for_writing(cache: Any, rows: int) -> Any:
    """As `fork`, for a cache that will grow by one token at a time, with no gradient."""
    forked = fork(cache, rows)
    forked.layers = [
        _RoomyLayer(layer) if type(layer) is DynamicLayer else layer for layer in forked.layers
    ]
    return forked


class _RoomyLayer(DynamicLayer):
    """Keeps room for more tokens, where a `DynamicLayer` copies all that it holds to add one."""

    def __init__(self, layer: DynamicLayer) -> None:
        self.__dict__.update(vars(layer))
        self._stores: list[torch.Tensor] = []  # of keys and of values

    def update(self, keys: Any, values: Any, *args: Any, **kwargs: Any) -> Any:
        held = self.get_seq_length()
        end = held + keys.shape[-2]
        if self._stores and end <= self._stores[0].shape[-2]:
            for store, new in zip(self._stores, (keys, values), strict=True):
                store[..., held:end, :] = new
        else:
            joined = super().update(keys, values, *args, **kwargs)
            self._stores = [pad(each, (0, 0, 0, _SPARE_TOKENS)) for each in joined]
        self.keys, self.values = (store[..., :end, :] for store in self._stores)
        return self.keys, self.values


class ReadOnlyCache(DynamicCache):
    """Lets a pass of two or more tokens read `cache`, which keeps only the pass's first `keep`.

    If it keeps none, nothing is updated in place, so gradients can flow through the pass, and a
    layer can be recomputed.
    """

    def __init__(self, cache: Any, rows: int, keep: int = 0) -> None:
        self.__dict__.update(vars(cache))
        self._rows, self._keep = rows, keep

    def update(self, keys: Any, values: Any, layer_idx: int, *args: Any, **kwargs: Any) -> Any:
        layer, keep = self.layers[layer_idx], self._keep
        joined = _fork_layer(layer, self._rows).update(keys, values, *args, **kwargs)
        if keep and type(layer) is DynamicLayer and layer.is_initialized:  # A view spares a copy.
            layer.keys, layer.values = (each[..., : keep - keys.shape[-2], :] for each in joined)
        elif keep:
            layer.update(keys[..., :keep, :], values[..., :keep, :], *args, **kwargs)
        return joined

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
