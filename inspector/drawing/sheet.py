"""A tall scene cut into columns that stand side by side, as text does in a newspaper."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from inspector.drawing.layout import ARROW, GraphLayout

MARGIN = 20
_LABEL_ROOM = 70
_LEAST_WIDTH = 340
"""Room for the title."""


class Sheet(NamedTuple):
    columns: list[tuple[float, float, float, float]]
    """The left, top, right and bottom of each, in the scene."""
    heading: float
    """The height of the title and the legend, which keep their size however small the scene is painted."""

    @property
    def across(self) -> float:
        return sum(right - left for left, _, right, _ in self.columns)

    @property
    def down(self) -> float:
        return max(bottom - top for _, top, _, bottom in self.columns)

    def size(self, scale: float) -> tuple[float, float]:
        return max(self.across * scale, _LEAST_WIDTH) + 2 * MARGIN, self.down * scale + self.heading + 2 * MARGIN

    def scale_for(self, width: float, height: float) -> float:
        """The largest scale, up to 1, at which it fits."""
        return min((width - 2 * MARGIN) / self.across, (height - self.heading - 2 * MARGIN) / self.down, 1.0)


def in_columns(layout: GraphLayout, count: int, heading: float) -> Sheet:
    """Columns end just above a row, so no box is cut, and each is as wide as its own part."""
    if not len(layout.rects):
        return Sheet([(0, 0, 1, 1)], heading)
    rows = np.unique(layout.rects[:, 1])
    firsts = np.unique(np.searchsorted(rows, np.arange(count) * layout.height / count).clip(max=len(rows) - 1))
    cuts = [*(rows[firsts] - 2 * ARROW).tolist(), layout.height + 2]
    pieces = np.delete(np.arange(len(layout.points)), layout.starts[1:] - 1)
    ends = np.sort([layout.points[pieces], layout.points[pieces + 1]], axis=0)
    low = np.concatenate([layout.rects[:, :2], ends[0]])
    high = np.concatenate([layout.rects[:, :2] + layout.rects[:, 2:], ends[1]])
    columns = []
    for top, bottom in pairwise(cuts):
        inside = (low[:, 1] < bottom) & (high[:, 1] > top)
        columns.append((float(low[inside, 0].min()) - 2, top, float(high[inside, 0].max()) + _LABEL_ROOM, bottom))
    return Sheet(columns, heading)


def fitted(layout: GraphLayout, size: tuple[float, float], heading: float) -> Sheet:
    """In as many columns as make it largest at this size. One that is readable already takes no more for little."""
    best = in_columns(layout, 1, heading)
    for count in (2, 3, 4, 5, 6, 8, 10, 13, 16, 22, 32, 48):
        sheet = in_columns(layout, count, heading)
        if sheet.scale_for(*size) < best.scale_for(*size) * 1.1 and best.scale_for(*size) > 0.8:
            break
        best = max(best, sheet, key=lambda one: one.scale_for(*size))
    return best
