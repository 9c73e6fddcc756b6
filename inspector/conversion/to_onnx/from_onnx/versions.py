"""One op, restated for another opset.

The schemas tell most of it: which attributes became operands, which are new, and which defaults changed. An adapter
deals with an op whose meaning changed in a way that they do not show.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from onnx import defs

from inspector.conversion.registry import Refusal
from inspector.conversion.to_onnx import operators
from inspector.conversion.to_onnx.builder import OnnxBuilder
from inspector.formats import onnx
from inspector.formats.onnx.opsets import resize_attributes
from inspector.graph import Node, Tensor


@dataclass
class Restatement:
    """An op on its way from the opset `old` to that of `b`. An adapter changes `operands`, `attrs` and `outputs`."""

    node: Node
    b: OnnxBuilder
    old: int
    operands: list[Any]
    attrs: dict[str, Any]
    outputs: tuple[str, ...]

    def rises_to(self, opset: int) -> bool:
        return self.old < opset <= self.b.opset

    def falls_below(self, opset: int) -> bool:
        return self.b.opset < opset <= self.old

    def needs(self, opset: int, what: str, is_used: object = True) -> None:
        if is_used and self.falls_below(opset):
            raise operators.too_old(f"{self.node.op} with {what}", self.b.opset, opset)

    def setting(self, name: str) -> Any:
        return self.b.setting(self.node, name)

    @property
    def rank(self) -> int:
        return self.b.rank(self.operands[0])


_ADAPTERS: dict[str, Callable[[Restatement], None]] = {}


def _adapter(*ops: str) -> Callable[[Callable[[Restatement], None]], None]:
    return lambda function: _ADAPTERS.update(dict.fromkeys(ops, function))


def restated(node: Node, b: OnnxBuilder, operands: list[Tensor | None]) -> tuple[Node, list[Tensor | None]]:
    """The node and its operands at the target's opset. It is the same node if nothing had to change."""
    old = onnx.opset(b.source)
    if not defs.has(node.op, old) and (known := b.source.native.schema(node)):
        old = known.since_version  # onnxruntime's optimiser writes it ahead of its opset.
    if not defs.has(node.op, old):
        raise Refusal(f"Opset {old} of ONNX has no op {node.op}.", "Correct the model.")
    if old == b.opset:
        return node, operands
    schema = operators.schema(node.op, b.opset)
    if operators.is_unchanged(node.op, old, b.opset):
        return node, operands
    given = dict(node.attrs)
    op = Restatement(node, b, old, list(operands), dict(given), node.outputs)
    if node.op in _ADAPTERS:
        _ADAPTERS[node.op](op)
    _move_operands(op, schema)
    _move_attributes(op, schema)
    while op.operands and op.operands[-1] is None:
        op.operands.pop()
    if any(map(b.is_used, op.outputs[schema.max_output :])):
        raise Refusal(f"It uses more results than {node.op} has at opset {b.opset}.")
    outputs = op.outputs[: schema.max_output]
    operators.check_types(node.op, b.opset, op.operands, [b.source.tensors.get(name) for name in outputs])
    is_same = given.keys() == op.attrs.keys() and all(op.attrs[name] is value for name, value in given.items())
    if is_same and outputs == node.outputs:
        return node, op.operands
    return replace(node, attrs=onnx.make_node("", node.op, [], [], op.attrs).attrs, outputs=outputs), op.operands


def _move_operands(op: Restatement, schema: defs.OpSchema) -> None:
    """Operands that the target's version lacks become attributes."""
    formals = defs.get_schema(op.node.op, op.old).inputs
    for index in range(schema.max_input, len(op.operands)):
        if op.operands[index] is not None:
            name = formals[index].name
            if name not in schema.attributes or not op.b.source.tensors[op.node.inputs[index]].is_constant:
                what = f"computed {name}" if name in schema.attributes else name
                later = (at for at in range(op.b.opset, op.old + 1) if operators.has_input(op.node.op, at, index))
                raise operators.too_old(f"{op.node.op} with {what}", op.b.opset, next(later))
            if (value := op.setting(name)) != []:
                op.attrs[name] = value
    del op.operands[schema.max_input :]


