"""A low-precision model, seen as a float32 model and the places where it rounds."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from inspector.graph.graph import Graph

HALVES = ("float16", "bfloat16")


def is_half(dtype: np.dtype | None) -> bool:
    return dtype is not None and dtype.itemsize == 2 and dtype.name in HALVES


@cache
def limits_of(dtype: np.dtype) -> tuple[float, float]:
    """The lowest and the highest finite value of a type."""
    import ml_dtypes

    info = ml_dtypes.iinfo(dtype) if "int" in dtype.name else ml_dtypes.finfo(dtype)
    return float(info.min), float(info.max)


@cache
def finfo(dtype: np.dtype) -> np.finfo:
    import ml_dtypes

    return ml_dtypes.finfo(dtype)


@dataclass(frozen=True, eq=False)
class Quantizer:
    """How values are held in a narrow type: as `value / scale + zero`, or with no scale, as they are.

    >>> int8 = Quantizer(np.dtype("int8"), np.float32(0.5))
    >>> int8.round(np.float32([0.7, 100])).tolist()
    [0.5, 63.5]
    """

    dtype: np.dtype
    scale: np.ndarray | None = None
    zero: np.ndarray | float = 0.0
    axis: int = 1
    """The axis along which there are several scales."""
    block: int = 0
    """How many values along that axis share a scale, in blocked quantization."""
    is_dynamic: bool = False
    """Whether the scale and the zero point follow the range of each tensor."""

    @property
    def is_scaled(self) -> bool:
        return self.scale is not None or self.is_dynamic

    @property
    def is_per_tensor(self) -> bool:
        return self.scale is not None and self.scale.size == 1

    def fitted(self, low: np.ndarray | float, high: np.ndarray | float, *, symmetric: bool = False) -> "Quantizer":
        """A quantizer of this type whose range just holds these extremes and zero."""
        least, most = (np.float32(limit) for limit in limits_of(self.dtype))
        low, high = np.minimum(low, 0, dtype=np.float32), np.maximum(high, 0, dtype=np.float32)
        with np.errstate(over="ignore"):
            scale = np.maximum(-low, high) / most if symmetric else (high - low) / (most - least)
        scale = np.where(scale > 0, scale, np.float32(1))
        zero = 0.0 if symmetric else np.rint(np.clip(least - low / scale, least, most))
        return replace(self, scale=scale, zero=zero, block=0, is_dynamic=False)

    def on(self, values: np.ndarray) -> "Quantizer":
        """The static quantizer that these values meet."""
        return self.fitted(values.min(initial=0), values.max(initial=0)) if self.is_dynamic else self

    def _spread(self, parameter: np.ndarray | float | None, values: np.ndarray) -> np.ndarray:
        array = np.asarray(1 if parameter is None else parameter, np.float32)
        if array.size == 1:
            return array.reshape(())
        if self.block:
            return array.take(np.arange(values.shape[self.axis]) // self.block, self.axis)
        return array.reshape(-1, *[1] * (values.ndim - 1 - self.axis % values.ndim)) if array.ndim == 1 else array

    def _levels(self, values: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            levels = np.asarray(values / self._spread(self.scale, values), np.float32)
            if "int" in self.dtype.name:
                np.rint(levels, out=levels)
                levels += self._spread(self.zero, values)
                return np.clip(levels, *limits_of(self.dtype), out=levels)
            if not max(-levels.min(initial=0), levels.max(initial=0)) <= limits_of(self.dtype)[1]:
                levels = np.where(np.isinf(levels), levels, np.clip(levels, *limits_of(self.dtype)))
            return levels.astype(self.dtype)

    def encode(self, values: np.ndarray) -> np.ndarray:
        """Finite values beyond the range are clipped to it."""
        with np.errstate(invalid="ignore"):
            return self._levels(values).astype(self.dtype, copy=False)

    def decode(self, held: np.ndarray) -> np.ndarray:
        values = held.astype(np.float32)
        if self.scale is not None:
            with np.errstate(all="ignore"):
                values -= self._spread(self.zero, held)
                values *= self._spread(self.scale, held)
        return values

    def round(self, values: np.ndarray) -> np.ndarray:
        static = self.on(values)
        return static.decode(static._levels(values))

    def bounds(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The ends of the range, as arrays that broadcast to the values."""
        static = self.on(values)
        scale, zero = static._spread(static.scale, values), static._spread(static.zero, values)
        with np.errstate(over="ignore"):
            first, second = ((np.float32(limit) - zero) * scale for limit in limits_of(self.dtype))
        return np.minimum(first, second), np.maximum(first, second)

    def step(self, values: np.ndarray) -> np.ndarray:
        """The gap between neighbouring levels, as an array that broadcasts to the values."""
        scale = np.abs(self._spread(self.on(values).scale, values))
        if "int" in self.dtype.name:
            return scale
        info = finfo(self.dtype)
        return np.maximum(np.abs(values) * np.float32(info.eps), scale * np.float32(info.smallest_subnormal))

    def clipped(self, values: np.ndarray) -> float:
        """The fraction of the values that lie beyond the range, by more than rounding moves them."""
        (low, high), margin = self.bounds(values), self.step(values) / 2
        with np.errstate(all="ignore"):
            return int(np.count_nonzero((values < low - margin) | (values > high + margin))) / max(values.size, 1)

    def same_as(self, other: "Quantizer") -> bool:
        parameters = ((self.scale, other.scale), (self.zero, other.zero))
        is_alike = (self.dtype, self.is_dynamic) == (other.dtype, other.is_dynamic)
        return is_alike and all(np.array_equal(np.ravel(x), np.ravel(y)) for x, y in parameters)  # type: ignore[arg-type]

    def __str__(self) -> str:
        if self.is_per_tensor:
            return f"the scale {np.ravel(self.scale)[0]:.6g} and the zero point {np.ravel(self.zero)[0]:g}"  # type: ignore[arg-type]
        return self.dtype.name if self.scale is None else f"{self.scale.size:,} scales"


@dataclass(frozen=True, eq=False)
class Rounding:
    """One loss of precision. An op that only moves the rounded values passes the same Rounding on."""

    tensor: str
    """The tensor of the float model that it first applies to."""
    quantizer: Quantizer


@dataclass(frozen=True)
class Dequantized:
    graph: "Graph"
    """The ops that do the work, under their own names and as float ops. Their weights have the rounded values."""
    weights: Mapping[str, Quantizer]
    """For each weight of `graph` that is held in a narrow type, how."""
    operands: Mapping[tuple[str, str], tuple[Rounding, ...]]
    """By op name and tensor, the roundings that an operand has been through. The op "" reads the model's outputs."""
    holders: Mapping[str, tuple[str, ...]]
    """For each tensor of `graph`, the first tensors of the model itself that hold its values."""
    stored: Mapping[str, Rounding]
    """For those of the holders that are of a narrow type, the rounding that made them."""
    outputs: Mapping[str, str]
    """For each output of the model itself, the tensor of `graph`."""
    misreads: Mapping[str, str] = field(default_factory=dict)
    """By the name of an op of the model itself, how it reads integers with another scale than they have."""
