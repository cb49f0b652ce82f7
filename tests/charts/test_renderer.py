import hashlib
import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.colors import to_rgb
from numpy.testing import assert_allclose, assert_array_equal

from softtape_charts import ChartConfig
from softtape_charts.candles import (
    AXIS_STEPS,
    fit_axis,
    lay_out,
    merge_minutes,
)
from softtape_charts.canvas import DOWN, UNCHANGED, UP, VOLUME, Canvas
from softtape_charts.lines import LINE
from softtape_charts.renderer import STYLES, ChartRenderer
from tests.encoder.paths import random_prices

# Cents and round lots, as real bars have: they put many values exactly on a boundary.
PRICES = random_prices(8, 390).round(2)
PRICES += 50 - PRICES[:, :1, :1]
VOLUMES = np.random.default_rng(0).integers(0, 5, (8, 390)).astype(np.float32) * 100
RENDERER = ChartRenderer(ChartConfig(style="candles"))
RENDERERS = {style: ChartRenderer(ChartConfig(style=style)) for style in STYLES}
every_style = pytest.mark.parametrize("style", STYLES)


def where(picture, colour):
    """A mask of one colour, (x, y), with y going up."""
    return (picture == np.round(np.array(to_rgb(colour)) * 255)).all(axis=-1)[::-1].T


def runs(present):
    """The start and stop of each run of True."""
    return np.flatnonzero(np.diff(present, prepend=False, append=False)).reshape(-1, 2)


def test_minutes_merge_into_candles_in_percent():
    prices = np.array([[200, 202, 199, 201], [201, 206, 200, 204], [204, 204, 196, 198.0]])
    candles = merge_minutes(prices, np.array([10, 30, 5]), 2)
    assert_allclose(candles, [[0, 2], [3, 2], [-0.5, -2], [2, -1], [1, 0.25]], atol=1e-12)


@given(rise=st.floats(0, 500), fall=st.floats(0, 99))
def test_the_axis_holds_the_day_and_wastes_little(rise, fall):
    bar = np.array([[100, 100 + rise, 100 - fall, 100]])
    axis = fit_axis(merge_minutes(bar, np.ones(1), 1))
    bottom, top = axis.height(np.array([-fall, rise]))
    assert -1e-6 <= bottom <= top <= 1 + 1e-6
    assert top - bottom >= 0.4 or axis.step_percent == pytest.approx(0.05)


