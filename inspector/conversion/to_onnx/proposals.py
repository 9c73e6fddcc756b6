"""Rules for Faster R-CNN's Proposal, and for the well-known Python layers, most of which propose regions too."""

import numpy as np

from inspector.conversion.registry import builtin
from inspector.conversion.to_onnx.builder import OnnxBuilder
from inspector.conversion.to_onnx.idioms import affine, cell_places, padded, sliced
from inspector.conversion.to_onnx.suppression import best_apart, halves
from inspector.formats.caffe.layers.detection import FAR_CORNER
from inspector.formats.caffe.layers.proposals import Anchored, Proposing
from inspector.formats.caffe.layers.python import SpatialDropoutLayer, TextProposalLayer
from inspector.graph import Node, Tensor


@builtin("Proposal", to="onnx")
def proposal(node: Node, b: OnnxBuilder) -> list[Tensor]:
    """ONNX has only the end of this layer, NonMaxSuppression. The ops before it move the anchors by the net's offsets,
    keep them inside the image, and choose the best of those that are large enough.
    """
    layer, (scores, deltas, info) = node.native, b.inputs(node)
    selection, info = layer.selection, b.reshape(info, [-1])
    scores, deltas, anchors = _rows(b, layer, scores, deltas)
    (moves, growths), (centres, sizes) = halves(b, deltas), halves(b, anchors)
    centres = b.op("Add", [b.op("Mul", [moves, sizes]), centres])
    reaches = b.op("Mul", [b.op("Mul", [b.op("Exp", [growths]), sizes]), 0.5])
    boxes = _clipped(b, [b.op("Sub", [centres, reaches]), b.op("Add", [centres, reaches])], info)
    if layer.size_scales:
        low, high = halves(b, boxes)
        least = affine(b, b.op("Gather", [info, list(layer.size_scales)]), selection.min_size)
        sides = affine(b, b.op("Sub", [high, low]), 1, 1)
        room = b.op("ReduceMin", [b.op("Sub", [sides, least])], axes=[1], keepdims=0)
        scores = b.op("Where", [b.op("Less", [room, 0.0]), 0.0 if layer.keeps_small else -np.inf, scores])
    whole = b.op("Add", [boxes, FAR_CORNER])
    kept = best_apart(b, whole, scores, -np.inf, selection.overlap, selection.before, selection.after)
    tops = [padded(b, b.op("Gather", [boxes, kept]), [1], [0])]
    if len(node.outputs) > 1:
        tops.append(b.reshape(b.op("Gather", [scores, kept]), [-1, *layer.score_axes]))
    if layer.is_padded:
        tops = [_filled_up(b, top, selection.after) for top in tops]
    return tops


def _filled_up(b: OnnxBuilder, rows: Tensor, count: int) -> Tensor:
    return sliced(b, padded(b, rows, [0, 0], [count, 0]), {0: (0, count)})


def _rows(b: OnnxBuilder, layer: Anchored, scores: Tensor, deltas: Tensor) -> list[Tensor]:
    """The score, offsets and anchor of every box, by row, column and anchor."""
    anchors, (rows, columns) = layer.anchors, b.dims(scores)[2:]
    objects = sliced(b, scores, {1: (len(anchors), 2 * len(anchors))})
    scores, deltas = (b.op("Transpose", [x], perm=[0, 2, 3, 1]) for x in (objects, deltas))
    shifts = padded(b, affine(b, cell_places(b, rows, columns), layer.stride), [0], [2])
    everywhere = b.op("Add", [shifts, anchors])
    return [b.reshape(scores, [-1]), b.reshape(deltas, [-1, layer.offsets]), b.reshape(everywhere, [-1, 4])]


def _clipped(b: OnnxBuilder, columns: list[Tensor], info: Tensor) -> Tensor:
    last = affine(b, b.op("Gather", [info, [1, 0, 1, 0]]), 1, -1)
    return b.op("Relu", [b.op("Min", [b.op("Concat", columns, axis=1), last])])


@builtin("Python", to="onnx")
def python(node: Node, b: OnnxBuilder) -> list[Tensor]:
    """The layer's code is not in the model, so this is the stock algorithm that its name stands for."""
    layer = node.native
    if isinstance(layer, Proposing):
        return proposal(node, b)
    if isinstance(layer, TextProposalLayer):
        return _text_proposals(b, layer, *b.inputs(node))
    assert isinstance(layer, SpatialDropoutLayer)
    return [affine(b, b.value(node.inputs[0]), layer.factor)]


def _text_proposals(b: OnnxBuilder, layer: Anchored, scores: Tensor, deltas: Tensor, info: Tensor) -> list[Tensor]:
    scores, deltas, anchors = _rows(b, layer, scores, deltas)
    x, y, width, height = b.op("Split", [anchors], axis=1, split=[1] * 4, outputs=4)
    move, growth = b.op("Split", [deltas], axis=1, split=[1] * 2, outputs=2)
    stretched, reach = b.op("Mul", [b.op("Exp", [growth]), height]), affine(b, width, 0.5)
    top = b.op("Sub", [b.op("Add", [b.op("Mul", [move, height]), y]), affine(b, stretched, 0.5)])
    columns = [b.op("Sub", [x, reach]), top, b.op("Add", [x, reach]), b.op("Add", [top, stretched])]
    return [_clipped(b, columns, b.reshape(info, [-1])), b.reshape(scores, [-1, 1])]
