"""Ops that only move elements, to places that the shapes and attributes decide."""

import math
from functools import partial

import numpy as np

from inspector.base.text import shape_text
from inspector.conversion.registry import Refusal
from inspector.conversion.to_caffe.builder import CaffeBuilder
from inspector.conversion.to_caffe.forms import indexing, layout
from inspector.conversion.to_caffe.forms.arithmetic import scalar, tensor
from inspector.conversion.to_caffe.forms.convolution import pick_from_blocks
from inspector.conversion.to_caffe.forms.layout import reshape
from inspector.conversion.to_caffe.forms.logic import select
from inspector.conversion.to_caffe.forms.tables import check_countable, counting
from inspector.conversion.to_caffe.forms.transposition import permute
from inspector.conversion.to_caffe.rules.convolution import padded_conv
from inspector.conversion.to_caffe.rules.focus import focus
from inspector.conversion.to_caffe.rules.support import (
    axis_of,
    is_used,
    kept_by_slice,
    number,
    require_fixed,
    rule,
    setting,
    unsupported,
)
from inspector.graph import Node, Tensor


@rule("Identity")
def identity(node: Node, b: CaffeBuilder) -> Tensor:
    """It changes nothing, so its readers take its input."""
    return b.value(node.inputs[0])


@rule("Dropout")
def dropout(node: Node, b: CaffeBuilder) -> list[Tensor | None]:
    """Outside training it changes nothing, so its readers take its input."""
    x = b.value(node.inputs[0])
    if setting(b, node, "training_mode", 2) and setting(b, node, "ratio", 1, 0.5):
        raise unsupported("training_mode", True, "so it drops values at random", "Export the model in eval mode.")
    return [x, layout.uniform(x.dims, 1) if is_used(b, node, 1) else None]


@rule("Reshape", "Flatten", "Squeeze", "Unsqueeze")
def reshape_(node: Node, b: CaffeBuilder) -> Tensor:
    """The elements stay in order, so it is a Reshape to the known sizes, or a Flatten of all but the first axis."""
    x = b.value(node.inputs[0])
    require_fixed(b, node, "shape" if node.op == "Reshape" else "axes", 1)
    dims = b.output(node).dims
    transpose = b.follower(node, "Transpose") if len(dims) > 4 else None
    if transpose and (last := b.follower(transpose, "Reshape")) and b.output(last).is_fixed:
        b.fuse(transpose)
        b.fuse(last)
        b.explain(f"With the two ops after it, it only reorders elements. No blob needs the shape {shape_text(dims)}.")
        return permute(b, x, _order(transpose, len(dims)), dims, b.output(last).dims)
    if len(dims) == 2 < len(x.dims) and dims[0] == x.dims[0] and b.has("Flatten"):
        return b.layer("Flatten", [x])
    return reshape(b, x, dims)


def _order(transpose: Node, rank: int) -> list[int]:
    return [axis % rank for axis in transpose.attrs.get("perm", reversed(range(rank)))]


@rule("Transpose")
def transpose(node: Node, b: CaffeBuilder) -> Tensor:
    """Only forks have Permute. In stock Caffe, slicing along one axis and joining along another exchanges the two."""
    (x,) = b.inputs(node)
    return permute(b, x, _order(node, len(x.dims)))


@rule("DepthToSpace")
def depth_to_space(node: Node, b: CaffeBuilder) -> Tensor:
    """It is a transposition of the channels' blocks with the rows and columns. The mode says where the blocks are."""
    (x,), block = b.inputs(node), node.attrs["blocksize"]
    batch, depth, height, width = x.dims
    channels, dims = depth // block**2, b.output(node).dims
    if node.attrs.get("mode", "DCR") == "DCR" and channels > 1:
        return permute(b, x, [0, 3, 4, 1, 5, 2], [batch, block, block, channels, height, width], dims)
    if b.has("SubpixelUp"):
        return b.layer("SubpixelUp", [x], upsample=block)
    return permute(b, x, [0, 1, 4, 2, 5, 3], [batch, channels, block, block, height, width], dims)


