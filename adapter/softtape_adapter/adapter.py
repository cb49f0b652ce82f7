"""An encoder's state, through a low-rank bottleneck, to soft tokens."""

from typing import NamedTuple

import torch
from torch import nn


class SoftTokens(NamedTuple):
    """What a channel says of some stock-days.

    Attributes:
        embeddings: (stock_day, token, dimension), to place among the model's input embeddings.
        word_weights: (stock_day, token, word). A token's weights sum to one. Free tokens have
            None.
    """

    embeddings: torch.Tensor
    word_weights: torch.Tensor | None


class Adapter(nn.Module):
    """Each token is a weighted sum of the `basis`, the words' frozen input embeddings.

    With `free`, a control, the tokens are any vectors at all. Either way the last layer starts
    at zero, so that training starts from the even mix of the words.

    Args:
        width: The size of the encoder's state.
        basis: The words' embeddings, (word, dimension).
        tokens: How many soft tokens it makes.
        rank: The width of the bottleneck.
        free: Whether the tokens are free vectors.
        signed: Whether the weights are linear in the state, and so may be negative. Otherwise they
            are a softmax.
    """

    basis: torch.Tensor  # (word, dimension)
    means: torch.Tensor  # of the states on training dates
    stds: torch.Tensor

    def __init__(
        self,
        *,
        width: int,
        basis: torch.Tensor,
        tokens: int,
        rank: int,
        free: bool = False,
        signed: bool = False,
    ) -> None:
        super().__init__()
        self.tokens, self.free, self.signed = tokens, free, signed
        self.register_buffer("basis", basis)
        self.register_buffer("means", torch.zeros(width))
        self.register_buffer("stds", torch.ones(width))
        self.down = nn.Linear(width, rank)
        self.up = nn.Linear(rank, tokens * basis.shape[1 if free else 0])
        nn.init.zeros_(self.up.weight)
        nn.init.zeros_(self.up.bias)

    def set_scales(self, states: torch.Tensor) -> None:
        self.means.copy_(states.mean(0))
        self.stds.copy_(states.std(0).clamp_min(1e-6))

    def bottleneck(self, states: torch.Tensor) -> torch.Tensor:
        return self.down((states.to(self.means) - self.means) / self.stds)

    def scores(self, states: torch.Tensor) -> torch.Tensor:
        return self.up(self.bottleneck(states)).unflatten(-1, (self.tokens, -1))

    def forward(self, states: torch.Tensor) -> SoftTokens:
        """From states, (stock_day, width), on any device."""
        scores = self.scores(states)
        if self.free:
            # Scaled so that a step moves a free token about as far as it moves a mix of words.
            step = self.basis.std(0).mean() / len(self.basis) ** 0.5
            return SoftTokens(self.basis.mean(0) + step * scores, None)
        if self.signed:
            word_weights = scores - scores.mean(-1, keepdim=True) + 1 / len(self.basis)
        else:
            word_weights = scores.softmax(-1)
        return SoftTokens(word_weights @ self.basis, word_weights)
