"""`softtape inspect`: what the model was given, and what it answered, for one decision."""

import datetime
from dataclasses import dataclass
from pathlib import Path

from softtape import progress
from softtape.agent.trace import read_trace
from softtape.data.grid import GridSettings, build_panel
from softtape.data.reading import ReadOptions, read_bars
from softtape.errors import require
from softtape.io.files import write_bytes
from softtape.report.blocks import printable
from softtape.settings import option

_EVERY_DAY = GridSettings(min_share=0, keep_early_closes=True, keep_suspensions=True)


@dataclass(kw_only=True)
class Options:
    arm: Path = option(positional=True)
    """The folder that `softtape eval` left, or an arms/NAME folder of a study or sweep."""
    symbol: str | None = None
    """The decision's stock. Unset: the first."""
    date: datetime.date | None = None
    """The decision's date. Unset: the first."""
    step: int | None = None
    """The decision's step, from 0. Unset: one late in the day."""
    chart: Path | None = None
    """Write the chart that the model saw to this PNG file. It needs --bars."""
    bars: str | None = None
    """The bars that the run played; pass them through `softtape ingest` if they needed flags."""

    def __post_init__(self) -> None:
        require(self.chart is None or self.bars, "--chart needs --bars, the bars that were played.")


def run(options: Options) -> None:
    seen = read_trace(options.arm, symbol=options.symbol, day=options.date, step=options.step)
    parts = {"Decision": seen.title}
    if "note_prompt" in seen.record:
        parts |= {"Asked for a note": seen.prompt("note_prompt"), "Note": seen.record["note"] or ""}
    parts |= {"Prompt": seen.prompt(), "Soft tokens": "\n".join(seen.token_words())}
    parts["Answer"] = seen.answer()
    if options.chart is not None:
        require(seen.has_chart, "The model was shown no chart in this arm.")
        bars = read_bars(str(options.bars), ReadOptions(calendar=seen.header["calendar"]))
        png = seen.chart_png(build_panel(bars, _EVERY_DAY))
        require(
            not options.chart.exists() or options.chart.read_bytes() == png,
            f"{options.chart} exists, and holds something else. Choose another --chart.",
        )
        write_bytes(options.chart, png)
        parts["Chart"] = str(options.chart)
    elif seen.has_chart:
        parts["Chart"] = "Add --chart FILE.png and --bars to see it."
    progress.show(
        printable("\n\n".join(f"# {title}\n{text}" for title, text in parts.items() if text))
    )
