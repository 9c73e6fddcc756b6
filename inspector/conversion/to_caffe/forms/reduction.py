"""Sums, means and extremes over any axes, from layers that reduce only the last ones or an image."""

import math
from collections.abc import Callable, Collection, Iterator
from functools import partial
from itertools import groupby

from inspector.conversion.registry import Refusal
from inspector.conversion.to_caffe.builder import CaffeBuilder
from inspector.conversion.to_caffe.forms.arithmetic import add, affine, maximum, multiply, power, subtract, tensor
from inspector.conversion.to_caffe.forms.division import divide_exactly
from inspector.conversion.to_caffe.forms.global_pooling import LONGEST_MEAN, global_pooling
from inspector.conversion.to_caffe.forms.indexing import crop, flip
from inspector.conversion.to_caffe.forms.layout import Dims, around, as_column, concat, reshape, split, uniform
from inspector.conversion.to_caffe.forms.tables import check_countable
from inspector.graph import Tensor

Binary = Callable[[CaffeBuilder, Tensor, Tensor], Tensor]


def total(b: CaffeBuilder, x: Tensor, axes: Collection[int]) -> Tensor:
    """The sum. Like every reduction here, it keeps the reduced axes, with size 1."""
    return _by_runs(b, x, axes, _sum_run)


def mean(b: CaffeBuilder, x: Tensor, axes: Collection[int], *, exactly: bool = False) -> Tensor:
    """Unless it is taken `exactly`, a reciprocal multiplies the sum, and the mean of 41 ones is less than 1."""
    if exactly:
        return divide_exactly(b, total(b, x, axes), tensor(math.prod(x.dims[axis] for axis in axes)))
    return _by_runs(b, x, axes, _mean_run)


def largest(b: CaffeBuilder, x: Tensor, axes: Collection[int]) -> Tensor:
    return _by_runs(b, x, axes, _max_run)


def product(b: CaffeBuilder, x: Tensor, axes: Collection[int]) -> Tensor:
    return _by_runs(b, x, axes, partial(_by_halves, multiply))


def _runs(dims: Dims, axes: Collection[int]) -> Iterator[tuple[int, int]]:
    """The runs of neighbouring axes to reduce. An axis of size 1 does not break a run."""
    for reduced, group in groupby(range(len(dims)), lambda axis: axis in axes or dims[axis] == 1):
        members = [axis for axis in group if axis in axes]
        if reduced and math.prod(dims[axis] for axis in members) > 1:
            yield members[0], members[-1] + 1


def _by_runs(
    b: CaffeBuilder, x: Tensor, axes: Collection[int], form: Callable[[CaffeBuilder, Tensor, int, int], Tensor]
) -> Tensor:
    for start, stop in reversed(list(_runs(x.dims, axes))):
        x = reshape(b, form(b, x, start, stop), (*x.dims[:start], *[1] * (stop - start), *x.dims[stop:]))
    return x


def _reduction_layer(b: CaffeBuilder, x: Tensor, start: int, stop: int, operation: str) -> Tensor:
    if math.prod(x.dims[stop:]) > 1:
        raise Refusal("Reduction takes an axis only together with all later ones.")
    return b.layer("Reduction", [x], operation=operation, axis=start)


def _global_pooling(b: CaffeBuilder, x: Tensor, start: int, stop: int, pool: str) -> Tensor:
    if (len(x.dims), start, stop) != (4, 2, 4):
        raise Refusal("The axes are not the height and width of an image.")
    return global_pooling(b, x, pool)


def _sum_run(b: CaffeBuilder, x: Tensor, start: int, stop: int) -> Tensor:
    def reduction_layer() -> Tensor:
        return _reduction_layer(b, x, start, stop, "SUM")

    def convolution_with_ones() -> Tensor:
        """A mean times the count would not give whole numbers back exactly."""
        outer, size, inner = around(x.dims, start, stop)
        channels = x if (len(x.dims), start, stop) == (4, 1, 2) else reshape(b, x, [outer, size, inner, 1])
        ones = uniform([1, size, 1, 1], 1)
        return b.layer("Convolution", [channels], [ones], num_output=1, bias_term=False, kernel_size=1)

    return b.first(reduction_layer, convolution_with_ones)


