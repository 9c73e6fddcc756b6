"""Layers that move elements without changing them."""

import itertools
import math
from typing import Literal

import numpy as np

from inspector.base.limits import MAX_RANK
from inspector.base.text import shape_text
from inspector.formats.caffe.layers.arithmetic import indices
from inspector.formats.caffe.layers.filtering import region
from inspector.formats.caffe.layers.layer import Arrays, Layer, PartShapes, Planar, Shapes, layer, require, setting
from inspector.formats.caffe.layers.sizes import (
    axis_of,
    common,
    known_rank,
    plus,
    product,
    quotient,
    replaced,
    total,
    with_rank,
)
from inspector.graph import Dim, Shape
from inspector.graph.sizes import differ


class View(Layer):
    """A layer whose tops are its first bottom's memory, in some shape."""

    @property
    def shares_memory(self) -> bool:
        return True

    def forward(self, bottoms: Arrays, blobs: Arrays) -> Arrays:
        return [bottoms[0].reshape(shape) for shape in self.top_dims(bottoms)]


@layer("Reshape", block="reshape_param")
class Reshape(View):
    """The same values in another shape."""

    shape: tuple[int, ...] = setting((), "The new sizes. 0 copies the bottom's size there; one -1 takes what is left.")
    axis: int = setting(0, "The first axis to replace. -1 is after the last axis, and -2 is the last.")
    num_axes: int = setting(-1, "How many axes to replace; -1 for all the rest.")

    def check(self) -> None:
        require(len(self.shape) <= MAX_RANK, f"Its shape has more than {MAX_RANK} axes.")
        require(min(self.shape, default=0) >= -1 and self.shape.count(-1) <= 1, "Its shape may have one -1, no more.")

    def span(self, rank: int) -> tuple[int, int]:
        """The axes that `shape` replaces, as a start and an end."""
        start = self.axis if self.axis >= 0 else rank + self.axis + 1
        end = rank if self.num_axes == -1 else start + self.num_axes
        require(0 <= start <= end <= rank, f"Its axis and num_axes do not fit a bottom with {rank} axes.")
        return start, end

    def assumed_rank(self, bottoms: PartShapes, blobs: PartShapes) -> int | None:
        return max(len(self.shape), 1) if (self.axis, self.num_axes) == (0, -1) else None

    def shapes(self, bottoms: Shapes, blobs: Shapes) -> list[Shape]:
        old = bottoms[0]
        start, end = self.span(len(old))
        copied = [start + index for index, size in enumerate(self.shape) if size == 0]
        misfit = f"It cannot reshape {shape_text(old)} to {list(self.shape)}."
        require(max(copied, default=-1) < len(old), misfit)
        # Sizes that are copied cancel, even when they are unknown.
        above = [old[axis] for axis in range(start, end) if axis not in copied]
        below = [*(size for size in self.shape if size > 0), *(old[axis] for axis in copied if axis >= end)]
        rest = quotient(above, below, misfit)
        require(-1 in self.shape or not differ(rest, 1), misfit)
        new = (
            old[start + index] if size == 0 else rest if size == -1 else size for index, size in enumerate(self.shape)
        )
        return [(*old[:start], *new, *old[end:])]


@layer("Flatten", block="flatten_param")
class Flatten(View):
    """Merges a run of axes into one, and keeps the others."""

    axis: int = setting(1, "The first axis to merge.")
    end_axis: int = setting(-1, "The last axis to merge.")

    def assumed_rank(self, bottoms: PartShapes, blobs: PartShapes) -> int | None:
        return self.axis + 1 if self.axis >= 0 and self.end_axis == -1 else None

    def shapes(self, bottoms: Shapes, blobs: Shapes) -> list[Shape]:
        shape = bottoms[0]
        start, end = axis_of(self.axis, shape), axis_of(self.end_axis, shape) + 1
        require(start <= end, "Its end_axis comes before its axis.")
        return [(*shape[:start], product(shape[start:end]), *shape[end:])]


@layer("Split")
class Split(View):
    """Hands one bottom to several tops."""

    tops = ("y*",)

    def shapes(self, bottoms: Shapes, blobs: Shapes) -> list[Shape]:
        return [bottoms[0]] * self.top_count


