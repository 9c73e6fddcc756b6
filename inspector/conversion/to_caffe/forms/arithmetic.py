"""Arithmetic with NumPy's broadcasting, from layers that have none."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from inspector.conversion.registry import Refusal
from inspector.conversion.to_caffe.builder import CaffeBuilder
from inspector.conversion.to_caffe.floats import FLOAT, FLOAT_MAX, as_float
from inspector.conversion.to_caffe.forms.layout import (
    Dims,
    broadcast_dims,
    expand,
    folded,
    reshape,
    uniform,
    with_rank,
)
from inspector.graph import Tensor

Operand = Tensor | float


def tensor(operand: Operand) -> Tensor:
    return operand if isinstance(operand, Tensor) else Tensor.of(operand, FLOAT)


def scalar(x: Tensor) -> float | None:
    """The value of a constant that has one element."""
    return float(as_float(x).read().item()) if x.is_constant and x.size == 1 else None


def affine(b: CaffeBuilder, x: Tensor, scale: float = 1, shift: float = 0) -> Tensor:
    """`scale * x + shift`."""
    if (scale, shift) == (1, 0):
        return x
    if x.is_constant:
        return folded(lambda values: values * FLOAT.type(scale) + FLOAT.type(shift), [x], x.dims)
    if scale == 0:
        # Power and Scale take a short cut for a factor of 0, and would lose a NaN.
        return power(b, weighted_sum(b, [x, x], [1, -1]), 1, 1, shift)
    maker = b.maker(x)
    if (scale, shift) == (-1, 0) and maker and maker.node.op == "Power" and set(maker.fields) <= {"scale", "shift"}:
        x, scale, shift = maker.bottoms[0], -maker.fields.get("scale", 1), -maker.fields.get("shift", 0)
    return power(b, x, 1, scale, shift)


def power(b: CaffeBuilder, x: Tensor, exponent: float, scale: float = 1, shift: float = 0) -> Tensor:
    """`(scale * x + shift) ** exponent`."""
    if x.is_constant:
        return folded(lambda values: (values * scale + shift) ** FLOAT.type(exponent), [x], x.dims)
    settings = {"power": (exponent, 1), "scale": (scale, 1), "shift": (shift, 0)}
    fields: dict[str, Any] = {name: float(value) for name, (value, default) in settings.items() if value != default}
    return b.layer("Power", [x], **fields) if fields else x


def negate(b: CaffeBuilder, x: Tensor) -> Tensor:
    return affine(b, x, -1)


def weighted_sum(b: CaffeBuilder, terms: Sequence[Tensor], weights: Sequence[float]) -> Tensor:
    """The sum of tensors of one shape, each times a number that is not 0."""
    fields: dict[str, Any] = {"coeff": [float(w) for w in weights]} if any(w != 1 for w in weights) else {}

    def one_layer() -> Tensor:
        return b.layer("Eltwise", terms, operation="SUM", **fields)

    def two_at_a_time() -> Tensor:
        scaled = (affine(b, term, weight) for term, weight in zip(terms, weights, strict=True))
        return reduce(lambda left, right: b.layer("Eltwise", [left, right], operation="SUM"), scaled)

    return b.first(one_layer, two_at_a_time)


def add(b: CaffeBuilder, left: Operand, right: Operand) -> Tensor:
    x, y, dims = _ordered(left, right)
    if x.is_constant:
        return folded(np.add, [x, y], dims)
    x = expand(b, x, dims)
    if (value := scalar(y)) is not None:
        return affine(b, x, 1, value)

    def bias_layer() -> Tensor:
        b.need("Bias")
        return _along_axes(b, "Bias", x, y)

    def scale_layer() -> Tensor:
        return scale_and_shift(b, x, tensor(1), y)

    def eltwise() -> Tensor:
        return weighted_sum(b, [x, expand(b, y, dims)], [1, 1])

    if y.is_constant:
        return b.first(bias_layer, scale_layer, eltwise)
    return eltwise() if y.size == x.size else b.first(bias_layer, eltwise)


def multiply(b: CaffeBuilder, left: Operand, right: Operand, *, keep_nan: bool = False) -> Tensor:
    """Scale takes 0 times anything for 0. With `keep_nan`, 0 times an infinity or a NaN is NaN."""
    x, y, dims = _ordered(left, right)
    if x.is_constant:
        return folded(np.multiply, [x, y], dims)
    x = expand(b, x, dims)
    if (value := scalar(y)) is not None:
        return affine(b, x, value)

    def scale_layer() -> Tensor:
        return _along_axes(b, "Scale", x, y)

    def eltwise() -> Tensor:
        return b.layer("Eltwise", [x, expand(b, y, dims)], operation="PROD")

    return eltwise() if keep_nan or (y.size == x.size and not y.is_constant) else b.first(scale_layer, eltwise)


def subtract(b: CaffeBuilder, left: Operand, right: Operand) -> Tensor:
    x, y = tensor(left), tensor(right)
    dims = broadcast_dims(x, y)
    if (value := scalar(x)) is not None:
        return affine(b, reshape(b, y, dims), -1, value)
    if x.size == y.size == math.prod(dims) and not (x.is_constant or y.is_constant):
        return weighted_sum(b, [reshape(b, x, dims), reshape(b, y, dims)], [1, -1])
    return add(b, x, negate(b, as_float(y) if y.is_constant else y))


def divide(b: CaffeBuilder, left: Operand, right: Operand, *, keep_nan: bool = False) -> Tensor:
    """`left / right`, to the last bit but one: stock Caffe can only multiply by the reciprocal."""
    x, y = tensor(left), tensor(right)
    if (value := scalar(y)) and abs(value) < 1 / FLOAT_MAX:
        return divide(b, affine(b, x, 2.0**64), value * 2.0**64)
    if b.has("Div") and not (x.is_constant or y.is_constant):
        dims = broadcast_dims(x, y)
        return b.layer("Div", [reshape(b, side, with_rank(side.dims, len(dims))) for side in (x, y)])
    return multiply(b, x, power(b, y, -1), keep_nan=keep_nan)


def scale_and_shift(b: CaffeBuilder, x: Tensor, scale: Tensor, shift: Tensor | None) -> Tensor:
    """`x * scale + shift`, in one Scale layer if both are constants that fit inside `x`."""
    if shift is None:
        return multiply(b, x, scale)
    if not (scale.is_constant and shift.is_constant) or x.is_constant or broadcast_dims(x, scale, shift) != x.dims:
        return add(b, multiply(b, x, scale), shift)
    dims = broadcast_dims(scale, shift)
    blobs = (part.derive(lambda values: np.broadcast_to(values, dims), dims) for part in (scale, shift))
    return _along_axes(b, "Scale", x, *blobs)


def _ordered(left: Operand, right: Operand) -> tuple[Tensor, Tensor, Dims]:
    """The operands with the larger computed one first, and the shape of their result."""
    x, y = (as_float(side) if side.is_constant else side for side in (tensor(left), tensor(right)))
    dims = broadcast_dims(x, y)
    return (y, x, dims) if x.is_constant or (not y.is_constant and y.size > x.size) else (x, y, dims)


def _along_axes(b: CaffeBuilder, layer: str, x: Tensor, y: Tensor, shift: Tensor | None = None) -> Tensor:
    """Scale and Bias take an operand that equals a run of the bottom's axes, and stretch none of size 1."""
    if not x.dims:
        return reshape(b, _along_axes(b, layer, reshape(b, x, [1, 1]), y, shift), [])
    dims = with_rank(y.dims, len(x.dims))
    axes = [axis for axis, size in enumerate(dims) if size > 1]
    if not axes:
        axes = [1 if len(dims) > 2 and y.is_constant else x.dims.index(min(x.dims))]
    start, stop = axes[0], axes[-1] + 1
    if not y.is_constant and math.prod(x.dims[:start]) == 1:
        start = 0
    operands = [expand(b, reshape(b, part, dims[start:stop]), x.dims[start:stop]) for part in (y, shift) if part]
    if operands[0].is_constant:
        fields: dict[str, Any] = {} if (start, stop) == (1, 2) else {"axis": start, "num_axes": stop - start}
        return b.layer(layer, [x], operands, **fields, **({"bias_term": True} if shift else {}))
    result = b.layer(layer, [x, operands[0]], axis=start)
    return weighted_sum(b, [result, expand(b, shift, x.dims)], [1, 1]) if shift else result


