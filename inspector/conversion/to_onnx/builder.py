"""What a rule to ONNX emits its nodes through."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from itertools import groupby
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from inspector.base.names import Names
from inspector.conversion.builder import Builder, is_scratch
from inspector.conversion.registry import Refusal, Registry
from inspector.conversion.to_onnx import operators
from inspector.conversion.to_onnx.sizes import Extent, Size
from inspector.formats.onnx import attributes, infer, make_graph, make_node
from inspector.formats.onnx.opsets import with_records
from inspector.formats.onnx.values import variable
from inspector.graph import Computed, Graph, Node, Shape, Tensor
from inspector.graph.traversal import ancestors

if TYPE_CHECKING:
    from inspector.conversion.to_onnx.known_faults import Repair
    from inspector.conversion.to_onnx.target import OnnxTarget

FLOAT = np.dtype(np.float32)


class OnnxBuilder(Builder):
    """The `b` of a rule to ONNX.

    >>> def swish(node, b):
    ...     (x,) = b.inputs(node)
    ...     return b.op("Mul", [x, b.op("Sigmoid", [b.op("Mul", [x, 1.5])])])
    """

    def __init__(self, source: Graph, rules: Registry, target: "OnnxTarget") -> None:
        super().__init__(source, rules, "onnx")
        self.target, self.opset = target, target.opset_for(source)
        self.model, self._converted = source, self.values
        """The whole source and its values. While a rule inlines a graph, `source` and `values` are that graph's."""
        self.repair: Repair | None = None
        """That of the current step."""
        self.lowering: list[str] = []
        """The types of the ONNX ops whose rules are running, outermost first."""
        self.computed: dict[Hashable, Node] = {}
        """The source's nodes by what they compute, for common subexpression elimination."""
        self.functions = dict(source.native.functions) if source.format == "onnx" else {}
        self._inference = operators.Inference(self.opset)

    @cached_property
    def inner_names(self) -> Names:
        """For what is inside the body of a Scan, which must not hide a name around it."""
        return Names([*self.model.tensors, *self.model.by_name])

    @overload
    def op(self, op: str, inputs: Sequence[Any] = (), /, *, outputs: int, **keywords: Any) -> list[Tensor]: ...

    @overload
    def op(self, op: str, inputs: Sequence[Any] = (), /, **keywords: Any) -> Tensor: ...

    def op(self, op: str, inputs: Sequence[Any] = (), /, **keywords: Any) -> Tensor | list[Tensor]:
        """Emit one standard ONNX operator and return its result, or a list of results if `outputs=` gives a number.

        An operand is a tensor, None for one left out, or plain numbers, which become a constant of the right type.
        A keyword names an attribute or an input, whichever the opset has: `axes=[1]` is right at every opset.
        With `main=True` this node takes the layer's name, which otherwise goes to the last. With `opset=`, the op
        means what it does at that opset. What the target lacks is decomposed by the op's own rule.
        """
        if isinstance(inputs, Tensor):
            inputs = [inputs]
        count, main, opset = keywords.pop("outputs", None), keywords.pop("main", False), keywords.pop("opset", None)
        mark = self.draft.mark()
        try:
            node, operands = self._node(op, opset or self.opset, inputs, keywords, count or 1)
            if opset or (self.source.format == "onnx" and all(t is None or self.is_weight(t) for t in operands)):
                results = self._by_rule(node, operands, opset or self.opset)
            else:
                results = self.emit(node, operands, main=main)
        except Refusal:
            if opset or op in self.lowering[1:]:
                raise
            self.draft.roll_back(mark)
            if (later := self._first_fit(op, inputs, keywords, count or 1)) is None:
                raise
            results = self._by_rule(*later)
        return results[0] if count is None else results

    def _node(
        self, op: str, opset: int, inputs: Sequence[Any], keywords: Mapping[str, Any], count: int
    ) -> tuple[Node, list[Tensor | None]]:
        given, attributes = operators.arrange(op, opset, inputs, keywords)
        given = [self.vector(operand) if _holds_sizes(operand) else operand for operand in given]
        operands = [
            x if x is None or isinstance(x, Tensor) else Tensor.of(x, operators.plain_type(op, opset, given, index))
            for index, x in enumerate(given)
        ]
        operators.check_types(op, opset, operands)
        return make_node(op, op, [], [self.scratch_name() for _ in range(count)], attributes), operands

    def _first_fit(
        self, op: str, inputs: Sequence[Any], keywords: Mapping[str, Any], count: int
    ) -> tuple[Node, list[Tensor | None], int] | None:
        """The node at the first opset, from the target's on, that has it."""
        for opset in range(self.opset, operators.NEWEST_OPSET + 1):
            with suppress(Refusal):
                return *self._node(op, opset, inputs, keywords, count), opset
        return None

    def _by_rule(self, node: Node, operands: Sequence[Tensor | None], opset: int) -> list[Tensor]:
        """Convert a node as a model of its own. On constants it is folded, and no rule runs."""
        named = {t: t.name or self.scratch_name() for t in operands if t}
        tensors = [t if t.name else replace(t, name=name) for t, name in named.items()]
        values = {t.name: t for t in tensors if not t.is_constant}
        node = replace(node, name=self.scratch_name(), inputs=tuple(named[t] if t else "" for t in operands))
        graph = infer(make_graph(node.op, [node], tensors, list(values), node.outputs, opset))
        if problems := graph.nodes[0].problems:
            raise ValueError(f"its {node.op} is not valid. {problems[0]}")
        return self.inline(graph, values)

    def emit(
        self,
        node: Node,
        operands: Sequence[Tensor | None],
        like: Sequence[Tensor | None] | None = None,
        *,
        main: bool = False,
    ) -> list[Tensor]:
        """Emit this very node, with these operands and then its captures, or refuse if the target cannot have it.

        Its results have the types and shapes of `like`, or else those that ONNX infers.
        """
        if self.repair and node.op in self.repair.avoid:
            raise Refusal(self.repair.why)
        if self.repair and node.op in self.repair.fences and (x := operands[0]) and not x.is_constant:
            operands = [self.op("LeakyRelu", [x], alpha=1.0), *operands[1:]]
        count, reads = len(operands) - len(node.captures), []
        for index, tensor in enumerate(operands):
            if tensor and tensor.is_constant and tensor.dtype == bool and not self.target.bool_constants:
                tensor = self.once((bool, tensor), partial(self._from_numbers, tensor))
            elif tensor and tensor.is_constant:
                is_standard = not node.domain and index < count
                tensor = self.adopt(tensor, operators.parameter(node.op, self.opset, index)[0] if is_standard else "")
            reads.append(tensor.name if tensor else "")
        outputs = tuple(name and self.scratch_name() for name in node.outputs)
        wiring = {"inputs": tuple(reads[:count]), "captures": tuple(reads[count:]), "outputs": outputs}
        node = replace(node, name=self.scratch_name(), label=None, position=-1, **wiring)  # type: ignore[arg-type]
        if like is None:
            results = self._inference.results(node, operands)
        else:
            results = [variable(tensor or Tensor(""), name) for tensor, name in zip(like, outputs, strict=True)]
        written = [tensor for tensor in results if tensor.name]
        if objection := self.target.objection(node, self.opset, operands[:count], written):
            raise Refusal(objection, "Choose a target that can, or write a rule with the ops that this one has.")
        self.add(node, written, main=main and not self._inlining)
        if self.repair and node.op in self.repair.barriers:
            return [self._barrier(tensor, self.repair) if tensor.name else tensor for tensor in results]
        return results

    def _barrier(self, x: Tensor, repair: "Repair") -> Tensor:
        self.repair = replace(repair, barriers=frozenset())
        try:
            if repair.negates and x.dtype is not None and x.dtype.kind in "fi":
                return self.op("Neg", [self.op("Neg", [x])])
            return self.copy(x)
        finally:
            self.repair = repair

    def _from_numbers(self, truths: Tensor) -> Tensor:
        numbers = Tensor("", FLOAT, truths.shape, Computed(lambda: truths.read().astype(FLOAT)))
        return self.emit(*self._node("Greater", self.opset, [numbers, 0.5], {}, 1))[0]

    def attrs(self, node: Node) -> dict[str, Any]:
        """An ONNX op's attributes, with their defaults."""
        return attributes(self.source, node)

    def setting(self, node: Node, name: str) -> Any:
        """An attribute of an ONNX op, or its constant operand of that name, as plain values. None if it has neither."""
        schema = self.source.native.schema(node)
        for formal, given in zip(schema.inputs if schema else (), node.inputs, strict=False):
            if formal.name == name and given:
                if not (tensor := self.source.tensors[given]).is_constant:
                    raise Refusal(f"Its operand {name} is computed, and would have to be a constant.")
                return tensor.read().tolist()
        return self.attrs(node).get(name)

    def is_weight(self, x: Tensor) -> bool:
        """Whether it is a constant that the converted model holds, and does not compute."""
        return x.is_constant and x.name not in self._converted

    def explain(self, sentence: str) -> None:
        if not self._inlining:
            super().explain(sentence)

    def rank(self, x: Tensor) -> int:
        return len(_known_shape(x))

    def axis(self, x: Tensor, axis: int) -> int:
        """The axis counted from the front."""
        return axis + self.rank(x) if axis < 0 else axis

    def dims(self, x: Tensor) -> list[Extent]:
        """The sizes of the axes: ints where they are fixed, and otherwise `Size`s, which take the same arithmetic."""

        def pick(axis: int) -> Tensor:
            return self.op("Gather", [self.once(("Shape", x.name), lambda: self.op("Shape", [x])), [axis]])

        return [
            size if isinstance(size, int) else Size(self, partial(pick, axis), (x.name, axis))
            for axis, size in enumerate(_known_shape(x))
        ]

    def vector(self, sizes: Sequence[Extent]) -> Tensor:
        """The sizes as an int64 tensor with one axis: a constant when they are all fixed."""
        parts: list[Tensor] = []
        for is_free, run in groupby(sizes, key=lambda size: isinstance(size, Size)):
            items: list[Any] = list(run)
            parts += [size.tensor for size in items] if is_free else [Tensor.of(items, np.int64)]
        if len(parts) > 1:
            return self.op("Concat", parts, axis=0)
        return parts[0] if parts else Tensor.of([], np.int64)

    def reshape(self, x: Tensor, sizes: Sequence[Extent]) -> Tensor:
        """`x` in this shape, in which one size may be -1. It emits as little as will do, and nothing if it can."""
        wanted = _simplest(x, sizes)
        old = dict(enumerate(x.shape or ()))
        if x.shape is not None and len(wanted) == len(old) and all(wanted[axis] in (0, -1, old[axis]) for axis in old):
            return x
        positive = {axis: size for axis, size in enumerate(wanted) if isinstance(size, int) and size > 0}
        if self.is_weight(x) and len(positive) == len(wanted):
            return x.reshaped(list(positive.values()))
        shape = tuple(old.get(axis) if size == 0 else positive.get(axis) for axis, size in enumerate(wanted))
        return self.known_as(self.op("Reshape", [x, self.vector(wanted)]), shape)

    def known_as(self, x: Tensor, shape: Shape | None) -> Tensor:
        """Record what is known of the shape of a result of this step, beyond what ONNX inferred."""
        if shape is None or shape == x.shape or x.is_constant or not is_scratch(x.name):
            return x
        inferred = x.shape or (None,) * len(shape)
        merged = tuple(a if isinstance(a, int) or b is None else b for a, b in zip(inferred, shape, strict=True))
        drafted = self.draft.tensors
        index = next(index for index in reversed(range(len(drafted))) if drafted[index].name == x.name)
        drafted[index] = replace(x, shape=merged)
        return drafted[index]

    def adopt(self, constant: Tensor, role: str = "") -> Tensor:
        """The constant as a tensor of this step, added once however many of its ops read it."""

        def drafted() -> Tensor:
            adopted = constant
            # An output's name goes to the op that gives it.
            if self.model.tensors.get(constant.name) is not constant or constant.name in self.model.outputs:
                adopted = replace(constant, name=self.scratch_name(), label=constant.label or role)
            self.draft.tensors.append(adopted)
            return adopted

        return self.once(constant, drafted)

    # For the driver

    def apply(self, node: Node) -> dict[str, Tensor]:
        """ONNX's inference loses the names of dynamic axes, and sizes that a Shape gives. The source has both."""
        rule = self.rules.find(self.source.format, node.domain, node.op, self.to)
        if self.source.format == "caffe" and rule and rule.builtin and _is_declared(node):
            raise Refusal(f"{node.op} has been declared anew, so the built-in rule does not apply to it.")
        if not self._inlining:
            self.repair = self.target.repairs.get(node.name)
        self.lowering.append(node.op if self.source.format == "onnx" and not node.domain else "")
        try:
            values = super().apply(node)
        finally:
            self.lowering.pop()
        if self.repair and not self._inlining:
            self.draft.repairs.append(self.repair.why)
        return {name: self.known_as(value, self.source.tensors[name].shape) for name, value in values.items()}

    def follower(self, node: Node, *ops: str) -> Node | None:
        found = super().follower(node, *ops)
        return None if found is None or found.name in self.target.repairs else found

    def declare(self, tensor: Tensor) -> Tensor:
        if self.model.format == "onnx":
            return variable(tensor, tensor.name)
        return Tensor(tensor.name, FLOAT if tensor.dtype is None else tensor.dtype, tensor.shape)

    def copy(self, value: Tensor) -> Tensor:
        def form(op: str, *operands: Any, **attributes: Any) -> Callable[[], Tensor]:
            node = partial(self._node, op, self.opset, [value, *operands], attributes, 1)
            return lambda: self.emit(*node(), [value])[0]

        forms = [form("Identity")]
        if self.target.is_restricted and value.shape is not None:
            forms += [form("Reshape", [0] * len(value.shape)), form("Mul", 1), form("Add", 0), forms[0]]
        return self.first(*forms)

    def finish(self, graph: Graph) -> Graph:
        """Ops whose readers all found a way round them are dropped. Those that nothing read in the source stay."""
        source = self.model
        unread = () if self.target.simplify else (name for name in source.producers if not source.readers[name])
        nodes = ancestors(graph.nodes, (*graph.outputs, *unread))
        used = {*graph.inputs, *graph.outputs, *(name for node in nodes for name in (*node.reads, *node.writes))}
        tensors = {name: tensor for name, tensor in graph.tensors.items() if name in used}
        for name in graph.outputs:  # ONNX's checker wants the rank of an output, which the copy of a value may lack.
            if tensors[name].shape is None and name in source.tensors:
                tensors[name] = replace(tensors[name], shape=source.tensors[name].shape)
        outputs = source.outputs if self.outputs == set(graph.outputs) else graph.outputs  # One may be listed twice.
        model = replace(make_graph(graph.name, nodes, tensors, graph.inputs, outputs, self.opset), sizes=graph.sizes)
        if source.format != "onnx":
            return model
        model = replace(model, notes=(*model.notes, *_notes_on_defaults(source)))
        return with_records(model, source.native, self.opset, self.functions)


