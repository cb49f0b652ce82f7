import numpy as np
import pytest
import torch
from lightning.pytorch import Trainer
from torch.nn.utils.rnn import pack_padded_sequence
from torch.testing import assert_close
from torch.utils.data import DataLoader

from softtape_encoder.features import fit_scales
from softtape_encoder.gru import PriceEncoder, feature_windows
from softtape_encoder.recipes import Windows, two_views
from tests.encoder.paths import random_prices

PRICES = random_prices(100, 40)
SCALES = fit_scales(PRICES, np.full(100, 40))
WINDOWS, LENGTHS = feature_windows(PRICES, np.arange(4), np.array([1, 5, 12, 40]), 12)


def new_encoder():
    torch.manual_seed(0)
    encoder = PriceEncoder(hidden=16, layers=2, window=12)
    encoder.set_scales(SCALES)
    return encoder


def new_module(**options):
    torch.manual_seed(0)
    sizes = {"hidden": 16, "layers": 2, "window": 12, "expander": 16, "batch_size": 32}
    recipe = Windows(**sizes, learning_rate=0.01, steps=40, **options)
    recipe.fit_scales(PRICES, np.full(100, 40))
    return recipe


def batch(step):
    rng = np.random.default_rng(step)
    rows, ends = rng.integers(100, size=32), rng.integers(1, 41, size=32)
    return two_views(PRICES, rows, ends, window=12, scales=SCALES, rng=rng)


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


def test_micro_batches_change_neither_loss_nor_gradients():
    results = []
    for module in (new_module(), new_module(micro_batch=5)):
        loss = module.loss(batch(0))["loss"]
        results.append((loss, torch.autograd.grad(loss, list(module.parameters()))))
    assert_close(*results, rtol=1e-4, atol=1e-4)


def test_micro_batches_keep_fewer_activations():
    def kept(module):
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.append(t.numel()), id):
            module.loss(batch(0))
        return sum(sizes)

    assert kept(new_module(micro_batch=4)) < kept(new_module()) / 5


@pytest.mark.filterwarnings("ignore:::lightning")
@pytest.mark.parametrize(("precision", "steps"), [("32-true", 40), ("bf16-mixed", 10)])
def test_training_lowers_the_held_out_loss_without_collapse(precision, steps, tmp_path):
    module = new_module()
    before = module.loss(batch(1000))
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
    loaders = (DataLoader(s, batch_size=None, collate_fn=batch) for s in (range(steps), [1000]))
    trainer.fit(module, *loaders)
    logged = trainer.callback_metrics
    assert logged["validation/loss"] < 0.9 * before["loss"]
    assert logged["validation/spread"] > before["spread"]
    assert logged["validation/effective_rank"] > 3
    assert logged["train/loss"] == pytest.approx(
        25 * logged["train/invariance"] + 25 * logged["train/variance"] + logged["train/covariance"]
    )
    assert {"train/spread", "train/effective_rank"} <= set(logged)
