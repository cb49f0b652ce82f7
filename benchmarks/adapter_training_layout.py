"""A training step in the default layout, against cached transformers on seven tokens."""

from benchmarks import adapter_training_cached
from benchmarks.harness import Comparison


def compare() -> Comparison:
    return adapter_training_cached.compare(in_reply=True)
