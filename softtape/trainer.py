"""What every stage of training shares: batches by step, a loss over all devices, and the Trainer.

A batch is a function of its step. Under `fit`, each span between two validations is one Lightning
epoch, and checkpoints fall only on those boundaries, where Lightning resumes exactly.
"""

import math
import signal
import sys
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, LightningDataModule, LightningModule, Trainer
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import distributed
from torch.utils.data import DataLoader, Dataset

from softtape import progress
from softtape.data.grid import build_panel
from softtape.data.panel import Panel
from softtape.data.reading import open_bars
from softtape.data.splits import Split, SplitSettings, split_by_date
from softtape.errors import memory_advice, require
from softtape.flags import settings_from
from softtape.runtime import Runtime, cluster_environment, own_torch_state, quiet
from softtape.supervisor import CHECKPOINT, AtomicCheckpoints, Supervisor


class StepData(LightningDataModule):
    """Batches that each depend on their step alone, so that any run can be repeated or resumed.

    Args:
        epoch_steps: How many steps make an epoch.
        workers: How many workers prepare batches ahead.
    """

    def __init__(self, epoch_steps: int, workers: int = 0) -> None:
        super().__init__()
        self.epoch_steps, self.workers = epoch_steps, workers

    def batch(self, step: int) -> Any:
        raise NotImplementedError

    def validation_batches(self) -> Sequence[Any]:
        return ()

    @property
    def needs_workers(self) -> bool:
        return True

    def train_dataloader(self) -> "_Batches":
        return _Batches(self.batch, self._next_steps, self.workers if self.needs_workers else 0)

    def val_dataloader(self) -> "_Batches":
        batches = self.validation_batches()
        return _Batches(batches.__getitem__, lambda: range(len(batches)), workers=0)

    def _next_steps(self) -> range:
        if (trainer := self.trainer) is None:
            return range(self.epoch_steps)
        per_step = trainer.accumulate_grad_batches
        first = trainer.global_step * per_step
        last = trainer.max_steps * per_step if trainer.max_steps >= 0 else math.inf
        return range(first, int(min(first + self.epoch_steps, last)))


class _Batches(Dataset):
    """Not a DataLoader, to which Lightning would add a sampler that gives devices other steps."""

    def __init__(
        self, batch: Callable[[int], Any], steps: Callable[[], range], workers: int
    ) -> None:
        self._batch, self._steps, self._workers = batch, steps, workers

    def __len__(self) -> int:
        return len(self._steps())

    def __getitem__(self, index: int) -> Any:
        return self._batch(index)

    def __iter__(self) -> Iterator[Any]:
        if not self._workers:
            yield from map(self._batch, self._steps())
        elif sys.platform == "linux":  # Forked workers share the bars' memory.
            workers: dict[str, Any] = {
                "num_workers": self._workers,
                "multiprocessing_context": "fork",
            }
            yield from DataLoader(self, None, sampler=self._steps(), collate_fn=_as_is, **workers)
        else:  # Elsewhere, fork is missing or unsafe.
            with ThreadPoolExecutor(self._workers) as pool:
                coming = (pool.submit(self._batch, step) for step in self._steps())
                ahead = deque(islice(coming, 2 * self._workers))
                while ahead:
                    ahead.extend(islice(coming, 1))
                    yield ahead.popleft().result()


def _as_is(batch: Any) -> Any:
    return batch


def as_split(bars: Any, split: SplitSettings | Mapping[str, Any] | None) -> Split:
    """Any source of bars, cut into training, validation and test dates."""
    if isinstance(bars, Split):
        return bars
    panel = bars if isinstance(bars, Panel) else build_panel(open_bars(bars))
    return split_by_date(panel, settings_from(SplitSettings, split))


