"""Choices as short text for ids and tables, and as Python for a user to paste."""

import zlib
from typing import Any

import numpy as np

from inspector.oplab.operands import OperandSpec

_LONGEST = 40


def label(value: Any, *, is_shape: bool = False) -> str:
    """One choice in a few characters. A long one is truncated, and ends in a checksum that keeps it unique."""
    text = _text(value, is_shape)
    return text if len(text) <= _LONGEST else f"{text[: _LONGEST - 9]}..#{zlib.crc32(text.encode()) % 16**6:06x}"


def _text(value: Any, is_shape: bool) -> str:
    if isinstance(value, OperandSpec):
        parts = [
            _text(value.shape if value.values is None else value.values.tolist(), True) * (value.shape is not None),
            "" if value.dtype is None else value.dtype.name,
            "" if value.range is None else _text(value.range, False),
            {None: "", True: "const", False: "fed"}[value.constant],
        ]
        return ":".join(filter(None, parts))
    if isinstance(value, tuple) and is_shape:
        return "x".join(map(str, value)) or "scalar"
    if type(value) is int and is_shape:  # The bare number is the shape of a vector.
        return f"scalar({value})"
    if isinstance(value, np.ndarray | np.generic):
        return _text(value.tolist(), False) + f":{value.dtype}" * (value.dtype != np.float32)
    if isinstance(value, tuple | list | range):
        holds_shapes = is_shape and any(isinstance(item, tuple) for item in value)
        items = ",".join(_text(item, holds_shapes) for item in value)
        return f"({items})" if isinstance(value, tuple) else f"[{items}]"
    if isinstance(value, dict):
        return "{" + ",".join(f"{name}:{_text(item, False)}" for name, item in value.items()) + "}"
    if isinstance(value, type | np.dtype):
        return np.dtype(value).name
    if hasattr(value, "SerializeToString"):  # The body of an If, a Loop or a Scan.
        return f"{value.name}#{zlib.crc32(value.SerializeToString()) % 16**6:06x}"
    return "none" if value is None or value == "" else str(value)


def code(value: Any) -> str:
    """A Python expression for one choice, given `import numpy as np` and `from inspector import oplab`."""
    if isinstance(value, OperandSpec):
        arguments = [code(value.shape if value.values is None else value.values.tolist())]
        arguments += [repr(value.dtype.name)] if value.dtype is not None else []
        settings = {"range": value.range, "constant": value.constant}
        arguments += [f"{name}={code(setting)}" for name, setting in settings.items() if setting is not None]
        return f"oplab.tensor({', '.join(arguments)})"
    if isinstance(value, np.ndarray | np.generic):
        return f"np.array({code(value.tolist())}, {value.dtype.name!r})"
    if isinstance(value, list):
        return f"[{', '.join(map(code, value))}]"
    if isinstance(value, float) and not np.isfinite(value):
        return f"{'-' * (value < 0)}np.{abs(value)}"
    if isinstance(value, float) and abs(value) < 3e38 and float(np.float32(value)) == value:
        return str(np.float32(value))
    return repr(np.dtype(value).name if isinstance(value, type | np.dtype) else value)
