"""The one Trainer of the project.

A batch is a function of its step, and each span between two checks is one Lightning epoch.
Checkpoints fall only on those boundaries, where Lightning resumes exactly.
"""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import LightningDataModule, LightningModule, Trainer
from torch.utils.data import DataLoader, Dataset

from softtape import progress
from softtape.errors import memory_advice
from softtape.training.checkpoints import CHECKPOINT, AtomicCheckpoints
from softtape.training.cluster import Cluster, environment
from softtape.training.settings import Schedule
from softtape.training.supervisor import Supervisor


def fit(
    module: LightningModule,
    batch_at: Callable[[int], Any],
    *,
    schedule: Schedule,
    cluster: Cluster,
    folder: Path,
    description: str,
    validation: Sequence[Any] = (),
    autocast: bool = False,
    wandb: Any = None,
) -> None:
    """Train `module`, resuming from `folder`, and leave it on the CPU with its best weights.

    `batch_at(step)` gives this rank's share of the step's batch. The module logs `train/...`
    on each step and, if there are `validation` batches, `validation/loss`, with the same values
    on every rank. Gradients are clipped to norm 1.
    """
    if schedule.steps == 0:
        return
    checkpoint = folder / CHECKPOINT
    with progress.bar(description, schedule.steps) as advance:
        supervisor = Supervisor(folder, schedule.patience, advance, wandb)
        trainer = Trainer(
            accelerator=cluster.device.type,
            devices=cluster.size // cluster.nodes,
            num_nodes=cluster.nodes,
            strategy="ddp" if cluster.size > 1 else "auto",
            precision="bf16-mixed" if autocast and cluster.dtype == torch.bfloat16 else "32-true",
            max_epochs=math.ceil(schedule.steps / schedule.check_every),
            reload_dataloaders_every_n_epochs=1,
            limit_val_batches=None if validation else 0,
            num_sanity_val_steps=0,
            inference_mode=False,  # A cache that validation filled may serve the next step.
            gradient_clip_val=1.0,
            use_distributed_sampler=False,
            callbacks=[supervisor],
            plugins=[AtomicCheckpoints(), environment()],
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        )
        spans = _Spans(batch_at, validation, schedule, cluster.workers)
        try:
            with memory_advice("the stage's micro_batch"):
                trainer.fit(
                    module, datamodule=spans, ckpt_path=checkpoint if checkpoint.exists() else None
                )
        except SystemExit as stop:
            # Lightning answers Ctrl-C and SIGTERM by exiting, the second with a status of success.
            raise KeyboardInterrupt from stop
    if supervisor.best_weights is not None:
        module.load_state_dict(supervisor.best_weights)


class _Steps(Dataset):
    def __init__(self, batch_at: Callable[[int], Any]) -> None:
        self._batch_at = batch_at

    def __getitem__(self, index: int) -> Any:
        return self._batch_at(index)


class _Spans(LightningDataModule):
    def __init__(
        self,
        batch_at: Callable[[int], Any],
        validation: Sequence[Any],
        schedule: Schedule,
        workers: int,
    ) -> None:
        super().__init__()
        self._steps = _Steps(batch_at)
        self._validation = validation
        self._schedule = schedule
        self._workers = workers

    def train_dataloader(self) -> DataLoader:
        assert self.trainer is not None
        first = self.trainer.global_step
        span = range(first, min(first + self._schedule.check_every, self._schedule.steps))
        return DataLoader(
            self._steps,
            sampler=span,
            batch_size=None,
            collate_fn=_as_is,
            num_workers=self._workers,
            multiprocessing_context="fork" if self._workers else None,  # shares the panel's memory
        )

    def val_dataloader(self) -> DataLoader:
        batches = _Steps(self._validation.__getitem__)
        every = range(len(self._validation))
        return DataLoader(batches, sampler=every, batch_size=None, collate_fn=_as_is)


def _as_is(batch: Any) -> Any:
    return batch
