"""The forks' layers that change an image's size."""

from typing import ClassVar

import numpy as np

from inspector.formats.caffe.layers.arithmetic import indices
from inspector.formats.caffe.layers.filtering import interpolate
from inspector.formats.caffe.layers.layer import Arrays, LayerError, Planar, Shapes, layer, require, setting
from inspector.formats.caffe.layers.sizes import common, plus, product, quotient, with_rank
from inspector.graph import Dim, Shape
from inspector.graph.sizes import differ


@layer("Interp", block="interp_param", dialects="deeplab pspnet opencv ncnn caffe_ocr")
class Interp(Planar):
    """Bilinear resizing with aligned corners, as in DeepLab and PSPNet.

    The size comes from one factor alone, else from `height` and `width`, else from both factors.
    """

    height: int | None = setting(None, "The top's height.")
    width: int | None = setting(None, "The top's width.")
    zoom_factor: int | None = setting(None, "Enlarge: n becomes (n - 1) * zoom_factor + 1.")
    shrink_factor: int | None = setting(None, "Reduce: n becomes (n - 1) // shrink_factor + 1.")
    pad_beg: int = setting(0, "Zero or less: rows and columns to drop at the start, negated.")
    pad_end: int = setting(0, "Likewise at the end.")

    @property
    def aligns_corners(self) -> bool:
        return True

    @property
    def target(self) -> tuple[int, int] | None:
        """The height and width of the top, if they are what decides its size."""
        one_factor = (self.zoom_factor is None) != (self.shrink_factor is None)
        return None if one_factor or self.height is None or self.width is None else (self.height, self.width)

    @property
    def factors(self) -> tuple[int, int]:
        """Without a `target` or a second bottom: what to shrink by, and what then to zoom by."""
        return self.shrink_factor or 1, self.zoom_factor or 1

    @property
    def only_zooms(self) -> bool:
        return self.shrink_factor is None and (self.zoom_factor or 1) > 1

    @property
    def last(self) -> int:
        """What the last pixel of an axis becomes, where each of the others becomes as many as the zoom."""
        return 1

    @property
    def rival(self) -> str:
        return "intel" * self.only_zooms

    @property
    def caveat(self) -> str:
        note = "Interp zooms n pixels to (n - 1) * zoom + 1, as in DeepLab. The dialect intel gives n * zoom."
        return note * (self.only_zooms and type(self) is Interp)

    def meaning(self) -> object:
        crops = type(self) if self.pad_beg or self.pad_end else None
        return self.target or self.factors, self.aligns_corners, self.last, crops

    def check(self) -> None:
        require(self.pad_beg <= 0 and self.pad_end <= 0, "Its pad_beg and pad_end must be zero or less.")
        factors = [factor for factor in (self.shrink_factor, self.zoom_factor) if factor is not None]
        require(min(self.target or factors, default=0) > 0, "It needs a positive size, zoom_factor or shrink_factor.")

    def top_size(self, size: Dim) -> Dim:
        size = plus(size, self.pad_beg + self.pad_end)
        shrink, zoom = self.factors
        if not isinstance(size, int):
            return size if shrink == zoom == 1 else None
        require(size > 0, "Its pad_beg and pad_end leave nothing of its bottom.")
        return (size - 1) // shrink * zoom + self.last

    def shapes(self, bottoms: Shapes, blobs: Shapes) -> list[Shape]:
        shape = with_rank(bottoms[0], 4)
        if len(bottoms) == 2:
            return [shape[:2] + with_rank(bottoms[1], 4)[2:]]
        scaled = tuple(map(self.top_size, shape[2:]))
        return [shape[:2] + (self.target or scaled)]

    def forward(self, bottoms: Arrays, blobs: Arrays) -> Arrays:
        top = self.top_dims(bottoms)[0]
        kept = slice(-self.pad_beg, self.pad_end or None)
        y = bottoms[0][..., kept, kept]
        for axis in (3, 2):
            y = interpolate(y, axis, top[axis], self.aligns_corners)
        return [y]


@layer("Interp", block="interp_param", dialects="ppl")
class PPLInterp(Interp):
    """PPL's bilinear resizing. The size comes from a second bottom, else `height` and `width`, else one factor."""

    bottoms = ("x", "like?")

    align_corners: bool = setting(True, "Map corner pixels to corner pixels. When false, map their outer edges.")

    @property
    def aligns_corners(self) -> bool:
        return self.align_corners

    @property
    def target(self) -> tuple[int, int] | None:
        return (self.height, self.width or 0) if self.height and self.bottom_count == 1 else None

    @property
    def factors(self) -> tuple[int, int]:
        shrink, zoom = super().factors
        return shrink, zoom if shrink == 1 else 1

    def check(self) -> None:
        require(self.pad_beg == self.pad_end == 0, "Whether PPL crops by pad_beg and pad_end is not known.")
        require(min(self.target or self.factors) > 0, "Its size and factors must be positive.")


