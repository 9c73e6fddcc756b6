"""Mathematical functions of one operand."""

import math

from inspector.conversion.to_caffe.builder import CaffeBuilder
from inspector.conversion.to_caffe.forms import functions, logic
from inspector.conversion.to_caffe.forms.arithmetic import (
    absolute,
    add,
    affine,
    clip,
    divide,
    maximum,
    multiply,
    power,
    subtract,
)
from inspector.conversion.to_caffe.rules.support import check_no_wrapping, rule, source_type
from inspector.graph import Node, Tensor

_LARGE = 2.0**20
"""Past this, asinh and acosh grow as the logarithm does, to the last bit."""


@rule("Abs")
def abs_(node: Node, b: CaffeBuilder) -> Tensor:
    """Caffe calls it AbsVal."""
    if source_type(b, node.outputs[0]).kind == "i":
        check_no_wrapping(b, node)  # In 8 bits, the size of -128 is -128.
    return absolute(b, *b.inputs(node))


@rule("Exp", "Log")
def exp_or_log(node: Node, b: CaffeBuilder) -> Tensor:
    """Caffe's layer of the same name has the base e by default."""
    return (functions.exp if node.op == "Exp" else functions.log)(b, *b.inputs(node))


@rule("Sqrt", "Reciprocal")
def root_or_reciprocal(node: Node, b: CaffeBuilder) -> Tensor:
    """A Power layer, with the exponent 0.5 for the root and -1 for the reciprocal."""
    (x,) = b.inputs(node)
    if node.op == "Sqrt" and b.ranges[node.inputs[0]].has_minus_infinity:
        b.explain("Power takes the root of minus infinity for infinity, and not NaN, so that is first raised to -1.")
        x = maximum(b, x, -1)
    return power(b, x, 0.5 if node.op == "Sqrt" else -1)


@rule("Round", "Floor", "Ceil")
def rounding(node: Node, b: CaffeBuilder) -> Tensor:
    """Adding 2^23 and taking it off again makes float32 itself round, halves to even. Floor and Ceil correct that."""
    form = {"Round": logic.round_half_even, "Floor": logic.floor, "Ceil": logic.ceil}[node.op]
    return form(b, *b.inputs(node))


@rule("Sign")
def sign(node: Node, b: CaffeBuilder) -> Tensor:
    """Scaled up enough, every float but 0 has a tanh of exactly 1 or -1."""
    return logic.sign(b, *b.inputs(node))


@rule("Erf")
def erf(node: Node, b: CaffeBuilder) -> Tensor:
    """Caffe has no error function."""
    return functions.erf(b, *b.inputs(node))


@rule("Expm1")
def expm1(node: Node, b: CaffeBuilder) -> Tensor:
    """exp(x) - 1 would lose a small x. It equals tanh(x / 2) * (exp(x) + 1), which does not."""
    (x,) = b.inputs(node)
    return multiply(b, functions.tanh(b, affine(b, x, 0.5)), add(b, functions.exp(b, x), 1))


@rule("Log1p")
def log1p(node: Node, b: CaffeBuilder) -> Tensor:
    """log(1 + x) would lose a small x, so what the addition rounds off is put back."""
    return functions.log1p(b, *b.inputs(node))


@rule("Sin", "Cos", "Tan")
def circular(node: Node, b: CaffeBuilder) -> Tensor:
    """Caffe has no trigonometry. The cosine is the sine a quarter turn on, and the tangent is their quotient."""
    (x,) = b.inputs(node)
    if node.op == "Tan":
        return divide(b, functions.sine(b, x), functions.sine(b, x, 1))
    return functions.sine(b, x, int(node.op == "Cos"))


@rule("Atan", "Asin", "Acos")
def inverse_circular(node: Node, b: CaffeBuilder) -> Tensor:
    """Caffe has no trigonometry. Asin and Acos are the Atan of a ratio of the triangle's sides."""
    (x,) = b.inputs(node)
    if node.op == "Atan":
        return functions.atan(b, x)
    below, above = power(b, x, 0.5, -1, 1), power(b, x, 0.5, 1, 1)
    if node.op == "Asin":
        return functions.atan(b, divide(b, x, multiply(b, below, above)))
    return affine(b, functions.atan(b, divide(b, below, above)), 2)


@rule("Cosh", "Sinh")
def hyperbolic(node: Node, b: CaffeBuilder) -> Tensor:
    """Cosh is the mean of two exponentials. Their difference would lose a small x, so Sinh is tanh times cosh."""
    (x,) = b.inputs(node)
    # The square of exp(x / 2) is halved before it can overflow.
    cosh = add(b, *(power(b, functions.exp(b, affine(b, x, half)), 2, math.sqrt(0.5)) for half in (0.5, -0.5)))
    return cosh if node.op == "Cosh" else multiply(b, functions.tanh(b, x), cosh)


@rule("Atanh")
def atanh(node: Node, b: CaffeBuilder) -> Tensor:
    """Half of log(1 + x) - log(1 - x)."""
    (x,) = b.inputs(node)
    return affine(b, subtract(b, functions.log1p(b, x), functions.log1p(b, affine(b, x, -1))), 0.5)


@rule("Asinh", "Acosh")
def inverse_hyperbolic(node: Node, b: CaffeBuilder) -> Tensor:
    """log(x + sqrt(x^2 ± 1)), arranged so that neither a small x is lost nor a large one overflows."""
    (x,) = b.inputs(node)
    size = absolute(b, x) if node.op == "Asinh" else x
    held = clip(b, size, -math.inf, _LARGE)
    if node.op == "Asinh":
        square = power(b, held, 2)
        excess = add(b, held, divide(b, square, add(b, power(b, square, 0.5, shift=1), 1)))
    else:
        excess = add(b, add(b, held, -1), multiply(b, power(b, held, 0.5, shift=-1), power(b, held, 0.5, shift=1)))
    beyond = functions.log(b, clip(b, affine(b, size, 1 / _LARGE), 1, math.inf))
    result = add(b, functions.log1p(b, excess), beyond)
    return multiply(b, result, logic.sign(b, x)) if node.op == "Asinh" else result
