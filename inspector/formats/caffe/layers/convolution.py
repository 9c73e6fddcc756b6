"""Convolution, and the layers that share its settings."""

import math
from typing import ClassVar, Literal, NamedTuple

import numpy as np

from inspector.base.text import count, shape_text
from inspector.formats.caffe.layers.activations import per_channel
from inspector.formats.caffe.layers.filtering import Sweep, convolve, deconvolve, patches
from inspector.formats.caffe.layers.layer import (
    Arrays,
    Layer,
    LayerError,
    Names,
    PartShapes,
    Shapes,
    Weighted,
    layer,
    require,
    setting,
)
from inspector.formats.caffe.layers.sizes import axis_of, common, fixed, plus, product, quotient
from inspector.graph import Dim, Shape


class Window(NamedTuple):
    """How the kernel moves along one spatial axis."""

    kernel: int
    stride: int
    pad: int
    dilation: int = 1

    @property
    def extent(self) -> int:
        return self.dilation * (self.kernel - 1) + 1


@layer()
class Sliding(Layer):
    ignored: ClassVar[Names] = (
        "force_nd_im2col",
        "ForwardAlgo",
        "cudnn_convolution_algo_seeker",
        "conv_algos_override",
    )
    neutral: ClassVar = {"is_relu": False, "ntile_width": 1, "ntile_height": 1}
    neutral |= {"out_pad": 0, "out_pad_h": 0, "out_pad_w": 0}

    kernel_size: tuple[int, ...] = setting((), "The kernel's size: one value, or one for each spatial axis.")
    stride: tuple[int, ...] = setting((), "The step between windows, likewise; 1 if not given.")
    pad: tuple[int, ...] = setting((), "Zeros on both sides, likewise; none if not given.")
    dilation: tuple[int, ...] = setting((), "The step between the kernel's taps, likewise; 1 if not given.")
    kernel_h: int | None = setting(None, "The kernel's height, in place of kernel_size.")
    kernel_w: int | None = setting(None, "The kernel's width.")
    stride_h: int | None = setting(None, "The vertical step, in place of stride.")
    stride_w: int | None = setting(None, "The horizontal step.")
    pad_h: int | None = setting(None, "Rows of zeros above and below, in place of pad.")
    pad_w: int | None = setting(None, "Columns of zeros left and right.")
    hole: int = setting(1, "DeepLab's first name for dilation.")
    hole_h: int | None = setting(None, "PPL: the vertical dilation.")
    hole_w: int | None = setting(None, "PPL: the horizontal dilation.")
    dilation_h: int | None = setting(None, "TSN: the vertical dilation.")
    dilation_w: int | None = setting(None, "TSN: the horizontal dilation.")
    axis: int = setting(1, "The channel axis. Those before it are a batch, and those after it are spatial.")

    def windows(self, spatial: int) -> tuple[Window, ...]:
        """The settings in all their spellings, resolved for this many spatial axes."""
        dilations = _per_axis("dilation", self.dilation, self.dilation_h, self.dilation_w, spatial, 1)
        if self.hole != 1:
            require(set(dilations) == {1}, "hole comes in place of dilation.")
            dilations = (self.hole,) * spatial
        if self.hole_h is not None or self.hole_w is not None:
            require(spatial == 2 and set(dilations) == {1}, "hole_h and hole_w are for 2-D, in place of dilation.")
            dilations = tuple(1 if hole is None else hole for hole in (self.hole_h, self.hole_w))
        kernels = _per_axis("kernel", self.kernel_size, self.kernel_h, self.kernel_w, spatial, 0)
        strides = _per_axis("stride", self.stride, self.stride_h, self.stride_w, spatial, 1)
        pads = _per_axis("pad", self.pad, self.pad_h, self.pad_w, spatial, 0)
        require(0 not in (*kernels, *strides, *dilations), "Its kernel size, stride and dilation must be positive.")
        return tuple(map(Window, kernels, strides, pads, dilations))

    def padding(self, window: Window, size: int) -> tuple[int, int]:
        """The zeros before and after an axis of this size."""
        return window.pad, window.pad

    def top_size(self, window: Window, size: Dim) -> Dim:
        if not isinstance(size, int):
            return size if window.stride == 1 and sum(self.padding(window, 1)) + 1 == window.extent else None
        room = size + sum(self.padding(window, size)) - window.extent
        require(room > -window.stride, f"Its kernel spans {window.extent}, and an axis of its bottom has only {size}.")
        # Caffe's division rounds towards zero, so a kernel may overhang a small bottom by less than a stride.
        return max(room, 0) // window.stride + 1

    def split(self, shape: Shape) -> tuple[Shape, Dim, Shape]:
        """The batch axes, the channels and the spatial axes."""
        axis = axis_of(self.axis, shape)
        return shape[:axis], shape[axis], shape[axis + 1 :]

    def top_sizes(self, spatial: Shape) -> Shape:
        return tuple(map(self.top_size, self.windows(len(spatial)), spatial))

    def sweeps(self, spatial: tuple[int, ...]) -> list[Sweep]:
        """The windows on a bottom with these spatial axes."""
        axes = zip(self.windows(len(spatial)), spatial, fixed(self.top_sizes(spatial)), strict=True)
        return [Sweep(w.kernel, w.stride, w.dilation, self.padding(w, size)[0], steps) for w, size, steps in axes]

    def forward(self, bottoms: Arrays, blobs: Arrays) -> Arrays:
        axis = self.axis % bottoms[0].ndim
        batch = bottoms[0].shape[:axis]
        tops = (self.slide(x.reshape(math.prod(batch), *x.shape[axis:]), blobs) for x in bottoms)
        return [y.reshape(*batch, *y.shape[1:]) for y in tops]

    def slide(self, x: np.ndarray, blobs: Arrays) -> np.ndarray:
        """The top for a bottom with exactly one batch axis."""
        raise NotImplementedError


