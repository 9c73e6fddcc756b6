"""Each input's type, range and `constant` flag, from its OperandSpec, the case's options and the schema."""

from collections.abc import Sequence

import numpy as np

from inspector.base.errors import InputError
from inspector.base.text import suggestion
from inspector.graph import FORMATS
from inspector.oplab.call import Argument, Call
from inspector.oplab.operands import Invalid, OperandSpec, check_range, dtype_of, tensor
from inspector.schemas import Port, Schema

FLOAT = np.dtype(np.float32)

_PREFERRED = ("float32", "int64", "bool", "uint8", "int32")
_POSITIVE = ("var", "input_var", "variance", "factor")
"""Operands that must be positive."""


def described(op: str, name: str, value: object) -> OperandSpec:
    """What the user gave for an operand, as an OperandSpec."""
    try:
        operand = value if isinstance(value, OperandSpec) else tensor(value)
    except InputError as error:
        raise InputError(f"{op}: the input {name!r}: {error}.") from error
    return operand.filled(range=(0.5, 2)) if name in _POSITIVE else operand


def operands_of(call: Call) -> list[OperandSpec | None]:
    """One for each of the call's inputs, with every field set but the range; None for an input that is left out."""
    schema, options = call.schema, call.options
    check_range(options.get("range"))
    given = [None if arg.value is None else described(schema.op, arg.name, arg.value) for arg in call.inputs]
    constants, main = _constant_names(call), main_type_variable(schema)
    types = {arg.port.type_variable: o.dtype for arg, o in zip(call.inputs, given, strict=True) if o and o.dtype}
    if "dtype" in options:
        types[main] = dtype_of(options["dtype"])
    elif not main:
        types.pop(main, None)  # Nothing ties the types of a declared op's inputs together.
    operands: list[OperandSpec | None] = []
    for index, (arg, operand) in enumerate(zip(call.inputs, given, strict=True)):
        if operand:
            if operand.shape is None:
                raise InputError(f"{schema.op}: the input {arg.name!r} needs a shape or values.")
            is_named = not constants.isdisjoint((arg.name, arg.port.name))
            operand = operand.filled(
                dtype=types.get(arg.port.type_variable) or _usual_type(arg.port),
                range=options.get("range") if arg.port.type_variable == main else None,
                constant=is_named or (operand.values is not None and values_are_constant(schema, index)),
            )
            _check_type(schema, arg, operand)
        operands.append(operand)
    return operands


def values_are_constant(schema: Schema, index: int) -> bool:
    """Whether an input that is given by its values is a constant by default. The first input never is."""
    return schema.format == "onnx" and index > 0


def _constant_names(call: Call) -> set[str]:
    given: str | Sequence[str] = call.options.get("constant", ())
    if not isinstance(given, str | list | tuple) or not all(isinstance(name, str) for name in given):
        raise InputError(f"{call.schema.op}: 'constant' takes the names of inputs, not {given!r:.60}.")
    names = set(given.split() if isinstance(given, str) else given)
    known = [*(port.name for port in call.schema.inputs), *(arg.name for arg in call.inputs)]
    if unknown := names.difference(known):
        name = min(unknown)
        raise InputError(f"{call.schema.op} has no input {name!r} to make constant.{suggestion(name, known)}")
    return names


def main_type_variable(schema: Schema) -> str:
    """The type variable that `dtype` and `range` apply to: the first output's, as in Where, or the first input's."""
    variables = [port.type_variable for port in schema.inputs]
    if schema.outputs and schema.outputs[0].type_variable in variables:
        return schema.outputs[0].type_variable
    return variables[0] if variables else ""


def _usual_type(port: Port) -> np.dtype:
    return np.dtype(next((name for name in (*_PREFERRED, *port.dtypes) if name in port.dtypes), FLOAT))


def _check_type(schema: Schema, arg: Argument, operand: OperandSpec) -> None:
    if operand.dtype is not None and operand.dtype.kind in "Oc":
        raise Invalid(f"The input {arg.name!r} takes strings or complex numbers, which the lab does not make.")
    allowed = ("float32",) if FORMATS[schema.format].only_float32 else arg.port.dtypes
    if allowed and operand.dtype is not None and operand.dtype.name not in allowed:
        raise Invalid(f"The input {arg.name!r} takes {', '.join(allowed)}, not {operand.dtype}.")
