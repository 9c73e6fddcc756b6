"""The text in a field of the form, to choices for a grid and back."""

import ast
import re
from dataclasses import replace
from typing import Any

from inspector.base.errors import InputError
from inspector.base.text import shape_text
from inspector.oplab.operands import OperandSpec, tensor
from inspector.schemas import Attribute, Port

_SHAPE = re.compile(r"\d+(\s*[x×]\s*\d+)*")
_NUMBERS = re.compile(r"-?\d+(\s*,\s*-?\d+)*")
_NOT_FINITE = {"inf": "1e999", "nan": "'nan'"}


def choices_in(text: str) -> list[str]:
    """Choices are separated by `|`. An empty one leaves the keyword out."""
    return [choice.strip() for choice in text.split("|")]


def operand_text(value: Any, port: Port) -> str:
    if port.repeatable and isinstance(value, list):
        return "; ".join(operand_text(item, replace(port, repeatable=False)) for item in value)
    operand = value if isinstance(value, OperandSpec) else tensor(value)
    if operand.values is None:
        return shape_text(operand.shape).replace("×", "x") * (operand.shape is not None)
    # A bare whole number would read back as the shape of a vector.
    return "= " * (not operand.shape) + str(operand.values.tolist())


def operand_of(name: str, text: str, port: Port, like: Any = None) -> Any:
    """A shape (`1x3x8x8`, `scalar`) or values (`[1, 2]`, `= 6`). It keeps the type and range of the operand `like`."""
    if port.repeatable:
        return [operand_of(name, item.strip(), replace(port, repeatable=False)) for item in text.split(";")]
    model = like if like is None or isinstance(like, OperandSpec) else tensor(like)
    if model and model.values is not None and _holds_sizes(port) and _NUMBERS.fullmatch(text):
        text = f"= {text}" if model.shape == () and "," not in text else f"[{text}]"
    elif _holds_sizes(port) and "," in text and _NUMBERS.fullmatch(text):
        text = f"[{text}]"
    if text == "scalar" or _SHAPE.fullmatch(text):
        value: Any = tuple(int(size) for size in re.findall(r"\d+", text))
    else:
        value = _literal(name, text.removeprefix("="), "a shape such as 1x3x8x8, or values such as [1, 2] or = 6")
    if isinstance(value, tuple) and not all(isinstance(size, int) and size >= 0 for size in value):
        value = list(value)  # As a tuple it would be a shape, which these numbers cannot be.
    if model is None or model.dtype is model.range is None:
        return value
    return tensor(value, model.dtype, range=model.range)


def _holds_sizes(port: Port) -> bool:
    """Whether it takes only integers, as sizes, axes and counts are. Bare numbers are then its values."""
    return bool(port.dtypes) and set(port.dtypes) <= {"int32", "int64"}


def is_bare_size(text: str, port: Port) -> bool:
    """Whether a whole number is read as the length of a vector, though it may have been meant as a value."""
    return text.isdigit() and not _holds_sizes(port)


def setting_text(value: Any) -> str:
    if hasattr(value, "SerializeToString"):
        return f"the graph {value.name}"
    value = value.tolist() if hasattr(value, "tolist") else value
    return ", ".join(map(str, value)) if isinstance(value, list | tuple) else str(value)


def setting_of(text: str, attribute: Attribute) -> Any:
    if attribute.kind in ("string", "enum"):
        return [item.strip() for item in text.strip("[]").split(",")] if attribute.is_list else text
    value = _literal(attribute.name, text, attribute.type)
    if attribute.kind == "tensor":
        values = tensor(list(value) if isinstance(value, tuple) else value).values
        return values.astype("float32") if values.dtype.kind == "f" else values
    return [value] if attribute.is_list and not isinstance(value, list | tuple) else value


def _literal(name: str, text: str, wanted: str) -> Any:
    spelled = re.sub(r"\b(inf|nan)\b", lambda word: _NOT_FINITE[word[0]], text.strip())
    try:
        return _with_nans(ast.literal_eval(spelled))
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError) as error:
        raise InputError(f"{name} takes {wanted}, not {text!r}.") from error


def _with_nans(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(map(_with_nans, value))
    return float("nan") if value == "nan" else value
