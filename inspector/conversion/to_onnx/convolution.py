"""Rules for convolution, and for the layers that share its settings."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from inspector.conversion.registry import Refusal, builtin
from inspector.conversion.to_onnx.builder import OnnxBuilder
from inspector.conversion.to_onnx.idioms import counting, padded, transposed
from inspector.conversion.to_onnx.sizes import Extent, Size, product
from inspector.formats.caffe.layers.convolution import Window
from inspector.graph import Node, Tensor

POINT = Window(kernel=1, stride=1, pad=0)


@builtin("Convolution", "DepthwiseConvolution", "ConvolutionDepthwise", to="onnx")
def convolution(node: Node, b: OnnxBuilder) -> list[Tensor]:
    """ONNX's Conv takes Caffe's weights as they are, and rounds its size down as Caffe does.

    It wants each setting spelled out for each axis, and the padding for both ends.
    """
    layer, (weight, *bias) = node.native, _filters(node, b)

    def convolve(x: Tensor, windows: Sequence[Window]) -> Tensor:
        group = b.dims(weight)[0] if node.op == "ConvolutionDepthwise" else layer.group
        padding = _padding(windows, b.dims(x)[2:], layer.tf_pad)
        return b.op("Conv", [x, weight, *bias], **_settings(windows), **padding, group=group, main=True)

    return [_over_images(node, b, x, convolve) for x in b.inputs(node)]


@builtin("Deconvolution", to="onnx")
def deconvolution(node: Node, b: OnnxBuilder) -> list[Tensor]:
    """ONNX calls it ConvTranspose, and lays the weights out as Caffe does: input channels first."""
    filters = _filters(node, b)

    def spread(x: Tensor, windows: Sequence[Window]) -> Tensor:
        pads = [window.pad for window in windows] * 2
        return b.op("ConvTranspose", [x, *filters], **_settings(windows), pads=pads, group=node.native.group, main=True)

    return [_over_images(node, b, x, spread) for x in b.inputs(node)]


@builtin("Im2col", to="onnx")
def im2col(node: Node, b: OnnxBuilder) -> Tensor:
    """ONNX has no Im2col. A Gather along each axis picks every tap of every window; the taps then join the channels."""

    def patches(x: Tensor, windows: Sequence[Window]) -> Tensor:
        (batch, channels, *sizes), spatial = b.dims(x), len(windows)
        ends = [_end_pad(window, size) for window, size in zip(windows, sizes, strict=True)]
        y = padded(b, x, [window.pad for window in windows], ends)
        steps = [(n + (w.pad + end - w.extent)) // w.stride + 1 for w, n, end in zip(windows, sizes, ends, strict=True)]
        for axis in reversed(range(spatial)):
            y = b.op("Gather", [y, _taps(b, windows[axis], steps[axis])], axis=2 + axis)
        y = transposed(b, y, [0, 1, *range(2, 2 + 2 * spatial, 2), *range(3, 2 + 2 * spatial, 2)])
        return b.reshape(y, [batch, product([channels, *(window.kernel for window in windows)]), *steps])

    return _over_images(node, b, b.value(node.inputs[0]), patches)


def _taps(b: OnnxBuilder, window: Window, steps: Extent) -> Tensor:
    """For each tap of the kernel and each step of the window, the index that it reads."""
    offsets, positions = np.arange(window.kernel)[:, None] * window.dilation, counting(b, steps, np.int64)
    if isinstance(steps, Size):
        return b.op("Add", [b.op("Mul", [positions, window.stride]), offsets])
    return positions.derive(lambda values: values * window.stride + offsets, (window.kernel, steps))


def _filters(node: Node, b: OnnxBuilder) -> list[Tensor]:
    weight, *bias = b.weights(node)
    return [b.reshape(weight, [*b.dims(weight), 1]) if b.rank(weight) == 2 else weight, *bias]


def _over_images(node: Node, b: OnnxBuilder, x: Tensor, slide: Callable[[Tensor, Sequence[Window]], Tensor]) -> Tensor:
    """ONNX wants exactly one batch axis and at least one spatial axis, where Caffe takes any number of both."""
    sizes, axis = b.dims(x), b.axis(x, node.native.axis)
    batch, spatial = sizes[:axis], sizes[axis + 1 :]
    if axis == 1 and spatial:
        return slide(x, node.native.windows(len(spatial)))
    images = b.reshape(x, [product(batch), sizes[axis], *(spatial or [1])])
    y = slide(images, node.native.windows(len(spatial)) or [POINT])
    return b.reshape(y, [*batch, *b.dims(y)[1 : 2 + len(spatial)]])


def _settings(windows: Sequence[Window]) -> dict[str, Any]:
    kernels, strides, _, dilations = zip(*windows, strict=True)
    return {"kernel_shape": kernels, "strides": strides, "dilations": dilations if max(dilations) > 1 else None}


def _end_pad(window: Window, size: Extent) -> int:
    """Caffe lets a kernel overhang an image that is a little too small for it. ONNX needs zeros there."""
    return window.pad if isinstance(size, Size) else max(window.pad, window.extent - size - window.pad)


def _padding(windows: Sequence[Window], sizes: Sequence[Extent], tf_pad: str | None) -> dict[str, Any]:
    if tf_pad == "VALID":
        windows = [window._replace(pad=0) for window in windows]
    if tf_pad != "SAME":
        return {"pads": [*(window.pad for window in windows), *map(_end_pad, windows, sizes)]}
    totals = []
    for window, size in zip(windows, sizes, strict=True):
        if isinstance(size, Size) and window.stride > 1:
            if any(other.dilation > 1 for other in windows):
                raise Refusal(
                    "Its tf_pad depends on a dynamic size, which runtimes cannot combine with a dilation.",
                    "Give the input a fixed height and width.",
                )
            return {"auto_pad": "SAME_UPPER"}
        unused = 0 if isinstance(size, Size) else (size - 1) % window.stride
        totals.append(max(window.extent - 1 - unused, 0))
    return {"pads": [total // 2 for total in totals] + [(total + 1) // 2 for total in totals]}
