"""Resize, and the Upsample of older opsets."""

from functools import partial, reduce
from typing import Any

import numpy as np

from inspector.conversion.registry import Refusal
from inspector.conversion.to_caffe.builder import CaffeBuilder
from inspector.conversion.to_caffe.forms.arithmetic import add, multiply
from inspector.conversion.to_caffe.forms.convolution import deconvolve
from inspector.conversion.to_caffe.forms.indexing import take
from inspector.conversion.to_caffe.forms.interpolation import Taps, taps_of
from inspector.conversion.to_caffe.forms.layout import around, concat, folded, on_axis, reshape, resized, uniform
from inspector.conversion.to_caffe.forms.linear import dense, matmul
from inspector.conversion.to_caffe.forms.tables import MANY_TERMS
from inspector.conversion.to_caffe.forms.windows import Window
from inspector.conversion.to_caffe.rules.support import axis_of, is_float, rule, setting, source_type, unsupported
from inspector.graph import Node, Tensor

_BEFORE_OPSET_11: dict[str, Any] = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}

_SHORT_AXIS = 64
"""Without index tables, slices pick the neighbours of up to this many results. Past it, a matrix reads better."""


@rule("Resize", "Upsample")
def resize(node: Node, b: CaffeBuilder) -> Tensor:
    """Stock Caffe has no resizing. At a fixed size each result is a fixed mix of its neighbours, one axis at a time."""
    x = b.value(node.inputs[0])
    attrs = _BEFORE_OPSET_11 | b.attrs(node)
    if attrs["mode"] != "nearest" and not is_float(b, node.inputs[0]):
        reason = f"and runtimes round the result differently for {source_type(b, node.inputs[0])}"
        raise unsupported("mode", attrs["mode"], reason, "Cast the input to float first.")
    taps = _taps(node, b, x, attrs)
    if not taps:
        return x

    def one_axis_at_a_time() -> Tensor:
        y = x
        for axis in sorted(taps, key=lambda axis: (taps[axis].count / taps[axis].size, -axis)):
            y = _resample(b, y, axis, taps[axis])
        for axis, along in taps.items():
            if not along.inside.all():
                border = uniform(resized(y.dims, axis, 1), attrs["extrapolation_value"])
                index = np.where(along.inside, np.arange(along.count), along.count)
                y = take(b, concat(b, [y, border], axis), axis, index)
        return y

    if len(x.dims) != 4 or min(taps) < 2:
        return one_axis_at_a_time()
    plane = [taps.get(axis) or _linear("half_pixel", x.dims[axis], x.dims[axis]) for axis in (2, 3)]
    forms = [_repeating_layer] if attrs["mode"] == "nearest" else [_interp_layer, _bilinear_deconvolution]
    return b.first(*(partial(form, b, x, plane) for form in forms), one_axis_at_a_time)


def _taps(node: Node, b: CaffeBuilder, x: Tensor, attrs: dict[str, Any]) -> dict[int, Taps]:
    """The taps of each axis that changes."""
    is_old, mode = node.op == "Upsample" or b.opset < 11, attrs["coordinate_transformation_mode"]
    axes = [axis_of(x, axis) for axis in attrs.get("axes") or range(len(x.dims))]
    scales, sizes = setting(b, node, "scales", 1 if is_old else 2), setting(b, node, "sizes", 3)
    roi = (mode == "tf_crop_and_resize" and setting(b, node, "roi", 1)) or [0] * len(axes) + [1] * len(axes)
    dims = b.output(node).dims
    if sizes:
        scales = [size / x.dims[axis] for axis, size in zip(axes, sizes, strict=True)]
        if (policy := attrs.get("keep_aspect_ratio_policy", "stretch")) != "stretch":
            scales = [min(scales) if policy == "not_larger" else max(scales)] * len(axes)
    taps = {}
    for index, (axis, scale) in enumerate(zip(axes, scales, strict=True)):
        if mode in ("align_corners", "tf_crop_and_resize") and abs(scale * x.dims[axis] - dims[axis]) > 1e-3:
            reason = f"and a scale of {scale:g} gives no whole size from {x.dims[axis]}, where runtimes differ"
            raise unsupported("coordinate_transformation_mode", mode, reason, "Give sizes in place of scales.")
        rounding = {"nearest_mode": "ceil"} if is_old and scale < 1 else {}
        along = taps_of(attrs | rounding, x.dims[axis], dims[axis], scale, (roi[index], roi[len(axes) + index]))
        if not (np.array_equal(along.index, [np.arange(along.size)]) and along.inside.all()):
            taps[axis] = along
    return taps


