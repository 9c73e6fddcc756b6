"""Rules for the layers that move elements without changing them, and for those that hold constants."""

from itertools import pairwise

import numpy as np

from inspector.conversion.registry import Refusal, builtin
from inspector.conversion.to_onnx.builder import FLOAT, OnnxBuilder
from inspector.conversion.to_onnx.idioms import as_indices, sliced, transposed, uniform
from inspector.conversion.to_onnx.sizes import Extent, Size, product
from inspector.formats.caffe.layers.shaping import PPLCrop
from inspector.graph import Computed, Node, Tensor


@builtin("Reshape", to="onnx")
def reshape(node: Node, b: OnnxBuilder) -> Tensor:
    """Caffe can replace some axes and keep the rest, while ONNX's Reshape takes the whole new shape."""
    layer, (x,) = node.native, b.inputs(node)
    old = b.dims(x)
    start, end = layer.span(len(old))
    new = [size or old[start + index] for index, size in enumerate(layer.shape)]
    return b.reshape(x, [*old[:start], *new, *old[end:]])


@builtin("Flatten", to="onnx")
def flatten(node: Node, b: OnnxBuilder) -> Tensor:
    """ONNX's Flatten always gives two axes. Where Caffe's keeps more or fewer, it is a Reshape."""
    layer, (x,) = node.native, b.inputs(node)
    old, start, end = b.dims(x), b.axis(x, layer.axis), b.axis(x, layer.end_axis) + 1
    if start == 1 and end == len(old) > 2:
        return b.op("Flatten", [x])
    return b.reshape(x, [*old[:start], product(old[start:end]), *old[end:]])


@builtin("Split", to="onnx")
def split(node: Node, b: OnnxBuilder) -> list[Tensor]:
    """Caffe's Split only hands one blob to several layers. In ONNX any number of nodes can read a tensor."""
    return b.inputs(node) * len(node.outputs)


@builtin("Alias", to="onnx")
def alias(node: Node, b: OnnxBuilder) -> Tensor:
    """In Caffe, working in place on a view also changes the blob behind it. ONNX has no views, so it is spelled out."""
    values, like = b.inputs(node)
    return b.reshape(values, b.dims(like))


@builtin("Silence", "HDF5Output", to="onnx")
def silence(node: Node, b: OnnxBuilder) -> list[Tensor]:
    """This only keeps blobs from being outputs. An ONNX model lists its outputs, so it needs no op."""
    return []


@builtin("Concat", to="onnx")
def concat(node: Node, b: OnnxBuilder) -> Tensor:
    """ONNX's Concat is the same, but has no default axis."""
    parts = b.inputs(node)
    axis = b.axis(parts[0], node.native.along)
    if len(parts) == 1:
        return parts[0]
    if all(part.is_constant for part in parts):
        b.explain("All that it joins is constant, so the result is too.")
        shape = list(parts[0].dims)
        shape[axis] = sum(part.dims[axis] for part in parts)
        return Tensor("", FLOAT, tuple(shape), Computed(lambda: np.concatenate([p.read() for p in parts], axis)))
    return b.op("Concat", parts, axis=axis)


@builtin("Slice", to="onnx")
def slice_(node: Node, b: OnnxBuilder) -> list[Tensor]:
    """Caffe's Slice is ONNX's Split, which takes the sizes of the pieces rather than the places of the cuts."""
    layer, (x,), count = node.native, b.inputs(node), len(node.outputs)
    if count == 1:
        return [x]
    axis = b.axis(x, layer.along)
    whole = b.dims(x)[axis]
    piece = whole // count
    edges: list[Extent] = [0, *(layer.slice_point or [piece * index for index in range(1, count)]), whole]
    if isinstance(whole, Size):
        b.explain("The axis that it cuts is dynamic, so each piece is a Slice of its own.")
        return [sliced(b, x, {axis: span}) for span in pairwise(edges)]
    return b.op("Split", [x], axis=axis, split=[end - start for start, end in pairwise(edges)], outputs=count)


