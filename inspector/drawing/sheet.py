"""A tall scene cut into columns that stand side by side, as text does in a newspaper."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from inspector.drawing.layout import ARROW, GraphLayout

MARGIN = 20
_LABEL_ROOM = 70
_MOST_COLUMNS = 8
_LEAST_WIDTH = 340
"""Room for the title."""


class Sheet(NamedTuple):
    columns: list[tuple[float, float, float, float]]
    """The left, top, right and bottom of each, in the scene."""
    heading: float
    """The height of the title and the legend, which keep their size however small the scene is painted."""
    is_excerpt: bool = False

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
    return Sheet(list(_columns(layout, [*(rows[firsts] - 2 * ARROW).tolist(), layout.height + 2])), heading)


def _columns(layout: GraphLayout, cuts: list[float]) -> Iterator[tuple[float, float, float, float]]:
    pieces = np.delete(np.arange(len(layout.points)), layout.starts[1:] - 1)
    ends = np.sort([layout.points[pieces], layout.points[pieces + 1]], axis=0)
    low = np.concatenate([layout.rects[:, :2], ends[0]])
    high = np.concatenate([layout.rects[:, :2] + layout.rects[:, 2:], ends[1]])
    for top, bottom in pairwise(cuts):
        inside = (low[:, 1] < bottom) & (high[:, 1] > top)
        yield float(low[inside, 0].min()) - 2, top, float(high[inside, 0].max()) + _LABEL_ROOM, bottom


def excerpt(
    layout: GraphLayout, size: tuple[float, float], heading: float, scale: float, place: tuple[float, float] | None
) -> Sheet:
    """As many columns as fit at this scale, from the top or a place. One that is too wide is cropped around it."""
    width, height = (size[0] - 2 * MARGIN) / scale, (size[1] - heading - 2 * MARGIN) / scale
    starts = np.append(np.unique(layout.rects[:, 1]) - 2 * ARROW, layout.height + 2)
    first = layout.rects[layout.rects[:, 1].argmin()]
    x, y = place or (first[0] + first[2] / 2, 0)
    places = [max(int(np.searchsorted(starts, min(y, layout.height - height))) - 1, 0)]
    while places[-1] < len(starts) - 1 and len(places) <= _MOST_COLUMNS:
        places.append(max(int(np.searchsorted(starts, starts[places[-1]] + height, "right")) - 1, places[-1] + 1))
    (left, top, right, bottom), *others = _columns(layout, starts[places].tolist())
    left = max(left, min(float(x) - width / 2, right - width))
    columns = [(left, top, min(right, left + width), bottom)]
    for column in others:
        if Sheet([*columns, column], heading).across > width:
            break
        columns.append(column)
    return Sheet(columns, heading, is_excerpt=True)


def fitted(layout: GraphLayout, size: tuple[float, float], heading: float) -> Sheet:
    """In as many columns as make it largest at this size. One that is readable already takes no more for little."""
    best = in_columns(layout, 1, heading)
    for count in (2, 3, 4, 5, 6, 8, 10, 13, 16, 22, 32, 48):
        sheet = in_columns(layout, count, heading)
        if sheet.scale_for(*size) < best.scale_for(*size) * 1.1 and best.scale_for(*size) > 0.8:
            break
        best = max(best, sheet, key=lambda one: one.scale_for(*size))
    return best
