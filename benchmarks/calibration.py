"""How often the audit is wrong on simulated panels whose truth is known.

`python -m benchmarks.calibration [PANELS [TABLE...]]` prints the tables of docs/calibration.md.
"""

import sys
import warnings
from collections.abc import Callable, Iterator

import numpy as np

from benchmarks import experiments as e
from benchmarks import logs
from benchmarks import scenarios as s
from softtape.audit.arms import DRAWS
from softtape.audit.decisions import Arm
from softtape.audit.estimates import ALPHA, Totals, estimate
from softtape.audit.guards import build_case
from softtape.audit.plays import Play, Pool
from softtape.audit.scores import DayScores, ScoreChoice
from softtape.audit.verdict import MINIMUM_DATES, Case, JointTest, judge
from softtape.errors import SofttapeWarning

Rows = Iterator[list[str]]
Measure = Callable[[np.random.Generator], tuple[float, ...]]
RUNS = ((1, 60, 1), (10, 250, 1), (1, 60, 7), (10, 60, 7))  # stocks, dates, decisions a day


def case_of(arm: Arm, score: ScoreChoice = "predictive") -> tuple[Case, DayScores]:
    """Run the audit's own test and guards, without the descriptions that would slow this down."""
    play = Play.of(arm, score=score)
    return build_case(Pool([play])), play.day


def has_verdict(*cases: Case) -> bool:
    return any(ruling.verdict in ("positive", "adverse") for ruling in judge(cases))


def verdicts(scenario: s.Scenario) -> Measure:
    """Measure whether the test passes, and whether a verdict is given."""

    def measure(rng: np.random.Generator) -> tuple[float, ...]:
        case, _ = case_of(scenario(rng))
        return case.p_value < ALPHA, has_verdict(case)

    return measure


def intervals(scenario: s.Scenario) -> Measure:
    """Measure whether `predictive` covers 0, `timing` excludes it, and a verdict is given."""

    def measure(rng: np.random.Generator) -> tuple[float, ...]:
        case, day = case_of(scenario(rng))
        totals = [day.ledger.by_date(day.predictive), day.ledger.by_date(day.timing)]
        predictive, timing = estimate(totals, seed=int(rng.integers(1 << 30)), draws=DRAWS)
        return predictive.side == 0, timing.side != 0, has_verdict(case)

    return measure


def best_of(seeds: int) -> Measure:
    """Measure whether any seed gets a verdict alone, and whether any does among the others."""

    def measure(rng: np.random.Generator) -> tuple[float, ...]:
        returns = s.market(rng, 40, 2, s.STEPS)
        cases = [case_of(s.logged(*s.coin(returns, rng)))[0] for _ in range(seeds)]
        return any(map(has_verdict, cases)), has_verdict(*cases)

    return measure


def pooled(seeded: e.Seeded, seeds: int, folds: int) -> Measure:
    """Measure verdicts for any seed alone, the pool, the method, and the pool's weighted score."""

    def measure(rng: np.random.Generator) -> tuple[float, ...]:
        runs = e.experiment(seeded, seeds, folds, rng)
        plays = [Play.of(run) for run in runs]
        alone = (
            build_case(Pool([p for p in plays if p.arm.seed == seed])) for seed in range(seeds)
        )
        case = build_case(Pool(plays))
        weighted = build_case(Pool([Play.of(run, score="weighted") for run in runs]))
        return any(map(has_verdict, alone)), *map(
            has_verdict, (case, case.across_seeds(), weighted)
        )

    return measure


def either_score(scenario: s.Scenario) -> Measure:
    """Measure whether a verdict is given by the predictive score, and by the weighted one."""

    def measure(rng: np.random.Generator) -> tuple[float, ...]:
        arm = scenario(rng)
        return tuple(has_verdict(case_of(arm, score)[0]) for score in ("predictive", "weighted"))

    return measure


def looks_every_date(rng: np.random.Generator) -> tuple[float, ...]:
    _, day = case_of(s.intraday(s.coin)(rng))
    totals = [day.ledger.by_date(day.weighted(name)) for name in day.deciding]
    tests = (
        JointTest.of(*(Totals(t.sums[:dates], t.counts[:dates]) for t in totals))
        for dates in range(MINIMUM_DATES, len(day.ledger.dates) + 1)
    )
    return (any(test and test.p_value < ALPHA for test in tests),) * 2


def rates(measure: Measure, panels: int) -> np.ndarray:
    return np.mean([measure(np.random.default_rng(seed)) for seed in range(panels)], axis=0)


def _cells(measure: Measure, panels: int) -> list[str]:
    return [f"{rate:.1%}" for rate in rates(measure, panels)]


