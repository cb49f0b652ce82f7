"""Choosing the next token of every row at once, on the device."""

from collections.abc import Sequence

import torch

from softtape.llm.prompt import Sampling
from softtape.runtime import to_device

# A trained model's nucleus is nearly always among this many tokens, which spares a full sort.
_USUAL_NUCLEUS = 1024


def choose(
    logits: torch.Tensor, sampling: Sampling | None, uniforms: Sequence[float]
) -> torch.Tensor:
    """Each row's likeliest token, or the one that its uniform draw picks from the nucleus."""
    if sampling is None:
        return logits.argmax(-1)
    wide = torch.float32 if logits.device.type == "mps" else torch.float64  # MPS has no float64.
    probabilities = (logits.to(wide) / sampling.temperature).softmax(-1)
    if sampling.top_p < 1:
        probabilities *= _nucleus(probabilities, sampling.top_p)
    # Summed in the vocabulary's order, since rounding could change an order by probability.
    cumulative = probabilities.cumsum(-1)
    drawn = to_device(torch.tensor(uniforms, dtype=wide), logits.device)[:, None]
    chosen = torch.searchsorted(cumulative, drawn * cumulative[:, -1:], right=True)
    return chosen[:, 0].clamp(max=logits.shape[-1] - 1)


def _nucleus(probabilities: torch.Tensor, top_p: float) -> torch.Tensor:
    """A mask of the fewest tokens that hold `top_p`. Among ties, the lowest ids are taken."""
    ranked = probabilities.topk(min(_USUAL_NUCLEUS, probabilities.shape[-1])).values
    if (ranked.sum(-1) < top_p).any():
        ranked = probabilities.sort(descending=True).values
    size = (ranked.cumsum(-1) - ranked < top_p).sum(-1, keepdim=True).clamp(min=1)
    least = ranked.gather(-1, size - 1)
    above, equal = probabilities > least, probabilities == least
    return above | (equal & (equal.cumsum(-1) <= size - above.sum(-1, keepdim=True)))
