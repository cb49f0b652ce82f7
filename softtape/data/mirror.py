"""Mirrored paths: the same sizes of moves and the same co-movement, with nothing to forecast."""

from dataclasses import replace

import numpy as np

from softtape.data.panel import CLOSE, HIGH, LOW, OPEN, Panel


def mirrored(panel: Panel, *, seed: int, replay: int) -> Panel:
    """Reflect each bar about the previous close, or not, by one coin for each date and minute."""
    dates, date_of_row = np.unique(panel.dates, return_inverse=True)
    # Keyed by the date, so that a stock-day's path does not depend on what else was sampled.
    coins = [
        np.random.default_rng([seed, replay, day.toordinal()]).random(panel.prices.shape[1]) < 0.5
        for day in dates.tolist()
    ]
    flipped = np.array(coins)[date_of_row, :, None]  # (stock_day, minute, 1)

    opens = panel.prices[:, :1, OPEN]
    previous = np.concatenate([opens, panel.prices[:, :-1, CLOSE]], axis=1)
    ratios = panel.prices / previous[..., None]
    ratios = np.where(flipped, 1 / ratios[..., [OPEN, LOW, HIGH, CLOSE]], ratios)
    new_previous = np.concatenate([opens, ratios[:, :-1, CLOSE]], axis=1).cumprod(axis=1)
    return replace(panel, prices=ratios * new_previous[..., None])
