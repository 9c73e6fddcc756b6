"""What a drawing of a graph consists of, before anything has a place: boxes, and the tensors between them."""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from inspector.base.text import count, shape_text
from inspector.drawing.families import category_of
from inspector.drawing.labels import LINE_LENGTH, NAME_LENGTH, Labeller, clipped, short_name
from inspector.graph import Graph, Node
from inspector.graph.blocks import Block, find_blocks

HEADER = 24
LINE = 14
PADDING = 9
TITLE_SIZE = 12
TEXT_SIZE = 10.5

# No font is measured here. The widths of a character are generous, and painters squeeze a text that is wider still.
TITLE_CHARACTER = 7.6
TEXT_CHARACTER = 5.9
GLYPH_ROOM = 14

Kind = Literal["op", "block", "input", "output", "stub"]


@dataclass(slots=True, eq=False)
class Box:
    kind: Kind
    key: str
    """The name of the op, the block or the tensor."""
    title: str
    name: str = ""
    lines: tuple[str, ...] = ()
    family: str = ""
    nodes: tuple[str, ...] = ()
    has_problem: bool = False
    twin: int = -1
    """For a stub, the box at the other end of its edge."""

    @property
    def size(self) -> tuple[float, float]:
        """Widths come in steps, so that similar parts of a model get the very same layout."""
        header = len(self.title) * TITLE_CHARACTER + (len(self.name) + 1) * TEXT_CHARACTER + GLYPH_ROOM
        if self.kind == "stub":
            header = len(self.title) * TEXT_CHARACTER
        width = max(header, max(map(len, self.lines), default=0) * TEXT_CHARACTER) + 2 * PADDING
        return math.ceil(width / 16) * 16, HEADER + (len(self.lines) * LINE + 7 if self.lines else 0)


class Outline:
    """All that the drawings of one graph have in common, whichever blocks are folded."""

    def __init__(self, graph: Graph, fold_constants: bool = True) -> None:
        self.graph = graph
        self.hidden = _constant_ops(graph) if fold_constants else {}
        """Each op that only computes a constant, with a drawn op that needs it."""
        self.nodes = [node for node in graph.nodes if node.name not in self.hidden]
        self._labeller = Labeller(graph)
        self._boxes: dict[str, Box] = {}
        self._has_edge = {*graph.inputs, *(name for node in self.nodes for name in node.outputs)}

    @cached_property
    def blocks(self) -> tuple[Block, ...]:
        return find_blocks(self.nodes)

    def parts(self, folded: Collection[str]) -> Iterator[tuple[Box, Sequence[str], Sequence[str]]]:
        """Each box in topological order, with the tensors that it reads and writes. `folded` names blocks."""
        for name in self.graph.inputs:
            yield self._port("input", name), (), (name,)
        shut = {block.nodes[0].name: block for block in _outermost(self.blocks, folded)} if folded else {}
        index = 0
        while index < len(self.nodes):
            node = self.nodes[index]
            if block := shut.get(node.name):
                reads = [name for inner in block.nodes for name in inner.reads]
                yield _block_box(block), reads, [name for inner in block.nodes for name in inner.writes]
                index += len(block.nodes)
            else:
                yield self._op(node), node.reads, node.outputs
                index += 1
        for name in self.graph.outputs:
            yield self._port("output", name), (name,), ()

    def _op(self, node: Node) -> Box:
        if node.name not in self._boxes:
            tensors = self.graph.tensors
            constants = {name: tensors[name] for name in node.reads if name not in self._has_edge}
            lines = self._labeller.lines(node, constants)
            title, family = clipped(node.op, LINE_LENGTH), category_of(node)
            box = Box("op", node.name, title, short_name(node), lines, family, (node.name,), bool(node.problems))
            self._boxes[node.name] = box
        return self._boxes[node.name]

    def _port(self, kind: Kind, name: str) -> Box:
        tensor = self.graph.tensors[name]
        words = f"{'' if tensor.dtype is None else tensor.dtype} {shape_text(tensor.shape)}".strip()
        return Box(kind, name, clipped(tensor.file_name, NAME_LENGTH, keep_end=True), clipped(words, LINE_LENGTH))


def _constant_ops(graph: Graph) -> dict[str, str]:
    """A constant that is a result of the model, that nothing reads, or whose op has a problem, keeps its box."""
    hidden: dict[str, str] = {}
    tensors, results = graph.tensors, set(graph.outputs)
    for node in reversed(graph.nodes):
        writes = node.writes
        if all(tensors[name].data is not None for name in writes) and results.isdisjoint(writes) and not node.problems:
            reader = next((reader.name for name in writes for reader in graph.readers[name]), None)
            if reader is not None:
                hidden[node.name] = hidden.get(reader, reader)
    return hidden


def _outermost(blocks: Sequence[Block], folded: Collection[str]) -> Iterator[Block]:
    for block in blocks:
        if block.name in folded:
            yield block
        else:
            yield from _outermost(block.children, folded)


def block_title(block: Block) -> str:
    return clipped(block.name.rpartition("/")[2], NAME_LENGTH, keep_end=True)


def _block_box(block: Block) -> Box:
    tally = Counter(node.op for node in block.nodes).most_common(3)
    lines = [clipped(", ".join(f"{number} {op}" for op, number in tally), LINE_LENGTH)]
    if block.copies > 1:
        lines.append(f"↻ repeat {block.copy} of {block.copies}")
    names = tuple(node.name for node in block.nodes)
    has_problem = any(node.problems for node in block.nodes)
    title = f"▸ {block_title(block)}"
    return Box("block", block.name, title, count(len(names), "op"), tuple(lines), "block", names, has_problem)