def _per_axis(
    name: str, values: tuple[int, ...], height: int | None, width: int | None, spatial: int, default: int
) -> tuple[int, ...]:
    if height is not None or width is not None:
        both, sides = "kernel_size" if name == "kernel" else name, f"{name}_h and {name}_w"
        require(spatial == 2, f"{sides} are only for two spatial axes, and it has {spatial}. Give {both}.")
        require(not values, f"It takes either {both} or {sides}, and has both kinds.")
        require(name == "pad" or None not in (height, width), f"It has only one of {sides}. Give both, or {both}.")
        return height or 0, width or 0
    if len(values) not in (0, 1, spatial):
        raise LayerError(f"It has {len(values)} {name} values for {count(spatial, 'spatial axis', 'spatial axes')}.")
    return values if len(values) == spatial else (values or (default,)) * spatial


@layer("Im2col", block="convolution_param")
class Im2col(Sliding):
    """Each window of the bottom, laid out along the channel axis."""

    ignored = (*Sliding.ignored, "num_output", "bias_term", "group")

    def shapes(self, bottoms: Shapes, blobs: Shapes) -> list[Shape]:
        batch, channels, spatial = self.split(bottoms[0])
        taps = [window.kernel for window in self.windows(len(spatial))]
        return [(*batch, product([channels, *taps]), *self.top_sizes(spatial))]

    def slide(self, x: np.ndarray, blobs: Arrays) -> np.ndarray:
        seen = patches(x, self.sweeps(x.shape[2:]))
        return seen.reshape(len(x), math.prod(seen.shape[1 : x.ndim]), *seen.shape[x.ndim :])


