"""The one Trainer of the project.

A batch is a function of its step, and each span between two validations is one Lightning epoch.
Checkpoints fall only on those boundaries, where Lightning resumes exactly.
"""

import math
import pickle
import signal
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.plugins.io import TorchCheckpointIO

from softtape import progress
from softtape.errors import SofttapeError, memory_advice, require
from softtape.io.files import atomic
from softtape.io.formats import check_stamp, stamped
from softtape.runtime import Runtime, cluster_environment, quiet
from softtape.training.loaders import Spans
from softtape.training.logs import write_metrics
from softtape.training.settings import Schedule
from softtape.training.stopwatch import running_stopwatches

CHECKPOINT = "checkpoint.pt"

# Below these, the encoder gives every window about the same state, or states along one line.
_COLLAPSED = {"validation/spread": 1e-4, "validation/effective_rank": 1.05}
# Reading a number makes the host wait for the GPU, so the curves are read only this often.
_STEPS_UNREAD = 50


@quiet("lightning")
def fit(
    module: LightningModule,
    batch_at: Callable[[int], Any],
    *,
    schedule: Schedule,
    runtime: Runtime,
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
            accelerator=runtime.device.type,
            devices=runtime.size // runtime.nodes,
            num_nodes=runtime.nodes,
            strategy="ddp" if runtime.size > 1 else "auto",
            precision="bf16-mixed" if autocast and runtime.dtype == torch.bfloat16 else "32-true",
            max_epochs=math.ceil(schedule.steps / schedule.check_every),
            reload_dataloaders_every_n_epochs=1,
            limit_val_batches=None if validation else 0,
            num_sanity_val_steps=0,
            inference_mode=False,  # A cache that validation filled may serve the next step.
            gradient_clip_val=1.0,
            use_distributed_sampler=False,
            callbacks=[supervisor, *running_stopwatches()],
            plugins=[AtomicCheckpoints(), cluster_environment()],
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        )
        spans = Spans(batch_at, validation, schedule, runtime.workers)
        on_interrupt = signal.getsignal(signal.SIGINT)
        try:
            with memory_advice("the stage's micro_batch"):
                trainer.fit(
                    module, datamodule=spans, ckpt_path=checkpoint if checkpoint.exists() else None
                )
        except SystemExit as stop:
            # Lightning answers Ctrl-C and SIGTERM by exiting, the second with a status of success.
            # It also ignores every later Ctrl-C, which would leave a notebook unstoppable.
            signal.signal(signal.SIGINT, on_interrupt)
            raise KeyboardInterrupt from stop
    if supervisor.best_weights is not None:
        module.load_state_dict(supervisor.best_weights)


class Supervisor(Callback):
    """Records the curves, guards against bad steps, keeps the best weights, and checkpoints.

    Its state lies in the checkpoint, under this class's name, so a resumed run has the curves of
    an unbroken one.
    """

    def __init__(
        self, folder: Path, patience: int | None, advance: Callable[[int], None], wandb: Any
    ) -> None:
        self._folder = folder
        self._patience = patience
        self._advance = advance
        self._wandb = wandb
        self.rows: list[dict[str, float]] = []
        self.best_weights: dict[str, torch.Tensor] | None = None
        self._unread: list[tuple[int, dict[str, torch.Tensor]]] = []

    def state_dict(self) -> dict[str, Any]:
        return {"rows": self.rows, "best_weights": self.best_weights}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.rows, self.best_weights = state_dict["rows"], state_dict["best_weights"]
        self._advance(len(self.rows))

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._stop_if_stale(trainer)  # A run that stopped early stays stopped when it resumes.

    def on_before_optimizer_step(
        self, trainer: Trainer, pl_module: LightningModule, *args: Any
    ) -> None:
        gradients = [weight.grad for weight in pl_module.parameters() if weight.grad is not None]
        pl_module.log("train/gradient_norm", torch.nn.utils.get_total_norm(gradients), batch_size=1)

    def on_train_batch_end(self, trainer: Trainer, *args: Any, **kwargs: Any) -> None:
        self._unread.append((trainer.global_step, _logged(trainer, validation=False)))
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
        if trainer.is_global_zero:
            write_metrics(self._folder, self.rows)
        trainer.save_checkpoint(self._folder / CHECKPOINT, weights_only=False)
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
        with atomic(Path(path)) as partial:
            torch.save(stamped("checkpoint", checkpoint), partial)

    def load_checkpoint(self, path: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
        try:
            checkpoint = torch.load(path, map_location="cpu", weights_only=True)
        except (RuntimeError, EOFError, pickle.UnpicklingError) as error:
            raise SofttapeError(f"{path} is damaged. Delete it to train afresh.") from error
        check_stamp("checkpoint", checkpoint, Path(path))
        return checkpoint
