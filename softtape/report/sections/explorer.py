"""The stock-days that the explorer offers: a sample, so that a page stays small on any table."""

from typing import Any

import numpy as np
import polars as pl

from softtape.audit.arms import Findings
from softtape.audit.scoring import ScoredArm
from softtape.report.blocks import Explorer

_STOCK_DAYS = 40
_DECISIONS = 12_000  # on the whole page
_NOTE_LENGTH = 280
_SHOWN = ("step", "action", "return_bps", "p_long", "failure", "note")


def explorer(findings: Findings) -> Explorer:
    """Offer the arms whose stock-days stand alone, and whose positions are long or flat."""
    played = [
        scored
        for scored in findings.scored.values()
        if scored.own_days.height
        and scored.arm.episodes == "day"
        and scored.arm.decisions["action"].cast(pl.Float64).drop_nulls().is_in([0.0, 1.0]).all()
    ]
    return Explorer(
        [
            {"name": scored.arm.name, "days": _stock_days(scored, _DECISIONS // len(played))}
            for scored in played
        ]
    )


def _stock_days(scored: ScoredArm, decisions: int) -> list[dict[str, Any]]:
    chosen = _chosen(scored.own_days, decisions)
    table = scored.arm.decisions
    shown = [name for name in _SHOWN if name in table.columns]
    # Dates are cheaper to match than symbols, and thin a large table first.
    nearby = table.filter(pl.col("date").is_in(chosen["date"].implode()))
    rows = nearby.select(pl.col("symbol").cast(pl.String), "date", *map(_compact, shown))
    rows = rows.join(chosen, on=["symbol", "date"], how="semi").sort("step")
    by_day = rows.partition_by("symbol", "date", as_dict=True, include_key=False)
    return [
        {"symbol": symbol, "date": str(date), "usual_exposure": usual, "remark": remark}
        | {c.name: c.to_list() for c in by_day[symbol, date] if c.null_count() < len(c)}
        for symbol, date, usual, remark in chosen.iter_rows()
    ]


def _chosen(days: pl.DataFrame, decisions: int) -> pl.DataFrame:
    count = int(np.clip(decisions // days["decisions"].to_numpy().mean(), 3, _STOCK_DAYS))
    spread = np.linspace(0, days.height - 1, count).round().astype(int)
    remarks = dict.fromkeys(spread.tolist(), "")
    timing = days["timing"].to_numpy()
    if np.isfinite(timing).sum() > 2:
        # The explorer opens on this one: a scored stock-day, and not one picked for its drama.
        remarks[int(np.nanargmin(np.abs(timing - np.nanmedian(timing))))] = "median timing"
        remarks[int(np.nanargmin(timing))] = "worst timing"
        remarks[int(np.nanargmax(timing))] = "best timing"
    rows = sorted(remarks)
    return days[rows].select(
        "symbol",
        "date",
        pl.col("usual_exposure").fill_nan(None),
        pl.Series("remark", [remarks[row] for row in rows]),
    )


def _compact(name: str) -> pl.Expr:
    column = pl.col(name)
    if name in ("failure", "note"):
        text = column.cast(pl.String)
        cut = text.str.slice(0, _NOTE_LENGTH) + "…"
        return pl.when(text.str.len_chars() > _NOTE_LENGTH).then(cut).otherwise(text)
    if name in ("step", "action"):
        return column.cast(pl.Int64, strict=False)
    number = column.cast(pl.Float64)
    return pl.when(number.is_finite()).then(number.round(3))
