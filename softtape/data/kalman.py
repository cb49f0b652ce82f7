"""The exact filter: the simulated market's best forecast from a stock's own closes."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from softtape.data.panel import CLOSE, OPEN
from softtape.data.simulator import DRIFT_SHARE, Simulation, noise_profile


def filtered_drift(prices: np.ndarray, simulation: Mapping[str, Any]) -> np.ndarray:
    """The expected drift after each minute: (stock_day, minute, 4) -> (stock_day, minute).

    A stock's level of volatility scales its drift and its noise alike, so the gains need no level.
    """
    truth = Simulation(signal=simulation["signal"], memory_minutes=simulation["memory_minutes"])
    returns = np.diff(np.log(prices[..., CLOSE]), prepend=np.log(prices[:, :1, OPEN]))
    stationary = (DRIFT_SHARE * truth.signal) ** 2
    drift, variance = np.zeros(len(prices)), stationary
    drifts = np.empty_like(returns)
    for minute, noise in enumerate(noise_profile()[: returns.shape[1]]):
        gain = variance / (variance + noise**2)
        drifts[:, minute] = drift + gain * (returns[:, minute] - drift)
        drift = truth.persistence * drifts[:, minute]
        variance = stationary + truth.persistence**2 * ((1 - gain) * variance - stationary)
    return drifts
