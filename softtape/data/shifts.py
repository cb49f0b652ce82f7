"""Find the stock-days whose clock is off by whole half hours, from regular hours alone.

On such a day the session holds a stretch of extended hours, or of nothing. So it is far quieter
than the stock's other days, up to or from the very minute at which the true session begins or ends.
"""

from collections.abc import Iterator

import numpy as np

_STEP = 30  # minutes
_QUIET = 0.4  # of the usual root of volume, so about a sixth of the usual volume
_DENSE = 0.8  # of the minutes have a bar
# Minutes on each side of the step. Large trades are still reported just after a close.
_BEFORE, _AFTER = 15, 5


def shifted_days(roots: np.ndarray, moves: np.ndarray) -> Iterator[tuple[int, int]]:
    """Yield each shifted day's row, and by how many minutes its clock is late.

    Args:
        roots: One stock's (day, minute) square roots of volume, with NaN where there is no bar.
        moves: Whether the (day, minute) bar closes at another price than the one before it.
    """
    for side, order in ((1, slice(None)), (-1, slice(None, None, -1))):
        for day, minutes in _quiet_starts(roots[:, order], moves[:, order]):
            yield day, side * minutes


def _quiet_starts(roots: np.ndarray, moves: np.ndarray) -> Iterator[tuple[int, int]]:
    days, bins = len(roots), roots.shape[1] // _STEP
    if days < 2 or bins < 3:
        return
    busy = np.nansum(roots[:, : bins * _STEP].reshape(days, bins, _STEP), axis=2)
    usual = np.quantile(busy, 0.75, axis=0, method="higher")  # which many shifted days leave sound
    if not usual.all():
        return
    level = busy / usual
    for day in np.flatnonzero(level[:, 0] < _QUIET):
        root, present = np.nan_to_num(roots[day]), ~np.isnan(roots[day])
        for step in np.argsort(-np.diff(level[day]))[:3] + 1:  # the steepest rises
            start = step * _STEP
            quiet = level[day, :step].mean() < _QUIET * min(1, level[day, step:].mean())
            before, after = (
                np.median(root[start - _BEFORE : start]),
                np.median(root[start:][:_AFTER]),
            )
            if present[:start].any():
                # A stock that is halted, or held at its price limit, does not move.
                plausible = moves[day, : start - _BEFORE].sum() > 1
            else:
                # A download may begin or end in the middle of its first or last day.
                plausible = present[start] and 0 < day < days - 1
            if quiet and before < _QUIET * after and plausible and present[start:].mean() >= _DENSE:
                yield int(day), int(start)
                break
