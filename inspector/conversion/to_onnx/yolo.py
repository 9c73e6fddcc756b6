"""The rule for the layers that turn YOLO's maps into detections."""

import numpy as np

from inspector.conversion.registry import builtin
from inspector.conversion.to_onnx.builder import FLOAT, OnnxBuilder
from inspector.conversion.to_onnx.idioms import (
    affine,
    as_floats,
    as_indices,
    cell_places,
    counting,
    padded,
    softmax_along,
)
from inspector.conversion.to_onnx.suppression import best_apart, halves
from inspector.formats.caffe.layers.yolo import YoloHead
from inspector.graph import Node, Tensor

NOTHING = np.array([[0, -1, -1, -1, -1, -1, -1]], FLOAT)
"""The one row that stands for no detection."""

FAR_AWAY = 1000
"""In widths of the image."""


@builtin("YoloDetectionOutput", "Yolov3DetectionOutput", to="onnx")
def yolo_output(node: Node, b: OnnxBuilder) -> Tensor:
    """The ops decode every box with its best class. One NonMaxSuppression serves all classes, as in the layer."""
    layer = node.native
    maps = [_decoded(b, layer, x, layer.anchors(index)) for index, x in enumerate(b.inputs(node))]
    joined = (b.op("Concat", parts, axis=0) for parts in zip(*maps, strict=True))
    centres, sizes, chances, logits = joined if len(maps) > 1 else maps[0]
    labels, best = as_floats(b, b.op("ArgMax", [logits], axis=1)), b.op("ReduceMax", [chances], axes=[1])
    scores, reaches = b.reshape(best, [-1]), affine(b, sizes, 0.5)
    corners = b.op("Concat", [b.op("Sub", [centres, reaches]), b.op("Add", [centres, reaches])], axis=1)
    if layer.is_ranked:
        kept = best_apart(b, _flat_apart(b, corners), scores, layer.floor, layer.overlap)
        columns = [affine(b, labels, 1, 1), best, corners]
    else:
        passes = as_floats(b, b.op("Greater", [scores, layer.floor]))
        kept = best_apart(b, _flat_apart(b, b.op("Clip", [corners], min=0.0, max=1.0)), passes, 0.0, layer.overlap)
        columns = [labels, best, centres, sizes]
    rows = padded(b, b.op("Gather", [b.op("Concat", columns, axis=1), kept]), [1], [0])
    count = b.op("Max", [as_floats(b, b.op("Shape", [kept])), 1.0])
    found = b.op("Slice", [b.op("Concat", [rows, NOTHING], axis=0)], starts=[0], ends=as_indices(b, count), axes=[0])
    return b.reshape(found, [1, 1, -1, 7])


def _decoded(b: OnnxBuilder, layer: YoloHead, x: Tensor, anchors: np.ndarray) -> list[Tensor]:
    """Every box's centre and size, as fractions of the image, and its score and logit for each class."""
    rows, columns = b.dims(x)[2:]
    cells = b.reshape(b.op("Transpose", [x], perm=[0, 2, 3, 1]), [-1, layer.num_box, 5 + layer.num_classes])
    moves, growths, presence, classes = b.op("Split", [cells], axis=2, split=[2, 2, 1, layer.num_classes], outputs=4)
    extent = as_floats(b, b.vector([columns, rows]))
    centres = b.op("Div", [b.op("Add", [cell_places(b, rows, columns), b.op("Sigmoid", [moves])]), extent])
    sizes = b.op("Div", [b.op("Mul", [b.op("Exp", [growths]), anchors]), extent])
    chances = softmax_along(b, classes, 2) if layer.has_softmax else b.op("Sigmoid", [classes])
    chances = b.op("Mul", [chances, b.op("Sigmoid", [presence])])
    return [b.reshape(part, [-1, b.dims(part)[2]]) for part in (centres, sizes, chances, classes)]


def _flat_apart(b: OnnxBuilder, corners: Tensor) -> Tensor:
    """A box of no area overlaps nothing, but to OpenCV it does. So a square far from all others stands for it."""
    low, high = halves(b, corners)
    has_area = b.op("Greater", [b.op("ReduceMin", [b.op("Sub", [high, low])], axes=[1]), 0.0])
    places = b.reshape(affine(b, counting(b, b.dims(corners)[0]), 2, FAR_AWAY), [-1, 1])
    return b.op("Where", [has_area, corners, b.op("Add", [places, np.array([0, 0, 1, 1], FLOAT)])])
