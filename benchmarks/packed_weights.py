"""What packed weights gain on this processor, in CPU time: `python -m benchmarks.packed_weights`.

softtape packs them only where `packing_gains` says so. This packs them whatever the processor.
Name a model after the command to measure it in place of the default one.
"""

import statistics
import sys
import time
from collections.abc import Callable
from unittest.mock import patch

import torch

from softtape.llm.local import loading
from softtape.llm.local.checks import TRIAL, trial_tokens
from softtape.llm.local.cpu_kernels import packing_gains
from softtape.llm.local.prefix_cache import PrefixCachedLM
from softtape.llm.settings import ModelSettings

BATCH, REPEATS = 32, 5


def decide(reader: PrefixCachedLM) -> torch.Tensor:
    with torch.no_grad():
        return reader.logits([TRIAL] * BATCH, trial_tokens(reader.model, BATCH))


def train(reader: PrefixCachedLM) -> torch.Tensor:
    tokens = trial_tokens(reader.model, BATCH).requires_grad_()
    return torch.autograd.grad(reader.logits([TRIAL] * BATCH, tokens).sum(), tokens)[0]


def cpu_seconds(work: Callable[[PrefixCachedLM], torch.Tensor], reader: PrefixCachedLM) -> float:
    start = time.process_time()
    work(reader)
    return time.process_time() - start


def load(name: str | None, *, packed: bool) -> PrefixCachedLM:
    with patch.object(loading, "packing_gains", lambda: packed):
        return PrefixCachedLM(loading.load_model(ModelSettings(model=name)))


def main(name: str | None = None) -> None:
    print(f"softtape {'packs' if packing_gains() else 'does not pack'} weights on this processor.")
    readers = load(name, packed=False), load(name, packed=True)
    for work in (decide, train):
        expected, found = map(work, readers)  # This also packs the weights.
        assert (found - expected).norm() < 1e-3 * expected.norm()
        turns = [[cpu_seconds(work, reader) for reader in readers] for _ in range(REPEATS)]
        plain, packed = map(statistics.median, zip(*turns, strict=True))
        print(f"{work.__name__}: {plain:.2f} s plain, {packed:.2f} s packed, {plain / packed:.2f}x")


if __name__ == "__main__":
    main(*sys.argv[1:])