def intraday(panels: int) -> Rows:
    yield ["Policy", "Dates", "`predictive` covers 0", "`timing` excludes 0", "False verdict"]
    rules = (s.above_open, s.last_down, s.coin)
    habits = (s.stock_picker, s.clock_rule, s.quits_after_a_dip)
    for dates, policies in ((100, rules + habits), (20, rules), (10, rules)):
        for policy in policies:
            yield [
                policy.__name__,
                str(dates),
                *_cells(intervals(s.intraday(policy, dates)), panels),
            ]


def mistakes(panels: int) -> Rows:
    yield ["Mistake", "Test alone", "False verdict"]
    scaling = s.SIZERS["Scales into winners"]
    scenarios = {
        **{f"A spread of {bps} bps": s.bounce(spread_bps=bps) for bps in (2, 5, 10)},
        "A tick of 10 bps": s.bounce(tick_bps=10),
        "8% of minutes stale": s.stale,
        "Logged a minute early": s.a_minute_early,
        "Off by one, 389 steps a day": s.off_by_one(389, 30, 2),
        "Off by one, 24 steps a day": s.off_by_one(24, 100, 10),
        "Off by one, 4 steps a day": s.off_by_one(4, 100, 10),
        "Off by one, daily": s.off_by_one(1, 250, 10),
        "Off by one, daily, 1 stock": s.off_by_one(1, 60, 1, memory=0.9),
        "Off by one, daily, 5 over 20 days": s.late_crossover(5, 20),
        "Off by one, daily, 10 over 40 days": s.late_crossover(10, 40),
        **{f"{share:.0%} of stock-days dropped": s.halts(share) for share in (0.02, 0.05)},
        "Hourly scaling in, as day episodes": s.carried(scaling, 10, 250, 7, "day"),
        "Holds overnight, when prices drift": s.holds_overnight,
        "Five-day returns": s.five_day_returns,
        "Stray quotes": s.stray_quotes,
        "Takes profits, priced at trades": s.takes_profits(priced_daily=False),
        "Takes profits, priced daily": s.takes_profits(priced_daily=True),
    }
    for name, scenario in scenarios.items():
        yield [name, *_cells(verdicts(scenario), panels)]
    for seeds in (5, 20):
        yield [f"The best of {seeds} seeds, audited together", *_cells(best_of(seeds), panels // 2)]


def misread(panels: int) -> Rows:
    yield ["The log", "Test alone", "False verdict"]
    panels = panels * 5 // 2  # As in `runs`, most of these rates lie close to the limit.
    for name, scenario in logs.WITHOUT_SKILL.items():
        with warnings.catch_warnings(action="ignore", category=SofttapeWarning):
            cells = _cells(verdicts(scenario), panels)
        yield [name, *cells]


def unguarded(panels: int) -> Rows:
    yield ["No guard can tell", "Test alone", "False verdict"]
    yield ["2% of decisions leak", *_cells(verdicts(s.small_leak), panels // 2)]
    yield ["A look after every date", *_cells(looks_every_date, panels // 2)]


def runs(panels: int) -> Rows:
    yield ["Policy", *(f"{stocks} x {dates} x {steps}" for stocks, dates, steps in RUNS)]
    panels = panels * 5 // 2  # These are quick, and their rates lie close to the limit.
    for name, sizer in s.SIZERS.items():
        yield [name, *(_cells(verdicts(s.carried(sizer, *size)), panels)[1] for size in RUNS)]


def power(panels: int) -> Rows:
    yield ["Planted score", "Test alone", "Verdict given"]
    for bps in (5.0, 7.5, 10.0):
        yield [f"{bps} bps, intraday", *_cells(verdicts(s.planted_in_minutes(bps)), panels)]
    for size in ((1, 250, 1), (10, 60, 1), *RUNS):
        name = f"10 bps, {' x '.join(map(str, size))}"
        yield [name, *_cells(verdicts(s.planted_in_run(10, *size)), panels)]


def seeds_and_folds(panels: int) -> Rows:
    yield ["Seeds", "Seeds x folds", "Any seed alone", "Pooled", "Method", "Pooled, weighted"]
    for name, seeded in e.SEEDED.items():
        for size in ((3, 3), (8, 2)):
            yield [name, " x ".join(map(str, size)), *_cells(pooled(seeded, *size), panels)]


def weighted(panels: int) -> Rows:
    yield ["Policy", "`predictive` decides", "`weighted` decides"]
    for name, scenario in e.WITH_PROBABILITIES.items():
        yield [name, *_cells(either_score(scenario), panels * 5 // 2)]


TABLES = {
    table.__name__: table
    for table in (intraday, mistakes, misread, runs, seeds_and_folds, weighted, power, unguarded)
}


def main(panels: str = "400", *names: str) -> None:
    for name in names or TABLES:
        for row in TABLES[name](int(panels)):
            print(f"| {' | '.join(row)} |", flush=True)
        print()


if __name__ == "__main__":
    main(*sys.argv[1:])
