"""The harder simulated market, and its exact optimum."""

from itertools import product

import numpy as np
import pytest
from scipy.stats import norm

from softtape.data.simulator import (
    REGIME_NOISE,
    Simulation,
    filtered_drift,
    noise_profile,
    simulate,
)

TRUTH = Simulation(market="regimes", symbols=20, dates=60)
PANEL = simulate(TRUTH, seed=0).panel()
RETURNS = np.diff(np.log(np.c_[PANEL.prices[:, 0, 0], PANEL.prices[..., 3]]))


def test_the_filter_equals_a_sum_over_every_path_of_regimes():
    seen, ahead, total, weight = 6, 3, 0, 0
    for regimes in product((0, 1), repeat=seen + ahead):
        switches = np.abs(np.diff(regimes)).sum()
        chance = (1 / 60) ** switches * (59 / 60) ** (len(regimes) - 1 - switches)
        trend = coming = 0
        for minute, regime in enumerate(regimes):
            step = mean = TRUTH.responses[regime] * trend
            if minute < seen:
                step, std = RETURNS[0, minute], REGIME_NOISE[regime] * noise_profile()[minute]
                chance *= norm.pdf(step, mean, std * TRUTH.minute_noise)
            coming += step * (minute >= seen)
            trend += TRUTH.trend_weight * (step - trend)
        total, weight = total + chance * coming, weight + chance
    found = filtered_drift(PANEL.prices[:1, :seen], PANEL.simulation, ahead)[0, -1]
    assert ahead * found == pytest.approx(total / weight)


def test_the_filters_forecast_is_calibrated_and_no_moving_average_comes_near():
    forecasts = 10 * filtered_drift(PANEL.prices, PANEL.simulation)[:, 9:-1:10].ravel()
    sums = RETURNS.reshape(len(PANEL), 24, 10).sum(axis=2)
    coming, last = sums[:, 1:].ravel(), sums[:, :-1].ravel()
    assert forecasts @ coming / (forecasts @ forecasts) == pytest.approx(1, abs=0.05)
    assert np.corrcoef(forecasts, coming)[0, 1] > 1.5 * abs(np.corrcoef(last, coming)[0, 1])


def test_calm_has_momentum_and_turmoil_has_reversal():
    blocks = RETURNS.reshape(len(PANEL), 24, 10) / noise_profile().reshape(24, 10)
    calm = blocks[:, :-1].std(axis=2) < np.median(blocks.std(axis=2))
    products = blocks[:, :-1].sum(axis=2) * blocks[:, 1:].sum(axis=2)
    assert products[calm].mean() > 0 > products[~calm].mean()
