"""Trials of a loaded model: its fast path against the plain one, and its gradients."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch

from softtape.errors import SofttapeError, require, warn
from softtape.llm.local import plain_path
from softtape.llm.local.frozen import FrozenModel
from softtape.llm.local.prefix_cache import PrefixCachedLM
from softtape.llm.prompt import Picture, Prompt, SoftSlot
from softtape.runtime import own_torch_state

TRIAL = Prompt("Prices rose, and then fell. Long or Flat?", (" The market now:", SoftSlot(2)))
# What a network raises when it is called in a way that it was not built for.
MISFITS = (AttributeError, LookupError, RuntimeError, TypeError, ValueError)

_LONGEST_CAUSE = 300
_WORDS = ("up", "down", "rally", "slump", "calm", "high", "low", "steady")
# The finite differences' steps, as shares of a token's length, in float32 and in less precise
# types. Rounding swamps a short step, and curvature a long one.
_FINE_STEPS, _COARSE_STEPS = (0.02, 0.01), (0.2, 0.1, 0.05, 0.025)
# A gradient gap below these limits gives a warning and not an error, since the finite difference
# may be wrong and the gradient right.
_DOUBT, _DOUBT_WITH_EXPERTS = 0.4, 0.9
_GRADIENT_ADVICE = (
    "Try without --quantize and --hub_kernels, and without flash-linear-attention or mamba-ssm. "
    "On a Hopper GPU, flash-linear-attention needs Triton 3.7.1 or later."
)


class Gap(NamedTuple):
    """A relative difference between two ways to one result, and the most that rounding explains."""

    found: float
    allowed: float

    @property
    def is_small(self) -> bool:
        return self.found <= self.allowed


def trial_tokens(model: FrozenModel, rows: int, count: int = 2) -> torch.Tensor:
    """Soft tokens of a realistic length, made from the embeddings of some words."""
    words = model.word_embeddings(_WORDS)
    return words[torch.arange(rows * count) % len(words)].view(rows, count, -1).to(model.device)


@torch.no_grad()
def fast_path_gap(model: FrozenModel, prompts: Sequence[Prompt]) -> Gap:
    """How far the next token's logits on the fast path are from those on the plain path."""
    count = sum(part.count for part in prompts[0].parts if isinstance(part, SoftSlot))
    tokens = trial_tokens(model, len(prompts), count) if count else None
    fast = model.next_token_logits(PrefixCachedLM(model).last_hidden(prompts, tokens))
    plain = plain_path.next_token_logits(model, prompts, tokens)
    return Gap(float((fast - plain).norm() / plain.norm()), 1e-3 if model.is_precise else 0.15)


def check_fast_path(model: FrozenModel, prompts: Sequence[Prompt]) -> Gap | None:
    """Refuse prompts on which the two paths differ. Return None if they take the plain path."""
    if not model.takes_fast_path(prompts[0]):
        return None
    gap = fast_path_gap(model, prompts)
    require(
        gap.is_small,
        f"On {model.identity}, softtape's fast path differs from a plain forward pass by "
        f"{gap.found:.1%}. Try --precision float32, or put the model behind --server.url.",
    )
    return gap


def check_chart(model: FrozenModel, size: int) -> None:
    """Show the model one picture of this size."""
    pixels = np.random.default_rng(0).integers(256, size=(size, size, 3), dtype=np.uint8)
    prompts = [Prompt(TRIAL.history, (Picture(pixels), *TRIAL.parts))]
    with refusing_misfits(f"{model.identity} cannot take a chart in process", "Pass --see text."):
        if check_fast_path(model, prompts) is None:
            PrefixCachedLM(model).decide(prompts, tokens=trial_tokens(model, 1))


@contextmanager
def refusing_misfits(refusal: str, advice: str) -> Iterator[None]:
    """Turn a network's own error into a message."""
    try:
        yield
    except (SofttapeError, torch.OutOfMemoryError):
        raise
    except MISFITS as error:
        cause = " ".join(str(error).split())[:_LONGEST_CAUSE].rstrip(".")
        raise SofttapeError(f"{refusal} ({cause}). {advice}") from error


@own_torch_state()
def check_gradients(model: FrozenModel) -> Gap:
    """Refuse a model through which soft tokens would get no gradients, or wrong ones."""
    refusal = f"Nothing can be trained through {model.identity} as it is loaded"
    with refusing_misfits(f"{refusal}: its backward pass fails", _GRADIENT_ADVICE):
        gap = _gradient_gap(model)
    if not gap.is_small:
        fault = f"its gradients differ from a finite difference by {gap.found:.0%}"
        # A step may change a token's choice of experts, which no gradient foresees.
        has_experts = any("Experts" in type(layer).__name__ for layer in model.network.modules())
        in_doubt = _DOUBT_WITH_EXPERTS if has_experts else 0 if model.is_precise else _DOUBT
        require(gap.found < in_doubt, f"{refusal}: {fault}. {_GRADIENT_ADVICE}")
        cause = "its choice of experts" if has_experts else "rounding"
        warn(f"Training through {model.identity} may go wrong: {fault}, which {cause} may explain.")
    return gap


def _gradient_gap(model: FrozenModel) -> Gap:
    """Move the tokens in a random direction, and see whether the backward pass foresaw the effect.

    One logit's change would drown in bfloat16's rounding, so the change of the whole output is
    taken, at two step lengths. One change is projected onto the other, so that their independent
    rounding errors average out. The less the two changes agree, the larger a gap is allowed.
    """
    rows = len(_WORDS) // 2
    output, tokens = _output(model, [TRIAL] * rows), trial_tokens(model, rows)
    direction = torch.randn(tokens.shape, generator=torch.Generator().manual_seed(0)).to(tokens)
    direction *= tokens.norm(dim=-1, keepdim=True) / direction.norm(dim=-1, keepdim=True)
    with torch.no_grad():
        changes = [
            (output(tokens + step * direction) - output(tokens - step * direction)) / (2 * step)
            for step in (_FINE_STEPS if model.is_precise else _COARSE_STEPS)
        ]
    pairs = list(pairwise(changes))
    agreements = [float(torch.cosine_similarity(*pair, dim=-1).median()) for pair in pairs]
    along, change = pairs[int(np.argmax(agreements))]
    leaf = tokens.requires_grad_()
    (slopes,) = torch.autograd.grad((output(leaf) * along).sum(), leaf)
    ratios = (slopes * direction).sum((1, 2)) / (change * along).sum(-1)
    allowed = (0.05 if model.is_precise else 0.15) + 1 - max(agreements)
    return Gap(float((ratios - 1).abs().median()), min(allowed, 0.9))


def _output(
    model: FrozenModel, prompts: Sequence[Prompt]
) -> Callable[[torch.Tensor], torch.Tensor]:
    """A vector for each prompt as a function of its tokens, by the path that training takes."""
    if not model.has_fast_path:
        return lambda tokens: plain_path.next_token_logits(model, prompts, tokens)
    fast = PrefixCachedLM(model)
    return lambda tokens: fast.last_hidden(prompts, tokens).float()
