"""Reductions, and global pooling."""

from typing import Any

import numpy as np

from inspector.conversion.registry import Results
from inspector.conversion.to_onnx.builder import OnnxBuilder
from inspector.conversion.to_onnx.from_onnx.lowering import lower, rule
from inspector.conversion.to_onnx.sizes import product
from inspector.graph import Node, Tensor

_POOLS = {"ReduceMean": "GlobalAveragePool", "ReduceMax": "GlobalMaxPool"}

_FROM_SUMS = {
    "ReduceL1": ("Abs", None),
    "ReduceL2": ("Square", "Sqrt"),
    "ReduceLogSum": (None, "Log"),
    "ReduceSumSquare": ("Square", None),
}
"""The op before the sum, and the op after it."""


def _applied(b: OnnxBuilder, op: str | None, x: Tensor) -> Tensor:
    return x if op is None else b.op("Mul", [x, x]) if op == "Square" else b.op(op, [x])


@rule(*_POOLS, *_FROM_SUMS, "ReduceLogSumExp", "ReduceMin", "ReduceProd", "ReduceSum")
def reduction(node: Node, b: OnnxBuilder) -> Results:
    """A reduction over some axes."""
    x, attrs = b.value(node.inputs[0]), b.attrs(node)
    keepdims, is_float = attrs["keepdims"], x.dtype is not None and x.dtype.kind == "f"
    before, after = _FROM_SUMS.get(node.op, (None, None))

    def axes() -> list[int]:
        given = b.setting(node, "axes") or ([] if attrs.get("noop_with_empty_axes") else range(b.rank(x)))
        return sorted(b.axis(x, axis) for axis in given)

    def with_its_axes_stated() -> Tensor | None:
        """The axes are stated, so `noop_with_empty_axes` is not needed."""
        if not attrs.get("noop_with_empty_axes"):
            return None
        if axes():
            return b.op(node.op, [x], axes=axes(), keepdims=keepdims)
        return _applied(b, after, _applied(b, before, x))

    def as_global_pooling() -> Tensor | None:
        """Over all the spatial axes, it is a global pooling."""
        if node.op not in _POOLS or not is_float or b.rank(x) < 3 or axes() != list(range(2, b.rank(x))):
            return None
        pooled = b.op(_POOLS[node.op], [x], main=True)
        return pooled if keepdims else b.op("Flatten", [pooled])

    def from_another_reduction() -> Tensor | None:
        """It is computed from another reduction."""
        if not is_float or not axes():
            return None
        over: dict[str, Any] = {"axes": axes(), "keepdims": keepdims, "main": True}
        if node.op in _FROM_SUMS:
            return _applied(b, after, b.op("ReduceSum", [_applied(b, before, x)], **over))
        if node.op in ("ReduceMax", "ReduceMin"):
            other = "ReduceMin" if node.op == "ReduceMax" else "ReduceMax"
            return b.op("Neg", [b.op(other, [b.op("Neg", [x])], **over)])
        if node.op == "ReduceLogSumExp":
            limit = float(np.finfo(x.dtype).max)
            peak = b.op("Clip", [b.op("ReduceMax", [x], axes=axes())], min=-limit, max=limit)
            total = b.op("ReduceSum", [b.op("Exp", [b.op("Sub", [x, peak])])], axes=axes())
            result = b.op("Add", [b.op("Log", [total]), peak])
            return result if keepdims else b.op("Squeeze", [result], axes=axes())
        count = product([b.dims(x)[axis] for axis in axes()])
        if node.op == "ReduceProd" or not isinstance(count, int) or not count or np.dtype(x.dtype).itemsize < 4:
            return None
        if node.op == "ReduceMean":
            return b.op("Div", [b.op("ReduceSum", [x], **over), count])
        return b.op("Mul", [b.op("ReduceMean", [x], **over), count])

    def on_whole_numbers() -> Tensor | None:
        """Truth values are reduced as 0 and 1."""
        if x.dtype != bool or not axes():
            return None
        reduced = b.op(node.op, [b.op("Cast", [x], to=np.int32)], axes=axes(), keepdims=keepdims)
        return b.op("Greater", [reduced, 0])

    forms = with_its_axes_stated, as_global_pooling, from_another_reduction, on_whole_numbers
    return lower(node, b, *forms, defined=False)


@rule(*_POOLS.values())
def global_pooling(node: Node, b: OnnxBuilder) -> Results:
    """A reduction over the spatial axes."""
    (x,), is_mean = b.inputs(node), node.op == "GlobalAveragePool"

    def as_one_window() -> Tensor | None:
        """It is a pooling whose window is the whole image."""
        sizes = b.dims(x)[2:]
        is_fixed = all(isinstance(size, int) for size in sizes)
        return b.op("AveragePool" if is_mean else "MaxPool", [x], kernel_shape=sizes) if is_fixed else None

    def as_a_reduction() -> Tensor:
        return b.op("ReduceMean" if is_mean else "ReduceMax", [x], axes=list(range(2, b.rank(x))))

    return lower(node, b, as_one_window, as_a_reduction)


@rule("ArgMax", "ArgMin")
def arg_extreme(node: Node, b: OnnxBuilder) -> Results:
    """The place of the largest or the smallest value."""
    (x,), attrs = b.inputs(node), b.attrs(node)

    def from_the_end() -> Tensor | None:
        """The last of equal values is the first of the reversed axis."""
        if not attrs.get("select_last_index"):
            return None
        axis = attrs["axis"]
        backwards = b.op("Slice", [x], starts=[-1], ends=[-(2**63)], axes=[axis], steps=[-1])
        place = b.op(node.op, [backwards], axis=axis, keepdims=attrs["keepdims"], main=True)
        return b.op("Sub", [b.reshape(b.vector([b.dims(x)[axis] - 1]), []), place])

    return lower(node, b, from_the_end)
