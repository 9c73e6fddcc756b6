"""Convolution and pooling."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from inspector.conversion.registry import Refusal
from inspector.conversion.to_caffe.builder import CaffeBuilder
from inspector.conversion.to_caffe.forms import pooling, reduction
from inspector.conversion.to_caffe.forms.arithmetic import absolute, add, power
from inspector.conversion.to_caffe.forms.convolution import convolve, deconvolve
from inspector.conversion.to_caffe.forms.global_pooling import global_pooling
from inspector.conversion.to_caffe.forms.indexing import take
from inspector.conversion.to_caffe.forms.layout import folded, reshape, with_rank
from inspector.conversion.to_caffe.forms.logic import equal, positions, select
from inspector.conversion.to_caffe.forms.tables import check_countable, counting
from inspector.conversion.to_caffe.forms.windows import Window, read_windows
from inspector.conversion.to_caffe.rules.support import (
    constant_addend,
    is_used,
    last_bit_counts,
    require_fixed,
    rule,
    setting,
    unsupported,
)
from inspector.graph import Node, Tensor


def _bias_that_follows(node: Node, b: CaffeBuilder) -> Tensor | None:
    """Some exporters write the bias as an Add. It is taken into the layer."""
    dims = b.output(node).dims
    if not (found := constant_addend(b, node)):
        return None
    follower, bias = found
    if with_rank(bias.dims, len(dims)) != (1, dims[1], *[1] * (len(dims) - 2)):
        return None
    b.fuse(follower)
    b.explain("The Add after it has one constant for each channel, which becomes the layer's bias.")
    return reshape(b, bias, [bias.size])


@rule("Conv")
def conv(node: Node, b: CaffeBuilder) -> Tensor:
    """Caffe's Convolution rounds down as ONNX's does, and stores its weights in the same order."""
    x = b.value(node.inputs[0])
    return padded_conv(node, b, x, [(0, 0)] * (len(x.dims) - 2))


def padded_conv(node: Node, b: CaffeBuilder, x: Tensor, margins: Sequence[tuple[int, int]]) -> Tensor:
    """A Conv of `x` with these further zeros around it."""
    weight, bias = b.value(node.inputs[1]), b.value(node.inputs[2]) if any(node.inputs[2:]) else None
    attrs, sizes = b.attrs(node), [size + sum(margin) for size, margin in zip(x.dims[2:], margins, strict=True)]
    windows = read_windows(attrs, sizes, b.output(node).dims[2:], weight.dims[2:])
    windows = [
        replace(window, size=size, before=window.before + before, after=window.after + after)
        for window, size, (before, after) in zip(windows, x.dims[2:], margins, strict=True)
    ]
    return convolve(b, x, weight, bias or _bias_that_follows(node, b), windows, attrs["group"])


@rule("ConvTranspose")
def conv_transpose(node: Node, b: CaffeBuilder) -> Tensor:
    """Caffe calls it Deconvolution. That has no output padding, so it is padded less and the rest is cut off."""
    (x, weight, bias), attrs = b.inputs(node, 3), b.attrs(node)
    windows = read_windows({**attrs, "auto_pad": "VALID"}, b.output(node).dims[2:], x.dims[2:], weight.dims[2:])
    for axis, window in enumerate(windows):
        before = attrs["pads"][axis] if attrs.get("pads") else 0
        if attrs.get("output_shape") or attrs["auto_pad"].startswith("SAME"):
            extra = attrs["output_padding"][axis] if attrs.get("output_padding") else 0
            before = (max(0, window.overhang + extra) + (attrs["auto_pad"] != "SAME_UPPER")) // 2
        windows[axis] = replace(window, before=before)
    return deconvolve(b, x, weight, bias or _bias_that_follows(node, b), windows, attrs["group"])


def _windows(pool: Node, b: CaffeBuilder) -> list[Window]:
    sizes, counts = b.source.tensors[pool.inputs[0]].dims[2:], b.output(pool).dims[2:]
    return read_windows(pool.attrs, sizes, counts, pool.attrs["kernel_shape"])


@rule("MaxPool")
def max_pool(node: Node, b: CaffeBuilder) -> list[Tensor]:
    """Caffe's Pooling rounds its size up and ONNX's down. Here they give the same windows, so one layer does."""
    (x,), windows = b.inputs(node), _windows(node, b)
    if not is_used(b, node, 1):
        return [pooling.max_pool(b, x, windows)]
    if node.attrs.get("storage_order"):
        raise unsupported("storage_order", 1, "and Caffe counts its indices row by row", "Use storage_order 0.")
    check_countable(x.size)
    y, index = pooling.pooling(b, x, windows, "MAX", tops=2)
    b.explain("Pooling's second top counts within each channel, and ONNX's indices run through the whole tensor.")
    starts = folded(lambda: np.arange(0, x.size, math.prod(x.dims[2:])), [], (*x.dims[:2], 1, 1))
    return [y, add(b, index, starts)]


@rule("AveragePool")
def average_pool(node: Node, b: CaffeBuilder) -> Tensor:
    """Caffe's Pooling rounds its size up and counts its padding in the average. ONNX's does neither by default."""
    (x,), windows = b.inputs(node), _windows(node, b)
    count_padding = bool(node.attrs.get("count_include_pad"))
    if count_padding and any(window.dilation > 1 and window.overhang > window.after for window in windows):
        reason = "and with dilations and ceil_mode runtimes differ on the last window's divisor"
        raise unsupported("count_include_pad", 1, reason, "Set it or ceil_mode to 0.")
    return pooling.average_pool(b, x, windows, count_padding=count_padding, exactly=last_bit_counts(b, node))


@rule("LpPool", "GlobalLpPool")
def lp_pool(node: Node, b: CaffeBuilder) -> Tensor:
    """The p-th root of the sum of the p-th powers in each window."""
    (x,), exponent = b.inputs(node), b.attrs(node)["p"]
    powers = power(b, absolute(b, x) if exponent % 2 else x, exponent)
    if node.op == "LpPool":
        return power(b, pooling.sum_pool(b, powers, _windows(node, b)), 1 / exponent)
    return power(b, reduction.total(b, powers, range(2, len(x.dims))), 1 / exponent)


@rule("GlobalAveragePool", "GlobalMaxPool")
def global_pool(node: Node, b: CaffeBuilder) -> Tensor:
    """A Pooling with global_pooling, which takes the whole image as its one window."""
    (x,) = b.inputs(node)
    if node.op == "GlobalAveragePool" and last_bit_counts(b, node):
        return reduction.mean(b, x, range(2, len(x.dims)), exactly=True)
    image = x if len(x.dims) == 4 else reshape(b, x, [*x.dims[:2], math.prod(x.dims[2:]), 1])
    y = global_pooling(b, image, "MAX" if node.op == "GlobalMaxPool" else "AVE")
    return reshape(b, y, b.output(node).dims)


@rule("MaxUnpool")
def max_unpool(node: Node, b: CaffeBuilder) -> Tensor:
    """Each value and its index are repeated over their window, and the value stays where the index is the position."""
    x, index = b.inputs(node)[:2]
    require_fixed(b, node, "output_shape", 2)
    dims, kernel = b.output(node).dims, list(node.attrs["kernel_shape"])
    if not _is_tiled_by(b, b.source.producers.get(node.inputs[1]), dims, kernel):
        raise Refusal(
            "It writes to places that depend on the data. That can be said only if its indices come straight from a "
            "MaxPool that it undoes, whose windows neither overlap nor have padding.",
            "Use Resize or ConvTranspose in its place.",
        )
    for axis, width in enumerate(kernel, 2):
        owner = np.minimum(counting(dims[axis]) // width, x.dims[axis] - 1)
        x, index = take(b, x, axis, owner), take(b, index, axis, owner)
    return select(b, equal(b, index, positions(b, dims), nan=False), x, 0)


def _is_tiled_by(b: CaffeBuilder, pool: Node | None, dims: tuple[int, ...], kernel: list[int]) -> bool:
    """Whether the op is a MaxPool that covers a tensor of this shape with such windows, side by side."""
    if pool is None or pool.op != "MaxPool" or b.source.tensors[pool.inputs[0]].shape != dims:
        return False
    return all(w == Window(w.size, w.count, k, k) for w, k in zip(_windows(pool, b), kernel, strict=True))


@rule("Col2Im")
def col2im(node: Node, b: CaffeBuilder) -> Tensor:
    """A Deconvolution whose kernels each hold a single 1 puts every element of a block in its place, and sums."""
    x, kernel = b.value(node.inputs[0]), setting(b, node, "block_shape", 2)
    windows = read_windows(node.attrs, setting(b, node, "image_shape", 1), [0] * len(kernel), kernel)
    windows = [replace(w, count=(w.size + w.before + w.after - w.span) // w.stride + 1) for w in windows]
    elements = math.prod(kernel)
    blocks = reshape(b, x, [x.dims[0] * x.dims[1] // elements, elements, *(window.count for window in windows)])
    b.emulate("Its kernels are 0 but for one element, so an infinity or a NaN spreads over its whole block.")
    ones = folded(lambda: np.eye(elements, dtype=np.float32), [], [elements, 1, *kernel])
    return reshape(b, deconvolve(b, blocks, ones, None, windows), b.output(node).dims)