def _move_attributes(op: Restatement, schema: defs.OpSchema) -> None:
    """Attributes that the target's version lacks become operands, or go if they have their defaults."""
    kind, opset = op.node.op, op.b.opset
    before, after = operators.defaults(kind, op.old), operators.defaults(kind, opset)
    declared, inputs = schema.attributes, {formal.name for formal in schema.inputs}
    op.attrs = {name: value for name, value in before.items() if after.get(name, value) != value} | op.attrs
    for name in [name for name in op.attrs if name not in declared]:
        value = op.attrs.pop(name)
        if name in inputs:
            op.operands = operators.arrange(kind, opset, op.operands, {name: value})[0]
        elif value != before.get(name):
            later = (at for at in range(opset, op.old + 1) if name in defs.get_schema(kind, at).attributes)
            if first := next(later, None):
                raise operators.too_old(f"{kind} with {name}={value}", opset, first)
            raise Refusal(f"{kind} has no attribute {name} at opset {opset}.")
    op.operands = [
        x if x is None or isinstance(x, Tensor) else Tensor.of(x, operators.plain_type(kind, opset, op.operands, index))
        for index, x in enumerate(op.operands)
    ]


@_adapter("Softmax", "LogSoftmax", "Hardmax")
def _softmax(op: Restatement) -> None:
    """Before opset 13 they take their axis and all later ones together."""
    if op.rises_to(13) or op.falls_below(13):
        op.attrs["axis"] = axis = op.setting("axis")
        if axis != -1 and any(size != 1 for size in op.b.dims(op.operands[0])[axis % op.rank + 1 :]):
            raise Refusal(f"{op.node.op} on an inner axis means something else at opset {op.b.opset}.")


@_adapter("Clip")
def _clip(op: Restatement) -> None:
    if op.falls_below(11):
        op.attrs |= {name: op.setting(name) for name in ("min", "max") if op.setting(name) is not None}
        del op.operands[1:]


@_adapter("Pad")
def _pad(op: Restatement) -> None:
    op.needs(19, "mode=wrap", op.attrs.get("mode") == "wrap")
    if op.rises_to(11):
        op.attrs["constant_value"] = op.attrs.pop("value", 0.0)
    if op.falls_below(18) and op.operands[3:] and op.operands.pop():
        axes, pads = op.setting("axes"), np.zeros((2, op.rank), np.int64)
        pads[:, axes] = np.reshape(op.setting("pads"), (2, -1))
        op.operands[1] = pads.ravel()


@_adapter("TopK")
def _top_k(op: Restatement) -> None:
    if op.rises_to(10):
        op.attrs["K"] = [op.attrs.pop("k")]


@_adapter("Split")
def _split(op: Restatement) -> None:
    parts = len(op.outputs)
    if op.rises_to(18) and "split" not in op.attrs and not any(op.operands[1:]):
        op.attrs["num_outputs"] = parts
    if op.falls_below(18) and op.attrs.pop("num_outputs", None):
        size = op.b.dims(op.operands[0])[op.setting("axis")]
        part = (size + parts - 1) // parts
        op.needs(18, "num_outputs on a dynamic axis", not isinstance(size, int))
        op.attrs["split"] = [*[part] * (parts - 1), size - part * (parts - 1)]


@_adapter("Reshape")
def _reshape(op: Restatement) -> None:
    """A zero that is computed differs only for an empty result, which the old Reshape then fails to make."""
    if op.falls_below(14) and op.attrs.pop("allowzero", 0):
        op.needs(14, "allowzero", 0 in (op.b.output(op.node).shape or ()))
        if not op.b.output(op.node).is_fixed:
            op.b.note("Before opset 14, Reshape has no allowzero. The model may fail where a dynamic axis is empty.")


