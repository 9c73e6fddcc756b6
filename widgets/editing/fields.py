"""Values as the text of a field, and back."""

import ast
from collections.abc import Mapping
from typing import Any

import numpy as np

from inspector.base.errors import InputError
from inspector.edits.history import ArrayFile
from inspector.schemas import Attribute, Setting

MOST_VALUES = 16
"""A constant with more than these is given as a file."""

_WORDS = {"true": True, "false": False, "inf": float("inf"), "-inf": -float("inf"), "nan": float("nan")}


def field_text(value: Any) -> str | None:
    """None for a value that cannot be typed, such as a subgraph."""
    if isinstance(value, np.ndarray):
        if value.size > MOST_VALUES:
            return None
        return repr(_plain(value.tolist())) if value.ndim > 1 else field_text(value.tolist())
    if isinstance(value, list | tuple):
        items = [field_text(item) for item in value]
        return None if None in items else ", ".join(map(str, items))
    return str(_plain(value)) if isinstance(value, str | int | float | Mapping) else "" if value is None else None


def _plain(value: Any) -> Any:
    """Floats as short as a float32 allows."""
    if isinstance(value, list):
        return [_plain(item) for item in value]
    with np.errstate(over="ignore"):
        return float(str(np.float32(value))) if isinstance(value, float) and np.float32(value) == value else value


def attribute_value(text: str, setting: Setting) -> Any:
    """An empty field stands for "not set". A value of the wrong type is left for the edit to refuse."""
    if not (text := text.strip()):
        return None
    kind = setting.type
    if kind in ("string", "enum"):
        return text
    if kind == "tensor" and isinstance(setting.value, np.ndarray):
        return np.array(weight_value(text, setting.value.shape), setting.value.dtype)
    value = _parsed(text)
    is_shape = isinstance(value, Mapping) and kind == "list of int"
    return [value] if kind.startswith("list") and not (isinstance(value, list) or is_shape) else value


def block_value(block: Mapping[str, Any], key: str, text: str) -> dict[str, Any]:
    """The block with one field changed, or left out."""
    old = block[key]
    value = attribute_value(text, Setting(key, Attribute.like(key, old).type, old, True))
    return {name: item for name, item in {**block, key: value}.items() if item is not None}


def weight_value(text: str, shape: tuple[Any, ...] | None) -> Any:
    """The numbers that were typed, or else a file."""
    if not (text := text.strip()):
        raise InputError("Type the values, or the path of an .npy file.")
    value = _parsed(text)
    if text.lower().endswith(".npy") or isinstance(value, str):
        return ArrayFile(text)
    return [value] if shape and len(shape) == 1 and not isinstance(value, list) else value


def _parsed(text: str) -> Any:
    try:
        value = ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        words = text.replace(",", " ").split()
        return [_parsed(word) for word in words] if len(words) > 1 else _WORDS.get(text.lower(), text)
    return list(value) if isinstance(value, tuple) else value