@builtin("Crop", to="onnx")
def crop(node: Node, b: OnnxBuilder) -> Tensor:
    """A Slice. Caffe reads only the sizes of the second bottom, so where they are fixed it is not needed at all."""
    layer, (x, *like) = node.native, b.inputs(node)
    if isinstance(layer, PPLCrop):
        return _centre(b, x, layer.crop_h, layer.crop_w)
    first, sizes = b.axis(x, layer.axis), b.dims(like[0])
    offsets = enumerate(layer.offsets(b.rank(x)), first)
    return sliced(b, x, {axis: (offset, sizes[axis] + offset) for axis, offset in offsets})


def _centre(b: OnnxBuilder, x: Tensor, height: int, width: int) -> Tensor:
    b.explain("PPL's Crop takes the centre of the image, which is a Slice.")
    spans: dict[int, tuple[Extent, Extent]] = {}
    for axis, size in ((2, height), (3, width)):
        if isinstance(whole := b.dims(x)[axis], Size):
            raise Refusal(
                "How PPL rounds the centre is not known, and at a dynamic size it may have to.",
                "Give the input a fixed height and width.",
            )
        spans[axis] = (whole - size) // 2, (whole + size) // 2
    return sliced(b, x, spans)


@builtin("CropCenter", to="onnx")
def crop_center(node: Node, b: OnnxBuilder) -> Tensor:
    """A Slice that leaves out the margins."""
    (x,) = b.inputs(node)
    axes = enumerate(zip(b.dims(x), node.native.crop_size, strict=True))
    return sliced(b, x, {axis: (margin, size - margin) for axis, (size, margin) in axes if margin})


@builtin("Reverse", to="onnx")
def reverse(node: Node, b: OnnxBuilder) -> Tensor:
    """A Slice that steps backwards through the whole axis."""
    return b.op("Slice", b.inputs(node), starts=[-1], ends=[-(2**31) + 1], axes=[node.native.axis], steps=[-1])


@builtin("Tile", to="onnx")
def tile(node: Node, b: OnnxBuilder) -> Tensor:
    """ONNX's Tile repeats whole blocks too, and takes a number of copies for every axis."""
    (x,) = b.inputs(node)
    repeats = [1] * b.rank(x)
    repeats[node.native.axis] = node.native.tiles
    return b.op("Tile", [x, repeats])


@builtin("Permute", "Transpose", to="onnx")
def permute(node: Node, b: OnnxBuilder) -> Tensor:
    """ONNX's Transpose, with every axis listed."""
    (x,) = b.inputs(node)
    return transposed(b, x, node.native.permutation(b.rank(x)))


@builtin("ShuffleChannel", "ChannelShuffle", to="onnx")
def shuffle_channels(node: Node, b: OnnxBuilder) -> Tensor:
    """ONNX has no shuffle: the channels become two axes, group and member, which are swapped and merged again."""
    (x,), groups = b.inputs(node), node.native.group
    batch, channels, *rest = b.dims(x)
    if groups in (1, channels):
        return x
    grouped = b.reshape(x, [batch, groups, channels // groups, *rest])
    swapped = b.op("Transpose", [grouped], perm=[0, 2, 1, *range(3, 3 + len(rest))], main=True)
    return b.reshape(swapped, [b.dims(swapped)[0], channels, *rest])


@builtin("BatchReindex", to="onnx")
def batch_reindex(node: Node, b: OnnxBuilder) -> Tensor:
    """A Gather along the first axis. Caffe's indices are floats, so a Cast comes first."""
    x, indices = b.inputs(node)
    return b.op("Gather", [x, as_indices(b, indices)])


@builtin("Filter", to="onnx")
def filter_(node: Node, b: OnnxBuilder) -> list[Tensor]:
    """ONNX's Compress keeps the items for which a condition holds: here, that the last bottom is not zero."""
    *bottoms, selector = b.inputs(node)
    kept = b.op("Cast", [b.reshape(selector, [-1])], to=np.bool_)
    return [b.op("Compress", [x, kept], axis=0, main=True) for x in bottoms]


@builtin("Parameter", to="onnx")
def parameter(node: Node, b: OnnxBuilder) -> Tensor:
    """Caffe needs a layer to bring a constant into a net. In ONNX it is an initializer of the ops that read it."""
    return b.weights(node)[0]


@builtin("DummyData", to="onnx")
def dummy_data(node: Node, b: OnnxBuilder) -> list[Tensor]:
    """Each top is one value in a fixed shape, so it becomes an initializer of the ops that read it."""
    return [uniform(b, b.output(node, index).dims, value) for index, value in enumerate(node.native.values)]