@_adapter("Resize")
def _resize(op: Restatement) -> None:
    mode, empty = op.attrs.get("coordinate_transformation_mode"), Tensor.of([], np.float32)
    op.needs(19, mode or "", mode == "half_pixel_symmetric")
    if op.rises_to(13) and mode == "tf_half_pixel_for_nn":
        raise Refusal(f"Resize has no {mode} from opset 13 on.", "Ask for opset 12 or 11.")
    if op.rises_to(11):
        if op.setting("mode") == "nearest" and min(op.setting("scales")) < 1:
            raise Refusal("Opset 10 does not say which neighbour a shrinking Resize takes.", "Export it again.")
        op.operands.insert(1, None)
        op.attrs = resize_attributes(op.setting("mode"))
    x, roi, scales, sizes = (*op.operands, None, None, None)[:4]
    roi, scales, sizes = (None if t is None or t.shape == (0,) else t for t in (roi, scales, sizes))
    if op.falls_below(18) and (axes := op.attrs.pop("axes", None)):
        roi, scales, sizes = _for_every_axis(op, [axis % op.rank for axis in axes], roi, scales, sizes)
    if sizes is None:
        op.attrs.pop("keep_aspect_ratio_policy", None)
    if op.setting("mode") == "nearest":
        op.attrs.pop("antialias", None)
    op.operands = [x, roi or empty, scales or empty, sizes] if op.b.opset < 13 else [x, roi, scales, sizes]


def _for_every_axis(op: Restatement, axes: list[int], roi: Any, scales: Any, sizes: Any) -> tuple[Any, Any, Any]:
    """Resize's operands for some axes, filled in for the others."""
    b, rank = op.b, op.rank
    order = np.array([rank + axes.index(axis) if axis in axes else axis for axis in range(rank)])

    def filled(others: Any, given: Tensor, places: np.ndarray) -> Tensor:
        return b.op("Gather", [b.op("Concat", [others, given], axis=0), places])

    if roi:
        places = np.r_[order + rank * (order >= rank), order + rank + len(axes) * (order >= rank)]
        roi = filled([0.0] * rank + [1.0] * rank, roi, places)
    return roi, scales and filled([1.0] * rank, scales, order), sizes and filled(b.dims(op.operands[0]), sizes, order)


@_adapter("GridSample")
def _grid_sample(op: Restatement) -> None:
    mode = op.setting("mode").removeprefix("bi")
    op.needs(20, "other than two spatial axes", op.rank != 4)
    op.attrs["mode"] = mode if op.b.opset >= 20 or mode == "nearest" else f"bi{mode}"


@_adapter("RoiAlign")
def _roi_align(op: Restatement) -> None:
    name = "coordinate_transformation_mode"
    if op.rises_to(16):
        op.attrs[name] = "output_half_pixel"
    elif op.falls_below(16):
        op.needs(16, "half_pixel", op.attrs.pop(name, None) != "output_half_pixel")


@_adapter("DFT")
def _dft(op: Restatement) -> None:
    if op.rises_to(20):
        op.attrs["axis"] = op.setting("axis")
    elif op.falls_below(20):
        op.attrs["axis"] = (-2 if (axis := op.setting("axis")) is None else axis) % op.rank
        del op.operands[2:]


@_adapter("GatherND", "ScatterND", "ScatterElements")
def _scatter(op: Restatement) -> None:
    op.needs(29, "a mean", op.attrs.get("reduction") == "mean")
    op.needs(18, "a maximum or a minimum", op.attrs.get("reduction") in ("max", "min"))
    if op.falls_below(29) and op.node.op.endswith("ND") and op.operands[1].dtype == np.int32:
        op.operands[1] = op.b.op("Cast", [op.operands[1]], to=np.int64)


@_adapter("Gemm")
def _gemm(op: Restatement) -> None:
    op.needs(29, "an operand that is no matrix", op.falls_below(29) and op.rank != 2)


@_adapter("MeanVarianceNormalization")
def _mean_variance_normalization(op: Restatement) -> None:
    """ONNX's checker fails on it unless its axes are set."""
    op.needs(29, "an epsilon")
    op.attrs["axes"] = op.setting("axes")


@_adapter("Mod")
def _mod(op: Restatement) -> None:
    op.needs(28, "fmod=0 on floats", not op.setting("fmod") and op.operands[0].dtype.kind not in "iu")


