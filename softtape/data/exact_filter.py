"""The exact filter: a simulated market's best forecast from a stock's own closes."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.special import softmax

from softtape.data.panel import CLOSE, OPEN
from softtape.data.simulator import DRIFT_SHARE, REGIME_NOISE, Simulation, noise_profile


def filtered_drift(
    prices: np.ndarray, simulation: Mapping[str, Any], interval: int = 10
) -> np.ndarray:
    """The drift a minute after each minute: (stock_day, minute, 4) -> (stock_day, minute).

    It has the sign of the log return that is expected over the coming `interval` minutes.
    """
    truth = Simulation(**{name: value for name, value in simulation.items() if name != "seed"})
    returns = np.diff(np.log(prices[..., CLOSE]), prepend=np.log(prices[:, :1, OPEN]))
    if truth.market == "regimes":
        return _regime_filter(returns, truth, interval)
    return _kalman_filter(returns, truth)


def _regime_filter(returns: np.ndarray, truth: Simulation, interval: int) -> np.ndarray:
    """Hamilton's filter. Given the regimes, the returns to come are linear in today's trend."""
    switching = np.where(np.eye(2), 1 - truth.switch_chance, truth.switch_chance)
    growth = 1 + truth.trend_weight * (truth.responses - 1)  # of the trend, in a minute
    multiples = np.zeros(2)  # the interval's expected return over the trend, by the next regime
    for _ in range(interval):
        multiples = truth.responses + growth * (switching @ multiples)
    chances, trend = np.full((len(returns), 2), 0.5), np.zeros(len(returns))
    drifts = np.empty_like(returns)
    for minute, profile in enumerate(noise_profile()[: returns.shape[1]]):
        stds = truth.minute_noise * profile * REGIME_NOISE
        surprises = (returns[:, minute, None] - trend[:, None] * truth.responses) / stds
        chances = softmax(np.log(chances / stds) - surprises**2 / 2, axis=1) @ switching
        trend += truth.trend_weight * (returns[:, minute] - trend)
        drifts[:, minute] = trend * (chances @ multiples) / interval
    return drifts


def _kalman_filter(returns: np.ndarray, truth: Simulation) -> np.ndarray:
    """A stock's level of volatility scales its drift and its noise alike, so the gains lack it."""
    stationary = (DRIFT_SHARE * truth.signal) ** 2
    drift, variance = np.zeros(len(returns)), stationary
    drifts = np.empty_like(returns)
    for minute, noise in enumerate(noise_profile()[: returns.shape[1]]):
        gain = variance / (variance + noise**2)
        drifts[:, minute] = drift + gain * (returns[:, minute] - drift)
        drift = truth.persistence * drifts[:, minute]
        variance = stationary + truth.persistence**2 * ((1 - gain) * variance - stationary)
    return drifts
