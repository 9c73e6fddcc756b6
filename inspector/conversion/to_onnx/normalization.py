"""Rules for the layers that normalise."""

from collections.abc import Sequence

import numpy as np

from inspector.conversion.registry import Refusal, builtin
from inspector.conversion.to_onnx.builder import OnnxBuilder
from inspector.conversion.to_onnx.idioms import affine, aligned, labelled, softmax_along, uniform
from inspector.conversion.to_onnx.sizes import Extent
from inspector.formats.caffe.layers import dense
from inspector.formats.caffe.layers.arithmetic import Scale
from inspector.formats.caffe.layers.normalization import NVBatchNorm, PPLNormalize, SegNetBN
from inspector.graph import Node, Tensor


@builtin("BatchNorm", to="onnx")
def batch_norm(node: Node, b: OnnxBuilder) -> Tensor:
    """Caffe stores the mean and variance as sums, to be divided by a third blob. That is done once, here."""
    layer, (x,) = node.native, b.inputs(node)
    mean, variance, factor, *gain_and_shift = b.weights(node)
    if isinstance(layer, NVBatchNorm):
        b.explain("NVCaffe's BatchNorm holds its mean and variance ready to use, as BatchNormalization wants them.")
        epsilon = layer.epsilon
    else:
        epsilon, mean, variance = layer.eps, _divided(mean, factor), _divided(variance, factor)
    if not layer.uses_stored:
        return _scaled(b, _standardized_by_batch(b, x, epsilon), gain_and_shift)
    if not gain_and_shift and (scale := _scale_after(node, b)):
        b.fuse(scale)
        b.explain(
            "Caffe normalizes in one layer and applies the gain and shift in a Scale after it; BatchNormalization does "
            "both. Caffe's stored mean and variance are sums, so they are divided by the layer's third blob."
        )
        gain_and_shift = b.weights(scale)
    return _batch_normalization(b, x, gain_and_shift, mean, variance, epsilon)


def _divided(sums: Tensor, factor: Tensor) -> Tensor:
    def divide(values: np.ndarray) -> np.ndarray:
        divisor = factor.read().flat[0]
        return values / divisor if divisor else np.zeros_like(values)

    return sums.derive(divide)


def _scale_after(node: Node, b: OnnxBuilder) -> Node | None:
    """The Scale that alone reads this layer, if it has one learned factor for each channel."""
    scale, x = b.follower(node, "Scale"), b.output(node)
    if scale is None or not isinstance(scale.native, Scale) or len(scale.inputs) != 1 or x.shape is None:
        return None
    return scale if b.axis(x, scale.native.axis) == 1 and b.rank(b.weights(scale)[0]) == 1 else None


def _gain_and_shift(b: OnnxBuilder, given: Sequence[Tensor], channels: Extent) -> list[Tensor]:
    """One value for each channel: those given, and for the others a gain of 1 and a shift of 0."""
    vectors = [b.reshape(blob, [-1]) for blob in given]
    vectors += [uniform(b, [channels], value) for value in (1.0, 0.0)[len(given) :]]
    return [labelled(vectors[0], "gain"), labelled(vectors[1], "shift")]


def _batch_normalization(
    b: OnnxBuilder, x: Tensor, gain_and_shift: Sequence[Tensor], mean: Tensor, variance: Tensor, epsilon: float
) -> Tensor:
    mean, variance = labelled(b.reshape(mean, [-1]), "running_mean"), labelled(b.reshape(variance, [-1]), "running_var")
    operands = [x, *_gain_and_shift(b, gain_and_shift, mean.size), mean, variance]
    return b.op("BatchNormalization", operands, epsilon=epsilon)


def _centred(b: OnnxBuilder, x: Tensor, axes: Sequence[int]) -> Tensor:
    return b.op("Sub", [x, b.op("ReduceMean", [x], axes=axes)])


def _mean_square(b: OnnxBuilder, x: Tensor, axes: Sequence[int]) -> Tensor:
    return b.op("ReduceMean", [b.op("Mul", [x, x])], axes=axes)


def _standardized_by_batch(b: OnnxBuilder, x: Tensor, epsilon: float) -> Tensor:
    b.explain("It uses the batch's own mean and variance, which BatchNormalization does only in training.")
    axes = [0, *range(2, b.rank(x))]
    centred = _centred(b, x, axes)
    return b.op("Div", [centred, b.op("Sqrt", [affine(b, _mean_square(b, centred, axes), 1, epsilon)])])


def _scaled(b: OnnxBuilder, x: Tensor, gain_and_shift: Sequence[Tensor]) -> Tensor:
    for op, label, blob in zip(("Mul", "Add"), ("gain", "shift"), gain_and_shift, strict=False):
        x = b.op(op, [x, labelled(aligned(b, b.reshape(blob, [-1]), x), label)])
    return x


