"""Convolutions with any padding, from layers that pad both ends alike."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from inspector.conversion.registry import Refusal
from inspector.conversion.to_caffe.builder import CaffeBuilder
from inspector.conversion.to_caffe.forms.arithmetic import add
from inspector.conversion.to_caffe.forms.indexing import crop, flip, pad, take
from inspector.conversion.to_caffe.forms.layout import around, folded, on_axis, reshape, resized, uniform
from inspector.conversion.to_caffe.forms.linear import matmul
from inspector.conversion.to_caffe.forms.transposition import permute
from inspector.conversion.to_caffe.forms.windows import STILL, Window, keep_places, window_fields
from inspector.graph import Tensor

_UNPADDED = [(0, 0), (0, 0)]
"""The margins of the batch and channel axes."""


def convolve(
    b: CaffeBuilder, x: Tensor, weight: Tensor, bias: Tensor | None, windows: Sequence[Window], group: int = 1
) -> Tensor:
    if not weight.is_constant:
        return _add_bias(b, _by_matrix_product(b, x, weight, windows, group), bias)
    if bias and not bias.is_constant:
        return _add_bias(b, convolve(b, x, weight, None, windows, group), bias)
    if any(w.dilation > 1 for w in windows) and not _takes_dilations(b, "Convolution", windows):
        return convolve(b, x, *_undilated(weight, bias, windows), group)
    pads, extras = zip(*(window.even_pad() for window in windows), strict=True)
    counts = [window.count for window in windows]

    def even_padding() -> Tensor:
        y = _layer(b, "Convolution", x, weight, bias, windows, pads, group)
        if list(y.dims[2:]) != counts:
            if not b.can_drop_tops:
                raise Refusal(f"{b.target.name} has no Silence layer for the extra rows and columns.")
            b.explain("Caffe pads both ends alike, so it is padded further and the extra rows and columns are cut off.")
        return keep_places(b, y, extras, counts)

    def padded_first() -> Tensor:
        padded = pad(b, x, _UNPADDED + [(window.before, window.after) for window in windows])
        b.explain("Caffe pads both ends alike, so the zeros are joined on first.")
        return _layer(b, "Convolution", padded, weight, bias, windows, [0] * len(windows), group)

    is_even = all(window.before == window.after for window in windows)
    return even_padding() if is_even else b.first(even_padding, padded_first)


def deconvolve(
    b: CaffeBuilder, x: Tensor, weight: Tensor, bias: Tensor | None, windows: Sequence[Window], group: int = 1
) -> Tensor:
    """A transposed convolution. Its pads remove elements, and Caffe has no output padding to put some back."""
    if not weight.is_constant:
        return _add_bias(b, _by_spreading(b, x, weight, windows, group), bias)
    if any(w.dilation > 1 for w in windows) and not _takes_dilations(b, "Deconvolution", windows):
        return deconvolve(b, x, *_undilated(weight, bias, windows), group)
    most = [max(0, min(window.before, window.overhang)) for window in windows]

    def with_pads(pads: list[int]) -> Tensor:
        margins = [(even - w.before, even - w.overhang) for w, even in zip(windows, pads, strict=True)]
        bias_is_late = bias is not None and (not bias.is_constant or np.max(margins) > 0)
        y = _layer(b, "Deconvolution", x, weight, None if bias_is_late else bias, windows, pads, group)
        return _add_bias(b, pad(b, y, _UNPADDED + margins), bias if bias_is_late else None)

    def a_pad_for_each_axis() -> Tensor:
        return with_pads(most)

    def cut_afterwards() -> Tensor:
        return with_pads([0] * len(most))

    def as_a_convolution() -> Tensor:
        return _add_bias(b, _by_spreading(b, x, weight, windows, group), bias)

    return b.first(a_pad_for_each_axis, cut_afterwards, as_a_convolution)


def _takes_dilations(b: CaffeBuilder, layer: str, windows: Sequence[Window]) -> bool:
    dilations = sorted({window.dilation for window in windows} | ({1} if len(windows) == 1 else set()))
    fields = {"kernel_size": 1, "stride": 2, "dilation": dilations}
    return b.has(layer, "hole_h") or not b.target.objection(layer, fields, [(1, 1, 2, 2)])


def _undilated(
    weight: Tensor, bias: Tensor | None, windows: Sequence[Window]
) -> tuple[Tensor, Tensor | None, list[Window]]:
    """The same convolution with zeros between the elements of its kernel."""
    dims = (*weight.dims[:2], *(window.span for window in windows))

    def spread(values: np.ndarray) -> np.ndarray:
        kernel = np.zeros(dims, np.float32)
        kernel[tuple(slice(None, None, step) for step in (1, 1, *(w.dilation for w in windows)))] = values
        return kernel

    return folded(spread, [weight], dims), bias, [replace(w, kernel=w.span, dilation=1) for w in windows]


def pick_from_blocks(b: CaffeBuilder, x: Tensor, block: Sequence[int], places: np.ndarray) -> Tensor:
    """One Convolution that makes a channel of each of these places in a block of channels × rows × columns."""
    dims = (len(places), x.dims[1], *block)
    weight = folded(lambda: np.arange(math.prod(dims[1:])) == places[:, None], [], dims)
    b.explain("One Convolution picks the pixels of each block, with kernels that each hold a single 1.")
    windows = [Window(size, size // step, step, step) for size, step in zip(x.dims[2:], block, strict=True)]
    return convolve(b, x, weight, None, windows)


def _layer(
    b: CaffeBuilder,
    layer: str,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    windows: Sequence[Window],
    pads: Sequence[int],
    group: int,
) -> Tensor:
    def as_it_is() -> Tensor:
        fields: dict[str, Any] = {"num_output": weight.dims[0] if layer == "Convolution" else weight.dims[1] * group}
        fields |= {} if bias else {"bias_term": False}
        fields |= window_fields(windows, pads) | ({"group": group} if group > 1 else {})
        dilations = [window.dilation for window in windows]
        if max(dilations) > 1 and len(windows) == 2 and b.has(layer, "hole_h"):
            fields |= {"hole_h": dilations[0], "hole_w": dilations[1]}
        elif max(dilations) > 1:
            fields["dilation"] = dilations if len(set(dilations)) > 1 else dilations[0]
        return b.layer(layer, [x], [weight, bias] if bias else [weight], main=True, **fields)

    def as_an_image() -> Tensor:
        image, kernel = (reshape(b, part, (*part.dims, 1)) for part in (x, weight))
        y = _layer(b, layer, image, kernel, bias, [*windows, STILL], [*pads, 0], group)
        return reshape(b, y, y.dims[:-1])

    return b.first(as_it_is, as_an_image) if len(windows) == 1 else as_it_is()


def _add_bias(b: CaffeBuilder, y: Tensor, bias: Tensor | None) -> Tensor:
    return add(b, y, reshape(b, bias, on_axis(bias.size, 1, len(y.dims)))) if bias else y


def _by_matrix_product(b: CaffeBuilder, x: Tensor, weight: Tensor, windows: Sequence[Window], group: int) -> Tensor:
    """Convolution only takes stored weights. Computed ones multiply a matrix that holds each window as a column."""
    b.explain("Its weights are computed, so the windows are laid out as the columns of a matrix that they multiply.")
    batch, channels = x.dims[:2]
    x = pad(b, x, _UNPADDED + [(window.before, max(window.overhang, 0)) for window in windows])
    for axis, window in enumerate(windows, 2):
        x = take(b, x, axis, window.taps() + window.before)
    view = [batch * channels, *(size for window in windows for size in (window.kernel, window.count))]
    order = [0, *range(1, len(view), 2), *range(2, len(view), 2)]
    counts, depth = [window.count for window in windows], math.prod(weight.dims[1:])
    columns = permute(b, x, order, view, (batch, group, depth, math.prod(counts)))
    y = matmul(b, reshape(b, weight, [group, weight.dims[0] // group, depth]), columns)
    return reshape(b, y, [batch, weight.dims[0], *counts])


def _by_spreading(b: CaffeBuilder, x: Tensor, weight: Tensor, windows: Sequence[Window], group: int) -> Tensor:
    """A transposed convolution is an ordinary one, with the kernel reversed, over an input spread out with zeros."""
    channels, outputs, *kernel = weight.dims
    if any(window.stride > 1 for window in windows):
        x = _spread(b, x, windows)
    x = pad(b, x, _UNPADDED + [(w.span - 1 - w.before, w.span - 1 - w.overhang) for w in windows])
    view = (group, channels // group, outputs, math.prod(kernel))
    reversed_kernel = flip(b, reshape(b, weight, view), 3)
    weight = permute(b, reversed_kernel, [0, 2, 1, 3], result=(group * outputs, channels // group, *kernel))
    plain = [
        replace(w, size=size, count=w.size, stride=1, before=0, after=0)
        for w, size in zip(windows, x.dims[2:], strict=True)
    ]
    return convolve(b, x, weight, None, plain, group)


def _spread(b: CaffeBuilder, x: Tensor, windows: Sequence[Window]) -> Tensor:
    """`x` with zeros between its elements, so that they lie a stride apart."""
    spread = [Window((w.count - 1) * w.stride + 1, w.count, stride=w.stride) for w in windows]

    def deconvolution() -> Tensor:
        ones = uniform([x.dims[1], 1, *[1] * len(windows)], 1)
        return _layer(b, "Deconvolution", x, ones, None, spread, [0] * len(windows), x.dims[1])

    def joined_zeros() -> Tensor:
        y = x
        for axis, window in enumerate(spread, 2):
            outer, size, inner = around(y.dims, axis)
            rows = pad(b, reshape(b, y, [outer * size, 1, inner]), [(0, 0), (0, window.stride - 1)])
            y = crop(b, reshape(b, rows, resized(y.dims, axis, size * window.stride)), axis, 0, window.size)
        return y

    return b.first(deconvolution, joined_zeros)
