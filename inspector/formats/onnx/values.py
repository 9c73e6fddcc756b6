"""ONNX's value types as Tensors, and back."""

import math
from dataclasses import dataclass, replace
from functools import cache, lru_cache

import numpy as np
from onnx import TensorProto, TensorShapeProto, TypeProto, helper

from inspector.base import limits
from inspector.base.errors import InputError
from inspector.base.text import shape_text
from inspector.graph import Dim, Shape, Tensor

_NO_NAMES = frozenset({"", "?", "*", "-1", "none", "null", "unk", "unknown", "dynamic"})


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Container(Tensor):
    """A sequence, map, optional or sparse value. It has no dtype and no shape of its own."""

    type: bytes = b""
    """Its TypeProto."""
    items: tuple[Tensor, ...] | None = None
    """The members of a sequence, where their number is known."""


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Sizes(Tensor):
    """A few integers that are partly known, such as the Shape of a tensor with a dynamic axis."""

    sizes: tuple[Dim, ...] = ()


@cache
def dtype_of(code: int) -> np.dtype | None:
    return helper.tensor_dtype_to_np_dtype(code) if code in helper.get_all_tensor_dtypes() else None


@cache
def code_of(dtype: np.dtype) -> int:
    return TensorProto.STRING if dtype.kind in "OSU" else helper.np_dtype_to_tensor_dtype(dtype)


def is_foreign(dtype: np.dtype | None) -> bool:
    """Whether the type is one that ml_dtypes adds to NumPy: bfloat16, or a smaller one."""
    return dtype is not None and dtype.type.__module__ != "numpy"


def is_packed(dtype: np.dtype) -> bool:
    """Whether files hold this type differently from NumPy: strings, and numbers of less than a byte."""
    return bits_of(dtype) != 8 * dtype.itemsize


@cache
def bits_of(dtype: np.dtype) -> int:
    """The bits that one element takes in a file; 0 for strings."""
    if dtype.kind in "OSU":
        return 0
    narrow = {"int2": 2, "uint2": 2, "int4": 4, "uint4": 4, "float4": 4, "float6": 6}
    return narrow.get(dtype.name.partition("_")[0], 8 * dtype.itemsize)


def from_type(name: str, proto: TypeProto) -> Tensor:
    kind = proto.WhichOneof("value")
    if kind != "tensor_type":
        return Container(name, type=proto.SerializeToString()) if kind else Tensor(name)
    inner = proto.tensor_type
    shape = tuple(dim_of(dim) for dim in inner.shape.dim) if inner.HasField("shape") else None
    return Tensor(name, dtype_of(inner.elem_type), shape)


def dim_of(dim: TensorShapeProto.Dimension) -> Dim:
    # Exporters also write -1, "?" or "unk" for a dynamic axis, and two such axes need not be equal.
    if dim.HasField("dim_value"):
        return dim.dim_value if dim.dim_value >= 0 else None
    name = dim.dim_param
    return name if isinstance(name, str) and name.lower() not in _NO_NAMES else None


def type_bytes(tensor: Tensor) -> bytes:
    """The tensor's TypeProto, serialised; empty when its type is not known."""
    if isinstance(tensor, Container):
        return tensor.type
    return b"" if tensor.dtype is None else _tensor_type(tensor.dtype, tensor.shape)


def type_proto(tensor: Tensor) -> TypeProto:
    return TypeProto.FromString(type_bytes(tensor))


@lru_cache(maxsize=4096)
def _tensor_type(dtype: np.dtype, shape: Shape | None) -> bytes:
    sizes = shape and [int(size) if isinstance(size, np.integer) else size for size in shape]
    return helper.make_tensor_type_proto(code_of(dtype), sizes).SerializeToString()


def renamed(tensor: Tensor, name: str) -> Tensor:
    if type(tensor) is Tensor:
        return Tensor(name, tensor.dtype, tensor.shape, tensor.data)
    return replace(tensor, name=name)


def variable(tensor: Tensor, name: str) -> Tensor:
    """A tensor of the same type and shape, whose values are not known."""
    if isinstance(tensor, Container):
        return Container(name, type=tensor.type)
    return Tensor(name, tensor.dtype, tensor.shape)


def check_size(what: str, shape: Shape | None) -> None:
    if shape is None:
        return
    if len(shape) > limits.MAX_RANK:
        raise InputError(f"{what} has {len(shape):,} axes, past the limit of {limits.MAX_RANK}.")
    if math.prod(size for size in shape if isinstance(size, int) and size) > limits.MAX_ELEMENTS:
        raise InputError(f"{what} has the shape {shape_text(shape)}, past the limit of {limits.MAX_ELEMENTS:,} values.")


def check_depth(levels: int, most: int = limits.MAX_NESTING) -> None:
    if levels > most:
        raise InputError(f"its functions and graphs are nested past the limit of {most} levels.")