def _linear(transformation: str, size: int, count: int) -> Taps:
    return taps_of({"mode": "linear", "coordinate_transformation_mode": transformation}, size, count, count / size)


def _repeating_layer(b: CaffeBuilder, x: Tensor, plane: list[Taps]) -> Tensor:
    factors = [taps.count // taps.size for taps in plane]
    for taps, factor in zip(plane, factors, strict=True):
        if not (np.array_equal(taps.index, [np.arange(taps.size).repeat(factor)]) and taps.inside.all()):
            raise Refusal("It does not repeat every pixel a whole number of times.")
    if b.has("NNUpsample") and factors[0] == factors[1]:
        b.explain("NNUpsample repeats each pixel.")
        return b.layer("NNUpsample", [x], resize=factors[0])
    if b.has("Upsample") and not b.has("Upsample", "pad_out_h") and factors[0] == factors[1]:
        b.explain("Upsample repeats each pixel.")  # SegNet's, which has pad_out_h, undoes a pooling instead.
        return b.layer("Upsample", [x], scale=factors[0])
    b.explain("A Deconvolution of each channel alone, with a kernel of ones as wide as its stride, repeats each pixel.")
    windows = [Window(taps.count, taps.size, factor, factor) for taps, factor in zip(plane, factors, strict=True)]
    return deconvolve(b, x, uniform([x.dims[1], 1, *factors], 1), None, windows, x.dims[1])


def _interp_layer(b: CaffeBuilder, x: Tensor, plane: list[Taps]) -> Tensor:
    b.need("Interp")
    choices: dict[str, dict[str, Any]] = {"align_corners": {}}
    if b.has("Interp", "align_corners"):
        choices["half_pixel"] = {"align_corners": False}
    for transformation, fields in choices.items():
        if all(taps.matches(_linear(transformation, taps.size, taps.count)) for taps in plane):
            b.explain(f"Interp resizes bilinearly, and samples where {transformation} does.")
            return b.layer("Interp", [x], height=plane[0].count, width=plane[1].count, **fields)
    raise Refusal("Interp samples at other places.")


def _bilinear_deconvolution(b: CaffeBuilder, x: Tensor, plane: list[Taps]) -> Tensor:
    kernels, windows = [], []
    for axis, taps in enumerate(plane, 2):
        factor, rest = divmod(taps.count, taps.size)
        if rest or not taps.matches(_linear("half_pixel", taps.size, taps.count)):
            raise Refusal("It is not a bilinear enlargement by a whole factor with half_pixel coordinates.")
        width = 2 * factor - factor % 2
        kernels.append(Tensor.of(1 - abs(np.arange(width) - (width - 1) / 2) / factor))
        x = take(b, x, axis, np.pad(np.arange(taps.size), int(factor > 1), "edge"))
        windows.append(Window(taps.count, x.dims[axis], width, factor, before=(factor + width) // 2 * (factor > 1)))
    b.explain(
        "A Deconvolution of each channel alone, with a tent for a kernel, interpolates. The border is repeated first, "
        "or it would fade towards 0."
    )
    dims = (x.dims[1], 1, *(kernel.size for kernel in kernels))
    tents = folded(lambda rows, columns: np.broadcast_to(np.outer(rows, columns), dims), kernels, dims)
    return deconvolve(b, x, tents, None, windows, x.dims[1])


def _resample(b: CaffeBuilder, x: Tensor, axis: int, taps: Taps) -> Tensor:
    outer, size, inner = around(x.dims, axis)

    def weighted_neighbours() -> Tensor:
        if len(taps.index) > MANY_TERMS:
            raise Refusal(f"Each result mixes {len(taps.index):,} neighbours.")
        if taps.count > _SHORT_AXIS:
            b.need("BatchReindex")
        shape = on_axis(taps.count, axis, len(x.dims))
        pairs = zip(taps.index, taps.weights, strict=True)
        terms = (multiply(b, take(b, x, axis, index), Tensor.of(w.reshape(shape), np.float32)) for index, w in pairs)
        return reduce(partial(add, b), terms)

    def one_matrix() -> Tensor:
        b.emulate("A matrix holds the weights, so an infinity or a NaN spreads along the whole axis.")
        matrix = folded(taps.matrix, [], [taps.count, size])
        if inner == 1:
            return dense(b, reshape(b, x, [outer, size]), matrix)
        return matmul(b, matrix, reshape(b, x, [outer, size, inner]))

    if len(taps.index) == 1:
        return take(b, x, axis, taps.index)
    return reshape(b, b.first(weighted_neighbours, one_matrix), resized(x.dims, axis, taps.count))
