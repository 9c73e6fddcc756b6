"""Matching the ops of two graphs one to one with no run, where ops may have been added, removed or changed."""

import zlib
from collections import defaultdict, deque
from collections.abc import Hashable, Mapping, Sequence
from itertools import islice

from inspector.comparison.align.topology import FAN_OUT, Topology
from inspector.graph import Graph, Missing, Node


class OpMatcher:
    """Follows both graphs from their inputs. An op without a twin passes its place on to its readers."""

    def __init__(self, a: Graph, b: Graph, inputs: Mapping[str, str], largest: float) -> None:
        """`inputs` maps those of `b` to those of `a`. No constant of more than `largest` bytes is read."""
        self.a, self.b, self._largest = Topology(a, everything=True), Topology(b, everything=True), largest
        self.twins: dict[Node, Node] = {}
        """For ops of b, those of a."""
        self.taken: set[Node] = set()
        self.places = dict(inputs)
        """For each tensor of b, the tensor of a that it is, or that it last came from."""
        named = {node: twin for node in self.b.nodes if (twin := a.by_name.get(node.name)) and self.a.writes(twin)}
        named = {node: twin for node, twin in named.items() if node.file_name and twin.file_name}
        # Generated names such as node_12 mean nothing once ops have been added or dropped.
        if sum(node.traits.family == twin.traits.family for node, twin in named.items()) >= 0.9 * len(named):
            self.twins, self.taken = named, set(named.values())
        ours, theirs = _siblings(self.a), _siblings(self.b)
        for node in self.b.nodes:
            if siblings := theirs.pop((node.traits.family, *self.b.reads(node)), None):
                self._match_siblings(ours.get((node.traits.family, *self._sources(node)), ()), siblings)
            self._follow(node, self.twins.get(node) or self._nearest(node))
        spare: dict[Hashable, deque[Node]] = defaultdict(deque)
        for node in self.a.nodes:
            if node not in self.taken:
                spare[tuple(self.a.reads(node))].append(node)
        for node in self.b.nodes:  # What is left may be another op in the same place.
            others = None if node in self.twins else spare[tuple(self._sources(node))]
            self._follow(node, others.popleft() if others else self.twins.get(node))

    def _sources(self, node: Node) -> list[str]:
        # A body of side b may capture a tensor that side a's does not.
        return [place for name in self.b.reads(node) if (place := self.places.get(name, "")) in self.a.graph.tensors]

    def _follow(self, node: Node, twin: Node | None) -> None:
        self.places.update(dict.fromkeys(node.writes, max(self._sources(node), key=self.a.place, default="")))
        if twin:
            self._take(node, twin)
            self.places.update((y, x) for x, y in zip(twin.outputs, node.outputs, strict=False) if y)

    def _take(self, node: Node, twin: Node) -> None:
        self.twins[node] = twin
        self.taken.add(twin)

    def _match_siblings(self, ours: Sequence[Node], theirs: Sequence[Node]) -> None:
        """Match ops of one family that read the same tensors: the equal ones first, and the rest in their order."""
        if len(ours) > 1 or (ours and len(theirs) > 1):
            equal: dict[Hashable, deque[Node]] = defaultdict(deque)
            for twin in ours:
                if twin not in self.taken:
                    equal[self._digest(self.a.graph, twin)].append(twin)
            for node in theirs:
                if node not in self.twins and (found := equal[self._digest(self.b.graph, node)]):
                    self._take(node, found.popleft())
        left = [node for node in theirs if node not in self.twins], [twin for twin in ours if twin not in self.taken]
        for node, twin in zip(*left, strict=False):
            self._take(node, twin)

    def _digest(self, graph: Graph, node: Node) -> Hashable:
        tensors = [graph.tensors[name] for name in node.reads]
        known = (x for x in tensors if x.data and not isinstance(x.data, Missing) and x.nbytes <= self._largest)
        values = tuple(zlib.crc32(tensor.read().tobytes()) for tensor in known)
        return node.op, repr(sorted(node.attrs.items())), tuple(tensor.shape for tensor in tensors), values

    def _nearest(self, node: Node) -> Node | None:
        """An op of the same family soon after this one's sources, as where side b lacks the ops in between."""
        ahead = self.a.ahead(self._sources(node), lambda n: n not in self.taken, node.traits.heavy, widest=FAN_OUT)
        return next((other for other in islice(ahead, FAN_OUT) if other.traits.family == node.traits.family), None)

    def is_rewired(self, ours: str, theirs: str) -> bool:
        """Whether the tensors come from different ops, apart from what an added or a removed op accounts for."""
        source_a, source_b = self.a.graph.producers.get(ours), self.b.graph.producers.get(theirs)
        is_kept = (source_a is None or source_a in self.taken) and (source_b is None or source_b in self.twins)
        return is_kept and self.places.get(theirs) != ours


def _siblings(topology: Topology) -> dict[Hashable, list[Node]]:
    """The ops by their family and their operands."""
    found: dict[Hashable, list[Node]] = defaultdict(list)
    for node in topology.nodes:
        found[node.traits.family, *topology.reads(node)].append(node)
    return found


def by_name_or_order(ours: Sequence[str], theirs: Sequence[str]) -> dict[str, str]:
    """For names in `theirs`, the same name in `ours`, or else the next that is left over."""
    common = set(ours) & set(theirs)
    left = ([name for name in names if name not in common] for names in (theirs, ours))
    return {name: name for name in theirs if name in common} | dict(zip(*left, strict=False))
