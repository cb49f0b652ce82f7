"""The candle chart: the day's completed minutes as candles, above their volume.

Only ratios are drawn, so no absolute price or volume can reach the pixels.

Text is nearly all of the cost of drawing, and it seldom changes. So the frame and each set of
price labels are drawn once and kept, and a chart adds only its candles to them.
"""

import itertools
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from softtape_charts.canvas import DOWN, PAPER, UNCHANGED, UP, VOLUME, Canvas, Label, whole_pixel

GRID, BASELINE = "#e4e4e4", "#909090"
AXIS_STEPS = 5
"""Gaps between the price axis's grid lines."""


class Candles(NamedTuple):
    """Each field is (candle,). Prices are in percent from the day's open."""

    opens: np.ndarray
    highs: np.ndarray
    lows: np.ndarray
    closes: np.ndarray
    volumes: np.ndarray  # a minute's mean, as a share of the busiest candle's so far


class PriceAxis(NamedTuple):
    step_percent: float
    steps_below_open: int

    def height(self, percent: np.ndarray) -> np.ndarray:
        """From 0 at the axis's bottom to 1 at its top."""
        return (percent / self.step_percent + self.steps_below_open) / AXIS_STEPS


def merge_minutes(prices: np.ndarray, volumes: np.ndarray, candle_minutes: int) -> Candles:
    """Candles from the open on. The last one may hold fewer minutes than the others."""
    percent = (prices.astype(np.float64) / prices[0, 0] - 1) * 100
    starts = np.arange(0, len(prices), candle_minutes)
    stops = np.minimum(starts + candle_minutes, len(prices))
    rates = np.add.reduceat(volumes, starts, dtype=np.float64) / (stops - starts)
    return Candles(
        opens=percent[starts, 0],
        highs=np.maximum.reduceat(percent.max(axis=1), starts),
        lows=np.minimum.reduceat(percent.min(axis=1), starts),
        closes=percent[stops - 1, 3],
        volumes=rates / (rates.max() or 1),
    )


