"""`softtape dealer`: train PolicyAttention, swap its parts for exact ones, and report the costs."""

from functools import partial
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import polars as pl

from softtape.curves import Logging, check_wandb
from softtape.dealer import api, tables
from softtape.dealer.processes import do_all, usable_cores
from softtape.dealer.results import summarise
from softtape.dealer.settings import DealerMarket, Protocol, Training
from softtape.dealer.testbed import Testbed
from softtape.io.formats import read_document
from softtape.io.run_folder import RunFolder
from softtape.report.blocks import Block
from softtape.settings import as_json, require_at_least, setting
from softtape.workflows import workflow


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


@workflow(DealerSettings)
def dealer_study(settings: DealerSettings) -> DealerResults:
    """Train the networks, swap their parts for exact ones, and write the report."""
    from softtape.dealer.jobs import SCORES, jobs_of, read_scores, train_and_play

    check_wandb(settings)
    testbed = Testbed(settings.market, settings.part(Protocol))
    with RunFolder(settings) as run:
        if run.is_of_an_earlier_release:  # It is finished, or it would have been refused.
            stored = read_document(settings.out / "results.json", "dealer")
            return DealerResults(stored, settings.out / "report.html")
        run.claim()
        jobs = jobs_of(settings)
        do_all(
            partial(train_and_play, settings, testbed),
            [job for job in jobs if not (job.folder / SCORES).exists()],
            workers=settings.workers or min(usable_cores(), 8),
            description="Networks",
        )
        parts, steps = zip(*map(read_scores, jobs), strict=True)
        scores = pl.concat(parts)
        results = summarise(testbed, scores, steps[: settings.runs])
        results["parts"] = {"actor": "PolicyAttention", "critic": "PolicyAttention"}
        results["training"] = as_json(settings.train)
        return DealerResults(results, api.publish(results, scores, settings.out))
