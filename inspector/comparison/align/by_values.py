"""Cutting two unrelated models into segments, by structure and values. Names play no part.

Side b runs op by op, and each result that equals a tensor of side a pairs with it. A result that equals none is *open*:
it is either a step inside an op that was split, and a later result pairs; or it comes after a fault, and none does.
Then a partner is guessed for it. The guess is proved when, with the partner's values in its place, later results pair
again. Where two faults touch, or every layer differs a little, likeness of structure and of values decides.
"""

import heapq
import math
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, islice

import numpy as np

from inspector.base.progress import track
from inspector.comparison.align.alignment import Alignment
from inspector.comparison.align.fingerprints import Fingerprint, equal_layout, is_saturated, relative_l2_error
from inspector.comparison.align.layouts import SAME, layouts
from inspector.comparison.align.topology import FAN_OUT
from inspector.comparison.execute.activations import ActivationCache
from inspector.comparison.execute.runner import Value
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
_BLOCK = 3


class Pairing:
    def __init__(self, alignment: Alignment, expected: Mapping[str, str]) -> None:
        """`expected` has the partners that names and wiring suggest for side b's tensors. Equal values overrule it."""
        self.alignment, self.a, self.b = alignment, alignment.a, alignment.b
        self._expected = {**expected, **alignment.given}
        self._claims = {ours: theirs for theirs, ours in self._expected.items()}
        # The totals can be equal by chance, as when a Resize has become a Deconvolution and a Conv is missing.
        convs_a, convs_b = (sum(node.traits.family == "Conv" for node in side.nodes) for side in (self.a, self.b))
        self._surplus = _heavy(self.b.nodes) - _heavy(self.a.nodes) or convs_b - convs_a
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
                while shown < len(self.alignment.covered_b):
                    next(progress, None)
                    shown += 1
            if guess := self._guess():
                self._guesses += 1
                self._horizon = FAR if self._guesses < _PATIENCE else NEAR
                is_given = guess.b in self.alignment.given
                self._accept(guess if is_given else self._first_swap(guess) or self._around_gap(guess))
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
        if not names or not self._seen.issuperset(reversed(reads)):
            return
        depths = {name: self.open[name] for name in reads if name in self.open}
        if any(name in self.alignment.given for name in depths):  # The user's pair ends a segment, equal or not.
            return
        depth = max(1 + max(depths.values(), default=0), len(depths))
        if depth > self._horizon:
            self._deferred.append(node)
            return
        for name in names:
            self._seen.add(name)
            self.open[name] = depth
            self._enqueue(self.b.readers(name))
            link = self.alignment.find(name, self.alignment.cache_b[name])
            if link and not self._is_by_chance(link):
                if hidden := self._hidden_in(link):
                    self._accept(hidden)
                    return
                self._pair(link)

    def _is_by_chance(self, link: Link) -> bool:
        """Saturated tensors, such as one-hot attention, can be equal after whole blocks that differ."""
        is_far = link.b not in self.alignment.given and _heavy(self.alignment.group_a(link.a)[0]) >= _BLOCK
        return is_far and is_saturated(self.alignment.cache_b[link.b])

    def _pair(self, link: Link) -> None:
        segment = self.alignment.pair(link)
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
        alignment, redone = self.alignment, set[Node]()
        if link.b in alignment.partners and alignment.partners[link.b].layout.is_odd:
            redone = {node for segment in alignment.segments if segment.results[0].layout.is_odd for node in segment.b}
        elif idle := self._idle_activation(link):
            link, redone = Link(self.a.graph.producers[link.a].inputs[0], idle.inputs[0]), {idle}
        stale = [name for node in self._after(link.b, math.inf, redone) for name in self.b.writes(node)]
        for name in reversed(stale):
            if name in alignment.partners:
                alignment.unpair(name)
            self.open.pop(name, None)
        if link.b in alignment.segment_of and self.b.graph.producers[link.b].traits.rearranges:
            alignment.unpair(link.b)
        self._seen.difference_update(stale)
        alignment.cache_b.forget(stale)
        self._pair(link)
        self._enqueue(self.b.readers(link.b))

    def _idle_activation(self, link: Link) -> Node | None:
        """Where side b lacks a whole branch, the Relu after it follows another and seems to be no op at all."""
        earlier, ours = self.alignment.segment_of.get(link.b), self.a.graph.producers.get(link.a)
        if earlier is None or ours is None or earlier.a or len(earlier.b) != 1 or link.layout != SAME:
            return None
        (node,) = earlier.b
        is_twin = node.traits.family == ours.traits.family and node.traits.activation
        is_apart = self.b.readers(node.inputs[0]) == [node] and ours.inputs[0] not in self.alignment.paired_a
        return node if is_twin and is_apart else None

    def _after(self, name: str, heavy: float, also: Container[Node] = ()) -> Iterator[Node]:
        """The ops that have run on a tensor's values without giving anything new a partner, and those in `also`."""

        def passes(node: Node) -> bool:
            names = self.b.writes(node)
            has_only_moved = node.traits.rearranges and self._seen.issuperset(names)
            return has_only_moved or node in also or any(name in self.open for name in names)

        return self.b.ahead([name], passes, heavy)

    # Guessing

    def _guess(self) -> Link | None:
        likely: list[Link] = []
        spoiled: set[str] = set()
        tried: set[str] = set()
        fresh = (name for name in sorted(self.open, key=self.b.place) if name not in spoiled)
        given = (name for name in self.alignment.given if name in self.open)
        for name in chain(islice(fresh, _GUESSED_TENSORS), given):
            earlier = [operand for operand in self._paired_operands(name) if operand not in tried]
            tried.update(earlier)
            expected = self._expected_partner(name)
            candidates = [] if expected else list(filter(self._is_allowed, self._candidates(name)))
            others = filter(self._is_allowed, (other for operand in earlier for other in self._other_partners(operand)))
            extra = filter(self._is_allowed, self._past_extra_ops(name)) if self._surplus > 0 else ()
            if proved := self._best_proved(chain(others, filter(None, [expected]), candidates, extra)):
                return proved
            if expected:
                return likely[0] if likely else expected
            if (best := self._likeliest(name, candidates)) and not self._is_claimed(best):
                likely.append(best)
                if len(likely) == _PATIENCE:
                    break
                spoiled.update(n for node in self._after(name, math.inf) for n in node.writes)
        return likely[0] if likely else None

    def _expected_partner(self, name: str) -> Link | None:
        ours = self._expected.get(name)
        is_free = ours not in self.alignment.paired_a or name in self.alignment.given
        return self.alignment.link(ours, name) if ours and is_free else None

    def _is_allowed(self, link: Link) -> bool:
        """No guess skips a pair of the user's. Between models of one depth, none skips a heavy op or a named pair."""
        alignment = self.alignment
        nodes_a = alignment.group_a(link.a)[0]
        claims = {self._claims[name] for node in nodes_a for name in node.writes if name in self._claims}
        skipped = {name for name in claims if name != link.b and name not in alignment.partners}
        if any(name in alignment.given for name in (link.b, *skipped)):
            return False
        return bool(self._surplus) or (not skipped and _heavy(nodes_a) == _heavy(alignment.group_b(link.b)[0]))

    def _first_swap(self, link: Link) -> Link | None:
        """Axes that were wrongly swapped pass for a layout until an op minds them. The fault is where they began."""
        odd = self.alignment.partners.get(link.b)
        if odd is None or not odd.layout.is_odd:
            return None
        while earlier := next((feed for feed in self.alignment.segment_of[odd.b].feeds if feed.layout.is_odd), None):
            odd = earlier
        ours, theirs = self.a.graph.producers.get(odd.a), self.b.graph.producers[odd.b]
        return Link(odd.a, odd.b) if ours and ours.traits.family == theirs.traits.family == "Transpose" else None

    def _around_gap(self, link: Link) -> Link:
        """No activation folds into a linear op or a pooling. Where side b lacks one, that is a fault of its own."""
        group_b, boundary = self.alignment.group_b(link.b)
        ours, theirs = _working(self.alignment.group_a(link.a)[0]), _working(group_b)
        if len(ours) < 2 or not theirs or not all(n.traits.linear or n.traits.family == "Pooling" for n in theirs):
            return link
        first, last = ours[0], ours[-1]
        if last.traits.activation and link.a in last.outputs and _families(theirs)[0] in _families(ours):
            return replace(link, a=last.inputs[0])
        if first.traits.activation and len(boundary) == 1 and _families(theirs)[-1] in _families(ours):
            known = self.alignment.partners[boundary[0]]
            return replace(known, a=first.outputs[0]) if known.a == first.inputs[0] else link
        return link

    def _hidden_in(self, link: Link) -> Link | None:
        """A fault that later ops hide, as a tiny factor or a saturated softmax can, in ops that agree at the end."""
        nodes_a, nodes_b = self.alignment.group_a(link.a)[0], self.alignment.group_b(link.b)[0]
        if min(len(_working(nodes_a)), len(_working(nodes_b))) < 2:
            return None
        within = {name for node in nodes_a[:-1] for name in node.writes}
        for name in islice((n for node in nodes_b[:-1] for n in self.b.writes(node) if n in self.open), _CANDIDATES):
            for inner in self._candidates(name):
                if inner.a not in within:
                    continue
                is_twin = _families(self.alignment.group_a(inner.a)[0]) == _families(self.alignment.group_b(name)[0])
                is_twin = is_twin and self._reads_alike(inner) and not self._is_moved(inner)
                if is_twin or self._is_proved(inner, {link.b}):
                    after = self._trial(inner, nodes_b)[link.b]
                    # If later ops only made up for the difference, as folded factors do, the end now matches nothing.
                    if self.alignment.find(link.b, after):
                        return inner
        return None

    def _paired_operands(self, name: str) -> list[str]:
        """The op's operands that have partners, after the tensors that they are rearrangements of."""
        found = [n for n in self.b.reads(self.b.graph.producers[name]) if n in self.alignment.partners]
        for operand in found:
            if (producer := self.b.graph.producers.get(operand)) and producer.traits.rearranges:
                found += [n for n in self.b.reads(producer) if n in self.alignment.partners]
        return found[::-1]

    def _other_partners(self, name: str) -> Iterator[Link]:
        """Where side b lacks an op, or rearranges wrongly, its tensor has a partner but stands for another."""
        link, value = self.alignment.partners[name], self.alignment.cache_b[name]
        producer = self.b.graph.producers.get(name)
        moves = producer is not None and producer.traits.rearranges
        nodes = list(islice(self.a.ahead([link.a], self._is_free, 1, FAN_OUT), _CANDIDATES // 2))
        others = [link.a] if moves or link.layout.is_odd else []
        others += [result for node in nodes for result in self.a.writes(node)]
        for other in others:
            theirs, twin = self.alignment.cache_a[other], self.a.graph.producers.get(other)
            if isinstance(theirs, np.ndarray) and isinstance(value, np.ndarray):
                forms = list(layouts(theirs.shape, value.shape))
                if moves and producer and twin and twin.traits.family == producer.traits.family:
                    forms = list(dict.fromkeys((SAME, *forms)))
                yield from (new for form in forms if (new := Link(other, name, form)) != link)

    def _past_extra_ops(self, name: str) -> Iterator[Link]:
        """If side b has an extra layer here, the result of its activation stands for the layer's operand."""
        for node in islice(self._after(name, heavy=0), _CANDIDATES // 2):
            for result in filter(self.open.__contains__, self.b.writes(node)):
                yield from (link for link in self._candidates(result) if link.a in self.alignment.paired_a)

    def _is_free(self, node: Node) -> bool:
        return any(name not in self.alignment.paired_a for name in self.a.writes(node))

    def _candidates(self, name: str) -> list[Link]:
        """Side a's tensors, not far after this one's sources, that it could stand for. The sources come last."""
        alignment, value = self.alignment, self.alignment.cache_b[name]
        nodes_b, sources = alignment.group_b(name)[0], sorted(alignment.sources(name), key=self.a.place, reverse=True)
        heavy = max(1, _heavy(nodes_b))
        ahead = islice(self.a.ahead(sources, self._is_free, heavy), _LOOKAHEAD)
        links, misfits = [], []
        for other in [*(n for node in ahead for n in self.a.writes(node) if n not in alignment.paired_a), *sources]:
            known = alignment.index.prints.get(other)
            if isinstance(value, np.ndarray) and (other in sources or (known and known.size == value.size)):
                theirs = alignment.cache_a[other]
                if isinstance(theirs, np.ndarray):
                    links += [Link(other, name, form) for form in layouts(theirs.shape, value.shape)]
            elif other not in sources and self._is_alike(Link(other, name)):
                misfits.append(Link(other, name))
        del links[_CANDIDATES - 1 : -1]
        return links + misfits[: _CANDIDATES // 2]

    def _trial(self, link: Link, nodes: Iterable[Node]) -> ActivationCache:
        """Side b as it would run through these ops if its tensor had that partner's values."""
        cache = self.alignment.cache_b.fork()
        for node in nodes:
            for name in node.writes:
                cache.pinned.pop(name, None)
        self.alignment.substitute(cache, link)
        return cache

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
        cache, given = self._trial(link, nodes), Fingerprint.of(self.alignment.cache_a[link.a])
        weighed: set[str] = set()
        for node in nodes:
            if node.traits.heavy or not weighed.isdisjoint(node.reads):
                weighed.update(node.writes)
            for name in self.b.writes(node) if not node.traits.rearranges else ():
                found = Fingerprint.of(cache[name]) if name in self.open and name not in known else None
                if found is None or found.is_flat:
                    continue
                if given and given.is_near(found, slack=0):
                    if self._is_idle(name, cache, link):
                        return
                elif self._has_match(found, cache[name], after=link.a):
                    yield name in weighed

    def _has_match(self, found: Fingerprint, value: Value, after: str) -> bool:
        alignment = self.alignment
        later = (n for n in alignment.index.near(found) if self.a.place(n) > self.a.place(after))
        free = sorted((name for name in later if name not in alignment.paired_a), key=self.a.place)
        return any(equal_layout(alignment.cache_a[name], value) for name in free[:_CANDIDATES])

    def _is_idle(self, name: str, cache: ActivationCache, link: Link) -> bool:
        """A LeakyRelu that is fed a Relu's result has nothing left to do. The guess has then skipped past its place."""
        is_activation = self.b.graph.producers[name].traits.activation
        return is_activation and equal_layout(self.alignment.cache_a[link.a], cache[name], any_order=False) is not None

    def _relative_l2_error(self, link: Link) -> float:
        return relative_l2_error(self.alignment.cache_a[link.a], self.alignment.cache_b[link.b], link.layout)

    def _is_moved(self, link: Link) -> bool:
        """Whether side a's tensor is a rearrangement and side b's is not. Without proof, the one before it is safer."""
        ours, theirs = self.a.graph.producers.get(link.a), self.b.graph.producers[link.b]
        return ours is not None and ours.traits.rearranges and not theirs.traits.rearranges

    def _reads_alike(self, link: Link) -> bool:
        return self.a.next_families(link.a) == self.b.next_families(link.b)

    def _is_alike(self, link: Link) -> bool:
        """Whether both are made from the same tensors, by the same kind of op or for the same kinds of reader."""
        nodes_a, boundary = self.alignment.group_a(link.a)
        kinds_a, kinds_b = _families(nodes_a), _families(self.alignment.group_b(link.b)[0])
        if set(boundary) != self.alignment.sources(link.b) or not kinds_a or not kinds_b:
            return False
        return kinds_a[0] == kinds_b[0] or (len(kinds_a) == len(kinds_b) == 1 and self._reads_alike(link))

    def _likeliest(self, name: str, candidates: list[Link]) -> Link | None:
        is_quantized = self.b.graph.producers[name].traits.family == "QuantizeLinear"
        if is_quantized or "DequantizeLinear" in self.b.next_families(name):
            # Quantized integers cannot be compared by value before they are dequantized, so structure must agree.
            candidates = [link for link in candidates if self._is_alike(link) and self._reads_alike(link)]
        rounds = all(node.traits.quantizing for node in self.alignment.group_b(name)[0])
        scored = []
        for order, link in enumerate(candidates):
            if rounds or not (link.a in self.alignment.paired_a or self._is_moved(link)):
                distance = self._relative_l2_error(link)
                if distance < _ALIKE or (not rounds and self._is_alike(link)):
                    scored.append((distance >= _ALIKE, not self._reads_alike(link), distance, order))
        return candidates[min(scored)[-1]] if scored else None

    def _is_claimed(self, link: Link) -> bool:
        """Whether a later tensor of side b is the better partner, as the sum is when a bias was split off."""
        distance, downstream = self._relative_l2_error(link), {link.b}
        for node in islice(self._after(link.b, heavy=0), _CANDIDATES):
            if any(read in self.open and read not in downstream for read in self.b.reads(node)):
                continue
            downstream.update(node.writes)
            for name in self.b.writes(node) if not (node.traits.rearranges or node.traits.quantizing) else ():
                for rival in self._candidates(name) if name in self.open else ():
                    if rival.a == link.a and (self._relative_l2_error(rival) < distance / 2 or self._is_proved(rival)):
                        return True
        return False


def _heavy(nodes: Iterable[Node]) -> int:
    return sum(node.traits.heavy for node in nodes)


def _working(nodes: Sequence[Node]) -> list[Node]:
    return [node for node in nodes if not node.traits.rearranges]


def _families(nodes: Sequence[Node]) -> list[str]:
    return [node.traits.family for node in _working(nodes) if node.traits.family != "Pad"] or [
        n.traits.family for n in nodes[-1:]
    ]
