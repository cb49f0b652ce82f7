"""Every decision's state from one pass over each day, against a window for each decision.

These are two designs, and not two ways to one answer: the first remembers the whole day, and the
second its last two hours. So the ratio is what the default recipe saves over the paper's windows.
"""

import numpy as np
import torch

from benchmarks.harness import Comparison
from softtape.data.grid import build_panel
from softtape.data.simulator import Simulation, simulate
from softtape_encoder.feature_encoder import FeatureEncoder
from softtape_encoder.gru import GRU

INTERVAL, WINDOW, BATCH = 10, 120, 256


def compare() -> Comparison:
    torch.manual_seed(0)
    panel = build_panel(simulate(Simulation(), seed=0))
    prices, network = panel.prices, GRU(7, 64, 1, long_memories=True)
    encoder, ends = FeatureEncoder(network), np.arange(INTERVAL, prices.shape[1], INTERVAL)

    def ours() -> torch.Tensor:
        rows = np.arange(len(prices)).repeat(len(ends))
        states = encoder.states_at(panel, rows, np.tile(ends, len(prices)))
        return states.view(len(prices), len(ends), -1)

    @torch.inference_mode()
    def baseline() -> torch.Tensor:
        """Features are worked out once a day, and no window is padded."""
        states = []
        for days in np.split(prices, range(BATCH, len(prices), BATCH)):
            features = encoder.standardise(encoder.prepare(days))
            windows = (features[:, max(end - WINDOW, 0) : end] for end in ends)
            states.append(torch.stack([network(each)[:, -1] for each in windows], dim=1))
        return torch.cat(states)

    def check(whole_day: torch.Tensor, windowed: torch.Tensor) -> None:
        """They can agree only while the window still reaches back to the open."""
        torch.testing.assert_close(whole_day[:, ends <= WINDOW], windowed[:, ends <= WINDOW])

    return Comparison(
        ours=ours,
        baseline=baseline,
        check=check,
        setting=f"{len(ends)} steps of {len(prices):,} stock-days, features included. The two "
        f"designs give the same states only in the first {(ends <= WINDOW).sum()}",
        floor=4,
        repeats=5,
    )
