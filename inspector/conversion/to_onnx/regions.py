"""Rules for the layers that pool regions of interest."""

import numpy as np

from inspector.conversion.registry import builtin
from inspector.conversion.to_onnx.builder import FLOAT, OnnxBuilder
from inspector.conversion.to_onnx.idioms import affine, as_floats, as_indices, counting, filled, padded, scalar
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
    producer = b.source.producers.get(node.inputs[1])
    if b.opset >= WRITTEN_OUT_FROM or (producer and producer.traits.family == "Proposal"):
        b.explain(
            f"OpenCV 5 lacks MaxRoiPool, and so does onnxruntime from opset {WRITTEN_OUT_FROM}. So a Scan takes one "
            "pixel of every bin at a time."
        )
        return _written_out(b, layer, x, regions)
    b.note(f"OpenCV 5 has no MaxRoiPool. For it, ask for opset {WRITTEN_OUT_FROM}, where ROIPooling is decomposed.")
    bins = [layer.pooled_h, layer.pooled_w]
    return b.op("MaxRoiPool", [x, regions], pooled_shape=bins, spatial_scale=layer.spatial_scale)


def _written_out(b: OnnxBuilder, layer: ROIPooling, x: Tensor, regions: Tensor) -> Tensor:
    """What describes a bin has the axes (regions, rows of bins, columns of bins)."""
    _, channels, height, width = b.dims(x)
    item, *corners = _columns(b, regions)
    x1, y1, x2, y2 = (_rounded(b, affine(b, corner, layer.spatial_scale)) for corner in corners)
    edges = _edges(b, y1, y2, np.arange(layer.pooled_h, dtype=FLOAT)[:, None], height)
    rows, has_rows = _taps(b, *edges), b.op("Less", edges)
    edges = _edges(b, x1, x2, np.arange(layer.pooled_w, dtype=FLOAT), width)
    columns, has_columns = _taps(b, *edges), b.op("Less", edges)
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


def _columns(b: OnnxBuilder, regions: Tensor) -> list[Tensor]:
    """The item and the four coordinates, each as (regions, 1, 1)."""
    return b.op("Split", [b.op("Unsqueeze", [regions], axes=[2])], axis=1, split=[1] * 5, outputs=5)


def _edges(b: OnnxBuilder, first: Tensor, last: Tensor, bins: np.ndarray, size: Extent) -> list[Tensor]:
    """Along one axis of the image: where each of ROIPooling's bins starts and ends."""
    length = b.op("Div", [b.op("Max", [affine(b, b.op("Sub", [last, first]), 1, 1), 1.0]), bins.size])
    return [
        b.op("Clip", [b.op("Add", [b.op(op, [b.op("Mul", [edges, length])]), first])], min=0.0, max=scalar(b, size))
        for op, edges in (("Floor", bins), ("Ceil", bins + 1))
    ]


def _runs(b: OnnxBuilder, start: Tensor, end: Tensor) -> Tensor:
    """From the start of each bin, as many places as the longest bin has, on a new first axis."""
    lengths = padded(b, b.reshape(b.op("Sub", [end, start]), [-1]), [0], [1], 1.0)  # There may be no region.
    longest = b.op("ReduceMax", [lengths])
    offsets = b.op("Unsqueeze", [counting(b, Size(b, lambda: as_indices(b, longest)))], axes=[1, 2, 3])
    return b.op("Add", [start, offsets])


def _taps(b: OnnxBuilder, start: Tensor, end: Tensor) -> Tensor:
    """The pixels of each bin, on a new first axis. A bin that is shorter than the longest repeats its last."""
    return as_indices(b, b.op("Min", [_runs(b, start, end), b.op("Relu", [affine(b, end, 1, -1)])]))


@builtin("PSROIPooling", to="onnx")
def ps_roi_pooling(node: Node, b: OnnxBuilder) -> Tensor:
    """ONNX has no position-sensitive pooling, so a Scan adds up one pixel of every bin at a time."""
    layer, (x, rois) = node.native, b.inputs(node)
    side, channels, (batch, _, height, width) = layer.group_size, layer.output_dim, b.dims(x)
    item, *corners = _columns(b, b.reshape(rois, [b.dims(rois)[0], 5]))
    rounded = zip((_rounded(b, corner) for corner in corners), (0, 0, 1, 1), strict=True)
    x1, y1, x2, y2 = (affine(b, affine(b, corner, 1, extra), layer.spatial_scale) for corner, extra in rounded)
    bins = np.arange(side, dtype=FLOAT)
    rows, heights = _summed_taps(b, y1, y2, bins[:, None], height)
    columns, widths = _summed_taps(b, x1, x2, bins, width)
    # Each bin has a plane of its own, with a row and a column of zeros for the taps that are past its end.
    planes = padded(b, b.reshape(x, [batch, channels, side * side, height, width]), [0, 0], [1, 1])
    pixels = b.reshape(b.op("Transpose", [planes], perm=[0, 2, 3, 4, 1]), [-1, channels])
    plane = b.op("Add", [b.op("Mul", [as_indices(b, item), side * side]), np.arange(side * side).reshape(side, side)])
    rows = b.op("Mul", [b.op("Add", [b.op("Mul", [plane, [height + 1]]), rows]), [width + 1]])
    places = b.op("Flatten", [b.op("Add", [b.op("Unsqueeze", [rows], axes=[1]), columns])], axis=2)

    def visit(pixels: Tensor, sums: Tensor, place: Tensor) -> list[Tensor]:
        return [pixels, b.op("Add", [sums, b.op("Gather", [pixels, place])])]

    _, sums = scan(b, visit, [pixels, filled(b, [b.dims(places)[1], channels], 0.0)], [places])
    areas = b.op("Unsqueeze", [b.op("Max", [b.op("Mul", [heights, widths]), 1.0])], axes=[3])
    return b.op("Transpose", [b.op("Div", [b.reshape(sums, [-1, side, side, channels]), areas])], perm=[0, 3, 1, 2])


def _summed_taps(b: OnnxBuilder, first: Tensor, last: Tensor, bins: np.ndarray, size: Extent) -> tuple[Tensor, Tensor]:
    """Along one axis: the pixels of each of PSROIPooling's bins, filled up with `size`, and how many it has."""
    length, limit = b.op("Div", [b.op("Max", [b.op("Sub", [last, first]), 0.1]), bins.size]), scalar(b, size)
    start, end = (
        b.op("Clip", [b.op(op, [b.op("Add", [b.op("Mul", [edges, length]), first])])], min=0.0, max=limit)
        for op, edges in (("Floor", bins), ("Ceil", bins + 1))
    )
    runs = _runs(b, start, end)
    return as_indices(b, b.op("Where", [b.op("Less", [runs, end]), runs, limit])), b.op("Sub", [end, start])


@builtin("ROIAlign", to="onnx")
def roi_align(node: Node, b: OnnxBuilder) -> Tensor:
    """ONNX's RoiAlign, without the shift of half a pixel that it has by default from opset 16."""
    layer, (x, rois) = node.native, b.inputs(node)
    items, corners = b.op("Split", [b.reshape(rois, [b.dims(rois)[0], 5])], axis=1, split=[1, 4], outputs=2)
    return b.op(
        "RoiAlign",
        [x, corners, as_indices(b, b.reshape(items, [-1]))],
        output_height=layer.pooled_h,
        output_width=layer.pooled_w,
        spatial_scale=layer.spatial_scale,
        sampling_ratio=layer.samples,
        coordinate_transformation_mode="output_half_pixel" if b.opset >= 16 else None,
    )
