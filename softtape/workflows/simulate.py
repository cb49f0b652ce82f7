"""`softtape simulate`: minute bars of a market whose truth is known."""

from dataclasses import dataclass
from pathlib import Path

from softtape import progress
from softtape.data.bars import open_stored, write_bars
from softtape.data.simulator import Simulation, simulate
from softtape.errors import require
from softtape.settings import flat, require_at_least


@dataclass(kw_only=True)
class Options:
    out: Path
    """The Parquet file to write."""
    simulation: Simulation = flat(Simulation)
    seed: int = 0
    """Sets every random draw."""

    def __post_init__(self) -> None:
        require_at_least(0, self, "seed")


def run(options: Options) -> None:
    bars = simulate(options.simulation, seed=options.seed)
    if options.out.exists():
        stored = open_stored(options.out) if options.out.is_file() else None
        require(
            stored is not None and stored.simulation == bars.simulation,
            f"{options.out} exists, and holds something else. Choose another --out.",
        )
    else:
        write_bars(options.out, bars)
    progress.show(f"{options.out}: {len(bars.frame):,} simulated minute bars.")
