"""A day's charts from a new renderer, against mplfinance drawing the same candles."""

import matplotlib.pyplot as plt
import mplfinance
import numpy as np
import pandas as pd
from matplotlib.colors import to_rgb

from benchmarks.harness import Comparison
from softtape_charts import ChartConfig
from softtape_charts.candles import AXIS_STEPS, fit_axis, lay_out, merge_minutes
from softtape_charts.canvas import DOWN, UP, VOLUME
from softtape_charts.renderer import ChartRenderer

SIZE, DAY_MINUTES, DPI = 512, 390, 72
DECISIONS = range(10, DAY_MINUTES, 10)
LAYOUT = lay_out(SIZE, DAY_MINUTES)
SLOTS = DAY_MINUTES // LAYOUT.candle_minutes
TOLERANCE_PIXELS = 3  # mplfinance outlines a body, and we thicken it upwards


def compare() -> Comparison:
    plt.switch_backend("agg")
    rng = np.random.default_rng(0)
    ticks = 50 * np.exp(rng.normal(0, 5e-4, DAY_MINUTES * 4).cumsum()).reshape(-1, 4)
    prices = np.stack([ticks[:, 0], ticks.max(1), ticks.min(1), ticks[:, -1]], axis=1)
    volumes = rng.lognormal(8, 0.7, DAY_MINUTES)
    colours = mplfinance.make_marketcolors(
        up=UP, down=DOWN, edge="inherit", wick="inherit", volume=VOLUME, alpha=1.0
    )
    style = mplfinance.make_mpf_style(marketcolors=colours, rc={"figure.dpi": DPI})

    def ours() -> list[np.ndarray]:
        renderer = ChartRenderer(ChartConfig(size=SIZE, style="candles"))
        return [
            renderer.render(prices[:end], volumes[:end], day_minutes=DAY_MINUTES)
            for end in DECISIONS
        ]

    return Comparison(
        ours=ours,
        baseline=lambda: [plot(prices[:end], volumes[:end], style) for end in DECISIONS],
        check=check,
        setting=f"{len(DECISIONS)} charts of one day, {SIZE} pixels, up to {SLOTS - 2} candles",
        floor=12,
    )


def plot(prices: np.ndarray, volumes: np.ndarray, style: dict) -> np.ndarray:
    """One chart by pandas and mplfinance, with its panes and limits where ours are."""
    bars = pd.DataFrame(
        (prices / prices[0, 0] - 1) * 100,
        columns=["Open", "High", "Low", "Close"],
        index=pd.date_range("2020-01-02", periods=len(prices), freq="min"),
    ).assign(Volume=volumes)
    candles = bars.resample(f"{LAYOUT.candle_minutes}min").agg(
        {"Open": "first", "High": "max", "Low": "min", "Close": "last", "Volume": "sum"}
    )
    step, below = fit_axis(merge_minutes(prices, volumes, LAYOUT.candle_minutes))
    figure, axes = mplfinance.plot(
        candles,
        type="candle",
        volume=True,
        style=style,
        figsize=(SIZE / DPI, SIZE / DPI),
        xlim=(-0.5, SLOTS - 0.5),
        ylim=(-below * step, (AXIS_STEPS - below) * step),
        volume_ylim=(0, candles["Volume"].max()),
        update_width_config={"candle_linewidth": LAYOUT.line, "candle_width": 0.5},
        returnfig=True,
    )
    panes = [(LAYOUT.price_bottom, LAYOUT.price_top), (LAYOUT.volume_bottom, LAYOUT.volume_top)]
    for pane, (bottom, top) in zip(axes[::2], panes, strict=True):
        box = (LAYOUT.left, bottom, LAYOUT.right - LAYOUT.left, top - bottom)
        pane.set_position(np.array(box) / SIZE)
    figure.canvas.draw()
    picture = np.array(figure.canvas.buffer_rgba())[..., :3]
    plt.close(figure)
    return picture


def read_back(picture: np.ndarray) -> np.ndarray:
    """The rows that each candle's wick, body and volume span, (part, bottom/top, slot).

    Wicks and volumes are read down a slot's middle, and bodies along its left side. Each colour
    is a part of its own, with zeros where it is absent.
    """
    middles = LAYOUT.column((np.arange(SLOTS) + 0.5) * LAYOUT.candle_minutes).astype(int)
    sides = middles - LAYOUT.body // 2
    parts = [(UP, middles), (DOWN, middles), (VOLUME, middles), (UP, sides), (DOWN, sides)]
    spans = []
    for colour, columns in parts:
        ink = np.abs(picture[::-1, columns] / 255 - to_rgb(colour)).max(axis=-1) < 0.1
        span = [ink.argmax(axis=0), SIZE - ink[::-1].argmax(axis=0)]
        spans.append(np.where(ink.any(axis=0), span, 0))
    return np.array(spans)


def check(ours: list[np.ndarray], theirs: list[np.ndarray]) -> None:
    for end, *pictures in zip(DECISIONS, ours, theirs, strict=True):
        assert all(picture.shape == (SIZE, SIZE, 3) for picture in pictures)
        spans = np.array([read_back(picture) for picture in pictures])
        assert spans[0, :2].any(axis=(0, 1)).sum() == end // LAYOUT.candle_minutes
        # mplfinance blurs a body that is no more than a line, so only its wick is compared.
        thick = np.diff(spans, axis=2).max(axis=0) > TOLERANCE_PIXELS
        thick[:3] = True
        np.testing.assert_allclose(*(spans * thick), atol=TOLERANCE_PIXELS, rtol=0)
