"""Arithmetic on two or more operands, with broadcasting."""

import math
from contextlib import suppress
from functools import partial, reduce

import numpy as np

from inspector.base.errors import InputError
from inspector.conversion.registry import Refusal
from inspector.conversion.to_caffe.builder import CaffeBuilder
from inspector.conversion.to_caffe.floats import FLOAT_MAX, READ_AT_ONCE
from inspector.conversion.to_caffe.forms import arithmetic, division, functions, logic
from inspector.conversion.to_caffe.forms.arithmetic import absolute, add, affine, multiply, power, scalar, subtract
from inspector.conversion.to_caffe.forms.layout import broadcast_dims, reshape
from inspector.conversion.to_caffe.rules.support import check_no_wrapping, is_float, last_bit_counts, rule, source_type
from inspector.graph import Node, Tensor


def _operands(node: Node, b: CaffeBuilder) -> list[Tensor]:
    """The operands of an op that can overflow."""
    check_no_wrapping(b, node)
    return b.inputs(node)


@rule("Add")
def add_(node: Node, b: CaffeBuilder) -> Tensor:
    """Eltwise adds blobs of one shape, Bias a smaller one, and Power a number. Other shapes are repeated to fit."""
    return add(b, *_operands(node, b))


@rule("Sub")
def sub(node: Node, b: CaffeBuilder) -> Tensor:
    """Caffe has no subtraction: it is a sum in which the second operand counts -1 times."""
    return subtract(b, *_operands(node, b))


@rule("Mul")
def mul(node: Node, b: CaffeBuilder) -> Tensor:
    """Eltwise multiplies blobs of one shape, Scale by a smaller one, and Power by a number."""
    x, y = operands = _operands(node, b)
    is_scaled = min(x.size, y.size) < b.output(node).size or x.is_constant or y.is_constant
    return multiply(b, *operands, keep_nan=is_scaled and _zero_meets_infinity(b, node))


def _zero_meets_infinity(b: CaffeBuilder, node: Node) -> bool:
    """Whether the operand that would be a Scale layer's factor can be 0 where the other is not finite."""
    tensors = [b.source.tensors[name] for name in node.inputs]
    factor, other = sorted(tensors, key=lambda x: (not x.is_constant, x.size))
    if scalar(factor) is not None or b.ranges[other.name].is_finite or not b.ranges[factor.name].has_zero:
        return False
    with suppress(InputError):  # A weight that the model came without may hold zeros.
        if factor.is_constant and factor.size <= READ_AT_ONCE and factor.read().all():
            return False
    b.explain("A Scale layer takes 0 times infinity or NaN for 0, so the factor is repeated for an Eltwise.")
    return True


@rule("Neg")
def neg(node: Node, b: CaffeBuilder) -> Tensor:
    """A Power layer with a scale of -1."""
    return affine(b, _operands(node, b)[0], -1)


@rule("Div")
def div(node: Node, b: CaffeBuilder) -> Tensor:
    """Stock Caffe has no division, so it multiplies by the divisor to the power -1."""
    x, y = b.inputs(node)
    if not is_float(b, node.outputs[0]):
        b.explain("Integers are divided as floats, and the quotient is rounded towards 0.")
        return division.whole_quotient(b, x, y)
    if last_bit_counts(b, node):
        return division.divide_exactly(b, x, y)
    dividend, divisor = (b.ranges[name] for name in node.inputs)
    return arithmetic.divide(b, x, y, keep_nan=divisor.infinite and not dividend.is_finite)


@rule("Mod")
def mod(node: Node, b: CaffeBuilder) -> Tensor:
    """The dividend less a whole multiple of the divisor. With fmod 0 the result takes the divisor's sign."""
    x, y = b.inputs(node)
    if is_float(b, node.outputs[0]):
        raise Refusal(
            f"Its type is {source_type(b, node.outputs[0])}, and a remainder made from a rounded quotient is wrong "
            "near every multiple of the divisor.",
            "Write it as x - Floor(x / y) * y if that is close enough.",
        )
    rest = subtract(b, x, multiply(b, division.whole_quotient(b, x, y), y))
    if b.attrs(node)["fmod"]:
        return rest
    return add(b, rest, multiply(b, logic.greater(b, 0, multiply(b, rest, y)), y))


