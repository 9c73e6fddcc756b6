"""Which row each box stands in, and which edges are too long to draw."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

NEAR = 8
"""An edge that spans no more rows than this is always drawn."""

FAR = 200
"""A tensor that has a reader more rows away than this is shown as stubs."""

LANES_PER_ROW = 32
"""The most edges that may pass one row. Past that, the longest become stubs."""

LANE_BUDGET = (5000, 3)
"""The rows that all long edges together may pass: so many, and so many more for each box."""


class Edge(NamedTuple):
    source: int
    target: int
    lane: int
    """Edges that carry the same tensor have the same number, and run together until they part."""


def rank(count: int, edges: Sequence[Edge]) -> list[int]:
    """Each box's row: as late as its readers allow, which keeps side branches beside the op that needs them.

    The boxes must be numbered, and the edges sorted by their targets, in topological order.
    """
    rows = [0] * count
    for source, target, _ in edges:
        rows[target] = max(rows[target], rows[source] + 1)
    is_read = [False] * count
    for source, target, _ in reversed(edges):
        latest = rows[target] - 1
        rows[source] = min(rows[source], latest) if is_read[source] else latest
        is_read[source] = True
    return rows


def far_edges(rows: Sequence[int], edges: Sequence[Edge]) -> set[Edge]:
    """The edges to draw as a pair of stubs, so that the lanes stay proportional to the number of rows."""
    lanes: dict[int, list[Edge]] = defaultdict(list)
    for edge in edges:
        if rows[edge.target] - rows[edge.source] > NEAR:
            lanes[edge.lane].append(edge)
    spans = {lane: (rows[group[0].source], max(rows[edge.target] for edge in group)) for lane, group in lanes.items()}
    passing = [0] * (max(rows, default=0) + 1)
    far: set[Edge] = set()
    budget = LANE_BUDGET[0] + LANE_BUDGET[1] * len(rows)
    for lane, (start, end) in sorted(spans.items(), key=lambda item: item[1][1] - item[1][0]):
        if end - start > min(FAR, budget) or max(passing[start + 1 : end]) >= LANES_PER_ROW:
            far.update(lanes[lane])
        else:
            budget -= end - start
            for row in range(start + 1, end):
                passing[row] += 1
    return far
