"""Every Caffe blob is float32. What that can stand in for, and what it cannot."""

from collections.abc import Iterable

import numpy as np

from inspector.base.errors import InputError
from inspector.conversion.registry import Refusal
from inspector.graph import Graph, Node, Tensor

FLOAT = np.dtype(np.float32)

FLOAT_MAX = float(np.finfo(FLOAT).max)

MAX_INTEGER = 2**24
"""float32 holds every whole number up to this one."""

READ_AT_ONCE = 2**16
"""A larger constant is read only when it is written, so that status reads no weights."""

ONLY_MOVE = frozenset(
    {"Cast", "CastLike", "Concat", "Expand", "Flatten", "Gather", "Identity", "Reshape", "Slice", "Split", "Squeeze"}
    | {"Tile", "Transpose", "Unsqueeze"}
)
"""Ops that compute nothing."""


def is_integer(dtype: np.dtype | None) -> bool:
    return dtype is not None and "int" in dtype.name


def as_float(constant: Tensor) -> Tensor:
    """The constant in float32. Integers must keep their values, and floats their order of magnitude."""
    if constant.dtype == FLOAT:
        return constant

    def convert(values: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            floats = values.astype(FLOAT)
            is_whole = values.dtype.kind in "iu"
            lost = floats.astype(values.dtype) != values if is_whole else np.isinf(floats) & np.isfinite(values)
        if lost.any():
            raise InputError(f"A constant holds {values[lost].flat[0]}, which Caffe's float32 cannot hold.")
        return floats

    converted = constant.derive(convert, dtype=FLOAT)
    if constant.size > READ_AT_ONCE or constant.dtype is None or constant.dtype.itemsize < FLOAT.itemsize:
        return converted
    try:
        return Tensor.of(converted.read())
    except InputError as error:
        raise Refusal(str(error), f"Keep integers within {MAX_INTEGER:,}, and floats within 3.4e38.") from error


def check_types(node: Node, tensors: Iterable[Tensor], *, wants_doubles: bool) -> None:
    """Refuse an op on values that float32 cannot stand in for. `wants_doubles` is whether the model gives float64."""
    for tensor in tensors:
        if tensor.dtype is not None and tensor.dtype.kind in "OSUTc":
            kind = "complex numbers" if tensor.dtype.kind == "c" else "strings"
            raise Refusal(f"{tensor.name!r} holds {kind}, and Caffe has only float32.", "Cut the model before it.")
        if wants_doubles and tensor.dtype == np.float64 and node.op not in ONLY_MOVE:
            raise Refusal(
                f"It computes with {tensor.name!r} in float64 for a float64 result, and Caffe has only float32.",
                "Export the model in float32.",
            )


def notes_on_types(graph: Graph) -> list[str]:
    types = {tensor.dtype for tensor in graph.tensors.values() if not tensor.is_constant}
    others = sorted(str(dtype) for dtype in types if dtype is not None and dtype != FLOAT)
    if not others:
        return []
    exactness = f" Whole numbers are exact up to {MAX_INTEGER:,}." if any(map(is_integer, types)) else ""
    return [f"Caffe has only float32, which stands in for the model's {' and '.join(others)}.{exactness}"]