def filled(b: CaffeBuilder, x: Tensor, value: float) -> Tensor:
    """A blob of the shape of `x` that holds one value, at least wherever `x` is not NaN. It costs no weights."""

    def power_of_nothing() -> Tensor:
        return b.layer("Power", [x], scale=0.0, shift=float(value))

    def zero_times_tanh() -> Tensor:
        return scale_and_shift(b, b.layer("TanH", [x]), tensor(0), tensor(value))

    return uniform(x.dims, value) if x.is_constant else b.first(power_of_nothing, zero_times_tanh)


def maximum(b: CaffeBuilder, left: Operand, right: Operand, *, nan: bool = True) -> Tensor:
    """The larger of two. Eltwise keeps a NaN of its second bottom only; `nan=False` promises that there is none."""
    x, y, dims = _ordered(left, right)
    if x.is_constant:
        return folded(np.maximum, [x, y], dims)
    x = expand(b, x, dims)
    value = scalar(y)
    other = expand(b, y, dims) if value is None else filled(b, x, value)
    larger = b.layer("Eltwise", [other, x], operation="MAX")
    if not nan or (y.is_constant and not np.isnan(y.read()).any()):
        return larger
    return weighted_sum(b, [larger, b.layer("Eltwise", [x, other], operation="MAX")], [0.5, 0.5])


