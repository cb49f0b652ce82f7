import math
import statistics

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from softtape_encoder.feature_encoder import FeatureEncoder, cut_windows
from softtape_encoder.features import SEVEN_FEATURES, Minutes, compute_features
from softtape_encoder.gru import GRU
from tests.encoder.paths import random_prices

PRICES = random_prices(6, 50)


def price_features(prices):
    return compute_features(Minutes.of(prices))


def scaled_on(prices, squashed=False):
    encoder = FeatureEncoder(GRU(7, 2, 1, long_memories=False), squashed=squashed)
    encoder.fit_scales(encoder.prepare(prices).flatten(0, 1))
    return encoder


def features_by_hand(day):
    opens, highs, lows, closes = ([math.log(price) for price in column] for column in day.T)
    returns = [now - before for now, before in zip(closes, [opens[0], *closes], strict=False)]
    for minute, close in enumerate(closes):
        top, bottom = max(highs[: minute + 1]), min(lows[: minute + 1])
        recent = returns[max(0, minute - 9) : minute + 1]
        named = {
            "log_return": returns[minute],
            "since_open": close - opens[0],
            "bar_range": highs[minute] - lows[minute],
            "place_in_bar": 2 * (close - lows[minute]) / (highs[minute] - lows[minute]) - 1,
            "from_running_mean": close - statistics.fmean(closes[: minute + 1]),
            "place_in_day": 2 * (close - bottom) / (top - bottom) - 1,
            "volatility": math.sqrt(statistics.fmean(value**2 for value in recent)),
        }
        yield [named[name] for name in SEVEN_FEATURES]


def test_features_match_a_plain_loop():
    expected = np.array([list(features_by_hand(day)) for day in PRICES])
    features = price_features(PRICES)
    stds = expected.std(axis=(0, 1))
    assert features.dtype == np.float32
    assert_allclose(features / stds, expected / stds, atol=1e-4)


@given(minutes=st.integers(1, 49))
def test_later_bars_change_no_earlier_feature(minutes):
    changed = PRICES.copy()
    changed[:, minutes:] = 3 * random_prices(6, 50 - minutes, seed=1)
    expected = price_features(PRICES)[:, :minutes]
    assert_array_equal(price_features(changed)[:, :minutes], expected)
    assert_array_equal(price_features(PRICES[0, :minutes]), expected[0])


@given(factor=st.floats(1e-6, 1e6))
def test_the_price_level_changes_no_feature(factor):
    assert_allclose(price_features(PRICES * factor), price_features(PRICES), rtol=1e-5, atol=1e-9)


def test_a_flat_day_is_all_zeros():
    assert not price_features(np.full((30, 4), 12.34)).any()


@pytest.mark.parametrize("jump", [1.1, 0.9, 1e-9, 1e9])
def test_limit_moves_and_bad_ticks_give_finite_features(jump):
    day = np.full((30, 4), 10.0)
    day[5:] *= jump
    features = dict(zip(SEVEN_FEATURES, price_features(day).T, strict=True))
    assert np.isfinite(list(features.values())).all()
    assert features["place_in_day"][-1] == np.sign(jump - 1)
    assert features["volatility"][14] > 0
    assert features["volatility"][15] == 0


def test_scales_standardise_the_minutes_that_they_were_fitted_on_and_clip_others():
    prices = random_prices(40, 100)
    encoder = scaled_on(prices)
    standardised = encoder.standardise(encoder.prepare(prices)).numpy()
    assert_allclose(standardised.mean(axis=(0, 1)), 0, atol=0.01)
    assert_allclose(standardised.std(axis=(0, 1)), 1, atol=0.02)
    assert encoder.standardise(encoder.prepare(prices**50)).abs().max() == 8


def test_one_bad_tick_does_not_set_the_return_scale():
    prices = random_prices(40, 100)
    prices[3, 50] *= 100
    assert scaled_on(prices).stds[0] == pytest.approx(1e-3, rel=0.05)


def test_a_constant_feature_is_left_unscaled():
    closes_only = PRICES[..., 3:].repeat(4, axis=-1)
    assert scaled_on(closes_only).stds[list(SEVEN_FEATURES).index("bar_range")] == 1


def test_windows_hold_the_last_minutes_and_pad_on_the_right():
    rows, ends = np.array([5, 0, 5, 2]), np.array([50, 1, 7, 20])
    features = torch.tensor(price_features(PRICES[rows]))
    windows, lengths = (
        each[:, 0] for each in cut_windows(features, torch.tensor(ends)[:, None], 20)
    )
    assert lengths.tolist() == [20, 1, 7, 20]
    for row, end, window, length in zip(rows, ends, windows, lengths, strict=True):
        assert_array_equal(window[:length], price_features(PRICES[row, :end])[-20:])
        assert not window[length:].any()


def test_squashing_follows_its_formulas_and_then_standardises():
    encoder, raw = scaled_on(PRICES, squashed=True), price_features(PRICES)
    assert_allclose(encoder.units, np.abs(raw).mean(axis=(0, 1)), rtol=0.02)
    standardised, scaled = encoder.standardise(torch.tensor(raw)), raw / encoder.units.numpy()
    squashed = (standardised * encoder.stds + encoder.means).numpy()
    assert_allclose(squashed[..., [0, 1, 4]], np.arcsinh(scaled[..., [0, 1, 4]]), atol=1e-5)
    assert_allclose(squashed[..., [2, 6]], np.log(scaled[..., [2, 6]] + 0.1), atol=1e-5)
    assert_allclose(standardised.std(dim=(0, 1)), 1, atol=0.02)
