"""Train and play one network of the study. Importing this file loads torch.

Each network is a job on one thread, so the results do not depend on how many run at once.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import polars as pl
import torch

from softtape.curves import wandb_run
from softtape.dealer.experiments import Run
from softtape.dealer.network import NETWORKS, Frozen
from softtape.dealer.settings import Protocol, Stream, generator
from softtape.dealer.testbed import Testbed
from softtape.dealer.training import Learner, Rounds
from softtape.errors import SofttapeError
from softtape.io.formats import read_table_header, write_table
from softtape.io.weights import read_weights, write_weights
from softtape.runtime import Hardware, Runtime
from softtape.settings import identity
from softtape.trainer import fit

if TYPE_CHECKING:
    from softtape.dealer.study import DealerSettings

_WEIGHTS, SCORES = "network.safetensors", "scores.parquet"
_CHECKPOINT_EVERY = 1_000


class NetworkKind(NamedTuple):
    critic: str = "look_up"
    unstructured: bool = False
    cross_entropy: bool = False


VARIANTS = {
    "Main": NetworkKind(),
    "RandomMDP": NetworkKind(unstructured=True),
    "CrossEntropy": NetworkKind(cross_entropy=True),
    "Handed": NetworkKind("handed"),
    "HandedRandomMDP": NetworkKind("handed", unstructured=True),
}


class NetworkJob(NamedTuple):
    variant: str
    run: int
    folder: Path


def jobs_of(settings: "DealerSettings") -> list[NetworkJob]:
    """The main networks come first: their jobs are the longest."""
    runs = range(settings.runs)
    control_runs = runs[: settings.train.control_runs]
    return [
        NetworkJob(variant, number, settings.out / "networks" / f"{variant}-{number}")
        for variant in VARIANTS
        for number in (runs if variant == "Main" else control_runs)
    ]


@contextmanager
def _one_thread() -> Iterator[None]:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


@_one_thread()
def train_and_play(settings: "DealerSettings", testbed: Testbed, job: NetworkJob) -> None:
    if not (job.folder / _WEIGHTS).exists():
        _train(settings, job)
    arrays, header = read_weights(job.folder / _WEIGHTS, "dealer_network")
    network = NETWORKS[header["critic"]]()
    network.load_state_dict({name: torch.from_numpy(array) for name, array in arrays.items()})
    frozen = Frozen(network)
    played = Run(testbed, job.run, frozen.actor, frozen.critic)
    scores = played.experiments() if job.variant == "Main" else played.as_control(job.variant)
    write_table(
        job.folder / SCORES, "dealer_scores", scores, {"effective_step": played.effective_step()}
    )


def _train(settings: "DealerSettings", job: NetworkJob) -> None:
    variant = VARIANTS[job.variant]
    examples = Rounds(
        settings.market,
        settings.part(Protocol),
        settings.train,
        run=job.run,
        unstructured=variant.unstructured,
        whole_tables=variant.critic == "look_up",
    )
    # A run's controls start from the weights of its main network, which pairs them with it.
    torch.manual_seed(generator(settings.seed, Stream.WEIGHTS, job.run).integers(2**63))
    learner = Learner(settings.train, variant.critic, cross_entropy=variant.cross_entropy)
    with wandb_run(settings, job.folder, identity(settings)) as wandb:
        fit(
            learner,
            examples,
            steps=settings.train.steps,
            check_every=_CHECKPOINT_EVERY,
            runtime=Runtime(Hardware(accelerator="cpu")),
            folder=job.folder,
            description=f"Training {job.folder.name}",
            wandb=wandb,
        )
    header = {"variant": job.variant, "run": job.run, "critic": variant.critic}
    write_weights(job.folder / _WEIGHTS, "dealer_network", learner.network.state_dict(), header)


def read_scores(job: NetworkJob) -> tuple[pl.DataFrame, float | None]:
    path = job.folder / SCORES
    header = read_table_header(path, "dealer_scores")
    if header is None:
        raise SofttapeError(f"{path} holds no scores of this study. Delete it, and run again.")
    return pl.read_parquet(path.read_bytes()), header["effective_step"]
