"""The callback that watches over a run of `trainer.fit`, and the checkpoints that it writes."""

import io
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.plugins.io import TorchCheckpointIO

from softtape.curves import METRICS, require_own_metrics, write_metrics
from softtape.errors import SofttapeError, require
from softtape.io.files import write_bytes
from softtape.io.formats import check_stamp, stamped
from softtape.runtime import seed_torch

CHECKPOINT = "checkpoint.pt"

# Below these, the encoder gives every window about the same state, or states along one line.
_COLLAPSED = {"validation/spread": 1e-4, "validation/effective_rank": 1.05}
# Reading a number makes the host wait for the GPU, so the curves are read only this often.
_STEPS_UNREAD = 50


class Supervisor(Callback):
    """Records the curves, guards against bad steps, keeps the best weights, and checkpoints.

    Its state is saved in the checkpoint, so a resumed run has the curves of an unbroken one.
    Lightning finds that state by the name of this class, so the name must stay.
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
        if trainer.is_global_zero:  # A killed run may have a newer checkpoint than metrics.csv.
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
        self.measures["train/gradient_norm"] = torch.nn.utils.get_total_norm(gradients)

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
        except Exception as error:  # torch's error depends on where the file was cut.
            raise SofttapeError(
                f"{path} is damaged. Delete it and {METRICS} to train this stage afresh."
            ) from error
        check_stamp("checkpoint", checkpoint, Path(path))
        return checkpoint
