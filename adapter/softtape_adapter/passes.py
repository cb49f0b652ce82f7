"""A training step's passes through the frozen model.

Every device holds the whole batch and takes the whole loss. Only these passes are shared out, so
neither devices nor micro-batches change a gradient.
"""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial

import torch
from torch.utils.checkpoint import checkpoint

from softtape.llm.local.frozen import FrozenModel
from softtape.llm.prompt import Prompt
from softtape.runtime import to_device
from softtape.trainer import gathered, own_share
from softtape_adapter.micro_batches import MicroBatches
from softtape_adapter.settings import Finetune

_Pass = Callable[[torch.Tensor | None], torch.Tensor]  # from a micro-batch's tokens to its logits


class SharedModel:
    """The frozen model, with a batch's prompts shared out over devices and micro-batches."""

    def __init__(self, model: FrozenModel, settings: Finetune) -> None:
        self._frozen, self.device = model, model.device
        self._micro_batches = MicroBatches(model, settings)
        self.start_afresh()

    def start_afresh(self) -> None:
        """Drop what the model has cached, which affects rounding, as resuming a run does."""
        self.reader, self._other_reader = (self._micro_batches.new_reader() for _ in range(2))

    def logits(
        self, prompts: Sequence[Prompt], tokens: torch.Tensor | None, *, shared: bool = True
    ) -> torch.Tensor:
        """The logit of each prompt's first answer less that of its second, with gradients."""
        share = own_share(len(prompts)) if shared else slice(None)
        prompts, tokens = prompts[share], None if tokens is None else tokens[share]
        parts = self._micro_batches(prompts, tokens)
        order = torch.tensor([row for part in parts for row in part.rows])
        passes = [
            partial(self._pass, [prompts[row] for row in part.rows], part.recomputes)
            for part in parts
        ]
        if tokens is not None:
            tokens = tokens[to_device(order, tokens.device)]
            logits = self._linearised(passes, tokens, [len(part.rows) for part in parts])
        elif len(parts) > 1 and torch.is_grad_enabled():
            # For weights within the model, such as LoRA's, micro-batches cost a second pass.
            logits = torch.cat([checkpoint(each, None, use_reentrant=False) for each in passes])
        else:
            logits = torch.cat([each(None) for each in passes])
        logits = logits[to_device(order.argsort(), logits.device)]
        return gathered(logits) if shared else logits

    @torch.enable_grad()
    def slopes(self, prompts: Sequence[Prompt], tokens: torch.Tensor) -> torch.Tensor:
        """Each logit's gradient in its own tokens. The prompts are few, so they are not shared."""
        leaf = tokens.detach().requires_grad_()
        return torch.autograd.grad(self.logits(prompts, leaf, shared=False).sum(), leaf)[0]

    def _linearised(
        self, passes: Sequence[_Pass], tokens: torch.Tensor, sizes: list[int]
    ) -> torch.Tensor:
        """The logits with their gradient, and with the model's activations already freed.

        Each logit depends on its own tokens alone, so one backward pass gives every slope. That
        accumulates gradients exactly, at no extra cost, although the loss couples the examples.
        """
        parts = zip(passes, tokens.detach().split(sizes), strict=True)
        if not tokens.requires_grad:
            return torch.cat([through(own) for through, own in parts])
        values, each = [], list[torch.Tensor]()
        for through, own in parts:
            leaf = own.clone().requires_grad_()
            logits = through(leaf)
            each += torch.autograd.grad(logits.sum(), leaf)
            values.append(logits.detach())
        slopes = torch.cat(each)
        change = ((tokens - tokens.detach()) * slopes).sum((1, 2))  # zero, but with the gradient
        return torch.cat(values).to(tokens.device) + change

    def _pass(
        self, prompts: Sequence[Prompt], recomputes: bool, tokens: torch.Tensor | None
    ) -> torch.Tensor:
        # Decisions keep a cache of their own, which other tasks' prompts would displace each step.
        reader = self.reader if prompts[0].is_decision else self._other_reader
        try:
            with self._frozen.recomputing_layers() if recomputes else nullcontext():
                return reader.logits(prompts, tokens)
        finally:  # A checkpoint ends its second pass by raising.
            reader.release()
