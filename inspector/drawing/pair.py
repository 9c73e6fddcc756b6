"""A layer's values on both sides, and the slices of them that the plots show."""

from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from inspector.base.errors import InputError
from inspector.base.text import shape_text
from inspector.comparison.numerics.metrics import STAND_IN

Index = tuple[int, ...]


class Pair:
    """`a` is the reference. Their shapes may differ, and then there is no `difference`."""

    def __init__(self, a: ArrayLike, b: ArrayLike, axis: int | None = None) -> None:
        self.a, self.b = _numbers(a), _numbers(b)
        if axis is not None and not -self.a.ndim <= axis < self.a.ndim:
            raise InputError(f"A tensor of shape {shape_text(self.a.shape)} has no axis {axis}.")
        self.axis = min(1, self.a.ndim - 1) if axis is None else axis % self.a.ndim
        """The axis of the channels."""

    @property
    def channels(self) -> int:
        return self.a.shape[self.axis]

    @property
    def has_maps(self) -> bool:
        """Whether each channel is a picture. Otherwise one picture, or one line, shows the whole tensor."""
        return sum(size > 1 for size in self.a.shape) > 2

    @property
    def is_comparable(self) -> bool:
        return self.a.shape == self.b.shape and self.a.size > 0

    @cached_property
    def difference(self) -> np.ndarray:
        """`b - a`: zero where both have the same NaN or infinity, and NaN where one side alone has it."""
        with np.errstate(invalid="ignore", over="ignore"):
            same = (self.a == self.b) | (np.isnan(self.a) & np.isnan(self.b))
            return np.where(same, 0, ordinary(self.b) - ordinary(self.a))

    @cached_property
    def error(self) -> np.ndarray:
        """The size of the difference, with NaN as the largest of all."""
        return np.nan_to_num(np.abs(self.difference), nan=np.inf, posinf=np.inf)

    def worst(self, channel: int | None = None) -> Index:
        """The index of the element that differs most: of all, or of one channel."""
        if not self.is_comparable:
            return tuple((channel or 0) * (axis == self.axis) for axis in range(self.a.ndim))
        errors = self.error if channel is None else self.error.take([channel], self.axis)
        index = [int(place) for place in np.unravel_index(errors.argmax(), errors.shape)]
        index[self.axis] += channel or 0
        return tuple(index)

    def picture(self, values: np.ndarray, through: Index) -> tuple[np.ndarray, Index]:
        """The slice of `a`, `b` or `difference`, of at most two axes, through an element; and its place in that."""
        long = [axis for axis, size in enumerate(values.shape) if size > 1]
        shown = long if len(long) <= 2 else [axis for axis in long if axis != self.axis][-2:]
        places = [
            min(place, size - 1) for place, size in zip((*through, *[0] * values.ndim), values.shape, strict=False)
        ]
        cut = tuple(slice(None) if axis in shown else place for axis, place in enumerate(places))
        return np.atleast_1d(values[cut]), tuple(places[axis] for axis in shown) or (0,)

    def describe(self, index: Index) -> str:
        return f"{list(index)}: A {self.a[index]:.7g}, B {self.b[index]:.7g}"


def ordinary(values: np.ndarray) -> np.ndarray:
    """The values with NaN for those that no scale can show."""
    return np.where(np.abs(values) < STAND_IN, values, np.nan)


def _numbers(values: ArrayLike) -> np.ndarray:
    array = np.atleast_1d(values)
    if array.dtype.kind in "OSUc":
        raise InputError(f"Only real numbers can be plotted, and this tensor holds {array.dtype}.")
    is_narrow = array.dtype == np.float32 or array.dtype.itemsize < 4
    return array.astype(np.float32 if is_narrow else np.float64, copy=False)
