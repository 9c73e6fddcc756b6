"""NumPy forms of the ops that constants and shapes are usually made of. They hold from opset 7 on.

A kernel takes the operands (None for one left out), the attributes that are set, and the results' Tensors, whose
shapes are known already. The caller casts and reshapes what it returns to those.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np
from onnx import defs

from inspector.formats.onnx.values import is_foreign
from inspector.graph import Node, Tensor

Attrs = Mapping[str, Any]
Kernel = Callable[[Sequence[Any], Attrs, Sequence[Tensor]], Any]

_NEWEST_OPSET = 29
"""An op that a later opset changes is left to the libraries."""

_REDUCTIONS: dict[str, np.ufunc] = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}

RESHAPES = frozenset({"Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze"})
"""Ops that keep their first operand's values in their order."""


def slice_of(start: int, end: int, step: int, size: int) -> slice:
    """ONNX clamps as Python does, but for a start before the axis, which is its first element even when going back.

    onnxruntime also reads the largest integer as "to the end" in either direction, and exporters rely on that.
    """
    return slice(max(start, -size), None if end in (2**31 - 1, 2**63 - 1) else end, step)


def _padded(operands: Sequence[Any], length: int) -> list[Any]:
    return [*operands, *[None] * (length - len(operands))]


def _slice(x: Sequence[Any], attrs: Attrs, _: Sequence[Tensor]) -> np.ndarray:
    data, starts, ends, axes, steps = _padded(x, 5)
    if "starts" in attrs:
        starts, ends, axes = attrs["starts"], attrs["ends"], attrs.get("axes")
    index = [slice(None)] * data.ndim
    for at, axis in enumerate(range(len(starts)) if axes is None else axes):
        index[axis] = slice_of(int(starts[at]), int(ends[at]), 1 if steps is None else int(steps[at]), data.shape[axis])
    return data[tuple(index)]


def _split(x: Sequence[Any], attrs: Attrs, results: Sequence[Tensor]) -> list[np.ndarray]:
    axis = attrs.get("axis", 0)
    return np.split(x[0], np.cumsum([result.dims[axis] for result in results])[:-1], axis)


def _divide(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    if a.dtype.kind not in "iu":
        return a / b
    return (a - np.fmod(a, _divisor(b))) // b  # Towards zero, as in C.


def _divisor(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind in "iu" and not values.all():
        raise ValueError("it divides an integer by zero")
    return values


def _range(x: Sequence[Any], _: Attrs, results: Sequence[Tensor]) -> np.ndarray:
    """The specification adds the step again and again, and for floats that differs from multiplying it."""
    steps = np.full(results[0].dims, x[2].reshape(()))
    steps[:1] = x[0].reshape(())
    return np.cumsum(steps, dtype=steps.dtype)


def _scatter(x: Sequence[Any], attrs: Attrs, _: Sequence[Tensor]) -> np.ndarray:
    data, index = x[0].copy(), tuple(np.moveaxis(x[1], -1, 0))
    if x[2].shape != (*x[1].shape[:-1], *data.shape[len(index) :]):  # NumPy would broadcast them.
        raise ValueError("its updates do not fit its indices")
    combine = _REDUCTIONS.get(attrs.get("reduction", "none"))
    if combine:
        combine.at(data, index, x[2])
    else:
        data[index] = x[2]
    return data


def _dequantize(x: Sequence[Any], attrs: Attrs, _: Sequence[Tensor]) -> np.ndarray:
    data, scale, zero = _padded(x, 3)
    axis, block = attrs.get("axis", 1), attrs.get("block_size", 0)

    def spread(values: np.ndarray) -> np.ndarray:
        values = values.astype(np.float32)
        if values.size == 1:
            return values.reshape(())
        if block:
            return values.take(np.arange(data.shape[axis]) // block, axis)
        return values.reshape([-1 if at == axis % data.ndim else 1 for at in range(data.ndim)])

    values = data.astype(np.float32)
    if zero is not None:
        values -= spread(zero)
    values *= spread(scale)
    return values


def _eye(_: Sequence[Any], attrs: Attrs, results: Sequence[Tensor]) -> np.ndarray:
    rows, columns = results[0].dims
    return np.eye(rows, columns, attrs.get("k", 0), bool)


def _each(function: Callable[..., Any]) -> Kernel:
    return lambda x, _attrs, _results: function(*x)


def _across(function: Callable[..., Any]) -> Kernel:
    return lambda x, _attrs, _results: reduce(function, x)


_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "Abs": np.abs,
    "Add": np.add,
    "And": np.logical_and,
    "Ceil": np.ceil,
    "Div": _divide,
    "Equal": np.equal,
    "Floor": np.floor,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Mul": np.multiply,
    "Neg": np.negative,
    "Not": np.logical_not,
    "Or": np.logical_or,
    "Reciprocal": np.reciprocal,
    "Sqrt": np.sqrt,
    "Sub": np.subtract,
    "Where": np.where,
}

REARRANGEMENTS: dict[str, Kernel] = {
    **dict.fromkeys(RESHAPES, lambda x, _attrs, _results: x[0]),
    "Concat": lambda x, attrs, _: np.concatenate(x, attrs["axis"]),
    "Expand": lambda x, _, results: np.broadcast_to(x[0], results[0].dims),
    "Gather": lambda x, attrs, _: np.take(x[0], x[1], attrs.get("axis", 0)),
    "Slice": _slice,
    "Split": _split,
    "Tile": lambda x, _attrs, _results: np.tile(x[0], x[1]),
    "Transpose": lambda x, attrs, _: np.transpose(x[0], attrs.get("perm")),
}
"""Kernels that only move values, so that they serve for sizes with names too."""

KERNELS: dict[str, Kernel] = {
    **REARRANGEMENTS,
    **{op: _each(function) for op, function in _ELEMENTWISE.items()},
    **dict.fromkeys(("Cast", "CastLike"), lambda x, _attrs, _results: x[0]),
    "ConstantOfShape": lambda _, attrs, results: np.full(
        results[0].dims, np.reshape(attrs.get("value", 0), ()), results[0].dtype
    ),
    "DequantizeLinear": _dequantize,
    "EyeLike": _eye,
    "Max": _across(np.maximum),
    "Min": _across(np.minimum),
    "Mod": lambda x, attrs, _: (np.fmod if attrs.get("fmod") else np.mod)(x[0], _divisor(x[1])),
    "Range": _range,
    "ScatterND": _scatter,
    "Sum": _across(np.add),
}


def kernel_for(node: Node, opset: int, operands: Sequence[Tensor | None], results: Sequence[Tensor]) -> Kernel | None:
    """The op's kernel, unless the op is in a form that the kernel does not cover."""
    if node.op not in KERNELS or opset < 7 or len(results) < len(node.outputs):
        return None
    if opset > _NEWEST_OPSET and defs.get_schema(node.op).since_version > _NEWEST_OPSET:
        return None
    if node.op == "ScatterND" and node.attrs.get("reduction", "none") not in ("none", *_REDUCTIONS):
        return None
    if node.op in ("Cast", "CastLike"):
        # Strings, and numbers of a byte or less, have rules of their own that NumPy does not follow.
        source, target = operands[0].dtype if operands[0] else None, results[0].dtype
        if source is None or target is None or source.kind in "OSU" or target.kind in "OSU" or is_foreign(target):
            return None
    return KERNELS[node.op]
