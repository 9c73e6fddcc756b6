"""What a rule to ONNX emits its nodes through."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any, overload

import numpy as np

from inspector.base.names import Names
from inspector.conversion.builder import Builder, is_scratch
from inspector.conversion.registry import Refusal, Registry
from inspector.conversion.to_onnx import operators
from inspector.conversion.to_onnx.sizes import Extent, Size
from inspector.formats.caffe.layers.custom import Custom
from inspector.formats.onnx import make_graph, make_node
from inspector.graph import Graph, Node, Shape, Tensor

FLOAT = np.dtype(np.float32)


class OnnxBuilder(Builder):
    """The `b` of a rule to ONNX.

    >>> def swish(node, b):
    ...     (x,) = b.inputs(node)
    ...     return b.op("Mul", [x, b.op("Sigmoid", [b.op("Mul", [x, 1.5])])])
    """

    def __init__(self, source: Graph, rules: Registry, opset: int) -> None:
        super().__init__(source, rules, "onnx")
        self.opset = opset
        self._inference = operators.Inference(opset)
        self.inner_names = Names([*source.tensors, *source.by_name])
        """For what is inside the body of a Scan, which must not hide a name around it."""

    @overload
    def op(self, op: str, inputs: Sequence[Any] = (), /, *, outputs: int, **keywords: Any) -> list[Tensor]: ...

    @overload
    def op(self, op: str, inputs: Sequence[Any] = (), /, **keywords: Any) -> Tensor: ...

    def op(self, op: str, inputs: Sequence[Any] = (), /, **keywords: Any) -> Tensor | list[Tensor]:
        """Emit one standard ONNX operator and return its result, or a list of results if `outputs=` gives a number.

        An operand is a tensor, None for one left out, or plain numbers, which become a constant of the right type.
        A keyword names an attribute or an input, whichever the opset has: `axes=[1]` is right at every opset.
        With `main=True` this node takes the layer's name, which otherwise goes to the last.
        """
        if isinstance(inputs, Tensor):
            inputs = [inputs]
        count, main = keywords.pop("outputs", None), keywords.pop("main", False)
        given, attributes = operators.arrange(op, self.opset, inputs, keywords)
        given = [self.vector(operand) if _holds_sizes(operand) else operand for operand in given]
        operands = [None if operand is None else self._operand(op, given, index) for index, operand in enumerate(given)]
        reads = [operand.name if operand else "" for operand in operands]
        node = make_node(self.scratch_name(), op, reads, [self.scratch_name() for _ in range(count or 1)], attributes)
        results = self._inference.results(node, operands)
        self.add(node, results, main=main)
        return results[0] if count is None else results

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
        if x.is_constant and len(positive) == len(wanted):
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

    def _operand(self, op: str, operands: Sequence[Any], index: int) -> Tensor:
        operand = operands[index]
        if not isinstance(operand, Tensor):
            operand = Tensor.of(operand, operators.plain_type(op, self.opset, operands, index))
        return self.adopt(operand, operators.parameter(op, self.opset, index)[0]) if operand.is_constant else operand

    def adopt(self, constant: Tensor, role: str = "") -> Tensor:
        """The constant as a tensor of this step, added once however many of its ops read it."""

        def drafted() -> Tensor:
            adopted = constant
            if self.source.tensors.get(constant.name) is not constant:
                adopted = replace(constant, name=self.scratch_name(), label=constant.label or role)
            self.draft.tensors.append(adopted)
            return adopted

        return self.once(constant, drafted)

    # For the driver

    def apply(self, node: Node) -> dict[str, Tensor]:
        """ONNX's inference loses the names of free axes, and sizes that a Shape gives. The source has both."""
        rule = self.rules.find(self.source.format, node.domain, node.op, self.to)
        if isinstance(node.native, Custom) and rule and rule.builtin:
            raise Refusal(f"{node.op} has been declared anew, so the built-in rule does not apply to it.")
        values = super().apply(node)
        return {name: self.known_as(value, self.source.tensors[name].shape) for name, value in values.items()}

    def declare(self, tensor: Tensor) -> Tensor:
        return Tensor(tensor.name, FLOAT if tensor.dtype is None else tensor.dtype, tensor.shape)

    def copy(self, value: Tensor) -> Tensor:
        return self.op("Identity", [value])

    def finish(self, graph: Graph) -> Graph:
        model = make_graph(graph.name, graph.nodes, graph.tensors, graph.inputs, graph.outputs, opset=self.opset)
        return replace(model, sizes=graph.sizes)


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
