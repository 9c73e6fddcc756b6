"""Rules for the layers that work on each element alone."""

import numpy as np

from inspector.conversion.registry import builtin
from inspector.conversion.to_onnx.builder import OnnxBuilder
from inspector.conversion.to_onnx.idioms import affine, aligned, as_floats, filled, labelled, softplus
from inspector.graph import Node, Tensor

SAME_FUNCTION = {"Sigmoid": "Sigmoid", "TanH": "Tanh", "AbsVal": "Abs"}


@builtin(*SAME_FUNCTION, to="onnx")
def same_function(node: Node, b: OnnxBuilder) -> Tensor:
    """ONNX has the very same function, at most under another name."""
    return b.op(SAME_FUNCTION[node.op], b.inputs(node))


@builtin("ReLU", to="onnx")
def relu(node: Node, b: OnnxBuilder) -> Tensor:
    """Caffe's ReLU is two ONNX ops in one: Relu, or LeakyRelu when it has a negative_slope."""
    slope = node.native.negative_slope
    return b.op("LeakyRelu", b.inputs(node), alpha=slope) if slope else b.op("Relu", b.inputs(node))


@builtin("PReLU", to="onnx")
def prelu(node: Node, b: OnnxBuilder) -> Tensor:
    """Caffe's slopes follow the channels, while ONNX lines them up with the last axis, so they get axes of size 1."""
    (x,), (slope,) = b.inputs(node), b.weights(node)
    slopes = b.reshape(slope, [1]) if node.native.channel_shared else aligned(b, slope, x)
    return b.op("PRelu", [x, labelled(slopes, "slopes")])


@builtin("ELU", to="onnx")
def elu(node: Node, b: OnnxBuilder) -> Tensor:
    """ONNX's Elu is the same function. NVCaffe's factor on the result, lambda, is a Mul after it."""
    return affine(b, b.op("Elu", b.inputs(node), alpha=node.native.alpha, main=True), node.native.lambda_)


@builtin("BNLL", to="onnx")
def bnll(node: Node, b: OnnxBuilder) -> Tensor:
    """BNLL is Softplus. It is written as Caffe computes it, max(x, 0) + softplus(-|x|), which no runtime overflows."""
    return softplus(b, b.value(node.inputs[0]))


@builtin("Threshold", to="onnx")
def threshold(node: Node, b: OnnxBuilder) -> Tensor:
    """A comparison in ONNX gives booleans, and a Cast turns them into Caffe's 0 and 1."""
    return as_floats(b, b.op("Greater", [*b.inputs(node), node.native.threshold], main=True))


@builtin("Power", to="onnx")
def power(node: Node, b: OnnxBuilder) -> Tensor:
    """Caffe's Power is (shift + scale * x) ^ power. Each of the three steps is an op, unless it does nothing."""
    layer, (x,) = node.native, b.inputs(node)
    if layer.power == 0 or layer.scale == 0:
        b.explain("With a power or a scale of 0 the result is one number everywhere, whatever the input holds.")
        with np.errstate(all="ignore"):
            return filled(b, b.dims(x), np.float32(layer.shift) ** layer.power)
    inner = affine(b, x, layer.scale, layer.shift)
    return inner if layer.power == 1 else b.op("Pow", [inner, layer.power])


@builtin("Exp", to="onnx")
def exp(node: Node, b: OnnxBuilder) -> Tensor:
    """Caffe's Exp is base ^ (shift + scale * x). ONNX's base is e, so scale and shift are multiplied by ln(base)."""
    layer, (x,) = node.native, b.inputs(node)
    return b.op("Exp", [affine(b, x, layer.scale * layer.log_base, layer.shift * layer.log_base)])


@builtin("Log", to="onnx")
def log(node: Node, b: OnnxBuilder) -> Tensor:
    """Caffe takes the logarithm of shift + scale * x to any base. ONNX's base is e, so ln(base) divides the result."""
    layer, (x,) = node.native, b.inputs(node)
    return affine(b, b.op("Log", [affine(b, x, layer.scale, layer.shift)], main=True), 1 / layer.log_base)


@builtin("Dropout", to="onnx")
def dropout(node: Node, b: OnnxBuilder) -> Tensor:
    """Outside training, Dropout passes its input on, so it needs no op."""
    if node.native.factor != 1:
        b.explain("With `scale_train: false`, Dropout does its scaling at test time: by 1 - dropout_ratio.")
    return affine(b, b.value(node.inputs[0]), node.native.factor)


@builtin("Swish", to="onnx")
def swish(node: Node, b: OnnxBuilder) -> Tensor:
    """x * sigmoid(beta * x), decomposed, which every opset and runtime takes."""
    (x,) = b.inputs(node)
    return b.op("Mul", [x, b.op("Sigmoid", [affine(b, x, node.native.beta)])])


@builtin("Clip", to="onnx")
def clip(node: Node, b: OnnxBuilder) -> Tensor:
    """ONNX's Clip takes its bounds as inputs. Should they cross, Caffe's lower bound wins, and ONNX's upper."""
    low, high = node.native.min, node.native.max
    return b.op("Clip", b.inputs(node), min=low, max=max(low, high))


@builtin("ReLU6", to="onnx")
def relu6(node: Node, b: OnnxBuilder) -> Tensor:
    """ONNX has no ReLU6: it is a Clip to 0 and 6, or with a negative_slope a LeakyRelu held below 6."""
    if slope := node.native.negative_slope:
        return b.op("Min", [b.op("LeakyRelu", b.inputs(node), alpha=slope), 6.0])
    return b.op("Clip", b.inputs(node), min=0.0, max=6.0)


@builtin("Mish", to="onnx")
def mish(node: Node, b: OnnxBuilder) -> Tensor:
    """ONNX has Mish from opset 18. Before that it is decomposed into x * tanh(softplus(x))."""
    (x,) = b.inputs(node)

    def one_op() -> Tensor:
        return b.op("Mish", [x])

    return b.first(one_op, lambda: b.op("Mul", [x, b.op("Tanh", [b.op("Softplus", [x])])]))


@builtin("HSwish", to="onnx")
def hard_swish(node: Node, b: OnnxBuilder) -> Tensor:
    """ONNX has HardSwish from opset 14. Before that it is x times a HardSigmoid of slope 1/6."""
    (x,) = b.inputs(node)

    def one_op() -> Tensor:
        return b.op("HardSwish", [x])

    return b.first(one_op, lambda: b.op("Mul", [x, b.op("HardSigmoid", [x], alpha=1 / 6, beta=0.5)]))


@builtin("HSigmoid", to="onnx")
def hard_sigmoid(node: Node, b: OnnxBuilder) -> Tensor:
    """ONNX's HardSigmoid, with the slope that PPQ runs this layer with."""
    return b.op("HardSigmoid", b.inputs(node), alpha=node.native.slope, beta=0.5)
