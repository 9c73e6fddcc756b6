"""Putting axes in another order, which stock Caffe has no layer for."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from inspector.conversion.registry import Refusal
from inspector.conversion.to_caffe.builder import CaffeBuilder
from inspector.conversion.to_caffe.forms.layout import FEW_PIECES, Dims, concat, flat, folded, reshape, split
from inspector.conversion.to_caffe.forms.tables import MANY_PIECES, check_indexable, lookup
from inspector.graph import Tensor


class _Swap(NamedTuple):
    """Exchanging the two middle axes of a tensor seen with these four sizes."""

    outer: int
    first: int
    second: int
    inner: int


def permute(
    b: CaffeBuilder, x: Tensor, order: Sequence[int], view: Sequence[int] | None = None, result: Dims | None = None
) -> Tensor:
    """`x.reshape(view).transpose(order).reshape(result)`. No blob needs to have as many axes as `view`."""
    dims = x.dims if view is None else tuple(view)
    wanted = tuple(dims[axis] for axis in order) if result is None else result
    if x.is_constant:
        return x.derive(lambda values: values.reshape(dims).transpose(order), wanted)
    sizes, short_order = _simplified(dims, order)
    if len(sizes) < 2:
        return reshape(b, x, wanted)
    swaps = list(_swaps(sizes, short_order))

    def one_layer() -> Tensor:
        if dims == x.dims:
            return _permute_layer(b, x, order)
        return _permute_layer(b, reshape(b, x, (1, *sizes)), [0, *(axis + 1 for axis in short_order)])

    def channel_shuffles() -> Tensor:
        y = x
        for swap in swaps:
            y = _shuffle(b, y, swap)
        return y

    def channels_last() -> Tensor:
        """Some targets have only this order, which exchanges the channels with all that follows them."""
        if len(swaps) > 1 or swaps[0].inner > 1:
            raise Refusal("It is not one exchange of the last axes.")
        return _permute_layer(b, reshape(b, x, (*swaps[0][:3], 1)), [0, 2, 3, 1])

    def slices(limit: int) -> Tensor:
        small = [part for swap in swaps for part in _factored(swap)]
        if (pieces := sum(min(swap.first, swap.second) for swap in small)) > limit:
            raise Refusal(
                f"The order {list(order)} would take {pieces:,} slices.",
                "Choose a target that has Permute, such as caffe-ssd.",
            )
        y = x
        for swap in small:
            y = _restack(b, y, swap)
        return y

    def few_slices() -> Tensor:
        return slices(4 * FEW_PIECES)

    def index_table() -> Tensor:
        """Axes that stay last move as rows, which shortens the table."""
        moved = len(sizes) - (short_order[-1] == len(sizes) - 1)
        rows = math.prod(sizes[:moved])
        check_indexable(b, rows)
        grid, axes = sizes[:moved], short_order[:moved]
        table = folded(lambda: np.arange(rows, dtype=np.int32).reshape(grid).transpose(axes), [], [rows])
        return lookup(b, reshape(b, x, [rows, x.size // rows]) if rows < x.size else flat(b, x), table)

    def many_slices() -> Tensor:
        return slices(MANY_PIECES)

    forms = [one_layer, channel_shuffles] if dims == x.dims or len(swaps) > 1 else [channel_shuffles, one_layer]
    return reshape(
        b, b.first(*forms, *([channels_last] if b.has("Permute") else []), few_slices, index_table, many_slices), wanted
    )


def move_axis(b: CaffeBuilder, x: Tensor, origin: int, destination: int) -> Tensor:
    order = [axis for axis in range(len(x.dims)) if axis != origin]
    order.insert(destination, origin)
    return permute(b, x, order)


def transpose(b: CaffeBuilder, x: Tensor) -> Tensor:
    """`x` with its last two axes exchanged."""
    return move_axis(b, x, len(x.dims) - 1, len(x.dims) - 2)


def _permute_layer(b: CaffeBuilder, x: Tensor, order: Sequence[int]) -> Tensor:
    if b.has("Transpose"):
        return b.layer("Transpose", [x], dim=list(order))
    return b.layer("Permute", [x], order=list(order))


def _simplified(dims: Dims, order: Sequence[int]) -> tuple[Dims, list[int]]:
    """The same movement without axes of size 1, and with the axes that stay together merged."""
    kept = [axis for axis, size in enumerate(dims) if size > 1]
    runs: list[list[int]] = []
    for place in (kept.index(axis) for axis in order if axis in kept):
        if runs and runs[-1][-1] == place - 1:
            runs[-1].append(place)
        else:
            runs.append([place])
    before = sorted(runs)
    return tuple(math.prod(dims[kept[place]] for place in run) for run in before), [before.index(run) for run in runs]


def _swaps(sizes: Dims, order: list[int]) -> Iterator[_Swap]:
    """Any order is reached by bringing its axes forward one after another."""
    current = list(range(len(sizes)))
    for place, axis in enumerate(order):
        if (found := current.index(axis)) > place:
            groups = current[:place], current[place:found], [axis], current[found + 1 :]
            yield _Swap(*(math.prod(sizes[member] for member in group) for group in groups))
            current.insert(place, current.pop(found))


def _factors(number: int) -> list[int]:
    """Factors that are each at most FEW_PIECES, but for a last one that has no such factor."""
    factor = next((factor for factor in range(FEW_PIECES, 1, -1) if number % factor == 0), number)
    return [number] if factor == number else [factor, *_factors(number // factor)]


def _factored(swap: _Swap) -> Iterator[_Swap]:
    """A long axis is passed one factor at a time: 96 takes 16 + 6 slices."""
    outer, first, second, inner = swap
    if sum(_factors(second)) <= sum(_factors(first)):
        for factor in _factors(second):
            second //= factor
            yield _Swap(outer, first, factor, second * inner)
            outer *= factor
    else:
        for factor in _factors(first):
            first //= factor
            yield _Swap(outer * first, factor, second, inner)
            inner *= factor


def _restack(b: CaffeBuilder, x: Tensor, swap: _Swap) -> Tensor:
    """Cutting along one axis and joining along the other exchanges them."""
    outer, first, second, inner = swap
    if second <= first:
        return concat(b, split(b, reshape(b, x, [outer, first, second * inner]), 2, [inner] * second), 1)
    return concat(b, split(b, reshape(b, x, [outer, first * second, inner]), 1, [second] * first), 2)


def _shuffle(b: CaffeBuilder, x: Tensor, swap: _Swap) -> Tensor:
    outer, first, second, inner = swap
    layer = "ChannelShuffle" if b.has("ChannelShuffle") else "ShuffleChannel"
    b.need(layer)
    if len(x.dims) != 4 or x.dims[:2] != (outer, first * second):
        x = reshape(b, x, [outer, first * second, inner, 1])
    return b.layer(layer, [x], group=first)
