import numpy as np
import pytest
from numpy.testing import assert_allclose

from softtape.probes.intervals import DateResampler
from softtape_encoder.targets import _PENALTIES, TARGETS, Moments, fit_ridge, har_features
from tests.markets import market

PANEL = market(2, 2)
AT = Moments(PANEL.prices, PANEL.volumes, np.array([240, 240, 100, 240]))


def test_moments_leave_half_an_hour_of_their_own_day():
    assert AT.ends[AT.rows == 2].tolist() == [10, 20, 30, 40, 50, 60, 70]
    assert AT.ends.max() == 210


@pytest.mark.parametrize("moment", [0, 3, 30, -1])
def test_targets_and_har_match_a_plain_computation(moment):
    day, volumes, t = PANEL.prices[AT.rows[moment]], PANEL.volumes[AT.rows[moment]], AT.ends[moment]
    path = np.log([day[0, 0], *day[:, 3]])
    returns = np.diff(path)

    def last(values, minutes):
        return values[max(0, t - minutes) : t]

    def log_rms(values):
        return np.log(np.sqrt(np.mean(values**2)) + 1e-5)

    expected = [
        log_rms(returns[t : t + 10]),
        log_rms(returns[t : t + 30]),
        np.log(np.log(day[t : t + 10, 1].max() / day[t : t + 10, 2].min()) + 1e-5),
        np.log(volumes[t : t + 10].mean() / volumes[:t].mean() + 1e-5),
        *(last(returns, minutes).sum() for minutes in (10, 30, 60)),
        path[t] - path[max(0, t - 60) : t + 1].max(),
        abs(last(returns, 30).sum()) / abs(last(returns, 30)).sum(),
        path[t + 10] - path[t],
    ]
    assert_allclose([each.measure(AT)[moment] for each in TARGETS.values()], expected, atol=1e-6)
    ranges, spans, share = np.log(day[:, 1] / day[:, 2]), (5, 10, 30, 60, 999), t / 240
    har = [log_rms(last(returns, m)) for m in spans]
    har += [np.log(last(ranges, m).mean() + 1e-5) for m in spans]
    assert_allclose(har_features(AT)[moment], [*har, share, share**2, share**3, np.log(share)])


@pytest.mark.parametrize(("labels", "width"), [(60, 8), (30, 50)])
def test_ridge_matches_generalised_cross_validation_by_the_hat_matrix(labels, width):
    rng = np.random.default_rng(0)
    inputs = rng.normal(2, 1, (labels, width))
    targets = np.c_[inputs[:, :4].sum(axis=1), inputs[:, 0]] + rng.normal(5, [1, 3], (labels, 2))
    weights, _ = fit_ridge(inputs, targets)
    x, y = inputs - inputs.mean(axis=0), targets - targets.mean(axis=0)
    solvers = [np.linalg.solve(x.T @ x + labels * p * np.eye(width), x.T) for p in _PENALTIES]
    solvers = [s for s in solvers if labels - 1 - np.trace(x @ s) >= 0.1 * labels]
    errors = [((y - x @ s @ y) ** 2).sum(0) / (labels - 1 - np.trace(x @ s)) ** 2 for s in solvers]
    for target, best in enumerate(np.argmin(errors, axis=0)):
        assert_allclose(weights[:, target], solvers[best] @ y[:, target], atol=1e-8)


def test_an_interval_counts_dates_and_not_observations():
    levels = np.random.default_rng(0).normal(size=100)
    dates = DateResampler(np.arange(100).repeat(50), seed=0, draws=4000)
    found = dates.estimate(dates.means(levels.repeat(50)[:, None])[:, 0])
    assert found.mean == pytest.approx(levels.mean())
    assert found.high - found.low == pytest.approx(2 * 1.96 * levels.std() / 10, rel=0.07)
