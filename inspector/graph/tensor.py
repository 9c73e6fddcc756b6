"""A value that flows along the edges of a graph, or a constant."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from inspector.base.errors import InputError
from inspector.base.text import shape_text
from inspector.graph.data import Computed, Data, Held, Stored

Dim = int | str | None
"""The size of an axis: a number, the name of a dynamic axis, or None when it is unknown."""

Shape = tuple[Dim, ...]


@dataclass(frozen=True, slots=True, eq=False)
class Tensor:
    name: str
    """Unique in its graph."""
    dtype: np.dtype | None = None
    shape: Shape | None = None
    data: Data | None = None
    """Set for weights, and for an op's result that does not depend on the values of the model's inputs."""
    label: str = ""
    """The name in the file, where that differs: the values of an in-place Caffe blob share one."""

    @classmethod
    def of(cls, values: ArrayLike, dtype: DTypeLike | None = None, name: str = "") -> "Tensor":
        """A constant that holds these values."""
        array = np.asarray(values, dtype)
        return cls(name, array.dtype, array.shape, Held(array))

    @property
    def file_name(self) -> str:
        return self.label or self.name

    @property
    def is_constant(self) -> bool:
        return self.data is not None

    @property
    def is_fixed(self) -> bool:
        """Whether every axis has a known size."""
        return self.shape is not None and all(map(int.__instancecheck__, self.shape))

    @property
    def dims(self) -> tuple[int, ...]:
        """The shape, for code that needs it fixed."""
        if not self.is_fixed:
            raise InputError(f"The shape of {self.name!r} is not fixed: {shape_text(self.shape)}.")
        return cast(tuple[int, ...], self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.dims)

    @property
    def nbytes(self) -> int:
        """Its size in memory; 0 when the shape or the type is unknown."""
        return self.size * self.dtype.itemsize if self.is_fixed and self.dtype is not None else 0

    def read(self) -> np.ndarray:
        """A constant's values. Do not write to them."""
        if self.data is None:
            raise InputError(f"{self.name!r} is not a constant: run the model to get its values.")
        return self.data.read()

    def derive(
        self,
        function: Callable[[np.ndarray], ArrayLike],
        shape: Sequence[int] | None = None,
        dtype: DTypeLike | None = None,
    ) -> "Tensor":
        """An unnamed constant that is `function` of this one, computed only when it is read.

        The result is reshaped to `shape` and cast to `dtype`; both default to this tensor's.
        """
        dims = self.dims if shape is None else tuple(shape)
        kind = self.dtype if dtype is None else np.dtype(dtype)
        data = Computed(lambda: np.asarray(function(self.read()), kind).reshape(dims), (self.data,))
        return Tensor("", kind, dims, data)

    def reshaped(self, shape: Sequence[int]) -> "Tensor":
        """An unnamed constant with the same values in another shape. One that lies in a file can still be streamed."""
        if isinstance(self.data, Stored):
            return Tensor("", self.dtype, tuple(shape), replace(self.data, shape=tuple(shape)))
        return self.derive(lambda values: values, shape)

    def __repr__(self) -> str:
        kind = "?" if self.dtype is None else self.dtype
        return f"<Tensor {self.name!r} {kind} {shape_text(self.shape)}{' constant' * self.is_constant}>"
