"""Cutting a float model and its low-precision form into segments, each with the roundings that it has."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from inspector import runtimes
from inspector.comparison.align.by_ops import by_name_or_order
from inspector.comparison.align.layouts import SAME
from inspector.comparison.execute.runner import Group
from inspector.comparison.findings import Clue
from inspector.comparison.options import Choice
from inspector.comparison.precision.bounds import ceiling_of
from inspector.comparison.precision.matching import FloatTopology, Matcher
from inspector.comparison.precision.segments import Encoded, RoundedSegment, Roundings
from inspector.comparison.precision.weights import rounded_weights
from inspector.comparison.segments import Link, Segment
from inspector.graph import FORMATS, Graph, Node
from inspector.graph.quantization import Dequantized, Rounding, is_half
from inspector.runtimes.headroom import divisors, masked_tensors


def half_types(graph: Graph) -> set[np.dtype]:
    return {t.dtype for t in graph.tensors.values() if t.dtype is not None and is_half(t.dtype)}


def is_quantized(graph: Graph) -> bool:
    return any(node.traits.quantized for node in graph.nodes)


def is_lowered(a: Graph, b: Graph) -> bool:
    """Whether `b` has a lower precision than `a`."""
    return not is_quantized(a) and (is_quantized(b) or bool(half_types(b) - half_types(a)))


def runtime_for(graph: Graph, choice: Choice) -> Choice:
    """Unless the user chooses, narrow floats are rounded as a GPU rounds them."""
    name = FORMATS[graph.format].rounding_runtime
    return name if choice is None and name and half_types(graph) and runtimes.get(name).supports(graph) else choice


@dataclass(frozen=True)
class Site:
    """Where on side a one of side b's roundings lies."""

    tensor: str
    writer: RoundedSegment | None
    """The segment that gives its result already rounded, if one does."""
    readers: tuple[RoundedSegment, ...]
    """Those that read the rounded values, directly or through ops that only move them."""
    is_output: bool


@dataclass(frozen=True, eq=False)
class Pairing:
    a: Graph
    b: Graph
    dequantized: Dequantized
    segments: Sequence[RoundedSegment]
    partners: Mapping[str, str]
    """For tensors of the dequantized model, those of side a."""
    outputs: Mapping[str, str]
    """For outputs of side b, those of side a."""
    inputs: Mapping[str, str]

    @cached_property
    def sites(self) -> Mapping[Rounding, Site]:
        writers: dict[Rounding, RoundedSegment] = {}
        readers: dict[Rounding, dict[RoundedSegment, None]] = {}
        ends: set[Rounding] = set()
        for segment in self.segments:
            for rounding in (r for chain in segment.operands.values() for r in chain):
                readers.setdefault(rounding, {})[segment] = None
            for link, chain in segment.rounded.items():
                ends.update(chain if link.b in self.outputs else ())
                for rounding in chain:
                    if rounding not in readers:
                        writers.setdefault(rounding, segment)
        return {
            r: Site(self.partners[r.tensor], writers.get(r), tuple(readers.get(r, ())), r in ends)
            for r in (*writers, *readers)
            if r.tensor in self.partners
        }


def pair_models(a: Graph, b: Graph, inputs: Mapping[str, str], given: Mapping[str, str]) -> Pairing | None:
    """`inputs` and `given` map tensors of `b` to those of `a`. None unless `b` is much the same model as `a`."""
    if a.format != b.format or half_types(a) or (low := FORMATS[b.format].dequantized(b)) is None:
        return None
    outputs = by_name_or_order(a.outputs, b.outputs)
    is_float = all(
        b.tensors[name].dtype == a.tensors[ours].dtype or is_half(b.tensors[name].dtype)
        for name, ours in (*inputs.items(), *outputs.items())
    )
    if len(outputs) < max(len(a.outputs), len(b.outputs)) or not is_float:
        return None
    held = {holder: name for name, holders in low.holders.items() for holder in holders}
    matcher = Matcher(
        a, low.graph, inputs, {held.get(y, y): x for y, x in given.items() if held.get(y, y) in low.holders}
    )
    heavy = [node for node in matcher.b.nodes if node.traits.heavy]
    if 2 * sum(node in matcher.twins for node in heavy) < max(len(heavy), sum(n.traits.heavy for n in matcher.a.nodes)):
        return None
    for theirs, ours in outputs.items():
        if matcher.partners.get(low.outputs[theirs]) != matcher.a.source(ours) and low.outputs[theirs] not in inputs:
            matcher.partners[low.outputs[theirs]] = matcher.a.source(ours)
    return Pairing(a, b, low, _Cutter(b, low, matcher, outputs).segments(), matcher.partners, outputs, inputs)


