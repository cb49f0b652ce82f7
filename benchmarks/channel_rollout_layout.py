"""A channel's decisions with the tokens in the reply, against transformers with them before it."""

from benchmarks import channel_rollout_cached
from benchmarks.harness import Comparison


def compare() -> Comparison:
    return channel_rollout_cached.compare(in_reply=True)
