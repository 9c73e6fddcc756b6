"""Activations, and the Softmax family."""

import math
from functools import reduce

import numpy as np

from inspector.conversion.registry import Results
from inspector.conversion.to_onnx.builder import OnnxBuilder
from inspector.conversion.to_onnx.from_onnx.lowering import lower, rule
from inspector.conversion.to_onnx.idioms import affine, transposed
from inspector.graph import Node, Tensor

_ERF = (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592)
"""Formula 7.1.26 of Abramowitz and Stegun, highest power first."""

_BROADCASTS = 8
"""The opset from which Max and Min do."""


def _with_series(b: OnnxBuilder, x: Tensor, far: Tensor, first: float, third: float, fifth: float) -> Tensor:
    """An odd function. `far` is only accurate to a fixed amount, so below 0.1 it fades into the power series."""
    near = b.op("Clip", [x], min=-0.125, max=0.125)
    square = b.op("Mul", [near, near])
    series = b.op("Mul", [near, affine(b, b.op("Mul", [square, affine(b, square, fifth, third)]), 1, first)])
    weight = b.op("Clip", [affine(b, square, 200, -1)], min=0, max=1)
    return b.op("Add", [b.op("Mul", [weight, far]), b.op("Mul", [affine(b, weight, -1, 1), series])])


@rule("Relu")
def relu(node: Node, b: OnnxBuilder) -> Results:
    """The larger of x and 0."""
    (x,) = b.inputs(node)

    def as_a_clip() -> Tensor:
        """It is a Clip with only a lower bound."""
        return b.op("Clip", [x], min=0)

    return lower(node, b, as_a_clip, lambda: b.op("Max", [x, 0]) if b.opset >= _BROADCASTS else None)


@rule("LeakyRelu", "PRelu")
def leaky_relu(node: Node, b: OnnxBuilder) -> Results:
    """x where it is positive, and a multiple of x elsewhere."""
    x, slope = b.inputs(node, 2)

    def as_the_other_op() -> Tensor | None:
        """LeakyRelu is PRelu with one slope."""
        if slope is None:
            return b.op("PRelu", [x, np.full([1] * (x.shape != ()), b.setting(node, "alpha"))])
        is_one = b.is_weight(slope) and slope.size == 1
        return b.op("LeakyRelu", [x], alpha=float(slope.read().item())) if is_one else None

    def from_two_relus() -> Tensor:
        """It is Relu(x) - slope * Relu(-x)."""
        factor = b.op("Neg", [slope]) if slope else -b.setting(node, "alpha")
        return b.op("Add", [b.op("Relu", [x]), b.op("Mul", [b.op("Relu", [b.op("Neg", [x])]), factor])])

    return lower(node, b, as_the_other_op, from_two_relus)


@rule("Celu")
def celu(node: Node, b: OnnxBuilder) -> Results:
    """alpha * Elu(x / alpha). ONNX's own definition gives a scalar an axis."""
    (x,), alpha = b.inputs(node), b.setting(node, "alpha")
    return lower(node, b, lambda: affine(b, b.op("Elu", [affine(b, x, 1 / alpha)]), alpha), defined=False)


@rule("Clip")
def clip(node: Node, b: OnnxBuilder) -> Results:
    """x, held between two bounds."""
    x, low, high = b.inputs(node, 3)
    low, high = (node.attrs.get(name, bound) for name, bound in (("min", low), ("max", high)))

    def from_max_and_min() -> Tensor | None:
        """It is a Max with the lower bound, and a Min with the upper one."""
        if b.opset < _BROADCASTS:
            return None
        raised = x if low is None else b.op("Max", [x, low])
        return raised if high is None else b.op("Min", [raised, high])

    def from_relus() -> Tensor | None:
        """It is max - Relu(max - min - Relu(x - min))."""
        bottom, top = b.setting(node, "min"), b.setting(node, "max")
        if bottom == 0 and high is None:
            return b.op("Relu", [x])
        if x.dtype.kind != "f" or low is None or high is None or not -16 <= bottom <= top <= 16:
            return None
        b.emulate("Values between the bounds are rounded as numbers of the bounds' size are.")
        above = b.op("Relu", [affine(b, x, 1, -bottom)])
        return affine(b, b.op("Relu", [affine(b, above, -1, top - bottom)]), -1, top)

    return lower(node, b, from_max_and_min, from_relus)


@rule("HardSigmoid")
def hard_sigmoid(node: Node, b: OnnxBuilder) -> Results:
    """alpha * x + beta, clipped to between 0 and 1."""
    (x,), attrs = b.inputs(node), b.attrs(node)
    return lower(node, b, lambda: b.op("Clip", [affine(b, x, attrs["alpha"], attrs["beta"])], min=0, max=1))


@rule("HardSwish")
def hard_swish(node: Node, b: OnnxBuilder) -> Results:
    """x times HardSigmoid(x)."""
    (x,) = b.inputs(node)
    return lower(node, b, lambda: b.op("Mul", [x, b.op("HardSigmoid", [x], alpha=1 / 6, beta=0.5)]))


