import numpy as np
import torch

from softtape_encoder.features import SEVEN_FEATURES, fit_scales
from softtape_encoder.gru import feature_windows
from softtape_encoder.recipes import two_views
from tests.encoder.paths import random_prices

PRICES = random_prices(64, 60)
ROWS = np.arange(64)
ENDS = np.random.default_rng(0).integers(1, 41, 64)
SCALES = fit_scales(PRICES, np.full(64, 60))


def views(prices=PRICES, ends=ENDS, *, seed=0, **options):
    rng = np.random.default_rng(seed)
    return two_views(prices, ROWS, ends, window=20, scales=SCALES, rng=rng, **options)


def test_views_depend_on_the_seed_alone_and_differ_from_each_other():
    windows = views().windows
    assert windows.shape == (64, 2, 20, 7)
    assert torch.equal(windows, views().windows)
    assert not torch.equal(windows, views(seed=1).windows)
    assert (windows[:, 0] != windows[:, 1]).float().mean() > 0.9


def test_the_parts_of_a_batch_are_the_batch():
    parts = [views(part=slice(start, start + 16)) for start in range(0, 64, 16)]
    assert torch.equal(torch.cat([part.windows for part in parts]), views().windows)
    assert torch.equal(torch.cat([part.lengths for part in parts]), views().lengths)


def test_no_view_passes_its_end():
    changed = PRICES.copy()
    changed[np.arange(60) >= ENDS[:, None]] *= 2
    assert torch.equal(views(changed).windows, views().windows)
    assert views().lengths.min() == 1


def test_views_keep_the_direction_of_a_move():
    ends, column = np.full(64, 60), SEVEN_FEATURES.index("since_open")
    plain = feature_windows(PRICES, ROWS, ends, 20)[0][..., column].mean(dim=-1)
    moved = plain.abs() > 0.3 * SCALES.stds[column]
    seen = views(ends=ends).windows[..., column].mean(dim=-1)
    assert moved.sum() > 40
    assert (seen.sign() == plain.sign()[:, None])[moved].all()


def test_about_a_tenth_of_the_minutes_are_masked():
    masked = (views().windows == torch.from_numpy(SCALES.means)).all(dim=-1)
    assert 0.08 < masked.float().mean() < 0.12