@layer()
class Alias(View):
    """A blob as it is after a layer has worked in place on another blob that shares its memory.

    No file has this layer. It stands where Caffe changes a blob without saying so: its top is `values`, in the shape
    of `like`.
    """

    bottoms = ("values", "like")

    def shapes(self, bottoms: Shapes, blobs: Shapes) -> list[Shape]:
        return [bottoms[1]]


@layer("Silence", "HDF5Output", block="hdf5_output_param")
class Silence(Layer):
    """Reads blobs and gives nothing, so that they are not outputs of the net. No HDF5 file is written."""

    bottoms = ("x*",)
    tops = ()
    ignored = ("file_name",)

    def shapes(self, bottoms: Shapes, blobs: Shapes) -> list[Shape]:
        return []

    def forward(self, bottoms: Arrays, blobs: Arrays) -> Arrays:
        return []


def _either(axis: int | None, old: int | None, old_name: str) -> int:
    require(axis is None or old is None, f"It takes axis or {old_name}, not both.")
    return next(given for given in (axis, old, 1) if given is not None)


@layer("Concat", block="concat_param")
class Concat(Layer):
    """Joins its bottoms along one axis."""

    bottoms = ("x*",)

    axis: int | None = setting(None, "The axis to join along; 1 if not given.")
    concat_dim: int | None = setting(None, "The old name of axis.")

    @property
    def along(self) -> int:
        return _either(self.axis, self.concat_dim, "concat_dim")

    @property
    def shares_memory(self) -> bool:
        return self.bottom_count == 1

    def assumed_rank(self, bottoms: PartShapes, blobs: PartShapes) -> int | None:
        return known_rank(bottoms)

    def shapes(self, bottoms: Shapes, blobs: Shapes) -> list[Shape]:
        axis = axis_of(self.along, bottoms[0])
        others = common([replaced(with_rank(shape, len(bottoms[0])), axis, None) for shape in bottoms])
        return [replaced(others, axis, total([shape[axis] for shape in bottoms]))]

    def forward(self, bottoms: Arrays, blobs: Arrays) -> Arrays:
        return [np.concatenate(bottoms, self.along)]


@layer("Slice", block="slice_param")
class Slice(Layer):
    """Cuts its bottom into consecutive pieces along one axis."""

    tops = ("y*",)

    axis: int | None = setting(None, "The axis to cut; 1 if not given.")
    slice_point: tuple[int, ...] = setting((), "Where to cut: one fewer than the tops. With none, into equal pieces.")
    slice_dim: int | None = setting(None, "The old name of axis.")

    @property
    def along(self) -> int:
        return _either(self.axis, self.slice_dim, "slice_dim")

    @property
    def shares_memory(self) -> bool:
        return self.top_count == 1

    def check(self) -> None:
        require(len(self.slice_point) in (0, self.top_count - 1), "It needs one slice_point fewer than it has tops.")
        require(all(a < b for a, b in itertools.pairwise((0, *self.slice_point))), "Its slice points must rise.")

    def sizes(self, whole: Dim) -> list[Dim]:
        """The size of each piece of an axis of this size."""
        if not self.slice_point:
            return [quotient([whole], [self.top_count], f"It cannot cut {whole} into equal pieces.")] * self.top_count
        last = plus(whole, -self.slice_point[-1])
        require(not isinstance(last, int) or last >= 0, f"It cuts at {self.slice_point[-1]}, in an axis of {whole}.")
        return [*(b - a for a, b in itertools.pairwise((0, *self.slice_point))), last]

    def shapes(self, bottoms: Shapes, blobs: Shapes) -> list[Shape]:
        axis = axis_of(self.along, bottoms[0])
        return [replaced(bottoms[0], axis, size) for size in self.sizes(bottoms[0][axis])]

    def forward(self, bottoms: Arrays, blobs: Arrays) -> Arrays:
        return np.split(bottoms[0], self.slice_point or self.top_count, self.along)