@layer()
class Filtering(Weighted, Sliding):
    bottoms = ("x*",)
    tops = ("y*",)

    group: int = setting(1, "The number of groups into which the channels of bottom and top are split.")

    def check(self) -> None:
        require(self.bottom_count == self.top_count, "It needs a top for each bottom.")
        super().check()
        require(self.group and self.num_output % self.group == 0, f"Its group, {self.group}, must divide num_output.")

    def assumed_rank(self, bottoms: PartShapes, blobs: PartShapes) -> int | None:
        if self.axis < 0 or not blobs or blobs[0] is None:
            return None
        return self.axis + len(blobs[0]) - 1

    def outputs(self, channels: Dim) -> Dim:
        """The channels of the top."""
        return self.num_output

    def filter_axes(self, channels: Dim) -> Shape:
        """The first two axes of the weights."""
        return self.num_output, self.per_group(channels)

    def per_group(self, channels: Dim) -> Dim:
        return quotient([channels], [self.group], f"Its group, {self.group}, must divide the {channels} channels.")

    def blob_shapes(self, bottoms: Shapes) -> list[Shape]:
        _, channels, spatial = self.split(common(bottoms))
        weight = (*self.filter_axes(channels), *(window.kernel for window in self.windows(len(spatial))))
        return self.with_bias(weight, self.outputs(channels))

    def shapes(self, bottoms: Shapes, blobs: Shapes) -> list[Shape]:
        batch, channels, spatial = self.split(common(bottoms))
        return [(*batch, self.outputs(channels), *self.top_sizes(spatial))] * len(bottoms)

    def biased(self, y: np.ndarray, blobs: Arrays) -> np.ndarray:
        """A new top with the bias added. One that was cut from a larger array becomes contiguous, for later layers."""
        y = np.ascontiguousarray(y)
        if self.bias_term:
            y += per_channel(blobs[1], y.ndim)
        return y


@layer("Convolution", block="convolution_param")
class Convolution(Filtering):
    """Slides learned filters over any number of spatial axes. The weights are (num_output, channels / group, *kernel).

    The top's size rounds down. Several bottoms go through the same filters, each to its own top.
    """

    tf_pad: Literal["SAME", "VALID"] | None = setting(None, "ssd_relu6: pad as TensorFlow does, in place of the pads.")

    def padding(self, window: Window, size: int) -> tuple[int, int]:
        if self.tf_pad is None:
            return window.pad, window.pad
        zeros = max(window.extent - (size % window.stride or window.stride), 0) * (self.tf_pad == "SAME")
        return zeros // 2, zeros - zeros // 2

    def slide(self, x: np.ndarray, blobs: Arrays) -> np.ndarray:
        return self.biased(convolve(x, blobs[0], self.sweeps(x.shape[2:])), blobs)


@layer("DepthwiseConvolution", block="convolution_param", dialects="ncnn")
class DepthwiseConvolution(Convolution):
    """A Convolution under another name, which forks give a faster GPU kernel. It obeys `group`."""


@layer("ConvolutionDepthwise", block="convolution_param", dialects="opencv ncnn")
class ConvolutionDepthwise(Convolution):
    """A convolution with one filter for each channel, whatever `group` and `num_output` say."""

    def check(self) -> None:
        require(self.bottom_count == self.top_count == 1, "It takes one bottom and one top.")

    def outputs(self, channels: Dim) -> Dim:
        return channels

    def filter_axes(self, channels: Dim) -> Shape:
        return channels, 1


@layer("Deconvolution", block="convolution_param")
class Deconvolution(Filtering):
    """The transpose of a Convolution, which enlarges. The weights are (channels, num_output / group, *kernel)."""

    def filter_axes(self, channels: Dim) -> Shape:
        self.per_group(channels)
        return channels, self.num_output // self.group

    def top_size(self, window: Window, size: Dim) -> Dim:
        top = plus(product([size, window.stride]), window.extent - window.stride - 2 * window.pad)
        require(not isinstance(top, int) or top > 0, f"Its padding leaves nothing of an axis of {shape_text([size])}.")
        return top

    def slide(self, x: np.ndarray, blobs: Arrays) -> np.ndarray:
        axes = zip(self.windows(x.ndim - 2), x.shape[2:], strict=True)
        sweeps = [Sweep(w.kernel, w.stride, w.dilation, w.pad, size) for w, size in axes]
        return self.biased(deconvolve(x, blobs[0], self.group, sweeps), blobs)
