"""Other ways to write the same op, for a target that has it and yet rejects or miscomputes it as it is written."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from inspector.conversion.registry import Results
from inspector.conversion.to_onnx.builder import OnnxBuilder
from inspector.formats import onnx
from inspector.formats.onnx.attrs import Attributes
from inspector.graph import Computed, Node, Tensor

_BROADCASTING = frozenset(
    "Add And Div Equal Greater GreaterOrEqual Less LessOrEqual Max Mean Min Mod Mul Or Pow Sub Sum Where Xor".split()  # noqa: SIM905
)
_UNARY = frozenset("Abs Cast Ceil Cos Erf Exp Floor Log Neg Not Reciprocal Round Sign Sin Sqrt".split())  # noqa: SIM905
_AXIS_OF_THE_RESULT = ("ConcatFromSequence", "OneHot")


def forms(node: Node, b: OnnxBuilder) -> list[Callable[[], Results | None]]:
    """Only a limit or a repair can tell them from the op as it is."""
    is_plain = not node.domain and isinstance(node.attrs, Attributes) and not node.attrs.bodies
    if not (is_plain and (b.repair or b.target.limits) and b.target.has(node.op) and len(b.lowering) == 1):
        return []
    offered = [with_its_axis_from_the_front, with_its_operands_swapped, on_four_axes, without_broadcasting]
    offered += [with_its_defaults_stated] if b.repair else []  # A limit sees the defaults either way.
    return [partial(form, node, b) for form in offered] if len(node.outputs) == 1 else []


def _again(node: Node, b: OnnxBuilder, operands: list[Any], **changes: Any) -> Tensor:
    result: Tensor = b.op(node.op, operands, opset=onnx.opset(b.source), **{**node.attrs, **changes})
    return result


def with_its_axis_from_the_front(node: Node, b: OnnxBuilder) -> Tensor | None:
    """Its axis is counted from the front."""
    axis, operands = b.attrs(node).get("axis"), b.inputs(node)
    if not isinstance(axis, int) or axis >= 0 or node.op in _AXIS_OF_THE_RESULT:
        return None
    return _again(node, b, operands, axis=b.axis(operands[0], axis))


def with_its_defaults_stated(node: Node, b: OnnxBuilder) -> Tensor | None:
    """The attributes that it left at their defaults are written out."""
    attrs = b.attrs(node)
    return _again(node, b, b.inputs(node), **attrs) if len(attrs) > len(node.attrs) else None


def with_its_operands_swapped(node: Node, b: OnnxBuilder) -> Tensor | None:
    """The order of its operands does not matter, so they are swapped."""
    return _again(node, b, b.inputs(node)[::-1]) if node.traits.commutative and len(set(node.inputs)) > 1 else None


def on_four_axes(node: Node, b: OnnxBuilder) -> Tensor | None:
    """It works element by element, so its operands are reshaped to the four axes of an image."""
    operands, y = b.inputs(node), b.output(node)
    is_unary = node.op in _UNARY or (node.traits.activation and node.op != "PRelu")
    if not y.is_fixed or not y.size or not (is_unary or node.op in _BROADCASTING):
        return None
    data = operands[:1] if is_unary else operands
    if all(b.rank(x) == 4 for x in data) or not all(x.is_fixed for x in data):
        return None
    if len(y.dims) <= 4:
        images = [b.reshape(x, [*[1] * (4 - len(x.dims)), *x.dims]) for x in data]
    elif all(x.size in (1, y.size) for x in data):
        images = [b.reshape(x, [1] * 4 if x.size == 1 else [*y.dims[:3], -1]) for x in data]
    else:
        return None
    return b.reshape(_again(node, b, [*images, *operands[len(data) :]]), y.dims)


def without_broadcasting(node: Node, b: OnnxBuilder) -> Tensor | None:
    """Its operands are expanded to the shape of its result."""
    operands, y = b.inputs(node), b.output(node)
    if node.op not in _BROADCASTING or not y.is_fixed or all(x.shape == y.shape for x in operands):
        return None

    def expanded(x: Tensor) -> Tensor:
        if x.shape == y.shape:
            return x
        if b.is_weight(x):
            return Tensor("", x.dtype, y.shape, Computed(lambda: np.broadcast_to(x.read(), y.dims).copy()))
        return b.op("Expand", [x, np.array(y.dims, np.int64)])

    return _again(node, b, [expanded(x) for x in operands])
