"""Score one arm: everything that can be said of it without looking at the other arms."""

import re
from dataclasses import dataclass

import numpy as np
import polars as pl

from softtape.audit import behaviour, guards, scores
from softtape.audit.decisions import Arm, Ledger
from softtape.audit.estimates import Estimate, Totals, estimate, percentile_estimate, resample
from softtape.audit.results import Alignment, Audit, Dropped, Evidence, Flow, Frictions, Mirror
from softtape.audit.scores import SCORES, DayScores
from softtape.audit.verdict import Case

_CHINESE_CALENDARS = {"XSHG", "XSHE", "SSE", "SZSE"}
_CHINESE_SYMBOL = re.compile(r"\d{6}\.(SH|SS|SZ|BJ|XSHG|XSHE)|(SH|SZ|BJ)\.?\d{6}", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True, eq=False)
class ScoredArm:
    arm: Arm
    audit: Audit
    case: Case
    days: pl.DataFrame
    """A row for each played stock-day: its symbol, date, usual exposure and scores."""
    shuffle_spreads: dict[str, float | None]
    """How widely each shuffle's timing varies about zero from one seed to another."""


def score_arm(arm: Arm, *, seed: int, draws: int) -> ScoredArm:
    """Estimate an arm's scores. The verdict is left for `audit_arms`, which sees every arm."""
    ledger = Ledger(arm.decisions, arm.episodes)
    day = DayScores(ledger, seed)
    daily = _daily_measures(ledger, day)
    spreads = {name: day.shuffle_spread(actions) for name, actions in day.shuffles.items()}
    totals = {name: ledger.by_date(values) for name, values in daily.items()}
    totals["correlation"] = behaviour.cross_sectional_correlations(ledger)
    mirrored, replays = _mirrored_totals(arm, ledger.dates)
    totals |= mirrored
    means = resample(list(totals.values()), seed=seed, draws=draws)
    if arm.illustration:  # An interval from so few dates would only mislead.
        means = np.full_like(means, np.nan)
    resampled = dict(zip(totals, means, strict=True))
    found = {name: percentile_estimate(t.mean, resampled[name], t.n) for name, t in totals.items()}

    conduct = behaviour.describe(ledger, found["correlation"])
    with_dropped = guards.with_dropped_days(arm)
    case = guards.build_case(arm, day, with_dropped)
    locked = ledger.column("locked")
    audit = Audit(
        verdict="too few dates",
        withheld=None,
        guards={},
        episodes=arm.episodes,
        fill=arm.fill,
        **Audit.keywords({name: found[name] for name in SCORES}),
        complement=_negated(found["timing"]),
        mirror=_mirror(found, resampled, replays) if mirrored else None,
        evidence=Evidence(
            p_value=None,
            adjusted_p_value=None,
            arms=0,
            detectable_bps=None,
            strict_baseline=scores.strict_baseline(ledger),
        ),
        flow=_flow(ledger, day),
        behaviour=conduct,
        frictions=Frictions(
            predictive_delayed=found.get("delayed", Estimate(None)),
            break_even_bps=_break_even(found[day.deciding[0]].mean, conduct.position_changes),
            locked_intervals=None if locked is None else int(np.nansum(locked)),
        ),
        alignment=Alignment(
            correlation=guards.own_row_correlation(ledger),
            trade_correlation=guards.trade_correlation(ledger),
            suspect=case.faults.get("alignment", False),
            previous_return=found["previous_return"],
            next_return=found["next_return"],
        ),
        dropped=_dropped(day, with_dropped, seed=seed, draws=draws) if with_dropped else None,
        contributions=guards.contributions(day),
        performance=behaviour.performance(ledger, one_account=arm.one_account),
        notes=(*arm.notes, *arm.doubts, *_notes(arm, ledger, locked)),
        doubts=tuple(arm.doubts),
        reading=arm.reading,
    )
    days = pl.DataFrame(
        {"symbol": ledger.symbols, "date": ledger.dates[ledger.date_index]}
        | {"usual_exposure": day.usual_exposure, "decisions": ledger.counts}
        | {name: daily[name] for name in SCORES}
    )
    return ScoredArm(arm=arm, audit=audit, case=case, days=days, shuffle_spreads=spreads)


