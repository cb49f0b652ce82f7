"""Text, rectangles and lines on matplotlib's Agg canvas, placed in pixels.

Nothing here reads the user's matplotlib settings or fonts: a model that was tuned on these
pictures must get the same ones on another machine.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
import matplotlib.path
import matplotlib.style
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.text import Text
from matplotlib.transforms import Bbox, IdentityTransform
from numpy.typing import ArrayLike

INK, PAPER, VOLUME = "#202020", "#ffffff", "#6f8fb5"
UP, DOWN, UNCHANGED = "#0a8f4c", "#d62728", "#404040"

_FONT = Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf")
_DPI = 64  # a power of two, so that inches times dots is exactly the size
_RECTANGLE = np.array(matplotlib.path.Path.unit_rectangle().codes)


class Label(NamedTuple):
    text: str
    x: float
    y: float  # of the text's middle
    align: str


def whole_pixel(position: np.ndarray) -> np.ndarray:
    # Round lots and ticks put many values exactly half-way between two pixels. There, scaling
    # the day by a constant would move them, so the boundary is set a little off the half.
    return np.floor(position + 0.5137)


class Canvas:
    def __init__(self, size: int) -> None:
        self.size = size
        with matplotlib.style.context("default"):
            self._figure = Figure(figsize=(size / _DPI, size / _DPI), dpi=_DPI)
        self._agg = FigureCanvasAgg(self._figure).get_renderer()
        self._brush = self._agg.new_gc()
        self._brush.set_linewidth(0)
        self._brush.set_antialiased(False)
        self._brush.set_snap(False)
        self._pen = self._agg.new_gc()
        self._pen.set_snap(False)
        self._pen.set_capstyle("round")
        self._pen.set_joinstyle("round")

    def fill(
        self, colour: str, left: ArrayLike, right: ArrayLike, bottom: ArrayLike, top: ArrayLike
    ) -> None:
        """Fill rectangles, given as edges that broadcast together, in one call to Agg."""
        corners = np.empty((np.broadcast(left, right, bottom, top).size, 5, 2))
        for corner, (x, y) in enumerate(
            [(left, bottom), (right, bottom), (right, top), (left, top), (left, bottom)]
        ):
            corners[:, corner, 0], corners[:, corner, 1] = x, y
        path = matplotlib.path.Path(corners.reshape(-1, 2), np.tile(_RECTANGLE, len(corners)))
        self._agg.draw_path(self._brush, path, IdentityTransform(), to_rgba(colour))

    def stroke(self, colour: str, xs: np.ndarray, ys: np.ndarray, pixels: float) -> None:
        path = matplotlib.path.Path(np.column_stack([xs, ys]))
        path.should_simplify = False  # which the user's settings would otherwise decide
        self._pen.set_foreground(colour)
        self._pen.set_linewidth(pixels * 72 / _DPI)
        self._agg.draw_path(self._pen, path, IdentityTransform())

    def write(self, labels: Iterable[Label], pixels: float) -> None:
        with matplotlib.style.context("default"):
            font = FontProperties(fname=_FONT, size=pixels * 72 / _DPI)
            for text, x, y, align in labels:
                artist = Text(x, y, text, color=INK, fontproperties=font, ha=align, va="center")
                artist.set_figure(self._figure)
                artist.draw(self._agg)

    def save(self, width: int, bottom: int = 0) -> Any:
        """A copy of the leftmost `width` columns above `bottom`, which `restore` puts back."""
        return self._agg.copy_from_bbox(Bbox.from_extents(0, bottom, width, self._agg.height))

    def restore(self, saved: Any) -> None:
        self._agg.restore_region(saved)

    def pixels(self) -> np.ndarray:
        """A copy of the picture, (size, size, red/green/blue) uint8."""
        rgba = np.asarray(self._agg.buffer_rgba())
        # Several times faster than copying rgba[..., :3], which moves three bytes at a time.
        return np.stack([rgba[..., channel] for channel in range(3)], axis=-1)
