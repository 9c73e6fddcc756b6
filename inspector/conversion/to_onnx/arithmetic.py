"""Rules for the layers that combine or reduce tensors."""

from functools import reduce

import numpy as np

from inspector.conversion.registry import builtin
from inspector.conversion.to_onnx.builder import OnnxBuilder
from inspector.conversion.to_onnx.idioms import affine, aligned, as_floats, as_indices, labelled, scalar
from inspector.conversion.to_onnx.sizes import product
from inspector.graph import Node, Tensor

REDUCTIONS = {"SUM": "ReduceSum", "ASUM": "ReduceL1", "SUMSQ": "ReduceSumSquare", "MEAN": "ReduceMean"}


@builtin("Eltwise", to="onnx")
def eltwise(node: Node, b: OnnxBuilder) -> Tensor:
    """Caffe's one Eltwise is ONNX's Add, Sub, Sum, Mul or Max. A coefficient is a Mul before it."""
    layer, bottoms = node.native, b.inputs(node)
    if layer.operation == "SUM" and layer.coefficients in ((1, -1), (-1, 1)):
        return b.op("Sub", bottoms if layer.coefficients[0] == 1 else bottoms[::-1])
    terms = [affine(b, x, factor) for x, factor in zip(bottoms, layer.coefficients, strict=True)]
    if layer.operation == "PROD" or len(terms) == 1:
        return reduce(lambda left, right: b.op("Mul", [left, right]), terms)
    return b.op("Max" if layer.operation == "MAX" else "Add" if len(terms) == 2 else "Sum", terms)


@builtin("Add", "Mul", "Div", "MatMul", to="onnx")
def same_operator(node: Node, b: OnnxBuilder) -> Tensor:
    """PPL took this layer from ONNX, with its name and its broadcasting."""
    return b.op(node.op, b.inputs(node))


@builtin("Axpy", to="onnx")
def axpy(node: Node, b: OnnxBuilder) -> Tensor:
    """Axpy is a * x + b in one layer. ONNX broadcasts the gate over the image by itself."""
    gate, x, other = b.inputs(node)
    gate = b.reshape(gate, [*b.dims(gate)[:2], *[1] * (b.rank(x) - 2)])
    return b.op("Add", [b.op("Mul", [x, gate]), other])


@builtin("Scale", to="onnx")
def scale(node: Node, b: OnnxBuilder) -> Tensor:
    """A Mul, and an Add for the bias. Caffe lines them up from `axis` and ONNX from the end, so they get axes of 1."""
    x, *operands = b.inputs(node) + b.weights(node)
    factor, *bias = (aligned(b, operand, x, node.native.axis) for operand in operands)
    y = b.op("Mul", [x, labelled(factor, "gain")], main=True)
    return b.op("Add", [y, labelled(bias[0], "shift")]) if bias else y


@builtin("Bias", to="onnx")
def bias(node: Node, b: OnnxBuilder) -> Tensor:
    """An Add. Caffe lines the bias up from `axis` and ONNX from the end, so it gets trailing axes of size 1."""
    x, operand = b.inputs(node) + b.weights(node)
    return b.op("Add", [x, labelled(aligned(b, operand, x, node.native.axis), "shift")])


@builtin("InnerProduct", to="onnx")
def inner_product(node: Node, b: OnnxBuilder) -> Tensor:
    """Caffe flattens its input by itself, while Gemm takes a matrix. With transB, the weights stay as they are."""
    layer, (x,) = node.native, b.inputs(node)
    axis = b.axis(x, layer.axis)
    rows = x if (axis, b.rank(x)) == (1, 2) else b.op("Flatten", [x], axis=axis)
    y = b.op("Gemm", [rows, *b.weights(node)], transB=not layer.transpose or None, main=True)
    return y if axis == 1 else b.reshape(y, [*b.dims(x)[:axis], layer.num_output])


@builtin("Embed", to="onnx")
def embed(node: Node, b: OnnxBuilder) -> Tensor:
    """A Gather of rows. Caffe's indices are floats, so a Cast comes first."""
    (x,), (table, *bias) = b.inputs(node), b.weights(node)
    rows = b.op("Gather", [table, as_indices(b, x)], main=True)
    return b.op("Add", [rows, *bias]) if bias else rows


@builtin("Reduction", to="onnx")
def reduction(node: Node, b: OnnxBuilder) -> Tensor:
    """Caffe reduces `axis` and all later axes and drops them, so ONNX is given each of them, and keepdims=0."""
    layer, (x,) = node.native, b.inputs(node)
    axes = list(range(b.axis(x, layer.axis), b.rank(x)))
    count = product(b.dims(x)[axes[0] :])
    if layer.operation == "MEAN" and isinstance(count, int) and any(n.op == "Threshold" for n in b.source.nodes):
        b.explain("Caffe multiplies the sum by a reciprocal, and a Threshold could tell that from ONNX's division.")
        return affine(b, b.op("ReduceSum", [x], axes=axes, keepdims=0, main=True), layer.coeff / count)
    return affine(b, b.op(REDUCTIONS[layer.operation], [x], axes=axes, keepdims=0, main=True), layer.coeff)


@builtin("Reduce", "ReduceMean", to="onnx")
def reduce_mean(node: Node, b: OnnxBuilder) -> Tensor:
    """PPL's Reduce is the mean along one axis."""
    return b.op("ReduceMean", b.inputs(node), axes=[node.native.axis])


@builtin("ReduceL2", to="onnx")
def reduce_l2(node: Node, b: OnnxBuilder) -> Tensor:
    """PPL took this layer from ONNX, for one axis only."""
    return b.op("ReduceL2", b.inputs(node), axes=[node.native.axes], keepdims=bool(node.native.keepdims))


@builtin("ArgMax", to="onnx")
def argmax(node: Node, b: OnnxBuilder) -> Tensor:
    """Caffe gives indices as floats, and of equal values takes the last, where ONNX takes the first unless told."""
    layer, (x,) = node.native, b.inputs(node)
    if layer.axis is not None:
        find = _largest if layer.out_max_val else _places_of_largest
        return find(b, x, b.axis(x, layer.axis), layer.top_k)
    batch, *rest = b.dims(x)
    items = b.reshape(x, [batch, 1, product(rest)])
    y = _places_of_largest(b, items, 2, layer.top_k)
    if layer.out_max_val:
        y = b.op("Concat", [y, _largest(b, items, 2, layer.top_k)], axis=1)
    return b.reshape(y, [*b.dims(y), *[1] * (b.rank(x) - 3)])


def _largest(b: OnnxBuilder, x: Tensor, axis: int, number: int) -> Tensor:
    if number == 1:
        return b.op("ReduceMax", [x], axes=[axis])
    return b.op("TopK", [x, [number]], axis=axis, outputs=2)[0]


def _places_of_largest(b: OnnxBuilder, x: Tensor, axis: int, number: int) -> Tensor:
    if number == 1 and b.opset >= 12:
        return as_floats(b, b.op("ArgMax", [x], axis=axis, select_last_index=1, main=True))
    b.explain("Of equal values Caffe takes the last and TopK the first, so the axis is searched backwards.")
    backwards = b.op("Slice", [x], starts=[-1], ends=[np.iinfo(np.int32).min], axes=[axis], steps=[-1])
    _, places = b.op("TopK", [backwards, [number]], axis=axis, outputs=2, main=True)
    return b.op("Sub", [scalar(b, b.dims(x)[axis] - 1), as_floats(b, places)])
