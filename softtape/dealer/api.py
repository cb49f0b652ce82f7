"""The study's audit, for an actor, a critic or a market of one's own."""

from dataclasses import fields
from pathlib import Path
from typing import Any

import polars as pl

from softtape.dealer.experiments import Run
from softtape.dealer.loop import Actor, Critic, Sampler
from softtape.dealer.results import summarise
from softtape.dealer.settings import DealerMarket, Protocol
from softtape.dealer.testbed import Testbed
from softtape.errors import require
from softtape.io.formats import write_document, write_table
from softtape.io.lock import holding


def audit_dealer(
    *,
    actor: Actor | None = None,
    critic: Critic | None = None,
    sampler: Sampler | None = None,
    market: DealerMarket | None = None,
    out: str | Path | None = None,
    **protocol: Any,
) -> dict[str, Any]:
    """Swap an actor and a critic for exact ones, and return what results.json would hold.

    Policies and values are NumPy arrays of (market, state, action). A part left out stays exact.

    Args:
        actor: `actor(log_policy, q, step_size)` returns the next policy.
        critic: `critic(experience)`, given a `DealerExperience`, returns the next q.
        sampler: `sampler(rng, shape)` returns two arrays of numbers from 0 to 1, which draw the
            successors and the actions that `critic` sees. By default all draws are independent.
        market: The ranges from which the markets are drawn.
        out: A new folder for the results, the scores and the report.
        **protocol: Settings of `softtape dealer` by name: seed, runs, markets, rounds, step_size,
            samples, budgets, budget_families, softening and replicates.

    Example:
        >>> results = softtape.audit_dealer(actor=my_actor, runs=2)
        >>> results["loss_ratio"]["G0"]
    """
    known = [member.name for member in fields(Protocol)]
    for name in protocol:
        require(name in known, f"No setting '{name}'. Choose from: {', '.join(known)}.")
    require(sampler is None or critic is not None, "A sampler draws for a critic, so give both.")
    for role, part in (("actor", actor), ("critic", critic), ("sampler", sampler)):
        require(part is None or callable(part), f"The {role} must be a function, not {part!r}.")
    market = DealerMarket() if market is None else market
    require(isinstance(market, DealerMarket), f"market must be a DealerMarket, not {market!r}.")
    folder = None if out is None else Path(out).expanduser()
    # A function cannot be fingerprinted, so there is no telling whether a folder is this run's.
    require(
        folder is None or not folder.exists() or (folder.is_dir() and not any(folder.iterdir())),
        f"{folder} is taken. Give `out` a new or empty folder.",
    )

    testbed = Testbed(market, Protocol(**protocol))
    with holding(folder, "dealer"):
        numbers = range(testbed.protocol.runs)
        runs = [Run(testbed, number, actor, critic, sampler) for number in numbers]
        scores = pl.concat(run.experiments() for run in runs)
        results = summarise(testbed, scores, [run.effective_step() for run in runs])
        results["parts"] = {"actor": _name(actor), "critic": _name(critic)}
        if sampler is not None:
            results["parts"]["sampler"] = _name(sampler)
        if folder is not None:
            publish(results, scores, folder)
    return results


def publish(results: dict[str, Any], scores: pl.DataFrame, out: Path) -> Path:
    """Write the files of a finished audit, and return the report's path."""
    # Imported here, as an audit without a report needs no matplotlib.
    from softtape.dealer.report import page
    from softtape.report.page import write_report

    write_table(out / "scores.parquet", "dealer_scores", scores, {})
    write_document(out / "results.json", "dealer", results)
    return write_report(page(results), out)


def _name(part: object) -> str:
    return "exact" if part is None else getattr(part, "__name__", type(part).__name__)
