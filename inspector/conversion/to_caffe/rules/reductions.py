"""Ops that reduce axes, or run along one."""

import math

import numpy as np

from inspector.conversion.to_caffe.builder import CaffeBuilder
from inspector.conversion.to_caffe.floats import FLOAT_MAX
from inspector.conversion.to_caffe.forms import division, functions, logic, reduction
from inspector.conversion.to_caffe.forms.arithmetic import (
    absolute,
    add,
    clip,
    multiply,
    negate,
    power,
    tensor,
)
from inspector.conversion.to_caffe.forms.indexing import flip, pad
from inspector.conversion.to_caffe.forms.layout import reshape
from inspector.conversion.to_caffe.rules.support import (
    axis_of,
    is_float,
    is_used,
    last_bit_counts,
    number,
    rule,
    setting,
)
from inspector.graph import Node, Tensor


def _operands(node: Node, b: CaffeBuilder) -> tuple[Tensor, list[int]]:
    x = b.value(node.inputs[0])
    axes = np.ravel(setting(b, node, "axes", 1, [])).tolist()
    if not axes and not node.attrs.get("noop_with_empty_axes"):
        axes = list(range(len(x.dims)))
    return x, sorted({axis_of(x, axis) for axis in axes})


@rule("ReduceSum", "ReduceL1", "ReduceL2", "ReduceSumSquare", "ReduceLogSum")
def reduce_sum(node: Node, b: CaffeBuilder) -> Tensor:
    """Reduction sums an axis only together with all later ones. Any other axis is summed by a convolution with ones."""
    x, axes = _operands(node, b)
    if node.op == "ReduceL2" and len(axes) == 1 and b.has("ReduceL2") and is_float(b, node.outputs[0]):
        return reshape(b, b.layer("ReduceL2", [x], axes=axes[0], keepdims=1), b.output(node).dims)
    if node.op in ("ReduceL2", "ReduceSumSquare"):
        x = power(b, x, 2)
    y = reduction.total(b, absolute(b, x) if node.op == "ReduceL1" else x, axes)
    if node.op in ("ReduceL2", "ReduceLogSum"):
        y = power(b, y, 0.5) if node.op == "ReduceL2" else functions.log(b, y)
        y = y if is_float(b, node.outputs[0]) else logic.truncate(b, y)
    return reshape(b, y, b.output(node).dims)


@rule("ReduceMean")
def reduce_mean(node: Node, b: CaffeBuilder) -> Tensor:
    """Over an image it is a global average Pooling. Other axes take a Reduction, or are first seen as an image."""
    x, axes = _operands(node, b)
    if is_float(b, node.outputs[0]):
        y = reduction.mean(b, x, axes, exactly=last_bit_counts(b, node))
    else:
        y = division.whole_quotient(b, reduction.total(b, x, axes), tensor(math.prod(x.dims[axis] for axis in axes)))
    return reshape(b, y, b.output(node).dims)


@rule("ReduceMax", "ReduceMin")
def reduce_extreme(node: Node, b: CaffeBuilder) -> Tensor:
    """ArgMax can give the value in place of the index. A minimum is the maximum of the negatives, negated."""
    x, axes = _operands(node, b)
    y = reduction.largest(b, x, axes) if node.op == "ReduceMax" else negate(b, reduction.largest(b, negate(b, x), axes))
    return reshape(b, y, b.output(node).dims)


@rule("ReduceProd")
def reduce_prod(node: Node, b: CaffeBuilder) -> Tensor:
    """No layer multiplies along an axis, so one half multiplies the other until one element is left."""
    x, axes = _operands(node, b)
    return reshape(b, reduction.product(b, x, axes), b.output(node).dims)


@rule("ReduceLogSumExp")
def reduce_log_sum_exp(node: Node, b: CaffeBuilder) -> Tensor:
    """The maximum is taken out before the exponentials and put back after, so that none overflows."""
    x, axes = _operands(node, b)
    peak = clip(b, reduction.largest(b, x, axes), -FLOAT_MAX, FLOAT_MAX)
    y = add(b, functions.log_sum_exp_parts(b, x, peak, axes)[1], peak)
    return reshape(b, y if is_float(b, node.outputs[0]) else logic.truncate(b, y), b.output(node).dims)


@rule("ArgMax", "ArgMin")
def arg_extreme(node: Node, b: CaffeBuilder) -> Tensor:
    """Caffe's ArgMax gives a tie to the last index and ONNX's to the first, so the axis is searched in reverse."""
    (x,), attrs = b.inputs(node), b.attrs(node)
    scores = x if node.op == "ArgMax" else negate(b, x)
    index = reduction.top_indices(b, scores, axis_of(x, attrs["axis"]), last=bool(attrs.get("select_last_index")))
    return reshape(b, index, b.output(node).dims)


@rule("TopK")
def top_k(node: Node, b: CaffeBuilder) -> list[Tensor | None]:
    """ArgMax gives the best top_k values, or their indices. For ties to come in ONNX's order it searches in reverse."""
    x, attrs = b.value(node.inputs[0]), b.attrs(node)
    axis, count = axis_of(x, attrs["axis"]), number(b, node, "k", 1)
    direction = 1 if attrs.get("largest", 1) else -1
    scores = multiply(b, x, direction)
    values = index = None
    if is_used(b, node, 0):
        values = multiply(b, b.layer("ArgMax", [scores], axis=axis, top_k=count, out_max_val=True), direction)
    if is_used(b, node, 1):
        index = reduction.top_indices(b, scores, axis, count)
    return [values, index]


@rule("CumSum", "CumProd")
def cumulative(node: Node, b: CaffeBuilder) -> Tensor:
    """Each round combines every element with one twice as far back as before, so n elements take log2(n) rounds."""
    x, attrs = b.value(node.inputs[0]), b.attrs(node)
    axis = axis_of(x, number(b, node, "axis", 1))
    x = flip(b, x, axis) if attrs["reverse"] else x
    if attrs["exclusive"]:
        x = pad(b, x, [(0, 0)] * axis + [(1, -1)], float(node.op == "CumProd"))
    y = reduction.running(b, x, axis, add if node.op == "CumSum" else multiply)
    return flip(b, y, axis) if attrs["reverse"] else y
