"""Score one arm: everything that can be said of it without looking at the other arms."""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from softtape.audit import account, behaviour, guards, scores
from softtape.audit.breakdowns import breakdowns
from softtape.audit.decisions import Arm, Ledger
from softtape.audit.estimates import Estimate, Totals, estimate, percentile_estimate, resample
from softtape.audit.plays import Play, Pool
from softtape.audit.results import Alignment, Audit, Dropped, Evidence, Flow, Frictions, Mirror
from softtape.audit.scores import DECIDING, SCORES
from softtape.audit.verdict import Case
from softtape.notes import Note

_CHINESE_CALENDARS = {"XSHG", "XSHE", "SSE", "SZSE"}
_CHINESE_SYMBOL = re.compile(r"\d{6}\.(SH|SS|SZ|BJ|XSHG|XSHE)|(SH|SZ|BJ)\.?\d{6}", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True, eq=False)
class ScoredArm:
    arm: Arm
    """The arm. If it was pooled, its decisions are the first seed's, with the folds joined."""
    audit: Audit
    case: Case
    days: pl.DataFrame
    """A row for each played stock-day: its symbol, date, behaviour and main scores."""
    own_days: pl.DataFrame
    """The same for the decisions in `arm` alone, where `days` averages the seeds."""
    by_seed: Mapping[int, np.ndarray]
    """Each seed's deciding score on the rows of `days`, if every seed played every fold."""
    shuffle_spreads: dict[str, float | None]
    """How widely each shuffle's timing varies about zero from one shuffle to another."""


def score_arm(
    plays: Sequence[Play], *, seed: int, draws: int, cost_bps: float | None = None
) -> ScoredArm:
    """Estimate an arm's scores. The verdict is left for `audit_arms`, which sees every arm."""
    pool, deciding = Pool(plays), plays[0].day.deciding[0]
    own = [play for play in plays if play.arm.seed == plays[0].arm.seed]
    arm = _joined(own, plays)
    mirrored, replays = _mirrored_totals(pool)
    totals = {name: pool.score(name) for name in SCORES} | mirrored
    totals["previous_return"] = pool.score(deciding, lambda at: at.neighbouring_returns[0])
    totals["next_return"] = pool.score(deciding, lambda at: at.neighbouring_returns[1])
    totals["delayed"] = pool.score(deciding, guards.delayed_returns)
    totals["correlation"] = pool.by_date(behaviour.cross_sectional_correlations)
    means = resample(list(totals.values()), seed=seed, draws=draws)
    if arm.illustration:  # An interval from so few dates would only mislead.
        means = np.full_like(means, np.nan)
    resampled = dict(zip(totals, means, strict=True))
    found = {name: percentile_estimate(t.mean, resampled[name], t.n) for name, t in totals.items()}

    conduct, case = behaviour.describe(pool, found["correlation"]), guards.build_case(pool)
    locked = _locked_intervals(pool)
    audit = Audit(
        verdict="too few dates",
        withheld=None,
        guards={},
        illustration=arm.illustration,
        episodes=arm.episodes,
        fill=arm.fill,
        how_read=tuple(arm.how_read),
        **Audit.keywords({name: found[name] for name in SCORES}),
        complement=_negated(found["timing"]),
        mirror=_mirror(found, resampled, replays) if mirrored else None,
        evidence=Evidence(
            score=plays[0].day.score,
            p_value=None,
            adjusted_p_value=None,
            arms=0,
            detectable_bps=None,
            strict_baseline="step" if _has_step_baseline(pool) else "symbol and step",
        ),
        method=None,
        flow=_flow(pool),
        behaviour=conduct,
        frictions=Frictions(
            predictive_delayed=found["delayed"],
            # Costs are paid on the positions as they were taken, whatever score decides.
            break_even_bps=_break_even(
                found[DECIDING[arm.episodes][0]].mean, conduct.position_changes
            ),
            locked_intervals=locked,
        ),
        alignment=Alignment(
            correlation=_mean(map(guards.own_row_correlation, pool.ledgers)),
            trade_correlation=_mean(map(guards.trade_correlation, pool.ledgers)),
            suspect=case.faults.get("alignment", False),
            previous_return=found["previous_return"],
            next_return=found["next_return"],
        ),
        dropped=_dropped(pool, seed=seed, draws=draws),
        contributions=guards.contributions(pool),
        performance=account.performance(pool),
        costs=None
        if cost_bps is None or arm.illustration
        else account.costs(pool, cost_bps, seed=seed, draws=draws),
        breakdowns=() if arm.illustration else breakdowns(pool),
        coded_notes=(*arm.notes, *(Note("remark", text) for text in _remarks(arm, pool, locked))),
        reading=arm.reading,
    )
    days = _days(pool)
    by_seed = dict(zip(pool.seeds, pool.by_seed(lambda day: day.of(deciding)), strict=True))
    return ScoredArm(
        arm=arm,
        audit=audit,
        case=case,
        days=days,
        own_days=days if len(own) == len(plays) else _days(Pool(own)),
        by_seed=by_seed if pool.has_every_seed_in_every_fold else {},
        shuffle_spreads={name: _shuffle_spread(pool, name) for name in plays[0].day.shuffles},
    )


def _joined(own: Sequence[Play], plays: Sequence[Play]) -> Arm:
    """Return one arm with the decisions of `own`, and the notes of all the plays."""
    if len(plays) == 1:
        return plays[0].arm
    return replace(
        own[0].arm,
        decisions=pl.concat([play.arm.decisions for play in own], how="diagonal_relaxed"),
        mirrored=(),
        dropped=None,
        notes=tuple(dict.fromkeys(note for play in plays for note in play.arm.notes)),
    )


