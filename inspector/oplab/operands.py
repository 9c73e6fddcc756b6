"""How an input of a case is described, and the seeded values that it gets."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike

from inspector.base.errors import InputError
from inspector.base.limits import MAX_RANK
from inspector.base.text import bytes_text, shape_text

Range = tuple[float, float] | Sequence[float]
"""A tuple is an interval, with both ends included for integers. A list holds the values to draw from."""

MAX_ELEMENTS = 2**27
"""The limit for one seeded operand, so that a mistyped shape cannot use up the memory."""


@dataclass(frozen=True, eq=False)
class OperandSpec:
    """What `tensor` returns. A field that is None takes its value from the case's options."""

    shape: tuple[int, ...] | None = None
    values: Any = None
    dtype: np.dtype | None = None
    range: Range | None = None
    constant: bool | None = None

    def __post_init__(self) -> None:
        check_range(self.range)

    def filled(self, **defaults: Any) -> "OperandSpec":
        return replace(self, **{name: value for name, value in defaults.items() if getattr(self, name) is None})

    def array(self, name: str, seed: int) -> np.ndarray:
        """Its values. Seeded ones depend only on the seed and on the operand, not on the case's other choices."""
        assert self.dtype is not None and self.shape is not None
        if self.values is not None:
            return np.broadcast_to(_cast(name, self.values, self.dtype), self.shape).copy()
        if (size := np.prod(self.shape, dtype=float)) > MAX_ELEMENTS:
            taken = bytes_text(float(size) * self.dtype.itemsize)
            raise InputError(f"{name} ({shape_text(self.shape)}) would take {taken}. The lab is for small cases.")
        random = np.random.default_rng([seed, zlib.crc32(f"{name}{self.shape}".encode())])
        usual = (-2, 2) if is_float(self.dtype) else (-9, 9)
        bounds = usual if self.range is None else self.range
        if not isinstance(bounds, tuple):
            pool = random.permutation(_cast(name, bounds, self.dtype))  # Each value appears, if there is room.
            return random.permutation(np.resize(pool, int(size))).reshape(self.shape)
        low, high = bounds
        if is_float(self.dtype):
            return np.asarray(random.uniform(low, high, self.shape)).astype(self.dtype)
        least, most = _limits(self.dtype)
        low, high = max(int(np.ceil(low)), least), min(int(np.floor(high)), most)
        if low > high:
            raise Invalid(f"No {self.dtype} lies in the range {bounds} of {name}.")
        return np.asarray(random.integers(low, high, self.shape, endpoint=True)).astype(self.dtype)


class Invalid(InputError):
    """Choices that are each well formed do not make a valid op together."""


def tensor(
    shape_or_values: Any = None,
    dtype: DTypeLike | None = None,
    *,
    range: Range | None = None,
    constant: bool | None = None,
) -> OperandSpec:
    """An input with its own type, range or `constant` flag. A tuple is a shape; anything else is the values.

    >>> tensor((2, 3), "int32", range=(0, 9), constant=True).shape
    (2, 3)
    """
    kind = None if dtype is None else dtype_of(dtype)
    if shape_or_values is None:
        return OperandSpec(None, None, kind, range, constant)
    if isinstance(shape_or_values, tuple):
        if not all(isinstance(size, Integral) and int(size) >= 0 for size in shape_or_values):
            raise InputError(f"a tuple is a shape, of whole numbers from 0 up, and {shape_or_values!r} is not one")
        if len(shape_or_values) > MAX_RANK:
            raise InputError(f"a shape has at most {MAX_RANK} axes, not {len(shape_or_values)}")
        return OperandSpec(tuple(map(int, shape_or_values)), None, kind, range, constant)
    try:
        values = np.asarray(shape_or_values)
    except ValueError as error:
        raise InputError(f"{shape_or_values!r:.60} has rows of different lengths") from error
    if values.dtype.kind in "OSU":
        raise InputError(f"give a shape as a tuple, or numbers, not {shape_or_values!r:.60}")
    if kind is None and isinstance(shape_or_values, np.ndarray | np.generic):
        kind = values.dtype
    return OperandSpec(values.shape, values, kind, range, constant)


def dtype_of(name: DTypeLike) -> np.dtype:
    try:
        dtype = np.dtype(name)
    except TypeError as error:
        raise InputError(f"{name!r} is not an element type, such as 'float32', 'bfloat16' or 'int64'.") from error
    if dtype.kind in "OSUMmc":
        raise InputError(f"The lab takes real numbers and booleans, not {dtype}.")
    return dtype


def check_range(bounds: Any) -> None:
    if bounds is not None and not _is_range(bounds):
        raise InputError(f"A range is a tuple (low, high) or a list of values to draw from, not {bounds!r:.60}.")


def _is_range(bounds: Any) -> bool:
    if not isinstance(bounds, tuple | list | np.ndarray) or not all(isinstance(x, Real) for x in bounds):
        return False
    if isinstance(bounds, tuple):
        return len(bounds) == 2 and 0 <= float(bounds[1]) - float(bounds[0]) < np.inf
    return len(bounds) > 0


def is_float(dtype: np.dtype) -> bool:
    return "float" in dtype.name


def _limits(dtype: np.dtype) -> tuple[int, int]:
    if dtype == np.bool_:
        return 0, 1
    info = ml_dtypes.iinfo(dtype)
    return int(info.min), min(int(info.max), 2**63 - 1)


def _cast(name: str, values: Any, dtype: np.dtype) -> np.ndarray:
    given = np.asarray(values)
    with np.errstate(all="ignore"):
        cast = given.astype(dtype)
    if not is_float(dtype) and not np.array_equal(cast, given):
        raise Invalid(f"The values of {name} do not fit its type, {dtype}.")
    return cast
