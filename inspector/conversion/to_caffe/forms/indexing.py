"""Picking elements by positions that are known when converting: slices, strides, repeats and padding."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from inspector.conversion.registry import Refusal
from inspector.conversion.to_caffe.builder import CaffeBuilder
from inspector.conversion.to_caffe.constants import constant_from
from inspector.conversion.to_caffe.floats import FLOAT
from inspector.conversion.to_caffe.forms.arithmetic import Operand, tensor
from inspector.conversion.to_caffe.forms.layout import (
    FEW_PIECES,
    around,
    concat,
    expand,
    flat,
    folded,
    reshape,
    resized,
    split,
    tile,
    uniform,
)
from inspector.conversion.to_caffe.forms.tables import (
    MANY_PIECES,
    check_countable,
    check_indexable,
    counting,
    lookup,
)
from inspector.conversion.to_caffe.forms.transposition import move_axis
from inspector.graph import Tensor

_LONG_TABLE = 2**16
"""Past this many entries, a table is shortened by moving its axis to the front."""


def take(b: CaffeBuilder, x: Tensor, axis: int, positions: ArrayLike) -> Tensor:
    """`np.take(x, np.ravel(positions), axis)`, for positions that are not negative."""
    index = np.asarray(positions, np.int64).ravel()
    outer, size, inner = around(x.dims, axis)
    dims = resized(x.dims, axis, len(index))
    if not len(index):
        return uniform(dims, 0)
    if x.is_constant:
        return x.derive(lambda values: values.take(index, axis), dims)
    starts = np.flatnonzero(np.diff(index, prepend=-2) != 1)
    if len(starts) <= FEW_PIECES:
        return _join_runs(b, x, axis, _runs(index, starts))

    def regular_steps() -> Tensor:
        step = int(index[1] - index[0])
        if step < 2 or (np.diff(index) != step).any():
            raise Refusal("The positions are not evenly spaced.")
        whole = len(index) - int(index[-1] + step > size)
        blocks = crop(b, x, axis, int(index[0]), int(index[0]) + whole * step)
        heads = crop(b, reshape(b, blocks, [outer * whole, step, inner]), 1, 0, 1)
        return concat(b, [reshape(b, heads, resized(dims, axis, whole)), take(b, x, axis, index[whole:])], axis)

    def repeats() -> Tensor:
        times = len(index) // size
        if not times or not np.array_equal(index, np.arange(size).repeat(times)):
            raise Refusal("The positions are not each repeated alike.")
        return tile(b, reshape(b, x, [outer * size, 1, inner]), 1, times)

    def short_index_table() -> Tensor:
        check_indexable(b, size)
        front = move_axis(b, reshape(b, x, [outer, size, inner]), 1, 0)
        return move_axis(b, lookup(b, front, Tensor.of(index, FLOAT)), 0, 1)

    def index_table() -> Tensor:
        check_indexable(b, outer * size)
        starts_of_rows = folded(lambda: np.arange(outer, dtype=FLOAT) * size, [], [outer])
        table = folded(np.add.outer, [starts_of_rows, Tensor.of(index, FLOAT)], [outer * len(index)])
        return lookup(b, x if axis == 0 else reshape(b, x, [outer * size, inner]), table)

    def many_slices() -> Tensor:
        if len(starts) > MANY_PIECES:
            raise Refusal(
                f"The positions along axis {axis} would take {len(starts):,} slices.",
                "Use a smaller input, or a target that has BatchReindex, such as caffe.",
            )
        return _join_runs(b, x, axis, _runs(index, starts))

    tables = [short_index_table, index_table] if outer > 1 and outer * len(index) > _LONG_TABLE else [index_table]
    return reshape(b, b.first(regular_steps, repeats, *tables, many_slices), dims)


def crop(b: CaffeBuilder, x: Tensor, axis: int, start: int, stop: int) -> Tensor:
    dims = resized(x.dims, axis, max(stop - start, 0))
    if start >= stop:
        return uniform(dims, 0)
    if x.is_constant:
        return x.derive(lambda values: np.split(values, [start, stop], axis)[1], dims)
    return _join_runs(b, x, axis, [(start, stop)])


def flip(b: CaffeBuilder, x: Tensor, axis: int) -> Tensor:
    return take(b, x, axis, counting(x.dims[axis])[::-1])


def _runs(index: np.ndarray, starts: np.ndarray) -> list[tuple[int, int]]:
    """The first position, and the one past the last, of each run of neighbours. They begin at `starts` in `index`."""
    firsts = index[starts]
    return list(zip(firsts.tolist(), (firsts + np.diff(starts, append=len(index))).tolist(), strict=True))


def _join_runs(b: CaffeBuilder, x: Tensor, axis: int, runs: Sequence[tuple[int, int]]) -> Tensor:
    points = sorted({0, x.dims[axis], *(point for run in runs for point in run)})
    place = {point: number for number, point in enumerate(points)}
    b.budget.check_links(sum(place[stop] - place[start] for start, stop in runs))
    pieces = split(b, x, axis, [stop - start for start, stop in pairwise(points)])
    wanted = [piece for start, stop in runs for piece in pieces[place[start] : place[stop]]]
    used = set(wanted)
    spare = [piece for piece in pieces if piece not in used]
    kept = concat(b, wanted, axis)
    if not spare or b.can_drop_tops:
        return kept
    # Without Silence, a piece that nothing reads is an output. So the spare ones are turned into a factor of 1.
    one = constant_from(b, concat(b, spare, axis), uniform([1], 1))
    return reshape(b, b.layer("Scale", [reshape(b, kept, [1, kept.size]), one], axis=0), kept.dims)


def pad(b: CaffeBuilder, x: Tensor, margins: Sequence[tuple[int, int]], value: Operand = 0.0) -> Tensor:
    """`x` with a value before and after each axis. A negative margin removes elements."""
    filler = tensor(value)
    for axis, (before, after) in enumerate(margins):
        size, total = x.dims[axis], x.dims[axis] + before + after
        x = crop(b, x, axis, min(max(-before, 0), size), max(size - max(-after, 0), 0))
        before = min(max(before, 0), total)
        after = total - before - x.dims[axis]
        widths = sorted({before, after} - {0})
        borders = {width: expand(b, filler, resized(x.dims, axis, width)) for width in widths}
        parts = [borders.get(before), x, borders.get(after)]
        x = concat(b, [part for part in parts if part], axis)
    return x


def rearrange(b: CaffeBuilder, function: Callable[..., np.ndarray], *operands: Tensor) -> Tensor:
    """What a NumPy function that only moves elements about makes of the operands.

    It is run once, on the elements' positions, to learn where each goes.
    """
    check_countable(sum(operand.size for operand in operands))
    places, start = [], 0
    for operand in operands:
        places.append(np.arange(start, start + operand.size, dtype=np.int32).reshape(operand.dims))
        start += operand.size
    moved = np.asarray(function(*places))
    pool = concat(b, [flat(b, operand) for operand in operands], 0)
    return reshape(b, take(b, pool, 0, moved), moved.shape)