def minimum(b: CaffeBuilder, left: Operand, right: Operand, *, nan: bool = True) -> Tensor:
    return negate(b, maximum(b, negate(b, tensor(left)), negate(b, tensor(right)), nan=nan))


def at_least(b: CaffeBuilder, x: Tensor, low: float) -> Tensor:
    """The larger of `x` and a number, which also takes the place of a NaN."""
    return b.layer("Eltwise", [x, filled(b, x, low)], operation="MAX")


def clip(
    b: CaffeBuilder, x: Tensor, low: float, high: float, *, keep_nan: bool = True, has_nan: bool = False
) -> Tensor:
    """`x` held between two numbers. The shorter forms made of ReLUs lose small values, large ones or infinities.

    Without `keep_nan`, a NaN becomes `low`. So it does in BVLC's Clip layer, which is not used if `x` `has_nan`.
    """
    low = min(low, high)
    if x.is_constant:
        larger = np.maximum if keep_nan else np.fmax
        return folded(lambda values: np.minimum(larger(values, low), high), [x], x.dims)

    def relu6_layer() -> Tensor:
        if (low, high) != (0, 6):
            raise Refusal(f"The bounds are {low:g} and {high:g}, not 0 and 6.")
        return b.layer("ReLU6", [x])

    def clip_layer() -> Tensor:
        if has_nan and b.target.dialect != "ppl":
            raise Refusal("Its input can hold NaN, which the Clip layer turns into the lower bound.")
        return b.layer("Clip", [x], min=float(low), max=float(high))

    def maxima() -> Tensor:
        capped = x if high == math.inf else minimum(b, x, high)
        if not keep_nan:
            return at_least(b, capped, low)
        return capped if low == -math.inf else maximum(b, capped, low)

    return x if keep_nan and (low, high) == (-math.inf, math.inf) else b.first(relu6_layer, clip_layer, maxima)


def absolute(b: CaffeBuilder, x: Tensor) -> Tensor:
    def absval_layer() -> Tensor:
        return b.layer("AbsVal", [x])

    def larger_of_both_signs() -> Tensor:
        return maximum(b, x, negate(b, x), nan=False)

    return folded(np.abs, [x], x.dims) if x.is_constant else b.first(absval_layer, larger_of_both_signs)


def polynomial(b: CaffeBuilder, x: Tensor, coefficients: Sequence[float]) -> Tensor:
    """The polynomial with these coefficients, highest power first, by Horner's rule."""
    result = affine(b, x, *coefficients[:2])
    for coefficient in coefficients[2:]:
        result = add(b, multiply(b, result, x), coefficient)
    return result
