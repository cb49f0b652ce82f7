"""A ridge regression from the encoder's state to the label, which is usually the coming return.

The adapter is distilled from it, and as a policy of its own it shows what the language model adds.
"""

import torch
from torch import nn

_PENALTIES = torch.logspace(-5, 2, 15, dtype=torch.float64)
_CLIP_STDS = 5.0


class Probe(nn.Module):
    """On the training states its forecast has mean 0 and variance 1, whatever the drift."""

    weight: torch.Tensor
    bias: torch.Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("weight", torch.zeros(width))
        self.register_buffer("bias", torch.zeros(()))

    def forward(self, states: torch.Tensor) -> torch.Tensor:
        return states.to(self.weight) @ self.weight + self.bias

    def fit(
        self,
        states: torch.Tensor,
        labels: torch.Tensor,
        validation_states: torch.Tensor,
        validation_labels: torch.Tensor,
    ) -> None:
        """Take the penalty with the least squared error on the validation examples."""
        mean, std = states.double().mean(0), states.double().std(0).clamp_min(1e-6)
        inputs, held_out = (states - mean) / std, (validation_states - mean) / std
        limit = _CLIP_STDS * labels.std().item()  # so that one bad tick cannot set the fit
        targets, held_targets = (
            (each.double() - labels.double().mean()).clamp(-limit, limit)
            for each in (labels, validation_labels)
        )
        gram, moment = inputs.T @ inputs / len(inputs), inputs.T @ targets / len(inputs)
        ridges = gram + _PENALTIES[:, None, None] * torch.eye(len(gram))
        candidates = torch.linalg.solve(ridges, moment.expand(len(ridges), -1))  # (penalty, width)
        misses = held_out @ candidates.T - held_targets[:, None]
        best = candidates[misses.square().mean(0).argmin()]
        weight = best / std / (inputs @ best).std().clamp_min(1e-12)
        self.weight.copy_(weight.float())  # Apple's GPUs take no float64.
        self.bias.copy_((-mean @ weight).float())