def _daily_measures(ledger: Ledger, day: DayScores) -> dict[str, np.ndarray]:
    unknown = np.full(len(ledger.counts), np.nan)
    daily = {
        name: score.of(day) if ledger.episodes in score.episodes else unknown
        for name, score in SCORES.items()
    }
    before, after = ledger.neighbouring_returns
    others = {"previous_return": before, "next_return": after}
    if (delayed := ledger.column("delayed_return_bps")) is not None:
        others["delayed"] = delayed
    return daily | {name: day.weighted(day.deciding[0], other) for name, other in others.items()}


def _dropped(day: DayScores, whole: DayScores, *, seed: int, draws: int) -> Dropped:
    totals = whole.ledger.by_date(whole.weighted(whole.deciding[0]))
    return Dropped(
        stock_days=len(whole.ledger.counts) - len(day.ledger.counts),
        predictive=estimate([totals], seed=seed, draws=draws)[0],
    )


def _mirrored_totals(arm: Arm, dates: np.ndarray) -> tuple[dict[str, Totals], list[float]]:
    """Pool the replays on the arm's own dates, so that both meet the same resampled dates."""
    pooled: dict[str, Totals] = {}
    replays = []
    for table in arm.mirrored:
        ledger = Ledger(table, arm.episodes)
        day = DayScores(ledger)
        own = ledger.dates[ledger.date_index]
        shared = np.isin(own, dates)
        index = np.searchsorted(dates, own[shared])
        for name, values in (("mirror_timing", day.timing), ("mirror_predictive", day.predictive)):
            totals = Totals.of(values[shared], index, len(dates))
            pooled[name] = pooled[name] + totals if name in pooled else totals
        replays.append(ledger.by_date(day.timing).mean)
    return pooled, [timing for timing in replays if timing is not None]


def _mirror(
    found: dict[str, Estimate], resampled: dict[str, np.ndarray], replays: list[float]
) -> Mirror:
    real, mirrored = found["timing"], found["mirror_timing"]
    excess = None if real.mean is None or mirrored.mean is None else real.mean - mirrored.mean
    differences = resampled["timing"] - resampled["mirror_timing"]
    return Mirror(
        timing=mirrored,
        predictive=found["mirror_predictive"],
        excess_timing=percentile_estimate(excess, differences, real.n),
        replays=tuple(replays),
        replay_sd=float(np.std(replays, ddof=1)) if len(replays) > 1 else None,
    )


def _flow(ledger: Ledger, day: DayScores) -> Flow:
    enough = ledger.episode_counts[ledger.episode_of_day] >= scores.MINIMUM_DECISIONS
    constant = enough & np.isnan(day.timing)
    return Flow(
        dates=len(ledger.dates),
        decisions=ledger.decisions,
        failed_decisions=ledger.failed,
        decisions_without_return=ledger.without_return,
        attempted=ledger.attempted,
        played=len(ledger.counts),
        too_few_valid=int((~enough).sum()),
        always_long=int((constant & (day.exposure != 0)).sum()),
        always_flat=int((constant & (day.exposure == 0)).sum()),
        scored=int((~np.isnan(day.timing)).sum()),
    )


def _negated(estimate: Estimate) -> Estimate:
    swapped = (estimate.mean, estimate.high, estimate.low)
    mean, low, high = (None if value is None else -value for value in swapped)
    return Estimate(mean, low, high, estimate.n)


def _break_even(predictive: float | None, changes: float | None) -> float | None:
    return predictive / changes if predictive and changes and predictive > 0 else None


def _notes(arm: Arm, ledger: Ledger, locked: np.ndarray | None) -> list[str]:
    notes = []
    if arm.episodes == "day" and scores.strict_baseline(ledger) == "step":
        notes.append(
            "Symbols seldom repeat, so the strict score allows for habits at each step, "
            "but not for a liking for particular stocks."
        )
    symbols = ledger.symbols.unique()
    on_exchange = (arm.calendar or "").upper() in _CHINESE_CALENDARS
    if arm.episodes == "day" and (on_exchange or any(map(_CHINESE_SYMBOL.fullmatch, symbols))):
        notes.append(
            "Chinese shares cannot be sold on the day they are bought, so these round trips "
            "are research returns only."
        )
        if locked is not None:
            notes.append(f"{int(np.nansum(locked)):,} intervals were locked at one price.")
    return notes
