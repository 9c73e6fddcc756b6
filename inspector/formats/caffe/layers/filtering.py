"""The arithmetic of convolution and its transpose, as matrix products. Arrays are (batch, channels, *spatial)."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

CACHED = 1 << 18
"""How many elements of scratch space are worked on at once: about what a core's own cache holds."""

WINOGRAD_CHANNELS, WINOGRAD_TILES = 48, 128
"""With fewer channels or tiles, Winograd's transforms cost more than the products that they save."""

# Winograd's F(2×2, 3×3) along one axis, and by the Kronecker product along both. Larger tiles would save more products,
# but only this size is as accurate as the plain sum, and takes nothing from outside a result's own window.
_OF_TILE, _OF_KERNEL, _TO_TOP = (
    np.kron(rows, rows).astype(np.float32)
    for rows in (
        np.array([[1, 0, -1, 0], [0, 1, 1, 0], [0, -1, 1, 0], [0, 1, 0, -1]]),
        np.array([[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]]) / 2,
        np.array([[1, 1, 1, 0], [0, 1, -1, -1]]),
    )
)


class Sweep(NamedTuple):
    """A kernel's way along one spatial axis: it starts `before` the first element, and stops at `steps` places."""

    kernel: int
    stride: int
    dilation: int
    before: int
    steps: int

    @property
    def reach(self) -> int:
        return (self.steps - 1) * self.stride + (self.kernel - 1) * self.dilation + 1

    def landing(self, tap: int) -> slice:
        """Where one tap of the kernel is at each step, counted from where the kernel starts."""
        first = tap * self.dilation
        return slice(first, first + self.steps * self.stride, self.stride)


def region(x: np.ndarray, starts: Sequence[int], sizes: Sequence[int]) -> np.ndarray:
    """A view of a box within the last axes of x."""
    spans: list[Any] = [slice(start, start + size) for start, size in zip(starts, sizes, strict=True)]
    return x[..., *spans]


def patches(x: np.ndarray, sweeps: Sequence[Sweep]) -> np.ndarray:
    """What the kernel sees at each step, with zeros outside x: a view of shape (batch, channels, *kernel, *steps)."""
    return _windows(_padded(x, sweeps), sweeps)


def _padded(x: np.ndarray, sweeps: Sequence[Sweep]) -> np.ndarray:
    sizes = tuple(max(sweep.reach, sweep.before + size) for sweep, size in zip(sweeps, x.shape[2:], strict=True))
    if sizes == x.shape[2:]:
        return x
    padded = np.zeros(x.shape[:2] + sizes, np.float32)
    region(padded, [sweep.before for sweep in sweeps], x.shape[2:])[...] = x
    return padded


def _windows(x: np.ndarray, sweeps: Sequence[Sweep]) -> np.ndarray:
    taps = [step * sweep.dilation for step, sweep in zip(x.strides[2:], sweeps, strict=True)]
    moves = [step * sweep.stride for step, sweep in zip(x.strides[2:], sweeps, strict=True)]
    shape = (*x.shape[:2], *(sweep.kernel for sweep in sweeps), *(sweep.steps for sweep in sweeps))
    return as_strided(x, shape, (*x.strides[:2], *taps, *moves), writeable=False)


def convolve(x: np.ndarray, weight: np.ndarray, sweeps: Sequence[Sweep]) -> np.ndarray:
    """A new array, or part of one. The weights are (outputs, channels / groups, *kernel)."""
    if not sweeps:
        return convolve(x[..., None], weight[..., None], [Sweep(1, 1, 1, 0, 1)])[..., 0]
    moves_by_one = [sweep.stride for sweep in sweeps] == [1, 1]
    if moves_by_one and weight.shape[1] == 1:
        return _by_long_rows(x, weight, *sweeps)
    if moves_by_one and _suits_winograd(x, weight, *sweeps):
        y = _by_winograd(x, weight, *sweeps)
        if np.isfinite(y).all():  # Its differences would turn an infinity into NaN.
            return y
    return _filtered(patches(x, sweeps), weight)


def _blocks(shape: Sequence[int], room: int) -> Iterator[tuple[slice, ...]]:
    """Indices that cut an array into blocks of `room` elements at most, or of one. Later axes are kept whole first."""
    cuts = []
    for size in reversed(shape):
        step = max(room, 1)
        cuts.append([slice(start, start + step) for start in range(0, size, step)])
        room //= size
    return itertools.product(*reversed(cuts))


