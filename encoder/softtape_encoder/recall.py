"""Recall: a linear read-out of the state should be able to describe the day so far.

VICReg keeps what the past shares with the future, which on real bars is mostly volatility. This
term keeps the path too. It needs no labels, and looks at no minute after the state's own.
"""

import torch
from torch.nn import functional

LOOKBACK_MINUTES = (4, 8, 16, 32, 64)

_FLOOR = 1e-5  # a tenth of a basis point
_CLIP_STDS = 4.0
_RIDGE = 0.01


def describe_past(closes: torch.Tensor, anchors: torch.Tensor) -> torch.Tensor:
    """Measures of the path up to each anchor, (stock_day, anchor, measure).

    `closes` are (stock_day, minute) logs over the open, and `anchors` count completed minutes.
    """
    path = functional.pad(closes, (1, 0))  # The open comes first.
    days = torch.arange(len(path), device=path.device)[:, None, None]
    back = torch.arange(max(LOOKBACK_MINUTES) + 1, device=path.device)
    recent = path[days, (anchors[..., None] - back).clamp(min=0)]  # the latest first
    now, steps = recent[..., 0], recent.diff().abs()
    measures = []
    for minutes in LOOKBACK_MINUTES:
        span, sizes = recent[..., : minutes + 1], steps[..., :minutes]
        change = now - span[..., -1]
        measures += [
            change,
            now - span.amax(-1),
            now - span.amin(-1),
            change.abs() / (sizes.sum(-1) + _FLOOR),
            (sizes.norm(dim=-1) / anchors.clamp(max=minutes).sqrt() + _FLOOR).log(),
        ]
    high, low = (ends.values.gather(1, anchors) for ends in (path.cummax(1), path.cummin(1)))
    day_variance = functional.pad(path.diff().square().cumsum(1), (1, 0)).gather(1, anchors)
    measures += [
        now,
        (now - low) / (high - low + _FLOOR),
        (day_variance / anchors + _FLOOR**2).log(),
    ]
    # Volatility and volume follow the clock, most steeply after the open and before the close.
    hours = anchors / 60
    measures += [hours.log(), hours, hours**2, hours**4, hours**8]
    return torch.stack(measures, dim=-1)


def recall_loss(states: torch.Tensor, measures: torch.Tensor) -> torch.Tensor:
    """The share of the measures' variance that the batch's best ridge read-out leaves unexplained.

    Solving for the read-out, and not training it, gives the GRU a useful gradient from the start.
    """
    with torch.autocast(states.device.type, enabled=False):
        inputs = _standardised(states.float())
        targets = _standardised(_standardised(measures).clamp(-_CLIP_STDS, _CLIP_STDS))
        with torch.no_grad():  # At its optimum, the loss does not move with the read-out.
            ridge = _RIDGE * len(inputs) * torch.eye(inputs.shape[1], device=inputs.device)
            read_out = torch.linalg.solve_ex(inputs.T @ inputs + ridge, inputs.T @ targets).result
        misses = functional.mse_loss(inputs @ read_out, targets)
        return misses + _RIDGE * read_out.square().sum(dim=0).mean()


def _standardised(values: torch.Tensor) -> torch.Tensor:
    return (values - values.mean(dim=0)) / (values.var(dim=0) + 1e-14).sqrt()
