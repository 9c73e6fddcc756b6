"""Activation functions."""

import math

from inspector.conversion.registry import Refusal
from inspector.conversion.to_caffe.builder import CaffeBuilder
from inspector.conversion.to_caffe.floats import FLOAT_MAX
from inspector.conversion.to_caffe.forms import functions
from inspector.conversion.to_caffe.forms.arithmetic import (
    add,
    affine,
    at_least,
    clip,
    maximum,
    minimum,
    multiply,
    negate,
    power,
    scalar,
    subtract,
)
from inspector.conversion.to_caffe.forms.layout import around, expand, on_axis, reshape, with_rank
from inspector.conversion.to_caffe.forms.logic import above, equal, positions, truncate
from inspector.conversion.to_caffe.forms.reduction import largest, softmax, top_indices
from inspector.conversion.to_caffe.rules.support import axis_of, is_float, other_operand, rule, unsupported
from inspector.graph import Node, Tensor


@rule("Relu")
def relu(node: Node, b: CaffeBuilder) -> Tensor:
    """Caffe's ReLU is the same function."""
    if b.ranges[node.inputs[0]].has_minus_infinity:
        b.explain("Its input can hold minus infinity, which Caffe's ReLU turns into NaN. So it is the maximum with 0.")
        return maximum(b, b.value(node.inputs[0]), 0)
    return b.layer("ReLU", b.inputs(node))


@rule("LeakyRelu")
def leaky_relu(node: Node, b: CaffeBuilder) -> Tensor:
    """Caffe has no layer of this name: it is a ReLU with a negative_slope."""
    return b.layer("ReLU", b.inputs(node), negative_slope=b.attrs(node)["alpha"])


@rule("PRelu")
def prelu(node: Node, b: CaffeBuilder) -> Tensor:
    """Caffe's slopes follow axis 1, while ONNX lines them up with the last axis. Other slopes are multiplied out."""
    x, slope = b.inputs(node)
    if (value := scalar(slope)) is not None:
        return b.layer("ReLU", [x], negative_slope=value)

    def prelu_layer() -> Tensor:
        dims = with_rank(slope.dims, len(x.dims))
        if not 2 <= len(dims) <= 4 or dims[1] != slope.size:
            raise Refusal("PReLU has one slope for each channel, on two to four axes.")
        return b.layer("PReLU", [x], [reshape(b, slope, [slope.size])])

    def both_halves() -> Tensor:
        return add(b, maximum(b, x, 0), multiply(b, minimum(b, x, 0), slope))

    return b.first(prelu_layer, both_halves)


@rule("Sigmoid")
def sigmoid(node: Node, b: CaffeBuilder) -> Tensor:
    """Caffe's Sigmoid is the same function."""
    (x,) = b.inputs(node)
    follower = b.follower(node, "Mul", "Log")
    if follower and follower.op == "Log" and b.has("BNLL"):
        b.fuse(follower)
        b.explain("Caffe's Sigmoid rounds to 0 far below 0, so with the Log after it, it becomes -softplus(-x).")
        return negate(b, b.layer("BNLL", [negate(b, x)]))
    if follower and b.has("Swish") and other_operand(b, follower, node) is b.source.tensors[node.inputs[0]]:
        b.fuse(follower)
        b.explain("x times its own sigmoid is one Swish layer.")
        return b.layer("Swish", [x])
    return b.layer("Sigmoid", [x])


@rule("Swish")
def swish(node: Node, b: CaffeBuilder) -> Tensor:
    """x times the sigmoid of alpha * x. The Swish layer came after Caffe 1.0."""
    (x,), alpha = b.inputs(node), b.attrs(node)["alpha"]

    def swish_layer() -> Tensor:
        return b.layer("Swish", [x], **({} if alpha == 1 else {"beta": alpha}))

    def gated() -> Tensor:
        return multiply(b, x, b.layer("Sigmoid", [affine(b, x, alpha)]))

    return b.first(swish_layer, gated)


@rule("Tanh")
def tanh(node: Node, b: CaffeBuilder) -> Tensor:
    """Caffe's TanH is the same function."""
    return b.layer("TanH", b.inputs(node))


@rule("Softplus")
def softplus(node: Node, b: CaffeBuilder) -> Tensor:
    """Caffe calls it BNLL, the binomial normal log likelihood."""
    return b.layer("BNLL", b.inputs(node))


@rule("Softsign")
def softsign(node: Node, b: CaffeBuilder) -> Tensor:
    """x / (1 + |x|), decomposed."""
    return functions.softsign(b, *b.inputs(node))


@rule("Mish")
def mish(node: Node, b: CaffeBuilder) -> Tensor:
    """x times the tanh of its softplus, which Caffe calls BNLL."""
    (x,) = b.inputs(node)
    return b.layer("Mish", [x]) if b.has("Mish") else multiply(b, x, functions.tanh(b, b.layer("BNLL", [x])))


@rule("Elu", "Selu", "Celu")
def elu(node: Node, b: CaffeBuilder) -> Tensor:
    """Caffe has ELU. Selu is a multiple of it, and Celu is it on a stretched axis."""
    (x,), attrs = b.inputs(node), b.attrs(node)
    alpha = attrs["alpha"]
    if node.op != "Celu":
        return affine(b, functions.elu(b, x, alpha), attrs.get("gamma", 1))
    if alpha <= 0:
        raise unsupported("alpha", alpha, "and runtimes differ unless that is positive", "Use a positive alpha.")
    return affine(b, functions.elu(b, affine(b, x, 1 / alpha)), alpha)


