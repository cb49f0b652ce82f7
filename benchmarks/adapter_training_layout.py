"""A training step with the soft tokens in the reply, against transformers with them before it."""

from benchmarks import adapter_training_cached
from benchmarks.harness import Comparison


def compare() -> Comparison:
    return adapter_training_cached.compare(in_reply=True)
