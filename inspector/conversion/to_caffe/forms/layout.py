"""Changing a tensor's shape, and joining, cutting and repeating it."""

import math
from collections.abc import Callable, Sequence
from itertools import accumulate

import numpy as np

from inspector.conversion.to_caffe.builder import CaffeBuilder
from inspector.conversion.to_caffe.floats import FLOAT
from inspector.graph import Computed, Tensor

Dims = tuple[int, ...]

FEW_PIECES = 16
"""Up to this many slices, or parts of a Concat, read well."""

_SMALL_CONSTANT = 2**18


def folded(function: Callable[..., np.ndarray], operands: Sequence[Tensor], dims: Sequence[int]) -> Tensor:
    """The constant that `function` makes of these constants, computed only when it is read."""

    def compute() -> np.ndarray:
        with np.errstate(all="ignore"):
            values = function(*(np.asarray(operand.read(), FLOAT) for operand in operands))
        return np.asarray(values, FLOAT).reshape(dims)

    return Tensor("", FLOAT, tuple(dims), Computed(compute, tuple(operand.data for operand in operands)))


def uniform(dims: Sequence[int], value: float) -> Tensor:
    """A constant with one value throughout."""
    return folded(lambda: np.full(dims, value, FLOAT), [], dims)


def around(dims: Dims, start: int, stop: int | None = None) -> tuple[int, int, int]:
    """The number of elements before, in and after an axis, or the axes from `start` up to `stop`."""
    stop = start + 1 if stop is None else stop
    return math.prod(dims[:start]), math.prod(dims[start:stop]), math.prod(dims[stop:])


def resized(dims: Dims, axis: int, size: int) -> Dims:
    return (*dims[:axis], size, *dims[axis + 1 :])


def with_rank(dims: Dims, rank: int) -> Dims:
    """The shape with ones in front, as broadcasting sees it."""
    return (1,) * (rank - len(dims)) + dims


def on_axis(size: int, axis: int, rank: int) -> Dims:
    """The shape in which a row of values broadcasts along one axis of a tensor."""
    return (size, *[1] * (rank - axis - 1))


def reshape(b: CaffeBuilder, x: Tensor, dims: Sequence[int]) -> Tensor:
    """`x` in another shape. Reshapes in a row become one, or none."""
    dims = tuple(int(size) for size in dims)
    if x.dims == dims:
        return x
    if x.is_constant:
        return x.reshaped(dims)
    if (maker := b.maker(x)) and maker.node.op == "Reshape":
        return reshape(b, maker.bottoms[0], dims)
    return b.layer("Reshape", [x], shape={"dim": dims})


def flat(b: CaffeBuilder, x: Tensor) -> Tensor:
    return reshape(b, x, [x.size])


def as_column(b: CaffeBuilder, x: Tensor, start: int, stop: int | None = None) -> Tensor:
    """`x` as one-channel images whose height is these axes, so that a 2-D layer can work along them."""
    outer, size, inner = around(x.dims, start, stop)
    return reshape(b, x, [outer, 1, size, inner])


def concat(b: CaffeBuilder, parts: Sequence[Tensor], axis: int) -> Tensor:
    parts = [part for part in parts if part.size] or parts[:1]
    if len(parts) == 1:
        return parts[0]
    if all(part.is_constant for part in parts):
        dims = resized(parts[0].dims, axis, sum(part.dims[axis] for part in parts))
        return folded(lambda *arrays: np.concatenate(arrays, axis), parts, dims)

    def one_layer() -> Tensor:
        return b.layer("Concat", parts, axis=axis)

    def in_groups() -> Tensor:
        groups = (parts[start : start + FEW_PIECES] for start in range(0, len(parts), FEW_PIECES))
        return concat(b, [concat(b, group, axis) for group in groups], axis)

    return b.first(one_layer, in_groups) if len(parts) > FEW_PIECES else one_layer()


def split(b: CaffeBuilder, x: Tensor, axis: int, sizes: Sequence[int]) -> list[Tensor]:
    """Consecutive pieces of these sizes. The caller must use them all; `indexing.take` can leave some out."""
    if len(sizes) == 1:
        return [x]
    points = list(accumulate(sizes))[:-1]
    if not x.is_constant:
        return b.layer("Slice", [x], tops=len(sizes), axis=axis, slice_point=points)

    def piece(index: int) -> Tensor:
        return x.derive(lambda values: np.split(values, points, axis)[index], resized(x.dims, axis, sizes[index]))

    return [piece(index) for index in range(len(sizes))]


def tile(b: CaffeBuilder, x: Tensor, axis: int, times: int) -> Tensor:
    """`x` repeated as a whole along an axis."""

    def tile_layer() -> Tensor:
        return b.layer("Tile", [x], axis=axis, tiles=times)

    def joined_copies() -> Tensor:
        if times <= FEW_PIECES:
            return concat(b, [x] * times, axis)
        return concat(b, [tile(b, x, axis, times // 8)] * 8 + [x] * (times % 8), axis)

    return x if times == 1 else b.first(tile_layer, joined_copies)


def expand(b: CaffeBuilder, x: Tensor, dims: Sequence[int]) -> Tensor:
    """`x` broadcast to a shape. A constant is repeated in the weights only while that keeps them small."""
    dims = tuple(dims)
    if x.size == math.prod(dims):
        return reshape(b, x, dims)
    if x.is_constant and math.prod(dims) <= _SMALL_CONSTANT:
        return x.derive(lambda values: np.broadcast_to(values, dims), dims)
    x = b.computed(reshape(b, x, with_rank(x.dims, len(dims))))
    for axis in reversed(range(len(dims))):
        x = tile(b, x, axis, dims[axis] // x.dims[axis])
    return x


def broadcast_dims(*tensors: Tensor) -> Dims:
    return np.broadcast_shapes(*(tensor.dims for tensor in tensors))
