"""Training curves: always metrics.csv, and Weights & Biases only on request."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import polars as pl

from softtape.errors import require
from softtape.io.files import write_text
from softtape.io.formats import not_ours
from softtape.progress import is_rank_zero
from softtape.settings import Settings, setting

METRICS = "metrics.csv"


class Logging(Settings):
    wandb: Literal["disabled", "online", "offline"] = setting("disabled", resume_safe=True)
    """Whether to log to Weights & Biases too. Nothing is sent unless it is online."""
    wandb_project: str = setting("softtape", resume_safe=True)
    """The Weights & Biases project to log to."""


def write_metrics(folder: Path, rows: list[dict[str, float]]) -> None:
    require_own_metrics(folder, rows)
    write_text(folder / METRICS, _as_csv(rows))


def require_own_metrics(folder: Path, rows: list[dict[str, float]]) -> None:
    """Refuse to replace a metrics.csv that is not the start of `rows`, as it may be the user's."""
    if (path := folder / METRICS).exists():
        found = path.read_bytes()
        earlier = rows[: max(found.count(b"\n") - 1, 0)]
        require(earlier and found == _as_csv(earlier).encode(), not_ours(path))


def _as_csv(rows: list[dict[str, float]]) -> str:
    return pl.from_dicts(rows, infer_schema_length=None).write_csv()


def read_metrics(folder: Path) -> pl.DataFrame:
    """A row for each step, with validation columns where it was validated. Empty if untrained."""
    path = folder / METRICS
    content = path.read_bytes() if path.is_file() else b""
    if not content.startswith(b"step,train/"):
        return pl.DataFrame({"step": []})
    return pl.read_csv(content, infer_schema_length=None)


def check_wandb(logging: Logging) -> None:
    """Fail now if online logging has no key: wandb itself would fail late, or wait at a prompt."""
    if logging.wandb != "online":
        return
    import wandb

    require(
        wandb.run is not None or wandb.login(prompt=False, verify=False),
        f"--wandb online needs a key for {wandb.setup().settings.base_url}. Run `wandb login`, "
        "set WANDB_API_KEY, or pass --wandb offline.",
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
        id=_begun_id(folder),
        resume="allow" if logging.wandb == "online" else None,
        mode=logging.wandb,
        dir=folder,
        config=dict(config),
        allow_val_change=True,  # A micro-batch may change on resuming.
        settings=wandb.Settings(console="off", quiet=True),
    ) as run:
        yield run


def _begun_id(folder: Path) -> str | None:
    """The id of the run that wandb last logged in this folder, which ends its subfolder's name."""
    logged = [path.name.partition("run-")[2] for path in folder.glob("wandb/*run-*-*")]
    return max(logged).partition("-")[2] if logged else None