def fit_axis(candles: Candles) -> PriceAxis:
    """The finest axis with round steps, and a grid line at the open, that holds the candles."""
    rise, fall = candles.highs.max(), -candles.lows.min()
    steps = (m * 10.0**power for power in itertools.count(-2) for m in (5, 10, 15, 20, 30))
    while True:
        step = next(steps)
        # Prices in ticks often land on a grid line, and rounding must not pick the side.
        above, below = (math.ceil(move / step - 1e-6) for move in (rise, fall))
        if above + below <= AXIS_STEPS:
            return PriceAxis(step, below + (AXIS_STEPS - above - below) // 2)


@dataclass(frozen=True, kw_only=True)
class Layout:
    """Where things go on the chart, in whole pixels from its bottom left corner."""

    day_minutes: int
    font: float
    line: int  # the thickness of a wick, and of the thinnest body
    left: int
    right: int
    volume_bottom: int
    volume_top: int
    price_bottom: int
    price_top: int
    candle_minutes: int
    body: int  # a body's width

    def column(self, minutes: np.ndarray) -> np.ndarray:
        """The pixel column of each time. The axis spans the whole day, even in the morning."""
        span = math.ceil(self.day_minutes / self.candle_minutes) * self.candle_minutes
        return whole_pixel(self.left + minutes / span * (self.right - self.left))

    def price_row(self, heights: np.ndarray) -> np.ndarray:
        return whole_pixel(self.price_bottom + heights * (self.price_top - self.price_bottom))

    def volume_row(self, shares: np.ndarray) -> np.ndarray:
        return whole_pixel(self.volume_bottom + shares * (self.volume_top - self.volume_bottom))


def lay_out(size: int, day_minutes: int, *, volume: bool = True) -> Layout:
    font, line = size / 22, max(1, size // 256)
    left, right = round(4.6 * font), size - round(0.4 * font)
    # Lengths that fit the usual intervals, so that the last candle is seldom unfinished.
    lengths = itertools.chain((1, 2, 5, 10, 20, 30), itertools.count(60, 60))
    slots = ((minutes, (right - left) // math.ceil(day_minutes / minutes)) for minutes in lengths)
    # A slot holds a wick, as much body on either side of it, and a gap.
    candle_minutes, slot = next(pair for pair in slots if pair[1] >= line + 3)
    return Layout(
        day_minutes=day_minutes,
        font=font,
        line=line,
        left=left,
        right=right,
        volume_bottom=round(1.5 * font),
        volume_top=round(4.4 * font),
        price_bottom=round((5.2 if volume else 2.1) * font),
        price_top=size - round(2.2 * font),
        candle_minutes=candle_minutes,
        body=line + (slot - 1 - line) // 2 * 2,
    )


class CandleChart:
    def __init__(self, canvas: Canvas, *, volume: bool = True) -> None:
        self._canvas, self._volume = canvas, volume
        self._frames: dict[int, tuple[Layout, Any]] = {}
        self._price_labels: dict[tuple[Layout, PriceAxis], Any] = {}

    def draw(self, prices: np.ndarray, volumes: np.ndarray, day_minutes: int) -> None:
        layout = self._draw_frame(day_minutes)
        candles = merge_minutes(prices, volumes, layout.candle_minutes)
        axis = fit_axis(candles)
        self._draw_price_axis(layout, axis)
        self._draw_candles(layout, axis, candles)

    def _draw_frame(self, day_minutes: int) -> Layout:
        """Start afresh with what every chart of a day shares: the grid, the hours and the title."""
        canvas = self._canvas
        if day_minutes in self._frames:
            layout, saved = self._frames[day_minutes]
            canvas.restore(saved)
            return layout
        layout = lay_out(canvas.size, day_minutes, volume=self._volume)
        left, right, font, floor = layout.left, layout.right, layout.font, layout.volume_bottom
        hours = np.arange(0, math.ceil(day_minutes / 60), math.ceil(day_minutes / 420))
        columns = layout.column(hours * 60)
        rows = layout.price_row(np.linspace(0, 1, AXIS_STEPS + 1))
        canvas.fill(PAPER, 0, canvas.size, 0, canvas.size)
        canvas.fill(GRID, columns, columns + 1, floor, layout.price_top)
        canvas.fill(GRID, left, right, rows, rows + 1)
        canvas.fill(BASELINE, left, right, floor - 1, floor)
        title = f"Change from open, {layout.candle_minutes}-min candles"
        volume = Label("volume", left - 0.3 * font, (floor + layout.volume_top) / 2, "right")
        labels = [
            Label(title, canvas.size / 2, canvas.size - 0.8 * font, "center"),
            *([volume] if self._volume else []),
            *(Label(f"{h}h", x, 0.7 * font, "center") for h, x in zip(hours, columns, strict=True)),
        ]
        canvas.write(labels, font)
        self._frames[day_minutes] = layout, canvas.save(canvas.size)
        return layout

    def _draw_price_axis(self, layout: Layout, axis: PriceAxis) -> None:
        canvas = self._canvas
        percents = (np.arange(AXIS_STEPS + 1) - axis.steps_below_open) * axis.step_percent
        rows = layout.price_row(axis.height(percents))
        if (layout, axis) in self._price_labels:
            canvas.restore(self._price_labels[layout, axis])
        else:
            x = layout.left - 0.3 * layout.font
            texts = [f"{percent:+g}%" if percent else "open" for percent in percents]
            labels = [Label(text, x, y, "right") for text, y in zip(texts, rows, strict=True)]
            canvas.write(labels, layout.font)
            self._price_labels[layout, axis] = canvas.save(layout.left + 1)
        open_row = rows[axis.steps_below_open]
        canvas.fill(BASELINE, layout.left, layout.right, open_row, open_row + layout.line)

    def _draw_candles(self, layout: Layout, axis: PriceAxis, candles: Candles) -> None:
        middles = layout.column((np.arange(len(candles.opens)) + 0.5) * layout.candle_minutes)
        wicks = middles - layout.line // 2
        bodies = wicks - (layout.body - layout.line) // 2
        opens, highs, lows, closes = layout.price_row(axis.height(np.array(candles[:4])))
        edges = np.array(  # (left/right/bottom/top, wick/body, candle)
            [
                [wicks, bodies],
                [wicks + layout.line, bodies + layout.body],
                [lows, np.minimum(opens, closes)],
                [highs + layout.line, np.maximum(opens, closes) + layout.line],
            ]
        )
        directions = np.sign(candles.closes - candles.opens)
        for direction, colour in ((1, UP), (-1, DOWN), (0, UNCHANGED)):
            self._canvas.fill(colour, *edges[..., directions == direction].reshape(4, -1))
        if self._volume:
            tops = layout.volume_row(candles.volumes)
            self._canvas.fill(VOLUME, bodies, bodies + layout.body, layout.volume_bottom, tops)
