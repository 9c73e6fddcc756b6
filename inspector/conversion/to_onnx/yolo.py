"""The rule for the layers that turn YOLO's maps into detections."""

import numpy as np

from inspector.conversion.registry import builtin
from inspector.conversion.to_onnx.builder import FLOAT, OnnxBuilder
from inspector.conversion.to_onnx.idioms import affine, as_floats, as_indices, cell_places, padded, softmax_along
from inspector.conversion.to_onnx.suppression import best_apart
from inspector.formats.caffe.layers.yolo import YoloHead
from inspector.graph import Node, Tensor

NOTHING = np.array([[0, -1, -1, -1, -1, -1, -1]], FLOAT)
"""The one row that stands for no detection."""


@builtin("YoloDetectionOutput", "Yolov3DetectionOutput", to="onnx")
def yolo_output(node: Node, b: OnnxBuilder) -> Tensor:
    """The ops decode every box with its best class. One NonMaxSuppression serves all classes, as in the layer."""
    layer = node.native
    maps = [_decoded(b, layer, x, layer.anchors(index)) for index, x in enumerate(b.inputs(node))]
    centres, sizes, chances = (
        b.op("Concat", parts, axis=0) if parts[1:] else parts[0] for parts in zip(*maps, strict=True)
    )
    labels, best = as_floats(b, b.op("ArgMax", [chances], axis=1)), b.op("ReduceMax", [chances], axes=[1])
    scores, reaches = b.reshape(best, [-1]), affine(b, sizes, 0.5)
    corners = b.op("Concat", [b.op("Sub", [centres, reaches]), b.op("Add", [centres, reaches])], axis=1)
    if layer.is_ranked:
        kept = best_apart(b, corners, scores, layer.floor, layer.overlap)
        columns = [affine(b, labels, 1, 1), best, corners]
    else:
        passes = as_floats(b, b.op("Greater", [scores, layer.floor]))
        kept = best_apart(b, b.op("Clip", [corners], min=0.0, max=1.0), passes, 0.0, layer.overlap)
        columns = [labels, best, centres, sizes]
    rows = padded(b, b.op("Gather", [b.op("Concat", columns, axis=1), kept]), [1], [0])
    count = b.op("Max", [as_floats(b, b.op("Shape", [kept])), 1.0])
    found = b.op("Slice", [b.op("Concat", [rows, NOTHING], axis=0)], starts=[0], ends=as_indices(b, count), axes=[0])
    return b.reshape(found, [1, 1, -1, 7])


def _decoded(b: OnnxBuilder, layer: YoloHead, x: Tensor, anchors: np.ndarray) -> list[Tensor]:
    """Every box's centre and size, as fractions of the image, and its score for each class."""
    rows, columns = b.dims(x)[2:]
    cells = b.reshape(b.op("Transpose", [x], perm=[0, 2, 3, 1]), [-1, layer.num_box, 5 + layer.num_classes])
    moves, growths, presence, classes = b.op("Split", [cells], axis=2, split=[2, 2, 1, layer.num_classes], outputs=4)
    extent = as_floats(b, b.vector([columns, rows]))
    centres = b.op("Div", [b.op("Add", [cell_places(b, rows, columns), b.op("Sigmoid", [moves])]), extent])
    sizes = b.op("Div", [b.op("Mul", [b.op("Exp", [growths]), anchors]), extent])
    chances = softmax_along(b, classes, 2) if layer.has_softmax else b.op("Sigmoid", [classes])
    chances = b.op("Mul", [chances, b.op("Sigmoid", [presence])])
    return [b.reshape(centres, [-1, 2]), b.reshape(sizes, [-1, 2]), b.reshape(chances, [-1, layer.num_classes])]
