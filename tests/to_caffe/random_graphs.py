"""Seeded random graphs: a few ops with random settings, each reading the one before."""

import math

import numpy as np
from onnx import TensorProto
from onnxruntime.capi import onnxruntime_pybind11_state as errors

from tests.to_caffe.models import Model

_REJECTED = (errors.Fail, errors.InvalidArgument, errors.InvalidGraph, errors.NotImplemented, errors.RuntimeException)


class Draw:
    def __init__(self, seed):
        self.random, self.model = np.random.default_rng(seed), Model()

    def one(self, *choices):
        return choices[self.random.integers(len(choices))]

    def number(self, low, high):
        return int(self.random.integers(low, high + 1))

    def numbers(self, low, high, count):
        return [self.number(low, high) for _ in range(count)]

    def values(self, *shape):
        return self.random.standard_normal(shape).astype(np.float32)

    def weights(self, *shape):
        """Mostly a constant, and now and then an input."""
        return self.one(*[self.model.constant] * 4, self.model.input)(self.values(*shape))

    def partner(self, shape):
        """An operand that broadcasts against this shape, in either direction."""
        sizes = [self.one(size, size, 1) if size > 1 else self.one(1, 1, 3) for size in shape]
        return self.one(self.model.constant, self.model.input)(self.values(*sizes[self.number(0, len(sizes)) :]))

    def axis(self, shape):
        return self.number(-len(shape), len(shape) - 1)

    def axes(self, shape):
        return [int(axis) for axis in self.random.permutation(len(shape))[: self.number(1, len(shape))]]

    def window(self, rank, *, pads_below_kernel=False):
        kernel = self.numbers(1, 4, rank) if self.one(0, 1) else [self.number(1, 3)] * rank
        settings = {"kernel_shape": kernel, "strides": self.one(self.numbers(1, 3, rank), [1] * rank, [2] * rank)}
        pads = [self.number(0, size - 1 if pads_below_kernel else 3) for size in kernel * 2]
        if self.number(0, 4) == 0:
            return settings | {"auto_pad": self.one("SAME_UPPER", "SAME_LOWER", "VALID")}
        settings |= self.one({}, {}, {"dilations": self.numbers(1, 2, rank)})
        return settings | {"pads": self.one(pads, pads[:rank] * 2, [0] * 2 * rank)}


