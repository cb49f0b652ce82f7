"""The network that softtape pretrains unless it is given another, and how cuDNN must run it."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn

LONGEST_MEMORY_MINUTES = 390


class GRU(nn.GRU):
    """Maps (batch, minute, feature) to a state after each minute, (batch, minute, hidden).

    With `long_memories`, its units start with memories that range from a minute to a day.
    """

    def __init__(self, features: int, hidden: int, layers: int, *, long_memories: bool) -> None:
        super().__init__(features, hidden, layers, batch_first=True)
        if long_memories:
            self._start_long_memories()

    def forward(self, features: torch.Tensor) -> torch.Tensor:  # type: ignore[override]
        # Under autocast, cuDNN would run it in float16, where small gradients round to zero.
        with torch.autocast(features.device.type, enabled=False):
            return super().forward(features.to(next(self.parameters()).dtype))[0]

    @torch.no_grad()
    def _start_long_memories(self) -> None:
        """An update gate with the bias log(m) keeps its state for about m minutes."""
        update_gate = slice(self.hidden_size, 2 * self.hidden_size)
        biases = torch.linspace(0, math.log(LONGEST_MEMORY_MINUTES), self.hidden_size)
        for layer in range(self.num_layers):
            getattr(self, f"bias_ih_l{layer}")[update_gate] = biases
            getattr(self, f"bias_hh_l{layer}")[update_gate] = 0


@contextmanager
def differentiable(network: nn.Module) -> Iterator[None]:
    """Let gradients pass recurrent layers in eval mode, whose backward pass cuDNN refuses.

    For the block they are in training mode, without dropout, which computes the same.
    """
    recurrent = [layer for layer in network.modules() if isinstance(layer, nn.RNNBase)]
    dropouts = {
        layer: layer.dropout
        for layer in recurrent
        if torch.is_grad_enabled() and not layer.training
    }
    try:
        for layer in dropouts:
            layer.training, layer.dropout = True, 0.0
        yield
    finally:
        for layer, dropout in dropouts.items():
            layer.training, layer.dropout = False, dropout
