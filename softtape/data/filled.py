"""Notice bars whose empty minutes were interpolated or filled backwards, which leaks the future."""

import numpy as np

from softtape.data.panel import CLOSE, Panel

_MOST_SHARE = 0.01  # Vendors lose the odd minute's volume.
_DAYS_AT_ONCE = 4096


def filled_price_doubt(panel: Panel) -> str | None:
    """Return a sentence if prices often move in minutes without volume, on days that have some."""
    silent = np.zeros(len(panel), dtype=int)
    for start in range(0, len(panel), _DAYS_AT_ONCE):
        rows = slice(start, start + _DAYS_AT_ONCE)
        closes, traded = panel.prices[rows, :, CLOSE], panel.volumes[rows] > 0
        # Some vendors give no volume for a day's first or last minutes, so only gaps count.
        before = np.maximum.accumulate(traded, axis=1)
        after = np.maximum.accumulate(traded[:, ::-1], axis=1)[:, ::-1]
        gap = (before & after & ~traded)[:, 1:]
        silent[rows] = (gap & (closes[:, 1:] != closes[:, :-1])).sum(axis=1)
    share = silent.sum() / max(panel.lengths.sum(), 1)
    if share <= _MOST_SHARE:
        return None
    worst = silent.argmax()
    return (
        f"Prices move without any volume in {share:.0%} of the minutes, most often for "
        f"{panel.symbols[worst]} on {panel.dates[worst]}. They may have been filled in from later "
        "prices, so no verdict of skill is given. Remove those minutes, and the last trade stands."
    )
