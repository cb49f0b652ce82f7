import numpy as np
import torch

from softtape_encoder.features import SEVEN_FEATURES
from softtape_encoder.gru import cut_windows
from softtape_encoder.windows import Windows
from tests.encoder.paths import random_prices

PRICES, LENGTHS = random_prices(64, 60), np.full(64, 60)
RECIPE = Windows(hidden=4, layers=1, window=20, expander=4, batch_size=64, learning_rate=0, steps=1)
RECIPE.prepare(PRICES, LENGTHS, None)


def draws(seed=0, part=slice(None)):
    return RECIPE.batch(PRICES, LENGTHS, np.random.default_rng(seed), part)


def views(*arguments):
    return RECIPE.views(draws(*arguments))[0]


def test_views_depend_on_the_seed_alone_and_differ_from_each_other():
    windows = views()
    assert windows.shape == (64, 2, 20, 7)
    assert torch.equal(windows, views())
    assert not torch.equal(windows, views(1))
    assert (windows[:, 0] != windows[:, 1]).float().mean() > 0.9


def test_the_parts_of_a_batch_are_the_batch():
    parts = [views(0, slice(start, start + 16)) for start in range(0, 64, 16)]
    assert torch.equal(torch.cat(parts), views())


def test_no_view_passes_its_end():
    drawn = draws()
    later = torch.arange(drawn.features.shape[1]) >= drawn.ends.amax(dim=1, keepdim=True)
    changed = drawn._replace(features=drawn.features + later[..., None])
    assert later.any()
    assert torch.equal(RECIPE.views(changed)[0], views())


def test_views_keep_the_direction_of_a_move():
    drawn, column = draws(), SEVEN_FEATURES.index("since_open")
    plain = cut_windows(drawn.features, drawn.ends, 20)[0][..., column].mean(dim=-1)
    moved = plain.abs() > 0.3 * RECIPE.scales.stds[column]
    assert moved.sum() > 60
    assert (views()[..., column].mean(dim=-1).sign() == plain.sign())[moved].all()


def test_about_a_tenth_of_the_minutes_are_masked():
    masked = (views() == torch.from_numpy(RECIPE.scales.means)).all(dim=-1)
    assert 0.08 < masked.float().mean() < 0.12
