"""What an ONNX operator takes and gives at one opset, as its schema says."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.defs import OpSchema

from inspector.base.text import suggestion
from inspector.conversion.registry import Refusal
from inspector.formats.onnx.attrs import value_of
from inspector.formats.onnx.body import attributes_of
from inspector.formats.onnx.folding import small_value
from inspector.formats.onnx.model import Model
from inspector.formats.onnx.op_inference import OpInference
from inspector.formats.onnx.storage import Storage
from inspector.formats.onnx.values import Container, code_of, variable
from inspector.graph import Node, Tensor

NEWEST_OPSET: int = onnx.defs.onnx_opset_version()


@cache
def schema(op: str, opset: int) -> OpSchema:
    if not onnx.defs.has(op):
        known = {other.name for other in onnx.defs.get_all_schemas() if not other.domain}
        raise ValueError(f"ONNX has no operator {op!r}.{suggestion(op, known)}")
    if not onnx.defs.has(op, opset):
        first = next(later for later in range(opset, NEWEST_OPSET + 1) if onnx.defs.has(op, later))
        raise too_old(op, opset, first)
    found = onnx.defs.get_schema(op, opset)
    if found.deprecated:
        raise Refusal(f"It needs {op}, which opset {opset} has withdrawn.")
    return found


@cache
def _names(op: str, opset: int) -> tuple[list[str], set[str]]:
    found = schema(op, opset)
    return [formal.name for formal in found.inputs], set(found.attributes)


def too_old(what: str, opset: int, first: int) -> Refusal:
    return Refusal(f"It needs {what}, which opset {opset} does not have.", f"Ask for opset {first} or later.")


def arrange(
    op: str, opset: int, inputs: Sequence[Any], keywords: Mapping[str, Any]
) -> tuple[list[Any], dict[str, Any]]:
    """Sort keywords into operands and attributes. Opsets differ in which is which: `axes`, `split`, `min`, `pads`."""
    formal, attribute_names = _names(op, opset)
    operands, attributes = list(inputs), {}
    for name, value in keywords.items():
        if value is None:
            continue
        if name in attribute_names:
            attributes[name] = _attribute(value)
        elif name in formal:
            index = formal.index(name)
            operands += [None] * (index + 1 - len(operands))
            if operands[index] is not None:
                raise TypeError(f"{op} was given its input {name!r} twice.")
            operands[index] = value
        else:
            for later in range(opset + 1, NEWEST_OPSET + 1):
                if any(name in names for names in _names(op, later)):
                    raise too_old(f"{op} with {name}", opset, later)
            raise TypeError(f"{op} has no attribute or input {name!r}.{suggestion(name, [*attribute_names, *formal])}")
    return operands, attributes


@cache
def is_unchanged(op: str, one: int, other: int) -> bool:
    """Whether two opsets have the same version of the op."""
    versions = {onnx.defs.has(op, at) and onnx.defs.get_schema(op, at).since_version for at in (one, other)}
    return len(versions) == 1 and all(versions)


def has_input(op: str, opset: int, index: int) -> bool:
    return index < onnx.defs.get_schema(op, opset).max_input


@cache
def defaults(op: str, opset: int) -> dict[str, Any]:
    declared = onnx.defs.get_schema(op, opset).attributes.items()
    return {name: value_of(one.default_value, Storage()) for name, one in declared if one.default_value.type}


def settings(node: Node, opset: int, operands: Sequence[Tensor | None]) -> dict[str, Any]:
    """What a Limit sees of a node: its attributes with their defaults, its small constant operands, and its type."""
    first = operands[0] if operands else None
    found: dict[str, Any] = {"dtype": first and first.dtype is not None and first.dtype.name}
    if node.domain:
        return found | dict(node.attrs)
    if "kernel_shape" in _names(node.op, opset)[1]:
        weight = operands[3 if node.op == "QLinearConv" else 1] if "Conv" in node.op else None
        kernel = node.attrs.get("kernel_shape") or list((weight and weight.shape) or ())[2:]
        ones = [1] * len(kernel)
        found |= {"kernel_shape": kernel, "strides": ones, "dilations": ones, "pads": [0, 0] * len(kernel)}
    for name, operand in zip(_names(node.op, opset)[0], operands, strict=False):
        if operand and len(operand.shape or ()) <= 1 and (values := small_value(operand)) is not None:
            found[name] = values.tolist()
    return found | defaults(node.op, opset) | dict(node.attrs)


@cache
def _allowed_types(op: str, opset: int, is_input: bool) -> list[tuple[str, set[str], bool]]:
    found = schema(op, opset)
    return [(one.type_str, one.types, one.is_homogeneous) for one in (found.inputs if is_input else found.outputs)]


def wrong_type(op: str, opset: int, operands: Sequence[Any], results: Sequence[Tensor | None] = ()) -> str | None:
    """The type, if any, that the op does not take or give at this opset."""
    bound: dict[str, str] = {}
    for tensors, formals in ((operands, _allowed_types(op, opset, True)), (results, _allowed_types(op, opset, False))):
        for index, tensor in enumerate(tensors if formals else ()):
            letter, allowed, is_homogeneous = formals[min(index, len(formals) - 1)]
            if isinstance(tensor, Container):
                kind = onnx.TypeProto.FromString(tensor.type).WhichOneof("value") or ""
                if not any(name.startswith(kind[:3]) for name in allowed):
                    return f"{kind.removesuffix('_type')} values"
            elif isinstance(tensor, Tensor) and tensor.dtype is not None:
                name = f"tensor({onnx.TensorProto.DataType.Name(code_of(tensor.dtype)).lower()})"
                if name not in allowed:
                    return tensor.dtype.name
                if is_homogeneous and bound.setdefault(letter, name) != name:
                    return "mixed types"
    return None


def check_types(op: str, opset: int, operands: Sequence[Any], results: Sequence[Tensor | None] = ()) -> None:
    """Refuse types that only a later opset allows."""
    if kind := wrong_type(op, opset, operands, results):
        for later in range(opset + 1, NEWEST_OPSET + 1):
            if not wrong_type(op, later, operands, results):
                raise too_old(f"{op} on {kind}", opset, later)


def _attribute(value: Any) -> Any:
    """Lets a NumPy type stand for ONNX's code of it, as in `to=np.int64`."""
    return helper.np_dtype_to_tensor_dtype(np.dtype(value)) if isinstance(value, type | np.dtype) else value


