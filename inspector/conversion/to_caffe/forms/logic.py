"""Comparing, rounding and selecting. A truth value is a float, 0 or 1."""

import math

import numpy as np

from inspector.conversion.to_caffe.builder import CaffeBuilder
from inspector.conversion.to_caffe.floats import FLOAT, MAX_INTEGER
from inspector.conversion.to_caffe.forms.arithmetic import (
    Operand,
    absolute,
    add,
    affine,
    multiply,
    negate,
    scalar,
    subtract,
    tensor,
    weighted_sum,
)
from inspector.conversion.to_caffe.forms.indexing import take
from inspector.conversion.to_caffe.forms.layout import Dims, broadcast_dims, concat, expand, flat, folded, reshape
from inspector.conversion.to_caffe.forms.tables import check_countable, lookup
from inspector.graph import Tensor

_ALL_WHOLE = 2.0**23
"""From here on every float32 is a whole number."""


def above(b: CaffeBuilder, x: Tensor, threshold: float) -> Tensor:
    if x.is_constant:
        return folded(lambda values: values > FLOAT.type(threshold), [x], x.dims)
    return b.layer("Threshold", [x], threshold=float(threshold))


def greater(b: CaffeBuilder, left: Operand, right: Operand) -> Tensor:
    """`left > right`. The difference of equal infinities is NaN, which rightly is not above 0."""
    x, y = tensor(left), tensor(right)
    if (value := scalar(y)) is not None:
        return reshape(b, above(b, x, value), broadcast_dims(x, y))
    if (value := scalar(x)) is not None:
        return reshape(b, above(b, negate(b, y), -value), broadcast_dims(x, y))
    return above(b, subtract(b, x, y), 0)


def logical_not(b: CaffeBuilder, x: Tensor) -> Tensor:
    return affine(b, x, -1, 1)


def is_number(b: CaffeBuilder, x: Tensor) -> Tensor:
    """Where `x` is not NaN."""
    return above(b, absolute(b, x), -1)


def greater_or_equal(b: CaffeBuilder, x: Tensor, y: Tensor, *, nan: bool = True) -> Tensor:
    """`x >= y`. `nan=False` promises that neither holds a NaN."""
    result = logical_not(b, greater(b, y, x))
    return _unless_nan(b, result, x, y) if nan else result


def equal(b: CaffeBuilder, left: Operand, right: Operand, *, nan: bool = True) -> Tensor:
    x, y = tensor(left), tensor(right)
    result = logical_not(b, above(b, absolute(b, subtract(b, x, y)), 0))
    return _unless_nan(b, result, x, y) if nan else result


def _unless_nan(b: CaffeBuilder, result: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return multiply(b, multiply(b, result, is_number(b, x)), is_number(b, y))


def sign(b: CaffeBuilder, x: Tensor) -> Tensor:
    """Scaled up twice, even the smallest float is where tanh gives exactly 1. NaN stays NaN."""
    b.need_float32("finds the sign by scaling with 2^100")
    for _ in range(2):
        x = b.layer("TanH", [affine(b, x, 2.0**100)])
    return x


def round_half_even(b: CaffeBuilder, x: Tensor) -> Tensor:
    """Adding 2^23 with the sign of `x` leaves no room for a fraction. Larger values are whole, and get 0 added."""
    b.need_float32("rounds by adding a large constant")
    steps = [above(b, x, threshold) for threshold in (-_ALL_WHOLE, 0, _ALL_WHOLE - 0.5)]
    offset = weighted_sum(b, steps, [-_ALL_WHOLE, 2 * _ALL_WHOLE, -_ALL_WHOLE])
    return subtract(b, add(b, x, offset), offset)


def round_small(b: CaffeBuilder, x: Tensor, unit: float = 1) -> Tensor:
    """`x` to the nearest multiple of a power of two, for values within 2^22 such units of 0.

    The ReLU changes nothing. It keeps a runtime from merging the two shifts into none.
    """
    b.need_float32("rounds by adding a large constant")
    offset = 1.5 * _ALL_WHOLE * unit
    return affine(b, b.layer("ReLU", [affine(b, x, 1, offset)]), 1, -offset)


def floor(b: CaffeBuilder, x: Tensor) -> Tensor:
    nearest = round_half_even(b, x)
    return subtract(b, nearest, greater(b, nearest, x))


def ceil(b: CaffeBuilder, x: Tensor) -> Tensor:
    nearest = round_half_even(b, x)
    return add(b, nearest, greater(b, x, nearest))


def truncate(b: CaffeBuilder, x: Tensor) -> Tensor:
    return multiply(b, floor(b, absolute(b, x)), sign(b, x))


def positions(b: CaffeBuilder, dims: Dims) -> Tensor:
    """Each element's place in a tensor of this shape. A large one is a sum of rows and columns, not a table."""
    size = math.prod(dims)
    check_countable(size)
    if size <= 2**16 or size == dims[-1]:
        return folded(lambda: np.arange(size), [], dims)
    rows = folded(lambda: np.arange(0, size, dims[-1]), [], (*dims[:-1], 1))
    return add(b, b.computed(rows), positions(b, dims[-1:]))


def pick(b: CaffeBuilder, x: Tensor, index: Tensor) -> Tensor:
    """`x.ravel()[index]`, for an index that may be computed."""
    if index.is_constant and index.size <= MAX_INTEGER:
        return reshape(b, take(b, flat(b, x), 0, index.read()), index.dims)
    return reshape(b, lookup(b, flat(b, x), index), index.dims)


def select(b: CaffeBuilder, condition: Tensor, if_true: Operand, if_false: Operand) -> Tensor:
    """`np.where`. It copies the chosen values: multiplying by a mask would let a discarded NaN or infinity through."""
    x, y = tensor(if_true), tensor(if_false)
    check_countable(x.size + y.size)
    if not condition.is_constant:
        b.need("BatchReindex")
        b.emulate("The condition becomes an index into both operands, by a table of their positions.")
    base = positions(b, y.dims)
    jump = tensor(y.size) if x.dims == y.dims else subtract(b, add(b, positions(b, x.dims), y.size), base)
    index = expand(b, add(b, multiply(b, condition, jump), base), broadcast_dims(condition, x, y))
    return pick(b, concat(b, [flat(b, y), flat(b, x)], 0), index)


def blend(b: CaffeBuilder, condition: Tensor, if_true: Operand, if_false: Operand) -> Tensor:
    """`select` by multiplying, for operands that are known to be finite."""
    return add(b, multiply(b, condition, if_true), multiply(b, logical_not(b, condition), if_false))


def from_the_front(b: CaffeBuilder, index: Tensor, size: Operand) -> Tensor:
    """Indices with the negative ones, which count from the end, made positive."""
    return add(b, index, multiply(b, greater(b, 0, index), size))