def _mean_run(b: CaffeBuilder, x: Tensor, start: int, stop: int) -> Tensor:
    def one_window() -> Tensor:
        return _global_pooling(b, x, start, stop, "AVE")

    def reduction_layer() -> Tensor:
        return _reduction_layer(b, x, start, stop, "MEAN")

    def pooling() -> Tensor:
        column = as_column(b, x, start, stop)
        return b.layer("Pooling", [column], pool="AVE", kernel_h=column.dims[2], kernel_w=1)

    def in_several_layers() -> Tensor:
        outer, size, inner = around(x.dims, start, stop)
        if inner > 1:
            return affine(b, _sum_run(b, x, start, stop), 1 / size)
        return global_pooling(b, reshape(b, x, [outer, 1, size, 1]), "AVE")

    return b.first(one_window, reduction_layer, pooling, in_several_layers)


def _max_run(b: CaffeBuilder, x: Tensor, start: int, stop: int) -> Tensor:
    def argmax_value() -> Tensor:
        """Pooling starts from the lowest finite float, so it cannot return minus infinity."""
        view, axis = (x, start) if stop == start + 1 else (reshape(b, x, around(x.dims, start, stop)), 1)
        return b.layer("ArgMax", [view], axis=axis, out_max_val=True)

    def one_window() -> Tensor:
        return _global_pooling(b, x, start, stop, "MAX")

    def half_against_half() -> Tensor:
        return _by_halves(partial(maximum, nan=False), b, x, start, stop)

    return b.first(argmax_value, one_window, half_against_half)


def _by_halves(combine: Binary, b: CaffeBuilder, x: Tensor, start: int, stop: int) -> Tensor:
    """Combine one half with the other until one element is left."""
    x = reshape(b, x, around(x.dims, start, stop))
    while (size := x.dims[1]) > 1:
        first, second, *odd = split(b, x, 1, [size // 2] * 2 + [1] * (size % 2))
        x = concat(b, [combine(b, first, second), *odd], 1)
    return x


def running(b: CaffeBuilder, x: Tensor, axis: int, combine: Binary = add) -> Tensor:
    """A cumulative sum or product. Each round combines every element with the one twice as far back as before."""
    size, distance = x.dims[axis], 1
    while distance < size:
        done, rest = split(b, x, axis, [distance, size - distance])
        x = concat(b, [done, combine(b, rest, crop(b, x, axis, 0, size - distance))], axis)
        distance *= 2
    return x


def top_indices(b: CaffeBuilder, x: Tensor, axis: int, count: int = 1, *, last: bool = False) -> Tensor:
    """Where the largest values are. ArgMax gives a tie to the last, so for the first the axis is searched reversed."""
    check_countable(x.dims[axis])
    b.need("ArgMax")
    index = b.layer("ArgMax", [x if last else flip(b, x, axis)], axis=axis, top_k=count)
    return index if last else affine(b, index, -1, x.dims[axis] - 1)


def moments(b: CaffeBuilder, x: Tensor, axes: Collection[int]) -> tuple[Tensor, Tensor, Tensor]:
    """The mean, `x` less its mean, and the variance."""
    average = mean(b, x, axes)
    centred = subtract(b, x, average)
    if b.target.float16 and x.size > LONGEST_MEAN * average.size:
        # On a blank picture only the mean's rounding is left, which a normalization would magnify.
        centred = subtract(b, centred, mean(b, centred, axes))
    return average, centred, mean(b, power(b, centred, 2), axes)


def standardize(b: CaffeBuilder, x: Tensor, start: int, epsilon: float) -> Tensor:
    """`(x - mean) / sqrt(variance + epsilon)` over the axes from `start` on. MVN has epsilon outside the root."""
    rows, size, _ = around(x.dims, start, len(x.dims))

    def channels() -> Tensor:
        return x if len(x.dims) == 4 and x.dims[:2] == (1, rows) else reshape(b, x, [1, rows, size, 1])

    def instance_norm_layer() -> Tensor:
        b.need("InstanceNorm")
        return b.layer("InstanceNorm", [channels()], num_features=rows, eps=epsilon)

    def batch_statistics() -> Tensor:
        unused = [uniform([rows], 0), uniform([rows], 0), uniform([1], 0)]
        return b.layer("BatchNorm", [channels()], unused, use_global_stats=False, eps=epsilon, main=True)

    def written_out() -> Tensor:
        _, centred, variance = moments(b, channels(), [2, 3])
        return multiply(b, centred, power(b, variance, -0.5, shift=epsilon))

    return reshape(b, b.first(instance_norm_layer, batch_statistics, written_out), x.dims)


def softmax(b: CaffeBuilder, x: Tensor, axis: int) -> Tensor:
    def softmax_layer() -> Tensor:
        return b.layer("Softmax", [x], axis=axis)

    def across_channels() -> Tensor:
        return reshape(b, b.layer("Softmax", [reshape(b, x, (*around(x.dims, axis), 1))], main=True), x.dims)

    return b.first(softmax_layer, across_channels)
