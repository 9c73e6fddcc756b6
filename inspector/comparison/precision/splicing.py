"""Making one model of the low-precision one and some segments of the float one."""

from collections.abc import Collection, Iterator
from dataclasses import replace

from inspector.base.names import Names
from inspector.comparison.precision.pairing import Pairing
from inspector.comparison.precision.segments import Encoded, RoundedSegment
from inspector.conversion import convert, find_target
from inspector.conversion.naming import rewired
from inspector.graph import FORMATS, Graph, Node, Tensor
from inspector.graph.quantization import Quantizer

_Key = tuple[str, str]
"""A side, and one of its tensors."""


def unrounded_result(pairing: Pairing, segment: RoundedSegment, holder: str, is_shared: bool) -> str | None:
    """Side b's result before it is quantized, where the op stays an integer kernel without that, as a product does.

    If the rounded result `is_shared` with other readers, a product stays one only with no reader of its floats.
    """
    producer, plain = pairing.b.producers.get(holder), segment.plain
    if producer is None or plain is None or not producer.traits.quantizing or len(plain.a) != len(plain.b):
        return None
    is_float = producer.traits.rounding and producer.inputs[0] in pairing.partners
    is_bound = any(node.traits.family == "Conv" or (is_shared and node.traits.heavy) for node in plain.a)
    return producer.inputs[0] if is_float and not is_bound else None


def spliced(pairing: Pairing, freed: Collection[RoundedSegment], *, keeps_results: bool = False) -> Graph:
    """With `keeps_results`, it is what a quantizer makes when told to exclude these ops: the others round as before."""
    return _Splicer(pairing, freed, keeps_results).graph() if freed else pairing.b


class _Splicer:
    """It works back from the outputs. Each side's ops are taken until a tensor is the other side's to give."""

    def __init__(self, pairing: Pairing, freed: Collection[RoundedSegment], keeps_results: bool) -> None:
        self.b, self.format = pairing.b, FORMATS[pairing.b.format]
        self.fences = not keeps_results
        """Whether runtimes are kept from quantizing the float ops again."""
        self.sides = {"a": pairing.a, "b": pairing.b}
        self.crossings: dict[_Key, tuple[_Key, Quantizer | None]] = {}
        """For a tensor that comes from the other side, that side's, and how the one of side b is encoded."""
        for theirs, ours in pairing.inputs.items():
            self.crossings["a", ours] = ("b", theirs), None
        rounded = {link.b for segment in pairing.segments if segment not in freed for link in segment.feeds}
        before = {ours: theirs for theirs, ours in pairing.partners.items()}
        for segment in pairing.segments:
            for link in segment.results:
                quantizer = link.layout.quantizer if isinstance(link.layout, Encoded) else None
                if segment in freed:
                    self.crossings["b", link.b] = ("a", link.a), quantizer
                    if quantizer and before.get(link.a, link.b) != link.b:  # Shapes are taken from it.
                        self.crossings["b", before[link.a]] = ("a", link.a), None
                elif not keeps_results and (own := unrounded_result(pairing, segment, link.b, link.b in rounded)):
                    self.crossings.setdefault(("a", link.a), (("b", own), None))
                else:
                    self.crossings.setdefault(("a", link.a), (("b", link.b), quantizer))
        self.tensor_names, self.node_names = Names([*self.b.inputs, *self.b.outputs]), Names()
        self.names: dict[_Key, str] = {("b", name): name for name in (*self.b.inputs, *self.b.outputs)}
        self.nodes: list[Node] = []
        self.tensors = {name: self.b.tensors[name] for name in self.b.inputs}

    def graph(self) -> Graph:
        for name in self.b.outputs:
            self.names.setdefault(self._same(("b", name)), name)
        done, waiting = {("b", name) for name in self.b.inputs}, [("b", name) for name in reversed(self.b.outputs)]
        while waiting:
            key = waiting[-1]
            if key in done:
                waiting.pop()
            elif missing := [other for other in self._needs(key) if other not in done]:
                waiting += reversed(missing)
            else:
                done.update(self._emit(key))
        return replace(self.b, nodes=tuple(self.nodes), tensors=self.tensors, files=(), basis=None)

    def _tensor(self, key: _Key) -> Tensor:
        return self.sides[key[0]].tensors[key[1]]

    def _same(self, key: _Key) -> _Key:
        """The tensor to read for this one: the other side's, if that is of the same type."""
        other, quantizer = self.crossings.get(key, (key, None))
        return other if quantizer is None and self._tensor(other).dtype == self._tensor(key).dtype else key

    def _producer(self, key: _Key) -> Node | None:
        """Side a's constants are folded. Side b's are not, since its quantized weights must stay so."""
        return None if key[0] == "a" and self._tensor(key).is_constant else self.sides[key[0]].producers.get(key[1])

    def _needs(self, key: _Key) -> list[_Key]:
        if key in self.crossings:
            return [self.crossings[key][0]]
        node = self._producer(key)
        return [self._same((key[0], name)) for name in node.reads] if node else []

    def _name(self, key: _Key) -> str:
        if key not in self.names:
            self.names[key] = self.tensor_names.fresh(key[1])
        name, tensor = self.names[key], self._tensor(key)
        self.tensors.setdefault(name, tensor if name == tensor.name else replace(tensor, name=name, label=""))
        return name

    def _emit(self, key: _Key) -> Iterator[_Key]:
        side, name = key[0], self._name(key)
        yield key
        if key in self.crossings:
            other, quantizer = self.crossings[key]
            if (source := self._name(other)) != name:
                if side == "b" and quantizer and self.fences:
                    source = self._fenced(source)
                title = self.node_names.fresh(f"{name}/{'to_float' if side == 'a' else 'from_float'}")
                self._add(*self.format.recoded(title, self.tensors[source], self.tensors[name], quantizer))
        elif node := self._producer(key):
            names = {read: self._name(self._same((side, read))) for read in node.reads}
            for written in node.writes:
                names[written] = self._name((side, written))
                yield side, written
            if side == "a" and self.format.version(self.sides["a"]) != self.format.version(self.b):
                self._add_converted(node, names)
            else:
                self._add([replace(rewired(node, names), name=self.node_names.fresh(node.name), label=None)], [])

    def _fenced(self, source: str) -> str:
        name = self.tensor_names.fresh(f"{source}.fenced")
        self.tensors[name] = replace(self.tensors[source], name=name, label="")
        self.nodes.append(self.format.fence(self.node_names.fresh(f"{source}/fence"), source, name))
        return name

    def _add(self, nodes: list[Node], tensors: list[Tensor]) -> None:
        """`tensors` are new to the model."""
        names = {tensor.name: self.tensor_names.fresh(tensor.name) for tensor in tensors}
        self.tensors |= {names[t.name]: replace(t, name=names[t.name], label="") for t in tensors}
        self.nodes += [rewired(node, names) for node in nodes]

    def _add_converted(self, node: Node, names: dict[str, str]) -> None:
        """Quantizers raise a model's version when they need a later op."""
        target = find_target(self.b.format).with_options(opset=self.format.version(self.b), simplify=False)
        conversion = convert(self.sides["a"].part([node]), target)
        conversion.check_complete()
        for tensor in conversion.result.tensors.values():
            if tensor.name not in names:
                names[tensor.name] = fresh = self.tensor_names.fresh(tensor.name)
                self.tensors[fresh] = replace(tensor, name=fresh, label="")
        self.nodes += [replace(rewired(n, names), name=self.node_names.fresh(n.name)) for n in conversion.result.nodes]