@rule("SpaceToDepth")
def space_to_depth(node: Node, b: CaffeBuilder) -> Tensor:
    """It is a transposition. The forks' Reorg and SubpixelDown look like it, but order the channels differently."""
    (x,), block = b.inputs(node), node.attrs["blocksize"]
    batch, channels, height, width = x.dims
    order = [0, 3, 5, 1, 2, 4] if node.attrs.get("mode", "DCR") == "DCR" else [0, 1, 3, 5, 2, 4]
    if order[1] == 3 and b.has("PassThrough"):
        b.explain("HiSilicon's PassThrough is the same function.")
        return b.layer("PassThrough", [x], num_output=channels * block**2, block_height=block, block_width=block)
    if b.target.keeps_batch:
        places = np.arange(channels * block**2).reshape(1, channels, 1, block, 1, block).transpose(order)
        return pick_from_blocks(b, x, [block, block], places.ravel())
    return permute(b, x, order, [batch, channels, height // block, block, width // block, block], b.output(node).dims)


@rule("Concat")
def concat(node: Node, b: CaffeBuilder) -> Tensor:
    """Caffe's Concat is the same. A constant part needs a layer that holds it."""
    parts = b.inputs(node)
    return layout.concat(b, parts, axis_of(b.output(node), node.attrs["axis"]))


@rule("Split")
def split(node: Node, b: CaffeBuilder) -> list[Tensor | None]:
    """Caffe calls it Slice, and takes the places of the cuts. Its own Split only copies."""
    x = b.value(node.inputs[0])
    require_fixed(b, node, "split", 1)
    axis = axis_of(x, node.attrs.get("axis", 0))
    sizes = [b.output(node, index).dims[axis] for index in range(len(node.outputs))]
    if all(sizes) and (b.can_drop_tops or all(map(b.is_used, node.outputs))):
        return list(layout.split(b, x, axis, sizes))
    ends = np.cumsum(sizes).tolist()
    return [
        indexing.crop(b, x, axis, end - size, end) if b.is_used(name) else None
        for name, size, end in zip(node.outputs, sizes, ends, strict=True)
    ]


@rule("Slice")
def slice_(node: Node, b: CaffeBuilder) -> Tensor:
    """Caffe's Slice cuts one axis into pieces and has no steps, so each axis is cut and the wanted pieces are kept."""
    kept = kept_by_slice(b, node)

    def one_axis_at_a_time() -> Tensor:
        x = b.value(node.inputs[0])
        for axis, part in kept.items():
            if part.step == 1:
                x = indexing.crop(b, x, axis, part.start, part.stop)
            else:
                x = indexing.take(b, x, axis, counting(len(part)) * (part.step if len(part) > 1 else 0) + part.start)
        return x

    if b.target.keeps_batch and any(part.step > 1 for part in kept.values()):
        return b.first(partial(focus, node, b), one_axis_at_a_time)
    return one_axis_at_a_time()


@rule("Tile")
def tile(node: Node, b: CaffeBuilder) -> Tensor:
    """Caffe's Tile repeats along one axis, so there is one for each."""
    x = b.value(node.inputs[0])
    for axis, times in enumerate(setting(b, node, "repeats", 1)):
        x = layout.tile(b, x, axis, times)
    return x


@rule("Expand")
def expand(node: Node, b: CaffeBuilder) -> Tensor:
    """Caffe does not broadcast, so each axis that grows is tiled."""
    require_fixed(b, node, "shape", 1)
    return layout.expand(b, b.value(node.inputs[0]), b.output(node).dims)


@rule("Pad")
def pad(node: Node, b: CaffeBuilder) -> Tensor:
    """Stock Caffe has no padding layer. A constant border is joined on, and any other is made of the input's slices."""
    x, _, value, _ = b.inputs(node, 4)
    pads, mode = setting(b, node, "pads", 1), node.attrs.get("mode", "constant")
    margins = [(0, 0)] * len(x.dims)
    for index, axis in enumerate(setting(b, node, "axes", 3, range(len(x.dims)))):
        margins[axis_of(x, axis)] = pads[index], pads[len(pads) // 2 + index]
    if mode == "constant":
        filler = value if value and value.size else tensor(node.attrs.get("value", 0.0))
        conv = b.follower(node, "Conv") if scalar(filler) == 0 and np.min(margins) >= 0 else None
        if conv and node.outputs[0] not in conv.inputs[1:] and not np.any(margins[:2]):
            b.fuse(conv)
            b.explain("The zeros become the padding of the Convolution after it.")
            return padded_conv(conv, b, x, margins[2:])
        return indexing.pad(b, x, margins, filler)

    def reflection_pad_layer() -> Tensor:
        b.need("ReflectionPad")
        widths = [before for before, after in margins if before == after >= 0]
        if mode != "reflect" or len(widths) != 4 or len(margins) != 4 or any(widths[:2]):
            raise Refusal("ReflectionPad mirrors the rows and columns of an image, alike at both ends.")
        return b.layer("ReflectionPad", [x], pad_h=widths[2], pad_w=widths[3])

    def own_slices() -> Tensor:
        y = indexing.pad(b, x, [(min(before, 0), min(after, 0)) for before, after in margins])
        for axis, margin in enumerate(margins):
            if max(margin) > 0:
                before, after = (max(width, 0) for width in margin)
                check_countable(before + y.dims[axis] + after)
                y = indexing.take(b, y, axis, np.pad(counting(y.dims[axis]), (before, after), mode))
        return y

    return b.first(reflection_pad_layer, own_slices)


@rule("CenterCropPad")
def center_crop_pad(node: Node, b: CaffeBuilder) -> Tensor:
    """Each axis is cut or padded with zeros about its middle; the odd element is at the end."""
    x = b.value(node.inputs[0])
    require_fixed(b, node, "shape", 1)
    growth = [new - old for old, new in zip(x.dims, b.output(node).dims, strict=True)]
    return indexing.pad(b, x, [(math.trunc(size / 2), size - math.trunc(size / 2)) for size in growth])


@rule("Trilu")
def trilu(node: Node, b: CaffeBuilder) -> Tensor:
    """It chooses between each element and 0. Multiplying by a mask would turn a dropped infinity into NaN."""
    x, diagonal = b.value(node.inputs[0]), number(b, node, "k", 1, 0)
    triangle = np.triu if b.attrs(node)["upper"] else np.tril
    return select(b, layout.folded(lambda: triangle(np.ones(x.dims[-2:]), diagonal), [], x.dims[-2:]), x, 0)


@rule("ReverseSequence")
def reverse_sequence(node: Node, b: CaffeBuilder) -> Tensor:
    """With fixed lengths, it is a fixed rearrangement."""
    (x, lengths), time_axis = b.inputs(node), b.attrs(node)["time_axis"]
    check_countable(x.size)
    ends, steps = b.setting(lengths, "sequence_lens"), x.dims[time_axis]
    if (outside := ends[(ends < 0) | (ends > steps)]).size:
        raise unsupported("length", int(outside[0]), f"outside a sequence of {steps}", "Correct the model.")

    def reverse(places: np.ndarray) -> np.ndarray:
        times, rows = np.arange(steps)[:, None], np.arange(len(ends))
        by_time = places.swapaxes(0, time_axis)
        return by_time[np.where(times < ends, ends - 1 - times, times), rows].swapaxes(0, time_axis)

    return indexing.rearrange(b, reverse, x)
