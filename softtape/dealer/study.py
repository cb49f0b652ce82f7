"""`softtape dealer`: train PolicyAttention, swap its parts for exact ones, and report the costs.

Each network is a job on one thread, so the results do not depend on how many run at once.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple

import polars as pl
import torch

from softtape.curves import Logging, check_wandb, wandb_run
from softtape.dealer import api, tables
from softtape.dealer.experiments import Run
from softtape.dealer.network import Frozen, PolicyAttention
from softtape.dealer.processes import do_all, usable_cores
from softtape.dealer.results import summarise
from softtape.dealer.settings import DealerMarket, Protocol, Stream, Training, generator
from softtape.dealer.testbed import Testbed
from softtape.dealer.training import Learner, Rounds
from softtape.errors import SofttapeError
from softtape.io.formats import read_table_header, write_table
from softtape.io.run_folder import RunFolder
from softtape.io.weights import read_weights, write_weights
from softtape.report.blocks import Block
from softtape.runtime import Hardware, Runtime
from softtape.settings import as_json, identity, require_at_least, setting
from softtape.trainer import fit
from softtape.workflows import workflow

_WEIGHTS, _SCORES = "network.safetensors", "scores.parquet"
_CHECKPOINT_EVERY = 1_000


class DealerSettings(Logging, Protocol):
    command: ClassVar = "dealer"

    out: Path = setting(resume_safe=True)
    """The folder for the results. A run that was stopped resumes there."""
    train: Training = setting(factory=Training)
    """How each network is trained."""
    market: DealerMarket = setting(factory=DealerMarket)
    """The ranges from which the markets are drawn."""
    workers: int | None = setting(None, resume_safe=True)
    """How many networks train and play at once. By default there is one for each core, up to 8."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(1, self, "workers")


class DealerResults(NamedTuple):
    results: dict[str, Any]
    report: Path

    def summary(self) -> list[Block]:
        return [tables.ratios(self.results)]


class _Job(NamedTuple):
    variant: Literal["Main", "CrossEntropy", "RandomMDP"]
    run: int
    folder: Path


@workflow(DealerSettings)
def dealer_study(settings: DealerSettings) -> DealerResults:
    """Train the networks, swap their parts for exact ones, and write the report."""
    check_wandb(settings)
    testbed = Testbed(settings.market, settings.part(Protocol))
    with RunFolder(settings) as run:
        run.claim()
        jobs = _jobs(settings)
        do_all(
            partial(_train_and_play, settings, testbed),
            [job for job in jobs if not (job.folder / _SCORES).exists()],
            workers=settings.workers or min(usable_cores(), 8),
            description="Networks",
        )
        parts, steps = zip(*map(_read_scores, jobs), strict=True)
        scores = pl.concat(parts)
        results = summarise(testbed, scores, steps[: settings.runs])
        results["parts"] = {"actor": "PolicyAttention", "critic": "PolicyAttention"}
        results["training"] = as_json(settings.train)
        return DealerResults(results, api.publish(results, scores, settings.out))


def _jobs(settings: DealerSettings) -> list[_Job]:
    """The main networks come first: their jobs are the longest."""
    runs = range(settings.runs)
    control_runs = runs[: settings.train.control_runs]
    return [
        _Job(variant, number, settings.out / "networks" / f"{variant}-{number}")
        for variant in ("Main", "CrossEntropy", "RandomMDP")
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
def _train_and_play(settings: DealerSettings, testbed: Testbed, job: _Job) -> None:
    if not (job.folder / _WEIGHTS).exists():
        _train(settings, job)
    arrays, _ = read_weights(job.folder / _WEIGHTS, "dealer_network")
    network = PolicyAttention()
    network.load_state_dict({name: torch.from_numpy(array) for name, array in arrays.items()})
    frozen = Frozen(network)
    played = Run(testbed, job.run, frozen.actor, frozen.critic)
    scores = played.experiments() if job.variant == "Main" else played.as_control(job.variant)
    write_table(
        job.folder / _SCORES, "dealer_scores", scores, {"effective_step": played.effective_step()}
    )


def _train(settings: DealerSettings, job: _Job) -> None:
    examples = Rounds(
        settings.market,
        settings.part(Protocol),
        settings.train,
        run=job.run,
        unstructured=job.variant == "RandomMDP",
    )
    # A run's controls start from the weights of its main network, which pairs them with it.
    torch.manual_seed(generator(settings.seed, Stream.WEIGHTS, job.run).integers(2**63))
    learner = Learner(settings.train, cross_entropy=job.variant == "CrossEntropy")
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
    header = {"variant": job.variant, "run": job.run}
    write_weights(job.folder / _WEIGHTS, "dealer_network", learner.network.state_dict(), header)


def _read_scores(job: _Job) -> tuple[pl.DataFrame, float | None]:
    path = job.folder / _SCORES
    header = read_table_header(path, "dealer_scores")
    if header is None:
        raise SofttapeError(f"{path} is not this study's. Delete it to play it afresh.")
    return pl.read_parquet(path.read_bytes()), header["effective_step"]
