"""A channel's decisions in the default layout, against cached transformers on seven tokens."""

from benchmarks import channel_rollout_cached
from benchmarks.harness import Comparison


def compare() -> Comparison:
    return channel_rollout_cached.compare(in_reply=True)
