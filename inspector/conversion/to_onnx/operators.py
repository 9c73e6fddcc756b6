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
from inspector.formats.onnx.body import attributes_of
from inspector.formats.onnx.model import Model
from inspector.formats.onnx.op_inference import OpInference
from inspector.graph import Node, Tensor

NEWEST_OPSET: int = onnx.defs.onnx_opset_version()


@cache
def schema(op: str, opset: int) -> OpSchema:
    if not onnx.defs.has(op):
        known = {other.name for other in onnx.defs.get_all_schemas() if not other.domain}
        raise ValueError(f"ONNX has no operator {op!r}.{suggestion(op, known)}")
    if not onnx.defs.has(op, opset):
        first = next(later for later in range(opset, NEWEST_OPSET + 1) if onnx.defs.has(op, later))
        raise _too_old(op, opset, first)
    return onnx.defs.get_schema(op, opset)


@cache
def _names(op: str, opset: int) -> tuple[list[str], set[str]]:
    found = schema(op, opset)
    return [formal.name for formal in found.inputs], set(found.attributes)


def _too_old(what: str, opset: int, first: int) -> Refusal:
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
                    raise _too_old(f"{op} with {name}", opset, later)
            raise TypeError(f"{op} has no attribute or input {name!r}.{suggestion(name, [*attribute_names, *formal])}")
    return operands, attributes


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
    """Checks nodes against their schemas, and works out the types and shapes of their results."""

    def __init__(self, opset: int) -> None:
        self._model = Model({"": opset})
        self._infer = OpInference(self._model)

    def results(self, node: Node, operands: Sequence[Tensor | None]) -> list[Tensor]:
        inferred = self._infer(node, attributes_of(node, self._model.storage), operands)
        if inferred.problems:
            raise ValueError(f"its {node.op} is not valid. {inferred.problems[0]}")
        found = inferred.results or [Tensor("")] * len(node.outputs)
        return [Tensor(name, tensor.dtype, tensor.shape) for name, tensor in zip(node.outputs, found, strict=True)]
