"""Intervals over dates for scores that are not plain means, such as R² and AUC."""

import numpy as np

from softtape.audit.estimates import Estimate


class DateResampler:
    """Weights on some observations' dates. The first draw is the sample itself."""

    def __init__(self, dates: np.ndarray, *, seed: int, draws: int) -> None:
        distinct, self.index = np.unique(dates, return_inverse=True)
        count = len(distinct)
        drawn = np.random.default_rng(seed).multinomial(count, np.full(count, 1 / count), draws)
        self.weights = np.vstack([np.ones(count), drawn])  # (draw, date)

    def means(self, values: np.ndarray) -> np.ndarray:
        """(observation, measure) -> (draw, measure)"""
        sums = np.column_stack([np.bincount(self.index, column) for column in values.T])
        return self.weights @ sums / (self.weights @ np.bincount(self.index))[:, None]

    def estimate(self, scores: np.ndarray) -> Estimate:
        """From a score for each draw, which is not finite where the draw cannot give one."""
        count, drawn = len(self.index), scores[1:][np.isfinite(scores[1:])]
        if not np.isfinite(scores[0]):
            return Estimate(None, n=count)
        if self.weights.shape[1] < 2 or not len(drawn):
            return Estimate(float(scores[0]), n=count)
        low, high = np.quantile(drawn, [0.025, 0.975]).tolist()
        return Estimate(float(scores[0]), low, high, count)