@rule("Sigmoid")
def sigmoid(node: Node, b: OnnxBuilder) -> Results:
    """1 / (1 + exp(-x))."""
    (x,) = b.inputs(node)

    def from_tanh() -> Tensor:
        """It is (1 + tanh(x / 2)) / 2."""
        b.emulate("Results below 6e-8 round to 0.")
        return affine(b, b.op("Tanh", [affine(b, x, 0.5)]), 0.5, 0.5)

    return lower(node, b, lambda: b.op("Reciprocal", [affine(b, b.op("Exp", [b.op("Neg", [x])]), 1, 1)]), from_tanh)


@rule("Tanh")
def tanh(node: Node, b: OnnxBuilder) -> Results:
    """2 * sigmoid(2 * x) - 1."""
    (x,) = b.inputs(node)

    def from_sigmoid() -> Tensor:
        b.emulate("It is accurate to 4e-7, and a power series serves near 0.")
        return _with_series(b, x, affine(b, b.op("Sigmoid", [affine(b, x, 2)]), 2, -1), 1, -1 / 3, 2 / 15)

    return lower(node, b, from_sigmoid)


@rule("Softplus")
def soft_plus(node: Node, b: OnnxBuilder) -> Results:
    """Relu(x) + log(1 + exp(-|x|)). ONNX's own definition overflows from about 89."""
    (x,) = b.inputs(node)

    def without_overflow() -> Tensor:
        small = b.op("Exp", [b.op("Neg", [b.op("Abs", [x])])])
        return b.op("Add", [b.op("Relu", [x]), b.op("Log", [affine(b, small, 1, 1)])])

    return lower(node, b, without_overflow, defined=False)


@rule("Gelu")
def gelu(node: Node, b: OnnxBuilder) -> Results:
    """x times the normal distribution function of x, from Erf or, where the op asks for it, from Tanh."""
    (x,) = b.inputs(node)

    def decomposed() -> Tensor:
        if b.setting(node, "approximate") == "tanh":
            root = math.sqrt(2 / math.pi)
            curve = b.op("Tanh", [b.op("Mul", [x, affine(b, b.op("Mul", [x, x]), 0.044715 * root, root)])])
        else:
            curve = b.op("Erf", [b.op("Div", [x, math.sqrt(2)])])
        return b.op("Mul", [b.op("Mul", [x, affine(b, curve, 1, 1)]), 0.5])

    return lower(node, b, decomposed)


@rule("Erf")
def erf(node: Node, b: OnnxBuilder) -> Results:
    """A polynomial and an exponential stand for the error function."""
    (x,) = b.inputs(node)

    def approximated() -> Tensor | None:
        if x.dtype not in (np.float32, np.float16):
            return None
        b.emulate("It is accurate to 6e-7.")
        t = b.op("Reciprocal", [affine(b, b.op("Abs", [x]), 0.3275911, 1)])
        terms = reduce(lambda total, c: b.op("Mul", [affine(b, total, 1, c), t]), _ERF[1:], affine(b, t, _ERF[0]))
        tail = b.op("Mul", [terms, b.op("Exp", [b.op("Neg", [b.op("Mul", [x, x])])])])
        sign = b.op("Clip", [affine(b, x, 1e4)], min=-1, max=1)
        slope = 2 / math.sqrt(math.pi)
        return _with_series(b, x, b.op("Mul", [sign, affine(b, tail, -1, 1)]), slope, -slope / 3, slope / 10)

    return lower(node, b, approximated)


@rule("Softmax", "LogSoftmax", "Hardmax")
def softmax(node: Node, b: OnnxBuilder) -> Results:
    """Before opset 13 these ops take their axis and all later ones together, and from then on the axis alone."""
    (x,) = b.inputs(node)
    is_flattening = b.source.native.schema(node).since_version < 13

    def on_the_last_axis() -> Tensor:
        """The opsets agree on the last axis, so the axis is moved there."""
        axis, last = b.axis(x, b.setting(node, "axis")), b.rank(x) - 1
        if is_flattening:
            rows = b.op(node.op, [b.op("Flatten", [x], axis=axis)], axis=1, main=True)
            return b.reshape(rows, x.dims) if x.is_fixed else b.op("Reshape", [rows, b.op("Shape", [x])])
        swap = [last if at == axis else axis if at == last else at for at in range(last + 1)]
        return transposed(b, b.op(node.op, [transposed(b, x, swap)], axis=last, main=True), swap)

    def from_exponentials() -> Tensor | None:
        """It is decomposed, with the largest value subtracted first so that nothing overflows."""
        if node.op == "Hardmax":
            return None
        axis = b.axis(x, b.setting(node, "axis"))
        axes = list(range(axis, b.rank(x) if is_flattening else axis + 1))
        shifted = b.op("Sub", [x, b.op("ReduceMax", [x], axes=axes)])
        total = b.op("ReduceSum", [powers := b.op("Exp", [shifted])], axes=axes)
        return b.op("Div", [powers, total]) if node.op == "Softmax" else b.op("Sub", [shifted, b.op("Log", [total])])

    return lower(node, b, on_the_last_axis, from_exponentials)