def _filtered(seen: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Each group's filters times the matrix of its patches, which is built for a band of the top's rows at a time."""
    batch, groups, depth = len(seen), seen.shape[1] // weight.shape[1], weight[0].size
    rows, *others = top = seen.shape[weight.ndim :]
    row, whole_patch = math.prod(others), [slice(None)] * (weight.ndim - 1)
    filters = weight.reshape(groups, -1, depth)
    seen = seen.reshape(batch, groups, *weight.shape[1:], *top)
    y = np.empty((batch, *filters.shape[:2], rows * row), np.float32)
    # BLAS repacks the filters for each band, which costs little once that has some hundred columns.
    columns = max(CACHED // depth, min(8 * filters.shape[1], 512))
    room = y.size if seen.flags.c_contiguous else columns // row
    for items, some, band in _blocks((batch, groups, rows), room):
        block = np.ascontiguousarray(seen[items, some, *whole_patch, band])
        result = y[items, some, :, band.start * row : band.stop * row]
        np.matmul(filters[some], block.reshape(*block.shape[:2], depth, -1), out=result)
    return y.reshape(batch, len(weight), *top)


def _by_long_rows(x: np.ndarray, weight: np.ndarray, down: Sweep, across: Sweep) -> np.ndarray:
    """For depthwise filters, where copying the patches takes most of the time.

    The kernel runs on past the end of each row into the next, so that a tap's patches are one run of memory. A spare
    row takes the last overrun, and the extra columns are dropped.
    """
    x = _padded(x, [down._replace(steps=down.steps + 1), across])
    return _filtered(_windows(x, [down, across._replace(steps=x.shape[3])]), weight)[..., : across.steps]


def _tiled(sweep: Sweep) -> int:
    """The steps, rounded up to whole tiles. A tile's two results are a dilation apart."""
    return sweep.steps + -sweep.steps % (2 * sweep.dilation)


def _suits_winograd(x: np.ndarray, weight: np.ndarray, down: Sweep, across: Sweep) -> bool:
    is_wide = weight.shape[1:] == (x.shape[1], 3, 3) and min(weight.shape[:2]) >= WINOGRAD_CHANNELS
    return is_wide and 4 * WINOGRAD_TILES <= _tiled(down) * _tiled(across) <= 1.5 * down.steps * across.steps


def _by_winograd(x: np.ndarray, weight: np.ndarray, down: Sweep, across: Sweep) -> np.ndarray:
    """Each 2×2 tile of the top from a 4×4 tile of the bottom, with 16 products in place of 36."""
    (outputs, channels), height, width = weight.shape[:2], _tiled(down), _tiled(across)
    filters = (_OF_KERNEL @ weight.reshape(-1, 9).T).reshape(16, outputs, channels)
    seen = patches(x, [down._replace(kernel=4, steps=height), across._replace(kernel=4, steps=width)])
    y = np.empty((len(x), outputs, height, width), np.float32)
    # Both are viewed as (batch, place in a tile: 2 axes, channels, tiles: 4 axes).
    tiles = _in_tiles(seen, down, across)[..., 0, 0].transpose(0, 2, 3, 1, 4, 5, 6, 7)
    results = np.moveaxis(_in_tiles(y, down, across), (-2, -1), (1, 2))
    at_once = max(2 * CACHED // (16 * channels), 2 * WINOGRAD_TILES)
    bands = _blocks(tiles.shape[4:5], at_once // math.prod(tiles.shape[5:]))
    for item, (band,) in itertools.product(range(len(x)), bands):
        bottom = (_OF_TILE @ tiles[item, :, :, :, band].reshape(16, -1)).reshape(16, channels, -1)
        result = results[item, :, :, :, band]
        top = (_TO_TOP @ (filters @ bottom).reshape(16, -1)).reshape(result.shape)
        for place in np.ndindex(2, 2):  # In one assignment, NumPy's inner loop would be two elements long.
            result[place] = top[place]
    return y[..., : down.steps, : across.steps]


def _in_tiles(x: np.ndarray, down: Sweep, across: Sweep) -> np.ndarray:
    """A view with the last two axes as (row of tiles, offsets within the dilations: 2, column of tiles, place: 2)."""
    split = x.reshape(*x.shape[:-2], -1, 2, down.dilation, x.shape[-1] // (2 * across.dilation), 2, across.dilation)
    return np.einsum("...rapcbq->...rpqcab", split)


def deconvolve(x: np.ndarray, weight: np.ndarray, groups: int, sweeps: Sequence[Sweep]) -> np.ndarray:
    """Each element of x stamps the filters on a new array, of which `before` is then cut from both ends of each axis.

    The weights are (channels, outputs / groups, *kernel), and the steps are the sizes of x.
    """
    if not sweeps:
        return deconvolve(x[..., None], weight[..., None], groups, [Sweep(1, 1, 1, 0, 1)])[..., 0]
    down, *others = sweeps
    kernel, reach = weight.shape[2:], [sweep.reach for sweep in sweeps]
    filters = weight.reshape(groups, -1, weight[0].size).transpose(0, 2, 1)
    multiply = np.multiply if filters.shape[2] == 1 else np.matmul  # matmul is slow at depth 1.
    grouped = x.reshape(len(x), groups, -1, *x.shape[2:])
    y = np.zeros((len(x), groups, weight.shape[1], *reach), np.float32)
    # Each tap takes a call for each block, so a large kernel gets larger blocks.
    room = max(CACHED * math.prod(kernel) // 4, filters[0].size) // (weight[0].size * math.prod(x.shape[3:]))
    for items, some, band in _blocks((len(x), groups, down.steps), room):
        pixels, canvas = grouped[items, some, :, band], y[items, some, :, band.start * down.stride :]
        stamps = multiply(filters[some], pixels.reshape(*pixels.shape[:3], -1))
        stamps = stamps.reshape(*canvas.shape[:3], *kernel, *pixels.shape[3:])
        ways = [down._replace(steps=pixels.shape[3]), *others]
        for tap in np.ndindex(kernel):
            canvas[:, :, :, *map(Sweep.landing, ways, tap)] += stamps[:, :, :, *tap]
    cut = [sweep.before for sweep in sweeps]
    return region(y.reshape(len(x), -1, *reach), cut, [sweep.reach - 2 * sweep.before for sweep in sweeps])


def interpolate(x: np.ndarray, axis: int, size: int, aligned: bool) -> np.ndarray:
    """One axis of a batch of images, resized linearly. With `aligned`, corner pixels map to corner pixels."""
    old, steps = x.shape[axis], np.arange(size, dtype=np.float32)
    source = steps * ((old - 1) / max(size - 1, 1)) if aligned else (steps + 0.5) * (old / size) - 0.5
    source = source.clip(0, old - 1)
    low = source.astype(np.intp)
    share = (source - low).astype(np.float32).reshape((-1,) + (1,) * (3 - axis))
    return x.take(low, axis) * (1 - share) + x.take(np.minimum(low + 1, old - 1), axis) * share
