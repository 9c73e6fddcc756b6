"""Pooling: over a sliding window, a pyramid of bins, or regions of interest."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from inspector.formats.caffe.layers.convolution import Window
from inspector.formats.caffe.layers.layer import Arrays, LayerError, Planar, Shapes, layer, require, setting
from inspector.formats.caffe.layers.sizes import as_4d, product, total, with_rank
from inspector.graph import Dim, Shape
from inspector.graph.sizes import differ

LOWEST = float(np.finfo(np.float32).min)
"""What MAX starts from, and so what it gives for a window that lies wholly outside the bottom."""


@layer("Pooling", block="pooling_param")
class Pooling(Planar):
    """The maximum or the mean of each window of an image. Unlike a convolution's, the top's size rounds up.

    MAX ignores the padding. AVE counts it as zeros, but not what overhangs it. A second top of MAX holds each
    maximum's index within its plane.
    """

    tops = ("y", "mask?")
    ignored = ("torch_pooling",)

    pool: Literal["MAX", "AVE", "STOCHASTIC"] = setting("MAX", "What to take of each window.")
    kernel_size: int | None = setting(None, "The window's side.")
    stride: int | None = setting(None, "The step between windows; 1 if not given.")
    pad: int | None = setting(None, "Padding on all sides, less than the kernel; none if not given.")
    kernel_h: int | None = setting(None, "The window's height, in place of kernel_size.")
    kernel_w: int | None = setting(None, "The window's width.")
    stride_h: int | None = setting(None, "The vertical step, in place of stride.")
    stride_w: int | None = setting(None, "The horizontal step.")
    pad_h: int | None = setting(None, "Padding above and below, in place of pad.")
    pad_w: int | None = setting(None, "Padding left and right.")
    global_pooling: bool = setting(False, "Make the window the whole image.")
    round_mode: Literal["CEIL", "FLOOR"] = setting("CEIL", "How the top's size rounds. It came after release 1.0.")
    ceil_mode: bool = setting(True, "PPL, OpenCV and other forks: when false, the top's size rounds down.")

    @property
    def rounds_up(self) -> bool:
        return self.ceil_mode and self.round_mode == "CEIL"

    def windows(self, height: int = 1, width: int = 1) -> tuple[Window, Window]:
        """The settings in all their spellings, resolved. The sizes matter only to global pooling."""
        kernels = _pair("kernel", self.kernel_size, self.kernel_h, self.kernel_w, 0)
        strides = _pair("stride", self.stride, self.stride_h, self.stride_w, 1)
        pads = _pair("pad", self.pad, self.pad_h, self.pad_w, 0)
        if self.global_pooling:
            plain = self.kernel_size is self.kernel_h is None and strides == (1, 1) and pads == (0, 0)
            require(plain, "With global_pooling it takes no kernel, stride or pad.")
            kernels = height, width
        rows, columns = map(Window, kernels, strides, pads)
        return rows, columns

    def check(self) -> None:
        require(self.pool in ("MAX", "AVE"), f"Caffe has no {self.pool} pooling on the CPU.")
        require(self.top_count == 1 or self.pool == "MAX", "Only MAX pooling has a second top.")
        for window in self.windows():
            require(window.kernel and window.stride, "It needs a positive kernel size and stride.")
            require(window.pad < window.kernel, "Its pad must be smaller than its kernel.")

    def top_size(self, window: Window, size: Dim) -> Dim:
        if self.global_pooling:
            return 1
        if not isinstance(size, int):
            return size if window.stride == 1 and 2 * window.pad + 1 == window.kernel else None
        room = size + 2 * window.pad - window.kernel
        steps = (-(-room // window.stride) if self.rounds_up else room // window.stride) + 1
        # Padding on either axis makes Caffe drop, on both, a last window that starts outside the image.
        if (self.pad or self.pad_h or self.pad_w) and (steps - 1) * window.stride >= size + window.pad:
            steps -= 1
        require(steps > 0, f"Its kernel spans {window.kernel}, and an axis of its bottom has only {size}.")
        return steps

    def shapes(self, bottoms: Shapes, blobs: Shapes) -> list[Shape]:
        shape = with_rank(bottoms[0], 4)
        return [(*shape[:2], *map(self.top_size, self.windows(), shape[2:]))] * self.top_count

    def forward(self, bottoms: Arrays, blobs: Arrays) -> Arrays:
        x = bottoms[0]
        windows = self.windows(*x.shape[2:])
        starts = [
            np.arange(steps) * window.stride - window.pad
            for window, steps in zip(windows, self.top_dims(bottoms)[0][2:], strict=True)
        ]
        # fmax skips NaN, as Caffe's comparison does.
        combine, initial = (np.fmax, LOWEST) if self.pool == "MAX" else (np.add, 0.0)
        y = x
        for axis in (2, 3):
            y = _pool_axis(y, axis, windows[axis - 2], starts[axis - 2], combine, initial)
        if self.pool == "AVE":
            heights, widths = (
                np.minimum(start + window.kernel, size + window.pad) - start
                for start, window, size in zip(starts, windows, x.shape[2:], strict=True)
            )
            y /= np.outer(heights, widths).astype(np.float32)
        return [y] if self.top_count == 1 else [y, _winners(x, y, windows, starts)]


def _pair(name: str, both: int | None, height: int | None, width: int | None, default: int) -> tuple[int, int]:
    if height is None and width is None:
        return (default, default) if both is None else (both, both)
    if height is None or width is None or both is not None:
        single = "kernel_size" if name == "kernel" else name
        raise LayerError(f"It takes either {single} alone, or both {name}_h and {name}_w.")
    return height, width


def _taps(window: Window, size: int, steps: int) -> list[tuple[slice, slice]]:
    """For each tap of the window: the positions of the top at which it is inside the bottom, and where it then is."""
    taps = []
    for offset in range(max(-window.pad, -(steps - 1) * window.stride), min(window.kernel - window.pad, size)):
        first, last = max(-(offset // window.stride), 0), min((size - 1 - offset) // window.stride, steps - 1)
        if first <= last:
            inside = slice(offset + first * window.stride, offset + last * window.stride + 1, window.stride)
            taps.append((slice(first, last + 1), inside))
    return taps


def _pool_axis(
    x: np.ndarray, axis: int, window: Window, starts: np.ndarray, combine: np.ufunc, initial: float
) -> np.ndarray:
    """Pool along one axis, looping over the windows or over their taps, whichever are fewer."""
    y = np.full((*x.shape[:axis], len(starts), *x.shape[axis + 1 :]), initial, np.float32)
    lead: tuple[Any, ...] = (slice(None),) * axis
    if len(starts) < window.kernel:
        for index, start in enumerate(starts):
            inside = x[(*lead, slice(max(start, 0), start + window.kernel))]
            y[(*lead, index)] = combine.reduce(inside, axis, initial=initial)
    else:
        for positions, taken in _taps(window, x.shape[axis], len(starts)):
            part = y[(*lead, positions)]
            combine(part, x[(*lead, taken)], out=part)
    return y


def _winners(x: np.ndarray, y: np.ndarray, windows: Sequence[Window], starts: Arrays) -> np.ndarray:
    """The index in its plane of each window's first maximum; -1 where it has none."""
    index = np.arange(math.prod(x.shape[2:]), dtype=np.float32).reshape(x.shape[2:])
    mask = np.full_like(y, -1)
    row_taps, column_taps = map(_taps, windows, x.shape[2:], map(len, starts))
    for rows, from_rows in reversed(row_taps):
        for columns, from_columns in reversed(column_taps):
            best = y[..., rows, columns]
            wins = (x[..., from_rows, from_columns] == best) & (best > LOWEST)
            np.copyto(mask[..., rows, columns], index[from_rows, from_columns], where=wins)
    return mask


