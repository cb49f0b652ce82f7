"""VICReg (Bardes, Ponce and LeCun, 2022): its loss, its expander, and a measure of collapse."""

from typing import NamedTuple

import torch
from torch import nn
from torch.nn import functional

INVARIANCE_WEIGHT = 25.0
VARIANCE_WEIGHT = 25.0
COVARIANCE_WEIGHT = 1.0


class VicregLoss(NamedTuple):
    """The weighted total, and its three terms before weighting."""

    loss: torch.Tensor
    invariance: torch.Tensor
    variance: torch.Tensor
    covariance: torch.Tensor


def vicreg_loss(first: torch.Tensor, second: torch.Tensor) -> VicregLoss:
    """The loss between two views' embeddings, each (batch, dimension). Always in float32."""
    if first.ndim != 2 or first.shape != second.shape or len(first) < 2:
        raise ValueError(
            "VICReg needs two views of one shape, (batch, dimension), with a batch of at least 2, "
            f"not {tuple(first.shape)} and {tuple(second.shape)}."
        )
    with torch.autocast(first.device.type, enabled=False):
        first, second = first.float(), second.float()
        invariance = functional.mse_loss(first, second)
        covariances = torch.stack([_covariance(first), _covariance(second)])
        variances = covariances.diagonal(dim1=1, dim2=2)  # (view, dimension)
        variance = functional.relu(1 - torch.sqrt(variances + 1e-4)).mean()
        covariance = (covariances - variances.diag_embed()).square().sum() / first.shape[1]
    loss = (
        INVARIANCE_WEIGHT * invariance + VARIANCE_WEIGHT * variance + COVARIANCE_WEIGHT * covariance
    )
    return VicregLoss(loss, invariance, variance, covariance)


def new_expander(hidden: int, width: int) -> nn.Sequential:
    """The head on whose outputs the loss is taken. It is dropped after training."""
    # Without running statistics, validation measures the same loss as training does, and there
    # are no buffers for devices to disagree on.
    return nn.Sequential(
        nn.Linear(hidden, width, bias=False),
        nn.BatchNorm1d(width, track_running_stats=False),
        nn.ReLU(),
        nn.Linear(width, width, bias=False),
        nn.BatchNorm1d(width, track_running_stats=False),
        nn.ReLU(),
        nn.Linear(width, width, bias=False),
    )


def effective_rank(states: torch.Tensor) -> torch.Tensor:
    """How many directions the states use: the exponential of their singular values' entropy.

    It is 1 for states on a line or at a point, and NaN if any state is not finite.
    """
    covariance = _covariance(states.detach().cpu().double())
    if not covariance.isfinite().all():
        return torch.tensor(torch.nan, device=states.device)
    singular_values = torch.linalg.eigvalsh(covariance).clamp(min=0).sqrt()
    shares = singular_values / singular_values.sum().clamp(min=1e-30)
    return torch.special.entr(shares).sum().exp().float().to(states.device)


def _covariance(values: torch.Tensor) -> torch.Tensor:
    centred = values - values.mean(dim=0)
    return centred.T @ centred / (len(values) - 1)
