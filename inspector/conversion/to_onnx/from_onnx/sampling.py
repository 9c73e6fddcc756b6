"""Resizing and sampling."""

import itertools
from functools import reduce
from typing import Any

import numpy as np

from inspector.conversion.registry import Refusal, Results
from inspector.conversion.to_onnx.builder import OnnxBuilder
from inspector.conversion.to_onnx.from_onnx.lowering import lower, rule
from inspector.conversion.to_onnx.idioms import affine, scalar, transposed
from inspector.conversion.to_onnx.sizes import Extent
from inspector.formats.onnx.opsets import resize_attributes
from inspector.graph import Node, Tensor


@rule("Upsample")
def upsample(node: Node, b: OnnxBuilder) -> Results:
    """It is a Resize with asymmetric coordinates."""
    x, scales = b.inputs(node, 2)
    attrs = resize_attributes(b.setting(node, "mode"))
    return lower(node, b, lambda: b.op("Resize", [x], scales=scales or node.attrs["scales"], opset=13, **attrs))


_MOST_MIXED = 2**22
"""Elements of the largest matrix that stands for a Resize along one axis."""


@rule("Resize")
def resize(node: Node, b: OnnxBuilder) -> Results:
    """A resampling along some axes."""
    x, y = b.value(node.inputs[0]), b.output(node)

    def axis_by_axis() -> Tensor | None:
        """Along each axis it is a fixed linear map, so a Gather picks the values, or a MatMul mixes them."""
        others = [b.source.tensors.get(name) for name in node.inputs[1:]]
        attrs = b.attrs(node)
        if x.dtype != np.float32 or not all(t is None or t.is_constant for t in others):
            return None
        if attrs.get("coordinate_transformation_mode") == "tf_crop_and_resize":
            return None
        scales, result = _scales(node, b), x
        for axis, (size, new, scale) in enumerate(zip(b.dims(x), b.dims(y), scales, strict=True)):
            if scale == 1:
                continue
            if not isinstance(size, int) or not isinstance(new, int) or not 0 < size * new <= _MOST_MIXED:
                return None
            matrix = _resampling(node, b, size, new, scale)
            if attrs["mode"] == "nearest":
                result = b.op("Gather", [result, matrix.argmax(0)], axis=axis)
                continue
            b.emulate("A NaN or an infinity spreads along the whole axis.")
            order = list(range(b.rank(x)))
            order[axis], order[-1] = order[-1], axis
            result = transposed(b, b.op("MatMul", [transposed(b, result, order), matrix]), order)
        return result

    return lower(node, b, axis_by_axis)


def _scales(node: Node, b: OnnxBuilder) -> list[float | None]:
    """The scale of each axis, or None where the op gives a size instead."""
    x, y = b.source.tensors[node.inputs[0]], b.output(node)
    axes = [b.axis(x, axis) for axis in node.attrs.get("axes", range(b.rank(x)))]
    given = dict(zip(axes, b.setting(node, "scales") or (), strict=False))
    if not given:
        sizes = zip(x.shape or (), y.shape or (), strict=True)
        given = {axis: None for axis, (size, new) in enumerate(sizes) if axis in axes and (size != new or not size)}
        if (policy := node.attrs.get("keep_aspect_ratio_policy", "stretch")) != "stretch":
            ratios = [size / x.dims[axis] for axis, size in zip(axes, b.setting(node, "sizes"), strict=True)]
            given = dict.fromkeys(axes, min(ratios) if policy == "not_larger" else max(ratios))
    return [given.get(axis, 1) for axis in range(b.rank(x))]


def _resampling(node: Node, b: OnnxBuilder, size: int, new: int, scale: float | None) -> np.ndarray:
    """The weight of each old place in each new one. It is what the op itself makes of an identity matrix."""
    opset = b.source.native.opsets[""]
    attrs = {name: value for name, value in node.attrs.items() if name not in ("axes", "keep_aspect_ratio_policy")}
    empty = np.zeros(0, np.float32)
    how: dict[str, Any] = {"sizes": [size, new]} if scale is None else {"scales": [1.0, scale]}
    how = ({"roi": empty, "scales": empty} if 10 < opset < 13 else {}) | how
    matrix = b.op("Resize", [Tensor.of(np.eye(size), np.float32)], opset=opset, **how, **attrs)
    if matrix.shape != (size, new) or not matrix.is_constant:
        raise Refusal("Its scale and its size disagree.", "Give the Resize a size that its scale gives exactly.")
    return matrix.read()


@rule("GridSample")
def grid_sample(node: Node, b: OnnxBuilder) -> Results:
    """The neighbours of each point are gathered from the flattened image, and weighted."""
    (x, grid), attrs = b.inputs(node), b.attrs(node)

    def neighbours(coordinate: Tensor, size: Extent) -> list[tuple[Tensor, Tensor]]:
        """Along one axis, the index and the weight of each neighbour."""
        length = scalar(b, size)
        last = affine(b, length, 1, -1)
        stretched = b.op("Mul", [affine(b, coordinate, 1, 1), last if attrs["align_corners"] else length])
        place = affine(b, stretched if attrs["align_corners"] else affine(b, stretched, 1, -1), 0.5)
        if attrs["padding_mode"] == "border":
            place = b.op("Clip", [place, 0, last])
        if attrs["mode"] == "nearest":
            found = [(b.op("Round", [place]), Tensor.of(1, np.float32))]
        else:
            low = b.op("Floor", [place])
            fraction = b.op("Sub", [place, low])
            found = [(low, b.op("Sub", [1, fraction])), (affine(b, low, 1, 1), fraction)]
        pairs = []
        for index, weight in found:
            inside = b.op("Clip", [index, 0, last])
            pairs.append(
                (b.op("Cast", [inside], to=np.int64), b.op("Where", [b.op("Equal", [inside, index]), weight, 0]))
            )
        return pairs

    def by_gathering() -> Tensor | None:
        is_plain = "cubic" not in attrs["mode"] and attrs["padding_mode"] != "reflection"
        if not is_plain or b.rank(x) != 4 or not x.dtype == grid.dtype == np.float32:
            return None
        (n, channels, height, width), (_, rows, columns, _) = b.dims(x), b.dims(grid)
        image, points = b.reshape(x, [n, channels, height * width]), b.reshape(grid, [n, 1, rows * columns, 2])
        across, down = (
            neighbours(b.op("Gather", [points, np.array(at)], axis=3), size) for at, size in enumerate((width, height))
        )
        terms = []
        for (row, row_weight), (column, column_weight) in itertools.product(down, across):
            index = b.op("Add", [b.op("Mul", [row, b.vector([width])]), column])
            values = b.op("GatherElements", [image, b.op("Expand", [index, [1, channels, 1]])], axis=2)
            terms.append(b.op("Mul", [values, b.op("Mul", [row_weight, column_weight])]))
        return b.reshape(reduce(lambda total, term: b.op("Add", [total, term]), terms), [n, channels, rows, columns])

    return lower(node, b, by_gathering)
