"""Audit a frame of decisions from Python."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Literal

from softtape.audit.arms import DRAWS, audit_arms
from softtape.audit.results import Audit
from softtape.audit.scores import ScoreChoice
from softtape.data.logs.files import log_of
from softtape.data.logs.options import Episodes, Fill, LogOptions, Sell, Sizing, Unit
from softtape.data.reading import BarsSource, ReadOptions
from softtape.errors import require
from softtape.flags import overridden
from softtape.io.tables.reader import Frame, frame_table
from softtape.io.tables.times import DateOrder
from softtape.workflows import plain_file_errors
from softtape.workflows.common import AuditingSettings
from softtape.workflows.logs import arms_of, open_market


@plain_file_errors()
def audit_decisions(
    frame: Frame,
    *,
    columns: Mapping[str, str] | None = None,
    unit: Unit | None = None,
    positions: Sizing | None = None,
    sell: Sell | None = None,
    episodes: Episodes | None = None,
    bars: BarsSource | None = None,
    fill: Fill | None = None,
    absent: Literal["flat", "held"] | None = None,
    jumps: Literal["splits", "real"] | None = None,
    dividends: Literal["add", "included"] | None = None,
    exit: Literal["last_price", "zero"] | None = None,
    calendar: str | None = None,
    symbol: str | None = None,
    timezone: str | None = None,
    stamp: Literal["start", "end"] | None = None,
    date_order: DateOrder | None = None,
    interval: int | None = None,
    seed: int = 0,
    draws: int = DRAWS,
    score: ScoreChoice = "predictive",
    cost_bps: float | None = None,
) -> Audit:
    """Audit one policy's decisions, as `softtape audit` audits a file.

    Args:
        frame: A row for each decision: symbol, date, step, action and return_bps. A timestamp
            can stand for the date and the step, and a daily log needs no step. A price, or
            `bars`, can stand for the return.
        columns: The frame's own names, such as `{"action": "side", "return": "ret"}`.
        unit: The unit of the returns. Needed unless their column is named return_bps.
        positions: Whether a position is an exposure, a weight in one account, shares, their
            value in money, or a signed trade.
        sell: Whether a sale goes flat, goes short, or removes one unit.
        episodes: Whether each stock-day stands alone ("day"), or positions carry over ("run").
        bars: Minute, hourly or daily bars from which the decisions take their returns: a path,
            a frame or `Bars`.
        fill: The price at which a decision trades: the close or open of its bar, or of the next.
            By default it is the first price at or after its instant.
        absent: Whether a stock that has no row is "flat", or is still "held".
        jumps: Whether price jumps that look like splits are "splits", or are "real".
        dividends: Whether to "add" a column of dividends to the closes, or they are "included".
        exit: The price at which a stock is sold if its prices end while it is held.
        calendar: The exchange's calendar, whose sessions give timestamps their trading dates.
        symbol: The symbol, if the frame is of one stock and does not name it.
        timezone: The zone of times that carry none. By default, the exchange's.
        stamp: Whether a bar's time is its start or its end. By default it is inferred.
        date_order: The order of day, month and year in dates such as 01/02/2024.
        interval: With minute `bars`, the most minutes that a decision holds.
        seed: Seeds the resampling and the shuffles.
        draws: How many times the dates are resampled.
        score: The score that decides the verdict: "predictive" or "weighted".
        cost_bps: The cost of changing a position by one unit, for returns net of costs.

    Example:
        >>> audit = audit_decisions(pd.read_csv("log.csv"), bars="bars.parquet")
        >>> audit.verdict, audit.predictive.mean
    """
    require(
        isinstance(frame, Frame),
        f"The decisions must be a pandas or polars DataFrame, not a {type(frame).__name__}.",
    )
    settings = overridden(
        AuditingSettings(), {"score": score, "cost_bps": cost_bps, "draws": draws}
    )
    options = LogOptions(
        columns=dict(columns or {}),
        unit=unit,
        positions=positions,
        sell=sell,
        fill=fill,
        absent=absent,
        jumps=jumps,
        dividends=dividends,
        exit=exit,
        episodes=episodes,
        interval=interval,
    )
    reading = ReadOptions(
        timezone=timezone, calendar=calendar, symbol=symbol, stamp=stamp, date_order=date_order
    )
    market = None if bars is None else open_market(bars, reading, None)
    log = log_of(frame_table(frame, "The frame"), options, reading)
    arms = arms_of(log, market)
    require(
        len(arms) == 1,
        f"The frame holds {len(arms)} arms. Pass one at a time, or save it and run "
        "`softtape audit`, which compares them.",
    )
    arm = replace(arms[0], name=arms[0].name or "frame")
    return audit_arms([arm], seed=seed, **settings.auditing()).audits[arm.name]
