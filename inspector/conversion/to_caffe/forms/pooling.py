"""Pooling with any padding, rounding and dilation, from a 2-D layer that pads evenly and rounds up."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from inspector.conversion.registry import Refusal
from inspector.conversion.to_caffe.builder import CaffeBuilder
from inspector.conversion.to_caffe.forms.arithmetic import multiply, tensor
from inspector.conversion.to_caffe.forms.convolution import convolve
from inspector.conversion.to_caffe.forms.division import divide_exactly
from inspector.conversion.to_caffe.forms.global_pooling import global_pooling, is_too_large
from inspector.conversion.to_caffe.forms.indexing import take
from inspector.conversion.to_caffe.forms.layout import as_column, folded, reshape, resized, split, uniform
from inspector.conversion.to_caffe.forms.windows import Window, keep_places, window_fields
from inspector.graph import Tensor


def max_pool(b: CaffeBuilder, x: Tensor, windows: Sequence[Window]) -> Tensor:
    def pooling_layer() -> Tensor:
        return pooling(b, x, windows, "MAX")[0]

    def one_axis_at_a_time() -> Tensor:
        return _separately(b, x, windows, _column_max)

    if any(w.kernel > 2 and is_too_large(b, "MAX", w.kernel) for w in windows):
        b.explain(f"The window is too large for {b.target.name}, and the maximum of smaller maxima is the same.")
        first, second = zip(*map(_halved, windows), strict=True)
        return max_pool(b, max_pool(b, x, first), second)
    return b.first(pooling_layer, one_axis_at_a_time)


def _halved(w: Window) -> tuple[Window, Window]:
    """Two windows of about half the size. The second slides over the results of the first, which takes every place."""
    kernel = min(w.kernel // 2 | 1, w.kernel) if w.kernel > 4 else (w.kernel + 1) // 2
    before, after = (min(pad, (kernel - 1) * w.dilation // 2) for pad in (w.before, max(w.overhang, 0)))
    size = w.size + before + after - (kernel - 1) * w.dilation
    first = Window(w.size, size, kernel, 1, w.dilation, before, after)
    rest = Window(size, w.count, w.kernel - kernel + 1, w.stride, w.dilation, w.before - before)
    return first, replace(rest, after=max(rest.overhang, 0))


def average_pool(
    b: CaffeBuilder, x: Tensor, windows: Sequence[Window], *, count_padding: bool, exactly: bool = False
) -> Tensor:
    """With `exactly`, each sum is truly divided by its own count, so that a window of ones gives 1."""
    divisors = [w.covered(-w.before, w.size + w.after) if count_padding else w.covered(0, w.size) for w in windows]

    def pooling_layer() -> Tensor:
        (y,) = pooling(b, x, windows, "AVE")
        used = [w.covered(-_pad(w)[0], w.size + _pad(w)[0]) for w in windows]
        if all(np.array_equal(*pair) for pair in zip(used, divisors, strict=True)):
            return y
        b.explain("Caffe counts its padding in the average, so a Scale corrects the divisor along the border.")
        return multiply(b, y, _outer_product([theirs / ours for theirs, ours in zip(used, divisors, strict=True)]))

    def sums_divided() -> Tensor:
        return multiply(b, sum_pool(b, x, windows), _outer_product([1 / divisor for divisor in divisors]))

    if min(divisor.min() for divisor in divisors) == 0:
        raise _empty_window(windows)
    if exactly:
        return divide_exactly(b, sum_pool(b, x, windows), _outer_product(divisors))
    is_whole = len(windows) == 2 and all(w == Window(w.size, 1, w.size, w.stride) for w in windows)
    if is_whole and is_too_large(b, "AVE", max(x.dims[2:])):
        return global_pooling(b, x, "AVE")
    return b.first(pooling_layer, sums_divided)


def sum_pool(b: CaffeBuilder, x: Tensor, windows: Sequence[Window]) -> Tensor:
    if b.target.keeps_batch and len(windows) == 2:
        reaching = [replace(window, after=max(window.overhang, 0)) for window in windows]
        ones = uniform([x.dims[1], 1, *(window.kernel for window in windows)], 1)
        return convolve(b, x, ones, None, reaching, x.dims[1])
    return _separately(b, x, windows, _column_sum)


def pooling(b: CaffeBuilder, x: Tensor, windows: Sequence[Window], pool: str, tops: int = 1) -> list[Tensor]:
    """One Pooling layer whose windows include the wanted ones, and the others cut off."""
    if len(windows) != 2:
        raise Refusal(f"Pooling works on two axes, and kernel_shape has {len(windows)}.")
    if any(window.dilation > 1 for window in windows):
        raise Refusal(f"Pooling has no dilation, and dilations is {[window.dilation for window in windows]}.")
    pads, extras = zip(*map(_pad, windows), strict=True)
    if any(pad >= w.kernel or w.size + 2 * pad < w.kernel for pad, w in zip(pads, windows, strict=True)):
        raise Refusal(f"Pooling pads both ends alike and by less than the kernel, and pads is {_pads(windows)}.")
    fields: dict[str, Any] = {"pool": pool, **window_fields(windows, pads)}
    counts = [window.count for window in windows]
    places = [divmod(w.size + 2 * pad - w.kernel, w.stride) for w, pad in zip(windows, pads, strict=True)]
    enough = all(steps + 1 >= extra + count for (steps, _), extra, count in zip(places, extras, counts, strict=True))
    if enough and any(rest for _, rest in places):
        fields |= {"round_mode": "FLOOR"} if b.has("Pooling", "round_mode") else {}
        fields |= {"ceil_mode": False} if b.has("Pooling", "ceil_mode") else {}
    results = b.layer("Pooling", [x], tops=tops, main=True, **fields)
    if any(size < extra + count for size, extra, count in zip(results[0].dims[2:], extras, counts, strict=True)):
        raise _empty_window(windows)
    if list(results[0].dims[2:]) != counts:
        b.explain("Caffe pads both ends alike and rounds the size up, so the extra rows and columns are cut off.")
    return [keep_places(b, y, extras, counts) for y in results]


def _pad(window: Window) -> tuple[int, int]:
    return window.even_pad(slack=window.stride - 1 if window.count > 1 else 0)


def _pads(windows: Sequence[Window]) -> list[int]:
    return [window.before for window in windows] + [window.after for window in windows]


def _empty_window(windows: Sequence[Window]) -> Refusal:
    return Refusal(
        f"With pads {_pads(windows)} a window holds nothing but padding, and runtimes differ on its value.",
        "Use smaller pads, or a Pad op before it.",
    )


def _separately(
    b: CaffeBuilder, x: Tensor, windows: Sequence[Window], form: Callable[[CaffeBuilder, Tensor, Window], Tensor]
) -> Tensor:
    """The maximum or sum over a box is that over each of its axes in turn."""
    for axis, window in enumerate(windows, 2):
        if window != Window(window.size, window.size):
            x = reshape(b, form(b, as_column(b, x, axis), window), resized(x.dims, axis, window.count))
    return x


def _column_sum(b: CaffeBuilder, column: Tensor, window: Window) -> Tensor:
    width = column.dims[3]
    reaching = replace(window, after=max(window.overhang, 0))
    return convolve(b, column, uniform([1, 1, window.kernel, 1], 1), None, [reaching, Window(width, width)])


def _column_max(b: CaffeBuilder, column: Tensor, window: Window) -> Tensor:
    def pooling_layer() -> Tensor:
        return pooling(b, column, [window, Window(column.dims[3], column.dims[3])], "MAX")[0]

    def shifted_copies() -> Tensor:
        """In place of padding, a window reads one of its own elements twice."""
        b.budget.check_links(2 * window.kernel)
        taps = window.taps()
        inside = (taps >= 0) & (taps < window.size)
        if not inside.any(axis=0).all():
            raise _empty_window([window])
        taps = np.where(inside, taps, taps[inside.argmax(axis=0), np.arange(window.count)])
        copies = split(b, take(b, column, 2, taps), 2, [window.count] * window.kernel)
        return b.layer("Eltwise", copies, operation="MAX") if len(copies) > 1 else copies[0]

    return b.first(pooling_layer, shifted_copies)


def _outer_product(factors: Sequence[np.ndarray]) -> Tensor:
    """One number for each window, from one for each place along each axis."""
    if all(np.ptp(factor) == 0 for factor in factors):
        return tensor(float(np.prod([factor[0] for factor in factors])))
    dims = [len(factor) for factor in factors]
    return folded(lambda: reduce(partial(np.multiply.outer, dtype=np.float32), factors), [], dims)