@rule("Sum", "Mean")
def sum_(node: Node, b: CaffeBuilder) -> Tensor:
    """One Eltwise adds any number of blobs of one shape. Others are added two at a time."""
    terms = b.inputs(node)
    if len(terms) > 1 and all(term.dims == terms[0].dims and not term.is_constant for term in terms):
        result = arithmetic.weighted_sum(b, terms, [1] * len(terms))
    else:
        result = reduce(partial(add, b), terms)
    if node.op == "Mean" and last_bit_counts(b, node):
        return division.divide_exactly(b, result, arithmetic.tensor(len(terms)))
    return affine(b, result, 1 / len(terms) if node.op == "Mean" else 1)


@rule("Max", "Min")
def extreme(node: Node, b: CaffeBuilder) -> Tensor:
    """Eltwise MAX drops a NaN in its first bottom, so it is taken both ways round. Min is the Max of the negatives."""
    form = arithmetic.maximum if node.op == "Max" else arithmetic.minimum
    return reduce(partial(form, b, nan=is_float(b, node.outputs[0])), b.inputs(node))


@rule("Pow")
def pow_(node: Node, b: CaffeBuilder) -> Tensor:
    """The Power layer takes one fixed exponent, and Exp one fixed base. Anything else goes through a logarithm."""
    x, y = _operands(node, b)
    exponent, base = scalar(y), scalar(x)
    if not is_float(b, node.outputs[0]) and not (exponent is not None and exponent >= 0 and exponent.is_integer()):
        raise Refusal(
            f"Its base is {source_type(b, node.inputs[0])} and its exponent is not one fixed whole number, so the "
            "result would need exact rounding.",
            "Cast the base to float first.",
        )
    if exponent is not None:
        return reshape(b, power(b, x, exponent), broadcast_dims(x, y))
    if jump := b.jump_after(node.outputs[0]):
        raise Refusal(
            f"Its last bit counts for {jump.name!r} ({jump.op}), and with a computed exponent Caffe can only come "
            "close: 2 to the power 3 need not be 8.",
            "Use a fixed exponent, or Gather from a table of the powers.",
        )
    if base is not None and 0 < base < math.inf and base != 1:
        return reshape(b, functions.exp(b, affine(b, y, math.log(base))), broadcast_dims(x, y))
    return _any_power(b, x, y)


def _any_power(b: CaffeBuilder, x: Tensor, y: Tensor) -> Tensor:
    b.emulate("It is exp(y * log|x|) with the sign put back, within 1e-7 times that product of its value.")
    size = absolute(b, x)
    logarithm = size.derive(np.log) if x.is_constant and size.read().all() else functions.log(b, size)
    # There the product can be 0 times infinity.
    is_one = arithmetic.maximum(b, logic.equal(b, y, 0), logic.equal(b, size, 1), nan=False)
    magnitude = functions.exp(b, logic.select(b, is_one, 0, multiply(b, y, logarithm)))
    half = affine(b, arithmetic.clip(b, y, -(2.0**24), 2.0**24), 0.5)
    fraction = absolute(b, subtract(b, half, logic.round_half_even(b, half)))
    is_odd, is_negative = logic.equal(b, fraction, 0.5), logic.greater(b, 0, x)
    is_broken = logic.logical_not(b, add(b, logic.equal(b, fraction, 0), is_odd))
    # The root of -1 supplies the NaN of a finite negative base under a fractional exponent.
    has_no_roots = subtract(b, is_negative, logic.greater(b, -FLOAT_MAX, x))
    validity = power(b, multiply(b, has_no_roots, is_broken), 0.5, -2, 1)
    return multiply(b, multiply(b, magnitude, validity), affine(b, multiply(b, is_negative, is_odd), -2, 1))