@layer("Interp", block="interp_param", dialects="intel")
class IntelInterp(Interp):
    """Intel's bilinear resizing: DeepLab's, except that `zoom_factor` alone turns n pixels into n * zoom_factor."""

    is_rare = True

    @property
    def last(self) -> int:
        return self.factors[1] if self.only_zooms else 1


@layer("Upsample", block="upsample_param", dialects="segnet nnie")
class Unpooling(Planar):
    """SegNet's Upsample: puts each value back where MAX pooling found it, by that layer's mask. The rest is zero."""

    bottoms = ("x", "mask")

    scale: int = setting(2, "How many times larger the top is.")
    scale_h: int | None = setting(None, "The vertical factor, in place of scale.")
    scale_w: int | None = setting(None, "The horizontal factor.")
    pad_out_h: bool = setting(False, "With a factor of 2, make the top one row shorter.")
    pad_out_w: bool = setting(False, "With a factor of 2, make the top one column narrower.")
    upsample_h: int | None = setting(None, "The top's height, in place of the factors.")
    upsample_w: int | None = setting(None, "The top's width.")

    @property
    def target(self) -> tuple[int, int] | None:
        return None if self.upsample_h is None or self.upsample_w is None else (self.upsample_h, self.upsample_w)

    @property
    def factors(self) -> tuple[int, int]:
        return (self.scale, self.scale) if self.scale_h is None else (self.scale_h, self.scale_w or 0)

    def check(self) -> None:
        sizes = self.target or self.factors
        require(all(isinstance(n, int) and n > 0 for n in sizes), "Its size and factors must be whole and positive.")
        for shortened, factor in zip((self.pad_out_h, self.pad_out_w), self.factors, strict=True):
            require(self.target or not shortened or factor == 2, "pad_out_h and pad_out_w need a factor of 2.")

    def shapes(self, bottoms: Shapes, blobs: Shapes) -> list[Shape]:
        shape = with_rank(common(bottoms), 4)
        axes = zip(shape[2:], self.factors, (self.pad_out_h, self.pad_out_w), strict=True)
        return [shape[:2] + (self.target or tuple(plus(product([n, factor]), -less) for n, factor, less in axes))]

    def forward(self, bottoms: Arrays, blobs: Arrays) -> Arrays:
        x, mask = bottoms
        y = np.zeros(self.top_dims(bottoms)[0], np.float32)
        planes = y.reshape(*y.shape[:2], -1)
        places = indices(mask, planes.shape[2]).reshape(*x.shape[:2], -1)
        np.put_along_axis(planes, places, x.reshape(places.shape), 2)
        return [y]


def _divided(size: Dim, by: int) -> Dim:
    return quotient([size], [by], f"It needs an axis of {size} to divide by {by}.")


