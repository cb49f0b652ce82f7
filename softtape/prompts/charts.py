"""The chart that a model sees, for rollouts, reports and users alike."""

import threading
from functools import lru_cache
from numbers import Integral
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from softtape.errors import SofttapeError, require
from softtape_charts import ChartConfig

if TYPE_CHECKING:
    from softtape_charts.renderer import ChartRenderer

_LARGEST_SIZE = 4096
_LONGEST_DAY_MINUTES = 24 * 60


def render_chart(
    prices: ArrayLike,
    volumes: ArrayLike,
    day_minutes: int,
    size: int = ChartConfig.size,
    style: str = ChartConfig.style,
) -> np.ndarray:
    """Draw a day's completed minutes as a model would see them.

    The picture shows no symbol, date, price level or volume level.

    Args:
        prices: (minute, open/high/low/close), for every completed minute since the open.
        volumes: (minute,).
        day_minutes: The length of the whole session, such as 390 in New York.
        size: The picture's side in pixels, from 32 to 4,096.
        style: How the bars are drawn, as `chart_style` takes it.

    Returns:
        The pixels, (size, size, red/green/blue) uint8.

    Example:
        >>> pixels = softtape.render_chart(prices[:120], volumes[:120], day_minutes=390)
        >>> PIL.Image.fromarray(pixels)
    """
    limits = (("size", size, _LARGEST_SIZE), ("day_minutes", day_minutes, _LONGEST_DAY_MINUTES))
    for name, value, most in limits:
        require(
            isinstance(value, Integral) and value <= most,
            f"{name} must be a whole number of at most {most:,}, not {value!r}.",
        )
    try:
        bars = np.asarray(prices, dtype=np.float64), np.asarray(volumes, dtype=np.float64)
        return draw_chart(ChartConfig(size=int(size), style=style), *bars, int(day_minutes))
    except (TypeError, ValueError) as error:
        raise SofttapeError(str(error)) from error


def draw_chart(
    config: ChartConfig, prices: np.ndarray, volumes: np.ndarray, day_minutes: int
) -> np.ndarray:
    renderer = _renderer(config, threading.get_ident())
    return renderer.render(prices, volumes, day_minutes=day_minutes)


@lru_cache(maxsize=8)
def _renderer(config: ChartConfig, thread: int) -> "ChartRenderer":
    """A renderer keeps its frames and draws on one canvas, so each thread reuses its own."""
    from softtape_charts.renderer import ChartRenderer  # matplotlib is slow to load.

    return ChartRenderer(config)
