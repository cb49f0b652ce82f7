from dataclasses import replace

import numpy as np
import pytest
import torch
from lightning.pytorch import Trainer
from torch.testing import assert_close

import softtape as st
from softtape.data.splits import Split
from softtape_encoder import batches
from softtape_encoder.feature_encoder import cut_windows
from softtape_encoder.features import SEVEN_FEATURES
from softtape_encoder.gru import GRU
from softtape_encoder.recall import describe_past, recall_loss
from softtape_encoder.recipes import _stretched
from tests.encoder.paths import random_prices
from tests.markets import market

PRICES = random_prices(100, 40)
SIZES = {"days": {"stock_days": 32}, "windows": {"window": 12, "batch_size": 32}}
every_recipe = pytest.mark.parametrize("recipe", SIZES)


def new_data(recipe, prices=PRICES, **pretrain):
    """A hundred stock-days, of which every other one ends after 25 minutes."""
    arrays = {"prices": prices, "volumes": np.ones((100, 40)), "lengths": np.tile([40, 25], 50)}
    days = replace(market(2, 50), **arrays)
    sizes = {"hidden": 16, "layers": 2, "expander": 16, "learning_rate": 0.01, **SIZES[recipe]}
    return st.EncoderDataModule(Split(days, days, days), pretrain=sizes | pretrain)


def loss_of(module, batch):
    return module.recipe.loss(batch, np.random.default_rng(batch.seed))


@every_recipe
def test_micro_batches_change_neither_loss_nor_gradients_and_keep_fewer_activations(recipe):
    results, kept = [], []
    for data in (new_data(recipe), new_data(recipe, micro_batch=4)):
        module, sizes = st.EncoderModule(data), []
        with torch.autograd.graph.saved_tensors_hooks(
            lambda t, s=sizes: s.append(t.numel()) or t, lambda t: t
        ):
            loss = loss_of(module, data.batch(0))[0]["loss"]
        kept.append(sum(sizes))
        results.append((loss, torch.autograd.grad(loss, list(module.parameters()))))
    assert_close(*results, rtol=1e-3, atol=1e-3)
    assert kept[1] < kept[0] / 5


@every_recipe
def test_the_padding_after_a_short_day_reaches_no_scale_and_no_loss(recipe):
    changed = PRICES.copy()
    changed[1::2, 25:] *= 1.1
    both = new_data(recipe), new_data(recipe, changed)
    assert_close(*(loss_of(st.EncoderModule(data), data.batch(0))[0] for data in both))


@every_recipe
def test_held_features_give_the_batches_of_streamed_ones(recipe, monkeypatch):
    data = new_data(recipe)
    each_time = data.batch(3)
    data.setup("fit")
    monkeypatch.setattr(batches, "compute_features", None)
    assert torch.equal(data.batch(3).values, each_time.values)


@pytest.mark.parametrize(("free", "held"), [(4 * 128_000, True), (4 * 128_000 - 1, False)])
def test_features_take_at_most_a_quarter_of_the_free_memory(monkeypatch, free, held):
    """A hundred days of 40 minutes, at 32 bytes a minute, take 128,000 bytes."""
    monkeypatch.setattr(batches, "free_bytes", lambda: free)
    data = new_data("days")
    data.setup("fit")
    assert data.needs_workers != held
    data.teardown("fit")
    assert data.needs_workers


def test_the_gru_keeps_float32_under_autocast():
    gru, inputs = GRU(7, 8, 1, long_memories=True), torch.randn(2, 40, 7)
    with torch.autocast("cpu", torch.bfloat16):
        states = gru(inputs)
    assert torch.equal(states, gru(inputs))


@pytest.mark.parametrize(("recipe", "narrow"), [("days", False), ("windows", True)])
def test_only_the_windows_recipe_takes_bfloat16_and_tf32(recipe, narrow):
    seen = set()

    class Watched(torch.nn.GRU):
        def forward(self, features):
            if self.training and len(features) > 3:  # A network is first tried on three rows.
                seen.add((torch.is_autocast_enabled("cpu"), torch.backends.cudnn.allow_tf32))
            return super().forward(features)

    pretrain = {"steps": 1, **SIZES[recipe]}
    hardware = {"accelerator": "cpu", "precision": "bfloat16"}
    bars, network = st.simulate(symbols=2, dates=8), Watched(7, 8, batch_first=True)
    st.train_encoder(bars, network=network, pretrain=pretrain, **hardware)
    assert seen == {(narrow, narrow)}
    assert torch.backends.cudnn.allow_tf32


def test_stretching_features_equals_stretching_the_prices():
    encoder = st.EncoderModule(new_data("days")).encoder
    stretched = _stretched(encoder, encoder.prepare(PRICES), torch.full((100, 1), 1.7))
    from_prices = encoder.prepare((PRICES / PRICES[:, :1, :1]) ** 1.7)
    assert_close(*map(encoder.standardise, (stretched, from_prices)), atol=1e-3, rtol=0)


