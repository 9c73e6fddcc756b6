"""Short runs of ops that the rules of several families need. Each emits nothing where nothing is needed."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import DTypeLike

from inspector.conversion.to_onnx.builder import FLOAT, OnnxBuilder
from inspector.conversion.to_onnx.sizes import Extent, Size
from inspector.graph import Computed, Tensor


def affine(b: OnnxBuilder, x: Tensor, scale: float, shift: float = 0.0) -> Tensor:
    """scale * x + shift."""
    scaled = x if scale == 1 else b.op("Mul", [x, scale])
    return b.op("Add", [scaled, shift]) if shift else scaled


def labelled(tensor: Tensor, label: str) -> Tensor:
    """A constant that a rule made, to be written as `<node>.<label>`. Any other tensor has its name already."""
    return tensor if tensor.name else replace(tensor, label=label)


def aligned(b: OnnxBuilder, operand: Tensor, x: Tensor, axis: int = 1) -> Tensor:
    """Caffe lines an operand up with `x` from an axis on, and ONNX from the end, so it gets trailing axes of size 1."""
    trailing = b.rank(x) - b.axis(x, axis) - b.rank(operand) if b.rank(operand) else 0
    return b.reshape(operand, [*b.dims(operand), *[1] * trailing])


def transposed(b: OnnxBuilder, x: Tensor, order: Sequence[int]) -> Tensor:
    return x if list(order) == sorted(order) else b.op("Transpose", [x], perm=order)


def sliced(b: OnnxBuilder, x: Tensor, spans: dict[int, tuple[Extent, Extent]]) -> Tensor:
    """The part of `x` from a start to an end along each of some axes."""
    sizes = b.dims(x)
    cuts = {axis: span for axis, span in spans.items() if span != (0, sizes[axis])}
    if not cuts:
        return x
    starts, ends = zip(*cuts.values(), strict=True)
    part = b.op("Slice", [x], starts=starts, ends=ends, axes=list(cuts))
    # With computed bounds, ONNX infers no size at all.
    return b.known_as(part, tuple(None if axis in cuts else size for axis, size in enumerate(x.shape or ())))


def padded(b: OnnxBuilder, x: Tensor, before: Sequence[Extent], after: Sequence[Extent], value: float = 0.0) -> Tensor:
    """`x` with a value added around its last axes."""
    if all(amount == 0 for amount in (*before, *after)):
        return x
    others = [0] * (b.rank(x) - len(before))
    result = b.op("Pad", [x], pads=[*others, *before, *others, *after], constant_value=value or None)
    return b.known_as(result, (*(x.shape or ())[: len(others)], *[None] * len(before)))


def filled(b: OnnxBuilder, sizes: Sequence[Extent], value: float) -> Tensor:
    return b.op("ConstantOfShape", [b.vector(sizes)], value=np.array([value], np.float32))


def uniform(b: OnnxBuilder, sizes: Sequence[Extent], value: float) -> Tensor:
    """As `filled`, but a constant where the sizes are fixed."""
    shape = tuple(size for size in sizes if isinstance(size, int))
    if len(shape) < len(sizes):
        return filled(b, sizes, value)
    return Tensor("", FLOAT, shape, Computed(lambda: np.full(shape, value, FLOAT)))


def scalar(b: OnnxBuilder, size: Extent, dtype: DTypeLike = np.float32) -> Tensor:
    """A size as a tensor with no axes."""
    if not isinstance(size, Size):
        return Tensor.of(size, dtype)
    whole = b.op("Squeeze", [size.tensor], axes=[0])
    return whole if whole.dtype == dtype else b.op("Cast", [whole], to=dtype)


def counting(b: OnnxBuilder, size: Extent, dtype: DTypeLike = np.float32) -> Tensor:
    """0, 1, ... up to a size."""
    if isinstance(size, Size):
        return b.op("Range", [0, scalar(b, size, dtype), 1])
    return Tensor("", np.dtype(dtype), (size,), Computed(lambda: np.arange(size, dtype=dtype)))


def cell_places(b: OnnxBuilder, rows: Extent, columns: Extent) -> Tensor:
    """The column and the row of each cell of a map, as (cells, 1, 2)."""
    if not (isinstance(rows, Size) or isinstance(columns, Size)):
        shape, sizes = (rows * columns, 1, 2), (columns, rows)
        return Tensor("", FLOAT, shape, Computed(lambda: np.indices(sizes, FLOAT).T.reshape(shape)), label="cells")
    down = b.op("Mul", [b.reshape(counting(b, rows), [-1, 1, 1]), [0.0, 1.0]])
    across = b.op("Mul", [b.reshape(counting(b, columns), [1, -1, 1]), [1.0, 0.0]])
    return b.reshape(b.op("Add", [down, across]), [-1, 1, 2])


def as_indices(b: OnnxBuilder, x: Tensor) -> Tensor:
    """Caffe holds indices and labels as floats."""
    return b.op("Cast", [x], to=np.int64)


def as_floats(b: OnnxBuilder, x: Tensor) -> Tensor:
    return b.op("Cast", [x], to=np.float32)


def softplus(b: OnnxBuilder, x: Tensor) -> Tensor:
    """log(1 + exp(x)). OpenCV's Softplus overflows from about 89, so it is only ever given -|x|."""
    return b.op("Add", [b.op("Relu", [x]), b.op("Softplus", [b.op("Neg", [b.op("Abs", [x])])])])


def softmax_along(b: OnnxBuilder, x: Tensor, axis: int) -> Tensor:
    """Before opset 13, Softmax takes its axis and all later ones together, so the axis has to be moved to the end."""
    axis, last = b.axis(x, axis), b.rank(x) - 1
    if b.opset >= 13 or all(size == 1 for size in b.dims(x)[axis + 1 :]):
        return b.op("Softmax", [x], axis=axis, main=True)
    swap = list(range(last + 1))
    swap[axis], swap[last] = last, axis
    return transposed(b, b.op("Softmax", [transposed(b, x, swap)], axis=last, main=True), swap)
