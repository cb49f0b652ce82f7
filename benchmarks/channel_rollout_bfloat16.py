"""What `--precision bfloat16` gains over our own float32, and how many decisions stay."""

from functools import partial

import numpy as np
import torch

from benchmarks.channel_rollout_cached import SETTING, player
from benchmarks.harness import Comparison
from softtape.llm.local.loading import load_model
from softtape.llm.local.prefix_cache import PrefixCachedLM
from softtape.llm.settings import ModelSettings


def agreement(rounded: np.ndarray, exact: np.ndarray) -> dict[str, float]:
    """The share of equal decisions, with the offset at the median, where rounding flips most."""
    offset = np.median(exact)
    same = float(np.mean((rounded > offset) == (exact > offset)))
    assert same > 0.8, "bfloat16 gives other decisions than rounding explains"
    return {"agreement": same}


def compare() -> Comparison:
    exact, rounded = load_model(ModelSettings()), load_model(ModelSettings(), dtype=torch.bfloat16)
    play = player(exact)
    return Comparison(
        ours=partial(play, PrefixCachedLM(rounded)),
        baseline=partial(play, PrefixCachedLM(exact)),
        check=agreement,
        setting=SETTING,
        floor=0,  # A processor without bfloat16 instructions loses by it.
        repeats=1,
    )