@layer("Crop", block="crop_param")
class Crop(Layer):
    """Cuts the first bottom to the sizes of the second, whose values it never reads."""

    bottoms = ("x", "like")

    axis: int = setting(2, "The first axis to crop. All later ones are cropped too.")
    offset: tuple[int, ...] = setting((), "Where to start: one value for all cropped axes, or one for each.")

    def offsets(self, rank: int) -> tuple[int, ...]:
        """Where the top starts along each cropped axis."""
        cropped = rank - self.axis % rank
        require(len(self.offset) in (0, 1, cropped), f"It has {len(self.offset)} offsets for {cropped} axes.")
        return self.offset if len(self.offset) == cropped else (self.offset or (0,)) * cropped

    def shapes(self, bottoms: Shapes, blobs: Shapes) -> list[Shape]:
        shape, axis = bottoms[0], axis_of(self.axis, bottoms[0])
        misfit = f"It cannot crop {shape_text(shape)} to {shape_text(bottoms[1])} at these offsets."
        require(len(bottoms[1]) >= len(shape), misfit)
        sizes = bottoms[1][axis : len(shape)]
        for whole, offset, size in zip(shape[axis:], self.offsets(len(shape)), sizes, strict=True):
            require(not (isinstance(whole, int) and isinstance(size, int)) or offset + size <= whole, misfit)
        return [shape[:axis] + sizes]

    def forward(self, bottoms: Arrays, blobs: Arrays) -> Arrays:
        x, like = bottoms
        return [region(x, self.offsets(x.ndim), like.shape[self.axis % x.ndim : x.ndim])]


@layer("Crop", block="crop_param", dialects="ppl")
class PPLCrop(Planar):
    """PPL's Crop: the centre of an image."""

    ignored = ("print_info",)

    type: Literal["CENTER", "RANDOM"] = setting("CENTER", "Where to crop.")
    crop_h: int = setting(0, "The height of the top.")
    crop_w: int = setting(0, "The width of the top.")

    def check(self) -> None:
        require(self.type == "CENTER", "It crops at a random place.")
        require(self.crop_h and self.crop_w, "It needs crop_h and crop_w.")

    def shapes(self, bottoms: Shapes, blobs: Shapes) -> list[Shape]:
        shape = with_rank(bottoms[0], 4)
        for whole, size in zip(shape[2:], (self.crop_h, self.crop_w), strict=True):
            if isinstance(whole, int):
                require(size <= whole, f"It cannot crop {whole} to {size}.")
                require((whole - size) % 2 == 0, f"How PPL rounds the centre of {size} within {whole} is not known.")
        return [(*shape[:2], self.crop_h, self.crop_w)]

    def forward(self, bottoms: Arrays, blobs: Arrays) -> Arrays:
        x = bottoms[0]
        top, left = (x.shape[2] - self.crop_h) // 2, (x.shape[3] - self.crop_w) // 2
        return [x[..., top : top + self.crop_h, left : left + self.crop_w]]


@layer("Tile", block="tile_param")
class Tile(Layer):
    """Repeats the whole bottom along one axis: a b becomes a b a b."""

    axis: int = setting(1, "The axis to repeat along.")
    tiles: int = setting(0, "The number of copies.")

    def check(self) -> None:
        require(self.tiles > 0, "It needs a positive number of tiles.")

    def shapes(self, bottoms: Shapes, blobs: Shapes) -> list[Shape]:
        axis = axis_of(self.axis, bottoms[0])
        return [replaced(bottoms[0], axis, product([bottoms[0][axis], self.tiles]))]

    def forward(self, bottoms: Arrays, blobs: Arrays) -> Arrays:
        repeats = [1] * bottoms[0].ndim
        repeats[self.axis] = self.tiles
        return [np.tile(bottoms[0], repeats)]


class Reordering(Layer):
    def permutation(self, rank: int) -> tuple[int, ...]:
        """For each axis of the top, the bottom's axis that it is."""
        raise NotImplementedError

    def shapes(self, bottoms: Shapes, blobs: Shapes) -> list[Shape]:
        shape = bottoms[0]
        order = self.permutation(len(shape))
        require(sorted(order) == list(range(len(shape))), f"Its order does not fit a bottom of {shape_text(shape)}.")
        return [tuple(shape[axis] for axis in order)]

    def forward(self, bottoms: Arrays, blobs: Arrays) -> Arrays:
        return [bottoms[0].transpose(self.permutation(bottoms[0].ndim))]


@layer(
    "Permute",
    block="permute_param",
    dialects="ssd ppl mobilenet_yolo ssd_relu6 nvcaffe opencv ncnn intel caffe_plus nnie",
)
class Permute(Reordering):
    """SSD's transpose."""

    order: tuple[int, ...] = setting((), "The bottom's axes in their new order. Those left out follow, ascending.")

    @property
    def shares_memory(self) -> bool:
        return self.order == tuple(range(len(self.order)))

    def permutation(self, rank: int) -> tuple[int, ...]:
        return self.order + tuple(axis for axis in range(rank) if axis not in self.order)


