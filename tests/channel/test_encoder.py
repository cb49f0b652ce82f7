"""An embedding depends on its own stock-day's past, and on nothing else."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as some
from torch.testing import assert_close

import softtape as st
from softtape.channel.encoder import GRUEncoder
from softtape_encoder.features import FEATURES, fit_scales
from softtape_encoder.gru import PriceEncoder
from tests.encoder.paths import random_prices
from tests.markets import market

PRICES = random_prices(5, 80)


def new_encoder(window):
    torch.manual_seed(0)
    network = PriceEncoder(hidden=8, layers=2, window=window, squashed=window is None)
    network.set_scales(fit_scales(PRICES, np.full(5, 80), squashed=window is None))
    return GRUEncoder(network)


both_recipes = pytest.mark.parametrize("encoder", [new_encoder(None), new_encoder(20)])


@both_recipes
@given(minutes=some.integers(1, 79))
def test_a_later_minute_changes_no_earlier_state(encoder, minutes):
    changed, rows, ends = PRICES.copy(), np.array([0, 0, 1]), np.array([minutes, 80, 80])
    changed[:, minutes:] *= 1.02
    before, after = (encoder.states_at(prices, rows, ends) for prices in (PRICES, changed))
    assert torch.equal(before[0], after[0])
    assert_close(before[0], encoder.embed(PRICES[0, :minutes])[0])
    assert encoder.encoder.window or not torch.equal(before[1], after[1])


@both_recipes
def test_neither_the_batch_nor_its_neighbours_change_an_embedding(encoder, monkeypatch):
    monkeypatch.setattr("softtape.channel.encoder._DAYS_AT_ONCE", 2)
    rows, ends = np.array([4, 0, 2, 4, 1, 3]), np.array([80, 1, 33, 7, 50, 21])
    alone = torch.cat([encoder.embed(PRICES[r, :end]) for r, end in zip(rows, ends, strict=True)])
    assert_close(encoder.states_at(PRICES, rows, ends), alone)
    assert_close(encoder(*encoder.inputs(PRICES, rows, ends)), alone)
    among_wild_ones = np.concatenate([PRICES[4:], PRICES[:3] ** 30])
    assert_close(encoder.embed(among_wild_ones)[0], alone[0])


def test_a_carried_state_equals_one_pass_and_is_only_a_cache():
    encoder, read = new_encoder(None), []
    follow = encoder.follower()
    calls = [PRICES[:, :10], PRICES[:, :25], PRICES[:, :25], PRICES[::-1, :40], PRICES[:2, :50]]
    calls += [PRICES[:2, :80], PRICES[:2, :5]]
    expected = [encoder.embed(prices) for prices in calls]
    encoder.encoder.gru.register_forward_hook(lambda _, given, __: read.append(given[0].shape[1]))
    assert_close([follow(prices) for prices in calls], expected)
    assert read == [10, 15, 25, 40, 50, 30, 5]


@pytest.mark.parametrize(("trains", "passes"), [(False, 2), (True, 3)])
def test_a_frozen_encoder_runs_once_for_a_batch_that_it_is_given_twice(trains, passes):
    encoder, read = new_encoder(None).requires_grad_(trains), []
    first, second = (encoder.inputs(PRICES, np.arange(5), np.full(5, end)) for end in (30, 60))
    expected = [encoder.embed(PRICES[:, :end]) for end in (30, 60, 60)]
    encoder.encoder.gru.register_forward_hook(lambda *_: read.append(1))
    assert_close([encoder(*batch) for batch in (first, second, second)], expected)
    assert len(read) == passes


@pytest.fixture
def own_features():
    shipped = dict(FEATURES)
    yield
    FEATURES.clear()
    FEATURES.update(shipped)


def test_a_users_feature_is_trained_on_and_known_again(own_features, tmp_path):
    @st.price_feature("size", own_minute=True)
    def wick(day):
        return day.high - day.close

    bars, pretrain = st.simulate(symbols=2, dates=8), {"steps": 1, "features": ["wick"]}
    trained = st.train_encoder(bars, pretrain=pretrain | {"stock_days": 2}, out=tmp_path)
    assert_close(st.load_encoder(tmp_path).embed(market().prices), trained.embed(market().prices))

    @st.price_feature("size")
    def wick(day):  # noqa: F811
        return day.close - day.low

    with pytest.raises(st.SofttapeError, match="as it was in training"):
        st.load_encoder(tmp_path)


@pytest.mark.parametrize(
    ("compute", "cause"),
    [
        (lambda day: day.close - day.close.mean(axis=-1, keepdims=True), "later minutes"),
        (lambda day: np.roll(day.returns, -1, axis=-1), "later minutes"),
        (lambda day: day.close - day.close.mean(axis=0), "other stock-days"),
        (lambda day: np.where(day.high > day.low, 1, np.nan), "finite"),
    ],
)
def test_a_feature_that_peeks_or_breaks_is_refused(own_features, compute, cause):
    compute.__name__ = "mine"
    with pytest.raises(st.SofttapeError, match=cause):
        st.price_feature("move")(compute)
