"""Rules for pooling, where Caffe and ONNX differ most: in rounding, in padding and in what an average divides by."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from inspector.conversion.registry import Results, builtin
from inspector.conversion.to_onnx.builder import OnnxBuilder
from inspector.conversion.to_onnx.idioms import as_floats, padded
from inspector.conversion.to_onnx.sizes import Extent, Size, product
from inspector.formats.caffe.layers.convolution import Window
from inspector.formats.caffe.layers.pooling import LOWEST, Pooling
from inspector.graph import Node, Tensor

WHOLE_IMAGE = {"MAX": "GlobalMaxPool", "AVE": "GlobalAveragePool"}


@builtin("Pooling", to="onnx")
def pooling(node: Node, b: OnnxBuilder) -> Results:
    """MaxPool or AveragePool. Caffe rounds the number of windows up and ONNX down, which makes no difference here."""
    layer, (x,) = node.native, b.inputs(node)
    wants_mask = len(node.outputs) > 1 and b.is_used(node.outputs[1])
    if not layer.global_pooling:
        return _pooled(b, x, layer, wants_mask)
    b.explain("The window is the whole image, for which ONNX has an op of its own.")
    y = b.op(WHOLE_IMAGE[layer.pool], [x], main=True)
    if not wants_mask:
        return y
    planes = b.reshape(x, [*b.dims(x)[:2], -1, 1])
    return [y, as_floats(b, b.op("ArgMax", [planes], axis=2))]


def _pooled(b: OnnxBuilder, x: Tensor, layer: Pooling, wants_mask: bool) -> list[Tensor]:
    windows, sizes = layer.windows(), b.dims(x)[2:]
    ends = [_end_pad(w, size) if layer.rounds_up else w.pad for w, size in zip(windows, sizes, strict=True)]
    tops = _maxima(b, x, windows, ends, wants_mask) if layer.pool == "MAX" else [_averages(b, x, windows, ends)]
    if layer.rounds_up and not any(window.pad for window in windows):
        return _with_empty_windows(b, tops, layer, sizes)
    return tops


def _end_pad(window: Window, size: Extent) -> int:
    """The padding after an axis with which rounding down gives Caffe's windows.

    A further stride - 1 turns rounding down into rounding up. It stops at kernel - 1, since Caffe leaves out a window
    that would start past the image. That holds at every size; at a fixed one, what no window reaches is left off.
    """
    end = min(window.pad + window.stride - 1, window.kernel - 1)
    if isinstance(size, Size):
        return end
    return max(end - (size + window.pad + end - window.kernel) % window.stride, window.pad)


def _settings(windows: Sequence[Window]) -> dict[str, Any]:
    return {"kernel_shape": [w.kernel for w in windows], "strides": [w.stride for w in windows], "main": True}


def _maxima(b: OnnxBuilder, x: Tensor, windows: Sequence[Window], ends: list[int], wants_mask: bool) -> list[Tensor]:
    starts, sizes = [window.pad for window in windows], b.dims(x)[2:]
    padding: dict[str, Any] = {"pads": starts + ends}
    if ends != starts and all(map(_suits_ceil_mode, windows, sizes)):
        b.explain("Caffe rounds the number of windows up, and ONNX down unless ceil_mode is set.")
        padding = {"pads": starts * 2, "ceil_mode": 1}
    elif ends != starts:
        b.explain(
            "Caffe rounds the number of windows up, and ONNX down. Further padding at the end, which a maximum "
            "ignores, gives exactly Caffe's windows."
        )
    y, *indices = b.op("MaxPool", [x], **_settings(windows), **padding, outputs=1 + wants_mask)
    if not wants_mask:
        return [y]
    b.explain("ONNX numbers each maximum within the whole tensor and Caffe within its plane, hence the Mod.")
    return [y, as_floats(b, b.op("Mod", [indices[0], [product(sizes)]]))]


def _suits_ceil_mode(window: Window, size: Extent) -> bool:
    """Whether ceil_mode is beyond doubt. Opsets and runtimes disagree on a window that starts past the image."""
    if isinstance(size, Size):
        return False
    room = size + 2 * window.pad - window.kernel
    return room >= 0 and room + -room % window.stride < size + window.pad


def _averages(b: OnnxBuilder, x: Tensor, windows: Sequence[Window], ends: list[int]) -> Tensor:
    starts = [window.pad for window in windows]
    if ends == starts:
        if any(starts):
            b.explain("Caffe counts the padding in each average, as zeros. ONNX does so only with count_include_pad.")
        return b.op("AveragePool", [x], **_settings(windows), pads=starts * 2, count_include_pad=any(starts) or None)
    b.explain(
        "Caffe rounds the number of windows up, and averages the last over only what it covers. Padding at the end "
        "that is not counted does the same."
    )
    if any(starts):
        b.explain("Caffe does count the layer's own padding, so a Pad adds those zeros first.")
    overhangs = [end - start for start, end in zip(starts, ends, strict=True)]
    return b.op("AveragePool", [padded(b, x, starts, starts)], **_settings(windows), pads=[0, 0, *overhangs])


def _with_empty_windows(b: OnnxBuilder, tops: list[Tensor], layer: Pooling, sizes: Sequence[Extent]) -> list[Tensor]:
    """With no padding and a stride above the kernel, Caffe keeps a last window that lies wholly outside the image."""
    at_edge: list[Extent] = [0, 0]
    beyond: list[Extent] = [0, 0]
    for axis, (window, size) in enumerate(zip(layer.windows(), sizes, strict=True)):
        if window.stride > window.kernel:
            whole_strides = size // window.stride
            at_edge[axis] = whole_strides - (size - 1) // window.stride
            beyond[axis] = (size + (window.stride - 1 - window.kernel)) // window.stride - whole_strides
    if at_edge == beyond == [0, 0]:
        return tops
    b.explain("Caffe's last window can lie wholly outside the image. A Pad adds the value that Caffe gives there.")
    if layer.pool == "AVE":  # Zero, divided by an area that is negative beyond the edge and zero right at it.
        return [padded(b, padded(b, tops[0], [0, 0], beyond), [0, 0], at_edge, np.nan)]
    empty = [first + second for first, second in zip(at_edge, beyond, strict=True)]
    return [padded(b, top, [0, 0], empty, value) for top, value in zip(tops, (LOWEST, -1), strict=False)]


@builtin("SPP", to="onnx")
def spatial_pyramid(node: Node, b: OnnxBuilder) -> Tensor:
    """ONNX has no pyramid pooling, so each level is pooled and flattened on its own, and a Concat joins them."""
    layer, (x,) = node.native, b.inputs(node)
    if layer.pyramid_height == 1:
        return b.op(WHOLE_IMAGE[layer.pool], [x])
    levels = [_binned(b, x, 2**level, layer.pool) for level in range(layer.pyramid_height)]
    return b.op("Concat", [b.op("Flatten", [level]) for level in levels], axis=1)


def _binned(b: OnnxBuilder, x: Tensor, bins: int, pool: str) -> Tensor:
    """One level: the image, padded on both sides to a whole number of bins, and each bin pooled."""
    sizes = b.dims(x)[2:]
    kernels = [(size + (bins - 1)) // bins for size in sizes]
    spare = [kernel * bins - size for kernel, size in zip(kernels, sizes, strict=True)]
    before, after = [(n + 1) // 2 for n in spare], [n // 2 for n in spare]
    if not any(isinstance(size, Size) for size in sizes):
        op, counted = ("MaxPool", None) if pool == "MAX" else ("AveragePool", 1)
        return b.op(op, [x], kernel_shape=kernels, strides=kernels, pads=before + after, count_include_pad=counted)
    # A pooling op's kernel is fixed, so at a dynamic size each bin gets axes of its own.
    y = padded(b, x, before, after, LOWEST if pool == "MAX" else 0.0)
    y = b.reshape(y, [*b.dims(y)[:2], bins, kernels[0], bins, kernels[1]])
    return b.op("ReduceMax" if pool == "MAX" else "ReduceMean", [y], axes=[3, 5], keepdims=0)
