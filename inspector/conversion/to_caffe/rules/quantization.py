"""Quantized ops. Their integers are whole numbers in float32, so the results are those of the quantized model."""

import ml_dtypes

from inspector.conversion.to_caffe.builder import CaffeBuilder
from inspector.conversion.to_caffe.floats import MAX_INTEGER
from inspector.conversion.to_caffe.forms.arithmetic import add, clip, divide, multiply, scalar, subtract, tensor
from inspector.conversion.to_caffe.forms.convolution import convolve
from inspector.conversion.to_caffe.forms.division import divide_closely
from inspector.conversion.to_caffe.forms.indexing import take
from inspector.conversion.to_caffe.forms.layout import on_axis, reshape
from inspector.conversion.to_caffe.forms.linear import matmul
from inspector.conversion.to_caffe.forms.logic import round_small
from inspector.conversion.to_caffe.forms.tables import counting
from inspector.conversion.to_caffe.forms.windows import read_windows
from inspector.conversion.to_caffe.rules.support import axis_of, is_float, rule, source_type, unsupported
from inspector.graph import Node, Tensor


def _along(b: CaffeBuilder, values: Tensor, x: Tensor, axis: int, block: int = 0) -> Tensor:
    """A scale or a zero point in the shape that broadcasts against `x`: one value, one a slice, or one a block."""
    if values.size == 1:
        return reshape(b, values, [1] * len(x.dims))
    axis = axis_of(x, axis)
    if block:
        return take(b, values, axis, counting(x.dims[axis]) // block)
    return reshape(b, values, on_axis(values.size, axis, len(x.dims)))


def _parameters(node: Node, b: CaffeBuilder) -> tuple[Tensor, Tensor, Tensor | None]:
    (x, scale, zero), attrs = b.inputs(node, 3), b.attrs(node)
    place = attrs.get("axis", 1), attrs.get("block_size", 0)
    return x, _along(b, scale, x, *place), _along(b, zero, x, *place) if zero else None


def _to_integers(node: Node, b: CaffeBuilder, x: Tensor, zero: Tensor | None) -> Tensor:
    """Round, add the zero point, and hold within the range of the result's type."""
    dtype = source_type(b, node.outputs[0])
    if is_float(b, node.outputs[0]) or ml_dtypes.iinfo(dtype).max > MAX_INTEGER // 4:
        raise unsupported("output type", dtype.name, "and no layer rounds to that", "Quantize to 16 bits or fewer.")
    low, high = int(ml_dtypes.iinfo(dtype).min), int(ml_dtypes.iinfo(dtype).max)
    zero = zero or tensor(0)
    if (offset := scalar(zero)) is not None:
        return add(b, round_small(b, clip(b, x, low - offset, high - offset, keep_nan=False)), offset)
    return clip(b, add(b, round_small(b, clip(b, x, low - high, high - low, keep_nan=False)), zero), low, high)


@rule("QuantizeLinear")
def quantize_linear(node: Node, b: CaffeBuilder) -> Tensor:
    """It divides, saturates and rounds. Adding 1.5 * 2^23 and taking it off makes float32 round, halves to even."""
    x, scale, zero = _parameters(node, b)
    return _to_integers(node, b, divide_closely(b, x, scale), zero)


@rule("DequantizeLinear")
def dequantize_linear(node: Node, b: CaffeBuilder) -> Tensor:
    """The zero point is taken off and the scale applied, in two layers so that the first rounds nothing."""
    x, scale, zero = _parameters(node, b)
    return multiply(b, subtract(b, x, zero) if zero else x, scale)


def _centred(b: CaffeBuilder, x: Tensor, zero: Tensor | None, axis: int) -> Tensor:
    if not zero:
        return x
    return subtract(b, x, _along(b, zero, x, axis) if len(zero.dims) < 2 else zero)


def _integer_convolution(node: Node, b: CaffeBuilder, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    attrs = b.attrs(node)
    windows = read_windows(attrs, x.dims[2:], b.output(node).dims[2:], weight.dims[2:])
    return convolve(b, x, weight, bias, windows, attrs["group"])


@rule("ConvInteger")
def conv_integer(node: Node, b: CaffeBuilder) -> Tensor:
    """A Convolution of the operands less their zero points. Its sums are exact up to 2^24."""
    x, weight, x_zero, weight_zero = b.inputs(node, 4)
    return _integer_convolution(node, b, _centred(b, x, x_zero, 1), _centred(b, weight, weight_zero, 0), None)


@rule("MatMulInteger")
def matmul_integer(node: Node, b: CaffeBuilder) -> Tensor:
    """A product of the operands less their zero points. Its sums are exact up to 2^24."""
    x, y, x_zero, y_zero = b.inputs(node, 4)
    return matmul(b, _centred(b, x, x_zero, -2), _centred(b, y, y_zero, -1))


@rule("QLinearConv")
def qlinear_conv(node: Node, b: CaffeBuilder) -> Tensor:
    """A Convolution of the operands less their zero points, whose sums are then scaled and rounded."""
    x, x_scale, x_zero, weight, weight_scale, weight_zero, scale, zero, bias = b.inputs(node, 9)
    sums = _integer_convolution(node, b, _centred(b, x, x_zero, 1), _centred(b, weight, weight_zero, 0), bias)
    factor = _along(b, divide(b, multiply(b, x_scale, weight_scale), scale), sums, 1)
    return _to_integers(node, b, multiply(b, sums, factor), zero)


@rule("QLinearMatMul")
def qlinear_matmul(node: Node, b: CaffeBuilder) -> Tensor:
    """A product of the operands less their zero points, whose sums are then scaled and rounded."""
    x, x_scale, x_zero, y, y_scale, y_zero, scale, zero = b.inputs(node)
    # A vector is one row or one column, so that the scales have their axes to go along.
    x = reshape(b, x, [1, x.size]) if len(x.dims) == 1 else x
    y = reshape(b, y, [y.size, 1]) if len(y.dims) == 1 else y
    sums = matmul(b, _centred(b, x, x_zero, -2), _centred(b, y, y_zero, -1))
    x_scale = _along(b, x_scale, x, -2) if len(x_scale.dims) < 2 else x_scale
    scaled = multiply(b, sums, divide(b, multiply(b, x_scale, y_scale), scale))
    return reshape(b, _to_integers(node, b, scaled, zero), b.output(node).dims)