@rule("Gelu")
def gelu(node: Node, b: CaffeBuilder) -> Tensor:
    """x times the normal distribution function of x, by erf or by the tanh formula that the op asks for."""
    (x,) = b.inputs(node)
    if b.attrs(node)["approximate"] == "tanh":
        root = math.sqrt(2 / math.pi)
        curve = functions.tanh(b, multiply(b, x, affine(b, power(b, x, 2), 0.044715 * root, root)))
    else:
        curve = functions.erf(b, affine(b, x, math.sqrt(0.5)))
    return multiply(b, x, affine(b, curve, 0.5, 0.5))


@rule("Clip")
def clip_(node: Node, b: CaffeBuilder) -> Tensor:
    """Caffe 1.0 has no Clip, so there each bound is an Eltwise MAX. Unlike a pair of ReLUs, that rounds nothing."""
    x, low, high = b.inputs(node, 3)
    held = b.ranges[node.inputs[0]]
    # A bound that is left out is the end of the finite floats, which only an infinity passes.
    end = math.inf if b.target.float16 else FLOAT_MAX
    ends = -end if held.has_minus_infinity else -math.inf, end if held.has_plus_infinity else math.inf
    bounds = [node.attrs.get("min", ends[0]), node.attrs.get("max", ends[1])]
    if all(bound is None or bound.is_constant for bound in (low, high)):
        lowest, highest = (float(t.read().item()) if t else v for t, v in zip((low, high), bounds, strict=True))
        return clip(b, x, lowest, highest, has_nan=held.nan)
    x = maximum(b, low, x) if low else clip(b, x, ends[0], math.inf, has_nan=held.nan)
    return minimum(b, high, x) if high else clip(b, x, -math.inf, ends[1], has_nan=True)


@rule("HardSigmoid")
def hard_sigmoid(node: Node, b: CaffeBuilder) -> Tensor:
    """alpha * x + beta, held between 0 and 1. PPL's HSigmoid is never used, as its slope is not known."""
    (x,), attrs = b.inputs(node), b.attrs(node)
    return functions.hard_sigmoid(b, x, attrs["alpha"], attrs["beta"], has_nan=b.ranges[node.inputs[0]].nan)


@rule("HardSwish")
def hard_swish(node: Node, b: CaffeBuilder) -> Tensor:
    """x times x / 6 + 0.5, with the latter held between 0 and 1."""
    (x,) = b.inputs(node)

    def hswish_layer() -> Tensor:
        return b.layer("HSwish", [x])

    def gated() -> Tensor:
        return multiply(b, x, functions.hard_sigmoid(b, x, 1 / 6, 0.5))

    return b.first(hswish_layer, gated)


def _only_above(b: CaffeBuilder, x: Tensor, threshold: float, shift: float = 0) -> Tensor:
    """`x + shift` above the threshold, and 0 elsewhere. The maximum first makes the rest finite, NaN included."""
    return multiply(b, add(b, at_least(b, x, threshold), shift), above(b, x, threshold))


@rule("ThresholdedRelu")
def thresholded_relu(node: Node, b: CaffeBuilder) -> Tensor:
    """Threshold gives 1 or 0, which multiplies x. What is dropped is first made finite, as infinity times 0 is NaN."""
    return _only_above(b, b.value(node.inputs[0]), b.attrs(node)["alpha"])


@rule("Shrink")
def shrink(node: Node, b: CaffeBuilder) -> Tensor:
    """What is above lambd less the bias, and the same for -x, taken from it."""
    (x,), attrs = b.inputs(node), b.attrs(node)
    if attrs["lambd"] < 0:
        raise unsupported("lambd", attrs["lambd"], "so the two sides overlap", "Use a lambd that is not negative.")
    y = subtract(b, *(_only_above(b, side, attrs["lambd"], -attrs["bias"]) for side in (x, negate(b, x))))
    return y if is_float(b, node.outputs[0]) else truncate(b, y)


@rule("Softmax", "LogSoftmax", "Hardmax")
def softmax_(node: Node, b: CaffeBuilder) -> Tensor:
    """Caffe's Softmax works along one axis. Before opset 13, ONNX's takes that axis and all later ones together."""
    (x,) = b.inputs(node)
    axis = axis_of(x, b.attrs(node)["axis"])
    is_flattened = b.opset < 13 and math.prod(x.dims[axis + 1 :]) > 1
    view, axis = (reshape(b, x, around(x.dims, axis, len(x.dims))[:2]), 1) if is_flattened else (x, axis)
    if node.op == "Softmax":
        y = softmax(b, view, axis)
    elif node.op == "LogSoftmax":
        b.explain("The Log of a Softmax would be minus infinity for small scores, so it is x - max - log(sum(exp)).")
        y = subtract(b, *functions.log_sum_exp_parts(b, view, largest(b, view, [axis]), [axis]))
    else:
        b.explain("It is 1 where the position along the axis equals the ArgMax.")
        places = positions(b, on_axis(view.dims[axis], axis, len(view.dims)))
        y = expand(b, equal(b, top_indices(b, view, axis), places, nan=False), view.dims)
    return reshape(b, y, x.dims)
