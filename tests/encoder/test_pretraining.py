from functools import partial

import numpy as np
import pytest
import torch
from lightning.pytorch import Trainer
from torch.nn.utils.rnn import pack_padded_sequence
from torch.testing import assert_close
from torch.utils.data import DataLoader

from softtape_encoder.days import Days
from softtape_encoder.features import SEVEN_FEATURES, fit_scales, price_features
from softtape_encoder.gru import PriceEncoder, cut_windows, day_features
from softtape_encoder.recall import describe_past, recall_loss
from softtape_encoder.windows import Windows
from tests.encoder.paths import random_prices

PRICES = random_prices(100, 40)
SCALES = fit_scales(PRICES, np.full(100, 40))
WINDOWS, LENGTHS = cut_windows(
    torch.tensor(price_features(PRICES[:4])), torch.tensor([1, 5, 12, 40]), 12
)
SESSIONS = np.tile([40, 25], 50)
every_recipe = pytest.mark.parametrize("kind", [Days, Windows])


def new_encoder():
    torch.manual_seed(0)
    encoder = PriceEncoder(hidden=16, layers=2, window=12)
    encoder.set_scales(SCALES)
    return encoder


def new_module(kind, **options):
    torch.manual_seed(0)
    own = {"window": 12, "batch_size": 32} if kind is Windows else {"stock_days": 32}
    own |= {} if kind is Windows else {"recall_weight": 25}
    recipe = kind(hidden=16, layers=2, expander=16, learning_rate=0.01, steps=40, **own, **options)
    recipe.prepare(PRICES, SESSIONS, None)
    return recipe


def batch(recipe, step, prices=PRICES):
    return recipe.batch(prices, SESSIONS, np.random.default_rng(step), slice(None))


def test_padded_windows_give_the_states_of_packed_sequences():
    encoder = new_encoder()
    standardised = (WINDOWS - torch.tensor(SCALES.means)) / torch.tensor(SCALES.stds)
    packed = pack_padded_sequence(standardised, LENGTHS, batch_first=True, enforce_sorted=False)
    assert_close(encoder(WINDOWS, LENGTHS), encoder.gru(packed)[1][-1])


def test_extreme_values_are_clipped():
    encoder, large, larger = new_encoder(), WINDOWS.clone(), WINDOWS.clone()
    large[:, 0, 0], larger[:, 0, 0] = 0.01, 10
    assert torch.equal(encoder(large, LENGTHS), encoder(larger, LENGTHS))


def test_saved_weights_carry_the_scales():
    encoder, reloaded = new_encoder(), PriceEncoder(hidden=16, layers=2, window=12)
    reloaded.load_state_dict(encoder.state_dict())
    assert torch.equal(reloaded(WINDOWS, LENGTHS), encoder(WINDOWS, LENGTHS))


@every_recipe
def test_micro_batches_change_neither_loss_nor_gradients(kind):
    results = []
    for module in (new_module(kind), new_module(kind, micro_batch=5)):
        loss = module.loss(batch(module, 0))[0]["loss"]
        results.append((loss, torch.autograd.grad(loss, list(module.parameters()))))
    assert_close(*results, rtol=1e-3, atol=1e-3)


@every_recipe
def test_micro_batches_keep_fewer_activations(kind):
    def kept(module):
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.append(t.numel()), id):
            module.loss(batch(module, 0))
        return sum(sizes)

    assert kept(new_module(kind, micro_batch=4)) < kept(new_module(kind)) / 5


@every_recipe
def test_the_padding_after_a_short_day_reaches_no_loss(kind):
    module, changed = new_module(kind), PRICES.copy()
    changed[1::2, 25:] *= 1.1
    assert_close(*(module.loss(batch(module, 0, prices))[0] for prices in (PRICES, changed)))


def test_the_past_sees_no_later_minute_and_the_future_no_earlier_one():
    module, anchors = new_module(Days), torch.tensor([[20]])

    def views(prices):
        return module.views(day_features(prices, SEVEN_FEATURES, module.scales.units), anchors)[
            0, 0
        ]

    other_past, other_future = PRICES[:1].copy(), PRICES[:1].copy()
    other_past[0, 1:19], other_future[0, 20:] = PRICES[1, 1:19], PRICES[1, 20:]
    for changed, same in ((other_future, 0), (other_past, 1)):
        assert_close(views(changed)[same], views(PRICES[:1])[same])
        assert (views(changed)[1 - same] - views(PRICES[:1])[1 - same]).abs().max() > 0.01


def test_a_day_encoder_starts_with_memories_from_a_minute_to_a_day():
    gru = PriceEncoder(hidden=8, layers=1, window=None).gru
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
@pytest.mark.parametrize(("precision", "steps"), [("32-true", 25), ("bf16-mixed", 10)])
def test_training_lowers_the_held_out_loss_without_collapse(kind, precision, steps, tmp_path):
    module = new_module(kind)
    before, states = module.loss(batch(module, 1000))
    trainer = Trainer(
        accelerator="cpu",
        precision=precision,
        max_epochs=1,
        default_root_dir=tmp_path,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    loaders = (
        DataLoader(s, batch_size=None, collate_fn=partial(batch, module))
        for s in (range(steps), [1000])
    )
    trainer.fit(module, *loaders)
    logged = trainer.callback_metrics
    assert logged["validation/loss"] < 0.9 * before["loss"]
    assert logged["validation/spread"] > states.std(dim=0).mean()
    assert logged["validation/effective_rank"] > 3
    assert logged["train/loss"] == pytest.approx(
        25 * logged["train/invariance"]
        + 25 * logged["train/variance"]
        + logged["train/covariance"]
        + 25 * logged.get("train/recall", 0)
    )
