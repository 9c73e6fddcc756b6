"""Functions that Caffe has no layer for. The approximations hold over all of float32, not only near 0."""

import math
from fractions import Fraction
from functools import cache

import numpy as np

from inspector.conversion.to_caffe.builder import CaffeBuilder
from inspector.conversion.to_caffe.forms.arithmetic import (
    absolute,
    add,
    affine,
    clip,
    divide,
    maximum,
    minimum,
    multiply,
    negate,
    polynomial,
    power,
    subtract,
)
from inspector.conversion.to_caffe.forms.division import halves
from inspector.conversion.to_caffe.forms.layout import concat, reshape
from inspector.conversion.to_caffe.forms.linear import dense
from inspector.conversion.to_caffe.forms.logic import above, blend, round_half_even, round_small, sign
from inspector.conversion.to_caffe.forms.reduction import total
from inspector.graph import Tensor

# Each is the P, highest power first, whose x * P(x^2) has the least relative error over the range in question.
_ATANH_OF_ERF = (
    1.4185174e-07,
    -5.66846654e-06,
    8.76372675e-05,
    -6.19784487e-4,
    -1.91831018e-4,
    0.102769056,
    1.12837927,
)
_ATAN_UP_TO_ONE = (
    -0.00469327559,
    0.0242524048,
    -0.0594864008,
    0.0991429382,
    -0.140194815,
    0.199697241,
    -0.333319908,
    0.999999901,
)
_SINE_OF_HALF_TURNS = (0.0775512431, -0.598237996, 2.55006915, -5.16770966, 3.14159264)

_PI = Fraction("3.14159265358979323846264338327950288419716939937510582097494")


def _odd(b: CaffeBuilder, x: Tensor, coefficients: tuple[float, ...]) -> Tensor:
    return multiply(b, x, polynomial(b, power(b, x, 2), coefficients))


def tanh(b: CaffeBuilder, x: Tensor) -> Tensor:
    return b.layer("TanH", [x])


def log(b: CaffeBuilder, x: Tensor) -> Tensor:
    return b.layer("Log", [x])


def exp(b: CaffeBuilder, x: Tensor) -> Tensor:
    def exp_layer() -> Tensor:
        return b.layer("Exp", [x])

    def ratio_of_sigmoids() -> Tensor:
        rising, falling = (b.layer("Sigmoid", [side]) for side in (x, negate(b, x)))
        b.emulate("exp(x) is sigmoid(x) / sigmoid(-x), which holds as far as the runtime's small sigmoids do.")
        return divide(b, rising, falling)

    return b.first(exp_layer, ratio_of_sigmoids)


def elu(b: CaffeBuilder, x: Tensor, alpha: float = 1) -> Tensor:
    def elu_layer() -> Tensor:
        return b.layer("ELU", [x], alpha=alpha)

    def by_tanh() -> Tensor:
        """With t the tanh of x / 2, exp(x) - 1 is 2t / (1 - t)."""
        t = tanh(b, affine(b, minimum(b, x, 0), 0.5))
        return add(b, maximum(b, x, 0), affine(b, multiply(b, t, power(b, t, -1, -1, 1)), 2 * alpha))

    return b.first(elu_layer, by_tanh)


def softsign(b: CaffeBuilder, x: Tensor) -> Tensor:
    return divide(b, x, add(b, absolute(b, x), 1))


def hard_sigmoid(b: CaffeBuilder, x: Tensor, alpha: float, beta: float, *, has_nan: bool = False) -> Tensor:
    return clip(b, affine(b, x, alpha, beta), 0, 1, has_nan=has_nan)


def erf(b: CaffeBuilder, x: Tensor) -> Tensor:
    """The polynomial only grows past the range that it was fitted on, so the result stays at 1 there."""
    b.emulate("erf is the tanh of a polynomial, within 3e-7 of its value for every input.")
    return tanh(b, _odd(b, x, _ATANH_OF_ERF))


def log1p(b: CaffeBuilder, x: Tensor) -> Tensor:
    """`log(1 + x)`, with what the addition rounded off put back."""
    near = clip(b, x, -0.5, 1)
    rounded = b.layer("ReLU", [add(b, near, 1)])  # The ReLU keeps a runtime from merging the two shifts.
    lost = subtract(b, near, add(b, rounded, -1))
    return add(b, log(b, add(b, x, 1)), divide(b, lost, rounded))


def atan(b: CaffeBuilder, x: Tensor) -> Tensor:
    b.emulate("atan is a polynomial of the smaller of |x| and 1/|x|, within 4e-7 of its value for every input.")
    size = absolute(b, x)
    angle = _odd(b, minimum(b, size, power(b, size, -1), nan=False), _ATAN_UP_TO_ONE)
    return multiply(b, blend(b, above(b, size, 1), subtract(b, math.pi / 2, angle), angle), sign(b, x))


def sine(b: CaffeBuilder, x: Tensor, quarter_turns: int = 0) -> Tensor:
    """`sin(x + quarter_turns * pi / 2)`."""
    b.emulate("It is a polynomial, after whole turns are taken out without rounding: within 5e-7 for every input.")
    coarse, fine = _turns(b, x)
    half_turns = affine(b, coarse, 2, quarter_turns / 2)
    whole = round_small(b, half_turns)
    rest = add(b, subtract(b, half_turns, whole), affine(b, fine, 2))
    pairs = affine(b, whole, 0.5)
    flips = affine(b, absolute(b, subtract(b, pairs, round_small(b, pairs))), -4, 1)
    return reshape(b, multiply(b, _odd(b, rest, _SINE_OF_HALF_TURNS), flips), x.dims)


def _turns(b: CaffeBuilder, x: Tensor) -> tuple[Tensor, Tensor]:
    """`x / (2 pi)` less some whole number, as a sum of a part that is exact and a small one.

    `x` and 1 / (2 pi) are cut into pieces of 12 bits. The product of two pieces is exact, and so is its fraction.
    """
    small = affine(b, reshape(b, x, [x.size, 1, 1]), 2.0**-32)
    products = dense(b, concat(b, halves(b, small), 1), _pieces_of_a_turn())
    fractions = subtract(b, products, round_half_even(b, products))
    coarse = round_small(b, fractions, 2.0**-16)
    return total(b, coarse, [1, 2]), total(b, subtract(b, fractions, coarse), [1, 2])


@cache
def _pieces_of_a_turn() -> Tensor:
    """2^32 / (2 pi) in pieces of 12 bits, down to the smallest normal floats."""
    bits = int(2**158 / (2 * _PI))
    pieces = [math.ldexp(bits >> shift & 0xFFF, shift - 126) for shift in range(144, -1, -12)]
    return Tensor.of(np.reshape(pieces, (-1, 1)), np.float32)


def log_sum_exp_parts(b: CaffeBuilder, x: Tensor, peak: Tensor, axes: list[int]) -> tuple[Tensor, Tensor]:
    """`x - peak`, and the log of the sum of its exponentials. With the peak taken out, none overflows."""
    lowered = add(b, x, negate(b, peak))
    return lowered, log(b, total(b, exp(b, lowered), axes))
