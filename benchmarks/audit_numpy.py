"""The interval of each of an audit's scores: one product of counts, against NumPy's indexing."""

import numpy as np

from benchmarks.harness import Comparison
from benchmarks.scenarios import STEPS, above_open, decisions_table, market
from softtape.audit.decisions import Ledger
from softtape.audit.estimates import Totals, estimate
from softtape.audit.scores import SCORES, DayScores

DATES, SYMBOLS, DRAWS = 300, 100, 3000


def compare() -> Comparison:
    rng = np.random.default_rng(0)
    ledger = Ledger(decisions_table(*above_open(market(rng, DATES, SYMBOLS, STEPS), rng)))
    day = DayScores(ledger)
    scores = [values for values in map(day.of, SCORES) if not np.isnan(values).all()]
    index = ledger.date_index

    def ours() -> np.ndarray:
        totals = [Totals.of(values, index, DATES) for values in scores]
        return np.array([(e.low, e.high) for e in estimate(totals, seed=0, draws=DRAWS)])

    def baseline() -> np.ndarray:
        picks, means = np.random.default_rng(0).integers(DATES, size=(DRAWS, DATES)), []
        for values in scores:
            kept = ~np.isnan(values)
            sums, counts = (np.bincount(index[kept], each, DATES) for each in (values[kept], None))
            means.append(sums[picks].sum(axis=1) / counts[picks].sum(axis=1))
        return np.quantile(means, [0.025, 0.975], axis=1).T

    return Comparison(
        ours=ours,
        baseline=baseline,
        # Both take the same dates from the same generator, so they agree to rounding.
        check=lambda found, expected: np.testing.assert_allclose(found, expected, atol=1e-8),
        setting=f"{DATES} dates of {SYMBOLS} stocks, {len(scores)} scores, {DRAWS:,} draws",
        floor=3,
        repeats=25,
    )
