"""Audit a frame of decisions from Python."""

from collections.abc import Mapping

from softtape.audit.arms import DRAWS, audit_arms
from softtape.audit.decisions import Arm
from softtape.audit.results import Audit
from softtape.data.grid import build_panel
from softtape.data.logs.columns import LogOptions, Unit
from softtape.data.logs.reading import read_log_frame
from softtape.data.reading import BarsSource, ReadOptions, read_bars
from softtape.errors import require
from softtape.io.tables.reader import Frame


def audit_decisions(
    frame: Frame,
    *,
    columns: Mapping[str, str] | None = None,
    unit: Unit | None = None,
    bars: BarsSource | None = None,
    timezone: str | None = None,
    interval: int | None = None,
    seed: int = 0,
    draws: int = DRAWS,
) -> Audit:
    """Audit one policy's decisions, as `softtape audit` audits a file.

    Args:
        frame: A row for each decision: symbol, date, step, action and return_bps. A timestamp
            can stand for the date and the step.
        columns: The frame's own names, such as `{"action": "side", "return": "ret"}`.
        unit: The unit of the returns. Needed unless their column is named return_bps.
        bars: Minute bars from which timestamped decisions take their returns: a path, a
            frame or `Bars`.
        timezone: The zone of times that carry none. By default, the exchange's.
        interval: With `bars`, the most minutes that a decision holds.
        seed: Seeds the resampling and the shuffles.
        draws: How many times the dates are resampled.

    Example:
        >>> audit = audit_decisions(pd.read_csv("log.csv"), bars="bars.parquet")
        >>> audit.verdict, audit.predictive.mean
    """
    options = LogOptions(columns=dict(columns or {}), unit=unit, interval=interval)
    reading = ReadOptions(timezone=timezone)
    panel = None if bars is None else build_panel(read_bars(bars, reading))
    logged = read_log_frame(frame, options, reading, panel)
    require(
        len(logged) == 1,
        f"The frame holds {len(logged)} arms. Pass one at a time, or save it and run "
        "`softtape audit`, which compares them.",
    )
    calendar = None if panel is None else panel.calendar
    arm = Arm(logged[0].label or "frame", logged[0].decisions, foreign=True, calendar=calendar)
    return audit_arms([arm], seed=seed, draws=draws).audits[arm.name]