@layer("SPP", block="spp_param")
class SPP(Planar):
    """Spatial pyramid pooling: level l pools the image into 2^l by 2^l bins, and the levels are joined, flattened."""

    pyramid_height: int = setting(0, "The number of levels. With one, the top keeps its four axes.")
    pool: Literal["MAX", "AVE", "STOCHASTIC"] = setting("MAX", "What to take of each bin.")

    def check(self) -> None:
        require(0 < self.pyramid_height <= 16, "It needs a pyramid_height from 1 to 16.")
        Pooling(pool=self.pool, global_pooling=True).check()

    def levels(self, height: int, width: int) -> list[Pooling]:
        """The Pooling layer that Caffe makes for each level, for an image of this size."""
        levels = []
        for bins in (2**level for level in range(self.pyramid_height)):
            rows, columns = -(-height // bins), -(-width // bins)
            pad_h, pad_w = (rows * bins - height + 1) // 2, (columns * bins - width + 1) // 2
            require(pad_h < rows and pad_w < columns, f"Caffe cannot pool {height}×{width} into {bins}×{bins} bins.")
            levels.append(
                Pooling(
                    pool=self.pool,
                    kernel_h=rows,
                    kernel_w=columns,
                    stride_h=rows,
                    stride_w=columns,
                    pad_h=pad_h,
                    pad_w=pad_w,
                )
            )
        return levels

    def shapes(self, bottoms: Shapes, blobs: Shapes) -> list[Shape]:
        batch, channels, height, width = with_rank(bottoms[0], 4)
        if self.pyramid_height == 1:
            return [(batch, channels, 1, 1)]
        if not (isinstance(height, int) and isinstance(width, int)):
            return [(batch, None)]
        tops = [level.shapes([(1, 1, height, width)], [])[0] for level in self.levels(height, width)]
        return [(batch, product([channels, total([product(top) for top in tops])]))]

    def forward(self, bottoms: Arrays, blobs: Arrays) -> Arrays:
        tops = [level.forward(bottoms, [])[0] for level in self.levels(*bottoms[0].shape[2:])]
        return tops if len(tops) == 1 else [np.concatenate([top.reshape(len(top), -1) for top in tops], 1)]


class Regional(Planar):
    """Pools each of a list of regions."""

    bottoms = ("x", "rois")

    def region_count(self, bottoms: Shapes) -> Dim:
        require(0 not in bottoms[0], "Its first bottom is empty.")
        regions, *numbers = as_4d(bottoms[1])
        require(not differ(product(numbers), 5), "Each of its regions must have five numbers.")
        return regions

    def regions(self, bottoms: Arrays) -> tuple[np.ndarray, np.ndarray]:
        """Each region's item, and its corners."""
        rois = bottoms[1].reshape(-1, 5)
        require(np.isfinite(rois).all(), "One of its regions is not finite.")
        items = rois[:, 0]
        require(((items > -1) & (items < len(bottoms[0]))).all(), "One of its regions names an item past the batch.")
        return items.astype(int), rois[:, 1:]


def half_away(x: np.ndarray) -> np.ndarray:
    """Rounded as C does it, with halves away from zero."""
    return np.trunc(x.astype(np.float64) + np.copysign(0.5, x))


@layer("ROIPooling", block="roi_pooling_param", dialects="frcnn tsn ppl opencv ncnn intel nnie")
class ROIPooling(Regional):
    """Fast R-CNN's pooling: the maximum of each bin of each region. A region is (item, x1, y1, x2, y2)."""

    pooled_h: int = setting(0, "The rows of bins.")
    pooled_w: int = setting(0, "The columns of bins.")
    spatial_scale: float = setting(1.0, "What turns the regions' coordinates into the feature map's.")

    def check(self) -> None:
        require(self.pooled_h and self.pooled_w, "It needs pooled_h and pooled_w.")

    def shapes(self, bottoms: Shapes, blobs: Shapes) -> list[Shape]:
        return [(self.region_count(bottoms), with_rank(bottoms[0], 4)[1], self.pooled_h, self.pooled_w)]

    def forward(self, bottoms: Arrays, blobs: Arrays) -> Arrays:
        x, (items, corners) = bottoms[0], self.regions(bottoms)
        y = np.zeros(self.top_dims(bottoms)[0], np.float32)
        for bins, item, (x1, y1, x2, y2) in zip(y, items, half_away(corners * self.spatial_scale), strict=True):
            columns = _bins(x1, x2, self.pooled_w, x.shape[3])
            for i, rows in _bins(y1, y2, self.pooled_h, x.shape[2]):
                band = np.fmax.reduce(x[item, :, rows], 1, initial=LOWEST)
                for j, span in columns:
                    bins[:, i, j] = band[:, span].max(1)
        return [y]


def _bins(first: float, last: float, bins: int, size: int) -> list[tuple[int, slice]]:
    """The bins that are not empty. Their edges are worked out in float32, as in Caffe, where the rounding shows."""
    edges = np.arange(bins + 1, dtype=np.float32) * (np.float32(max(last - first + 1, 1)) / np.float32(bins))
    starts, ends = (np.clip(e + first, 0, size).astype(int) for e in (np.floor(edges[:-1]), np.ceil(edges[1:])))
    return [(index, slice(starts[index], ends[index])) for index in range(bins) if starts[index] < ends[index]]
