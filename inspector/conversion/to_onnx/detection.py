"""The rule for SSD's DetectionOutput.

Every tensor keeps a place for each candidate, in the order of the result: by item, then class, then falling score.
A candidate that is turned down has its score set to minus infinity, and only the last step leaves it out.
"""

import numpy as np

from inspector.conversion.registry import builtin
from inspector.conversion.to_onnx.builder import OnnxBuilder
from inspector.conversion.to_onnx.idioms import as_floats, counting, filled, padded
from inspector.conversion.to_onnx.scan import scan
from inspector.conversion.to_onnx.suppression import at_most as _at_most
from inspector.conversion.to_onnx.suppression import halves, survivors
from inspector.conversion.to_onnx.yolo import yolo_output
from inspector.formats.caffe.layers.detection import FAR_CORNER, DetectionOutput, Suppression
from inspector.formats.caffe.layers.yolo import YoloHead
from inspector.graph import Node, Tensor


@builtin("DetectionOutput", to="onnx")
def detection_output(node: Node, b: OnnxBuilder) -> Tensor:
    """ONNX has only the middle of this layer, NonMaxSuppression. The ops before it decode the boxes and choose each
    class's best; those after it keep each image's best and lay them out in SSD's rows of seven numbers.
    """
    if isinstance(node.native, YoloHead):
        b.explain("This is caffe-yolov2's layer: the ops decode every box, and suppress them in the map's order.")
        return yolo_output(node, b)
    layer, (locations, confidences, priors) = node.native, map(b.value, node.inputs[:3])
    batch = b.dims(locations)[0]
    items = b.reshape(counting(b, batch), [-1, 1])
    nothing = padded(b, items, [0], [6], -1.0)
    classes = [label for label in range(layer.num_classes) if label != layer.background_label_id]
    if not classes or 0 in (layer.nms_param.top_k, layer.keep_top_k):
        return b.reshape(nothing, [1, 1, -1, 7])

    scores, places = _candidates(b, layer, confidences, classes)
    each = b.dims(scores)[2]
    boxes = _chosen(b, layer, _decoded(b, layer, locations, priors), places, classes)
    whole = boxes if layer.normalized_bbox else b.op("Add", [boxes, FAR_CORNER])
    kept = _suppressed(b, layer, b.reshape(whole, [-1, each, 4]), b.reshape(scores, [-1, each]))
    kept = _best(b, b.reshape(kept, [batch, each * len(classes)]), layer.keep_top_k)
    is_kept = b.op("Greater", [b.reshape(kept, [-1]), _floor(layer)])

    shape = b.op("Shape", [scores])
    names = [b.reshape(items, [-1, 1, 1]), np.array(classes, np.float32).reshape(1, -1, 1)]
    columns = [b.reshape(column, [-1, 1]) for column in (*(b.op("Expand", [name, shape]) for name in names), scores)]
    rows = b.op("Concat", [*columns, b.reshape(boxes, [-1, 4])], axis=1)
    # With no detection in the whole batch, SSD gives each item one row of -1.
    is_empty = b.op("Less", [b.op("ReduceMax", [as_floats(b, is_kept)]), 0.5])
    wanted = b.op("Concat", [is_kept, b.op("Expand", [is_empty, [batch]])], axis=0)
    found = b.op("Compress", [b.op("Concat", [rows, nothing], axis=0), wanted], axis=0)
    return b.reshape(found, [1, 1, -1, 7])


def _floor(layer: DetectionOutput) -> float:
    """The score that a detection must exceed."""
    return -np.inf if layer.confidence_threshold is None else layer.confidence_threshold


def _candidates(b: OnnxBuilder, layer: DetectionOutput, confidences: Tensor, classes: list[int]) -> list[Tensor]:
    """The top_k scores of each class, best first, and their priors' indices. Both are (batch, classes, top_k)."""
    scores = b.reshape(confidences, [b.dims(confidences)[0], -1, layer.num_classes])
    scores = b.op("Transpose", [scores], perm=[0, 2, 1])
    if len(classes) < layer.num_classes:
        scores = b.op("Gather", [scores, classes], axis=1)
    return b.op("TopK", [scores, [_at_most(b, b.dims(scores)[2], layer.nms_param.top_k)]], axis=2, outputs=2)


def _decoded(b: OnnxBuilder, layer: DetectionOutput, locations: Tensor, priors: Tensor) -> Tensor:
    """The corners of every box, as (batch, priors, classes that have boxes of their own, 4)."""
    offsets = b.reshape(locations, [b.dims(locations)[0], -1, layer.location_classes, 4])
    corners, variances = _parts_of(b, priors)
    if not layer.variance_encoded_in_target:
        offsets = b.op("Mul", [offsets, variances])
    if layer.code_type == "CORNER":
        return b.op("Add", [offsets, corners])
    low, high = halves(b, corners if layer.normalized_bbox else b.op("Add", [corners, FAR_CORNER]))
    sizes = b.op("Sub", [high, low])
    if layer.code_type == "CORNER_SIZE":
        return b.op("Add", [b.op("Mul", [offsets, b.op("Concat", [sizes, sizes], axis=3)]), corners])
    moves, growths = halves(b, offsets)
    centres = b.op("Add", [b.op("Mul", [moves, sizes]), b.op("Mul", [b.op("Add", [low, high]), 0.5])])
    reaches = b.op("Mul", [b.op("Exp", [growths]), b.op("Mul", [sizes, 0.5])])
    return b.op("Concat", [b.op("Sub", [centres, reaches]), b.op("Add", [centres, reaches])], axis=3)


