"""A training step's passes through the frozen model.

Every device holds the whole batch and takes the whole loss. Only these passes are shared out, so
neither devices nor micro-batches change a gradient.
"""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import nullcontext

import torch
from torch.utils.checkpoint import checkpoint

from softtape.llm.local.frozen import FrozenModel
from softtape.llm.local.prefix_cache import PrefixCachedLM
from softtape.llm.prompt import FLAT, LONG, Prompt
from softtape.runtime import to_device
from softtape.trainer import gathered, own_share
from softtape_adapter.settings import Finetune


class SharedModel:
    """The frozen model, with a batch's prompts shared out over devices and micro-batches."""

    def __init__(self, model: FrozenModel, settings: Finetune) -> None:
        self.device = model.device
        self.reader = PrefixCachedLM(model, keep_history=settings.method != "lora")
        self._other_reader = PrefixCachedLM(model, keep_history=settings.method != "lora")
        self._evens_slopes = settings.signed
        self._micro_batch = settings.micro_batch or settings.batch_size
        recomputes = settings.activation_checkpointing
        self._layers = model.recomputing_layers if recomputes else nullcontext

    def logits(
        self, prompts: Sequence[Prompt], tokens: torch.Tensor | None, *, shared: bool = True
    ) -> torch.Tensor:
        """Each prompt's first answer less its second, with gradients."""
        rows = range(len(prompts))[own_share(len(prompts)) if shared else slice(None)]
        # Histories of one length go together, so that none of them needs padding or gradients.
        alike = defaultdict(list)
        for row in rows:
            alike[len(prompts[row].history), prompts[row].answers].append(row)
        size = self._micro_batch
        parts = [
            group[at : at + size] for group in alike.values() for at in range(0, len(group), size)
        ]
        order = torch.tensor([row for part in parts for row in part])
        asked = [[prompts[row] for row in part] for part in parts]
        if tokens is None:
            logits = torch.cat([self._recomputed(part, len(parts) > 1) for part in asked])
        else:
            logits = self._linearised(asked, tokens[to_device(order, tokens.device)], shared)
        logits = logits[to_device(order.argsort(), logits.device)]
        return gathered(logits) if shared else logits

    def _linearised(
        self, asked: Sequence[Sequence[Prompt]], tokens: torch.Tensor, shared: bool
    ) -> torch.Tensor:
        """The logits with their gradient, and with the model's activations already freed.

        Each logit depends on its own tokens alone, so one backward pass gives every slope. That
        accumulates gradients exactly, at no extra cost, although the loss couples the examples.
        """
        parts = zip(asked, tokens.detach().split([len(part) for part in asked]), strict=True)
        if not tokens.requires_grad:
            return torch.cat([self._pass(*part) for part in parts])
        values, each = [], list[torch.Tensor]()
        for prompts, own in parts:
            leaf = own.clone().requires_grad_()
            logits = self._pass(prompts, leaf)
            each += torch.autograd.grad(logits.sum(), leaf)
            values.append(logits.detach())
        slopes = torch.cat(each)
        if self._evens_slopes:  # A few examples have far steeper slopes, and would lead each step.
            sizes = slopes.norm(dim=(1, 2), keepdim=True)
            usual = (gathered(sizes) if shared else sizes).median(dim=0).values
            slopes = slopes * (usual / sizes.clamp_min(1e-12)).clamp(max=1)
        return torch.cat(values).to(tokens.device) + ((tokens - tokens.detach()) * slopes).sum(
            (1, 2)
        )

    def _recomputed(self, prompts: Sequence[Prompt], is_one_of_many: bool) -> torch.Tensor:
        """For weights within the model, such as LoRA's. Micro-batches then cost a second pass."""
        if is_one_of_many and torch.is_grad_enabled():
            return checkpoint(self._pass, prompts, None, use_reentrant=False)
        return self._pass(prompts, None)

    def _pass(self, prompts: Sequence[Prompt], tokens: torch.Tensor | None) -> torch.Tensor:
        # Decisions keep a cache of their own, which other tasks' prompts would displace each step.
        reader = self.reader if prompts[0].answers == (LONG, FLAT) else self._other_reader
        with self._layers():
            return reader.logits(prompts, tokens)
