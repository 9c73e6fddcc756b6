"""Following a culprit's constant operands back to the op that computes them wrongly."""

from dataclasses import replace

from inspector.comparison.diagnose.parameters import are_equal, attribute_clues, op_clue
from inspector.comparison.findings import Clue, Culprit
from inspector.graph import Graph, Node


def traced(a: Graph, b: Graph, culprit: Culprit) -> Culprit:
    """Ops on constants belong to no segment, so a fault in one shows in its reader. The culprit then names both."""
    ours, theirs = _worked_out(a, culprit.a), _worked_out(b, culprit.b)
    if a.format != b.format or len(ours) != len(theirs):
        return culprit
    for x, y in zip(ours, theirs, strict=True):
        if origins := _origins(a, x, b, y):
            node, twin = origins
            clues = attribute_clues(a, node, b, twin) if node.op == twin.op else [op_clue(node, twin)]
            where = Clue("weights", f"The op {node.name!r} makes another constant in B from the same operands.")
            return replace(
                culprit, a=(node.name, *culprit.a), b=(twin.name, *culprit.b), clues=(where, *clues, *culprit.clues)
            )
    return culprit


def _worked_out(graph: Graph, names: tuple[str, ...]) -> list[str]:
    reads = (read for name in names for read in graph.by_name[name].reads)
    return [name for name in reads if name in graph.producers and graph.tensors[name].is_constant]


def _origins(a: Graph, x: str, b: Graph, y: str) -> tuple[Node, Node] | None:
    """The ops behind two constants that get equal operands and give different results."""
    node = twin = None
    operands = [(x, y)]
    while unequal := next((pair for pair in operands if not _is_same(a, pair[0], b, pair[1])), None):
        node, twin = a.producers.get(unequal[0]), b.producers.get(unequal[1])
        if node is None or twin is None or not node.reads or len(node.reads) != len(twin.reads):
            return None
        operands = list(zip(node.reads, twin.reads, strict=True))
        if not all(a.tensors[ours].is_constant and b.tensors[theirs].is_constant for ours, theirs in operands):
            return None
    return (node, twin) if node and twin else None


def _is_same(a: Graph, x: str, b: Graph, y: str) -> bool:
    return are_equal(a.tensors[x].read(), b.tensors[y].read())