def _parts_of(b: OnnxBuilder, priors: Tensor) -> list[Tensor]:
    """The priors' corners and variances, each (1, priors, 1, 4). The first set of priors serves the whole batch."""
    if b.dims(priors)[0] != 1:
        priors = b.op("Gather", [priors, [0]])
    if b.dims(priors)[1] == 1:  # Proposals have no variances, and none are read.
        return [b.reshape(priors, [1, -1, 1, 4])] * 2
    return b.op("Split", [b.reshape(priors, [2, -1, 1, 4])], axis=0, split=[1, 1], outputs=2)


def _chosen(b: OnnxBuilder, layer: DetectionOutput, boxes: Tensor, places: Tensor, classes: list[int]) -> Tensor:
    """The candidates' boxes, as (batch, classes * top_k, 4)."""
    if not layer.share_location:
        places = b.op("Add", [b.op("Mul", [places, layer.num_classes]), np.array(classes, np.int64).reshape(-1, 1)])
    places = b.op("Tile", [b.reshape(places, [b.dims(places)[0], -1, 1]), [1, 1, 4]])
    return b.op("GatherElements", [b.reshape(boxes, [b.dims(boxes)[0], -1, 4]), places], axis=1)


def _suppressed(b: OnnxBuilder, layer: DetectionOutput, boxes: Tensor, scores: Tensor) -> Tensor:
    """The scores, a row for each item and class, without those of boxes that overlap a better one."""
    if layer.nms_param.eta < 1 and layer.nms_param.nms_threshold > 0.5:
        return b.op("Where", [_survives_adaptively(b, layer.nms_param, boxes), scores, -np.inf])
    # To SSD a box that is flat or inside out overlaps nothing. ONNX would swap its corners, and OpenCV takes two flat
    # boxes to overlap wholly, so such boxes go round the suppression.
    low, high = halves(b, boxes)
    has_area = b.op("Greater", [b.op("ReduceMin", [b.op("Sub", [high, low])], axes=[2], keepdims=0), 0.0])
    each = b.dims(scores)[1]
    is_contested = b.op("And", [has_area, b.op("Greater", [scores, _floor(layer)])])
    selected = survivors(b, boxes, is_contested, layer.nms_param.nms_threshold)
    row, column = (b.op("Gather", [selected, index], axis=1) for index in (0, 2))
    places = b.op("Add", [b.op("Mul", [row, [each]]), column])
    safe = b.reshape(b.op("Where", [has_area, -np.inf, scores]), [-1])
    return b.op("ScatterElements", [safe, places, b.op("Gather", [b.reshape(scores, [-1]), places])])


def _survives_adaptively(b: OnnxBuilder, settings: Suppression, boxes: Tensor) -> Tensor:
    b.explain("With an eta the threshold falls after each box, which NonMaxSuppression cannot do, so a Scan does.")

    def area(low: Tensor, high: Tensor) -> Tensor:
        return b.op("ReduceProd", [b.op("Relu", [b.op("Sub", [high, low])])], axes=[2], keepdims=0)

    def visit(boxes: Tensor, worst: Tensor, limit: Tensor, place: Tensor) -> list[Tensor]:
        """`worst` is each box's largest overlap with one that has been kept."""
        survives = b.op("Not", [b.op("Greater", [b.op("Gather", [worst, place], axis=1), limit])])
        (low, high), (own_low, own_high) = halves(b, boxes), halves(b, b.op("Gather", [boxes, place], axis=1))
        shared = area(b.op("Max", [low, own_low]), b.op("Min", [high, own_high]))
        union = b.op("Sub", [b.op("Add", [area(low, high), area(own_low, own_high)]), shared])
        overlaps = b.op("And", [b.op("Greater", [shared, 0.0]), survives])
        worst = b.op("Where", [overlaps, b.op("Max", [worst, b.op("Div", [shared, union])]), worst])
        falls = b.op("And", [survives, b.op("Greater", [limit, 0.5])])
        return [boxes, worst, b.op("Where", [falls, b.op("Mul", [limit, settings.eta]), limit]), survives]

    rows, each, _ = b.dims(boxes)
    states = [boxes, filled(b, [rows, each], 0.0), filled(b, [rows, 1], settings.nms_threshold)]
    survives = scan(b, visit, states, [b.reshape(counting(b, each, np.int64), [-1, 1])])[-1]
    return b.op("Transpose", [b.op("Squeeze", [survives], axes=[2])], perm=[1, 0])


def _best(b: OnnxBuilder, scores: Tensor, limit: int) -> Tensor:
    """The scores, a row for each item, without any but the best `limit` of each row."""
    sizes = b.dims(scores)
    if (number := _at_most(b, sizes[1], limit)) == sizes[1]:
        return scores
    best, places = b.op("TopK", [scores, [number]], axis=1, outputs=2)
    return b.op("ScatterElements", [filled(b, sizes, -np.inf), places, best], axis=1)
