"""What an ONNX operator takes and gives at one opset, as its schema says."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.defs import OpSchema

from inspector.base.text import suggestion
from inspector.conversion.registry import Refusal
from inspector.graph import Held, Shape, Tensor

NEWEST_OPSET: int = onnx.defs.onnx_opset_version()

_LARGEST_SETTING = 64
"""A constant of more elements than this is data, and not a shape or a list of axes that inference needs to see."""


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
            attributes[name] = value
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


def typed(op: str, opset: int, attributes: Mapping[str, Any]) -> dict[str, Any]:
    """The attributes in the types that the schema wants, so that `alpha=1` and `to=np.int64` work."""
    declared, kinds = schema(op, opset).attributes, OpSchema.AttrType
    found: dict[str, Any] = {}
    for name, value in attributes.items():
        match declared[name].type:
            case kinds.INT if isinstance(value, type | np.dtype):
                found[name] = helper.np_dtype_to_tensor_dtype(np.dtype(value))
            case kinds.INT:
                found[name] = int(value)
            case kinds.FLOAT:
                found[name] = float(value)
            case kinds.INTS:
                found[name] = [int(item) for item in value]
            case kinds.FLOATS:
                found[name] = [float(item) for item in value]
            case _:
                found[name] = value
    return found


def results(
    op: str, opset: int, operands: Sequence[Tensor | None], attributes: Mapping[str, Any], count: int
) -> list[tuple[np.dtype | None, Shape | None]]:
    """The type and shape of each result, as far as ONNX can infer them. Raises if the node is not valid."""
    given = {f"in{index}": operand for index, operand in enumerate(operands) if operand is not None}
    node = helper.make_node(
        op,
        ["" if operand is None else f"in{index}" for index, operand in enumerate(operands)],
        [f"out{index}" for index in range(count)],
        **{name: numpy_helper.from_array(v) if isinstance(v, np.ndarray) else v for name, v in attributes.items()},
    )
    types = {name: type_proto(operand) for name, operand in given.items()}
    settings = {
        name: numpy_helper.from_array(operand.read())
        for name, operand in given.items()
        if isinstance(operand.data, Held) and operand.size <= _LARGEST_SETTING
    }
    inferred = onnx.shape_inference.infer_node_outputs(
        schema(op, opset), node, types, settings, opset_imports=[helper.make_opsetid("", opset)]
    )
    return [_described(inferred.get(name, onnx.TypeProto()).tensor_type) for name in node.output]


def type_proto(tensor: Tensor) -> onnx.TypeProto:
    """A tensor of unknown type came from a Caffe layer, and every blob is float32."""
    return helper.make_tensor_type_proto(
        helper.np_dtype_to_tensor_dtype(np.dtype(np.float32) if tensor.dtype is None else tensor.dtype), tensor.shape
    )


def _described(kind: onnx.TypeProto.Tensor) -> tuple[np.dtype | None, Shape | None]:
    dtype = np.dtype(helper.tensor_dtype_to_np_dtype(kind.elem_type)) if kind.elem_type else None
    if not kind.HasField("shape"):
        return dtype, None
    return dtype, tuple(
        axis.dim_value if axis.HasField("dim_value") else axis.dim_param or None for axis in kind.shape.dim
    )
