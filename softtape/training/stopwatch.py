"""Timing the steps of whatever trains within a `with` block, apart from its setting up."""

import time
from contextvars import ContextVar
from typing import Any, Self

import torch
from lightning.pytorch import Callback, LightningModule, Trainer

_running: ContextVar[tuple["Stopwatch", ...]] = ContextVar("stopwatches", default=())


def running_stopwatches() -> tuple["Stopwatch", ...]:
    return _running.get()


class Stopwatch(Callback):
    """Times one span between validations. The first step warms up, and is left out.

    Attributes:
        step_seconds: The mean time of a step, with the making of its batch.
        validation_seconds: The time of the validation.
    """

    step_seconds = validation_seconds = 0.0

    def __enter__(self) -> Self:
        self._token = _running.set((*_running.get(), self))
        return self

    def __exit__(self, *error: object) -> None:
        _running.reset(self._token)

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *args: Any) -> None:
        if trainer.global_step == 1:
            self._start = _now(pl_module)
        elif trainer.is_last_batch:
            self.step_seconds = (_now(pl_module) - self._start) / (trainer.global_step - 1)

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._validation_start = _now(pl_module)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.validation_seconds = _now(pl_module) - self._validation_start


def _now(module: LightningModule) -> float:
    if module.device.type != "cpu":
        torch.accelerator.synchronize()
    return time.perf_counter()
