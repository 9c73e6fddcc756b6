"""Pairing two models that have the same ops in the same wiring, which needs no run."""

from collections import defaultdict, deque
from collections.abc import Hashable, Mapping, Sequence

from inspector.comparison.align.layouts import SAME
from inspector.comparison.align.topology import Topology
from inspector.comparison.segments import Link, Segment
from inspector.graph import Graph, Node


def op_by_op(a: Graph, b: Graph, inputs: Sequence[Link]) -> list[Segment] | None:
    """A segment for each op and its twin, or None unless every op of both models has one."""
    ours, theirs = Topology(a), Topology(b)
    if a.format != b.format or len(ours.nodes) != len(theirs.nodes) or any(link.layout != SAME for link in inputs):
        return None
    waiting: dict[Hashable, deque[Node]] = defaultdict(deque)
    for node in ours.nodes:
        waiting[_signature(ours, node, {})].append(node)
    partners, segments = {link.b: link.a for link in inputs}, []
    for node in theirs.nodes:
        if not (twins := waiting[_signature(theirs, node, partners)]):
            return None
        twin = twins.popleft()
        partners.update(zip(theirs.writes(node), ours.writes(twin), strict=True))
        feeds = tuple(Link(partners[name], name) for name in theirs.reads(node))
        results = tuple(Link(partners[name], name) for name in theirs.writes(node))
        segments.append(Segment((twin,), (node,), feeds, results, (twin.name,), (node.name,)))
    ends = {name: partners.get(name) for name in b.outputs}
    if set(ends.values()) != set(a.outputs) or any(name in a.outputs and name != end for name, end in ends.items()):
        return None
    return sorted(segments, key=lambda segment: a.order[segment.a[0].name])


def _signature(topology: Topology, node: Node, partners: Mapping[str, str]) -> Hashable:
    """The op's type, its computed operands under side a's names, and the shapes of its other operands."""
    tensors = topology.graph.tensors
    operands = (partners.get(name, name) if name in topology.signals else tensors[name].shape for name in node.reads)
    return node.op, tuple(operands), tuple(name in topology.signals for name in node.outputs)
