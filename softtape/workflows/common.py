"""The groups of settings that several workflows share, and their words for the bars."""

import re
from pathlib import Path
from typing import Any

from softtape import progress
from softtape.audit.arms import DRAWS, MINIMUM_DRAWS
from softtape.audit.scores import ScoreChoice
from softtape.audit.verdict import MINIMUM_DATES
from softtape.data.bars import Bars, StoredBars
from softtape.data.grid import GridSettings, build_panel, with_dropped
from softtape.data.panel import Panel
from softtape.data.read_options import ReadOptions
from softtape.data.reading import BarsSource, open_bars
from softtape.data.splits import SplitSettings
from softtape.errors import require
from softtape.runtime import Hardware, Runtime
from softtape.settings import Parsed, Settings, require_at_least, setting, values_of
from softtape.workflows import plain_file_errors


class RunSettings(Settings):
    out: Parsed[Path | None, str] = setting(None, resume_safe=True, required_flag=True)
    """The folder for the results. A run that was stopped resumes there. In Python it is optional,
    and without it nothing is kept on disk."""
    seed: int = 0
    """The seed of every random draw."""
    split: Parsed[SplitSettings, dict] = setting(factory=SplitSettings)
    """How the dates are cut into training, validation and test dates."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(0, self, "seed")

    def runtime(self) -> Runtime:
        """Build the runtime. The command's settings must also have the `Hardware` group."""
        runtime = Runtime(self.part(Hardware), announces=True)
        require(self.out or runtime.size == 1, "Several processes need an `out` folder to share.")
        require(
            self.out or getattr(self, "wandb", None) != "offline",
            "Offline wandb logs need an `out` folder.",
        )
        return runtime


class AuditingSettings(Settings):
    """What every workflow that audits takes."""

    score: ScoreChoice = "predictive"
    """The score that decides the verdict. The weighted score uses the probability of long, and
    gives calm moments more weight. Choose before the run: the choice is recorded, and is final."""
    cost_bps: float | None = setting(None, amendable=True)
    """The cost of changing a position by one unit, in bps, for returns net of costs."""
    draws: int = DRAWS
    """How many times the dates are resampled for the intervals."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(0, self, "cost_bps")
        require_at_least(MINIMUM_DRAWS, self, "draws")

    def auditing(self) -> dict[str, Any]:
        """These settings, as keywords of `audit_arms`."""
        return values_of(self.part(AuditingSettings))


class PanelSettings(ReadOptions):
    grid: Parsed[GridSettings, dict] = setting(factory=GridSettings)
    """Which stock-days are used."""

    @plain_file_errors()
    def open_panel(self, source: BarsSource) -> Panel:
        return self.lay_out(open_bars(source, self.part(ReadOptions)))

    def lay_out(self, bars: Bars | StoredBars) -> Panel:
        panel = with_dropped(build_panel(bars, self.grid), bars)
        progress.remark(describe_panel(panel))
        return panel


class BarsSettings(PanelSettings, kw_only=False):
    bars: BarsSource = setting(flag=str, fingerprinted=True)
    """Minute bars: a file, folder, glob, archive or URL. In Python, they may also be a pandas or
    polars frame, or what `read_bars` or `simulate` returned."""


def describe_panel(panel: Panel) -> str:
    """Describe the bars, never as real: simulated bars lose their mark when they are exported."""
    kind = "Bars" if panel.simulation is None else "Simulated bars"
    left_out = ", ".join(f"{count:,} {why}" for why, count in panel.left_out.items() if count)
    return f"{kind}: {panel.describe()}." + (f" Left out: {left_out}." if left_out else "")


def require_arm_name(name: str) -> None:
    require(
        re.fullmatch(r"[a-z0-9][a-z0-9_.-]{0,59}", name),
        f"An arm's name becomes a folder's name, so use a-z, 0-9, '_', '-' and '.', not '{name}'.",
    )


def describe_sample(sample: Panel, days: Panel) -> str:
    """Say which stock-days are played, and return that sentence. Say too if they are too few."""
    sentence = f"Played: {sample.describe()}."
    if len(sample) < len(days):
        sentence += f" They are a seeded sample of {len(days):,}, spread evenly over the dates."
    progress.remark(sentence)
    if (dates := len(set(sample.dates))) < MINIMUM_DATES:
        progress.remark(
            f"This run cannot reach a verdict, which needs {MINIMUM_DATES} dates. It plays only "
            f"{dates}, and will still give its scores. For more dates, bring more bars, raise "
            "--limit, or lower --split.train.",
            style="yellow",
        )
    return sentence
