"""The settings that several workflows share, and what a resumed run keeps of its beginning."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from softtape import progress
from softtape.agent.prompts import shipped_template
from softtape.audit.arms import DRAWS, MINIMUM_DRAWS
from softtape.audit.scores import ScoreChoice
from softtape.data.bars import Bars
from softtape.data.grid import GridSettings, build_panel, with_dropped
from softtape.data.panel import Panel
from softtape.data.read_options import ReadOptions
from softtape.data.reading import BarsSource, read_bars
from softtape.data.splits import SplitSettings
from softtape.errors import require
from softtape.runtime import Hardware, Runtime
from softtape.settings import Parsed, Settings, require_at_least, setting, values_of
from softtape.training.settings import Logging

S = TypeVar("S", bound=Any)


class RunSettings(Hardware):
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
        runtime = Runtime(self)
        require(self.out or runtime.size == 1, "Several processes need an `out` folder to share.")
        return runtime


class AuditingSettings(Settings):
    """What every workflow that audits takes."""

    score: ScoreChoice = "predictive"
    """The score that decides the verdict. weighted uses the probability of long, and gives calm
    moments more weight. Choose it before the run: it is recorded, and cannot be changed."""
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


class TrainingSettings(Logging, RunSettings):
    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.out or self.wandb != "offline", "Offline wandb logs need an `out` folder.")


class PanelSettings(ReadOptions):
    grid: Parsed[GridSettings, dict] = setting(factory=GridSettings)
    """Which stock-days are used."""

    def open_panel(self, source: BarsSource) -> Panel:
        return self.lay_out(read_bars(source, self.part(ReadOptions)))

    def lay_out(self, bars: Bars) -> Panel:
        panel = with_dropped(build_panel(bars, self.grid), bars)
        progress.remark(describe_panel(panel))
        return panel


class BarsSettings(PanelSettings, kw_only=False):
    bars: BarsSource = setting(flag=str, fingerprinted=True)
    """Minute bars: a file, folder, glob or archive. In Python, they may also be a pandas or polars
    frame, or what `read_bars` or `simulate` returned."""


def describe_panel(panel: Panel) -> str:
    """Bars without the simulator's mark may have lost it, so they are never called real."""
    kind = "Bars" if panel.simulation is None else "Simulated bars"
    left_out = ", ".join(f"{count:,} {why}" for why, count in panel.left_out.items() if count)
    return f"{kind}: {panel.describe()}." + (f" Left out: {left_out}." if left_out else "")


def as_begun(settings: S, inputs: Mapping[str, Any]) -> S:
    """Settings whose unset model, template and chart style are those of the run's first day.

    `inputs` are the record's. The defaults may have changed since, and so may a model on the Hub.
    """
    model = inputs.get("model") or {}
    begun = {
        "model": model.get("name"),
        "revision": model.get("revision"),
        "prompt": shipped_template(inputs["prompt"]) if inputs.get("prompt") else None,
        "chart_style": inputs.get("chart_style"),
        "text_style": inputs.get("text_style"),
    }
    unset = {name: value for name, value in begun.items() if getattr(settings, name) is None}
    if model.get("random_weights"):  # An adapter's model may be a control's.
        unset["random_weights"] = True
    return replace(settings, **unset)
