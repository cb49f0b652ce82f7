"""The picture that a model sees, in any of the styles that `chart_style` takes."""

from collections.abc import Callable
from functools import partial
from typing import Protocol

import numpy as np

from softtape_charts import ChartConfig
from softtape_charts.candles import CandleChart
from softtape_charts.canvas import Canvas
from softtape_charts.lines import BlankQuoteChart, LineChart, QuoteChart

SMALLEST_SIZE = 32


class Style(Protocol):
    def draw(self, prices: np.ndarray, volumes: np.ndarray, day_minutes: int) -> None:
        """Paint over the whole canvas. Neither the price level nor the volume level may show."""


# Channels and runs store these names, so an entry never changes its pixels.
STYLES: dict[str, Callable[[Canvas], Style]] = {
    "quote": QuoteChart,
    "quote_volume": partial(QuoteChart, volume=True),
    "quote_blank": BlankQuoteChart,
    "line": LineChart,
    "line_volume": partial(LineChart, volume=True),
    "candles": CandleChart,
    "candles_plain": partial(CandleChart, volume=False),
}


class ChartRenderer:
    """Draws square charts on one reused canvas, so give each thread its own.

    Example:
        >>> ChartRenderer(ChartConfig(size=256)).render(prices, volumes, day_minutes=240)
    """

    def __init__(self, config: ChartConfig) -> None:
        if config.size < SMALLEST_SIZE:
            raise ValueError(
                f"A chart needs at least {SMALLEST_SIZE} pixels a side, not {config.size}."
            )
        if config.style not in STYLES:
            raise ValueError(f"No chart style {config.style!r}. Choose from: {', '.join(STYLES)}.")
        self._canvas = Canvas(config.size)
        self._style = STYLES[config.style](self._canvas)

    def render(self, prices: np.ndarray, volumes: np.ndarray, *, day_minutes: int) -> np.ndarray:
        """Draw the completed minutes of a day that lasts `day_minutes`.

        `prices` is (minute, open/high/low/close) and `volumes` is (minute,). Returns
        (size, size, red/green/blue) uint8.
        """
        _check(prices, volumes, day_minutes)
        self._style.draw(prices, volumes, day_minutes)
        return self._canvas.pixels()


def _check(prices: np.ndarray, volumes: np.ndarray, day_minutes: int) -> None:
    if prices.ndim != 2 or prices.shape[1] != 4 or volumes.shape != prices.shape[:1]:
        raise ValueError(
            "A chart takes prices of shape (minute, 4) and volumes of shape (minute,), "
            f"not {prices.shape} and {volumes.shape}."
        )
    if not 1 <= len(prices) <= day_minutes:
        raise ValueError(f"A chart takes 1 to {day_minutes} minutes, not {len(prices)}.")
    if not (prices.min() > 0 and prices.max() < np.inf):
        raise ValueError("A chart's prices must be positive and finite.")
    if not (volumes.min() >= 0 and volumes.max() < np.inf):
        raise ValueError("A chart's volumes must be finite and not negative.")
