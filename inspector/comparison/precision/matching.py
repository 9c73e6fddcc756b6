"""Pairing the ops of a float model with those of its dequantized copy, by wiring and weights and with no run.

Values are no guide here, since they differ everywhere. Names only break ties.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

import numpy as np

from inspector.comparison.align.topology import FAN_OUT, Topology
from inspector.comparison.numerics.metrics import tolerance_of
from inspector.graph import Graph, Node
from inspector.graph.sizes import shapes_differ
from inspector.graph.traversal import ancestors

_ABSORBED = ("Relu", "Clip", "BatchNormalization", "Eltwise", "Mul", "Div", "Sub")
"""Families that a quantizer's range stands for, or that tools fold into the op before them."""

_SEARCHED = 200


class FloatTopology(Topology):
    """It also has the floats that only shapes lead to, such as position embeddings, as those are rounded too."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        for node in ancestors(graph.nodes, graph.outputs):
            is_fed = not node.traits.reads_shape and any(
                name in self.signals and graph.tensors[name].dtype not in _SIZES for name in node.reads
            )
            for tensor in (graph.tensors[name] for name in node.writes):
                is_float = tensor.dtype is not None and bool(tolerance_of(tensor.dtype))
                if not tensor.is_constant and (is_fed or is_float or node.traits.quantized):
                    self.signals.add(tensor.name)
        self.nodes = tuple(node for node in graph.nodes if self.writes(node))
        self._reads = {node: [n for n in dict.fromkeys(node.reads) if n in self.signals] for node in graph.nodes}

    def passes_on(self, node: Node) -> bool:
        types = {self.graph.tensors[name].dtype for name in (*node.inputs[:1], *node.outputs[:1])}
        return node.traits.identity or (node.traits.family == "Cast" and len(types) == 1)

    def source(self, name: str) -> str:
        """The tensor, looking back past ops that pass it on as it is."""
        while (node := self.graph.producers.get(name)) and self.passes_on(node) and name == node.outputs[0]:
            name = node.inputs[0]
        return name

    def operands(self, node: Node) -> list[str]:
        return [self.source(name) for name in node.reads if name in self.signals]

    def users(self, name: str) -> list[Node]:
        """The ops that work on a tensor, looking past those that pass it on."""
        found, waiting = [], [name]
        while waiting:
            for node in self.readers(waiting.pop()):
                waiting.append(node.outputs[0]) if self.passes_on(node) else found.append(node)
        return found

    def follower(self, name: str) -> Node | None:
        """The op that alone reads the tensor, and reads no other."""
        users = self.users(name)
        is_alone = len(users) == 1 and name not in self.graph.outputs and len(self.operands(users[0])) == 1
        return users[0] if is_alone else None


_SIZES = (np.dtype(np.int64), np.dtype(np.int32))


class Matcher:
    def __init__(self, a: Graph, b: Graph, inputs: Mapping[str, str], given: Mapping[str, str]) -> None:
        """`inputs` and `given` map tensors of `b` to those of `a`."""
        self.a, self.b = FloatTopology(a), FloatTopology(b)
        self.partners = {**inputs, **given}
        self.twins: dict[Node, Node] = {}
        """For ops of b, those of a."""
        self._paired = set(self.partners.values())
        self._taken: set[Node] = set()
        self._by_operands: dict[tuple[str, ...], list[Node]] = defaultdict(list)
        for node in self.a.nodes:
            if not self.a.passes_on(node):
                self._by_operands[tuple(sorted(self.a.operands(node)))].append(node)
        for node in self.b.nodes:
            if node not in self._taken and not self.b.passes_on(node) and (twin := self._twin(node)):
                self._take(twin, node)

    def _twin(self, node: Node) -> Node | None:
        operands, family = self.b.operands(node), node.traits.family
        if all(name in self.partners for name in operands):
            beside = self._by_operands[tuple(sorted(self.partners[name] for name in operands))]
            beside = [other for other in beside if other not in self._taken]
            if same := [other for other in beside if other.traits.family == family]:
                return self._likeliest(same, node)
            after = _next_families(self.b, node)
            if others := [other for other in beside if operands and _next_families(self.a, other) == after]:
                return others[0]
        if not (node.traits.heavy or len(set(operands)) > 1) or not (found := list(self._further_on(node))):
            return None
        twin = self._likeliest(found, node)
        for ours, theirs in zip(self.a.operands(twin), operands, strict=False) if node.traits.heavy else ():
            is_new = ours not in self._paired and theirs not in self.partners
            if is_new and self.a.graph.tensors[ours].shape == self.b.graph.tensors[theirs].shape:
                self._pair(ours, theirs)
        return twin

    def _further_on(self, node: Node) -> Iterator[Node]:
        """Ops of its family that follow from the same paired tensors, through ops that one side fuses or lacks."""
        behind, boundary = self.b.behind(node.writes[0], self.partners)
        sources = {self.partners.get(name, "") for name in boundary}
        heavy = sum(other.traits.heavy for other in behind)
        ahead = self.a.ahead([*filter(None, sources)], lambda other: other not in self._taken, heavy, widest=FAN_OUT)
        for other in islice(ahead, _SEARCHED):
            if other.traits.family == node.traits.family:
                ours, starts = self.a.behind(self.a.writes(other)[0], self._paired)
                if set(starts) == sources and sum(op.traits.heavy for op in ours) == heavy:
                    yield other

    def _likeliest(self, candidates: Sequence[Node], node: Node) -> Node:
        if len(candidates) == 1:
            return candidates[0]
        theirs, after = _constants(self.b.graph, node), _next_families(self.b, node)
        shape = self.b.graph.tensors[node.writes[0]].shape

        def likeness(other: Node) -> tuple[float, ...]:
            pairs = zip(_constants(self.a.graph, other), theirs, strict=False)
            return (
                round(sum(_similarity(x, y) for x, y in pairs), 3),
                self.a.graph.tensors[other.writes[0]].shape == shape,
                other.op == node.op and repr(other.attrs) == repr(node.attrs),
                _next_families(self.a, other) == after,
                other.name == node.name,
            )

        return max(candidates[:FAN_OUT], key=likeness)

    def _take(self, twin: Node, node: Node) -> None:
        self.twins[node] = twin
        self._taken |= {twin, node}
        for ours, theirs in zip(twin.outputs, node.outputs, strict=False):
            if ours in self.a.signals and theirs in self.b.signals and theirs not in self.partners:
                self._pair(*self._ends(ours, theirs, node.traits.heavy))

    def _ends(self, ours: str, theirs: str, is_heavy: bool) -> tuple[str, str]:
        """Move on past the ops that follow on one side only: a bias of its own, a folded norm, an absorbed Relu."""
        bias = self.b.follower(theirs) if is_heavy else None
        if bias and bias.traits.family == "Eltwise" and "Eltwise" not in _unary_families(self.a, ours):
            self._taken.add(bias)
            theirs = bias.writes[0]
        chain, name = [], ours
        while (node := self.a.follower(name)) and node.traits.family in _ABSORBED:
            chain.append(node)
            name = node.writes[0]
        kept, next_in_b = _unary_families(self.b, theirs), self.b.follower(theirs)
        later = {*(node.traits.family for node in chain), *_unary_families(self.a, name)}
        is_replaced = next_in_b and next_in_b.traits.pointwise and next_in_b.traits.family not in later
        for node in chain:
            is_absorbable = is_heavy or node.traits.activation
            if node.traits.family in kept or not is_absorbable or (is_replaced and node is chain[-1]):
                break
            self._taken.add(node)
            ours = node.writes[0]
        return ours, theirs

    def _pair(self, ours: str, theirs: str) -> None:
        """Tensors of different shapes are no pair, as where an optimiser has moved a Transpose."""
        shapes = self.a.graph.tensors[ours].shape, self.b.graph.tensors[theirs].shape
        if shapes[0] is None or shapes[1] is None or not shapes_differ(shapes[0], shapes[1]):
            self.partners[theirs] = ours
            self._paired.add(ours)


def _unary_families(side: FloatTopology, name: str) -> set[str]:
    return {node.traits.family for node in side.users(name) if len(side.operands(node)) == 1}


def _next_families(side: FloatTopology, node: Node) -> set[str]:
    return {user.traits.family for name in side.writes(node) for user in side.users(name)}


def _constants(graph: Graph, node: Node) -> list[np.ndarray]:
    return [graph.tensors[name].read() for name in node.reads if graph.tensors[name].is_constant]


def _similarity(x: np.ndarray, y: np.ndarray) -> float:
    """From 0 to 1. Folding and rounding keep the signs of weights, and little else."""
    if x.size != y.size or x.dtype.kind != "f" or x.size < 16:
        return float(np.array_equal(x, y) or (x.size == y.size and x.dtype.kind == "f" and np.allclose(x, y, 1e-2)))
    forms = [form for form in (x, x.T) if form.shape == y.shape] or [x.reshape(y.shape)]
    rows = (np.sign(form[:64] * y[:64]).reshape(len(y[:64]), -1) for form in forms)
    return max(float(np.abs(signs.mean(axis=1)).mean() if signs.shape[1] > 1 else signs.mean()) for signs in rows)
