"""Pairing a reference that is cheap to run op by op with all the tensors of one run of side b. Names play no part.

Each result of side a that equals a tensor of side b pairs with it, and takes its values. Results that equal none are
either steps within ops that side b has fused, and a later result pairs; or they come after a fault, and none does. Then
a tensor of side b is put in place of one of them. The earliest for which later results pair again is the fault's place.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import cast

import numpy as np

from inspector.base.progress import track
from inspector.comparison.align.fingerprints import Fingerprint, Index, equal_layout, relative_l2_error
from inspector.comparison.align.layouts import SAME, Dims, layouts
from inspector.comparison.align.topology import Topology
from inspector.comparison.execute.activations import KEPT_TENSORS, ActivationCache
from inspector.comparison.execute.runner import Failure, Group, Value
from inspector.comparison.findings import Layer, Verdict
from inspector.comparison.numerics.metrics import tolerance_of
from inspector.comparison.numerics.tolerances import Judge, float_types
from inspector.comparison.segments import Link, Segment, Sides, Trial, paired
from inspector.graph import Graph, Node
from inspector.graph.traversal import ancestors
from inspector.runtimes.runtime import Arrays

_HORIZON = 6
"""Side a runs so many heavy ops past its last pair before a fault is looked for. No tool fuses that many."""

_TRIALS, _FEW_TRIALS = 200, 8
"""How many guesses are tried for one fault; at first, and once several faults have had no proof."""

_SCANNED, _CANDIDATES, _LOOKAHEAD, _NEARBY, _GLANCE = 32, 10, 60, 12, 512
_ROUNDING, _ALIKE, _RELATED = 1e-6, 0.3, 0.8


@dataclass(frozen=True, eq=False)
class ReplayedSegment(Segment):
    """Side a's ops are fed side b's tensors, whatever their shapes, so that side b need run only once."""

    shapes: Mapping[str, Dims] = field(default_factory=dict)
    """Those in which side a takes the feeds. After a fault in a shape, they are not its own."""
    computed: dict[str, Value] = field(default_factory=dict)
    """Its result, if the pairing has computed it from the same feeds. The first trial uses it up."""

    def blank_layer(self, link: Link, verdict: Verdict, note: str) -> Layer:
        layer = super().blank_layer(link, verdict, note)
        return replace(layer, op=layer.op or "input")

    def trial(self, sides: Sides) -> Trial:
        runner, feeds = sides.a.runner, sides.a.feeds(self.a)
        for link in self.feeds:
            if isinstance(given := sides.b[link.b], np.ndarray):
                feeds[link.a] = runner.typed(link.a, link.layout.to_a(given, self.shapes.get(link.a, given.shape)))
        want = dict(self.computed) or runner.run(self.a, feeds, [link.a for link in self.results])
        self.computed.clear()
        isolated = {link: paired(link, want[link.a], sides.b[link.b]) for link in self.results}
        accumulated = {link: paired(link, sides.a[link.a], sides.b[link.b]) for link in self.results}
        types = float_types(sides.b.graph, self.b) | set(filter(None, [sides.b.runner.runtime.precision]))
        return Trial(Judge(runner, self.a, feeds, self.b, frozenset(types), sides.tolerance), isolated, accumulated)


class ReplayPairing:
    def __init__(
        self, cache: ActivationCache, b: Graph, values: Arrays, ends: Sequence[Link], stop: Node | None, rtol: float
    ) -> None:
        """`values` are side b's, as far as it ran: it may `stop` at an op. `ends` are the pairs of outputs."""
        self.cache, self.values, self.stop, self.rtol = cache, dict(values), stop, rtol
        self.a, self.b = Topology(cache.graph, everything=True), Topology(b, everything=True)
        self.ends = {link.a: link for link in ends}
        self.links: dict[str, Link] = {}
        self._partners: set[str] = set()
        self._nodes = ancestors(self.a.nodes, self.ends)
        self._index = Index((name, value) for name, value in values.items() if name in b.producers)
        self._taken = {link.b for link in ends}
        """Side b's tensors that nothing more may pair with."""
        self._depths: dict[str, int] = {}
        """For each result so far, how many heavy ops lie between it and the pairs before it."""
        self._placed = set(cache.graph.inputs)
        """The tensors that have a partner, or only rearrange one that has."""
        self._uncompared: dict[str, str] = {}
        self._computed: dict[str, Value] = {}
        """Side a's own values for pairs that took heavy ops to compute. They hold only while there is no fault."""
        self._room = KEPT_TENSORS
        self._horizon: float = _HORIZON
        self._unproved = 2 * any(node.traits.quantized for node in b.nodes)

    def segments(self) -> list[Segment]:
        self._advance(track(self._nodes, "Pairing layers"))
        while waiting := [link for link in self.ends.values() if link.a not in self.links]:
            if guess := self._guess(waiting):
                self._accept(guess)
            elif any(link.a not in self._depths for link in waiting):
                self._horizon *= 2
            else:
                self._accept(waiting[0])
            self._advance(self._nodes)
        return list(self._segments())

    # Pairing equal tensors

    def _advance(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            reads = [name for name in self.a.reads(node) if name in self.a.graph.producers]
            names = [name for name in node.writes if name not in self._depths]
            if not names or not all(name in self._depths for name in reads):
                continue
            depth = max((self._depths[name] for name in reads), default=0) + node.traits.heavy
            for name in names if depth <= self._horizon else ():
                self._depths[name] = depth
                if node.traits.rearranges and node.inputs[0] in self._placed and name not in self.ends:
                    self._placed.add(name)
                elif (link := self._equal(name, self.cache[name])) and not self._is_early(link):
                    if depth and (size := cast(np.ndarray, self.cache[name]).nbytes) <= self._room:
                        self._computed[name], self._room = self.cache[name], self._room - size
                    self._pair(link)

    def _is_early(self, link: Link) -> bool:
        """Whether the next op's result is much closer, as when a folded norm changes next to nothing."""
        nodes = [node for node in self.a.readers(link.a) if self.a.reads(node) == [link.a] and not node.traits.heavy]
        if link.a in self.ends or len(nodes) != 1 or (distance := self._distance(link)) < _ROUNDING:
            return False
        after = self.cache.fork()[nodes[0].writes[0]]
        is_alike = isinstance(after, np.ndarray) and after.shape == cast(np.ndarray, self.cache[link.a]).shape
        return is_alike and self._distance(link, after) < distance / 2

    def _equal(self, name: str, value: Value) -> Link | None:
        """The tensor of side b that holds these values: the first, unless a later one is much closer."""
        if not isinstance(value, np.ndarray):
            return None
        if end := self.ends.get(name):
            return end if self._agrees(end, value) else None
        if (found := Fingerprint.of(value)) is None or found.is_flat:
            return None
        links: list[Link] = []
        near = sorted((other for other in self._index.near(found) if other not in self._taken), key=self.b.place)
        for other in near[:_CANDIDATES]:
            got = self.values[other]
            is_copy = bool(links) and self.b.graph.producers[other].traits.rearranges
            if not is_copy and (layout := equal_layout(value, got, rtol=self._rtol(value, got))):
                links.append(Link(name, other, layout))
        if len(links) < 2:
            return links[0] if links else None
        errors = [relative_l2_error(value, self.values[link.b], link.layout) for link in links]
        return next(link for link, error in zip(links, errors, strict=True) if error <= 2 * min(errors))

    def _agrees(self, link: Link, value: np.ndarray) -> bool:
        got, value = self.values.get(link.b), link.layout.to_b(value)
        if not isinstance(got, np.ndarray) or value.shape != got.shape:
            return False
        return not got.size or equal_layout(value, got, any_order=False, rtol=self._rtol(value, got)) == SAME

    def _rtol(self, want: np.ndarray, got: np.ndarray) -> float:
        return max(self.rtol, 2 * tolerance_of(want.dtype, got.dtype)) if tolerance_of(want.dtype) else 0.0

    def _pair(self, link: Link) -> None:
        self.links[link.a], self._depths[link.a] = link, 0
        self._placed.add(link.a)
        self._partners.add(link.b)
        self._substitute(self.cache, link)
        copies = self.b.ahead([link.b], lambda node: node.traits.rearranges, heavy=0)
        self._taken.update([link.b], *(node.writes for node in copies))

    def _substitute(self, cache: ActivationCache, link: Link) -> None:
        if isinstance(got := self.values.get(link.b), np.ndarray):
            values = link.layout.to_a(got, getattr(self.cache[link.a], "shape", got.shape))
            cache.forget([link.a])
            cache.pinned[link.a] = cache.runner.typed(link.a, values)

    def _accept(self, link: Link) -> None:
        """Pair two tensors whose values differ, and compute again what side a made of its own."""
        self._computed, self._room = {}, 0
        if isinstance(self.cache[link.a], Failure):
            self._uncompared[link.a] = "A's ops cannot take B's tensors after an earlier fault."
        elif link.b not in self.values and not (self.stop and link.b in self.stop.writes):
            self._uncompared[link.a] = "B stops before this."
        stale = [name for node in self._after(link.a, math.inf) for name in node.writes if name not in self.links]
        self._pair(link)
        self.cache.forget(stale)
        self._placed.difference_update(stale)
        for name in stale:
            self._depths.pop(name, None)

    def _after(self, name: str, heavy: float) -> Iterator[Node]:
        return self.a.ahead([name], lambda node: any(n not in self.links for n in node.writes), heavy)

    # Placing a fault

    def _guess(self, waiting: Sequence[Link]) -> Link | None:
        region = ancestors(self._nodes, [link.a for link in waiting], self.links)
        ours = [name for node in region for name in node.writes if name in self._depths and name not in self.links]
        nodes = ancestors(self.b.nodes, [link.b for link in waiting], self._partners)
        written = (name for node in nodes for name in node.writes if name not in self._partners)
        theirs = [name for name in written if isinstance(self.values.get(name), np.ndarray)]
        theirs += self._constants(ours, [link.b for link in waiting])
        trials = _TRIALS if self._unproved < 2 else _FEW_TRIALS
        for candidates in (self._same_size, self._other_size):
            links = (link for name in ours if name not in self.ends for link in candidates(name, theirs))
            if proved := next((link for link in islice(links, trials) if self._is_proved(link)), None):
                return self._split(proved) or self._within(proved, theirs) or proved
        self._unproved += 1
        if first := next(filter(None, map(self._split, (x for x in waiting if x.a in self._depths))), None):
            return first
        return self._alike(ours, theirs) or self._at_stop(ours)

    def _constants(self, ours: Sequence[str], ends: Sequence[str]) -> list[str]:
        """Side b may have a constant where side a computes a tensor."""
        graph, shapes = self.b.graph, {self.a.graph.tensors[name].shape for name in ours}
        reads = (name for node in ancestors(graph.nodes, ends, self._partners) for name in node.reads)
        found = [t for t in map(graph.tensors.get, dict.fromkeys(reads)) if t and t.is_constant and t.shape in shapes]
        found = [tensor for tensor in found if tensor.size > 1][:_CANDIDATES]
        self.values.update((tensor.name, tensor.read()) for tensor in found if tensor.name not in self.values)
        return [tensor.name for tensor in found]

    def _same_size(self, name: str, theirs: Sequence[str]) -> list[Link]:
        """The next tensors of side b that could hold this one's values, and the partners of its operands."""
        if not isinstance(value := self.cache[name], np.ndarray) or not value.size:
            return []
        operands = [self.links[n].b for n in self.a.behind(name, self.links)[1] if n in self.links]
        operands += [other for other in self.b.graph.inputs if other in self.values]
        fitting = [other for other in theirs if self.values[other].size == value.size]
        constants = [other for other in fitting[_SCANNED:] if self.b.graph.tensors[other].is_constant]
        distances: dict[Link, float] = {}
        for other in (*operands, *fitting[:_SCANNED], *constants):
            shape = getattr(self.values.get(other), "shape", (0,))
            forms = [Link(name, other, layout) for layout in layouts(value.shape, shape, any_order=True)]
            if forms and bool(tolerance_of(value.dtype)) <= bool(tolerance_of(self.values[other].dtype)):
                found = {link: self._distance(link) for link in forms}
                # A wrong layout also pairs after ops that do not mind it, so the plain one comes first.
                best = min(forms, key=found.__getitem__)
                is_clear = found[best] < min(_RELATED, found[forms[0]] / 2)
                distances |= {link: found[link] for link in ((best, forms[0]) if is_clear else (forms[0], best))}
        links = [link for link, distance in distances.items() if distance > 0]
        closest = sorted(links, key=distances.__getitem__)[: _CANDIDATES // 2]
        kept = [link for index, link in enumerate(links) if index < _CANDIDATES or link in closest]
        return sorted(kept, key=lambda link: (distances[link] > _RELATED, link.b in operands))

    def _other_size(self, name: str, theirs: Sequence[str]) -> list[Link]:
        """The results of the next ops of the same kind, where a size is fixed in side b."""
        shape, family = getattr(self.cache[name], "shape", ()), self.a.graph.producers[name].traits.family
        twins = (other for other in theirs if other in self.b.signals)
        twins = (other for other in twins if self.b.graph.producers[other].traits.family == family)
        fitting = (other for other in twins if self.values[other].ndim == len(shape))
        return [Link(name, other) for other in islice(fitting, 3) if self.values[other].shape != shape]

    def _distance(self, link: Link, value: Value | None = None) -> float:
        """The relative error at a few scattered elements: of side a's tensor, or of a `value` in its place."""
        want, got = cast(np.ndarray, self.cache[link.a] if value is None else value), self.values[link.b]
        moved = want if link.layout.axes is None else want.transpose(link.layout.axes)
        picks = np.arange(min(_GLANCE, got.size)) * 1_000_003 % got.size
        return relative_l2_error(moved.flat[picks], got.flat[picks], SAME) or math.ulp(0) * (got.size > _GLANCE)

    def _is_proved(self, link: Link) -> bool:
        """Whether later results pair once side a has side b's values here."""
        nodes = list(islice(self._after(link.a, heavy=2), _LOOKAHEAD))
        cache, worked, weighed = self._trial([link], nodes), set[str](), set[str]()
        for node in nodes:
            if not node.traits.copies or not worked.isdisjoint(node.reads):
                worked.update(node.writes)
            if node.traits.heavy or not weighed.isdisjoint(node.reads):
                weighed.update(node.writes)
            for name in (name for name in node.writes if name not in self.links):
                if node.traits.activation and _is_idle(node, cache) and not _is_idle(node, self.cache):
                    return False  # Side b's tensor comes after this op.
                is_telling = name in self.ends or (name in worked and not node.traits.rearranges)
                # An op without weights also matches in another block of the model.
                if is_telling and self._equal(name, cache[name]) and (name in weighed or self._is_near(link)):
                    return True
        return False

    def _trial(self, links: Sequence[Link], nodes: Iterable[Node]) -> ActivationCache:
        """Side a as it would run through these ops if those tensors had side b's values."""
        cache = self.cache.fork()
        for name in (name for node in nodes for name in node.writes if name not in self.links):
            cache.pinned.pop(name, None)
        for link in links:
            self._substitute(cache, link)
        return cache

    def _split(self, end: Link) -> Link | None:
        """Faults in branches that join, such as the keys and the values of an attention, are proved only together."""
        nodes, (nodes_b, boundary) = self.a.behind(end.a, self.links)[0], self.b.behind(end.b, self._partners)
        names = (*(name for node in nodes_b[:-1] for name in node.writes), *boundary)
        theirs = [name for name in names if isinstance(self.values.get(name), np.ndarray)]
        if len(nodes) > _LOOKAHEAD or not isinstance(self.values.get(end.b), np.ndarray):
            return None
        for node in nodes:
            operands = [name for name in self.a.reads(node) if name not in self._placed]
            choices = [self._same_size(name, theirs) for name in operands] if operands[1:] else []
            links = [min(found, key=self._distance) for found in choices if found]
            links = [link for link in links if self._distance(link) < _RELATED]
            if links[1:] and self._gives(links, nodes, end):
                return self._earliest(min(links, key=lambda link: self.a.place(link.a)), theirs)
        return None

    def _earliest(self, end: Link, theirs: Sequence[str]) -> Link:
        nodes = self.a.behind(end.a, self.links)[0]
        ours = (name for node in nodes[:-1] for name in node.writes if name not in self.links)
        links = islice((link for name in ours for link in self._same_size(name, theirs)), _TRIALS)
        return next((link for link in links if self._gives([link], nodes, end)), None) or self._split(end) or end

    def _gives(self, links: Sequence[Link], nodes: Group, end: Link) -> bool:
        """Whether these ops give side b's values at the end, once those tensors have side b's."""
        value = self._trial(links, nodes)[end.a]
        return isinstance(value, np.ndarray) and self._agrees(end, value)

    def _is_near(self, link: Link) -> bool:
        ours, theirs = self.a.behind(link.a, self.links)[0], self._behind_b(link.b)
        is_comparable = getattr(self.cache[link.a], "size", None) == self.values[link.b].size
        is_level = _heavy(theirs) <= _heavy(ours) and bool(_heavy(theirs)) == bool(_heavy(ours))
        return is_level or (is_comparable and self._distance(link) < _RELATED)

    def _within(self, proved: Link, theirs: Sequence[str]) -> Link | None:
        """Faults that touch prove nothing about each other. Likeness then tells where the first one ends."""
        nodes = self.a.behind(proved.a, self.links)[0]
        inside = {name for node in self._behind_b(proved.b) for name in node.writes} - {proved.b}
        ours = [name for node in nodes[:-1] for name in node.writes if name not in self.links]
        return self._alike(ours, [name for name in theirs if name in inside]) if _heavy(nodes) > 1 else None

    def _alike(self, ours: Sequence[str], theirs: Sequence[str]) -> Link | None:
        """The first tensor that is much like one of side b's, unless one soon after it is more so."""
        working = [name for name in ours if not self.a.graph.producers[name].traits.rearranges]
        for index, name in enumerate(working[:_TRIALS]):
            links = [] if name in self.ends else [x for x in self._same_size(name, theirs) if x.b in theirs]
            if links and self._distance(best := min(links, key=self._distance)) < _ALIKE:
                later = (other for other in working[index : index + _NEARBY] if other not in self.ends)
                rivals = [x for other in later for x in self._same_size(other, [best.b]) if x.b == best.b]
                return min(rivals, key=self._distance)
        return None

    def _at_stop(self, ours: Sequence[str]) -> Link | None:
        """The op of side a that stands for the one at which side b stops; or the wrong reshaping just before that."""
        if self.stop is None or any(link.b in self.stop.writes for link in self.links.values()):
            return None
        nodes_b, boundary = self.b.behind(self.stop.writes[0], self._partners)
        sources = {link.a for link in self.links.values() if link.b in boundary} | set(self.a.graph.inputs)
        near = [name for name in ours[:_TRIALS] if not sources.isdisjoint(self.a.behind(name, self.links)[1])]
        near = [name for name in near[:_NEARBY] if isinstance(self.cache[name], np.ndarray)]
        for node in (node for node in nodes_b if node.writes[0] in self.stop.reads and node.traits.family == "Reshape"):
            got = self.values.get(node.writes[0], np.zeros(0))
            for name in (name for name in near if self.a.graph.producers[name].traits.family == "Reshape"):
                want = cast(np.ndarray, self.cache[name])
                if name not in self.ends and (want.size, want.ndim) == (got.size, got.ndim) and want.shape != got.shape:
                    return Link(name, node.writes[0])
        producers = {name: self.a.graph.producers[name].traits for name in near}
        twins = [name for name in near if producers[name].family == self.stop.traits.family]
        found = twins or [name for name in near if not producers[name].rearranges] or near
        return Link(found[0], self.stop.writes[0]) if found else None

    # The segments

    def _behind_b(self, name: str) -> Group:
        return self.b.behind(name, self._partners)[0]

    def _segments(self) -> Iterator[Segment]:
        links = sorted(self.links.values(), key=lambda link: self.a.place(link.a))
        stops_a, stops_b, seen, groups = set(self.links), {link.b for link in links}, set[str](), {}
        for link in links:
            stops_a.remove(link.a)
            stops_b.remove(link.b)
            # Where side b lacks an op, one of its tensors has a second partner.
            theirs = () if link.b in seen else self.b.behind(link.b, stops_b)[0]
            groups[link] = *self.a.behind(link.a, stops_a), theirs
            stops_a.add(link.a)
            stops_b.add(link.b)
            seen.add(link.b)
        uses = Counter(node for ours, _, theirs in groups.values() for node in (*ours, *theirs))
        for link, (ours, boundary, theirs) in groups.items():
            feeds = tuple(self.links[name] for name in boundary if name in self.links)
            known = (Verdict.NOT_COMPARED, self._uncompared[link.a]) if link.a in self._uncompared else None
            shapes = {feed.a: getattr(self.cache.pinned.get(feed.a), "shape", ()) for feed in feeds}
            # Where side b has no ops, it also lacks those that only the last scope needs.
            blamed = ours if theirs else tuple(node for node in ours if node.scope == ours[-1].scope)
            names = _names(blamed, uses), _names(theirs, uses)
            computed = {link.a: self._computed[link.a]} if link.a in self._computed else {}
            yield ReplayedSegment(ours, theirs, feeds, (link,), *names, known=known, shapes=shapes, computed=computed)


def _names(nodes: Group, uses: Mapping[Node, int]) -> tuple[str, ...]:
    """The ops to blame: not those that other segments need too, such as a mask's, nor those that only copy values."""
    working = [node for node in nodes[:-1] if uses[node] == 1 and node.reads and not node.traits.copies]
    last = nodes[-1:] if not (working and nodes[-1].traits.rearranges) else ()
    return tuple(node.name for node in (*working, *last))


def _heavy(nodes: Iterable[Node]) -> int:
    return sum(node.traits.heavy for node in nodes)


def _is_idle(node: Node, cache: ActivationCache) -> bool:
    before, after = cache[node.inputs[0]], cache[node.writes[0]]
    return isinstance(before, np.ndarray) and isinstance(after, np.ndarray) and np.array_equal(before, after)
