"""The finished layout: a rectangle for each box, and a route for each edge."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from inspector.drawing.layout.placing import place
from inspector.drawing.layout.ranking import Edge

ARROW = 6.0
"""Routes stop this far above their targets, where the arrowhead starts."""

GAP = 30.0
"""The least room between rows. It holds an arrow and a shape."""

_STEM = 16.0
"""Edges run straight for this long below a row, beside their shapes, before they bend."""

_MOST_EXTRA_GAP = 70.0
_PORT_MARGIN = 12.0


@dataclass(frozen=True, eq=False)
class GraphLayout:
    rects: np.ndarray
    """Left, top, width and height of each box. The drawing starts at (0, 0)."""
    points: np.ndarray
    """The corners of all routes. Between two corners runs a cubic curve that leaves and arrives vertically."""
    starts: np.ndarray
    """Where each edge's corners start in `points`, and lastly their number."""
    floors: list[float]
    """For each box, the bottom of its row. Below that there is room beside its edges."""
    width: float
    height: float


def lay_out(sizes: Sequence[tuple[float, float]], ranks: Sequence[int], edges: Sequence[Edge]) -> GraphLayout:
    """Lay out boxes of these widths and heights in these rows. Every edge must go to a later row."""
    if not sizes:
        return GraphLayout(np.zeros((0, 4), np.float32), np.zeros((0, 2), np.float32), np.zeros(1, np.int32), [], 0, 0)
    grid = _Grid(sizes, ranks, edges)
    routes = [grid.route(edge) for edge in edges]
    corners = np.array([value for route in routes for value in route], np.float32).reshape(-1, 2)
    starts = np.cumsum([0, *(len(route) // 2 for route in routes)], dtype=np.int32)
    rects = np.column_stack([grid.xs[: len(sizes)], np.array(grid.tops)[list(ranks)], sizes]).astype(np.float32)
    rects[:, 0] -= rects[:, 2] / 2
    left = corners[:, 0].min(initial=rects[:, 0].min())
    right = corners[:, 0].max(initial=(rects[:, 0] + rects[:, 2]).max())
    rects[:, 0] -= left
    corners[:, 0] -= left
    floors = [grid.bottoms[row] for row in ranks]
    return GraphLayout(rects, corners, starts, floors, float(right - left), grid.bottoms[-1])


class _Grid:
    """Rows of items: first the boxes, then a piece of lane for each row that a tensor passes."""

    def __init__(self, sizes: Sequence[tuple[float, float]], ranks: Sequence[int], edges: Sequence[Edge]) -> None:
        self.sizes, self.ranks = sizes, ranks
        self.rows: list[list[int]] = [[] for _ in range(max(ranks) + 1)]
        for box, row in enumerate(ranks):
            self.rows[row].append(box)
        self.parents: list[list[int]] = [[] for _ in sizes]
        self.lanes: dict[int, list[int]] = {}
        for edge in edges:
            self.parents[edge.target].append(self._extend_lane(edge))
        widths = [width for width, _ in sizes] + [0.0] * (len(self.parents) - len(sizes))
        self.xs = place(self.rows, widths, self.parents)
        self.tops: list[float] = []
        self.bottoms: list[float] = []
        self._stack_rows()

    def _extend_lane(self, edge: Edge) -> int:
        """Carry the edge's lane down to the row above its target, and return the item there."""
        first, last = self.ranks[edge.source], self.ranks[edge.target] - 1
        if first == last:
            return edge.source
        lane = self.lanes.setdefault(edge.lane, [edge.source])
        for row in range(first + len(lane), last + 1):
            self.rows[row].append(len(self.parents))
            self.parents.append([lane[-1]])
            lane.append(self.rows[row][-1])
        return lane[last - first]

    def _stack_rows(self) -> None:
        """Rows get more room above them where edges travel far sideways."""
        xs, boxes, y = self.xs, len(self.sizes), -GAP
        for row in self.rows:
            travel = max([abs(xs[item] - xs[parent]) for item in row for parent in self.parents[item]], default=0)
            y += GAP + (_STEM + round(min(travel / 16, _MOST_EXTRA_GAP)) if travel else 0)
            self.tops.append(y)
            y += max([self.sizes[item][1] for item in row if item < boxes], default=0)
            self.bottoms.append(y)

    def route(self, edge: Edge) -> list[float]:
        """The corners of an edge, as x, y, x, y."""
        first, last = self.ranks[edge.source], self.ranks[edge.target]
        x = self.xs[edge.source]
        corners = [x, self.tops[first] + self.sizes[edge.source][1]]
        for row in range(first + 1, last):
            lane_x = self.xs[self.lanes[edge.lane][row - first]]
            if lane_x != x:
                corners += [x, self.bottoms[row - 1] + _STEM, lane_x, self.tops[row]]
                x = lane_x
        middle = self.xs[edge.target]
        if x == middle:
            return [*corners, x, self.tops[last] - ARROW]
        # Edges arrive in the order in which they come, each on its own side of the box.
        reach = self.sizes[edge.target][0] / 2 - _PORT_MARGIN
        port = middle + reach * (x - middle) / (abs(x - middle) + 2 * reach)
        return [*corners, x, self.bottoms[last - 1] + _STEM, port, self.tops[last] - ARROW]
