"""Where each box and lane stands within its row.

`dot` takes far more than linear time, so it only ever sees a segment of a few rows. Networks repeat themselves, and
each distinct segment is laid out once.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean, median

SPACE = 20.0
"""The least room between neighbours in a row."""

SEGMENT_SIZE = 400
"""Chains and edges in a segment, after which it is cut where it is narrowest."""

DOT_LIMIT = 1500
"""Two rows alone can be larger than this. They are placed under their parents, without `dot`."""

DRIFT = 500.0
"""How far segments that follow one another may wander from the middle."""

_POINTS_PER_INCH = 72

_WEIGHTS = (6, 1, 4)
"""An edge's weight for `dot`, which keeps heavier ones straighter, by how many of its ends are boxes."""

_CHAIN_WEIGHTS = (6, 6, 24)
"""The same where nothing forks or joins."""

Parent = tuple[int, int]
"""The position of a parent in the row above, and the weight of the edge from it."""

SegmentKey = tuple[tuple[tuple[float, tuple[Parent, ...]], ...], ...]
"""Rows of (width, edges): all that decides a segment's layout."""


@dataclass(slots=True, eq=False)
class Chain:
    """Boxes and lanes that stand straight below one another, through rows in which nothing forks or joins."""

    width: float
    parents: list[tuple["Chain", int]]
    x: float = 0.0


def place(rows: Sequence[Sequence[int]], widths: Sequence[float], parents: Sequence[Sequence[int]]) -> list[float]:
    """The middle of each item. An item of no width is a lane, and an item's parents are in the row above it."""
    chain_of, bands = _chains(rows, widths, parents)
    known: dict[SegmentKey, list[list[float]]] = {}
    if bands:
        _spread(bands[0], [0.0] * len(bands[0]))
    for start, end in _cuts(bands):
        part = [sorted(bands[start], key=lambda chain: chain.x), *bands[start + 1 : end + 1]]
        is_pinned = start > 0 and len(part[0]) > 1
        segment = _segment(part)
        if _size(part[1:]) + len(part[0]) > DOT_LIMIT:
            _under_parents(part[1:])
        elif start == 0:
            _stack(part, _dot(segment, keep_top_order=False), is_pinned)
        else:
            if segment not in known:
                known[segment] = _dot(segment, keep_top_order=is_pinned)
            _stack(part, known[segment], is_pinned)
    return [chain_of[item].x for item in range(len(widths))]


def _chains(
    rows: Sequence[Sequence[int]], widths: Sequence[float], parents: Sequence[Sequence[int]]
) -> tuple[dict[int, Chain], list[list[Chain]]]:
    """Merge each row into the one above where they match one to one. What is left are bands of chains."""
    chain_of: dict[int, Chain] = {}
    bands: list[list[Chain]] = []
    has_children = {parent for above in parents for parent in above}

    def weight(parent: int, item: int, siblings: int) -> int:
        boxes = (widths[parent] > 0) + (widths[item] > 0)
        if siblings == 1 and len(parents[item]) == 1:
            return _CHAIN_WEIGHTS[boxes]
        is_leaf = (siblings == 1 and not parents[parent]) or item not in has_children
        return 1 if is_leaf else _WEIGHTS[boxes]

    for row in rows:
        sole_parents = {parents[item][0] for item in row if len(parents[item]) == 1}
        if bands and len(sole_parents) == len(row) == len(bands[-1]):
            for item in row:
                chain = chain_of[item] = chain_of[parents[item][0]]
                chain.width = max(chain.width, widths[item])
        elif row:
            children = Counter(parent for item in row for parent in parents[item])
            for item in row:
                edges = [(chain_of[above], weight(above, item, children[above])) for above in parents[item]]
                chain_of[item] = Chain(widths[item], edges)
            bands.append([chain_of[item] for item in row])
    return chain_of, bands


def _size(bands: Sequence[Sequence[Chain]]) -> int:
    return sum(1 + len(chain.parents) for band in bands for chain in band)


