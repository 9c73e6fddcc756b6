"""The forks' layers that change an image's size."""

from typing import ClassVar

import numpy as np

from inspector.formats.caffe.layers.arithmetic import indices
from inspector.formats.caffe.layers.layer import Arrays, LayerError, Planar, Shapes, layer, require, setting
from inspector.formats.caffe.layers.sizes import common, plus, product, quotient, with_rank
from inspector.graph import Dim, Shape


@layer("Interp", block="interp_param", dialects="deeplab pspnet opencv ncnn")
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

    def meaning(self) -> object:
        return self.target or self.factors, self.aligns_corners, type(self) if self.pad_beg or self.pad_end else None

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
        return (size - 1) // shrink * zoom + 1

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
            y = _interpolate(y, axis, top[axis], self.aligns_corners)
        return [y]


def _interpolate(x: np.ndarray, axis: int, size: int, aligned: bool) -> np.ndarray:
    old, steps = x.shape[axis], np.arange(size, dtype=np.float32)
    source = steps * ((old - 1) / max(size - 1, 1)) if aligned else (steps + 0.5) * (old / size) - 0.5
    source = source.clip(0, old - 1)
    low = source.astype(np.intp)
    share = (source - low).astype(np.float32).reshape((-1,) + (1,) * (3 - axis))
    return x.take(low, axis) * (1 - share) + x.take(np.minimum(low + 1, old - 1), axis) * share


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


class Nearest(Planar):
    """Repeats each pixel `factor` times along both axes."""

    @property
    def factor(self) -> int:
        raise NotImplementedError

    def check(self) -> None:
        require(self.factor > 0, "Its factor must be positive.")

    def shapes(self, bottoms: Shapes, blobs: Shapes) -> list[Shape]:
        batch, channels, height, width = with_rank(bottoms[0], 4)
        return [(batch, channels, product([height, self.factor]), product([width, self.factor]))]

    def forward(self, bottoms: Arrays, blobs: Arrays) -> Arrays:
        return [bottoms[0].repeat(self.factor, 3).repeat(self.factor, 2)]


@layer("Upsample", block="upsample_param", dialects="darknet2caffe mobilenet_yolo")
class Upsample(Nearest):
    """Nearest-neighbour enlargement, as in the ports of YOLO."""

    scale: int = setting(1, "How many times each pixel is repeated along each axis.")

    @property
    def factor(self) -> int:
        return self.scale


@layer("NNUpsample", block="nn_upsample_param", dialects="ppl")
class NNUpsample(Nearest):
    """PPL's nearest-neighbour enlargement."""

    resize: int = setting(2, "How many times each pixel is repeated along each axis.")

    @property
    def factor(self) -> int:
        return self.resize


@layer("Upsample", block="upsample_param", dialects="segnet")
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
        require(min(self.target or self.factors) > 0, "Its size and factors must be positive.")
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

    def divided(self, size: Dim, by: int) -> Dim:
        return quotient([size], [by], f"It needs an axis of {size} to divide by {by}.")

    def shapes(self, bottoms: Shapes, blobs: Shapes) -> list[Shape]:
        batch, channels, *image = with_rank(bottoms[0], 4)
        if self.enlarges:
            return [(batch, self.divided(channels, self.side**2), *(product([size, self.side]) for size in image))]
        return [(batch, product([channels, self.side**2]), *(self.divided(size, self.side) for size in image))]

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
        self.divided(with_rank(bottoms[0], 4)[1], self.side**2)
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
