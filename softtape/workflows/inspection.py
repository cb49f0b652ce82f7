"""What the model was given, and what it answered, for one stored decision."""

import datetime
from pathlib import Path

from softtape.agent.trace import DecisionTrace, read_trace
from softtape.data.grid import EVERY_DAY, build_panel
from softtape.data.read_options import ReadOptions
from softtape.data.reading import read_bars
from softtape.errors import require
from softtape.io.files import write_bytes
from softtape.settings import Settings, setting
from softtape.workflows import workflow
from softtape.workflows.experiments.stored import find_arm


class InspectSettings(Settings):
    arm: Path = setting(positional=True)
    """The folder that `softtape eval` left, or arms/NAME in the folder of a study or sweep. A
    study's own folder stands for its channel."""
    seed: int | None = None
    """In a study of several seeds, the one to show. By default it is the first."""
    symbol: str | None = None
    """The decision's stock. By default it is the first."""
    date: datetime.date | None = None
    """The decision's date. By default it is the first."""
    step: int | None = None
    """The decision's step, from 0. By default it is one late in the day."""
    chart: Path | None = None
    """Write the chart that the model saw to this PNG file. It needs --bars."""
    bars: str | None = None
    """The bars that the run played. Pass them through `softtape ingest` if they needed flags."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.chart is None or self.bars, "--chart needs --bars, the bars that were played.")


@workflow(InspectSettings)
def inspect_decision(settings: InspectSettings) -> DecisionTrace:
    """Find one decision of an arm, and write its chart if that is asked for."""
    folder = find_arm(settings.arm, settings.seed, settings.date)
    trace = read_trace(folder, symbol=settings.symbol, day=settings.date, step=settings.step)
    if (chart := settings.chart) is not None:
        require(trace.has_chart, "The model was shown no chart in this arm.")
        bars = read_bars(str(settings.bars), ReadOptions(calendar=trace.header["calendar"]))
        write_chart(chart, trace.chart_png(build_panel(bars, EVERY_DAY)))
    return trace


def write_chart(path: Path, png: bytes) -> None:
    require(
        not path.exists() or path.read_bytes() == png,
        f"{path} exists, and holds something else. Choose another --chart.",
    )
    write_bytes(path, png)
