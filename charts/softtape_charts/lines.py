"""Line charts: the day's closes so far, stretched to fill the frame.

A small model sees a picture as a few tokens, and finds a line's shape far more easily than that of
thin candles. Filling the frame hides the time of day and the size of the move. The quote chart
gives the size back in its heading, as a broker's screen does.
"""

from typing import Any

import numpy as np

from softtape_charts.canvas import (
    DOWN,
    INK,
    PAPER,
    UNCHANGED,
    UP,
    VOLUME,
    Canvas,
    Label,
    whole_pixel,
)

LINE, _FAINT = "#1f77b4", "#b8b8b8"
_VOLUME_BARS = 30
_QUOTE_POINTS = 5
_STILL_PERCENT = 1e-7  # far below a tick, and far above rounding


class LineChart:
    """Every minute's close, titled "Stock price". Sizes are shares of the picture's side."""

    font, thickness, frame_top = 0.06, 0.0136, 0.88

    def __init__(self, canvas: Canvas, *, volume: bool = False) -> None:
        self._canvas, self._volume = canvas, volume
        self._headings: dict[str, Any] = {}

    def heading(self, change_percent: float) -> str:
        return "Stock price"

    def draw_path(self, xs: np.ndarray, ys: np.ndarray, change_percent: float) -> None:
        self._canvas.stroke(LINE, xs, ys, self.thickness * self._canvas.size)

    def draw(self, prices: np.ndarray, volumes: np.ndarray, day_minutes: int) -> None:
        canvas, size = self._canvas, self._canvas.size
        path = np.r_[0, prices[:, 3].astype(np.float64) / prices[0, 0] - 1] * 100
        left, right, top = round(0.04 * size), round(0.96 * size), round(self.frame_top * size)
        bottom = round(0.19 * size) if self._volume else left
        self._draw_heading(self.heading(path[-1]), top + 1)
        canvas.fill(PAPER, 0, size, 0, top + 1)
        canvas.fill(INK, left, right + 1, bottom, top + 1)
        canvas.fill(PAPER, left + 1, right, bottom + 1, top)

        margin = 0.04 * size
        middle, span = (path.max() + path.min()) / 2, max(np.ptp(path), 1e4 * _STILL_PERCENT)
        xs = left + margin + np.arange(len(path)) / len(prices) * (right - left - 2 * margin)
        ys = (bottom + top) / 2 + (path - middle) / span * (top - bottom - 2 * margin)
        self.draw_path(xs, whole_pixel(ys), path[-1])
        if self._volume:
            self._draw_volume(volumes, xs[0], xs[-1], left, bottom - 0.02 * size)

    def _draw_heading(self, text: str, bottom: int) -> None:
        """Text is nearly all of the cost of drawing, so each heading is drawn once and kept."""
        canvas, size = self._canvas, self._canvas.size
        if text not in self._headings:
            canvas.fill(PAPER, 0, size, bottom, size)
            canvas.write([Label(text, size / 2, (bottom + size) / 2, "center")], self.font * size)
            self._headings[text] = canvas.save(size, bottom)
        canvas.restore(self._headings[text])

    def _draw_volume(
        self, volumes: np.ndarray, left: float, right: float, bottom: float, top: float
    ) -> None:
        edges = np.unique(np.linspace(0, len(volumes), _VOLUME_BARS + 1).astype(int))
        rates = np.add.reduceat(volumes, edges[:-1], dtype=np.float64) / np.diff(edges)
        columns = whole_pixel(left + edges / len(volumes) * (right - left))
        tops = whole_pixel(bottom + rates / (rates.max() or 1) * (top - bottom))
        self._canvas.fill(VOLUME, columns[:-1], columns[1:] - 1, bottom, tops)


class QuoteChart(LineChart):
    """The heading gives the day's change. A thick green or red line runs over the faint closes."""

    font, thickness, frame_top = 0.075, 0.022, 0.85

    def heading(self, change_percent: float) -> str:
        tenths = whole_pixel(np.abs(change_percent) * 10)
        size = f"{tenths / 10:.{int(tenths < 100)}f}%"
        return (
            "Stock price " + ("unchanged", f"{size} higher", f"{size} lower")[_side(change_percent)]
        )

    def draw_path(self, xs: np.ndarray, ys: np.ndarray, change_percent: float) -> None:
        canvas, colour = self._canvas, (UNCHANGED, UP, DOWN)[_side(change_percent)]
        few = np.unique(np.linspace(0, len(xs) - 1, _QUOTE_POINTS).round().astype(int))
        canvas.stroke(_FAINT, xs, ys, 0.005 * canvas.size)
        canvas.stroke(colour, xs[few], ys[few], self.thickness * canvas.size)


def _side(change_percent: float) -> int:
    return int(change_percent > _STILL_PERCENT) - int(change_percent < -_STILL_PERCENT)


class BlankQuoteChart(QuoteChart):
    """The control that shows what a model reads from the line alone, with no heading to help."""

    def heading(self, change_percent: float) -> str:
        return ""