@builtin("BN", to="onnx")
def bn(node: Node, b: OnnxBuilder) -> Tensor:
    """This fork's BN holds gain, shift, mean and variance in one layer, just as BatchNormalization does."""
    layer, (x,), blobs = node.native, b.inputs(node), b.weights(node)
    if not isinstance(layer, SegNetBN):
        return _batch_normalization(b, x, blobs[:2], blobs[2], blobs[3], layer.epsilon)
    b.explain("SegNet's BN stores no statistics, only a gain and a shift for each channel: a Mul and an Add.")
    return _scaled(b, _standardized_by_batch(b, x, layer.epsilon) if layer.bn_mode == "LEARN" else x, blobs)


@builtin("DenseBlock", to="onnx")
def dense_block(node: Node, b: OnnxBuilder) -> Tensor:
    """Each transition is BatchNormalization, Relu, Conv and Concat. The filters are mirrored, as in the layer."""
    layer, (x,), blobs = node.native, b.inputs(node), b.weights(node)
    for transition in range(layer.numTransition):
        y = x
        for scale, shift, mean, variance, weight in layer.stages(blobs, transition):
            statistics = _divided(mean, blobs[-1]), _divided(variance, blobs[-1])
            y = b.op("Relu", [_batch_normalization(b, y, [scale, shift], *statistics, dense.EPSILON)])
            side = weight.dims[-1]
            mirrored = weight.derive(lambda values: values[..., ::-1, ::-1])
            y = b.op("Conv", [y, mirrored], kernel_shape=[side] * 2, pads=[side // 2] * 4)
        x = b.op("Concat", [x, y], axis=1)
    return x


@builtin("InstanceNorm", to="onnx")
def instance_norm(node: Node, b: OnnxBuilder) -> Tensor:
    """ONNX's InstanceNormalization always takes a gain and a shift, so a layer without them gets ones and zeros."""
    (x,) = b.inputs(node)
    gain_and_shift = _gain_and_shift(b, b.weights(node), b.dims(x)[1])
    return b.op("InstanceNormalization", [x, *gain_and_shift], epsilon=node.native.eps)


@builtin("MVN", to="onnx")
def mvn(node: Node, b: OnnxBuilder) -> Tensor:
    """Caffe adds eps to the standard deviation, and ONNX's normalizations to the variance, so it is decomposed."""
    layer, (x,) = node.native, b.inputs(node)
    images = b.reshape(x, [*b.dims(x), *[1] * (4 - b.rank(x))])
    axes = [1, 2, 3] if layer.across_channels else [2, 3]
    centred = _centred(b, images, axes)
    if not layer.normalize_variance:
        return centred
    return b.op("Div", [centred, affine(b, b.op("Sqrt", [_mean_square(b, centred, axes)]), 1, layer.eps)])


@builtin("LRN", to="onnx")
def lrn(node: Node, b: OnnxBuilder) -> Tensor:
    """ONNX's LRN has Caffe's formula but other defaults, so every setting is written. Caffe's k is its bias."""
    layer, (x,) = node.native, b.inputs(node)
    size, across = layer.local_size, layer.norm_region == "ACROSS_CHANNELS"
    if across and layer.alpha > 0 and layer.beta > 0:
        return b.op("LRN", [x], size=size, alpha=layer.alpha, beta=layer.beta, bias=layer.k)
    b.explain(
        "ONNX's LRN runs only across channels, and with a positive alpha and beta. Here an AveragePool takes the mean "
        "of the neighbours' squares."
    )
    squares, kernel = b.op("Mul", [x, x]), [size, 1 if across else size]
    if across:
        batch, channels, *_ = b.dims(squares)
        squares = b.reshape(squares, [batch, 1, channels, -1])
    mean = b.op("AveragePool", [squares], kernel_shape=kernel, pads=[k // 2 for k in kernel] * 2, count_include_pad=1)
    base = affine(b, b.reshape(mean, b.dims(x)) if across else mean, layer.alpha, layer.k if across else 1.0)
    return b.op("Mul", [x, b.op("Pow", [base, -layer.beta])])


@builtin("Softmax", to="onnx")
def softmax(node: Node, b: OnnxBuilder) -> Tensor:
    """Caffe's default axis is the channels and ONNX's is the last, so the axis is always written."""
    return softmax_along(b, b.value(node.inputs[0]), node.native.axis)


@builtin("Normalize", to="onnx")
def normalize(node: Node, b: OnnxBuilder) -> Tensor:
    """SSD's scale * x / sqrt(sum(x^2) + eps) is decomposed, since LpNormalization has no eps and no scale."""
    if isinstance(node.native, PPLNormalize):
        raise Refusal("What PPL's Normalize computes is not published.")
    layer, (x,), (gain,) = node.native, b.inputs(node), b.weights(node)
    squares = b.op("ReduceSumSquare", [x], axes=list(range(1, b.rank(x) if layer.across_spatial else 2)))
    unit = b.op("Div", [x, b.op("Sqrt", [affine(b, squares, 1, layer.eps)])])
    return b.op("Mul", [unit, labelled(aligned(b, gain, x), "gain")])
