"""Symbolic shape inference through chains of ops that compute on the results of Shape."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from inspector.base import limits
from inspector.formats.onnx.folding import small_value
from inspector.formats.onnx.kernels import REARRANGEMENTS
from inspector.formats.onnx.values import Sizes
from inspector.graph import Dim, Held, Node, Tensor
from inspector.graph.sizes import quotient

_MOST = 4 * limits.MAX_RANK


def known_sizes(tensor: Tensor | None) -> list[Dim] | None:
    """What is known of each value of a short tensor of integers; None when even their number is not."""
    if isinstance(tensor, Sizes):
        return list(tensor.sizes)
    if tensor is None or tensor.dtype is None or tensor.dtype.kind not in "ib" or not tensor.is_fixed:
        return None
    if tensor.size > _MOST:
        return None
    values = small_value(tensor)
    return [None] * tensor.size if values is None else [int(value) for value in values.flat]


def holding(result: Tensor, sizes: Sequence[Dim]) -> Tensor:
    """The result with these values: a constant if they are all numbers."""
    if all(size is None for size in sizes) and sizes:
        return result
    if not all(isinstance(size, int) for size in sizes):
        return Sizes(result.name, result.dtype, result.shape, sizes=tuple(sizes))
    values = np.array(sizes, np.int64).astype(result.dtype).reshape(result.dims)
    return Tensor(result.name, result.dtype, result.shape, Held(values))


def measure(node: Node, operand: Tensor, result: Tensor) -> Tensor:
    """The result of Shape or Size."""
    if operand.shape is None or not result.is_fixed:
        return result
    if node.op == "Size":
        return holding(result, [quotient(operand.shape)])
    return holding(result, operand.shape[node.attrs.get("start", 0) : node.attrs.get("end")])


def propagate(node: Node, operands: Sequence[Tensor | None], results: list[Tensor]) -> list[Tensor]:
    """Carry what is known of sizes through an op that computes on them."""
    if not all(r.is_fixed and r.size <= _MOST and r.dtype is not None and r.dtype.kind in "ib" for r in results):
        return results
    arrays: list[np.ndarray | None] = []
    for operand in operands:
        sizes = known_sizes(operand)
        if operand is not None and sizes is None:
            return results
        arrays.append(None if operand is None else np.array(sizes, object).reshape(operand.dims))
    made = _compute(node, arrays, results)
    if made is None:
        return results
    return [
        holding(result, np.asarray(array, object).reshape(-1).tolist())
        for result, array in zip(results, made, strict=True)
    ]


def _compute(node: Node, arrays: list[np.ndarray | None], results: list[Tensor]) -> list[object] | None:
    first, dtype = arrays[0], results[0].dtype
    assert first is not None and dtype is not None
    if node.op in _ARITHMETIC:
        return [np.frompyfunc(_ARITHMETIC[node.op], len(arrays), 1)(*arrays)]
    if node.op == "Cast" and dtype.kind == "i" and dtype.itemsize >= 4:
        return [first]
    if node.op == "ReduceProd" and results[0].size == 1:
        return [quotient(first.flat)] if first.ndim == 1 else None
    if node.op not in REARRANGEMENTS:
        return None
    try:
        if node.op in ("Gather", "Slice", "Tile"):
            arrays = [first, *(None if array is None else array.astype(np.int64) for array in arrays[1:])]
        made = REARRANGEMENTS[node.op](arrays, node.attrs, results)
    except (TypeError, ValueError, IndexError):  # The indices are themselves unknown, or out of range.
        return None
    return made if isinstance(made, list) else [made]


def _add(a: Dim, b: Dim) -> Dim:
    if isinstance(a, int) and isinstance(b, int):
        return quotient([a + b])
    return b if a == 0 else a if b == 0 else None


def _subtract(a: Dim, b: Dim) -> Dim:
    return _add(a, -b) if isinstance(b, int) else None


def _divide(a: Dim, b: Dim) -> Dim:
    if isinstance(a, int) and isinstance(b, int) and b:
        return quotient([abs(a) // abs(b) * int(math.copysign(1, a * b))])
    return quotient([a], [b])


def _equal(a: Dim, b: Dim) -> Dim:
    """A size with a name is never negative, which settles the comparison with -1 that exporters put before Expand."""
    if isinstance(a, int) and isinstance(b, int):
        return int(a == b)
    number, other = (a, b) if isinstance(a, int) else (b, a)
    return 0 if isinstance(number, int) and number < 0 and isinstance(other, str) else None


_ARITHMETIC: dict[str, Callable[..., Dim]] = {
    "Add": _add,
    "Sub": _subtract,
    "Mul": lambda a, b: quotient([a, b]),
    "Div": _divide,
    "Equal": _equal,
    "Where": lambda condition, a, b: None if condition is None else a if condition else b,
}
