"""Intervals from resampling dates: per-date totals against a pandas loop over the stock-days."""

import numpy as np
import pandas as pd

from benchmarks.harness import Comparison
from benchmarks.scenarios import STEPS, above_open, decisions_table, market
from softtape.audit.decisions import Ledger
from softtape.audit.estimates import Totals, estimate
from softtape.audit.scores import DayScores

DATES, SYMBOLS, DRAWS = 300, 100, 3000
SCORES = ["timing", "predictive", "feedback"]


def compare() -> Comparison:
    rng = np.random.default_rng(0)
    ledger = Ledger(decisions_table(*above_open(market(rng, DATES, SYMBOLS, STEPS), rng)))
    day = DayScores(ledger)
    days = pd.DataFrame({name: getattr(day, name) for name in SCORES})
    days["date"] = ledger.dates[ledger.date_index]

    def ours() -> np.ndarray:
        dates, index = np.unique(days["date"].to_numpy().view(np.int64), return_inverse=True)
        totals = [Totals.of(days[name].to_numpy(), index, len(dates)) for name in SCORES]
        return np.array([(e.low, e.high) for e in estimate(totals, seed=0, draws=DRAWS)])

    def baseline() -> np.ndarray:
        rng = np.random.default_rng(0)
        groups = [group[SCORES] for _, group in days.groupby("date")]
        means = []
        for _ in range(DRAWS):
            picks = rng.integers(len(groups), size=len(groups))
            means.append(pd.concat([groups[pick] for pick in picks]).mean())
        return pd.DataFrame(means).quantile([0.025, 0.975]).to_numpy().T

    return Comparison(
        ours=ours,
        baseline=baseline,
        # Both take the same dates from the same generator, so they agree to rounding.
        check=lambda found, expected: np.testing.assert_allclose(found, expected, atol=1e-8),
        setting=f"{DATES} dates of {SYMBOLS} stocks, three scores, {DRAWS:,} draws",
        floor=100,
    )
