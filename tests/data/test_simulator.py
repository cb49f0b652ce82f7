from dataclasses import replace

import numpy as np
import pytest

from softtape.data.panel import CLOSE, HIGH, LOW, OPEN
from softtape.data.simulator import Simulation, filtered_drift, mirrored, noise_profile, simulate
from tests.markets import market


def minute_returns(prices):
    return np.diff(np.log(prices[..., CLOSE]), prepend=np.log(prices[:, :1, OPEN]))


def test_a_seed_gives_one_market():
    first, again, other = (simulate(Simulation(dates=2), seed=seed).frame for seed in (1, 1, 2))
    assert first.equals(again)
    assert not first.equals(other)


def test_the_noise_has_the_stated_size_shape_and_market_share():
    returns = minute_returns(market(30, 60, signal=0).prices).reshape(60, 30, 240)
    assert 1e4 * returns.sum(-1).std() == pytest.approx(170, rel=0.12)
    assert returns[..., :10].std() > 1.5 * returns[..., 115:125].std()
    by_stock = returns.transpose(1, 0, 2).reshape(30, -1)
    assert np.corrcoef(by_stock)[np.triu_indices(30, 1)].mean() == pytest.approx(1 / 3, abs=0.02)
    assert abs(np.corrcoef(returns[..., 1:].ravel(), returns[..., :-1].ravel())[0, 1]) < 0.01


def test_the_filter_equals_gaussian_conditioning_on_the_whole_past():
    panel, minutes = market(), 50
    lags = np.abs(np.subtract.outer(np.arange(minutes), np.arange(minutes)))
    drift = 0.25**2 * np.exp(-lags / 30)
    weights = np.linalg.solve(drift + np.diag(noise_profile()[:minutes] ** 2), drift[-1])
    expected = minute_returns(panel.prices)[:, :minutes] @ weights
    np.testing.assert_allclose(
        filtered_drift(panel.prices, panel.simulation)[:, minutes - 1], expected
    )


def test_the_filter_is_calibrated_on_the_simulated_market():
    panel = market(30, 60)
    forecasts = np.exp(-1 / 30) * filtered_drift(panel.prices, panel.simulation)[:, :-1].ravel()
    slope = np.polyfit(forecasts, minute_returns(panel.prices)[:, 1:].ravel(), 1)[0]
    assert slope == pytest.approx(1, abs=0.06)


def test_a_mirror_keeps_sizes_and_comovement_and_flips_about_half_the_minutes():
    panel = market(3, 4)
    mirror = mirrored(panel, seed=0, replay=0)
    signs = minute_returns(mirror.prices) / minute_returns(panel.prices)
    np.testing.assert_allclose(np.abs(signs), 1, rtol=1e-6)
    signs = signs.round().reshape(4, 3, 240)
    assert (signs == signs[:, :1]).all()
    assert abs(signs.mean()) < 0.1
    np.testing.assert_allclose(mirror.prices[:, 0, OPEN], panel.prices[:, 0, OPEN])
    ranges = [p.prices[..., HIGH] / p.prices[..., LOW] for p in (mirror, panel)]
    np.testing.assert_allclose(*ranges)


def test_a_mirrored_day_does_not_depend_on_the_sample_and_stays_flat_where_it_was():
    panel = market(3, 4)
    prices = panel.prices.copy()
    prices[:, 7] = prices[:, 6, CLOSE, None]
    panel = replace(panel, prices=prices)
    whole, alone = (mirrored(days, seed=1, replay=2) for days in (panel, panel.take(slice(7, 8))))
    assert (whole.prices[7] == alone.prices[0]).all()
    assert (whole.prices[:, 7] == whole.prices[:, 6, CLOSE, None]).all()
