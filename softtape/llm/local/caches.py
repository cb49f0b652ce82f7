"""Forks of a transformers cache, for attention layers and for Qwen3.5's recurrent ones."""

import copy
from typing import Any

import torch
from transformers import DynamicCache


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
