"""Training against any differentiable `logit(tokens, prompts)`, as a LightningModule.

The frozen model hides inside that function, so it is in no checkpoint and no gradient exchange.
The loss is always taken on the global batch, so devices and micro-batches do not change it.
"""

from collections.abc import Callable, Sequence
from typing import Any, cast

import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import nn
from torch.utils.checkpoint import checkpoint

from softtape_adapter.adapter import Adapter
from softtape_adapter.objectives import Examples, Objective, exposure_penalty

Logit = Callable[[torch.Tensor | None, Any], torch.Tensor]

_ENCODER_RATE = 0.1
_WARMUP_STEPS = 5


class Finetuning(LightningModule):
    """Trains the adapter in place, and the encoder too if its weights require gradients.

    Args:
        encoder: Turns a batch's `inputs` into states.
        adapter: Turns states into soft tokens. With None there are no tokens, and `inner` trains.
        teacher: Turns a batch's `inputs` into the probe's forecasts.
        logit: Gives long less flat, less the offset, for tokens and a micro-batch's prompts.
        inner: Parameters that lie within `logit`, such as LoRA's.
        objectives: Each is minimised for an equal share of the steps, in turn.
        steps: The length of the learning rate's schedule.
        learning_rate: AdamW's peak learning rate.
        exposure_weight: The weight of `exposure_penalty`.
    """

    def __init__(
        self,
        *,
        encoder: nn.Module,
        adapter: Adapter | None,
        teacher: nn.Module,
        logit: Logit,
        inner: nn.ParameterList | None = None,
        objectives: Sequence[Objective],
        steps: int,
        learning_rate: float,
        exposure_weight: float,
    ) -> None:
        super().__init__()
        self.encoder, self.adapter, self.inner = encoder, adapter, inner
        self.teacher = teacher.requires_grad_(False)
        self._logit = logit
        self._objectives, self._steps = objectives, steps
        self._learning_rate, self._exposure_weight = learning_rate, exposure_weight

    def transfer_batch_to_device(self, batch: Examples, device: torch.device, *_: Any) -> Examples:
        """Only tensors move. The logit function looks after the prompts."""
        inputs = tuple(tensor.to(device) for tensor in batch.inputs)
        return batch._replace(inputs=inputs, returns=batch.returns.to(device))

    def training_step(self, batch: Examples, batch_index: int) -> torch.Tensor:
        turn = ((self.global_step + 1) * len(self._objectives) - 1) // self._steps
        measures = self(batch, self._objectives[turn])
        self.log_dict({f"train/{name}": value for name, value in measures.items()}, batch_size=1)
        return measures["loss"]

    def validation_step(self, batch: Examples, batch_index: int) -> None:
        # Always the last objective, so that all validations of a run can be compared.
        measures = self(batch, self._objectives[-1])
        self.log_dict({f"validation/{k}": value for k, value in measures.items()}, batch_size=1)

    def forward(self, batch: Examples, objective: Objective) -> dict[str, torch.Tensor]:
        logits, word_weights = self._logits_and_word_weights(batch)
        forecasts = self.teacher(*batch.inputs)
        targets = self._gathered(objective.targets(batch, forecasts)).detach()
        logits, forecasts = self._gathered(torch.stack([logits, forecasts], dim=1)).unbind(dim=1)
        if word_weights is not None:
            word_weights = self._gathered(word_weights)
        fit = objective.loss(logits, word_weights, targets)
        return {
            "loss": fit + self._exposure_weight * exposure_penalty(logits),
            "exposure": (logits > 0).float().mean(),
            "agreement_with_probe": ((logits > 0) == (forecasts > 0)).float().mean(),
        }

    def configure_optimizers(self) -> OptimizerLRScheduler:
        main = cast(nn.Module, self.inner if self.adapter is None else self.adapter)
        groups: list[dict[str, Any]] = [{"params": list(main.parameters())}]
        if unfrozen := [weight for weight in self.encoder.parameters() if weight.requires_grad]:
            groups.append({"params": unfrozen, "lr": _ENCODER_RATE * self._learning_rate})
        optimizer = torch.optim.AdamW(groups, lr=self._learning_rate, weight_decay=0)
        schedule = torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda step: min((step + 1) / _WARMUP_STEPS, 1 - step / self._steps)
        )
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def _logits_and_word_weights(self, batch: Examples) -> tuple[torch.Tensor, torch.Tensor | None]:
        if self.adapter is None:
            if len(batch.prompts) == 1 or not torch.is_grad_enabled():
                return torch.cat([self._logit(None, part) for part in batch.prompts]), None
            logits = [checkpoint(self._logit, None, p, use_reentrant=False) for p in batch.prompts]
            return torch.cat(logits), None
        tokens, word_weights = self.adapter(self.encoder(*batch.inputs))
        parts = zip(tokens.split(list(batch.sizes)), batch.prompts, strict=True)
        return torch.cat([self._linearised(*part) for part in parts]), word_weights

    def _linearised(self, tokens: torch.Tensor, prompts: Any) -> torch.Tensor:
        """The logits with their true gradient, and with the model's activations already freed.

        Each logit depends on its own tokens alone, so one backward pass gives every slope. That
        accumulates gradients exactly, at no extra cost, although the loss couples the examples.
        """
        if not tokens.requires_grad:
            return self._logit(tokens, prompts)
        leaf = tokens.detach().requires_grad_()
        logits = self._logit(leaf, prompts)
        (slopes,) = torch.autograd.grad(logits.sum(), leaf)
        return logits.detach() + ((tokens - tokens.detach()) * slopes).sum((1, 2))

    def _gathered(self, local: torch.Tensor) -> torch.Tensor:
        if not torch.distributed.is_available() or not torch.distributed.is_initialized():
            return local
        shares = cast(torch.Tensor, self.all_gather(local, sync_grads=True))
        return shares.reshape(-1, *local.shape[1:])
