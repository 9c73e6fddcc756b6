"""Division to the last bit, for quotients that are rounded or compared: in float32, 41 * (1 / 41) is less than 1."""

import math

import numpy as np

from inspector.conversion.registry import Refusal
from inspector.conversion.to_caffe.builder import CaffeBuilder
from inspector.conversion.to_caffe.floats import as_float
from inspector.conversion.to_caffe.forms.arithmetic import (
    absolute,
    affine,
    divide,
    multiply,
    negate,
    power,
    subtract,
    weighted_sum,
)
from inspector.conversion.to_caffe.forms.layout import (
    around,
    broadcast_dims,
    expand,
    folded,
    reshape,
    uniform,
    with_rank,
)
from inspector.conversion.to_caffe.forms.logic import greater, round_half_even, sign
from inspector.graph import Tensor


def divide_exactly(b: CaffeBuilder, x: Tensor, y: Tensor) -> Tensor:
    """`x / y`, correctly rounded."""

    def power_of_two() -> Tensor:
        if not (y.is_constant and (abs(np.frexp(as_float(y).read())[0]) == 0.5).all()):
            raise Refusal("The divisor is not a power of two.")
        return divide(b, x, y)

    def batch_norm() -> Tensor:
        return _by_batch_norm(b, x, y)

    def div_layer() -> Tensor:
        b.need("Div")
        rank = len(broadcast_dims(x, y))
        return divide(b, *(b.computed(reshape(b, side, with_rank(side.dims, rank))) for side in (x, y)))

    def corrected_by_the_remainder() -> Tensor:
        return _corrected(b, x, y)

    def no_form() -> Tensor:
        raise Refusal(
            f"The last bit of its quotient counts, and {b.target.name} can only multiply by the reciprocal.",
            "Choose the target caffe, or cut the model before the op that rounds or compares the quotient.",
        )

    return b.first(power_of_two, batch_norm, div_layer, corrected_by_the_remainder, no_form)


def divide_closely(b: CaffeBuilder, x: Tensor, y: Tensor) -> Tensor:
    """`x / y`, correctly rounded where the target's layers allow it."""

    def exactly() -> Tensor:
        return divide_exactly(b, x, y)

    def reciprocal() -> Tensor:
        b.emulate("It multiplies by the reciprocal, so a quotient that lies on a boundary can round the other way.")
        return divide(b, x, y)

    return b.first(exactly, reciprocal)


def _by_batch_norm(b: CaffeBuilder, x: Tensor, y: Tensor) -> Tensor:
    """BatchNorm truly divides, by the root of its variance, and the root of a float's rounded square is that float."""
    axes = [axis for axis, size in enumerate(with_rank(y.dims, len(x.dims))) if size > 1]
    start, stop = (axes[0], axes[-1] + 1) if axes else (0, 0)
    if not y.is_constant or math.prod(x.dims[start:stop]) != y.size or broadcast_dims(x, y) != x.dims:
        raise Refusal("BatchNorm divides by one constant for each channel.")
    divisor = as_float(y).read().ravel()
    if not ((abs(divisor) > 1e-18) & (abs(divisor) < 1e18)).all():
        raise Refusal("The divisor's square does not fit float32.")
    fits = len(x.dims) == 4 and axes in ([], [1])
    view = x if fits else reshape(b, x, (*around(x.dims, start, stop), 1))
    channels = view.dims[1:2]
    variance = folded(lambda: np.broadcast_to(np.square(divisor), channels), [], channels)
    quotient = b.layer("BatchNorm", [view], [uniform(channels, 0), variance, [1]], use_global_stats=True, eps=0.0)
    quotient = reshape(b, quotient, x.dims)
    return quotient if (divisor > 0).all() else multiply(b, quotient, y.derive(np.sign))


def _corrected(b: CaffeBuilder, x: Tensor, y: Tensor) -> Tensor:
    """Products of halves of 12 bits are exact, so the remainder is too. It is halved so that nothing overflows."""
    inverse = power(b, y, -1)
    rough = multiply(b, x, inverse)
    products = [multiply(b, p, q) for p in halves(b, rough) for q in halves(b, affine(b, y, 0.5))]
    remainder = weighted_sum(b, [expand(b, x, rough.dims), *products], [0.5, -1, -1, -1, -1])
    error = multiply(b, remainder, inverse)
    # With an infinity about, the error is NaN, which must count as 0. That takes a Power whose scale can be 0.
    zeros = b.layer("Power", [error], scale=0.0)
    up, down = (b.layer("Eltwise", [part, zeros], operation="MAX") for part in (error, negate(b, error)))
    return weighted_sum(b, [rough, up, down], [1, 2, -2])


def halves(b: CaffeBuilder, x: Tensor) -> tuple[Tensor, Tensor]:
    """`x` as the sum of its upper 12 bits and its lower ones."""
    high = leading_bits(b, x, 12)
    return high, subtract(b, x, high)


def leading_bits(b: CaffeBuilder, x: Tensor, bits: int) -> Tensor:
    """`x` rounded to this many significant bits, by Veltkamp's splitting."""
    b.need_float32("splits a number into its upper and lower bits")
    spread = affine(b, x, 2 ** (24 - bits) + 1)
    return subtract(b, spread, subtract(b, spread, x))


def whole_quotient(b: CaffeBuilder, x: Tensor, y: Tensor) -> Tensor:
    """The quotient of whole numbers, rounded towards 0."""
    dividend, divisor = absolute(b, x), absolute(b, y)
    nearest = round_half_even(b, divide_closely(b, dividend, divisor))
    # The divisor is taken off both sides, since the product itself could be past 2^24.
    is_over = greater(b, multiply(b, subtract(b, nearest, 1), divisor), subtract(b, dividend, divisor))
    return multiply(b, subtract(b, nearest, is_over), sign(b, multiply(b, x, y)))
