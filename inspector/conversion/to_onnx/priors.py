"""The rule for SSD's prior boxes."""

from collections.abc import Sequence

import numpy as np

from inspector.conversion.registry import builtin
from inspector.conversion.to_onnx.builder import FLOAT, OnnxBuilder
from inspector.conversion.to_onnx.idioms import as_floats, counting
from inspector.conversion.to_onnx.sizes import Extent, Size
from inspector.formats.caffe.layers.detection import PriorBox
from inspector.graph import Computed, Node, Tensor

ALONG_X, ALONG_Y = np.array([1, 0, 1, 0], FLOAT), np.array([0, 1, 0, 1], FLOAT)
"""Which of a box's xmin, ymin, xmax and ymax move with its column, and which with its row."""


@builtin("PriorBox", "PriorBoxClustered", to="onnx")
def prior_box(node: Node, b: OnnxBuilder) -> Tensor:
    """The boxes depend only on the sizes of the feature map and the image. Those are fixed, so they are a constant."""
    layer, (features, image) = node.native, b.inputs(node)
    cells, pixels = b.dims(features)[2:], layer.image_size or b.dims(image)[2:]
    fixed = [size for size in (*cells, *pixels) if not isinstance(size, Size)]
    if len(fixed) < 4:
        b.explain("The boxes depend on the sizes of the feature map and the image, so they are laid out at run time.")
        return _laid_out(b, layer, cells, pixels)
    shape = (1, 2, fixed[0] * fixed[1] * len(layer.box_sizes) * 4)
    return Tensor("", FLOAT, shape, Computed(lambda: _table(layer, *fixed).reshape(shape)), label="priors")


def _reaches(layer: PriorBox) -> np.ndarray:
    """For each box of a cell, how far its four edges are from the centre, in pixels."""
    return np.array([(-width, -height, width, height) for width, height in layer.box_sizes], FLOAT) / 2


def _offsets(layer: PriorBox) -> np.ndarray:
    """For each box of a cell, where its centre is within the cell, once for each corner."""
    return np.tile(np.array(layer.box_offsets, FLOAT), 2)


def _table(layer: PriorBox, rows: int, columns: int, height: int, width: int) -> np.ndarray:
    step_y, step_x = layer.steps or (height / rows, width / columns)
    y, x = (np.arange(count, dtype=FLOAT) for count in (rows, columns))
    cells = y.reshape(-1, 1, 1, 1) * ALONG_Y + x.reshape(-1, 1, 1) * ALONG_X
    centres = (cells + _offsets(layer)) * np.array([step_x, step_y] * 2, FLOAT)
    table = np.empty((2, rows, columns, len(layer.box_sizes), 4), FLOAT)
    table[0] = (centres + _reaches(layer)) / np.array([width, height] * 2, FLOAT)
    table[1] = layer.variances
    if layer.clip:
        table[0] = table[0].clip(0, 1)
    return table


def _laid_out(b: OnnxBuilder, layer: PriorBox, cells: Sequence[Extent], pixels: Sequence[Extent]) -> Tensor:
    """What `_table` computes, in ops."""
    (rows, columns), (height, width) = cells, pixels
    image = as_floats(b, b.vector([width, height] * 2))
    y = b.op("Mul", [b.reshape(counting(b, rows), [-1, 1, 1, 1]), ALONG_Y])
    x = b.op("Mul", [b.reshape(counting(b, columns), [1, -1, 1, 1]), ALONG_X])
    if layer.steps:
        steps = Tensor.of(layer.steps[::-1] * 2, FLOAT)
    else:
        steps = b.op("Div", [image, as_floats(b, b.vector([columns, rows] * 2))])
    centres = b.op("Mul", [b.op("Add", [b.op("Add", [y, x]), _offsets(layer)]), steps])
    corners = b.op("Div", [b.op("Add", [centres, _reaches(layer)]), image])
    if layer.clip:
        corners = b.op("Clip", [corners], min=0.0, max=1.0)
    variances = b.op("Expand", [np.array(layer.variances, FLOAT), b.op("Shape", [corners])])
    return b.reshape(b.op("Concat", [corners, variances], axis=0), [1, 2, -1])
