"""Rules for the losses and Accuracy. They are decomposed into plain ops, which give Caffe's clamps and divisors."""

import numpy as np

from inspector.conversion.registry import builtin
from inspector.conversion.to_onnx.builder import OnnxBuilder
from inspector.conversion.to_onnx.idioms import (
    as_floats,
    as_indices,
    counting,
    scalar,
    softmax_along,
    softplus,
    transposed,
)
from inspector.conversion.to_onnx.sizes import Extent, product
from inspector.graph import Node, Tensor

SMALLEST_NORMAL = float(np.finfo(np.float32).tiny)
SMALLEST_PROBABILITY = 1e-20


def _total(b: OnnxBuilder, x: Tensor) -> Tensor:
    return b.op("ReduceSum", [x], keepdims=0)


def _over(b: OnnxBuilder, total: Tensor, divisor: Extent) -> Tensor:
    return total if divisor == 1 else b.op("Div", [total, scalar(b, divisor)])


def _surprise(b: OnnxBuilder, probabilities: Tensor, smallest: float) -> Tensor:
    return b.op("Neg", [b.op("Log", [b.op("Max", [probabilities, smallest])])])


def _rows(b: OnnxBuilder, scores: Tensor, axis: int) -> Tensor:
    """A row of scores, one for each class, for each position that has a label."""
    axis = b.axis(scores, axis)
    moved = transposed(b, scores, [*(other for other in range(b.rank(scores)) if other != axis), axis])
    return b.reshape(moved, [-1, b.dims(scores)[axis]])


def _column(b: OnnxBuilder, labels: Tensor) -> Tensor:
    return as_indices(b, b.reshape(labels, [-1, 1]))


def _labels(b: OnnxBuilder, labels: Tensor, ignored: int | None) -> tuple[Tensor, Tensor | None]:
    """The labels as a column, and which of them count if some do not. An ignored label becomes a valid index."""
    column = _column(b, labels)
    if ignored is None:
        return column, None
    counts = b.op("Not", [b.op("Equal", [column, ignored])])
    return b.op("Where", [counts, column, 0]), counts


def _normalized(b: OnnxBuilder, losses: Tensor, counts: Tensor | None, mode: str, batch: Extent) -> Tensor:
    """The sum of a column of losses, over what the layer's normalization divides by."""
    positions = b.dims(losses)[0]
    total = _total(b, losses if counts is None else b.op("Where", [counts, losses, 0.0]))
    if mode == "VALID" and counts is not None:
        return b.op("Div", [total, b.op("Max", [_total(b, as_floats(b, counts)), 1.0])])
    return _over(b, total, {"BATCH_SIZE": batch, "NONE": 1}.get(mode, positions))


@builtin("SoftmaxWithLoss", "InfogainLoss", to="onnx")
def softmax_loss(node: Node, b: OnnxBuilder) -> list[Tensor]:
    """A Softmax, then the mean of -log of each label's probability. It is decomposed, since ONNX's own loss has
    neither Caffe's floor under the probabilities nor its choice of divisors.
    """
    layer, (scores, labels, *gains) = node.native, b.inputs(node)
    probabilities = softmax_along(b, scores, layer.axis)
    rows, (column, counts) = _rows(b, probabilities, layer.axis), _labels(b, labels, layer.ignore_label)
    if gains:
        b.explain("A Softmax, then -log of every class's probability, weighted by the label's row of the gains.")
        weights = b.op("Gather", [b.reshape(gains[0], [b.dims(rows)[1]] * 2), b.reshape(column, [-1])])
        losses = b.op("ReduceSum", [b.op("Mul", [weights, _surprise(b, rows, SMALLEST_PROBABILITY)])], axes=[1])
    else:
        losses = _surprise(b, b.op("GatherElements", [rows, column], axis=1), SMALLEST_NORMAL)
    batch = product(b.dims(scores)[: b.axis(scores, layer.axis)])
    return [_normalized(b, losses, counts, layer.mode, batch), probabilities]


@builtin("MultinomialLogisticLoss", to="onnx")
def multinomial_loss(node: Node, b: OnnxBuilder) -> Tensor:
    """The mean of -log of each label's probability, which GatherElements picks."""
    probabilities, labels = b.inputs(node)
    picked = b.op("GatherElements", [b.op("Flatten", [probabilities]), _column(b, labels)], axis=1)
    return b.op("ReduceMean", [_surprise(b, picked, SMALLEST_PROBABILITY)], keepdims=0)


