"""Rules for the forks' layers that change an image's size."""

from typing import Any

import numpy as np

from inspector.conversion.registry import builtin
from inspector.conversion.to_onnx.builder import OnnxBuilder
from inspector.conversion.to_onnx.idioms import as_indices, counting, filled, sliced
from inspector.conversion.to_onnx.sizes import product
from inspector.formats.caffe.layers.resizing import Unpooling
from inspector.graph import Node, Tensor


def _resize(b: OnnxBuilder, x: Tensor, **keywords: Any) -> Tensor:
    """Before opset 13, the inputs that Resize does not use must be given, empty."""
    unused = dict.fromkeys(("roi", "scales"), np.zeros(0, np.float32)) if b.opset < 13 else {}
    return b.op("Resize", [x], **(unused | keywords))


@builtin("Interp", to="onnx")
def interp(node: Node, b: OnnxBuilder) -> Tensor:
    """A linear Resize. Interp maps corner pixels to corner pixels, which is not ONNX's default."""
    layer, (x, *like) = node.native, b.inputs(node)
    batch, channels, *image = b.dims(x)
    if layer.pad_beg or layer.pad_end:
        x = sliced(b, x, {2 + axis: (-layer.pad_beg, size + layer.pad_end) for axis, size in enumerate(image)})
    shrink, zoom = layer.factors
    scaled = [(size - (1 - layer.pad_beg - layer.pad_end)) // shrink * zoom + layer.last for size in image]
    sizes = b.dims(like[0])[2:] if like else layer.target or scaled
    if not layer.aligns_corners:
        b.explain("A linear Resize that maps the outer edges of the pixels to each other, as the layer asks.")
    mapping = "align_corners" if layer.aligns_corners else "half_pixel"
    return _resize(b, x, sizes=[batch, channels, *sizes], mode="linear", coordinate_transformation_mode=mapping)


@builtin("Upsample", "NNUpsample", to="onnx")
def upsample(node: Node, b: OnnxBuilder) -> Tensor:
    """A nearest Resize that rounds down, so that each pixel is simply repeated."""
    layer = node.native
    if isinstance(layer, Unpooling):
        return _unpooled(b, layer, *b.inputs(node))
    x, *like = b.inputs(node)
    batch, channels, *image = b.dims(x)
    given = b.dims(like[0])[2:] if like else layer.target
    sizes = given or [size * factor for size, factor in zip(image, layer.factors, strict=True)]
    if layer.is_linear:
        b.explain("A linear Resize that maps corner pixels to corner pixels, which is not ONNX's default.")
        mapping = "align_corners"
        return _resize(b, x, sizes=[batch, channels, *sizes], mode="linear", coordinate_transformation_mode=mapping)
    axes = list(zip(image, sizes, strict=True))
    if given and not all(isinstance(old, int) and isinstance(new, int) and new % old == 0 for old, new in axes):
        b.explain("The factor need not be whole, and Resize would round it, so a Gather picks the pixels of each axis.")
        for axis, (old, new) in enumerate(axes, 2):
            x = b.op("Gather", [x, b.op("Div", [b.op("Mul", [counting(b, new, np.int64), [old]]), [new]])], axis=axis)
        return x
    scales = [1, 1, *([new // old for old, new in axes] if given else layer.factors)]
    return _resize(
        b, x, scales=scales, mode="nearest", coordinate_transformation_mode="asymmetric", nearest_mode="floor"
    )


def _unpooled(b: OnnxBuilder, layer: Unpooling, x: Tensor, mask: Tensor) -> Tensor:
    b.explain(
        "SegNet's mask holds places within each plane, and MaxUnpool wants them within the whole tensor. So the values "
        "are scattered into planes of zeros instead."
    )
    batch, channels, *image = b.dims(x)
    shortened = zip(image, layer.factors, (layer.pad_out_h, layer.pad_out_w), strict=True)
    sizes = layer.target or [size * factor - int(less) for size, factor, less in shortened]
    values, places = (b.reshape(tensor, [*b.dims(tensor)[:2], -1]) for tensor in (x, mask))
    zeros = filled(b, [batch, channels, product(sizes)], 0.0)
    planes = b.op("ScatterElements", [zeros, as_indices(b, places), values], axis=2, main=True)
    return b.reshape(planes, [*b.dims(planes)[:2], *sizes])


@builtin("Reorg", to="onnx")
def reorg(node: Node, b: OnnxBuilder) -> Tensor:
    """YOLO's Reorg has the shapes of SpaceToDepth but another order, so it is a Transpose between two Reshapes."""
    (x,), side = b.inputs(node), node.native.stride
    if node.native.reverse:
        b.explain("In reverse, Reorg is DepthToSpace in its default order.")
        return b.op("DepthToSpace", [x], blocksize=side, mode="DCR")
    batch, channels, height, width = b.dims(x)
    squares = b.reshape(x, [batch, channels // side**2, height, side, width, side])
    moved = b.op("Transpose", [squares], perm=[0, 3, 5, 1, 2, 4], main=True)
    return b.reshape(moved, [b.dims(moved)[0], channels * side**2, height // side, width // side])


@builtin("PassThrough", to="onnx")
def pass_through(node: Node, b: OnnxBuilder) -> Tensor:
    """ONNX's SpaceToDepth has the same order of channels."""
    (x,), rows, columns = b.inputs(node), node.native.block_height, node.native.block_width
    if rows == columns:
        return b.op("SpaceToDepth", [x], blocksize=rows)
    b.explain("SpaceToDepth takes only square blocks, so this is a Transpose between two Reshapes.")
    batch, channels, height, width = b.dims(x)
    blocks = b.reshape(x, [batch, channels, height // rows, rows, width // columns, columns])
    moved = b.op("Transpose", [blocks], perm=[0, 3, 5, 1, 2, 4], main=True)
    return b.reshape(moved, [b.dims(moved)[0], channels * (rows * columns), height // rows, width // columns])


@builtin("SubpixelUp", to="onnx")
def subpixel_up(node: Node, b: OnnxBuilder) -> Tensor:
    """DepthToSpace in CRD order, in which neighbouring channels fill one square."""
    return b.op("DepthToSpace", b.inputs(node), blocksize=node.native.upsample, mode="CRD")


@builtin("SubpixelDown", to="onnx")
def subpixel_down(node: Node, b: OnnxBuilder) -> Tensor:
    """Each square fills neighbouring channels. SpaceToDepth has the other order, hence Reshape, Transpose, Reshape."""
    (x,), side = b.inputs(node), node.native.downsample
    batch, channels, height, width = b.dims(x)
    rows, columns = height // side, width // side
    squares = b.reshape(x, [batch, channels, rows, side, columns, side])
    moved = b.op("Transpose", [squares], perm=[0, 1, 3, 5, 2, 4], main=True)
    return b.reshape(moved, [b.dims(moved)[0], channels * side**2, rows, columns])


@builtin("ReflectionPad", to="onnx")
def reflection_pad(node: Node, b: OnnxBuilder) -> Tensor:
    """ONNX's Pad in reflect mode, which does not repeat the edge either."""
    return b.op("Pad", b.inputs(node), pads=[0, 0, node.native.pad_h, node.native.pad_w] * 2, mode="reflect")
