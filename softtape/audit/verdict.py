"""The verdict: the deciding scores must differ from zero on one side, and no guard may fail."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from softtape.audit.estimates import ALPHA, Totals, TTest, holm

Verdict = Literal["positive", "adverse", "not separated", "too few dates"]
Standing = Literal[Verdict, "withheld", "illustration only"]
Guard = Literal[
    "in_sample",
    "missing_returns",
    "price_limits",
    "alignment",
    "filled_prices",
    "overlap",
    "delay",
    "dropped",
    "carry",
    "habit",
    "outliers",
]
Outcome = Literal["passed", "failed", "not needed", "could not run"]

MINIMUM_DATES = 20
RELIABLE_DATES = 40


@dataclass(frozen=True)
class JointTest:
    """A t test of each deciding score, clustered by date. All of them must reject."""

    tests: tuple[TTest, ...]

    @classmethod
    def of(cls, first: Totals, *others: Totals) -> "JointTest | None":
        """Test the scores, or return None if the dates are too few."""
        # The strict score needs an earlier date, so it always has one date fewer.
        if first.dates < MINIMUM_DATES or any(t.dates < MINIMUM_DATES - 1 for t in others):
            return None
        return cls(tuple(filter(None, map(TTest.of, (first, *others)))))

    def across_seeds(self) -> "JointTest":
        return JointTest(tuple(test.across_seeds() for test in self.tests))

    @property
    def side(self) -> int:
        """1 if every score is above zero, -1 if every one is below, otherwise 0."""
        return all(t.mean > 0 for t in self.tests) - all(t.mean < 0 for t in self.tests)

    @property
    def p_value(self) -> float:
        """The largest p-value, which is valid for the set since all must reject."""
        return max(test.p_value for test in self.tests) if self.side else 1.0

    def detectable(self, arms: int) -> float:
        """Return the score that would usually pass at the strictest level of Holm's adjustment."""
        return max(test.detectable(ALPHA / arms) for test in self.tests)


@dataclass(frozen=True, kw_only=True)
class Case:
    """What one arm's verdict rests on."""

    test: JointTest | None
    faults: Mapping[Guard, bool]
    """For each guard that inspects the data, whether it found a fault."""
    retests: Mapping[Guard, JointTest | None]
    """For each guard that repeats the test on other returns, that test; None if it cannot run."""

    def across_seeds(self) -> "Case":
        """Return the case for the method: the test and every retest gain the seeds' variance."""
        retests = {guard: test and test.across_seeds() for guard, test in self.retests.items()}
        test = self.test and self.test.across_seeds()
        return Case(test=test, faults=self.faults, retests=retests)

    @property
    def p_value(self) -> float:
        return 1.0 if self.test is None else self.test.p_value

    def p_value_with(self, guard: Guard) -> float:
        """Return the p-value of passing both the test and a guard's retest, on the same side."""
        retest = self.retests.get(guard)
        if self.test is None or retest is None:
            return self.p_value
        return max(self.p_value, retest.p_value) if retest.side == self.test.side else 1.0


@dataclass(frozen=True)
class Ruling:
    verdict: Verdict
    adjusted_p_value: float | None
    guards: dict[Guard, Outcome]
    is_withheld: bool


def judge(family: Sequence[Case]) -> list[Ruling]:
    """Give each arm its verdict. The test and each retest are adjusted for the number of arms."""
    adjusted = holm([case.p_value for case in family])
    guarded = {
        guard: holm([case.p_value_with(guard) for case in family])
        for guard in {guard for case in family for guard in case.retests}
    }
    rulings = []
    for place, case in enumerate(family):
        found = adjusted[place] < ALPHA
        guards: dict[Guard, Outcome] = {
            guard: "failed" if fault else "passed" for guard, fault in case.faults.items()
        }
        for guard, retest in case.retests.items():
            outcome: Outcome = "passed" if guarded[guard][place] < ALPHA else "failed"
            outcome = outcome if found else "not needed"
            guards[guard] = "could not run" if case.test and not retest else outcome
        if case.test is None:
            rulings.append(Ruling("too few dates", None, guards, False))
            continue
        is_withheld = found and "failed" in guards.values()
        side: Verdict = "positive" if case.test.side > 0 else "adverse"
        verdict: Verdict = side if found and not is_withheld else "not separated"
        rulings.append(Ruling(verdict, adjusted[place], guards, is_withheld))
    return rulings
