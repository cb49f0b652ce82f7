import numpy as np
import pytest
import torch

from softtape_encoder.vicreg import effective_rank, vicreg_loss


def test_the_loss_matches_its_formula():
    first, second = np.random.default_rng(0).normal(0, [0.2, 0.5, 1, 2], (2, 16, 4))
    invariance = np.mean((first - second) ** 2)
    variance = covariance = 0
    for view in (first, second):
        variance += np.maximum(0, 1 - np.sqrt(view.var(axis=0, ddof=1) + 1e-4)).mean() / 2
        covariance += np.sum(np.cov(view.T)[~np.eye(4, dtype=bool)] ** 2) / 4
    expected = [25 * invariance + 25 * variance + covariance, invariance, variance, covariance]
    terms = vicreg_loss(torch.tensor(first), torch.tensor(second))
    assert [term.item() for term in terms] == pytest.approx(expected, rel=1e-5)


def test_mixed_precision_leaves_the_loss_in_float32():
    first, second = torch.randn(2, 16, 8, generator=torch.Generator().manual_seed(0)).bfloat16()
    with torch.autocast("cpu", dtype=torch.bfloat16):
        mixed = vicreg_loss(first, second).loss
    assert mixed.dtype == torch.float32
    assert mixed == vicreg_loss(first.float(), second.float()).loss


def test_a_batch_of_one_is_refused():
    with pytest.raises(ValueError, match="at least 2"):
        vicreg_loss(torch.ones(1, 4), torch.ones(1, 4))


@pytest.mark.parametrize("directions", [0, 1, 3, 8])
def test_effective_rank_counts_equally_used_directions(directions):
    axes = torch.eye(8) * (torch.arange(8) < directions)
    states = torch.cat([axes, -axes]) + 5
    assert effective_rank(states).item() == pytest.approx(max(directions, 1), rel=1e-4)


def test_states_that_are_not_finite_have_no_rank():
    assert effective_rank(torch.full((4, 3), torch.nan)).isnan()
