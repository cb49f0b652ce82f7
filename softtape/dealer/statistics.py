"""Medians of paired differences with their intervals and labels, and the holds rule."""

from typing import Any

import numpy as np

RATIO_LIMIT = 1.5
STALLED_LOSS = 0.5
_STALLED_SHARE = 0.25


class Bootstrap:
    """Both resampling schemes for a (run, market) table, drawn once for all comparisons."""

    def __init__(self, runs: int, markets: int, replicates: int, rng: np.random.Generator) -> None:
        self.hierarchical = _draw_counts(runs, markets, replicates, rng, crossed=False)
        self.crossed = _draw_counts(runs, markets, replicates, rng, crossed=True)

    def compare(self, differences: np.ndarray) -> dict[str, Any]:
        """The median, its hierarchical interval, which decides the label, and its crossed one."""
        values = differences.ravel()
        return {
            "median": float(np.median(values)),
            "mean": float(values.mean()),
            "n": len(values),
            **_interval(resampled_medians(values, self.hierarchical)),
            "crossed": _interval(resampled_medians(values, self.crossed)),
        }


def resampled_medians(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Each replicate's median, where `counts` (value, replicate) says how often a value is drawn.

    One walk up the sorted values serves every replicate, so no replicate is ever sorted.
    """
    order = np.argsort(values)
    middle = np.array([[(len(values) - 1) // 2], [len(values) // 2]], np.int32)
    seen = np.zeros(counts.shape[1], np.int32)
    ranks = np.zeros((2, counts.shape[1]), np.int32)
    for place in order:
        seen += counts[place]
        ranks += seen <= middle
    return values[order][ranks].mean(axis=0)


def loss_ratios(loss: np.ndarray, exact_loss: np.ndarray) -> np.ndarray:
    """Each run's median loss over Exact's. Both losses are (run, market)."""
    # Losses below the solver's rounding are all zero, and equal losses have a ratio of 1.
    medians, exact_medians = np.maximum(np.median([loss, exact_loss], axis=-1), 1e-12)
    return medians / exact_medians


def holds(loss: np.ndarray, exact_loss: np.ndarray, failed_audits: list[str]) -> dict[str, Any]:
    """Whether an arm stays near Exact on a family. Both losses are (run, market).

    One run in five may exceed the ratio, and one in five may stall.
    """
    ratios = loss_ratios(loss, exact_loss)
    stalled = (loss > STALLED_LOSS).sum(axis=-1)
    spare_runs = len(loss) // 5
    failures = list(failed_audits)
    # With so few runs to spare, the median run is within the limit whenever this passes.
    if (ratios > RATIO_LIMIT).sum() > spare_runs:
        failures.append("ratio")
    if (stalled > _STALLED_SHARE * loss.shape[1]).sum() > spare_runs:
        failures.append("stalled")
    return {
        "holds": not failures,
        "failures": failures,
        "ratios": ratios.tolist(),
        "stalled": stalled.tolist(),
    }


def _draw_counts(
    runs: int, markets: int, replicates: int, rng: np.random.Generator, *, crossed: bool
) -> np.ndarray:
    counts = np.empty((runs * markets, replicates), np.int16)
    for replicate in range(replicates):
        drawn_runs = rng.integers(runs, size=(runs, 1))
        drawn_markets = rng.integers(markets, size=(1 if crossed else runs, markets))
        cells = (drawn_runs * markets + drawn_markets).ravel()
        counts[:, replicate] = np.bincount(cells, minlength=runs * markets)
    return counts


def _interval(medians: np.ndarray) -> dict[str, Any]:
    low, high = np.percentile(medians, [2.5, 97.5]).tolist()
    # A difference of rounding errors separates nothing.
    label = "POSITIVE" if low > 1e-12 else "NEGATIVE" if high < -1e-12 else "NOT_SEPARATED"
    return {"low": low, "high": high, "label": label}
