"""Options that several commands share, and the machine that they run on."""

import gc
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from softtape import progress
from softtape.agent.resumable import Shard
from softtape.data.grid import GridSettings, build_panel
from softtape.data.panel import Panel
from softtape.data.reading import ReadOptions, read_bars
from softtape.data.splits import SplitSettings
from softtape.llm.settings import ModelSettings
from softtape.settings import flat, option, require_at_least
from softtape.training.settings import Hardware

if TYPE_CHECKING:
    from softtape.llm.local.frozen import FrozenModel
    from softtape.training.cluster import Cluster


@dataclass(kw_only=True)
class RunOptions:
    out: Path = option(free=True)
    """The folder for the results. The same command on the same folder resumes."""
    seed: int = 0
    """Sets every random draw."""
    split: SplitSettings = field(default_factory=SplitSettings)
    hardware: Hardware = flat(Hardware)

    def __post_init__(self) -> None:
        require_at_least(0, self, "seed")


@dataclass(kw_only=True)
class GridOptions(RunOptions):
    # How bars are read may change on resuming, because what comes of it is fingerprinted.
    reading: ReadOptions = flat(ReadOptions, free=True)
    grid: GridSettings = field(default_factory=GridSettings)

    def open_panel(self, bars: str) -> Panel:
        panel = build_panel(read_bars(bars, self.reading), self.grid)
        progress.remark(describe_panel(panel))
        return panel


@dataclass(kw_only=True)
class BarsOptions(GridOptions):
    bars: str = option(free=True)
    """Minute bars: a file, folder, glob or archive that `softtape ingest` reads."""


def describe_panel(panel: Panel) -> str:
    kind = "Real" if panel.simulation is None else "Simulated"
    left_out = ", ".join(f"{count:,} {why}" for why, count in panel.left_out.items() if count)
    return f"{kind} bars: {describe_days(panel)}." + (f" Left out: {left_out}." if left_out else "")


def describe_days(panel: Panel) -> str:
    dates = len(set(panel.dates.tolist()))
    return f"{len(panel):,} stock-days on {dates:,} dates, {panel.dates[0]} to {panel.dates[-1]}"


class Machine:
    """Starts processes and loads models only when asked, so that a rule never imports torch."""

    def __init__(self, hardware: Hardware) -> None:
        self._hardware = hardware
        self._model: FrozenModel | None = None
        self._names: list[ModelSettings] = []  # as the user and as a channel ask for it

    @cached_property
    def cluster(self) -> "Cluster":
        from softtape.training.cluster import launch

        return launch(self._hardware)

    @property
    def shard(self) -> Shard:
        return Shard() if self._hardware.processes == 1 else self.cluster

    def model(self, settings: ModelSettings, *, to_alter: bool = False) -> "FrozenModel":
        """Only the last model is kept, and one that peft is `to_alter` is not handed out again."""
        from softtape.llm.local.loading import load_model

        if settings not in self._names:
            self._names, self._model = [], None
            gc.collect()
            self._model = load_model(settings, device=self.cluster.device, dtype=self.cluster.dtype)
            self._names = [settings, self._model.identity.settings]
        model = self._model
        assert model is not None
        if to_alter:
            self._names, self._model = [], None
        return model
