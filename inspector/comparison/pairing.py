"""Cutting two unrelated models into segments, by structure and values. Names play no part.

Side b runs op by op, and each result that equals a tensor of side a pairs with it. A result that equals none is *open*:
it is either a step inside an op that was split, and a later result pairs; or it comes after a fault, and none does.
Then a partner is guessed for it. The guess is proved when, with the partner's values in its place, later results pair
again. Where two faults touch, or every layer differs a little, likeness of structure and of values decides.
"""

import heapq
import math
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice

import numpy as np

from inspector.base.progress import track
from inspector.comparison import ops
from inspector.comparison.flow import Flow
from inspector.comparison.layouts import SAME, layouts
from inspector.comparison.ledger import Ledger
from inspector.comparison.matching import Fingerprint, equal_layout, remoteness
from inspector.comparison.running import Failure, Value
from inspector.comparison.segments import Link
from inspector.graph import Node

FAR, NEAR = 256, 10
"""How many ops deep side b runs on from its last pair before a guess is made; at first, and after many guesses."""

_PATIENCE = 4
_GUESSED_TENSORS = 96
_CANDIDATES = 12
_LOOKAHEAD = 40
_ENOUGH_MATCHES = 3
_ALIKE = 0.3


class Pairing:
    def __init__(self, ledger: Ledger) -> None:
        self.ledger, self.a, self.b = ledger, ledger.a, ledger.b
        self.open: dict[str, int] = {}
        """Side b's tensors that have been computed and have no partner yet, and how many ops from a pair each is."""
        self._seen = set(self.b.graph.inputs)
        self._ready: list[int] = []
        self._deferred: list[Node] = []
        self._horizon, self._guesses = FAR, 0

    def run(self) -> None:
        self._enqueue(node for name in self.b.graph.inputs for node in self.b.readers(name))
        progress, shown = track(self.b.nodes, "Pairing layers"), 0
        while True:
            while self._ready:
                self._visit(self.b.graph.nodes[heapq.heappop(self._ready)])
                while shown < len(self.ledger.covered_b):
                    next(progress, None)
                    shown += 1
            if guess := self._guess():
                self._guesses += 1
                self._horizon = FAR if self._guesses < _PATIENCE else NEAR
                self._accept(self._first_swap(guess) or self._around_gap(guess))
            elif self._deferred:
                self._horizon *= 2
            else:
                break
            self._enqueue(self._deferred)
            self._deferred = []
        for _ in progress:
            pass

    def _enqueue(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            heapq.heappush(self._ready, self.b.graph.order[node.name])

    def _visit(self, node: Node) -> None:
        reads = self.b.reads(node)
        names = [name for name in self.b.writes(node) if name not in self._seen]
        if not names or not self._seen.issuperset(reads):
            return
        depth = 1 + max(self.open.get(name, 0) for name in reads)
        if depth > self._horizon:
            self._deferred.append(node)
            return
        for name in names:
            self._seen.add(name)
            self.open[name] = depth
            self._enqueue(self.b.readers(name))
            if link := self.ledger.find(name, self.ledger.flow_b[name]):
                if hidden := self._hidden_in(link):
                    self._accept(self._around_gap(hidden))
                    return
                self._pair(link)

    def _pair(self, link: Link) -> None:
        segment = self.ledger.pair(link)
        self.open.pop(link.b, None)
        for node in reversed(segment.b):
            for name in self.b.writes(node):
                readers = self.b.readers(name)
                if readers and all(self._is_settled(reader) for reader in readers):
                    self.open.pop(name, None)

    def _is_settled(self, node: Node) -> bool:
        return all(name in self._seen and name not in self.open for name in self.b.writes(node))

    def _accept(self, link: Link) -> None:
        """Pair two tensors whose values differ, and compute again what side b made of its own."""
        ledger, redone = self.ledger, set[Node]()
        if link.b in ledger.partners and ledger.partners[link.b].layout.is_odd:
            redone = {node for segment in ledger.segments if segment.results[0].layout.is_odd for node in segment.b}
        elif idle := self._idle_activation(link):
            link, redone = Link(self.a.graph.producers[link.a].inputs[0], idle.inputs[0]), {idle}
        stale = [name for node in self._after(link.b, math.inf, redone) for name in self.b.writes(node)]
        for name in reversed(stale):
            if name in ledger.partners:
                ledger.unpair(name)
            self.open.pop(name, None)
        if link.b in ledger.segment_of and self.b.graph.producers[link.b].op in ops.MOVES:
            ledger.unpair(link.b)
        self._seen.difference_update(stale)
        ledger.flow_b.forget(stale)
        self._pair(link)
        self._enqueue(self.b.readers(link.b))

    def _idle_activation(self, link: Link) -> Node | None:
        """Where side b lacks a whole branch, the Relu after it follows another and seems to be no op at all."""
        earlier, ours = self.ledger.segment_of.get(link.b), self.a.graph.producers.get(link.a)
        if earlier is None or ours is None or earlier.a or len(earlier.b) != 1 or link.layout != SAME:
            return None
        (node,) = earlier.b
        is_twin = ops.family(node) == ops.family(ours) and ops.family(node) in ops.ACTIVATIONS
        is_apart = self.b.readers(node.inputs[0]) == [node] and ours.inputs[0] not in self.ledger.paired_a
        return node if is_twin and is_apart else None

    def _after(self, name: str, heavy: float, also: Container[Node] = ()) -> Iterator[Node]:
        """The ops that have run on a tensor's values without giving anything new a partner, and those in `also`."""

        def passes(node: Node) -> bool:
            names = self.b.writes(node)
            has_only_moved = node.op in ops.MOVES and self._seen.issuperset(names)
            return has_only_moved or node in also or any(name in self.open for name in names)

        return self.b.ahead([name], passes, heavy)

    # Guessing

    def _guess(self) -> Link | None:
        likely: list[Link] = []
        spoiled: set[str] = set()
        tried: set[str] = set()
        fresh = (name for name in sorted(self.open, key=self.b.place) if name not in spoiled)
        for name in islice(fresh, _GUESSED_TENSORS):
            earlier = [operand for operand in self._paired_operands(name) if operand not in tried]
            tried.update(earlier)
            candidates = self._candidates(name)
            others = (other for operand in earlier for other in self._other_partners(operand))
            if proved := self._best_proved(chain(others, candidates)):
                return proved
            if (best := self._likeliest(name, candidates)) and not self._is_claimed(best):
                likely.append(best)
                spoiled.update(n for node in self._after(name, math.inf) for n in node.writes)
        return likely[0] if likely else None

    def _first_swap(self, link: Link) -> Link | None:
        """Axes that were wrongly swapped pass for a layout until an op minds them. The fault is where they began."""
        odd = self.ledger.partners.get(link.b)
        if odd is None or not odd.layout.is_odd:
            return None
        while earlier := next((feed for feed in self.ledger.segment_of[odd.b].feeds if feed.layout.is_odd), None):
            odd = earlier
        ours, theirs = self.a.graph.producers.get(odd.a), self.b.graph.producers[odd.b]
        return Link(odd.a, odd.b) if ours and ops.family(ours) == ops.family(theirs) == "Transpose" else None

    def _around_gap(self, link: Link) -> Link:
        """No activation folds into a linear op or a pooling. Where side b lacks one, that is a fault of its own."""
        group_b, boundary = self.ledger.group_b(link.b)
        ours, theirs = _working(self.ledger.group_a(link.a)[0]), _working(group_b)
        if len(ours) < 2 or not theirs or not all(n.op in ops.LINEAR or ops.family(n) == "Pooling" for n in theirs):
            return link
        first, last = ours[0], ours[-1]
        if ops.family(last) in ops.ACTIVATIONS and link.a in last.outputs and _families(theirs)[0] in _families(ours):
            return replace(link, a=last.inputs[0])
        if ops.family(first) in ops.ACTIVATIONS and len(boundary) == 1 and _families(theirs)[-1] in _families(ours):
            known = self.ledger.partners[boundary[0]]
            return replace(known, a=first.outputs[0]) if known.a == first.inputs[0] else link
        return link

    def _hidden_in(self, link: Link) -> Link | None:
        """A fault that later ops hide, as a tiny factor or a saturated softmax can, in ops that agree at the end."""
        nodes_a, nodes_b = self.ledger.group_a(link.a)[0], self.ledger.group_b(link.b)[0]
        if min(len(_working(nodes_a)), len(_working(nodes_b))) < 2:
            return None
        within = {name for node in nodes_a[:-1] for name in node.writes}
        for name in islice((n for node in nodes_b[:-1] for n in self.b.writes(node) if n in self.open), _CANDIDATES):
            for inner in self._candidates(name):
                if inner.a not in within:
                    continue
                is_twin = _families(self.ledger.group_a(inner.a)[0]) == _families(self.ledger.group_b(name)[0])
                is_twin = is_twin and self._reads_alike(inner) and not self._is_moved(inner)
                if is_twin or self._is_proved(inner, {link.b}):
                    after = self._trial(inner, nodes_b)[link.b]
                    # If later ops only made up for the difference, as folded factors do, the end now matches nothing.
                    if self.ledger.find(link.b, after):
                        return inner
        return None

    def _paired_operands(self, name: str) -> list[str]:
        """The op's operands that have partners, after the tensors that they are rearrangements of."""
        found = [n for n in self.b.reads(self.b.graph.producers[name]) if n in self.ledger.partners]
        for operand in found:
            if (producer := self.b.graph.producers.get(operand)) and producer.op in ops.MOVES:
                found += [n for n in self.b.reads(producer) if n in self.ledger.partners]
        return found[::-1]

    def _other_partners(self, name: str) -> Iterator[Link]:
        """Where side b lacks an op, or rearranges wrongly, its tensor has a partner but stands for another."""
        link, value = self.ledger.partners[name], self.ledger.flow_b[name]
        producer = self.b.graph.producers.get(name)
        moves = producer is not None and producer.op in ops.MOVES
        nodes = list(islice(self.a.ahead([link.a], self._is_free, heavy=1), _CANDIDATES // 2))
        others = [link.a] if moves or link.layout.is_odd else []
        others += [result for node in nodes for result in self.a.writes(node)]
        for other in others:
            theirs, twin = self.ledger.flow_a[other], self.a.graph.producers.get(other)
            if isinstance(theirs, np.ndarray) and isinstance(value, np.ndarray):
                forms = list(layouts(theirs.shape, value.shape))
                if moves and producer and twin and ops.family(twin) == ops.family(producer):
                    forms = list(dict.fromkeys((SAME, *forms)))
                yield from (new for form in forms if (new := Link(other, name, form)) != link)

    def _is_free(self, node: Node) -> bool:
        return any(name not in self.ledger.paired_a for name in self.a.writes(node))

    def _candidates(self, name: str) -> list[Link]:
        """Side a's tensors, not far after this one's sources, that it could stand for. The sources come last."""
        ledger, value = self.ledger, self.ledger.flow_b[name]
        nodes_b, sources = ledger.group_b(name)[0], sorted(ledger.sources(name), key=self.a.place, reverse=True)
        heavy = max(1, sum(map(ops.is_heavy, nodes_b)))
        ahead = dict.fromkeys(islice(self.a.ahead(sources, self._is_free, heavy), _LOOKAHEAD))
        ahead |= dict.fromkeys(node for source in sources for node in self.a.readers(source)[:_CANDIDATES])
        links, misfits = [], []
        for other in [*(n for node in ahead for n in self.a.writes(node) if n not in ledger.paired_a), *sources]:
            known = ledger.index.prints.get(other)
            if isinstance(value, np.ndarray) and (other in sources or (known and known.size == value.size)):
                theirs = ledger.flow_a[other]
                if isinstance(theirs, np.ndarray):
                    links += [Link(other, name, form) for form in layouts(theirs.shape, value.shape)]
            elif other not in sources and self._is_alike(Link(other, name)):
                misfits.append(Link(other, name))
        del links[_CANDIDATES - 1 : -1]
        return links + misfits[: _CANDIDATES // 2]

    def _trial(self, link: Link, nodes: Iterable[Node]) -> Flow:
        """Side b as it would run through these ops if its tensor had that partner's values."""
        flow = self.ledger.flow_b.fork()
        for node in nodes:
            for name in node.writes:
                flow.pinned.pop(name, None)
        self.ledger.substitute(flow, link)
        return flow

    def _best_proved(self, links: Iterable[Link]) -> Link | None:
        """An op without weights, such as a Pad, can match in the wrong block. Several, or one with weights, do not."""
        weak = None
        for link in links:
            for number, is_behind_weights in enumerate(self._matches(link), 1):
                if is_behind_weights or number == _ENOUGH_MATCHES:
                    return link
                weak = weak or link
        return weak

    def _is_proved(self, link: Link, known: Container[str] = ()) -> bool:
        return next(self._matches(link, known), None) is not None

    def _matches(self, link: Link, known: Container[str] = ()) -> Iterator[bool]:
        """For each open tensor that pairs once the guess is made, whether it comes after a heavy op."""
        nodes = list(islice(self._after(link.b, heavy=1), _LOOKAHEAD))
        flow, given = self._trial(link, nodes), Fingerprint.of(self.ledger.flow_a[link.a])
        weighed: set[str] = set()
        for node in nodes:
            if ops.is_heavy(node) or not weighed.isdisjoint(node.reads):
                weighed.update(node.writes)
            for name in self.b.writes(node) if node.op not in ops.MOVES else ():
                found = Fingerprint.of(flow[name]) if name in self.open and name not in known else None
                if found is None or found.is_flat:
                    continue
                if given and given.is_near(found, slack=0):
                    if self._is_idle(name, flow, link):
                        return
                elif self._has_match(found, flow[name], after=link.a):
                    yield name in weighed

    def _has_match(self, found: Fingerprint, value: Value, after: str) -> bool:
        ledger = self.ledger
        later = (n for n in ledger.index.near(found) if self.a.place(n) > self.a.place(after))
        free = sorted((name for name in later if name not in ledger.paired_a), key=self.a.place)
        return any(equal_layout(ledger.flow_a[name], value) for name in free[:_CANDIDATES])

    def _is_idle(self, name: str, flow: Flow, link: Link) -> bool:
        """A LeakyRelu that is fed a Relu's result has nothing left to do. The guess has then skipped past its place."""
        is_activation = ops.family(self.b.graph.producers[name]) in ops.ACTIVATIONS
        return is_activation and equal_layout(self.ledger.flow_a[link.a], flow[name], any_order=False) is not None

    def _remoteness(self, link: Link) -> float:
        return remoteness(self.ledger.flow_a[link.a], self.ledger.flow_b[link.b], link.layout)

    def _is_moved(self, link: Link) -> bool:
        """Whether side a's tensor is a rearrangement and side b's is not. Without proof, the one before it is safer."""
        ours, theirs = self.a.graph.producers.get(link.a), self.b.graph.producers[link.b]
        return ours is not None and ours.op in ops.MOVES and theirs.op not in ops.MOVES

    def _reads_alike(self, link: Link) -> bool:
        return self.a.next_families(link.a) == self.b.next_families(link.b)

    def _is_alike(self, link: Link) -> bool:
        """Whether both are made from the same tensors, by the same kind of op or for the same kinds of reader."""
        nodes_a, boundary = self.ledger.group_a(link.a)
        kinds_a, kinds_b = _families(nodes_a), _families(self.ledger.group_b(link.b)[0])
        if set(boundary) != self.ledger.sources(link.b) or not kinds_a or not kinds_b:
            return False
        return kinds_a[0] == kinds_b[0] or (len(kinds_a) == len(kinds_b) == 1 and self._reads_alike(link))

    def _likeliest(self, name: str, candidates: list[Link]) -> Link | None:
        if self.b.graph.producers[name].op == "QuantizeLinear" or "DequantizeLinear" in self.b.next_families(name):
            # Its whole numbers wait for their scale.
            candidates = [link for link in candidates if self._is_alike(link) and self._reads_alike(link)]
        rounds = all(node.op in ops.QUANTIZING for node in self.ledger.group_b(name)[0])
        scored = []
        for order, link in enumerate(candidates):
            if rounds or not (link.a in self.ledger.paired_a or self._is_moved(link)):
                distance = self._remoteness(link)
                if distance < _ALIKE or (not rounds and self._is_alike(link)):
                    has_failed = isinstance(self.ledger.flow_a[link.a], Failure)
                    scored.append((has_failed, distance >= _ALIKE, not self._reads_alike(link), distance, order))
        return candidates[min(scored)[-1]] if scored else None

    def _is_claimed(self, link: Link) -> bool:
        """Whether a later tensor of side b is the better partner, as the sum is when a bias was split off."""
        distance, downstream = self._remoteness(link), {link.b}
        for node in islice(self._after(link.b, heavy=0), _CANDIDATES):
            if any(read in self.open and read not in downstream for read in self.b.reads(node)):
                continue
            downstream.update(node.writes)
            for name in self.b.writes(node) if node.op not in ops.MOVES | ops.QUANTIZING else ():
                for rival in self._candidates(name) if name in self.open else ():
                    if rival.a == link.a and (self._remoteness(rival) < distance / 2 or self._is_proved(rival)):
                        return True
        return False


def _working(nodes: Sequence[Node]) -> list[Node]:
    return [node for node in nodes if node.op not in ops.MOVES]


def _families(nodes: Sequence[Node]) -> list[str]:
    return [ops.family(node) for node in _working(nodes) if node.op != "Pad"] or [ops.family(n) for n in nodes[-1:]]
