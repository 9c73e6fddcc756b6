"""Simplifying one op: dropping a no-op or a repeat, merging it with the op before it, or fusing those after it."""

from collections.abc import Callable, Hashable
from contextlib import suppress

import numpy as np

from inspector.base.errors import InputError
from inspector.conversion.registry import Refusal, Results
from inspector.conversion.to_onnx.builder import OnnxBuilder
from inspector.conversion.to_onnx.from_onnx import fusion
from inspector.conversion.to_onnx.from_onnx.fusion import producer
from inspector.formats.onnx.attrs import Attributes
from inspector.formats.onnx.folding import is_random, small_value
from inspector.formats.onnx.sizes import known_sizes
from inspector.formats.onnx.values import Container
from inspector.graph import Node, Shape, Tensor

_RESHAPES = ("Flatten", "Reshape", "Squeeze", "Unsqueeze")
_NEUTRAL = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1, "Pow": 1}
_LONGEST_COMPARED = 64
"""Constants of more elements than this are the same only if they are the same tensor."""


def simplified(node: Node, b: OnnxBuilder) -> Results | None:
    """The op's results in fewer ops than it would take as it is, or None."""
    if node.domain or node.problems:
        return None
    if any(name in b.outputs and isinstance(b.source.tensors[name], Container) for name in node.writes):
        return None  # It would need a copy, and older opsets have no Identity for a sequence.
    if (kept := _unchanged_operand(node, b)) is not None and not any(map(b.is_used, node.outputs[1:])):
        b.explain("Its result equals its operand, so it is dropped.")
        return b.value(kept)
    if (earlier := b.computed.get(_computation(node, b))) is not None:
        b.explain(f"{earlier.name} computes the same from the same operands, so its result is used.")
        return [b.value(name) if name else None for name in earlier.outputs]
    if simplify := _BY_OP.get(node.op):
        mark = b.draft.mark()
        with suppress(Refusal, InputError):  # The latter, where the weights are missing.
            if (results := simplify(node, b)) is not None:
                return results
        b.draft.roll_back(mark)
    return None


def recorded(node: Node, b: OnnxBuilder, results: Results) -> Results:
    """Remember what the op computes. An Identity that only names its result as an output joins its step."""
    if b.target.simplify and not b.repair and not b.draft.fused:
        if len(node.outputs) == 1 and (copy := b.follower(node, "Identity")) and copy.outputs[0] in b.outputs:
            b.fuse(copy)
        elif (key := _computation(node, b)) is not None:
            b.computed[key] = node
    return results


def _computation(node: Node, b: OnnxBuilder) -> Hashable | None:
    """Equal for ops that give the same results."""
    if b.source is not b.model or node.domain or is_random(node):
        return None
    if not isinstance(node.attrs, Attributes) or node.attrs.bodies:
        return None
    operands: list[Hashable] = []
    for name in node.inputs:
        tensor = b.source.tensors.get(name)
        is_short = tensor is not None and tensor.is_constant and tensor.size <= _LONGEST_COMPARED
        if is_short and (values := small_value(tensor)) is not None and values.dtype != object:
            operands.append((values.dtype, values.shape, values.tobytes()))
        else:
            operands.append(name if tensor is None or tensor.is_constant else b.values[name].name)
    return node.op, node.attrs.key(), tuple(map(b.is_used, node.outputs)), *operands


def _is_same_shape(a: Shape | None, b: Shape | None) -> bool:
    """Only numbers count: exporters give one name to axes that differ."""
    return a is not None and a == b and all(isinstance(size, int) for size in a)


def _unchanged_operand(node: Node, b: OnnxBuilder) -> str | None:
    """The operand that a no-op's result equals."""
    if not node.inputs or not node.inputs[0] or not node.outputs[0]:
        return None
    tensors, op, first = b.source.tensors, node.op, node.inputs[0]
    x, y = tensors[first], b.output(node)

    def is_all(index: int, value: int) -> bool:
        values = small_value(tensors.get(node.inputs[index])) if index < len(node.inputs) else None
        return values is not None and bool((values == value).all())

    if op in _NEUTRAL and x.dtype == y.dtype:
        for data, other in [(0, 1), (1, 0)] if op in ("Add", "Mul") else [(0, 1)]:
            kept, neutral = tensors[node.inputs[data]], tensors[node.inputs[other]]
            if neutral.is_constant and b.is_weight(neutral) and kept.shape is not None:
                sizes = zip(neutral.dims[::-1], kept.shape[::-1], strict=False)
                fits = len(neutral.dims) <= len(kept.shape) and all(size in (1, own) for size, own in sizes)
                if fits and is_all(other, _NEUTRAL[op]):
                    return kept.name
        return None
    is_no_op = {
        "Identity": lambda: True,
        "Dropout": lambda: not any(node.inputs[2:]) or is_all(2, 0),
        "Cast": lambda: x.dtype is not None and x.dtype == y.dtype,
        "CastLike": lambda: x.dtype is not None and x.dtype == y.dtype,
        "Pad": lambda: is_all(1, 0),
        "Tile": lambda: is_all(1, 1),
        "Expand": lambda: _is_same_shape(x.shape, y.shape),
        "Slice": lambda: _is_same_shape(x.shape, y.shape) and (not any(node.inputs[4:]) or is_all(4, 1)),
        "Split": lambda: len(node.outputs) == 1,
    }.get(op)
    is_alone = op in ("Concat", "Max", "Mean", "Min", "Sum") and len(node.inputs) == 1
    return first if is_alone or (is_no_op and is_no_op()) else None


