"""The scene: boxes, routes and labels in their places. The canvas and matplotlib both paint it."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

from inspector.base.collector import collector_paused
from inspector.base.text import count, shape_text
from inspector.drawing.boxes import Box, Outline
from inspector.drawing.colouring import UNMARKED, Colouring, Mark
from inspector.drawing.families import FAMILY_COLOURS
from inspector.drawing.labels import NAME_LENGTH, clipped
from inspector.drawing.layout import Edge, GraphLayout, far_edges, lay_out, rank
from inspector.graph import Graph

Label = tuple[int, float, float, str]
"""An edge's number, and the left end, the baseline and the text of the shape that is written beside it."""

_MOST_STUBS = 3
"""A box with more far inputs than this has one stub for them all."""

_FAMILY_MARKS = {family: Mark(colour, family) for family, colour in FAMILY_COLOURS.items()}


@dataclass(frozen=True, eq=False, repr=False)
class Scene:
    outline: Outline
    boxes: list[Box]
    edges: list[Edge]
    """Between boxes, by their index. `tensors[edge.lane]` is what an edge carries."""
    tensors: list[str]
    layout: GraphLayout

    @property
    def graph(self) -> Graph:
        return self.outline.graph

    @cached_property
    def box_of(self) -> Mapping[str, int]:
        """For every op of the graph: its own box, its folded block's, or that of the op that its constant goes to."""
        found = {name: index for index, box in enumerate(self.boxes) for name in box.nodes}
        return found | {name: found[reader] for name, reader in self.outline.hidden.items()}

    def boxes_of(self, names: Iterable[str]) -> list[int]:
        return list(dict.fromkeys(self.box_of[name] for name in names))

    @cached_property
    def labels(self) -> list[Label]:
        """One shape for each tensor: below its op, or where that has several results, beside each edge's first bend."""
        first_edges: dict[int, dict[int, int]] = {}
        for index, edge in enumerate(self.edges):
            if self.boxes[edge.source].kind != "input" and self.boxes[edge.target].kind != "output":
                first_edges.setdefault(edge.source, {}).setdefault(edge.lane, index)
        points, starts = self.layout.points.tolist(), self.layout.starts.tolist()
        texts = {lane: self._shape(name) for lane, name in enumerate(self.tensors)}
        labels = []
        for source, lanes in first_edges.items():
            is_one_shape = len(lanes) == 1 or len({texts[lane] for lane in lanes}) == 1
            for lane, index in lanes.items():
                x, y = points[starts[index]][0], self.layout.floors[source]
                if is_one_shape or starts[index + 1] - starts[index] == 2:
                    labels.append((index, x + 7, y + 14, texts[lane]))
                else:
                    x, y = points[starts[index] + 2]
                    labels.append((index, x + 7, y - 5, texts[lane]))
                if is_one_shape:
                    break
        return [label for label in labels if label[3]]

    def _shape(self, name: str) -> str:
        shape = self.graph.tensors[name].shape
        if shape is None:
            return ""
        return shape_text([clipped(size, 8) if isinstance(size, str) else size for size in shape[:8]])

    def marks(self, colouring: Colouring | None = None) -> list[Mark | None]:
        """How each box is painted; by family when there is no colouring. Inputs, outputs and stubs have no mark."""
        if colouring is None:
            return [_FAMILY_MARKS.get(box.family) for box in self.boxes]
        marks = [(colouring.worst(box.nodes) or UNMARKED) if box.nodes else None for box in self.boxes]
        for name in self.outline.hidden:
            if (mark := colouring.marks.get(name)) and mark.is_alarm:
                marks[self.box_of[name]] = mark
        return marks

    def __repr__(self) -> str:
        size = f"{self.layout.width:,.0f}×{self.layout.height:,.0f}"
        return f"<Scene of {self.graph.title!r}: {count(len(self.boxes), 'box', 'boxes')}, {size}>"


@collector_paused()
def build_scene(model: Graph | Outline, folded: Collection[str] = ()) -> Scene:
    """Lay out a graph, with the blocks that `folded` names as single boxes."""
    outline = model if isinstance(model, Outline) else Outline(model)
    boxes: list[Box] = []
    edges: list[Edge] = []
    writers: dict[str, int] = {}
    lanes: dict[str, int] = {}
    for index, (box, reads, writes) in enumerate(outline.parts(folded)):
        boxes.append(box)
        edges += [
            Edge(writers[name], index, lanes.setdefault(name, len(lanes)))
            for name in dict.fromkeys(reads)
            if name in writers
        ]
        for name in writes:
            writers[name] = index
    tensors = list(lanes)
    ranks = rank(len(boxes), edges)
    if far := far_edges(ranks, edges):
        edges = _with_stubs(boxes, ranks, edges, far, tensors)
    return Scene(outline, boxes, edges, tensors, lay_out([box.size for box in boxes], ranks, edges))


def _with_stubs(
    boxes: list[Box], ranks: list[int], edges: list[Edge], far: set[Edge], tensors: list[str]
) -> list[Edge]:
    """Add a stub below each far edge's source and one above its target, and edge them in its place."""
    kept = [edge for edge in edges if edge not in far]
    readers: dict[int, list[Edge]] = {}
    arrivals: dict[int, list[Edge]] = {}
    for edge in sorted(far):
        arrivals.setdefault(edge.target, []).append(edge)
        readers.setdefault(edge.lane, []).append(edge)

    def add_stub(lane: int, text: str, row: int, twin: int) -> int:
        boxes.append(Box("stub", tensors[lane], text, twin=twin))
        ranks.append(row)
        return len(boxes) - 1

    for lane, group in readers.items():
        source, first = group[0].source, group[0].target
        onward = f"↓ to {count(len(group), 'op') if len(group) > 1 else _called(boxes[first])}"
        kept.append(Edge(source, add_stub(lane, onward, ranks[source] + 1, first), lane))
    for target, group in arrivals.items():
        are_many = len(group) > _MOST_STUBS
        for source, _, lane in group[: 1 if are_many else None]:
            origin = f"↑ from {count(len(group), 'op') if are_many else _called(boxes[source])}"
            kept.append(Edge(add_stub(lane, origin, ranks[target] - 1, source), target, lane))
    return kept


def _called(box: Box) -> str:
    return clipped(box.key, NAME_LENGTH - 4, keep_end=True)
