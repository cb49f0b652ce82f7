"""How often the audit is wrong on simulated panels whose truth is known.

`python -m benchmarks.calibration [PANELS]` prints the tables of docs/audit.md.
"""

import sys
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
import polars as pl

from softtape.audit.arms import DRAWS
from softtape.audit.decisions import Ledger
from softtape.audit.estimates import estimate
from softtape.audit.scores import DayScores, strict_predictive
from softtape.audit.verdict import JointTest

SYMBOLS, STEPS, DAILY_VOLATILITY_BPS = 10, 24, 170
STEP_BPS = DAILY_VOLATILITY_BPS / np.sqrt(STEPS)
Played = tuple[np.ndarray, np.ndarray]  # actions and returns, each (date, symbol, step)
Scenario = Callable[[np.ndarray, np.random.Generator], Played]


def market(rng: np.random.Generator, dates: int, symbols: int, steps: int) -> np.ndarray:
    """Returns without signal: Student t(4), correlated 0.4, on calm and stormy dates."""
    shared, own = rng.standard_t(4, (dates, 1, steps)), rng.standard_t(4, (dates, symbols, steps))
    storm = rng.lognormal(-(0.35**2), 0.35, (dates, 1, 1))
    return STEP_BPS * storm * (np.sqrt(0.4) * shared + np.sqrt(0.6) * own) / np.sqrt(2)


def decisions_table(actions: np.ndarray, returns: np.ndarray) -> pl.DataFrame:
    return _keys(*returns.shape).with_columns(
        action=pl.Series(actions.ravel().astype(float), nan_to_null=True).cast(pl.Int8),
        return_bps=returns.ravel(),
    )


@cache
def _keys(dates: int, symbols: int, steps: int) -> pl.DataFrame:
    date, symbol, step = np.indices((dates, symbols, steps), dtype=np.int32).reshape(3, -1)
    names = pl.Series([f"S{number:04}" for number in range(symbols)])
    days = pl.Series(np.busday_offset("2020-01-02", np.arange(dates)))
    return pl.DataFrame({"symbol": names.gather(symbol), "date": days.gather(date), "step": step})


def above_open(returns: np.ndarray, _: np.random.Generator) -> Played:
    return np.cumsum(returns, axis=-1) - returns > 0, returns


def last_down(returns: np.ndarray, _: np.random.Generator) -> Played:
    return np.insert(returns[..., :-1] < 0, 0, False, axis=-1), returns


def coin(returns: np.ndarray, rng: np.random.Generator) -> Played:
    return rng.random(returns.shape) < 0.5, returns


def stock_picker(returns: np.ndarray, rng: np.random.Generator) -> Played:
    """Mostly long in the stocks that drift up by 24 bps a day, and mostly flat in the others."""
    side = np.where(np.arange(returns.shape[1]) % 2, 1.0, -1.0)[:, None]
    return rng.random(returns.shape) < 0.5 + 0.4 * side, returns + side


def clock_rule(returns: np.ndarray, rng: np.random.Generator) -> Played:
    """Mostly long in the last four intervals, which drift up by 6 bps each."""
    late = np.arange(returns.shape[2]) >= returns.shape[2] - 4
    return rng.random(returns.shape) < 0.1 + 0.8 * late, returns + 6.0 * late


def quits_after_a_dip(returns: np.ndarray, rng: np.random.Generator) -> Played:
    """Long in the morning. Once the day is 20 bps down, it fails until the close."""
    dipped = np.minimum.accumulate(np.cumsum(returns, axis=-1) - returns, axis=-1) < -20
    morning = np.arange(returns.shape[2]) < returns.shape[2] // 2
    return np.where(dipped, np.nan, rng.random(returns.shape) < 0.1 + 0.8 * morning), returns


def planted(score_bps: float) -> Scenario:
    """A policy that knows the sign of a small drift, worth `score_bps` a stock-day."""

    def play(returns: np.ndarray, rng: np.random.Generator) -> Played:
        actions, _ = coin(returns, rng)
        return actions, returns + (actions - 0.5) * 4 * score_bps / returns.shape[2]

    return play


class Outcome(NamedTuple):
    """Of one panel, or the mean over many."""

    predictive_covers_zero: float
    timing_excludes_zero: float
    has_verdict: float
    detectable_bps: float


def outcome(table: pl.DataFrame, seed: int) -> Outcome:
    """The audit's intervals and verdict, without the descriptions that would slow this down."""
    ledger = Ledger(table)
    day = DayScores(ledger)
    totals = [ledger.by_date(day.predictive), ledger.by_date(day.timing)]
    predictive, timing = estimate(totals, seed=seed, draws=DRAWS)
    test = JointTest.of(totals[0], ledger.by_date(strict_predictive(ledger)))
    return Outcome(
        predictive.side == 0,
        timing.side != 0,
        test is not None and test.verdict(test.p_value) != "not separated",
        np.nan if test is None else test.detectable(1),
    )


def calibrate(scenario: Scenario, dates: int, panels: int) -> Outcome:
    outcomes = []
    for seed in range(panels):
        rng = np.random.default_rng([seed, dates])
        played = scenario(market(rng, dates, SYMBOLS, STEPS), rng)
        outcomes.append(outcome(decisions_table(*played), seed))
    return Outcome(*np.mean(outcomes, axis=0))


def main(panels: int) -> None:
    print("| Policy | Dates | `predictive` covers 0 | `timing` excludes 0 | False verdict |")
    rules = (above_open, last_down, coin)
    habits = (stock_picker, clock_rule, quits_after_a_dip)
    for dates, scenarios in ((100, rules + habits), (20, rules), (10, rules)):
        for scenario in scenarios:
            shares = " | ".join(f"{share:.1%}" for share in calibrate(scenario, dates, panels)[:3])
            print(f"| {scenario.__name__} | {dates} | {shares} |", flush=True)
    print("\n| Planted score, bps | Verdict given | Mean `detectable_bps` |")
    for score in (2.5, 5.0, 7.5, 10.0):
        found = calibrate(planted(score), 100, panels // 4)
        print(f"| {score} | {found.has_verdict:.1%} | {found.detectable_bps:.1f} |", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 2000)