@builtin("SigmoidCrossEntropyLoss", to="onnx")
def sigmoid_loss(node: Node, b: OnnxBuilder) -> Tensor:
    """The cross entropy of sigmoid(x) against t is softplus(x) - x * t, a form that cannot overflow."""
    layer, (scores, targets) = node.native, b.inputs(node)
    x, t = b.reshape(scores, [-1, 1]), b.reshape(targets, [-1, 1])
    counts = None
    if layer.ignore_label is not None:
        counts = b.op("Not", [b.op("Equal", [as_indices(b, t), layer.ignore_label])])
    losses = b.op("Sub", [softplus(b, x), b.op("Mul", [x, t])])
    return _normalized(b, losses, counts, layer.mode, b.dims(scores)[0])


@builtin("EuclideanLoss", to="onnx")
def euclidean_loss(node: Node, b: OnnxBuilder) -> Tensor:
    """The sum of the squared differences, which Caffe divides by twice the batch size."""
    first, second = b.inputs(node)
    difference = b.op("Sub", [first, b.reshape(second, b.dims(first))])
    return _over(b, b.op("ReduceSumSquare", [difference], keepdims=0), b.dims(first)[0] * 2)


@builtin("HingeLoss", to="onnx")
def hinge_loss(node: Node, b: OnnxBuilder) -> Tensor:
    """Each label's own score is negated; then max(1 + score, 0) is summed, and divided by the batch size."""
    scores, labels = b.inputs(node)
    rows = b.op("Flatten", [scores])
    is_label = b.op("Equal", [_column(b, labels), counting(b, b.dims(rows)[1], np.int64)])
    margins = b.op("Relu", [b.op("Add", [b.op("Where", [is_label, b.op("Neg", [rows]), rows]), 1.0])])
    total = b.op("ReduceSumSquare" if node.native.norm == "L2" else "ReduceSum", [margins], keepdims=0)
    return _over(b, total, b.dims(scores)[0])


@builtin("ContrastiveLoss", to="onnx")
def contrastive_loss(node: Node, b: OnnxBuilder) -> Tensor:
    """Both costs are computed for each pair, that of being apart and that of being close, and a Where picks one."""
    layer, (first, second, similar) = node.native, b.inputs(node)
    difference = b.op("Sub", [b.reshape(x, [b.dims(x)[0], -1]) for x in (first, second)])
    squares = b.op("ReduceSumSquare", [difference], axes=[1])
    shortfall = b.op(
        "Relu", [b.op("Sub", [layer.margin, squares if layer.legacy_version else b.op("Sqrt", [squares])])]
    )
    too_close = shortfall if layer.legacy_version else b.op("Mul", [shortfall, shortfall])
    costs = b.op("Where", [b.op("Equal", [_column(b, similar), 0]), too_close, squares])
    return b.op("Mul", [b.op("ReduceMean", [costs], keepdims=0), 0.5])


@builtin("Accuracy", to="onnx")
def accuracy(node: Node, b: OnnxBuilder) -> list[Tensor]:
    """A label is a hit if fewer than top_k classes beat it. Counting them settles ties as Caffe does: the last wins."""
    layer, (scores, labels) = node.native, b.inputs(node)
    rows, (column, counts) = _rows(b, scores, layer.axis), _labels(b, labels, layer.ignore_label)
    own, classes = b.op("GatherElements", [rows, column], axis=1), counting(b, b.dims(rows)[1], np.int64)
    wins_tie = b.op("And", [b.op("Equal", [rows, own]), b.op("Less", [column, classes])])
    ahead = b.op("ReduceSum", [as_floats(b, b.op("Or", [b.op("Greater", [rows, own]), wins_tie]))], axes=[1])
    hits = as_floats(b, b.op("Less", [ahead, layer.top_k]))
    if counts is None:
        shares = [b.op("ReduceMean", [hits], keepdims=0, main=True)]
    else:
        weights = as_floats(b, counts)
        shares = [b.op("Div", [_total(b, b.op("Mul", [hits, weights])), _total(b, weights)], main=True)]
    if len(node.outputs) > 1:
        is_member = b.op("Equal", [column, classes])
        members = as_floats(b, is_member if counts is None else b.op("And", [is_member, counts]))
        right, seen = (b.op("ReduceSum", [x], axes=[0], keepdims=0) for x in (b.op("Mul", [members, hits]), members))
        shares.append(b.op("Div", [right, b.op("Max", [seen, 1.0])]))
    return shares
