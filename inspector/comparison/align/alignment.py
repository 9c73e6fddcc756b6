"""The pairs of tensors found so far between two models, and the segments that they cut the models into."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice

import numpy as np

from inspector.comparison.align.fingerprints import Fingerprint, Index, equal_layout, relative_l2_error
from inspector.comparison.align.layouts import SAME, layouts
from inspector.comparison.align.topology import Topology
from inspector.comparison.execute.activations import ActivationCache
from inspector.comparison.execute.runner import Failure, Group, Value
from inspector.comparison.numerics.detections import are_rows, measure_rows
from inspector.comparison.segments import Link, Segment, Sides, laid_out
from inspector.graph import Node

_TRIED = 8


class Alignment:
    """Once a tensor of side b has a partner, it takes the partner's values. So a fault spoils nothing after it."""

    def __init__(self, sides: Sides, inputs: Iterable[Link], given: Mapping[str, str]) -> None:
        self.given = given
        """The user's own pairs, from side b's tensors to side a's."""
        self.cache_a, self.cache_b = sides.a, sides.b
        self.a, self.b = Topology(sides.a.graph), Topology(sides.b.graph)
        self.partners: dict[str, Link] = {link.b: link for link in inputs}
        self.paired_a = Counter(link.a for link in self.partners.values())
        self.segments: dict[Segment, None] = {}
        self.segment_of: dict[str, Segment] = {}
        self.covered_a: Counter[Node] = Counter()
        self.covered_b: Counter[Node] = Counter()
        self._pins: Counter[str] = Counter()
        self._index: Index | None = None
        self._by_operands: dict[tuple[str, frozenset[str]], list[Node]] = {}
        for node in self.a.nodes:
            self._by_operands.setdefault((node.traits.family, frozenset(self.a.reads(node))), []).append(node)
        self._detects = any(node.traits.detecting for node in (*self.a.nodes, *self.b.nodes))

    # Finding a partner

    def find(self, name: str, value: Value) -> Link | None:
        """The tensor of side a that holds these values of side b's tensor `name`."""
        node = self.b.graph.producers[name]
        if ours := self.given.get(name):
            layout = equal_layout(self.cache_a[ours], value)
            return Link(ours, name, layout) if layout else None
        for twin in self._twins(node, name):
            theirs = self.cache_a[twin]
            if isinstance(theirs, Failure) or node.traits.detecting or not isinstance(theirs, np.ndarray):
                return Link(twin, name)
            if layout := equal_layout(theirs, value):
                return Link(twin, name, layout)
        if not isinstance(value, np.ndarray):
            return None
        if passed_on := self._passed_on(name, value):
            # Its values were there before it, so it pairs with a new tensor only if that is the very same.
            return next((x for x in self._by_values(name, value, exactly=True) if x.layout == SAME), passed_on)
        return self._closest(self._by_values(name, value), value) or self._detections(name, value)

    def link(self, ours: str, theirs: str) -> Link:
        """The two tensors, in whichever of the usual layouts brings their values closest."""
        want, got = self.cache_a[ours], self.cache_b[theirs]
        forms = layouts(want.shape, got.shape) if isinstance(want, np.ndarray) and isinstance(got, np.ndarray) else ()
        return Link(ours, theirs, min(forms, key=lambda layout: relative_l2_error(want, got, layout), default=SAME))

    def _closest(self, links: Iterator[Link], value: np.ndarray) -> Link | None:
        """The first, unless it is only nearly equal and a later one is much nearer, as after adding an epsilon."""
        best, least = None, math.inf
        for link in islice(links, 3):
            if (distance := relative_l2_error(self.cache_a[link.a], value, link.layout)) < least / 2:
                best, least = link, distance
            if least == 0:
                break
        return best

    def _twins(self, node: Node, name: str) -> list[str]:
        """The results of side a's ops of the same kind that read the partners of this op's operands."""
        if not all(read in self.partners for read in self.b.reads(node)):
            return []
        operands, slot = frozenset(self.partners[read].a for read in self.b.reads(node)), node.outputs.index(name)
        twins = self._by_operands.get((node.traits.family, operands), [])
        while len(twins) > _TRIED and twins[0] in self.covered_a:
            del twins[0]
        results = [x for twin in twins[:_TRIED] for x in twin.outputs[slot : slot + 1] if x in self.a.signals]
        return sorted(results, key=self.paired_a.__contains__)

    @property
    def index(self) -> Index:
        """Side a runs to its end for this, once, when structure alone first fails to find a partner."""
        if self._index is None:
            ahead = self.cache_a.fork()
            names = (name for node in self.a.nodes if node not in self.covered_a for name in self.a.writes(node))
            self._index = Index((name, ahead[name]) for name in names)
        return self._index

    def _by_values(self, name: str, value: np.ndarray, *, exactly: bool = False) -> Iterator[Link]:
        wanted = Fingerprint.of(value)
        if wanted is None:
            return
        near = (n for n in self.index.near(wanted, exactly=exactly) if n not in self.paired_a)
        for candidate in islice(sorted(near, key=self.a.place), _TRIED):
            if wanted.is_flat and not set(self.group_a(candidate)[1]) <= self.sources(name):
                continue
            if layout := equal_layout(self.cache_a[candidate], value, exactly=exactly):
                yield Link(candidate, name, layout)

    def _passed_on(self, name: str, value: np.ndarray) -> Link | None:
        """Side b has ops that only copy or rearrange a tensor that has a partner."""
        node = self.b.graph.producers[name]
        for read in self.b.reads(node):
            link = self.partners.get(read)
            if link and (layout := equal_layout(self.cache_a[link.a], value, exactly=True)):
                return Link(link.a, name, layout)
        return None

    def _detections(self, name: str, value: np.ndarray) -> Link | None:
        if not self._detects or not (name in self.b.graph.outputs or self.b.graph.producers[name].traits.detecting):
            return None
        for output in self.a.graph.outputs:
            theirs = None if output in self.paired_a else self.cache_a[output]
            if isinstance(theirs, np.ndarray) and theirs.size and are_rows(theirs, value):
                nodes = (*self.group_a(output)[0], *self.group_b(name)[0])
                rows = theirs.size / theirs.shape[-1]
                if any(n.traits.detecting for n in nodes) and measure_rows(theirs, value, 1e-4).unmatched <= rows / 2:
                    return Link(output, name)
        return None

    # What lies behind a tensor

    def group_a(self, name: str) -> tuple[Group, list[str]]:
        return self.a.behind(name, self.paired_a)

    def group_b(self, name: str) -> tuple[Group, list[str]]:
        return self.b.behind(name, self.partners)

    def sources(self, name: str) -> set[str]:
        """The partners of the paired tensors from which side b computes this one."""
        return {self.partners[read].a for read in self.group_b(name)[1]}

    # Recording

    def pair(self, link: Link) -> Segment:
        nodes_a, (nodes_b, boundary) = self.group_a(link.a)[0], self.group_b(link.b)
        feeds = tuple(self.partners[name] for name in boundary)
        segment = Segment(nodes_a, nodes_b, feeds, (link,), *self._names(nodes_a, nodes_b, link))
        self.segments[segment] = None
        self.segment_of[link.b] = segment
        self.covered_a.update(nodes_a)
        self.covered_b.update(nodes_b)
        self.paired_a[link.a] += 1
        self._pin(link)
        for name in boundary:
            readers = reversed(self.b.readers(name))  # The last is the likeliest to be waiting.
            is_spent = all(reader in self.covered_b and self._is_done(reader) for reader in readers)
            if is_spent and name not in self.b.graph.outputs:
                self._unpin(name)
        return segment

    def unpair(self, name: str) -> None:
        self._unpin(name)
        segment, link = self.segment_of.pop(name), self.partners.pop(name)
        del self.segments[segment]
        for counter, keys in ((self.covered_a, segment.a), (self.covered_b, segment.b), (self.paired_a, [link.a])):
            _take(counter, keys)

    def _is_done(self, node: Node) -> bool:
        unpaired = (name for name in self.b.writes(node) if name not in self.partners)
        return all(reader in self.covered_b for name in unpaired for reader in self.b.readers(name))

    def _pin(self, link: Link) -> None:
        self._unpin(link.b)
        self.partners[link.b] = link
        self.cache_a.pinned[link.a] = self.cache_a[link.a]
        self._pins[link.a] += 1
        self.substitute(self.cache_b, link)

    def substitute(self, cache: ActivationCache, link: Link) -> None:
        """Give side b's tensor its partner's values. Its shape is taken now, as nothing keeps the values for that."""
        cache.forget([link.b])
        cache.pinned[link.b] = laid_out(link, self.cache_a[link.a])
        for node in self.b.graph.readers[link.b]:
            if node.traits.reads_shape:
                cache.forget(node.writes)
                cache[node.writes[0]]

    def _unpin(self, name: str) -> None:
        if self.cache_b.pinned.pop(name, None) is not None:
            partner = self.partners[name].a
            _take(self._pins, [partner])
            if partner not in self._pins:
                del self.cache_a.pinned[partner]

    def _names(self, a: Group, b: Group, link: Link) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """The ops to blame. A side that has none names the op that gives the tensor, to show the place."""
        names = []
        joins = len(b) == 1 and any(node.traits.heavy for node in a) and a[-1].traits.family == b[0].traits.family
        if joins and len(self.b.reads(b[0])) < len(self.a.reads(a[-1])):
            a = a[-1:]  # Side b's op leaves out an operand. The branch that leads to it is not at fault.
        for topology, ours, theirs, tensor in ((self.a, a, b, link.a), (self.b, b, a, link.b)):
            names_moves = not theirs or any(node.traits.rearranges and not node.traits.identity for node in theirs)
            working = [node for node in ours if not (node.traits.identity if names_moves else node.traits.rearranges)]
            producer = topology.graph.producers.get(tensor)
            nodes = working or ours or ([producer] if producer else [])
            names.append(tuple(node.name for node in nodes))
        return names[0], names[1]


def _take(counter: Counter, keys: Iterable[object]) -> None:
    """Count these once less, and forget those that reach zero."""
    for key in keys:
        counter[key] -= 1
        if counter[key] <= 0:
            del counter[key]
