"""Lightning's checkpoints, written whole or not at all, stamped, and read without unpickling."""

import pickle
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.plugins.io import TorchCheckpointIO

from softtape.errors import SofttapeError
from softtape.io.files import atomic
from softtape.io.formats import check_stamp, stamped

CHECKPOINT = "checkpoint.pt"


class AtomicCheckpoints(TorchCheckpointIO):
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