def _reshape(node: Node, b: OnnxBuilder) -> Tensor | None:
    """Consecutive reshapes are one, and a computed shape is a constant where 0 and -1 can say it."""
    name, wanted = node.inputs[0], b.output(node).shape
    if _has_dynamic_rank(node, b):
        return None
    chain = [name]
    while (earlier := producer(b, chain[-1], *_RESHAPES)) and not _has_dynamic_rank(earlier, b):
        chain.append(earlier.inputs[0])
    has_computed_shape = any(not b.source.tensors[other].is_constant for other in node.inputs[1:] if other)
    for start in reversed(chain):
        shape = b.source.tensors[start].shape
        if (sizes := _constant_shape(shape, wanted)) is None or shape is None:
            continue
        if -1 in sizes and 0 in sizes and not _infers_axis(node, b, sizes.index(-1)):
            continue  # A dynamic axis can be empty, and beside an empty axis -1 has no meaning.
        if len(sizes) == len(shape) and all(size in (0, -1, own) for size, own in zip(sizes, shape, strict=True)):
            b.explain("The shape ends up as it was, so no op is needed.")
            return b.value(start)
        if start != name or has_computed_shape:
            merged = "It is merged with the reshaping before it."
            b.explain(
                merged if start != name else "Its shape is a constant, where 0 copies an axis and -1 is the rest."
            )
            return b.op("Reshape", [b.value(start), np.array(sizes, np.int64)])
    return None


def _has_dynamic_rank(node: Node, b: OnnxBuilder) -> bool:
    """A Squeeze with no axes drops a dynamic one whenever it is 1, whatever shape the file declares."""
    if node.op != "Squeeze" or b.source.tensors[node.inputs[0]].is_fixed:
        return False
    return not b.setting(node, "axes")


def _infers_axis(node: Node, b: OnnxBuilder, axis: int) -> bool:
    """Whether the op is a Reshape that has its own -1 there."""
    sizes = known_sizes(b.source.tensors[node.inputs[1]]) if node.op == "Reshape" else None
    return sizes is not None and sizes[axis] == -1


def _constant_shape(shape: Shape | None, wanted: Shape | None) -> list[int] | None:
    """The operand of a Reshape from one shape to another, if it can be a constant."""
    if shape is None or wanted is None or 0 in wanted:
        return None
    sizes = [size if isinstance(size, int) else -1 for size in wanted]
    if sizes.count(-1) > 1:
        for axis, (size, own) in enumerate(zip(wanted, shape, strict=False)):
            if isinstance(size, str) and size == own and shape.count(size) == 1:
                sizes[axis] = 0
    return sizes if sizes.count(-1) <= 1 else None


def _transpose(node: Node, b: OnnxBuilder) -> Tensor | None:
    """Consecutive Transposes are one, or none."""
    axes = list(range(b.rank(b.output(node))))
    first, order = node, node.attrs.get("perm", axes[::-1])
    while earlier := producer(b, first.inputs[0], "Transpose"):
        first, order = earlier, [earlier.attrs.get("perm", axes[::-1])[axis] for axis in order]
    if order == axes:
        b.explain("The axes end up as they were, so no op is needed.")
        return b.value(first.inputs[0])
    if first is node:
        return None
    b.explain("It is merged with the Transpose before it.")
    return b.op("Transpose", [b.value(first.inputs[0])], perm=order)


def _slice(node: Node, b: OnnxBuilder) -> Tensor | None:
    """Consecutive Slices of different axes are one."""

    def spans(one: Node) -> dict[int, tuple[int, int, int]]:
        starts, ends, axes, steps = (b.setting(one, name) for name in ("starts", "ends", "axes", "steps"))
        places = [b.axis(b.output(node), axis) for axis in axes or range(len(starts))]
        return dict(zip(places, zip(starts, ends, steps or [1] * len(starts), strict=True), strict=True))

    if producer(b, node.inputs[0], "Slice") is None:
        return None
    first, merged = node, spans(node)
    while (earlier := producer(b, first.inputs[0], "Slice")) and merged.keys().isdisjoint(more := spans(earlier)):
        first, merged = earlier, more | merged
    if first is node:
        return None
    b.explain("It is merged with the Slice before it, which cuts other axes.")
    starts, ends, steps = (np.array(values, np.int64) for values in zip(*merged.values(), strict=True))
    return b.op("Slice", [b.value(first.inputs[0]), starts, ends, np.array(list(merged), np.int64), steps], opset=13)


def _expand(node: Node, b: OnnxBuilder) -> Tensor | None:
    """A computed size that is only the operand's own can be 1, which broadcasting leaves as it is."""
    x, shape = (b.source.tensors[name] for name in node.inputs)
    if shape.is_constant or x.shape is None or (sizes := known_sizes(shape)) is None:
        return None
    own = [1] * (len(sizes) - len(x.shape)) + list(x.shape[-len(sizes) :])
    sizes = [1 if size is not None and size == old else size for size, old in zip(sizes, own, strict=True)]
    if not all(isinstance(size, int) for size in sizes):
        return None
    b.explain("Its shape is a constant, in which 1 stands for each size that the operand already has.")
    is_no_op = set(sizes) == {1} and len(sizes) <= len(x.shape)
    return b.value(x.name) if is_no_op else b.op("Expand", [b.value(x.name), np.array(sizes, np.int64)])


_BY_OP: dict[str, Callable[[Node, OnnxBuilder], Results | None]] = {
    **dict.fromkeys(_RESHAPES, _reshape),
    **dict.fromkeys(("Conv", "ConvTranspose"), fusion.convolution),
    **dict.fromkeys(("Gemm", "MatMul"), fusion.product),
    "BatchNormalization": fusion.batch_normalization,
    "Expand": _expand,
    "Slice": _slice,
    "Transpose": _transpose,
}
