"""The rule for Fast R-CNN's ROIPooling."""

import numpy as np

from inspector.conversion.registry import builtin
from inspector.conversion.to_onnx.builder import FLOAT, OnnxBuilder
from inspector.conversion.to_onnx.idioms import affine, as_floats, as_indices, counting, filled, scalar
from inspector.conversion.to_onnx.scan import scan
from inspector.conversion.to_onnx.sizes import Extent, Size
from inspector.formats.caffe.layers.pooling import LOWEST, ROIPooling
from inspector.graph import Node, Tensor

WRITTEN_OUT_FROM = 22
"""The opset from which onnxruntime has no MaxRoiPool."""


@builtin("ROIPooling", to="onnx")
def roi_pooling(node: Node, b: OnnxBuilder) -> Tensor:
    """ONNX's MaxRoiPool is this very layer, with the same rounding of corners and bins."""
    layer, (x, rois) = node.native, b.inputs(node)
    regions = b.reshape(rois, [b.dims(rois)[0], 5])
    if b.opset >= WRITTEN_OUT_FROM:
        b.explain("Runtimes lack MaxRoiPool at this opset, so a Scan takes one pixel of every bin at a time.")
        return _written_out(b, layer, x, regions)
    b.note(f"OpenCV 5 has no MaxRoiPool. For it, ask for opset {WRITTEN_OUT_FROM}, where ROIPooling is decomposed.")
    bins = [layer.pooled_h, layer.pooled_w]
    return b.op("MaxRoiPool", [x, regions], pooled_shape=bins, spatial_scale=layer.spatial_scale)


def _written_out(b: OnnxBuilder, layer: ROIPooling, x: Tensor, regions: Tensor) -> Tensor:
    """What describes a bin has the axes (regions, rows of bins, columns of bins)."""
    _, channels, height, width = b.dims(x)
    item, *corners = b.op("Split", [b.op("Unsqueeze", [regions], axes=[2])], axis=1, split=[1] * 5, outputs=5)
    x1, y1, x2, y2 = (_rounded(b, affine(b, corner, layer.spatial_scale)) for corner in corners)
    rows, has_rows = _taps(b, y1, y2, np.arange(layer.pooled_h, dtype=FLOAT)[:, None], height)
    columns, has_columns = _taps(b, x1, x2, np.arange(layer.pooled_w, dtype=FLOAT), width)
    rows = b.op("Mul", [b.op("Add", [b.op("Mul", [as_indices(b, item), [height]]), rows]), [width]])
    places = b.op("Flatten", [b.op("Add", [b.op("Unsqueeze", [rows], axes=[1]), columns])], axis=2)

    def visit(pixels: Tensor, best: Tensor, place: Tensor) -> list[Tensor]:
        return [pixels, b.op("Max", [best, b.op("Gather", [pixels, place])])]

    pixels = b.reshape(b.op("Transpose", [x], perm=[0, 2, 3, 1]), [-1, channels])
    _, best = scan(b, visit, [pixels, filled(b, [b.dims(places)[1], channels], LOWEST)], [places])
    best = b.reshape(best, [-1, layer.pooled_h, layer.pooled_w, channels])
    has_pixels = b.op("Unsqueeze", [b.op("And", [has_rows, has_columns])], axes=[3])
    return b.op("Transpose", [b.op("Where", [has_pixels, best, 0.0])], perm=[0, 3, 1, 2])


def _rounded(b: OnnxBuilder, x: Tensor) -> Tensor:
    """Caffe rounds halves away from zero, and Round to even. A Cast truncates, and trunc(2x) - trunc(x) is exact."""
    return as_floats(b, b.op("Sub", [as_indices(b, affine(b, x, 2)), as_indices(b, x)]))


def _taps(b: OnnxBuilder, first: Tensor, last: Tensor, bins: np.ndarray, size: Extent) -> tuple[Tensor, Tensor]:
    """Along one axis of the image: the pixels of each bin, on a new first axis, and whether it has any.

    A bin that is shorter than the longest repeats its last pixel.
    """
    length = b.op("Div", [b.op("Max", [affine(b, b.op("Sub", [last, first]), 1, 1), 1.0]), bins.size])
    start, end = (
        b.op("Clip", [b.op("Add", [b.op(op, [b.op("Mul", [edges, length])]), first])], min=0.0, max=scalar(b, size))
        for op, edges in (("Floor", bins), ("Ceil", bins + 1))
    )
    longest = b.op("Max", [b.op("ReduceMax", [b.op("Sub", [end, start])], keepdims=0), [1.0]])
    offsets = b.op("Unsqueeze", [counting(b, Size(b, lambda: as_indices(b, longest)))], axes=[1, 2, 3])
    taps = b.op("Min", [b.op("Add", [start, offsets]), b.op("Relu", [affine(b, end, 1, -1)])])
    return as_indices(b, taps), b.op("Less", [start, end])