class Blocks(Planar):
    """Trades the size of an image for channels, or the other way, in squares of side `side`."""

    @property
    def side(self) -> int:
        raise NotImplementedError

    @property
    def enlarges(self) -> bool:
        return False

    def check(self) -> None:
        require(self.side > 0, "It needs a positive factor.")

    def shapes(self, bottoms: Shapes, blobs: Shapes) -> list[Shape]:
        batch, channels, *image = with_rank(bottoms[0], 4)
        if self.enlarges:
            return [(batch, _divided(channels, self.side**2), *(product([size, self.side]) for size in image))]
        return [(batch, product([channels, self.side**2]), *(_divided(size, self.side) for size in image))]

    def arrangement(self, channels: int, height: int, width: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """The five axes as which to view an item, and the transpose of the six that gives the top's order."""
        raise NotImplementedError

    def forward(self, bottoms: Arrays, blobs: Arrays) -> Arrays:
        x = bottoms[0]
        view, order = self.arrangement(*x.shape[1:])
        return [x.reshape(len(x), *view).transpose(order).reshape(self.top_dims(bottoms)[0])]


@layer("Reorg", block="reorg_param", dialects="yolov2 mobilenet_yolo opencv ncnn")
class Reorg(Blocks):
    """YOLOv2's passthrough. It has the shapes of SpaceToDepth, but another order of elements."""

    stride: int = setting(0, "The side of a square. Required.")
    reverse: bool = setting(False, "Enlarge instead: DepthToSpace in DCR order.")

    @property
    def side(self) -> int:
        return self.stride

    @property
    def enlarges(self) -> bool:
        return self.reverse

    def shapes(self, bottoms: Shapes, blobs: Shapes) -> list[Shape]:
        _divided(with_rank(bottoms[0], 4)[1], self.side**2)
        return super().shapes(bottoms, blobs)

    def arrangement(self, channels: int, height: int, width: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
        side = self.side
        if self.reverse:
            return (side, side, channels // side**2, height, width), (0, 3, 4, 1, 5, 2)
        return (channels // side**2, height, side, width, side), (0, 3, 5, 1, 2, 4)


@layer("SubpixelUp", block="subpixel_up_param", dialects="ppl")
class SubpixelUp(Blocks):
    """PyTorch's PixelShuffle: DepthToSpace in CRD order."""

    neutral: ClassVar = {"mode": "pytorch", "output_datatype": "FLOAT32"}

    upsample: int = setting(1, "How many times larger the image becomes.")

    @property
    def side(self) -> int:
        return self.upsample

    @property
    def enlarges(self) -> bool:
        return True

    def arrangement(self, channels: int, height: int, width: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
        return (channels // self.side**2, self.side, self.side, height, width), (0, 1, 4, 2, 5, 3)


@layer("SubpixelDown", block="subpixel_down_param", dialects="ppl")
class SubpixelDown(Blocks):
    """PyTorch's PixelUnshuffle: the inverse of SubpixelUp."""

    doubt = "SubpixelDown is read as the inverse of SubpixelUp, but PPQ also writes it for SpaceToDepth's other order."

    downsample: int = setting(1, "How many times smaller the image becomes.")

    @property
    def side(self) -> int:
        return self.downsample

    def arrangement(self, channels: int, height: int, width: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
        return (channels, height // self.side, self.side, width // self.side, self.side), (0, 1, 3, 5, 2, 4)


@layer("PassThrough", block="pass_through_param", dialects="nnie")
class PassThrough(Planar):
    """HiSilicon's passthrough for YOLO: SpaceToDepth, with blocks that need not be square."""

    num_output: int = setting(0, "The top's channels, if they are to be checked.")
    block_height: int = setting(0, "The rows of a block. Required.")
    block_width: int = setting(0, "The columns of a block. Required.")

    def check(self) -> None:
        require(self.block_height and self.block_width, "It needs block_height and block_width.")

    def shapes(self, bottoms: Shapes, blobs: Shapes) -> list[Shape]:
        batch, channels, height, width = with_rank(bottoms[0], 4)
        require(0 not in bottoms[0][1:], "Its bottom is empty.")
        channels = product([channels, self.block_height, self.block_width])
        require(not differ(channels, self.num_output or None), f"It gives {channels} channels, not its num_output.")
        axes = ((height, self.block_height), (width, self.block_width))
        return [
            (batch, channels, *(quotient([n], [by], f"It needs an axis of {n} to divide by {by}.") for n, by in axes))
        ]

    def forward(self, bottoms: Arrays, blobs: Arrays) -> Arrays:
        rows, columns = self.block_height, self.block_width
        return [np.concatenate([bottoms[0][..., i::rows, j::columns] for i, j in np.ndindex(rows, columns)], 1)]


@layer("ReflectionPad", block="pad_param", dialects="ppl")
class ReflectionPad(Planar):
    """Mirrors an image at its edges, without repeating the edge."""

    neutral: ClassVar = {"pad": 0, "mode": "REFLECTION"}

    pad_h: int = setting(0, "Rows to add above and below.")
    pad_w: int = setting(0, "Columns to add left and right.")

    def shapes(self, bottoms: Shapes, blobs: Shapes) -> list[Shape]:
        batch, channels, height, width = with_rank(bottoms[0], 4)
        for pad, size in ((self.pad_h, height), (self.pad_w, width)):
            if pad < 0 or (isinstance(size, int) and pad >= size):
                raise LayerError(f"It cannot mirror {pad} rows or columns of an axis of {size}.")
        return [(batch, channels, plus(height, 2 * self.pad_h), plus(width, 2 * self.pad_w))]

    def forward(self, bottoms: Arrays, blobs: Arrays) -> Arrays:
        return [np.pad(bottoms[0], [(0, 0), (0, 0), (self.pad_h,) * 2, (self.pad_w,) * 2], "reflect")]