@cache
def parameter(op: str, opset: int, index: int) -> tuple[str, str]:
    """The name and the type, such as "T" or "tensor(float)", of an operand. The last input may repeat."""
    inputs = schema(op, opset).inputs
    if not inputs:
        raise TypeError(f"{op} takes no inputs.")
    formal = inputs[min(index, len(inputs) - 1)]
    return formal.name, formal.type_str


def plain_type(op: str, opset: int, operands: Sequence[Any], index: int) -> np.dtype:
    """The element type for plain numbers: that of an operand which must share it, or else int64, float32 or bool."""
    kind = parameter(op, opset, index)[1]
    for other, operand in enumerate(operands):
        if isinstance(operand, Tensor) and operand.dtype is not None and parameter(op, opset, other)[1] == kind:
            return operand.dtype
    given = np.asarray(operands[index]).dtype
    if kind == "tensor(int64)":
        return np.dtype(np.int64)
    return np.dtype(np.float32) if kind == "tensor(float)" or given.kind == "f" else given


class Inference:
    """Checks nodes against their schemas, and infers the types and shapes of their results."""

    def __init__(self, opset: int) -> None:
        self._model = Model({"": opset})
        self._infer = OpInference(self._model)

    def results(self, node: Node, operands: Sequence[Tensor | None]) -> list[Tensor]:
        inferred = self._infer(node, attributes_of(node, self._model.storage), operands)
        if inferred.problems:
            raise ValueError(f"its {node.op} is not valid. {inferred.problems[0]}")
        found = inferred.results or [Tensor("")] * len(node.outputs)
        return [variable(tensor, name) for name, tensor in zip(node.outputs, found, strict=True)]