def test_the_past_sees_no_later_minute_and_the_future_no_earlier_one():
    recipe = st.EncoderModule(new_data("days")).recipe

    def views(prices):
        return recipe.views(recipe.encoder.prepare(prices), torch.tensor([[20]]))[0, 0]

    other_past, other_future = PRICES[:1].copy(), PRICES[:1].copy()
    other_past[0, 1:19], other_future[0, 20:] = PRICES[1, 1:19], PRICES[1, 20:]
    for changed, same in ((other_future, 0), (other_past, 1)):
        assert_close(views(changed)[same], views(PRICES[:1])[same])
        assert (views(changed)[1 - same] - views(PRICES[:1])[1 - same]).abs().max() > 0.01


@pytest.fixture(scope="module")
def windows():
    data = new_data("windows", window=20, batch_size=64)
    return st.EncoderModule(data).recipe, data.batch(0)


def views_of(recipe, batch, seed=0):
    return recipe.views(batch, np.random.default_rng(seed))


def test_windows_depend_on_the_seed_alone_and_the_shares_of_a_batch_are_the_batch(windows):
    recipe, batch = windows
    whole = views_of(recipe, batch)[0]
    assert whole.shape == (64, 2, 20, 7)
    assert not torch.equal(whole, views_of(recipe, batch, 1)[0])
    assert (whole[:, 0] != whole[:, 1]).float().mean() > 0.9
    assert 0.08 < (whole == recipe.encoder.means).all(dim=-1).float().mean() < 0.12
    shares = [slice(start, start + 16) for start in range(0, 64, 16)]
    parts = [batch._replace(values=batch.values[share], share=share) for share in shares]
    assert torch.equal(torch.cat([views_of(recipe, part)[0] for part in parts]), whole)


def test_no_window_passes_its_end_or_turns_a_move_round(windows):
    recipe, batch = windows
    ends = torch.from_numpy(np.random.default_rng(0).integers(1, batch.lengths + 1))[:, None]
    later = torch.arange(40) >= ends
    changed = batch._replace(values=batch.values + later[..., None])
    assert later.any()
    assert torch.equal(views_of(recipe, changed)[0], views_of(recipe, batch)[0])

    column = list(SEVEN_FEATURES).index("since_open")
    plain = cut_windows(batch.features, ends, 20)[0][..., column].mean(dim=-1)
    moved = plain[:, 0].abs() > 0.5 * recipe.encoder.stds[column]
    assert moved.sum() > 10
    assert (views_of(recipe, batch)[0][..., column].mean(dim=-1).sign() == plain.sign())[
        moved
    ].all()


def test_a_day_encoder_starts_with_memories_from_a_minute_to_a_day():
    gru = GRU(7, 8, 1, long_memories=True)
    forgotten = 1 - (gru.bias_ih_l0 + gru.bias_hh_l0)[8:16].sigmoid()
    assert (1 / forgotten[[0, -1]]).tolist() == pytest.approx([2, 391], rel=1e-3)


def test_recall_measures_the_path_by_hand_and_is_lost_on_noise():
    closes = torch.tensor([[0.01, 0.03, 0.02, 0.0, 0.01, 9.0]])
    change, drawdown, rebound, straightness = describe_past(closes, torch.tensor([[5]]))[0, 0, :4]
    assert [change, drawdown, rebound, straightness] == pytest.approx([0, -0.02, 0.01, 0], abs=1e-6)
    states, noise = torch.randn(2, 2000, 8, generator=torch.Generator().manual_seed(0))
    assert recall_loss(states, 3 * states[:, :2] + 1) < 0.02 < 0.97 < recall_loss(states, noise)


@every_recipe
@pytest.mark.filterwarnings("ignore:::lightning")
@pytest.mark.parametrize(("precision", "steps"), [("32-true", 25), ("bf16-mixed", 15)])
def test_a_plain_trainer_lowers_the_held_out_loss_without_collapse(
    recipe, precision, steps, tmp_path
):
    data = new_data(recipe, steps=steps)
    module = st.EncoderModule(data)
    before, states = loss_of(module, data.validation_batches()[0])
    trainer = Trainer(
        accelerator="cpu", precision=precision, max_epochs=1, default_root_dir=tmp_path
    )
    trainer.fit(module, data)
    logged = trainer.callback_metrics
    assert trainer.global_step == steps
    assert logged["validation/loss"] < 0.9 * before["loss"]
    assert logged["validation/spread"] > states.std(dim=0).mean()
    assert logged["validation/effective_rank"] > 3
    assert logged["train/loss"] == pytest.approx(
        25 * logged["train/invariance"]
        + 25 * logged["train/variance"]
        + logged["train/covariance"]
        + 25 * logged.get("train/recall", 0)
    )
