"""The forks' Upsample layers that take no mask."""

from typing import Literal

import numpy as np

from inspector.formats.caffe.layers.filtering import interpolate
from inspector.formats.caffe.layers.layer import Arrays, LayerError, Planar, Shapes, layer, require, setting
from inspector.formats.caffe.layers.sizes import product, with_rank
from inspector.graph import Shape
from inspector.graph.sizes import differ


class Upsampling(Planar):
    """Resizes an image to a second bottom's size, or to a `target`, or else by whole `factors`."""

    dispute = "the default `scale`"

    @property
    def target(self) -> tuple[int, int] | None:
        return None

    @property
    def factors(self) -> tuple[int, int]:
        raise NotImplementedError

    @property
    def is_linear(self) -> bool:
        """Whether it is bilinear with aligned corners. If not, place i of m takes pixel i * n // m of n."""
        return False

    def meaning(self) -> object:
        return self.target or self.factors, self.is_linear

    def check(self) -> None:
        sizes = self.target or self.factors
        require(all(isinstance(n, int) and n > 0 for n in sizes), "Its size or factor must be whole and positive.")

    def shapes(self, bottoms: Shapes, blobs: Shapes) -> list[Shape]:
        shape = with_rank(bottoms[0], 4)
        if len(bottoms) == 2:
            return [shape[:2] + with_rank(bottoms[1], 4)[2:]]
        return [shape[:2] + (self.target or tuple(map(product, zip(shape[2:], self.factors, strict=True))))]

    def forward(self, bottoms: Arrays, blobs: Arrays) -> Arrays:
        y, top = bottoms[0], self.top_dims(bottoms)[0]
        for axis in (3, 2):
            old, new = y.shape[axis], top[axis]
            if self.is_linear:
                y = interpolate(y, axis, new, aligned=True)
            else:
                y = y.take(np.arange(new) * old // new, axis) if new % old else y.repeat(new // old, axis)
        return [y]


@layer("Upsample", block="upsample_param", dialects="darknet2caffe mobilenet_yolo")
class Upsample(Upsampling):
    """Nearest-neighbour enlargement, as in the ports of YOLO."""

    is_usual = True

    scale: int = setting(1, "How many times each pixel is repeated along each axis.")

    @property
    def factor(self) -> int:
        return self.scale

    @property
    def factors(self) -> tuple[int, int]:
        return self.factor, self.factor


@layer("Upsample", block="upsample_param", dialects="pytorch2caffe")
class PytorchUpsample(Upsampling):
    """Nearest-neighbour resizing as PytorchToCaffe writes it, with the fields of SegNet's layer and no mask."""

    scale: int | None = setting(None, "How many times each pixel is repeated along each axis; 2 if not given.")
    scale_h: int | None = setting(None, "The vertical factor, in place of scale.")
    scale_w: int | None = setting(None, "The horizontal factor.")
    upsample_h: int | None = setting(None, "The top's height, in place of the factors.")
    upsample_w: int | None = setting(None, "The top's width; as its height if not given.")

    @property
    def target(self) -> tuple[int, int] | None:
        if self.upsample_h is None:
            return None if self.upsample_w is None else (0, self.upsample_w)
        return self.upsample_h, self.upsample_h if self.upsample_w is None else self.upsample_w

    @property
    def factors(self) -> tuple[int, int]:
        if self.scale_h is None and self.scale_w is None:
            return (2, 2) if self.scale is None else (self.scale, self.scale)
        return self.scale_h or 0, self.scale_w or 0

    def shapes(self, bottoms: Shapes, blobs: Shapes) -> list[Shape]:
        tops = super().shapes(bottoms, blobs)
        if self.target and (self.scale or self.scale_h):
            axes = zip(bottoms[0][2:], self.factors, self.target, strict=True)
            if any(isinstance(old, int) and differ(int(old * factor), new) for old, factor, new in axes):
                raise LayerError("Its size and its scale disagree on this bottom.", "Remove the one that is wrong.")
        return tops


@layer("Upsample", block="upsample_param", dialects="caffe_plus")
class PlusUpsample(Upsampling):
    """The resizing that yolov5_onnx2caffe writes. The size is a second bottom's, else the given one, else scaled."""

    bottoms = ("x", "like?")
    is_rare = True

    height: int | None = setting(None, "The top's height.")
    width: int | None = setting(None, "The top's width.")
    height_scale: int | None = setting(None, "How many times higher the top is.")
    width_scale: int | None = setting(None, "How many times wider.")
    mode: Literal["NEAREST", "BILINEAR"] = setting("BILINEAR", "BILINEAR maps corner pixels to corner pixels.")

    @property
    def target(self) -> tuple[int, int] | None:
        return None if self.height is None or self.width is None else (self.height, self.width)

    @property
    def factors(self) -> tuple[int, int]:
        return self.height_scale or 0, self.width_scale or 0

    @property
    def is_linear(self) -> bool:
        return self.mode == "BILINEAR"

    def check(self) -> None:
        if self.bottom_count == 1:
            super().check()


@layer("NNUpsample", block="nn_upsample_param", dialects="ppl")
class NNUpsample(Upsampling):
    """PPL's nearest-neighbour enlargement."""

    resize: int = setting(2, "How many times each pixel is repeated along each axis.")

    @property
    def factor(self) -> int:
        return self.resize

    @property
    def factors(self) -> tuple[int, int]:
        return self.factor, self.factor
