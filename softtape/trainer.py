"""What every stage of training shares: batches by step, a loss over all devices, and the Trainer.

A batch is a function of its step. Under `fit`, each span between two validations is one Lightning
epoch, and checkpoints fall only on those boundaries, where Lightning resumes exactly.
"""

import io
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

import numpy as np
import torch
from lightning.pytorch import Callback, LightningDataModule, LightningModule, Trainer
from lightning.pytorch.plugins.io import TorchCheckpointIO
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import distributed
from torch.utils.data import DataLoader, Dataset

from softtape import progress
from softtape.curves import METRICS, require_own_metrics, write_metrics
from softtape.data.grid import build_panel
from softtape.data.panel import Panel
from softtape.data.reading import open_bars
from softtape.data.splits import Split, SplitSettings, split_by_date
from softtape.errors import SofttapeError, memory_advice, require
from softtape.flags import settings_from
from softtape.io.files import write_bytes
from softtape.io.formats import check_stamp, stamped
from softtape.runtime import Runtime, cluster_environment, own_torch_state, quiet, seed_torch

CHECKPOINT = "checkpoint.pt"

# Below these, the encoder gives every window about the same state, or states along one line.
_COLLAPSED = {"validation/spread": 1e-4, "validation/effective_rank": 1.05}
# Reading a number makes the host wait for the GPU, so the curves are read only this often.
_STEPS_UNREAD = 50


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
    # Every process takes the same loss, so no gradient need be sent back. But DDP averages the
    # processes' parts of it, which should be summed, so each is scaled up by adding a zero.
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
    """Train `module`, resuming from `folder`, and leave it with its best weights, unless it
    `keeps_last_weights`.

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
    cudnn.allow_tf32 = before and allowed  # Setting only the RNNs' flag makes this one unreadable.
    try:
        yield
    finally:
        cudnn.allow_tf32 = before


class Supervisor(Callback):
    """Records the curves, guards against bad steps, keeps the best weights, and checkpoints.

    Its state lies in the checkpoint, so a resumed run has the curves of
    an unbroken one.
    """

    def __init__(
        self,
        folder: Path,
        patience: int | None,
        seed: int,
        advance: Callable[[int], None],
        wandb: Any,
    ) -> None:
        self._folder = folder
        self._patience = patience
        self._seed = seed
        self._advance = advance
        self._wandb = wandb
        self.rows: list[dict[str, float]] = []
        self.best_weights: dict[str, torch.Tensor] | None = None
        self.measures: dict[str, torch.Tensor] = {}  # of the step in progress
        self._unread: list[tuple[int, dict[str, torch.Tensor]]] = []

    def state_dict(self) -> dict[str, Any]:
        return {"rows": self.rows, "best_weights": self.best_weights}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.rows, self.best_weights = state_dict["rows"], state_dict["best_weights"]
        self._advance(len(self.rows))

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        require_own_metrics(self._folder, self.rows)

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.best_weights is not None and not getattr(pl_module, "keeps_last_weights", False):
            pl_module.load_state_dict(self.best_weights)
        if trainer.is_global_zero:  # The run may have been killed between its last two files.
            write_metrics(self._folder, self.rows)

    def on_train_batch_start(self, trainer: Trainer, *args: Any) -> None:
        """Seed torch by the step, so that a network with dropout resumes exactly too."""
        entropy = [self._seed, trainer.global_step, trainer.global_rank]
        seed_torch(
            int(np.random.SeedSequence(entropy).generate_state(1)[0]), trainer.strategy.root_device
        )

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._stop_if_stale(trainer)  # A run that stopped early stays stopped when it resumes.

    def on_before_optimizer_step(
        self, trainer: Trainer, pl_module: LightningModule, *args: Any
    ) -> None:
        gradients = [weight.grad for weight in pl_module.parameters() if weight.grad is not None]
        log_step(pl_module, {"gradient_norm": torch.nn.utils.get_total_norm(gradients)})

    def on_train_batch_end(self, trainer: Trainer, *args: Any, **kwargs: Any) -> None:
        measures, self.measures = _logged(trainer, validation=False) | self.measures, {}
        self._unread.append((trainer.global_step, measures))
        if len(self._unread) == _STEPS_UNREAD or trainer.is_last_batch:
            self._read_curves()
        self._advance(1)

    def _read_curves(self) -> None:
        """Fetch what the unread steps logged, in one transfer."""
        unread, self._unread = self._unread, []
        logged = [value for _, metrics in unread for value in metrics.values()]
        values = iter(
            torch.stack([v.to(logged[0].device) for v in logged]).tolist() if logged else ()
        )
        for step, metrics in unread:
            self.rows.append({"step": step})
            self._record({name: next(values) for name in metrics})

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._read_curves()
        latest = {name: float(v) for name, v in _logged(trainer, validation=True).items()}
        self._record(latest)
        weights = pl_module.state_dict()
        self._stop_unless(all(value.isfinite().all() for value in weights.values()), "a weight")
        for name, floor in _COLLAPSED.items():
            require(
                latest.get(name, math.inf) >= floor,
                f"The encoder collapsed by step {trainer.global_step}: {name} is "
                f"{latest.get(name)}. Check that prices move, lower the learning rate or enlarge "
                f"the batch, with a new --out. {self.last_good}",
            )
        if "validation/loss" in latest and self._validations_since_best() == 0:
            self.best_weights = {name: value.cpu().clone() for name, value in weights.items()}
        trainer.save_checkpoint(self._folder / CHECKPOINT, weights_only=False)
        if trainer.is_global_zero:
            write_metrics(self._folder, self.rows)
        self._stop_if_stale(trainer)

    @property
    def last_good(self) -> str:
        path = self._folder / CHECKPOINT
        return f"The last good checkpoint is {path}." if path.exists() else "Nothing was saved."

    def _validations_since_best(self) -> int:
        losses = [row["validation/loss"] for row in self.rows if "validation/loss" in row]
        return len(losses) - 1 - losses.index(min(losses)) if losses else 0

    def _stop_if_stale(self, trainer: Trainer) -> None:
        if self._patience is not None and self._validations_since_best() >= self._patience:
            trainer.should_stop = True

    def _record(self, metrics: dict[str, float]) -> None:
        for name, value in metrics.items():
            self._stop_unless(math.isfinite(value), name)
        self.rows[-1] |= metrics
        if self._wandb is not None:
            self._wandb.log(metrics, step=self.rows[-1]["step"])

    def _stop_unless(self, finite: bool, what: str) -> None:
        require(
            finite,
            f"Training stopped at step {len(self.rows)}: {what} is not finite. Lower the learning "
            f"rate, or train in float32, with a new --out. {self.last_good}",
        )


def _logged(trainer: Trainer, *, validation: bool) -> dict[str, torch.Tensor]:
    return {
        name: value
        for name, value in trainer.callback_metrics.items()
        if name.startswith("validation/") == validation
    }


class AtomicCheckpoints(TorchCheckpointIO):
    """Checkpoints that are written whole or not at all, stamped, and read without unpickling."""

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None
    ) -> None:
        content = io.BytesIO()  # Writing to a file itself, torch would not say that a disk is full.
        torch.save(stamped("checkpoint", checkpoint), content)
        write_bytes(Path(path), content.getvalue())

    def load_checkpoint(self, path: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
        content = io.BytesIO(Path(path).read_bytes())
        try:
            checkpoint = torch.load(content, map_location="cpu", weights_only=True)
        except Exception as error:  # Where a file was cut decides which one torch raises.
            raise SofttapeError(
                f"{path} is damaged. Delete it and {METRICS} to train this stage afresh."
            ) from error
        check_stamp("checkpoint", checkpoint, Path(path))
        return checkpoint
