"""YOLOv5's Focus: strided Slices of one image, joined along the channels."""

import numpy as np

from inspector.conversion.registry import Refusal
from inspector.conversion.to_caffe.builder import CaffeBuilder
from inspector.conversion.to_caffe.forms.convolution import pick_from_blocks
from inspector.conversion.to_caffe.rules.support import kept_by_slice
from inspector.graph import Node, Tensor

_NO_FOCUS = "It is not one of the strided Slices of a Focus."


def focus(node: Node, b: CaffeBuilder) -> Tensor:
    """One Convolution for the Slice, the others beside it, and their Concat."""
    image, concat = b.source.tensors[node.inputs[0]], node
    while concat.op == "Slice" and (readers := b.source.readers[concat.outputs[0]]):
        concat = readers[0]
    if concat.op != "Concat" or len(image.dims) != 4 or concat.attrs["axis"] % 4 != 1:
        raise Refusal(_NO_FOCUS)
    chains = [_slices(b, name, image.name) for name in concat.inputs]
    others = dict.fromkeys(op for chain in chains for op in chain if op is not node)
    inside = {node, concat, *others}
    for op in inside:
        is_private = op is concat or (op.outputs[0] not in b.outputs and inside >= {*b.source.readers[op.outputs[0]]})
        if not is_private or op.outputs[0] in b.values or op.domain or op.problems or not _is_built_in(b, op):
            raise Refusal(_NO_FOCUS)
    kept = [_kept(b, image, chain) for chain in chains]
    block = [positions.step for positions in kept[0][2:]]
    if min(block) < 2 or not all(_takes_one_of_each_block(image, block, positions) for positions in kept):
        raise Refusal(_NO_FOCUS)
    for op in (*others, concat):
        b.fuse(op)
    places = np.arange(image.dims[1] * block[0] * block[1]).reshape(-1, *block)
    picked = [places[:, rows.start, columns.start] for _, _, rows, columns in kept]
    return pick_from_blocks(b, b.value(image.name), block, np.concatenate(picked))


def _is_built_in(b: CaffeBuilder, node: Node) -> bool:
    rule = b.rules.find("onnx", "", node.op, "caffe")
    return rule is None or rule.builtin


def _slices(b: CaffeBuilder, name: str, image: str) -> list[Node]:
    """The Slices that lead from the image to a tensor."""
    chain: list[Node] = []
    while name != image:
        node = b.source.producers.get(name)
        if node is None or node.op != "Slice" or not all(b.source.tensors[n].is_constant for n in node.reads[1:]):
            raise Refusal(_NO_FOCUS)
        chain.insert(0, node)
        name = node.inputs[0]
    return chain


def _kept(b: CaffeBuilder, image: Tensor, chain: list[Node]) -> list[range]:
    """The image's positions, along each axis, that are left after these Slices."""
    kept = [range(size) for size in image.dims]
    for node in chain:
        for axis, part in kept_by_slice(b, node).items():
            kept[axis] = kept[axis][part.start :: part.step][: len(part)]
    return kept


def _takes_one_of_each_block(image: Tensor, block: list[int], kept: list[range]) -> bool:
    sides = zip(image.dims, [1, 1, *block], kept, strict=True)
    return all(part.step == step > part.start and len(part) * step == size for size, step, part in sides)
