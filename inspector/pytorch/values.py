"""Tensors as arrays and back, and the tensors within nested arguments and results."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from types import FunctionType, ModuleType
from typing import Any, TypeGuard

import ml_dtypes
import numpy as np
import torch

_NAMES = "bool uint8 int8 int16 int32 int64 float16 float32 float64 complex64 complex128".split()  # noqa: SIM905
DTYPES = {getattr(torch, name): np.dtype(name) for name in _NAMES} | {torch.bfloat16: np.dtype(ml_dtypes.bfloat16)}

KeyPath = tuple[str | int, ...]
"""The keys and indices that lead to a tensor."""


def is_dense(value: object) -> TypeGuard[torch.Tensor]:
    """Whether it is a tensor that an array can stand for, and so not a sparse, nested or quantized one."""
    if not isinstance(value, torch.Tensor):
        return False
    return value.dtype in DTYPES and value.layout == torch.strided and not (value.is_nested or value.is_meta)


def to_array(tensor: torch.Tensor) -> np.ndarray:
    """It shares the memory of a tensor that is on the CPU."""
    if tensor.dtype == torch.bfloat16:
        return tensor.detach().view(torch.int16).numpy(force=True).view(ml_dtypes.bfloat16)
    return tensor.numpy(force=True)


def to_tensor(array: np.ndarray) -> torch.Tensor:
    """It shares the array's memory, so the caller clones it before any write."""
    if array.dtype == ml_dtypes.bfloat16:
        return to_tensor(array.view(np.int16)).view(torch.bfloat16)
    with warnings.catch_warnings(action="ignore"):  # torch has no read-only tensors.
        return torch.from_numpy(np.asarray(array, order="C"))


def mapped(value: Any, function: Callable[[Any], Any]) -> Any:
    """Nested tuples, lists and dicts, with `function` applied to all else in them."""
    if type(value) in (tuple, list):
        return type(value)(mapped(item, function) for item in value)
    if type(value) is dict:
        return {key: mapped(item, function) for key, item in value.items()}
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return type(value)(*(mapped(item, function) for item in value))
    return function(value)


def leaves(value: Any, path: KeyPath = (), around: tuple[int, ...] = ()) -> Iterator[tuple[KeyPath, torch.Tensor]]:
    """The tensors within containers, dataclasses and other objects such as a KV cache, in order."""
    if isinstance(value, torch.Tensor):
        if is_dense(value):
            yield path, value
        return
    if id(value) in around or isinstance(value, torch.nn.Module | type | FunctionType | ModuleType):
        return
    if isinstance(value, tuple | list):
        items: Any = zip(getattr(value, "_fields", range(len(value))), value, strict=False)
    elif hasattr(value, "__dataclass_fields__") and not isinstance(value, Mapping):
        items = ((name, getattr(value, name, None)) for name in value.__dataclass_fields__)
    else:
        items = (value if isinstance(value, Mapping) else getattr(value, "__dict__", {})).items()
    for key, item in items:
        yield from leaves(item, (*path, key), (*around, id(value)))


def tensors_in(value: Any) -> list[torch.Tensor]:
    return [tensor for _, tensor in leaves(value)]