def _days(pool: Pool) -> pl.DataFrame:
    # Differences and figures use only the headline scores. Leaving out the others saves memory.
    names = [name for name, score in SCORES.items() if score.definition]
    measures = {name: (lambda day, name=name: day.of(name)) for name in names}
    return pl.DataFrame(
        {"symbol": pool.names.gather(pool.symbol_index), "date": pool.dates[pool.date_index]}
        | {"usual_exposure": pool.mean(lambda day: day.usual_exposure)}
        | {"decisions": np.ceil(pool.mean(lambda day: day.ledger.counts)).astype(np.int64)}
        | {"position_changes": pool.mean(lambda day: day.ledger.by_day(np.abs(day.ledger.trades)))}
        | {name: pool.mean(measure) for name, measure in measures.items()}
    )


def _shuffle_spread(pool: Pool, name: str) -> float | None:
    """Return how much one seed's timing varies over shuffles. A mean of seeds varies no more."""
    days = [play.day for play in pool.plays]
    scored = sum(np.count_nonzero(~np.isnan(day.of(name))) for day in days)
    variance = sum(day.shuffle_variance(day.shuffles[name]) for day in days)
    return math.sqrt(variance * len(pool.seeds)) / int(scored) if scored else None


def _dropped(pool: Pool, *, seed: int, draws: int) -> Dropped | None:
    if (whole := pool.with_dropped) is None:
        return None
    (found,) = estimate([whole.score(whole.deciding[0])], seed=seed, draws=draws)
    return Dropped(stock_days=len(whole) - len(pool), predictive=found)


def _mirrored_totals(pool: Pool) -> tuple[dict[str, Totals], list[float]]:
    """Add up the replays on the arm's own dates, so that both meet the same resampled dates."""
    pooled: dict[str, Totals] = {}
    replays = []
    for number in range(max(len(play.arm.mirrored) for play in pool.plays)):
        replayed = [play for play in pool.plays if number < len(play.arm.mirrored)]
        replay = Pool([play.on(play.arm.mirrored[number]) for play in replayed])
        own = replay.dates[replay.date_index]
        shared = np.isin(own, pool.dates)
        index = np.searchsorted(pool.dates, own[shared])
        for name, values in (
            ("mirror_timing", replay.mean(lambda day: day.timing)),
            ("mirror_predictive", replay.mean(lambda day: day.predictive)),
        ):
            totals = Totals.of(values[shared], index, len(pool.dates))
            pooled[name] = pooled[name] + totals if name in pooled else totals
        replays.append(replay.score("timing").mean)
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


def _flow(pool: Pool) -> Flow:
    """Count each stock-day once. It is scored if any seed's play of it is."""
    longest = pool.by_seed(lambda day: day.ledger.episode_counts[day.ledger.episode_of_day])
    enough = (longest >= scores.MINIMUM_DECISIONS).any(axis=0)
    scored = ~np.isnan(pool.mean(lambda day: day.timing))
    holds = pool.mean(lambda day: np.abs(day.exposure)) > 0
    return Flow(
        dates=len(pool.dates),
        decisions=_count(pool, lambda ledger: ledger.decisions),
        failed_decisions=_count(pool, lambda ledger: ledger.failed),
        decisions_without_return=_count(pool, lambda ledger: ledger.without_return),
        attempted=max(_count(pool, lambda ledger: ledger.attempted), len(pool)),
        played=len(pool),
        too_few_valid=int((~enough).sum()),
        always_long=int((enough & ~scored & holds).sum()),
        always_flat=int((enough & ~scored & ~holds).sum()),
        scored=int(scored.sum()),
    )


def _count(pool: Pool, count: Callable[[Ledger], float]) -> int:
    """Average a count over the seeds, rounding up so that one failure shows, and add the folds."""
    folds: dict[int, list[float]] = {}
    for play in pool.plays:
        folds.setdefault(play.arm.fold, []).append(count(play.day.ledger))
    return sum(math.ceil(sum(counts) / len(counts)) for counts in folds.values())


def _locked_intervals(pool: Pool) -> int | None:
    locked = {ledger: ledger.column("locked") for ledger in pool.ledgers}
    known = {ledger: np.nansum(marks) for ledger, marks in locked.items() if marks is not None}
    return _count(pool, lambda ledger: known.get(ledger, 0)) if known else None


def _has_step_baseline(pool: Pool) -> bool:
    return any(scores.strict_baseline(ledger) == "step" for ledger in pool.ledgers)


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return sum(known) / len(known) if known else None


def _negated(estimate: Estimate) -> Estimate:
    swapped = (estimate.mean, estimate.high, estimate.low)
    mean, low, high = (None if value is None else -value for value in swapped)
    return Estimate(mean, low, high, estimate.n)


def _break_even(predictive: float | None, changes: float | None) -> float | None:
    return predictive / changes if predictive and changes and predictive > 0 else None


def _remarks(arm: Arm, pool: Pool, locked: int | None) -> list[str]:
    notes = []
    if arm.episodes == "day" and _has_step_baseline(pool):
        notes.append(
            "Symbols seldom repeat, so the strict score removes habits of the time of day, but not "
            "a liking for particular stocks."
        )
    on_exchange = (arm.calendar or "").upper() in _CHINESE_CALENDARS
    if arm.episodes == "day" and (on_exchange or any(map(_CHINESE_SYMBOL.fullmatch, pool.names))):
        notes.append(
            "Chinese shares cannot be sold on the day they are bought, so these round trips "
            "are research returns only."
        )
        if locked is not None:
            notes.append(f"{locked:,} intervals were locked at one price.")
    return notes
