"""Training curves: always metrics.csv, and Weights & Biases only on request."""

import hashlib
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import polars as pl

from softtape.errors import SofttapeError
from softtape.io.files import write_text
from softtape.progress import is_rank_zero
from softtape.training.settings import Logging

METRICS = "metrics.csv"


def write_metrics(folder: Path, rows: list[dict[str, float]]) -> None:
    write_text(folder / METRICS, pl.from_dicts(rows, infer_schema_length=None).write_csv())


def read_metrics(folder: Path) -> pl.DataFrame:
    """A row for each step, with validation columns where it was validated. Empty if untrained."""
    path = folder / METRICS
    if not path.is_file():
        return pl.DataFrame({"step": []})
    return pl.read_csv(path.read_bytes(), infer_schema_length=None)


def describe_best(metrics: pl.DataFrame) -> str:
    if metrics.is_empty():
        return "It is untrained."
    best = metrics.sort("validation/loss", nulls_last=True).row(0, named=True)
    return f"Best validation loss: {best['validation/loss']:.4f}, at step {best['step']}."


def check_wandb(logging: Logging) -> None:
    """Fail now if online logging has no key: wandb itself would fail late, or wait at a prompt."""
    if logging.wandb != "online" or os.environ.get("WANDB_API_KEY"):
        return
    from wandb.sdk.lib.wbauth import read_netrc_auth

    if not read_netrc_auth(host=os.environ.get("WANDB_BASE_URL", "https://api.wandb.ai")):
        raise SofttapeError(
            "--wandb online needs a key. Run `wandb login`, set WANDB_API_KEY, "
            "or pass --wandb offline."
        )


@contextmanager
def wandb_run(logging: Logging, folder: Path, config: Mapping[str, Any]) -> Iterator[Any]:
    """Yield this folder's run, which a resumed job continues, or None if none was asked for."""
    if logging.wandb == "disabled" or not is_rank_zero():
        yield None
        return
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    import wandb

    folder.mkdir(parents=True, exist_ok=True)
    with wandb.init(
        project=logging.wandb_project,
        name=folder.resolve().name,
        id=hashlib.sha256(f"{folder.resolve()} {config}".encode()).hexdigest()[:16],
        resume="allow" if logging.wandb == "online" else None,
        mode=logging.wandb,
        dir=folder,
        config=dict(config),
        settings=wandb.Settings(console="off", quiet=True),
    ) as run:
        yield run