def _cuts(bands: Sequence[Sequence[Chain]]) -> Iterator[tuple[int, int]]:
    """The first and last band of each segment. Neighbours share a band, which has one chain wherever possible."""
    sizes = [_size([band]) for band in bands]
    start = 0
    while start < len(bands) - 1:
        end = start + 1
        size = len(bands[start]) + sizes[end]
        while len(bands[end]) > 1 and end < len(bands) - 1:
            if size + sizes[end + 1] > SEGMENT_SIZE:
                later_half = range(end, (start + end) // 2, -1)
                end = min(later_half, key=lambda index: len(bands[index]))
                break
            end += 1
            size += sizes[end]
        yield start, end
        start = end


def _segment(bands: Sequence[Sequence[Chain]]) -> SegmentKey:
    position = {chain: index for band in bands for index, chain in enumerate(band)}
    top = tuple((chain.width, ()) for chain in bands[0])
    rest = (
        tuple((chain.width, tuple((position[parent], weight) for parent, weight in chain.parents)) for chain in band)
        for band in bands[1:]
    )
    return (top, *rest)


def _dot(segment: SegmentKey, keep_top_order: bool) -> list[list[float]]:
    import pygraphviz

    names = [[f"n{row}_{index}" for index in range(len(band))] for row, band in enumerate(segment)]
    lines = [f'splines=none; nodesep={SPACE / _POINTS_PER_INCH}; node [shape=box, fixedsize=true, label=""]']
    for row, band in enumerate(segment):
        for name, (width, edges) in zip(names[row], band, strict=True):
            lines.append(f"{name} [width={max(width, 1) / _POINTS_PER_INCH}]")
            lines += [f"{names[row - 1][parent]} -> {name} [weight={weight}]" for parent, weight in edges]
    lines += [f"{{rank=same; {'; '.join(band)}}}" for band in (names[0], names[-1])]
    if keep_top_order:
        lines += ["top [ordering=out]", *(f"top -> {name} [weight=0]" for name in names[0])]
    plain = pygraphviz.AGraph(string="digraph {" + "\n".join(lines) + "}").draw(format="plain", prog="dot")
    records = (line.split() for line in plain.decode().splitlines() if line.startswith("node "))
    found = {name: round(float(x) * _POINTS_PER_INCH) for _, name, x, *_ in records}
    return [[found[name] for name in band] for band in names]


def _stack(bands: Sequence[Sequence[Chain]], xs: list[list[float]], is_pinned: bool) -> None:
    """Hang a segment below the one before. Where its branches all meet, they do so straight below where they forked."""
    if is_pinned:
        shift = median(chain.x - x for chain, x in zip(bands[0], xs[0], strict=True))
        middle = fmean(xs[-1]) + shift
        shift -= middle - min(max(middle, -DRIFT), DRIFT)
    else:
        shift = fmean(chain.x for chain in bands[0]) - fmean(xs[0])
    for index, (band, wanted) in enumerate(zip(bands, xs, strict=True)):
        if index > 0 or not is_pinned:
            _spread(band, [x + shift for x in wanted])
    last = bands[-1][0]
    if len(bands[0]) == len(bands[-1]) == 1 and len(last.parents) > 1:
        last.x = bands[0][0].x
    if len(bands[-1]) == 1 and abs(last.x) > DRIFT and len(last.parents) > 1:
        last.x = 0.0


def _under_parents(bands: Sequence[Sequence[Chain]]) -> None:
    for band in bands:
        _spread(band, [fmean([parent.x for parent, _ in chain.parents] or [0.0]) for chain in band])


def _spread(band: Sequence[Chain], wanted: Sequence[float]) -> None:
    """Put chains where they are wanted, moving apart any that touch. `dot` lets unconnected parts do so."""
    edge, pushed = -float("inf"), 0.0
    for x, chain in sorted(zip(wanted, band, strict=True), key=lambda pair: pair[0]):
        chain.x = max(x, edge + chain.width / 2)
        edge = chain.x + chain.width / 2 + SPACE - 2  # dot rounds, and its result should stand as it is
        pushed += chain.x - x
    if pushed:
        for chain in band:
            chain.x -= pushed / len(band)
