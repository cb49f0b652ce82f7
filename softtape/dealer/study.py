"""`softtape dealer`: train PolicyAttention, swap its parts for exact ones, and report the costs.

Each network is a job on one thread, so the results do not depend on how many run at once.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

import polars as pl
import torch

from softtape import progress
from softtape.dealer import api, tables
from softtape.dealer.examples import Examples
from softtape.dealer.experiments import Run
from softtape.dealer.frozen import Frozen
from softtape.dealer.learner import Learner
from softtape.dealer.network import PolicyAttention
from softtape.dealer.processes import do_all, usable_cores
from softtape.dealer.results import summarise
from softtape.dealer.seeds import Stream, generator
from softtape.dealer.settings import DealerMarket, Protocol, Training
from softtape.dealer.testbed import Testbed
from softtape.errors import SofttapeError
from softtape.io.formats import read_table_header, write_table
from softtape.io.run_folder import RunFolder
from softtape.io.weights import read_weights, write_weights
from softtape.report.terminal import show_table
from softtape.settings import flat, option, require_at_least, resolved
from softtape.training.cluster import launch
from softtape.training.logs import check_wandb, wandb_run
from softtape.training.settings import Hardware, Logging, Schedule
from softtape.training.trainer import fit

_WEIGHTS, _SCORES = "network.safetensors", "scores.parquet"
_CHECKPOINT_EVERY = 1_000


@dataclass(kw_only=True)
class Options:
    out: Path = option(free=True)
    """The folder for the results. The same command resumes it."""
    protocol: Protocol = flat(Protocol)
    train: Training = option(factory=Training)
    market: DealerMarket = option(factory=DealerMarket)
    workers: int | None = option(None, free=True)
    """Networks trained and played at once. By default one for each core, up to 8."""
    logging: Logging = flat(Logging, free=True)

    def __post_init__(self) -> None:
        require_at_least(1, self, "workers")


class _Job(NamedTuple):
    variant: Literal["Main", "CrossEntropy", "RandomMDP"]
    run: int
    folder: Path


def run(options: Options) -> None:
    folder = RunFolder(options.out, "dealer", options)
    check_wandb(options.logging)
    testbed = Testbed(options.market, options.protocol)
    folder.claim()

    jobs = _jobs(options)
    do_all(
        partial(_train_and_play, options, testbed),
        [job for job in jobs if not (job.folder / _SCORES).exists()],
        workers=options.workers or min(usable_cores(), 8),
        description="Networks",
    )
    parts, steps = zip(*map(_read_scores, jobs), strict=True)
    scores = pl.concat(parts)
    results = summarise(testbed, scores, steps[: options.protocol.runs])
    results["parts"] = {"actor": "PolicyAttention", "critic": "PolicyAttention"}
    results["training"] = resolved(options.train)
    page = api.publish(results, scores, options.out)

    show_table(tables.ratios(results))
    progress.show(f"Report: {page}")


def _jobs(options: Options) -> list[_Job]:
    """The main networks come first: their jobs are the longest."""
    runs = range(options.protocol.runs)
    control_runs = runs[: options.train.control_runs]
    return [
        _Job(variant, number, options.out / "networks" / f"{variant}-{number}")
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
def _train_and_play(options: Options, testbed: Testbed, job: _Job) -> None:
    if not (job.folder / _WEIGHTS).exists():
        _train(options, job)
    arrays, _ = read_weights(job.folder / _WEIGHTS, "dealer_network")
    network = PolicyAttention()
    network.load_state_dict({name: torch.from_numpy(array) for name, array in arrays.items()})
    frozen = Frozen(network)
    played = Run(testbed, job.run, frozen.actor, frozen.critic)
    scores = played.experiments() if job.variant == "Main" else played.as_control(job.variant)
    write_table(
        job.folder / _SCORES, "dealer_scores", scores, {"effective_step": played.effective_step()}
    )


def _train(options: Options, job: _Job) -> None:
    examples = Examples(
        options.market,
        options.protocol,
        options.train,
        run=job.run,
        unstructured=job.variant == "RandomMDP",
    )
    # A run's controls start from the weights of its main network, which pairs them with it.
    torch.manual_seed(generator(options.protocol.seed, Stream.WEIGHTS, job.run).integers(2**63))
    learner = Learner(options.train, cross_entropy=job.variant == "CrossEntropy")
    with wandb_run(options.logging, job.folder, resolved(options, with_free=False)) as wandb:
        fit(
            learner,
            examples.batch,
            schedule=Schedule(steps=options.train.steps, check_every=_CHECKPOINT_EVERY),
            cluster=launch(Hardware(accelerator="cpu")),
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