@layer("Transpose", block="transpose_param", dialects="ppl caffe_ocr")
class Transpose(Reordering):
    """The transpose of PPL and of the text nets."""

    dim: tuple[int, ...] = setting((), "All the bottom's axes, in their new order.")

    def permutation(self, rank: int) -> tuple[int, ...]:
        return self.dim


@layer("Reverse", block="reverse_param", dialects="caffe_ocr intel ppl")
class Reverse(Layer):
    """Flips one axis, as bidirectional text nets do with time."""

    axis: int = setting(0, "The axis, counted from the front.")

    def shapes(self, bottoms: Shapes, blobs: Shapes) -> list[Shape]:
        require(0 <= self.axis < len(bottoms[0]), f"Its axis does not fit a bottom of {shape_text(bottoms[0])}.")
        return [bottoms[0]]

    def forward(self, bottoms: Arrays, blobs: Arrays) -> Arrays:
        return [np.flip(bottoms[0], self.axis)]


@layer("CropCenter", block="crop_center_param", dialects="waifu2x")
class CropCenter(Layer):
    """waifu2x's crop, which drops a margin from both ends of each axis."""

    crop_size: tuple[int, ...] = setting((), "The margin of each axis.")

    def shapes(self, bottoms: Shapes, blobs: Shapes) -> list[Shape]:
        shape = with_rank(bottoms[0], len(self.crop_size))
        top = tuple(plus(size, -2 * margin) for size, margin in zip(shape, self.crop_size, strict=True))
        require(all(size > 0 for size in top if isinstance(size, int)), f"It leaves nothing of {shape_text(shape)}.")
        return [top]

    def forward(self, bottoms: Arrays, blobs: Arrays) -> Arrays:
        return [region(bottoms[0], self.crop_size, self.top_dims(bottoms)[0])]


@layer("ShuffleChannel", block="shuffle_channel_param", dialects="shufflenet opencv ncnn")
class ShuffleChannel(Layer):
    """ShuffleNet's shuffle: splits the channels into groups, and interleaves the groups."""

    group: int = setting(1, "The number of groups.")

    def shapes(self, bottoms: Shapes, blobs: Shapes) -> list[Shape]:
        channels = bottoms[0][axis_of(1, bottoms[0])]
        require(self.group, "Its group must be positive.")
        quotient([channels], [self.group], f"Its group, {self.group}, must divide the {channels} channels.")
        return [bottoms[0]]

    def forward(self, bottoms: Arrays, blobs: Arrays) -> Arrays:
        x = bottoms[0]
        groups = x.reshape(len(x), self.group, x.shape[1] // self.group, math.prod(x.shape[2:]))
        return [groups.swapaxes(1, 2).reshape(x.shape)]


@layer("ChannelShuffle", block="channel_shuffle_param", dialects="ppl")
class ChannelShuffle(ShuffleChannel):
    """PPL's name for ShuffleChannel: splits the channels into groups, and interleaves the groups."""


@layer("BatchReindex")
class BatchReindex(Layer):
    """Picks items of the first bottom, along axis 0, by the indices in the second."""

    bottoms = ("x", "indices")

    def shapes(self, bottoms: Shapes, blobs: Shapes) -> list[Shape]:
        return [replaced(bottoms[0], axis_of(0, bottoms[0]), with_rank(bottoms[1], 1)[0])]

    def forward(self, bottoms: Arrays, blobs: Arrays) -> Arrays:
        return [bottoms[0][indices(bottoms[1], len(bottoms[0]))]]


@layer("Filter")
class Filter(Layer):
    """Keeps the items for which the last bottom is not zero. How many remain depends on the data."""

    bottoms = ("x*", "selector")
    tops = ("y*",)

    def check(self) -> None:
        require(self.top_count == self.bottom_count - 1, "It needs a top for each bottom but the last.")

    def shapes(self, bottoms: Shapes, blobs: Shapes) -> list[Shape]:
        common([(shape[axis_of(0, shape)],) for shape in bottoms], "batches")
        require(not differ(product(bottoms[-1][1:]), 1), "Its last bottom must have one value for each item.")
        return [(None, *shape[1:]) for shape in bottoms[:-1]]

    def forward(self, bottoms: Arrays, blobs: Arrays) -> Arrays:
        return [x[bottoms[-1].reshape(-1) != 0] for x in bottoms[:-1]]