def _notes_on_defaults(source: Graph) -> list[str]:
    """From IR version 4 on, a caller may feed an input that has an initializer, or leave it out."""
    proto, body = source.native.proto, source.native.body
    if proto is None or body is None or proto.ir_version < 4:
        return []
    names = [info.name for info in body.proto.input if info.name in body.weights and info.name in source.tensors]
    listed = ", ".join(map(repr, names[:5])) + f" and {len(names) - 5:,} more" * (len(names) > 5)
    return [f"Inputs that have default values become constants, and can no longer be fed: {listed}."] * bool(names)


def _is_declared(layer: Node) -> bool:
    from inspector.formats.caffe.layers.custom import Custom

    return isinstance(layer.native, Custom)


def _simplest(x: Tensor, sizes: Sequence[Extent]) -> list[Extent]:
    """The sizes for a Reshape of `x`, with as few as can be left to compute: 0 copies an axis, -1 takes the rest."""
    wanted = [
        0 if isinstance(size, Size) and size.origin == (x.name, axis) else size for axis, size in enumerate(sizes)
    ]
    unknown = [axis for axis, size in enumerate(wanted) if isinstance(size, Size) or size == -1]
    if len(unknown) == 1:
        others = math.prod(size for size in wanted if isinstance(size, int) and size != -1)
        wanted[unknown[0]] = x.size // others if x.is_fixed and others else -1
    return wanted


def _holds_sizes(operand: Any) -> bool:
    return isinstance(operand, list | tuple) and any(isinstance(item, Size) for item in operand)


def _known_shape(x: Tensor) -> Shape:
    if x.shape is None:
        raise Refusal("The number of axes of its input is not known.", "Give the shapes of the model's inputs.")
    return x.shape
