"""The return that follows each decision, from minute bars. Rollouts, training and logs use these.

A moment is a number of the session's completed minutes. Its price is the last of their closes, or
the day's open after none. So a return never includes a bar that the agent could have seen whole.
"""

import numpy as np

from softtape.data.panel import CLOSE, HIGH, LOW, OPEN, Panel


def labels(
    panel: Panel, day: np.ndarray, earlier: np.ndarray, start: np.ndarray, end: np.ndarray
) -> dict[str, np.ndarray]:
    """Return the columns that the bars add to decisions. The four arrays broadcast together.

    Args:
        panel: The bars.
        day: Each decision's row of the panel.
        earlier: The moment of the decision before it, or 0.
        start: Its own moment.
        end: The moment at which its position ends.
    """
    opens = panel.prices[day, 0, OPEN]
    # Past changes use prices as a policy is shown them: divided by the day's open, and rounded.
    seen, before = (np.round(price_at(panel, day, at) / opens, 12) for at in (start, earlier))
    return {
        "return_bps": change_bps(panel, day, start, end),
        "delayed_return_bps": change_bps(panel, day, start + 1, end + 1),
        "since_open_bps": (seen - 1) * 1e4,
        "last_return_bps": (seen / before - 1) * 1e4,
        "locked": _locked(panel, day, start, end),
    }


def change_bps(panel: Panel, day: np.ndarray, start: np.ndarray, end: np.ndarray) -> np.ndarray:
    return (price_at(panel, day, end) / price_at(panel, day, start) - 1) * 1e4


def price_at(panel: Panel, day: np.ndarray, moment: np.ndarray) -> np.ndarray:
    """Return the price at each moment. A moment past the close has the closing price."""
    last = np.clip(moment, 1, panel.lengths[day]) - 1
    return np.where(moment > 0, panel.prices[day, last, CLOSE], panel.prices[day, 0, OPEN])


def _locked(panel: Panel, day: np.ndarray, start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """Tell whether all the minutes between two moments traded at one price."""
    high, low = panel.prices[:, :, HIGH], panel.prices[:, :, LOW]
    ranged = np.pad(np.cumsum(high != low, axis=1, dtype=np.int16), ((0, 0), (1, 0)))
    jumped = np.pad(
        np.cumsum(high[:, 1:] != high[:, :-1], axis=1, dtype=np.int16), ((0, 0), (1, 1))
    )
    one_price_each = ranged[day, end] == ranged[day, start]
    return one_price_each & (jumped[day, end - 1] == jumped[day, start])