def own_share(count: int) -> slice:
    """This process's rows of a batch that all the processes of a run share."""
    if not _has_peers():
        return slice(0, count)
    size, rank = distributed.get_world_size(), distributed.get_rank()
    require(count % size == 0, f"{size} processes cannot share a batch of {count} evenly.")
    return slice(rank * count // size, (rank + 1) * count // size)


def gathered(own: torch.Tensor) -> torch.Tensor:
    """Every process's rows in the order of their ranks, with gradients for this process's own."""
    if not _has_peers():
        return own
    shares = [torch.empty_like(own) for _ in range(distributed.get_world_size())]
    distributed.all_gather(shares, own.detach().contiguous())
    # Every process computes the same loss, so no gradient need be sent back. DDP averages gradients
    # that should be summed, so this adds a zero whose gradient is the number of processes.
    shares[distributed.get_rank()] += len(shares) * (own - own.detach())
    return torch.cat(shares)


def _has_peers() -> bool:
    return distributed.is_available() and distributed.is_initialized()


def planned_steps(trainer: Trainer) -> int:
    steps = trainer.max_steps if trainer.max_steps >= 0 else trainer.estimated_stepping_batches
    require(0 < steps < math.inf, "The learning rate's schedule needs max_steps or max_epochs.")
    return int(steps)


def with_schedule(
    optimizer: torch.optim.Optimizer, decay: str, steps: int, warmup_steps: int
) -> OptimizerLRScheduler:
    """The learning rate rises from zero, and then falls to zero by a "linear" or "cosine" decay."""
    from transformers import get_scheduler

    schedule = get_scheduler(decay, optimizer, warmup_steps, steps)
    return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}


def log_step(module: LightningModule, measures: Mapping[str, torch.Tensor | float]) -> None:
    """Log a training step's measures as `train/...`, under `fit` or under any other Trainer.

    Lightning's own logging takes the host over a millisecond a value, so `fit` does without it.
    """
    named = {f"train/{name}": value for name, value in measures.items()}
    for callback in module.trainer.callbacks:  # type: ignore[attr-defined]
        if isinstance(callback, Supervisor):
            callback.measures |= {name: torch.as_tensor(v).detach() for name, v in named.items()}
            return
    module.log_dict(named, batch_size=1)


@quiet("lightning")
def fit(
    module: LightningModule,
    data: StepData,
    *,
    steps: int,
    check_every: int,
    patience: int | None = None,
    runtime: Runtime,
    folder: Path,
    description: str,
    seed: int = 0,
    autocast: bool = False,
    wandb: Any = None,
    callbacks: Sequence[Callback] = (),
) -> None:
    """Train `module`, resuming from any checkpoint in `folder`.

    The module ends with the weights of its best validation, unless it `keeps_last_weights`.

    The module logs `train/...` on each step and, if the data has validation batches,
    `validation/loss`, with the same values on every rank. Gradients are clipped to norm 1. With
    `autocast`, a runtime in bfloat16 trains in mixed precision. Otherwise even TF32 is off.
    """
    if steps == 0:
        return
    checkpoint, data.epoch_steps = folder / CHECKPOINT, check_every
    validates = type(data).validation_batches is not StepData.validation_batches
    is_mixed = autocast and runtime.dtype == torch.bfloat16
    with progress.bar(description, steps) as advance, own_torch_state(seed, runtime.device):
        supervisor = Supervisor(folder, patience, seed, advance, wandb)
        trainer = Trainer(
            accelerator=runtime.device.type,
            devices=runtime.size // runtime.nodes,
            num_nodes=runtime.nodes,
            strategy="ddp" if runtime.size > 1 else "auto",
            precision="bf16-mixed" if is_mixed else "32-true",
            max_steps=steps,
            reload_dataloaders_every_n_epochs=1,
            limit_val_batches=None if validates else 0,
            num_sanity_val_steps=0,
            inference_mode=False,
            gradient_clip_val=1.0,
            callbacks=[supervisor, *callbacks],
            plugins=[AtomicCheckpoints(), cluster_environment()],
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        )
        on_interrupt = signal.getsignal(signal.SIGINT)
        try:
            with memory_advice("the stage's micro_batch"), _tf32(allowed=is_mixed):
                trainer.fit(
                    module, datamodule=data, ckpt_path=checkpoint if checkpoint.exists() else None
                )
        except SystemExit as stop:
            # Lightning answers Ctrl-C and SIGTERM by exiting, the second with a status of success.
            # It also ignores every later Ctrl-C, which would leave a notebook unstoppable.
            signal.signal(signal.SIGINT, on_interrupt)
            raise KeyboardInterrupt from stop


@contextmanager
def _tf32(*, allowed: bool) -> Iterator[None]:
    """By default cuDNN rounds the factors of a float32 product to 11 bits, which is called TF32."""
    cudnn: Any = torch.backends.cudnn
    before = cudnn.rnn.fp32_precision == "tf32"
    cudnn.allow_tf32 = before and allowed  # With only the RNNs' flag set, reading this one raises.
    try:
        yield
    finally:
        cudnn.allow_tf32 = before
