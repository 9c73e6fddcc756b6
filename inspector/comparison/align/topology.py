"""Walks over one model, as pairing it with another needs them."""

import bisect
import heapq
import sys
from collections.abc import Callable, Container, Iterator, Sequence
from itertools import islice

from inspector.comparison.execute.runner import Group
from inspector.graph import Graph, Node
from inspector.graph.traversal import ancestors

FAN_OUT = 24
"""How many readers of one tensor a search looks at, so that it takes the same time however many there are."""


class Topology:
    """The ops through which the values of the inputs reach the outputs. Constants and shape arithmetic are left out."""

    def __init__(self, graph: Graph, *, everything: bool = False) -> None:
        """With `everything`, only constants are left out."""
        self.graph = graph
        self.signals = set(graph.inputs)
        """The tensors that depend on the values of the inputs."""
        for node in graph.nodes:
            if not node.traits.reads_shape and not self.signals.isdisjoint(node.reads):
                self.signals.update(name for name in node.writes if not graph.tensors[name].is_constant)
        needed = ancestors(graph.nodes, graph.outputs, stops=graph.tensors.keys() - self.signals)
        self.signals &= {*graph.inputs, *graph.outputs, *(name for node in needed for name in node.reads)}
        if everything:
            self.signals = {name for name, tensor in graph.tensors.items() if not tensor.is_constant}
        self.nodes = tuple(node for node in graph.nodes if self.writes(node))
        self._reads = {node: [n for n in dict.fromkeys(node.reads) if n in self.signals] for node in graph.nodes}
        self._readers: dict[str, list[Node]] = {}

    def reads(self, node: Node) -> list[str]:
        return self._reads[node]

    def writes(self, node: Node) -> list[str]:
        return [name for name in node.writes if name in self.signals]

    def readers(self, name: str) -> list[Node]:
        if name not in self._readers:
            self._readers[name] = [node for node in self.graph.readers[name] if self.writes(node)]
        return self._readers[name]

    def next_readers(self, name: str, place: int, most: int) -> list[Node]:
        """The tensor's readers; where there are more than `most`, that many from `place` on."""
        readers = self.readers(name)
        first = bisect.bisect(readers, place, key=lambda node: self.graph.order[node.name])
        first = max(0, min(first, len(readers) - most))
        return readers[first : first + most]

    def place(self, name: str) -> int:
        producer = self.graph.producers.get(name)
        return self.graph.order[producer.name] if producer else -1

    def behind(self, name: str, stops: Container[str]) -> tuple[Group, list[str]]:
        """The ops that compute a tensor from those in `stops` and from the inputs, and which of these they read."""
        nodes: dict[Node, None] = {}
        boundary: dict[str, None] = {}
        waiting = [name] if name in self.signals else []
        while waiting:
            tensor = waiting.pop()
            producer = self.graph.producers.get(tensor)
            if producer is None or tensor in stops:
                boundary[tensor] = None
            elif producer not in nodes:
                nodes[producer] = None
                waiting += reversed(self.reads(producer))
        return tuple(sorted(nodes, key=lambda node: self.graph.order[node.name])), list(boundary)

    def ahead(
        self, names: Sequence[str], passes: Callable[[Node], bool], heavy: float, widest: int = sys.maxsize
    ) -> Iterator[Node]:
        """The ops after these tensors in topological order, through those that `passes` and at most `heavy` heavy ops.

        Of a tensor with very many readers, `widest` are followed: those that come next after the latest of `names`.
        """
        latest = max(map(self.place, names), default=-1)
        depths: dict[Node, int] = {}
        heap: list[int] = []

        def reach(name: str, depth: int) -> None:
            for reader in self.next_readers(name, latest, widest):
                if reader not in depths:
                    heapq.heappush(heap, self.graph.order[reader.name])
                depths[reader] = max(depths.get(reader, 0), depth + reader.traits.heavy)

        for name in names:
            reach(name, 0)
        while heap:
            node = self.graph.nodes[heapq.heappop(heap)]
            if depths[node] <= heavy and passes(node):
                yield node
                for name in self.writes(node):
                    reach(name, depths[node])

    def next_ops(self, name: str, is_skipped: Callable[[Node], bool]) -> list[Node]:
        """The first few ops that work on a tensor next, looking past those that are skipped."""
        skipped = islice(self.ahead([name], is_skipped, heavy=0, widest=FAN_OUT), FAN_OUT)
        names = [name, *(written for node in skipped for written in self.writes(node))]
        return [node for n in names for node in self.readers(n)[:FAN_OUT] if not is_skipped(node)]

    def next_families(self, name: str) -> set[str]:
        """The families of the ops that work on a tensor next, looking past those that only rearrange it."""
        return {node.traits.family for node in self.next_ops(name, lambda node: node.traits.rearranges)}
