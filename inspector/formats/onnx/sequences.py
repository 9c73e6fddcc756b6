"""The members of sequences. ONNX knows only what they have in common, which loses the shapes of an uneven split."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from inspector.formats.onnx.folding import SMALL, small_value
from inspector.formats.onnx.values import Container
from inspector.graph import Node, Tensor


def _with_items(result: Tensor, items: Sequence[Tensor] | None) -> list[Tensor]:
    fits = items is not None and len(items) <= SMALL and isinstance(result, Container)
    return [replace(result, items=tuple(items)) if fits else result]  # type: ignore[call-arg,arg-type]


def _items(tensor: Tensor) -> tuple[Tensor, ...] | None:
    return tensor.items if isinstance(tensor, Container) else None


def _position(tensor: Tensor | None) -> int | None:
    value = small_value(tensor)
    return None if value is None or value.size != 1 else int(value.item())


def _split(node: Node, x: Sequence[Any], result: Tensor) -> list[Tensor]:
    shape, axis, split = x[0].shape, node.attrs.get("axis", 0), x[1] if len(x) > 1 else None
    lengths = np.array(1) if split is None else small_value(split)
    if shape is None or lengths is None or not -len(shape) <= axis < len(shape) or not isinstance(shape[axis], int):
        return [result]
    before, size, after = shape[: axis % len(shape)], shape[axis], shape[axis % len(shape) + 1 :]
    if lengths.ndim:
        parts = lengths.tolist()
    elif (step := int(lengths)) > 0 and size // step <= SMALL:
        parts = [min(step, size - start) for start in range(0, size, step)]
    else:
        return [result]
    keeps_axis = split is not None or node.attrs.get("keepdims", 1)
    return _with_items(
        result, [Tensor("", x[0].dtype, (*before, *[part] * bool(keeps_axis), *after)) for part in parts]
    )


def _at(_: Node, x: Sequence[Any], result: Tensor) -> list[Tensor]:
    items, position = _items(x[0]), _position(x[1])
    return [items[position] if items and position is not None and -len(items) <= position < len(items) else result]


def _insert(_: Node, x: Sequence[Any], result: Tensor) -> list[Tensor]:
    items = _items(x[0])
    position = _position(x[2]) if len(x) > 2 and x[2] else len(items or ())
    if items is None or position is None:
        return [result]
    return _with_items(result, (*items[:position], x[1], *items[position:]))


def _length(_: Node, x: Sequence[Any], result: Tensor) -> list[Tensor]:
    items = _items(x[0])
    return [result if items is None else Tensor.of(len(items), np.int64)]


def _concat(node: Node, x: Sequence[Any], result: Tensor) -> list[Tensor]:
    items, axis, stacks = _items(x[0]), node.attrs["axis"], node.attrs.get("new_axis", 0)
    if not items or not all(item.is_fixed and len(item.dims) == len(items[0].dims) for item in items):
        return [result]
    shape = list(items[0].dims)
    if not -len(shape) - bool(stacks) <= axis < len(shape) + bool(stacks):
        return [result]
    if stacks:
        shape.insert(axis % (len(shape) + 1), len(items))
    else:
        shape[axis] = sum(item.dims[axis] for item in items)
    return [Tensor("", result.dtype, tuple(shape))]


RULES: dict[str, Callable[[Node, Sequence[Any], Tensor], list[Tensor]]] = {
    "ConcatFromSequence": _concat,
    "SequenceAt": _at,
    "SequenceConstruct": lambda _, x, result: _with_items(result, x),
    "SequenceEmpty": lambda _node, _x, result: _with_items(result, ()),
    "SequenceInsert": _insert,
    "SequenceLength": _length,
    "SplitToSequence": _split,
}