@_adapter("BitShift")
def _bit_shift(op: Restatement) -> None:
    """Only opset 28 says what a shift by the type's whole width gives."""
    if op.falls_below(28):
        amount = op.operands[1]
        op.needs(28, "any amount", not amount.is_constant or amount.read().max(initial=0) >= 8 * amount.dtype.itemsize)


@_adapter("GroupNormalization")
def _group_normalization(op: Restatement) -> None:
    if op.rises_to(21):
        raise Refusal("From opset 21 on, GroupNormalization has a scale for each channel, not for each group.")


@_adapter("BatchNormalization")
def _batch_normalization(op: Restatement) -> None:
    if (op.rises_to(14) or op.falls_below(14)) and len(op.node.writes) > 1:
        raise Refusal("In training, its results differ between the opsets.", "Export the model for inference.")
    op.outputs = op.outputs if op.attrs.get("training_mode") else op.node.writes


@_adapter("Dropout")
def _dropout(op: Restatement) -> None:
    if not any(map(op.b.is_used, op.outputs[1:])):
        op.outputs = op.outputs[:1]
    elif op.rises_to(10) or op.rises_to(12) or op.falls_below(12):
        raise Refusal("Its mask differs between the opsets.")
    if op.falls_below(12) and not op.setting("training_mode"):
        op.attrs.pop("seed", None)
        del op.operands[1:]


@_adapter("Scan")
def _scan(op: Restatement) -> None:
    if op.rises_to(9):
        raise Refusal("The Scan of opset 8 has a batch axis, which later ones lack.", "Export the model again.")


@_adapter("OptionalHasElement")
def _optional_has_element(op: Restatement) -> None:
    op.needs(18, "no operand", not any(op.operands))


@_adapter("Cast", "CastLike")
def _cast(op: Restatement) -> None:
    """These attributes matter only to 8-bit floats."""
    if not str(op.b.output(op.node).dtype).startswith("float8"):
        op.attrs = {name: value for name, value in op.attrs.items() if name not in ("saturate", "round_mode")}


@_adapter("QuantizeLinear", "DequantizeLinear")
def _quantization(op: Restatement) -> None:
    scale = op.operands[1]
    is_scalar = scale.is_fixed and scale.size == 1
    op.needs(13, "a scale for each channel", not is_scalar)
    if op.falls_below(13):
        op.attrs.pop("axis", None)
        op.operands[1:] = [x and op.b.reshape(x, []) for x in op.operands[1:]]
    if op.node.op == "QuantizeLinear" and (dtype := op.b.output(op.node).dtype) is not None and dtype.kind in "iu":
        op.attrs.pop("saturate", None)
        if op.falls_below(21) and scale.is_fixed and op.attrs.pop("output_dtype", 0) and not any(op.operands[2:]):
            op.operands[2:] = [Tensor.of(np.zeros(op.operands[1].dims), dtype)]


@_adapter("MaxPool", "AveragePool", "LpPool")
def _pool(op: Restatement) -> None:
    """Before opset 22, ONNX's checker counts a last window that starts in the padding, and runtimes do not."""
    if set(op.attrs.get("dilations", ())) == {1}:
        del op.attrs["dilations"]
    if op.falls_below(22) and op.attrs.get("ceil_mode"):
        view = operators.settings(op.node, op.old, op.operands)
        sizes = (op.operands[0].shape or ())[2:]
        for axis, size in enumerate(sizes):
            reach = (view["kernel_shape"][axis] - 1) * view["dilations"][axis] + 1
            before, after, stride = view["pads"][axis], view["pads"][axis + len(sizes)], view["strides"][axis]
            is_late = isinstance(size, int) and -(-(size + before + after - reach) // stride) * stride >= size + before
            op.needs(22, "a last window that starts in the padding", is_late)


@_adapter("Range")
def _range(op: Restatement) -> None:
    if op.falls_below(27):  # It matters only to types that older opsets lack.
        op.attrs.pop("stash_type", None)