def convolution(d, x, shape):
    window, group = d.window(len(shape) - 2), d.one(1, shape[1])
    outputs = group * d.number(1, 3)
    weight = d.weights(outputs, shape[1] // group, *window["kernel_shape"])
    if d.number(0, 3) == 0:
        x = d.model.op("Pad", x, [d.number(0, 2) * (axis > 1) for axis in [*range(len(shape))] * 2])
    return d.model.op("Conv", x, weight, *d.one([], [d.values(outputs)]), group=group, **window)


def deconvolution(d, x, shape):
    window, group, outputs = d.window(len(shape) - 2), d.one(1, shape[1]), d.number(1, 2)
    if "pads" in window:
        window["output_padding"] = [d.number(0, stride - 1) for stride in window["strides"]]
    weight = d.weights(shape[1], outputs, *window["kernel_shape"])
    return d.model.op("ConvTranspose", x, weight, *d.one([], [d.values(group * outputs)]), group=group, **window)


def pooling(d, x, shape):
    window = d.window(len(shape) - 2, pads_below_kernel=True)
    window |= {"ceil_mode": d.one(0, 1)} if "pads" in window else {}
    op = d.one("MaxPool", "AveragePool", "MaxPool", "AveragePool", "LpPool")
    return d.model.op(op, x, **window, **({"count_include_pad": d.one(0, 1)} if op == "AveragePool" else {}))


def unpooling(d, x, shape):
    kernel = d.numbers(1, 3, 2)
    y, index = d.model.op("MaxPool", x, kernel_shape=kernel, strides=kernel, outputs=2)
    return d.model.op("MaxUnpool", y, index, list(shape), kernel_shape=kernel, strides=kernel)


def global_pooling(d, x, shape):
    return d.model.op(d.one("GlobalAveragePool", "GlobalMaxPool"), x)


def normalization(d, x, shape):
    scale, shift, mean, variance = (d.values(shape[1]) for _ in range(4))
    match d.one("batch", "instance", "layer", "local"):
        case "batch":
            return d.model.op("BatchNormalization", x, scale, shift, mean, abs(variance) + 0.1, epsilon=0.01)
        case "instance":
            return d.model.op("InstanceNormalization", x, scale, shift, epsilon=0.01)
        case "local":
            return d.model.op("LRN", x, size=d.one(1, 3, 5), alpha=0.5, beta=0.6, bias=d.one(1.0, 2.0))
    axis = d.axis(shape)
    return d.model.op(
        "LayerNormalization", x, d.weights(*shape[axis:]), d.values(*shape[axis:]), axis=axis, epsilon=0.01
    )


def resizing(d, x, shape):
    mode = d.one("nearest", "linear", "linear", "cubic")
    transformation = d.one("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric")
    settings = {"mode": mode, "coordinate_transformation_mode": transformation}
    settings |= {"nearest_mode": d.one("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")}
    if d.one(0, 1):
        return d.model.op("Resize", x, None, None, [*shape[:2], *d.numbers(1, 12, len(shape) - 2)], **settings)
    scales = [d.one(1.0, 2.0, 2.0, 3.0, 0.5, 1.5) for _ in shape[2:]]
    return d.model.op("Resize", x, None, [1.0, 1.0, *d.one(scales, scales[:1] * len(scales))], **settings)


def blocks(d, x, shape):
    if shape[1] % 4 == 0:
        return d.model.op("DepthToSpace", x, blocksize=2, mode=d.one("DCR", "CRD"))
    return d.model.op("SpaceToDepth", x, blocksize=2)


def activation(d, x, shape):
    op = d.one("Relu", "LeakyRelu", "Sigmoid", "Tanh", "Elu", "Selu", "Softplus", "Softsign", "HardSigmoid", "Clip")
    op = d.one(
        op, op, d.one("HardSwish", "Abs", "Neg", "Erf", "Mish", "Sin", "Atan", "PRelu", "Sign", "Round", "Floor")
    )
    if op == "PRelu":
        return d.model.op(op, x, d.values(*[d.one(size, 1) for size in shape[1:]]))
    bounds = d.one([0.0, 6.0], [-0.5, 0.25], [None, 0.5], [-1.0]) if op == "Clip" else []
    return d.model.op(op, x, *bounds)


def arithmetic(d, x, shape):
    op = d.one("Add", "Sub", "Mul", "Add", "Sub", "Mul", "Max", "Min", "Div")
    if op == "Div":
        return d.model.op(op, d.partner(shape), d.model.op("Add", d.model.op("Pow", x, 2.0), 0.5))
    earlier = [name for name, values in d.model.values.items() if values.shape == shape and values.dtype == np.float32]
    other = d.one(d.partner(shape), d.partner(shape), d.one(*earlier))
    return d.model.op(op, *d.one((x, other), (other, x)))


def selection(d, x, shape):
    condition = d.model.op(d.one("Greater", "Less", "GreaterOrEqual", "LessOrEqual"), x, d.partner(shape))
    if d.one(0, 1):
        return d.model.op("Cast", condition, to=TensorProto.FLOAT)
    return d.model.op("Where", condition, *d.one((x, d.partner(shape)), (0.5, x)))


def reduction(d, x, shape):
    op = d.one("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceL2", "ReduceL1", "ReduceLogSumExp")
    return d.model.op(op, x, d.axes(shape), keepdims=d.one(0, 1))


def along_an_axis(d, x, shape):
    match d.one("Softmax", "Softmax", "LogSoftmax", "CumSum", "ArgMax", "ArgMin"):
        case "CumSum":
            return d.model.op("CumSum", x, d.axis(shape), reverse=d.one(0, 1), exclusive=d.one(0, 1))
        case "ArgMax" | "ArgMin" as op:
            index = d.model.op(op, x, axis=d.axis(shape), select_last_index=d.one(0, 1))
            return d.model.op("Cast", index, to=TensorProto.FLOAT)
        case op:
            return d.model.op(op, x, axis=d.axis(shape))


def product(d, x, shape):
    size = d.number(1, 4)
    if len(shape) == 2 and d.one(0, 1):
        flips = {"transA": d.one(0, 1), "transB": d.one(0, 1)}
        weight = d.weights(*(shape[1 - flips["transA"]], size)[:: -1 if flips["transB"] else 1])
        return d.model.op("Gemm", x, weight, d.values(size), alpha=d.one(1.0, 0.5), beta=d.one(1.0, 2.0), **flips)
    batch = d.one((), tuple(d.one(size, 1) for size in shape[:-2]))
    if len(shape) > 1 and d.one(0, 1):
        return d.model.op("MatMul", d.weights(*batch, size, shape[-2]), x)
    return d.model.op("MatMul", x, d.weights(*batch, shape[-1], size))


def transposition(d, x, shape):
    return d.model.op("Transpose", x, perm=[int(axis) for axis in d.random.permutation(len(shape))])


def reshaping(d, x, shape):
    match d.one("Flatten", "Unsqueeze", "Reshape", "Tile", "Expand"):
        case "Flatten":
            return d.model.op("Flatten", x, axis=d.number(0, len(shape)))
        case "Unsqueeze":
            return d.model.op("Unsqueeze", x, [d.number(0, len(shape))])
        case "Tile":
            return d.model.op("Tile", x, d.numbers(1, 2, len(shape)))
        case "Expand":
            return d.model.op("Expand", x, [size if size > 1 else d.one(1, 3, 20) for size in shape])
    return d.model.op("Reshape", x, [int(size) for size in d.random.permutation(shape)])


def slicing(d, x, shape):
    axis = d.axis(shape)
    size = shape[axis]
    match d.one("Slice", "Slice", "Gather", "Split", "Concat"):
        case "Gather":
            return d.model.op("Gather", x, d.random.integers(-size, size, d.one((), (3,), (2, 2), (40,))), axis=axis)
        case "Split":
            return d.one(*d.model.op("Split", x, [size // 2, size - size // 2], axis=axis, outputs=2))
        case "Concat":
            return d.model.op("Concat", x, d.one(x, d.weights(*shape)), axis=axis)
    axes = d.axes(shape)
    steps = [d.one(1, 1, 2, 3, -1, -2) for _ in axes]
    starts = [d.number(0, 2) if step > 0 else d.number(-2, -1) for step in steps]
    return d.model.op("Slice", x, starts, [d.one(99, -1) if step > 0 else -99 for step in steps], axes, steps)


def padding(d, x, shape):
    mode = d.one("constant", "constant", "reflect", "edge", "wrap")
    pads = [d.number(-1 if mode == "constant" else 0, min(2, size - 1)) * d.one(0, 1) for size in shape * 2]
    even = [min(1, size - 1) * (axis > 1) for axis, size in enumerate(shape)] * 2
    return d.model.op("Pad", x, d.one(pads, even), *d.one([], [1.5]) if mode == "constant" else [], mode=mode)


def recurrence(d, x, shape):
    op, direction, hidden = d.one("LSTM", "GRU", "RNN"), d.one("forward", "reverse", "bidirectional"), d.number(1, 3)
    count, rows = 1 + (direction == "bidirectional"), hidden * {"LSTM": 4, "GRU": 3, "RNN": 1}[op]
    weights = d.values(count, rows, shape[2]), d.values(count, rows, hidden), d.one(None, d.values(count, 2 * rows))
    lengths = d.one(None, None, d.model.input(d.numbers(1, shape[0], shape[1]), np.int32))
    settings = {"linear_before_reset": d.one(0, 1)} if op == "GRU" else {}
    settings |= d.one({}, {}, {"clip": 0.7}) | {"direction": direction, "hidden_size": hidden}
    state = d.one(None, d.weights(count, shape[1], hidden))
    return d.one(*d.model.op(op, x, *weights, lengths, state, outputs=2 + (op == "LSTM"), **settings))


_ON_IMAGES = [convolution, convolution, deconvolution, pooling, pooling, global_pooling, normalization, resizing]
_ON_AXES = [reduction, along_an_axis, product, transposition, reshaping, slicing, padding]
_ON_ANYTHING = [activation, activation, arithmetic, arithmetic, selection]


def random_graph(seed):
    """A model and its outputs. Settings that onnxruntime rejects, or that give nothing or too much, are drawn again."""
    d = Draw(seed)
    rank = d.one(1, 2, 3, 4, 4, 4, 4, 5)
    made = [
        d.model.input(d.values(*[d.one(1, 2), d.one(1, 3, 4), *d.numbers(3, 9, 3)][-rank if rank < 3 else 0 :][:rank]))
    ]
    for _ in range(20):
        shape = d.model.shape(made[-1])
        makers = _ON_ANYTHING + _ON_AXES * bool(shape) + _ON_IMAGES * (2 < len(shape) < 6)
        makers += [recurrence] * (len(shape) == 3 and shape[0] < 9) + [blocks, unpooling] * (len(shape) == 4)
        try:
            y = d.one(*makers)(d, made[-1], shape)
        except _REJECTED:
            continue
        if 0 < math.prod(d.model.shape(y)) < 5000 and abs(d.model.values[y]).max() < 1e4:
            made.append(y)
        if len(made) > 1 + seed % 4:
            break
    return d.model, list(dict.fromkeys([made[-1], d.one(*made[1:])]))
