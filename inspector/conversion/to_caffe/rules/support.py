"""What the rules of all families use to read an ONNX op."""

from collections.abc import Callable
from typing import Any

import numpy as np

from inspector.conversion.registry import Refusal, RuleFunction, builtin
from inspector.conversion.to_caffe.builder import CaffeBuilder
from inspector.graph import Node, Tensor


def rule(*ops: str) -> Callable[[RuleFunction], RuleFunction]:
    return builtin(*ops, to="caffe")


def axis_of(x: Tensor, axis: int) -> int:
    """The axis counted from the front."""
    rank = len(x.dims)
    if not -rank <= axis < rank:
        raise Refusal(f"Its axis is {axis}, and its input has {rank} axes.", "Correct the model.")
    return int(axis) % rank


def source_type(b: CaffeBuilder, name: str) -> np.dtype:
    """A tensor's type in the source. What stands for it in Caffe is always float32."""
    dtype = b.source.tensors[name].dtype
    return np.dtype(np.float32) if dtype is None else dtype


def is_float(b: CaffeBuilder, name: str) -> bool:
    return "float" in source_type(b, name).name


def check_no_wrapping(b: CaffeBuilder, node: Node) -> None:
    """For an op that can overflow. Narrow and unsigned integers then wrap around, which floats do not."""
    dtype = source_type(b, node.outputs[0])
    if not is_float(b, node.outputs[0]) and dtype not in (np.int32, np.int64):
        raise Refusal(
            f"Its type is {dtype}, which wraps around when it overflows, and Caffe's float32 does not.",
            "Cast the operands to float or int32 first.",
        )


def last_bit_counts(b: CaffeBuilder, node: Node) -> bool:
    """Whether the op must round as the source does, because a later op jumps. If so, the step says why."""
    if jump := b.jump_after(node.outputs[0]):
        b.explain(f"Its last bit counts for {jump.name} ({jump.op}), so it truly divides. The reciprocal would not do.")
    return jump is not None


def setting(b: CaffeBuilder, node: Node, name: str, index: int, default: Any = None) -> Any:
    """A setting as plain numbers. Many were attributes in older opsets, and are now the operand at `index`."""
    if index < len(node.inputs) and node.inputs[index]:
        return b.setting(b.value(node.inputs[index]), name).tolist()
    return node.attrs.get(name, default)


def require_fixed(b: CaffeBuilder, node: Node, name: str, index: int) -> None:
    """Refuse a computed `setting` that the rule need not read, because the result's shape shows it."""
    setting(b, node, name, index)


def number(b: CaffeBuilder, node: Node, name: str, index: int, default: int | None = None) -> int:
    """A `setting` that is one whole number, which exporters write with or without an axis."""
    return int(np.ravel(setting(b, node, name, index, default))[0])


def kept_by_slice(b: CaffeBuilder, node: Node) -> dict[int, range]:
    """The positions that a Slice keeps along each axis that it names."""
    x, starts = b.source.tensors[node.inputs[0]], setting(b, node, "starts", 1)
    require_fixed(b, node, "ends", 2)
    axes, steps = setting(b, node, "axes", 3, range(len(starts))), setting(b, node, "steps", 4, [1] * len(starts))
    kept = {}
    for axis, start, step in zip((axis_of(x, axis) for axis in axes), starts, steps, strict=True):
        kept[axis] = range(x.dims[axis])[max(start, -x.dims[axis]) :: step][: b.output(node).dims[axis]]
    return kept


def is_used(b: CaffeBuilder, node: Node, index: int) -> bool:
    """Whether anything reads this optional result."""
    return index < len(node.outputs) and b.is_used(node.outputs[index])


def other_operand(b: CaffeBuilder, follower: Node, node: Node) -> Tensor | None:
    """What a follower of two operands combines the node's result with, as the source has it."""
    others = [name for name in follower.inputs if name != node.outputs[0]]
    return b.source.tensors[others[0]] if len(others) == 1 else None


def constant_addend(b: CaffeBuilder, node: Node) -> tuple[Node, Tensor] | None:
    """The Add that could be fused with the node, and the constant that it adds."""
    follower = b.follower(node, "Add")
    if follower and (addend := other_operand(b, follower, node)) and addend.is_constant:
        return follower, addend
    return None


def unsupported(attribute: str, value: object, reason: str, way_out: str) -> Refusal:
    return Refusal(f"Its {attribute} is {value!r}, {reason}.", way_out)