class _Cutter:
    def __init__(self, b: Graph, low: Dequantized, matcher: Matcher, outputs: Mapping[str, str]) -> None:
        self.a, self.low, self.matcher, self.outputs = matcher.a.graph, low, matcher, outputs
        self.b, self.partners = FloatTopology(b), matcher.partners
        self.paired = set(self.partners.values())
        self.held = {holder: name for name in self.partners for holder in low.holders[name]}
        self.masked, self.divisors = frozenset(masked_tensors(self.a)), frozenset(divisors(self.a))

    def segments(self) -> list[RoundedSegment]:
        results: dict[Node | str, list[str]] = {}
        for name in self.partners:
            if name in self.low.graph.producers or name in self.low.outputs.values():
                results.setdefault(self.low.graph.producers.get(name, name), []).append(name)
        segments = [segment for names in results.values() if (segment := self._segment(names)).results]
        return sorted(segments, key=lambda segment: self.matcher.a.place(segment.results[0].a))

    def _link(self, holder: str, *, is_result: bool) -> Link:
        rounding = self.low.stored.get(holder)
        is_encoded = rounding and (rounding.quantizer.is_scaled or not is_result)
        layout = Encoded(quantizer=rounding.quantizer) if rounding and is_encoded else SAME
        return Link(self.partners[self.held[holder]], holder, layout)

    def _segment(self, names: list[str]) -> RoundedSegment:
        low, matcher = self.low, self.matcher
        results: dict[Link, Roundings] = {}
        for name in names:
            ends = [
                theirs for theirs, tensor in low.outputs.items() if tensor == name and theirs not in self.b.graph.inputs
            ]
            if name in low.graph.producers and (low.graph.readers[name] or not ends):
                for holder in low.holders[name]:
                    results[self._link(holder, is_result=True)] = (low.stored[holder],) if holder in low.stored else ()
            results |= {Link(self.outputs[theirs], theirs): low.operands["", name] for theirs in ends}
        ours, _ = _behind(matcher.a, [link.a for link in results], self.paired, [self.partners[n] for n in names])
        plain, sources = _behind(matcher.b, names, self.partners.keys(), names)
        own = [holder for name in names for holder in low.holders[name]]
        theirs, boundary = _behind(self.b, [link.b for link in results], self.held.keys(), own)
        edges = {(node, name): low.operands.get((node.name, name), ()) for node in plain for name in node.reads}
        operands = {self.partners[name]: chain for (_, name), chain in reversed(edges.items()) if name in sources}
        twins = [(matcher.twins[node], node) for node in plain if matcher.twins.get(node) in ours]
        weights = tuple(w for op, twin in twins for w in rounded_weights(self.a, ours, op, low, twin))
        inner = [r.quantizer for (_, name), chain in edges.items() if name not in sources for r in chain]
        known = {weight.held.name for weight in weights}
        inner += [low.weights[name] for _, name in edges if name in low.weights and name not in known]
        named_a = tuple(node.name for node in [n for n in ours if not matcher.a.passes_on(n)] or ours)
        named_b = tuple(node.name for node in [n for n in theirs if not n.traits.quantizing] or theirs)
        links = (
            tuple(Link(self.partners[name], name) for name in group if name in self.partners)
            for group in (sources, names)
        )
        segment = RoundedSegment(
            ours,
            theirs,
            tuple(self._link(name, is_result=False) for name in boundary if name in self.held),
            tuple(results),
            named_a,
            named_b,
            operands=operands,
            rounded=results,
            weights=weights,
            slack=sum(float(np.abs(quantizer.scale).max()) for quantizer in inner if quantizer.scale is not None),
            misreads=tuple(Clue("quantization", low.misreads[n.name]) for n in theirs if n.name in low.misreads),
            plain=Segment(
                tuple(n for n in ours if not matcher.a.passes_on(n)), plain, next(links), next(links), named_a, named_b
            ),
            masked=self.masked,
            divisors=self.divisors,
        )
        return replace(segment, ceiling=ceiling_of(self.a, low.graph, segment))


class _Stops:
    def __init__(self, stops: Container[str], own: Sequence[str]) -> None:
        self.stops, self.own = stops, own

    def __contains__(self, name: object) -> bool:
        return name in self.stops and name not in self.own


def _behind(
    side: FloatTopology, names: Sequence[str], stops: Container[str], own: Sequence[str]
) -> tuple[Group, list[str]]:
    """The ops that compute these tensors from paired ones other than their `own`, and those paired ones."""
    found = [side.behind(name, _Stops(stops, own)) for name in names]
    nodes = sorted({node for group, _ in found for node in group}, key=lambda node: side.graph.order[node.name])
    return tuple(nodes), list(dict.fromkeys(name for _, boundary in found for name in boundary))
