"""An embedding depends on its own stock-day's past, and on nothing else."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as some
from torch.testing import assert_close

import softtape as st
from softtape_encoder.feature_encoder import FeatureEncoder
from softtape_encoder.gru import GRU
from tests.encoder.paths import random_prices
from tests.markets import market

PRICES = random_prices(5, 80)


def new_encoder(window):
    torch.manual_seed(0)
    network = GRU(7, 8, 2, long_memories=window is None)
    encoder = FeatureEncoder(network, window=window, squashed=window is None)
    encoder.fit_scales(encoder.prepare(PRICES).flatten(0, 1))
    return encoder


def days_of(prices):
    return SimpleNamespace(prices=prices, volumes=np.ones(prices.shape[:2]))


both_recipes = pytest.mark.parametrize("encoder", [new_encoder(None), new_encoder(20)])


@both_recipes
@given(minutes=some.integers(1, 79))
def test_a_later_minute_changes_no_earlier_state(encoder, minutes):
    changed, rows, ends = PRICES.copy(), np.array([0, 0, 1]), np.array([minutes, 80, 80])
    changed[:, minutes:] *= 1.02
    before, after = (encoder.states_at(days_of(prices), rows, ends) for prices in (PRICES, changed))
    assert torch.equal(before[0], after[0])
    assert_close(before[0], encoder.embed(PRICES[0, :minutes])[0])
    assert encoder.window or not torch.equal(before[1], after[1])


@both_recipes
def test_neither_the_batch_nor_its_neighbours_change_an_embedding(encoder, monkeypatch):
    monkeypatch.setattr("softtape_encoder.encoder._MOMENTS_AT_ONCE", 4)
    rows, ends = np.array([4, 0, 2, 4, 1, 3]), np.array([80, 1, 33, 7, 50, 21])
    alone = torch.cat([encoder.embed(PRICES[r, :end]) for r, end in zip(rows, ends, strict=True)])
    assert_close(encoder.states_at(days_of(PRICES), rows, ends), alone)
    among_wild_ones = np.concatenate([PRICES[4:], PRICES[:3] ** 30])
    assert_close(encoder.embed(among_wild_ones)[0], alone[0])


@both_recipes
def test_a_state_is_what_torchs_own_gru_gives_for_the_minutes_that_it_reads(encoder):
    plain = torch.nn.GRU(7, 8, 2, batch_first=True)
    plain.load_state_dict(encoder.network.state_dict())
    for end in (5, 80):
        read = encoder.standardise(encoder.prepare(PRICES[:, :end]))[:, -(encoder.window or end) :]
        assert_close(encoder(PRICES[:, :end]), plain(read)[1][-1])


def test_a_users_feature_is_trained_on_and_known_again(own_features, tmp_path):
    @st.price_feature("size", own_minute=True)
    def wick(day):
        return day.high - day.close

    bars, pretrain = st.simulate(symbols=2, dates=8), {"steps": 1, "features": ["wick"]}
    trained = st.train_encoder(bars, pretrain=pretrain | {"stock_days": 2}, out=tmp_path)
    states = st.load_encoder(tmp_path).embed(market().prices)

    @st.price_feature("size")
    def wick(day):  # noqa: F811
        return day.close - day.low

    assert_close(trained.embed(market().prices), states)  # It keeps the function that it had.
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
