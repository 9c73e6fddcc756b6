"""Words for an op: a short name, its weights and main attributes for its box, and values for the panels."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from inspector import schemas
from inspector.base.errors import InputError
from inspector.base.text import count, printable, shape_text
from inspector.drawing.families import category_of
from inspector.graph import Graph, Node, Tensor

LINE_LENGTH = 34
MOST_LINES = 3
NAME_LENGTH = 24

_TWO_PARTS = 17
_SHOWN_VALUES = 8
"""Integer constants up to this size appear as values: they are shapes, axes and indices."""

_SHORT = {
    "kernel_shape": "kernel",
    "kernel_size": "kernel",
    "strides": "stride",
    "pads": "pad",
    "dilations": "dilation",
}

_USUAL = {
    **dict.fromkeys(("stride", "dilation", "group", "alpha", "beta"), 1),
    **dict.fromkeys(("pad", "ceil_mode", "transA", "allowzero", "output_padding", "noop_with_empty_axes"), 0),
    "auto_pad": "NOTSET",
}

_MINOR = frozenset(
    """epsilon eps momentum training_mode spatial storage_order stash_type cubic_coeff_a exclude_outside antialias
    extrapolation_value engine bias_term use_global_stats moving_average_fraction num_output phase loss_weight
    propagate_down param include exclude count_include_pad to value blobs_lr weight_decay""".split()  # noqa: SIM905
)


def clipped(text: str, length: int, keep_end: bool = False) -> str:
    """One printable line of at most this length."""
    if not text.isprintable():
        text = printable(text).replace("\n", " ")
    if len(text) <= length:
        return text
    return "…" + text[1 - length :] if keep_end else text[: length - 1] + "…"


def short_name(node: Node) -> str:
    """The last parts of an op's name, without one that only repeats its type."""
    parts = node.file_name.strip("/").split("/")
    if (parts[-1].rstrip("_0123456789") if len(parts) > 1 else parts[-1]) == node.op:
        parts.pop()
    name = parts.pop() if parts else ""
    if parts and len(parts[-1]) + len(name) < _TWO_PARTS:
        name = f"{parts[-1]}/{name}"
    return clipped(name, NAME_LENGTH, keep_end=True)


def type_text(tensor: Tensor) -> str:
    return f"{'?' if tensor.dtype is None else tensor.dtype} {shape_text(tensor.shape)}"


def value_text(value: Any) -> str:
    """An attribute's value in one line, without bulk data."""
    if isinstance(value, Tensor):
        return type_text(value)
    if isinstance(value, np.ndarray):
        return value_text(value.tolist()) if value.size <= 16 else f"{value.dtype} {shape_text(value.shape)}"
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key}: {value_text(inner)}" for key, inner in value.items()) + "}"
    if isinstance(value, list | tuple):
        return ", ".join(map(value_text, value[:100])) + ", …" * (len(value) > 100)
    if isinstance(value, float):
        return f"{value:.7g}"
    if hasattr(value, "node"):  # an ONNX GraphProto
        return count(len(value.node), "op")
    return str(value) if isinstance(value, str | int | bytes) else type(value).__name__


class Labeller:
    """Words the ops of one graph. Looking up a schema is slow, so it is done once for each kind of op."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._operand_names: dict[tuple[str, str, int, int], list[str]] = {}

    def lines(self, node: Node, constants: Mapping[str, Tensor]) -> tuple[str, ...]:
        """`constants` are those of the op's operands that have no edge of their own."""
        lines = _wrapped(self._weights(node, constants)) if constants else []
        if node.attrs:
            lines += _wrapped(_settings(node, has_weights=bool(constants)))
        if node.op == "Cast" and node.writes:
            lines = [f"to {self._graph.tensors[node.writes[0]].dtype}"]
        if category_of(node) == "control":
            lines.insert(0, "↳ two branches inside" if node.op == "If" else "↳ a body inside")
        return tuple(lines[:MOST_LINES])

    def _weights(self, node: Node, constants: Mapping[str, Tensor]) -> list[str]:
        kind = (node.domain, node.op, len(node.inputs), len(node.weights))
        if kind not in self._operand_names:
            described = schemas.describe(self._graph, node)
            self._operand_names[kind] = [
                operand.name.removeprefix("inputs") for operand in (*described.inputs, *described.weights)
            ]
        pairs = zip(self._operand_names[kind], (*node.inputs, *node.weights), strict=True)
        found = [(label, constants[name]) for label, name in pairs if name in constants]
        if len(found) > 2 and len({tensor.shape for _, tensor in found[:3]}) == 1 and not _is_tiny(found[0][1]):
            return [f"{len(found)} weights ⟨{shape_text(found[0][1].shape)}⟩"]
        return [_constant(label, tensor) for label, tensor in found[:6]]


def _is_tiny(tensor: Tensor) -> bool:
    is_integer = tensor.dtype is not None and tensor.dtype.kind in "iub"
    return tensor.is_fixed and tensor.size <= (_SHOWN_VALUES if is_integer else 1)


def _constant(label: str, tensor: Tensor) -> str:
    if _is_tiny(tensor):
        with suppress(InputError):  # a model without its weights is still drawn
            return f"{label} = {_value(tensor.read().ravel().tolist()) or '[]'}"
    return f"{label} ⟨{shape_text(tensor.shape)}⟩"


def _settings(node: Node, has_weights: bool) -> Iterator[str]:
    for key, value in node.attrs.items():
        key = _SHORT.get(key, key)
        if key in _MINOR or (key == "kernel" and has_weights):
            continue
        if isinstance(value, list | tuple) and key in _SHORT.values() and len(set(value)) == 1:
            value = value[0]
        if isinstance(value, str | int | float | list | tuple) and value != _USUAL.get(key) and (text := _value(value)):
            yield text if key in ("pool", "operation", "mode") else f"{key} {text}"


def _value(value: Any) -> str:
    if isinstance(value, list | tuple):
        return ",".join(filter(None, map(_value, value[:12])))
    if isinstance(value, int) and abs(value) > 2**62:  # how Slice says "to the end"
        return "∞" if value > 0 else "-∞"
    if isinstance(value, float):
        return f"{value:.4g}"
    return str(value)[:LINE_LENGTH] if isinstance(value, str | int) else ""


def _wrapped(phrases: Iterable[str]) -> list[str]:
    lines: list[str] = []
    for phrase in phrases:
        phrase = clipped(phrase, LINE_LENGTH)
        if lines and len(lines[-1]) + len(phrase) + 3 <= LINE_LENGTH:
            lines[-1] += f" · {phrase}"
        else:
            lines.append(phrase)
    return lines