@pytest.mark.parametrize("size", [256, 512])
def test_the_candles_can_be_read_back_from_the_pixels(size):
    layout = lay_out(size, 390)
    bars = np.array([[100, 102, 99.5, 101], [101, 101.5, 98, 99], [99, 103, 98.5, 99]])
    prices = bars.repeat(layout.candle_minutes, axis=0)
    volumes = np.array([8.0, 4, 2]).repeat(layout.candle_minutes)
    picture = ChartRenderer(ChartConfig(size=size, style="candles")).render(
        prices, volumes, day_minutes=390
    )
    assert (picture.shape, picture.dtype) == ((size, size, 3), np.uint8)

    pixels_a_percent = (layout.price_top - layout.price_bottom) / AXIS_STEPS  # from -2% to 3%
    lefts = []
    for (opened, high, low, close), colour in zip(bars, (UP, DOWN, UNCHANGED), strict=True):
        ink = where(picture, colour)[layout.left :, : layout.price_top + layout.line]
        ink[:, : layout.volume_top] = False
        ((left, right),) = runs(ink.any(axis=1))
        drawn = np.concatenate([runs(ink[left]), runs(ink[(left + right) // 2])]) - [0, layout.line]
        expected = np.array([sorted([opened, close]), [low, high]]) - 98
        assert_allclose(drawn, layout.price_bottom + expected * pixels_a_percent, atol=0.6)
        lefts.append(left)
    assert lefts == sorted(lefts)
    heights = where(picture, VOLUME).sum(axis=1)[layout.left + np.array(lefts)]
    assert_allclose(heights, heights[0] * np.array([1, 0.5, 0.25]), atol=0.6)


@pytest.mark.parametrize("size", [64, 256, 384, 512])
@pytest.mark.parametrize("day_minutes", [210, 240, 390, 1440])
def test_a_whole_day_fits_with_candles_three_pixels_wide_and_apart(size, day_minutes):
    rising = np.linspace(100, 101, day_minutes)[:, None] + [0, 0.1, 0, 0.1]
    picture = ChartRenderer(ChartConfig(size=size, style="candles")).render(
        rising, np.ones(day_minutes), day_minutes=day_minutes
    )
    candles = runs(where(picture, UP).any(axis=1))
    assert len(candles) == np.ceil(day_minutes / lay_out(size, day_minutes).candle_minutes)
    assert np.diff(candles).min() >= 3


def test_a_candle_keeps_its_place_through_the_day():
    early, late = (
        where(RENDERER.render(PRICES[0, :m], np.ones(m), day_minutes=390), VOLUME).any(axis=1)
        for m in (30, 380)
    )
    assert_array_equal(runs(early), runs(late)[:3])


@every_style
@given(
    day=st.integers(0, 7),
    minutes=st.integers(1, 390),
    price_factor=st.floats(1e-3, 1e4),
    volume_factor=st.floats(1e-3, 1e4),
)
def test_price_and_volume_levels_change_no_pixel(style, day, minutes, price_factor, volume_factor):
    prices, volumes = PRICES[day, :minutes], VOLUMES[day, :minutes]
    assert_array_equal(
        RENDERERS[style].render(prices * price_factor, volumes * volume_factor, day_minutes=390),
        RENDERERS[style].render(prices, volumes, day_minutes=390),
    )


@every_style
@pytest.mark.parametrize("size", [32, 100, 256])
def test_earlier_charts_leave_no_trace(size, style):
    charts = [
        (PRICES[day, :minutes] ** power, VOLUMES[day, :minutes], day_minutes)
        for day, minutes, power in [(0, 200, 1), (1, 3, 0.1), (2, 50, 150)]
        for day_minutes in (240, 1440)
    ]
    used = ChartRenderer(ChartConfig(size=size, style=style))
    pictures = [used.render(p, v, day_minutes=length) for p, v, length in charts]
    for (prices, volumes, length), picture in zip(charts, pictures, strict=True):
        assert_array_equal(
            picture,
            ChartRenderer(ChartConfig(size=size, style=style)).render(
                prices, volumes, day_minutes=length
            ),
        )


def test_the_only_numbers_written_are_percents_and_times(monkeypatch):
    written = []
    monkeypatch.setattr(Canvas, "write", lambda _, labels, __: written.extend(labels))
    bar = np.array([[777, 777 * 1.03, 777 * 0.98, 777]])
    ChartRenderer(ChartConfig(style="candles")).render(bar, np.array([12345]), day_minutes=120)
    assert [label.text for label in written] == [
        *("Change from open, 5-min candles", "volume", "0h", "1h"),
        *("-2%", "-1%", "open", "+1%", "+2%", "+3%"),
    ]


@pytest.mark.parametrize(
    ("close", "heading", "colour"),
    [
        (1.0123, "1.2% higher", UP),
        (0.9, "10% lower", DOWN),
        (1, "unchanged", UNCHANGED),
    ],
)
def test_a_quote_writes_the_days_change_alone(monkeypatch, close, heading, colour):
    written = []
    monkeypatch.setattr(Canvas, "write", lambda _, labels, __: written.extend(labels))
    bar = 777 * np.array([[1, 1.2, 0.8, close]])
    picture = ChartRenderer(ChartConfig()).render(bar, np.array([12345]), day_minutes=120)
    assert [label.text for label in written] == [f"Stock price {heading}"]
    assert where(picture, colour).sum() > 500


def test_a_line_can_be_read_back_from_the_pixels():
    closes = 100 + np.sin(np.arange(1, 121) / 15)
    prices = np.column_stack([np.r_[100, closes[:-1]], closes, closes, closes])
    ink = where(RENDERERS["line"].render(prices, np.ones(120), day_minutes=390), LINE)
    columns = np.flatnonzero(ink.any(axis=1))
    heights = [np.flatnonzero(ink[column]).mean() for column in columns]
    expected = np.sin(np.linspace(0, 120, len(columns)) / 15)
    assert np.corrcoef(heights, expected)[0, 1] > 0.995
    assert min(len(columns), np.ptp(heights)) > 0.7 * 256


def test_a_quote_shows_a_spike_that_its_thick_line_passes_by():
    closes = np.linspace(100, 101, 121)
    closes[45] = 104
    prices = np.column_stack([closes[:-1], closes[1:], closes[1:], closes[1:]])
    picture = RENDERERS["quote"].render(prices, np.ones(120), day_minutes=390)
    thick_rows = 255 - np.flatnonzero(where(picture, UP).any(axis=0))
    above = picture[50 : thick_rows.min() - 5, 15:-15]
    assert np.ptp(thick_rows) < 0.25 * 256
    spike = 15 + np.flatnonzero((above < 250).any(axis=(0, 2))).mean()
    assert spike == pytest.approx(256 * (0.08 + 0.84 * 45 / 120), abs=2)


@every_style
def test_volume_shows_only_in_the_styles_that_have_it(style):
    first, second = (RENDERERS[style].render(PRICES[0], v, day_minutes=390) for v in VOLUMES[:2])
    assert (first != second).any() == (style in ("candles", "line_volume", "quote_volume"))


@pytest.mark.filterwarnings("error")
def test_a_flat_day_without_volume_is_drawn():
    picture = RENDERER.render(np.full((30, 4), 9.99), np.zeros(30), day_minutes=390)
    assert where(picture, UNCHANGED).any()
    assert not any(where(picture, colour).any() for colour in (UP, DOWN, VOLUME))


def test_the_users_matplotlibrc_changes_nothing_and_pyplot_stays_unloaded(tmp_path):
    settings = tmp_path / "matplotlibrc"
    settings.write_text(
        "figure.dpi: 300\nfont.family: serif\nfont.weight: bold\ntext.usetex: True\n"
        "text.antialiased: False\ntext.hinting: no_hinting\npath.sketch: 5, 10, 2\n"
        "path.snap: False\nfigure.facecolor: black\nhatch.color: red\n"
    )
    script = """
import hashlib, sys, numpy as np
from softtape_charts.renderer import ChartRenderer
from softtape_charts import ChartConfig
bar = np.array([[5, 7, 4, 6.0]])
picture = ChartRenderer(ChartConfig()).render(bar, np.ones(1), day_minutes=390)
print(hashlib.sha256(picture).hexdigest(), "matplotlib.pyplot" in sys.modules)
"""
    environment = {**os.environ, "MATPLOTLIBRC": str(settings)}
    printed = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    picture = RENDERERS["quote"].render(np.array([[5, 7, 4, 6.0]]), np.ones(1), day_minutes=390)
    assert printed.split() == [hashlib.sha256(picture).hexdigest(), "False"]


@pytest.mark.parametrize(
    ("prices", "volumes", "message"),
    [
        (np.ones((0, 4)), np.ones(0), "1 to 390 minutes"),
        (np.ones((391, 4)), np.ones(391), "1 to 390 minutes"),
        (np.ones((5, 4)), np.ones(6), "shape"),
        (np.full((5, 4), np.nan), np.ones(5), "positive and finite"),
        (np.zeros((5, 4)), np.ones(5), "positive and finite"),
        (np.ones((5, 4)), -np.ones(5), "not negative"),
    ],
)
def test_bad_bars_are_refused(prices, volumes, message):
    with pytest.raises(ValueError, match=message):
        RENDERER.render(prices, volumes, day_minutes=390)
