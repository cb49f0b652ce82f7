import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from softtape.llm.local.prefix_cache import PrefixCachedLM
from softtape.llm.local.sampling import choose
from softtape.llm.prompt import Prompt, Sampling


def sampling(top_p, rows=0):
    return Sampling(temperature=0.7, top_p=top_p, seeds=range(rows))


class Operations(TorchDispatchMode):
    """Records each operation's name."""

    def __enter__(self):
        self.names = []
        return super().__enter__()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.names.append(func.overloadpacket.__name__)
        return func(*args, **(kwargs or {}))


def test_sampling_draws_from_the_nucleus_in_proportion():
    logits = 0.7 * torch.tensor([0.3, 0.04, 0.6, 0.06]).log().expand(90, -1)
    drawn = choose(logits, sampling(0.8), [(k + 0.5) / 90 for k in range(90)])
    assert np.bincount(drawn, minlength=4).tolist() == [30, 0, 60, 0]


@pytest.mark.parametrize("top_p", [0.01, 0.9, 1])
@pytest.mark.parametrize("spread", [0.3, 5])
def test_draws_are_those_of_a_full_stable_sort_even_among_ties(top_p, spread):
    rng = np.random.default_rng(0)
    logits, uniforms = (spread * rng.normal(size=(40, 3000))).round(1), rng.random(40)
    expected = []
    for row, uniform in zip(logits, uniforms, strict=True):
        chances = np.exp(row / 0.7) / np.exp(row / 0.7).sum()
        order = np.argsort(-chances, kind="stable")
        chances[order[chances[order].cumsum() - chances[order] >= top_p]] = 0
        expected.append(np.searchsorted(chances.cumsum(), uniform * chances.sum(), side="right"))
    assert choose(torch.tensor(logits), sampling(top_p), uniforms).tolist() == expected


def test_a_peaked_vocabulary_is_not_sorted():
    with Operations() as seen:
        choose(5 * torch.randn(2, 5000), sampling(0.9), [0.5, 0.5])
    assert "sort" not in seen.names


def test_a_note_waits_for_the_device_no_more_often_with_more_rows(tiny_model):
    waits = []
    for rows in (1, 8):
        with Operations() as seen:
            PrefixCachedLM(tiny_model("llama")).write(
                [Prompt("It rose.")] * rows, max_tokens=3, sampling=sampling(0.9, rows)
            )
        waits.append(seen.names.count("_local_scalar_dense"))
    assert waits[0] == waits[1]
