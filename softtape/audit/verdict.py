"""The verdict: both predictive scores must leave zero on the same side, by a clustered t test."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from softtape.audit.decisions import Ledger
from softtape.audit.estimates import ALPHA, Totals, TTest

Verdict = Literal["positive", "adverse", "not separated", "too few dates"]

MINIMUM_DATES = 20
RELIABLE_DATES = 40
# Intraday forecasts rarely reach half of this. Logged one step late over 38 steps, a rule as
# slow as "long while above the open" reaches about twice this.
_IMPLAUSIBLE_CORRELATION = 0.1
_STANDARD_ERRORS = 3.0


@dataclass(frozen=True)
class JointTest:
    predictive: TTest
    strict: TTest

    @classmethod
    def of(cls, predictive: Totals, strict: Totals) -> "JointTest | None":
        """Test both scores, or return None if the dates are too few."""
        first, second = TTest.of(predictive), TTest.of(strict)
        # The strict score has no history on the first date, so it always has a date fewer.
        if first is None or second is None or strict.dates < MINIMUM_DATES - 1:
            return None
        return cls(first, second)

    @property
    def p_value(self) -> float:
        """Both must reject, so the larger p-value is a valid one for the pair."""
        if self.predictive.mean * self.strict.mean <= 0:
            return 1.0
        return max(self.predictive.p_value, self.strict.p_value)

    def detectable(self, arms: int) -> float:
        """Return the score that would usually pass at the strictest level of Holm's adjustment."""
        return max(test.detectable(ALPHA / arms) for test in (self.predictive, self.strict))

    def verdict(self, adjusted_p_value: float) -> Verdict:
        if adjusted_p_value >= ALPHA:
            return "not separated"
        return "positive" if self.predictive.mean > 0 else "adverse"


def own_row_correlation(ledger: Ledger) -> float | None:
    """Correlate actions with the signs of their returns, which one huge return cannot sway."""
    signs = np.sign(ledger.returns)
    if not signs.size or np.ptp(signs) == 0 or np.ptp(ledger.actions) == 0:
        return None
    covariance = (ledger.actions * signs).mean() - ledger.actions.mean() * signs.mean()
    return float(covariance / (ledger.actions.std() * signs.std()))


def is_implausible(correlation: float | None, ledger: Ledger) -> bool:
    """Tell whether a correlation is too large for a forecast, and too large for chance."""
    if correlation is None:
        return False
    moments = np.zeros(len(ledger.dates))
    np.maximum.at(moments, ledger.date_index, ledger.counts)
    by_chance = _STANDARD_ERRORS / np.sqrt(moments.sum())
    return bool(abs(correlation) > max(_IMPLAUSIBLE_CORRELATION, by_chance))
